import uuid

import pytest

from tests.faults.connections import PROTOCOLS
from tests.support.serve import MantouProcess

_CONFIGURATION = """<beans><broker xmlns="http://activemq.apache.org/schema/core">
  <destinationPolicy><policyMap><policyEntries>{entries}</policyEntries></policyMap>
  </destinationPolicy>
</broker></beans>"""


@pytest.fixture(scope="module")
def broker(request, tmp_path_factory):
    """One broker for a module, with its SETTINGS and its POLICIES by destination."""
    folder = tmp_path_factory.mktemp("broker")
    entries = "".join(
        f'<policyEntry {address.kind.scheme}="{address.name}"><?mantou {settings}?></policyEntry>'
        for address, settings in getattr(request.module, "POLICIES", {}).items()
    )
    (folder / "activemq.xml").write_text(_CONFIGURATION.format(entries=entries))
    flags = ("--config", folder / "activemq.xml") if entries else ()
    environment = as_variables(getattr(request.module, "SETTINGS", {}))
    with MantouProcess(folder / "data", *flags, env=environment, amqp=True) as process:
        yield process
        assert process.process.running, process.log
        assert "Traceback" not in process.log, process.log


@pytest.fixture
def serve_with(serve):
    """Start a broker for this test alone, with these settings."""
    return lambda **settings: serve(amqp=True, env=as_variables(settings))


@pytest.fixture(params=PROTOCOLS, ids=lambda protocol: protocol.protocol)
def protocol(request):
    return request.param


@pytest.fixture
def name():
    """A name that no other test on the same broker uses."""
    return "n" + uuid.uuid4().hex[:8]


@pytest.fixture
def connect():
    """Open a connection for the length of the test."""
    connections = []

    def open_connection(protocol, broker, client_id=None, *, log_in=True, **options):
        heartbeat_ms = options.pop("heartbeat_ms", 0)
        connections.append(connection := protocol(broker, **options))
        return connection.log_in(client_id, heartbeat_ms=heartbeat_ms) if log_in else connection

    yield open_connection
    for connection in connections:
        connection.drop()


def as_variables(settings):
    return {f"MANTOU_{name.upper()}": str(value) for name, value in settings.items()}
