"""The embedded store's folder and file."""

import asyncio
import errno
import shutil
import threading

import pytest

from mantou.core.model.errors import StoreDamaged, StoreError
from mantou.core.persistence.checksums import seal
from mantou.core.persistence.storage import Batch, CounterRecord
from mantou.store.embedded import storefile
from mantou.store.embedded.disk import Disk
from mantou.store.embedded.store import EmbeddedStore
from mantou.store.sql import schema
from mantou.store.system import folder
from mantou.store.system.worker import Worker
from tests.store.damage import DAMAGE, contents, overwrite, run_sql, spoil_what_differs
from tests.store.rows import log, put, read, row, seqs, tidy

MB = 1024 * 1024


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def mount(tmp_path, monkeypatch):
    """Replace the system's list of mounts by one with these (place, type) pairs."""

    def set_mounts(*mounts):
        lines = [f"x\t{place}\t{kind}" for place, kind in mounts]
        lines = [line.replace(" ", r"\040").replace("\t", " ") for line in lines]
        (tmp_path / "mounts").write_text("\n".join(["/dev/sda / ext4 rw 0 0", *lines]))
        monkeypatch.setattr(folder, "MOUNTS", tmp_path / "mounts")

    return set_mounts


@pytest.mark.parametrize("kind", ["nfs4", "cifs", "fuse.sshfs"])
async def test_a_network_file_system_is_refused_by_name(stores, mount, tmp_path, kind):
    share = tmp_path / "our share"
    share.mkdir()
    (tmp_path / "link").symlink_to(share)
    mount((share, kind))
    with pytest.raises(StoreError, match=rf"network file system \({kind}\).*--store postgresql"):
        await stores(data=tmp_path / "link" / "data")
    assert not any(share.iterdir())


async def test_a_local_disk_beside_or_inside_a_network_share_is_used(stores, mount, tmp_path):
    mount((tmp_path / "share", "nfs"), (tmp_path / "share/local", "xfs"))
    assert (await stores(data=tmp_path / "share2")).healthy
    assert (await stores(data=tmp_path / "share/local/data")).healthy


async def test_a_data_folder_that_is_a_file_is_refused(stores, data):
    data.write_text("notes")
    with pytest.raises(StoreError, match=r"it is not a folder.*--data"):
        await stores()


async def test_any_folder_name_works_and_messages_are_private(stores, tmp_path):
    data = tmp_path / "饅頭 ?#%20'"
    store = await stores(data=data)
    await store.commit(put(CounterRecord(1, 1)))
    assert {file.stat().st_mode & 0o077 for file in data.glob("mantou.db*")} == {0}
    await store.release()
    assert await (await stores(data=data)).load() == [CounterRecord(1, 1)]


@pytest.mark.parametrize("damage", DAMAGE)
async def test_a_damaged_store_is_refused_with_advice_and_left_untouched(stores, data, damage):
    store = await stores()
    await store.commit(put(log(), messages=map(row, range(1, 1_000))))
    await store.release()
    DAMAGE[damage](data / "mantou.db")
    before = contents(data)
    with pytest.raises(StoreError, match=r"is damaged.*mantou store salvage.*backup"):
        await stores()
    assert contents(data) == before


async def test_a_newer_store_is_left_untouched(stores, data):
    await (await stores()).release()
    newer = schema.current_version() + 1
    run_sql(data / "mantou.db", f"INSERT INTO mantou_format VALUES ({newer})")
    before = contents(data)
    with pytest.raises(StoreError, match=f"has format {newer}.*Upgrade Mantou"):
        await stores()
    assert contents(data) == before


async def test_a_flipped_bit_in_the_format_is_not_taken_for_a_newer_one(stores, data):
    await (await stores()).release()
    run_sql(data / "mantou.db", "UPDATE mantou_format SET version = 3 + 64 WHERE version = 3")
    with pytest.raises(StoreDamaged, match="mantou_format has been altered"):
        await stores()


@pytest.mark.parametrize("byte", [-3, -2, -1], ids=["log", "ordinal", "volume"])
async def test_an_altered_newest_row_does_not_hide_its_backlog(stores, data, monkeypatch, byte):
    monkeypatch.setattr(storefile, "_WHOLE_INSPECTION_BYTES", 0)
    store = await stores()
    header = 9, 20, 30, 40, 0x7171_7171, 0  # seq, log, ordinal, volume, stored and due
    newest = (*header, seal(1, b"bun", sum(header) + 12), 12, b"bun")
    await store.commit(put(log(20), messages=[newest]))
    await store.release()
    stored = bytearray((data / "mantou.db").read_bytes())
    stored[stored.index(b"\x71" * 4) + byte] ^= 64
    (data / "mantou.db").write_bytes(stored)
    with pytest.raises(StoreDamaged, match="newest message of log 20 has an altered header"):
        await stores()


