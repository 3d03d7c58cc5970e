"""paho-mqtt over TLS and WebSocket."""

import contextlib

import pytest

from tests.config.files import connectors, write
from tests.interop.mqtt.paho_client import VERSIONS, PahoClient
from tests.security.certificates import client_context, make_certificates
from tests.support.serve import MantouProcess


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    return make_certificates(tmp_path_factory.mktemp("keys"))


@pytest.fixture(scope="module")
def tls_broker(keys, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mqtt-tls")
    settings = f'<?mantou tls_certificate="{keys}/broker.crt" tls_key="{keys}/broker.key"?>'
    schemes = "tcp", "stomp", "mqtt+ssl", "wss"
    file = write(folder, settings + connectors(*(f"{each}://127.0.0.1:0" for each in schemes)))
    with MantouProcess(folder / "data", "--config", file, mqtt=True) as broker:
        yield broker


@pytest.fixture(params=["mqtt+ssl", "ws", "wss"])
def scheme(request):
    return request.param


@pytest.fixture
def shared_broker(request, mantou_only, scheme):
    return lambda store: request.getfixturevalue("mqtt_broker" if scheme == "ws" else "tls_broker")


@pytest.mark.parametrize("version", VERSIONS)
def test_session_is_resumed_and_large_messages_cross_to_stomp_and_back(
    broker, keys, stomp_py, name, scheme, version
):
    def connect():
        is_websocket = scheme.startswith("ws")
        client = PahoClient(
            broker.ws_port if is_websocket else broker.mqtt_port,
            version,
            session=name,
            transport="websockets" if is_websocket else "tcp",
            tls=None if scheme == "ws" else client_context(keys),
        )
        return contextlib.closing(client)

    texts = ["small", "馒头" * 20_000]
    service = stomp_py()
    service.subscribe(f"/topic/{name}.up")
    with connect() as device:
        device.subscribe(f"{name}/down", 2)
        device.disconnect()
    for text in texts:
        service.send(f"/topic/{name}.down", text)

    with connect() as device:
        for text in device.take(2):
            device.publish(f"{name}/up", text, 2)

    assert service.take(2) == texts
