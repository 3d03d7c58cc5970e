"""The log in front of the embedded store's tables. A copy of a folder in use stands for a crash."""

import asyncio
import json
import os
import random
import shutil
import subprocess
from contextlib import suppress

import pytest

from mantou import connect
from mantou.core.model.address import Kind
from mantou.core.model.errors import StoreDamaged, StoreError
from mantou.core.persistence.storage import (
    Batch,
    CounterRecord,
    DestinationRecord,
    LogRecord,
    NoteRecord,
)
from mantou.store.check import check_folder
from mantou.store.embedded import commitlog
from mantou.store.embedded.backup import back_up
from mantou.store.embedded.disk import Disk
from mantou.store.sql.changes import TableChange
from mantou.store.sql.schema import tables_of
from tests.store.brokers import mantou
from tests.store.damage import contents, run_sql, spoil_what_differs
from tests.store.rows import log, put, read, row, seqs, tidy

LOG = "mantou.db-commits"
HIGH_WATER = "mantou.db-highwater"


@pytest.fixture
def crashed(tmp_path):
    copies = (tmp_path / f"crash-{number}" for number in range(10_000))
    return lambda: shutil.copytree(
        tmp_path / "data", next(copies), ignore=shutil.ignore_patterns("*.reserve", "*-shm")
    )


def in_tables(data):
    return [seq for (seq,) in run_sql(data / "mantou.db", "SELECT seq FROM mantou_messages")]


def flip(data, text):
    path = data / LOG
    path.write_bytes(path.read_bytes().replace(text, text.upper()))


async def three_commits(stores):
    store = await stores()
    for seq in 1, 2, 3:
        await store.commit(put(log(), messages=[row(seq)]))
    return store


async def test_what_is_only_in_the_log_survives_a_crash_and_a_second_one(stores, crashed):
    await three_commits(stores)
    assert in_tables(crashed()) == []
    data = crashed()
    assert await seqs(await stores(data=data)) == [1, 2, 3]
    assert await seqs(await stores(data=shutil.copytree(data, data / "again"))) == [1, 2, 3]


async def test_the_records_of_many_queues_do_not_keep_a_batch_from_the_log(stores, crashed):
    store = await stores()
    logs = [log(number) for number in range(1, 2_001)]
    await store.commit(put(*logs, messages=[row(1)]))
    assert in_tables(data := crashed()) == []
    assert len(await (await stores(data=data)).load()) == 2_000
    await store.commit(put(messages=[row(2, payload=bytes(65 * 1024))]))
    assert in_tables(crashed()) == [1, 2]


async def test_a_torn_last_entry_is_dropped(stores, crashed):
    store = await three_commits(stores)
    high_water = (crashed() / HIGH_WATER).read_bytes()
    await store.commit(put(log(), messages=[row(4)]))
    flip(data := crashed(), b"bun 4")
    (data / HIGH_WATER).write_bytes(high_water)
    assert await seqs(await stores(data=data)) == [1, 2, 3]


async def test_a_confirmed_last_entry_that_is_damaged_is_not_taken_for_torn(stores, crashed):
    await three_commits(stores)
    flip(data := crashed(), b"bun 3")
    with pytest.raises(StoreDamaged, match=r"the last 1 commit\(s\) are missing"):
        await stores(data=data)


async def test_a_torn_sector_takes_no_earlier_entry_with_it(stores, crashed):
    store = await three_commits(stores)
    before = crashed()
    await store.commit(put(log(), messages=[row(4)]))
    spoil_what_differs(before / LOG, crashed() / LOG)
    assert await seqs(await stores(data=before)) == [1, 2, 3]


async def test_an_entry_shows_that_an_earlier_fold_is_missing_without_the_high_water_mark(
    stores, crashed
):
    store = await three_commits(stores)
    await tidy(store)
    await store.commit(put(log(), messages=[row(4)]))
    data = crashed()
    for name in HIGH_WATER, "mantou.db-wal":
        (data / name).unlink()
    with pytest.raises(StoreDamaged, match=r"are missing from mantou\.db-wal"):
        await stores(data=data)


