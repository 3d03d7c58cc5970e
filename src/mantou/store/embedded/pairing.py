"""Tell whether a write-ahead log was written for the file that it lies beside.

SQLite applies whatever log it finds, so a file that was copied over a killed broker's would get
pages of another. Two signs give that away. A backup has never had a log, and its header says so.
Any other file has a *stamp* in its header that changes at each start, and that a small file repeats
until the broker stops cleanly. Where that file is missing or damaged, the log is trusted.
"""

import os
import secrets
from contextlib import suppress
from pathlib import Path
from struct import Struct
from zlib import crc32

from mantou.store.sqlite.connection import Connection

_HEADER = Struct(">16s2xB41xi")  # SQLite's name, its write version, and user_version
_SQLITE = b"SQLite format 3\0"
_WITHOUT_LOG = 1
_STAMPS = Struct(">ii")  # the header may have either


def stamp_file_of(path: Path) -> Path:
    return path.with_name(f"{path.name}-stamp")


def is_backup(start: bytes) -> bool:
    """By the start of a file."""
    return bool(_HEADER.unpack_from(start)[:2] == (_SQLITE, _WITHOUT_LOG))


def is_replaced(path: Path) -> bool:
    """For a file that has a write-ahead log beside it."""
    stamps = _stamps(path)
    with path.open("rb") as file:
        name, version, stamp = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size))
    if name != _SQLITE:
        return False  # That is damage, and SQLite reports it.
    is_steady = stamps == _stamps(path)  # A broker may be starting.
    return version == _WITHOUT_LOG or (bool(stamps) and is_steady and stamp not in stamps)


def renew(connection: Connection, path: Path) -> None:
    """Call it after a whole checkpoint, so that the header has the stamp that SQLite shows."""
    [(old,)] = connection.rows("PRAGMA user_version")
    new = 1 + secrets.randbits(30)
    _record(path, old, new)
    connection.rows(f"PRAGMA user_version = {new}")
    if connection.checkpoint():
        _record(path, new, new)


def forget(path: Path) -> None:
    """The file has no log any more. A copy of its folder must not vouch for another's."""
    with suppress(OSError):
        stamp_file_of(path).unlink()


def _stamps(path: Path) -> tuple[int, ...]:
    try:
        data = stamp_file_of(path).read_bytes()
    except FileNotFoundError:
        return ()
    stamps = _STAMPS.unpack_from(data.ljust(_STAMPS.size))
    return stamps if data.startswith(_encode(*stamps)) else ()


def _encode(*stamps: int) -> bytes:
    data = _STAMPS.pack(*stamps)
    return data + crc32(data).to_bytes(4, "big")


def _record(path: Path, *stamps: int) -> None:
    stamp_file_of(path).touch(mode=0o600)
    with stamp_file_of(path).open("r+b") as file:
        file.write(_encode(*stamps))
        file.flush()
        os.fsync(file.fileno())
