"""Settings and fixtures that every test folder shares."""

import pytest
from hypothesis import HealthCheck, settings

from tests.support.activemq import ActiveMQ
from tests.support.proxy import Proxy
from tests.support.serve import MantouProcess

# The same examples on every run, and no verdict that depends on the machine's speed.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--reference",
        action="store_true",
        help="check the tests in tests/interop themselves, by running them on the real ActiveMQ",
    )


@pytest.fixture
def serve(tmp_path):
    """Start `mantou serve` with the given flags. What still runs after the test is killed."""
    brokers = []

    def start(*flags, data=None, wait="ready", **options):
        broker = MantouProcess(data or tmp_path / "data", *flags, **options)
        brokers.append(broker)
        return broker.start(wait=wait)

    yield start
    for broker in brokers:
        broker.close()
        print(broker.log)  # pytest shows this for a failed test only


@pytest.fixture(scope="session")
def activemq(tmp_path_factory):
    """A real ActiveMQ that tests share, so each must use names of its own."""
    with ActiveMQ(tmp_path_factory.mktemp("activemq")) as broker:
        yield broker


@pytest.fixture
def proxy_to():
    """Open a proxy to a local port, for the length of the test."""
    proxies = []

    def open_proxy(port):
        proxies.append(Proxy(port))
        return proxies[-1]

    yield open_proxy
    for proxy in proxies:
        proxy.close()
