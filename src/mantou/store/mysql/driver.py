"""MySQL and MariaDB. A batch is one round trip, unless it is larger than a packet."""

import os
import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from math import ceil
from typing import Any

import asyncmy
from asyncmy.errors import MySQLError

from mantou.core.model.errors import StoreError
from mantou.store.database.session import (
    CONNECT_TIMEOUT_S,
    DatabaseSession,
    Disconnected,
    Refused,
    SessionError,
)
from mantou.store.database.tls import client_context
from mantou.store.database.url import DatabaseUrl
from mantou.store.mysql.statements import Statements, create_messages
from mantou.store.sql.changes import TableChange
from mantou.store.sql.queries import Query
from mantou.store.sql.schema import Dialect, Table

_FAILURES = (MySQLError, OSError, EOFError, ValueError)
# Shutdown, a failed commit, a killed query or connection, a failed replication hook, and the like.
_UNCERTAIN = frozenset({1053, 1152, 1180, 1317, 1927, 1969, 3100, 4031, *range(1153, 1162)})
_NULL_REFUSED = 1048
_MIN_PACKET_BYTES = 16 * 1024
_WRITER_LOCK = "concat('mantou:', left(hex(database()), 40), ':', crc32(database()))"


class MysqlDriver:
    dialect = Dialect(
        integer="BIGINT NOT NULL",
        blob="LONGBLOB",
        table_options="ENGINE = InnoDB ROW_FORMAT = DYNAMIC",
        payload_size="payload_size",
        create_messages=create_messages,
        list_tables="SELECT CAST(table_name AS CHAR) FROM information_schema.tables"
        " WHERE table_schema = database()",
        use_index="FORCE INDEX ({})",
    )
    now_ms = "CAST(unix_timestamp(now(3)) * 1000 AS SIGNED)"
    begin_snapshot: Sequence[str] = (
        "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ",
        "START TRANSACTION READ ONLY, WITH CONSISTENT SNAPSHOT",
    )
    quote = "`"

    def __init__(self, url: DatabaseUrl) -> None:
        if len(url.hosts) > 1:
            raise StoreError(
                "A MySQL store takes one host. Give the address that always leads to the primary."
            )
        self._url = url
        self._socket = url.options.get("unix_socket")
        mode = url.options.get("sslmode", "disable" if self._socket else "prefer")
        self._attempts: list[ssl.SSLContext | None] = []  # the ways to connect, best first
        if mode != "disable":
            self._attempts.append(client_context(url.options, mode))
        if mode in ("disable", "allow", "prefer"):
            self._attempts.append(None)

    def literal(self, value: bytes) -> str:
        return f"x'{value.hex()}'"

    async def connect(self) -> DatabaseSession:
        failure: SessionError = Disconnected()
        for tls in self._attempts:
            try:
                connection = await self._open(tls)
            except _FAILURES as error:
                failure = _translate(error)
                if isinstance(failure, Refused):
                    break
            else:
                # What worked is kept: a server without TLS logs each attempt at it.
                self._attempts = [tls]
                session = _MysqlSession(connection, self._url.lease_ms)
                if sql := self._url.options.get("initsql"):
                    await session.execute(sql)
                await session.prepare()
                return session
        raise failure

    async def _open(self, tls: ssl.SSLContext | None) -> Any:
        url = self._url
        connection: Any = asyncmy.Connection(  # type: ignore[no-untyped-call]
            host=url.hosts[0][0] or None,
            port=url.hosts[0][1],
            unix_socket=self._socket,
            user=url.user,
            password=(url.password or os.environ.get("MYSQL_PWD", "")).encode(),
            database=url.database,
            ssl=tls,
            autocommit=True,
            connect_timeout=CONNECT_TIMEOUT_S,
            allow_public_key_retrieval="allowpublickeyretrieval" in url.options,
        )
        try:
            await connection.connect()
        except BaseException:
            connection.close()
            raise
        return connection


