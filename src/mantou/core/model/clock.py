"""Time, as the core sees it. Tests pass in a clock that they move by hand."""

from collections.abc import Callable
from typing import Protocol


class Timer(Protocol):
    def cancel(self) -> None: ...


class Clock(Protocol):
    def now_ms(self) -> int:
        """Wall time, for timestamps, expiry and schedules. It may jump."""

    def monotonic_ms(self) -> int:
        """Time that never jumps, for heartbeats and timeouts."""

    def call_later(self, delay_ms: int, callback: Callable[[], None]) -> Timer: ...
