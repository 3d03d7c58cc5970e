"""A change takes what was counted, once, and says what it leaves. No browser is needed here."""

import asyncio
import gc
import re
import weakref
from concurrent.futures import ThreadPoolExecutor
from html import unescape
from urllib.parse import unquote

import pytest
from click.testing import CliRunner

import mantou
from mantou.admin import causes
from mantou.admin.console import tickets
from mantou.admin.console.forms import Question
from mantou.admin.errors import InvalidRequest, NotActive
from mantou.admin.service import browsing, selection
from mantou.cli import main
from mantou.core.destinations.dead_letter_headers import CAUSE
from mantou.core.model.address import queue
from mantou.core.model.content import Body, BodyKind, Content
from tests.admin.web import eventually

HOUR = 3_600_000
CRM = "/subscriptions/crm/sync"
POLICY = (
    "exceeds redelivery policy limit:RedeliveryPolicy {destination = null, maximumRedeliveries = 6}"
)


def hold_one(web, subscription):
    before = web.api("GET", "/scheduled/due")["total"]
    subscription.receive(30).nack(delay=3600)
    eventually(lambda: web.api("GET", "/scheduled/due")["total"], before + 1)


def scheduled(web):
    return [job["body"] for job in web.api("GET", "/scheduled/due")["items"]]


def form_of(web, path):
    hidden = re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', web.get(path).text)
    return {name: unescape(value) for name, value in hidden}


def notice(reply):
    return unquote(re.search('mantou-notice="?([^;"]*)', reply.headers["Set-Cookie"])[1])


@pytest.mark.parametrize(
    ("change", "body"),
    [("purge", {}), ("purge", {"selector": "n = 1"}), ("move", {"to": "other"})],
)
def test_a_change_with_a_count_leaves_what_came_since(web, change, body):
    web.send("/queues/q", "a", "b", properties={"n": 1})
    count = web.api("GET", "/queues/q/count")
    web.send("/queues/q", "late", properties={"n": 1})
    result = web.api("POST", f"/queues/q/{change}", through=count["through"], **body)
    assert result["messages"] == count["messages"] == 2
    assert web.bodies("/queues/q") == ["late"]
    assert web.api("POST", f"/queues/q/{change}", **body)["messages"] == 1


@pytest.mark.parametrize("late", [{}, {"delay_ms": HOUR}])
def test_a_queue_that_has_gained_messages_since_its_count_is_not_deleted(web, late):
    web.send("/queues/q", "a")
    through = web.api("GET", "/queues/q/count")["through"]
    web.send("/queues/q", "late", **late)
    assert web.refusal("DELETE", f"/queues/q?through={through}")[0] == 409
    web.api("DELETE", f"/queues/q?through={web.api('GET', '/queues/q/count')['through']}")
    assert (web.names("/queues"), scheduled(web)) == ([], [])


def test_a_subscriber_is_not_deleted_if_it_has_gained_messages_since_its_count(web):
    web.api("PUT", CRM, topic="t", selector="mine")
    web.send("/topics/t", "a", properties={"mine": True})
    through = web.api("GET", f"{CRM}/count")["through"]
    web.send("/topics/t", "late", properties={"mine": True})
    assert web.refusal("DELETE", f"{CRM}?through={through}")[0] == 409
    assert web.bodies(CRM) == ["a", "late"]
    through = web.api("GET", f"{CRM}/count")["through"]
    web.send("/topics/t", "for others")
    web.api("DELETE", f"{CRM}?through={through}")
    assert web.refusal("GET", CRM)[0] == 404


def test_deleting_a_group_of_dead_letters_counts_the_held_ones_that_it_takes(web, connect):
    web.send("/queues/q", "held", "waiting")
    with connect().queue("q").subscribe() as subscription:
        for _ in range(2):
            subscription.receive(30).reject("no stock")
    with connect().queue("ActiveMQ.DLQ").subscribe(prefetch=1) as subscription:
        hold_one(web, subscription)
    [cause] = web.api("GET", "/queues/ActiveMQ.DLQ/causes")["items"]
    path = f"/admin/deleteMessage.action?JMSDestination=ActiveMQ.DLQ&group={cause['group']}"
    assert "1 message of this cause and origin plus 1 held for a retry" in web.get(path).text
    assert notice(web.post_form(path, form_of(web, path))).startswith("Deleted 2 messages")


