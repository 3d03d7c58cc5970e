"""The embedded store: one SQLite file in the data folder, written by one thread."""

import asyncio
import logging
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import TypeVar

from mantou.core.errors import StoreError, StoreLost
from mantou.core.storage import Batch
from mantou.store import folder, storefile
from mantou.store.base import SqlStore
from mantou.store.changes import Change, changes_of, message_change, stored_bytes
from mantou.store.folder import DiskFull, FolderLock, Room
from mantou.store.garbage import Garbage
from mantou.store.queries import Plan
from mantou.store.sqlite import DIALECT, Connection
from mantou.store.storefile import Damaged, StoreFile
from mantou.store.worker import InlineWorker, Worker

log = logging.getLogger("mantou.store")

T = TypeVar("T")

_LOCK_POLL_S = 0.1
_MEASURE_EVERY_BYTES = 256 * 1024
_FAILURES = (sqlite3.Error, OSError, OverflowError, ValueError, MemoryError)


class _SqliteStore(SqlStore):
    """Methods that are not coroutines, and take a connection, run on the worker's thread."""

    description: str

    def __init__(self, worker: Worker, spill_folder: Path | None) -> None:
        super().__init__(DIALECT, worker, spill_folder)
        self.size_bytes = 0
        self._connection: Connection | None = None
        self._garbage = Garbage(DIALECT, survey=True)
        self._held = False
        self._lost = asyncio.Event()
        self._failed = False
        self._unmeasured_bytes = 0

    @property
    def healthy(self) -> bool:
        return self._held and not self._failed

    def is_held(self) -> bool:
        return self._held

    async def wait_lost(self) -> None:
        if self._held:
            await self._lost.wait()

    async def run(self, plan: Callable[[], Plan[T]]) -> T:
        return await self._call(lambda connection: connection.run(plan()))

    async def commit(self, batch: Batch) -> None:
        if batch.touches_spill:
            await self._on_spill(lambda: self._spill.write(batch))
        if batch.is_durable:
            await self._call(lambda connection: self._commit(connection, batch))

    async def tidy(self) -> bool:
        more = await self._call(self._tidy)
        return (self._spill.in_use and await self._on_spill(self._spill.tidy)) or more

    def _hold(self) -> None:
        self._garbage = Garbage(DIALECT, survey=True)
        self._lost = asyncio.Event()
        self._held = True
        self._failed = False

    def _let_go(self) -> None:
        self._held = False
        self._lost.set()

    async def _call(self, action: Callable[[Connection], T]) -> T:
        connection = self._connection
        if not self._held or connection is None:
            raise StoreLost(f"This broker no longer holds the store {self.description}.")
        try:
            result = await self._worker.run(lambda: action(connection))
        except _FAILURES as error:
            self._failed = True
            refusal = self._explain(error)
            if isinstance(refusal, StoreLost):
                self._let_go()
            raise refusal from error
        self._failed = False
        return result

    def _explain(self, error: Exception) -> StoreError:
        return StoreError(f"The store {self.description} failed: {error}.")

    def _commit(self, connection: Connection, batch: Batch) -> None:
        if self._unmeasured_bytes > _MEASURE_EVERY_BYTES:
            # Before the write: nothing may fail once it is committed.
            self.size_bytes = connection.space().used_bytes
            self._unmeasured_bytes = 0
        added = stored_bytes(batch.messages)
        self._write(connection, changes_of(batch), added)
        self.size_bytes += added
        self._unmeasured_bytes += added + 1_000 * len(batch.deleted)
        if batch.records:
            self._garbage.note(batch.records)

    def _write(self, connection: Connection, changes: Sequence[Change], added_bytes: int) -> None:
        connection.write(changes)

    def _tidy(self, connection: Connection) -> bool:
        if found := connection.run(self._garbage.find()):
            self._write(connection, [message_change([], list(chain(*found.values())))], 0)
            self._garbage.deleted(found)
        self.size_bytes = connection.space().used_bytes
        return self._garbage.is_waiting or self._shrink(connection)

    def _shrink(self, connection: Connection) -> bool:
        return connection.shrink(connection.space())


class ThrowawayStore(_SqliteStore):
    """Never synced, and gone with this object. It survives `release`, so a test can restart."""

    description = "memory (nothing is kept)"

    def __init__(self) -> None:
        super().__init__(InlineWorker(), None)

    def __del__(self) -> None:
        if self._connection is not None:
            self._connection.close()

    async def acquire(self, *, on_standby: Callable[[], None] | None) -> None:
        if self._connection is None:
            self._connection = Connection.unsynced(":memory:")
            self._connection.upgrade(0)
        self._spill.close()
        self._hold()

    async def release(self) -> None:
        self._let_go()
        self._spill.close()


