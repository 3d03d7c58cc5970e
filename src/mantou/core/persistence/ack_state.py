"""What has been handed out of a log, in the form that survives a restart."""

import struct
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Final

from mantou.core.delivery.isolation import Suspects
from mantou.core.destinations.destination import Destination
from mantou.core.model.message import Exposure
from mantou.core.persistence.log import Log, MessageRef
from mantou.core.persistence.ordinals import Ordinals
from mantou.core.persistence.storage import Batch, PositionRecord

if TYPE_CHECKING:
    from mantou.core.delivery.consumer import Consumer
    from mantou.core.destinations.queue import Queue
    from mantou.core.destinations.subscription import Subscription
    from mantou.core.persistence.reader import Cursor

UNFINISHED: Final = struct.Struct("<5q")  # seq, ordinal, volume, size, deliveries
_MARK_HEADROOM: Final = 2048
_NO_MARK: Final = 1 << 62
# With up to this many subscribers, a topic's backlog is exact, at a bit a message for each.
_MAX_ITEMISED: Final = 256


def pack_refs(entries: Iterable[tuple[MessageRef, int]]) -> bytes:
    return b"".join(
        UNFINISHED.pack(ref.seq, ref.ordinal, ref.volume, ref.size, deliveries)
        for ref, deliveries in entries
    )


def unpack_refs(log: Log, data: bytes) -> Iterator[tuple[MessageRef, int]]:
    for seq, ordinal, volume, size, deliveries in UNFINISHED.iter_unpack(data):
        if seq > log.floor_seq:
            yield MessageRef(log, seq, ordinal, volume, size), deliveries


class AckState:
    """Delivery counts, and a mark that is stored ahead of dispatch.

    After a crash, whatever lies below the mark may have been delivered, and says that it was.
    """

    __slots__ = (
        "_mark",
        "_saving_mark",
        "_wanted_mark",
        "deliveries",
        "doubtful_through",
        "dropped",
        "id",
        "log",
        "owner",
        "renew_at",
        "suspects",
    )

    def __init__(self, progress_id: int, owner: "Queue | Subscription", log: Log) -> None:
        self.id = progress_id
        self.owner = owner
        self.log = log
        self.dropped = False
        self.deliveries: dict[int, int] = {}
        self.doubtful_through = 0  # the ordinal of the mark that the last run left
        self.suspects: Suspects | None = None
        # Dispatch asks `may_dispatch` only beyond this ordinal.
        self.renew_at = 0 if log.durable else _NO_MARK
        self._mark = self._wanted_mark = self._saving_mark = 0

    def restore(self, record: PositionRecord) -> None:
        self.doubtful_through = min(record.dispatch_mark, self.log.tail.ordinal)
        if record.dispatch_mark > self.doubtful_through:  # or it would cover what is yet to come
            self.log.commits.save_next(self)
        for ref, deliveries in unpack_refs(self.log, record.unfinished):
            if deliveries:
                self.deliveries[ref.seq] = deliveries

    def redeliveries(self, ref: MessageRef) -> int:
        return self.deliveries.get(ref.seq) or int(ref.ordinal <= self.doubtful_through)

    def count_delivery(self, ref: MessageRef, exposure: Exposure, survived_ms: int | None) -> None:
        before = self.redeliveries(ref)
        self.deliveries[ref.seq] = before + 1 if exposure is Exposure.SEEN else max(before, 1)
        if before and survived_ms is not None:
            self.suspects = self.suspects or Suspects()
            self.suspects.add(ref.seq, survived_ms)
        self.touch()

    def forget(self, seq: int) -> bool:
        """The message is finished. Return whether it had a count."""
        if self.suspects is not None:
            self.suspects.forget(seq)
        return self.deliveries.pop(seq, None) is not None

    def forget_all(self) -> None:
        for seq in list(self.deliveries):
            self.forget(seq)

    def may_go_to(self, consumer: "Consumer", seq: int) -> bool:
        return self.suspects is None or self.suspects.may_go_to(consumer, seq)

    def may_dispatch(self, ordinal: int) -> bool:
        """If not, the owner's `dispatch` is called once the mark has moved."""
        if ordinal > self._wanted_mark - _MARK_HEADROOM // 2:
            self._wanted_mark = ordinal + _MARK_HEADROOM
            self.log.commits.save_now(self)
        return ordinal <= self._mark

    def rest(self) -> None:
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
            return
        self._saving_mark = self._wanted_mark
        ref, unfinished = self._snapshot()
        batch.records[PositionRecord, self.id] = PositionRecord(
            self.id,
            self.owner.id,
            self.log.id,
            ref.seq,
            ref.ordinal,
            ref.volume,
            max(self._wanted_mark, self.doubtful_through),
            unfinished,
        )

    def saved(self, committed: bool) -> None:
        if committed and self._saving_mark > self._mark:
            self._mark = self._saving_mark
            self.renew_at = self._mark - _MARK_HEADROOM // 2
            self.owner.dispatch()

    def _snapshot(self) -> tuple[MessageRef, bytes]:
        counts = (
            (MessageRef(self.log, seq, 0, 0), count) for seq, count in self.deliveries.items()
        )
        return MessageRef(self.log, 0, 0, 0), pack_refs(counts)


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


