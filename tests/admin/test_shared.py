"""Shared subscriptions, by the API, the commands, the console's forms and the metrics."""

# ruff: noqa: F811

import json
from urllib.parse import urlencode

import pytest

from mantou.admin.service import concerns
from tests.admin.test_actions import CRM, form_of, hold_one, notice, scheduled
from tests.admin.test_commands import run  # noqa: F401
from tests.admin.web import Web, eventually, segment
from tests.client.steps import consume, rest, take
from tests.transfer.sample import large_export, sealed
from tests.transfer.tenant import mantou

NAME = "Mantou.Shared.billing.kept.>"
BILLING, QUEUE, SHORT = (
    "/shared-subscriptions/billing",
    f"/queues/{segment(NAME)}",
    "/queues/Mantou.Shared.billing",
)
PAGE = "/admin/subscriber.jsp?namespace=shared&subscriberName=billing"


@pytest.fixture
def billing(web):
    """Made ahead of its first member, with three messages."""
    web.api("PUT", BILLING, topic="kept.>")
    for number in range(3):
        web.send("/topics/kept.eu", str(number), properties={"n": number})


def join(connection, name=NAME, **options):
    return connection.queue(name).subscribe(**options)


def picked(view, *fields):
    return tuple(view[field] for field in fields)


def test_it_is_listed_apart_from_its_namesake_with_its_members_and_queue(web, connect, billing):
    web.api("PUT", "/subscriptions/crm/billing", topic="kept.eu")
    join(connect(client_id="first"), prefetch=2)
    eventually(lambda: web.api("GET", BILLING)["in_flight"], 2)
    join(connect(client_id="second"), prefetch=5)
    eventually(lambda: web.api("GET", BILLING)["in_flight"], 3)

    fields = "client_id", "name", "namespace", "members", "queue", "pending", "owner"
    for query in "", "?topic=kept.eu", "?sort=-members":
        listed = web.api("GET", f"/subscriptions{query}")["items"]
        assert [picked(each, *fields) for each in listed] == [
            ("", "billing", "shared", 2, NAME, 3, None),
            ("crm", "billing", "unshared", 0, None, 0, None),
        ]
    assert web.api("GET", "/subscriptions?search=Mantou.Shared")["total"] == 1
    for path in (
        f"{BILLING}/members?",
        f"/consumers?{urlencode({'destination': f'queue://{NAME}'})}&",
    ):
        members = web.api("GET", f"{path}sort=-in_flight")["items"]
        fields = "client_id", "subscription", "namespace", "prefetch", "in_flight"
        assert [picked(each, *fields) for each in members] == [
            ("first", "billing", "shared", 2, 2),
            ("second", "billing", "shared", 5, 1),
        ]
    topic = web.api("GET", "/topics/kept.eu")
    assert picked(topic, "subscriptions", "offline_subscriptions", "consumers") == (2, 1, 2)
    count = web.api("GET", "/topics/kept.eu/count")
    assert count["in_flight"] == 3
    assert [picked(each, "namespace", "messages") for each in count["subscriptions"]] == [
        ("shared", 3)
    ]
    assert "Member of <a" in web.get("/admin/connection.jsp?connectionID=first").text
    assert web.names("/queues") == []


def test_creating_it_again_changes_nothing_and_a_mistake_leaves_nothing_behind(web, billing):
    assert web.api("PUT", BILLING, topic="kept.>")["pending"] == 3
    assert web.refusal("PUT", BILLING, topic="other")[0] == 409
    status, text = web.refusal("PUT", "/shared-subscriptions/a.b", topic="new")
    assert (status, "no dot" in text) == (400, True)
    status, text = web.refusal("PUT", "/shared-subscriptions/b", topic="new", owner="ann")
    assert (status, "has no owner" in text) == (400, True)
    reply = web.submit(
        "createSubscriber", namespace="shared-non-durable", subscriberName="b", JMSDestination="new"
    )
    assert (reply.status, "Only its first member" in reply.text) == (400, True)
    assert (web.names("/subscriptions"), web.names("/topics")) == (["billing"], ["kept.eu"])


