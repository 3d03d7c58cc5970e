"""What Jetty's SslContextFactory demands of a client, tried in a real handshake."""

import ssl

import pytest

from tests.config.files import bean, refusal, usable
from tests.config.jetty import JETTY, REALM, constraint, holding, with_jetty
from tests.security.certificates import PASSWORD, client_context
from tests.security.test_tls import handshake


@pytest.fixture
def jetty(keys, tmp_path):
    def configured(more="", **properties):
        factory = bean(
            JETTY + "util.ssl.SslContextFactory$Server",
            keyStorePath=f"{keys}/broker.p12",
            keyStorePassword=PASSWORD,
            trustStorePath=f"{keys}/trust.p12",
            trustStorePassword=PASSWORD,
            **properties,
        )
        return with_jetty(
            tmp_path, holding(JETTY + "server.ServerConnector", factories=factory) + more
        )

    return configured


def gets_in(server, client):
    try:
        handshake(server, client)
    except ssl.SSLError:
        return False
    return True


def old_client(keys, ciphers="DEFAULT"):
    client = client_context(keys)
    client.maximum_version = ssl.TLSVersion.TLSv1_2
    client.set_ciphers(ciphers)
    return client


@pytest.mark.parametrize("has_own_certificate", [False, True])
@pytest.mark.parametrize(
    ("demand", "admitted"), [("needClientAuth", ["client"]), ("wantClientAuth", [None, "client"])]
)
def test_client_certificates_are_asked_for_whichever_certificate_the_console_has(
    keys, jetty, demand, admitted, has_own_certificate
):
    own = {"MANTOU_TLS_CERTIFICATE": f"{keys}/broker.crt", "MANTOU_TLS_KEY": f"{keys}/broker.key"}
    tls = usable(jetty(**{demand: "true"}), own if has_own_certificate else {}).settings.http.tls

    holders = (None, "client", "stranger")
    assert [each for each in holders if gets_in(tls, client_context(keys, each))] == admitted


@pytest.mark.parametrize(
    "limit", [{"excludeProtocols": "SSL.*,TLSv1.2"}, {"includeProtocols": "TLSv1.3"}]
)
def test_a_protocol_that_is_ruled_out_is_not_spoken(keys, jetty, limit):
    assert gets_in(usable(jetty()).settings.http.tls, old_client(keys))

    tls = usable(jetty(**limit)).settings.http.tls

    assert gets_in(tls, client_context(keys)) and not gets_in(tls, old_client(keys))


@pytest.mark.parametrize(
    "limit",
    [{"excludeCipherSuites": "^.*_WITH_AES_128_.*$"}, {"includeCipherSuites": ".*AES_256.*"}],
)
def test_a_cipher_suite_that_is_ruled_out_is_not_used(keys, jetty, limit):
    tls = usable(jetty(**limit)).settings.http.tls

    assert gets_in(tls, old_client(keys, "AES256")) and not gets_in(tls, old_client(keys, "AES128"))


@pytest.mark.parametrize(
    ("properties", "variables", "named"),
    [
        ({"crlPath": "revoked.crl"}, {}, "crlPath"),
        ({"validatePeerCerts": "true"}, {}, "validatePeerCerts"),
        ({"includeProtocols": "TLSv1.1"}, {}, "includeProtocols"),
        ({"excludeCipherSuites": ".*"}, {}, "excludeCipherSuites"),
        ({"needClientAuth": "true"}, {"MANTOU_HTTP_TLS": "false"}, "needClientAuth"),
    ],
)
def test_a_demand_that_cannot_be_met_stops_the_start(jetty, properties, variables, named):
    assert named in refusal(jetty(**properties), variables)


def test_a_confidential_constraint_is_met_by_tls_alone(jetty):
    file = jetty(REALM + constraint("/", "admin", data=2))

    assert usable(file).settings.http.tls
    assert "dataConstraint" in refusal(file, {"MANTOU_HTTP_TLS": "false"})


def test_a_connector_of_jetty_7_holds_its_own_keys(keys, tmp_path):
    connector = bean(
        JETTY + "server.ssl.SslSelectChannelConnector",
        keystore=f"{keys}/broker.p12",
        password=PASSWORD,
    )

    assert gets_in(usable(with_jetty(tmp_path, connector)).settings.http.tls, client_context(keys))
