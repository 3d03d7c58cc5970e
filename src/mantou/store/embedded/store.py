"""The embedded store: one SQLite file in the data folder, and a commit log in front of it."""

import asyncio
import errno
import logging
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from random import Random, SystemRandom
from typing import TypeVar

from mantou.core.model.errors import StoreDamaged, StoreError, StoreLost
from mantou.core.persistence.checksums import are_headers_sound
from mantou.core.persistence.storage import MessageRow, Range
from mantou.store.embedded import backup, inspection, storefile
from mantou.store.embedded.backup import NotRescued
from mantou.store.embedded.commitlog import SyncFailed
from mantou.store.embedded.committer import Committer
from mantou.store.embedded.disk import Disk
from mantou.store.embedded.inspection import Damaged, Rescued
from mantou.store.embedded.storefile import StoreFile
from mantou.store.local import FAILURES, LocalStore
from mantou.store.sql.changes import RoomNeeded, TableChange
from mantou.store.sql.queries import Plan
from mantou.store.sqlite.connection import Connection
from mantou.store.system import folder
from mantou.store.system.folder import DiskFull, Room
from mantou.store.system.locking import FolderLock
from mantou.store.system.worker import Worker

log = logging.getLogger("mantou.store")

T = TypeVar("T")

_LOCK_POLL_S = 0.1
_RESCUE_EVERY_TIDIES = 60  # about a minute


