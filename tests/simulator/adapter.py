"""All that the simulator knows of the core: one broker process, its clients and its operator."""

import asyncio
import itertools
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from unittest.mock import patch

from mantou.admin.service import EVERYTHING, SCHEDULED, Management, Selection
from mantou.admin.service.monitor import Monitor
from mantou.core.broker import Broker
from mantou.core.delivery.consumer import UNKNOWN
from mantou.core.delivery.spec import ConsumerSpec
from mantou.core.destinations import dead_letter_headers
from mantou.core.model.address import Address, Kind
from mantou.core.model.content import Body, BodyKind, Content, Long
from mantou.core.model.errors import BrokerError
from mantou.core.model.message import Exposure
from mantou.core.model.sizes import Sizes
from mantou.core.model.subscription_key import Namespace, SubscriptionKey, shared
from mantou.core.sessions.xa import Xid
from mantou.store.system import folder
from mantou.wire.encodings import Encodings
from mantou.wire.stomp.body import StompBody
from mantou.wire.stomp.message import STOMP
from tests.simulator.plan import PERIOD_MS, Way

# So that short histories page, spill, renew their marks and notice a full disk.
_SMALL_SIZES = Sizes(
    min_window_bytes=1_500,
    max_window_bytes=1_500,
    page_rows=3,
    filtered_page_rows=2,
    large_bytes=1_000,
    max_outgoing_bytes=1_500,
    mark_headroom=6,
    unfinished_per_record=2,
    kept_topics=0,
    few_readers=0,
    turn_bytes=4_000,
)
_SMALL_DISK = [
    (folder, "_MEASURE_EVERY_BYTES", 1_000),
    (folder, "RESERVE_BYTES", 4_096),
]
_XID_FORMAT = 77
_NAMESPACES = {Way.SHARED: Namespace.SHARED, Way.NON_DURABLE: Namespace.SHARED_NON_DURABLE}


@contextmanager
def disk_sizes(*, small):
    with ExitStack() as stack:
        for change in _SMALL_DISK if small else ():
            stack.enter_context(patch.object(*change))
        yield


def _selector(colour):
    return colour and f"colour = '{colour}'"


def _xid(number):
    return Xid(_XID_FORMAT, b"%d" % number, b"")


@dataclass
class Snapshot:
    """What the management service shows. Each holder has its view and its messages' views."""

    queues: dict = field(default_factory=dict)  # by address
    subscriptions: dict = field(default_factory=dict)  # by name
    keys: dict = field(default_factory=dict)  # of those
    topics: dict = field(default_factory=dict)  # by address
    scheduled: list = field(default_factory=list)
    branches: list = field(default_factory=list)  # the numbers of those that are prepared
    other_branches: list = field(default_factory=list)
    losses: object = None


