"""Readers share a large message, and take turns at different ones."""

import pytest

from mantou.core.model.address import queue, topic
from mantou.core.model.settings import KB, MB, Limits, Policy
from mantou.core.model.sizes import Sizes

SIZE = 100 * KB
LIMIT = 5 * SIZE  # Half of it is for these, and the last one may cross that line.
MOST = 3 * (SIZE + KB)


def large(number):
    return str(number).ljust(SIZE, ".")


def numbers(deliveries):
    return [int(delivery.text.rstrip(".")) for delivery in deliveries]


@pytest.fixture
async def core(start):
    return await start(
        sizes=Sizes(large_bytes=10 * KB),
        limits=Limits(max_memory_bytes=LIMIT),
        default_policy=Policy(prioritized=True),
    )


class Sockets:
    """Output that stays unsent until the test says so."""

    def __init__(self, core):
        self.peak_bytes = 0
        self.bodies = []
        self._core = core

    def write(self, delivery):
        broker, message = self._core.broker, delivery.message
        if message.ref.size >= SIZE:
            self.bodies.append(broker.pages.large.hold(message.seq, message.payload))
        self.peak_bytes = max(self.peak_bytes, broker.memory.outgoing_bytes)

    async def subscribe(self, address, client_id=None, **options):
        connection = self._core.connect(client_id)
        return await connection.subscribe(address, on_delivery=self.write, **options)

    async def send_all(self):
        while self.bodies:
            self._core.broker.pages.large.release(self.bodies.pop(0))
            await self._core.settle()

    async def fill(self):
        for number in range(3):
            await self._core.connect().send(queue("filler"), large(number))
        await self.subscribe(queue("filler"))


@pytest.fixture
def sockets(core):
    return Sockets(core)


async def test_subscribers_that_catch_up_on_one_message_share_it(core, sockets):
    names = [f"client{number}" for number in range(20)]
    for name in names:
        await core.drain(topic("t"), name, name="s")
    await core.connect().send(topic("t"), large(0))

    receivers = [await sockets.subscribe(topic("t"), name, name="s") for name in names]

    assert len({id(each.take()[0].message.payload) for each in receivers}) == 1
    assert SIZE < sockets.peak_bytes < SIZE + KB
    await sockets.send_all()
    assert core.broker.memory.used_bytes == 0


@pytest.mark.parametrize("persistent", [True, False])
@pytest.mark.parametrize("manner", ["live", "catching up", "browsing"])
async def test_consumers_of_different_messages_take_turns(core, sockets, manner, persistent):
    queues = [queue(f"q{number}") for number in range(10)]
    receivers = [await sockets.subscribe(each) for each in queues if manner == "live"]
    for each in queues:
        for text in ("0", large(1), "2"):
            await core.connect().send(each, text, persistent=persistent)
    browser = manner == "browsing"
    receivers = receivers or [await sockets.subscribe(each, browser=browser) for each in queues]
    assert all(each.deliveries for each in receivers)

    await sockets.send_all()

    assert [numbers(each.take()) for each in receivers] == [[0, 1, 2]] * 10
    assert sockets.peak_bytes < (MOST if persistent else LIMIT + SIZE)
    assert core.broker.memory.outgoing_bytes == 0


async def test_small_messages_pass_while_large_ones_wait(core, sockets):
    await sockets.fill()
    await core.connect().send(queue("large"), large(0))
    await core.connect().send(queue("small"), "1")

    waiting = await sockets.subscribe(queue("large"))

    assert await core.texts(queue("small")) == ["1"]
    assert not waiting.take()


async def test_windows_that_nobody_drains_give_way_and_lose_nothing(core):
    producer, full = core.connect(), []
    for number in range(10):
        full.append(await core.connect().subscribe(queue(f"q{number}"), prefetch=1))
        await producer.send(queue(f"q{number}"), "0", large(1), "2")
        assert core.broker.memory.outgoing_bytes < MOST
    assert core.broker.memory.outgoing_bytes > 2 * SIZE

    await producer.send(queue("other"), large(7))

    assert numbers(await core.drain(queue("other"))) == [7]
    assert [numbers(await each.drain()) for each in full] == [[0, 1, 2]] * 10
    assert core.broker.memory.used_bytes == 0


