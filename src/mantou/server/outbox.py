"""Decide when connections are written to: what is urgent first, then a few others in each turn.

The loop reads between two turns. So a producer goes on while a fan-out is under way, and
subscribers further back in the line get many messages in one write. A write costs both sides far
more than a message does, so the fewer there are in a turn, the sooner a fan-out ends.
Large messages leave in parts, by a line of their own, so that small ones never wait behind them.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from time import monotonic
from typing import Final, Protocol

_WRITES_PER_TURN: Final = 2
# One more for each such while since the last turn, so that the line moves on a busy loop too.
_EXTRA_WRITE_S: Final = 0.002
_PARTS_PER_TURN: Final = 2


class Writer(Protocol):
    def flush(self) -> None:
        """Write all that is pending, which may be nothing."""

    def write_part(self) -> None:
        """Write some more of its large messages."""


class Outbox:
    def __init__(self, may_write: Callable[[], bool]) -> None:
        self._may_write = may_write
        self._call_soon = asyncio.get_running_loop().call_soon
        self._urgent: list[Writer] = []
        self._line: OrderedDict[Writer, None] = OrderedDict()
        self._large_line: OrderedDict[Writer, None] = OrderedDict()
        self._scheduled = False
        self._scheduled_at = 0.0

    def write_now(self, writer: Writer) -> None:
        self._urgent.append(writer)
        if not self._scheduled:
            self._schedule()

    def write_in_turn(self, writer: Writer) -> None:
        self._line[writer] = None
        if not self._scheduled:
            self._schedule()

    def write_part_in_turn(self, writer: Writer) -> None:
        self._large_line[writer] = None
        if not self._scheduled:
            self._schedule()

    def _schedule(self) -> None:
        self._scheduled = True
        self._scheduled_at = monotonic()
        self._call_soon(self._turn)

    def _turn(self) -> None:
        line, large_line = self._line, self._large_line
        urgent, self._urgent = self._urgent, []
        try:
            if not self._may_write():
                # Another broker may be serving by now, and these connections are about to go.
                line.clear()
                large_line.clear()
                return
            count = _WRITES_PER_TURN + int((monotonic() - self._scheduled_at) / _EXTRA_WRITE_S)
            for writer in urgent:
                line.pop(writer, None)
                writer.flush()
            for _ in range(min(len(line), count)):
                line.popitem(last=False)[0].flush()
            for _ in range(min(len(large_line), _PARTS_PER_TURN)):
                large_line.popitem(last=False)[0].write_part()
        finally:
            self._scheduled = False
            if line or large_line or self._urgent:
                self._schedule()
