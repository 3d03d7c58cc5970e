"""Keys in each form that is read, tried in a real handshake."""

import shutil
import ssl

import pytest

from mantou.security.ciphers import TLS13_SUITES
from mantou.security.tls import Keys, TlsError, server_context
from tests.config.files import bean, connectors, refusal, usable, write
from tests.security.certificates import PASSWORD, client_context, handshake


def named(folder, certificate, key=None, password=None, trusted=None):
    return Keys(
        certificate=folder / certificate,
        key=key and folder / key,
        password=password,
        trusted=trusted and folder / trusted,
        trusted_password=password,
    )


@pytest.mark.parametrize(
    "files",
    [
        ("broker.crt", "broker.key"),
        ("broker.crt", "broker.locked.key", PASSWORD),
        ("broker.p12", None, PASSWORD),
    ],
    ids=["PEM", "locked PEM", "PKCS#12"],
)
def test_a_client_can_verify_the_whole_chain(keys, files):
    assert (
        handshake(server_context(named(keys, *files)), client_context(keys)).version() == "TLSv1.3"
    )


SAVINGS = {
    "plain": str.encode,
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "with notes": lambda text: f"Bag Attributes\n  friendlyName: café\n{text}".encode(),
}


@pytest.mark.parametrize("save", SAVINGS.values(), ids=SAVINGS)
def test_pem_is_read_however_it_was_saved(keys, tmp_path, save):
    for name, parts in ("both", ["broker.key", "broker.crt"]), ("ca", ["stranger.crt", "ca.crt"]):
        (tmp_path / name).write_bytes(save("".join((keys / part).read_text() for part in parts)))

    server = server_context(named(tmp_path, "both", trusted="ca"), clients=ssl.CERT_REQUIRED)

    assert handshake(server, client_context(keys, "client")).getpeercert()


@pytest.mark.parametrize(
    ("save", "advice"),
    [
        (lambda text: text.encode("utf-16"), "saved as ASCII or UTF-8"),
        (lambda text: text.replace("\n", "\n  ").encode(), "not indented"),
        (lambda text: text.replace("-\n-", "--").encode(), "on lines of their own"),
        (lambda text: text[:-100].encode(), "must be whole"),
    ],
)
def test_pem_that_openssl_cannot_read_is_refused_by_cause(keys, tmp_path, save, advice):
    (tmp_path / "broker.crt").write_bytes(save((keys / "broker.crt").read_text()))

    with pytest.raises(TlsError, match=advice):
        server_context(Keys(certificate=tmp_path / "broker.crt", key=keys / "broker.key"))


@pytest.mark.parametrize("trusted", ["ca.crt", "trust.p12", "client.crt"])
def test_only_a_trusted_client_certificate_gets_in(keys, trusted):
    files = named(keys, "broker.p12", None, PASSWORD, trusted)
    server = server_context(files, clients=ssl.CERT_REQUIRED)

    assert handshake(server, client_context(keys, "client")).getpeercert()
    for holder in (None, "stranger"):
        with pytest.raises(ssl.SSLError):
            handshake(server, client_context(keys, holder))


@pytest.mark.parametrize(
    ("files", "advice"),
    [
        (("absent.crt",), "absent.crt cannot be read"),
        (("broker.crt",), "no usable private key"),
        (("broker.crt", "client.key"), "KEY_VALUES_MISMATCH"),
        (("broker.crt", "broker.locked.key"), "its password"),
        (("broker.crt", "broker.locked.key", "hush" * 500), "its password"),
        (("broker.key",), "holds no certificate"),
        (("broker.p12", None, "hush"), "the password is wrong"),
        (("trust.p12", None, PASSWORD), "holds no private key"),
        (("broker.crt", "broker.key"), "nothing says which to trust"),
        (("broker.crt", "broker.key", None, "ca.key"), "ca.key holds no certificate"),
    ],
)
def test_keys_that_cannot_be_used_are_refused_by_cause(keys, files, advice):
    with pytest.raises(TlsError, match=advice) as raised:
        server_context(named(keys, *files), clients=ssl.CERT_REQUIRED)

    assert "hush" not in str(raised.value) and PASSWORD not in str(raised.value)


@pytest.fixture
def configured(keys, tmp_path):
    shutil.copytree(keys, tmp_path / "conf")
    context = (
        f'<sslContext><sslContext keyStore="broker.p12" keyStorePassword="{PASSWORD}" '
        f'trustStore="file:${{activemq.conf}}/trust.p12" trustStorePassword="{PASSWORD}"/>'
        "</sslContext>"
    )
    return lambda *uris, **more: write(tmp_path, context + connectors(*uris), **more)


def test_each_connector_has_the_tls_that_its_uri_asks_for(configured):
    file = configured(
        "tcp://localhost:1",
        "nio+ssl://localhost:2",
        "stomp+ssl://localhost:3?needClientAuth=true",
        "auto+nio+ssl://localhost:4?transport.wantClientAuth=true",
    )

    modes = [each.tls and each.tls.verify_mode for each in usable(file).settings.listeners]

    assert modes == [None, ssl.CERT_NONE, ssl.CERT_REQUIRED, ssl.CERT_OPTIONAL]


def test_enabled_protocols_narrow_the_versions_and_never_bring_back_old_ones(keys, configured):
    uri = "ssl://localhost:1?transport.enabledProtocols="
    (listener,) = usable(configured(f"{uri}TLSv1,TLSv1.2")).settings.listeners

    assert handshake(listener.tls, client_context(keys)).version() == "TLSv1.2"
    assert listener.tls.minimum_version == ssl.TLSVersion.TLSv1_2
    assert "Enable TLSv1.2 or TLSv1.3" in refusal(configured(f"{uri}TLSv1.1"))


