"""One destination's messages of one priority and delivery mode, in sequence order.

A durable log holds no message in memory. A transient one holds its newest in `cache`, and the
rest in the spill. Keeping the two apart is what lets non-persistent messages pass a slow disk.
"""

from collections import OrderedDict
from typing import Final

from mantou.core.model.address import Address
from mantou.core.model.counters import Counters
from mantou.core.model.message import PRIVATE, EncodedMessage
from mantou.core.model.settings import Policy
from mantou.core.persistence.checksums import seal
from mantou.core.persistence.due_index import DueIndex
from mantou.core.persistence.gaps import Gaps
from mantou.core.persistence.states import State
from mantou.core.persistence.storage import Batch, LogRecord, MessageRow, NoteRecord
from mantou.core.persistence.store_loop import Saveable, StoreLoop

# What Python's objects add to a payload that is held in memory.
MESSAGE_OVERHEAD_BYTES: Final = 400
_SPILL_CHUNK_BYTES: Final = 2 * 1024 * 1024
_SPILL_RETRY_MS: Final = 500


class MessageRef:
    """Where a message lies in its log. It is all that is kept of a message in flight."""

    __slots__ = ("log", "ordinal", "seq", "size", "volume")

    def __init__(self, log: "Log", seq: int, ordinal: int, volume: int, size: int = 0) -> None:
        self.log = log
        self.seq = seq
        self.ordinal = ordinal
        self.volume = volume
        self.size = size

    def before(self) -> "MessageRef":
        """The position from which this message is read next."""
        return MessageRef(self.log, self.seq - 1, self.ordinal - 1, self.volume - self.size)


class Message(EncodedMessage):
    """A message that is bound for a log, or has its place in one."""

    __slots__ = ("log", "ref")

    log: "Log"
    ref: MessageRef


class LogOwner:
    """A destination or a durable subscription."""

    def __init__(self, owner_id: int, address: Address, policy: Policy, totals: Counters) -> None:
        self.id = owner_id
        self.address = address
        self.policy = policy
        self.totals = totals
        # Since the broker started.
        self.dispatched = 0
        self.dequeued = 0
        self.expired = 0

    def append(self, message: Message) -> None:
        """Show a message that has its place, and is stored if it has to be."""
        raise NotImplementedError

    def dispatch(self) -> None:
        """What held its deliveries up may be over."""

    def cursors_for(self, message: Message) -> "list[Follower]":
        """The readers of its log that may want a message, found without asking each."""
        return list(message.log.cursors)

    def count_dequeued(self, count: int) -> None:
        self.dequeued += count
        self.totals.dequeued += count

    def count_expired(self, count: int) -> None:
        self.expired += count
        self.totals.expired += count


class Borrower:
    """One that may have to wait in line for the memory to read a large message into."""

    def take_turn(self) -> None:
        """Read it soon, and then leave the line."""
        raise NotImplementedError


class Follower(Borrower):
    """A reader's place in a log, as far as others have to do with it."""

    def next_position(self) -> MessageRef:
        """The position up to which every message has been taken or skipped."""
        raise NotImplementedError

    def withdraw(self, seq: int) -> None:
        """Do not give a message that has expired, unless it is being revisited."""
        raise NotImplementedError

    def pass_over(self, seq: int) -> None:
        """Do not give a message that is ready, or that was to be revisited."""
        raise NotImplementedError

    def put_back(self, seq: int) -> None:
        """Let go of this ready message and of those after it, to read them again."""
        raise NotImplementedError

    def reset(self, position: MessageRef) -> None:
        """Forget what was read, and go on from here."""
        raise NotImplementedError

    def wake(self) -> None:
        """Have its reader looked at again."""
        raise NotImplementedError


class Logs:
    """What all logs share."""

    def __init__(self, commits: StoreLoop) -> None:
        self.commits = commits
        self.untrimmed: dict[Log, None] = {}  # those in which a reader may have moved on


