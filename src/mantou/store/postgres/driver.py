"""PostgreSQL. A batch of any shape is one prepared statement: one round trip and one sync.

The driver copies what it sends, twice. So a large batch is a transaction of several statements.
"""

import asyncio
import re
from collections.abc import Awaitable, Sequence
from functools import lru_cache
from itertools import chain, count
from typing import Any, TypeVar
from urllib.parse import urlencode

import asyncpg

from mantou.store.database.session import (
    CONNECT_TIMEOUT_S,
    DatabaseSession,
    Disconnected,
    Refused,
    SessionError,
)
from mantou.store.database.tls import SYSTEM_ROOTS, client_context
from mantou.store.database.url import DatabaseUrl
from mantou.store.postgres.checks import (
    Connection,
    is_true,
    refuse_other_schema,
    refuse_shared_session,
)
from mantou.store.sql import schema
from mantou.store.sql.changes import TableChange, portions
from mantou.store.sql.queries import Query
from mantou.store.sql.schema import MESSAGES, Dialect, Table

T = TypeVar("T")

_FAILURES = (
    asyncpg.PostgresError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    OSError,
    ValueError,
)
# SQLSTATE classes that can come in the middle of a commit: connection, operator, system, internal.
_UNCERTAIN = ("08", "57", "58", "XX", "40003")
# Marks the writer's session, together with the fence table's ID.
_LOCK_CLASS = 0x6D616E74
_STATEMENT_BYTES = 4 * 1024 * 1024
_DSN_OPTIONS = ("sslmode", "sslrootcert", "sslcert", "sslkey", "sslpassword", "sslcrl", "passfile")

# Every query has one right index, whatever the statistics say.
_SETTINGS = """
    SET plan_cache_mode = force_generic_plan; SET jit = off; SET enable_seqscan = off;
    SET enable_sort = off; SET enable_bitmapscan = off; SET enable_hashjoin = off;
    SET enable_mergejoin = off; SET max_parallel_workers_per_gather = 0;
    SET default_transaction_isolation = 'read committed';
    SET idle_in_transaction_session_timeout = {lease_ms};
    SELECT set_config('synchronous_commit', 'on', false)
        WHERE current_setting('synchronous_commit') = 'off'
"""


def _create_messages(dialect: Dialect, messages: Table) -> list[str]:
    return [
        *schema.messages_with_partial_index(dialect, messages),
        # Compression costs far more time than the write that it saves.
        "ALTER TABLE mantou_messages ALTER payload SET STORAGE EXTERNAL",
        "ALTER TABLE mantou_messages SET (toast_tuple_target = 8160,"
        " autovacuum_vacuum_scale_factor = 0.05)",
    ]


