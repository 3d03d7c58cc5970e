"""Tell the records that can be trusted from those that are damaged or missing."""

import struct
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any, Final, TypeVar

from mantou.core.background import quarantine
from mantou.core.destinations import retained, subscription_records
from mantou.core.model.address import Kind
from mantou.core.model.errors import InvalidSelector
from mantou.core.model.settings import Limits
from mantou.core.mqtt import records as mqtt_records
from mantou.core.persistence import gaps, loss, storage
from mantou.core.persistence.storage import Record
from mantou.core.persistence.unfinished import UNFINISHED
from mantou.core.publishing.deduplicator import REFUSED
from mantou.core.selector import Selector
from mantou.core.sessions.xa import ACKNOWLEDGED
from mantou.store.embedded import manifest
from mantou.store.salvage.pages import Trust
from mantou.store.sql.changes import TableChange
from mantou.store.sql.schema import RECORD_KINDS, Row, Table, current_version, tables_of

R = TypeVar("R", bound=Record)

_TABLES: Final = tables_of(current_version())
# Trying each bit is slow, and helps only where the damage is slight.
_MAX_MENDED: Final = 32
_MAX_MENDED_BYTES: Final = 4096


class Records:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._sound: dict[type, dict[int, Any]] = defaultdict(dict)
        # With the damaged record where there is one, as a hint.
        self._lost: dict[type, dict[int, Any]] = defaultdict(dict)
        self._found: dict[Table, dict[int, list[tuple[Trust, Row]]]] = defaultdict(dict)
        self._manifest: dict[int, tuple[Trust, int]] = {}
        self.deleted_logs: set[int] = set()
        self.unaccounted: set[type] = set()  # of which some may be lost without a trace
        self.mended = 0
        self._tries = 0

    def sound(self, kind: type[R]) -> dict[int, R]:
        return self._sound[kind]

    def lost(self, kind: type[R]) -> dict[int, R | None]:
        return self._lost[kind]

    def newest_ordinal(self, log_id: int) -> int:
        return self._manifest.get(manifest.log_key(log_id), (0, 0))[1]

    def add(self, table: Table, row: Row, trust: Trust) -> None:
        if table is not manifest.MANIFEST:
            self._found[table].setdefault(row[0], []).append((trust, row))
        elif row[0] not in self._manifest or trust < self._manifest[row[0]][0]:
            self._manifest[row[0]] = trust, row[1]

    def verify(self, whole: set[Table]) -> None:
        """`whole` has the tables of which every page was read."""
        for table, kind in RECORD_KINDS.items():
            rows = self._verify(table, is_listed=manifest.MANIFEST in whole)
            for row, is_sound in rows:
                record = _decode(table, row)
                if record is not None and is_sound and self._can_be_read(record):
                    self._sound[kind][row[0]] = record
                    self._lost[kind].pop(row[0], None)
                else:
                    self._lost[kind][row[0]] = record
            if table not in whole and manifest.MANIFEST not in whole:
                self.unaccounted.add(kind)
        self._found.clear()

    def apply(self, change: TableChange) -> None:
        """From the commit log, which has checksums of its own."""
        kind = RECORD_KINDS[change.table]
        for row in change.rows:
            self._sound[kind][row[0]] = kind._make(change.table.decode(row))
            self._lost[kind].pop(row[0], None)
        for key in change.deleted:
            self._sound[kind].pop(key, None)
            self._lost[kind].pop(key, None)
        if kind is storage.LogRecord:
            self.deleted_logs.update(change.deleted)

    def _can_be_read(self, record: Record) -> bool:
        """One that fails here still tells whose it was."""
        return mqtt_records.flaw(record) is None and self._has_sound_selector(record)

    def _has_sound_selector(self, record: Record) -> bool:
        """With a checksum, one that is refused only calls for other limits."""
        if (
            isinstance(record, storage.SubscriptionRecord)
            and record.selector
            and not self._manifest
        ):
            try:
                Selector(record.selector, self._limits)
            except InvalidSelector:
                return False
        return True

    def _verify(self, table: Table, *, is_listed: bool) -> Iterator[tuple[Row, bool]]:
        place, found = _TABLES.index(table), self._found[table]
        entries = ((*manifest.split(key), each) for key, each in self._manifest.items())
        listed = {key: each for at, key, each in entries if at == place}
        absent = {value: key for key, (_, value) in listed.items() if key not in found}
        lost = self._lost[RECORD_KINDS[table]]

        def mend(row: Row, checksums: Collection[int | None]) -> Row | None:
            self._tries += bool(checksums)
            return (
                _mend(table, row, checksums) if checksums and self._tries <= _MAX_MENDED else None
            )

        lost.update((key, None) for key in absent.values() if listed[key][0] < Trust.STALE)
        for key, versions in found.items():
            versions.sort(key=lambda version: version[0])
            trust, row = versions[0]
            listed_trust, checksum = listed.get(key, (Trust.STALE, None))
            matches = [each for _, each in versions if manifest.checksum(table, each) == checksum]
            if matches and (listed_trust < Trust.STALE or trust < Trust.STALE):
                yield matches[0], True
            elif mended := mend(row, {checksum} if listed_trust < Trust.STALE else absent):
                self.mended += 1
                lost.pop(absent.get(manifest.checksum(table, mended), key), None)
                yield mended, True
            elif listed_trust < Trust.STALE:
                as_written = manifest.checksum(table, row) ^ manifest.message_error(table, row)
                yield row, as_written == checksum
            elif trust is Trust.SURE or (trust is Trust.LIKELY and not is_listed):
                yield row, True


