"""Brokers and JVMs are slow to start, so tests share them, each under names of its own."""

import contextlib
import functools
import uuid
from pathlib import Path

import pytest

from tests.interop.jms import Runner
from tests.interop.stomp_client import StompClient
from tests.support import databases
from tests.support.activemq import ActiveMQ
from tests.support.serve import MantouProcess

CONFIGURATION = Path(__file__).with_name("activemq.xml")
REFERENCE_POLICIES = """
<destinationPolicy><policyMap><policyEntries>
  <policyEntry queue="prioritized.>" prioritizedMessages="true"/>
  <policyEntry topic="prioritized.>" prioritizedMessages="true"/>
  <policyEntry queue="small.>" memoryLimit="64kb">
    <pendingQueuePolicy><vmQueueCursor/></pendingQueuePolicy>
  </policyEntry>
</policyEntries></policyMap></destinationPolicy>
"""


@pytest.fixture(scope="session")
def reference(request):
    return request.config.getoption("--reference")


@pytest.fixture
def mantou_only(reference):
    if reference:
        pytest.skip("ActiveMQ makes no such promise")


@pytest.fixture(scope="session")
def shared_broker(request, reference, tmp_path_factory):
    """Return the broker on a kind of store, starting it on first use."""
    with contextlib.ExitStack() as stack:

        @functools.cache
        def on(store):
            folder = tmp_path_factory.mktemp(store)
            if reference:
                if store != "embedded":
                    pytest.skip("ActiveMQ is the reference on its own store only")
                return stack.enter_context(ActiveMQ(folder, broker=REFERENCE_POLICIES))
            flags = ["--config", CONFIGURATION]
            if store != "embedded":
                flags += ["--store", databases.shared(store).create_database()]
            return stack.enter_context(MantouProcess(folder, *flags))

        yield on


@pytest.fixture
def store():
    """Parametrize this to test on a database."""
    return "embedded"


@pytest.fixture
def broker(shared_broker, store, reference):
    broker = shared_broker(store)
    if not broker.process.running:
        broker.start()
    process, seen = broker.process, len(broker.process.stderr)
    yield broker
    lines = process.stderr[seen:] + (broker.process.stderr if broker.process is not process else [])
    log = "\n".join(lines)
    print(log)
    assert reference or "Traceback" not in log, "The broker logged a traceback."


@pytest.fixture
def name():
    return f"test-{uuid.uuid4().hex[:12]}"


@pytest.fixture(scope="session")
def shared_runner():
    with contextlib.ExitStack() as stack:
        yield functools.cache(
            lambda client: stack.enter_context(contextlib.closing(Runner(client)))
        )


@pytest.fixture
def client():
    """Parametrize this to test another version of the Java client."""
    return "5.17"


@pytest.fixture
def java(shared_runner, client, broker, name):
    """Run a Java case, given as CLASS.METHOD, against `broker` and under `name`."""
    return functools.partial(shared_runner(client).run, broker=broker, name=name)


@pytest.fixture
def stomp_py(broker):
    """Connect stomp.py to `broker`."""
    clients = []

    def connect(**options):
        clients.append(StompClient(broker.stomp_port, **options))
        return clients[-1]

    yield connect
    for each in clients:
        each.close()
