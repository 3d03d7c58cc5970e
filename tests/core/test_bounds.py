"""A purge or a skip that is given a sequence takes nothing that came later."""

import asyncio
import random

import pytest

from mantou.core.destinations import backlog
from mantou.core.model.address import queue, topic
from mantou.core.model.settings import Policy
from mantou.core.model.subscription_key import SubscriptionKey
from mantou.core.operations import purging, seeking
from mantou.core.persistence.states import State
from mantou.core.publishing import job_headers
from tests.core.harness import turns
from tests.core.test_xa import IN, call, do_work, visible

WORK, NEWS = queue("work"), topic("news")
REPEATING = {job_headers.PERIOD: 1_000, job_headers.REPEAT: -1}


async def send_mixed(core, address, prefix, count, chance):
    producer = core.connect()
    for n in range(count):
        headers = {"persistent": chance.random() < 0.7, "priority": chance.choice([1, 4])}
        producer.post(
            address, f"{prefix}{n}", properties={"pick": chance.random() < 0.3}, **headers
        )
    await core.settle()
    return {f"{prefix}{n}" for n in range(count)}


@pytest.mark.parametrize("seed", range(8))
async def test_a_purge_keeps_exactly_what_came_later_while_consumers_leave_holes(start, seed):
    chance = random.Random(seed)
    core = await start(default_policy=Policy(prioritized=True, memory_bytes=20_000))
    await send_mixed(core, WORK, "old", 40, chance)
    through = await core.broker.commits.last_shown_seq()
    kept = await send_mixed(core, WORK, "new", 700, chance)
    picker = await core.connect().subscribe(WORK, selector="pick", prefetch=40)
    work, producer = core.broker.destinations.get(WORK), core.connect()

    purge = asyncio.ensure_future(purging.purge(work, core.broker.branches, through))
    while not purge.done():
        taken = picker.take()
        kept -= {each.text for each in taken}
        picker.consumer.acknowledge([each.tag for each in taken], None)
        kept.add(late := f"late{work.commits.next_id()}")
        producer.post(WORK, late, persistent=False, properties={"pick": chance.random() < 0.5})
        await turns(chance.randint(1, 3))
    await core.settle()
    kept -= {each.text for each in await picker.drain()}

    assert (work.count, work.dequeued) == (len(kept), work.enqueued - len(kept))
    if seed % 2:
        await core.restart()
        work = core.broker.destinations.get(WORK)
        count, texts = work.count, await core.texts(WORK)
        assert len(texts) == count > 0
        assert set(texts) <= kept
    else:
        assert sorted(await core.texts(WORK)) == sorted(kept)
    assert (work.count, work.volume) == (0, 0)


async def test_what_is_purged_in_flight_is_reported_and_dequeued_once(core):
    consumer = await core.connect().subscribe(WORK, prefetch=2)
    await core.connect().send(WORK, *"abc")
    work = core.broker.destinations.get(WORK)

    assert (await purging.purge(work, core.broker.branches))[:2] == (3, 2)
    await consumer.drain()

    assert work.dequeued == core.broker.counters.dequeued == 3


@pytest.mark.parametrize("prefetch", [1, 3, 10])
async def test_a_skip_keeps_what_came_later_and_repeats_nothing(core, prefetch):
    subscriber = await core.connect("me").subscribe(NEWS, name="s", prefetch=prefetch)
    await core.drain(NEWS, "keeps the log", name="s")
    await core.connect().send(NEWS, "old1", "old2")
    through = await core.broker.commits.last_shown_seq()
    await core.connect().send(NEWS, "new1", "new2", "new3")
    subscription = core.broker.subscriptions.get(SubscriptionKey("me", "s"))

    await seeking.seek(subscription, core.broker.branches, to_ms=None, through_seq=through)

    assert subscription.pending()[0] == 3
    texts = [each.text for each in await subscriber.drain()]
    assert [text for text in texts if "new" in text] == ["new1", "new2", "new3"]
    await core.restart()
    assert await core.texts(NEWS, "me", name="s") == []


