"""Mixed load for a long time, with everything coming and going. Nothing may keep growing."""

import itertools
import random
import threading
import time
from collections import Counter
from statistics import median
from typing import NamedTuple

from mantou.core.model.address import queue, topic
from mantou.core.model.settings import KB, MB
from tests.faults import gauges
from tests.faults.connections import LATER, NEVER, PROTOCOLS, OpenWire, xid
from tests.support.process import wait_until
from tests.support.serve import MantouProcess

_SAMPLES = 120


class Sample(NamedTuple):
    resident_bytes: int
    descriptors: int
    data_bytes: int

    def __str__(self):
        return (
            f"{self.resident_bytes / MB:6.1f} MB resident  {self.descriptors:4.0f} descriptors  "
            f"{self.data_bytes / MB:6.1f} MB on disk"
        )


class Report(NamedTuple):
    quarters: list  # the median sample of each
    peak: Sample
    drained: Sample
    counts: Counter
    problems: list

    def __str__(self):
        rows = [(f"quarter {at}", sample) for at, sample in enumerate(self.quarters, 1)]
        rows += [("peak", self.peak), ("drained", self.drained)]
        counts = ", ".join(f"{count:,} {what}" for what, count in sorted(self.counts.items()))
        lines = [f"{label:<10}{sample}" for label, sample in rows]
        return "\n".join([*lines, counts, f"{len(self.problems)} problems", *self.problems[:20]])


