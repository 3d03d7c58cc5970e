"""The event loop never waits for a disk."""

import itertools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from mantou.core.model.address import queue, topic
from tests.faults.connections import NEVER, OpenWire, Stomp
from tests.faults.gauges import fetch
from tests.support.disk import FailingDisk
from tests.support.process import wait_until

JAVA_HEARTBEAT_MS = 30_000
PAGES = ["index", "queues", "topics", "subscribers", "connections", "scheduled", "send"]
_REPORT_FILES_OPENED_BY_THE_LOOP = """
import asyncio, os, sys
from mantou.cli import main
from mantou.server.listener import Ports

def report(event, arguments):
    if event in ("open", "os.listdir", "os.scandir") and asyncio._get_running_loop():
        os.write(2, f"The loop used {arguments[0]}\\n".encode())

async def open_port(ports, listener, open_port=Ports.open):
    sys.addaudithook(report)
    return await open_port(ports, listener)

Ports.open = open_port
main()
"""
_STOP_WITHOUT_PATIENCE = """
from mantou.cli import main
from mantou.server import node
node._FLUSH_S = node._RELEASE_S = 0.1
main()
"""


@pytest.fixture
def disk(tmp_path):
    return FailingDisk(tmp_path)


def test_all_that_needs_no_disk_goes_on_when_a_sync_hangs_amid_brisk_sends(serve, connect, disk):
    broker = serve(env=disk.variables)
    producer = connect(OpenWire, broker, heartbeat_ms=JAVA_HEARTBEAT_MS)
    confirmed, enough = [], threading.Event()

    def produce():
        for number in itertools.takewhile(lambda _: not enough.is_set(), itertools.count()):
            producer.send(queue("orders"), b"%d" % number)
            confirmed.append(b"%d" % number)

    with ThreadPoolExecutor() as pool:
        producing = pool.submit(produce)
        try:
            wait_until(lambda: len(confirmed) > 500, "a brisk run")
            disk.hang()
            for protocol, kind in itertools.product((OpenWire, Stomp), (queue, topic)):
                address = kind(f"ticks.{protocol.protocol}")
                listener, ticker = connect(protocol, broker), connect(protocol, broker)
                listener.subscribe(address)
                for _ in range(20):
                    ticker.send(address, b"tick", persistent=False)
                    listener.ack(tick := listener.receive(), answer=NEVER)
                    assert tick.body == b"tick"
            assert '"alive"' in fetch(broker, "/healthz")
            assert "mantou_ready" in fetch(broker, "/metrics")
            for page in PAGES:
                assert "<html" in fetch(broker, f"/admin/{page}.jsp")
            held_up = len(confirmed)
        finally:
            enough.set()
            disk.recover()
        producing.result()

    assert len(confirmed) == held_up + 1
    consumer = connect(OpenWire, broker.crash_and_restart())
    consumer.subscribe(queue("orders"), prefetch=len(confirmed))
    assert [consumer.receive().body for _ in confirmed] == confirmed


def test_a_stop_ends_although_the_disk_hangs(serve, connect, disk):
    broker = serve(env=disk.variables, command=[sys.executable, "-c", _STOP_WITHOUT_PATIENCE])
    producer = connect(OpenWire, broker)
    producer.send(queue("orders"), b"confirmed")
    with ThreadPoolExecutor() as pool:
        hanging = pool.submit(disk.hang)
        for _ in iter(hanging.done, True):
            producer.send(queue("others"), b"held up", answer=NEVER)
    assert broker.stop() == 0
    assert "left as after a crash" in broker.log

    disk.recover()
    consumer = connect(OpenWire, broker.start())
    consumer.subscribe(queue("orders"))
    assert consumer.receive().body == b"confirmed"


def test_the_loop_of_a_serving_broker_opens_no_file(serve, connect):
    broker = serve(command=[sys.executable, "-c", _REPORT_FILES_OPENED_BY_THE_LOOP])
    for protocol in (OpenWire, Stomp):
        client = connect(protocol, broker, protocol.protocol)
        client.subscribe(topic("馒头🥟"), name="sync", selector="kind LIKE '%b_n%'")
        client.send(topic("馒头🥟"), b"bun", {"kind": "a bun"})
        client.reject(client.receive())
        client.send(queue("later"), b"bun", {"AMQ_SCHEDULED_CRON": "0 0 1 1 *"})
    for path in [*(f"/admin/{page}.jsp" for page in PAGES), "/admin/static/logo.svg", "/metrics"]:
        fetch(broker, path)
    fetch(broker, "/admin/browse.jsp?JMSDestination=ActiveMQ.DLQ")
    fetch(broker, "/api/v1/status")
    assert broker.stop() == 0
    assert [line for line in broker.process.stderr if line.startswith("The loop used")] == []
