"""The stored list of a group's unfinished messages in one log. It changes by small steps.

The first few lie in the position's own record, and the rest in *parts*: further records of that
kind, of which a save writes only those that changed. The position says how many parts it has,
since a part that is missing would otherwise pass for acknowledgements.
"""

import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Final

from mantou.core.persistence.log import Log, MessageRef
from mantou.core.persistence.storage import Batch, PositionRecord

# seq, ordinal, volume, size, deliveries. With a seq of 0, the last is the number of parts.
UNFINISHED: Final = struct.Struct("<5q")
PART: Final = -1  # as a record's seq


class _Part:
    __slots__ = ("entries", "id")

    def __init__(self, record_id: int) -> None:
        self.id = record_id
        self.entries: dict[int, bytes] = {}


class UnfinishedList:
    def __init__(self, log: Log, per_record: int) -> None:
        self._log = log
        self._per_record = per_record
        self._head = self._open = _Part(0)
        self._part_count = 0
        self._part_of: dict[int, _Part] = {}  # by seq
        self._changed: dict[_Part, None] = {}
        self._saving: dict[_Part, None] = {}

    def restore(
        self, position: PositionRecord, parts: list[PositionRecord]
    ) -> list[tuple[MessageRef, int]]:
        """Return each message and its count of deliveries, in order."""
        found = []
        for record in parts:
            part, entries = _Part(record.id), list(self._unpack(record.unfinished))
            for ref, deliveries in entries:
                part.entries[ref.seq] = _pack(ref, deliveries)
                self._part_of[ref.seq] = part
            if entries:
                self._part_count += 1
            else:
                self._changed[part] = None
            found += entries
        for ref, deliveries in self._unpack(position.unfinished):
            self.put(ref, deliveries)  # After an import or an upgrade, all are here.
            found.append((ref, deliveries))
        return sorted(found, key=lambda entry: entry[0].seq)

    def put(self, ref: MessageRef, deliveries: int) -> None:
        part = self._part_of.get(ref.seq)
        if part is None:
            part = self._part_of[ref.seq] = self._with_room()
        part.entries[ref.seq] = _pack(ref, deliveries)
        self._changed[part] = None

    def discard(self, seq: int) -> None:
        if (part := self._part_of.pop(seq, None)) is None:
            return
        del part.entries[seq]
        self._changed[part] = None
        if not part.entries and part is not self._head:
            self._part_count -= 1
            if part is self._open:
                self._open = self._head

    def clear(self) -> None:
        for seq in list(self._part_of):
            self.discard(seq)

    def save(self, batch: Batch, owner_id: int) -> bytes:
        """Write the parts that changed, and return what belongs in the position's record."""
        self._saving, self._changed = self._changed, {}
        for part in self._saving:
            if part is not self._head:
                data = b"".join(part.entries.values())
                record = PositionRecord(part.id, owner_id, self._log.id, PART, 0, 0, 0, data)
                batch.records[PositionRecord, part.id] = record if data else None
        count = UNFINISHED.pack(0, 0, 0, 0, self._part_count) if self._part_count else b""
        return count + b"".join(self._head.entries.values())

    def saved(self, committed: bool) -> None:
        if not committed:
            self._changed.update(self._saving)
        self._saving.clear()

    def _with_room(self) -> _Part:
        if len(self._head.entries) < self._per_record:
            return self._head
        if len(self._open.entries) >= self._per_record:
            self._open = _Part(self._log.commits.next_id())
            self._part_count += 1
        return self._open

    def _unpack(self, data: bytes) -> Iterator[tuple[MessageRef, int]]:
        log = self._log
        for seq, ordinal, volume, size, deliveries in UNFINISHED.iter_unpack(data):
            if seq > log.floor_seq:
                yield MessageRef(log, seq, ordinal, volume, size), deliveries


class StoredPosition:
    """A position's record, and the parts that were found for it."""

    def __init__(self, record: PositionRecord, parts: list[PositionRecord]) -> None:
        self.record = record
        self.parts = parts
        first = record.unfinished[: UNFINISHED.size]
        seq, *_, count = UNFINISHED.unpack(first) if first else (0, 0)
        self.part_count: int = 0 if seq else count

    @property
    def is_whole(self) -> bool:
        return len(self.parts) == self.part_count

    def joined(self) -> PositionRecord:
        """As one record, which a store may hold too."""
        if not self.part_count:
            return self.record
        own = self.record.unfinished[UNFINISHED.size :]
        data = b"".join([own, *(part.unfinished for part in self.parts)])
        entries = [UNFINISHED.pack(*entry) for entry in sorted(UNFINISHED.iter_unpack(data))]
        return self.record._replace(unfinished=b"".join(entries))


def stored_positions(records: Iterable[PositionRecord]) -> list[StoredPosition]:
    parts: dict[tuple[int, int], list[PositionRecord]] = defaultdict(list)
    positions = []
    for record in records:
        if record.seq == PART:
            parts[record.owner_id, record.log_id].append(record)
        else:
            positions.append(record)
    return [StoredPosition(each, parts.get((each.owner_id, each.log_id), [])) for each in positions]


def _pack(ref: MessageRef, deliveries: int) -> bytes:
    return UNFINISHED.pack(ref.seq, ref.ordinal, ref.volume, ref.size, deliveries)
