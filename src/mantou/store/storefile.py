"""The embedded store's file: made whole or not at all, and inspected before it is written to.

Every call here blocks.
"""

import logging
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from random import Random

from mantou.core.errors import StoreDamaged, StoreError
from mantou.store import commitlog, pairing, queries, schema
from mantou.store.changes import Change
from mantou.store.committer import CREATE_SALT, SALT, Committer, stored_salt
from mantou.store.disk import Disk
from mantou.store.folder import NO_ROOM, DiskFull, Room
from mantou.store.recent import Recent
from mantou.store.sqlite import DIALECT, PAGE_BYTES, Connection

log = logging.getLogger("mantou.store")

FILE_NAME = "mantou.db"
_CHECKPOINT_PAGES = 1_000
# Each page in the write-ahead log has a header, and the last commit overshoots the threshold.
_LOG_BYTES = (_CHECKPOINT_PAGES + 100) * (PAGE_BYTES + 24)


class Damaged(StoreDamaged):
    def __init__(self, path: Path, cause: object) -> None:
        self.cause = str(cause)
        super().__init__(
            f"The store {path} is damaged ({cause}). Keep a copy of its folder, run "
            f"`mantou store check --data {path.parent}`, and restore a backup."
        )


def error_name(error: BaseException) -> str:
    return getattr(error, "sqlite_errorname", None) or ""


def is_damage(error: BaseException) -> bool:
    return error_name(error).startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))


def is_out_of_room(error: BaseException) -> bool:
    # SQLite reports a quota or a file size limit as a failed write.
    names = ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE")
    return error_name(error) in names or getattr(error, "errno", None) in NO_ROOM


def log_of(path: Path) -> Path:
    return path.with_name(f"{path.name}-wal")


def commit_log_of(path: Path) -> Path:
    return path.with_name(f"{path.name}-commits")


def read_recent(connection: Connection, path: Path, commits: bytes) -> Recent:
    """What a commit log adds to the tables. It must have been read before they were.

    If a broker has emptied it since, the tables hold all that it did, and name another salt.
    """
    if SALT.name not in connection.run(queries.table_names(DIALECT)):
        raise Damaged(path, f"the table {SALT.name} is missing")
    version = read_version(connection, path)
    try:
        return Recent(commitlog.decode(commits, stored_salt(connection), version))
    except commitlog.BrokenEntry as error:
        raise Damaged(path, error) from None


def _refuse_lone_log(path: Path) -> None:
    if os.path.lexists(log_of(path)):
        raise Damaged(path, "the file is missing, but its write-ahead log is there")


def existing_file(folder: Path) -> Path:
    path = folder.absolute() / FILE_NAME
    if not os.path.lexists(path):
        _refuse_lone_log(path)
        raise StoreError(
            f"There is no store at {path}, or this user may not see it. "
            "Name the broker's data folder with --data."
        )
    return path


@contextmanager
def snapshot(path: Path) -> Iterator[tuple[Connection, bytes]]:
    """Read a store whose lock we do not hold, and its commit log. Failures become StoreError."""
    try:
        commits = commitlog.contents(commit_log_of(path))
        # A running broker has a log. Without one SQLite takes no locks, so watch for a start.
        modified_ns = None if log_of(path).exists() else path.stat().st_mtime_ns
        try:
            with closing(open_read_only(path)) as connection:
                # Python handles Ctrl-C only while it runs some code.
                connection.raw.set_progress_handler(lambda: False, 100_000)
                yield connection, commits
        finally:
            if modified_ns not in (None, path.stat().st_mtime_ns):
                raise StoreError(f"A broker started on {path} while it was read. Try again.")
    except (sqlite3.Error, OSError) as error:
        if is_damage(error):
            raise Damaged(path, error) from error
        if error_name(error) == "SQLITE_INTERRUPT":
            raise KeyboardInterrupt from None
        raise StoreError(
            f"Cannot read the store {path}: {getattr(error, 'strerror', None) or error}. "
            "Run this as the broker's user."
        ) from error


