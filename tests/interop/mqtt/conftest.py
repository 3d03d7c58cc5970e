"""The tests of this folder share a broker that has its MQTT and WebSocket ports open."""

import pytest

from tests.interop.mqtt.paho_client import PahoClient
from tests.support.serve import MantouProcess


@pytest.fixture(scope="session")
def mqtt_broker(tmp_path_factory):
    with MantouProcess(tmp_path_factory.mktemp("mqtt"), mqtt=True) as broker:
        yield broker


@pytest.fixture
def shared_broker(mantou_only, mqtt_broker):
    return lambda store: mqtt_broker


@pytest.fixture
def version():
    """Parametrize this to test another version of MQTT."""
    return "5"


@pytest.fixture
def paho(broker, version):
    """Connect paho-mqtt to `broker`."""
    clients = []

    def connect(**options):
        clients.append(PahoClient(broker.mqtt_port, **({"version": version} | options)))
        return clients[-1]

    yield connect
    for each in clients:
        each.close()
