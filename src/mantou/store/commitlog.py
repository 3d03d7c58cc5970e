"""The commit log, which makes a small batch durable for the price of one write and one sync.

It is a file of fixed size, filled from its start. The store's tables name a *salt*, and the entries
that carry it come after what the tables hold. So the transaction that folds those entries into the
tables also empties the log, by naming a new salt. Every call here blocks.

Entries have the layout of the store's format, so the log is emptied before that is upgraded.
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from struct import Struct
from typing import Any, Final
from zlib import crc32

from mantou.store.changes import Change
from mantou.store.disk import Disk, File
from mantou.store.schema import Table, current_version, tables_of

_PAGE: Final = bytes(4096)
_ENTRY: Final = Struct("<qII")  # the salt, and the length and CRC-32 of the changes
_CHANGE: Final = Struct("<BII")  # the table's place in its format, and its new and deleted rows
_ENTRY_SIZE: Final = _ENTRY.size


def _row_layout(table: Table) -> Struct:
    """A row's numbers. Bytes are counted there, and follow the numbers."""
    return Struct(f"<{len(table.columns)}q")


_LAYOUTS: Final = {
    table: (place, _row_layout(table)) for place, table in enumerate(tables_of(current_version()))
}


class SyncFailed(Exception):
    """Nobody knows whether the entry is on the disk."""


class BrokenEntry(Exception):
    """A damaged entry that a sound one follows. A crash can tear only the last."""


def encode(changes: Sequence[Change]) -> bytes:
    """Raises struct.error for a number that does not fit."""
    parts: list[bytes] = []
    for table, rows, deleted in changes:
        place, layout = _LAYOUTS[table]
        parts.append(_CHANGE.pack(place, len(rows), len(deleted)))
        for row in rows:
            numbers = list(row)
            for at in table.blobs:
                numbers[at] = len(row[at])
            parts.append(layout.pack(*numbers))
            for at in table.blobs:
                parts.append(row[at])
        if deleted:
            parts.append(Struct(f"<{len(deleted)}q").pack(*deleted))
    return b"".join(parts)


def contents(path: Path) -> bytes:
    """Read a log as far as it stands still. A broker can overtake one read, leaving a gap in it."""
    try:
        first, second = path.read_bytes(), path.read_bytes()
    except FileNotFoundError:
        return b""
    if first == second:
        return first
    differences = (at for at in range(min(len(first), len(second))) if first[at] != second[at])
    return first[: next(differences, len(first))]


def decode(log: bytes, salt: int, version: int) -> list[Change]:
    """Return every entry's changes, in order, to the tables of that format. Raises BrokenEntry."""
    changes: list[Change] = []
    position = 0
    while (entry := _entry_at(log, position, salt)) is not None:
        changes += _decode_entry(entry, tables_of(version))
        position += _ENTRY_SIZE + len(entry)
    mark, later = _ENTRY.pack(salt, 0, 0)[:8], position
    while salt and (later := log.find(mark, later + 1)) >= 0:
        if _entry_at(log, later, salt) is not None:
            raise BrokenEntry(f"its commit log is unreadable from byte {position:,} to {later:,}")
    return changes


def _entry_at(log: bytes, position: int, salt: int) -> bytes | None:
    start = position + _ENTRY_SIZE
    if not salt or start > len(log):
        return None
    its_salt, length, checksum = _ENTRY.unpack_from(log, position)
    entry = log[start : start + length]
    return entry if its_salt == salt and entry and crc32(entry) == checksum else None


def _decode_entry(entry: bytes, tables: Sequence[Table]) -> list[Change]:
    changes = []
    position = 0
    while position < len(entry):
        place, row_count, deleted_count = _CHANGE.unpack_from(entry, position)
        table = tables[place]
        layout = _row_layout(table)
        position += _CHANGE.size
        rows = []
        for _ in range(row_count):
            row: list[Any] = list(layout.unpack_from(entry, position))
            position += layout.size
            for at in table.blobs:
                start, position = position, position + row[at]
                row[at] = entry[start:position]
            rows.append(tuple(row))
        keys = Struct(f"<{deleted_count}q")
        changes.append(Change(table, rows, keys.unpack_from(entry, position)))
        position += keys.size
    return changes


class CommitLog:
    def __init__(self, path: Path, disk: Disk) -> None:
        self.path = path
        self._disk = disk
        self._size = disk.commit_log_bytes
        self._file: File | None = None
        self._salt = 0
        self._position = 0

    @property
    def is_open(self) -> bool:
        return self._file is not None

    @property
    def free_bytes(self) -> int:
        """For the next entry's changes. There are none while the log is not in use."""
        return self._size - _ENTRY_SIZE - self._position if self._salt else 0

    def open(self) -> None:
        if sys.platform == "win32":
            return  # There every batch goes to the tables.
        file = self._disk.open(self.path)
        try:
            if (size := file.size()) < self._size:
                # Page by page: a larger write is cached in larger units, which are slower to sync.
                for position in range(size, self._size, len(_PAGE)):
                    file.write(position, _PAGE)
                file.sync()
        except BaseException:
            file.close()
            raise
        self._file = file

    def restart(self, salt: int) -> None:
        """The tables hold every entry so far, and name this salt. With 0, take no entries."""
        self._salt, self._position = salt, 0

    def append(self, entry: bytes) -> bool:
        """Return once it is synced. False: it was not written, and the log is as it was."""
        assert self._file is not None
        data = _ENTRY.pack(self._salt, len(entry), crc32(entry)) + entry
        try:
            self._file.write(self._position, data)
        except OSError:
            return False
        try:
            self._file.sync()
        except OSError as error:
            raise SyncFailed(error.strerror) from error
        self._position += len(data)
        return True

    def close(self) -> None:
        file, self._file, self._salt = self._file, None, 0
        if file is not None:
            file.close()