class Process:
    """One broker, from its start to its end."""

    def __init__(self, plan, store, clock, random):
        settings, sizes = plan.settings, _SMALL_SIZES if plan.has_small_pages else None
        if sizes is not None and plan.turns == 2:  # Most of its messages then wait for memory.
            sizes = replace(sizes, large_bytes=200, max_outgoing_bytes=300)
        self.is_over = False
        self.failure = None
        self._store = store
        format = Encodings(settings.limits)
        self._broker = broker = Broker(settings, store, clock, format, random=random, sizes=sizes)
        node = SimpleNamespace(
            broker=broker,
            store=store,
            access=broker.access,
            role="active",
            damage=None,
            settings=SimpleNamespace(broker=settings),
        )
        self._admin = Management(node, Monitor(node), None, "simulator")

    @property
    def is_heard(self):
        """A server writes to its clients only while it holds the store."""
        return not self.is_over and self._store.is_held()

    @property
    def used_memory_bytes(self):
        return self._broker.memory.used_bytes

    async def start(self):
        await self._store.acquire(on_standby=None)
        await self._broker.start()
        asyncio.create_task(self._broker.wait_failed()).add_done_callback(self._note_failure)

    async def stop(self, *, flush):
        try:
            await self._broker.stop(flush=flush)
        finally:
            self.is_over = True
            await self._store.release()

    def _note_failure(self, waiting):
        if not waiting.cancelled():
            self.failure = waiting.exception()

    def connect(self, client_id=None):
        return Session(self, self._broker, client_id)

    def accept(self, make_link):
        return make_link(self._broker)

    def _source(self, holder):
        """A queue's address, or a subscription's name, which no two namespaces have at once."""
        if isinstance(holder, Address):
            return holder
        keys = (each.key for each in self._broker.subscriptions if each.name == holder)
        return next(keys, SubscriptionKey(holder, holder))

    async def snapshot(self):
        admin, shown = self._admin, Snapshot()
        async for view in admin.destinations.every_queue():
            address = Address(Kind.QUEUE, view.name)
            shown.queues[address] = view, await self._browse(address)
        async for view in admin.destinations.every_topic():
            shown.topics[Address(Kind.TOPIC, view.name)] = view
        async for view in admin.subscriptions.every():
            key = shown.keys[view.name] = self._source(view.name)
            shown.subscriptions[view.name] = view, await self._browse(key)
        shown.scheduled = await self._browse(SCHEDULED)
        for xid in self._broker.branches.recover(admin.caller.client):
            if xid.format_id == _XID_FORMAT:
                shown.branches.append(int(xid.global_id))
            else:
                shown.other_branches.append(xid)
        shown.losses = admin.losses.report()
        return shown

    async def _browse(self, source):
        found, after = [], 0
        while after is not None:
            page = await self._admin.browsing.after(source, EVERYTHING, after, 1_000)
            found, after = found + page.items, page.next
        return found

    def holders_of(self, view):
        """Whom a dead letter or a held message is for: a queue's address, or subscribers' names."""
        origin = Address.parse(view.destination if view.held else view.original_destination)
        if origin.is_queue:
            return [origin]
        if dead_letter_headers.SUBSCRIBER_NAME in view.properties:
            return [view.properties[dead_letter_headers.SUBSCRIBER_NAME]]
        content = Content(destination=origin, properties=view.properties)
        return [each.name for each in self._broker.subscriptions.addressed_by(content, origin)]

    async def count(self, holder):
        """Return the mark at which a later `empty` stops."""
        return (await self._admin.counts.of(self._source(holder))).through

    async def empty(self, holder, through):
        if isinstance(holder, Address):
            await self._admin.messages.delete(holder, Selection(through=through))
        else:
            await self._admin.subscriptions.seek(self._source(holder), "end", through)

    async def rewind(self, name):
        await self._admin.subscriptions.seek(self._source(name), "start")

    async def convert(self, name):
        await self._admin.subscriptions.share(self._source(name))

    async def delete(self, name):
        await self._admin.subscriptions.delete(self._source(name))

    async def pause(self, address, paused):
        await self._admin.destinations.set_paused(address.name, paused)

    async def move(self, holder, numbers, address):
        """Return whether all went."""
        which = Selection(selector=" OR ".join(f"number = '{each}'" for each in numbers))
        return not (await self._admin.messages.move(self._source(holder), which, address)).skipped

    async def retry(self, address, seq, *, with_earlier):
        """Return whether all went back."""
        which = Selection(through=seq) if with_earlier else seq
        return not (await self._admin.messages.retry(address, which)).skipped


