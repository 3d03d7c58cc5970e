"""URLs, TLS, logins, and things that are not brokers."""

import socket
import ssl
import threading

import pytest
from click.testing import CliRunner

import mantou
import mantou.aio
from mantou.cli import main
from mantou.cli.messaging import Login
from mantou.client.url import Endpoint, Failover, parse
from tests.client.steps import drain, failover, take
from tests.config.files import connectors, plugins, rights, write
from tests.security.certificates import PASSWORD, client_context, make_certificates
from tests.support.process import free_port, wait_until
from tests.support.serve import MantouProcess

ANN = {"user": "ann", "password": "crème"}


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("tcp://a", "tcp://a:61616"),
        (" SSL://a/\n", "ssl://a:61617"),
        ("nio://[::1]:7", "tcp://[::1]:7"),
        ("tcp://ann:secret@a:1?jms.clientID=c", "tcp://a:1"),
        ("failover:(tcp://a:1, ssl://b:2)", "failover:(tcp://a:1,ssl://b:2)"),
        ("failover://(tcp://a:1)?randomize=false", "failover:(tcp://a:1)"),
        ("auto+nio+ssl://a?keepAlive=true&amp;jms.useAsyncSend=true", "ssl://a:61617"),
        ("tcp://a?wireFormat.maxInactivityDuration=-1&soTimeout=9&daemon=true", "tcp://a:61616"),
        (
            "failover:(nio://a:1?trace=true)?backup=true&nested.wireFormat.cacheEnabled=false",
            "failover:(tcp://a:1)",
        ),
        ("failover:tcp://a:1,tcp://b:2?timeout=5", "failover:(tcp://a:1,tcp://b:2)"),
    ],
)
def test_the_java_clients_urls_are_understood(url, shown):
    assert str(parse(url)) == shown


def test_options_reach_their_broker_and_the_whole():
    url = parse(
        "failover:(tcp://a:1?connectionTimeout=5,tcp://b:2)"
        "?nested.connectionTimeout=9&maxReconnectAttempts=3&jms.userName=ann&jms.password=a%26b"
    )
    assert url.endpoints == (Endpoint("a", 1, False, 5), Endpoint("b", 2, False, 9))
    assert (url.failover, url.user, url.password) == (Failover(max_attempts=3), "ann", "a&b")


@pytest.mark.parametrize("url", ["tcp://a:1", "failover:(tcp://a:1,ssl://b:2)?randomize=false"])
def test_a_url_may_be_pasted_from_a_properties_file(url):
    assert parse(url.replace(":", r"\:").replace("=", r"\=")) == parse(url)


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("", "no scheme"),
        ("a:61616", "no scheme"),
        ("brokerURL=tcp://a:61616", "no scheme"),
        ("amqp://ann:secret@a", "has amqp://"),
        ("tcp://ann:secret@a:port", "host or port"),
        ("tcp://a/orders", "no path"),
        ("tcp://a?jms.useAsynSend=true&jms.password=secret", "'jms.useAsynSend'"),
        ("ssl://a?socket.enabledProtocols=TLSv1.3", "'socket.enabledProtocols' is a demand on TLS"),
        ("failover:(ssl://a?socket.enabledCipherSuites=A,B)", "enabledCipherSuites' is a demand"),
        ("failover:(ssl://a)?nested.needClientAuth=true", "needClientAuth' is a demand"),
        ("ssl://a?keyStorePassword=secret", "'keyStorePassword' is a demand"),
        ("tcp://a?verifyHostName=true", "verifyHostName needs TLS"),
        ("failover:(ssl://a,tcp://b)?nested.verifyHostName=true", "verifyHostName needs TLS"),
        ("failover:(tcp://a", "does not parse"),
        ("failover:()", "no scheme"),
        ("failover:(tcp://a)?randomize=maybe", "true or false"),
        ("failover:(tcp://a)?updateURIsURL=file:list", "'updateURIsURL'"),
        ("failover:(tcp://ann:secret@a,tcp://bob:x@b)", "one login"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(url, words):
    with pytest.raises(mantou.InvalidUrl, match=words) as raised:
        parse(url)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("answer", "patience_s", "words"),
    [
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", 60, "does not speak OpenWire"),
        (b"", 0.5, "did not answer"),
    ],
)
def test_a_server_that_is_no_broker_is_named_as_such(answer, patience_s, words):
    with socket.create_server(("127.0.0.1", 0)) as server:
        accepted = []

        def serve():
            accepted.append(server.accept()[0])
            accepted[0].sendall(answer)

        threading.Thread(target=serve, daemon=True).start()
        with pytest.raises(mantou.BrokerUnreachable, match=f"{words}.*OpenWire port"):
            mantou.connect(f"tcp://127.0.0.1:{server.getsockname()[1]}", timeout=patience_s)
        wait_until(lambda: accepted, "the connection")[0].close()


