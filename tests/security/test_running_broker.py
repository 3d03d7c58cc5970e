"""A broker with TLS, logins and rights, met through each of its doors."""

import json
import time
import uuid
from contextlib import closing
from pathlib import Path

import pytest

from mantou.security.passwords import hash_password
from tests.config.files import SAMPLE, connectors, plugins, rights, routes, write
from tests.security.certificates import PASSWORD
from tests.security.doors import Http, Java, Refused, Stomp
from tests.support.java import compile_java
from tests.support.process import free_port
from tests.support.serve import MantouProcess

ANN, BOB, ROOT = ("ann", "crème-brûlée"), ("bob", "rye-secret"), ("root", "top-secret")
RIGHTS = rights(
    'queue=">" read="admins" write="admins" admin="admins"',
    'topic=">" read="admins" write="admins" admin="admins"',
    'queue="shop.>" read="bakers" write="bakers,clerks" admin="bakers"',
    'topic="news.>" read="*" write="bakers" admin="*"',
    'topic="VirtualTopic.sales" write="clerks" admin="clerks"',
    'queue="Consumer.bakers.>" read="bakers" admin="bakers"',
)
FORWARDS = routes(
    '<virtualTopic name="VirtualTopic.>"/>',
    '<compositeQueue name="shop.leak"><forwardTo><queue physicalName="safe"/></forwardTo>'
    "</compositeQueue>",
)
DESTINATIONS = (
    '<destinations><queue physicalName="shop.orders"/><queue physicalName="safe"/></destinations>'
)


@pytest.fixture(scope="module")
def broker(keys, tmp_path_factory):
    """Its keys are PKCS#12, and its users are in JAAS files."""
    folder = tmp_path_factory.mktemp("guarded")
    file = write(
        folder,
        f'<sslContext><sslContext keyStore="{keys}/broker.p12" keyStorePassword="{PASSWORD}" '
        f'trustStore="{keys}/trust.p12" trustStorePassword="{PASSWORD}"/></sslContext>'
        '<?mantou http_tls="true"?>'
        + plugins("<jaasAuthenticationPlugin/>", RIGHTS)
        + FORWARDS
        + DESTINATIONS
        + connectors(
            "ssl://127.0.0.1:1",
            "stomp+ssl://127.0.0.1:2",
            f"auto+nio+ssl://127.0.0.1:{(mutual_port := free_port())}?needClientAuth=true",
            attributes='allowLinkStealing="true"',
        ),
        'populateJMSXUserID="true"',
        users_properties=f"ann={ANN[1]}\nbob={hash_password(BOB[1])}\nroot={ROOT[1]}",
        groups_properties="bakers=ann\nclerks=bob\nadmins=root",
    )
    with MantouProcess(folder / "data", "--config", file, "--log-level", "debug") as running:
        running.mutual_port = mutual_port
        yield running


@pytest.fixture(scope="module")
def actor(keys):
    program = compile_java(Path(__file__).with_name("Actor.java"))
    with program.start("Actor", keys / "ca.p12", PASSWORD) as process:
        yield process


@pytest.fixture
def stomp(keys, broker):
    return Stomp(keys, broker.stomp_port)


@pytest.fixture
def http(keys, broker):
    return Http(keys, broker.http_port)


@pytest.fixture
def java(actor, broker):
    return Java(actor, broker.openwire_port)


