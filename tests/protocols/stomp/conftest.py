import pytest

from tests.protocols.stomp.wire import Stomp
from tests.support.serve import MantouProcess


@pytest.fixture(scope="session")
def stomp_port(tmp_path_factory):
    """The one broker of the contract tests."""
    with MantouProcess(tmp_path_factory.mktemp("stomp") / "data") as broker:
        yield broker.stomp_port


@pytest.fixture
def stomp(stomp_port):
    connections = Stomp(stomp_port)
    yield connections
    connections.close()