def test_it_is_skipped_and_rewound_under_its_members_and_deleted_without_them(
    web, connect, billing
):
    member = join(connect(), prefetch=1)
    hold_one(web, member)
    count = web.api("GET", f"{BILLING}/count")
    assert picked(count, "messages", "held") == (2, 1)
    assert "billing (shared)" in web.get("/admin/scheduled.jsp").text
    assert web.api("POST", f"{BILLING}/seek", to="end")["pending"] == 0
    assert scheduled(web) == []
    assert web.api("POST", f"{BILLING}/seek", to="start")["pending"] == 3
    status, text = web.refusal("DELETE", BILLING)
    assert (status, "1 member" in text) == (409, True)
    assert web.api("GET", f"{QUEUE}/obstacle")["reason"] == text
    member.close()
    member = join(connect())
    assert consume(member, 3) == ["0", "1", "2"]
    member.close()
    web.api("DELETE", BILLING)
    assert web.refusal("GET", BILLING) == (404, "There is no shared subscription 'billing'.")


@pytest.mark.parametrize("path", [BILLING, QUEUE, SHORT])
def test_it_is_browsed_copied_moved_and_deleted_by_each_of_its_names(web, billing, path):
    assert web.pending(path) == web.api("GET", f"{path}/count")["messages"] == 3
    (message,) = web.messages(path, selector="n = 1")
    assert web.get(f"/api/v1{path}/messages/{message['seq']}/body").text == "1"
    assert web.api("POST", f"{path}/copy", to="all")["messages"] == 3
    assert web.api("POST", f"{path}/move", to="one", selector="n = 1")["messages"] == 1
    assert [sorted(web.bodies(each)) for each in ("/queues/all", "/queues/one", path)] == [
        ["0", "1", "2"],
        ["1"],
        ["0", "2"],
    ]
    through = web.api("GET", f"{path}/count")["through"]
    web.send("/topics/kept.eu", "late")
    assert web.refusal("DELETE", f"{path}?through={through}")[0] == 409
    web.api("DELETE", path)
    assert web.names("/subscriptions") == []


def test_its_queue_is_created_and_purged_as_any_other(web, connect, run):
    assert "Write Mantou.Shared.billing.TOPIC" in run("queues", "create", SHORT[8:], code=1)
    assert run("queues", "create", NAME) == f"Created queue://{NAME}.\n"
    assert run("queues", "create", SHORT[8:]).endswith("exists already.\n")
    web.send("/topics/kept.eu", "held", "flying", "flying too")
    member = join(connect(), prefetch=10)
    hold_one(web, member)
    eventually(lambda: web.api("GET", BILLING)["in_flight"], 2)
    through = web.api("GET", f"{QUEUE}/count")["through"]
    web.send("/topics/kept.eu", "late")

    purged = web.api("POST", f"{QUEUE}/purge", through=through)

    assert picked(purged, "messages", "in_flight", "held") == (3, 2, 1)
    assert (web.bodies(BILLING), scheduled(web)) == (["late"], [])
    assert run("purge", NAME, "--yes").startswith("Deleted 1 message.")
    assert web.names("/queues") == []


def test_another_topic_in_its_queues_name_reaches_nothing(web, billing):
    typo = "/queues/Mantou.Shared.billing.kept.eu"
    for method, rest_of_path in ("GET", ""), ("DELETE", ""), ("POST", "/purge"):
        assert web.refusal(method, typo + rest_of_path)[0] == 404
    assert web.refusal("PUT", typo)[0] == 409
    assert web.pending(BILLING) == 3


