"""Decide which of the brokers on a database serves.

The holder renews the lease on a connection of its own, so that a long commit cannot cost it the
lease. It counts each term on its own monotonic clock from *before* it asked, and a standby counts
from *after* it saw the renewal. So the holder has always stopped when the standby begins.

Writes do not rest on clocks: each batch is fenced by the lease's epoch (see database.py).
"""

import asyncio
import logging
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import NamedTuple

from mantou.store.database.session import DatabaseSession, Driver, Refused, SessionError
from mantou.store.sql.queries import Query
from mantou.store.sql.schema import Table

log = logging.getLogger("mantou.store")

LEASE = Table(
    "lease",
    {"id": int, "epoch": int, "renewals": int, "term_ms": int, "expires_ms": int, "holder": bytes},
)
POLL_S = 0.1
_RENEWALS_PER_TERM = 7
# The holder stops this much early, for clocks that run at different rates.
_MARGIN = 0.05
_RELEASE_TIMEOUT_S = 1.0


class LeaseState(NamedTuple):
    epoch: int
    renewals: int
    term_ms: int  # the holder's, which may differ from ours
    expires_ms: int  # 0 once released
    holder: bytes
    now_ms: int


class LeaseWatch:
    """Works out, from successive looks at the lease, when its holder has certainly stopped."""

    def __init__(self) -> None:
        self.saw_renewal = False
        self._last: LeaseState | None = None
        self._free_at = 0.0

    def is_free(self, seen: LeaseState, now: float) -> bool:
        if self._last is None:
            # Only the database's clock can tell how old a lease is that we meet for the first time.
            self._free_at = now + min(seen.expires_ms - seen.now_ms, seen.term_ms) / 1000
        elif (seen.epoch, seen.renewals) != (self._last.epoch, self._last.renewals):
            # From here on, a jump of that clock changes nothing.
            self._free_at = now + seen.term_ms / 1000
            self.saw_renewal = True
        self._last = seen
        return seen.expires_ms == 0 or now >= self._free_at


class Lease:
    """One attempt to hold the lease. Once lost, it stays lost."""

    def __init__(self, driver: Driver, term_ms: int, on_lost: Callable[[], None]) -> None:
        self.epoch = 0
        self.is_renewing = False
        self.lost = asyncio.Event()
        self._driver = driver
        self._term_ms = term_ms
        self._on_lost = on_lost
        self._deadline = 0.0
        self._session: DatabaseSession | None = None
        self._renewer: asyncio.Task[None] | None = None

    def is_held(self) -> bool:
        if monotonic() < self._deadline:
            return True
        if self._deadline:
            self.lose("it could not be renewed in time")
        return False

    def lose(self, reason: str | None) -> None:
        if self._deadline and reason:
            log.warning("This broker lost its lease on the store: %s.", reason)
        self._deadline = 0.0
        if not self.lost.is_set():
            self.lost.set()
            self._on_lost()

    async def take(self, session: DatabaseSession, seen: LeaseState) -> bool:
        """Take the lease, unless it changed since it was seen. On success, keep `session`."""
        holder = f"process {os.getpid()} on {socket.gethostname()}".encode(errors="replace")
        asked = monotonic()
        if not await session.execute(
            f"UPDATE mantou_lease SET epoch = epoch + 1, term_ms = {self._term_ms},"
            f" expires_ms = {self._expiry()}, holder = {self._driver.literal(holder)}"
            f" WHERE id = 1 AND epoch = {seen.epoch} AND renewals = {seen.renewals}"
        ):
            return False
        self.epoch = seen.epoch + 1
        self._session = session
        self._extend(asked)
        self._renewer = asyncio.create_task(self._keep(), name="mantou-lease")
        return True

    async def release(self) -> None:
        self.lose(None)
        renewer, self._renewer = self._renewer, None
        if renewer is None:
            return
        renewer.cancel()
        await asyncio.wait([renewer])
        # If this fails, the lease runs out by itself. The second try is on a new connection.
        with suppress(TimeoutError):
            async with asyncio.timeout(_RELEASE_TIMEOUT_S):
                for _ in range(2):
                    with suppress(SessionError):
                        await self._update("expires_ms = 0")
                        break
        self._disconnect()

    def _expiry(self) -> str:
        return f"{self._driver.now_ms} + {self._term_ms}"

    def _extend(self, asked: float) -> None:
        self._deadline = asked + self._term_ms / 1000 * (1 - _MARGIN)
        self.is_renewing = True

    async def _keep(self) -> None:
        term_s = self._term_ms / 1000
        try:
            while self.is_held():
                pause = term_s / _RENEWALS_PER_TERM if self.is_renewing else POLL_S
                await asyncio.sleep(min(pause, self._deadline - monotonic()))
                if self.is_held():
                    # Half a term, so that a silent connection leaves time to try another.
                    await self._renew(min(term_s / 2, self._deadline - monotonic()))
        finally:
            self.lose(None)

    async def _renew(self, timeout_s: float) -> None:
        asked = monotonic()
        try:
            async with asyncio.timeout(timeout_s):
                ours = await self._update(f"renewals = renewals + 1, expires_ms = {self._expiry()}")
        except (SessionError, TimeoutError) as error:
            if self.is_renewing:
                log.warning("Cannot renew the lease: %s. Trying again.", str(error) or "no answer")
            self.is_renewing = False
            return
        if not ours:
            self.lose("another broker has taken it")
        elif self.is_held():
            self._extend(asked)

    async def _update(self, assignments: str) -> bool:
        try:
            self._session = self._session or await self._driver.connect()
            where = f"id = 1 AND epoch = {self.epoch} AND expires_ms > 0"
            sql = f"UPDATE mantou_lease SET {assignments} WHERE {where}"
            return await self._session.execute(sql) > 0
        except BaseException:
            self._disconnect()
            raise

    def _disconnect(self) -> None:
        if self._session is not None:
            self._session.close()
            self._session = None


async def look(session: DatabaseSession, driver: Driver) -> LeaseState:
    columns = f"epoch, renewals, term_ms, expires_ms, holder, {driver.now_ms}"
    rows = await session.rows(Query(f"SELECT {columns} FROM mantou_lease WHERE id = 1"))
    if not rows:
        raise Refused("the table mantou_lease has lost its row")
    return LeaseState(*rows[0])