async def test_damage_deep_in_a_backlog_ends_the_use_of_the_store(stores, data, monkeypatch):
    monkeypatch.setattr(storefile, "_WHOLE_INSPECTION_BYTES", 0)
    store = await stores()
    await store.commit(put(log(), messages=[row(n, payload=bytes(500)) for n in range(1, 2_000)]))
    await store.release()
    overwrite(data / "mantou.db", page=100)
    store = await stores()
    with pytest.raises(StoreDamaged, match="is damaged"):
        await read(store)
    assert not store.is_held()
    await store.release()
    run_sql(data / "mantou.db", "PRAGMA user_version")  # The last to close removes the log.
    assert not (data / "mantou.db-wal").exists()  # SQLite has let go, and will not write later.
    with pytest.raises(StoreDamaged, match=r"malformed, says mantou\.db-damaged.*salvage"):
        await stores()


async def test_a_commit_to_the_tables_shares_no_sector_with_the_one_before(stores, data, tmp_path):
    store = await stores()
    for seq in range(1, 5):
        before = shutil.copytree(data, tmp_path / str(seq), ignore=shutil.ignore_patterns("*-shm"))
        await store.commit(put(log(), messages=[row(seq, payload=bytes(70_000))]))
        spoil_what_differs(before / "mantou.db-wal", data / "mantou.db-wal")
        assert await seqs(await stores(data=before)) == list(range(1, seq))


async def test_deleting_the_lock_file_lets_no_second_broker_in(stores, data):
    await stores()
    (data / "mantou.lock").unlink()
    with pytest.raises(StoreError, match="is in use by another process"):
        await stores()


async def test_a_new_file_whose_name_could_not_be_synced_gets_no_log_until_it_is(data):
    class Failing(Disk):
        def sync(self, path):
            if path == data:
                raise OSError(errno.EIO, "Input/output error")

    for _ in range(2):
        with pytest.raises(StoreError, match=r"The disk that holds .* failed"):
            await EmbeddedStore(data, disk=Failing()).acquire(on_standby=None)
        assert list(contents(data)) == ["mantou.db"]


async def test_a_lost_file_is_not_replaced_by_an_empty_store(stores, data):
    await (await stores()).release()
    (data / "mantou.db").unlink()
    with pytest.raises(StoreDamaged, match=r"the file is missing.*delete mantou\.db-\*"):
        await stores()


@pytest.mark.parametrize("how", ["acknowledged", "trimmed"])
async def test_disk_space_goes_back_once_messages_are_consumed(stores, data, how):
    store = await stores()
    for first in range(1, 3_001, 100):
        rows = [row(seq, payload=bytes(10_000)) for seq in range(first, first + 100)]
        await store.commit(put(log(), messages=rows))
    assert (data / "mantou.db").stat().st_size > 24 * MB
    gone = Batch(deleted=list(range(1, 3_000)))
    await store.commit(gone if how == "acknowledged" else put(log(floor_seq=2_999)))
    await tidy(store)
    assert (data / "mantou.db").stat().st_size < MB
    assert (data / "mantou.db-wal").stat().st_size < 6 * MB
    assert await read(store) == rows[-1:]


@pytest.mark.parametrize("patience_s", [-1, 1_000], ids=["joined", "one by one"])
@pytest.mark.parametrize("payloads", [[b""], [b"", b"\0", b"1,2", bytes(range(256))]])
async def test_a_page_is_the_same_either_way_it_is_read(stores, monkeypatch, patience_s, payloads):
    monkeypatch.setattr("mantou.store.sqlite.connection._STEPPING_S", patience_s)
    store = await stores()
    rows = [row(n, payload=payloads[n % len(payloads)], due_ms=2**62 - n) for n in range(1, 99)]
    await store.commit(put(log(), messages=rows))
    assert await read(store) == rows
    assert await store.fetch(range(99), spilled=False) == rows
    due = await store.due(1, spilled=False, after=(0, 0), max_rows=99)
    assert due == [(each[5], each[0], len(each[8])) for each in reversed(rows)]


async def test_a_disk_that_hangs_does_not_stall_the_event_loop():
    worker, disk = Worker(), threading.Event()
    call = asyncio.create_task(worker.run(lambda: disk.wait(30)))
    await asyncio.sleep(0)
    disk.set()
    assert await call is True
    worker.stop()