@pytest.mark.parametrize("crash", [False, True])
@pytest.mark.parametrize("verb", ["commit", "rollback"])
@pytest.mark.parametrize("is_counted", [False, True])
async def test_a_prepared_acknowledgement_is_decided_rightly_on_either_side_of_a_count(
    core, is_counted, verb, crash
):
    await core.connect().send(IN, "old")
    through = await core.broker.commits.last_shown_seq()
    holder = await core.connect().subscribe(IN, prefetch=1)
    worker = await do_work(core)
    await call(core, "prepare")
    worker.client.close()
    await holder.close()
    if is_counted:
        through = await core.broker.commits.last_shown_seq()
    await core.connect().send(queue("in,topic://news"), "late")

    await purging.purge(core.broker.destinations.get(IN), core.broker.branches, through)
    await seeking.seek(
        core.broker.subscriptions.get(SubscriptionKey("me", "s")),
        core.broker.branches,
        to_ms=None,
        through_seq=through,
    )
    if crash:
        await core.restart(crash=True)
    await call(core, verb, **{"one_phase": False} if verb == "commit" else {})

    kept = ["late"] if is_counted else ["taken", "left", "late"][verb == "commit" :]
    for _ in range(2):
        assert (await visible(core))[:2] == [kept, kept]
        assert core.broker.destinations.get(IN).count == len(kept)
        assert core.broker.subscriptions.get(SubscriptionKey("me", "s")).pending()[0] == len(kept)
        await core.restart(crash=True)


async def test_a_job_keeps_its_number_through_firings_and_restarts(core):
    await core.connect().send(WORK, "tick", properties=REPEATING | {"mantouJob": 1})
    [job] = [job async for job in core.broker.jobs.waiting_for(WORK)]
    number = job_headers.number(job)
    await core.advance(2_000)
    await core.restart(crash=True)
    await core.advance(1_000)

    async with core.broker.jobs.pinned(number) as later:
        assert (number, job_headers.number(later)) == (job.seq, number)
        assert later.seq > number
    assert not any("mantouJob" in each.content.properties for each in await core.drain(WORK))


async def test_a_job_that_waits_for_room_can_be_cancelled(start):
    core = await start(default_policy=Policy(max_bytes=1_000))
    await core.connect().send(WORK, "x" * 400, properties=REPEATING)
    await core.advance(5_000)
    [log] = core.broker.scheduler.queue.logs.values()
    assert list(log.held.values()) == [State.DELAYED]

    assert (await core.broker.jobs.cancel(lambda job: True)).done == 1

    await core.drain(WORK)
    await core.advance(5_000)
    assert (await core.texts(WORK), core.broker.scheduler.queue.count) == ([], 0)


@pytest.mark.parametrize("seed", range(8))
async def test_jobs_are_counted_rightly_while_they_come_fire_and_are_cancelled(core, seed):
    chance, jobs, producer = random.Random(seed), core.broker.jobs, core.connect()
    targets = [WORK, queue("other"), queue("work,other")]
    for _ in range(12):
        for _ in range(chance.choice([0, 5, 300])):
            schedule = {
                job_headers.DELAY: chance.randint(1, 3_000),
                job_headers.PERIOD: 700,
                job_headers.REPEAT: chance.choice([0, 0, 2]),
            }
            persistent = chance.random() < 0.7
            producer.post(chance.choice(targets), "job", persistent=persistent, properties=schedule)
        await core.settle()
        racing = [core.advance(chance.randint(1, 900)), jobs.count(WORK), jobs.count(WORK)]
        if chance.random() < 0.3:
            racing.append(jobs.cancel(lambda job: job.seq % 3 == 0))
        await asyncio.gather(*racing)
        await core.settle()
        bound = [
            job.content.destination async for job in backlog.scan([core.broker.scheduler.queue])
        ]
        count = await jobs.count(WORK)
        assert (count.scheduled, count.shared) == (bound.count(WORK), bound.count(targets[2]))


async def test_a_second_count_of_jobs_reads_none_of_them_again(core):
    await core.connect().send(WORK, "soon", properties={job_headers.DELAY: 10})
    await core.connect().send(WORK, "a", "b", properties={job_headers.DELAY: 60_000})
    assert (await core.broker.jobs.count(WORK)).scheduled == 3
    await core.advance(10)

    core.store.reads_fail = True
    assert (await core.broker.jobs.count(WORK)).scheduled == 2
