"""Destroying a subscription's backlog takes the right to do so, whichever way it is tried."""

from pathlib import Path

import pytest
from click.testing import CliRunner

import mantou
from mantou.cli import main
from mantou.testing import Broker
from tests.admin.web import Web

PATH = "/subscriptions/crm/sync"
MBEAN = "org.apache.activemq:type=Broker,brokerName=localhost"


@pytest.fixture
def broker():
    """A subscription that an administrator made, with one message. See conf/users.xml."""
    with Broker(config=Path(__file__).parent / "conf" / "users.xml") as started:
        root = web_as(started, "root")
        root.api("PUT", PATH, topic="shop.events")
        root.api("PUT", "/queues/shop.out")
        root.send("/topics/shop.events", "kept")
        yield started


def web_as(broker, user):
    return Web(broker.http_url, f"{user}:{user}-pw")


def program(broker, user):
    return mantou.connect(broker.url, client_id="crm", user=user, password=f"{user}-pw")


def over_the_wire(act):
    def attempt(broker, user):
        with program(broker, user) as connection:
            try:
                act(connection)
            except mantou.AccessDenied:
                return False
        return True

    return attempt


def by_api(method, path, **body):
    return lambda broker, user: web_as(broker, user).try_api(method, path, **body).status < 300


def by_console(action, **more):
    fields = {"clientId": "crm", "subscriberName": "sync", **more}
    return lambda broker, user: web_as(broker, user).submit(action, **fields).status < 400


def by_jolokia(mbean, operation, *arguments):
    call = {"type": "exec", "mbean": mbean, "operation": operation, "arguments": arguments}
    return lambda broker, user: web_as(broker, user).jolokia(call)["status"] == 200


def by_command(*words):
    def attempt(broker, user):
        env = {"MANTOU_API_URL": broker.http_url.replace("//", f"//{user}:{user}-pw@")}
        return CliRunner().invoke(main, words, env=env, catch_exceptions=False).exit_code == 0

    return attempt


WAYS = {
    "unsubscribe": over_the_wire(lambda connection: connection.unsubscribe("sync")),
    "delete": by_api("DELETE", PATH),
    "skip": by_api("POST", f"{PATH}/seek", to="end"),
    "command delete": by_command("subscriptions", "delete", "crm", "sync", "--yes"),
    "command skip": by_command("subscriptions", "seek", "crm", "sync", "end", "--yes"),
    "console delete": by_console("deleteSubscriber"),
    "console skip": by_console("skipSubscriber"),
    "Jolokia's broker": by_jolokia(MBEAN, "destroyDurableSubscriber", "crm", "sync"),
    "Jolokia's subscription": by_jolokia(
        f"{MBEAN},destinationType=Topic,destinationName=shop.events,endpoint=Consumer,"
        "clientId=crm,consumerId=Durable(crm_sync)",
        "destroy",
    ),
}


def test_a_backlog_is_moved_only_by_its_owner_and_only_to_where_that_may_write(broker):
    with program(broker, "ann") as connection:
        connection.topic("shop.events").subscribe(durable="sync")
    assert not by_api("POST", f"{PATH}/copy", to="shop.out")(broker, "eve")
    assert not by_api("POST", f"{PATH}/move", to="shop.out")(broker, "bob")
    assert not by_api("POST", f"{PATH}/move", to="secret")(broker, "ann")
    assert backlog(broker) == ["kept"]

    assert by_api("POST", f"{PATH}/move", to="shop.out")(broker, "ann")
    assert (backlog(broker), web_as(broker, "ann").bodies("/queues/shop.out")) == ([], ["kept"])


def backlog(broker):
    reply = web_as(broker, "root").try_api("GET", f"{PATH}/messages")
    return [each["body"] for each in reply.json.get("items", ())]


@pytest.mark.parametrize("way", WAYS)
def test_a_backlog_with_no_owner_is_destroyed_only_with_the_admin_right_on_its_topic(broker, way):
    assert not WAYS[way](broker, "eve")
    assert not WAYS[way](broker, "bob")
    assert backlog(broker) == ["kept"]

    assert WAYS[way](broker, "max")
    assert backlog(broker) == []


@pytest.mark.parametrize("way", WAYS)
def test_a_backlog_that_a_program_has_resumed_is_destroyed_only_by_that_user(broker, way):
    with program(broker, "ann") as connection:
        connection.topic("shop.events").subscribe(durable="sync")

    assert not WAYS[way](broker, "bob")
    assert not WAYS[way](broker, "max")
    assert backlog(broker) == ["kept"]

    assert WAYS[way](broker, "ann")
    assert backlog(broker) == []


@pytest.mark.parametrize(
    ("user", "topic", "selector"), [("eve", "garden.news", None), ("bob", "shop.events", "n = 1")]
)
def test_subscribing_under_its_name_does_not_replace_a_subscription(broker, user, topic, selector):
    with program(broker, user) as connection, pytest.raises(mantou.AccessDenied, match="admin"):
        connection.topic(topic).subscribe(durable="sync", selector=selector)

    assert backlog(broker) == ["kept"]
    assert web_as(broker, "root").api("GET", PATH)["owner"] is None


def test_the_message_route_neither_reads_nor_ends_a_subscription_of_its_client_id(broker):
    bob, route = web_as(broker, "bob"), "/api/message/shop.events?clientId=crm"

    assert bob.get(f"{route}&readTimeout=1").status == 204
    assert bob.post_form(route, {"action": "unsubscribe"}).status == 200

    assert backlog(broker) == ["kept"]


def test_a_reader_owns_the_subscription_that_it_makes_through_the_api(broker):
    ann, bob, path = web_as(broker, "ann"), web_as(broker, "bob"), "/subscriptions/mine/s"

    assert bob.api("PUT", path, topic="shop.events")["owner"] == "bob"

    assert ann.refusal("DELETE", path)[0] == 403
    bob.api("DELETE", path)


def resume(connection):
    return connection.topic("shop.events").subscribe(durable="sync")


@pytest.mark.parametrize(
    "hand_over",
    [
        by_api("PUT", PATH, topic="shop.events", owner="ann"),
        by_command("subscriptions", "create", "crm", "sync", "shop.events", "--owner", "ann "),
        by_console("createSubscriber", JMSDestination="shop.events", owner="ann"),
    ],
    ids=["API", "command", "console"],
)
def test_an_administrator_hands_a_subscription_over_with_its_backlog(broker, hand_over):
    assert over_the_wire(resume)(broker, "bob")
    assert not hand_over(broker, "bob")
    assert not hand_over(broker, "max")

    assert hand_over(broker, "root")
    broker.restart()

    assert not over_the_wire(resume)(broker, "bob")
    with program(broker, "ann") as connection:
        assert resume(connection).receive(timeout=60).text() == "kept"


def test_a_subscription_that_is_made_for_one_user_cannot_be_claimed_by_another(broker):
    web_as(broker, "root").api("DELETE", PATH)
    web_as(broker, "root").api("PUT", PATH, topic="shop.events", owner="ann")

    assert not over_the_wire(resume)(broker, "bob")
    assert over_the_wire(resume)(broker, "ann")
