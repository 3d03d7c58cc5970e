"""A queue's acknowledgement state. It is its log's only group, so a finished row is deleted.

Invariant: a message is either READY, or in its log's `held`.
"""

from collections.abc import Callable

from mantou.core.model.sizes import Sizes
from mantou.core.persistence.ack_state import AckState
from mantou.core.persistence.log import Log, LogOwner, MessageRef
from mantou.core.persistence.reader import Reader
from mantou.core.persistence.states import State
from mantou.core.persistence.store_loop import Saveable


class QueueAckState(AckState):
    def __init__(self, owner: LogOwner, log: Log, sizes: Sizes) -> None:
        super().__init__(log.id, owner, log, sizes)
        self.on_finish: list[Callable[[list[MessageRef]], None]] = []
        # Above the floor, and deleted while their holder is not done with them.
        self.purged: set[int] = set()

    def state(self, ref: MessageRef) -> State:
        if ref.seq <= self.log.floor_seq or ref.seq in self.purged:
            return State.GONE
        return self.log.held.get(ref.seq, State.READY)

    def take(self, ref: MessageRef, state: State) -> None:
        held = self.log.held
        if ref.seq in held:
            self._check(held[ref.seq], state)
        held[ref.seq] = state

    def take_new(self, ref: MessageRef) -> None:
        self.log.held[ref.seq] = State.IN_FLIGHT

    def change(self, ref: MessageRef, state: State) -> bool:
        log = self.log
        if not log.is_taken(ref.seq):
            if state is State.READY:
                self.purged.discard(ref.seq)
            return False
        self._check(log.held[ref.seq], state)
        if state is State.READY:
            del log.held[ref.seq]
        else:
            log.held[ref.seq] = state
        return True

    def finish(self, refs: list[MessageRef]) -> int:
        if self.purged:
            refs, every = [ref for ref in refs if ref.seq not in self.purged], refs
            self.purged.difference_update([ref.seq for ref in every])
        for listener in self.on_finish:
            listener(refs)
        held = self.log.held
        for ref in refs:
            if (state := held.get(ref.seq, State.IN_FLIGHT)) is not State.IN_FLIGHT:
                self._check(state, State.GONE)
        if self.deliveries and [ref for ref in refs if self.forget(ref.seq)]:
            self.touch()
        return self.log.remove(refs)  # One that was purged in flight was counted then.

    def stage_removal(self, ref: MessageRef) -> list[Saveable]:
        return [] if ref.seq in self.purged else self.log.stage_removal(ref)

    def reclaim(self, ref: MessageRef) -> MessageRef | None:
        # A count is dropped with its message, so having one shows that the message is still here.
        if ref.seq in self.log.held or ref.seq not in self.deliveries:
            return None
        self.take(ref, State.IN_FLIGHT)
        return ref

    def follow(self, reader: Reader) -> None:
        log = self.log
        reader.follow(MessageRef(log, 0, 0, 0) if log.count else log.tail)

    def reread(self, reader: Reader, earliest: MessageRef) -> None:
        reader.cursors[self.log].rewind(earliest.before())

    def purge(self, floor: MessageRef) -> int:
        """Delete every message up to a position. Return how many of them were held."""
        log, held = self.log, 0
        log.trim(floor)
        for seq in [seq for seq in log.held if seq <= floor.seq]:
            held += log.held.pop(seq) is not State.GONE
        if [seq for seq in list(self.deliveries) if seq <= floor.seq and self.forget(seq)]:
            self.touch()
        for cursor in log.cursors:
            cursor.reset(floor)
        return held

    def _cut(self) -> MessageRef:
        return MessageRef(self.log, 0, 0, 0)
