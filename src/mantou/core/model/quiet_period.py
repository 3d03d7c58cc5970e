"""Keep a warning about a lasting condition from flooding the log."""

from typing import Final

from mantou.core.model.clock import Clock

_QUIET_MS: Final = 30_000


class QuietPeriod:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._until_ms = 0

    def try_start(self) -> bool:
        """False while one lasts. Otherwise the next begins, and the caller may log."""
        now_ms = self._clock.monotonic_ms()
        if now_ms < self._until_ms:
            return False
        self._until_ms = now_ms + _QUIET_MS
        return True
