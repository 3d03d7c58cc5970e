"""Every way in which a store is read, written once for all of them.

Each function is a *plan*: a generator that yields queries and is sent their rows. It does no I/O,
so SQLite can run it in a thread and the database servers on the event loop.
"""

from bisect import bisect_right
from collections.abc import Generator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias, TypeVar

from mantou.core.persistence.storage import LogRecord, MessageRow, Range, Record
from mantou.store.sql.recent import RecentChanges
from mantou.store.sql.schema import FORMAT, MESSAGES, RECORD_TABLES, Dialect, Table

MAX_INTEGER = 2**63 - 1
_FETCH_ROWS = 500
_RANGES = 64
# From this many rows, it can pay SQLite to hand them over in one piece.
_BULK_ROWS = 16
_BULK_BYTES = 64 * 1024 * 1024


class Query(NamedTuple):
    sql: str  # with ? for each parameter
    parameters: Sequence[int] = ()
    # Set if the rows are whole rows of this table.
    table: Table | None = None
    # The columns' names, if there may be many rows and those are in ascending order.
    bulk: tuple[str, ...] = ()


T = TypeVar("T")
Plan: TypeAlias = Generator[Query, list[Any], T]

_SELECT = f"SELECT {MESSAGES.column_list}"
_IN_RANGE = "AND seq > ? AND seq <= ? ORDER BY log_id, seq"


def table_names(dialect: Dialect) -> Plan[list[str]]:
    return [name for (name,) in (yield Query(dialect.list_tables))]


def version(dialect: Dialect) -> Plan[int]:
    """Return the store's format version, or 0 if it has none yet."""
    if FORMAT.name not in (yield from table_names(dialect)):
        return 0
    [(found,)] = yield Query("SELECT max(version) FROM mantou_format")
    return int(found or 0)


def is_new(tables: Sequence[str]) -> Plan[bool]:
    """Whether nothing was ever committed. The tables may have been made all the same."""
    for table in RECORD_TABLES.values():
        if table.name in tables and (yield Query(f"SELECT id FROM {table.name} LIMIT 1")):
            return False
    return True


def note_id(name: str) -> Plan[int | None]:
    notes = yield Query("SELECT name, id FROM mantou_notes")
    return dict(notes).get(name.encode())


def load(dialect: Dialect, recent: RecentChanges | None = None) -> Plan[list[Record]]:
    newest_rows = yield Query(
        "SELECT log_id, seq, ordinal, volume FROM mantou_logs l JOIN mantou_messages m ON m.seq ="
        f" {dialect.newest_seq_of('l.id')}"
    )
    newest = {row[0]: row[1:] for row in newest_rows}
    if recent is not None:
        newest |= {row[1]: (row[0], row[2], row[3]) for row in recent.messages.values()}
    records: list[Record] = []
    for kind, table in RECORD_TABLES.items():
        rows = yield Query(f"SELECT {table.column_list} FROM {table.name} ORDER BY id", (), table)
        for row in rows if recent is None else recent.over(table, rows):
            record = kind._make(table.decode(row))
            if isinstance(record, LogRecord) and record.id in newest:
                record = _ending_with(record, *newest[record.id])
            records.append(record)
    return records


def _ending_with(log: LogRecord, seq: int, ordinal: int, volume: int) -> LogRecord:
    if seq <= log.last_seq:
        return log
    return log._replace(last_seq=seq, last_ordinal=ordinal, last_volume=volume)


def log_record(dialect: Dialect, log_id: int) -> Plan[LogRecord | None]:
    """One log as `load` gives it."""
    table = RECORD_TABLES[LogRecord]
    rows = yield Query(
        f"SELECT {table.column_list} FROM {table.name} WHERE id = ?", [log_id], table
    )
    newest = yield Query(
        f"SELECT seq, ordinal, volume {dialect.messages_of()}"
        " ORDER BY log_id DESC, seq DESC LIMIT 1",
        [log_id],
    )
    log = LogRecord._make(rows[0]) if rows else None
    return _ending_with(log, *newest[0]) if log and newest else log


def count_missing(dialect: Dialect, log_id: int) -> Plan[int]:
    log = yield from log_record(dialect, log_id)
    if log is None:
        return 0
    sql = f"SELECT count(*) {dialect.messages_of()} AND seq > ?"
    [(count,)] = yield Query(sql, (log_id, log.floor_seq))
    return max(log.last_ordinal - log.removed_count - int(count), 0)