def test_a_purge_takes_held_messages_and_a_deletion_scheduled_ones_too(web, connect):
    web.send("/queues/q", "held", "waiting")
    web.send("/queues/q", "later", delay_ms=HOUR)
    web.send("/queues/q,other", "shared", delay_ms=2 * HOUR)
    with connect().queue("q").subscribe(prefetch=1) as subscription:
        hold_one(web, subscription)
    count = web.api("GET", "/queues/q/count")
    assert [count[name] for name in ("messages", "held", "scheduled", "shared")] == [1, 1, 1, 1]

    result = web.api("POST", "/queues/q/purge")
    assert (result["messages"], result["held"], scheduled(web)) == (2, 1, ["later", "shared"])

    said = CliRunner().invoke(main, ["queues", "delete", "q", "-y", "--api", web.url]).output
    assert "and 1 message that waited in the schedule. 1 scheduled message for other" in said
    assert scheduled(web) == ["shared"]


def test_jolokia_removes_a_queue_and_leaves_its_schedule_as_activemq_does(web):
    web.send("/queues/q", "later", delay_ms=HOUR)
    broker = "org.apache.activemq:type=Broker,brokerName=localhost"
    web.jolokia({"type": "exec", "mbean": broker, "operation": "removeQueue", "arguments": ["q"]})
    assert (web.names("/queues"), scheduled(web)) == ([], ["later"])


def test_a_skip_takes_the_subscribers_held_messages_and_nobody_elses(web, connect):
    subscribers = [
        connect(client_id=each).topic("t").subscribe(durable="sync") for each in ("crm", "erp")
    ]
    web.send("/topics/t", "event")
    for each in subscribers:
        hold_one(web, each)
    assert web.api("GET", f"{CRM}/count")["held"] == 1
    web.api("POST", f"{CRM}/seek", to="end")
    [job] = web.api("GET", "/scheduled")["items"]
    assert (job["held"], job["properties"]["mantouClientId"]) == (True, "erp")
    subscribers[1].close()
    web.api("DELETE", "/subscriptions/erp/sync")
    assert scheduled(web) == []


def test_a_seek_to_a_time_skips_only_what_its_count_found(web):
    web.api("PUT", CRM, topic="t")
    web.send("/topics/t", "old")
    stored_ms = web.messages(CRM)[0]["stored_ms"]
    eventually(lambda: web.api("GET", "/status")["now_ms"] > stored_ms, True)
    count = web.api("GET", f"{CRM}/count?to=0s")
    web.send("/topics/t", "new")
    web.api("POST", f"{CRM}/seek", to="0s", through=count["through"])
    assert (count["messages"], web.bodies(CRM)) == (1, ["new"])
    assert web.api("GET", f"{CRM}/count?to=start")["messages"] == 0


def test_a_job_that_fires_all_the_time_is_deleted_by_its_first_number(web):
    every_ms = {"period_ms": 1, "properties": {"AMQ_SCHEDULED_REPEAT": -1}}
    web.send("/queues/q", "tick", **every_ms)
    eventually(lambda: web.pending("/queues/q") > 3, True)
    while not (jobs := web.api("GET", "/scheduled/due")["items"]):
        pass  # It fired while the list was read.
    web.api("DELETE", f"/scheduled/{jobs[0]['seq']}")
    assert web.api("GET", "/status")["totals"]["scheduled"] == 0


def test_a_selector_of_spaces_deletes_nothing(web):
    web.send("/queues/q", "kept")
    assert web.submit("deleteMessage", JMSDestination="q", selector=" ").status == 400
    assert "Delete matching" not in web.get("/admin/browse.jsp?JMSDestination=q&selector=+").text
    assert web.bodies("/queues/q") == ["kept"]


