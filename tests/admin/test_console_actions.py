"""The console's actions and lists, in a real Chromium, while other messages come and go."""

# ruff: noqa: F811

import re
import threading
from contextlib import contextmanager
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

import mantou
from mantou.testing import Broker
from tests.admin.test_actions import CRM, HOUR, POLICY, hold_one
from tests.admin.test_console import confirm, follow, page  # noqa: F401
from tests.admin.test_console_figures import USERS, sign_in
from tests.admin.web import Web, eventually
from tests.support.databases import shared

SUBSCRIBER = "subscriber.jsp?clientId=crm&subscriberName=sync"
DEAD = "browse.jsp?JMSDestination=ActiveMQ.DLQ"


@contextmanager
def traffic(url, destination):
    """Sends without a pause. The list holds the bodies that were confirmed."""
    stop, sent = threading.Event(), []

    def send():
        with mantou.connect(url) as connection:
            while not stop.wait(0.005):
                connection.destination(destination).send(body := f"live-{len(sent)}")
                sent.append(body)

    thread = threading.Thread(target=send)
    thread.start()
    try:
        eventually(lambda: bool(sent), True)
        yield sent
    finally:
        stop.set()
        thread.join()


@pytest.fixture
def busy(broker, connect):
    """Traffic on a queue that the test does not look at."""
    connect().queue("noise").subscribe().listen(lambda message: None)
    with traffic(broker.url, "queue://noise"):
        yield


def rows(page):
    return page.locator(".messages .preview")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def told(page, words):
    expect(page.get_by_role("status")).to_contain_text(words)


def refused(page, words):
    expect(page.get_by_role("alert")).to_contain_text(words)


def test_a_row_keeps_its_message_when_those_above_it_go(page, web, connect, busy):
    web.send("/queues/q", "good-1", "POISON", "good-2")
    poison = web.messages("/queues/q")[1]
    page.goto("browse.jsp?JMSDestination=q")
    page.get_by_role("row", name="POISON").get_by_role("link", name="Delete").focus()
    web.api("DELETE", f"/queues/q/messages/{web.messages('/queues/q')[0]['seq']}")
    expect(rows(page)).to_have_text(["POISON", "good-2"])
    page.keyboard.press("Enter")
    expect(page.locator("dialog .sample")).to_contain_text(f"POISON {poison['id']}")
    press(page, "Delete")
    expect(rows(page)).to_have_text(["good-2"])


@pytest.mark.parametrize(
    ("where", "path", "destination", "action", "button"),
    [
        ("browse.jsp?JMSDestination=q", "/queues/q", "queue://q", "Purge", "Purge"),
        (SUBSCRIBER, CRM, "topic://t", "Skip backlog", "Skip"),
    ],
)
def test_what_arrives_after_the_count_is_kept(
    page, broker, web, where, path, destination, action, button
):
    web.api("PUT", CRM, topic="t")
    with traffic(broker.url, destination) as sent:
        page.goto(where)
        follow(page, action)
        counted = int(
            re.search(r"(\d+) (pending )?message", page.get_by_role("dialog").inner_text())[1]
        )
        eventually(lambda: len(sent) > counted + 5, True)
        press(page, button)
        told(page, "that came after the count")
    assert web.bodies(path, limit=1_000) == sent[counted : counted + 1_000]


@pytest.mark.parametrize(
    ("where", "path", "destination"),
    [("browse.jsp?JMSDestination=q", "/queues/q", "queue://q"), (SUBSCRIBER, CRM, "topic://t")],
)
def test_a_deletion_asks_again_if_more_has_come(page, web, connect, where, path, destination):
    web.api("PUT", CRM, topic="t")
    target = connect().destination(destination)
    target.send("counted")
    page.goto(where)
    page.locator("header.page").get_by_role("link", name="Delete").click()
    expect(page.get_by_role("dialog")).to_contain_text(re.compile(" 1 (pending )?message "))
    target.send("late")
    press(page, "Delete")
    refused(page, "More messages have come")
    expect(page.locator("#step")).to_contain_text(re.compile(" 2 (pending )?messages "))
    assert web.bodies(path) == ["counted", "late"]
    target.send("later still")
    press(page, "Delete with whatever has come")
    told(page, "Deleted")
    assert web.refusal("GET", path)[0] == 404