async def test_a_damaged_entry_before_a_sound_one_is_refused_and_left_untouched(stores, crashed):
    await three_commits(stores)
    flip(data := crashed(), b"bun 2")
    before = contents(data)
    with pytest.raises(StoreError, match=r"is damaged \(mantou\.db-commits is unreadable"):
        await stores(data=data)
    check = mantou("store", "check", "--data", data)
    assert (check.returncode, "commits is unreadable" in check.stdout) == (1, True)
    assert all(contents(data)[name] == before[name] for name in before)


async def test_entries_that_were_folded_are_not_taken_again(stores, crashed):
    store = await three_commits(stores)
    await tidy(store)
    batch = put(log()._replace(last_seq=3, last_ordinal=3))
    batch.deleted += [2, 3]
    await store.commit(batch)
    await tidy(store)
    assert await seqs(await stores(data=crashed())) == [1]


async def test_a_backup_restored_beside_a_later_log_ignores_it(stores, crashed, tmp_path):
    store = await three_commits(stores)
    backup = back_up(tmp_path / "data", tmp_path / "backup")
    await store.commit(Batch(messages=[row(4)], deleted=[1]))
    await store.release()
    shutil.copy(backup, tmp_path / "data")
    assert await seqs(await stores()) == [1, 2, 3]
    assert await seqs(await stores(data=crashed())) == [1, 2, 3]


async def test_the_file_alone_is_whole_after_a_clean_stop(stores, tmp_path, caplog):
    await (await three_commits(stores)).release()
    (tmp_path / "data" / LOG).unlink()
    assert await seqs(await stores()) == [1, 2, 3]
    assert not caplog.text


@pytest.mark.parametrize("left", [None, 500], ids=["missing", "cut short"])
async def test_a_log_that_is_not_whole_after_a_crash_is_noticed_by_all(
    stores, crashed, tmp_path, left
):
    await three_commits(stores)
    ((data := crashed()) / HIGH_WATER).unlink()  # as a power cut may
    os.truncate(data / LOG, left) if left else (data / LOG).unlink()
    before, cause = contents(data), f"{LOG} is {'cut short' if left else 'missing'}"
    with pytest.raises(StoreDamaged, match=cause):
        await stores(data=data)
    with pytest.raises(StoreDamaged, match=cause):
        back_up(data, tmp_path / "backup")
    assert cause in check_folder(data).problems[0]
    assert all(contents(data)[name] == before[name] for name in before)
    assert not any((tmp_path / "backup").iterdir())


async def test_check_counts_the_tables_and_the_log_as_one(stores, crashed):
    store = await stores()
    queue = DestinationRecord(log().owner_id, Kind.QUEUE, "orders", 0)
    rows = [row(seq, payload=bytes(10)) for seq in range(1, 6)]
    await store.commit(put(CounterRecord(1, 9), queue, log(), messages=rows[:3]))
    await tidy(store)
    batch = put(log()._replace(removed_count=1, removed_volume=10), messages=rows[3:])
    batch.deleted.append(2)
    await store.commit(batch)
    found = json.loads(mantou("store", "check", "--json", "--data", crashed()).stdout)
    assert (found["problems"], found["messages"], found["message_bytes"]) == ([], 4, 40)


