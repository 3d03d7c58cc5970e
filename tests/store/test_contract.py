"""What the core relies on, on every kind of store."""

import asyncio
import random
from typing import get_args, get_type_hints

import pytest

from mantou.core.model.errors import StoreError
from mantou.core.persistence.storage import (
    Batch,
    BranchMessageRecord,
    CounterRecord,
    DestinationRecord,
    LogRecord,
    NoteRecord,
    Record,
)
from mantou.store.sql import schema
from tests.store.rows import log, put, read, restart, row, seqs, tidy

TEXTS = ["", "a", "A", "a ", "á", "a\u0301", "a\0b", "\ud800", "\ud83d\ude00", "😀", "';--\\%s?$1"]
BYTES = [b"", b"\0", b"\0\0", bytes(range(256)), b"\\x00", b"'\"\\", b"\xff\xfe"]
NUMBERS = [0, -1, 2**31, 2**63 - 1, -(2**63)]


def by_type(records):
    """Records of different types can be equal as tuples."""
    return {(type(record), record.id): record for record in records}


async def test_a_new_store_is_empty_and_healthy(store):
    assert await store.load() == []
    assert await read(store) == []
    assert store.is_held()
    assert store.healthy


async def test_every_record_type_keeps_any_text_bytes_and_number(store):
    samples = {str: TEXTS, bytes: BYTES, int: NUMBERS}
    records = []
    for kind in get_args(Record):
        fields = list(get_type_hints(kind).values())[1:]
        for n in range(len(TEXTS)):
            values = [samples[t][(n + at) % len(samples[t])] for at, t in enumerate(fields)]
            records.append(kind(n, *values))
    await store.commit(put(*records))
    assert by_type(await restart(store)) == by_type(records)


async def test_a_record_is_replaced_or_deleted_by_type_and_id(store):
    await store.commit(put(CounterRecord(1, 5), CounterRecord(2, 6), NoteRecord(1, "n", b"")))
    batch = put(CounterRecord(2, 7))
    batch.records[CounterRecord, 1] = batch.records[DestinationRecord, 99] = None
    await store.commit(batch)
    assert await restart(store) == [CounterRecord(2, 7), NoteRecord(1, "n", b"")]


@pytest.mark.parametrize("count", [1, 15, 1_700])
async def test_messages_come_back_exactly_after_a_restart(store, count):
    rows = [row(seq, payload=BYTES[seq % len(BYTES)]) for seq in range(1, count + 1)]
    await store.commit(put(log(), messages=rows))
    await restart(store)
    assert await read(store) == rows
    assert await store.fetch([*range(count + 5, 0, -1), 1], spilled=False) == rows
    assert await store.fetch([], spilled=False) == []


async def test_a_page_of_empty_payloads_is_read(store):
    rows = [row(seq, payload=b"") for seq in range(1, 41)]
    await store.commit(put(log(), messages=rows))
    assert await read(store) == rows


@pytest.mark.parametrize("spilled", [False, True])
async def test_a_read_keeps_to_its_log_its_range_and_its_limits(store, spilled):
    rows = [row(seq, log_id=1 + seq % 2, payload=bytes(10)) for seq in range(1, 21)]
    await store.commit(Batch(spilled=rows) if spilled else put(log(1), log(2), messages=rows))
    assert await seqs(store, spilled=spilled, after_seq=4, through_seq=10) == [6, 8, 10]
    assert await seqs(store, spilled=spilled, max_rows=2) == [2, 4]
    assert await seqs(store, spilled=spilled, max_bytes=30) == [2, 4, 6]
    assert await seqs(store, spilled=spilled, max_bytes=29) == [2, 4]
    assert await seqs(store, spilled=spilled, max_bytes=1) == [2]
    assert await seqs(store, spilled=spilled, after_seq=20) == []
    assert await seqs(store, spilled=not spilled) == []


async def test_ranges_of_many_logs_are_read_at_once(store):
    rows = [row(seq, log_id=1 + seq % 100) for seq in range(1, 401)]
    await store.commit(put(*(log(n) for n in range(1, 101)), messages=rows))
    ranges = [(n, 100, 300 if n % 2 else 100) for n in range(100, 29, -1)]

    assert await store.read_ranges(ranges) == [
        [each for each in rows if each[1] == n and after < each[0] <= through]
        for n, after, through in ranges
    ]


