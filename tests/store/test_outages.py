"""When the database or the way to it fails, a batch is stored once or is not confirmed."""

import asyncio

import pytest

from mantou.core.model.errors import StoreError, StoreLost
from mantou.core.persistence.storage import Batch
from mantou.store.database import lease
from tests.store.rows import log, put, row, seqs, tidy, until, with_lease


@pytest.fixture
async def store(stores, proxied):
    """It has written a batch like the tests' own, so the next is a single request."""
    store = await stores(with_lease(proxied))
    await store.commit(put(log()))
    await store.commit(Batch(messages=[row(1)]))
    return store


async def send(store, seq):
    commit = asyncio.create_task(store.commit(Batch(messages=[row(seq)])))
    await asyncio.sleep(0)
    return commit


async def test_a_commit_whose_answer_is_lost_is_confirmed_and_not_repeated(
    store, proxy, server, database
):
    proxy.swallow_responses()
    commit = await send(store, 2)
    await until(lambda: "2" in server.sql("SELECT seq FROM mantou_messages", database), "the row")
    assert not commit.done()
    proxy.cut()
    await commit  # a repeat would break the primary key
    await store.commit(Batch(messages=[row(3)]))
    assert await seqs(store) == [1, 2, 3]


async def test_a_commit_that_never_arrived_is_repeated(store, proxy):
    proxy.swallow_requests()
    commit = await send(store, 2)
    proxy.cut()
    await commit
    assert await seqs(store) == [1, 2]


async def test_a_commit_that_the_server_is_still_working_on_is_stored_once(
    store, proxy, sessions, server, database
):
    waiting = {
        "postgresql": "SELECT pid FROM pg_stat_activity"
        " WHERE wait_event_type = 'Lock' AND datname = current_database()",
        "mysql": "SELECT id FROM information_schema.processlist"
        " WHERE info LIKE 'UPDATE mantou_fence%' AND db = database()",
    }[server.scheme]
    obstacle = await sessions(with_lease(database))
    await obstacle.execute("BEGIN")
    await obstacle.execute("UPDATE mantou_fence SET batch = batch + 100")
    commit = await send(store, 2)
    first = await until(lambda: set(server.sql(waiting, database)), "the commit to wait")
    proxy.cut_client_side()
    await until(lambda: set(server.sql(waiting, database)) - first, "the broker to ask again")
    await obstacle.execute("ROLLBACK")
    await commit
    assert await seqs(store) == [1, 2]


async def test_a_commit_waits_out_an_outage_shorter_than_the_lease(store, proxy):
    proxy.admitting = False
    proxy.cut()
    commit = await send(store, 2)
    await until(lambda: not store.healthy, "the store to notice")
    assert not commit.done()
    proxy.admitting = True
    await commit
    assert store.healthy
    assert await seqs(store) == [1, 2]


async def test_a_read_is_repeated_on_a_new_connection(store, proxy):
    proxy.cut()
    assert await seqs(store) == [1]


async def test_a_longer_outage_ends_the_lease_and_the_store_is_taken_again(
    stores, database, proxy, proxied
):
    await (await stores(database)).release()
    store = await stores(with_lease(proxied, 2_000))
    await store.commit(put(log(), messages=[row(1)]))
    proxy.admitting = False
    proxy.cut()
    with pytest.raises(StoreLost):
        await store.commit(Batch(messages=[row(2)]))
    await store.release()

    waiting = asyncio.Event()
    comeback = asyncio.create_task(store.acquire(on_standby=waiting.set))
    await waiting.wait()
    assert not store.healthy
    proxy.admitting = True
    await comeback
    assert store.healthy
    assert await seqs(store) == [1]


async def test_a_call_that_fails_just_as_the_lease_runs_out_reports_the_loss(
    stores, proxy, proxied, monkeypatch
):
    store = await stores(with_lease(proxied, 600_000))
    await store.commit(put(log()))
    proxy.swallow_requests()
    commit = await send(store, 1)
    later = lease.monotonic() + 600
    monkeypatch.setattr(lease, "monotonic", lambda: later)
    proxy.cut()
    with pytest.raises(StoreLost):
        await commit


async def test_an_idle_store_is_unhealthy_for_just_as_long_as_it_cannot_write(
    store, server, database
):
    await tidy(store)
    server.sql("ALTER TABLE mantou_fence RENAME TO elsewhere", database)
    with pytest.raises(StoreError, match="mantou_fence"):
        await store.commit(Batch(messages=[row(2)]))
    await tidy(store)
    assert not store.healthy
    server.sql("ALTER TABLE elsewhere RENAME TO mantou_fence", database)
    await tidy(store)
    assert store.healthy
    assert await seqs(store) == [1]
