"""What the stores on SQLite share, and the one that is only in memory."""

import asyncio
import sqlite3
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import TypeVar

from mantou.core.model.errors import StoreError, StoreLost
from mantou.core.persistence.storage import Batch, Range
from mantou.store.base import SqlStore
from mantou.store.sql.changes import RoomNeeded, TableChange, changes_of, message_change, need_of
from mantou.store.sql.garbage import Garbage
from mantou.store.sql.queries import Plan
from mantou.store.sqlite.connection import DIALECT, Connection
from mantou.store.system.worker import InlineWorker, Worker

T = TypeVar("T")

FAILURES = (sqlite3.Error, OSError, OverflowError, ValueError, MemoryError, struct.error)


class LocalStore(SqlStore):
    """Methods that are not coroutines, and take a connection, run on the worker's thread."""

    description: str

    def __init__(self, worker: Worker, spill_folder: Path | None) -> None:
        super().__init__(DIALECT, worker, spill_folder)
        self.size_bytes = 0
        self._connection: Connection | None = None
        self._garbage = Garbage(DIALECT, survey=True)
        self._held = False
        self._lost = asyncio.Event()
        self._failed = False

    @property
    def healthy(self) -> bool:
        return self._held and not self._failed

    def is_held(self) -> bool:
        return self._held

    async def wait_lost(self) -> None:
        if self._held:
            await self._lost.wait()

    async def run(self, plan: Callable[[], Plan[T]], within: Range | None = None) -> T:
        return await self._call(lambda connection: self._run(connection, plan(), within))

    async def commit(self, batch: Batch) -> None:
        if batch.touches_spill:
            await self._on_spill(lambda: self._spill.write(batch))
        if batch.is_durable:
            changes, need = changes_of(batch), need_of(batch)
            if await self._append(changes, need):
                self.size_bytes += need.size
            else:
                await self._call(lambda connection: self._commit(connection, changes, need))
            if batch.records:
                self._garbage.note(batch.records)

    async def tidy(self) -> bool:
        more = await self._call(self._tidy)
        return (self._spill.in_use and await self._on_spill(self._spill.tidy)) or more

    def _hold(self) -> None:
        self._garbage = Garbage(DIALECT, survey=True)
        self._lost = asyncio.Event()
        self._held = True
        self._failed = False

    def _let_go(self) -> None:
        self._held = False
        self._lost.set()

    async def _call(self, action: Callable[[Connection], T]) -> T:
        connection = self._connection
        if not self._held or connection is None:
            raise StoreLost(f"This broker no longer holds the store {self.description}.")
        try:
            result = await self._worker.run(lambda: action(self._connection or connection))
        except (*FAILURES, StoreLost) as error:
            raise self._fail(error) from error
        self._failed = False
        return result

    def _fail(self, error: Exception) -> StoreError:
        self._failed = True
        refusal = self._explain(error)
        if isinstance(refusal, StoreLost):
            self._let_go()
        return refusal

    def _explain(self, error: Exception) -> StoreError:
        return StoreError(f"The store {self.description} failed: {error}.")

    async def _append(self, changes: list[TableChange], need: RoomNeeded) -> bool:
        """Store the changes without touching the tables, if there is such a way."""
        return False

    def _run(self, connection: Connection, plan: Plan[T], within: Range | None) -> T:
        return connection.run(plan)

    def _commit(self, connection: Connection, changes: list[TableChange], need: RoomNeeded) -> None:
        self._write(connection, changes, need)
        with suppress(sqlite3.Error):  # Nothing may fail once it is committed.
            self.size_bytes = connection.space().used_bytes

    def _write(
        self, connection: Connection, changes: Sequence[TableChange], need: RoomNeeded
    ) -> None:
        connection.write(changes)

    def _tidy(self, connection: Connection) -> bool:
        if found := connection.run(self._garbage.find()):
            self._write(
                connection, [message_change([], list(chain(*found.values())))], RoomNeeded()
            )
            self._garbage.deleted(found)
        self.size_bytes = connection.space().used_bytes
        return self._garbage.is_waiting or self._shrink(connection)

    def _shrink(self, connection: Connection) -> bool:
        return connection.shrink(connection.space())


class ThrowawayStore(LocalStore):
    """Never synced, and gone with this object. It survives `release`, so a test can restart."""

    description = "memory (nothing is kept)"

    def __init__(self) -> None:
        super().__init__(InlineWorker(), None)

    def __del__(self) -> None:
        if self._connection is not None:
            self._connection.close()

    async def acquire(self, *, on_standby: Callable[[], None] | None) -> None:
        if self._connection is None:
            self._connection = Connection.unsynced(":memory:")
            self._connection.upgrade(0)
        self._spill.close()
        self._hold()

    async def release(self) -> None:
        self._let_go()
        self._spill.close()
