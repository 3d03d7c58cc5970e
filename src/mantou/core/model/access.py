"""Who a client is, and the one question that the core asks about it."""

from dataclasses import dataclass
from enum import Enum
from typing import Protocol

from mantou.core.model.address import Address


class Right(Enum):
    READ = "read"
    WRITE = "write"
    ADMIN = "admin"  # create and delete


@dataclass(frozen=True, slots=True)
class User:
    name: str
    groups: frozenset[str] = frozenset()


class Access(Protocol):
    """Rights on destinations. The user is None where no login is configured."""

    def allows(self, user: User | None, right: Right, address: Address) -> bool:
        """`address` is never a composite. A pattern needs the right on all that it can match."""

    def allows_some(self, user: User | None, right: Right, pattern: Address) -> bool:
        """Whether the pattern covers any name on which the user has the right."""

    def is_administrator(self, user: User | None) -> bool:
        """Whether the user may take over or delete other users' subscriptions and branches."""


class OpenAccess:
    """Everyone may do everything."""

    def allows(self, user: User | None, right: Right, address: Address) -> bool:
        return True

    def allows_some(self, user: User | None, right: Right, pattern: Address) -> bool:
        return True

    def is_administrator(self, user: User | None) -> bool:
        return True


class Authenticator(Protocol):
    @property
    def required(self) -> bool:
        """False if no login is configured, so that `authenticate` need not be called."""

    async def authenticate(self, name: str | None, password: str | None, peer: str) -> User | None:
        """Return the user, or raise AccessDenied. `peer` is the remote host, without a port."""

    def certified(self, subject: str) -> User | None:
        """The user whose name is the subject of a client's certificate, if there is one."""
