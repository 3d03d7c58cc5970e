"""Record today's format: its SQL, and small stores that hold one of everything.

    python -m tests.faults.formats.generate

Run it once for each new format. The files of a released format never change, and
test_stored_formats.py says what every one of them must give back.
"""

import gzip
import json
import sys
import tarfile
import tempfile
import time
import zlib
from contextlib import closing, nullcontext
from pathlib import Path

import mantou
from mantou.core.model.address import queue, topic
from mantou.core.model.content import Long
from mantou.store.database.election import FENCE
from mantou.store.database.lease import LEASE
from mantou.store.embedded import commitlog, inspection, manifest, snapshots
from mantou.store.embedded.committer import FOLDED, read_folded
from mantou.store.mysql.driver import MysqlDriver
from mantou.store.postgres.driver import PostgresDriver
from mantou.store.sql import schema
from mantou.store.sqlite.connection import DIALECT
from mantou.wire.openwire import commands, ids
from mantou.wire.openwire.primitives import encode_map
from tests.admin.web import Web
from tests.client.steps import take
from tests.faults.connections import OpenWire, Stomp, xid
from tests.faults.gauges import fetch, metrics
from tests.store import amqp_state, mqtt_state
from tests.support.process import wait_until
from tests.support.serve import MantouProcess

