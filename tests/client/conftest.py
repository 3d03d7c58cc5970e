"""The client's promises hold on both brokers, so a test that takes `broker` runs on each."""

import uuid

import pytest

import mantou
from tests.support.serve import MantouProcess


@pytest.fixture(scope="session")
def shared_mantou(tmp_path_factory):
    with MantouProcess(tmp_path_factory.mktemp("mantou")) as broker:
        yield broker


@pytest.fixture(scope="session", params=["shared_mantou", "activemq"])
def broker(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def name():
    """For destinations and client IDs, since the brokers are shared."""
    return "t" + uuid.uuid4().hex[:12]


@pytest.fixture
def connect(broker):
    connections = []

    def open_connection(url=None, **options):
        connections.append(mantou.connect(url or broker.url, **options))
        return connections[-1]

    yield open_connection
    for connection in connections:
        connection.close()


@pytest.fixture
def connection(connect, name):
    return connect(client_id=name)


@pytest.fixture
def queue(connection, name):
    return connection.queue(name)


@pytest.fixture
def topic(connection, name):
    return connection.topic(name)


@pytest.fixture
def proxy(broker, proxy_to):
    return proxy_to(broker.openwire_port)