@pytest.mark.parametrize("name", [NAME, "Mantou.Shared.billing", "Mantou.Shared.other.t"])
def test_what_only_a_queue_can_do_says_what_to_use_and_makes_no_queue(web, run, billing, name):
    path, seq = f"/queues/{segment(name)}", web.messages(BILLING)[0]["seq"]
    web.send("/queues/q", "stays")
    for method, rest_of_path, body in [
        ("POST", "/pause", {}),
        ("POST", "/purge", {"selector": "n = 1"}),
        ("POST", "/retry", {}),
        ("DELETE", f"/messages/{seq}", {}),
        ("POST", f"/messages/{seq}/move", {"to": "q"}),
        ("POST", f"/messages/{seq}/copy", {"to": "q"}),
    ]:
        status, text = web.refusal(method, path + rest_of_path, **body)
        assert (status, "use mantou subscriptions" in text) == (501, True)
    for text in [
        web.refusal("POST", f"{path}/messages", body="x")[1],
        web.refusal("POST", f"{path}/messages", body="x", delay_ms=1)[1],
        web.refusal("POST", "/queues/q/move", to=name)[1],
        web.refusal("POST", "/queues/q/copy", to=f"q2,{name}")[1],
        run("move", "q", name, code=1),
        web.post_form(f"/api/message/{segment(name)}?type=queue", {"body": "x"}).text,
        web.submit("sendMessage", JMSDestination=name, create="").text,
        web.submit("moveMessage", JMSDestination="q", destination=name, create="").text,
    ]:
        assert "Send to the subscription" in text
    assert [each for each in web.names("/queues") if "Shared" in each] == []
    assert (web.pending(BILLING), web.bodies("/queues/q"), scheduled(web)) == (3, ["stays"], [])


def test_a_dead_letter_names_it_and_is_retried_for_it_alone(web, connect, run, billing):
    web.api("PUT", "/subscriptions/crm/billing", topic="kept.eu")
    member = join(connect())
    take(member).reject("No such account")
    assert consume(member, 2) == ["1", "2"]
    eventually(lambda: web.try_api("GET", "/queues/ActiveMQ.DLQ").json.get("pending"), 1)

    (cause,) = web.api("GET", "/queues/ActiveMQ.DLQ/causes")["items"]
    assert picked(cause, "client_id", "subscription", "namespace") == ("", "billing", "shared")
    assert "(shared)   billing" in run("queues", "causes")
    page = web.get("/admin/browse.jsp?JMSDestination=ActiveMQ.DLQ").text
    assert page.count("for billing (shared)") == 3  # its group, and its row at both widths
    assert run("retry", "--group", cause["group"]) == "Retried 1 message.\n"
    assert take(member).body == "0"
    assert web.pending("/subscriptions/crm/billing") == 0


def test_a_dead_letter_that_names_nobody_is_retried_for_the_one_that_is_given(web, run, billing):
    web.send("/topics/kept.eu", "dead", properties={"dlqDeliveryFailureCause": "Lost"})
    run("move", NAME, "ActiveMQ.DLQ", "--selector", "n IS NULL")
    assert "does not say which" in run("retry", code=1)
    run("retry", "--shared", "--durable", "billing", "--client-id", "crm", code=2)
    run("retry", "--shared", "--durable", "billing")
    assert sorted(web.bodies(BILLING)) == ["0", "1", "2", "dead"]


def test_one_command_shares_a_subscription_with_its_backlog(web, connect, run):
    web.api("PUT", CRM, topic="users.*", selector="n > 0")
    web.send("/topics/users.eu", "held", "kept", properties={"n": 1})
    old = connect(client_id="crm").topic("users.*")
    with old.subscribe(durable="sync", selector="n > 0") as subscription:
        hold_one(web, subscription)
        assert "Close that consumer" in run("subscriptions", "share", "crm", "sync", code=1)
    assert "no dot" in run("subscriptions", "share", "crm", "sync", "--as", "a.b", code=1)
    assert "no dot" in run("subscriptions", "share", "crm", "sync", "--as", "", code=1)
    web.api("PUT", "/shared-subscriptions/sync", topic="other")
    eventually(lambda: web.api("GET", CRM)["upper_bound"], False)
    assert "Choose another name" in run("subscriptions", "share", "crm", "sync", code=1)

    assert run("subscriptions", "share", "crm", "sync", "--as", "crm") == (
        "crm / sync is now crm (shared), with 1 pending message. Programs join by consuming "
        "from the queue Mantou.Shared.crm.users.*, with the selector n > 0\n"
    )

    assert web.refusal("GET", CRM)[0] == 404
    assert web.api("GET", "/shared-subscriptions/crm/count")["held"] == 1
    member = join(connect(), "Mantou.Shared.crm.users.*", selector="n > 0")
    assert take(member).body == "kept"
    old.subscribe(durable="sync", selector="n > 0")
    members = web.api("GET", "/shared-subscriptions/crm/members")["items"]
    assert [picked(each, "subscription", "namespace") for each in members] == 2 * [
        ("crm", "shared")
    ]


