"""Who gets in, and what they may then do."""

import asyncio
import re
import socket
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiohttp.test_utils import make_mocked_request

import mantou
from mantou.admin.console.actions import ACTIONS
from mantou.admin.guard import Guard
from mantou.config.settings import HttpSettings
from mantou.core.model.errors import AccessDenied
from mantou.security.authentication import NoLogin
from mantou.testing import Broker
from tests.admin.web import Web

QUEUE = (
    "org.apache.activemq:type=Broker,brokerName=localhost,destinationType=Queue,destinationName="
)
BROWSER = {"User-Agent": "Mozilla/5.0", "Accept-Language": "en"}
CONF = Path(__file__).with_name("conf")


@pytest.mark.parametrize(
    "headers",
    [
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "http://elsewhere.example"},
        {**BROWSER, "Origin": "null"},
        {**BROWSER, "Origin": "http://127.0.0.1:1"},
        BROWSER,
    ],
)
def test_request_that_another_site_may_have_caused_changes_nothing(web, headers):
    web.send("/queues/q", "kept")
    assert web.request("POST", "/api/v1/queues/q/purge", headers=headers).status == 403
    assert web.get("/api/message/q?type=queue", headers).status == 403
    assert web.post_form("/api/message/q?type=queue", {"body": "x"}, headers).status == 403
    assert web.get(f"/api/jolokia/exec/{QUEUE}q/purge", headers).json["status"] == 403
    purge = {"type": "exec", "mbean": QUEUE + "q", "operation": "purge"}
    assert web.jolokia(purge, headers)["status"] == 403
    assert web.bodies("/queues/q") == ["kept"]


def test_form_needs_its_token_and_no_get_changes_anything(web):
    web.send("/queues/q", "kept")
    web.api("PUT", "/subscriptions/c/s", topic="t")
    query = "JMSDestination=q&clientId=c&subscriberName=s&destination=other&JMSText=x"
    before = web.get("/api/v1/queues").text, web.get("/api/v1/subscriptions").text
    for action in [*ACTIONS, "sendMessage"]:
        for fields in (query, "JMSDestination=q", "JMSDestination=new"):
            assert web.get(f"/admin/{action}.action?{fields}").status != 500
        assert web.post_form(f"/admin/{action}.action?{query}", {"secret": "guess"}).status == 403
    assert (web.get("/api/v1/queues").text, web.get("/api/v1/subscriptions").text) == before
    assert web.submit("purgeDestination", JMSDestination="q").status == 303
    assert web.pending("/queues/q") == 0


def test_foreign_host_name_reaches_only_the_probes(web):
    foreign = {"Host": "rebound.example:8161"}
    for path in ("/admin/index.jsp", "/api/v1/status", "/metrics", "/api/jolokia/version"):
        assert web.get(path, foreign).status == 403
        assert web.get(path, {"Host": "localhost:8161"}).status == 200
    assert web.get("/readyz", foreign).status == 200


def test_refused_host_name_is_admitted_by_the_variable_that_the_refusal_names(web, serve):
    ours = {"Host": "mq.example"}
    variable = re.search(r"MANTOU_\w+", web.get("/metrics", ours).text)[0]
    assert Web(serve(env={variable: "mq.example"}).http_url).get("/metrics", ours).status == 200


def test_every_kind_of_reply_has_the_content_security_policy(web):
    for path in ("/admin/index.jsp", "/admin/nothing", "/api/v1/status", "/admin/static/logo.svg"):
        policy = web.get(path).headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy


def test_console_beyond_loopback_admits_nobody_without_a_user():
    guard = Guard(HttpSettings(host="0.0.0.0", allowed_hosts=("mq.example",)), NoLogin())
    request = make_mocked_request("GET", "/", {"Host": "MQ.example:8161"})
    guard.check_host(request)
    with pytest.raises(AccessDenied, match="needs a user"):
        asyncio.run(guard.identify(request, is_page=True))


def test_connection_that_makes_no_request_is_closed_and_its_words_are_not_logged(serve):
    broker = serve(env={"MANTOU_LOGIN_TIMEOUT": "2s"})
    for words in (b"GET / HTTP/1.1\r\nAuthorization : Basic SECRET\r\n\r\n", b"GET / HT"):
        with socket.create_connection(("127.0.0.1", broker.http_port), timeout=60) as peer:
            peer.sendall(words)
            while peer.recv(4096):
                pass
    broker.stop()
    assert "malformed HTTP request" in broker.log and "SECRET" not in broker.log


@pytest.fixture
def secured():
    with Broker(config=CONF / "users.xml") as broker:
        logins = {
            name: Web(broker.http_url, f"{name}:{name}-pw") for name in ("root", "ann", "bob")
        }
        for name in ("shop.orders", "hr.pay"):
            logins["root"].send(f"/queues/{name}", "secret")
        logins["root"].api("PUT", "/topics/shop.events")
        yield SimpleNamespace(broker=broker, **logins)


