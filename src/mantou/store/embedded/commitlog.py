"""The commit log, which makes a small batch durable for the price of one write and one sync.

It is a file of fixed size, filled from its start. The store's tables name a *salt*, and the entries
that carry it come after what the tables hold. So the transaction that folds those entries into the
tables also empties the log, by naming a new salt. Every call here blocks.

Each entry begins a sector, so that a power cut can spoil only the one that was being written.
Entries have the layout of the store's format, so the log is emptied before that is upgraded.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from struct import Struct
from typing import Final, NamedTuple
from zlib import crc32

from mantou.store.embedded import rowcodec
from mantou.store.embedded.disk import SECTOR_BYTES, Disk, File
from mantou.store.sql.changes import TableChange

# Bounds the work of a fold, and the room that it needs.
_MAX_PENDING_BYTES: Final = 1024 * 1024
_HEAD: Final = Struct("<qqI")  # the salt, the commit's number, and the length of the changes
_TAIL: Final = Struct("<I")  # the CRC-32 of both
_FRAME_BYTES: Final = _HEAD.size + _TAIL.size
# Before this format, entries lay back to back and had no numbers.
NUMBERED_SINCE: Final = 3
_OLD_HEAD: Final = Struct("<qII")  # the salt, and the length and CRC-32 of the changes


class SyncFailed(Exception):
    """Nobody knows whether the entry is on the disk."""


class Entry(NamedTuple):
    salt: int
    number: int  # 0 in a format that has none
    position: int
    end: int  # where the next would begin
    data: bytes
    version: int

    @property
    def changes(self) -> list[TableChange]:
        return rowcodec.decode(self.data, self.version)


def contents(path: Path) -> bytes:
    """Read a log as far as it stands still. A broker can overtake one read, leaving a gap in it."""
    try:
        first, second = path.read_bytes(), path.read_bytes()
    except FileNotFoundError:
        return b""
    if first == second:
        return first
    for at in range(0, len(first), SECTOR_BYTES):
        if first[at : at + SECTOR_BYTES] != second[at : at + SECTOR_BYTES]:
            return first[:at]
    return first


def scan(log: bytes, version: int, salt: int = 0) -> Iterator[Entry]:
    """Yield the sound entries, in the order of the file: those of one salt, or all.

    In an old format, an entry behind a damaged one is found only by its salt.
    """
    position = 0
    mark = _HEAD.pack(salt, 0, 0)[:8] if salt else b""
    while 0 <= position < len(log):
        entry = entry_at(log, position, version) if log.startswith(mark, position) else None
        if entry is not None:
            yield entry
            position = entry.end
        elif version >= NUMBERED_SINCE:
            position += SECTOR_BYTES
        else:
            position = log.find(mark, position + 1) if salt else -1


def entry_at(log: bytes, position: int, version: int) -> Entry | None:
    if version < NUMBERED_SINCE:
        return _old_entry_at(log, position, version)
    start = position + _HEAD.size
    if start > len(log):
        return None
    salt, number, length = _HEAD.unpack_from(log, position)
    end = start + length
    if not length or end + _TAIL.size > len(log):
        return None
    if _TAIL.unpack_from(log, end)[0] != crc32(log[position:end]):
        return None
    return Entry(salt, number, position, _next_sector(end + _TAIL.size), log[start:end], version)


def _old_entry_at(log: bytes, position: int, version: int) -> Entry | None:
    start = position + _OLD_HEAD.size
    if start > len(log):
        return None
    salt, length, checksum = _OLD_HEAD.unpack_from(log, position)
    data = log[start : start + length]
    if not data or crc32(data) != checksum:
        return None
    return Entry(salt, 0, position, start + length, data, version)


def _next_sector(position: int) -> int:
    return position + -position % SECTOR_BYTES


class CommitLog:
    def __init__(self, path: Path, disk: Disk) -> None:
        self.path = path
        self.size = disk.commit_log_bytes
        self._disk = disk
        self._file: File | None = None
        self._salt = 0
        self._position = 0
        self._pending_bytes = 0

    @property
    def is_open(self) -> bool:
        return self._file is not None

    @property
    def free_bytes(self) -> int:
        """For the next entry's changes. There are none while the log is not in use."""
        if not self._salt:
            return 0
        in_file = self.size - self._position - _FRAME_BYTES
        return min(in_file, _MAX_PENDING_BYTES - self._pending_bytes)

    def open(self) -> None:
        if sys.platform == "win32":
            return  # There every batch goes to the tables.
        file = self._disk.open(self.path)
        try:
            # Page by page: a larger write is cached in larger units, which are slower to sync.
            for position in range(file.size(), self.size, SECTOR_BYTES):
                file.write(position, bytes(SECTOR_BYTES))
            file.sync()  # also what a broker wrote before it was killed
        except BaseException:
            file.close()
            raise
        self._file = file

    def restart(self, salt: int) -> None:
        """The tables hold every entry so far, and name this salt. With 0, take no entries."""
        self._salt, self._position, self._pending_bytes = salt, 0, 0

    def append(self, number: int, changes: bytes) -> bool:
        """Return once it is synced. False: it was not written, and the log is as it was."""
        assert self._file is not None
        head = _HEAD.pack(self._salt, number, len(changes))
        data = b"".join([head, changes, _TAIL.pack(crc32(changes, crc32(head)))])
        try:
            self._file.write(self._position, data)
        except OSError:
            return False
        try:
            self._file.sync()
        except OSError as error:
            raise SyncFailed(error.strerror) from error
        self._position = _next_sector(self._position + len(data))
        self._pending_bytes += len(changes)
        return True

    def close(self) -> None:
        file, self._file, self._salt = self._file, None, 0
        if file is not None:
            file.close()
