"""Make a small store of today's format that holds one of everything.

    python -m tests.faults.formats.generate

Run it once for each new format. The file of a released format never changes, and
test_stored_formats.py says what every one of them must give back.
"""

import gzip
import json
import sys
import tempfile
import zlib
from pathlib import Path

from mantou.core.address import queue, topic
from mantou.core.content import Long
from mantou.protocols.openwire import commands, ids
from mantou.protocols.openwire.primitives import encode_map
from mantou.store.schema import current_version
from tests.faults.connections import OpenWire, Stomp, xid
from tests.faults.gauges import fetch
from tests.support.serve import MantouProcess

FOLDER = Path(__file__).parent
CENTURY_MS = 100 * 365 * 86_400_000
YEAR_2200_MS = 7_258_118_400_000
FAILOVER_ID = "ID:failover"
LARGE = bytes(range(256)) * 200
RICH = {
    "cls": commands.TextMessage,
    "content": zlib.compress((6).to_bytes(4) + "馒头".encode()),
    "compressed": True,
    "marshalled_properties": encode_map({"count": Long(3), "ratio": 0.5, "tags": ["a", True]}),
    "correlation_id": "correlation",
    "type": "type",
    "reply_to": topic("replies"),
    "group_id": "group",
    "priority": 7,
    "timestamp": 1_000_000_000_000,
    "expiration": YEAR_2200_MS,
}


def failover_client(broker, *, again):
    connection = OpenWire(broker).negotiate()
    connection.id = ids.ConnectionId(FAILOVER_ID)
    connection.producer_id = ids.ProducerId(FAILOVER_ID, 1, 1)
    info = commands.ConnectionInfo(connection_id=connection.id, fault_tolerant=True)
    info.failover_reconnect = again
    connection.request(info)
    return connection


def _fill_queues(broker):
    with OpenWire(broker).log_in() as java, Stomp(broker).log_in() as stomp:
        for number in range(5):
            java.send(queue("orders"), b"order %d" % number)
        consumer = java.subscribe(queue("orders"), prefetch=3)
        first, _, third = (java.receive() for _ in range(3))
        java.request(commands.ConsumerControl(consumer_id=consumer, prefetch=0))
        java.ack(first)
        java.reject(third)
        java.stop(consumer)
        java.request(java.message(queue("kinds"), **RICH))
        java.send(queue("kinds"), LARGE)
        stomp.send(queue("kinds"), b"from STOMP", {"colour": "red"})
        stomp.send(queue("paused"), b"waits")
        fetch(broker, "/api/v1/queues/paused/pause", method="POST")
        java.request(commands.DestinationInfo(destination=queue("empty")))
        java.send(queue("later"), b"scheduled", {"AMQ_SCHEDULED_DELAY": Long(CENTURY_MS)})
    with failover_client(broker, again=False) as java:
        java.send(queue("once"), b"sent twice")


def _fill_topics(broker):
    with OpenWire(broker).log_in("客户") as java:
        java.stop(java.subscribe(topic("news.>"), name="wildcard"))
        java.stop(java.subscribe(topic("news.food"), name="picky", selector="number > 1"))
        consumer = java.subscribe(topic("news.food"), name="gaps")
        for number in range(4):
            java.send(topic("news.food"), b"news %d" % number, {"number": number})
        java.send(topic("news.tea"), b"retained", {"ActiveMQ.Retain": True})
        _, second, third, _ = (java.receive() for _ in range(4))
        java.ack(second)
        java.reject(third)
        java.stop(consumer)
        # A retried dead letter waits in the subscription's private queue.
        letters = json.loads(fetch(broker, "/api/v1/queues/ActiveMQ.DLQ/messages"))
        seq = letters["items"][-1]["seq"]
        fetch(broker, f"/api/v1/queues/ActiveMQ.DLQ/messages/{seq}/retry", method="POST")


def _prepare_branch(broker):
    with OpenWire(broker).log_in() as java:
        java.send(queue("inbox"), b"claimed")
        java.subscribe(queue("inbox"))
        branch = java.begin(xid("prepared"))
        java.ack(java.receive(), transaction=branch)
        java.send(queue("outbox"), b"held back", transaction=branch)
        java.prepare(branch)


def generate(target):
    with tempfile.TemporaryDirectory() as data, MantouProcess(data) as broker:
        for fill in _fill_queues, _fill_topics, _prepare_branch:
            fill(broker)
        assert broker.stop() == 0, broker.log
        target.write_bytes(gzip.compress((broker.data / "mantou.db").read_bytes(), mtime=0))


if __name__ == "__main__":
    path = FOLDER / f"{current_version()}.db.gz"
    if path.exists():
        sys.exit(f"{path} exists. Only if its format was never released, delete it and try again.")
    generate(path)
    print(f"Wrote {path}.")
