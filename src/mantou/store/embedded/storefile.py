"""The embedded store's file: made whole or not at all, and inspected before it is written to.

Every call here blocks.
"""

import logging
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from random import Random
from typing import BinaryIO

from mantou.store.embedded import highwater, manifest, pairing, walcheck
from mantou.store.embedded.commitlog import CommitLog
from mantou.store.embedded.committer import CREATE_FOLDED, Committer, Contents
from mantou.store.embedded.disk import Disk
from mantou.store.embedded.highwater import HighWater
from mantou.store.embedded.inspection import (
    Damaged,
    Logs,
    commit_log_of,
    damage_report_of,
    error_name,
    inspect,
    log_index_of,
    log_of,
    refuse_remains,
)
from mantou.store.embedded.snapshots import FILE_NAME, open_read_only
from mantou.store.sql import schema
from mantou.store.sql.changes import TableChange
from mantou.store.sqlite.connection import PAGE_BYTES, Connection
from mantou.store.system.folder import NO_ROOM, DiskFull, Room

log = logging.getLogger("mantou.store")

_CHECKPOINT_PAGES = 1_000
# Each page in the write-ahead log has a header, and the last commit overshoots the threshold.
_LOG_BYTES = (_CHECKPOINT_PAGES + 100) * (PAGE_BYTES + 24)
# A start looks at every page of a file up to this size.
_WHOLE_INSPECTION_BYTES = 8 * 1024 * 1024


def is_out_of_room(error: BaseException) -> bool:
    # SQLite reports a quota or a file size limit as a failed write.
    names = ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE")
    return error_name(error) in names or getattr(error, "errno", None) in NO_ROOM