async def test_so_does_a_window_of_messages_that_were_returned(start):
    core = await start(sizes=Sizes(large_bytes=10 * KB, max_outgoing_bytes=SIZE))
    first = core.connect("c")
    subscriber = await first.subscribe(topic("t"), name="s")
    await core.connect().send(topic("t"), *map(large, range(4)))
    await subscriber.ack(subscriber.take()[-1])
    await first.close()
    await core.connect().send(topic("t"), "4")
    subscriber = await core.connect("c").subscribe(topic("t"), name="s", prefetch=1)
    await subscriber.ack(*(taken := subscriber.take()))
    await core.connect().send(queue("other"), large(7))

    assert numbers(await core.drain(queue("other"))) == [7]
    assert numbers(taken + await subscriber.drain()) == [0, 1, 2, 4]


async def test_a_wildcard_keeps_its_order_over_more_topics_than_fit(core, sockets):
    await core.drain(topic("t.>"), "c", name="s")
    for number in range(20):
        await core.connect().send(topic(f"t.{number * 7 % 10}"), large(number))

    subscriber = await sockets.subscribe(topic("t.>"), "c", name="s")
    await sockets.send_all()

    assert numbers(subscriber.take()) == list(range(20))
    assert sockets.peak_bytes < MOST


async def test_a_message_larger_than_the_limit_passes(core):
    await core.connect().send(queue("q"), "x" * 3 * LIMIT)
    assert await core.texts(queue("q")) == ["x" * 3 * LIMIT]


@pytest.mark.parametrize("browser", [False, True])
async def test_one_that_leaves_or_cannot_read_does_not_hold_up_the_line(core, sockets, browser):
    await sockets.fill()
    for name in "abc":
        await core.connect().send(queue(name), large(0))
    leaving = await sockets.subscribe(queue("a"), browser=browser)
    unlucky, last = await sockets.subscribe(queue("b")), await sockets.subscribe(queue("c"))

    await leaving.close()
    core.store.reads_fail = True
    await sockets.send_all()
    core.store.mend()
    await core.advance(1_000)

    assert numbers(unlucky.take() + last.take()) == [0, 0]


async def test_two_blocked_pools_do_not_evict_each_other_for_ever(start):
    core = await start(limits=Limits(max_memory_bytes=16 * MB))
    q, producer = queue("q"), core.connect()
    for name in "ab":
        for _ in range(2):
            await core.connect().subscribe(q, selector=f"k = '{name}'", prefetch=1)
    reads, select = [], core.store._select

    async def counting(*arguments):
        reads.append(1)
        assert len(reads) < 200, "The store is read without end."
        return await select(*arguments)

    core.store._select = counting
    for name in "ab":
        for text in ("held by the owner", "x" * 3 * MB, "y" * 9 * MB):
            await producer.send(q, text, group_id=name, properties={"k": name})
    await core.advance(100)
    assert len(reads) < 20

    for client in list(core.broker.clients):
        client.close()
    assert len(await core.drain(q)) == 6


async def test_a_large_non_persistent_message_passes_a_slow_disk(start):
    core = await start(limits=Limits(max_memory_bytes=16 * MB))
    producer = core.connect()
    await core.connect().subscribe(queue("busy"), prefetch=1)
    await producer.send(queue("busy"), "in flight", "x" * 9 * MB)
    receiver = await core.connect().subscribe(queue("fast"))
    core.store.stall()
    core.connect().post(queue("other"), "waits for the disk")
    await core.settle()
    producer.post(queue("fast"), "y" * 200_000, persistent=False)
    producer.post(queue("fast"), "small", persistent=False)
    await core.advance(5_000)
    during = len(receiver.take())
    core.store.resume()
    await core.settle()
    assert (during, len(receiver.take())) == (2, 0)