def test_one_that_was_made_again_since_the_question_is_not_shared(web):
    web.api("PUT", CRM, topic="t")
    action = "/admin/shareSubscriber.action?clientId=crm&subscriberName=sync"
    form = form_of(web, action)
    web.api("DELETE", CRM)
    web.api("PUT", CRM, topic="other")
    assert web.post_form(action, form).status == 409
    assert notice(web.post_form(action, form_of(web, action))).endswith("Mantou.Shared.sync.other")


def test_the_commands_take_it_by_its_name_alone(web, connect, run):
    assert run("subscriptions", "create", "--shared", " billing ", "topic://kept.>") == (
        "Created billing (shared) on topic://kept.>. Programs join by consuming from the queue "
        f"{NAME}\n"
    )
    web.send("/topics/kept.eu", "a", "b")
    with join(connect(client_id="worker"), prefetch=7):
        eventually(lambda: web.api("GET", BILLING)["in_flight"], 2)
        heading, row = (line.split() for line in run("subscriptions").splitlines())
        assert (heading[-2:], row[:2], row[-2:]) == (
            ["MEMBERS", "QUEUE"],
            ["(shared)", "billing"],
            ["1", NAME],
        )
        member = run("subscriptions", "show", "--shared", "billing").splitlines()[-1].split()
        assert (member[0], member[2:]) == ("worker", ["7", "2", "0"])
        shown = json.loads(run("subscriptions", "show", "--shared", "billing", "--json"))
        assert [each["prefetch"] for each in shown["consumers"]] == [7]
    run("copy", "topic://kept.>", "q", "--durable", "billing", "--shared")
    assert "Skip 2 pending" in run("subscriptions", "seek", "--shared", "billing", "end", code=2)
    run("move", "topic://kept.>", "q", "--durable", "billing", "--shared")
    assert web.bodies("/queues/q") == ["a", "b", "a", "b"]
    assert "it has 2 pending" in run("subscriptions", "seek", "--shared", "billing", "start")
    for words in ["billing"], ["--shared", "crm", "billing"]:
        assert "or --shared NAME." in run("subscriptions", "delete", *words, code=2)
    assert run("subscriptions", "delete", "--shared", "billing", "-y") == (
        "Deleted billing (shared).\n"
    )


def test_a_client_unsubscribes_it_and_not_its_namesake(web, broker, run, billing):
    web.api("PUT", "/subscriptions/crm/billing", topic="t")
    run("unsubscribe", "--durable", "billing", "--shared", "--url", broker.url)
    assert [each["client_id"] for each in web.api("GET", "/subscriptions")["items"]] == ["crm"]


def test_a_retry_does_not_bring_back_a_stored_queue_of_such_a_name(serve, tmp_path):
    lines = [json.loads(line) for line in large_export(0, 0).splitlines()[:3]]
    lines[2]["name"], old = "Mantou.Shared.old.t", "/queues/Mantou.Shared.old.t"
    mantou("import", "-", "--data", tmp_path / "data", input=sealed(lines))
    web = Web(serve().http_url)
    web.send(old, "dead", properties={"dlqDeliveryFailureCause": "Lost"})
    web.api("POST", f"{old}/pause")
    web.api("POST", f"{old}/move", to="ActiveMQ.DLQ")
    web.api("DELETE", old)
    assert "Move the message instead" in web.api("POST", "/queues/ActiveMQ.DLQ/retry")["reason"]
    assert web.names("/queues") == ["ActiveMQ.DLQ"]


def test_the_overview_names_it_and_leads_to_it(web, billing, monkeypatch):
    monkeypatch.setattr(concerns, "_LONG_AWAY_MS", 0)
    (concern,) = web.api("GET", "/status")["attention"]
    assert concern["text"].startswith("billing (shared) has not connected")
    assert web.api("GET", "/holders")[0]["namespace"] == concern["namespace"] == "shared"
    assert web.get("/admin/index.jsp").text.count(PAGE.replace("&", "&amp;")) == 2
    asked = web.get(
        "/admin/deleteDestination.action?JMSDestination=kept.eu&JMSDestinationType=topic"
    )
    assert "billing (shared) loses 3 pending messages" in asked.text