class PostgresDriver:
    dialect = Dialect(
        integer="BIGINT NOT NULL",
        blob="BYTEA NOT NULL",
        payload_size="octet_length(payload)",
        create_messages=_create_messages,
        list_tables="SELECT relname::text FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace"
        " WHERE relkind IN ('r', 'p') AND pg_table_is_visible(pg_class.oid)"
        " AND (nspname = current_schema() OR NOT starts_with(relname, 'mantou_'))",
        # With a plain =, the primary key would also give the order asked for.
        is_log="log_id = ANY(ARRAY[{}::bigint])",
    )
    now_ms = "(extract(epoch FROM clock_timestamp()) * 1000)::bigint"
    begin_snapshot: Sequence[str] = ("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",)
    quote = '"'

    def __init__(self, url: DatabaseUrl) -> None:
        self._url = url
        options = url.options
        self._hosts = [(options.get("host", name), port) for name, port in url.hosts]
        self._next_host = 0
        self._unshared: set[tuple[str, int]] = set()  # hosts known to give us whole sessions
        passed = {name: options[name] for name in _DSN_OPTIONS if name in options}
        self._dsn = f"postgresql://?{urlencode(passed)}"
        self._tls = None  # the driver makes its own, as libpq would
        if options.get("sslrootcert") == SYSTEM_ROOTS and options["sslmode"] != "disable":
            self._tls = client_context(options, options["sslmode"])

    def literal(self, value: bytes) -> str:
        return f"decode('{value.hex()}', 'hex')"

    async def connect(self) -> DatabaseSession:
        """Try the hosts in turn, each with a time of its own, from the one that last served."""
        hosts, first = self._hosts, self._next_host
        failures: list[tuple[str, SessionError]] = []
        for at in range(first, first + len(hosts)):
            host = hosts[at % len(hosts)]
            # Our caller may give up sooner than we do. Its next call must not begin here again.
            self._next_host = at + 1
            try:
                async with asyncio.timeout(CONNECT_TIMEOUT_S):
                    session = await self._open_session(host)
            except SessionError as error:
                failures.append((f"{host[0]}:{host[1]}", error))
            except _FAILURES as error:
                failures.append((f"{host[0]}:{host[1]}", _translate(error)))
            else:
                self._next_host = at % len(hosts)
                return session
        if len(hosts) == 1:
            raise failures[0][1]
        kind = Refused if all(isinstance(each, Refused) for _, each in failures) else Disconnected
        raise kind("; ".join(f"at {where}, {error}" for where, error in failures))

    async def _open_session(self, host: tuple[str, int]) -> DatabaseSession:
        url = self._url
        connection = await self._open(host)
        try:
            if len(self._hosts) > 1 and await is_true(connection, "pg_is_in_recovery()"):
                raise Disconnected("it is a standby")
            if host not in self._unshared:
                await refuse_shared_session(connection, lambda: self._open(host))
                self._unshared.add(host)
            # Not with the login, where a pooler refuses them, or drops them without a word.
            for name, value in url.settings.items():
                await connection.execute("SELECT set_config($1, $2, false)", name, value)
            if sql := url.options.get("initsql"):
                await connection.execute(sql)
            await refuse_other_schema(connection)
            await connection.execute(_SETTINGS.format(lease_ms=url.lease_ms))
        except BaseException:
            connection.terminate()
            raise
        return _PostgresSession(connection)

    async def _open(self, host: tuple[str, int]) -> Connection:
        url = self._url
        return await asyncpg.connect(
            self._dsn,
            # With no name, the driver looks for the server's socket in the usual folders.
            host=host[0] or None,
            port=host[1],
            user=url.user,
            password=url.password,
            database=url.database,
            ssl=self._tls,
            server_settings={"application_name": url.options.get("applicationname", "mantou")},
            statement_cache_size=256,
            max_cached_statement_lifetime=0,
        )


