"""Decide when connections are written to: what is urgent first, then a few others in each turn.

The loop reads between two turns. So a producer goes on while a fan-out is under way, and
subscribers further back in the line get many messages in one write. A write costs both sides far
more than a message does, so the fewer there are in a turn, the sooner a fan-out ends.
So where a wide fan-out has fallen behind, those that got more while they waited stand aside for as
long as the burst goes on, within a limit. Other connections' deliveries pass them.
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
_WIDE_FAN_OUT: Final = 32
_LULL_S: Final = 0.002  # with no message for most of them, which ends a burst
# The longest that they stand aside, which is about what the writes cost that it saves.
_PATIENCE_EACH_S: Final = 0.0002
_MAX_PATIENCE_S: Final = 0.1


class Writer(Protocol):
    def flush(self) -> None:
        """Write all that is pending, which may be nothing."""

    def write_part(self) -> None:
        """Write some more of its large messages."""


class Outbox:
    def __init__(self, may_write: Callable[[], bool], now: Callable[[], float] = monotonic) -> None:
        self.turns = 0
        self._now = now
        self._may_write = may_write
        self._call_soon = asyncio.get_running_loop().call_soon
        self._urgent: list[Writer] = []
        self._line: OrderedDict[Writer, bool] = OrderedDict()  # and whether each may stand aside
        self._large_line: OrderedDict[Writer, None] = OrderedDict()
        self._scheduled = False
        self._scheduled_at = 0.0
        self._aside: dict[Writer, None] = {}
        self._aside_since = self._burst_at = 0.0
        self._gains = 0  # of waiting writers, since the last turn
        self._has_timer = False

    def write_now(self, writer: Writer) -> None:
        self._urgent.append(writer)
        if not self._scheduled:
            self._schedule()

    def write_in_turn(self, writer: Writer) -> None:
        self._line.setdefault(writer, True)
        if not self._scheduled:
            self._schedule()

    def note_more(self, writer: Writer) -> None:
        """It has got more since the last turn, and was waiting before that."""
        self._gains += 1
        if self._line.get(writer) and len(self._line) + len(self._aside) >= _WIDE_FAN_OUT:
            if not self._aside:
                self._aside_since = self._now()
            del self._line[writer]
            self._aside[writer] = None
        if not self._scheduled:
            self._schedule()

    def write_part_in_turn(self, writer: Writer) -> None:
        self._large_line[writer] = None
        if not self._scheduled:
            self._schedule()

    def _schedule(self) -> None:
        self._scheduled = True
        self._scheduled_at = self._now()
        self._call_soon(self._turn)

    def _turn(self) -> None:
        line, large_line = self._line, self._large_line
        urgent, self._urgent = self._urgent, []
        try:
            if not self._may_write():
                # Another broker may be serving by now, and these connections are about to go.
                line.clear()
                large_line.clear()
                self._aside.clear()
                return
            self.turns += 1
            if self._aside:
                self._line_up_unless_bursting()
            self._gains = 0
            count = _WRITES_PER_TURN + int((self._now() - self._scheduled_at) / _EXTRA_WRITE_S)
            for writer in urgent:
                line.pop(writer, False)
                self._aside.pop(writer, None)
                writer.flush()
            for _ in range(min(len(line), count)):
                line.popitem(last=False)[0].flush()
            for _ in range(min(len(large_line), _PARTS_PER_TURN)):
                large_line.popitem(last=False)[0].write_part()
        finally:
            self._scheduled = False
            if line or large_line or self._urgent or (self._aside and not self._has_timer):
                self._schedule()

    def _line_up_unless_bursting(self) -> None:
        now, count = self._now(), len(self._aside)
        if 2 * self._gains >= count:
            self._burst_at = now
        patience_s = min(count * _PATIENCE_EACH_S, _MAX_PATIENCE_S)
        until = min(self._burst_at + _LULL_S, self._aside_since + patience_s)
        if count < _WIDE_FAN_OUT or now >= until:
            self._line.update(dict.fromkeys(self._aside, False))
            self._aside.clear()
        elif not self._has_timer:
            self._has_timer = True
            asyncio.get_running_loop().call_later(_LULL_S, self._on_timer)

    def _on_timer(self) -> None:
        self._has_timer = False
        if not self._scheduled:
            self._schedule()
