"""The console, in a real Chromium."""

import re
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from mantou.admin.console.pages import PAGES
from tests.admin.web import HOSTILE, segment
from tests.store.mqtt_state import Mqtt
from tests.support.browser import chromium_page


@pytest.fixture
def page(web):
    """Fails the test on a script error, a breach of the policy, or a request to another host."""
    problems = []
    with chromium_page(f"{web.url}/admin/") as page:
        page.on("pageerror", problems.append)
        page.on("console", lambda line: "Security Policy" in line.text and problems.append(line))
        page.on("request", lambda asked: asked.url.startswith(web.url) or problems.append(asked))
        yield page
    assert problems == []


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).first.click()


def confirm(page, action, words, button=None):
    follow(page, action)
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text(words)
    dialog.get_by_role("button", name=button or action).click()
    expect(dialog).to_be_hidden()


def figure(page, label):
    return page.locator(".stats > div", has_text=label).locator("dd")


def test_operator_follows_a_subscriber_from_backlog_to_rewind_to_retry(page, web, connect):
    topic = connect(client_id="crm").topic("kept.users")
    topic.subscribe(durable="sync").close()
    topic.send_many(["first", "second"])

    page.goto("/")
    follow(page, "Subscribers")
    row = page.get_by_role("row").filter(has_text="crm")
    expect(row).to_contain_text("Offline")
    expect(row.locator(".strong")).to_have_text("2")
    expect(page.locator("#holders")).to_contain_text("crm / sync")

    follow(page, "Send")
    page.get_by_label("Destination").fill("topic://kept.users")
    page.get_by_label("Body").fill('{"id": 3}')
    page.get_by_label("Properties").fill('{"region": "eu"}')
    page.get_by_label("Correlation ID").fill("from-the-form")
    page.get_by_role("button", name="Send").click()
    expect(page.get_by_role("status")).to_have_text("Sent 1 message to topic://kept.users.")
    expect(row.locator(".strong")).to_have_text("3")
    topic.send("fourth")
    expect(row.locator(".strong")).to_have_text("4")  # with no reload

    follow(page, "crm")
    expect(page.locator(".preview")).to_have_text(["first", "second", '{"id": 3}', "fourth"])
    page.get_by_label("Selector").fill("region = 'eu'")
    page.keyboard.press("Enter")
    expect(page.locator(".preview")).to_have_count(1)
    page.locator(".preview").click()
    expect(page.locator(".facts").first).to_contain_text("from-the-form")
    follow(page, "Hex")
    expect(page.locator("pre")).to_contain_text("7b 22 69 64")

    with topic.subscribe(durable="sync") as subscription:
        for _ in range(4):
            subscription.receive(30).ack()
    follow(page, "‹ crm / sync")
    expect(figure(page, "Pending")).to_have_text("0")
    confirm(page, "Rewind", "up to 4 messages")
    expect(figure(page, "Pending")).to_have_text("4")

    subscription = topic.subscribe(durable="sync")
    subscription.receive(30).reject("No such account")
    for _ in range(3):
        subscription.receive(30).ack()
    follow(page, "Overview")
    page.locator("li", has_text="1 dead letter").get_by_role("link").click()
    expect(page.locator(".messages")).to_contain_text("No such account")
    confirm(page, "Retry", "No such account")
    expect(page.get_by_role("status")).to_have_text("Retried 1 message.")
    assert subscription.receive(30).body == "first"


