"""Read an embedded store that no broker has, as it is: nothing is recovered or upgraded."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

from mantou.core.model.errors import StoreError
from mantou.core.persistence.checksums import are_headers_sound
from mantou.core.persistence.storage import MessageRow, Record
from mantou.store.embedded import inspection, snapshots
from mantou.store.sql import queries, schema
from mantou.store.sql.recent import RecentChanges
from mantou.store.sqlite.connection import DIALECT, Connection
from mantou.store.system.locking import without_broker

T = TypeVar("T")


class ReadOnlyStore:
    """Every call blocks."""

    def __init__(self, path: Path, connection: Connection, recent: RecentChanges) -> None:
        self.description = str(path)
        self._path = path
        self._connection = connection
        self._recent = recent
        self._newest: dict[int, list[MessageRow]] = {}  # by log, what only the commit log holds
        for row in recent.messages.values():
            self._newest.setdefault(row[1], []).append(tuple(row))

    async def load(self) -> list[Record]:
        return self._run(lambda: queries.load(DIALECT, self._recent))

    async def read(
        self,
        log_id: int,
        *,
        spilled: bool,
        after_seq: int,
        through_seq: int,
        max_rows: int,
        max_bytes: int,
    ) -> list[MessageRow]:
        while rows := self._run(
            partial(queries.read, DIALECT, log_id, after_seq, through_seq, max_rows, max_bytes)
        ):
            if not are_headers_sound(rows, after_seq):
                raise inspection.misplaced_row(self._path, rows)
            if kept := [row for row in rows if row[0] not in self._recent.deleted]:
                return kept
            after_seq = rows[-1][0]
        return [row for row in self._newest.get(log_id, ()) if after_seq < row[0] <= through_seq]

    def _run(self, plan: Callable[[], queries.Plan[T]]) -> T:
        try:
            with inspection.reading(self._path):
                return self._connection.run(plan())
        except sqlite3.Error as error:
            raise StoreError(f"Cannot read the store {self._path}: {error}.") from error


@contextmanager
def read_only(data: Path) -> Iterator[ReadOnlyStore]:
    """Keeps brokers out meanwhile."""
    path = snapshots.existing_file(data)
    with without_broker(path), ExitStack() as later:
        with ExitStack() as opening:
            connection, logs = opening.enter_context(snapshots.snapshot(path))
            found = inspection.inspect(connection, path, logs, whole=False)
            schema.refuse_other_tables(found.version, str(path))
            # The caller's failures must not pass for the store's.
            later.callback(opening.pop_all().close)
        yield ReadOnlyStore(path, connection, found.recent)
