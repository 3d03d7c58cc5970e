"""A consumer gives messages back one by one, and limits in bytes what it has not taken."""

import pytest

from mantou.core.model.address import queue, topic
from mantou.core.model.message import Exposure
from mantou.core.model.settings import Policy
from mantou.core.persistence.reader import Reader
from tests.core.harness import numbered, turns

ORDERS, NEWS = queue("orders"), topic("news")
stored = pytest.mark.parametrize(("address", "name"), [(ORDERS, None), (NEWS, "s")])


def release(receiver, deliveries, exposure=Exposure.UNSEEN):
    for delivery in deliveries:
        receiver.consumer.release(delivery.tag, exposure)


@stored
async def test_a_release_counts_as_it_says_whatever_was_marked_as_seen(core, address, name):
    receiver = await core.connect("me").subscribe(address, name=name)
    await core.connect().send(address, *numbered(3))
    for expected in ([0, 1, 1], [0, 1, 2]):
        deliveries = receiver.take()
        receiver.consumer.mark_seen(deliveries[-1].tag)
        for delivery, exposure in zip(deliveries, Exposure, strict=True):
            release(receiver, [delivery], exposure)
        await core.settle()
        assert [delivery.redeliveries for delivery in receiver.deliveries] == expected
    await receiver.close(-1)
    await core.restart()
    assert [each.redeliveries for each in await core.drain(address, "me", name=name)] == [0, 1, 2]


@stored
@pytest.mark.parametrize("released", [0, 3])
async def test_the_window_and_the_close_know_whether_it_had_been_seen(
    core, address, name, released
):
    receiver = await core.connect("me").subscribe(address, name=name, prefetch=2)
    await core.connect().send(address, *numbered(6))
    receiver.consumer.mark_seen(receiver.deliveries[1].tag)
    await core.settle()
    release(receiver, [receiver.take()[released]])
    await core.settle()
    assert receiver.texts() == (["m3"] if released else [])
    await receiver.close(-1)
    await core.restart()
    counts = [each.redeliveries for each in await core.drain(address, "me", name=name)]
    assert counts == [int(released > 0), 1, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("options", "headers"), [({"exclusive": True}, {}), ({}, {"group_id": "g"})]
)
async def test_a_stopping_consumer_keeps_its_groups_and_its_exclusive_queue(core, options, headers):
    stopping = await core.connect().subscribe(ORDERS, prefetch=3, **options)
    await core.connect().send(ORDERS, *numbered(5), **headers)
    heir = await core.connect().subscribe(ORDERS, **options)
    running, *prefetched = stopping.take()
    stopping.consumer.set_prefetch(0)
    release(stopping, prefetched)
    await stopping.ack(running)
    assert stopping.deliveries == heir.deliveries == []
    await stopping.close(-1)
    assert list(heir.counts().items()) == [(text, 0) for text in numbered(5)[1:]]


@pytest.mark.parametrize("persistent", [True, False])
async def test_others_get_them_in_order_as_they_are_released(core, persistent):
    stopping = await core.connect().subscribe(ORDERS)
    await core.connect().send(ORDERS, *numbered(600), persistent=persistent)
    other = await core.connect().subscribe(ORDERS)
    stopping.consumer.set_prefetch(0)
    for number, delivery in enumerate(stopping.take()):
        release(stopping, [delivery])
        await turns(number % 7 == 0)
    await core.settle()
    assert other.texts() == numbered(600)


@stored
@pytest.mark.parametrize("prefetch", [0, 5_000])
async def test_a_run_of_releases_is_read_again_once(core, monkeypatch, address, name, prefetch):
    receiver = await core.connect("me").subscribe(address, name=name, prefetch=5_000)
    await core.connect().send(address, *numbered(1_000))
    receiver.consumer.set_prefetch(prefetch)
    readers, follow, rows = [], Reader.follow, core.store.rows_read
    monkeypatch.setattr(Reader, "follow", lambda *given: readers.append(1) or follow(*given))
    release(receiver, receiver.take())
    await core.settle()
    receiver.consumer.set_prefetch(5_000)
    await core.settle()
    assert receiver.texts() == numbered(1_000)
    assert len(readers) <= 1
    assert core.store.rows_read - rows == 1_000


async def test_a_non_durable_subscribers_is_dropped_and_makes_room(core):
    receiver = await core.connect().subscribe(NEWS, prefetch=1)
    await core.connect().send(NEWS, *numbered(2))
    release(receiver, receiver.take())
    await core.settle()
    assert [delivery.text for delivery in await receiver.drain()] == ["m1"]


@pytest.mark.parametrize(
    ("address", "options"),
    [(ORDERS, {}), (ORDERS, {"browser": True}), (NEWS, {"name": "s"}), (NEWS, {})],
)
@pytest.mark.parametrize("extension", [True, False])
async def test_no_more_is_sent_while_the_bytes_are_not_taken(start, address, options, extension):
    core = await start(default_policy=Policy(prefetch_extension=extension))
    texts = [text.ljust(10_000) for text in numbered(8)]
    if address.is_queue:
        await core.connect().send(address, *texts)
    receiver = await core.connect("me").subscribe(address, prefetch_bytes=25_000, **options)
    if not address.is_queue:
        await core.connect().send(address, *texts)
    got = receiver.deliveries
    assert len(got) == 3
    receiver.consumer.mark_seen(got[1].tag)
    await core.settle()
    assert len(got) == 5
    await receiver.ack(got[0])  # It had been taken, so it frees nothing.
    assert len(got) == 5
    await receiver.ack(got[3])
    assert len(got) == 6
    assert [delivery.text for delivery in await receiver.drain()] == texts


async def test_one_message_of_any_size_passes_and_so_does_a_pull(core):
    receiver = await core.connect().subscribe(ORDERS, prefetch_bytes=1)
    await core.connect().send(ORDERS, *numbered(3))
    release(receiver, receiver.take())
    await core.settle()
    assert receiver.texts() == ["m0"]
    receiver.consumer.set_prefetch(0)
    receiver.consumer.grant(1)
    await core.settle()
    assert receiver.texts() == ["m1"]
