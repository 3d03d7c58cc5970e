"""A shared subscription's work grows with neither its members nor its neighbours.

Work is counted in lines of the broker's source that run, and in what is written to the store.
"""

import sys
from collections import deque
from contextlib import contextmanager
from pathlib import Path
from random import Random
from types import SimpleNamespace

import pytest

import mantou.core
from mantou.core.delivery import consumer_group
from mantou.core.model.address import queue, topic
from tests.core.harness import numbered

NEWS, TEAM = topic("news"), queue("Mantou.Shared.team.news")
PREFETCH = 1_000
_CORE = str(Path(mantou.core.__file__).parent)

pytestmark = pytest.mark.skipif(
    not consumer_group.__file__.endswith(".py"), reason="compiled code has no lines to count"
)


@contextmanager
def counting(core):
    work, before = SimpleNamespace(lines=0, rows=0, records=0, bytes=0), sys.gettrace()

    def count_line(frame, event, argument):
        work.lines += 1
        return count_line

    def count_batch(batch):
        records = list(filter(None, batch.records.values()))
        work.rows += len(batch.messages)
        work.records += len(batch.records)
        fields = (field for each in [*batch.messages, *records] for field in each)
        work.bytes += sum(len(each) for each in fields if isinstance(each, bytes | str))

    core.store.refuses = count_batch
    sys.settrace(lambda frame, *_: count_line if _CORE in frame.f_code.co_filename else None)
    try:
        yield work
    finally:
        sys.settrace(before)
        core.store.mend()


async def join(core, prefetch=PREFETCH):
    """A member, with the tags that it has."""
    tags = deque()
    member = await core.connect().subscribe(TEAM, prefetch=prefetch)
    member.deliver = lambda message, redeliveries: tags.append(message.seq)
    tags.extend(each.tag for each in member.take())
    return member.consumer, tags


async def fill(core, count):
    """That many members with full windows, a backlog behind them, and the first message stuck."""
    members, producer = [await join(core) for _ in range(count)], core.connect()
    for _ in range(count + 8):
        await producer.send(NEWS, *numbered(PREFETCH))
    members[0][1].popleft()
    return members


async def acknowledge(core, members):
    """Each acknowledges its oldest. The broker stores acks in batches, here of a hundred."""
    for number, (consumer, tags) in enumerate(members, 1):
        consumer.acknowledge([tags.popleft()])
        if number % 100 == 0:
            await core.advance(20)


async def costs_with(core, count):
    members, costs = await fill(core, count), {}
    with counting(core) as costs["acks in turn"]:
        await acknowledge(core, members * (2_000 // count))

    # Once the newest is acknowledged, the store has to name all others. It does so once for each.
    consumer, tags = members[-1]
    consumer.acknowledge([tags.pop()])
    await core.advance(20)
    with counting(core) as costs["acks at any pace"]:
        await acknowledge(core, Random(0).choices(members, range(1, count + 1), k=2_000))
    with counting(core) as costs["joining"]:
        newcomer, _ = await join(core)
    with counting(core) as costs["leaving"]:
        newcomer.close()
        await acknowledge(core, members * (2_000 // count))
    return costs


async def test_acks_joining_and_leaving_cost_the_same_with_a_hundred_members_as_with_one(start):
    one, hundred = await costs_with(await start(), 1), await costs_with(await start(), 100)

    assert [name for name in one if hundred[name].lines > 1.25 * one[name].lines] == []
    assert hundred["acks in turn"].bytes <= one["acks in turn"].bytes
    assert hundred["acks at any pace"].records <= 2_000  # one for each, like a queue's row


async def test_a_publish_stores_the_same_for_a_thousand_groups_as_for_one(start):
    async def cost_with(count):
        core = await start()
        connection = core.connect()
        for number in range(count):
            connection.open(queue(f"Mantou.Shared.g{number}.news"))
        await connection.close()
        producer = core.connect(connection_id="ID:producer")
        await producer.send(NEWS, "first")
        await core.advance(2_000)
        with counting(core) as work:
            await producer.send(NEWS, *numbered(100))
        assert {each.pending()[0] for each in core.broker.subscriptions} == {101}
        return work

    one = await cost_with(1)
    assert (one.rows, one) == (100, await cost_with(1_000))