class _MysqlSession(DatabaseSession):
    def __init__(self, connection: Any, lease_ms: int) -> None:
        self._connection = connection
        self._cursor = connection.cursor()
        self._lease_s = ceil(lease_ms / 1000)
        self._statements = Statements(_MIN_PACKET_BYTES)
        self._knows_parts = False

    async def prepare(self) -> None:
        # The fence relies on strict mode, and durability on InnoDB not being substituted.
        await self.execute(
            "SET sql_mode = 'TRADITIONAL', time_zone = '+00:00', autocommit = 1,"
            " sql_select_limit = 18446744073709551615, sql_safe_updates = 0, completion_type = 0"
        )
        [(packet_bytes,)] = await self._select("SELECT @@max_allowed_packet")
        if packet_bytes < _MIN_PACKET_BYTES:
            self.close()
            raise Refused(f"max_allowed_packet is {packet_bytes}; raise it to 1M or more")
        self._statements = Statements(packet_bytes)

    async def rows(self, query: Query) -> list[Any]:
        sql = query.sql.replace("?", "%d") % tuple(query.parameters)
        rows = await self._select(sql)
        if query.table is not None:
            for at, row in enumerate(rows):
                if None in row:
                    rows[at] = await self._with_parts(query.table, row)
        return rows

    async def execute(self, sql: str) -> int:
        with self._closing_on_failure():
            changed: int = await self._cursor.execute(sql)
            while await self._cursor.nextset():
                pass
        return changed

    async def script(self, statements: Sequence[str]) -> None:
        for sql in statements:
            await self.execute(sql)

    async def write(self, changes: Sequence[TableChange], *, epoch: int, number: int) -> bool:
        if not self._knows_parts:
            found = await self._select("SELECT DISTINCT table_name FROM mantou_parts")
            self._statements.tables_with_parts = {name.decode() for (name,) in found}
            self._knows_parts = True
        # A fence that does not match is set to NULL. That fails, and stops the rest of the packet.
        opening = (
            f"BEGIN;UPDATE mantou_fence SET batch = IF(epoch = {epoch} AND batch = {number - 1},"
            f" {number}, NULL) WHERE id = 1"
        )
        statements = chain([opening], self._statements.of(changes), ["COMMIT"])
        try:
            for packet in self._with_idle_limit(self._statements.packets(statements)):
                await self.execute(packet)
        except Refused as refusal:
            if refusal.__cause__ and refusal.__cause__.args[0] == _NULL_REFUSED:
                return False
            raise
        return True

    async def become_writer(self) -> None:
        [(earlier,)] = await self._select(f"SELECT is_used_lock({_WRITER_LOCK})")
        if earlier is not None:
            # The server refuses to end another user's session, and this one may be gone already.
            with suppress(*_FAILURES):
                await self._cursor.execute(f"KILL {earlier:d}")
        await self.execute(f"DO get_lock({_WRITER_LOCK}, 1)")

    async def durability_warnings(self) -> list[str]:
        [(flush, has_binlog, sync_binlog)] = await self._select(
            "SELECT @@innodb_flush_log_at_trx_commit, @@log_bin, @@sync_binlog"
        )
        warnings = []
        if flush in (0, 2):
            warnings.append(
                f"The database runs with innodb_flush_log_at_trx_commit = {flush}, so a crash can "
                "lose confirmed messages. Set it to 1."
            )
        if has_binlog and sync_binlog != 1:
            warnings.append(
                f"The database runs with sync_binlog = {sync_binlog}, so after a crash its "
                "replicas can lack confirmed messages. Set it to 1."
            )
        return warnings

    def close(self) -> None:
        self._connection.close()

    def _with_idle_limit(self, packets: Iterator[str]) -> Iterator[str]:
        """Have the server end a transaction of several packets if we stop in the middle of it."""
        first, second = next(packets), next(packets, None)
        if second is None:
            yield first
            return
        yield f"SET wait_timeout = {self._lease_s}, net_read_timeout = {self._lease_s}"
        yield first
        last = second
        for packet in packets:
            yield last
            last = packet
        yield f"{last};SET wait_timeout = DEFAULT, net_read_timeout = DEFAULT"

    async def _select(self, sql: str) -> list[Any]:
        with self._closing_on_failure():
            await self._cursor.execute(sql)
            return list(await self._cursor.fetchall())

    @contextmanager
    def _closing_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.close()
            if isinstance(error, _FAILURES):
                raise _translate(error) from error
            raise

    async def _with_parts(self, table: Table, row: tuple[Any, ...]) -> tuple[Any, ...]:
        values = list(row)
        for at in (at for at, value in enumerate(row) if value is None):
            parts = await self._select(
                f"SELECT bytes FROM mantou_parts WHERE table_name = '{table.name}'"
                f" AND id = {row[0]} AND field = {at} ORDER BY part"
            )
            if not parts:
                raise StoreError(
                    f"Row {row[0]} of {table.name} has lost its pieces in mantou_parts. "
                    "Restore the database from a backup."
                )
            values[at] = b"".join([piece for (piece,) in parts])
        return tuple(values)


def _translate(error: Exception) -> SessionError:
    if isinstance(error, MySQLError) and len(error.args) > 1 and isinstance(error.args[0], int):
        code, text = error.args[:2]
        from_server = code >= 1000 and not 2000 <= code < 3000
        return Refused(text) if from_server and code not in _UNCERTAIN else Disconnected(text)
    return Disconnected(str(error) or "it did not answer in time")