@pytest.mark.parametrize(
    "url",
    [
        "ssl://a?verifyHostName=true&socket.verifyHostName=false",
        "failover:(ssl://a?verifyHostName=false)?nested.verifyHostName=true",
    ],
)
def test_a_demand_to_check_the_host_name_beats_its_opposite(url):
    assert parse(url).endpoints[0].verify_host_name


def test_a_urls_prefetch_and_exclusiveness_decide_who_gets_messages(broker, connect, queue, name):
    lazy = connect(f"{broker.url}?jms.prefetchPolicy.all=0").queue(name).subscribe()
    queue.send("first")
    assert drain(queue) == ["first"]
    lazy.close()

    queue.subscribe()
    url = f"{broker.url}?jms.exclusiveConsumer=true&jms.prefetchPolicy.queuePrefetch=99999"
    favourite = connect(url).queue(name).subscribe()
    queue.send_many(list("abcd"))
    assert [take(favourite).body for _ in range(4)] == list("abcd")


def test_a_urls_redelivery_policy_applies(broker, connect, queue, name):
    policy = "jms.redeliveryPolicy.maximumRedeliveries=1&jms.redeliveryPolicy.redeliveryDelay=0"
    subscription = connect(f"{broker.url}?{policy}").queue(name).subscribe()
    queue.send_many(["bad", "good"])
    for _ in range(2):
        message = take(subscription)
        assert message.body == "bad"
        message.nack()
    assert take(subscription).body == "good"


def test_a_urls_retroactive_consumer_gets_what_was_retained(shared_mantou, name):
    with mantou.connect(f"{shared_mantou.url}?jms.useRetroactiveConsumer=true") as connection:
        topic = connection.topic(name)
        topic.send("earlier", properties={"ActiveMQ.Retain": True})
        assert take(topic.subscribe()).body == "earlier"


def test_a_urls_frame_limit_holds(broker, connect, name):
    queue = connect(f"{broker.url}?wireFormat.maxFrameSize=5000").queue(name)
    with pytest.raises(mantou.LimitExceeded, match="5,000"):
        queue.send(bytes(5_000))


def test_the_first_connection_is_tried_only_so_often():
    url = failover(f"tcp://127.0.0.1:{free_port()}", options="&startupMaxReconnectAttempts=2")
    with pytest.raises(mantou.BrokerUnreachable, match=r"Gave up.*refused"):
        mantou.connect(url)


def test_a_closed_connection_leaves_no_thread_behind(shared_mantou, name):
    before = set(threading.enumerate())
    with mantou.connect(shared_mantou.url) as connection:
        connection.queue(name).subscribe().listen(lambda message: message.reply())
        connection.queue(name).request()
    wait_until(lambda: set(threading.enumerate()) <= before, "the threads to end")
    with pytest.raises(mantou.Closed):
        connection.queue(name).send("x")


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    return make_certificates(tmp_path_factory.mktemp("keys"))


@pytest.fixture(scope="module")
def guarded(keys, tmp_path_factory):
    """The URL of a broker that wants a certificate, a password and frames of at most 4 MB."""
    folder = tmp_path_factory.mktemp("guarded")
    file = write(
        folder,
        f'<sslContext><sslContext keyStore="{keys}/broker.p12" keyStorePassword="{PASSWORD}" '
        f'trustStore="{keys}/trust.p12" trustStorePassword="{PASSWORD}"/></sslContext>'
        + plugins(
            "<jaasAuthenticationPlugin/>",
            rights('queue="shop.>" read="bakers" write="bakers" admin="bakers"'),
        )
        + connectors("ssl://127.0.0.1:1?needClientAuth=true&wireFormat.maxFrameSize=4000000"),
        users_properties="ann=crème",
        groups_properties="bakers=ann",
    )
    with MantouProcess(folder / "data", "--config", file, "--http-port", "off") as broker:
        yield f"ssl://localhost:{broker.openwire_port}"