class StoreFile:
    """The caller holds the folder's lock."""

    def __init__(self, folder: Path, room: Room, disk: Disk, random: Random) -> None:
        self.path = folder / FILE_NAME
        self.room = room
        self._disk = disk
        self._random = random
        self._opened: dict[Path, os.stat_result] = {}
        # Closing it drops SQLite's locks on that file, so it stays open until the connection ends.
        self._index: BinaryIO | None = None

    def deleted_files(self) -> list[Path]:
        """Or replaced ones. Writes to them go on succeeding."""
        return [path for path, opened in self._opened.items() if not _is_at(path, opened)]

    def verify_log(self) -> None:
        """Raises Damaged. Call it before closing, whose checkpoint would spread the damage."""
        wal, index = log_of(self.path), log_index_of(self.path)
        if {wal, index}.isdisjoint(self.deleted_files()):
            self._index = self._index or index.open("rb", buffering=0)
            if not walcheck.is_as_written(wal, self._index):
                raise Damaged(self.path, f"{wal.name} is not as it was written")

    def empty_logs(self, committer: Committer) -> bool:
        """Have the file alone hold everything. False if a reader is in the way."""
        committer.write((), last=True)
        return committer.connection.empty_log()

    def open(self) -> Committer:
        if not self.path.exists():
            self._create()
        # Also for a start that made the file and got no further. No log may outlast its name.
        self._disk.sync(self.path.parent)
        try:
            return self._open()
        except sqlite3.Error as error:
            if not is_out_of_room(error):
                raise
        self.room.give_up_reserve()
        return self._open()

    def write(self, committer: Committer, changes: Sequence[TableChange], *, adds: bool) -> None:
        """Commit. What `adds` no messages is let through on a full disk, by using the reserve."""
        try:
            committer.write(changes)
        except sqlite3.Error as error:
            if not is_out_of_room(error):
                raise
            self.make_room(committer.connection)
            if adds:
                raise
            committer.write(changes)

    def make_room(self, connection: Connection) -> None:
        """Empty the write-ahead log. Deletes then reuse its space, and need none from the disk."""
        self.room.give_up_reserve()
        connection.checkpoint()

    def close(self, committer: Committer, damage: Damaged | None = None) -> None:
        """If this fails, the next start finds the logs as after a crash."""
        if damage is not None:
            with _without_checkpoint(self.path), self._closing(committer):
                damage_report_of(self.path).touch(mode=0o600)
                damage_report_of(self.path).write_text(damage.causes[0], "utf-8", "replace")
            return
        with self._closing(committer):
            committer.write((), last=True)
        if not log_of(self.path).exists():
            pairing.forget(self.path)
            self._disk.remove(highwater.file_of(self.path))

    def abandon(self, committer: Committer) -> None:
        """Close it and write nothing more."""
        index, self._index = self._index, None
        if index is not None:
            index.close()
        committer.close()

    @contextmanager
    def _closing(self, committer: Committer) -> Iterator[None]:
        try:
            yield
        finally:
            self.abandon(committer)

    def _open(self) -> Committer:
        found = self._inspect()
        if not log_of(self.path).exists():
            pairing.forget(self.path)
        connection = self._disk.connect(
            self.path,
            "journal_mode = WAL",
            "synchronous = FULL",
            "fullfsync = ON",  # a plain fsync on macOS stops at the drive's cache
            f"wal_autocheckpoint = {_CHECKPOINT_PAGES}",
            f"journal_size_limit = {_LOG_BYTES}",
            "cache_size = -8192",
        )
        commits = CommitLog(commit_log_of(self.path), self._disk)
        high_water = HighWater(self.path, self._disk)
        committer = Committer(connection, commits, high_water, found, self._random)
        try:
            _upgrade(committer)
            # After a crash or a failed sync, the log's end may be only in the system's cache.
            is_whole = connection.checkpoint()
            self._allocate_logs(commits)
            committer.write(())
            if is_whole and self.room.spare_bytes() > 0:  # A full disk must not stop a start.
                pairing.renew(connection, self.path)
            self._opened = {each: each.stat() for each in _files_of(self.path) if each.exists()}
        except BaseException:
            committer.close()
            raise
        return committer

    def _create(self) -> None:
        refuse_remains(self.path)
        draft = self.path.with_name(f"{FILE_NAME}.new")
        draft.unlink(missing_ok=True)
        # Messages are private. SQLite gives its other files the same mode.
        draft.touch(mode=0o600)
        with closing(Connection.unsynced(str(draft))) as connection:
            connection.upgrade(0)
            connection.rows(CREATE_FOLDED)
            connection.rows(manifest.CREATE)
            manifest.rebuild(connection, schema.current_version())
            connection.rows("PRAGMA journal_mode = WAL")
        self._disk.sync(draft)
        draft.rename(self.path)

    def _inspect(self) -> Contents:
        logs, whole = Logs.of(self.path), self.path.stat().st_size <= _WHOLE_INSPECTION_BYTES
        with closing(open_read_only(self.path)) as connection:
            return inspect(connection, self.path, logs, whole=whole)

    def _allocate_logs(self, commits: CommitLog) -> None:
        """Give both their full length, so that no commit has to sync a change of size.

        SQLite ignores what follows the last valid frame, and keeps no lock on its log.
        """
        if self.room.spare_bytes() < _LOG_BYTES + commits.size:
            log.warning("%s", DiskFull(self.path.parent))
            return
        commits.open()
        self._disk.sync(self.path.parent)
        with suppress(FileNotFoundError), log_of(self.path).open("r+b", buffering=0) as file:
            if hasattr(os, "posix_fallocate"):
                # Few commits come here, so holding the space is enough, and far quicker.
                with suppress(OSError):  # not every file system can
                    os.posix_fallocate(file.fileno(), 0, _LOG_BYTES)
            size = file.seek(0, os.SEEK_END)
            # Page by page: a larger write is cached in larger units, which are slower to sync.
            for _ in range(size, _LOG_BYTES - PAGE_BYTES, PAGE_BYTES):
                file.write(bytes(PAGE_BYTES))
            os.fsync(file.fileno())


def _files_of(path: Path) -> list[Path]:
    others = log_of, log_index_of, commit_log_of, highwater.file_of, pairing.stamp_file_of
    return [path, *(name(path) for name in others)]


def _is_at(path: Path, opened: os.stat_result) -> bool:
    try:
        return os.path.samestat(opened, path.stat())
    except FileNotFoundError:
        return False


@contextmanager
def _without_checkpoint(path: Path) -> Iterator[None]:
    """The last connection to close copies the write-ahead log, sound or not, over the file's pages.

    One that may only read does not, so it is made the last.
    """
    with ExitStack() as stack:
        with suppress(sqlite3.Error):
            reader = Connection(f"{path.resolve().as_uri()}?mode=ro", uri=True)
            stack.enter_context(closing(reader)).rows("PRAGMA user_version")
        yield


def _upgrade(committer: Committer) -> None:
    """Each step is one transaction, and a start goes on from wherever the last was cut off."""
    connection, version = committer.connection, schema.current_version()
    if manifest.made_for(connection) == version:
        return
    connection.transact([(manifest.CREATE, ())])
    committer.write((), last=True)  # The commit log is in the old format.
    connection.upgrade(committer.version)
    committer.version = version
    manifest.rebuild(connection, version)
