"""Take turns at the store: commits, reads and clean-up run one at a time.

Each result is handled before the next call begins, so a page that was read is never out of date
when it arrives. State that nobody waits for is written behind, with a later batch.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Final, Protocol, TypeVar

from mantou.core.model.clock import Clock, Timer
from mantou.core.model.errors import StoreDamaged, StoreError, StoreLost
from mantou.core.model.faults import Faults
from mantou.core.persistence.memory import Memory
from mantou.core.persistence.storage import Batch, CounterRecord, Store

logger = logging.getLogger("mantou.store")
T = TypeVar("T")

SEQUENCE_COUNTER: Final = 1
SEQUENCE_BLOCK: Final = 1 << 32
RETRY_MS: Final = 500
_ACK_DELAY_MS: Final = 20
# From this age they go with any batch, which spares them a sync of their own.
_ACK_RIDE_MS: Final = 12
_READS_BETWEEN_COMMITS: Final = 4
_FEW_SENDS_BYTES: Final = 64 * 1024
_MAX_READ_REST_MS: Final = 20
# While there are commits, clean-up rests this many times as long as it has worked.
_TIDY_REST_FACTOR: Final = 4
_MAX_TIDY_REST_MS: Final = 2_000  # A step seems long after the disk hung or the machine slept.


class Saveable(Protocol):
    """State that is stored as it stands when a batch is cut. A failed save is tried again."""

    def save(self, batch: Batch) -> None: ...

    def saved(self, committed: bool) -> None: ...


class StoreLoop:
    """All of `GroupCommit` that knows nothing of messages, so that a log can use it."""

    def __init__(self, store: Store, clock: Clock, memory: Memory, faults: Faults) -> None:
        self.store = store
        self.clock = clock
        self.memory = memory
        self.faults = faults
        self.sequence = 0
        self.count = 0  # of synced commits
        self.is_draining = False  # the present batch must add no message to the disk
        self._armed_ms = 0
        self._reserved = 0
        self._next: dict[Saveable, None] = {}
        self._soon: dict[Saveable, None] = {}
        self._jobs: deque[Callable[[], Awaitable[None]]] = deque()
        self._urgent = False
        self._soon_is_due = False
        self._untidy = True
        self._tidy_is_resting = self._reads_are_resting = False
        self._commits_when_tidied = 0
        self._failing = False
        self._timer: Timer | None = None
        self._idle: asyncio.Future[None] | None = None
        self._lost: StoreLost | None = None

    def next_id(self) -> int:
        """A number that was never used before, for a message or a record."""
        self.sequence += 1
        return self.sequence

    def reserve_sequence(self) -> None:
        """Stay far enough ahead that numbering never waits for the store."""
        if self._reserved - self.sequence < SEQUENCE_BLOCK // 2:
            self._reserved = self.sequence + SEQUENCE_BLOCK
            self.save_now(self)

    def save(self, batch: Batch) -> None:
        record = CounterRecord(SEQUENCE_COUNTER, self._reserved)
        batch.records[CounterRecord, SEQUENCE_COUNTER] = record

    def saved(self, committed: bool) -> None:
        pass

    def save_now(self, item: Saveable) -> None:
        self._next[item] = None
        if self._failing:
            self._arm()
        else:
            self._urgent = True
            self._wake()

    def save_next(self, item: Saveable) -> None:
        """Store it soon, and no later than any message that is staged from now on."""
        self._next[item] = None
        self._arm()

    def save_soon(self, item: Saveable) -> None:
        """Store it within some milliseconds, so that many acknowledgements share one write."""
        self._soon[item] = None
        if self._timer is None:
            self._arm()

    def tidy(self) -> None:
        """Let the store clean up, between commits, until it has nothing more to do."""
        if not self._tidy_is_resting:
            self._untidy = True
            self._wake()

    def schedule(self, job: Callable[[], Awaitable[None]]) -> None:
        """Run a job that reads the store, between two commits."""
        self._jobs.append(job)
        self._wake()

    async def call(self, read: Callable[[], Awaitable[T]]) -> T:
        """Return what `read` finds. The caller resumes before anything else is committed."""
        result: asyncio.Future[T] = asyncio.get_running_loop().create_future()

        async def job() -> None:
            try:
                found = await read()
            except Exception as error:
                if not result.done():
                    result.set_exception(error)
                if isinstance(error, StoreDamaged):
                    raise
            else:
                if not result.done():
                    result.set_result(found)

        if self._lost is not None:
            raise self._lost
        self.schedule(job)
        return await result

    async def last_shown_seq(self) -> int:
        """The sequence that parts the messages in the logs from all that are yet to come."""
        await self.call(partial(asyncio.sleep, 0))  # A batch is numbered before it is shown.
        return self.sequence

    async def run(self) -> None:
        """Serve until cancelled. Raises StoreLost if the store passes to another broker."""
        loop = asyncio.get_running_loop()
        try:
            while True:
                if self._urgent:
                    await self._commit()
                    if not (self._urgent or self._has_other_work):
                        continue
                    await asyncio.sleep(0)
                elif not self._has_other_work:
                    self._idle = loop.create_future()
                    await self._idle
                    continue
                if self._jobs and not self._reads_are_resting:
                    await self._read()
                if self._untidy:
                    await self._tidy()
                    await asyncio.sleep(0)
        except StoreLost as error:
            self._lost = error
            if isinstance(error, StoreDamaged):
                self.faults.damage = error
            raise
        finally:
            self._idle = None
            self._lost = self._lost or StoreLost("The broker has stopped.")
            if self._timer is not None:
                self._timer.cancel()

    async def _commit(self) -> None:
        raise NotImplementedError

    def _add_written_behind(self, items: dict[Saveable, None], flush: bool) -> None:
        """Give a batch the saves that are due, or all of them."""
        flush, self._soon_is_due = flush or self._soon_is_due, False
        timer = self._timer
        if (
            timer is not None
            and not self._failing
            and self.clock.now_ms() - self._armed_ms > _ACK_RIDE_MS
        ):
            timer.cancel()
            self._timer, flush = None, True
        if flush:
            items.update(self._soon)
            self._soon = {}

    @property
    def _has_other_work(self) -> bool:
        return self._untidy or (len(self._jobs) > 0 and not self._reads_are_resting)

    def _wake(self) -> None:
        idle = self._idle
        if idle is not None:
            self._idle = None
            if not idle.done():
                idle.set_result(None)

    def _arm(self) -> None:
        if self._timer is None and self._lost is None:
            delay_ms = RETRY_MS if self._failing else _ACK_DELAY_MS
            self._timer = self.clock.call_later(delay_ms, self._on_timer)
            self._armed_ms = self.clock.now_ms()

    def _on_timer(self) -> None:
        self._timer = None
        self._soon_is_due = self._urgent = True
        self._wake()

    async def _read(self) -> None:
        """Reads that held up producers who send one by one then rest as long, to let them by."""
        started_ms = self.clock.monotonic_ms()
        for _ in range(min(len(self._jobs), _READS_BETWEEN_COMMITS)):
            with self.faults.contained("Reading the store"):
                await self._jobs.popleft()()
            if self.faults.damage is not None:
                raise self.faults.damage
            await asyncio.sleep(0)
        taken_ms = self.clock.monotonic_ms() - started_ms
        if taken_ms > 1 and 0 < self.memory.staged_bytes < _FEW_SENDS_BYTES:
            self._reads_are_resting = True
            self.clock.call_later(min(taken_ms, _MAX_READ_REST_MS), self._resume_reading)

    def _resume_reading(self) -> None:
        self._reads_are_resting = False
        self._wake()

    async def _tidy(self) -> None:
        started_ms = self.clock.monotonic_ms()
        try:
            self._untidy = await self.store.tidy()
        except StoreLost:
            raise
        except StoreError as error:
            self._untidy = False
            logger.warning("Clean-up of the store failed, and will be tried again: %s", error)
        rest_ms = _TIDY_REST_FACTOR * (self.clock.monotonic_ms() - started_ms)
        if self._untidy and rest_ms and self.count != self._commits_when_tidied:
            self._untidy, self._tidy_is_resting = False, True
            self.clock.call_later(min(rest_ms, _MAX_TIDY_REST_MS), self._resume_tidying)
        self._commits_when_tidied = self.count

    def _resume_tidying(self) -> None:
        self._tidy_is_resting = False
        self.tidy()
