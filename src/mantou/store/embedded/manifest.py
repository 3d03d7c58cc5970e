"""What the embedded store's tables should hold, in a table of its own, as SQLite checks no page.

Each record has its CRC-32 here, so one that has changed or gone is known. Each log has the ordinal
of its newest message, since a log that loses its end would only look shorter. Messages carry their
own checksums. Every call here blocks.
"""

import struct
from collections.abc import Sequence
from contextlib import suppress
from typing import Final
from zlib import crc32

from mantou.core.destinations import retained
from mantou.core.persistence.checksums import payload_error
from mantou.store.embedded import naming, rowcodec
from mantou.store.sql.changes import TableChange
from mantou.store.sql.schema import Row, Table, tables_of
from mantou.store.sqlite.connection import DIALECT, Connection

MANIFEST: Final = Table("checksums", {"id": int, "value": int})
CREATE: Final = DIALECT.create(MANIFEST)
# A key is an id and its table's place in the format. With the messages' place, the id is a log's.
_PLACE_BITS: Final = 4
MAX_ID: Final = (1 << 58) - 1
_MESSAGES: Final = 0
FORMAT_KEY: Final = 15  # the format for whose tables it was made


def key_of(place: int, record_id: int) -> int:
    return (record_id & MAX_ID) << _PLACE_BITS | place


def split(key: int) -> tuple[int, int]:
    """A key's place and id."""
    return key % (1 << _PLACE_BITS), key >> _PLACE_BITS


def log_key(log_id: int) -> int:
    return key_of(_MESSAGES, log_id)


def checksum(table: Table, row: Row) -> int:
    """Raises TypeError or struct.error if a column is not of its type."""
    parts: list[bytes] = []
    rowcodec.add_rows(parts, table, [row])
    return crc32(b"".join(parts))


def _checksums_of(table: Table, rows: Sequence[Row]) -> list[int]:
    if table.blobs:
        return [checksum(table, row) for row in rows]
    parts: list[bytes] = []  # one for each row
    rowcodec.add_rows(parts, table, rows)
    return list(map(crc32, parts))


def message_error(table: Table, row: Row) -> int:
    """How far a damaged message at the end of this record changes its `checksum`, or 0.

    A CRC is linear, so that is as far as the message's own has changed. If it accounts for the
    whole difference, the rest of the record is sound, and the quarantine can take the message.
    """
    if table.name == "mantou_branch_messages":
        return payload_error(*row[2:])
    if table.name == "mantou_notes" and row[1].startswith(retained.NOTE_PREFIX.encode()):
        with suppress(IndexError, struct.error):
            return payload_error(*retained.unpack(row[2]))
    return 0


def change_for(changes: Sequence[TableChange], version: int) -> TableChange:
    """What has to be stored together with these."""
    tables = tables_of(version)
    values: dict[int, int | None] = {}
    for table, rows, deleted in changes:
        if table.name == "mantou_messages":
            for log_id, ordinal in {row[1]: row[2] for row in rows}.items():
                values[log_key(log_id)] = ordinal
            continue
        place = tables.index(table)
        keys = [key_of(place, row[0]) for row in rows]
        values.update(zip(keys, _checksums_of(table, rows), strict=True))
        for record_id in deleted:
            values[key_of(place, record_id)] = None
            if table.name == "mantou_logs":
                values[log_key(record_id)] = None
    gone = [key for key, value in values.items() if value is None]
    return TableChange(MANIFEST, [each for each in values.items() if each[1] is not None], gone)


def made_for(connection: Connection) -> int:
    """The format whose tables it describes, or 0."""
    if not connection.rows("SELECT 1 FROM sqlite_master WHERE name = ?", [MANIFEST.name]):
        return 0
    found = connection.rows(f"SELECT value FROM {MANIFEST.name} WHERE id = {FORMAT_KEY}")
    return int(found[0][0]) if found else 0


def rebuild(connection: Connection, version: int) -> None:
    """Take the tables at their word, after an upgrade."""
    values = {FORMAT_KEY: version, **_checksums(connection, version)}
    for log_id, _, ordinal in _log_ends(connection):
        values[log_key(log_id)] = ordinal
    stale = [key for key in _stored(connection) if key not in values]
    connection.write([TableChange(MANIFEST, list(values.items()), stale)])


def problems(connection: Connection, version: int) -> list[str]:
    """Compare it with the tables. Raises TypeError or struct.error as `checksum` does."""
    expected, found = _stored(connection), _checksums(connection, version)
    tables = tables_of(version)
    problems = []
    for key in sorted({*expected, *found} - {FORMAT_KEY}):
        place, record_id = split(key)
        if place != _MESSAGES and expected.get(key) != found.get(key):
            table = tables[place] if place < len(tables) else MANIFEST
            if key in found and key in expected:
                sql = f"SELECT {table.column_list} FROM {table.name} WHERE id = ?"
                errors = [message_error(table, row) for row in connection.rows(sql, [record_id])]
                if errors == [expected[key] ^ found[key]]:
                    continue
            how = "fails its checksum" if key in found else "is missing"
            problems.append(f"{naming.of_record(connection, table, record_id)} {how}")
    for log_id, recorded, newest in _log_ends(connection):
        if (lost := expected.get(log_key(log_id), 0) - max(recorded, newest)) > 0:
            name = naming.of_log(connection, log_id)
            problems.append(f"the newest {lost:,} message(s) of {name} cannot be found")
    return problems


def _stored(connection: Connection) -> dict[int, int]:
    return dict(connection.rows(f"SELECT id, value FROM {MANIFEST.name}"))


def _checksums(connection: Connection, version: int) -> dict[int, int]:
    return {
        key_of(place, row[0]): checksum(table, row)
        for place, table in enumerate(tables_of(version))
        if place != _MESSAGES
        for row in connection.rows(f"SELECT {table.column_list} FROM {table.name}")
    }


def _log_ends(connection: Connection) -> list[tuple[int, int, int]]:
    """Each log's id, and its last ordinal by its record and by its newest row."""
    return connection.rows(
        "SELECT id, last_ordinal, coalesce(ordinal, 0) FROM mantou_logs l"
        " LEFT JOIN mantou_messages m ON m.seq ="
        f" {DIALECT.newest_seq_of('l.id')}"
    )