def first_seqs(
    dialect: Dialect, log_id: int, after_seq: int, through_seq: int, max_rows: int, max_bytes: int
) -> Plan[list[int]]:
    """Return the start of a range: what fits in both limits, and one message at least."""
    return _fitting((yield _sizes(dialect, log_id, after_seq, through_seq, max_rows)), max_bytes)


def _sizes(dialect: Dialect, log_id: int, after_seq: int, through_seq: int, max_rows: int) -> Query:
    return Query(
        f"SELECT seq, {dialect.payload_size} AS size {dialect.messages_of()} {_IN_RANGE} LIMIT ?",
        (log_id, after_seq, min(through_seq, MAX_INTEGER), max(1, min(max_rows, MAX_INTEGER))),
        bulk=("seq", "size"),
    )


def _fitting(sizes: list[tuple[int, int]], max_bytes: int) -> list[int]:
    fitting = bisect_right(list(accumulate([size for _, size in sizes])), max_bytes)
    return [seq for seq, _ in sizes[: max(fitting, 1)]]


def read(
    dialect: Dialect, log_id: int, after_seq: int, through_seq: int, max_rows: int, max_bytes: int
) -> Plan[list[MessageRow]]:
    max_bytes = min(max_bytes, _BULK_BYTES)
    sizes = _sizes(dialect, log_id, after_seq, through_seq, max_rows)
    summary = f"SELECT count(*), max(seq), sum(size) FROM ({sizes.sql}) page"
    [(count, last_seq, total_bytes)] = yield Query(summary, sizes.parameters)
    if not count:
        return []
    if total_bytes > max_bytes:
        seqs = _fitting((yield sizes), max_bytes)
        count, last_seq = len(seqs), seqs[-1] if seqs else last_seq
    bulk = MESSAGES.columns if count >= _BULK_ROWS else ()
    bounds = (log_id, after_seq, last_seq)
    return (yield Query(f"{_SELECT} {dialect.messages_of()} {_IN_RANGE}", bounds, MESSAGES, bulk))


def read_ranges(dialect: Dialect, ranges: Sequence[Range]) -> Plan[list[list[MessageRow]]]:
    # A row is known by the range that found it, since its own log_id could be damaged.
    found: list[list[MessageRow]] = [[] for _ in ranges]
    for start in range(0, len(ranges), _RANGES):
        some = list(ranges[start : start + _RANGES])
        some += [(0, 0, 0)] * ((1 << (len(some) - 1).bit_length()) - len(some))  # as in `fetch`
        sql = " UNION ALL ".join(
            f"{_SELECT}, {at} {dialect.messages_of()} AND seq > ? AND seq <= ?"
            for at in range(len(some))
        )
        for row in (yield Query(sql, [number for each in some for number in each], MESSAGES)):
            found[start + row[-1]].append(row[:-1])
    return [sorted(rows) for rows in found]


def fetch(seqs: Sequence[int]) -> Plan[list[MessageRow]]:
    wanted = sorted(set(seqs))
    rows: list[MessageRow] = []
    for start in range(0, len(wanted), _FETCH_ROWS):
        some = wanted[start : start + _FETCH_ROWS]
        bulk = MESSAGES.columns if len(some) >= _BULK_ROWS else ()
        # Padding to a power of two keeps the number of distinct statements small.
        some += some[-1:] * ((1 << (len(some) - 1).bit_length()) - len(some))
        marks = ", ".join("?" * len(some))
        sql = f"{_SELECT} FROM mantou_messages WHERE seq IN ({marks}) ORDER BY seq"
        rows += yield Query(sql, some, MESSAGES, bulk)
    return rows


def due(
    dialect: Dialect, log_id: int, after: tuple[int, int], max_rows: int
) -> Plan[list[tuple[int, int, int]]]:
    # Two plain ranges: not every database seeks on a comparison of pairs, and very many messages
    # can be due in the same millisecond.
    select = (
        f"SELECT due_ms, seq, {dialect.payload_size} AS size {dialect.messages_of(index='due')}"
        " AND {} AND due_ms > 0 ORDER BY log_id, due_ms, seq LIMIT ?"
    )
    columns = ("due_ms", "seq", "size")
    due_ms, seq = (min(value, MAX_INTEGER) for value in after)
    rows: list[tuple[int, int, int]] = []
    if due_ms > 0:
        same_time = select.format("due_ms = ? AND seq > ?")
        rows += yield Query(same_time, (log_id, due_ms, seq, max_rows), bulk=columns)
    if len(rows) < max_rows:
        later = select.format("due_ms > ?")
        rows += yield Query(later, (log_id, due_ms, max_rows - len(rows)), bulk=columns)
    return rows
