"""The JSON API, against a real broker."""

import base64
import json
import re
from datetime import UTC, datetime

import pytest

import mantou
from mantou.admin.service import selection
from tests.admin.web import HOSTILE, eventually, segment
from tests.store.mqtt_state import Mqtt

CRM = "/subscriptions/crm/sync"
DLQ = "/queues/ActiveMQ.DLQ"


def take(subscription, count):
    messages = [subscription.receive(30) for _ in range(count)]
    for message in messages:
        message.ack()
    return [message.body for message in messages]


NONE_ELSEWHERE = {"in_flight": 0, "held": 0}


def test_created_paused_and_deleted_destinations_stay_so_after_a_restart(broker, web):
    for path in ("/queues/kept", "/queues/gone", "/topics/news"):
        web.api("PUT", path)
    web.api("POST", "/queues/kept/pause")
    web.api("DELETE", "/queues/gone")
    broker.restart()
    assert web.names("/queues") == ["kept"]
    assert web.names("/topics") == ["news"]
    assert web.api("GET", "/queues/kept")["paused"]


def test_paused_queue_delivers_only_once_it_is_resumed(web, connect):
    web.api("PUT", "/queues/q")
    web.api("POST", "/queues/q/pause")
    subscription = connect().queue("q").subscribe()
    web.send("/queues/q", "one")
    assert web.api("GET", "/queues/q")["dispatched"] == 0
    web.api("POST", "/queues/q/resume")
    assert take(subscription, 1) == ["one"]


def test_lists_are_searched_sorted_and_paged(web):
    for name, count in {"b.eu": 3, "A.eu": 1, "c.eu": 2, "d.us": 4}.items():
        web.send(f"/queues/{name}", *"x" * count)
    assert web.names("/queues") == ["A.eu", "b.eu", "c.eu", "d.us"]
    page = web.api("GET", "/queues?search=EU&sort=-pending&offset=1&limit=1")
    assert ([item["name"] for item in page["items"]], page["total"]) == (["c.eu"], 3)


@pytest.mark.parametrize(
    "name",
    [HOSTILE, "a/b", "..", "line\nbreak", "{x}", " ", "100%", "饅" * 1024],
    ids=lambda name: ascii(name[:12]),
)
def test_any_name_can_be_addressed(web, name):
    web.send(f"/queues/{segment(name)}", "body")
    assert web.names("/queues") == [name]
    assert web.bodies(f"/queues/{segment(name)}") == ["body"]
    path = f"/subscriptions/{segment(name)}/{segment(name)}"
    made = web.api("PUT", path, topic="t")
    assert (made["client_id"], made["name"]) == (name, name)


def test_every_header_and_kind_of_body_reaches_a_client(web, connect):
    headers = {"priority": 7, "correlation_id": "c", "type": "T", "group_id": "g"}
    properties = {"text": "é", "small": 1, "large": 2**40, "real": 0.5, "flag": True}
    web.send("/queues/q", "饅頭", properties=properties, reply_to="topic://r", **headers)
    web.send("/queues/q", base64.b64encode(b"\0\xff").decode(), body_kind="bytes")
    web.send("/queues/q", {"n": 1}, body_kind="map")
    shown = web.messages("/queues/q")
    assert {name: shown[0][name] for name in headers} == headers
    assert shown[0]["reply_to"] == "topic://r"
    assert web.get(f"/api/v1/queues/q/messages/{shown[1]['seq']}/body").body == b"\0\xff"
    received = list(connect().queue("q").browse())
    assert [message.body for message in received] == ["饅頭", b"\0\xff", {"n": 1}]
    assert (received[0].id, received[0].properties) == (shown[0]["id"], properties)


def test_values_that_json_lacks_are_still_valid_json(web, connect):
    connect().queue("q").send({"raw": b"\xff", "odd": float("nan")})
    reply = web.get("/api/v1/queues/q/messages")
    page = json.loads(reply.body, parse_constant=pytest.fail)
    assert page["items"][0]["body"] == {"raw": "/w==", "odd": "NaN"}


def test_list_cuts_a_body_that_the_message_itself_has_whole(web):
    web.send("/queues/q", "x" * 5_000)
    [listed] = web.messages("/queues/q")
    assert listed["body_truncated"] and len(listed["body"]) == 300
    assert web.api("GET", f"/queues/q/messages/{listed['seq']}")["body"] == "x" * 5_000


