"""Turn changes into MySQL statements that each fit in `max_allowed_packet`.

A value too large for that is NULL in its row, and lies in pieces in `mantou_parts`.
"""

from collections.abc import Iterable, Iterator, Sequence

from mantou.store.sql.changes import TableChange
from mantou.store.sql.schema import MESSAGES, Dialect, Row, Table

# A packet is copied several times on its way out, so a large batch goes in many.
_USUAL_PACKET_BYTES = 2 * 1024 * 1024
_MAX_PIECE_BYTES = 1024 * 1024


def create_messages(dialect: Dialect, messages: Table) -> list[str]:
    return [
        dialect.create(
            messages,
            # MySQL reads a whole value to find its length.
            "payload_size BIGINT NOT NULL",
            "INDEX mantou_messages_log (log_id, seq)",
            "INDEX mantou_messages_due (log_id, due_ms, seq)",
        ),
        "CREATE TABLE IF NOT EXISTS mantou_parts (table_name VARBINARY(64), id BIGINT, field INT,"
        " part INT, bytes LONGBLOB NOT NULL, PRIMARY KEY (table_name, id, field, part))"
        f" {dialect.table_options}",
    ]


class Statements:
    def __init__(self, max_allowed_packet: int) -> None:
        self._packet_bytes = min(max_allowed_packet, _USUAL_PACKET_BYTES)
        # Hexadecimal doubles a value, and a row has up to five of them.
        self._piece_bytes = min(max_allowed_packet // 16, _MAX_PIECE_BYTES)
        # Only these tables need their parts deleted with their rows.
        self.tables_with_parts: set[str] = set()

    def of(self, changes: Sequence[TableChange]) -> Iterator[str]:
        for table, rows, deleted in changes:
            if table.name in self.tables_with_parts:
                replaced = [] if table is MESSAGES else [row[0] for row in rows]
                head = f"DELETE FROM mantou_parts WHERE table_name = '{table.name}' AND id IN ("
                yield from self._lists(head, map(str, [*deleted, *replaced]), ")")
            if deleted:
                head = f"DELETE FROM {table.name} WHERE {table.key} IN ("
                yield from self._lists(head, map(str, deleted), ")")
            if rows:
                yield from self._put(table, rows)

    def packets(self, statements: Iterable[str]) -> Iterator[str]:
        return (";".join(group) for group in _groups(statements, self._packet_bytes - 64))

    def _put(self, table: Table, rows: Sequence[Row]) -> Iterator[str]:
        large: list[tuple[int, int, bytes]] = []

        def literal(row: Row) -> str:
            values = list(row)
            for at in table.blobs:
                if len(row[at]) > self._piece_bytes:
                    large.append((row[0], at, row[at]))
                    values[at] = "NULL"
                else:
                    values[at] = f"x'{row[at].hex()}'"
            if table is MESSAGES:
                values.append(len(row[-1]))
            return template % tuple(values)

        marks = ["%s" if at in table.blobs else "%d" for at in range(len(table.columns))]
        verb, size = ("INSERT", ",%d") if table is MESSAGES else ("REPLACE", "")
        template = f"({','.join(marks)}{size})"
        yield from self._lists(f"{verb} INTO {table.name} VALUES ", map(literal, rows), "")

        for key, field, value in large:
            self.tables_with_parts.add(table.name)
            for part, start in enumerate(range(0, len(value), self._piece_bytes)):
                piece = value[start : start + self._piece_bytes].hex()
                place = f"'{table.name}', {key:d}, {field}, {part}"
                yield f"INSERT INTO mantou_parts VALUES ({place}, x'{piece}')"

    def _lists(self, head: str, items: Iterable[str], tail: str) -> Iterator[str]:
        # Short lists, since the optimiser gives up on an index for a very long one.
        for group in _groups(items, self._packet_bytes // 2, max_items=900):
            yield f"{head}{','.join(group)}{tail}"


def _groups(items: Iterable[str], max_length: int, max_items: int = 0) -> Iterator[list[str]]:
    group: list[str] = []
    length = 0
    for item in items:
        if group and (length + len(item) > max_length or len(group) == max_items):
            yield group
            group, length = [], 0
        group.append(item)
        length += len(item) + 1
    if group:
        yield group
