"""Loads under which a broker's costs must stay bounded. Each takes a Load and a size.

What a load does before `measuring` is its preparation, and counts towards no figure but memory.
"""

import contextlib
import json
import re
import sys
import threading
import time
import urllib.request
from collections import deque
from concurrent.futures import ThreadPoolExecutor

from benchmarks import machine
from benchmarks.stomp import Stomp, ack
from tests.support.cache import ROOT
from tests.support.process import Process

MB = 1024 * 1024
BODY = b"x" * 256
_PER_CONNECTION = 10_000
# A broker that grows beyond this is ended, before it takes the machine with it.
_MAX_RESIDENT_MB = 4_000


class Load:
    """The clients of one trial, and its figures."""

    def __init__(self, trial):
        self.trial = trial
        self.broker = trial.broker
        self.figures = {}
        self.is_restarting = False
        self._clients = []

    def connect(self, client_id=None, **options):
        self._clients.append(Stomp(self.broker.stomp_port, client_id, **options))
        return self._clients[-1]

    def http(self, path, body=None):
        data = None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": "application/json"}
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(urllib.request.Request(self.broker.http_url + path, data, headers)) as got:
            return got.read()

    def store_bytes(self):
        """It takes a restart, which ends every connection."""
        self.is_restarting = True
        try:
            return self.trial.bytes_at_rest()
        finally:
            self.is_restarting = False

    def commits(self):
        return int(re.search(rb"\nmantou_commit_\w+_count (\d+)", self.http("/metrics"))[1])

    @contextlib.contextmanager
    def measuring(self, units):
        pid = self.broker.pid
        command = [sys.executable, "-m", "benchmarks.prober", self.broker.stomp_port, pid]
        with Process(command, cwd=ROOT) as prober:
            prober.expect("probing", self.trial.timeout_s)
            cpu_s, written = machine.cpu_s(pid), machine.written_bytes(pid)
            yield
            self.figures |= {
                "cpu_us": (machine.cpu_s(pid) - cpu_s) * 1e6 / units,
                "written_bytes": (machine.written_bytes(pid) - written) / units,
            }
            prober.tell("end")
            self.figures |= json.loads(prober.expect(r"^\{.*", self.trial.timeout_s)[0])

    def close(self):
        for client in self._clients:
            client.socket.close()


def run(scenario, settings, trial, size):
    """Ending the broker is the time limit: every client that waits for it then fails."""
    if settings:
        trial.restart_with(settings)
    trial.broker.wait_for("ready")  # The HTTP port opens last.
    load, finished, verdicts = Load(trial), threading.Event(), []
    start_mb = machine.resident_mb(trial.broker.pid)

    def watch():
        deadline = time.monotonic() + trial.timeout_s
        while not finished.wait(0.1):
            if load.is_restarting or not trial.broker.process.running:
                continue
            if time.monotonic() > deadline:
                verdicts.append(f"No result within {trial.timeout_s} s.")
            elif machine.resident_mb(trial.broker.pid) > _MAX_RESIDENT_MB:
                verdicts.append(f"The broker took over {_MAX_RESIDENT_MB:,} MB.")
            if verdicts:
                trial.broker.kill()

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        scenario(load, size)
        return load.figures | {"peak_mb": trial.peak_mb, "grown_mb": trial.peak_mb - start_mb}
    except (AssertionError, OSError) as failure:
        raise AssertionError(verdicts[0] if verdicts else str(failure)) from failure
    finally:
        finished.set()
        watcher.join()
        load.close()


def _send(destination, headers=None, body=BODY):
    return "SEND", {"destination": destination, "persistent": "true", **(headers or {})}, body


def _subscribe(destination, number=0, headers=None, *, durable=False):
    name = {"activemq.subscriptionName": f"s{number}"} if durable else {}
    return "SUBSCRIBE", {"destination": destination, "id": number, **name, **(headers or {})}


def _window(prefetch):
    return {"ack": "client-individual", "activemq.prefetchSize": prefetch}


def _shares(count):
    """The numbers below `count`, in runs that one connection may hold."""
    return [range(count)[at : at + _PER_CONNECTION] for at in range(0, count, _PER_CONNECTION)]


def _make_queues(load, count):
    for share in _shares(count):
        client = load.connect()
        client.request_all(_subscribe(f"/queue/q.{n}", n) for n in share)
        client.disconnect()


def selectors(load, size, *, durable=False):
    """Bursts of messages, each of which one of `size` different selectors takes."""
    destination, burst, bursts = "/topic/t" if durable else "/queue/q", 500, 8
    consumer, producer = load.connect("consumer"), load.connect()
    consumer.request_all(
        _subscribe(destination, n, {"selector": f"k = '{n}'"}, durable=durable) for n in range(size)
    )
    with load.measuring(burst * bursts):
        for first in range(0, burst * bursts, burst):
            producer.request_all(
                _send(destination, {"k": (first + n) % size}) for n in range(burst)
            )
            consumer.take(burst)


