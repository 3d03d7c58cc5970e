"""One broker at a time serves from a database, and only that one can write to it."""

import asyncio

import pytest

from mantou.core.model.errors import StoreLost
from mantou.core.persistence.storage import Batch, CounterRecord
from mantou.store.database import lease
from mantou.store.database.lease import LeaseState, LeaseWatch
from tests.store.rows import log, put, read, row, seqs, until, with_lease

HOUR_MS = 3_600_000
RUN_OUT = "UPDATE mantou_lease SET expires_ms = 1"


def state(renewals=0, *, left_ms=3_000, now_ms=10 * HOUR_MS):
    return LeaseState(1, renewals, 3_000, now_ms + left_ms, b"", now_ms)


def test_a_lease_met_for_the_first_time_runs_out_by_the_databases_clock():
    watch = LeaseWatch()
    assert not watch.is_free(state(left_ms=1_000), 50.0)
    assert not watch.is_free(state(left_ms=1), 50.999)
    assert watch.is_free(state(left_ms=0), 51.0)
    assert LeaseWatch().is_free(state(left_ms=-1), 50.0)


@pytest.mark.parametrize("jump_ms", [HOUR_MS, -HOUR_MS])
def test_a_jump_of_the_databases_clock_neither_shortens_nor_stretches_a_watched_lease(jump_ms):
    watch = LeaseWatch()
    watch.is_free(state(), 50.0)
    jumped = state(1, left_ms=3_000 - jump_ms)
    assert not watch.is_free(jumped, 51.0)
    assert not watch.is_free(jumped, 53.999)
    assert watch.is_free(jumped, 54.0)


def test_a_released_lease_is_free_at_once():
    watch = LeaseWatch()
    assert not watch.is_free(state(), 50.0)
    assert watch.is_free(state()._replace(expires_ms=0), 50.0)


async def test_the_holder_stops_by_itself_before_its_term_ends(stores, database, monkeypatch):
    store = await stores(with_lease(database, 600_000))
    taken_at = lease.monotonic()
    monkeypatch.setattr(lease, "monotonic", lambda: taken_at + 500)
    assert store.is_held()
    monkeypatch.setattr(lease, "monotonic", lambda: taken_at + 590)
    assert not store.is_held()
    assert not store.healthy
    with pytest.raises(StoreLost):
        await store.commit(put(log()))


async def test_a_broker_that_missed_a_takeover_stores_nothing(stores, server, database):
    old = await stores(with_lease(database))
    await old.commit(put(log(), CounterRecord(1, 1), messages=[row(1)]))
    server.sql(RUN_OUT, database)
    new = await stores(with_lease(database))
    records = await new.load()
    assert old.is_held()

    batch = put(CounterRecord(1, 2), messages=[row(2)])
    batch.deleted.append(1)
    with pytest.raises(StoreLost):
        await old.commit(batch)
    await old.wait_lost()
    await old.release()

    assert await new.load() == records
    await new.commit(Batch(messages=[row(3)]))
    assert await seqs(new) == [1, 3]
    assert server.sql("SELECT count(*) FROM mantou_lease WHERE expires_ms > 1", database) == ["1"]


@pytest.mark.parametrize("move", ["epoch = epoch + 1", "batch = batch - 1"])
async def test_the_fence_alone_stops_a_write(stores, server, database, move):
    """The second case is a database that went back in time, such as a lagging replica."""
    store = await stores(with_lease(database))
    await store.commit(put(log(), messages=[row(1)]))
    server.sql(f"UPDATE mantou_fence SET {move}", database)
    with pytest.raises(StoreLost):
        await store.commit(Batch(messages=[row(2)], deleted=[1]))
    assert not store.is_held()
    assert server.sql("SELECT seq FROM mantou_messages", database) == ["1"]


async def test_a_writer_stuck_in_a_transaction_does_not_block_the_takeover(
    stores, sessions, server, database
):
    await (await stores(database)).release()
    stuck = await sessions(with_lease(database))
    await stuck.become_writer()
    await stuck.execute("BEGIN")
    await stuck.execute("UPDATE mantou_fence SET batch = batch + 1")
    await stuck.execute("INSERT INTO mantou_counters VALUES (1, 1)")
    async with asyncio.timeout(30):
        store = await stores(with_lease(database))
    assert await store.load() == []


async def test_of_brokers_that_start_together_on_a_new_database_one_serves(stores, database):
    brokers = [await stores(with_lease(database), acquire=False) for _ in range(4)]
    standing_by = set()
    turns = [
        asyncio.create_task(each.acquire(on_standby=lambda each=each: standing_by.add(each)))
        for each in brokers
    ]
    for seq in range(1, 5):
        done, turns = await asyncio.wait(turns, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
        await until(lambda: len(standing_by) >= 3, "the others to stand by")
        [holder] = [each for each in brokers if each.is_held()]
        assert await seqs(holder) == list(range(1, seq))
        await holder.commit(put(log(), messages=[row(seq)]))
        await holder.release()


async def test_a_broker_that_is_cut_off_gives_up_before_the_standby_begins(
    stores, database, proxy, proxied
):
    await (await stores(database)).release()
    old = await stores(with_lease(proxied, 2_000))
    await old.commit(put(log(), messages=[row(1)]))
    new = await stores(with_lease(database), acquire=False)
    proxy.admitting = False
    proxy.go_silent()
    unanswered = asyncio.create_task(old.commit(Batch(messages=[row(2)])))

    await new.acquire(on_standby=lambda: None)

    assert not old.is_held()
    with pytest.raises(StoreLost):
        await unanswered
    assert await read(new) == [row(1)]
