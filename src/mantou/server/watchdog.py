"""One connection's heartbeats and time limits.

It counts its own ticks and never reads a clock. So traffic costs it nothing, and neither a jump
of the wall clock nor a pause of the broker itself is held against the peer.
"""

from typing import Protocol

from mantou.core.clock import Clock, Timer
from mantou.core.errors import BrokerError, LimitExceeded
from mantou.core.settings import MB, Limits

_TICKS_PER_LIMIT = 4
_SHORTEST_TICK_MS = 10


class Watched(Protocol):
    received_bytes: int
    has_written: bool

    @property
    def is_reading(self) -> bool: ...

    @property
    def partial_bytes(self) -> int: ...

    def reply(self, data: bytes) -> None: ...

    def drop(self, error: BrokerError) -> None: ...


class Watchdog:
    def __init__(self, watched: Watched, clock: Clock, limits: Limits) -> None:
        self._watched = watched
        self._clock = clock
        self._limits = limits
        self._timer: Timer | None = None
        self._tick_ms = 0
        self._awaits_login = True
        self._login_ms = 0
        self._read_timeout_ms = 0
        self._grace_ms = 0
        self._silent_ms = 0
        self._received_bytes = 0
        self._write_interval_ms = 0
        self._unwritten_ms = 0
        self._beat = b""
        self._frame_start = 0
        self._frame_mark = 0
        self._frame_ms = 0
        self._arm()

    def keep_alive(
        self, read_timeout_ms: int, write_interval_ms: int, beat: bytes, grace_ms: int
    ) -> None:
        self._grace_ms = grace_ms
        self._read_timeout_ms = read_timeout_ms
        self._write_interval_ms = write_interval_ms
        self._beat = beat
        if self._timer is not None:
            self._timer.cancel()
            self._arm()

    def excuse_login(self) -> None:
        self._awaits_login = False

    def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _arm(self) -> None:
        periods = (
            self._limits.frame_timeout_ms,
            self._limits.login_timeout_ms if self._awaits_login else 0,
            self._read_timeout_ms,
            self._write_interval_ms,
        )
        shortest_ms = min(filter(None, periods), default=60_000)
        self._tick_ms = max(shortest_ms // _TICKS_PER_LIMIT, _SHORTEST_TICK_MS)
        self._timer = self._clock.call_later(self._tick_ms, self._tick)

    def _tick(self) -> None:
        watched = self._watched
        self._beat_if_due()
        # While we do not read, the peer's silence says nothing about the peer.
        if watched.is_reading and (fault := self._find_fault()):
            watched.drop(LimitExceeded(fault))
        else:
            self._arm()

    def _beat_if_due(self) -> None:
        self._unwritten_ms = 0 if self._watched.has_written else self._unwritten_ms + self._tick_ms
        self._watched.has_written = False
        # The last write may be a tick older than we know, and one more tick is left as a margin.
        if 0 < self._write_interval_ms <= self._unwritten_ms + 2 * self._tick_ms:
            self._watched.reply(self._beat)

    def _find_fault(self) -> str | None:
        limits, received = self._limits, self._watched.received_bytes
        if self._awaits_login:
            self._login_ms += self._tick_ms
            if 0 < limits.login_timeout_ms <= self._login_ms:
                return f"It did not log in within {limits.login_timeout_ms:,} ms (login_timeout)."
        is_silent = received == self._received_bytes and self._grace_ms <= 0
        self._silent_ms = self._silent_ms + self._tick_ms if is_silent else 0
        self._grace_ms -= self._tick_ms
        self._received_bytes = received
        if 0 < self._read_timeout_ms <= self._silent_ms:
            return f"It sent no heartbeat for {self._read_timeout_ms:,} ms."
        start = received - self._watched.partial_bytes
        if start in (received, self._frame_start) and received - self._frame_mark < MB:
            self._frame_ms = self._frame_ms + self._tick_ms if start < received else 0
        else:
            self._frame_start, self._frame_mark, self._frame_ms = start, received, 0
        if 0 < limits.frame_timeout_ms <= self._frame_ms:
            return (
                f"A frame was still incomplete after {limits.frame_timeout_ms:,} ms "
                "(frame_timeout)."
            )
        return None
