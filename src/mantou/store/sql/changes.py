"""Sort a batch into the rows that each table gains and loses."""

from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

from mantou.core.persistence.storage import Batch, BranchMessageRecord
from mantou.store.sql.schema import MESSAGES, RECORD_TABLES, Row, Table

# A message's other columns and its index entries.
ROW_OVERHEAD_BYTES: Final = 100


class TableChange(NamedTuple):
    """No key is in both lists, so they can be applied in any order."""

    table: Table
    rows: Sequence[Row]  # new messages, or records to insert or replace
    deleted: Sequence[int]


class RoomNeeded(NamedTuple):
    """The room that a batch asks for."""

    size: int = 0
    freed: int | None = None  # in a batch of moves alone: by what they replace
    promised: int = 0  # to others


def need_of(batch: Batch) -> RoomNeeded:
    prepared = [each for each in batch.records.values() if isinstance(each, BranchMessageRecord)]
    size = stored_bytes(batch.messages) + (stored_bytes(prepared) if prepared else 0)
    if not (batch.only_moves and batch.messages):
        return RoomNeeded(size, None, batch.promised_bytes)
    gone = len(batch.deleted) + sum(record is None for record in batch.records.values())
    freed = batch.freed_bytes + ROW_OVERHEAD_BYTES * min(gone, len(batch.messages))
    return RoomNeeded(size, freed, 0 if batch.only_promises else batch.promised_bytes)


def message_change(rows: Sequence[Row], deleted: Sequence[int]) -> TableChange:
    if rows and deleted:
        gone = set(deleted)
        rows = [row for row in rows if row[0] not in gone]
    return TableChange(MESSAGES, rows, deleted)


def changes_of(batch: Batch) -> list[TableChange]:
    changes = []
    if batch.messages or batch.deleted:
        changes.append(message_change(batch.messages, batch.deleted))
    if batch.records:
        by_table: dict[Table, tuple[list[Row], list[int]]] = {}
        for (kind, key), record in batch.records.items():
            table = RECORD_TABLES[kind]
            rows, deleted = by_table.setdefault(table, ([], []))
            if record is None:
                deleted.append(key)
            else:
                rows.append(table.encode(record))
        # A fixed order keeps the number of distinct statements small.
        for table in sorted(by_table, key=lambda table: table.name):
            changes.append(TableChange(table, *by_table[table]))
    return changes


def stored_bytes(rows: Sequence[Row]) -> int:
    """Estimate the space that these messages take."""
    return sum([len(row[-1]) for row in rows]) + ROW_OVERHEAD_BYTES * len(rows)


def row_bytes(table: Table, rows: Sequence[Row]) -> int:
    """As `stored_bytes`, for the rows of any table."""
    size = ROW_OVERHEAD_BYTES * len(rows)
    for at in table.blobs:
        size += sum([len(row[at]) for row in rows])
    return size


def portions(changes: Sequence[TableChange], max_bytes: int) -> Iterator[Sequence[TableChange]]:
    """Cut changes into parts of at most this size, or of one row. There is always a part."""
    size = 0
    for table, rows, deleted in changes:
        size += row_bytes(table, rows) + ROW_OVERHEAD_BYTES * len(deleted)
    if size <= max_bytes:
        yield changes
        return
    most_keys = max(1, max_bytes // ROW_OVERHEAD_BYTES)
    for table, rows, deleted in changes:
        for first in range(0, len(deleted), most_keys):
            yield [TableChange(table, (), deleted[first : first + most_keys])]
        start = size = 0
        for end, row in enumerate(rows):
            more = row_bytes(table, (row,))
            if size and size + more > max_bytes:
                yield [TableChange(table, rows[start:end], ())]
                start, size = end, 0
            size += more
        if rows:
            yield [TableChange(table, rows[start:], ())]