def _mend(table: Table, row: Row, checksums: Collection[int | None]) -> Row | None:
    """Undo one flipped bit, in a record or in its checksum."""
    own = manifest.checksum(table, row)
    if any(own ^ bit in checksums for bit in (0, *(1 << at for at in range(64)))):
        return row
    if sum(len(row[at]) for at in table.blobs) > _MAX_MENDED_BYTES:
        return None
    return next((each for each in _flips(row) if manifest.checksum(table, each) in checksums), None)


def _flips(row: Row) -> Iterator[Row]:
    for column, value in enumerate(row):
        if isinstance(value, int):
            # A flipped sign reaches all the bits above it.
            masks = (mask for bit in range(63) for mask in (1 << bit, -1 << bit))
            others: Iterator[Any] = (value ^ mask for mask in masks)
        else:
            number, size = int.from_bytes(value, "big"), len(value)
            others = ((number ^ 1 << bit).to_bytes(size, "big") for bit in range(8 * size))
        for other in others:
            yield (*row[:column], other, *row[column + 1 :])


def _decode(table: Table, row: Row) -> Record | None:
    """None if a broker could not start from it. Before format 3 there is no other check."""
    try:
        record = RECORD_KINDS[table]._make(table.decode(row))
        return record if 0 <= record.id <= manifest.MAX_ID and _is_usable(record) else None
    except (ValueError, TypeError, IndexError, struct.error):
        return None


def _is_usable(record: Record) -> bool:
    """A note is read as a broker would, which raises if it is malformed."""
    match record:
        case storage.DestinationRecord():
            return record.kind in (Kind.QUEUE, Kind.TOPIC)
        case storage.LogRecord():
            has_owner = record.owner_id >= storage.RETAINED_ID
            return has_owner and min(record[2:]) >= 0 and record.floor_seq <= record.last_seq
        case storage.PositionRecord():
            return len(record.unfinished) % UNFINISHED.size == 0
        case storage.ProducerRecord():
            return len(record.refused) % REFUSED.size == 0
        case storage.BranchRecord():
            return len(record.acknowledged) % ACKNOWLEDGED.size == 0
        case storage.NoteRecord() if record.name.startswith(gaps.NOTE_PREFIX):
            gaps.Gaps().restore(record)
        case storage.NoteRecord() if record.name.startswith(retained.NOTE_PREFIX):
            retained.unpack(record.value)
        case storage.NoteRecord(name=quarantine.ROW_NOTE):
            quarantine.ROW.unpack(record.value)
        case storage.NoteRecord() if record.name.startswith(loss.NOTE_PREFIX):
            loss.Loss.of(record)
    return subscription_records.flaw(record) is None
