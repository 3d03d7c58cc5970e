"""Whether a worker is alive: it is, unless its own code has stopped getting anywhere.

A restart cannot bring a broker back or free a client ID, so waiting for either is never a fault.
The event loop writes here, and other threads read.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum

from mantou.aio import Message

BEAT_S = 0.25


class State(Enum):
    STARTING = "starting"
    CONNECTING = "waiting for the broker"
    STANDBY = "waiting its turn"
    WORKING = "working"
    CUT_OFF = "waiting to subscribe again"
    STOPPING = "stopping"


@dataclass(slots=True, eq=False)
class Job:
    """One call of the program's own code."""

    name: str
    message: Message | None
    started: float  # by a clock that stands while the worker waits
    limit_s: float

    def __str__(self) -> str:
        return f"{self.name} on message {self.message.id!r}" if self.message else self.name


class Health:
    def __init__(self, stuck_after_s: float, clock: Callable[[], float] = time.monotonic) -> None:
        self.state = State.STARTING
        self._stuck_after_s = stuck_after_s
        self._clock = clock
        self._beat = clock()
        self._waited_s = 0.0
        self._jobs: dict[Job, None] = {}

    def beat(self, state: State) -> None:
        """The event loop calls this every BEAT_S."""
        self.state = state
        now = self._clock()
        if state in (State.CONNECTING, State.STANDBY):
            self._waited_s += now - self._beat  # A handler may be waiting to send.
        self._beat = now

    @contextmanager
    def watching(
        self, name: str, message: Message | None = None, limit_s: float | None = None
    ) -> Iterator[None]:
        job = Job(name, message, self._clock() - self._waited_s, limit_s or self._stuck_after_s)
        self._jobs[job] = None
        try:
            yield
        finally:
            del self._jobs[job]

    def running(self) -> list[Job]:
        return list(self._jobs)

    def stuck(self) -> list[Job]:
        now = self._clock() - self._waited_s
        return [job for job in self.running() if now - job.started > job.limit_s]

    def fault(self) -> str | None:
        if jobs := self.stuck():
            return f"{jobs[0]} has run for more than {jobs[0].limit_s:g} s"
        if self._clock() - self._beat > self._stuck_after_s + BEAT_S:
            return f"its event loop has been blocked for more than {self._stuck_after_s:g} s"
        return None
