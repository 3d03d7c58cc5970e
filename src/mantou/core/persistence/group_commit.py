"""The one way to the store: stage, commit, apply.

Whatever is staged while the loop turns, or while the last commit syncs, forms the next batch. A
persistent message gets its sequence when its batch is cut, and is seen only after the commit.
Commits and reads take turns, and each result is handled before the next begins, so a page that
was read is never out of date when it arrives.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, Final, Protocol, TypeVar

from mantou.core.model.clock import Clock, Timer
from mantou.core.model.errors import BrokerError, Done, StoreDamaged, StoreError, StoreLost
from mantou.core.model.faults import Faults
from mantou.core.model.message import Exposure
from mantou.core.persistence.formats import MessageFormat
from mantou.core.persistence.log import Log, Message, MessageRef
from mantou.core.persistence.memory import Memory
from mantou.core.persistence.storage import Batch, CounterRecord, Store

logger = logging.getLogger("mantou.store")
T = TypeVar("T")

SEQUENCE_COUNTER: Final = 1
SEQUENCE_BLOCK: Final = 1 << 32
_ACK_DELAY_MS: Final = 20
# From this age they go with any batch, which spares them a sync of their own.
_ACK_RIDE_MS: Final = 12
RETRY_MS: Final = 500
_NO_ROOM_NEEDED: Final = 0
_PROMISE: Final = 1
_MOVE: Final = 2
_GROWTH: Final = 3
_READS_BETWEEN_COMMITS: Final = 4
_FEW_SENDS_BYTES: Final = 64 * 1024
_MAX_READ_REST_MS: Final = 20
# While there are commits, clean-up rests this many times as long as it has worked.
_TIDY_REST_FACTOR: Final = 4


class Saveable(Protocol):
    """State that is stored as it stands when a batch is cut. A failed save is tried again."""

    def save(self, batch: Batch) -> None: ...

    def saved(self, committed: bool) -> None: ...


class Settler(Protocol):
    """What finishes messages as a part of a change."""

    def settle(self, refs: list[MessageRef]) -> None:
        """These are finished. The store learns it soon."""

    def leave(self, ref: MessageRef) -> list[Saveable]:
        """Return what stores this one as finished in the next batch, and in that batch only."""


class Source(Settler, Protocol):
    """Where a message in flight came from: a queue, a durable subscription or a plain topic."""

    id: int

    def release(
        self, refs: list[MessageRef], exposure: Exposure, survived_ms: int | None = None
    ) -> None:
        """Take these back. With `survived_ms` their consumer died; see `isolation`."""

    def count_seen(self, refs: list[MessageRef]) -> None:
        """Count a delivery of these, which stay in flight."""

    def reclaim(self, ref: MessageRef) -> MessageRef | None:
        """Put a released message in flight again, unless it has gone elsewhere."""


Settlement = tuple[Settler, list[MessageRef]]


class Change:
    """Sends, acknowledgements and records that are stored together or not at all."""

    __slots__ = (
        "done",
        "flush",
        "freed",
        "is_move",
        "is_promised",
        "messages",
        "settled",
        "size",
        "writes",
    )

    def __init__(
        self,
        done: Done,
        messages: Sequence[Message] = (),
        settled: Sequence[Settlement] = (),
        writes: Sequence[Callable[[Batch], None]] = (),
        *,
        flush: bool = False,
        is_move: bool = False,
    ) -> None:
        self.done = done
        self.messages = messages
        self.settled = settled
        self.writes = writes
        self.flush = flush  # also store every acknowledgement so far
        self.is_move = is_move  # its messages take the place of stored ones
        self.size = 0  # of its messages, and of any that its writes store
        self.freed: int | None = None  # by a move, if that is not the size of what it settles
        self.is_promised = False  # a move for which room was found earlier, at a prepare

    @property
    def weight(self) -> int:
        """On a full disk the heaviest give way first."""
        if not self.size:
            return _NO_ROOM_NEEDED
        return _PROMISE if self.is_promised else _MOVE if self.is_move else _GROWTH


class GroupCommit:
    def __init__(
        self, store: Store, clock: Clock, format: MessageFormat, memory: Memory, faults: Faults
    ) -> None:
        self.store = store
        self.clock = clock
        self.format = format
        self.memory = memory
        self.faults = faults
        self.sequence = 0
        self.count = 0
        self.failures = 0
        self.promised_bytes = 0  # of the disk, to the commits of prepared transactions
        self.on_commit: Callable[[float], None] | None = None  # gets the duration, in seconds
        self.untrimmed: dict[Log, None] = {}  # logs in which a reader may have moved on
        self.is_draining = False  # the present batch must add no message to the disk
        self._armed_ms = 0
        self._reserved = 0
        self._changes: list[Change] = []
        self._retries: list[Change] = []
        self._next: dict[Saveable, None] = {}
        self._soon: dict[Saveable, None] = {}
        self._jobs: deque[Callable[[], Awaitable[None]]] = deque()
        self._urgent = False
        self._soon_is_due = False
        self._untidy = True
        self._tidy_is_resting = self._reads_are_resting = False
        self._commits_when_tidied = 0
        self._failing = False
        self._reported = False
        self._timer: Timer | None = None
        self._idle: asyncio.Future[None] | None = None
        self._lost: StoreLost | None = None

    @property
    def is_idle(self) -> bool:
        """Whether nothing is left but what waits for a timer."""
        return self._idle is not None or self._lost is not None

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

    def submit(self, change: Change) -> None:
        if self._lost is not None:
            change.done(self._lost)
            return
        for message in change.messages:
            size = len(message.payload)
            change.size += size
            message.log.staged += 1
            message.log.staged_bytes += size
        self.memory.staged_bytes += change.size
        self._changes.append(change)
        self._urgent = True
        self._wake()

    async def commit(self) -> None:
        """Return once everything so far is stored."""
        await until_done(self.flush)

    def flush(self, done: Done) -> None:
        """Call `done` once everything so far is stored."""
        self.submit(Change(done, flush=True))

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

    def publish(self, message: Message) -> None:
        """Number a transient message and show it at once."""
        self.sequence = seq = self.sequence + 1
        log = message.log
        message.stamp(seq, self.clock.now_ms())
        tail, size = log.tail, len(message.payload)
        message.ref = MessageRef(log, seq, tail.ordinal + 1, tail.volume + size, size)
        log.owner.append(message)

    def copy_to(self, log: Log, message: Message) -> Message:
        """Put a published message at the end of a transient log too, under a new number."""
        [copy] = self.format.restore(log, [log.row(message)])
        copy.stamp(self.next_id(), message.stored_ms)
        tail, size = log.tail, len(copy.payload)
        log.tail = copy.ref = MessageRef(log, copy.seq, tail.ordinal + 1, tail.volume + size, size)
        log.remember(copy)
        return copy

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
            self.clock.call_later(rest_ms, self._resume_tidying)
        self._commits_when_tidied = self.count

    def _resume_tidying(self) -> None:
        self._tidy_is_resting = False
        self.tidy()

    async def _commit(self) -> None:
        self.is_draining = bool(self._retries)
        if self.is_draining:
            # Kept apart from sends, so that consumers can drain a store that has no room.
            changes, self._retries = self._retries, []
            self._urgent = bool(self._changes)
        else:
            changes, self._changes = self._changes, []
            self._urgent = False
        batch = Batch(only_moves=True, only_promises=True, promised_bytes=self.promised_bytes)
        items, self._next = self._next, {}
        error = None
        try:
            self._cut(changes, items, batch)
        except Exception as fault:
            self.faults.report("Putting a batch together", fault)
            error = StoreError("The broker failed to prepare a write. Its log says more.")
            self._failing = True
        durable = batch.is_durable
        if error is None and (durable or batch.touches_spill):
            started = time.perf_counter()
            try:
                await self.store.commit(batch)
            except StoreLost:
                raise
            except StoreError as failure:
                error = failure
            self._note_outcome(error, bool(batch.spilled) or not batch.only_moves)
            if batch.spilled:
                self.memory.spill_is_refused = error is not None
            if durable and error is None:
                self.count += 1
                if self.on_commit is not None:
                    self.on_commit(time.perf_counter() - started)
        if error is None:
            self._apply(changes, items)
        else:
            self._refuse(changes, items, error, batch)
        self.memory.after_batch(error is None)

    def _cut(self, changes: list[Change], items: dict[Saveable, None], batch: Batch) -> None:
        flush, self._soon_is_due = self._soon_is_due, False
        now_ms = self.clock.now_ms()
        if self._timer is not None and not self._failing and now_ms - self._armed_ms > _ACK_RIDE_MS:
            self._timer.cancel()
            self._timer, flush = None, True
        tails: dict[Log, MessageRef] = {}
        for change in changes:
            flush = flush or change.flush
            if change.size and not change.messages:
                batch.only_moves = False
            for message in change.messages:
                log = message.log
                self.sequence = seq = self.sequence + 1
                message.stamp(seq, now_ms)
                tail, size = tails.get(log) or log.tail, len(message.payload)
                tails[log] = message.ref = MessageRef(
                    log, seq, tail.ordinal + 1, tail.volume + size, size
                )
                if log.durable and not log.dropped:
                    batch.messages.append(log.row(message))
                    batch.only_moves = batch.only_moves and change.is_move
                    batch.only_promises = batch.only_promises and change.is_promised
                    if message.due_ms and not log.has_due:
                        log.has_due = True
                        items[log] = None
            if change.is_move:
                batch.freed_bytes += (
                    stored_size(change.settled) if change.freed is None else change.freed
                )
            for source, refs in change.settled:
                for ref in refs:
                    for item in source.leave(ref):
                        items[item] = None
            for write in change.writes:
                write(batch)
        if flush:
            items.update(self._soon)
            self._soon = {}
        for item in items:
            item.save(batch)

    def _apply(self, changes: list[Change], items: dict[Saveable, None]) -> None:
        """The batch is stored, so a fault in one part must not leave the rest unapplied."""
        self._tell_saved(items, True)
        for change in changes:
            self.memory.staged_bytes -= change.size
            for settler, refs in change.settled:
                try:
                    settler.settle(refs)
                except Exception as fault:
                    self.faults.report("Finishing a message", fault)
            for message in change.messages:
                log = message.log
                log.staged -= 1
                log.staged_bytes -= message.ref.size
                try:
                    if not log.dropped:
                        log.owner.append(message)
                except Exception as fault:
                    self.faults.report("Delivering a stored message", fault)
            self._answer(change, None)

    def _refuse(
        self, changes: list[Change], items: dict[Saveable, None], error: StoreError, batch: Batch
    ) -> None:
        self._tell_saved(items, False)
        self._next.update(items)
        self._arm()
        heaviest = (
            _NO_ROOM_NEEDED if not batch.messages else _PROMISE if batch.only_promises else _MOVE
        )
        if batch.spilled or not batch.only_moves:
            heaviest = _GROWTH
        if heaviest:
            self._retries.append(Change(_ignore, flush=True))
            self._urgent = True
        for change in changes:
            if change.weight < heaviest:
                self._retries.append(change)
                continue
            self.memory.staged_bytes -= change.size
            for message in change.messages:
                message.log.staged -= 1
                message.log.staged_bytes -= len(message.payload)
            self._answer(change, error)

    def _tell_saved(self, items: dict[Saveable, None], committed: bool) -> None:
        for item in items:
            try:
                item.saved(committed)
            except Exception as fault:
                self.faults.report("Delivering after a commit", fault)

    def _answer(self, change: Change, error: BrokerError | None) -> None:
        try:
            change.done(error)
        except Exception as fault:
            self.faults.report("Answering a client", fault)

    def _note_outcome(self, error: StoreError | None, had_sends: bool) -> None:
        self._failing = error is not None
        if error is not None:
            self.failures += 1
            if not self._reported:
                self._reported = True
                logger.error("The store refused a write: %s", error)
        elif self._reported and had_sends:
            self._reported = False
            logger.info("The store accepts messages again.")


def stored_size(settled: Sequence[Settlement]) -> int:
    return sum(ref.size for _, refs in settled for ref in refs if ref.log.durable)


async def until_done(start: Callable[[Done], Any]) -> None:
    """Await an operation that reports to a `Done`."""
    result: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def done(error: BrokerError | None) -> None:
        if result.done():
            return
        if error is None:
            result.set_result(None)
        else:
            result.set_exception(error)

    start(done)
    await result


def _ignore(error: BrokerError | None) -> None:
    pass
