"""A real core and a real store, with no sockets, and with time and the disk under a test's hand."""

import asyncio
import heapq
import itertools
from dataclasses import dataclass, replace
from random import Random

from mantou.core.broker import Broker
from mantou.core.delivery.consumer import UNKNOWN
from mantou.core.delivery.spec import ConsumerSpec
from mantou.core.model.content import Body, BodyKind, Content
from mantou.core.model.errors import StoreError, StoreFull
from mantou.core.model.settings import BrokerSettings
from mantou.core.operations.bulk import Bulk
from mantou.store.local import ThrowawayStore
from mantou.store.sql.queries import Query
from mantou.store.sql.schema import MESSAGES
from mantou.wire.encodings import Encodings
from mantou.wire.stomp.body import StompBody

START_MS = 1_800_000_000_000
_MAX_TURNS = 100_000


def numbered(count):
    return [f"m{number}" for number in range(count)]


@dataclass
class FakeTimer:
    callback: object

    def cancel(self):
        self.callback = None


class FakeClock:
    def __init__(self):
        self.elapsed_ms = 0
        self.wall_offset_ms = START_MS
        self._timers = []
        self._numbers = itertools.count()

    def now_ms(self):
        return self.elapsed_ms + self.wall_offset_ms

    def monotonic_ms(self):
        return self.elapsed_ms

    def call_later(self, delay_ms, callback):
        timer = FakeTimer(callback)
        heapq.heappush(self._timers, (self.elapsed_ms + delay_ms, next(self._numbers), timer))
        return timer

    def fire_next(self, until_ms):
        """Move to the next timer and fire it. If none is due by then, move there and say False."""
        if not self._timers or self._timers[0][0] > until_ms:
            self.elapsed_ms = until_ms
            return False
        due_ms, _, timer = heapq.heappop(self._timers)
        self.elapsed_ms = max(self.elapsed_ms, due_ms)
        if timer.callback is not None:
            timer.callback()
        return True

    def drop_timers(self):
        self._timers.clear()


class MoodyStore(ThrowawayStore):
    """The memory store, which on request is slow, stalls or fails."""

    def __init__(self):
        super().__init__()
        self.slowness = 0  # turns of the event loop, before and after each call
        self.refuses = lambda batch: False
        self.error = StoreError
        self.reads_fail = False
        self.is_stalled = False
        self.batches = 0
        self.reads = self.rows_read = 0
        self._gate = None

    @property
    def healthy(self):
        return super().healthy and not self.reads_fail

    def stall(self):
        """No commit ends until `resume`."""
        self._gate = asyncio.Event()

    def resume(self):
        gate, self._gate, self.is_stalled = self._gate, None, False
        if gate is not None:
            gate.set()

    def fill_disk(self):
        """Refuse whatever adds a message, other than by a move, as the real stores do."""
        self.refuses = lambda batch: bool(batch.spilled) or not batch.only_moves
        self.error = StoreFull

    def break_down(self):
        self.refuses = lambda batch: True

    def refuse_next(self, count):
        verdicts = iter([True] * count)
        self.refuses = lambda batch: next(verdicts, False)

    def mend(self):
        self.error = StoreError
        self.refuses = lambda batch: False
        self.reads_fail = False

    def stored_rows(self):
        return self._connection.run(_count_rows())

    async def commit(self, batch):
        await turns(self.slowness)
        if self._gate is not None:
            self.is_stalled = True
            await self._gate.wait()
        if self.refuses(batch):
            self._failed = True
            raise self.error("The disk is full.")
        await super().commit(batch)
        self.batches += 1
        await turns(self.slowness)

    async def _select(self, *arguments):
        await turns(self.slowness)
        if self.reads_fail:
            raise StoreError("The disk cannot be read.")
        rows = await super()._select(*arguments)
        self.reads += 1
        self.rows_read += len(rows)
        await turns(self.slowness)
        return rows


