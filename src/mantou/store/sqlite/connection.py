"""Run plans and changes on one SQLite connection. Every call here blocks.

`sqlite3` gives up the GIL for each statement and each row, and behind a busy event loop it can wait
milliseconds to get it back. So rows go in many to a statement. They come out one by one, which is
a quarter cheaper, until that turns slow, and then joined into one.
"""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import accumulate, chain, pairwise
from time import perf_counter
from typing import Any, Final, NamedTuple, TypeVar

from mantou.store.sql import schema
from mantou.store.sql.changes import TableChange, row_bytes
from mantou.store.sql.queries import Plan, Query
from mantou.store.sql.schema import MESSAGES, Dialect, Row, Table

T = TypeVar("T")

DIALECT: Final = Dialect(
    integer="INTEGER",
    blob="BLOB",
    payload_size="length(payload)",
    create_messages=schema.messages_with_partial_index,
    list_tables="SELECT name FROM sqlite_master WHERE type = 'table'",
    use_index="INDEXED BY {}",
)
PAGE_BYTES: Final = 4096
# Rows to a statement. Compiling a long statement is slow, so only these lengths are used.
_RUNS: Final = (512, 128, 32)
# SQLite copies a statement's values, and keeps them until its next use. So a statement is limited
# in bytes too, and only those of a few lengths get more than a little.
_HEAVY_RUNS: Final = (128, 32, 8, 2, 1)
_HEAVY_BYTES: Final = 2 * 1024 * 1024
_LIGHT_BYTES: Final = 512 * 1024
# Taking rows one by one is slow if it takes longer than this, and is then left alone for a while.
_STEPPING_S: Final = 0.002
_STEPPING_ROW_S: Final = 0.000_005
_JOIN_FOR_S: Final = 0.25
_VACUUM_STEP_PAGES: Final = 128
_VACUUM_FROM_BYTES: Final = 1024 * 1024


class Space(NamedTuple):
    used_bytes: int
    free_bytes: int  # inside the file


