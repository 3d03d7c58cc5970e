"""`mantou store salvage`."""

import asyncio
import errno
import gzip
import io
import json
import os
import re
import resource
import shutil
import subprocess
import tarfile
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from random import Random

import pytest

from mantou.core.destinations import backlog
from mantou.core.model.address import queue, topic
from mantou.core.model.errors import StoreError
from mantou.core.persistence.group_commit import Change
from mantou.core.persistence.storage import LogRecord
from mantou.store.check import check_folder
from mantou.store.embedded.backup import back_up
from mantou.store.salvage import files, roots
from mantou.store.sql import schema
from mantou.store.system import locking
from mantou.store.system.locking import FolderLock
from tests.faults.formats.generate import FOLDER
from tests.store import salvaging
from tests.store.damage import PAGE_BYTES, contents, overwrite, overwrite_table, run_sql
from tests.store.rows import read
from tests.store.salvaging import OWED, damage_at_random, drain, flip, outcome, put
from tests.store.test_commands import run
from tests.support.process import clean_environment
from tests.support.serve import MANTOU

FRAME_BYTES = 24 + PAGE_BYTES
VERSIONS = range(1, schema.current_version() + 1)
RELEASED = [f"{version}.{form}" for version in VERSIONS for form in ("db.gz", "killed.tar.gz")]


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    asyncio.run(salvaging.fill(folder))
    return folder


@pytest.fixture
def stopped(originals, tmp_path):
    return shutil.copytree(originals / "stopped", tmp_path / "data")


@pytest.fixture
def killed(originals, tmp_path):
    return shutil.copytree(originals / "killed", tmp_path / "data")


@pytest.fixture
def target(tmp_path):
    return tmp_path / "new"


def unpack(name, data):
    data.mkdir()
    if name.endswith(".db.gz"):
        (data / "mantou.db").write_bytes(gzip.decompress((FOLDER / name).read_bytes()))
        return data
    with tarfile.open(FOLDER / name) as archive:
        for member in archive:
            (data / member.name).write_bytes(archive.extractfile(member).read())
    return data


def source(name, originals, data):
    if name == "backup":
        return back_up(originals / "stopped", data).parent
    return unpack(name, data) if name.endswith(".gz") else shutil.copytree(originals / name, data)


async def everything(data):
    """Every record and message, as a broker is given them."""
    store = salvaging.open_store(data)
    await store.acquire(on_standby=None)
    records = await store.load()
    logs = [record for record in records if isinstance(record, LogRecord)]
    rows = [await read(store, log.id, after_seq=log.floor_seq) for log in logs]
    await store.release()
    return records, rows


async def assert_nothing_is_lost(data, target):
    report, missing, repeated = await outcome(data, target)
    assert (report.losses, report.damaged, missing, repeated) == ([], [], set(), set())
    return report


def change_message(data, text, assignment):
    where = f"instr(payload, CAST('{text} ' AS BLOB))"
    run_sql(data / "mantou.db", f"UPDATE mantou_messages SET {assignment} WHERE {where}")


@pytest.mark.parametrize("name", [*RELEASED, "2.gaps.tar.gz", "stopped", "killed", "backup"])
async def test_a_sound_store_comes_out_as_it_is(name, originals, tmp_path, target):
    data = source(name, originals, tmp_path / "data")
    report = salvaging.run(data, target)
    assert (report.losses, report.damaged, report.repairs) == ([], [], [])
    assert report.messages > 0
    assert check_folder(target).problems == []
    assert await everything(target) == await everything(data)


@pytest.mark.parametrize("name", [*RELEASED[::2], "stopped", "backup"])
async def test_each_table_begins_where_a_salvage_looks_for_it(name, originals, tmp_path):
    """Also in a store that was upgraded. A format that adds a table has to adapt `roots.py`."""
    data = source(name, originals, tmp_path / "data")
    await everything(data)
    found = dict(run_sql(data / "mantou.db", "SELECT name, rootpage FROM sqlite_master"))
    assert {table: found.pop(table.name) for table in roots.ROOTS} == roots.ROOTS
    assert sorted(found.values()) == list(roots.OTHER_ROOTS)