def test_selective_browse_stops_at_its_budget_and_misses_nothing(web, connect, monkeypatch):
    monkeypatch.setattr(selection, "SCAN_ROWS", 100)
    drafts = [mantou.Draft(str(n), properties={"n": n}, persistent=n % 2 == 0) for n in range(700)]
    connect().queue("q").send_many(drafts)
    found, pages, after = [], 0, 0
    while after is not None:
        page = web.api("GET", f"/queues/q/messages?selector=n%3E%3D450&limit=60&after={after}")
        found += [message["body"] for message in page["items"]]
        pages, after = pages + 1, page["next"]
    assert found == [str(n) for n in range(450, 700)]
    assert pages > 7
    assert web.pending("/queues/q") == 700


def test_messages_are_copied_moved_and_deleted_singly_and_by_selector(broker, web):
    for n in range(6):
        web.send("/queues/q", str(n), properties={"n": n})
    first, second, third = [f"/queues/q/messages/{m['seq']}" for m in web.messages("/queues/q")[:3]]
    web.api("POST", f"{first}/copy", to="other")
    web.api("POST", f"{second}/move", to="queue://other")
    web.api("DELETE", third)
    assert web.refusal("DELETE", third)[0] == 404
    moved = web.api("POST", "/queues/q/move", to="other", selector="n = 3")
    assert moved == {"messages": 1, "skipped": 0, "reason": None, **NONE_ELSEWHERE}
    web.api("POST", "/queues/q/purge", selector="n = 4")
    broker.restart()
    assert (web.bodies("/queues/q"), web.bodies("/queues/other")) == (["0", "5"], ["0", "1", "3"])
    assert web.api("POST", "/queues/q/purge")["messages"] == 2
    assert web.pending("/queues/q") == 0


def test_a_property_that_is_really_a_header_sets_it_in_the_api_and_the_console(web, connect):
    given = {"JMSXGroupID": "g", "JMSCorrelationID": "c", "JMSPriority": 9, "n": 1}
    web.send("/queues/q", "x", properties=given)
    web.submit("sendMessage", JMSDestination="q", JMSPersistent="on", properties=json.dumps(given))
    sent = [
        (m.group, m.correlation_id, m.priority, m.properties) for m in connect().queue("q").browse()
    ]
    assert sent == [("g", "c", 9, {"n": 1})] * 2
    status, text = web.refusal("POST", "/queues/q/messages", properties=given, group_id="h")
    assert (status, "Give one of them" in text) == (400, True)


def test_deletions_are_logged_on_one_line_each(web, caplog):
    caplog.set_level("INFO", "mantou.admin")
    web.send("/queues/a%0Ab", "x", "y")
    web.api("POST", "/queues/a%0Ab/purge")
    assert r"User anonymous at 127.0.0.1 deleted 2 messages from 'queue://a\nb'." in caplog.messages


def test_message_that_a_consumer_holds_is_not_moved(web, connect):
    web.send("/queues/q", "held")
    subscription = connect().queue("q").subscribe()
    subscription.receive(30)
    result = web.api("POST", "/queues/q/move", to="other")
    assert "A consumer or a transaction had them" in result.pop("reason")
    assert result == {"messages": 0, "skipped": 1, **NONE_ELSEWHERE}
    assert web.refusal("DELETE", "/queues/q")[0] == 409


def test_message_is_not_moved_to_a_topic_where_it_would_be_lost(web):
    web.send("/queues/q", "kept")
    path = f"/queues/q/messages/{web.messages('/queues/q')[0]['seq']}/move"
    assert "would be lost" in web.refusal("POST", path, to="topic://users")[1]
    web.api("PUT", CRM, topic="users")
    web.api("POST", path, to="topic://users")
    assert (web.bodies("/queues/q"), web.bodies(CRM)) == ([], ["kept"])


def test_full_queue_refuses_a_send_and_a_move_and_nothing_is_lost(web):
    web.send("/queues/q", *["x" * 300] * 5)
    result = web.api("POST", "/queues/q/move", to="small")
    small = web.api("GET", "/queues/small")
    assert 0 < small["pending_bytes"] <= small["max_bytes"]
    assert "'queue://small' has no room" in result.pop("reason")
    assert result == {
        "messages": small["pending"],
        "skipped": web.pending("/queues/q"),
        **NONE_ELSEWHERE,
    }
    assert sum(result.values()) == 5
    assert web.refusal("POST", "/queues/small/messages", body="x" * 1_000)[0] == 507


def test_retried_dead_letter_goes_to_its_queue_or_to_its_subscriber_alone(web, connect):
    web.api("PUT", "/subscriptions/other/sync", topic="users")
    connection = connect(client_id="crm")
    durable, plain = connection.topic("users").subscribe(durable="sync"), connection.queue("q")
    web.send("/topics/users", "event")
    web.send("/queues/q", "job")
    durable.receive(30).reject()
    with plain.subscribe() as subscription:
        subscription.receive(30).reject()
    eventually(lambda: web.try_api("GET", DLQ).json.get("pending"), 2)
    web.send(DLQ, "never failed")
    result = web.api("POST", f"{DLQ}/retry")
    assert "is no dead letter" in result.pop("reason")
    assert result == {"messages": 2, "skipped": 1, **NONE_ELSEWHERE}
    assert take(durable, 1) == ["event"]
    assert web.bodies("/queues/q") == ["job"]
    assert web.bodies("/subscriptions/other/sync") == ["event"]