FOLDER = Path(__file__).parent
# Each with the tables that it makes outside the steps.
DIALECTS = {
    "sqlite": (DIALECT, [FOLDED]),
    "postgresql": (PostgresDriver.dialect, [LEASE, FENCE]),
    "mysql": (MysqlDriver.dialect, [LEASE, FENCE]),
}
CENTURY_MS = 100 * 365 * 86_400_000
YEAR_2200_MS = 7_258_118_400_000
FAILOVER_ID = "ID:failover"
BILLING = queue("Mantou.Shared.billing.sales.>")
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
RICH_HEADERS = {
    "amq-msg-type": "text",
    "correlation-id": "a:b",
    "type": "App\\Order",
    "reply-to": "/topic/replies",
    "JMSXGroupID": "group",
    "JMSXGroupSeq": "2",
    "priority": "7",
    "expires": str(YEAR_2200_MS),
    "two\nlines": "🥟",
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


def _fill_by_stomp(broker):
    with Stomp(broker).log_in() as stomp:
        stomp.send(queue("stomp"), b"\0\xff")
        stomp.send(queue("stomp"), "馒头".encode(), RICH_HEADERS)
        stomp.send(topic("stomp"), b"retained", {"ActiveMQ.Retain": "true"})


def _fill_topics(broker):
    with OpenWire(broker).log_in("客户") as java:
        java.stop(java.subscribe(topic("news.>"), name="wildcard"))
        java.stop(java.subscribe(topic("news.food"), name="picky", selector="number > 1"))
        consumer = java.subscribe(topic("news.food"), name="gaps")
        for number in range(4):
            java.send(topic("news.food"), b"news %d" % number, {"number": number})
        _, second, third, _ = (java.receive() for _ in range(4))
        java.ack(second)
        java.reject(third)
        java.stop(consumer)
        # A retried dead letter waits in the subscription's private queue.
        letters = json.loads(fetch(broker, "/api/v1/queues/ActiveMQ.DLQ/messages"))
        seq = letters["items"][-1]["seq"]
        fetch(broker, f"/api/v1/queues/ActiveMQ.DLQ/messages/{seq}/retry", method="POST")


def _fill_shared(broker):
    """A shared one with a held message, an unshared namesake, and one that was converted."""
    with OpenWire(broker).log_in("shop") as java:
        java.stop(java.subscribe(BILLING, selector="number > 0"))
        for name in "billing", "old":
            java.stop(java.subscribe(topic("sales.eu"), name=name))
        for number in range(4):
            java.send(topic("sales.eu"), b"sale %d" % number, {"number": number})
    Web(broker.http_url).api("POST", "/subscriptions/shop/old/share", name="converted")
    with mantou.connect(broker.url) as python:
        member = python.queue(BILLING.name).subscribe(selector="number > 0")
        take(member).nack(delay=CENTURY_MS // 1000)


def _make_promises(broker):
    with failover_client(broker, again=False) as java:
        java.send(queue("once"), b"sent twice")
    with OpenWire(broker).log_in() as java:
        java.send(topic("news.tea"), b"retained", {"ActiveMQ.Retain": True})
        java.subscribe(queue("inbox"))
        java.send(queue("inbox"), b"claimed")
        branch = java.begin(xid("prepared"))
        java.ack(java.receive(), transaction=branch)
        java.send(queue("outbox"), b"held back", transaction=branch)
        java.prepare(branch)


def _work_until_the_kill(broker):
    """After the fold, nothing here reads from the store, which would fold the log again."""
    with OpenWire(broker).log_in("late") as java:
        java.send(queue("late"), b"acknowledged late")
        consumer = java.subscribe(queue("late"))
        delivery = java.receive()
        wait_until(lambda: not pending_changes(broker.data), "the commit log to be folded")
        java.ack(delivery)
        java.stop(consumer)
        java.send(queue("late"), b"sent late")
        java.stop(java.subscribe(topic("late"), name="late"))
        java.send(topic("late"), b"published late")
        _make_promises(broker)
        broker.kill()


def _leave_gaps(broker):
    """Of two expired messages one is cut out, and one is hidden since a consumer has it."""
    with OpenWire(broker).log_in("gaps") as java:
        java.stop(java.subscribe(queue("Consumer.a.VirtualTopic.>")))
        java.send(topic("VirtualTopic.x"), b"virtual")
        java.stop(java.subscribe(topic("brief"), name="away"))
        java.subscribe(topic("brief"), name="busy", prefetch=2)
        java.send(topic("brief"), b"lasts")
        for body in b"hidden", b"cut out":
            java.send(topic("brief"), body, {"expires": time.time_ns() // 1_000_000 + 1_000})
        letters = 'queue_pending_messages{queue="ActiveMQ.DLQ"}'
        wait_until(lambda: metrics(broker).get(letters) == 2, "both to expire")
        broker.kill()


def pending_changes(data):
    """What only the commit log holds."""
    path = data / snapshots.FILE_NAME
    with closing(snapshots.open_read_only(path)) as connection:
        salt, version = read_folded(connection).salt, inspection.read_version(connection, path)
    entries = commitlog.scan(inspection.commit_log_of(path).read_bytes(), version, salt)
    return [change for entry in entries for change in entry.changes]


_FILLS = amqp_state.fill, _fill_queues, _fill_by_stomp, _fill_topics, _fill_shared


def stopped(target):
    with tempfile.TemporaryDirectory() as data, MantouProcess(data, mqtt=True, amqp=True) as broker:
        with mqtt_state.fill(broker):
            for fill in *_FILLS, _make_promises:
                fill(broker)
            assert broker.stop() == 0, broker.log
        target.write_bytes(gzip.compress((broker.data / "mantou.db").read_bytes(), mtime=0))


def killed(
    target,
    fills=(*_FILLS, _work_until_the_kill),
    *,
    mqtt=True,
    amqp=True,
    **options,
):
    with (
        tempfile.TemporaryDirectory() as data,
        MantouProcess(data, mqtt=mqtt, amqp=amqp, **options) as broker,
    ):
        with mqtt_state.fill(broker) if mqtt else nullcontext():
            for fill in fills:
                fill(broker)
        with tarfile.open(target, "w:gz") as archive:
            for file in sorted(broker.data.glob("mantou.db*")):
                archive.add(file, file.name)


def with_gaps(target):
    killed(target, [_leave_gaps], mqtt=False, amqp=False)


def sql(version, database):
    dialect, others = DIALECTS[database]
    if database == "sqlite" and version >= 3:
        others = [*others, manifest.MANIFEST]
    statements = [*schema.FORMATS[version - 1].step(dialect), *map(dialect.create, others)]
    return "".join(f"{statement.strip()};\n" for statement in statements)


if __name__ == "__main__":
    version = schema.current_version()
    if made := sorted(file.name for file in FOLDER.glob(f"{version}.*")):
        sys.exit(f"{', '.join(made)} exist. Delete them only if their format was never released.")
    stopped(FOLDER / f"{version}.db.gz")
    killed(FOLDER / f"{version}.killed.tar.gz")
    with_gaps(FOLDER / f"{version}.gaps.tar.gz")
    for database in DIALECTS:
        (FOLDER / f"{version}.{database}.sql").write_text(sql(version, database))
    print(f"Wrote {FOLDER}/{version}.*")
