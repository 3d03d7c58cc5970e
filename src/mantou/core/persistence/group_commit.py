"""The one way to the store: stage, commit, apply.

Whatever is staged while the loop turns, or while the last commit syncs, forms the next batch. A
persistent message gets its sequence when its batch is cut, and is seen only after the commit.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from typing import Any, Final, Protocol

from mantou.core.model.clock import Clock
from mantou.core.model.errors import BrokerError, Done, StoreError, StoreLost
from mantou.core.model.faults import Faults
from mantou.core.model.sizes import Sizes
from mantou.core.persistence.log import Log, Message, MessageRef
from mantou.core.persistence.memory import Memory
from mantou.core.persistence.storage import Batch, Store
from mantou.core.persistence.store_loop import Saveable, StoreLoop

logger = logging.getLogger("mantou.store")

_NO_ROOM_NEEDED: Final = 0
_PROMISE: Final = 1
_MOVE: Final = 2
_GROWTH: Final = 3

_BYTES_A_ROW: Final = 2_000  # that could be checksummed in the time that the rest of a row takes


class Settler(Protocol):
    """What finishes messages as a part of a change."""

    def settle(self, refs: list[MessageRef]) -> None:
        """These are finished. The store learns it soon."""

    def stage_removal(self, ref: MessageRef) -> list[Saveable]:
        """Return what stores this one as finished in the next batch, and in that batch only."""


Settlement = tuple[Settler, list[MessageRef]]


class Change:
    """Sends, acknowledgements and records that are stored together or not at all."""

    __slots__ = (
        "done",
        "flush",
        "freed",
        "is_move",
        "is_promised",
        "line",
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
        self.line: object = None  # If it is refused, so are those behind it in the same line.

    @property
    def weight(self) -> int:
        """On a full disk the heaviest give way first."""
        if not self.size:
            return _NO_ROOM_NEEDED
        return _PROMISE if self.is_promised else _MOVE if self.is_move else _GROWTH


class GroupCommit(StoreLoop):
    def __init__(
        self, store: Store, clock: Clock, memory: Memory, faults: Faults, sizes: Sizes
    ) -> None:
        super().__init__(store, clock, memory, faults)
        self._turn_bytes = sizes.turn_bytes
        self.failures = 0
        self.promised_bytes = 0  # of the disk, to the commits of prepared transactions
        self.on_commit: Callable[[float], None] | None = None  # gets the duration, in seconds
        self._changes: list[Change] = []
        self._retries: list[Change] = []
        self._reported = False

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

    def publish(self, message: Message) -> None:
        """Number a transient message and show it at once."""
        self.sequence = seq = self.sequence + 1
        log = message.log
        message.stamp(seq, self.clock.now_ms())
        tail, size = log.tail, len(message.payload)
        message.ref = MessageRef(log, seq, tail.ordinal + 1, tail.volume + size, size)
        log.owner.append(message)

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
        items: dict[Saveable, None] = {}
        error = None
        try:
            await self._number(changes, batch)
            items, self._next = self._next, {}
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

    async def _number(self, changes: list[Change], batch: Batch) -> None:
        """Give each message its place and its row. Nobody sees those yet, so others may run."""
        now_ms, room_bytes = self.clock.now_ms(), self._turn_bytes
        tails: dict[Log, MessageRef] = {}
        for change in changes:
            for message in change.messages:
                if room_bytes <= 0:
                    room_bytes = self._turn_bytes
                    await asyncio.sleep(0)
                log = message.log
                self.sequence = seq = self.sequence + 1
                message.stamp(seq, now_ms)
                tail, size = tails.get(log) or log.tail, len(message.payload)
                room_bytes -= size + _BYTES_A_ROW
                tails[log] = message.ref = MessageRef(
                    log, seq, tail.ordinal + 1, tail.volume + size, size
                )
                if log.durable and not log.dropped:
                    batch.messages.append(log.row(message))
                    batch.only_moves = batch.only_moves and change.is_move
                    batch.only_promises = batch.only_promises and change.is_promised
                    if message.due_ms and not log.has_due:
                        log.has_due = True
                        self._next[log] = None

    def _cut(self, changes: list[Change], items: dict[Saveable, None], batch: Batch) -> None:
        flush = False
        for change in changes:
            flush = flush or change.flush
            if change.size and not change.messages:
                batch.only_moves = False
            if change.is_move:
                batch.freed_bytes += (
                    stored_size(change.settled) if change.freed is None else change.freed
                )
            for source, refs in change.settled:
                for ref in refs:
                    for item in source.stage_removal(ref):
                        items[item] = None
            for write in change.writes:
                write(batch)
        self._add_written_behind(items, flush)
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
        refused: list[Change] = []
        lines: set[object] = set()
        for change in changes:
            if change.weight < heaviest and change.line not in lines:
                self._retries.append(change)
                continue
            refused.append(change)
            if change.line is not None:
                lines.add(change.line)
        refused += [change for change in self._changes if change.line in lines]
        self._changes = [change for change in self._changes if change.line not in lines]
        for change in refused:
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