def test_a_form_that_comes_many_times_at_once_counts_once(web):
    web.api("PUT", "/queues/q")
    form = form_of(web, "/admin/send.jsp") | {"JMSDestination": "q", "JMSMessageCount": "1,000"}
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(web.post_form, ["/admin/sendMessage.action"] * 4, [form] * 4))
    assert all(notice(each).startswith("Sent 1,000 messages") for each in replies)
    assert web.pending("/queues/q") == 1_000
    web.post_form("/admin/sendMessage.action", form | {"JMSMessageCount": "2"})
    assert web.pending("/queues/q") == 1_002


async def test_a_ticket_that_is_forgotten_or_was_cut_short_is_refused(monkeypatch):
    async def run():
        runs.append(None)
        return "page", "Done."

    monkeypatch.setattr(tickets, "_REMEMBERED", 1)
    book, runs = tickets.Tickets(), []
    first, second = ({"ticket": book.issue()} for _ in range(2))
    await book.once(first, run)
    cut_short = asyncio.ensure_future(book.once(second, asyncio.Event().wait))
    await asyncio.sleep(0)
    cut_short.cancel()
    with pytest.raises(InvalidRequest, match="out of date"):
        await book.once(first, run)
    with pytest.raises(NotActive, match="cut short"):
        await book.once(second, run)
    assert len(runs) == 1


async def test_a_refusal_is_repeated_without_keeping_the_form_in_memory():
    class Form(dict):
        pass

    async def run():
        raise Question("Sure?", "Yes", {"confirmed": "all"})

    book = tickets.Tickets()
    ticket, forms = book.issue(), []
    for _ in range(2):
        forms.append(weakref.ref(form := Form(ticket=ticket)))
        with pytest.raises(Question, match=r"^Sure\?$", check=lambda error: error.button == "Yes"):
            await book.once(form, run)
    del form
    gc.collect()
    assert [each() for each in forms] == [None, None]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"JMSMessageCount": "10,001"}, "Copies must be at most 10,000"),
        ({"JMSMessageCount": "1,5"}, "Copies must be a whole number"),
        ({"JMSXGroupSeq": "9" * 12}, "Number in group must be from"),
        ({"JMSTimeToLive": "soon"}, "Time to live is"),
        ({"AMQ_SCHEDULED_REPEAT": "3"}, "Repeats needs a period"),
        ({"AMQ_SCHEDULED_REPEAT": "3", "AMQ_SCHEDULED_DELAY": "1h"}, "Repeats needs a period"),
        ({"AMQ_SCHEDULED_REPEAT": "3", "AMQ_SCHEDULED_CRON": "0 9 * * *"}, "Repeats needs a"),
        ({"JMSReplyTo": "topic:/x"}, "Reply to: "),
        ({"AMQ_SCHEDULED_REPEAT": "5,000", "AMQ_SCHEDULED_PERIOD": "60,000"}, "Repeats is 5,000"),
        ({"AMQ_SCHEDULED_CRON": "daily"}, "Cron is"),
        ({"JMSDestination": ""}, "Destination is missing"),
    ],
)
def test_an_error_names_the_field_by_its_label(web, fields, words):
    assert words in web.submit("sendMessage", **{"JMSDestination": "q", **fields}).text


def test_creating_what_exists_says_so(web):
    subscriber = {"clientId": "crm", "subscriberName": "sync"}
    for action, fields in ("createDestination", {}), ("createSubscriber", subscriber):
        assert "Created" in notice(web.submit(action, JMSDestination="x", **fields))
        assert "exists already" in notice(web.submit(action, JMSDestination="x ", **fields))
    for words in ["queues", "create", "x"], ["subscriptions", "create", "crm", "sync", "x"]:
        assert "exists already" in CliRunner().invoke(main, [*words, "--api", web.url]).output