class Connection:
    def __init__(self, target: str, *pragmas: str, uri: bool = False) -> None:
        self.raw = sqlite3.connect(
            target, uri=uri, isolation_level=None, check_same_thread=False, cached_statements=256
        )
        self._cursor = self.raw.cursor()
        self._vacuuming = False
        self._join_until = 0.0
        try:
            # Some builds overwrite what is deleted, which would write each message twice.
            for pragma in (*pragmas, "secure_delete = OFF", "temp_store = MEMORY"):
                self.rows(f"PRAGMA {pragma}")
        except sqlite3.Error:
            self.raw.close()
            raise

    @classmethod
    def unsynced(cls, target: str) -> "Connection":
        """Open a new file that does not have to survive a crash."""
        return cls(
            target,
            f"page_size = {PAGE_BYTES}",
            "journal_mode = MEMORY",
            "synchronous = OFF",
            "locking_mode = EXCLUSIVE",
            "auto_vacuum = INCREMENTAL",
        )

    def close(self) -> None:
        # Or a failed statement keeps the file open, and SQLite writes to it at some later time.
        self._cursor.close()
        self.raw.close()

    def rows(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        return self._cursor.execute(sql, parameters).fetchall()

    def checkpoint(self) -> bool:
        """Copy the write-ahead log into the file. False if a reader has kept some of it back."""
        [(busy, pages, copied)] = self.rows("PRAGMA wal_checkpoint(PASSIVE)")
        return bool(not busy and pages == copied)

    def empty_log(self) -> bool:
        """As `checkpoint`, but it waits some seconds for readers, and cuts the log to nothing."""
        [(busy, _, _)] = self.rows("PRAGMA wal_checkpoint(TRUNCATE)")
        return not busy

    def run(self, plan: Plan[T]) -> T:
        try:
            query = next(plan)
            while True:
                query = plan.send(self._answer(query))
        except StopIteration as end:
            result: T = end.value
            return result

    def write(self, changes: Sequence[TableChange], *, overwrite: bool = False) -> None:
        """Apply the changes atomically. Only with `overwrite` may a message exist already."""
        statements: list[tuple[str, Sequence[Any]]] = []
        for table, rows, deleted in changes:
            if deleted:  # first, so that a move on a full disk uses the pages that it frees
                statements += [(_delete(table, len(run)), run) for run in _runs(deleted)]
            replace = overwrite or table is not MESSAGES
            if len(rows) == 1:
                statements.append((_insert(table, 1, replace), rows[0]))
            elif rows:
                for run in _row_runs(table, rows):
                    values = list(chain.from_iterable(run))
                    statements.append((_insert(table, len(run), replace), values))
        self.transact(statements)

    def transact(self, statements: Sequence[tuple[str, Sequence[Any]]]) -> None:
        execute = self._cursor.execute
        if len(statements) == 1:
            execute(*statements[0])
            return
        execute("BEGIN IMMEDIATE")
        try:
            for sql, parameters in statements:
                execute(sql, parameters)
            execute("COMMIT")
        finally:
            if self.raw.in_transaction:
                execute("ROLLBACK")

    def upgrade(self, version: int) -> None:
        if statements := schema.upgrade(DIALECT, version):
            self.transact([(sql, ()) for sql in statements])

    def space(self) -> Space:
        [(pages,)] = self.rows("PRAGMA page_count")
        [(free,)] = self.rows("PRAGMA freelist_count")
        return Space((pages - free) * PAGE_BYTES, free * PAGE_BYTES)

    def shrink(self, space: Space, *, urgent: bool = False) -> bool:
        """Give a few free pages back to the file system, and return whether it did.

        That moves pages in use, so it begins only once a good part of the file is free.
        """
        worthwhile = space.free_bytes > max(_VACUUM_FROM_BYTES, space.used_bytes // 2)
        self._vacuuming = space.free_bytes > 0 and (self._vacuuming or worthwhile or urgent)
        if self._vacuuming:
            self.raw.executescript(f"PRAGMA incremental_vacuum({_VACUUM_STEP_PAGES})")
        return self._vacuuming

    def _answer(self, query: Query) -> list[Any]:
        if query.bulk and _joins_any_bytes():
            if perf_counter() > self._join_until:
                if (rows := self._answer_if_quick(query)) is not None:
                    return rows
                self._join_until = perf_counter() + _JOIN_FOR_S
            try:
                return self._answer_in_one_row(query)
            except sqlite3.DataError:
                pass  # more than SQLite holds in one value
        return self.rows(query.sql, query.parameters)

    def _answer_if_quick(self, query: Query) -> list[Any] | None:
        rows = []
        deadline = perf_counter() + _STEPPING_S
        for row in self._cursor.execute(query.sql, query.parameters):
            deadline += _STEPPING_ROW_S
            if perf_counter() > deadline:
                return None
            rows.append(row)
        return rows

    def _answer_in_one_row(self, query: Query) -> list[Any]:
        [joined] = self.rows(_joined(query.sql, query.bulk), query.parameters)
        if joined[0] is None:
            return []
        has_payload = query.table is MESSAGES
        columns = [json.loads(f"[{text}]") for text in (joined[:-1] if has_payload else joined)]
        if has_payload:
            payloads = joined[-1] or b""
            ends = accumulate(columns.pop(), initial=0)
            columns.append([payloads[start:end] for start, end in pairwise(ends)])
        # SQLite does not promise to join in order. It does, which makes sorting nearly free.
        return sorted(zip(*columns, strict=True))


def _runs(items: Sequence[T]) -> Iterator[Sequence[T]]:
    start = 0
    for length in _RUNS:
        while len(items) - start >= length:
            yield items[start : start + length]
            start += length
    if start < len(items):
        yield items[start:]


def _row_runs(table: Table, rows: Sequence[Row]) -> Iterator[Sequence[Row]]:
    for run in _runs(rows):
        if row_bytes(table, run) <= (_HEAVY_BYTES if len(run) in _RUNS else _LIGHT_BYTES):
            yield run
            continue
        start = 0
        while start < len(run):
            for length in _HEAVY_RUNS:
                part = run[start : start + length]
                if length == 1 or (len(part) == length and row_bytes(table, part) <= _HEAVY_BYTES):
                    yield part
                    start += length
                    break


@cache
def _insert(table: Table, count: int, replace: bool) -> str:
    row = f"({','.join('?' * len(table.columns))})"
    # Neither needs the undo log that SQLite keeps for a statement that may abort by itself.
    conflict = "REPLACE" if replace else "ROLLBACK"
    return f"INSERT OR {conflict} INTO {table.name} VALUES {','.join([row] * count)}"


@cache
def _delete(table: Table, count: int) -> str:
    return f"DELETE FROM {table.name} WHERE {table.key} IN ({','.join('?' * count)})"


@lru_cache(maxsize=64)
def _joined(sql: str, columns: tuple[str, ...]) -> str:
    parts = [
        "group_concat(length(payload)), CAST(group_concat(payload, '') AS BLOB)"
        if name == "payload"
        else f"group_concat({name})"
        for name in columns
    ]
    return f"SELECT {', '.join(parts)} FROM ({sql})"


@cache
def _joins_any_bytes() -> bool:
    """Older versions of SQLite cut a joined value at its first NUL."""
    connection = sqlite3.connect(":memory:")
    try:
        sql = "SELECT CAST(group_concat(v, '') AS BLOB) FROM (SELECT ? AS v UNION ALL SELECT ?)"
        return bool(connection.execute(sql, (b"\xff\0a", b"\0")).fetchone() == (b"\xff\0a\0",))
    finally:
        connection.close()