def _count_rows():
    rows = yield Query(f"SELECT COUNT(*) FROM {MESSAGES.name}")
    return rows[0][0]


async def turns(count):
    for _ in range(count):
        await asyncio.sleep(0)


class Answer:
    """A `Done` that remembers what it was told, and insists on being told once."""

    def __init__(self, then=None):
        self.given = False
        self.error = None
        self._then = then

    def __call__(self, error):
        assert not self.given, "answered twice"
        self.given, self.error = True, error
        if self._then is not None:
            self._then(error)

    @property
    def confirmed(self):
        return self.given and self.error is None

    def check(self):
        assert self.given, "no answer came"
        if self.error is not None:
            raise self.error


@dataclass
class Delivery:
    tag: int
    content: Content
    redeliveries: int
    message: object

    @property
    def text(self):
        return self.content.body.read()


class Receiver:
    """A consumer, and the sink that notes what it is given."""

    def __init__(self, harness):
        self.consumer = None
        self.deliveries = []
        self.ends = 0
        self.on_delivery = None
        self._harness = harness

    def deliver(self, message, redeliveries):
        content = message.content
        delivery = Delivery(message.seq, content, content.redeliveries + redeliveries, message)
        self.deliveries.append(delivery)
        if self.on_delivery is not None:
            self.on_delivery(delivery)

    def end(self):
        self.ends += 1

    def take(self):
        """What has arrived since the last call."""
        taken, self.deliveries = self.deliveries, []
        return taken

    def texts(self):
        return [delivery.text for delivery in self.take()]

    def counts(self):
        """By text, how often each message that has arrived was delivered before."""
        return {delivery.text: delivery.redeliveries for delivery in self.take()}

    async def ack(self, *deliveries, transaction=None):
        self.consumer.acknowledge([delivery.tag for delivery in deliveries], transaction)
        await self._harness.settle()

    async def reject(self, *deliveries, cause="It went wrong.", duplicate=False):
        tags = [delivery.tag for delivery in deliveries]
        self.consumer.reject(tags, cause, duplicate=duplicate)
        await self._harness.settle()

    async def drain(self):
        """Acknowledge until nothing more comes, and return it all."""
        drained = []
        while taken := self.take():
            drained += taken
            await self.ack(*taken)
        return drained

    async def close(self, last_delivered=UNKNOWN):
        self.consumer.close(last_delivered)
        await self._harness.settle()


class Connection:
    """A client, and the peer at its far end.

    A coroutine here lets the broker settle, and raises a refusal. `post` and `open` do neither.
    """

    name = "test:1"

    def __init__(self, harness, **details):
        self.dropped_for = None
        self.throttled = False
        self._harness = harness
        self._numbers = itertools.count(1)
        self.client = harness.broker.clients.connect(self, protocol="test", **details)

    def drop(self, error):
        self.dropped_for = error
        self.client.close()

    def throttle(self, throttled):
        self.throttled = throttled

    async def wait_if_gone(self):
        pass

    def post(self, address, text, *, transaction=None, then=None, ttl_ms=0, stomp=False, **headers):
        now_ms = self._harness.clock.now_ms()
        content = Content(
            destination=address,
            body=StompBody(BodyKind.TEXT, text.encode()) if stomp else Body(BodyKind.TEXT, text),
            producer_id=f"{self.client.connection_id}:1:1",
            timestamp_ms=now_ms,
            expiration_ms=ttl_ms and now_ms + ttl_ms,
            **{"producer_sequence": next(self._numbers), **headers},
        )
        answer = Answer(then)
        self.client.send(self._harness.broker.format.build(content), answer, transaction)
        return answer

    def open(self, address, *, name=None, on_delivery=None, **options):
        consumer_id = f"{self.client.connection_id}:1:{next(self._numbers)}"
        spec = ConsumerSpec(id=consumer_id, address=address, subscription_name=name, **options)
        receiver, answer = Receiver(self._harness), Answer()
        receiver.on_delivery = on_delivery
        receiver.consumer = self.client.subscribe(spec, receiver, answer)
        return receiver, answer

    async def send(self, address, *texts, **headers):
        answers = [self.post(address, text, **headers) for text in texts]
        await self._harness.settle()
        for answer in answers:
            answer.check()

    async def subscribe(self, address, **options):
        receiver, answer = self.open(address, **options)
        await self._harness.settle()
        answer.check()
        return receiver

    async def unsubscribe(self, name):
        await self._harness.ask(lambda done: self.client.unsubscribe(name, done))

    async def commit(self, key):
        await self._harness.ask(lambda done: self.client.commit(key, done))

    async def flush(self):
        await self._harness.ask(self.client.flush)

    async def close(self):
        await self._harness.ask(lambda done: self.client.close(done=done))

    async def die(self):
        self.client.close()
        await self._harness.settle()


