"""A disk that does all that the fault model allows it.

The files are real, and stand for the system's cache. Beside them lies what the drive may hold
instead, for each sector that is not synced. A power cut chooses among those.

SQLite is trusted: its transaction is whole or absent, and may fail.
"""

import errno
import os
import shutil
import sqlite3
from collections import defaultdict
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

from mantou.store.embedded import disk
from mantou.store.embedded.disk import SECTOR_BYTES
from mantou.store.sql import queries, schema
from mantou.store.sqlite.connection import DIALECT, Connection

_PLENTY_BYTES = 1 << 40
# SQLite syncs the names of these itself.
_SQLITES_OWN = ("-wal", "-shm")


class PowerCut(BaseException):
    """Leaves the call in which the machine stopped."""


@dataclass
class Weather:
    """How the disk behaves now."""

    odds: dict = field(default_factory=dict)  # of "slow", "write", "sync" and "cut", at each call
    turns: int = 0  # that a call may take
    free_bytes: int = _PLENTY_BYTES
    calls_until_cut: int | None = None
    stall_ms: int = 0  # of the next call


@dataclass
class _Shadow:
    """How the drive may differ from one file."""

    size: int
    # By sector, all that it has held since it was last synced.
    unsynced: dict = field(default_factory=lambda: defaultdict(list))
    # After a failed sync the cache takes these for clean, so no later sync writes them.
    forgotten: dict = field(default_factory=lambda: defaultdict(list))


class Disk(disk.Disk):
    def __init__(self, folder, commit_log_bytes, random, history):
        self.folder = folder
        self.commit_log_bytes = commit_log_bytes
        self.weather = Weather()
        self.phase = "service"  # what the broker is doing, to say where a cut fell
        self.failures = 0  # calls that have failed, and times that room was short
        self.is_off = False
        self._random = random
        self._history = history
        self._shadows = {}
        self._synced_names = _names_in(folder)
        self._removed = {}  # by name, the bytes of those whose removal is not synced
        self._connection = None

    def open(self, path):
        self.call("open")
        file = _File(self, path)
        file.shadow = self._shadows.setdefault(path.name, _Shadow(file.size()))
        return file

    def remove(self, path):
        self.call("write")
        if path.name in self._synced_names and path.exists():
            self._removed.setdefault(path.name, path.read_bytes())
        self._shadows.pop(path.name, None)
        super().remove(path)

    def sync(self, path):
        self.call("sync")
        self.may_fail("sync")
        if path == self.folder:
            self._synced_names, self._removed = _names_in(path), {}

    def connect(self, path, *pragmas):
        self.call("open")
        self._connection = _Tables(self, path, *pragmas)
        return self._connection

    def free_bytes(self, path):
        self.failures += self.weather.free_bytes < _PLENTY_BYTES
        return self.weather.free_bytes

    def strikes(self, fault):
        odds = self.weather.odds.get(fault)
        return odds and self._random.random() < odds

    def call(self, what):
        """The power may go here."""
        weather = self.weather
        if self.is_off:
            raise OSError(errno.EIO, "The machine is off")
        if weather.calls_until_cut is not None:
            weather.calls_until_cut -= 1
        if weather.calls_until_cut == 0 or self.strikes("cut"):
            is_kill = self._random.random() < 0.2
            cuts = [f"power cut in {when}" for when in (self.phase, what)]
            for fault in ["kill"] if is_kill else cuts:
                self._history.count(f"fault: {fault}")
            self.switch_off(f"in {what}", keeps_cache=is_kill)
            raise PowerCut

    def may_fail(self, fault):
        if self.strikes(fault):
            self.note_failure(f"failed {fault}")
            raise OSError(errno.EIO, os.strerror(errno.EIO))

    def note_failure(self, what):
        self.failures += 1
        self._history.count(f"fault: {what}")
        self._history.note(f"disk: {what}")

    def switch_off(self, when, *, keeps_cache=False):
        """With `keeps_cache` only the process dies. What it still does reaches another folder."""
        self._history.note(f"{'KILL' if keeps_cache else 'POWER CUT'} {when}")
        self.is_off, self.weather = True, Weather()
        if self._connection is not None and self._connection.abandon(self._random):
            self._history.count("fault: failed transaction comes to light")
        if not keeps_cache:
            self._lose_unsynced()
        self.folder.rename(self.folder.with_name("off"))

    def switch_on(self):
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.with_name("off").rename(self.folder)
        self.is_off = False

    def _lose_unsynced(self):
        random, folder = self._random, self.folder
        for name, shadow in self._shadows.items():
            if (folder / name).exists():
                self._spoil(folder / name, shadow)
        for name in sorted(_names_in(folder) - self._synced_names):
            if not name.endswith(_SQLITES_OWN) and random.random() < 0.5:
                self._history.count("fault: unsynced name lost")
                (folder / name).unlink()
        for name, contents in self._removed.items():
            if random.random() < 0.5:
                (folder / name).write_bytes(contents)
        self._shadows, self._removed = {}, {}
        self._synced_names = _names_in(folder)

    def _spoil(self, path, shadow):
        random, size, fates = self._random, path.stat().st_size, []
        with path.open("r+b", buffering=0) as file:
            for sector in sorted({*shadow.unsynced, *shadow.forgotten}):
                new = _read_sector(file.fileno(), sector)
                old = random.choice(shadow.forgotten[sector] + shadow.unsynced[sector])
                edge = random.randrange(SECTOR_BYTES) >> random.randrange(6)
                fates.append(fate := random.choice(["kept", "dropped", "torn", "garbled"]))
                contents = {
                    "kept": new,
                    "dropped": old,
                    "torn": random.choice([new[:edge] + old[edge:], old[:edge] + new[edge:]]),
                    "garbled": random.randbytes(SECTOR_BYTES),
                }[fate]
                os.pwrite(file.fileno(), contents, sector * SECTOR_BYTES)
                self._history.count(f"fault: sector {fate}")
            if "dropped" in fates and "kept" in fates[fates.index("dropped") :]:
                self._history.count("fault: sectors reordered")
            if size > shadow.size and random.random() < 0.5:
                self._history.count("fault: unsynced size lost")
                size = random.choice([shadow.size, random.randint(shadow.size, size)])
            file.truncate(size)
        if fates:
            self._history.note(f"disk: the unsynced sectors of {path.name} are {' '.join(fates)}")

    def part_of(self, data):
        return data[: self._random.randrange(len(data))]

    def choose(self, *options):
        return self._random.choice(options)