def test_stray_spaces_make_no_look_alike_and_select_nothing(page, web, busy):
    web.api("PUT", CRM, topic="t")
    page.goto("subscribers.jsp")
    follow(page, "New subscriber")
    for label, text in ("Client ID", "crm "), ("Subscription name", " sync"), ("Topic", "t "):
        page.get_by_role("dialog").get_by_label(label, exact=True).fill(text)
    press(page, "Create")
    told(page, "crm / sync exists already")
    web.send("/queues/q", "kept")
    page.goto("browse.jsp?JMSDestination=q&selector=+")
    expect(rows(page)).to_have_text(["kept"])
    expect(page.get_by_role("link", name="Delete matching")).to_have_count(0)


def test_messages_in_flight_and_held_ones_are_named(page, web, connect, busy):
    web.send("/queues/q", "held", "taken", "waiting")
    subscription = connect().queue("q").subscribe(prefetch=1)
    hold_one(web, subscription)
    taken = subscription.receive(30)
    page.goto("scheduled.jsp")
    expect(page.get_by_role("row", name="held")).to_contain_text("Held for a retry")
    page.goto("browse.jsp?JMSDestination=q")
    expect(page.locator("tr", has_text="In flight").locator(".preview")).to_have_text(["taken"])
    confirm(page, "Pause", "1 is in flight")
    confirm(page, "Purge", "2 messages plus 1 held for a retry for good. 1 is in flight")
    told(page, "Deleted 3 messages, 1 of them held for a retry. 1 is in flight")
    taken.ack()
    subscription.close()
    assert web.api("GET", "/queues/q")["dequeued"] == 3


def test_two_clicks_copy_once_and_a_new_target_is_asked_about(page, web, busy):
    web.send("/queues/q", "a", "b")
    page.goto("browse.jsp?JMSDestination=q")
    follow(page, "Copy all")
    page.get_by_label("To", exact=True).fill("typo ")
    press(page, "Copy")
    refused(page, "There is no queue://typo.")
    assert "typo" not in web.names("/queues")

    def twice(route):
        route.fetch(max_redirects=0)
        route.continue_()

    page.route("**/copyMessage.action*", twice)
    press(page, "Create and copy")
    told(page, "Copied 2 messages to queue://typo. The form came twice")
    assert web.bodies("/queues/typo") == ["a", "b"]


def test_a_rewind_that_would_skip_messages_says_how_many(page, web, busy):
    web.api("PUT", CRM, topic="*.users")
    web.send("/topics/plain.users", "old-1", "old-2")
    web.send("/topics/kept.users", "old-3")
    page.goto(SUBSCRIBER)
    follow(page, "Rewind")
    expect(page.get_by_role("dialog")).to_contain_text("Retention of kept.users: 7 d.")
    expect(page.get_by_role("dialog")).to_contain_text("Retention of plain.users: none")
    page.get_by_label("Replay from").fill("0s")
    press(page, "Rewind")
    refused(page, "This skips 3 pending messages")
    web.send("/topics/kept.users", "new")
    assert web.pending(CRM) == 4
    page.locator("button.danger", has_text="Skip 3 messages and rewind").click()
    expect(rows(page)).to_have_text(["new"])
    page.goto("topicSubscribers.jsp?JMSDestination=kept.users")
    confirm(page, "Delete", "The subscriber crm / sync loses 1 pending message.")


def test_a_schedule_is_announced_and_deleted_from_its_row_or_with_its_queue(page, web, busy):
    web.send("/queues/q", "next year", delay_ms=9_000 * HOUR)
    page.goto("send.jsp?JMSDestination=q&JMSText=tick")
    expect(page.locator("#hint-AMQ_SCHEDULED_CRON")).to_contain_text("UTC")
    page.get_by_label("Repeats").fill("1,000")
    press(page, "Send")
    refused(page, "Repeats needs a period")
    page.get_by_label("Period").fill("300")
    press(page, "Send")
    told(page, "Scheduled 1 message for queue://q, first due at")
    expect(rows(page)).to_have_text(["tick", "next year"])
    page.get_by_role("row", name="tick").get_by_role("link", name="Delete").click()
    fired = web.pending("/queues/q")
    eventually(lambda: web.pending("/queues/q") > fired, True)
    press(page, "Delete")
    expect(rows(page)).to_have_text(["next year"])
    page.goto("browse.jsp?JMSDestination=q")
    page.locator("#head").get_by_role("link", name="Delete").click()
    expect(page.get_by_role("dialog")).to_contain_text("It cancels 1 scheduled message")
    press(page, "Delete")
    told(page, "1 message that waited in the schedule")
    assert web.api("GET", "/scheduled")["items"] == []


