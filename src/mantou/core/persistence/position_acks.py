"""A durable subscription's acknowledgement state: a position, and what is unfinished below it.

Invariant: every message up to the position is finished, or in `unfinished`, which is in order.
"""

from mantou.core.model.message import Exposure
from mantou.core.model.sizes import Sizes
from mantou.core.persistence.ack_state import AckState
from mantou.core.persistence.log import LogOwner, MessageRef
from mantou.core.persistence.ordinals import Ordinals
from mantou.core.persistence.reader import Cursor, Reader
from mantou.core.persistence.states import State
from mantou.core.persistence.store_loop import Saveable
from mantou.core.persistence.unfinished import StoredPosition


class Tally:
    """The messages up to a position that a subscription has yet to finish."""

    __slots__ = ("count", "ordinals", "through", "volume")

    def __init__(self, through: MessageRef, count: int, volume: int) -> None:
        self.through = through
        self.count = count
        self.volume = volume
        self.ordinals: Ordinals | None = None  # which they are

    def remove(self, ref: MessageRef) -> None:
        if ref.seq <= self.through.seq:
            self.count -= 1
            self.volume -= ref.size
            if self.ordinals is not None:
                self.ordinals.discard(ref.ordinal)


class PositionAckState(AckState):
    def __init__(self, record_id: int, owner: LogOwner, start: MessageRef, sizes: Sizes) -> None:
        super().__init__(record_id, owner, start.log, sizes)
        self.start = start  # the position or, while a cursor is open, where that began
        self.unfinished: dict[int, MessageRef] = {}
        self.returned: dict[int, None] = {}  # those of them that are READY
        self.tally: Tally | None = None
        self.may_skip = True  # what comes next may be for others
        self._states: dict[int, State] = {}  # of the unfinished that are not IN_FLIGHT
        self._cursor: Cursor | None = None
        self._leaving: dict[int, None] = {}  # finished if, and only if, the next batch commits
        # Beyond this nothing is finished or counted, so the stored position can simply stop short.
        self._listed_through = 0
        self._unlisted: list[MessageRef] = []  # taken since, in order; some may be finished

    def restore(self, stored: StoredPosition) -> list[MessageRef]:
        record, refs = stored.record, super().restore(stored)
        self.id = record.id
        if record.seq > self.log.floor_seq:
            self.start = MessageRef(self.log, record.seq, record.ordinal, record.volume)
        for ref in refs:
            self.unfinished[ref.seq] = ref
            self._set(ref.seq, State.READY)
        return refs

    def state(self, ref: MessageRef) -> State:
        # After a rewind the same message has a new reference, which an old holder must not touch.
        return self._state_at(ref.seq) if self.unfinished.get(ref.seq) is ref else State.GONE

    def is_ready(self, ref: MessageRef) -> bool:
        return self.is_returned(ref.seq) or ref.seq > self.position().seq

    def is_superseded(self, ref: MessageRef) -> bool:
        return self.unfinished.get(ref.seq, ref) is not ref

    def is_in_flight(self, seq: int) -> bool:
        """Whether a consumer, a transaction or a move has it."""
        return seq in self.unfinished and self._state_at(seq) not in (State.READY, State.RESERVED)

    def is_returned(self, seq: int) -> bool:
        """Whether it is READY, though the position has passed it."""
        return seq in self.returned

    def has_moving(self) -> bool:
        return State.MOVING in self._states.values()

    def take(self, ref: MessageRef, state: State) -> None:
        if ref.seq not in self.unfinished:
            self.take_new(ref)
        else:
            self._check(self._state_at(ref.seq), state)
            if state is not State.MOVING:
                self.unfinished[ref.seq] = ref
        self._set(ref.seq, state)

    def take_new(self, ref: MessageRef) -> None:
        self.unfinished[ref.seq] = ref
        if self.log.durable:
            self._unlisted.append(ref)

    def change(self, ref: MessageRef, state: State) -> bool:
        before = self.state(ref)
        if before is State.GONE or before is State.READY:
            return False
        self._check(before, state)
        self._set(ref.seq, state)
        return True

    def finish(self, refs: list[MessageRef]) -> int:
        count = 0
        for ref in refs:
            if self.unfinished.get(ref.seq) is ref:
                self._finish(ref.seq)
                count += 1
        self.touch()
        return count

    def finish_at(self, seq: int) -> None:
        """Finish an unfinished message, whoever holds it."""
        self._finish(seq)
        self.touch()

    def pin(self, ref: MessageRef) -> bool:
        """Have the store list this message by name, if it is still unfinished."""
        if self.unfinished.get(ref.seq) is not ref:
            return False
        self._listed_through = max(self._listed_through, ref.seq)
        return True

    def stage_removal(self, ref: MessageRef) -> list[Saveable]:
        if not (self.pin(ref) and self.log.durable):
            return []
        self._leaving[ref.seq] = None
        return [self]

    def reclaim(self, ref: MessageRef) -> MessageRef | None:
        if not self.is_returned(ref.seq):
            return None
        self._set(ref.seq, State.IN_FLIGHT)
        return self.unfinished[ref.seq]

    def count_delivery(self, ref: MessageRef, exposure: Exposure, survived_ms: int | None) -> None:
        self.pin(ref)
        super().count_delivery(ref, exposure, survived_ms)

    def follow(self, reader: Reader) -> None:
        revisit = [self.unfinished[seq] for seq in sorted(self.returned)]
        self._cursor = reader.follow(self.start, revisit)

    def reread(self, reader: Reader, earliest: MessageRef) -> None:
        self.unfollow()
        reader.unfollow(self.log)
        self.follow(reader)

    def unfollow(self) -> None:
        position, begun = self.position(), self.start
        listed_through = max(self._listed_through, begun.seq)
        # Messages that were only prefetched become unread again.
        while self.unfinished:
            seq = next(reversed(self.unfinished))
            if seq <= listed_through or not self.is_returned(seq):
                break
            self._set(seq, State.IN_FLIGHT)
            # A plain `pop` would leave a hole, which each later turn had to pass.
            position = self.unfinished.popitem()[1].before()
            if self._unlisted and self._unlisted[-1].seq == seq:
                self._unlisted.pop()
        self._cursor, self.may_skip = None, True
        self.start = position
        self.log.note_progress()
        if position.ordinal != begun.ordinal:
            self.touch()

    def is_plain_from(self, ref: MessageRef) -> bool:
        return not self.returned and ref.ordinal > self.doubtful_through

    def recount(self) -> None:
        """Messages have gone from the log in a way that the tally cannot follow."""
        self.tally, self.may_skip = None, True

    def position(self) -> MessageRef:
        ref = self.start
        if self._cursor is not None:
            ahead = self._cursor.next_position()
            if ahead.seq > ref.seq:
                ref = ahead
        return ref if ref.seq >= self.log.floor_seq else self.log.floor()

    def floor(self) -> MessageRef:
        """The position up to which the log is no longer needed."""
        for ref in self.unfinished.values():
            return ref.before()
        return self.position()

    def is_pending(self, seq: int) -> bool:
        return seq in self.unfinished or seq > self.position().seq

    def pending(self) -> tuple[int, int]:
        """Messages and bytes not yet acknowledged. Beyond `counted_seq`, all are taken to be."""
        tally, tail = self._tally(), self.log.tail
        return (
            tally.count + tail.ordinal - tally.through.ordinal,
            tally.volume + tail.volume - tally.through.volume,
        )

    def counted_seq(self) -> int:
        return self.counted_position().seq

    def counted_position(self) -> MessageRef:
        position, tally = self.position(), self.tally
        return tally.through if tally is not None and tally.through.seq > position.seq else position

    def count(
        self, wanted: list[MessageRef], after_seq: int, reached: MessageRef, *, itemise: bool
    ) -> None:
        """Take in what is for this subscription in a stretch of the log."""
        if (
            self.may_skip
            and self._cursor is None
            and after_seq <= self.position().seq < reached.seq
        ):
            position = self.position()
            first = next((ref for ref in wanted if ref.seq > position.seq), None)
            self.start = reached if first is None else first.before()
            self.may_skip = first is None
            # A restart finds the floor there or counts again, so this need not be stored.
            self.log.note_progress()
        if after_seq <= self.counted_seq() < reached.seq:
            tally = self._tally()
            if tally is not self.tally and itemise:
                tally.ordinals = self._unfinished_ordinals()
            new = [ref for ref in wanted if ref.seq > tally.through.seq]
            tally.through = reached
            tally.count += len(new)
            tally.volume += sum(ref.size for ref in new)
            if tally.ordinals is not None:
                tally.ordinals.extend(ref.ordinal for ref in new)
            self.tally = tally

    def pending_ordinals(self) -> tuple[Ordinals | None, int]:
        """Which messages `pending` counts: these, if known, and all that follow this ordinal."""
        position = self.position()
        if self.tally is not None and self.tally.through.seq > position.seq:
            return self.tally.ordinals, self.tally.through.ordinal
        return self._unfinished_ordinals(), position.ordinal

    def touch(self) -> None:
        self.log.note_progress()
        super().touch()

    def move(self, position: MessageRef) -> None:
        """Forget what is unfinished, and read on from here. No cursor may be open."""
        self.start = position
        self._listed_through = self.doubtful_through = 0
        self.unfinished, self.returned, self._states, self._unlisted = {}, {}, {}, []
        if self._listed is not None:
            self._listed.clear()
        for seq in list(self.deliveries):
            self.forget(seq)
        self.recount()
        self.touch()

    def saved(self, committed: bool) -> None:
        for seq in () if committed else self._leaving:
            self._put(seq)
        self._leaving.clear()
        super().saved(committed)

    def _state_at(self, seq: int) -> State:
        """Of a message that is unfinished."""
        return self._states.get(seq, State.IN_FLIGHT)

    def _set(self, seq: int, state: State) -> None:
        if self._states.pop(seq, None) is State.READY:
            del self.returned[seq]
        if state is not State.IN_FLIGHT:
            self._states[seq] = state
            if state is State.READY:
                self.returned[seq] = None

    def _finish(self, seq: int) -> None:
        ref = self.unfinished.pop(seq)
        if self._states:
            self._set(seq, State.IN_FLIGHT)
        if seq > self._listed_through:
            self._listed_through = seq
        if self.deliveries or self._listed is not None:
            self.forget(seq)
        if self.tally is not None:
            self.tally.remove(ref)

    def _unfinished_ordinals(self) -> Ordinals:
        ordinals = Ordinals()
        ordinals.extend(sorted(ref.ordinal for ref in self.unfinished.values()))
        return ordinals

    def _tally(self) -> Tally:
        position = self.position()
        if self.tally is not None and self.tally.through.seq > position.seq:
            return self.tally
        unfinished = self.unfinished
        return Tally(position, len(unfinished), sum(ref.size for ref in unfinished.values()))

    def _cut(self) -> MessageRef:
        listed_through, unlisted = max(self._listed_through, self.start.seq), self._unlisted
        count = 0
        while count < len(unlisted) and unlisted[count].seq <= listed_through:
            if self.unfinished:
                self._put(unlisted[count].seq)
            count += 1
        del unlisted[:count]
        if self._listed is not None:
            for seq in self._leaving:
                self._listed.discard(seq)
        return unlisted[0].before() if unlisted else self.position()

    def _put(self, seq: int) -> None:
        if (ref := self.unfinished.get(seq)) is not None:
            self._list().put(ref, self.deliveries.get(seq, 0))