@pytest.mark.parametrize("selector", ["", "n%3C40%20OR%20n%3E560"])
def test_paging_backwards_misses_nothing_across_gaps_and_budgets(
    broker, web, monkeypatch, selector
):
    monkeypatch.setattr(selection, "SCAN_ROWS", 100)
    monkeypatch.setattr(browsing, "_STRETCH_ROWS", 64)
    for part in range(300), range(300, 600):
        with mantou.connect(broker.url) as connection:
            connection.queue("q").send_many(mantou.Draft(str(n), properties={"n": n}) for n in part)
        broker.restart()
    found, before = [], 2**62
    while before is not None:
        page = web.api("GET", f"/queues/q/messages?selector={selector}&limit=35&before={before}")
        found, before = [int(each["body"]) for each in page["items"]] + found, page["previous"]
    assert found == [n for n in range(600) if not selector or n < 40 or n > 560]


def test_the_schedule_is_listed_by_due_time_with_a_total(web):
    for n in (5, 2, 6, 1, 4, 3):
        web.send("/queues/q", str(n), delay_ms=n * HOUR, persistent=n % 2 == 0, properties={"n": n})
    for query, bodies, total in (
        ("offset=1&limit=3", "234", 6),
        ("selector=n%3E2&offset=1", "456", 4),
    ):
        page = web.api("GET", f"/scheduled/due?{query}")
        assert ([job["body"] for job in page["items"]], page["total"]) == (list(bodies), total)


@pytest.mark.parametrize(
    ("cause", "summary", "pattern"),
    [
        (
            f"java.lang.Throwable: Delivery[7] {POLICY}, cause:com.s3.S3Exception: order 17\nat x",
            "com.s3.S3Exception: order 17",
            "com.s3.S3Exception: order …",
        ),
        (f"java.lang.Throwable: Delivery[7] {POLICY}, cause:null", "Redelivered too often", None),
        (f"java.lang.Throwable: Dispatch[7] to ID:a-1:1 {POLICY}", "Redelivered too often", None),
        (
            "java.lang.Throwable: Message Expired. Expiration:1740819600000",
            "Expired at 2025-03-01 09:00:00 UTC",
            "Expired",
        ),
        ("", "No cause was given", None),
        ("Delivery 1 failed, and was the last. KeyError: 'a'", "KeyError: 'a'", None),
        ("Delivery 7 failed, and was the last.", "Redelivered too often", None),
    ],
)
def test_a_cause_is_the_exception_and_not_the_policy(cause, summary, pattern):
    letter = Content(
        destination=queue("q"), body=Body(BodyKind.TEXT, ""), properties={CAUSE: cause}
    )
    assert (causes.summary(letter), causes.pattern(letter)) == (summary, pattern or summary)


@pytest.mark.parametrize(
    ("action", "fields"),
    [
        ("deleteSubscriber", {}),
        ("deleteSubscriber", {"confirmed": "all"}),
        ("skipSubscriber", {}),
        ("rewindSubscriber", {"time": "0s"}),
    ],
)
def test_a_dialog_leaves_a_subscriber_that_was_made_again(web, action, fields):
    web.api("PUT", CRM, topic="t")
    path = f"/admin/{action}.action?clientId=crm&subscriberName=sync"
    form = form_of(web, path)
    web.api("DELETE", CRM)
    web.api("PUT", CRM, topic="other")
    assert "deleted and made again" in web.post_form(path, form | fields).text
    assert web.api("GET", CRM)["topic"] == "other"


@pytest.mark.parametrize("path", ["/queues/x", "/topics/x"])
def test_a_count_does_not_serve_for_a_destination_that_was_made_again(web, path):
    web.api("PUT", path)
    through = web.api("GET", f"{path}/count")["through"]
    web.api("DELETE", path)
    web.api("PUT", path)
    assert "made again" in web.refusal("DELETE", f"{path}?through={through}")[1]
    if path.startswith("/queues"):
        assert web.refusal("POST", f"{path}/purge", through=through)[0] == 409
        assert web.refusal("POST", f"{path}/move", to="y", through=through)[0] == 409
    assert web.api("GET", path)["name"] == "x"