class _File(disk.File):
    def __init__(self, drive, path):
        super().__init__(path)
        self.shadow = None
        self._disk = drive

    def write(self, position, data):
        self._disk.call("write")
        try:
            self._disk.may_fail("write")
        except OSError:
            self._write(position, self._disk.part_of(data))
            raise
        self._write(position, data)

    def sync(self):
        self._disk.call("sync")
        shadow = self.shadow
        try:
            self._disk.may_fail("sync")
        except OSError:
            for sector, versions in shadow.unsynced.items():
                shadow.forgotten[sector] += versions
            shadow.unsynced.clear()
            self._disk.weather.calls_until_cut = self._disk.choose(None, 4, 8)  # before a fold
            raise
        for sector in shadow.unsynced:
            shadow.forgotten.pop(sector, None)
        shadow.unsynced.clear()
        shadow.size = self.size()
        self._disk.call("sync")

    def _write(self, position, data):
        if data:
            last = (position + len(data) - 1) // SECTOR_BYTES
            for sector in range(position // SECTOR_BYTES, last + 1):
                self.shadow.unsynced[sector].append(_read_sector(self._descriptor, sector))
            super().write(position, data)


class _Tables(Connection):
    def __init__(self, drive, path, *pragmas):
        super().__init__(str(path), *pragmas)
        self._disk = drive
        self._path = path
        is_old = self.run(queries.version(DIALECT)) < schema.current_version()
        self._work = "upgrade" if is_old else "fold"
        self._is_open = True
        # A commit whose sync failed. SQLite does not show it, but a recovery may find it whole.
        self._doubtful = None

    def upgrade(self, version):
        super().upgrade(version)
        self._work = "fold"

    def transact(self, statements):
        drive = self._disk
        drive.call(self._work)
        adds = any("INTO mantou_messages" in sql for sql, _ in statements)
        if not drive.weather.free_bytes and drive.choose(adds, adds, True, False):
            drive.note_failure("full disk")
            raise _error("SQLITE_FULL")
        if drive.strikes("write"):
            drive.note_failure("failed write")
            raise _error("SQLITE_IOERR_WRITE")
        if drive.strikes("sync"):
            drive.note_failure("failed sync")
            self._doubtful = statements
            drive.weather.calls_until_cut = drive.choose(1, 1, None)  # before another replaces it
            raise _error("SQLITE_IOERR_FSYNC")
        self._doubtful = None
        super().transact(statements)
        drive.call(self._work)

    def close(self):
        self._is_open = False
        super().close()

    def abandon(self, random):
        """End as in a crash. Return whether a doubtful commit turns out to be there."""
        if not self._is_open:
            return False
        is_found = self._doubtful is not None and random.random() < 0.5
        if is_found:
            super().transact(self._doubtful)
        with log_left_in_place(self._path):
            self.close()
        return is_found


@contextmanager
def log_left_in_place(path):
    """The last connection to close empties the write-ahead log, unless it may only read."""
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as reader:
        reader.execute("PRAGMA user_version").fetchall()
        yield


def _names_in(folder):
    return {path.name for path in folder.iterdir()}


def _read_sector(descriptor, sector):
    return os.pread(descriptor, SECTOR_BYTES, sector * SECTOR_BYTES).ljust(SECTOR_BYTES, b"\0")


def _error(name):
    error = sqlite3.OperationalError(name)
    error.sqlite_errorname = name
    return error
