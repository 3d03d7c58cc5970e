"""What every store does in the same way: its reads, and its spill."""

import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from mantou.core.model.errors import StoreError
from mantou.core.persistence.storage import MessageRow, Range, Record
from mantou.store.sql import queries
from mantou.store.sql.queries import Plan
from mantou.store.sql.schema import Dialect
from mantou.store.sqlite.connection import DIALECT
from mantou.store.sqlite.spill import Spill
from mantou.store.system.worker import Worker

T = TypeVar("T")


class SqlStore(ABC):
    def __init__(self, dialect: Dialect, worker: Worker, spill_folder: Path | None) -> None:
        self._dialect = dialect
        self._worker = worker
        self._spill = Spill(spill_folder)

    @abstractmethod
    async def run(self, plan: Callable[[], Plan[T]], within: Range | None = None) -> T:
        """Run a plan on the durable tables. It may be made and run more than once.

        `within` says that it reads nothing but those messages.
        """

    @property
    def spill_bytes(self) -> int:
        return self._spill.size_bytes

    async def load(self) -> list[Record]:
        return await self.run(lambda: queries.load(self._dialect))

    async def note_id(self, name: str) -> int | None:
        return await self.run(lambda: queries.note_id(name))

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
        bounds = (log_id, after_seq, through_seq, max_rows, max_bytes)
        rows = await self._select(
            spilled,
            lambda dialect: queries.read(dialect, *bounds),
            (log_id, after_seq, through_seq),
        )
        return rows if spilled else self._checked(rows, after_seq)

    async def read_ranges(self, ranges: Sequence[Range]) -> list[list[MessageRow]]:
        found = await self._select(False, lambda dialect: queries.read_ranges(dialect, ranges))
        return [self._checked(rows, each[1]) for rows, each in zip(found, ranges, strict=True)]

    async def fetch(self, seqs: Sequence[int], *, spilled: bool) -> list[MessageRow]:
        rows = await self._select(spilled, lambda _: queries.fetch(seqs))
        return rows if spilled else self._checked(rows, 0)

    async def due(
        self, log_id: int, *, spilled: bool, after: tuple[int, int], max_rows: int
    ) -> list[tuple[int, int, int]]:
        bounds = (log_id, after, max_rows)
        return await self._select(spilled, lambda dialect: queries.due(dialect, *bounds))

    async def audit(self, log_id: int) -> int:
        return await self.run(lambda: queries.count_missing(self._dialect, log_id))

    def _checked(self, rows: list[MessageRow], after_seq: int) -> list[MessageRow]:
        """A database server checks its own pages."""
        return rows

    async def _select(
        self, spilled: bool, plan: Callable[[Dialect], Plan[list[T]]], within: Range | None = None
    ) -> list[T]:
        if spilled:
            return await self._on_spill(lambda: self._spill.run(plan(DIALECT)))
        return await self.run(lambda: plan(self._dialect), within)

    async def _on_spill(self, action: Callable[[], T]) -> T:
        try:
            return await self._worker.run(action)
        except (sqlite3.Error, OSError, OverflowError) as error:
            raise StoreError(
                f"The file for non-persistent messages failed: {error}. "
                "Check the free space and the health of the data folder's disk."
            ) from error