def ack_window(load, size):
    """Confirmed acks of the newest messages, while `size` older ones are unacknowledged."""
    acks = 300
    subscriber, producer = load.connect("subscriber"), load.connect()
    subscriber.request(*_subscribe("/topic/t", 0, _window(size + acks + 1), durable=True))
    heads = []
    for share in _shares(size + acks + 1):
        producer.request_all(_send("/topic/t", body=b"x") for _ in share)
        heads += subscriber.take(len(share))
    subscriber.request(*ack(heads.pop()))
    time.sleep(2)  # for the store to finish with the sends
    with load.measuring(acks):
        for _ in range(acks):
            subscriber.request(*ack(heads.pop()))


def ack_stuck(load, size):
    """Confirmed acks, after one message that is never acknowledged and `size` that were."""
    acks = 300
    subscriber, producer = load.connect("subscriber"), load.connect()
    subscriber.request(*_subscribe("/topic/t", 0, _window(2 * _PER_CONNECTION), durable=True))
    producer.request(*_send("/topic/t"))
    subscriber.take(1)
    for share in _shares(size):
        producer.request_all(_send("/topic/t", body=b"x") for _ in share)
        subscriber.request_all(map(ack, subscriber.take(len(share))))
    producer.request_all([_send("/topic/t", body=b"x")] * acks)
    heads = subscriber.take(acks)
    time.sleep(2)  # for the store to finish with the sends
    with load.measuring(acks):
        for head in heads:
            subscriber.request(*ack(head))


