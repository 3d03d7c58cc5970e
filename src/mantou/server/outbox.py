"""Decide when connections are written to: answers first, then deliveries, a slice for each turn.

The loop reads between two slices. So a producer goes on while a fan-out is under way, and
subscribers further back in the line get several messages in one write.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Protocol

_SLICE = 32


class Writer(Protocol):
    def flush(self) -> None:
        """Write all that is pending, which may be nothing."""


class Outbox:
    def __init__(self, may_write: Callable[[], bool]) -> None:
        self._may_write = may_write
        self._call_soon = asyncio.get_running_loop().call_soon
        self._answering: list[Writer] = []
        self._delivering: deque[Writer] = deque()
        self._scheduled = False

    def answer(self, writer: Writer) -> None:
        self._answering.append(writer)
        if not self._scheduled:
            self._schedule()

    def deliver(self, writer: Writer) -> None:
        self._delivering.append(writer)
        if not self._scheduled:
            self._schedule()

    def _schedule(self) -> None:
        self._scheduled = True
        self._call_soon(self._turn)

    def _turn(self) -> None:
        delivering = self._delivering
        answering, self._answering = self._answering, []
        try:
            if not self._may_write():
                # Another broker may be serving by now, and these connections are about to go.
                delivering.clear()
                return
            for writer in answering:
                writer.flush()
            for _ in range(min(len(delivering), _SLICE)):
                delivering.popleft().flush()
        finally:
            self._scheduled = False
            if delivering or self._answering:
                self._schedule()
