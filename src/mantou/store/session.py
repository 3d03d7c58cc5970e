"""One connection to a database server, as the store and the lease see it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from importlib import import_module
from typing import Any, Protocol, TypeVar

from mantou.core.model.errors import StoreError
from mantou.store.changes import Change
from mantou.store.queries import Plan, Query
from mantou.store.schema import Dialect
from mantou.store.url import DatabaseUrl

T = TypeVar("T")

CONNECT_TIMEOUT_S = 5


class SessionError(Exception):
    """A call failed. The session is closed, which undoes any open transaction."""


class Refused(SessionError):
    """The server answered with an error, so the statement certainly had no effect."""


class Disconnected(SessionError):
    """No clear answer came, so the statement may or may not have had its effect."""


class Session(ABC):
    @abstractmethod
    async def rows(self, query: Query) -> list[Any]: ...

    @abstractmethod
    async def execute(self, sql: str) -> int:
        """Run one statement in a transaction of its own, and return how many rows it changed."""

    @abstractmethod
    async def script(self, statements: Sequence[str]) -> None:
        """Change the schema, atomically where the database can."""

    @abstractmethod
    async def write(self, changes: Sequence[Change], *, epoch: int, number: int) -> bool:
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

    def __init__(self, url: DatabaseUrl) -> None: ...

    def literal(self, value: bytes) -> str: ...

    async def connect(self) -> Session: ...


_DRIVERS = {
    "postgresql": ("asyncpg", "mantou.store.postgres", "PostgresDriver"),
    "mysql": ("asyncmy", "mantou.store.mysql", "MysqlDriver"),
}


def driver_for(url: DatabaseUrl) -> Driver:
    package, module, name = _DRIVERS[url.kind]
    try:
        import_module(package)
    except ImportError as error:
        raise StoreError(
            f"A {url.kind} store needs the {package} driver. Install Mantou with its "
            f'"{url.kind}" extra, or run: pip install {package}'
        ) from error
    driver: Driver = getattr(import_module(module), name)(url)
    return driver