def test_a_row_tells_its_table_by_its_shape():
    """Only the counters share theirs, with the manifest. Their root tells them apart."""
    shapes = [(len(table.columns), table.blobs) for table in roots.ROOTS]
    assert len(set(shapes)) == len(shapes)


@pytest.mark.parametrize(
    "part", ["header", "pointer map", "mantou_messages", "mantou_messages_log", "mantou_checksums"]
)
async def test_a_page_that_holds_no_rows_of_ours_is_not_needed(stopped, target, part):
    if part.startswith("mantou"):
        overwrite_table(stopped / "mantou.db", part)
    else:
        overwrite(stopped / "mantou.db", 1 if part == "header" else 2)
    await assert_nothing_is_lost(stopped, target)


@pytest.mark.parametrize("at", [0, 4, 5, 9], ids=["type", "count", "start", "pointer"])
async def test_a_flipped_bit_in_the_head_of_a_leaf_loses_nothing(stopped, target, at):
    found = (stopped / "mantou.db").read_bytes().index(b"order 7 ")
    flip(stopped / "mantou.db", found - found % PAGE_BYTES + at, 3)
    await assert_nothing_is_lost(stopped, target)


# In a frame's page number, size, salt, checksum and content.
@pytest.mark.parametrize(("frame", "at"), [(0, 3), (-1, 7), (0, 10), (20, 20), (-1, 30)])
async def test_a_flipped_bit_in_the_write_ahead_log_loses_nothing(killed, target, frame, at):
    wal = killed / "mantou.db-wal"
    flip(wal, range(32, wal.stat().st_size, FRAME_BYTES)[frame] + at)
    report, missing, _ = await outcome(killed, target)
    assert (report.losses, missing) == ([], set())


async def test_a_write_ahead_log_is_read_without_its_header(killed, target):
    put(killed / "mantou.db-wal", 0, bytes(32))
    await assert_nothing_is_lost(killed, target)


async def test_frames_from_before_a_checkpoint_bring_nothing_back(tmp_path, target):
    await salvaging.fill(tmp_path, checkpoint=True)
    wal = tmp_path / "killed/mantou.db-wal"
    data = wal.read_bytes()
    assert data[16:24] != data[-FRAME_BYTES + 8 :][:8]  # the salts
    put(wal, 0, bytes(32))
    await assert_nothing_is_lost(tmp_path / "killed", target)


async def test_a_torn_write_that_nobody_was_promised_is_no_loss(killed, target):
    wal = killed / "mantou.db-wal"
    data = wal.read_bytes()
    wal.write_bytes(data + data[32 : 32 + 2 * FRAME_BYTES])
    await assert_nothing_is_lost(killed, target)


@pytest.mark.parametrize("name", ["", "-wal", "-commits"])
async def test_the_loss_of_a_file_is_listed_and_the_others_are_read(killed, target, name):
    (killed / f"mantou.db{name}").unlink()
    report, missing, _ = await outcome(killed, target)
    assert report.losses
    assert missing
    assert (OWED["queue://orders"][-1] in missing) == (name == "-commits")


async def test_commits_behind_a_damaged_one_are_kept(killed, target):
    log = killed / "mantou.db-commits"
    flip(log, log.read_bytes().index(b"order 9 "))
    report, missing, _ = await outcome(killed, target)
    assert missing == set(salvaging.texts("order", [9]))
    assert [loss[1:3] for loss in report.losses] == [("", None), ("queue://orders", 1)]


