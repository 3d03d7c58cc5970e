"""What one consumer group has handed out of one log, and the part of that which outlives a restart.

A queue and a durable subscription differ in this alone. The first records an acknowledgement by
deleting the row (`queue_acks.py`), the second by moving a position (`position_acks.py`).
"""

from typing import Final

from mantou.core.model.message import Exposure
from mantou.core.model.sizes import Sizes
from mantou.core.persistence.log import Log, LogOwner, MessageRef
from mantou.core.persistence.reader import Reader
from mantou.core.persistence.states import NEXT, State
from mantou.core.persistence.storage import Batch, PositionRecord
from mantou.core.persistence.store_loop import Saveable
from mantou.core.persistence.suspects import Suspects
from mantou.core.persistence.unfinished import StoredPosition, UnfinishedList

_NO_MARK: Final = 1 << 62


class AckState:
    """Each message's state and delivery count, and a mark that is stored ahead of dispatch.

    After a crash, whatever lies below the mark may have been delivered, and says that it was.
    """

    def __init__(self, record_id: int, owner: LogOwner, log: Log, sizes: Sizes) -> None:
        self.id = record_id
        self.owner = owner
        self.log = log
        self.dropped = False
        self.deliveries: dict[int, int] = {}
        self.doubtful_through = 0  # the ordinal of the mark that the last run left
        self.suspects: Suspects | None = None
        # Dispatch asks `may_dispatch` only beyond this ordinal.
        self.renew_at = 0 if log.durable else _NO_MARK
        self._sizes = sizes
        self._listed: UnfinishedList | None = None
        self._mark = self._wanted_mark = self._saving_mark = 0

    def state(self, ref: MessageRef) -> State:
        """Of a message that was once taken by this reference."""
        raise NotImplementedError

    def is_ready(self, ref: MessageRef) -> bool:
        """Of any message of the log."""
        return self.state(ref) is State.READY

    def is_superseded(self, ref: MessageRef) -> bool:
        """Whether the message has since been taken by another reference."""
        return False

    def take(self, ref: MessageRef, state: State) -> None:
        """Give a message that is READY or RESERVED to a holder."""
        raise NotImplementedError

    def take_new(self, ref: MessageRef) -> None:
        """The usual case, made short: one that is READY, and was not given back, goes in flight."""
        raise NotImplementedError

    def change(self, ref: MessageRef, state: State) -> bool:
        """Change the state of a message that is held, to any but GONE. False if it is not held."""
        raise NotImplementedError

    def finish(self, refs: list[MessageRef]) -> int:
        """These are GONE, as the store learns soon. Return how many were not before."""
        raise NotImplementedError

    def stage_removal(self, ref: MessageRef) -> list[Saveable]:
        """Return what stores this one as GONE in the next batch, and in that batch only."""
        raise NotImplementedError

    def reclaim(self, ref: MessageRef) -> MessageRef | None:
        """Put a message that was given back in flight again, unless it has gone elsewhere."""
        raise NotImplementedError

    def follow(self, reader: Reader) -> None:
        """Have a reader give all that is READY."""
        raise NotImplementedError

    def reread(self, reader: Reader, earliest: MessageRef) -> None:
        """Messages that the reader has passed are READY again."""
        raise NotImplementedError

    def unfollow(self) -> None:
        """Call it before a reader's cursor closes."""

    def is_plain_from(self, ref: MessageRef) -> bool:
        """Whether all that a reader gives from here on is a first delivery."""
        return not self.deliveries and ref.ordinal > self.doubtful_through

    def restore(self, stored: StoredPosition) -> list[MessageRef]:
        """Return the messages that it lists."""
        record = stored.record
        self.doubtful_through = min(record.dispatch_mark, self.log.tail.ordinal)
        if record.dispatch_mark > self.doubtful_through:  # or it would cover what is yet to come
            self.log.commits.save_next(self)
        entries = self._list().restore(record, stored.parts) if record.unfinished else []
        self.deliveries = {ref.seq: deliveries for ref, deliveries in entries if deliveries}
        return [ref for ref, _ in entries]

    def redeliveries(self, ref: MessageRef) -> int:
        return self.deliveries.get(ref.seq) or int(ref.ordinal <= self.doubtful_through)

    def count_delivery(self, ref: MessageRef, exposure: Exposure, survived_ms: int | None) -> None:
        before = self.redeliveries(ref)
        self.deliveries[ref.seq] = before + 1 if exposure is Exposure.SEEN else max(before, 1)
        if self.log.durable:
            self._list().put(ref, self.deliveries[ref.seq])
        if before and survived_ms is not None:
            self.suspects = self.suspects or Suspects()
            self.suspects.add(ref.seq, survived_ms)
        self.touch()

    def forget(self, seq: int) -> bool:
        """The message is finished. Return whether it had a count."""
        if self.suspects is not None:
            self.suspects.forget(seq)
        if self._listed is not None:
            self._listed.discard(seq)
        return self.deliveries.pop(seq, None) is not None

    def is_mark_asked_for(self, ordinal: int) -> bool:
        return ordinal <= self._wanted_mark

    def may_dispatch(self, ordinal: int) -> bool:
        """If not, the owner's `dispatch` is called once the mark has moved."""
        if ordinal > self._wanted_mark - self._sizes.mark_headroom // 2:
            self._wanted_mark = ordinal + self._sizes.mark_headroom
            self.log.commits.save_now(self)
        return ordinal <= self._mark

    def drop_mark(self) -> None:
        """Nothing is in flight any more, so the counts are exact and the mark can go."""
        if self._wanted_mark:
            self._mark = self._wanted_mark = self._saving_mark = self.renew_at = 0
            self.touch()

    def touch(self) -> None:
        if self.log.durable:
            self.log.commits.save_soon(self)

    def drop(self) -> None:
        self.dropped = True
        if self.log.durable:
            self.log.commits.save_next(self)

    def save(self, batch: Batch) -> None:
        if self.dropped:
            batch.records[PositionRecord, self.id] = None
            if self._listed is not None:
                self._listed.clear()
                self._listed.save(batch, self.owner.id)
            return
        self._saving_mark = self._wanted_mark
        ref = self._cut()
        batch.records[PositionRecord, self.id] = PositionRecord(
            self.id,
            self.owner.id,
            self.log.id,
            ref.seq,
            ref.ordinal,
            ref.volume,
            max(self._wanted_mark, self.doubtful_through),
            b"" if self._listed is None else self._listed.save(batch, self.owner.id),
        )

    def saved(self, committed: bool) -> None:
        if self._listed is not None:
            self._listed.saved(committed)
        if committed and self._saving_mark > self._mark:
            self._mark = self._saving_mark
            self.renew_at = self._mark - self._sizes.mark_headroom // 2
            self.owner.dispatch()

    def _cut(self) -> MessageRef:
        """Bring the list up to date for a batch, and return the position that goes with it."""
        raise NotImplementedError

    def _list(self) -> UnfinishedList:
        if self._listed is None:
            self._listed = UnfinishedList(self.log, self._sizes.unfinished_per_record)
        return self._listed

    def _check(self, before: State, after: State) -> None:
        if after not in NEXT[before]:
            fault = AssertionError(f"A message that is {before.name} cannot become {after.name}.")
            self.log.commits.faults.report("Changing a message's state", fault)
