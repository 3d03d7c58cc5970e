"""One connection to a database server, as the store and the lease see it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Protocol, TypeVar

from mantou.store.sql.changes import TableChange
from mantou.store.sql.queries import Plan, Query
from mantou.store.sql.schema import Dialect

T = TypeVar("T")

CONNECT_TIMEOUT_S = 5


class SessionError(Exception):
    """A call failed. The session is closed, which undoes any open transaction."""


class Refused(SessionError):
    """The server answered with an error, so the statement certainly had no effect."""


class Disconnected(SessionError):
    """No clear answer came, so the statement may or may not have had its effect."""


class DatabaseSession(ABC):
    @abstractmethod
    async def rows(self, query: Query) -> list[Any]: ...

    @abstractmethod
    async def execute(self, sql: str) -> int:
        """Run one statement in a transaction of its own, and return how many rows it changed."""

    @abstractmethod
    async def script(self, statements: Sequence[str]) -> None:
        """Change the schema, atomically where the database can."""

    @abstractmethod
    async def write(self, changes: Sequence[TableChange], *, epoch: int, number: int) -> bool:
        """In one transaction, move the fence from `number` - 1 to `number` and apply the changes.

        Return False, having changed nothing, if the fence has another epoch or number.
        """

    @abstractmethod
    async def become_writer(self) -> None:
        """End the session that wrote before this one, which may be stuck in a transaction."""

    @abstractmethod
    async def durability_warnings(self) -> list[str]: ...

    @abstractmethod
    def close(self) -> None: ...

    async def run(self, plan: Plan[T]) -> T:
        try:
            query = next(plan)
            while True:
                query = plan.send(await self.rows(query))
        except StopIteration as end:
            result: T = end.value
            return result


class Driver(Protocol):
    dialect: Dialect
    now_ms: str  # SQL for the server's time
    begin_snapshot: Sequence[str]  # opens a transaction that reads the tables as of one moment
    quote: str  # what goes around a table's name

    def literal(self, value: bytes) -> str: ...

    async def connect(self) -> DatabaseSession: ...