class Visitor:
    """Each visit is a new connection, and leaves nothing behind that the broker has to keep."""

    def __init__(self, name, seed):
        self.name = name
        self.counts = Counter()
        self._random = random.Random(f"{seed} {name}")
        self._numbers = itertools.count()

    def visit(self, broker):
        errands = [self._work, self._broadcast, self._catch_up, self._ask, self._fail, self._wait]
        with self._random.choice(PROTOCOLS)(broker) as connection:
            connection.log_in(f"{self.name}-{next(self._numbers)}", heartbeat_ms=120_000)
            self._random.choice(errands)(connection)
            if self._random.random() < 0.5:
                connection.close()
        self.counts["connections"] += 1

    def _work(self, connection):
        address, xa = queue(f"work.{self.name}"), isinstance(connection, OpenWire)
        count = self._send(connection, address, persistent=self._random.random() < 0.7)
        connection.subscribe(address, prefetch=100)
        branch = [xid(f"{self.name} {next(self._numbers)}")] if xa else []
        transaction = connection.begin(*branch)
        self._consume(connection, count, transaction)
        if xa:
            connection.prepare(transaction)
        (connection.commit_prepared if xa else connection.commit)(transaction)
        # Left open, for the broker to roll back.
        connection.send(address, b"abandoned", transaction=connection.begin())
        self.counts["transactions"] += 2

    def _broadcast(self, connection):
        connection.subscribe(topic("news.>"), selector=f"sender = '{self.name}'")
        address = topic(f"news.{self._random.randrange(10)}")
        self._consume(connection, self._send(connection, address, persistent=False))

    def _catch_up(self, connection):
        """Others publish here too, so the subscription is deleted with a backlog."""
        address, name = topic("events"), f"subscription{next(self._numbers)}"
        options = {"name": name, "selector": f"sender = '{self.name}'", "prefetch": 100}
        connection.stop(connection.subscribe(address, **options))
        count = self._send(connection, address, persistent=self._random.random() < 0.7)
        consumer = connection.subscribe(address, **options)
        self._consume(connection, count // 2)
        connection.stop(consumer)
        connection.unsubscribe(name)
        self.counts["durable subscriptions"] += 1

    def _ask(self, connection):
        address = connection.create_temporary()
        connection.subscribe(address)
        self._consume(connection, self._send(connection, address, persistent=False) // 2)
        self.counts["temporary queues"] += 1

    def _fail(self, connection):
        address, mark = queue(f"failing.{self.name}"), {"sender": self.name}
        connection.subscribe(address)
        connection.send(address, b"rejected", mark)
        connection.reject(connection.receive())
        connection.send(address, b"expires", mark | {"expires": int(time.time() * 1000) - 1})
        connection.subscribe(queue("ActiveMQ.DLQ"), selector=f"sender = '{self.name}'")
        self._consume(connection, 2)
        self.counts["dead letters"] += 2

    def _wait(self, connection):
        address = queue(f"later.{self.name}")
        connection.subscribe(address)
        connection.send(address, b"scheduled", {"AMQ_SCHEDULED_DELAY": 20})
        self._consume(connection, 1)
        self.counts["scheduled messages"] += 1

    def _send(self, connection, address, *, persistent):
        count = self._random.choice([2, 20, 200])
        body = bytes(self._random.choice([100, KB, 20 * KB]))
        options = {"persistent": persistent, "answer": LATER}
        numbers = [
            connection.send(address, body, {"sender": self.name}, **options) for _ in range(count)
        ]
        for number in numbers:
            connection.wait(number)
        self.counts["messages"] += count
        return count

    def _consume(self, connection, count, transaction=None):
        for _ in range(count - 1):
            connection.ack(connection.receive(), transaction=transaction, answer=NEVER)
        connection.ack(connection.receive(), transaction=transaction)


class Hoarder:
    """Stays connected, lets a backlog swell for an absent subscriber, and then drains it."""

    _STEP = 10

    def __init__(self, backlog_bytes):
        self.counts = Counter()
        self._full = backlog_bytes // (50 * KB) // self._STEP * self._STEP
        self._backlog = 0
        self._connection = None

    def visit(self, broker):
        if self._connection is None:
            self._connection = OpenWire(broker).log_in("hoarder")
            self.drain()
        elif self._backlog == self._full:
            self.drain()
        for number in range(self._STEP):
            self._connection.send(topic("hoard"), bytes(50 * KB), persistent=number > 0)
        self._backlog += self._STEP
        self.counts["messages"] += self._STEP

    def drain(self):
        consumer = self._connection.subscribe(topic("hoard"), name="hoard", prefetch=50)
        for _ in range(self._backlog):
            self._connection.ack(self._connection.receive(), answer=NEVER)
        self._connection.stop(consumer)
        self.counts["backlogs drained"] += self._backlog > 0
        self._backlog = 0

    def leave(self):
        self.drain()
        self._connection.close()


def run(data, *, seconds, seed, backlog_bytes=50 * MB, pause_s=0.1):
    with MantouProcess(data) as broker:
        idle = _sample(broker)
        hoarder = Hoarder(backlog_bytes)
        actors = [hoarder, *(Visitor(f"visitor{number}", seed) for number in range(4))]
        over, problems, samples = threading.Event(), [], []

        def keep_visiting(actor):
            try:
                while not over.wait(pause_s):
                    actor.visit(broker)
            except Exception as error:
                problems.append(f"A client failed: {error!r}")

        threads = [threading.Thread(target=keep_visiting, args=[actor]) for actor in actors]
        for thread in threads:
            thread.start()
        try:
            for at in range(_SAMPLES):
                time.sleep(seconds / _SAMPLES)
                samples.append(_sample(broker))
                if at % 10 == 0:
                    gauges.metrics(broker)
        finally:
            over.set()
            for thread in threads:
                thread.join()
        hoarder.leave()
        problems += _leftovers(broker, idle)
        quarters = [samples[at : at + _SAMPLES // 4] for at in range(0, _SAMPLES, _SAMPLES // 4)]
        return Report(
            [Sample(*map(median, zip(*quarter, strict=True))) for quarter in quarters],
            Sample(*map(max, zip(*samples, strict=True))),
            _sample(broker),
            sum((actor.counts for actor in actors), Counter()),
            problems,
        )


def growth(report):
    """The first quarter fills caches, so the last is held against the second."""
    second, last = report.quarters[1], report.quarters[3]
    allowed = Sample(second.resident_bytes * 1.1, second.descriptors + 5, second.data_bytes * 2)
    return [
        f"{name} went on growing, from {before:,.0f} to {after:,.0f}."
        for name, before, after, most in zip(Sample._fields, second, last, allowed, strict=True)
        if after > most
    ]


def _sample(broker):
    readings = gauges.resident_bytes, gauges.descriptors, gauges.data_bytes
    return Sample(*(read(broker) for read in readings))


def _leftovers(broker, idle):
    def find():
        now, figures = _sample(broker), gauges.metrics(broker)
        held = (
            "connections",
            "consumers",
            "backlog_messages",
            "scheduled_messages",
            "memory_bytes",
        )
        left = [f"{name} is still {figures[name]:,.0f}." for name in held if figures[name]]
        if now.data_bytes > gauges.DRAINED_DATA_BYTES:
            left.append(f"The data folder still takes {now.data_bytes:,} bytes.")
        if now.descriptors > idle.descriptors + 3:  # the spill file, and our own request
            left.append(f"{now.descriptors} descriptors are open, up from {idle.descriptors}.")
        return left

    try:
        wait_until(lambda: not find(), "the broker to let go of everything")
    except AssertionError:
        return find()
    return [broker.log[-4_000:]] if "Traceback" in broker.log else []