class Session:
    """One connection, with at most one consumer. A refusal comes to `done`, or is raised."""

    name = "simulator:1"

    def __init__(self, process, broker, client_id):
        self._process = process
        self._broker = broker
        self._client = broker.clients.connect(
            self, protocol="test", client_id=client_id, steal=True
        )
        self._consumer = self._on_delivery = None
        self._numbers = itertools.count(1)

    def send(self, message, done, transaction=None):
        # A message is stored in STOMP's encoding if a SEND could have said it.
        by_stomp = message.number % 2 == 1
        properties = {"number": str(message.number), "colour": message.colour}
        if message.delay_ms:
            properties["AMQ_SCHEDULED_DELAY"] = Long(message.delay_ms)
        if message.repeats:
            properties |= {
                "AMQ_SCHEDULED_PERIOD": Long(PERIOD_MS),
                "AMQ_SCHEDULED_REPEAT": message.repeats,
            }
        if message.is_retained:
            properties["ActiveMQ.Retain"] = "true" if by_stomp else True
        text, kind = message.text, BodyKind.TEXT
        content = Content(
            destination=message.address,
            body=StompBody(kind, text.encode()) if by_stomp else Body(kind, text),
            properties=properties,
            producer_id=f"{self._client.connection_id}:1:1",
            producer_sequence=next(self._numbers),
            persistent=message.is_persistent,
            priority=message.priority,
            timestamp_ms=self._broker.clock.now_ms(),
            expiration_ms=message.expires_ms,
            group_id=message.group,
        )
        built = self._broker.format.build(content)
        assert (built.encoding == STOMP) == by_stomp
        message.size_bytes = len(built.payload)
        self._client.send(built, self._heard(done), transaction)

    def subscribe(self, address, colour, prefetch, on_delivery, done, *named, **options):
        """`on_delivery` gets the tag, the content and the count of redeliveries."""
        self._on_delivery = on_delivery
        spec = self._spec(address, colour, *named, prefetch=prefetch, **options)
        self._consumer = self._client.subscribe(spec, self, self._heard(done))

    def visit(self, address, colour, name, way):
        spec = self._spec(address, colour, name, way)
        self._client.subscribe(spec, self, lambda error: None).close()

    def _spec(self, address, colour, name=None, way=None, **options):
        if way is Way.QUEUE:
            address, name = shared(name).queue_on(address), None
        return ConsumerSpec(
            id=f"{self._client.connection_id}:1:1",
            address=address,
            selector=_selector(colour),
            subscription_name=name,
            namespace=_NAMESPACES.get(way, Namespace.UNSHARED),
            **options,
        )

    def unsubscribe(self, name, way, done):
        done = self._heard(done)
        if way is not Way.QUEUE:
            self._client.unsubscribe(name, done, _NAMESPACES.get(way, Namespace.UNSHARED))
            return
        try:
            self._client.delete_destination(shared(name).queue)
        except BrokerError as error:
            done(error)
        else:
            self._client.flush_acks(done)

    def acknowledge(self, tags, transaction=None):
        self._consumer.acknowledge(tags, transaction)

    def reject(self, tag):
        self._consumer.reject([tag], "It went wrong.")

    def release(self, tag, exposure):
        self._consumer.release(tag, Exposure[exposure])

    def hold(self, tag, delay_ms, redeliveries):
        self._client.hold(self._consumer, tag, delay_ms, redeliveries)

    def set_reading(self, is_reading):
        self._client.set_congested(not is_reading)

    def flush(self, done):
        self._client.flush_acks(self._heard(done))

    def begin(self, number, *, is_xa):
        if not is_xa:
            return self._client.begin(number)
        self._broker.branches.begin(self._client, _xid(number))
        return self._broker.branches.active(self._client, _xid(number))

    def commit(self, number, done):
        self._client.commit(number, self._heard(done))

    def roll_back(self, number):
        self._client.rollback(number)

    def prepare(self, number, done):
        """False if the branch did nothing, and is finished."""
        return self._broker.branches.prepare(self._client, _xid(number), self._heard(done))

    def commit_branch(self, number, done, *, one_phase):
        branches = self._broker.branches
        branches.commit(self._client, _xid(number), self._heard(done), one_phase=one_phase)

    def roll_back_branch(self, number, done):
        self._broker.branches.rollback(self._client, _xid(number), self._heard(done))

    def close(self, done, last_seen=None):
        """`last_seen` is the last tag that the program saw: 0 for none, None if it cannot say."""
        self._client.close(UNKNOWN if last_seen is None else last_seen, self._heard(done))

    def die(self):
        self._client.close()

    def _heard(self, done):
        def answer(error):
            if self._process.is_heard:
                done(error)

        return answer

    # The core calls the rest, as a consumer's sink and a client's peer.

    def deliver(self, message, redeliveries):
        if self._process.is_heard:
            content = message.content
            self._on_delivery(message.seq, content, content.redeliveries + redeliveries)

    def end(self):
        pass

    def drop(self, error):
        self._client.close()

    def throttle(self, throttled):
        pass

    async def wait_if_gone(self):
        pass
