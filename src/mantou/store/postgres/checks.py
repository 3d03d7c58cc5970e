"""Make sure that a connection to PostgreSQL is a session of our own, on tables of our own.

Until the first is known, nothing may be left on the server: no setting and no prepared statement.
A pooler would hand those on to other programs.
"""

import re
from collections.abc import Awaitable, Callable
from typing import TypeAlias

import asyncpg

from mantou.store.database.session import Refused

Connection: TypeAlias = "asyncpg.Connection[asyncpg.Record]"

# Which of two clients asks. A pool that lends its newest or its oldest server gives itself away.
_TURNS = (0, 1, 0, 0, 1, 1, 0, 1, 1, 0, 0, 1)
_PATH_ENTRY = re.compile(r'"((?:[^"]|"")*)"|([^\s,]+)')
_SCHEMAS = """
    SELECT current_setting('search_path'), current_schema()::text, current_user::text,
        (SELECT min(relnamespace::regnamespace::text) FROM pg_class
            WHERE relname IN ('mantou_format', 'mantou_lease', 'mantou_fence')
            AND pg_table_is_visible(oid)
            AND relnamespace <> (SELECT oid FROM pg_namespace WHERE nspname = current_schema()))
"""


async def is_true(connection: Connection, condition: str) -> bool:
    return await connection.execute(f"SELECT WHERE {condition}") == "SELECT 1"


async def refuse_shared_session(
    connection: Connection, connect_again: Callable[[], Awaitable[Connection]]
) -> None:
    """A pooler does not tell its mode. In session mode, each client keeps a server to itself."""
    if await is_true(connection, f"pg_backend_pid() = {connection.get_server_pid()}"):
        return  # a pooler greets with a process ID of its own making
    clients = connection, await connect_again()
    try:
        seen = {(turn, await _backend(clients[turn])) for turn in _TURNS}
    finally:
        clients[1].terminate()
    if len(seen) != 2 or len({backend for _, backend in seen}) != 2:
        raise Refused(
            "a pooler such as PgBouncer stands before it in transaction or statement mode, and a "
            "broker's settings and locks need a session of their own. Set pool_mode = session "
            "for this database, or connect to PostgreSQL directly"
        )


async def refuse_other_schema(connection: Connection) -> None:
    """A name is looked up along the whole search path, but a table is made in its first schema."""
    [(path, current, user, elsewhere)] = await connection.fetch(_SCHEMAS)
    names = [
        quoted.replace('""', '"') or plain.lower() for quoted, plain in _PATH_ENTRY.findall(path)
    ]
    first = next((name for name in names if name != "$user"), user)
    if current != first and not (current == user and names[:1] == ["$user"]):
        raise Refused(
            f"the schema {first!r}, which comes first in the search path, does not exist or is "
            "closed to this user. Create it, or name another as currentSchema"
        )
    if elsewhere:
        raise Refused(
            f"the search path begins with the schema {current!r}, but leads on to Mantou's tables "
            f"in {elsewhere!r}, which may be another broker's. Give currentSchema one name: the "
            "first for a new store, or the second to serve those tables"
        )


async def _backend(connection: Connection) -> int:
    """COPY needs no prepared statement, which might be run on another server than it was made."""
    answer = bytearray()

    async def keep(data: bytes) -> None:
        answer.extend(data)

    await connection.copy_from_query("SELECT pg_backend_pid()", output=keep)
    return int(answer)
