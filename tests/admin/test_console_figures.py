"""The console's figures, bodies, badge and sign-in, in a real Chromium."""

# ruff: noqa: F811

from pathlib import Path

import pytest
from playwright.sync_api import expect

import mantou
from mantou.testing import Broker
from tests.admin.test_console import figure, follow, page  # noqa: F401
from tests.admin.web import Web

USERS = Path(__file__).parent / "conf" / "users.xml"


def sign_in(page, name, password=None):
    page.get_by_label("User name").fill(name)
    page.get_by_label("Password").fill(password or f"{name}-pw")
    page.get_by_role("button", name="Sign in").click()


def test_the_overview_follows_what_really_waits(page, web, connect):
    users = connect(client_id="crm").topic("users")
    users.subscribe(durable="eu", selector="eu").close()
    subscription = users.subscribe(durable="all")
    page.goto("index.jsp")
    users.send("stuck")
    users.send("wanted", properties={"eu": True})
    users.send_many(["other"] * 999)
    stuck = subscription.receive(60)
    for _ in range(1_000):
        subscription.receive(60).ack()
    expect(figure(page, "Backlog")).to_have_text("2")
    stuck.ack()
    expect(figure(page, "Backlog")).to_have_text("1")
    expect(page.get_by_text("All is well")).to_be_visible()
    web.send("/queues/small", "x" * 700)
    expect(page.get_by_text("small holds")).to_be_visible()


def test_the_disk_is_held_by_a_wildcard_subscriber_that_never_connected(page, web, connect):
    for client_id, name in ("wild", "all.>"), ("one", "big"):
        web.api("PUT", f"/subscriptions/{client_id}/s", topic=name)
    connection, body = connect(), "x" * 100_000
    connection.topic("big").send_many([body] * 2)
    connection.topic("big").send_many([body] * 5, persistent=False)
    page.goto("subscribers.jsp")
    holders = page.locator(".card", has_text="Who is holding the disk").get_by_role("link")
    expect(holders).to_have_text(["one / s"])
    for number in range(3):
        connection.topic(f"all.{number}").send(body)
    expect(holders).to_have_text(["wild / s", "one / s"])
    expect(page.get_by_role("row", name="wild")).to_contain_text("never connected")


def test_a_body_is_shown_as_it_was_sent(page, connect):
    text = '{"total":12345678901234567.89,"price":19.90,"a":1,"a":"\\u00e9<b>"}'
    properties = {"price": mantou.Float(19.99), "tags": ["é<"]}
    connect().queue("q").send(text.encode(), properties=properties)
    page.goto("browse.jsp?JMSDestination=q")
    follow(page, text)
    shown = page.locator("pre").inner_text()
    assert ("".join(shown.split()), shown.count("\n")) == (text, 5)
    expect(page.locator(".facts").last.locator("dd")).to_have_text(["19.99", '["é<"]'])
    with page.expect_download() as download:
        follow(page, "Download")
    assert download.value.suggested_filename.endswith(".json")


class TestFrozenBroker:
    @pytest.fixture
    def broker(self, serve):
        return serve()

    def test_the_badge_tells_on_a_page_that_does_not_refresh(self, page, broker):
        page.goto("send.jsp")
        badge, notice = page.locator("#role .badge"), page.get_by_text("does not answer")
        expect(badge).to_have_text("Active")
        expect(notice).to_be_hidden()
        broker.freeze()
        expect(badge).to_have_text("No answer")
        expect(notice).to_be_visible()
        broker.thaw()
        expect(badge).to_have_class("badge good")
        expect(notice).to_be_hidden()


class TestWithUsers:
    @pytest.fixture
    def broker(self):
        with Broker(config=USERS) as started:
            yield started

    def test_signing_in_leads_to_the_page_and_signing_out_ends_it(self, page):
        page.goto("topics.jsp?search=shop")
        sign_in(page, "ann", "guess")
        expect(page.get_by_role("alert")).to_contain_text("wrong")
        sign_in(page, "ann")
        expect(page.get_by_role("searchbox")).to_have_value("shop")
        follow(page, "Overview")
        expect(page.get_by_text("Only what you have permission to see")).to_be_visible()
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_role("status")).to_have_text("You are signed out.")
        page.goto("queues.jsp")
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()

    def test_a_form_keeps_its_input_through_a_restart_and_the_next_sign_in(self, page, broker):
        root = Web(broker.http_url, "root:root-pw")
        root.api("PUT", "/queues/shop.orders")
        page.goto("send.jsp")
        sign_in(page, "root")
        page.get_by_label("Destination").fill("queue://shop.orders")
        page.get_by_label("Body").fill("two & a half\n饅頭")
        broker.restart()
        page.get_by_role("button", name="Send").click()
        sign_in(page, "root")
        page.get_by_role("button", name="Continue").click()
        expect(page.get_by_label("Body")).to_have_value("two & a half\n饅頭")
        page.get_by_role("button", name="Send").click()
        expect(page.get_by_role("status")).to_contain_text("Sent 1 message")
        assert root.bodies("/queues/shop.orders") == ["two & a half\n饅頭"]