async def test_a_lost_leaf_is_counted_and_free_pages_bring_nothing_back(stopped, target):
    data = (stopped / "mantou.db").read_bytes()
    assert b"bulk 30 " in data  # though it is acknowledged
    overwrite(stopped / "mantou.db", data.index(b"bulk 100 ") // PAGE_BYTES + 1)
    report, missing, repeated = await outcome(stopped, target)
    assert [loss[1:3] for loss in report.losses] == [("queue://bulk", len(missing))]
    assert 0 < len(missing) < 15
    assert not repeated


@pytest.mark.parametrize("number", [0, 21, 30])
async def test_a_topic_goes_on_around_a_lost_message(stopped, target, number):
    where = f"instr(payload, CAST('news {number} ' AS BLOB))"
    run_sql(stopped / "mantou.db", f"DELETE FROM mantou_messages WHERE {where}")
    report, missing, repeated = await outcome(stopped, target)
    assert [loss[1:3] for loss in report.losses] == [("topic://news.all", 1)]
    assert (missing, repeated) == (set(salvaging.texts("news", [number])), set())


@pytest.mark.parametrize(
    ("text", "column"),
    [
        *(("order 1", column) for column in schema.MESSAGES.columns[:-1]),
        ("order 11", "ordinal"),
        ("news 21", "volume"),
    ],
)
async def test_a_bad_header_is_mended_from_its_payload(stopped, target, text, column):
    change_message(stopped, text, f"{column} = {column} + {1 << 20}")
    report = await assert_nothing_is_lost(stopped, target)
    assert report.repairs == ["1 damaged message header(s) could be mended."]


@pytest.mark.parametrize("column", ["seq", "due_ms", "flags", "encoding"])
async def test_the_bad_header_of_an_amqp_message_is_mended_too(tmp_path, target, column):
    data, sound = unpack("6.db.gz", tmp_path / "data"), unpack("6.db.gz", tmp_path / "sound")
    damage = f"UPDATE mantou_messages SET {column} = {column} + {1 << 20}"
    run_sql(data / "mantou.db", f"{damage} WHERE encoding = 53 AND length(payload) > 50000")
    report = salvaging.run(data, target)
    assert (report.losses, report.repairs) == ([], ["1 damaged message header(s) could be mended."])
    assert await everything(target) == await everything(sound)


async def test_a_bad_header_is_not_mended_into_another_destinations_log(stopped, target):
    log_of = "(SELECT log_id FROM mantou_messages WHERE instr(payload, CAST('{} ' AS BLOB)))"
    error = f"{log_of.format('news 21')} - {log_of.format('order 11')}"
    change_message(stopped, "news 21", f"stored_ms = stored_ms + {error}")
    await assert_nothing_is_lost(stopped, target)


async def test_a_bad_payload_is_copied_as_it_is_and_listed(stopped, target):
    flip(stopped / "mantou.db", (stopped / "mantou.db").read_bytes().index(b"order 7 "))
    report = salvaging.run(stopped, target)
    assert [(each.where, each.messages) for each in report.damaged] == [("queue://orders", 1)]
    assert await everything(target) == await everything(stopped)


async def test_a_flipped_bit_in_a_record_is_undone(stopped, target):
    run_sql(
        stopped / "mantou.db",
        "UPDATE mantou_subscriptions SET name = CAST('slov' AS BLOB) WHERE name = x'736c6f77'",
    )
    await assert_nothing_is_lost(stopped, target)


@pytest.mark.parametrize("table", ["counters", "destinations", "logs", "positions", "producers"])
async def test_records_that_can_be_rebuilt_lose_no_message(stopped, target, table):
    overwrite_table(stopped / "mantou.db", f"mantou_{table}")
    report, missing, repeated = await outcome(stopped, target)
    assert (report.losses, missing) == ([], set())
    assert bool(repeated) == (table == "positions")


@pytest.mark.parametrize("lost_parts", [0, 1])
async def test_a_position_that_lacks_a_part_skips_nothing(tmp_path, target, lost_parts):
    data, owed = tmp_path / "data", salvaging.texts("news", range(200))
    core = await salvaging.start(data)
    await core.drain(salvaging.NEWS, "me", name="s")
    await core.connect().send(salvaging.NEWS, *owed)
    await salvaging.take(core, salvaging.NEWS, [199], "me", name="s", prefetch=200)
    await core.stop()
    parts = f"SELECT id FROM mantou_positions WHERE seq = -1 LIMIT {lost_parts}"
    run_sql(data / "mantou.db", f"DELETE FROM mantou_positions WHERE id IN ({parts})")

    salvaging.run(data, target)

    assert [each.text for each in (await drain(target))["s"]] == owed[: 199 + lost_parts]


async def test_the_backlog_of_a_subscription_that_cannot_be_trusted_is_kept(stopped, target):
    run_sql(
        stopped / "mantou.db",
        "UPDATE mantou_subscriptions SET topic = CAST('other' AS BLOB) WHERE name = x'77696c64'",
    )
    (loss,) = salvaging.run(stopped, target).losses
    assert loss.where == "subscription 'wild' of client 'wild'"
    found = await drain(target)
    (name,) = (name for name in found if name.isdigit())
    assert f"subscription '{name}' of client 'mantou-salvage'" in loss.cause
    assert [delivery.text for delivery in found[name]] == OWED["wild"]


@pytest.mark.parametrize("has_position", [False, True])
async def test_what_was_for_one_subscription_goes_to_no_other(stopped, target, has_position):
    core = await salvaging.start(stopped)
    [slow] = (each for each in core.broker.subscriptions if each.name == "slow")
    await core.connect().send(topic("news.own"), "own 0", "own 1")
    copies = [
        core.broker.publisher.place_in(slow, replace(message.content, destination=salvaging.NEWS))
        async for message in backlog.scan([core.broker.destinations.get(topic("news.own"))])
    ]
    await core.ask(lambda done: core.broker.publisher.stage(Change(done, copies)))
    if has_position:
        await salvaging.take(core, salvaging.NEWS, [0], "slow", name="slow")
    await core.stop()
    overwrite_table(stopped / "mantou.db", "mantou_logs")

    report = salvaging.run(stopped, target)

    found = await drain(target)
    given = [name for name in found for each in found[name] if each.text == "own 1"]
    given.remove("wild")  # It has the original.
    if has_position:
        assert (given, report.losses) == (["slow"], [])
    else:
        [parked], [loss] = given, report.losses
        assert parked.startswith("queue://Mantou.Salvaged.") and parked in loss.cause


async def test_a_later_commit_log_beside_a_restored_backup_brings_nothing_back(stopped, tmp_path):
    async def send_each(core, texts):
        for text in texts:
            await core.connect().send(salvaging.ORDERS, text)

    backup = back_up(stopped, tmp_path / "backup")
    core = await salvaging.start(stopped)
    await send_each(core, salvaging.texts("later", range(12)))
    await core.stop()
    shutil.copy(backup, stopped)
    core = await salvaging.start(stopped)
    await send_each(core, ["restored"])
    killed = shutil.copytree(stopped, tmp_path / "killed")
    await core.stop()

    assert salvaging.run(killed, tmp_path / "new").losses == []
    orders = (await drain(tmp_path / "new"))["queue://orders"]
    assert [each.text for each in orders] == [*OWED["queue://orders"], "restored"]


async def test_what_a_lost_transaction_would_send_is_kept_but_not_sent(stopped, target):
    overwrite_table(stopped / "mantou.db", "mantou_branches")
    (loss,) = salvaging.run(stopped, target).losses
    found = await drain(target)
    (name,) = (name for name in found if name.startswith("queue://Mantou.Salvaged."))
    assert name in loss.cause
    assert [delivery.text for delivery in found[name]] == ["prepared"]
    assert not found.get("queue://outbox")


async def test_a_prepared_transaction_forgets_its_ack_of_a_lost_message(tmp_path, target):
    data = unpack("2.db.gz", tmp_path / "data")
    overwrite_table(data / "mantou.db", "mantou_messages")
    os.truncate(data / "mantou.db", 17 * PAGE_BYTES)
    assert salvaging.run(data, target).prepared_transactions == 1
    assert (await drain(target))["queue://inbox"] == []


@pytest.mark.parametrize("name", RELEASED[:4])
async def test_an_older_format_gives_a_store_that_serves(name, tmp_path, target):
    data = unpack(name, tmp_path / "data")
    damage_at_random(data, Random(name))
    salvaging.run(data, target)
    await drain(target)


def test_a_bad_sector_reads_as_zeros(tmp_path):
    (path := tmp_path / "file").write_bytes(b"x" * 3 * PAGE_BYTES)

    class BadSector(type(path)):
        def open(self, *_, **__):
            return Failing(self)

    class Failing(io.FileIO):
        def read(self, size):
            if self.tell() // PAGE_BYTES == 1:
                raise OSError(errno.EIO, os.strerror(errno.EIO))
            return super().read(min(size, PAGE_BYTES - self.tell() % PAGE_BYTES))

    with closing(files.DamagedFile(BadSector(path))) as file:
        assert file.read(PAGE_BYTES - 1, PAGE_BYTES + 2) == b"x" + bytes(PAGE_BYTES) + b"x"


def test_the_command_lists_a_loss_and_check_goes_on_showing_it(stopped, target, tmp_path):
    run_sql(stopped / "mantou.db", "DELETE FROM mantou_messages WHERE ordinal = 100")
    assert "mantou store salvage NEW_FOLDER" in run("store", "check", "--data", stopped).output
    line = "  - queue://bulk: 1 message(s). Their rows cannot be read. They were stored from "
    result = run("store", "salvage", target, "--data", stopped)
    assert (result.exit_code, line in result.output) == (0, True)
    assert [(file.name, file.stat().st_mode & 0o777) for file in target.iterdir()] == [
        ("mantou.db", 0o600)
    ]
    checked = run("store", "check", "--data", target)
    assert (checked.exit_code, line in checked.output) == (1, True)
    for arguments in ("check", "--data", target), ("salvage", tmp_path / "2", "--data", stopped):
        found = json.loads(run("store", *arguments, "--json").output)
        assert (found["ok"], found["messages"]) == (False, 97)
        assert [(each["where"], each["messages"]) for each in found["losses"]] == [
            ("queue://bulk", 1)
        ]


def test_a_store_is_never_overwritten(killed, originals, target):
    shutil.copytree(originals / "stopped", target)
    (killed / "mantou.db").unlink()
    for folder in (target, killed):
        before = contents(folder)
        with pytest.raises(StoreError, match="holds a store already"):
            salvaging.run(killed, folder)
        assert contents(folder) == before


def test_a_broker_that_serves_is_refused_but_one_that_only_looks_is_waited_for(
    stopped, target, monkeypatch
):
    lock = FolderLock(stopped)
    assert lock.take()
    monkeypatch.setattr(locking.time, "sleep", lambda _: None)
    with pytest.raises(StoreError, match=f"in use by process {os.getpid()}"):
        salvaging.run(stopped, target)
    assert not target.exists()
    monkeypatch.setattr(locking.time, "sleep", lambda _: lock.release())
    assert salvaging.run(stopped, target).messages == 98


def test_what_cannot_be_salvaged_is_refused_by_name(stopped, originals, tmp_path, target):
    def refusal(*where):
        result = run("store", "salvage", target, *where)
        assert (result.exit_code, target.exists()) == (1, False)
        return result.output

    assert "There is no store" in refusal("--data", tmp_path / "nothing")
    said = refusal("--store", "postgresql://mantou:secret@127.0.0.1/broker")
    assert ("the database postgresql://" in said, "secret" in said) == (True, False)
    back_up(stopped, tmp_path / "mixed")
    shutil.copy(originals / "killed/mantou.db-wal", tmp_path / "mixed")
    assert "written for another file" in refusal("--data", tmp_path / "mixed")
    newer = schema.current_version() + 1
    run_sql(stopped / "mantou.db", f"INSERT INTO mantou_format VALUES ({newer})")
    assert f"has format {newer}" in refusal("--data", stopped)


def test_a_result_that_does_not_fit_leaves_nothing(stopped, target):
    result = subprocess.run(
        [*MANTOU, "store", "salvage", target, "--data", stopped],
        env=clean_environment(),
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
    )
    assert (result.returncode, "Cannot write the new store" in result.stderr) == (1, True)
    assert list(target.iterdir()) == []


@pytest.mark.parametrize("salvaged", [False, True])
@pytest.mark.parametrize("text", ["sunny", "prepared"])
async def test_a_damaged_retained_or_prepared_message_goes_to_the_quarantine(
    stopped, target, text, salvaged
):
    file, rotten = stopped / "mantou.db", text.upper().encode()
    file.write_bytes(file.read_bytes().replace(text.encode(), rotten))
    findings = check_folder(stopped)
    assert (findings.can_serve, len(findings.problems)) == (True, 1)
    if salvaged:
        report = salvaging.run(stopped, target)
        assert (len(report.damaged), report.losses) == (1, [])
    data = target if salvaged else stopped

    harness = await salvaging.start(data)
    assert await harness.drain(topic("weather"), retroactive=text == "sunny") == []
    await harness.advance(1_100)
    assert [loss.messages for _, loss in harness.broker.losses] == [1]
    await harness.stop()

    rows = run_sql(data / "mantou.db", "SELECT payload FROM mantou_messages")
    assert sum(rotten in payload for (payload,) in rows) == 1
    assert check_folder(data).problems == []


def test_a_damaged_message_does_not_excuse_the_rest_of_its_record(tmp_path):
    file = unpack("4.db.gz", tmp_path / "data") / "mantou.db"
    file.write_bytes(rotten := file.read_bytes().replace(b"\n\nretained\0", b"\n\nRETAINED\0"))
    findings = check_folder(file.parent)
    assert findings.problems == ["the retained message of 'topic://stomp' has a wrong checksum"]
    assert findings.can_serve
    file.write_bytes(rotten.replace(b"retained:stomp", b"retained:stump"))
    assert not check_folder(file.parent).can_serve


async def prioritised(data):
    """A queue with two logs, each of which got a message each second."""
    harness = await salvaging.start(data)
    for second in range(6):
        await harness.connect().send(queue("jobs"), f"job {second}")
        await harness.connect().send(queue("other"), f"job {second}")
        await harness.advance(1_000)
    await harness.stop()
    run_sql(data / "mantou.db", "DROP TABLE mantou_checksums")
    [(jobs,)] = run_sql(data / "mantou.db", "SELECT min(owner_id) FROM mantou_logs WHERE owner_id")
    run_sql(
        data / "mantou.db",
        f"UPDATE mantou_logs SET owner_id = {jobs}, priority = 9 WHERE owner_id > {jobs}",
    )


async def test_the_losses_of_a_queue_are_added_up_and_say_when_they_were_stored(tmp_path, target):
    await prioritised(data := tmp_path / "data")
    times = run_sql(data / "mantou.db", "SELECT stored_ms FROM mantou_messages ORDER BY seq")
    run_sql(data / "mantou.db", "DELETE FROM mantou_messages WHERE ordinal IN (3, 4)")

    [loss] = [each for each in salvaging.run(data, target).losses if each.messages]

    first, last = (datetime.fromtimestamp(times[at][0] / 1000, UTC) for at in (2, 9))
    assert (loss.where, loss.messages) == ("queue://jobs", 4)
    assert re.search(f"from {first:%F %T}.* up to {last:%F %T}", loss.cause)


async def test_no_queue_is_made_up_for_messages_of_which_nothing_is_left(tmp_path, target):
    harness = await salvaging.start(data := tmp_path / "data")
    await harness.connect().send(queue("jobs"), "one", "two")
    await harness.stop()
    for table in "mantou_messages", "mantou_destinations":
        overwrite_table(data / "mantou.db", table)

    report = salvaging.run(data, target)

    assert report.destinations == 0
    assert sum(loss.messages or 0 for loss in report.losses if not loss.where) == 2


async def test_a_queue_with_several_logs_is_named_once_for_a_repair(tmp_path, target):
    await prioritised(data := tmp_path / "data")
    run_sql(data / "mantou.db", "UPDATE mantou_logs SET removed_count = 1")
    repairs = salvaging.run(data, target).repairs
    assert sum("queue://jobs may repeat" in each for each in repairs) == 1