class Harness:
    format_type = Encodings

    def __init__(self, sizes=None, **settings):
        self.sizes = sizes
        self.settings = BrokerSettings(**settings)
        self.clock = FakeClock()
        self.store = MoodyStore()
        self.access = None
        self.random = Random(0)
        self.broker = None
        self._failure = None

    async def start(self):
        await self.store.acquire(on_standby=None)
        format = self.format_type(self.settings.limits)
        self.broker = Broker(
            self.settings, self.store, self.clock, format, self.access, self.random, self.sizes
        )
        await self.broker.start()
        self._failure = asyncio.ensure_future(self.broker.wait_failed())
        await self.settle()
        return self

    async def stop(self, *, crash=False):
        self._failure.cancel()
        await self.broker.stop(flush=not crash)
        self.clock.drop_timers()
        self.store.resume()
        await self.store.release()

    async def restart(self, *, crash=False, down_ms=0, **settings):
        """After a crash the store holds what was committed, and nothing else."""
        await self.stop(crash=crash)
        self.clock.elapsed_ms += down_ms
        self.settings = replace(self.settings, **settings)
        await self.start()

    def connect(self, client_id=None, **details):
        return Connection(self, client_id=client_id, **details)

    async def settle(self):
        """Return once the broker only waits: for a timer, a client or a stalled store."""
        quiet_turns = 0
        for _ in range(_MAX_TURNS):
            await asyncio.sleep(0)
            if self._failure.done():
                self._failure.result()
            is_quiet = is_idle(self.broker) or self.store.is_stalled
            quiet_turns = quiet_turns + 1 if is_quiet else 0
            if quiet_turns == 4:
                return
        raise AssertionError("The broker never comes to rest.")

    async def ask(self, start):
        """Run something that reports to a `Done`, and raise its refusal."""
        answer = Answer()
        start(answer)
        await self.settle()
        answer.check()

    async def advance(self, ms):
        until_ms = self.clock.elapsed_ms + ms
        await self.settle()
        while self.clock.fire_next(until_ms):
            await self.settle()

    async def leap(self, ms):
        """Pass a long time at once. Timers fire late, as on a machine that was suspended."""
        self.clock.elapsed_ms += ms
        await self.advance(0)

    async def drain(self, address, client_id=None, **options):
        """Consume all that is there, on a connection of its own, and return it."""
        connection = self.connect(client_id)
        drained = await (await connection.subscribe(address, **options)).drain()
        await connection.close()
        return drained

    async def texts(self, address, client_id=None, **options):
        return [delivery.text for delivery in await self.drain(address, client_id, **options)]


def is_idle(broker):
    """Whether the store's loop waits for work, and no step is deferred."""
    return broker.commits._idle is not None and not broker.runtime._deferred


async def apply_to_all(broker, queue, action, *, accepts=None):
    """Replace each message. Returns how many were done, and how many were left."""
    bulk = Bulk(broker.publisher, queue, action, remove=True, in_order=False)
    await bulk.run(accepts)
    return bulk.done, bulk.left
