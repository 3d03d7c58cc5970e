"""Where each topic's retained message lies, in about twenty bytes more than the topic's name.

Names are kept in *leaves*, each with a range of them, so a filter is looked for only in the leaves
of its literal prefix. A leaf is stored as a note, as it lies in memory.
"""

import re
import struct
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterator
from typing import Final
from zlib import crc32

from mantou.core.model.address import ANY_REST, Address, Kind, topic
from mantou.core.persistence.storage import NoteRecord

LEAF_NOTE: Final = "retained-index:leaf"

_END: Final = b"\xff"  # before and after each name. UTF-8 has no such byte.
_HEAD: Final = struct.Struct("<II")  # the checksum of all that follows, and the number of names
_ENTRY_BYTES: Final = 17


class _Leaf:
    """Its names are in no order. For each there are two numbers: its row's seq, and its size."""

    __slots__ = ("id", "names", "numbers")

    def __init__(self, note_id: int, names: bytes, numbers: "array[int]") -> None:
        self.id = note_id
        self.names = names
        self.numbers = numbers

    def keys(self) -> list[bytes]:
        return self.names.split(_END)[1:-1]

    def find(self, key: bytes) -> int:
        """Where its numbers begin, or -1."""
        at = self.names.find(_END + key + _END)
        return -1 if at < 0 else 2 * self.names.count(_END, 0, at)

    def note(self) -> NoteRecord:
        count = len(self.numbers) // 2
        rest = struct.pack(f"<I{2 * count}q", count, *self.numbers) + self.names
        return NoteRecord(self.id, LEAF_NOTE, struct.pack("<I", crc32(rest)) + rest)