def open_read_only(path: Path) -> Connection:
    """Open the file so that neither it nor its log changes, and no log is made."""
    if path.stat().st_size == 0:
        # SQLite would take it for a new store, and delete its write-ahead log.
        raise Damaged(path, "the file is empty")
    has_log = log_of(path).exists()
    if has_log and pairing.is_replaced(path):
        raise StoreError(
            f"The logs beside {path} were written for another file, as when a backup is copied "
            "into the folder of a broker that was killed. Nothing was changed. To start from this "
            f"file as it is, move {FILE_NAME}-* out of the folder. Otherwise put back the "
            f"{FILE_NAME} that was there."
        )
    mode = "mode=ro" if has_log else "immutable=1"
    return Connection(f"{path.resolve().as_uri()}?{mode}", uri=True)


def read_version(connection: Connection, path: Path) -> int:
    version = connection.run(queries.version(DIALECT))
    if version == 0:
        raise Damaged(path, "it does not have Mantou's tables")
    schema.refuse_newer(version, str(path))
    return version


class StoreFile:
    """The caller holds the folder's lock."""

    def __init__(self, folder: Path, room: Room, disk: Disk, random: Random) -> None:
        self.path = folder / FILE_NAME
        self.room = room
        self._disk = disk
        self._random = random

    def open(self) -> Committer:
        if not self.path.exists():
            self._create()
        try:
            return self._open()
        except sqlite3.Error as error:
            if not is_out_of_room(error):
                raise
        self.room.give_up_reserve()
        return self._open()

    def write(self, committer: Committer, changes: Sequence[Change], *, adds: bool) -> None:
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

    def close(self, committer: Committer) -> None:
        committer.close()
        if not log_of(self.path).exists():
            pairing.forget(self.path)

    def _open(self) -> Committer:
        version, recent = self._inspect()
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
        committer = Committer(
            connection,
            commitlog.CommitLog(commit_log_of(self.path), self._disk),
            recent,
            self._random,
        )
        try:
            if not recent.is_empty:  # It is in the old format.
                committer.write((), last=True)
            connection.upgrade(version)
            # After a crash or a failed sync, the log's end may be only in the system's cache.
            is_whole = connection.checkpoint()
            self._allocate_logs(committer.log)
            if is_whole and self.room.spare_bytes() > 0:  # A full disk must not stop a start.
                pairing.renew(connection, self.path)
            committer.write(())
        except BaseException:
            committer.close()
            raise
        return committer

    def _create(self) -> None:
        _refuse_lone_log(self.path)
        draft = self.path.with_name(f"{FILE_NAME}.new")
        draft.unlink(missing_ok=True)
        # Messages are private. SQLite gives its other files the same mode.
        draft.touch(mode=0o600)
        with closing(Connection.unsynced(str(draft))) as connection:
            connection.upgrade(0)
            connection.rows(CREATE_SALT)
            connection.rows("PRAGMA journal_mode = WAL")
        self._disk.sync(draft)
        draft.rename(self.path)
        self._disk.sync(self.path.parent)

    def _inspect(self) -> tuple[int, Recent]:
        """Check what can be checked in a time that does not depend on the backlog."""
        with closing(open_read_only(self.path)) as connection:
            version = read_version(connection, self.path)
            tables = connection.run(queries.table_names(DIALECT))
            for table in schema.tables_of(version):
                if table.name not in tables:
                    raise Damaged(self.path, f"the table {table.name} is missing")
                if table.name != schema.MESSAGES.name:
                    [(verdict,), *_] = connection.rows(f"PRAGMA quick_check({table.name})")
                    if verdict != "ok":
                        raise Damaged(self.path, " ".join(verdict.splitlines()[:2]))
            for order in ("seq", "seq DESC", "log_id", "log_id DESC"):
                connection.rows(f"SELECT flags FROM mantou_messages ORDER BY {order} LIMIT 1")
            commits = commitlog.contents(commit_log_of(self.path))
            recent = read_recent(connection, self.path, commits)
            if not commits and stored_salt(connection):
                log.warning(
                    "%s is missing, and the last broker did not stop cleanly. What it confirmed "
                    "in its last second is lost. Copy a store with `mantou backup`.",
                    commit_log_of(self.path),
                )
        return version, recent

    def _allocate_logs(self, commits: commitlog.CommitLog) -> None:
        """Give both their full length, so that no commit has to sync a change of size.

        SQLite ignores what follows the last valid frame, and keeps no lock on its log.
        """
        if self.room.spare_bytes() < _LOG_BYTES + self._disk.commit_log_bytes:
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
