"""Mantou's Python clients beside stomp.py, on the same broker.

    uv run --dev python -m benchmarks.python_clients

Every message is persistent. A send's clock stops at the broker's confirmation, and a receive's at
the confirmed close that follows the last acknowledgement. The clients take turns, and each turn
checks that what was sent is what arrived.
"""

import asyncio
import itertools
import socket
import statistics
import threading
import time
from collections import defaultdict
from contextlib import ExitStack

import click
import stomp

import mantou
import mantou.aio
from benchmarks import machine
from benchmarks.brokers import BROKERS, TITLES, start_timed
from benchmarks.trial import scratch_folder

BODY_BYTES = 256
PREFETCH = 1_000  # for stomp.py. Ours start small, and grow to this by themselves.
SLICE = 50
PATIENCE_S = 240
# An idle client's event loop is not running. stomp.py sends no heartbeats either.
NO_HEARTBEATS = "?wireFormat.maxInactivityDuration=0"
ONE_BY_ONE, BATCH, RECEIVE = "Send, each confirmed", "Send as a batch", "Receive and acknowledge"
# The least that our rate may be, over stomp.py's in the row named.
TARGETS = {ONE_BY_ONE: (1, ONE_BY_ONE), BATCH: (5, ONE_BY_ONE), RECEIVE: (1, RECEIVE)}


class Blocking:
    title = "`mantou`"

    def __init__(self, broker, queue):
        self._connection = mantou.connect(broker.url + NO_HEARTBEATS, timeout=PATIENCE_S)
        self._queue = self._connection.queue(queue)

    def send_each(self, bodies):
        for body in bodies:
            self._queue.send(body)

    def send_batch(self, bodies):
        self._queue.send_many(bodies)

    def receive_and_close(self, count):
        bodies = []
        with self._connection:
            messages = self._queue.subscribe().messages(PATIENCE_S)
            for message in itertools.islice(messages, count):
                bodies.append(message.body)
                message.ack()
        return bodies


class Asyncio:
    title = "`mantou.aio`"

    def __init__(self, broker, queue):
        async def connect():
            return await mantou.aio.connect(broker.url + NO_HEARTBEATS, timeout=PATIENCE_S)

        self._runner = asyncio.Runner()
        self._connection = self._runner.run(connect())
        self._queue = self._connection.queue(queue)

    def send_each(self, bodies):
        async def send():
            for body in bodies:
                await self._queue.send(body)

        self._runner.run(send())

    def send_batch(self, bodies):
        self._runner.run(self._queue.send_many(bodies))

    def receive_and_close(self, count):
        async def receive():
            bodies = []
            async with self._connection:
                subscription = await self._queue.subscribe()
                while len(bodies) < count:
                    message = await subscription.receive(PATIENCE_S)
                    bodies.append(message.body)
                    await message.ack()
            return bodies

        with self._runner:
            return self._runner.run(receive())


class StompPy(stomp.ConnectionListener):
    """Used as well as it can be: no Nagle delay, and acks straight from its receiving thread."""

    title = "stomp.py"

    def __init__(self, broker, queue):
        self._destination = f"/queue/{queue}"
        self._receipts = itertools.count()
        self._awaited = None
        self._done = threading.Lock()
        self._done.acquire()
        self._bodies = []
        self._count = 0
        address = ("127.0.0.1", broker.stomp_port)
        self._connection = stomp.Connection12([address], auto_content_length=False)
        self._connection.set_listener("benchmark", self)
        self._connection.connect(wait=True)
        self._connection.transport.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def on_receipt(self, frame):
        if frame.headers["receipt-id"] == self._awaited:
            self._done.release()

    def on_message(self, frame):
        self._bodies.append(frame.body)
        self._connection.ack(frame.headers["ack"])
        if len(self._bodies) == self._count:
            self._done.release()

    def send_each(self, bodies):
        for body in bodies:
            self.send_batch([body])

    def send_batch(self, bodies):
        """stomp.py has no such call. This is what a user would write by hand."""
        receipts = [str(next(self._receipts)) for _ in bodies]
        self._awaited = receipts[-1]
        for body, receipt in zip(bodies, receipts, strict=True):
            self._connection.send(self._destination, body, persistent="true", receipt=receipt)
        self._wait()

    def receive_and_close(self, count):
        self._count = count
        prefetch = {"activemq.prefetchSize": PREFETCH}
        self._connection.subscribe(self._destination, "1", "client-individual", prefetch)
        self._wait()
        self._awaited = "goodbye"
        self._connection.disconnect(receipt=self._awaited)
        self._wait()
        return self._bodies

    def _wait(self):
        assert self._done.acquire(timeout=PATIENCE_S), "stomp.py heard nothing."