def test_login_is_needed_for_all_but_the_probes(secured):
    nobody = Web(secured.broker.http_url)
    for path in ("/admin/", "/api/v1/status", "/metrics", "/admin/xml/queues.jsp", "/api/jolokia"):
        reply = nobody.get(path)
        assert (reply.status, reply.headers["WWW-Authenticate"][:5]) == (401, "Basic")
    assert nobody.get("/readyz").status == 200
    assert nobody.get("/metrics", {"Authorization": "Basic é"}).status == 401
    assert Web(secured.broker.http_url, "ann:wrong").get("/metrics").status == 401


def test_user_sees_nothing_of_destinations_without_a_right(secured):
    ann = secured.ann
    secured.root.api("PUT", "/subscriptions/hr.app/s", topic="hr.events")
    secured.root.send("/topics/hr.events", "secret")
    secured.root.send("/queues/hr.pay", "secret", delay_ms=3_600_000)
    secured.root.api("POST", "/queues/hr.pay/pause")
    for path in (
        *(f"/api/v1/{name}" for name in ("queues", "topics", "subscriptions", "scheduled")),
        *("/api/v1/holders", "/api/v1/status", "/metrics", "/admin/index.jsp"),
        *("/admin/xml/queues.jsp", "/admin/xml/subscribers.jsp", "/api/jolokia/search/*:*"),
    ):
        assert "hr." in secured.root.get(path).text, path
        assert "hr." not in ann.get(path).text, path
    [job] = secured.root.api("GET", "/scheduled")["items"]
    assert ann.refusal("GET", f"/scheduled/{job['seq']}")[0] == 404
    assert ann.refusal("DELETE", f"/scheduled/{job['seq']}")[0] == 404
    assert ann.refusal("GET", "/queues/hr.pay")[0] == ann.refusal("GET", "/queues/hr.no")[0] == 403


def test_rights_are_those_of_the_protocols(secured):
    ann, root = secured.ann, secured.root
    ann.send("/queues/shop.orders", "hers")
    assert ann.bodies("/queues/shop.orders") == ["secret", "hers"]
    for method, path, body in [
        ("GET", "/queues/hr.pay/messages", {}),
        ("POST", "/queues/hr.pay/messages", {"body": "x"}),
        ("POST", "/queues/shop.orders,hr.pay/messages", {"body": "x"}),
        ("POST", "/queues/shop.new/messages", {"body": "x"}),
        ("POST", "/queues/shop.orders/copy", {"to": "hr.pay"}),
        ("POST", "/queues/hr.pay/copy", {"to": "shop.orders"}),
        ("POST", "/queues/shop.orders/purge", {}),
        ("POST", "/queues/shop.orders/pause", {}),
        ("DELETE", "/queues/shop.orders", {}),
        ("PUT", "/subscriptions/c/s", {"topic": ">"}),
    ]:
        assert ann.refusal(method, path, **body)[0] == 403, path
    assert ann.get("/api/message/hr.pay?type=queue").status == 403
    assert ann.submit("purgeDestination", JMSDestination="shop.orders").status == 403
    assert ann.get(f"/api/jolokia/exec/{QUEUE}shop.orders/purge").json["status"] == 403
    assert (root.pending("/queues/shop.orders"), root.pending("/queues/hr.pay")) == (2, 1)


def test_subscription_and_connection_belong_to_their_user(secured):
    ann, bob, path = secured.ann, secured.bob, "/subscriptions/crm/sync"
    assert secured.root.api("PUT", path, topic="shop.events")["owner"] is None
    login = {"client_id": "crm", "user": "ann", "password": "ann-pw"}
    with mantou.connect(secured.broker.url, **login) as connection:
        connection.topic("shop.events").subscribe(durable="sync")
        assert ann.api("GET", "/connections")["total"] == 1
        assert bob.api("GET", "/connections")["total"] == 0
        assert bob.refusal("DELETE", "/connections/crm")[0] == 404
    assert bob.refusal("DELETE", path)[0] == bob.refusal("POST", f"{path}/seek", to="end")[0] == 403
    assert ann.api("POST", f"{path}/seek", to="end")["owner"] == "ann"
    secured.root.api("DELETE", path)


def test_jetty_user_role_looks_and_its_admin_role_manages():
    with Broker(config=CONF / "console.xml") as broker:
        owner, viewer = Web(broker.http_url, "olga:sourdough"), Web(broker.http_url, "vic:pretzel")
        owner.send("/queues/q", "kept")
        owner.api("PUT", "/subscriptions/c/s", topic="t")
        assert viewer.bodies("/queues/q") == ["kept"]
        assert viewer.refusal("POST", "/queues/q/purge")[0] == 403
        assert viewer.refusal("DELETE", "/subscriptions/c/s")[0] == 403
        assert viewer.refusal("POST", "/subscriptions/c/s/seek", to="end")[0] == 403
        assert viewer.submit("sendMessage", JMSDestination="q").status == 403
        assert owner.api("POST", "/queues/q/purge")["messages"] == 1
