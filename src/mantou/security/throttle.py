"""Slow down guessing, without giving anyone a way to lock another out.

Failures are counted for each pair of remote host and user name. After one, the pair's next attempt
is not even judged until a delay has passed, so neither guessing in parallel nor hanging up early
gets an answer sooner. Other hosts, and other users on the same host, are not delayed.
"""

import asyncio
import time
from collections import Counter, OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextlib import asynccontextmanager
from typing import TypeVar

from mantou.core.model.errors import AccessDenied

FIRST_DELAY_S = 0.1
MAX_DELAY_S = 3.0
FORGET_AFTER_S = 900.0
MAX_REMEMBERED = 10_000
MAX_WAITING_AFTER_FAILURE = 16
MAX_WAITING_PER_HOST = 5_000

T = TypeVar("T")


class KeyedLock:
    """A lock for each key, kept only while someone holds it or waits for it."""

    def __init__(self) -> None:
        self._locks: dict[Hashable, asyncio.Lock] = {}
        self.waiting: Counter[Hashable] = Counter()

    @asynccontextmanager
    async def take(self, key: Hashable) -> AsyncIterator[None]:
        lock = self._locks.setdefault(key, asyncio.Lock())
        self.waiting[key] += 1
        try:
            async with lock:
                yield
        finally:
            self.waiting[key] -= 1
            if not self.waiting[key]:
                del self.waiting[key], self._locks[key]


class Throttle:
    def __init__(
        self,
        now: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], Awaitable[None]] = asyncio.sleep,
    ) -> None:
        self._now = now
        self._sleep = sleep
        self._turns = KeyedLock()
        self._attempts: Counter[str] = Counter()
        # The last delay, and when it ends. The pair that failed longest ago comes first.
        self._failures: OrderedDict[Hashable, tuple[float, float]] = OrderedDict()

    @property
    def remembered(self) -> int:
        return len(self._failures)

    async def attempt(
        self, peer: str, name: str, judge: Callable[[], Awaitable[T | None]]
    ) -> T | None:
        """Return what `judge` says, once it is this pair's turn. None is a failure."""
        key = (peer, hash(name))  # a name may be long, and may be a mistyped password
        if self._attempts[peer] >= MAX_WAITING_PER_HOST or (
            key in self._failures and self._turns.waiting[key] >= MAX_WAITING_AFTER_FAILURE
        ):
            raise AccessDenied("Too many logins from this host are waiting. Try again shortly.")
        self._attempts[peer] += 1
        try:
            async with self._turns.take(key):
                await self._wait_out(key)
                verdict = await judge()
                if verdict is not None:
                    self._failures.pop(key, None)
                    return verdict
                self._record_failure(key)
            await self._wait_out(key)
            return None
        finally:
            self._attempts[peer] -= 1
            if not self._attempts[peer]:
                del self._attempts[peer]

    async def _wait_out(self, key: Hashable) -> None:
        if key in self._failures and (left_s := self._failures[key][1] - self._now()) > 0:
            await self._sleep(left_s)

    def _record_failure(self, key: Hashable) -> None:
        now = self._now()
        last_s, ended = self._failures.pop(key, (0.0, now))
        if now - ended > FORGET_AFTER_S:
            last_s = 0.0
        delay_s = min(max(FIRST_DELAY_S, 2 * last_s), MAX_DELAY_S)
        self._failures[key] = (delay_s, now + delay_s)
        if len(self._failures) > MAX_REMEMBERED:
            self._failures.popitem(last=False)