class Log:
    __slots__ = (
        "_deleting",
        "_logs",
        "_saving",
        "_spill_target_bytes",
        "_spilled_through_seq",
        "_spilling",
        "cache",
        "cache_bytes",
        "commits",
        "cursors",
        "damaged",
        "dropped",
        "due_index",
        "durable",
        "floor_seq",
        "gaps",
        "has_due",
        "held",
        "id",
        "is_private",
        "kept",
        "leaving",
        "owner",
        "priority",
        "recorded_seq",
        "removed_count",
        "removed_volume",
        "spill_edge",
        "staged",
        "staged_bytes",
        "tail",
    )

    def __init__(
        self,
        logs: Logs,
        log_id: int,
        owner: LogOwner,
        priority: int,
        *,
        durable: bool,
        kept: bool = True,
    ) -> None:
        self._logs = logs
        self.commits = logs.commits
        self.id = log_id
        self.owner = owner
        self.priority = priority
        self.durable = durable
        self.kept = kept  # False: messages only pass through, to non-durable subscribers
        self.is_private = False  # All of it is for one subscription, whatever its selector says.
        self.dropped = False
        self.tail = MessageRef(self, 0, 0, 0)
        self.floor_seq = 0
        self.removed_count = 0
        self.removed_volume = 0
        self.recorded_seq = 0  # the tail, when this run last saved its record
        self.has_due = False
        self.gaps = Gaps()
        self.cursors: dict[Follower, None] = {}
        # What readers must skip: a queue's messages that are not READY, and any that is GONE.
        self.held: dict[int, State] = {}
        self.damaged: dict[int, MessageRef] = {}  # held, and yet to be moved to the quarantine
        self.leaving: list[MessageRef] = []  # removed if, and only if, the next batch commits
        self.staged = 0  # messages that wait for their commit
        self.staged_bytes = 0
        self.cache: OrderedDict[int, Message] = OrderedDict()
        self.cache_bytes = 0
        self.due_index: DueIndex | None = None  # of the cache
        self.spill_edge = self.tail
        self._spill_target_bytes: int | None = None
        self._spilling: MessageRef | None = None
        # The spill may have rows up to here, since a batch that fails can leave its own behind.
        self._spilled_through_seq = 0
        self._deleting: list[int] = []
        self._saving: list[int] = []

    @property
    def count(self) -> int:
        return self.tail.ordinal - self.removed_count

    @property
    def volume(self) -> int:
        return self.tail.volume - self.removed_volume

    @property
    def deleted_count(self) -> int:
        """How many of a queue's removed messages the store has been told of."""
        return self.removed_count - len(self._deleting)

    @property
    def has_gaps(self) -> bool:
        return self.gaps.through_seq > self.floor_seq

    def is_gone(self, seq: int) -> bool:
        """Whether a row that may still be on disk is deleted or hidden."""
        return self.held.get(seq) is State.GONE

    def is_taken(self, seq: int) -> bool:
        """Whether somebody holds this message of a queue."""
        return self.held.get(seq, State.GONE) is not State.GONE

    def has_lost(self, seq: int) -> bool:
        """Whether a message has gone since the store was read, which no commit has followed."""
        is_kept = self.durable or seq <= self.spill_edge.seq or seq in self.cache
        return not is_kept or seq <= self.floor_seq or self.is_gone(seq)

    def note_progress(self) -> None:
        """A reader may have moved on, so that the log can be trimmed."""
        self._logs.untrimmed[self] = None

    def floor(self) -> MessageRef:
        """The position before the oldest message, in a log that is not a queue's."""
        gaps = self.gaps
        return MessageRef(
            self, self.floor_seq, self.removed_count - gaps.count, self.removed_volume - gaps.volume
        )

    def short_of_damage(self, position: MessageRef) -> MessageRef:
        """A trim must leave what the quarantine has yet to copy."""
        for ref in self.damaged.values():
            if ref.seq <= position.seq:
                position = ref.before()
        return position

    def restore(self, record: LogRecord) -> None:
        self.tail = MessageRef(self, record.last_seq, record.last_ordinal, record.last_volume)
        self.floor_seq = record.floor_seq
        self.removed_count = record.removed_count
        self.removed_volume = record.removed_volume
        self.has_due = record.next_due_ms != 0

    def remember(self, message: Message) -> None:
        """Keep a transient message, which is already the tail."""
        self.cache[message.seq] = message
        cost = len(message.payload) + MESSAGE_OVERHEAD_BYTES
        self.cache_bytes += cost
        limit = self.owner.policy.memory_bytes
        if self.cache_bytes > limit and self._spill_target_bytes is None:
            self.spill(limit * 3 // 4)
        self.commits.memory.cached(self, cost)

    def cached_after(self, seq: int) -> list[Message]:
        newer = []
        for message in reversed(self.cache.values()):
            if message.seq <= seq:
                break
            newer.append(message)
        newer.reverse()
        return newer

    def remove(self, refs: list[MessageRef]) -> int:
        """Delete held messages from anywhere in the log. Return how many were still in it."""
        held, cache, floor_seq = self.held, self.cache, self.floor_seq
        on_disk_through = self.tail.seq if self.durable else self._spilled_through_seq
        count = volume = freed = 0
        for ref in refs:
            seq = ref.seq
            if seq <= floor_seq:  # purged while in flight
                continue
            count += 1
            volume += ref.size
            if cache and cache.pop(seq, None) is not None:
                freed += ref.size + MESSAGE_OVERHEAD_BYTES
            if seq <= on_disk_through:
                held[seq] = State.GONE
                self._deleting.append(seq)
            else:
                del held[seq]
        self.removed_count += count
        self.removed_volume += volume
        if freed:
            self._uncache(freed)
        if self._deleting:
            self.commits.save_soon(self)
        return count

    def stage_removal(self, ref: MessageRef) -> list[Saveable]:
        """Have the next batch delete a message, if that commits."""
        if not self.durable:
            return []
        self.leaving.append(ref)
        return [self]

    def hide(self, seq: int) -> None:
        if seq > self.floor_seq:
            self._withdraw(seq)
            self.gaps.hidden[seq] = None

    def cut_out(self, ref: MessageRef) -> None:
        """Delete one message from a log that is not a queue's."""
        if ref.seq <= self.floor_seq:
            return
        gaps, is_first = self.gaps, ref.ordinal == self.floor().ordinal + 1
        self._withdraw(ref.seq)
        gaps.hidden.pop(ref.seq, None)
        self.remove([ref])
        if is_first:  # The usual case: all have the same time to live.
            self.floor_seq = ref.seq
        else:
            gaps.count += 1
            gaps.volume += ref.size
        self.trim_if_empty()

    def trim_if_empty(self) -> None:
        """Nothing reads an empty log, so gaps that were left in it would count as pending."""
        if not self.count:
            self.trim(self.tail)

    def is_cut_out(self, seq: int) -> bool:
        """Whether a row that was read is deleted, though the store did not know yet."""
        return seq in self.held and seq not in self.gaps.hidden

    def try_trim(self, through: MessageRef) -> bool:
        """False if that takes `trim_rows`."""
        if self.is_among_gaps(through):
            return False
        self.trim(through)
        return True

    def is_among_gaps(self, position: MessageRef) -> bool:
        return self.gaps.count != 0 and self.floor_seq < position.seq < self.gaps.through_seq

    def trim(self, through: MessageRef) -> None:
        """Delete everything up to a position that lies beyond every gap."""
        if through.seq > self.floor_seq:
            self.gaps.count = self.gaps.volume = 0
            self._raise_floor(through)

    def trim_rows(self, through: MessageRef, rows: list[MessageRef]) -> None:
        """The same up to any position, given all the rows that there are below it."""
        if through.seq > self.floor_seq:
            floor = self.floor()
            sizes = [row.size for row in rows if floor.seq < row.seq <= through.seq]
            self.gaps.count -= through.ordinal - floor.ordinal - len(sizes)
            self.gaps.volume -= through.volume - floor.volume - sum(sizes)
            self._raise_floor(through)
            self.trim_if_empty()

    def _withdraw(self, seq: int) -> None:
        self.held[seq] = State.GONE
        self.gaps.note(seq)
        self.note_progress()
        for cursor in self.cursors:
            cursor.withdraw(seq)

    def _raise_floor(self, through: MessageRef) -> None:
        """The store removes the rows in its own time."""
        on_disk = self.durable or self._spilled_through_seq > self.floor_seq
        self.floor_seq = through.seq
        self.removed_count = through.ordinal + self.gaps.count
        self.removed_volume = through.volume + self.gaps.volume
        for seq in [seq for seq in self.gaps.hidden if seq <= through.seq]:
            del self.gaps.hidden[seq]
            self.held.pop(seq, None)
        self._evict(through.seq)
        if on_disk:
            self.commits.save_soon(self)

    def drop(self) -> None:
        self.dropped = True
        self.held.clear()
        self.trim(self.tail)
        if self.durable:
            self.commits.save_next(self)

    def spill(self, down_to_bytes: int) -> None:
        self._spill_target_bytes = down_to_bytes
        self.commits.save_now(self)

    def row(self, message: Message) -> MessageRow:
        ref, payload, encoding = message.ref, message.payload, message.encoding
        seq, ordinal, volume = ref.seq, ref.ordinal, ref.volume
        stored_ms, due_ms = message.stored_ms, message.due_ms
        total = seq + self.id + ordinal + volume + stored_ms + due_ms + encoding
        flags = seal(message.flags | PRIVATE if self.is_private else message.flags, payload, total)
        return seq, self.id, ordinal, volume, stored_ms, due_ms, flags, encoding, payload

    def save(self, batch: Batch) -> None:
        self._saving, self._deleting = self._deleting, []
        if not self.durable:
            self._save_spill(batch)
        elif self.dropped:
            batch.records[LogRecord, self.id] = None
            self._save_gaps(batch, [])
        else:
            leaving = [ref for ref in self.leaving if ref.seq > self.floor_seq]
            self.recorded_seq = self.tail.seq
            batch.deleted += self._saving
            batch.deleted += [ref.seq for ref in leaving]
            batch.records[LogRecord, self.id] = LogRecord(
                self.id,
                self.owner.id,
                self.priority,
                self.tail.seq,
                self.tail.ordinal,
                self.tail.volume,
                self.floor_seq,
                self.removed_count + len(leaving),
                self.removed_volume + sum(ref.size for ref in leaving),
                int(self.has_due),
            )
            if not self.owner.address.is_queue:
                self._save_gaps(batch, leaving)

    def saved(self, committed: bool) -> None:
        self.leaving.clear()
        self.gaps.hiding.clear()
        if committed:
            for seq in self._saving:
                self.held.pop(seq, None)
            if self._spilling is not None:
                self.spill_edge = self._spilling
                self._evict(self._spilling.seq)
        else:
            self._deleting += self._saving
        self._saving = []
        self._spilling = None
        if self._spill_target_bytes is not None:
            if self.cache_bytes <= self._spill_target_bytes:
                self._spill_target_bytes = None
            elif self.commits.is_draining:
                self.commits.clock.call_later(_SPILL_RETRY_MS, lambda: self.commits.save_now(self))
            elif committed:
                self.commits.save_now(self)

    def _save_gaps(self, batch: Batch, leaving: list[MessageRef]) -> None:
        record = self.gaps.record(self.id, [(ref.seq, ref.size) for ref in leaving])
        if self.gaps.is_stored:
            batch.records[NoteRecord, self.id] = None if self.dropped else record

    def _save_spill(self, batch: Batch) -> None:
        batch.spill_deleted += self._saving
        if self.floor_seq:
            batch.spill_floors[self.id] = self.floor_seq
        if self._spill_target_bytes is None or self.commits.is_draining:
            return
        room = min(_SPILL_CHUNK_BYTES, self.cache_bytes - self._spill_target_bytes)
        for message in self.cache.values():
            if room <= 0:
                break
            room -= len(message.payload) + MESSAGE_OVERHEAD_BYTES
            batch.spilled.append(self.row(message))
            self._spilling = message.ref
            self._spilled_through_seq = max(self._spilled_through_seq, message.seq)

    def _evict(self, through_seq: int) -> None:
        cache = self.cache
        freed = 0
        while cache and next(iter(cache)) <= through_seq:
            freed += len(cache.popitem(last=False)[1].payload) + MESSAGE_OVERHEAD_BYTES
        if freed:
            self._uncache(freed)

    def _uncache(self, freed_bytes: int) -> None:
        self.cache_bytes -= freed_bytes
        if not self.cache:
            self.due_index = None
        self.commits.memory.uncached(self, freed_bytes)
