"""Connections that have outlasted `login_timeout` without a login, as a Java connection may.

They hold their places only until another connection needs one.
"""

from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)


class UnusedConnections(Generic[T]):
    def __init__(self) -> None:
        self._by_host: dict[str, dict[T, None]] = {}

    def add(self, host: str, connection: T) -> None:
        self._by_host.setdefault(host, {})[connection] = None

    def discard(self, host: str, connection: T) -> None:
        if connection in (connections := self._by_host.get(host, {})):
            del connections[connection]
            if not connections:
                del self._by_host[host]

    def first_to_go(self) -> T | None:
        """The oldest of the host that has the most, so that a stranger displaces its own."""
        return next(iter(max(self._by_host.values(), key=len, default={})), None)
