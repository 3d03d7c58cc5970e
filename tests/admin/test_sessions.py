"""Signing in to the console, and what a user with few rights sees."""

import re
from pathlib import Path

import pytest

from mantou.admin.sessions import LIFETIME_S, LoginSessions
from mantou.core.model.access import User
from mantou.testing import Broker
from tests.admin.web import Web

USERS = Path(__file__).parent / "conf" / "users.xml"
BROWSER = {"User-Agent": "Mozilla/5.0", "Accept-Language": "en", "Sec-Fetch-Site": "same-origin"}
LOGINS = ("root:root-pw", "ann:ann-pw")
BEAN = "org.apache.activemq:type=Broker,brokerName=localhost"


@pytest.fixture
def broker():
    with Broker(config=USERS) as started:
        yield started


def sign_in(web, headers=BROWSER, **fields):
    return web.post_form("/admin/sign-in", {"name": "ann", "password": "ann-pw", **fields}, headers)


def with_cookie(reply):
    return {**BROWSER, "Cookie": reply.headers.get_all("Set-Cookie")[-1].partition(";")[0]}


def test_a_session_opens_the_pages_and_nothing_else_until_it_is_ended(web):
    reply = sign_in(web)
    assert {"HttpOnly", "SameSite=Lax"} <= set(reply.headers["Set-Cookie"].split("; "))
    session = with_cookie(reply)
    assert web.get("/admin/queues.jsp", session).status == 200
    for path in "/api/v1/status", "/metrics", "/admin/xml/queues.jsp", "/api/jolokia/version":
        reply = web.get(path, session)
        assert (reply.status, reply.headers["WWW-Authenticate"][:5]) == (401, "Basic")
    web.post_form("/admin/sign-out", {}, session)
    assert web.get("/admin/queues.jsp", session).status == 401


def test_a_password_that_the_browser_remembers_does_not_undo_signing_out(web):
    remembering = Web(web.url, "ann:ann-pw")
    assert remembering.get("/admin/queues.jsp", BROWSER).status == 200
    signed_out = with_cookie(remembering.post_form("/admin/sign-out", {}, BROWSER))
    assert remembering.get("/admin/queues.jsp", signed_out).status == 401
    assert remembering.get("/api/v1/status", signed_out).status == 200


def test_no_session_comes_of_a_wrong_password_or_another_sites_form(web):
    wrong = sign_in(web, password="guess")
    foreign = sign_in(web, {**BROWSER, "Sec-Fetch-Site": "cross-site"})
    assert (wrong.status, foreign.status, "guess" in wrong.text) == (401, 403, False)
    assert "Set-Cookie" not in {*wrong.headers, *foreign.headers}


@pytest.mark.parametrize("target", ["//other.example/", "https://other.example", "/admin/\r\nX: y"])
def test_signing_in_leads_nowhere_but_to_the_console(web, target):
    assert sign_in(web, next=target).headers["Location"] == "/admin/index.jsp"


def test_a_session_runs_out_and_a_user_has_only_so_many():
    now = [0.0]
    sessions, ann, bob = (
        LoginSessions(lambda: now[0]),
        User("ann", frozenset()),
        User("bob", frozenset()),
    )
    his, first, second, *_ = [sessions.begin(user) for user in (bob, *[ann] * 101)]
    now[0] = LIFETIME_S - 1
    assert [sessions.user_of(token) for token in (his, first, second)] == [bob, None, ann]
    now[0] += 1
    assert sessions.user_of(his) is None


def test_totals_cover_only_what_the_user_has_rights_on(broker, web):
    root, ann = Web(web.url, "root:root-pw"), Web(web.url, "ann:ann-pw")
    root.send("/queues/shop.orders", "hers")
    root.send("/queues/hr.pay", *"abc")
    root.send("/queues/hr.pay", "later", delay_ms=3_600_000)
    root.api("PUT", "/topics/shop.events")
    root.api("PUT", "/subscriptions/audit/all", topic=">")
    status = ann.api("GET", "/status")
    shown = {name: value for name, value in status["totals"].items() if value}
    assert shown.keys() - {"started_ms"} == {"queues", "topics", "backlog", "enqueued"}
    assert (shown["queues"], shown["backlog"], shown["enqueued"]) == (1, 1, 1)
    assert {name for name, value in status["store"].items() if value is not None} == {"healthy"}
    assert ann.api("GET", "/history") == []
    assert [row["destination"] for row in ann.api("GET", "/holders")] == ["queue://shop.orders"]
    assert ann.jolokia({"type": "read", "mbean": BEAN})["value"]["TotalEnqueueCount"] == 1
    assert not {("mantou_enqueued_total",), ("mantou_store_bytes",)} & ann.metrics().keys()
    path = root.api("GET", "/status")["store"]["description"]
    assert (
        path in root.get("/admin/index.jsp").text,
        path in ann.get("/admin/index.jsp").text,
    ) == (
        True,
        False,
    )


def test_a_hidden_subscription_answers_as_one_that_does_not_exist(web):
    root, ann = Web(web.url, "root:root-pw"), Web(web.url, "ann:ann-pw")
    root.api("PUT", "/topics/shop.events")

    def answers():
        calls = [("GET", ""), ("DELETE", ""), ("GET", "/messages")]
        key = "clientId=audit&subscriberName=all"
        pages = ("subscriber.jsp", "deleteSubscriber.action", "rewindSubscriber.action")
        return [
            *(ann.refusal(method, f"/subscriptions/audit/all{rest}") for method, rest in calls),
            *(ann.get(f"/admin/{page}?{key}").text for page in pages),
            ann.refusal("POST", "/subscriptions/audit/all/seek", to="start"),
            ann.api("GET", "/topics/shop.events"),
        ]

    before = answers()
    root.api("PUT", "/subscriptions/audit/all", topic=">", owner="max")
    assert answers() == before
    refusal = ann.refusal("PUT", "/subscriptions/audit/all", topic="shop.events")[1]
    assert not re.search("exists|max|selector", refusal)


def test_a_standby_hides_its_store_too(serve):
    waiting = {"MANTOU_WAIT_FOR_STORE": "true"}
    serve("--config", USERS)
    standby = serve("--config", USERS, env=waiting, wait="standby")
    stores = [Web(standby.http_url, login).api("GET", "/status")["store"] for login in LOGINS]
    assert [store["description"] is None for store in stores] == [False, True]