def test_hostile_text_stays_text_and_every_page_fits_a_phone(page, web, connect):
    connection = connect(client_id=HOSTILE)
    selector = "n IS NULL OR n = '{}'".format(HOSTILE.replace("'", "''"))
    connection.topic(HOSTILE).subscribe(durable=HOSTILE, selector=selector)
    connection.queue(HOSTILE).subscribe(selector="never = 1")
    text = {"properties": {HOSTILE: HOSTILE}, "correlation_id": HOSTILE, "type": HOSTILE}
    body = f"</pre></textarea><script>window.hacked=1</script>{HOSTILE}"
    web.send(f"/topics/{segment(HOSTILE)}", body, **text)
    web.send(f"/queues/{segment(HOSTILE)}", body, **text)
    web.send(f"/queues/{segment(HOSTILE)}", body, delay_ms=3_600_000, **text)
    seq = web.messages(f"/queues/{segment(HOSTILE)}")[0]["seq"]
    destination = {"JMSDestination": HOSTILE}
    subscriber = {"clientId": HOSTILE, "subscriberName": HOSTILE}
    pages = {
        **dict.fromkeys(("index", "queues", "topics", "subscribers", "connections"), ()),
        **dict.fromkeys(("browse", "queueConsumers", "topicSubscribers"), destination),
        "scheduled": (),
        "subscriber": subscriber,
        "connection": {"connectionID": HOSTILE},
        "message": {**destination, "seq": seq},
    }
    page.set_viewport_size({"width": 360, "height": 700})
    for name, query in pages.items():
        page.goto(f"{name}.jsp?{urlencode(query)}")
        assert HOSTILE in page.locator("main").text_content(), name
        assert page.locator("main script, main img[src=x]").count() == 0, name
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, name
    assert page.locator("pre").text_content() == body
    page.goto(f"send.jsp?{urlencode({**destination, 'JMSText': body})}")
    expect(page.get_by_label("Body")).to_have_value(body)
    page.get_by_role("button", name="Send").click()
    expect(page.get_by_role("status")).to_contain_text(HOSTILE)
    confirm(page, "Purge", f"Purge {HOSTILE}? This deletes 2 messages")
    expect(figure(page, "Pending")).to_contain_text("0 B")
    assert page.evaluate("window.hacked") is None


def test_keyboard_alone_searches_cancels_and_switches_the_theme(page, web):
    web.send("/queues/orders", "kept")
    web.api("PUT", "/queues/other")
    page.goto("queues.jsp")
    page.keyboard.press("/")
    page.keyboard.type("ord\n")
    expect(page.locator("td.name")).to_have_text(["orders"])
    page.wait_for_load_state()
    page.get_by_role("link", name="Delete").press("Enter")
    expect(page.get_by_role("link", name="Cancel")).to_be_focused()
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_be_hidden()
    assert web.pending("/queues/orders") == 1
    page.get_by_role("button", name="Switch theme").press("Enter")
    page.reload()
    expect(page.locator("html")).to_have_css("color-scheme", "dark")


def test_operator_deletes_an_mqtt_session_and_clears_a_retained_message(page, broker):
    with Mqtt(broker, "meter") as meter:
        meter.subscribe("plant/+")
        meter.publish("plant/1", "20", retain=True)
        meter.leave()

    page.goto("/admin/subscribers.jsp")
    follow(page, "meter")
    expect(page.locator("#filters")).to_contain_text("plant/+")
    confirm(page, "Delete", "1 pending message")
    expect(page.get_by_role("status")).to_contain_text("Deleted meter (MQTT session)")

    for link in "Topics", "Retained messages", "MQTT names", "plant/1":
        follow(page, link)
    expect(page.locator("pre")).to_have_text("20")
    confirm(page, "Clear", "This deletes 1 retained message")
    expect(page.get_by_text("Nothing is retained")).to_be_visible()


def test_every_bookmark_of_activemq_opens(web, connect):
    connect(client_id="x").topic("x").subscribe(durable="x")
    web.send("/queues/x", "body")
    web.send("/topics/x", "body", properties={"ActiveMQ.Retain": True})
    message_id = web.messages("/queues/x")[0]["id"]
    for name in PAGES:
        query = {"JMSDestination": "x", "connectionID": "x", "id": message_id}
        query |= {"clientId": "x", "subscriberName": "x"} if name == "subscriber.jsp" else {}
        assert web.get(f"/admin/{name}?{urlencode(query)}").status in (200, 303), name
        assert web.get(f"/admin/{name}").status in (200, 303, 400), name