class RetainedIndex:
    def __init__(self, next_id: Callable[[], int], leaf_bytes: int) -> None:
        self.count = 0
        self.volume = 0  # of the messages
        self.memory_bytes = 0
        self._next_id = next_id
        self._leaf_bytes = leaf_bytes
        self._leaves: list[_Leaf] = []
        self._firsts: list[bytes] = []  # where the range of each leaf but the first begins
        self._changed: dict[int, _Leaf | None] = {}

    def __contains__(self, address: Address) -> bool:
        return address.kind == Kind.TOPIC and self.get(address) is not None

    @property
    def changed_bytes(self) -> int:
        """About how much `take_changes` would give."""
        return len(self._changed) * self._leaf_bytes

    def get(self, address: Address) -> tuple[int, int] | None:
        """The seq and the size of its row."""
        if not self._leaves:
            return None
        key = _key(address.name)
        leaf = self._leaves[bisect_right(self._firsts, key)]
        at = leaf.find(key)
        return None if at < 0 else (leaf.numbers[at], leaf.numbers[at + 1])

    def put(self, address: Address, seq: int, size: int) -> tuple[int, int] | None:
        """Return what it replaces."""
        if not self._leaves:
            self._leaves.append(_Leaf(self._next_id(), _END, array("q")))
        key = _key(address.name)
        position = bisect_right(self._firsts, key)
        leaf = self._leaves[position]
        self._changed[leaf.id] = leaf
        numbers = leaf.numbers
        if (at := leaf.find(key)) >= 0:
            old = numbers[at], numbers[at + 1]
            numbers[at], numbers[at + 1] = seq, size
            self.volume += size - old[1]
            return old
        leaf.names += key + _END
        numbers.extend((seq, size))
        self._count(key, size, 1)
        if len(leaf.names) > self._leaf_bytes and len(numbers) > 2:
            self._split(position)
        return None

    def pop(self, address: Address) -> tuple[int, int] | None:
        if (old := self.get(address)) is None:
            return None
        key = _key(address.name)
        position = bisect_right(self._firsts, key)
        leaf = self._leaves[position]
        at = leaf.find(key)
        del leaf.numbers[at : at + 2]
        leaf.names = leaf.names.replace(_END + key + _END, _END)
        self._count(key, old[1], -1)
        self._changed[leaf.id] = leaf if leaf.numbers else None
        if not leaf.numbers:
            del self._leaves[position]
            if self._firsts:
                del self._firsts[max(position - 1, 0)]
        return old

    def topics_at(self, seqs: set[int]) -> list[Address]:
        """This looks at every entry."""
        return [
            _address(key)
            for leaf in self._leaves
            if not seqs.isdisjoint(leaf.numbers[::2])
            for key, seq in zip(leaf.keys(), leaf.numbers[::2], strict=True)
            if seq in seqs
        ]

    def may_match(self, pattern: Address) -> bool:
        """Quickly. If not, `matching` finds nothing."""
        if not (pattern.is_pattern and pattern.kind == Kind.TOPIC):
            return pattern in self
        prefix = _prefix(pattern)
        position = bisect_right(self._firsts, prefix)
        return any(_END + prefix in leaf.names for leaf in self._leaves[position : position + 2])

    def matching(self, pattern: Address, after: str = "") -> Iterator[list[Address]]:
        """The topics of one leaf at a time, in order. The index may change between two."""
        if not pattern.is_pattern:
            yield [pattern] if pattern in self and not (after and pattern.name == after) else []
            return
        start = prefix = _prefix(pattern)
        if after:
            start = max(prefix, _key(after) + b"\0")
        find = _expression(pattern).findall
        while self._leaves and start.startswith(prefix):
            position = bisect_right(self._firsts, start)
            keys = sorted(key for key in find(self._leaves[position].names) if key >= start)
            following = self._firsts[position : position + 1]
            yield [_address(key) for key in keys]
            if not following:
                return
            start = following[0]

    def take_changes(self) -> dict[int, NoteRecord | None]:
        changed, self._changed = self._changed, {}
        return {key: None if leaf is None else leaf.note() for key, leaf in changed.items()}

    def restore(self, notes: list[NoteRecord]) -> bool:
        """False if one is damaged."""
        found = []
        for note_id, _, value in notes:
            if len(value) <= _HEAD.size or _HEAD.unpack_from(value)[0] != crc32(value[4:]):
                return False
            count = _HEAD.unpack_from(value)[1]
            numbers = array("q", struct.unpack_from(f"<{2 * count}q", value, _HEAD.size))
            leaf = _Leaf(note_id, value[_HEAD.size + 16 * count :], numbers)
            found.append((min(leaf.keys()), note_id, leaf))
        found.sort()
        self._leaves = [leaf for _, _, leaf in found]
        self._firsts = [first for first, _, _ in found[1:]]
        for leaf in self._leaves:
            self.count += len(leaf.numbers) // 2
            self.volume += sum(leaf.numbers[1::2])
            self.memory_bytes += len(leaf.names) - 1 + 8 * len(leaf.numbers)
        return True

    def clear(self) -> None:
        """Its notes are the caller's to delete."""
        self._leaves, self._firsts, self._changed = [], [], {}
        self.count = self.volume = self.memory_bytes = 0

    def _count(self, key: bytes, size: int, change: int) -> None:
        self.count += change
        self.volume += change * size
        self.memory_bytes += change * (len(key) + _ENTRY_BYTES)

    def _split(self, position: int) -> None:
        lower, upper = self._leaves[position], _Leaf(self._next_id(), b"", array("q"))
        entries = sorted(zip(lower.keys(), lower.numbers[::2], lower.numbers[1::2], strict=True))
        half = len(entries) // 2
        for leaf, some in ((lower, entries[:half]), (upper, entries[half:])):
            leaf.names = _END + _END.join([key for key, _, _ in some]) + _END
            leaf.numbers = array("q", [number for entry in some for number in entry[1:]])
        self._leaves.insert(position + 1, upper)
        self._firsts.insert(position, entries[half][0])
        self._changed[upper.id] = upper


def _key(name: str) -> bytes:
    return name.encode(errors="surrogatepass")


def _address(key: bytes) -> Address:
    return topic(key.decode(errors="surrogatepass"))


def _prefix(pattern: Address) -> bytes:
    """What all the names that it matches begin with."""
    segments = pattern.segments()
    end = next(at for at, segment in enumerate(segments) if segment in ("*", ANY_REST))
    return _key(".".join(segments[:end] + [""] * (segments[end] == "*")))


def _expression(pattern: Address) -> re.Pattern[bytes]:
    segments, rest = pattern.segments(), b""
    if segments[-1] == ANY_REST:
        segments.pop()
        rest = rb"(?:\.[^\xff]*+)?" if segments else rb"[^\xff]*+"
    parts = [rb"[^.\xff]*+" if each == "*" else re.escape(_key(each)) for each in segments]
    return re.compile(rb"\xff(%b%b)(?=\xff)" % (rb"\.".join(parts), rest))
