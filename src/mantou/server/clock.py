"""Real time."""

import asyncio
import time
from collections.abc import Callable
from typing import Final

from mantou.core.model.clock import Timer

# Event loops refuse or wrap far larger delays, and no process lives to see this one end.
_LONGEST_DELAY_MS: Final = 100 * 365 * 86_400_000


class LoopClock:
    def now_ms(self) -> int:
        return time.time_ns() // 1_000_000

    def monotonic_ms(self) -> int:
        return time.monotonic_ns() // 1_000_000

    def call_later(self, delay_ms: int, callback: Callable[[], None]) -> Timer:
        delay_s = min(delay_ms, _LONGEST_DELAY_MS) / 1000
        return asyncio.get_running_loop().call_later(delay_s, callback)


def new_event_loop() -> asyncio.AbstractEventLoop:
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop()
    return uvloop.new_event_loop()
