"""A file's MQTT, AMQP and WebSocket connectors expose nothing alone, and never stop a start."""

import ssl

import pytest

from tests.config.files import connectors, plugins, refusal, usable, users, write
from tests.security.certificates import make_certificates

STOCK = connectors("tcp://0.0.0.0:1", "mqtt://0.0.0.0:2", "ws://0.0.0.0:3", "amqp://0.0.0.0:6")
LOGINS = plugins(users(ann=("a secret", "users")))
ANONYMOUS = plugins(users('anonymousAccessAllowed="true"', ann=("a secret", "users")))


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    keys = make_certificates(tmp_path_factory.mktemp("keys"))
    files = {"CERTIFICATE": "broker.crt", "KEY": "broker.key", "CLIENT_CA": "ca.crt"}
    return {f"MANTOU_TLS_{name}": str(keys / file) for name, file in files.items()}


def hosts(loaded):
    return {each.protocol: each.host for each in loaded.settings.listeners}


@pytest.mark.parametrize("security", ["", ANONYMOUS], ids=["no users", "anonymous"])
@pytest.mark.parametrize(
    "flags", [{}, {"host": "0.0.0.0"}, {"mqtt_port": 4, "ws_port": 5, "amqp_port": 7}]
)
def test_without_a_login_they_listen_on_loopback_and_name_the_setting(tmp_path, security, flags):
    loaded = usable(write(tmp_path, STOCK + security), **flags)

    assert hosts(loaded) == {"openwire": "0.0.0.0"} | dict.fromkeys(
        ("mqtt", "ws", "amqp"), "127.0.0.1"
    )
    named = [line.split()[0] for line in loaded.warnings if "expose_all_connectors" in line]
    assert named == ["MQTT", "WebSocket", "AMQP"]


@pytest.mark.parametrize("inside", [LOGINS, '<?mantou expose_all_connectors="true"?>'])
def test_logins_or_the_setting_let_them_listen_where_they_say(tmp_path, inside):
    assert set(hosts(usable(write(tmp_path, STOCK + inside))).values()) == {"0.0.0.0"}


@pytest.mark.parametrize("scheme", ["mqtt+nio+ssl", "amqp+ssl", "amqp+nio+ssl"])
def test_client_certificates_count_as_a_login_only_if_they_are_needed(tmp_path, tls, scheme):
    uris = f"{scheme}://0.0.0.0:1?needClientAuth=true", "wss://0.0.0.0:2?wantClientAuth=true"

    loaded = usable(write(tmp_path, connectors(*uris)), tls)

    assert hosts(loaded) == {scheme[:4]: "0.0.0.0", "ws": "127.0.0.1"}
    assert all(each.tls for each in loaded.settings.listeners)


@pytest.mark.parametrize("protocol", ["mqtt", "amqp"])
def test_a_port_that_a_flag_adds_follows_host(tmp_path, protocol):
    file = write(tmp_path, connectors("tcp://0.0.0.0:1"))

    loaded = usable(file, host="0.0.0.0", **{f"{protocol}_port": 2})

    assert hosts(loaded) == {"openwire": "0.0.0.0", protocol: "0.0.0.0"}
    assert "0.0.0.0:2 without authentication" in loaded.warnings[-1]


def test_they_stay_closed_unless_asked_for_and_off_closes_them(tmp_path):
    assert hosts(usable(None)).keys() == {"openwire", "stomp"}
    variables = {"MANTOU_WS_PORT": "off", "MANTOU_AMQP_PORT": "off"}
    closed = usable(write(tmp_path, STOCK), variables, mqtt_port="off")
    assert hosts(closed).keys() == {"openwire"}


def test_an_exposed_auto_port_keeps_mqtt_and_amqp_for_this_machine(tmp_path):
    def auto(inside="", **flags):
        file = write(tmp_path, connectors("auto://0.0.0.0:1") + inside)
        (listener,) = usable(file, **flags).settings.listeners
        return listener

    assert (auto().host, auto().loopback_only) == ("0.0.0.0", ("mqtt", "amqp"))
    assert not auto(LOGINS).loopback_only
    assert auto(mqtt_port="off").protocols == ("openwire", "stomp", "amqp")
    assert auto(amqp_port="off").protocols == ("openwire", "stomp", "mqtt")
    assert auto(mqtt_port="off").loopback_only == ("amqp",)


@pytest.mark.parametrize(
    ("uri", "cause"),
    [
        ("mqtt+ssl://localhost:2", "needs a certificate"),
        ("wss://localhost:2", "needs a certificate"),
        ("ws://localhost:2?needClientAuth=true", "Use wss"),
        ("ws://localhost:2?jetty.config=jetty-ws.xml", "no option jetty.config"),
        ("mqtt://localhost:2?transport.defaultKeepAlife=1", "Did you mean defaultKeepAlive?"),
        ("mqtt://localhost:2?transport.subscriptionStrategy=own", "must be mqtt-default-subs"),
        ("amqp+ssl://localhost:2", "needs a certificate"),
        ("amqp://localhost:2?wireFormat.maxAmqpFrameSize=511", "must be from 512"),
        ("amqp://localhost:2?transport.producerCredit=0", "producerCredit is '0'"),
        ("amqp://localhost:2?transport.transformer=own", "must be jms, native or raw"),
        ("amqp://localhost:2?wireFormat.idleTimout=1", "Did you mean idleTimeout?"),
        ("mqtt://localhost", "is not an address"),
    ],
)
def test_one_that_cannot_be_served_as_written_is_skipped_by_name(tmp_path, uri, cause):
    loaded = usable(write(tmp_path, connectors(uri, "tcp://localhost:1")))

    assert hosts(loaded).keys() == {"openwire"}
    (warning,) = loaded.warnings
    assert f"activemq.xml:3: {uri.partition('?')[0]} is skipped" in warning and cause in warning


@pytest.mark.parametrize("flag", ["stomp_port", "http_port"])
def test_one_gives_way_to_another_listener_on_its_port(tmp_path, flag):
    loaded = usable(write(tmp_path, STOCK + LOGINS), **{flag: 3})

    assert "ws" not in hosts(loaded)
    assert "Move it with --ws-port" in loaded.warnings[-1]


def test_a_plain_one_does_not_take_tls_from_a_port_that_a_flag_adds(tmp_path, tls):
    file = write(tmp_path, connectors("mqtt://0.0.0.0:2", "ssl://0.0.0.0:1?needClientAuth=true"))

    added = usable(file, tls, stomp_port=3).settings.listeners[-1]

    assert (added.protocol, added.tls.verify_mode) == ("stomp", ssl.CERT_REQUIRED)


def test_origins_are_kept_as_a_browser_names_them():
    written = "HTTPS://App.example.com:443/, http://localhost:8000,http://[::1]:80"

    settings = usable(None, {"MANTOU_WS_ALLOWED_ORIGINS": written}).settings

    assert settings.ws_allowed_origins == (
        "https://app.example.com",
        "http://localhost:8000",
        "http://[::1]",
    )
    for mistake in ("example.com", "https://example.com/app", "https://*.example.com"):
        assert "must be origins such as" in refusal(None, {"MANTOU_WS_ALLOWED_ORIGINS": mistake})