def test_offline_subscription_shows_its_backlog_and_only_what_it_selects(web):
    web.api("PUT", CRM, topic="users", selector="region = 'eu'")
    for body, region in (("a", "eu"), ("b", "us"), ("c", "eu")):
        web.send("/topics/users", body, properties={"region": region})
    view, messages = web.api("GET", CRM), web.messages(CRM)
    assert [message["body"] for message in messages] == ["a", "c"]
    assert (view["pending"], view["upper_bound"], view["active"]) == (3, True, False)
    assert view["oldest_ms"] == messages[0]["stored_ms"]
    assert web.names("/subscriptions?state=active") == []


def test_creating_a_subscription_again_never_drops_its_backlog(web):
    web.api("PUT", CRM, topic="users")
    web.send("/topics/users", "a")
    assert web.api("PUT", CRM, topic="users")["pending"] == 1
    assert web.refusal("PUT", CRM, topic="users", selector="n = 1")[0] == 409
    assert web.refusal("PUT", CRM, topic="orders")[0] == 409
    assert web.bodies(CRM) == ["a"]
    web.api("DELETE", CRM)
    assert web.refusal("GET", CRM)[0] == 404


def test_connected_subscriber_is_rewound_to_the_start(web, connect):
    subscription = connect(client_id="crm").topic("kept.users").subscribe(durable="sync")
    web.send("/topics/kept.users", "a", "b")
    assert take(subscription, 2) == ["a", "b"]
    eventually(lambda: web.pending(CRM), 0)
    web.api("POST", f"{CRM}/seek", to="start")
    assert take(subscription, 2) == ["a", "b"]


def test_seek_to_a_time_or_the_end_outlives_a_restart(broker, web):
    web.api("PUT", CRM, topic="kept.users")
    web.send("/topics/kept.users", "old")
    old_ms = web.api("GET", CRM)["oldest_ms"]
    eventually(lambda: web.api("GET", "/status")["now_ms"] > old_ms, True)
    web.send("/topics/kept.users", "new")
    new_ms = web.messages(CRM)[1]["stored_ms"]
    assert web.api("POST", f"{CRM}/seek", to="end")["pending"] == 0
    broker.restart()
    assert web.bodies(CRM) == []
    moment = datetime.fromtimestamp(new_ms / 1000, UTC).isoformat()
    assert web.api("POST", f"{CRM}/seek", to=moment)["oldest_ms"] == new_ms
    broker.restart()
    assert web.bodies(CRM) == ["new"]
    assert web.api("POST", f"{CRM}/seek", to="1h")["pending"] == 2
    assert "in the future" in web.refusal("POST", f"{CRM}/seek", to="2999-01-01")[1]
    assert "no position" in web.refusal("POST", f"{CRM}/seek", to="yesterday")[1]


def test_holder_is_the_subscriber_furthest_behind_and_frees_only_its_own_share(web):
    web.api("PUT", "/subscriptions/forgotten/s", topic="users")
    web.api("PUT", "/subscriptions/retained/s", topic="kept.users")
    web.send("/topics/users", "x" * 10_000)
    late = "/subscriptions/late/s"
    web.api("PUT", late, topic="users")
    web.send("/topics/users", "y")
    web.send("/topics/kept.users", "z")
    first, second = web.api("GET", "/holders")
    assert first["client_id"] == "forgotten"
    assert first["held_bytes"] == web.api("GET", "/topics/users")["stored_bytes"]
    assert first["freed_bytes"] == first["held_bytes"] - web.api("GET", late)["pending_bytes"]
    assert (second["client_id"], second["freed_bytes"]) == ("retained", 0)


def test_closed_connection_gives_its_messages_back(web, connect):
    web.send("/queues/q", "job")
    subscription = connect(client_id="worker").queue("q").subscribe()
    subscription.receive(30)
    [connection] = web.api("GET", "/connections")["items"]
    [consumer] = web.api("GET", "/consumers?destination=queue://q")["items"]
    assert (connection["client_id"], connection["in_flight"]) == ("worker", 1)
    assert consumer["connection_id"] == connection["id"]
    web.api("DELETE", f"/connections/{segment(connection['id'])}")
    assert web.api("GET", "/connections")["total"] == 0
    assert web.messages("/queues/q")[0]["redeliveries"] == 1


