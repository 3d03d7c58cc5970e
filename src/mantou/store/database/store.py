"""A store in PostgreSQL, MySQL or MariaDB, which several brokers can share.

Invariant: a batch is stored only by the transaction that moves the fence row from the previous
batch's number to its own, under our epoch. A new holder changes the epoch before it reads anything.
So a broker that lost the lease stores nothing, no batch is stored twice, and the fence tells
whether a commit that got no answer took place.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from functools import cache
from itertools import chain
from pathlib import Path
from time import monotonic
from typing import TypeVar

from mantou.core.model.errors import StoreError, StoreLost
from mantou.core.persistence.storage import Batch, Range, Record
from mantou.store.base import SqlStore
from mantou.store.database.election import Election, cause
from mantou.store.database.lease import POLL_S, Lease
from mantou.store.database.session import (
    DatabaseSession,
    Disconnected,
    Driver,
    Refused,
    SessionError,
)
from mantou.store.database.url import DatabaseUrl
from mantou.store.database.usage import Usage
from mantou.store.sql import queries, schema
from mantou.store.sql.changes import TableChange, changes_of, message_change, stored_bytes
from mantou.store.sql.garbage import Garbage
from mantou.store.sql.queries import Plan, Query
from mantou.store.system.worker import Worker

log = logging.getLogger("mantou.store")

T = TypeVar("T")

# A call with no answer for this long, and a second more for each megabyte, is given up.
PATIENCE_S = 30.0
_WRITE_ATTEMPTS = 3


class DatabaseStore(SqlStore):
    def __init__(
        self,
        driver: Driver,
        url: DatabaseUrl,
        data: Path,
        *,
        start_empty: bool,
        upgrades: bool = True,
    ) -> None:
        self._upgrades = upgrades
        self._driver = driver
        super().__init__(self._driver.dialect, Worker(), data.absolute())
        self.description = str(url)
        self._url = url
        self._election = Election(self._driver, url, start_empty=start_empty)
        self._lease: Lease | None = None
        self._session: DatabaseSession | None = None
        self._timeout: asyncio.Timeout | None = None
        self._garbage = Garbage(self._dialect, survey=True)
        self._number = 0  # the fence's
        self._failed = False
        self._usage = Usage()
        if ignored := sorted(url.tuning + url.skipped):
            log.warning("These options in the store's URL have no effect in Mantou: %r", ignored)

    @property
    def size_bytes(self) -> int:
        return self._usage.size_bytes

    @property
    def healthy(self) -> bool:
        if self._lease is None or not self._lease.epoch:
            return self._election.is_connected  # standing by
        return self._lease.is_held() and self._lease.is_renewing and not self._failed

    def is_held(self) -> bool:
        return self._lease is not None and self._lease.is_held()

    async def wait_lost(self) -> None:
        if self._lease is not None and self._lease.is_held():
            await self._lease.lost.wait()

    async def acquire(self, *, on_standby: Callable[[], None] | None) -> None:
        stand_by_once = on_standby and cache(on_standby)
        while True:
            self._lease = lease = Lease(self._driver, self._url.lease_ms, self._interrupt)
            try:
                await self._election.win(lease, stand_by_once)
                await self._persist(self._take_over, patience_s=None)
            except BaseException as error:
                await self.release()
                if not (isinstance(error, StoreLost) and on_standby):
                    raise
                await asyncio.sleep(POLL_S)
            else:
                return

    async def release(self) -> None:
        lease, self._lease = self._lease, None
        self._election.is_connected = False
        if lease is not None:
            lease.lose(None)
            self._disconnect()
            await asyncio.shield(lease.release())
        if self._spill.in_use:
            await self._on_spill(self._spill.close)
        self._worker.stop()

    async def load(self) -> list[Record]:
        records = await super().load()
        self._usage = Usage(records)
        return records

    async def run(self, plan: Callable[[], Plan[T]], within: Range | None = None) -> T:
        result = await self._persist(lambda session: session.run(plan()), PATIENCE_S)
        self._held()  # or another broker may have changed the rows already
        return result

    async def commit(self, batch: Batch) -> None:
        if batch.touches_spill:
            await self._on_spill(lambda: self._spill.write(batch))
        if batch.is_durable:
            await self._write(changes_of(batch), PATIENCE_S + stored_bytes(batch.messages) / 1e6)
            self._usage.note(batch)
            if batch.records:
                self._garbage.note(batch.records)

    async def tidy(self) -> bool:
        # The survey's cursor moves as it reads, so a plan that is run again goes on from there.
        if self._garbage.is_waiting and (found := await self.run(self._garbage.find)):
            await self._write([message_change([], list(chain(*found.values())))], PATIENCE_S)
            self._garbage.deleted(found)
        if self._failed:
            await self._probe()
        more = self._spill.in_use and await self._on_spill(self._spill.tidy)
        return more or self._garbage.is_waiting

    async def _take_over(self, session: DatabaseSession) -> None:
        epoch = self._held().epoch
        # This waits for the last holder's transaction, if that is still open, and bars its next.
        await session.execute(
            f"UPDATE mantou_fence SET epoch = {epoch} WHERE id = 1 AND epoch < {epoch}"
        )
        self._number = await self._read_fence(session)
        version = await session.run(queries.version(self._dialect))
        schema.refuse_newer(version, self.description)
        if version and not self._upgrades:
            schema.refuse_other_tables(version, self.description)
        elif statements := schema.upgrade(self._dialect, version):
            await session.script(statements)
        self._garbage = Garbage(self._dialect, survey=True)

    async def _probe(self) -> None:
        """Write an empty batch, so that an idle broker too finds out when all is well again."""
        try:
            await self._write([], PATIENCE_S)
        except StoreLost:
            raise
        except StoreError as error:
            log.debug("%s", error)

    async def _read_fence(self, session: DatabaseSession) -> int:
        rows = await session.rows(Query("SELECT epoch, batch FROM mantou_fence WHERE id = 1"))
        if not rows or rows[0][0] != self._held().epoch:
            raise self._lose("another broker has taken over")
        return int(rows[0][1])

    async def _write(self, changes: Sequence[TableChange], patience_s: float) -> None:
        for attempts_left in reversed(range(_WRITE_ATTEMPTS)):
            if self._session is None:
                await self._persist(self._read_fence, PATIENCE_S)
            epoch, number = self._held().epoch, self._number + 1
            try:
                stored = await self._call(
                    lambda session: session.write(changes, epoch=epoch, number=number),  # noqa: B023
                    patience_s,
                )
            except Refused as error:
                raise self._refusal(error) from error
            except Disconnected as error:
                if await self._settle(number):
                    return
                if not attempts_left:
                    raise self._refusal(error) from error
            else:
                if not stored:
                    raise self._lose("another broker has taken over, or the database lost commits")
                self._number = number
                return

    async def _settle(self, number: int) -> bool:
        """Find out whether a batch was stored, and see to it that it cannot be stored later.

        Moving the fence on by two bars a late arrival and leaves the answer readable, however
        often this has to be repeated. Its own sync also covers the batch.
        """
        ours = f"id = 1 AND epoch = {self._held().epoch}"

        async def move_fence(session: DatabaseSession) -> int:
            await session.execute(
                "UPDATE mantou_fence SET batch = batch + 2"
                f" WHERE {ours} AND batch IN ({number - 1}, {number})"
            )
            return await self._read_fence(session)

        try:
            self._number = await self._persist(move_fence, PATIENCE_S)
        except StoreLost:
            raise
        except StoreError as error:
            raise self._lose("the outcome of a commit could not be found out") from error
        if self._number not in (number + 1, number + 2):
            raise self._lose("the database has lost commits")
        return self._number == number + 2

    async def _persist(
        self, action: Callable[[DatabaseSession], Awaitable[T]], patience_s: float | None
    ) -> T:
        """Run something that is safe to repeat, reconnecting for as long as one lease lasts."""
        give_up_at = None
        while True:
            try:
                return await self._call(action, patience_s)
            except Refused as error:
                raise self._refusal(error) from error
            except Disconnected as error:
                if give_up_at is None:
                    log.warning("The connection to %s failed: %s.", self._url, cause(error))
                    give_up_at = monotonic() + self._url.lease_ms / 1000
                elif monotonic() > give_up_at:
                    raise self._lose(cause(error)) from error
                else:
                    await asyncio.sleep(POLL_S)

    async def _call(
        self, action: Callable[[DatabaseSession], Awaitable[T]], patience_s: float | None
    ) -> T:
        self._held()
        try:
            async with asyncio.timeout(patience_s) as self._timeout:
                if self._session is None:
                    self._session = await self._driver.connect()
                    await self._session.become_writer()
                result = await action(self._session)
        except BaseException as error:
            self._timeout = None  # It has ended, so a loss that is found below cannot move it.
            self._disconnect()
            if isinstance(error, SessionError | TimeoutError):
                self._failed = True
                self._held()
            if isinstance(error, TimeoutError):
                raise Disconnected from error
            raise
        self._timeout = None
        self._failed = False
        return result

    def _interrupt(self) -> None:
        """End the call in progress: with the lease gone, its answer may never come."""
        if self._timeout is not None and not self._timeout.expired():
            self._timeout.reschedule(0)

    def _disconnect(self) -> None:
        if self._session is not None:
            self._session.close()
            self._session = None

    def _held(self) -> Lease:
        if self._lease is None or not self._lease.is_held():
            raise StoreLost(
                f"This broker no longer holds the lease on {self._url}: the database is out of "
                "reach, or another broker has taken over. Reconnect and try again."
            )
        return self._lease

    def _lose(self, reason: str) -> StoreLost:
        if self._lease is not None:
            self._lease.lose(reason)
        return StoreLost(f"This broker gave up {self._url}: {reason}. Reconnect and try again.")

    def _refusal(self, error: SessionError) -> StoreError:
        self._failed = True
        return StoreError(f"The database {self._url} failed: {cause(error)}. See its log.")