CLIENTS = (StompPy, Blocking, Asyncio)


def one_round(broker, number, singles, batched):
    """Return the messages a second, by row and client."""
    bodies = [str(index).ljust(BODY_BYTES, ".") for index in range(singles + batched)]
    first = number % len(CLIENTS)
    clients = [
        kind(broker, f"{kind.__name__}.{number}") for kind in CLIENTS[first:] + CLIENTS[:first]
    ]
    spent = defaultdict(float)

    def timed(row, step, argument):
        start = time.perf_counter()
        result = step(argument)
        spent[row, type(step.__self__)] += time.perf_counter() - start
        return result

    # A disk's speed drifts by more than the clients differ, so these turns are short.
    for start in range(0, singles, SLICE):
        for client in clients:
            timed(ONE_BY_ONE, client.send_each, bodies[start : min(start + SLICE, singles)])
    for client in clients:
        timed(BATCH, client.send_batch, bodies[singles:])
        received = timed(RECEIVE, client.receive_and_close, len(bodies))
        assert received == bodies, f"{client.title} did not receive what it sent."
    counts = {ONE_BY_ONE: singles, BATCH: batched, RECEIVE: len(bodies)}
    return {(row, kind): counts[row] / seconds for (row, kind), seconds in spent.items()}


def measure(broker, rounds, singles, batched):
    one_round(broker, 0, singles, batched)  # to warm the broker up
    results = [one_round(broker, number + 1, singles, batched) for number in range(rounds)]
    return {key: [result[key] for result in results] for key in results[0]}


def table(rates):
    lines = [
        f"| Messages a second | {' | '.join(kind.title for kind in CLIENTS)} | Target |",
        "|---|" + "--:|" * len(CLIENTS) + "---|",
    ]
    for row, (least, baseline_row) in TARGETS.items():
        baseline = statistics.median(rates[baseline_row, StompPy])
        cells = [_cell(rates[row, kind]) for kind in CLIENTS]
        ratios = [statistics.median(rates[row, kind]) / baseline for kind in CLIENTS[1:]]
        against = "stomp.py" if baseline_row == row else "stomp.py's confirmed sends"
        reached = " and ".join(f"{ratio:.2f}×" for ratio in ratios)
        verdict = "met" if min(ratios) >= least else "missed"
        lines.append(f"| {row} | {' | '.join(cells)} | {least}× {against}: {verdict}, {reached} |")
    return "\n".join(lines)


def _cell(rates):
    return f"{statistics.median(rates):,.0f} ({min(rates):,.0f} to {max(rates):,.0f})"


@click.command(help=__doc__.splitlines()[0])
@click.option(
    "-b",
    "--broker",
    "names",
    type=click.Choice(["mantou", "activemq-5", "activemq-6"]),
    multiple=True,
    default=["mantou"],
    show_default=True,
)
@click.option("-r", "--rounds", type=click.IntRange(min=1), default=9, show_default=True)
@click.option("--singles", type=click.IntRange(min=1), default=1_000, show_default=True)
@click.option("--batched", type=click.IntRange(min=1), default=10_000, show_default=True)
def main(names, rounds, singles, batched):
    print(
        f"Median (and range) of {rounds} rounds of {singles:,} single and {batched:,} batched "
        f"persistent messages of {BODY_BYTES} bytes, on {machine.describe()}."
    )
    for name in names:
        with scratch_folder() as folder, ExitStack() as stack:
            sync_ms = machine.bare_sync_ms(folder)
            broker = BROKERS[name](folder / "broker", stack)
            stack.callback(broker.close)
            start_timed(broker)
            rates = measure(broker, rounds, singles, batched)
        print(f"\nOn {TITLES[name]}, where a bare sync takes {sync_ms:.2f} ms:\n\n{table(rates)}")


if __name__ == "__main__":
    main()
