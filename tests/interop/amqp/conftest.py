"""The tests of this folder share a broker that has the port of every protocol open."""

import functools

import pytest

from tests.interop.amqp.programs import Jms, Mqtt, Proton, Stomp
from tests.interop.amqp.proton_client import ProtonClient
from tests.interop.amqp.reference import ActiveMQ6
from tests.interop.conftest import CONFIGURATION, REFERENCE_POLICIES
from tests.support.serve import MantouProcess


@pytest.fixture(scope="session")
def amqp_broker(reference, tmp_path_factory):
    folder = tmp_path_factory.mktemp("amqp")
    if reference:
        broker = ActiveMQ6(folder, broker=REFERENCE_POLICIES)
    else:
        broker = MantouProcess(folder, "--config", CONFIGURATION, mqtt=True, amqp=True)
    with broker:
        yield broker


@pytest.fixture
def shared_broker(amqp_broker):
    return lambda store: amqp_broker


@pytest.fixture
def client():
    return "6.x"


@pytest.fixture
def qpid_jms(shared_runner, broker, name):
    """Run a Java case over AMQP. `java` runs it over OpenWire, in another JVM."""
    run = shared_runner("qpid").run
    return functools.partial(run, broker=broker, name=name, url=broker.amqp_url)


@pytest.fixture
def proton_py(broker):
    """Connect Qpid Proton to `broker`."""
    clients = []

    def connect(client_id=None, url=None, **options):
        clients.append(ProtonClient(url or broker.amqp_url, client_id, **options))
        return clients[-1]

    yield connect
    for each in clients:
        each.close()


@pytest.fixture
def programs(broker, java, qpid_jms, proton_py, stomp_py, name):
    return {
        "openwire": Jms(java),
        "qpid": Jms(qpid_jms),
        "proton": Proton(proton_py, name),
        "stomp": Stomp(stomp_py, name),
        "mqtt": Mqtt(broker, name),
    }
