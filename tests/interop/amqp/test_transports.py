"""Qpid JMS over TLS and WebSocket, and Qpid Proton with a certificate of its own."""

import pytest
from proton import SSLDomain

from tests.config.files import connectors, write
from tests.security.certificates import PASSWORD, make_certificates
from tests.support.serve import MantouProcess

CASES = [
    "WireCases.bodyOfSeveralMegabytesArrives",
    "ContextCases.contextResumesADurableSubscription",
    "SharedConsumerCases.membersOnSeveralConnectionsShareAndEachNameGetsEverything",
]


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    return make_certificates(tmp_path_factory.mktemp("keys"))


@pytest.fixture(scope="module")
def tls_broker(keys, tmp_path_factory):
    folder = tmp_path_factory.mktemp("amqp-tls")
    settings = (
        f'<?mantou tls_certificate="{keys}/broker.crt" tls_key="{keys}/broker.key"'
        f' tls_client_ca="{keys}/ca.crt"?>'
    )
    uris = [f"{scheme}://127.0.0.1:0" for scheme in ("tcp", "stomp", "wss")]
    file = write(folder, settings + connectors(*uris, "amqp+ssl://127.0.0.1:0?wantClientAuth=true"))
    with MantouProcess(folder / "data", "--config", file, amqp=True) as broker:
        yield broker


@pytest.fixture
def shared_broker(request, mantou_only, scheme):
    is_plain = scheme == "amqpws"
    return lambda store: request.getfixturevalue("amqp_broker" if is_plain else "tls_broker")


@pytest.mark.parametrize("scheme", ["amqps", "amqpws", "amqpwss"])
def test_qpid_jms(broker, qpid_jms, keys, name, scheme):
    url = f"{scheme}://127.0.0.1:{broker.ws_port if 'ws' in scheme else broker.amqp_port}"
    if scheme != "amqpws":
        url += f"?transport.trustStoreLocation={keys}/broker.p12"
        url += f"&transport.trustStorePassword={PASSWORD}"
    for number, case in enumerate(CASES):
        qpid_jms(case, name=f"{name}-{number}", url=url)


@pytest.mark.parametrize("scheme", ["amqps"])
def test_proton_logs_in_by_its_certificate(broker, proton_py, keys, name):
    domain = SSLDomain(SSLDomain.MODE_CLIENT)
    domain.set_trusted_ca_db(f"{keys}/ca.crt")
    domain.set_peer_authentication(SSLDomain.VERIFY_PEER)
    domain.set_credentials(f"{keys}/client.crt", f"{keys}/client.key", None)
    url = f"amqps://127.0.0.1:{broker.amqp_port}"
    client = proton_py(url=url, ssl_domain=domain, allowed_mechs="EXTERNAL")
    assert client.connection.conn.transport.sasl().mech == "EXTERNAL"
    client.send(name, "secret")
    assert client.receiver(name).take(1) == ["secret"]
