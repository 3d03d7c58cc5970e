"""Retained messages lie on disk, and their index is right after any crash."""

from random import Random

import pytest

from mantou.core.destinations.retained import INDEX_PREFIX
from mantou.core.destinations.retained_index import RetainedIndex
from mantou.core.model.address import topic
from mantou.core.model.sizes import Sizes
from mantou.core.persistence.storage import Batch, NoteRecord
from tests.support.rot import rot

RETAIN = {"properties": {"ActiveMQ.Retain": True}}
ALL = topic(">")


@pytest.fixture
async def core(start):
    return await start(sizes=Sizes(retained_leaf_bytes=40))


async def retained(core, pattern=ALL):
    found = await core.drain(pattern, retroactive=True)
    return {
        e.content.destination.name: e.text
        for e in found
        if "ActiveMQ.Retained" in e.content.properties
    }


async def fill(core, count):
    sender = core.connect()
    for number in range(count):
        sender.post(topic(f"site.{number}"), str(number), **RETAIN)
    await core.advance(2_000)
    return {f"site.{number}": str(number) for number in range(count)}


def test_the_index_finds_what_a_search_of_every_name_would():
    random, ids = Random(3), iter(range(1, 10**6))
    index, model, notes = RetainedIndex(ids.__next__, 30), {}, {}

    def draw(*wildcards):
        levels = ["a", "ab", "a-", "", "é", "\ud800", "a*", *wildcards]
        return ".".join(random.choices(levels, k=random.randint(1, 3)))

    for seq in range(3_000):
        name = topic(draw())
        if random.random() < (0.3 if seq < 2_000 else 0.9):
            assert index.pop(name) == model.pop(name, None)
        else:
            assert index.put(name, seq, seq % 7) == model.get(name)
            model[name] = seq, seq % 7
        pattern = topic(random.choice([draw("*", "*"), draw("*") + ".>", ">"]))
        found = [each for page in index.matching(pattern) for each in page]
        assert sorted(found) == sorted(filter(pattern.matches, model))
        assert index.may_match(pattern) or not found
        if seq % 100 == 0:
            notes |= index.take_changes()
            before, index = index, RetainedIndex(ids.__next__, 30)
            assert index.restore(list(filter(None, notes.values())))
            assert (index.count, index.volume, index.memory_bytes) == (
                len(model),
                before.volume,
                before.memory_bytes,
            )


@pytest.mark.parametrize("seed", range(4))
async def test_what_was_confirmed_is_retained_whenever_the_broker_dies(core, seed):
    random, model = Random(seed), {}
    for step in range(150):
        name, text = f"site.{random.randrange(25)}", random.choice(["", str(step), str(step)])
        await core.connect().send(topic(name), text, persistent=random.random() < 0.7, **RETAIN)
        model[name] = text
        if random.random() < 0.1:
            core.store.refuse_next(random.randrange(2))
            await core.advance(random.choice([1_000, 2_500]))
            core.store.mend()
        if random.random() < 0.1:
            await core.restart(crash=True)
            assert await retained(core) == {name: text for name, text in model.items() if text}
    await core.advance(5_000)
    assert core.store.stored_rows() == len(list(filter(None, model.values())))
    assert list(core.broker.losses) == []


async def test_a_start_reads_none_of_them_and_a_subscriber_only_its_own(core):
    await fill(core, 500)
    core.store.rows_read = 0
    await core.restart(crash=True)

    assert await retained(core, topic("site.7")) == {"site.7": "7"}
    assert core.store.rows_read == 1


@pytest.mark.parametrize(
    "harm", [lambda note: None, lambda note: note._replace(value=note.value[:-3])]
)
@pytest.mark.parametrize("kind", ["head", "leaf"])
async def test_an_index_that_does_not_add_up_is_made_again(core, kind, harm):
    expected = await fill(core, 50)
    records = await core.broker.commits.call(core.store.load)
    note = next(r for r in records if isinstance(r, NoteRecord) and r.name == INDEX_PREFIX + kind)
    await core.store.commit(Batch(records={(NoteRecord, note.id): harm(note)}))

    await core.restart(crash=True)
    await core.advance(2_000)
    core.store.rows_read = 0
    await core.restart(crash=True)

    assert core.store.rows_read == 0
    assert await retained(core) == expected


async def test_a_damaged_one_costs_no_other_and_can_be_replaced(core):
    expected = await fill(core, 5)
    await core.connect().send(topic("news"), "sound", **RETAIN)
    await core.advance(2_000)
    await rot(core.store)
    assert await retained(core) == expected

    await core.connect().send(topic("news"), "new", **RETAIN)
    await core.advance(2_000)
    await core.restart(crash=True)

    assert await retained(core) == expected | {"news": "new"}
    assert core.broker.retained.count == 6


async def test_deleting_a_topic_clears_its_retained_message_for_good(core):
    await fill(core, 2)
    connection = core.connect()
    connection.client.delete_destination(topic("site.0"))
    await connection.flush()
    await core.restart(crash=True)

    assert await retained(core) == {"site.1": "1"}


async def test_a_new_subscription_gets_its_copy_though_a_crash_came_between(core):
    await fill(core, 1)
    core.store.refuses = lambda batch: bool(batch.messages)
    _, answer = core.connect("me").open(topic("site.*"), name="s", retroactive=True)
    await core.advance(1_000)
    assert answer.error is not None
    core.store.mend()

    for expected in (["0"], []):
        await core.restart(crash=True)
        assert await core.texts(topic("site.*"), "me", name="s", retroactive=True) == expected


async def test_a_durable_subscriber_that_comes_during_a_commit_gets_what_that_retains(core):
    sender, reader = core.connect(), core.connect("c")
    await sender.send(topic("state"), "old", **RETAIN)
    core.store.stall()
    sender.post(topic("state"), "new", **RETAIN)
    await core.settle()
    receiver, _ = reader.open(topic("state"), name="s", retroactive=True)
    core.store.resume()
    await core.settle()
    assert receiver.texts() == ["new"]
