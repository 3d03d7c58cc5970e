"""What the client needs of threads or of an event loop.

Under either, the client's code runs one piece at a time, and others get their turn only at an
`await`. So state that changes between two awaits needs no lock.
"""

import time
from collections.abc import Callable, Coroutine
from contextlib import AbstractContextManager
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from mantou.client.url import Endpoint

if TYPE_CHECKING:
    from ssl import SSLContext

Duration: TypeAlias = float | timedelta

# Writes that may wait for company are sent at this size at the latest.
GATHER_BYTES = 64 * 1024
_MAX_SECONDS = 100 * 365 * 86_400
_LONGEST_WAIT_S = 86_400


class Signal(Protocol):
    def notify(self) -> None:
        """Wake whoever waits now."""

    def notify_one(self) -> None: ...

    async def wait(self, timeout_s: float | None) -> None: ...


class Receiver(Protocol):
    def received(self, data: bytes) -> None: ...

    def lost(self, reason: str) -> None: ...


class Channel(Protocol):
    """A socket. It never calls its receiver from inside one of these methods."""

    def write(self, data: bytes, *, gather: bool = False) -> None:
        """Never blocks. With `gather`, more is coming and may leave in the same packet."""

    def close(self) -> None: ...

    def disown(self) -> None:
        """In a forked child: let go of the socket, and leave it working for the parent."""


class Runtime(Protocol):
    @property
    def lock(self) -> AbstractContextManager[object]:
        """Held by whoever runs the client's code."""

    @property
    def survives_fork(self) -> bool: ...

    def forked(self) -> None:
        """Called in the child."""

    def signal(self) -> Signal: ...

    async def dial(
        self, endpoint: Endpoint, tls: "SSLContext | None", timeout_s: float, receiver: Receiver
    ) -> Channel:
        """Raises OSError."""

    def spawn(self, work: Coroutine[Any, Any, None], name: str) -> Callable[[], object]:
        """Run in the background. Returns a way to cancel, which threads can only ignore."""

    async def call(self, handler: Callable[[], Any]) -> None:
        """Run the program's own code, while the client goes on."""

    def soon(self, action: Callable[[], None]) -> None:
        """Run it at a safe point. This may be called from anywhere, also by a finalizer."""

    async def let_others_run(self) -> None: ...

    def caller(self) -> object:
        """The running thread or task."""

    def is_another(self, caller: object) -> bool:
        """Whether that is a thread or task other than the running one, and has not ended."""

    def is_cancelled(self) -> bool:
        """Whether the running task itself was told to end, and not just one that it awaited."""


def seconds(duration: Duration, name: str) -> float:
    value = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not isinstance(value, int | float):
        raise TypeError(f"{name} must be seconds or a timedelta, not {duration!r}.")
    if not 0 <= value <= _MAX_SECONDS:
        raise ValueError(f"{name} must be between 0 seconds and 100 years, not {duration!r}.")
    return value


def deadline_after(timeout: Duration | None) -> float | None:
    return None if timeout is None else time.monotonic() + seconds(timeout, "timeout")


async def wait_until(signal: Signal, ready: Callable[[], object], deadline: float | None) -> bool:
    """False if the deadline came first."""
    while not ready():
        left = None if deadline is None else min(deadline - time.monotonic(), _LONGEST_WAIT_S)
        if left is not None and left <= 0:
            return False
        await signal.wait(left)
    return True