class EmbeddedStore(LocalStore):
    _committer: Committer  # while there is a connection

    def __init__(
        self,
        data: Path,
        *,
        disk: Disk | None = None,
        worker: Worker | None = None,
        random: Random | None = None,
    ) -> None:
        self._folder = data.absolute()
        super().__init__(worker or Worker(), self._folder)
        disk = disk or Disk()
        room = Room(self._folder, lambda: self.size_bytes, reserve=True, free_bytes=disk.free_bytes)
        self._file = StoreFile(self._folder, room, disk, random or SystemRandom())
        self._lock = FolderLock(self._folder)
        self.description = str(self._file.path)
        self._full = False
        self._is_deleted = False
        self._shrunk = False
        self._is_tidying = False
        self._damage: Damaged | None = None
        self._is_rescued = False
        self._tidies_since_deleted = 0

    @property
    def healthy(self) -> bool:
        return super().healthy and not (self._full or self._is_deleted)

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
            if isinstance(error, FAILURES):
                raise self._explain_opening(error) from error
            raise
        self._hold()

    async def release(self) -> None:
        """Raises StoreDamaged if it finds damage that nobody has been told of."""
        self._let_go()
        await asyncio.shield(self._stop())

    async def audit(self, log_id: int) -> int:
        def count(connection: Connection) -> int:
            self._fold(connection)
            with inspection.reading(self._file.path):
                return inspection.audit(connection, self._file.path, log_id)

        return await self._call(count)

    async def _stop(self) -> None:
        try:
            await self._worker.run(self._close)
        finally:
            self._worker.stop()

    def _open(self) -> bool:
        folder.refuse_network_file_system(self._folder)
        folder.make_folder(self._folder)
        if not self._lock.take():
            return False
        self._open_file()
        self._is_rescued, self._tidies_since_deleted = False, 0
        self.size_bytes = self._committer.connection.space().used_bytes
        self._full, self._is_deleted = self._file.room.spare_bytes() <= 0, False
        return True

    def _close(self) -> None:
        connection, self._connection = self._connection, None
        with suppress(sqlite3.Error):
            self._spill.close()
        try:
            if connection is not None:
                with suppress(*FAILURES):
                    self._close_file()
        finally:
            self._damage = None
            self._lock.release()

    def _open_file(self) -> None:
        self._committer = self._file.open()
        self._connection = self._committer.connection

    def _close_file(self) -> None:
        if self._is_rescued or self._file.path in self._file.deleted_files():
            try:
                if not self._is_rescued:
                    self._rescue()
            except NotRescued as error:
                raise StoreDamaged(
                    f"The store {self.description} was deleted or replaced while in use, and what "
                    f"it held is lost. {error}"
                ) from error
            finally:
                self._file.abandon(self._committer)
            return
        try:
            if self._damage is None:
                self._file.verify_log()
        except Damaged as damage:
            self._damage = damage
            raise
        finally:
            with suppress(*FAILURES):
                self._file.close(self._committer, self._damage)

    async def _append(self, changes: list[TableChange], need: RoomNeeded) -> bool:
        if not self._held or (need.size and (self._full or self._is_deleted)):
            return False
        try:
            entry = self._committer.entry_for(changes, need.size)
            if entry is None:
                return False
            appended = await self._worker.run(lambda: self._log(entry, changes, need))
        except (*FAILURES, SyncFailed) as error:
            raise self._fail(error) from error
        self._failed = False
        return appended

    def _log(self, entry: bytes, changes: list[TableChange], need: RoomNeeded) -> bool:
        if need.size and not self._file.room.admits(*need):
            return False
        return self._committer.append(entry, changes)

    def _run(self, connection: Connection, plan: Plan[T], within: Range | None) -> T:
        recent = self._committer.recent
        if recent.alters(*within) if within else not recent.is_empty:
            self._write(connection, (), RoomNeeded())
        with inspection.reading(self._file.path):
            return connection.run(plan)

    def _checked(self, rows: list[MessageRow], after_seq: int) -> list[MessageRow]:
        if not are_headers_sound(rows, after_seq):
            raise self._fail(inspection.misplaced_row(self._file.path, rows))
        return rows

    def _fold(self, connection: Connection) -> None:
        if not self._committer.recent.is_empty:
            self._write(connection, (), RoomNeeded())

    def _tidy(self, connection: Connection) -> bool:
        deleted = self._file.deleted_files()
        self._is_deleted = self._file.path in deleted
        if self._is_deleted:
            if self._tidies_since_deleted % _RESCUE_EVERY_TIDIES == 0:
                try:
                    self._rescue()
                except (*FAILURES, NotRescued) as error:
                    log.error("%s %s", self._deleted(), error)
            self._tidies_since_deleted += 1
            return False
        if deleted:
            self._make_again(deleted)
            return False
        if not self._is_tidying:
            self._fold(connection)
        self._is_tidying = super()._tidy(connection)
        return self._is_tidying

    def _rescue(self) -> None:
        """Raises Rescued, which ends the service: the copy would fall behind."""
        copy = backup.rescue(self._committer, self._file.path)
        self._is_rescued = True
        raise Rescued(self._file.path, copy)

    def _make_again(self, deleted: list[Path]) -> None:
        """Open the store afresh, unseen by the clients."""
        names = ", ".join(each.name for each in deleted)
        log.error("Deleted or replaced while in use, in %s: %s.", self._folder, names)
        self._file.verify_log()
        if self._file.empty_logs(self._committer):
            self._connection = None
            self._file.abandon(self._committer)
            try:
                self._open_file()
            except (*FAILURES, StoreError) as error:
                raise StoreLost(f"The store could not be opened again: {error}") from error
            log.warning("Nothing was lost, and the store has all of its files again.")

    def _write(
        self, connection: Connection, changes: Sequence[TableChange], need: RoomNeeded
    ) -> None:
        if need.size and self._is_deleted:
            raise self._deleted()
        grows = need.size > 0 and need.freed is None
        try:
            if need.size:
                self._file.room.admit(*need)
            self._file.write(self._committer, changes, adds=grows)
        except (DiskFull, sqlite3.Error) as error:
            if not self._full and (isinstance(error, DiskFull) or storefile.is_out_of_room(error)):
                self._full = True
                log.error("%s", DiskFull(self._folder))
            raise
        if grows and self._full:
            self._resume()

    def _deleted(self) -> StoreError:
        return StoreError(
            f"The store {self.description} was deleted or replaced while in use, so nothing new "
            "is stored. This broker has the last copy: do not stop it until its log says that "
            "this is saved, or consumers have drained it. It tries each minute, and needs room "
            f"and the right to write in {self._folder}."
        )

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
                connection.checkpoint()
                self._shrunk = False
        except sqlite3.Error as error:
            if storefile.is_out_of_room(error):
                self._file.make_room(connection)
            raise
        if self._full and self._file.room.spare_bytes() > folder.MB:
            self._resume()
        return False

    def _explain(self, error: Exception) -> StoreError:
        if isinstance(error, Damaged) or inspection.is_damage(error):
            self._damage = error if isinstance(error, Damaged) else Damaged(self._file.path, error)
            return self._damage
        if isinstance(error, StoreLost):
            return error
        name = inspection.error_name(error)
        if isinstance(error, SyncFailed):
            return self._lost_to(error)
        if storefile.is_out_of_room(error):
            if name != "SQLITE_IOERR_WRITE":
                return DiskFull(self._folder)
            return StoreError(
                f"The store {self.description} could not be written. Its disk is full or failing, "
                "or a quota or file size limit was reached. The broker resumes when it can write."
            )
        if name.startswith("SQLITE_IOERR") and "READ" not in name:
            return self._lost_to(name)
        return super()._explain(error)

    def _lost_to(self, cause: object) -> StoreLost:
        """After a failed sync, nobody knows what is on the disk until the store is reopened."""
        return StoreLost(
            f"The disk failed to sync or update {self.description} ({cause}), so the last "
            "write was not confirmed. Check the disk and the system log."
        )

    def _explain_opening(self, error: Exception) -> StoreError:
        unwritable = ("SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_PERM")
        if storefile.is_out_of_room(error):
            return StoreError(
                f"The disk that holds {self._folder} is full, or a quota or file size limit is "
                "reached. Free some space or raise the limit, and try again."
            )
        if getattr(error, "errno", None) == errno.EIO:
            return StoreError(
                f"The disk that holds {self._folder} failed. Check it, and the system log."
            )
        if isinstance(error, OSError) or inspection.error_name(error).startswith(unwritable):
            cause = getattr(error, "strerror", None) or error
            if isinstance(error, FileExistsError):
                cause = "it is not a folder"
            return StoreError(
                f"Cannot write to the data folder {self._folder}: {cause}. "
                "Give this user the right to write there, or choose another folder with --data."
            )
        return self._explain(error)