def test_scheduled_message_is_listed_and_cancelled(web):
    web.send("/queues/q", "later", delay_ms=3_600_000)
    [job] = web.api("GET", "/scheduled")["items"]
    assert (job["destination"], job["body"]) == ("queue://q", "later")
    assert job["scheduled_ms"] - job["timestamp_ms"] == pytest.approx(3_600_000, abs=30_000)
    web.api("DELETE", f"/scheduled/{job['seq']}")
    assert web.api("GET", "/scheduled")["items"] == []


def test_bad_requests_are_explained_and_change_nothing(web):
    web.send("/queues/q", "kept")
    for method, path, body, status, words in [
        ("POST", "/queues/q/purge", {"selectr": "n = 1"}, 400, "Unknown field 'selectr'"),
        ("POST", "/queues/q/purge?selector=n", {}, 400, "Unknown parameter"),
        ("POST", "/queues/q/purge", {"selector": "n ="}, 400, "elector"),
        ("POST", "/queues/q/purge", {"selector": ""}, 400, "is empty"),
        ("POST", "/queues/q/purge", {"selector": " "}, 400, "is empty"),
        ("POST", "/queues/q/move", {}, 400, "'to' is missing"),
        ("POST", "/queues/q/move", {"to": "a.*"}, 400, "Wildcards"),
        ("POST", "/queues/q/move", {"to": "q"}, 400, "already"),
        ("POST", "/queues/q/messages", {"priority": 10}, 400, "from 0 to 9"),
        ("POST", "/queues/q/messages", {"priority": True}, 400, "whole number"),
        ("POST", "/queues/q/messages", {"body": {"a": 1}}, 400, "must be a string"),
        ("POST", "/queues/q/messages", {"body": "?", "body_kind": "bytes"}, 400, "Base64"),
        ("POST", "/queues/q/messages", {"cron": "soon"}, 400, "no schedule"),
        ("POST", "/queues/q/messages", {"properties": {"a": [1]}}, 400, "Property 'a'"),
        ("GET", "/queues?sort=colour", {}, 400, "Choose from"),
        ("GET", "/queues/q/messages?limit=0", {}, 400, "limit"),
        ("GET", "/queues/q/messages/x", {}, 400, "whole number"),
        ("GET", "/queues/q/messages/0", {}, 404, "not here"),
        ("GET", f"/queues/q/messages/{2**63 - 1}", {}, 404, "not here"),
        ("GET", "/queues/q/purge", {}, 405, "Use POST"),
        ("GET", "/queues/none", {}, 404, "no queue named 'none'"),
        ("PUT", "/queues/a,b", {}, 400, "several destinations"),
        ("PUT", CRM, {"topic": "queue://q"}, 400, "needs a topic"),
    ]:
        refused, message = web.refusal(method, path, **body)
        assert (refused, words in message) == (status, True), (path, body, message)
    assert (web.names("/queues"), web.bodies("/queues/q")) == (["q"], ["kept"])


def test_every_documented_read_answers_with_the_documented_fields(broker, web, connect):
    with Mqtt(broker, "x") as device:
        device.subscribe("x")
        device.subscribe("$share/x/x")
        device.leave()
    connect(client_id="x").topic("x").subscribe(durable="x")
    connect().topic("x").subscribe(durable="x", shared=True)
    connect().topic("x").subscribe(shared="x")
    web.send("/queues/x", "waiting")
    web.send("/queues/x", "later", delay_ms=3_600_000)
    web.send("/topics/x", "event", properties={"ActiveMQ.Retain": True})
    document = web.api("GET", "/openapi.json")
    ids = [each["operationId"] for path in document["paths"].values() for each in path.values()]
    assert len(ids) == len(set(ids))
    schemas = document["components"]["schemas"]

    def check(value, schema):
        if "$ref" in schema:
            fields = schemas[schema["$ref"].rpartition("/")[2]]["properties"]
            assert value.keys() == fields.keys()
            for name, field in fields.items():
                check(value[name], field)
        elif schema.get("type") == "array":
            for item in value:
                check(item, schema["items"])

    reads = {
        path: methods["get"] for path, methods in document["paths"].items() if "get" in methods
    }
    assert len(reads) > 15
    for template, operation in reads.items():
        path = re.sub(r"{(?!seq)\w+}", "x", template)
        path = path.replace("mqtt-shared-subscriptions/x", "mqtt-shared-subscriptions/x%2Fx")
        if "{seq}" in path:
            listed = web.get(path.partition("/{seq}")[0]).json["items"]
            path = path.replace("{seq}", str(listed[0]["seq"]))
        reply = web.get(path)
        assert reply.status == 200, path
        if described := operation["responses"]["200"]["content"].get("application/json"):
            check(reply.json, described["schema"])
