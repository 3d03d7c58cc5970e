import tracemalloc

from mantou.core.model.address import queue, topic
from mantou.core.model.settings import KB, MB, Limits
from mantou.wire.amqp.frames import AMQP_HEADER, frame
from mantou.wire.amqp.types import Described, Encoded, Map, Symbol, ULong
from mantou.wire.amqp.writer import composite, described, encode
from tests.core.harness import numbered
from tests.protocols.amqp.client import Client, connect
from tests.protocols.amqp.frames import make, parse, selector

IN, OUT, NEWS = queue("in"), queue("out"), topic("news")


def array(count, constructor):
    """Of elements that take no bytes."""
    return Encoded(b"\xf0" + (4 + len(constructor)).to_bytes(4) + count.to_bytes(4) + constructor)


BOMB = array(4_000, b"\0" + encode(bytes(4_000)) + b"\x40")  # 4 KB


def peak_of(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


async def test_an_open_takes_memory_in_proportion_to_its_size(core):
    client = Client(core)
    opening = composite(0x10, "me", *[None] * 8, Map([(BOMB, None)]))
    assert peak_of(lambda: client.post(AMQP_HEADER, frame(0, opening))) < 4 * MB
    await core.settle()


async def test_an_attach_takes_memory_in_proportion_to_its_size(core):
    session = await connect(core)
    source = make("source", address="in", filter={"f": Described(ULong(0x468C_0000_0003), BOMB)})
    attach = session.frame("attach", name="a", handle=0, role=True, source=source)
    assert peak_of(lambda: session.client.post(attach)) < 4 * MB


def padded(**fields):
    """Most of its bytes are delivery annotations, which are not stored."""
    hop = described(0x71, {Symbol("x-opt-pad"): bytes(6_000)})
    rest = described(0x74, {"a": array(6_000, b"\x40")}) + described(0x77, "odd")
    return make("header", durable=True) + hop + make("properties", **fields) + rest


async def test_what_is_accepted_can_be_read_again_though_it_is_stored_shorter(core):
    receiver = await core.connect("crm").subscribe(topic("t"), name="s", selector="kind = 'bun'")
    await receiver.close()
    sender = await (await connect(core)).sender("topic://t")
    await sender.transfer(padded())
    await sender.send("next", application={"kind": "bun"})
    await core.restart()
    receiver = await core.connect("crm").subscribe(topic("t"), name="s", selector="kind = 'bun'")
    await core.advance(5_000)
    assert receiver.texts() == ["next"]


async def test_links_behind_a_closed_window_keep_to_the_memory_limit(start):
    core = await start(limits=Limits(max_memory_bytes=4 * MB))
    await core.connect().send(IN, *[f"{n}" + "x" * 200 * KB for n in range(100)])
    session = await connect(core, window=0)
    for _ in range(100):
        await session.receiver("in", credit=1)
    assert core.broker.memory.used_bytes < 8 * MB


async def test_one_connection_s_subscribers_leave_memory_for_the_transactions_of_others(start):
    core = await start(limits=Limits(max_memory_bytes=4 * MB))
    session, producer = await connect(core), core.connect()
    for number in range(4):
        await session.receiver(f"topic://t{number}", credit=1_000)
        await producer.send(topic(f"t{number}"), *["x" * 20 * KB] * 55)
    await producer.send(OUT, "paid", transaction=producer.client.begin("t"))


async def test_no_frame_is_larger_than_the_client_takes(core):
    session = await connect(core, max_frame_size=512)
    source = make("source", address="in", filter=selector(f"name = '{'x' * 380}'"))
    attach = session.frame("attach", name="a", handle=0, role=True, source=source)
    assert len(attach) <= 512
    await session.client.send(attach)
    assert max(each.size for each in parse(session.client.link.output)[0]) <= 512


async def test_a_subscriber_that_keeps_up_in_a_transaction_is_not_stopped_by_a_slow_one(start):
    core = await start(limits=Limits(max_memory_bytes=4 * MB))
    producer, hog = core.connect(), await connect(core)
    await hog.receiver("topic://big", credit=1_000)
    await producer.send(topic("big"), *["x" * 20 * KB] * 55)
    session = await connect(core)
    receiver = await session.receiver("topic://news")
    txn_id = await (await session.coordinator()).declare()
    await producer.send(NEWS, *numbered(5))
    got = []
    while taken := receiver.take():
        got += [each.body for each in taken]
        await receiver.answer("accepted", *taken, txn_id=txn_id)
    assert got == numbered(5)


async def test_a_subscriber_goes_on_once_another_s_memory_is_free(start):
    core = await start(limits=Limits(max_memory_bytes=4 * MB))
    producer, hog = core.connect(), await connect(core)
    await hog.receiver("topic://big", credit=1_000)
    await producer.send(topic("big"), *["x" * 20 * KB] * 55)
    receiver = await (await connect(core)).receiver("topic://news")
    await producer.send(NEWS, *["x" * 10 * KB] * 5)  # It acknowledges them together.
    assert len(receiver.take()) == 2
    await hog.client.die()
    await core.advance(10_000)
    assert len(receiver.take()) == 3


async def test_a_message_that_never_left_does_not_count_as_failed(core):
    await core.connect().send(OUT, "o")
    session = await connect(core, window=1)
    await session.receiver("in")
    await session.receiver("out")
    await core.connect().send(IN, "unsent")
    await session.client.close()
    assert (await (await connect(core)).receiver("in")).counts() == [("unsent", 0)]