@pytest.mark.parametrize("seed", range(3))
async def test_it_holds_what_a_store_without_a_log_does_at_any_crash(stores, crashed, seed):
    chance = random.Random(seed)
    store, plain = await stores(), await stores("memory:")
    floors, seq = {1: 0, 2: 0, 3: 0}, 0
    for step in range(400):
        batch = Batch()
        for _ in range(chance.randrange(4)):
            seq += 1
            size = chance.choice([0, 10, 5_000, 20_000, 20_000] * 20 + [70_000])
            batch.messages.append(row(seq, chance.randint(1, 3), chance.randbytes(size)))
        batch.deleted += {max(1, seq - chance.randrange(99)) for _ in range(chance.randrange(3))}
        note = NoteRecord(chance.randrange(3), "é", chance.randbytes(3))
        batch.records[NoteRecord, note.id] = chance.choice([note, None])
        log_id = chance.randint(1, 3)
        if chance.random() < 0.05:
            floors[log_id] = chance.randint(floors[log_id], seq)
        for each in floors if step == 0 else [log_id]:
            batch.records[LogRecord, each] = log(each, floors[each])._replace(
                last_seq=seq, last_ordinal=seq, last_volume=seq * 10
            )
        await asyncio.gather(store.commit(batch), plain.commit(batch))
        if chance.random() < 0.02:
            await store.tidy()
        if chance.random() < 0.04:
            after = chance.randint(floors[log_id], seq)
            bounds = {"after_seq": after, "through_seq": chance.randint(after, seq)}
            assert await read(store, log_id, **bounds) == await read(plain, log_id, **bounds)
        if step % 100 == 99:
            revived = await stores(data=crashed())
            for each, floor in floors.items():
                expected = await read(plain, each, after_seq=floor)
                assert await read(revived, each, after_seq=floor) == expected
            notes = [[r for r in await s.load() if type(r) is NoteRecord] for s in (revived, plain)]
            assert notes[0] == notes[1]


async def test_after_a_fold_has_failed_the_next_batch_goes_to_the_tables(stores, crashed):
    store = await three_commits(stores)
    with pytest.raises(StoreError):
        await store.commit(Batch(messages=[row(3)]))
    await store.commit(Batch(messages=[row(4)]))
    assert in_tables(crashed()) == [1, 2, 3, 4]


async def test_deleting_an_absent_message_does_not_take_a_later_one(stores):
    store = await stores()
    await store.commit(Batch(deleted=[1]))
    await store.commit(put(log(), messages=[row(1)]))
    assert await seqs(store) == [1]


async def test_a_full_log_is_folded_and_used_again(stores, crashed, tmp_path):
    store = await stores()
    for seq in range(1, 121):
        await store.commit(put(log(), messages=[row(seq, payload=bytes(20_000))]))
    assert (tmp_path / "data" / LOG).stat().st_size == Disk.commit_log_bytes
    assert 100 < len(in_tables(crashed())) < 120
    assert await seqs(await stores(data=crashed())) == list(range(1, 121))


def test_a_log_of_format_1_is_read():
    def numbers(*values):
        return b"".join(value.to_bytes(8, "little") for value in values)

    messages = b"\0\1\0\0\0\1\0\0\0" + numbers(*range(1, 9), 3) + b"bun" + numbers(40)
    notes = b"\x09\1\0\0\0\0\0\0\0" + numbers(5, 1, 2) + b"nvv"
    entry = numbers(77) + bytes.fromhex("80000000 62d082a0") + messages + notes
    tables = tables_of(1)
    [found] = commitlog.scan(entry + bytes(99), version=1, salt=77)
    assert found.changes == [
        TableChange(tables[0], [(*range(1, 9), b"bun")], (40,)),
        TableChange(tables[9], [(5, b"n", b"vv")], ()),
    ]
    assert [table.name.removeprefix("mantou_") for table in tables] == [
        "messages",
        *("counters", "destinations", "logs", "subscriptions", "positions", "producers"),
        *("branches", "branch_messages", "notes"),
    ]


@pytest.mark.parametrize("end", ["killed", "stopped"])
@pytest.mark.parametrize("left", [None, 0, 5_000], ids=["deleted", "emptied", "cut short"])
@pytest.mark.parametrize("name", ["", "-wal", "-commits", "-highwater", "-stamp"])
async def test_a_file_that_goes_under_a_running_broker_loses_nothing_silently(
    stores, crashed, tmp_path, name, left, end
):
    store, confirmed = await three_commits(stores), [1, 2, 3]
    await tidy(store)
    path = tmp_path / "data" / f"mantou.db{name}"
    path.unlink() if left is None else os.truncate(path, left)
    with suppress(StoreError):
        for seq in 4, 5, 6:
            await store.commit(put(log(), messages=[row(seq)]))
            confirmed.append(seq)
            if seq == 4:
                await tidy(store)
    data = crashed() if end == "killed" else path.parent
    with suppress(StoreDamaged):
        await store.release()
    try:
        assert await seqs(await stores(data=data)) == confirmed
    except StoreDamaged:
        assert name in ("", "-wal") or (name, end) == ("-commits", "killed")


