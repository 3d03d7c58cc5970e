"""Rows and changes as bytes, in the layout of the store's format."""

from collections.abc import Sequence
from functools import cache
from itertools import starmap
from struct import Struct
from typing import Any, Final

from mantou.store.sql.changes import TableChange
from mantou.store.sql.schema import Row, Table, current_version, tables_of

_CHANGE: Final = Struct("<BII")  # the table's place in its format, and its new and deleted rows
_PLACES: Final = {table: place for place, table in enumerate(tables_of(current_version()))}


@cache
def _layout(table: Table) -> Struct:
    """A row's numbers. Bytes are counted there, and follow the numbers."""
    return Struct(f"<{len(table.columns)}q")


def add_rows(parts: list[bytes], table: Table, rows: Sequence[Row]) -> None:
    """Raises struct.error for a number that does not fit."""
    layout = _layout(table)
    if not table.blobs:
        parts += starmap(layout.pack, rows)
        return
    for row in rows:
        numbers = list(row)
        for at in table.blobs:
            numbers[at] = len(row[at])
        parts.append(layout.pack(*numbers))
        for at in table.blobs:
            parts.append(row[at])


def encode(changes: Sequence[TableChange]) -> bytes:
    parts: list[bytes] = []
    for table, rows, deleted in changes:
        parts.append(_CHANGE.pack(_PLACES[table], len(rows), len(deleted)))
        add_rows(parts, table, rows)
        if deleted:
            parts.append(Struct(f"<{len(deleted)}q").pack(*deleted))
    return b"".join(parts)


def decode(data: bytes, version: int) -> list[TableChange]:
    changes = []
    position = 0
    while position < len(data):
        place, row_count, deleted_count = _CHANGE.unpack_from(data, position)
        table = tables_of(version)[place]
        layout = _layout(table)
        position += _CHANGE.size
        rows = []
        for _ in range(row_count):
            row: list[Any] = list(layout.unpack_from(data, position))
            position += layout.size
            for at in table.blobs:
                start, position = position, position + row[at]
                row[at] = data[start:position]
            rows.append(tuple(row))
        keys = Struct(f"<{deleted_count}q")
        changes.append(TableChange(table, rows, keys.unpack_from(data, position)))
        position += keys.size
    return changes