def test_messages_that_wait_for_their_groups_owner_are_not_in_flight(web, connect):
    work = connect().queue("q")
    work.send_many(map(str, range(300)), group="g")
    owner = work.subscribe(prefetch=0)
    first = owner.receive(30)
    assert work.subscribe(prefetch=1).receive(0.1) is None
    assert web.api("GET", "/queues/q")["in_flight"] == 1
    rows = web.messages("/queues/q", limit=3)
    assert [row["in_flight"] for row in rows] == [True, False, False]
    web.api("DELETE", f"/queues/q/messages/{rows[2]['seq']}")
    moved = web.api("POST", "/queues/q/move", to="out")
    assert (moved["messages"], moved["skipped"]) == (298, 1)
    assert web.bodies("/queues/out", limit=3) == ["1", "3", "4"]
    first.ack()
    work.send("next", group="g")
    assert owner.receive(30).body == "next"


def test_a_refusal_for_lack_of_room_counts_what_the_same_copy_has_brought(web):
    web.send("/queues/q", *["x" * 200] * 5)
    reason = web.api("POST", "/queues/q/copy", to="small")["reason"]
    held = web.api("GET", "/queues/small")["pending_bytes"]
    assert held
    assert f"it holds {held:,}," in reason


def test_a_schedule_counts_for_the_queues_that_its_route_leads_to(web):
    mirror = "/queues/Consumer.A.VirtualTopic.t"
    web.api("PUT", mirror)
    web.send("/queues/fork", "for one", delay_ms=HOUR)
    web.send("/queues/fork", "for both", delay_ms=2 * HOUR, properties={"big": True})
    web.send("/topics/VirtualTopic.t", "mirrored", delay_ms=3 * HOUR)

    def waiting(path):
        count = web.api("GET", f"{path}/count")
        return [count[name] for name in ("scheduled", "shared", "mirrored")]

    assert waiting("/queues/fork.all") == [1, 1, 0]
    assert waiting("/queues/fork.big") == [0, 1, 0]
    assert waiting(mirror) == [0, 0, 1]
    assert waiting("/topics/VirtualTopic.t") == [1, 0, 0]
    assert (
        "make it again" in web.get("/admin/deleteDestination.action?JMSDestination=fork.big").text
    )
    web.api("DELETE", "/queues/fork.all")
    web.api("DELETE", mirror)
    assert scheduled(web) == ["for both", "mirrored"]


@pytest.mark.parametrize("persistent", [True, False])
def test_a_queue_is_deleted_with_what_its_counted_schedule_has_sent_since(web, persistent):
    every_ms = {"period_ms": 1, "properties": {"AMQ_SCHEDULED_REPEAT": -1}}
    web.send("/queues/q", "tick", persistent=persistent, **every_ms)
    count = web.api("GET", "/queues/q/count")
    eventually(lambda: web.pending("/queues/q") > count["messages"] + 2, True)
    web.api("DELETE", f"/queues/q?through={count['through']}")
    assert (web.names("/queues"), scheduled(web)) == ([], [])


@pytest.mark.parametrize(("selector", "pending"), [("n = 1", 1), (None, 100)])
def test_a_skip_counts_exactly_right_after_a_burst(web, connect, selector, pending):
    web.api("PUT", CRM, topic="t", selector=selector)
    topic = connect().topic("t")
    topic.send_many(mantou.Draft("m", properties={"n": n}) for n in range(100))
    count = web.api("GET", f"{CRM}/count")
    assert (count["messages"], count["upper_bound"]) == (pending, False)
    path = "/admin/skipSubscriber.action?clientId=crm&subscriberName=sync"
    form = form_of(web, path)
    topic.send_many(mantou.Draft("late", properties={"n": 2}) for _ in range(27))
    said = notice(web.post_form(path, form))
    assert said.startswith(f"Skipped {pending} message")
    assert ("Kept 27 messages" in said, "Kept" in said) == (not selector, not selector)