@pytest.fixture(params=["java", "stomp", "http"])
def door(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def name():
    return uuid.uuid4().hex


def describe(http, path):
    return json.loads(http.request(ROOT, "GET", f"/api/v1/{path}"))


def test_users_send_and_receive_what_they_may(door, name):
    door.act(ANN, "send", f"queue://shop.{name}", "first")
    assert door.act(ANN, "receive", f"queue://shop.{name}") == "first"

    door.act(BOB, "send", f"queue://shop.{name}", "second")
    assert door.act(ANN, "receive", f"queue://shop.{name}") == "second"


@pytest.mark.parametrize("login", [("ann", "rye-secret"), ("nobody", "x"), ("", "")])
def test_a_wrong_login_gets_nowhere(door, login):
    with pytest.raises(Refused, match=r"password is wrong|needs a login"):
        door.act(login, "send", "queue://shop.orders", "bun")


@pytest.mark.parametrize(
    ("login", "action", "destination", "lacking"),
    [
        (BOB, "consume", "queue://shop.orders", "read"),
        (BOB, "send", "topic://news.today", "write"),
        (BOB, "send", "queue://shop.not-there-yet", "admin"),
        (ANN, "subscribe", "topic://private", "read"),
        (ANN, "subscribe", "topic://>", "read"),
        (ANN, "consume", "queue://*.orders", "read"),
        (ANN, "consume", "queue://shop.orders,queue://safe", "read"),
        (ANN, "consume", "topic://ActiveMQ.Advisory.Connection", "read"),
        (ANN, "send", "queue://shop.orders,queue://safe", "write"),
        (ANN, "send", "queue://shop.leak", "write"),
        (ANN, "send", "topic://VirtualTopic.sales", "write"),
        (BOB, "consume", "queue://Consumer.bakers.VirtualTopic.sales", "read"),
    ],
)
def test_what_a_user_may_not_do_is_refused_whole(door, http, login, action, destination, lacking):
    with pytest.raises(Refused, match=f"not authorized.* the {lacking} right"):
        door.act(login, action, destination, "word")

    assert [describe(http, f"queues/{n}")["enqueued"] for n in ("safe", "shop.orders")] == [0, 0]


def test_java_sees_refusals_as_security_exceptions(java):
    for login in (("ann", "wrong"), BOB):
        with pytest.raises(Refused, match="JMSSecurityException"):
            java.act(login, "consume", "queue://shop.orders")


def test_a_refused_login_reaches_javas_exception_listener_as_such(java):
    assert java.act(("mallow", "wrong"), "listen", "queue://shop.orders") == "SecurityException"


def test_a_wildcard_within_a_users_rights_is_allowed(door, name):
    door.act(ANN, "send", f"queue://shop.{name}.north", "bun")

    assert door.act(ANN, "receive", f"queue://shop.{name}.*") == "bun"


def test_a_virtual_topic_takes_the_right_on_the_topic_to_send_and_on_the_queue_to_read(door, name):
    queue = "queue://Consumer.bakers.VirtualTopic.sales"
    door.act(ANN, "consume", queue)
    door.act(BOB, "send", "topic://VirtualTopic.sales", name)

    assert door.act(ANN, "receive", queue) == name


def test_another_user_can_neither_take_nor_replace_nor_delete_a_subscription(
    door, stomp, http, name
):
    topic = f"topic://news.{name}"
    stomp.act(ANN, "subscribe", topic, name)
    stomp.act(ANN, "send", topic, "for ann")

    for action, on in ("subscribe", topic), ("subscribe", f"{topic}.x"), ("unsubscribe", topic):
        with pytest.raises(Refused, match="belongs to another user"):
            door.act(BOB, action, on, name)

    subscription = describe(http, f"subscriptions/{name}/sub")
    assert (subscription["owner"], subscription["pending"]) == ("ann", 1)
    door.act(ROOT, "unsubscribe", topic, name)
    with pytest.raises(Refused, match=r"^404"):
        describe(http, f"subscriptions/{name}/sub")


def test_a_subscription_from_the_console_is_its_first_users_even_after_a_crash(
    broker, java, http, name
):
    http.act(ROOT, "subscribe", "topic://news.all", name)
    assert describe(http, f"subscriptions/{name}/sub")["owner"] is None

    java.act(BOB, "subscribe", "topic://news.all", name)
    broker.crash_and_restart()

    with pytest.raises(Refused, match="belongs to another user"):
        java.act(ANN, "subscribe", "topic://news.all", name)


def test_link_stealing_lets_nobody_push_another_user_off(stomp, name):
    with closing(stomp.open()) as held:
        held.connect({"login": "ann", "passcode": ANN[1], "client-id": name})

        with pytest.raises(Refused, match="already connected"):
            stomp.act(BOB, "subscribe", "topic://news.all", name)
        stomp.act(ANN, "subscribe", "topic://news.all", name)
        assert "took over" in held.reply("ERROR").get("message")


def test_a_message_carries_the_user_who_sent_it_whatever_it_claims(stomp, name):
    with closing(stomp.open()) as client:
        client.connect({"login": "ann", "passcode": ANN[1]})
        client.send(f"/queue/shop.{name}", "bun", {"JMSXUserID": "root"})
        client.subscribe(f"/queue/shop.{name}")

        assert [line for line in client.message().lines if "UserID" in line] == ["JMSXUserID:ann"]


def test_a_port_that_needs_a_certificate_needs_the_password_too(keys, broker, actor, name):
    port, queue = broker.mutual_port, f"queue://shop.{name}"

    Java(actor, port, keys / "client.p12").act(ANN, "send", queue, "bun")
    assert Stomp(keys, port, "client").act(ANN, "receive", queue) == "bun"

    with pytest.raises(Refused, match="password is wrong"):
        Java(actor, port, keys / "client.p12").act(("ann", "wrong"), "send", queue, "bun")
    for holder in (None, "stranger"):
        with pytest.raises(Refused):
            Java(actor, port, keys / f"{holder}.p12" if holder else "").act(ANN, "send", queue)
        with pytest.raises((Refused, OSError)):
            Stomp(keys, port, holder).act(ANN, "send", queue)


def test_variables_alone_give_all_three_doors_pem_keys_and_users(keys, serve, actor, tmp_path):
    (tmp_path / "users").write_text(f"bob={BOB[1]}")
    variables = {
        "MANTOU_USERS_FILE": f"{tmp_path}/users",
        "MANTOU_TLS_CERTIFICATE": f"{keys}/broker.crt",
        "MANTOU_TLS_KEY": f"{keys}/broker.key",
        "MANTOU_TLS_CLIENT_CA": f"{keys}/ca.crt",
        "MANTOU_HTTP_CLIENT_CERTIFICATES": "true",
    }
    broker = serve(env=variables)

    Java(actor, broker.openwire_port, keys / "client.p12").act(BOB, "send", "queue://a", "bun")
    Http(keys, broker.http_port, "client").act(BOB, "send", "queue://b", "loaf")

    stomp = Stomp(keys, broker.stomp_port, "client")
    assert [stomp.act(BOB, "receive", f"queue://{name}") for name in "ab"] == ["bun", "loaf"]
    with pytest.raises(OSError):
        Http(keys, broker.http_port).request(None, "GET", "/healthz")


@pytest.mark.parametrize(
    "path",
    ["/admin/", "/admin/xml/queues.jsp", "/api/v1/queues", "/api/jolokia/version", "/metrics"],
)
def test_every_page_needs_a_login(http, path):
    with pytest.raises(Refused, match=r"^401"):
        http.request(None, "GET", path)
    assert http.request(ROOT, "GET", path)


def test_jettys_users_alone_get_into_the_console_each_in_their_role(keys, serve):
    variables = {"MANTOU_TLS_CERTIFICATE": f"{keys}/broker.p12", "MANTOU_TLS_PASSWORD": PASSWORD}
    http = Http(keys, serve("--config", SAMPLE / "activemq.xml", env=variables).http_port)
    owner, visitor = ("olga", "sourdough"), ("vic", "pretzel")

    http.request(owner, "PUT", "/api/v1/queues/buns")

    assert "buns" in http.request(visitor, "GET", "/admin/queues.jsp")
    for login, status in ((visitor, "403"), (("nora", "bagel"), "403"), (ANN, "401")):
        with pytest.raises(Refused, match=f"^{status}"):
            http.request(login, "POST", "/api/v1/queues/buns/purge", {})


def test_nothing_is_taken_before_the_login_or_behind_one_that_fails(stomp, http):
    for hello in ([], [{"login": "ann", "passcode": "wrong"}]):
        with closing(stomp.open()) as client:
            for headers in hello:
                client.post("CONNECT", headers)
            client.post("SEND", {"destination": "/queue/shop.orders"}, "bun")
            client.reply("ERROR")
            client.expect_close()

    assert describe(http, "queues/shop.orders")["enqueued"] == 0


def test_a_frame_before_the_login_must_be_small(stomp):
    with closing(stomp.open()) as client:
        client.post("CONNECT", {"login": "ann"}, "x" * 65_536)

        assert "max_login_frame_bytes" in client.reply("ERROR").get("message")


def test_failed_logins_are_slowed_across_all_doors_together(java, stomp, http, name):
    started = time.monotonic()
    for door in (java, stomp, http, stomp):
        with pytest.raises(Refused):
            door.act((name, "wrong"), "send", "queue://shop.orders")

    assert time.monotonic() - started > 0.1 + 0.2 + 0.4 + 0.8 - 0.05


def test_the_log_has_the_failures_and_no_secret(broker, java, stomp, http):
    for door in (java, stomp, http):
        door.act(BOB, "consume", "topic://news.all")
        for login in (("bob", "wrong-secret"), ("swapped-secret", "bob")):
            with pytest.raises(Refused):
                door.act(login, "send", "queue://shop.orders")
    with closing(stomp.open()) as client:
        client.socket.sendall(b"CONNECT\nlogin:bob\npasscode=mistyped-secret\n\n\0")
        client.reply("ERROR")
    broker.restart()

    assert "wrong password for 'bob'" in broker.log
    assert "secret" not in broker.log and ANN[1] not in broker.log and "argon2" not in broker.log
