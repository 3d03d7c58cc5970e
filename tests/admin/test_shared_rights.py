"""A shared subscription has the rights of its queue, on every route. See conf/shared.xml."""

from pathlib import Path

import pytest

import mantou
from mantou.testing import Broker
from tests.admin.test_actions import hold_one, scheduled
from tests.admin.test_backlog_rights import MBEAN, by_api, by_command, by_jolokia, web_as
from tests.admin.test_shared_monitors import keda, queue_bean

NAME = "Mantou.Shared.billing.shop.events"
BILLING, QUEUE = "/shared-subscriptions/billing", f"/queues/{NAME}"
FIELDS = {"namespace": "shared", "subscriberName": "billing"}
USERS = ["nobody", "reader", "topics", "scaler", "member", "keeper", "root"]


@pytest.fixture
def broker():
    with Broker(config=Path(__file__).parent / "conf" / "shared.xml") as started:
        root = web_as(started, "root")
        root.api("PUT", BILLING, topic="shop.events")
        root.api("PUT", "/queues/out")
        root.send("/topics/shop.events", "secret")
        yield started


def program(broker, user, **options):
    return mantou.connect(broker.url, user=user, password=f"{user}-pw", **options)


def by_console(action, **fields):
    return lambda broker, user: web_as(broker, user).submit(action, **fields).status < 400


def who(broker, attempt):
    return [user for user in USERS if attempt(broker, user)]


def shows(path, text="secret"):
    return lambda broker, user: text in web_as(broker, user).get(path).text


def test_its_messages_take_read_on_both_the_topic_and_the_queue(broker):
    seq = web_as(broker, "root").messages(BILLING)[0]["seq"]
    for attempt in [
        *(shows(f"/api/v1{path}/messages") for path in (BILLING, QUEUE)),
        *(shows(f"/api/v1{path}/messages/{seq}/body") for path in (BILLING, QUEUE)),
        shows("/admin/subscriber.jsp?namespace=shared&subscriberName=billing", ">secret<"),
        shows(f"/admin/message.jsp?JMSDestination={NAME}&seq={seq}", "\nsecret<"),
        by_jolokia(queue_bean(NAME), "browse"),
        by_api("POST", f"{BILLING}/copy", to="out"),
        by_api("POST", f"{QUEUE}/copy", to="out"),
        by_api("GET", f"{QUEUE}/count?selector=n=1"),
        by_api("PUT", "/shared-subscriptions/new", topic="shop.events"),
    ]:
        assert who(broker, attempt) == ["member", "root"]
    assert who(broker, by_api("POST", f"{BILLING}/move", to="out")) == ["root"]


@pytest.mark.parametrize("is_converted", [False, True])
def test_its_held_messages_are_kept_from_the_topics_other_readers(broker, is_converted):
    root = web_as(broker, "root")
    if is_converted:
        root.api("DELETE", BILLING)
        with program(broker, "root", client_id="crm") as connection:
            subscription = connection.topic("shop.events").subscribe(durable="billing")
            root.send("/topics/shop.events", "secret")
            hold_one(root, subscription)
        root.api("POST", "/subscriptions/crm/billing/share")
    else:
        with program(broker, "member") as connection:
            hold_one(root, connection.queue(NAME).subscribe())
    seq = root.api("GET", "/scheduled")["items"][0]["seq"]
    for path in "/scheduled", "/scheduled/due", f"/scheduled/{seq}/body":
        assert who(broker, shows(f"/api/v1{path}")) == ["member", "root"]
    assert web_as(broker, "topics").try_api("DELETE", f"/scheduled/{seq}").status == 404
    assert scheduled(root) == ["secret"]


@pytest.mark.parametrize(
    "attempt",
    [
        by_api("DELETE", BILLING),
        by_api("DELETE", QUEUE),
        by_api("POST", f"{BILLING}/seek", to="end"),
        by_api("POST", f"{QUEUE}/purge"),
        by_command("subscriptions", "delete", "--shared", "billing", "--yes"),
        by_command("queues", "delete", NAME, "--yes"),
        by_console("deleteSubscriber", **FIELDS),
        by_console("skipSubscriber", **FIELDS),
        by_console("purgeDestination", JMSDestination=NAME),
        by_jolokia(queue_bean(NAME), "purge"),
        by_jolokia(MBEAN, "removeQueue", NAME),
    ],
)
def test_destroying_its_backlog_takes_admin_on_the_queue(broker, attempt):
    root = web_as(broker, "root")
    for user in USERS[:-2]:
        attempt(broker, user)
        assert root.pending(BILLING) == 1, user
    assert attempt(broker, "keeper")
    assert root.try_api("GET", BILLING).json.get("pending", 0) == 0


def test_its_figures_take_some_right_and_a_refusal_tells_nothing(broker):
    listed = who(broker, shows("/api/v1/subscriptions", "billing"))
    assert listed == ["reader", "topics", "member", "keeper", "root"]
    assert who(broker, shows("/metrics", "billing")) == listed
    assert who(broker, lambda _, user: keda(web_as(broker, user), NAME).get("value")) == USERS[1:]
    nobody = web_as(broker, "nobody")
    assert {nobody.refusal("GET", f"/queues/Mantou.Shared.{n}")[0] for n in ("billing", "x")} == {
        403
    }


def test_members_are_counted_for_all_and_named_only_to_their_own_user(broker):
    with program(broker, "member") as connection:
        connection.queue(NAME).subscribe()
        assert web_as(broker, "reader").api("GET", BILLING)["members"] == 1
        assert who(broker, shows(f"/api/v1{BILLING}/members", "prefetch")) == ["member", "root"]


def test_sharing_takes_the_old_ones_owner_and_read_on_the_new_queue(broker):
    for owner in "reader", "member":
        web_as(broker, owner).api("PUT", f"/subscriptions/{owner}/new", topic="shop.events")
    reader, member = web_as(broker, "reader"), web_as(broker, "member")
    status, text = reader.refusal("POST", "/subscriptions/reader/new/share")
    assert (status, "Mantou.Shared.new" in text) == (403, True)
    status, text = member.refusal("POST", "/subscriptions/reader/new/share")
    assert (status, "another user" in text) == (403, True)
    page = "/admin/subscriber.jsp?clientId=member&subscriberName=new"
    assert who(broker, shows(page, "shareSubscriber")) == ["member", "root"]
    shared = member.api("POST", "/subscriptions/member/new/share")
    assert (shared["queue"], shared["owner"]) == ("Mantou.Shared.new.shop.events", None)
