"""Verify SQLite's write-ahead log, since a checkpoint copies it into the file unchecked.

The layouts are those of https://sqlite.org/walformat.html. Every call here blocks.
"""

import os
from pathlib import Path
from struct import Struct
from typing import BinaryIO, Final

from mantou.store.sqlite.connection import PAGE_BYTES

_HEADER_BYTES: Final = 32
_FRAME_HEAD_BYTES: Final = 24
# Of the log's index: the checksums' byte order, the frames, the last checksum, and frames copied.
_INDEX: Final = Struct("=13xB2xI4xII64xI")


def checksum(words: Struct, before: tuple[int, ...], data: bytes) -> tuple[int, int]:
    first, second = before
    for even, odd in words.iter_unpack(data):
        first = (first + even + second) & 0xFFFF_FFFF
        second = (second + odd + first) & 0xFFFF_FFFF
    return first, second


def is_as_written(log: Path, index: BinaryIO) -> bool:
    """Whether what a checkpoint would copy has the checksum that SQLite noted in `index`."""
    with log.open("rb") as file:
        index.seek(0)
        head = index.read(_INDEX.size).ljust(_INDEX.size, b"\0")
        is_big_endian, frames, first, second, copied = _INDEX.unpack(head)
        if copied == frames:
            return True
        words = Struct(">II" if is_big_endian else "<II")
        if file.seek(0, os.SEEK_END) < _HEADER_BYTES + frames * (_FRAME_HEAD_BYTES + PAGE_BYTES):
            return False
        file.seek(0)
        found = checksum(words, (0, 0), file.read(_HEADER_BYTES)[:-8])
        for _ in range(frames):
            found = checksum(words, found, file.read(_FRAME_HEAD_BYTES)[:8] + file.read(PAGE_BYTES))
        return found == (first, second)