def test_tls_carries_messages_up_to_the_brokers_limit(guarded, keys):
    context = client_context(keys, "client")
    with mantou.connect(f"failover:({guarded})", ssl_context=context, **ANN) as connection:
        queue = connection.queue("shop.large")
        subscription = queue.subscribe()
        with pytest.raises(mantou.LimitExceeded, match="accepts 4,000,000"):
            queue.send(bytes(4_000_000))
        bodies = [bytes([number]) * 3_000_000 for number in range(4)]
        queue.send_many(bodies)
        assert [take(subscription).body for _ in bodies] == bodies


async def test_asyncio_speaks_tls_too(guarded, keys):
    context = client_context(keys, "client")
    async with mantou.aio.connect(guarded, ssl_context=context, **ANN) as connection:
        await connection.queue("shop.aio").send("x")
        assert [message.body async for message in connection.queue("shop.aio").browse()] == ["x"]
    with pytest.raises(mantou.BrokerUnreachable, match="not trusted"):
        await mantou.aio.connect(guarded, **ANN)


def test_an_unknown_certificate_is_not_trusted_by_either_side(guarded, keys):
    with pytest.raises(mantou.BrokerUnreachable, match="not trusted"):
        mantou.connect(guarded, **ANN)
    with pytest.raises(mantou.BrokerUnreachable):
        mantou.connect(guarded, ssl_context=client_context(keys, "stranger"), **ANN)


def test_tls_settings_are_never_dropped_in_silence(shared_mantou, keys):
    with pytest.raises(mantou.InvalidUrl, match="Write ssl://"):
        mantou.connect(shared_mantou.url, ssl_context=client_context(keys))


def test_a_urls_demand_to_check_the_host_name_is_never_dropped(guarded, keys):
    context = client_context(keys, "client")
    context.check_hostname = False
    with pytest.raises(mantou.InvalidUrl, match="verifyHostName"):
        mantou.connect(f"{guarded}?verifyHostName=true", ssl_context=context, **ANN)


@pytest.mark.parametrize(("options", "checks"), [("", True), ("?verifyHostName=false", False)])
def test_a_command_checks_the_host_name_unless_its_url_says_not_to(keys, options, checks):
    context = Login(f"ssl://a{options}", None, None, keys / "ca.crt", None, None).ssl_context()
    assert (context.check_hostname, context.verify_mode) == (checks, ssl.CERT_REQUIRED)


def test_a_wrong_password_ends_even_a_failover_connection(guarded, keys):
    context = client_context(keys, "client")
    with pytest.raises(mantou.AccessDenied):
        mantou.connect(f"failover:({guarded})", ssl_context=context, user="ann", password="no")


def test_a_refused_send_raises_and_leaves_the_connection_usable(guarded, keys):
    with mantou.connect(guarded, ssl_context=client_context(keys, "client"), **ANN) as connection:
        with pytest.raises(mantou.AccessDenied, match="safe") as raised:
            connection.queue("safe").send_many(["a", "b"])
        assert raised.value.confirmed == 0
        assert drain(connection.queue("shop.usable")) == []


def test_the_command_line_logs_in_over_tls(guarded, keys):
    files = f"--ca-file {keys}/ca.crt --certificate {keys}/client.crt --key-file {keys}/client.key"
    arguments = ["send", "queue://shop.cli", "x", "--url", guarded, "--user", "ann", *files.split()]
    result = CliRunner().invoke(main, arguments, env={"MANTOU_PASSWORD": ANN["password"]})
    assert (result.exit_code, result.output) == (0, "")


def test_a_worker_names_the_option_that_trusts_a_certificate(guarded, caplog):
    worker = mantou.Worker(guarded)
    worker.queue("shop.orders")(print)
    with worker.running():
        assert "not trusted" in caplog.text and "--ca-file" in caplog.text
