"""Read the rows of a table's leaf page (https://sqlite.org/fileformat2.html#b_tree_pages).

A row's table is known by its columns, so neither the schema nor the pages above it are needed.
"""

import re
from collections.abc import Iterable, Iterator
from struct import unpack_from
from typing import Any, Final, NamedTuple

from mantou.store.embedded.manifest import MANIFEST
from mantou.store.salvage.pages import Pages
from mantou.store.sql.schema import FORMAT, MESSAGES, RECORD_TABLES, Table
from mantou.store.sqlite.connection import PAGE_BYTES

_TABLE_LEAF, _TABLE_INTERIOR, _INDEX_LEAF, _INDEX_INTERIOR = 13, 5, 10, 2
_HEAD_BYTES: Final = 8
_MAX_LOCAL: Final = PAGE_BYTES - 35
_MIN_LOCAL: Final = (PAGE_BYTES - 12) * 32 // 255 - 23
_MAX_RECORD_BYTES: Final = 1_000_000_000
_INTEGER_BYTES: Final = (0, 1, 2, 3, 4, 6, 8, 8, 0, 0, 0, 0)  # by serial type
_ONE: Final = 9
_NOT_ZERO: Final = re.compile(rb"[^\0]")
# Every table of two integers reads as the last of them.
_BY_SHAPE: Final = {
    (len(table.columns), table.blobs): table
    for table in (FORMAT, MESSAGES, *RECORD_TABLES.values(), MANIFEST)
}


class Extent(NamedTuple):
    """Where bytes lie: their start in a leaf, and the rest in a chain of overflow pages."""

    place: int
    local: int
    overflow: int
    size: int

    def read(self, pages: Pages) -> bytes:
        start = pages.read_at(self.place, self.local)
        if self.local == self.size:
            return start
        return start + pages.overflow(self.overflow, self.size - self.local)


class Cell(NamedTuple):
    table: Table
    row: tuple[Any, ...]
    last: Extent  # of its last column


class Leaf(NamedTuple):
    cells: Iterable[Cell] = ()
    is_whole: bool = False  # none of its rows is missing
    is_sure: bool = False  # none of these is a deleted row's remains


def read_leaf(pages: Pages, number: int, place: int) -> Leaf:
    page = pages.read_at(place, PAGE_BYTES)
    kind, free, count, start, fragments = unpack_from(">BHHHB", page)
    if kind in (_INDEX_LEAF, _INDEX_INTERIOR) or (not kind and pages.is_overflow(number)):
        return Leaf()
    pointers = unpack_from(f">{min(count, PAGE_BYTES // 4)}H", page, _HEAD_BYTES)
    heads = {at: head for at in pointers if (head := _head(page, at))}
    unused = _free_blocks(page, free)
    covered = fragments + sum(unused.values()) + sum(head.end - at for at, head in heads.items())
    is_whole = len(heads) == count and start + covered == PAGE_BYTES
    if not is_whole and kind == _TABLE_INTERIOR:
        return Leaf()
    at = PAGE_BYTES if is_whole else start if start <= PAGE_BYTES else 0
    while found := _NOT_ZERO.search(page, at):  # Cells lie back to back, between free blocks.
        if at in unused:
            at += unused[at]
        elif head := _head(page, at := found.start()):
            heads[at], at = head, head.end
        else:
            at += 1
    is_listed = kind == _TABLE_LEAF and min(pointers, default=0) >= start
    is_sure = is_whole or (is_listed and heads.keys() <= set(pointers))
    return Leaf((_cell(pages, page, place, head) for head in heads.values()), is_whole, is_sure)


def leaves_under(pages: Pages, root: int) -> Iterator[int]:
    """Those of a tree's pages that have no children. What is no page comes as 0."""
    waiting = [root]
    for _ in range(pages.count):  # A damaged tree may have a cycle.
        number = waiting.pop()
        page = pages.read(number) if 0 < number <= pages.count else b""
        if page[:1] == bytes([_TABLE_INTERIOR]):
            count, last = unpack_from(">3xH3xI", page)
            pointers = unpack_from(f">{min(count, PAGE_BYTES // 4)}H", page, _HEAD_BYTES + 4)
            waiting += [last, *(int.from_bytes(page[at : at + 4], "big") for at in pointers)]
        else:
            yield number if page else 0
        if not waiting:
            return
    yield 0


class _Head(NamedTuple):
    table: Table
    key: int
    types: list[int]  # of the columns after the key
    size: int  # of their values
    start: int
    local_end: int
    end: int


def _head(page: bytes, at: int) -> _Head | None:
    """None unless a cell that could be one of ours begins here."""
    try:
        length, at = _varint(page, at)
        key, begin = _varint(page, at)
        start = begin + page[begin]
        if not 2 <= start - begin <= 32 or page[begin + 1] or length > _MAX_RECORD_BYTES:
            return None
        at, size, types, blobs = begin + 2, 0, [], []
        while at < start:
            kind, at = (page[at], at + 1) if page[at] < 0x80 else _varint(page, at)
            types.append(kind)
            if kind < len(_INTEGER_BYTES):
                size += _INTEGER_BYTES[kind]
            else:
                size += (kind - 12) // 2
                blobs.append(len(types))
    except IndexError:
        return None
    local = length
    if length > _MAX_LOCAL:
        local = _MIN_LOCAL + (length - _MIN_LOCAL) % (PAGE_BYTES - 4)
        local = local if local <= _MAX_LOCAL else _MIN_LOCAL
    end = begin + local + 4 * (local < length)
    table = _BY_SHAPE.get((len(types) + 1, tuple(blobs)))
    if table is None or at != start or start - begin + size != length or end > PAGE_BYTES:
        return None
    return _Head(table, key - (key >> 63 << 64), types, size, start, begin + local, end)


def _cell(pages: Pages, page: bytes, place: int, head: _Head) -> Cell:
    data = page[head.start : head.local_end]
    overflow = int.from_bytes(page[head.local_end : head.end], "big")
    if len(data) < head.size:
        data += pages.overflow(overflow, head.size - len(data))
    row: list[Any] = [head.key]
    at = end = 0
    for kind in head.types:
        if kind < len(_INTEGER_BYTES):
            at, end = end, end + _INTEGER_BYTES[kind]
            row.append(int.from_bytes(data[at:end], "big", signed=True) + (kind == _ONE))
        else:
            at, end = end, end + (kind - 12) // 2
            row.append(data[at:end])
    last = Extent(place + head.start + at, head.local_end - head.start - at, overflow, end - at)
    return Cell(head.table, tuple(row), last)


def _free_blocks(page: bytes, at: int) -> dict[int, int]:
    sizes: dict[int, int] = {}
    while _HEAD_BYTES <= at <= PAGE_BYTES - 4 and at not in sizes:
        following, size = unpack_from(">HH", page, at)
        if size < 4 or at + size > PAGE_BYTES:
            break
        sizes[at], at = size, following
    return sizes


def _varint(page: bytes, at: int) -> tuple[int, int]:
    value = 0
    for end in range(at, at + 8):
        value = value << 7 | page[end] & 0x7F
        if page[end] < 0x80:
            return value, end + 1
    return value << 8 | page[at + 8], at + 9