class _PostgresSession(DatabaseSession):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def rows(self, query: Query) -> list[Any]:
        found = await self._call(self._connection.fetch(_numbered(query.sql), *query.parameters))
        return list(map(tuple, found))

    async def execute(self, sql: str) -> int:
        changed = (await self._call(self._connection.execute(sql))).rpartition(" ")[2]
        return int(changed) if changed.isdigit() else 0

    async def script(self, statements: Sequence[str]) -> None:
        await self._call(self._connection.execute(";".join(statements)))

    async def write(self, changes: Sequence[TableChange], *, epoch: int, number: int) -> bool:
        parts = portions(changes, _STATEMENT_BYTES)
        first, second = next(parts), next(parts, None)
        if second is None:
            return await self._write_part(first, (epoch, number))
        await self.execute("BEGIN")
        if not await self._write_part(first, (epoch, number)):
            await self.execute("ROLLBACK")
            return False
        for part in chain([second], parts):
            await self._write_part(part, ())
        await self.execute("COMMIT")
        return True

    async def become_writer(self) -> None:
        fence = "'mantou_fence'::regclass::oid"
        await self.execute(
            "SET LOCAL ROLE NONE;"  # a role that the URL has us take on may not end our sessions
            "SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)"
            f" WHERE locktype = 'advisory' AND classid = {_LOCK_CLASS} AND objid = {fence}"
            " AND datname = current_database() AND usename = session_user"
            " AND pid <> pg_backend_pid()"
        )
        await self.execute(f"SELECT pg_advisory_lock_shared({_LOCK_CLASS}, {fence}::int)")

    async def durability_warnings(self) -> list[str]:
        names = "('fsync', 'synchronous_commit')"
        sql = f"SELECT name FROM pg_settings WHERE name IN {names} AND reset_val = 'off'"
        advice = {
            "fsync": "PostgreSQL runs with fsync = off, so a power cut can lose confirmed "
            "messages. Set fsync = on.",
            "synchronous_commit": "PostgreSQL runs with synchronous_commit = off. Mantou turns it "
            "on for its own connections, so that confirmed messages are on disk.",
        }
        return [advice[name] for (name,) in await self.rows(Query(sql))]

    def close(self) -> None:
        self._connection.terminate()

    async def _write_part(self, changes: Sequence[TableChange], fence: tuple[int, ...]) -> bool:
        """`fence` is the epoch and the number, or empty if this transaction has moved it."""
        shape = []
        arguments: list[Any] = [*fence]
        for table, rows, deleted in changes:
            shape.append((table, min(len(rows), 2), bool(deleted)))
            arguments += rows[0] if len(rows) == 1 else zip(*rows, strict=True)
            if deleted:
                arguments.append(deleted)
        sql = _write_statement(tuple(shape), bool(fence))
        return bool(await self._call(self._connection.fetch(sql, *arguments)))

    async def _call(self, call: Awaitable[T]) -> T:
        try:
            return await call
        except BaseException as error:
            self.close()
            if isinstance(error, _FAILURES):
                raise _translate(error) from error
            raise


def _translate(error: Exception) -> SessionError:
    if isinstance(error, asyncpg.InternalClientError):
        # How the driver reports a server that said goodbye between two queries.
        return Disconnected(f"the connection broke ({error})")
    text = getattr(error, "message", None) or str(error) or "it did not answer in time"
    if isinstance(error, asyncpg.PostgresError):
        state = getattr(error, "sqlstate", None) or "XX"
        return Disconnected(text) if state.startswith(_UNCERTAIN) else Refused(text)
    return Refused(text) if isinstance(error, ValueError) else Disconnected(text)


@lru_cache(maxsize=128)
def _numbered(sql: str) -> str:
    numbers = count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql)


@lru_cache(maxsize=256)
def _write_statement(shape: tuple[tuple[Table, int, bool], ...], moves_fence: bool) -> str:
    """`shape` has, for each table: no row, one or many (0, 1, 2), and whether any is deleted."""
    numbers = count(3 if moves_fence else 1)
    fenced = "EXISTS (SELECT FROM fence)"
    steps = [
        "fence AS (UPDATE mantou_fence SET batch = $2"
        " WHERE id = 1 AND epoch = $1 AND batch = $2::bigint - 1 RETURNING 1)"
        if moves_fence
        else "fence AS (SELECT)"
    ]
    for table, rows, deletes in shape:
        if rows:
            array = "[]" if rows > 1 else ""
            values = ", ".join(
                f"${next(numbers)}::{'bytea' if at in table.blobs else 'bigint'}{array}"
                for at in range(len(table.columns))
            )
            source = f"* FROM unnest({values})" if array else values
            insert = f"INSERT INTO {table.name} SELECT {source} WHERE {fenced}"
            if table is not MESSAGES:
                updates = ", ".join(f"{name} = excluded.{name}" for name in table.columns[1:])
                insert += f" ON CONFLICT (id) DO UPDATE SET {updates}"
            steps.append(f"put_{table.name} AS ({insert})")
        if deletes:
            which = f"{table.key} = ANY(${next(numbers)}::bigint[])"
            steps.append(
                f"drop_{table.name} AS (DELETE FROM {table.name} WHERE {which} AND {fenced})"
            )
    return f"WITH {', '.join(steps)} SELECT 1 FROM fence"
