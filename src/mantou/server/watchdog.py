"""One connection's heartbeats and time limits.

It counts its own ticks and never reads a clock. So traffic costs it nothing, and neither a jump
of the wall clock nor a pause of the broker itself is held against the peer.

While the broker does not read, heartbeats gather in the socket's buffer, and are counted there.
"""

from typing import Protocol

from mantou.core.model.clock import Clock, Timer
from mantou.core.model.errors import BrokerError, LimitExceeded, PeerSilent
from mantou.core.model.settings import KB, MB, Limits
from mantou.server.buffers import Buffered

_TICKS_PER_LIMIT = 4
_SHORTEST_TICK_MS = 10
# With this much unread, the peer may have no room for a heartbeat.
_CROWDED_BYTES = 16 * KB


class Watched(Protocol):
    received_bytes: int
    has_written: bool

    @property
    def is_reading(self) -> bool: ...

    @property
    def keeps_us_waiting(self) -> bool:
        """Whether we will not read until the peer has."""

    @property
    def partial_bytes(self) -> int: ...

    def buffered(self) -> Buffered | None: ...

    def lies_unused(self) -> None:
        """It was allowed a late login, and is late now."""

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
        self._may_log_in_late = False
        self._login_ms = 0
        self._read_timeout_ms = 0
        self._grace_ms = 0
        self._silent_ms = 0
        self._arrived_bytes = 0
        self._unsent_bytes = 0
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

    def allow_late_login(self) -> None:
        self._may_log_in_late = True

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
        self._beat_if_due()
        if fault := self._check_silence():
            self._watched.drop(PeerSilent(fault))
        elif fault := self._check_login() or self._check_frame():
            self._watched.drop(LimitExceeded(fault))
        else:
            self._arm()

    def _beat_if_due(self) -> None:
        self._unwritten_ms = 0 if self._watched.has_written else self._unwritten_ms + self._tick_ms
        self._watched.has_written = False
        # The last write may be a tick older than we know, and one more tick is left as a margin.
        if 0 < self._write_interval_ms <= self._unwritten_ms + 2 * self._tick_ms:
            self._watched.reply(self._beat)

    def _check_login(self) -> str | None:
        watched, timeout_ms = self._watched, self._limits.login_timeout_ms
        if not self._awaits_login or not (watched.is_reading or watched.keeps_us_waiting):
            return None
        self._login_ms += self._tick_ms
        if 0 < timeout_ms <= self._login_ms:
            if not (self._may_log_in_late and watched.is_reading):
                return f"It did not log in within {timeout_ms:,} ms (login_timeout)."
            watched.lies_unused()
        return None

    def _check_silence(self) -> str | None:
        if not self._read_timeout_ms:
            return None
        is_silent = self._is_silent() and self._grace_ms <= 0
        self._silent_ms = self._silent_ms + self._tick_ms if is_silent else 0
        self._grace_ms -= self._tick_ms
        if self._silent_ms < self._read_timeout_ms:
            return None
        also = ", and read nothing," if self._watched.keeps_us_waiting else ""
        return f"It sent no heartbeat{also} for {self._read_timeout_ms:,} ms."

    def _is_silent(self) -> bool:
        """Whether it has given no sign of life since the last tick, though it could have."""
        watched = self._watched
        buffered = Buffered(0, 0) if watched.is_reading else watched.buffered()
        if buffered is None:
            return False
        arrived_bytes = watched.received_bytes + buffered.unread_bytes
        has_sent = arrived_bytes != self._arrived_bytes
        has_read = buffered.unsent_bytes < self._unsent_bytes
        self._arrived_bytes, self._unsent_bytes = arrived_bytes, buffered.unsent_bytes
        if watched.keeps_us_waiting:
            return not (has_sent or has_read)
        return not has_sent and buffered.unread_bytes < _CROWDED_BYTES

    def _check_frame(self) -> str | None:
        if not self._watched.is_reading:
            return None
        limits, received = self._limits, self._watched.received_bytes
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