def test_activemqs_addresses_for_its_queue_lead_to_it(web, billing):
    for page in "browse.jsp", "queueConsumers.jsp":
        reply = web.get(f"/admin/{page}?{urlencode({'JMSDestination': NAME})}")
        assert reply.headers["Location"] == PAGE
    query = urlencode({"JMSDestination": NAME, "id": web.messages(BILLING)[0]["id"]})
    assert "billing (shared)</a>" in web.get(f"/admin/message.jsp?{query}").text
    assert web.get("/admin/subscriber.jsp?namespace=x&subscriberName=billing").status == 400
    assert notice(web.submit("purgeDestination", JMSDestination=NAME)) == "Deleted 3 messages."
    assert web.submit("deleteDestination", JMSDestination=NAME).status == 303
    assert web.submit("createDestination", JMSDestination="Mantou.Shared.new.t").status == 303
    assert (web.names("/subscriptions"), web.names("/queues")) == (["new"], [])


def test_metrics_label_it_and_count_its_members(web, connect, billing):
    web.api("PUT", "/subscriptions/crm/billing", topic="kept.>")
    join(connection := connect())
    join(connection)
    metrics = web.metrics()
    shared, unshared = ("", "durable", "billing", "kept.>"), ("crm", "billing", "kept.>")
    assert [metrics["mantou_subscription_members", *each] for each in (shared, unshared)] == [2, 0]
    assert metrics["mantou_subscription_pending_messages", *shared] == 3


def test_a_non_durable_one_is_shown_while_it_lasts(web, connect, run, billing):
    path, topic = "/shared-non-durable-subscriptions/billing", connect().topic("kept.eu")
    with topic.subscribe(shared="billing") as member:
        topic.send("live")
        assert picked(web.api("GET", path), "members", "queue", "pending") == (1, None, 1)
        assert web.bodies(path) == ["live"]
        assert "(shared-non-durable)" in run("subscriptions", "show", "--non-durable", "billing")
        assert "Shared, non-durable" in web.get("/admin/subscribers.jsp").text
        page = web.get(PAGE.replace("shared", "shared-non-durable")).text
        assert "It ends with its last member." in page
        labels = "", "non-durable", "billing", "kept.eu"
        assert web.metrics()["mantou_subscription_members", *labels] == 1
        assert web.get("/admin/xml/subscribers.jsp").text.count("<subscriber ") == 1
        assert rest(topic, member) == ["live"]
    eventually(lambda: web.try_api("GET", path).status, 404)


@pytest.mark.parametrize("by_number", [False, True])
def test_once_its_held_messages_are_gone_it_can_be_given_another_topic(
    web, connect, billing, by_number
):
    member = join(connect(), prefetch=1)
    hold_one(web, member)
    if by_number:
        consume(member, 2)
        web.api("DELETE", f"/scheduled/{web.api('GET', '/scheduled')['items'][0]['seq']}")
    member.close()
    if not by_number:
        web.api("POST", f"{BILLING}/seek", to="end")

    join(connect(), "Mantou.Shared.billing.other")
    assert web.api("GET", BILLING)["topic"] == "other"


def test_a_rest_request_does_not_redefine_an_idle_one(web):
    web.api("PUT", BILLING, topic="kept.>", selector="n > 0")
    answer = web.request("GET", f"/api/message/{segment(NAME)}?type=queue&readTimeout=1")

    assert answer.status >= 400 and "n > 0" in answer.text
    assert web.api("GET", BILLING)["selector"] == "n > 0"


def test_the_former_name_of_a_converted_one_makes_no_second_subscription(web, connect):
    web.api("PUT", "/subscriptions/crm/sync", topic="kept.eu", selector="n > 0")
    web.api("POST", "/subscriptions/crm/sync/share", name="billing")

    assert connect(client_id="crm").describe("sync").selector == "n > 0"
    for method, body in ("PUT", {"topic": "kept.eu", "selector": "n > 0"}), ("GET", {}):
        _, message = web.refusal(method, "/subscriptions/crm/sync", **body)
        assert "has become the shared subscription 'billing'" in message
    assert [each["name"] for each in web.api("GET", "/subscriptions")["items"]] == ["billing"]