def shared_ack(load, size):
    """Confirmed acks by `size` members that hold 1,000 messages each, with the oldest stuck."""
    acks, prefetch = 900, 1_000
    members = [load.connect() for _ in range(size)]
    for member in members:
        member.request(*_subscribe("/queue/Mantou.Shared.s.t", 0, _window(prefetch)))
    producer, held = load.connect(), [deque() for _ in members]
    for _ in range(10):  # in parts, so that no member's socket fills
        producer.request_all([_send("/topic/t", body=b"x")] * (size * prefetch // 10))
        for member, heads in zip(members, held, strict=True):
            heads += member.take(prefetch // 10)
    held[0].popleft()
    time.sleep(2)  # for the store to finish with the sends
    with load.measuring(acks):
        for n in range(acks):
            members[n % size].request(*ack(held[n % size].popleft()))


def shared_groups(load, size):
    """Confirmed publishes to a topic with `size` shared subscriptions, whose members are away."""
    publishes = 2_000
    for share in _shares(size):
        client = load.connect()
        client.request_all(_subscribe(f"/queue/Mantou.Shared.g{n}.t", n) for n in share)
        client.disconnect()
    before = load.store_bytes()
    producer = load.connect()
    with load.measuring(publishes):
        for _ in range(publishes):
            producer.request(*_send("/topic/t"))
    load.figures["stored_bytes"] = (load.store_bytes() - before) / publishes
    member = load.connect()
    member.request(*_subscribe(f"/queue/Mantou.Shared.g{size - 1}.t"))
    member.take(publishes)


def wildcard_ack(load, size):
    """A consumer with a prefetch of one covers `size` queues, of which one has messages."""
    acks = 2_000
    _make_queues(load, size)
    load.connect().request_all([_send("/queue/q.0", {"persistent": "false"})] * (acks + 1))
    consumer = load.connect()
    consumer.request(*_subscribe("/queue/q.>", 0, _window(1)))
    (head,) = consumer.take(1)
    with load.measuring(acks):
        for _ in range(acks):
            consumer.post(*ack(head))
            (head,) = consumer.take(1)


def leaving(load, size):
    clients = [(load.connect(), share) for share in _shares(size)]
    for client, share in clients:
        client.request_all(_subscribe("/queue/q", n) for n in share)
    with load.measuring(size):
        for client, share in clients:
            client.request_all(("UNSUBSCRIBE", {"id": n}) for n in share)


def schedules(load, size):
    """Non-persistent schedules fire one by one, while `size` others wait for their time."""
    firings, client = 500, load.connect()
    later = {"persistent": "false", "AMQ_SCHEDULED_DELAY": 10**7}
    client.request_all([_send("/queue/later", later, b"")] * size)
    client.request(*_subscribe("/queue/q"))
    with load.measuring(firings):
        for _ in range(firings):
            client.request(*_send("/queue/q", later | {"AMQ_SCHEDULED_DELAY": 1}))
            client.take(1)


def catch_up_topics(load, size):
    """A wildcard subscriber returns to 10,000 messages or more, spread over `size` topics."""
    hundreds = max(100, size // 100)
    subscribe = _subscribe("/topic/t.>", 0, {"ack": "client"}, durable=True)
    subscriber = load.connect("subscriber")
    subscriber.request(*subscribe)
    subscriber.disconnect()
    load.connect().request_all(_send(f"/topic/t.{n % size}") for n in range(100 * hundreds))
    before = load.commits()
    with load.measuring(100 * hundreds):
        subscriber = load.connect("subscriber")
        subscriber.post(*subscribe)
        for _ in range(hundreds):
            subscriber.post(*ack(subscriber.take(100)[-1]))
        subscriber.disconnect()
    load.figures["commits"] = float(load.commits() - before)


def idle_topics(load, size):
    """Each topic gets one message, which nobody waits for. `max_destinations` is the default."""
    with load.measuring(size):
        load.connect().request_all(_send(f"/topic/t.{n}") for n in range(size))


def large_readers(load, size):
    """`size` durable subscribers return to one message of 10 MB, and are slow to read it."""
    subscribe = _subscribe("/topic/t", 0, {"ack": "client"}, durable=True)
    for n in range(size):
        subscriber = load.connect(f"c{n}")
        subscriber.request(*subscribe)
        subscriber.disconnect()
    load.connect().request(*_send("/topic/t", {"content-length": 10 * MB}, b"x" * 10 * MB))
    _read_slowly(load, [subscribe] * size)


def large_messages(load, size):
    """`size` consumers each find a different message of 10 MB, and are slow to read it."""
    producer = load.connect()
    for n in range(size):
        producer.request(*_send(f"/queue/q.{n}", {"content-length": 10 * MB}, b"x" * 10 * MB))
    _read_slowly(load, [_subscribe(f"/queue/q.{n}", 0, {"ack": "client"}) for n in range(size)])


def _read_slowly(load, subscribes):
    with load.measuring(len(subscribes)), ThreadPoolExecutor(len(subscribes)) as pool:
        readers = [load.connect(f"c{n}", receive_buffer=64 * 1024) for n in range(len(subscribes))]
        for reader, subscribe in zip(readers, subscribes, strict=True):
            reader.post(*subscribe)
            time.sleep(0.02)
        time.sleep(3)
        # All at once, since the broker may serve them in any order.
        list(pool.map(lambda each: _discard(each, 10 * MB), readers))


def compressed(load, size):
    """Messages that expand to 4 MB wait for an absent subscriber, after one on STOMP read them."""
    absent, reader = load.connect("absent"), load.connect()
    absent.request(*_subscribe("/topic/growth", durable=True))
    absent.disconnect()
    reader.request(*_subscribe("/topic/growth"))
    with load.measuring(size), ThreadPoolExecutor(1) as pool:
        reading = pool.submit(_discard, reader, size * 4 * MB)
        load.trial.step("compressed", size)
        reading.result()


def _discard(client, count_bytes):
    while count_bytes > 0:
        data = client.socket.recv(64 * 1024)
        assert data, "The broker closed the connection."
        count_bytes -= len(data)


def transaction(load, size):
    """One transaction of `size` MB, in messages of 100 KB."""
    client, inside = load.connect(), {"transaction": "t"}
    with load.measuring(size):
        client.request("BEGIN", inside)
        for _ in range(size):
            client.request_all([_send("/queue/q", inside, b"x" * (MB // 10))] * 10)
        client.request("COMMIT", inside)
    assert json.loads(load.http("/api/v1/queues/q"))["pending"] == 10 * size


def busy_queues(load, size):
    """Messages go round `size` queues that each have a consumer, in bursts of 100."""
    producer, consumers = load.connect(), [load.connect() for _ in _shares(size)]
    for consumer, share in zip(consumers, _shares(size), strict=True):
        consumer.request_all(_subscribe(f"/queue/q.{n}", n) for n in share)

    def go_round(messages):
        for first in range(0, messages, 100):
            numbers = [n % size for n in range(first, first + 100)]
            producer.request_all(_send(f"/queue/q.{n}") for n in numbers)
            for n in numbers:
                consumers[n // _PER_CONNECTION].take(1)

    go_round(size)  # A queue's first message makes its log.
    messages = -(-max(size, 30_000) // 100) * 100
    with load.measuring(messages):
        go_round(messages)


def purge(load, size):
    """A selector takes every other one of `size` messages."""
    load.connect().request_all(_send("/queue/q", {"k": n % 2}) for n in range(size))
    with load.measuring(size):
        purged = json.loads(load.http("/api/v1/queues/q/purge", {"selector": "k = '1'"}))
    assert purged["messages"] == size // 2, purged


def metrics(load, size):
    scrapes = 3
    _make_queues(load, size)
    with load.measuring(scrapes * size):
        counts = [
            load.http("/metrics").count(b'\nmantou_queue_pending_messages{queue="q.')
            for _ in range(scrapes)
        ]
    assert counts == [size] * scrapes, counts