class SubscriptionAckState(AckState):
    """A read position, and the unfinished messages below it.

    Every message up to the position is either finished or in `unfinished`, which is in order.
    """

    __slots__ = (
        "cursor",
        "leaving",
        "listed_through",
        "may_skip",
        "ref",
        "returned",
        "tally",
        "unfinished",
    )

    def __init__(self, progress_id: int, owner: "Subscription", ref: MessageRef) -> None:
        super().__init__(progress_id, owner, ref.log)
        self.ref = ref  # while a cursor is open: where it began
        self.cursor: Cursor | None = None
        self.unfinished: dict[int, MessageRef] = {}
        self.returned: dict[int, None] = {}  # unfinished, and to be delivered again
        self.leaving: dict[int, None] = {}  # finished if, and only if, the next batch commits
        # Beyond this nothing is finished or counted, so the stored position can simply stop short.
        self.listed_through = 0
        self.tally: Tally | None = None
        self.may_skip = True  # what comes next may be for others

    def restore(self, record: PositionRecord) -> None:
        super().restore(record)
        if record.seq > self.log.floor_seq:
            self.ref = MessageRef(self.log, record.seq, record.ordinal, record.volume)
        for ref, _ in unpack_refs(self.log, record.unfinished):
            self.unfinished[ref.seq] = ref
            self.returned[ref.seq] = None

    def position(self) -> MessageRef:
        ref = self.ref
        if self.cursor is not None:
            ahead = self.cursor.next_position()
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

    def count(self, wanted: list[MessageRef], after_seq: int, reached: MessageRef) -> None:
        """Take in what is for this subscription in a stretch of the log."""
        if self.may_skip and self.cursor is None and after_seq <= self.position().seq < reached.seq:
            position = self.position()
            first = next((ref for ref in wanted if ref.seq > position.seq), None)
            self.ref = reached if first is None else first.before()
            self.may_skip = first is None
            # A restart finds the floor there or counts again, so this need not be stored.
            self.log.commits.untrimmed[self.log] = None
        if after_seq <= self.counted_seq() < reached.seq:
            tally = self._tally()
            if tally is not self.tally and self._may_itemise():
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

    def finish(self, seq: int) -> None:
        ref = self.unfinished.pop(seq)
        if self.returned:
            self.returned.pop(seq, None)
        if seq > self.listed_through:
            self.listed_through = seq
        if self.deliveries:
            self.forget(seq)
        if self.tally is not None:
            self.tally.remove(ref)

    def close_cursor(self) -> None:
        ref, begun = self.position(), self.ref
        listed_through = max(self.listed_through, begun.seq)
        # Messages that were only prefetched become unread again.
        while self.unfinished:
            seq = next(reversed(self.unfinished))
            if seq <= listed_through or seq not in self.returned:
                break
            del self.returned[seq]
            ref = self.unfinished.pop(seq).before()
        self.cursor, self.may_skip = None, True
        self.ref = ref
        self.log.commits.untrimmed[self.log] = None
        if ref.ordinal != begun.ordinal:
            self.touch()

    def touch(self) -> None:
        log = self.log
        log.commits.untrimmed[log] = None
        if log.durable:
            log.commits.save_soon(self)

    def move(self, ref: MessageRef) -> None:
        """Forget what is unfinished, and read on from here. No cursor may be open."""
        self.ref = ref
        self.listed_through = self.doubtful_through = 0
        self.unfinished, self.returned = {}, {}
        self.forget_all()
        self.tally, self.may_skip = None, True
        self.touch()

    def saved(self, committed: bool) -> None:
        self.leaving.clear()
        super().saved(committed)

    def _may_itemise(self) -> bool:
        owner = self.log.owner
        return isinstance(owner, Destination) and len(owner.subscriptions) <= _MAX_ITEMISED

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

    def _snapshot(self) -> tuple[MessageRef, bytes]:
        position = self.position()
        listed_through = max(self.listed_through, self.ref.seq)
        listed = []
        for seq, ref in self.unfinished.items():
            if seq > listed_through:
                position = ref.before()
                break
            if seq not in self.leaving:
                listed.append((ref, self.deliveries.get(seq, 0)))
        return position, pack_refs(listed) if listed else b""
