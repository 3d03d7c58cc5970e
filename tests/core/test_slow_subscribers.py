"""A non-durable subscriber that falls behind loses nothing below the limits that are set."""

import pytest

from mantou.core.model.address import topic
from mantou.core.model.settings import KB, MB, Limits, Policy
from tests.core.harness import numbered

NEWS = topic("news")


def bulky(count):
    return [text.ljust(100 * KB) for text in numbered(count)]


async def paused(core, address=NEWS, **options):
    connection = core.connect()
    receiver = await connection.subscribe(address, **options)
    connection.client.set_congested(True)
    return connection, receiver


async def resume(core, connection, receiver):
    connection.client.set_congested(False)
    await core.settle()
    return [delivery.text.strip() for delivery in await receiver.drain()]


@pytest.mark.parametrize(
    ("policy", "kept"), [(Policy(pending_limit=3), 13), (Policy(pending_share=0.5), 15)]
)
async def test_the_pending_limit_counts_only_what_waits_beyond_the_prefetch(start, policy, kept):
    core = await start(default_policy=policy)
    subscriber = await paused(core, prefetch=10)
    await core.connect().send(NEWS, *numbered(kept + 1))

    assert await resume(core, *subscriber) == numbered(kept + 1)[1:]


@pytest.mark.parametrize("persistent", [True, False])
async def test_a_long_pause_waits_on_disk_and_keeps_its_order(start, persistent):
    core = await start(limits=Limits(max_memory_bytes=8 * MB))
    everything = await paused(core, topic("news.*"), prefetch=7)
    picky = await paused(core, topic("news.*"), selector="wanted")
    producer = core.connect()
    for number, text in enumerate(bulky(300)):
        properties = {"wanted": number % 3 == 0}
        address = topic(f"news.{number % 2}")
        await producer.send(address, text, persistent=persistent, properties=properties)
    assert core.broker.memory.used_bytes < 8 * MB

    assert await resume(core, *picky) == numbered(300)[::3]
    assert await resume(core, *everything) == numbered(300)
    await producer.send(topic("news.0"), "live")
    assert everything[1].texts() == ["live"]
    await core.advance(100)
    assert (core.broker.memory.used_bytes, core.broker.counters.slow_dropped) == (0, 0)


async def test_beyond_its_limit_on_disk_a_subscriber_loses_the_oldest(start):
    core = await start(limits=Limits(max_memory_bytes=8 * MB, max_slow_subscriber_bytes=10 * MB))
    subscriber = await paused(core)
    for text in bulky(300):
        await core.connect().send(NEWS, text, persistent=False)

    assert await resume(core, *subscriber) == numbered(300)[-101:]
    assert core.broker.counters.slow_dropped == 199


async def test_with_no_room_on_disk_a_subscriber_is_disconnected_and_sees_no_gap(start):
    core = await start(limits=Limits(max_memory_bytes=8 * MB))
    connection, _ = await paused(core)
    core.store.fill_disk()
    for text in bulky(100):
        await core.connect().send(NEWS, text)

    assert "fell too far behind" in str(connection.dropped_for)
    await core.advance(100)
    assert core.broker.memory.used_bytes == 0
