"""Let long background work share the event loop."""

import asyncio

from mantou.core.model.clock import Clock

_TURN_MS = 10


class Pacer:
    def __init__(self, clock: Clock, rest_ms: int = 0) -> None:
        self._clock = clock
        self._rest_ms = rest_ms
        self._until_ms = clock.monotonic_ms() + _TURN_MS

    @property
    def is_due(self) -> bool:
        return self._clock.monotonic_ms() >= self._until_ms

    async def rest(self) -> None:
        if self._rest_ms:
            rested = asyncio.Event()
            self._clock.call_later(self._rest_ms, rested.set)
            await rested.wait()
        else:
            await asyncio.sleep(0)
        self._until_ms = self._clock.monotonic_ms() + _TURN_MS
