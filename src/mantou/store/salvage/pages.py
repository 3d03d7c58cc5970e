"""The pages of a store's file, as some frames of its write-ahead log leave them.

Which are in use is written twice, in the pointer map and in the free list, so no tree is needed.
"""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from struct import Struct, unpack_from
from typing import Final

from mantou.store.salvage.files import DamagedFile
from mantou.store.salvage.wal import Frame
from mantou.store.sqlite.connection import PAGE_BYTES

_ENTRY: Final = Struct(">BI")  # of the pointer map: a page's use, and its parent
_ROOT, _FREE, _FIRST_OVERFLOW, _OVERFLOW, _BRANCH = range(1, 6)
_MAP_EVERY: Final = PAGE_BYTES // _ENTRY.size + 1
_LOCK_PAGE: Final = (1 << 30) // PAGE_BYTES + 1  # never used
_FIRST_TRUNK_AT: Final = 32


class Trust(IntEnum):
    """Whether a row was in the store at its end, as opposed to deleted earlier."""

    SURE = 0
    LIKELY = 1  # on a damaged page
    STALE = 2  # on a page that is probably outdated


class Pages:
    def __init__(self, file: DamagedFile, wal: DamagedFile, frames: Sequence[Frame]) -> None:
        self._file, self._wal = file, wal
        self.damaged = [frame for frame in frames if not frame.is_sound]
        self.count = -(-file.size // PAGE_BYTES)
        for frame in frames:
            if frame.is_sound:
                self.count = frame.pages_after or max(self.count, frame.page)
            elif frame.page <= self.count + len(frames):
                self.count = max(self.count, frame.page)
        self._newest = {frame.page: frame for frame in frames if frame.page}
        self._newest_sound = {frame.page: frame for frame in frames if frame.is_sound}

    def read(self, number: int) -> bytes:
        return self.read_at(self.place_of(number), PAGE_BYTES)

    def place_of(self, number: int) -> int:
        return self._place(number, self._newest)

    def read_at(self, place: int, length: int) -> bytes:
        """A place is a position in the file or, beyond its pages, in the write-ahead log."""
        in_wal = place - self.count * PAGE_BYTES
        return self._file.read(place, length) if in_wal < 0 else self._wal.read(in_wal, length)

    def overflow(self, number: int, length: int) -> bytes:
        """What a broken chain does not reach is zeros."""
        parts, left = [], length
        while left > 0 and 0 < number <= self.count:
            page = self.read(number)
            parts.append(page[4 : 4 + left])
            number, left = int.from_bytes(page[:4], "big"), left - len(page) + 4
        return b"".join(parts).ljust(length, b"\0")

    def with_rows(self) -> Iterator[tuple[int, int, Trust]]:
        """The number and place of each version of a page that may hold a table's rows."""
        listed = self._free_list()
        entries, first = b"", 0
        for number in range(2, self.count + 1):
            if number == _map_of(number):
                entries, first = self.read(number), number + 1
            elif number != _LOCK_PAGE:
                use, parent = _ENTRY.unpack_from(entries, (number - first) * _ENTRY.size)
                if (trust := self._trust(use, parent, bool(listed[number]))) is not None:
                    yield from self._versions(number, trust)
        for frame in self.damaged:  # Its number may be what is damaged.
            yield frame.page, self.count * PAGE_BYTES + frame.position, Trust.STALE

    def _trust(self, use: int, parent: int, is_listed: bool) -> Trust | None:
        has_parent = 0 < parent <= self.count
        is_in_tree = (use, parent) == (_ROOT, 0) or (use == _BRANCH and has_parent)
        if is_listed:
            return Trust.LIKELY if is_in_tree else None
        if (use, parent) == (_FREE, 0):  # The map is outdated only if a frame is lost.
            return Trust.STALE if self.damaged else None
        return Trust.SURE

    def _versions(self, number: int, trust: Trust) -> Iterator[tuple[int, int, Trust]]:
        newest, sound = self.place_of(number), self._place(number, self._newest_sound)
        if newest == sound:
            yield number, newest, trust
        else:
            yield number, newest, max(trust, Trust.LIKELY)
            yield number, sound, Trust.STALE

    def is_overflow(self, number: int) -> bool:
        at = (number - _map_of(number) - 1) * _ENTRY.size
        if at < 0 or not 2 < number <= self.count:
            return False
        entry = self.read_at(self.place_of(_map_of(number)) + at, _ENTRY.size)
        use, parent = _ENTRY.unpack(entry)
        return use in (_FIRST_OVERFLOW, _OVERFLOW) and 0 < parent <= self.count

    def _place(self, number: int, frames: dict[int, Frame]) -> int:
        if number in frames:
            return self.count * PAGE_BYTES + frames[number].position
        return (number - 1) * PAGE_BYTES

    def _free_list(self) -> bytearray:
        listed = bytearray(self.count + 1)
        (trunk,) = unpack_from(">I", self.read(1), _FIRST_TRUNK_AT)
        while 0 < trunk <= self.count and not listed[trunk]:
            following, count, *leaves = unpack_from(f">{PAGE_BYTES // 4}I", self.read(trunk))
            if count > len(leaves):
                break
            for number in (trunk, *leaves[:count]):
                if number <= self.count:
                    listed[number] = 1
            trunk = following
        return listed


def _map_of(number: int) -> int:
    """The page of the pointer map that describes this one."""
    first = (number - 2) // _MAP_EVERY * _MAP_EVERY + 2
    return first + (first == _LOCK_PAGE)