def test_dead_letters_of_one_cause_are_retried_and_fit_a_tablet(page, web, connect, busy):
    reasons = ["com.shop.NoStock: item 17", "com.shop.BadJson", "com.shop.NoStock: item 240"]
    for name, causes in ("orders.with.a.rather.long.name", reasons), ("bills", reasons[:1]):
        web.send(f"/queues/{name}", *causes)
        with connect().queue(name).subscribe() as subscription:
            for cause in causes:
                subscription.receive(30).reject(f"Delivery[7] {POLICY}, cause:{cause}")
    web.send("/queues/orders.with.a.rather.long.name", "later", delay_ms=HOUR)
    for width in (768, 900):
        page.set_viewport_size({"width": width, "height": 700})
        for where in ("scheduled.jsp", DEAD):
            page.goto(where)
            assert rows(page).first.bounding_box()["width"] > 200
            assert page.locator(".scroll").evaluate("it => it.scrollWidth <= it.clientWidth")
    expect(page.locator("main")).not_to_contain_text("RedeliveryPolicy")
    expect(page.locator("#causes .figure")).to_have_text(["2", "1", "1"])
    confirm(page, "Retry group", "2 messages of this cause and origin", "Retry")
    expect(page.locator("#causes .figure")).to_have_text(["1", "1"])
    assert web.bodies("/queues/orders.with.a.rather.long.name") == reasons[::2]


def test_every_table_fits_from_a_tablet_up(page, web, connect):
    name = "orders.with.a.rather.long.name"
    web.api("PUT", CRM, topic=name, selector="region = 'eu' OR region IS NULL")
    program = connect(client_id="warehouse-scanner-0042")
    program.topic(name).subscribe(durable="stock")
    program.queue(name).subscribe()
    for kind in ("queues", "topics"):
        web.send(f"/{kind}/{name}", "x" * 200_000)
    pages = ["queues.jsp", "topics.jsp", "subscribers.jsp", "connections.jsp", SUBSCRIBER]
    pages += [f"{it}.jsp?JMSDestination={name}" for it in ("browse", "queueConsumers")]
    pages += [f"topicSubscribers.jsp?JMSDestination={name}"]
    pages += ["connection.jsp?connectionID=warehouse-scanner-0042"]
    overflow = """tables => {
        for (const cell of document.querySelectorAll("td.number"))
            if (/^\\d+$/.test(cell.textContent)) cell.textContent = "1,234,567";
        return Math.max(...tables.map(it => it.scrollWidth - it.clientWidth));
    }"""
    for where in pages:
        page.goto(where)
        for width in (768, 820, 900, 1001, 1024, 1201):
            page.set_viewport_size({"width": width, "height": 700})
            assert page.locator(".scroll").evaluate_all(overflow) == 0, (where, width)


def test_the_selector_and_the_page_outlast_a_look_and_an_action(page, web, connect, busy):
    connect().queue("q").send_many(mantou.Draft(str(n), properties={"n": n}) for n in range(300))
    web.api("PUT", "/queues/other")
    position = page.locator(".pager span")
    page.goto(f"browse.jsp?{urlencode({'JMSDestination': 'q', 'selector': 'n >= 130'})}")
    for label, words, first in (
        ("Next", "51–100 of 170", "180"),
        ("Last", "121–170 of 170", "250"),
        ("Previous", "71–120 of 170", "200"),
    ):
        follow(page, label)
        expect(position).to_contain_text(words)
        expect(rows(page).first).to_have_text(first)
    follow(page, "200")
    follow(page, "‹ q")
    expect(position).to_contain_text("71–120 of 170")
    follow(page, "200")
    confirm(page, "Delete", "200")
    expect(position).to_contain_text("70–119 of 169")
    follow(page, "Copy matching")
    page.get_by_label("To", exact=True).fill("other")
    press(page, "Copy")
    told(page, "Copied 169 messages")
    expect(page.get_by_label("Selector")).to_have_value("n >= 130")


