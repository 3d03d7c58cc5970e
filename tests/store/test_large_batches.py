"""A large batch is written in parts, which bounds its copies, and is still whole or absent."""

import asyncio
import sqlite3
import tracemalloc

import pytest

from mantou.core.model.errors import StoreError
from mantou.core.persistence.storage import Batch, BranchMessageRecord, CounterRecord
from mantou.store.sql.changes import TableChange, changes_of, portions, row_bytes
from mantou.store.sql.schema import MESSAGES
from mantou.store.sqlite.connection import Connection
from tests.store.rows import log, put, read, restart, row, seqs, until, with_lease

MB = 1024 * 1024
BODY = bytes(range(256)) * 400


def large(first=10, count=130):
    return [row(seq, payload=BODY) for seq in range(first, first + count)]


def test_portions_hold_every_change_once_and_exceed_the_limit_only_for_one_row():
    rows = [row(seq, payload=bytes(size)) for seq, size in enumerate([0, 800, 1, 5_000, 400, 400])]
    deleted = list(range(100, 125))
    changes = [TableChange(MESSAGES, rows, deleted)]
    parts = [each for part in portions(changes, 1_000) for each in part]
    assert [len(each.rows) for each in parts if each.rows] == [2, 1, 1, 2]
    assert [len(each.deleted) for each in parts if each.deleted] == [10, 10, 5]
    assert [one for each in parts for one in each.rows] == rows
    assert [key for each in parts for key in each.deleted] == deleted
    assert list(portions(changes, MB)) == [changes]


async def test_a_large_batch_of_every_kind_of_change_is_stored(store):
    await store.commit(put(log(), CounterRecord(1, 1), messages=[row(1), row(2)]))
    prepared = [BranchMessageRecord(n, 1, 1, BODY) for n in range(60)]
    batch = put(*prepared, messages=large())
    batch.deleted.append(1)
    batch.records[CounterRecord, 1] = None
    await store.commit(batch)
    await store.commit(Batch(messages=[row(500)]))
    assert (await restart(store))[1:] == prepared
    assert await read(store) == [row(2), *large(), row(500)]


async def test_a_large_batch_that_fails_at_its_end_stores_nothing(store):
    await store.commit(put(log(), messages=[row(1), row(2)]))
    with pytest.raises(StoreError):
        await store.commit(Batch(messages=[*large(), row(1)], deleted=[2]))
    await store.commit(Batch(messages=[row(3)]))
    assert await seqs(store) == [1, 2, 3]


async def test_a_large_batch_that_is_cut_off_halfway_is_unseen_and_then_stored_once(
    stores, sessions, server, database, proxy, proxied
):
    store = await stores(with_lease(proxied))
    await store.commit(put(log(), messages=[row(1)]))
    obstacle = await sessions(with_lease(database))
    await obstacle.execute("BEGIN")
    await obstacle.execute("UPDATE mantou_logs SET floor_seq = 1")
    waiting = {
        "postgresql": "SELECT pid FROM pg_stat_activity"
        " WHERE wait_event_type = 'Lock' AND datname = current_database()",
        "mysql": "SELECT id FROM information_schema.processlist"
        " WHERE info LIKE 'REPLACE INTO mantou_logs%' AND db = database()",
    }[server.scheme]
    commit = asyncio.create_task(store.commit(put(log(), messages=large())))
    await until(lambda: server.sql(waiting, database), "the last part to wait")
    assert server.sql("SELECT count(*) FROM mantou_messages", database) == ["1"]
    proxy.cut()
    await obstacle.execute("ROLLBACK")
    await commit
    assert await read(store) == [row(1), *large()]


async def test_a_large_batch_behind_the_fence_stores_nothing(stores, sessions, server, database):
    await stores(with_lease(database))
    stale = await sessions(with_lease(database))
    assert not await stale.write(changes_of(put(log(), messages=large())), epoch=99, number=1)
    assert server.sql("SELECT count(*) FROM mantou_messages", database) == ["0"]


async def test_a_database_gets_a_large_batch_without_a_copy_of_it_all(stores, database):
    store = await stores(with_lease(database))
    batch = put(log(), messages=large(count=500))
    tracemalloc.start()
    try:
        await store.commit(batch)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 24 * MB < row_bytes(MESSAGES, batch.messages) / 2


def test_sqlite_is_given_a_large_batch_in_small_statements():
    connection = Connection.unsynced(":memory:")
    connection.upgrade(0)
    connection.raw.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 20 * len(MESSAGES.columns))
    connection.write([TableChange(MESSAGES, large(count=543), ())])
    assert connection.rows("SELECT count(*) FROM mantou_messages") == [(543,)]
    connection.close()