@pytest.mark.parametrize("spilled", [False, True])
async def test_due_messages_are_paged_by_time_and_then_sequence(store, spilled):
    rows = [row(seq, due_ms=(0, 900, 500)[seq % 3]) for seq in range(1, 61)]
    other = row(61, log_id=2, due_ms=1)
    both = [*rows, other]
    await store.commit(Batch(spilled=both) if spilled else put(log(1), log(2), messages=both))
    found, after = [], (0, 0)
    while page := await store.due(1, spilled=spilled, after=after, max_rows=7):
        assert len(page) <= 7
        found += page
        after = page[-1][:2]
    assert found == sorted((r[5], r[0], len(r[8])) for r in rows if r[5])


async def test_deleting_covers_absent_messages_and_those_of_the_same_batch(store):
    await store.commit(put(log(), messages=map(row, range(1, 2_001))))
    await store.commit(Batch(messages=[row(2_001), row(2_002)], deleted=[*range(2, 2_002), 9_999]))
    assert await seqs(store) == [1, 2_002]


async def test_a_refused_batch_stores_nothing_and_the_store_goes_on(store):
    await store.commit(put(log(), messages=[row(1), row(2)]))
    batch = put(CounterRecord(1, 1), messages=[*map(row, range(3, 700)), row(1)])
    batch.deleted.append(2)
    with pytest.raises(StoreError) as refusal:
        await store.commit(batch)
    assert refusal.type is StoreError
    assert not store.healthy
    await store.commit(Batch(messages=[row(3)]))
    assert store.healthy
    assert await seqs(store) == [1, 2, 3]
    assert [type(record) for record in await store.load()] == [LogRecord]


async def test_a_number_that_does_not_fit_is_refused(store):
    with pytest.raises(StoreError):
        await store.commit(put(CounterRecord(1, 2**63)))
    assert await store.load() == []


async def test_load_raises_a_log_to_its_newest_message_and_never_lowers_it(store):
    ahead = log(2)._replace(last_seq=50, last_ordinal=40, last_volume=999)
    await store.commit(put(log(1), ahead, log(3), messages=[row(1), row(2), row(3, log_id=2)]))
    raised = log(1)._replace(last_seq=2, last_ordinal=2, last_volume=20)
    assert await restart(store) == [raised, ahead, log(3)]


async def test_values_larger_than_a_mysql_packet_survive(store):
    large = random.Random(1).randbytes(17 * 1024 * 1024)
    rows = [row(1), row(2, payload=large), row(3)]
    record = BranchMessageRecord(1, 1, 1, large[:3_000_000])
    await store.commit(put(record, messages=rows))
    assert await restart(store) == [record]
    assert await read(store) == rows
    assert await seqs(store, max_bytes=len(large)) == [1]


async def test_tidy_deletes_what_is_under_a_floor_and_nothing_else(store):
    rows = [row(seq, log_id=1 + seq % 2) for seq in range(1, 5_001)]
    await store.commit(put(log(1), log(2), messages=rows))
    await tidy(store)
    await store.commit(put(log(1, floor_seq=4_995)))
    await tidy(store)
    assert await seqs(store, 1) == [4_996, 4_998, 5_000]
    await store.commit(put(log(1, floor_seq=4_998)))
    await tidy(store)
    assert await seqs(store, 1) == [5_000]
    assert len(await seqs(store, 2)) == 2_500


@pytest.mark.parametrize("restarted", [False, True])
async def test_tidy_finishes_deleted_logs_and_floors_even_after_a_restart(store, restarted):
    logs = range(1, 41)
    await store.commit(put(*map(log, logs), messages=[row(n, log_id=n) for n in logs]))
    await tidy(store)
    batch = put(*(log(n, floor_seq=n) for n in logs if n % 3 == 1))
    batch.records |= {(LogRecord, n): None for n in logs if n % 3 == 2}
    await store.commit(batch)
    if restarted:
        await restart(store)
    await tidy(store)
    assert [r[0] for r in await store.fetch(logs, spilled=False)] == list(range(3, 41, 3))