class EmbeddedStore(_SqliteStore):
    def __init__(self, data: Path) -> None:
        self._folder = data.absolute()
        super().__init__(Worker(), self._folder)
        self._file = StoreFile(
            self._folder, Room(self._folder, lambda: self.size_bytes, reserve=True)
        )
        self._lock = FolderLock(self._folder)
        self.description = str(self._file.path)
        self._full = False
        self._shrunk = False

    @property
    def healthy(self) -> bool:
        return super().healthy and not self._full

    async def acquire(self, *, on_standby: Callable[[], None] | None) -> None:
        try:
            if not await self._worker.run(self._open):
                if on_standby is None:
                    raise StoreError(
                        f"The data folder {self._folder} is in use by {self._lock.holder()}. "
                        "Stop that broker, or choose another folder with --data."
                    )
                on_standby()
                while not await self._worker.run(self._open):
                    await asyncio.sleep(_LOCK_POLL_S)
        except BaseException as error:
            await self.release()
            if isinstance(error, _FAILURES):
                raise self._explain_opening(error) from error
            raise
        self._hold()

    async def release(self) -> None:
        self._let_go()
        await asyncio.shield(self._stop())

    async def _stop(self) -> None:
        await self._worker.run(self._close)
        self._worker.stop()

    def _open(self) -> bool:
        folder.refuse_network_file_system(self._folder)
        folder.make_folder(self._folder)
        if not self._lock.take():
            return False
        self._connection = self._file.open()
        self.size_bytes = self._connection.space().used_bytes
        self._full = self._file.room.spare_bytes() <= 0
        return True

    def _close(self) -> None:
        connection, self._connection = self._connection, None
        with suppress(sqlite3.Error):
            self._spill.close()
        if connection is not None:
            with suppress(sqlite3.Error):
                connection.close()
        self._lock.release()

    def _write(self, connection: Connection, changes: Sequence[Change], added_bytes: int) -> None:
        try:
            if added_bytes:
                self._file.room.admit(added_bytes)
            self._file.write(connection, changes, adds=added_bytes > 0)
        except (DiskFull, sqlite3.Error) as error:
            if not self._full and (isinstance(error, DiskFull) or storefile.is_out_of_room(error)):
                self._full = True
                log.error("%s", DiskFull(self._folder))
            raise
        if added_bytes and self._full:
            self._resume()

    def _resume(self) -> None:
        self._full = False
        log.info("The disk that holds %s has room again.", self._folder)

    def _shrink(self, connection: Connection) -> bool:
        try:
            if connection.shrink(connection.space(), urgent=self._full):
                self._shrunk = True
                return True
            if self._shrunk:
                # Only a checkpoint cuts the file.
                storefile.checkpoint(connection)
                self._shrunk = False
        except sqlite3.Error as error:
            if storefile.is_out_of_room(error):
                self._file.make_room(connection)
            raise
        if self._full and self._file.room.spare_bytes() > folder.MB:
            self._resume()
        return False

    def _explain(self, error: Exception) -> StoreError:
        if storefile.is_damage(error):
            return Damaged(self._file.path, error)
        name = storefile.error_name(error)
        if storefile.is_out_of_room(error):
            if name != "SQLITE_IOERR_WRITE":
                return DiskFull(self._folder)
            return StoreError(
                f"The store {self.description} could not be written. Its disk is full or failing, "
                "or a quota or file size limit was reached. The broker resumes when it can write."
            )
        if name.startswith("SQLITE_IOERR") and "READ" not in name:
            # After a failed sync, nobody knows what is on the disk until the file is reopened.
            return StoreLost(
                f"The disk failed to sync or update {self.description} ({name}), so the last "
                "write was not confirmed. Check the disk and the system log."
            )
        return super()._explain(error)

    def _explain_opening(self, error: Exception) -> StoreError:
        unwritable = ("SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_PERM")
        if storefile.is_out_of_room(error):
            return DiskFull(self._folder)
        if isinstance(error, OSError) or storefile.error_name(error).startswith(unwritable):
            cause = getattr(error, "strerror", None) or error
            if isinstance(error, FileExistsError):
                cause = "it is not a folder"
            return StoreError(
                f"Cannot write to the data folder {self._folder}: {cause}. "
                "Give this user the right to write there, or choose another folder with --data."
            )
        return self._explain(error)
