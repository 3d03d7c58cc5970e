"""Wait for our turn on a database, after checking that it is fit to be used."""

import asyncio
import logging
from collections.abc import Callable
from time import monotonic

from mantou.core.model.errors import StoreError
from mantou.store.database import lease, tls
from mantou.store.database.lease import LEASE, Lease, LeaseWatch
from mantou.store.database.session import (
    CONNECT_TIMEOUT_S,
    DatabaseSession,
    Driver,
    Refused,
    SessionError,
)
from mantou.store.database.url import DatabaseUrl
from mantou.store.sql import queries, schema
from mantou.store.sql.queries import Query
from mantou.store.sql.schema import Table

log = logging.getLogger("mantou.store")

FENCE = Table("fence", {"id": int, "epoch": int, "batch": int})
_RECONNECT_S = 0.25


class Election:
    def __init__(self, driver: Driver, url: DatabaseUrl, *, start_empty: bool) -> None:
        # Until the database has been used once, a failure is more likely a mistake than an outage.
        self.has_connected = False
        self.is_connected = False
        self._driver = driver
        self._url = url
        self._start_empty = start_empty

    async def win(self, candidate: Lease, on_standby: Callable[[], None] | None) -> None:
        """Return once `candidate` is held. With no `on_standby`, wait only for a dead holder."""
        watch = LeaseWatch()
        session: DatabaseSession | None = None
        reported = False
        try:
            while True:
                try:
                    session = session or await self._connect()
                    async with asyncio.timeout(max(self._url.lease_ms / 2000, CONNECT_TIMEOUT_S)):
                        seen = await lease.look(session, self._driver)
                        free = watch.is_free(seen, monotonic())
                        if free and await candidate.take(session, seen):
                            session = None
                            return
                except (SessionError, TimeoutError) as error:
                    session, self.is_connected = None, False
                    if not (self.has_connected and on_standby):
                        raise unusable(self._url, error) from error
                    if not reported:
                        log.warning("Waiting for the database %s: %s.", self._url, cause(error))
                    reported = True
                    on_standby()
                    await asyncio.sleep(_RECONNECT_S)
                    continue
                reported = False
                if on_standby is not None:
                    on_standby()
                elif watch.saw_renewal:
                    raise StoreError(
                        f"The store {self._url} is in use by another broker "
                        f"({seen.holder.decode(errors='replace')!r}). Stop that broker first."
                    )
                await asyncio.sleep(lease.POLL_S)
        finally:
            if session is not None:
                session.close()

    async def _connect(self) -> DatabaseSession:
        async with asyncio.timeout((len(self._url.hosts) + 1) * CONNECT_TIMEOUT_S):
            try:
                session = await self._open()
            except Refused:
                # Of two brokers that create the tables at the same moment, one is refused.
                await asyncio.sleep(lease.POLL_S)
                session = await self._open()
        self.has_connected = self.is_connected = True
        return session

    async def _open(self) -> DatabaseSession:
        session = await self._driver.connect()
        try:
            dialect = self._driver.dialect
            version = await session.run(queries.version(dialect))
            schema.refuse_newer(version, str(self._url))
            tables = await session.run(queries.table_names(dialect))
            if not self._start_empty and await session.run(queries.is_new(tables)):
                await self._refuse_activemq_data(session, tables)
            first_rows = {LEASE: f"1, 0, 0, 0, 0, {self._driver.literal(b'')}", FENCE: "1, 0, 0"}
            for table, row in first_rows.items():
                if table.name not in tables:
                    await session.execute(dialect.create(table))
                if not await session.rows(Query(f"SELECT id FROM {table.name}")):
                    await session.execute(f"INSERT INTO {table.name} VALUES ({row})")
            if not self.has_connected:
                for warning in await session.durability_warnings():
                    log.warning("%s", warning)
        except BaseException:
            session.close()
            raise
        return session

    async def _refuse_activemq_data(self, session: DatabaseSession, tables: list[str]) -> None:
        quote = self._driver.quote
        for name in sorted(tables, reverse=True):
            # ActiveMQ can be told to put a prefix before its tables' names.
            if name.lower().endswith("activemq_msgs"):
                what = "waiting messages"
            elif name.lower().endswith("activemq_acks"):
                what = "durable subscriptions"
            else:
                continue
            quoted = f"{quote}{name.replace(quote, 2 * quote)}{quote}"
            if await session.rows(Query(f"SELECT 1 FROM {quoted} LIMIT 1")):
                raise StoreError(
                    f"ActiveMQ's table {name!r} in {self._url} holds {what}, and Mantou's store "
                    "there is new. Its consumers would not get them, and its offline subscribers "
                    "would miss all that is published from now on. Move them with `mantou migrate`"
                    ", or pass --start-empty to go on without them. Nothing was changed."
                )


def cause(error: Exception) -> str:
    return " ".join(str(error).split()).rstrip(".") or "it did not answer in time"


def unusable(url: DatabaseUrl, error: Exception) -> StoreError:
    advice = tls.advice(url.options, cause(error)) or (
        "Check that the server is running, that the database exists, and that this user may log "
        "in and create tables there."
    )
    return StoreError(f"Cannot use the database {url}: {cause(error)}. {advice}")