async def test_the_spill_takes_a_batch_twice_is_tidied_and_is_gone_after_a_restart(store):
    batch = Batch(spilled=[row(seq, payload=bytes(1_000)) for seq in range(1, 101)])
    await store.commit(batch)
    await store.commit(batch)
    assert store.spill_bytes > 100_000
    await store.commit(Batch(spill_deleted=[99], spill_floors={1: 97}))
    await tidy(store)
    assert await seqs(store, spilled=True) == [98, 100]
    assert await store.fetch([99, 100], spilled=True) == batch.spilled[-1:]
    assert store.spill_bytes < 50_000
    await restart(store)
    assert await seqs(store, spilled=True) == []
    assert store.spill_bytes == 0


async def test_the_size_follows_what_is_stored_at_once_and_across_a_restart(store):
    def megabytes():
        return round(store.size_bytes / 10**6)

    def large(seq, log_id, ordinal):
        return (seq, log_id, ordinal, ordinal * 10**6, 0, 0, 0, 1, bytes(10**6))

    await store.commit(put(log(1), log(2), messages=[large(1, 1, 1), large(2, 1, 2)]))
    await store.commit(Batch(messages=[large(3, 2, 1)]))
    assert megabytes() == 3
    await store.commit(put(log(1, floor_seq=1)._replace(removed_count=1, removed_volume=10**6)))
    await tidy(store)
    assert megabytes() == 2
    await restart(store)
    assert megabytes() == 2
    await store.commit(Batch(records={(LogRecord, 2): None}))
    await tidy(store)
    assert megabytes() == 1


async def test_a_second_broker_is_refused_and_told_who_has_the_store(store, stores, url):
    with pytest.raises(StoreError, match=r"in use by .*process \d+"):
        await stores(url)
    await store.commit(put(log()))


async def test_a_standby_takes_over_all_that_was_stored(store, stores, url):
    standby = await stores(url, acquire=False)
    waiting = asyncio.Event()
    takeover = asyncio.create_task(standby.acquire(on_standby=waiting.set))
    await waiting.wait()
    await store.commit(put(log(), messages=[row(1)]))
    assert not standby.is_held()
    lost = asyncio.create_task(store.wait_lost())
    await store.release()
    await asyncio.gather(takeover, lost)
    assert await seqs(standby) == [1]
    with pytest.raises(StoreError):
        await store.commit(Batch(messages=[row(2)]))


async def test_a_standby_can_be_cancelled_and_try_again(store, stores, url):
    standby = await stores(url, acquire=False)
    waiting = asyncio.Event()
    takeover = asyncio.create_task(standby.acquire(on_standby=waiting.set))
    await waiting.wait()
    takeover.cancel()
    await asyncio.wait([takeover])
    await store.release()
    assert await restart(standby) == []


async def test_an_older_store_is_migrated_and_a_newer_one_refused(store, stores, url, monkeypatch):
    await store.commit(put(CounterRecord(1, 21)))
    await store.release()
    with monkeypatch.context() as later_release:
        doubling = ["UPDATE mantou_counters SET value = value * 2"]
        later = schema.Format(schema.FORMATS[-1].tables, lambda _: doubling)
        later_release.setattr(schema, "FORMATS", [*schema.FORMATS, later])
        assert await restart(store) == [CounterRecord(1, 42)]
        assert await restart(store) == [CounterRecord(1, 42)]
        await store.release()
    newer = schema.current_version() + 1
    with pytest.raises(StoreError, match=rf"has format {newer}.*Upgrade Mantou"):
        await stores(url)


async def test_an_audit_counts_the_rows_that_are_missing_above_the_floor(store):
    record = log(floor_seq=2)._replace(removed_count=2)
    await store.commit(put(record, log(2), messages=map(row, range(1, 10))))
    assert [await store.audit(log_id) for log_id in (1, 2, 3)] == [0, 0, 0]
    await store.commit(Batch(deleted=[1, 4, 5]))
    assert await store.audit(1) == 2