GCM128, GCM256 = (f"TLS_ECDHE_ECDSA_WITH_AES_{n}" for n in ("128_GCM_SHA256", "256_GCM_SHA384"))


def offering(keys, cipher):
    client = client_context(keys)
    client.maximum_version = ssl.TLSVersion.TLSv1_2
    client.set_ciphers(cipher)
    return client


@pytest.mark.parametrize("by_java_option", [False, True])
def test_only_the_enabled_cipher_suites_are_offered(keys, configured, by_java_option):
    suites = f"TLS_DHE_DSS_WITH_AES_128_CBC_SHA,{GCM128}"
    if by_java_option:
        options = {"ACTIVEMQ_SSL_OPTS": f"-Djdk.tls.server.cipherSuites={suites}"}
        loaded = usable(configured("ssl://localhost:1"), options)
    else:
        loaded = usable(configured(f"ssl://localhost:1?transport.enabledCipherSuites={suites}"))
    (listener,) = loaded.settings.listeners

    assert handshake(listener.tls, client_context(keys)).cipher()[0] == (
        "ECDHE-ECDSA-AES128-GCM-SHA256"
    )
    with pytest.raises(ssl.SSLError, match="NO_SHARED_CIPHER"):
        handshake(listener.tls, offering(keys, "ECDHE-ECDSA-AES256-GCM-SHA384"))


def test_tls_13_is_offered_only_if_all_its_suites_are_enabled(keys, configured):
    def load(*suites):
        return configured(f"ssl://localhost:1?transport.enabledCipherSuites={','.join(suites)}")

    (newest,) = usable(load(*TLS13_SUITES)).settings.listeners
    assert handshake(newest.tls, client_context(keys)).version() == "TLSv1.3"
    with pytest.raises(ssl.SSLError):
        handshake(newest.tls, offering(keys, "ECDHE"))

    some = usable(load(TLS13_SUITES[0], GCM256))
    assert handshake(some.settings.listeners[0].tls, client_context(keys)).version() == "TLSv1.2"
    assert "TLS 1.3 is off" in some.warnings[0]
    for suite in (TLS13_SUITES[0], "TLS_ECDH_anon_WITH_AES_128_CBC_SHA"):
        assert "None of the cipher suites" in refusal(load(suite))


def test_what_narrows_the_tls_of_activemqs_jvm_is_never_passed_over(configured, tmp_path):
    file = configured("ssl://localhost:1", java_security="ocsp.enable=true")
    option = f"-Djava.security.properties={file.parent}/java.security"
    assert "ocsp.enable is not supported" in refusal(file, {"ACTIVEMQ_OPTS": option})

    option = "-Djdk.tls.server.protocols=TLSv1.3"
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/env").write_text(f'#OPTS="-Docsp.enable=true"\nOPTS="-Xmx1g {option}"\n')
    assert "env:2: -Djdk.tls.server.protocols guards" in refusal(file)
    (tmp_path / "bin/env").unlink()
    (tmp_path / "bin/macosx").mkdir()
    (tmp_path / "bin/macosx/wrapper.conf").write_text(f"wrapper.java.additional.20={option}")
    assert "wrapper.conf:1: -Djdk.tls.server.protocols guards" in refusal(file)
    (listener,) = usable(file, {"ACTIVEMQ_SSL_OPTS": option}).settings.listeners
    assert listener.tls.minimum_version == ssl.TLSVersion.TLSv1_3


def test_a_port_that_a_flag_adds_is_no_less_guarded_than_the_others(configured):
    file = configured("ssl://localhost:1?needClientAuth=true")

    assert usable(file, stomp_port=2).settings.listeners[1].tls.verify_mode == ssl.CERT_REQUIRED


@pytest.mark.parametrize(
    ("uri", "variable", "warning"),
    [
        ("tcp://localhost:1", "MANTOU_TLS_CERTIFICATE", "no connector uses it"),
        ("ssl://localhost:1", "MANTOU_TLS_CLIENT_CA", "no connector asks for a client's"),
    ],
)
def test_keys_that_guard_no_connector_are_warned_of(keys, configured, uri, variable, warning):
    variables = {variable: f"{keys}/broker.p12", "MANTOU_TLS_PASSWORD": PASSWORD}

    (only,) = usable(configured(uri), variables).warnings

    assert warning in only


def test_the_console_takes_jettys_key_store(keys, configured):
    factory = bean(
        "org.eclipse.jetty.util.ssl.SslContextFactory$Server",
        keyStorePath="${activemq.conf}/broker.p12",
        keyStorePassword=PASSWORD,
    )
    connector = f"""<bean class="org.eclipse.jetty.server.ServerConnector">
        <constructor-arg>{factory}</constructor-arg><property name="port" value="9"/></bean>"""

    http = usable(configured("tcp://localhost:1", beans=connector)).settings.http

    assert http.port == 9 and handshake(http.tls, client_context(keys)).version()


def test_a_certificate_in_the_environment_secures_all_the_default_ports(keys):
    variables = {"MANTOU_TLS_CERTIFICATE": f"{keys}/broker.p12", "MANTOU_TLS_PASSWORD": PASSWORD}

    settings = usable(None, variables).settings

    assert all(each.tls for each in (*settings.listeners, settings.http))
    assert usable(None, variables | {"MANTOU_HTTP_TLS": "false"}).settings.http.tls is None


@pytest.mark.parametrize("files", [("weak.p12",), ("weak.crt", "weak.key")])
def test_a_short_key_is_refused_as_such(keys, files):
    with pytest.raises(TlsError, match="is too weak for TLS"):
        server_context(named(keys, *files, password=PASSWORD))