@pytest.mark.parametrize("when", ["tidy", "release"])
@pytest.mark.parametrize("gone", ["file", "folder"])
async def test_a_store_that_is_deleted_in_use_is_rescued(stores, tmp_path, gone, when):
    store, data = await three_commits(stores), tmp_path / "data"
    (data / "mantou.db").unlink() if gone == "file" else shutil.rmtree(data)
    with pytest.raises(StoreDamaged, match="has saved all that it held") as rescue:
        await getattr(store, when)()
    assert not store.healthy
    await store.release()

    with pytest.raises(StoreDamaged, match="has saved all that it held"):
        await stores()
    salvage = mantou("store", "salvage", tmp_path / "new", "--data", data)
    assert "has saved all that it held" in salvage.stderr
    subprocess.run(["sh", "-c", str(rescue.value).split("`")[1]], check=True)
    assert await seqs(await stores()) == [1, 2, 3]


async def test_a_deleted_store_that_cannot_be_rescued_yet_takes_no_sends_and_can_be_drained(
    stores, tmp_path, caplog
):
    store, data = await three_commits(stores), tmp_path / "data"
    shutil.rmtree(data)
    data.symlink_to("nowhere")
    await tidy(store)
    assert "It could not be saved" in caplog.text

    with pytest.raises(StoreError, match="do not stop it"):
        await store.commit(put(log(), messages=[row(4)]))
    await store.commit(Batch(deleted=[1]))
    assert (await seqs(store), store.healthy) == ([2, 3], False)

    data.unlink()
    with pytest.raises(StoreDamaged, match="has saved"):
        await store.release()
    [copy] = data.iterdir()
    assert in_tables(copy) == [2, 3]


@pytest.mark.parametrize("name", ["wal", "shm", "commits", "highwater", "stamp"])
async def test_another_file_that_is_deleted_in_use_is_made_again(
    stores, crashed, tmp_path, caplog, name
):
    store, file = await three_commits(stores), tmp_path / f"data/mantou.db-{name}"
    await seqs(store)  # which folds them into the write-ahead log
    file.unlink()
    await store.commit(put(log(), messages=[row(4)]))
    await tidy(store)
    await store.commit(put(log(), messages=[row(5)]))
    assert (file.name in caplog.text, file.exists(), store.healthy) == (True, True, True)
    assert await seqs(await stores(data=crashed())) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("how", ["zeroed", "cut", "flipped"])
def test_a_clean_stop_does_not_copy_a_damaged_write_ahead_log_into_the_file(serve, how):
    broker = serve()
    with connect(broker.url) as connection:
        connection.queue("orders").send("bun" * 50_000)  # too large for the commit log
    wal = broker.data / "mantou.db-wal"
    before, sound = (broker.data / "mantou.db").read_bytes(), wal.read_bytes()
    with wal.open("r+b") as file:
        file.seek(sound.index(b"bunbun"))
        file.truncate() if how == "cut" else file.write(bytes(9_000) if how == "zeroed" else b"c")

    assert broker.stop() == 1
    assert "mantou.db-wal is not as it was written" in broker.log
    assert (broker.data / "mantou.db").read_bytes() == before
    assert check_folder(broker.data).problems


async def test_a_damaged_stamp_does_not_refuse_a_start(stores, crashed):
    await three_commits(stores)
    stamp = (data := crashed()) / "mantou.db-stamp"
    stamp.write_bytes(stamp.read_bytes()[:-8] + b"anything")
    assert await seqs(await stores(data=data)) == [1, 2, 3]


async def test_a_broker_that_meets_damage_leaves_the_file_and_its_logs_as_they_are(
    stores, tmp_path
):
    store, data = await three_commits(stores), tmp_path / "data"
    await store.commit(Batch(messages=[(*row(4)[:6], 1 << 48, *row(4)[7:])]))
    with pytest.raises(StoreDamaged):
        await seqs(store)
    before = contents(data)
    await store.release()
    after = contents(data)
    assert all(after[name] == before[name] for name in ("mantou.db", "mantou.db-wal", LOG))