class TestWithUsers:
    @pytest.fixture
    def broker(self):
        with Broker(config=USERS) as started:
            yield started

    def test_nobody_is_offered_what_would_be_refused(self, page, broker):
        root = Web(broker.http_url, "root:root-pw")
        root.send("/queues/shop.orders", "now")
        root.send("/queues/shop.orders", "later", delay_ms=HOUR)
        root.api("PUT", CRM, topic="shop.events")
        pages = ["queues.jsp", "topics.jsp", "scheduled.jsp", SUBSCRIBER, "subscribers.jsp"]
        offers = {
            "ann": {
                "Send",
                "Publish a message",
                "Schedule a message",
                "New subscriber",
                "Copy all",
            },
            "max": {"New topic", "Delete", "Rewind", "Skip backlog"},
        }
        for user, expected in offers.items():
            page.goto("index.jsp")
            sign_in(page, user)
            expect(page.get_by_role("heading", name="Overview")).to_be_visible()
            offered = set()
            for where in [*pages, "browse.jsp?JMSDestination=shop.orders"]:
                page.goto(where)
                offered.update(page.locator("[data-dialog], a[href*='send.jsp']").all_inner_texts())
            assert offered == expected
            press(page, "Sign out")
            told(page, "signed out")


class TestAcrossATakeover:
    """Two brokers share a PostgreSQL database, behind one address."""

    @pytest.fixture
    def pair(self, serve):
        flags = ("--store", shared("postgresql").create_database())
        return serve(*flags), serve(*flags, wait="standby")

    @pytest.fixture
    def balancer(self, pair, proxy_to):
        return proxy_to(pair[0].http_port)

    @pytest.fixture
    def web(self, balancer):
        return Web(f"http://127.0.0.1:{balancer.port}")

    def test_a_form_counts_once_or_is_refused_with_its_input(self, page, web, pair, balancer):
        def point_at(broker):
            balancer.target_port = broker.http_port
            balancer.cut()

        def answer_is_lost(route):
            route.fetch(max_redirects=0)
            assert first.stop() == 0
            second.wait_for("ready")
            point_at(second)
            route.continue_()

        first, second = pair
        web.api("PUT", "/queues/orders")
        web.send("/queues/q", "old-1", "old-2")
        purge = page.context.browser.new_page(base_url=f"{web.url}/admin/")
        purge.goto("browse.jsp?JMSDestination=q")
        follow(purge, "Purge")
        expect(purge.get_by_role("dialog")).to_contain_text("2 messages")
        page.goto("send.jsp?JMSDestination=orders")
        page.get_by_label("Body").fill("typed with care")
        page.route("**/sendMessage.action", answer_is_lost, times=1)
        press(page, "Send")
        refused(page, "This form is out of date")
        expect(page.get_by_label("Body")).to_have_value("typed with care")
        assert web.bodies("/queues/orders") == ["typed with care"]

        with traffic(second.url, "queue://q") as sent:
            press(purge, "Purge")
            refused(purge, "This form is out of date")
            counted = int(re.search(r"(\d+) messages", purge.locator("#step").inner_text())[1])
            eventually(lambda: len(sent) > counted, True)
            press(purge, "Purge")
            told(purge, f"Deleted {counted} messages")
        assert web.bodies("/queues/q", limit=1_000) == sent[counted - 2 :][:1_000]

        page.goto("moveMessage.action?JMSDestination=orders")
        page.get_by_label("To", exact=True).fill("q")
        first.start(wait="standby")
        point_at(first)
        for words in ("This form is out of date", "standing by"):
            page.locator("#step button").click()
            refused(page, words)
            expect(page.get_by_label("To", exact=True)).to_have_value("q")
        assert second.stop() == 0
        first.wait_for("ready")
        press(page, "Try again")
        told(page, "Moved 1 message to queue://q.")