def test_every_form_makes_its_change(web, connect):
    def submit(action, **fields):
        reply = web.submit(action, **fields)
        assert reply.status == 303, re.sub(r"(?s).*<main|<[^>]*>", "", reply.text)

    queue, subscriber = {"JMSDestination": "q"}, {"clientId": "c", "subscriberName": "s"}
    submit("createDestination", JMSDestination=" q ")
    submit("sendMessage", **queue, JMSText="x", JMSMessageCount=450, JMSMessageCountHeader="n")
    submit("copyMessage", **queue, selector="n <= 2", destination="other")
    submit("moveMessage", **queue, selector="n > 447", destination="other")
    submit("deleteMessage", **queue, messageId=web.messages("/queues/q")[0]["id"])
    assert [m["properties"]["n"] for m in web.messages("/queues/other")] == [1, 2, 448, 449, 450]
    assert (
        "deletes 9 messages"
        in web.get("/admin/deleteMessage.action?JMSDestination=q&selector=n<11").text
    )
    submit("pauseDestination", **queue)
    assert [web.api("GET", "/queues/q")[field] for field in ("pending", "paused")] == [446, True]
    submit("resumeDestination", **queue)
    submit("sendMessage", **queue, AMQ_SCHEDULED_DELAY=3_600_000)
    submit("deleteJob", scheduled="true", seq=web.api("GET", "/scheduled")["items"][0]["seq"])
    submit("deleteDestination", **queue)
    submit("createSubscriber", **subscriber, JMSDestination="t")
    web.send("/topics/t", "event")
    submit("skipSubscriber", **subscriber)
    assert web.pending("/subscriptions/c/s") == 0
    submit("deleteSubscriber", **subscriber)
    connect(client_id="worker")
    submit("closeConnection", connectionID="worker")
    totals = web.api("GET", "/status")["totals"]
    wanted = {"queues": 1, "subscriptions": 0, "scheduled": 0, "connections": 0}
    assert {name: totals[name] for name in wanted} == wanted


def test_refused_form_keeps_what_was_typed(web):
    reply = web.submit("sendMessage", JMSDestination="q", JMSText="a long text", JMSPriority="11")
    assert reply.status == 400
    assert "a long text" in reply.text and "Priority must be from 0 to 9" in reply.text


def test_operator_shares_a_subscriber_and_watches_members_join(page, web, connect):
    web.api("PUT", "/subscriptions/crm/sync", topic="kept.users")
    web.send("/topics/kept.users", "first", "second")
    page.goto("subscriber.jsp?clientId=crm&subscriberName=sync")

    follow(page, "Share")
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("It keeps 2 pending messages")
    dialog.get_by_label("New name").fill("a.b")
    dialog.get_by_role("button", name="Share").click()
    expect(page.get_by_role("alert").filter(has_text="no dot")).to_be_visible()
    page.get_by_label("New name").fill(name := HOSTILE.translate(dict.fromkeys(b".>")))
    page.get_by_role("button", name="Share").click()
    expect(page.get_by_role("status")).to_contain_text(f"Mantou.Shared.{name}.kept.users")
    expect(page.get_by_role("heading", level=1)).to_contain_text(f"{name} Shared Offline")

    for client_id in "one", "two":
        queue = connect(client_id=client_id).queue(f"Mantou.Shared.{name}.kept.users")
        queue.subscribe(prefetch=1)
    expect(figure(page, "Members")).to_have_text("2")  # with no reload
    expect(page.locator("#members tbody .name")).to_have_text(["one", "two"])
    confirm(page, "Skip backlog", "2 pending messages", "Skip")
    expect(figure(page, "Pending")).to_have_text("0")

    follow(page, "Subscribers")
    expect(page.get_by_role("row").filter(has_text="Shared")).to_contain_text("2 members")
    follow(page, "New shared subscription")
    dialog.get_by_label("Subscription name").fill("billing")
    dialog.get_by_label("Topic").fill("kept.>")
    dialog.get_by_role("button", name="Create").click()
    expect(page.locator("#head code")).to_have_text("Mantou.Shared.billing.kept.>")
    web.send("/topics/kept.users", "third")
    web.api("PUT", "/queues/out")
    follow(page, "Move all")
    dialog.get_by_label("To").fill("out")
    dialog.get_by_role("button", name="Move").click()
    expect(page.get_by_role("status")).to_have_text("Moved 1 message to queue://out.")
    confirm(page, "Delete", "billing (shared)")
    assert web.names("/subscriptions") == [name]
    assert page.evaluate("window.hacked") is None
