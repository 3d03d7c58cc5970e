"""A durable subscription: a name, and a position in each log of the topics that it matches.

A log in which it has no position yet was made after it, and is read from its start. So neither a
new topic nor a new message costs anything for a subscriber that is away.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Final

from mantou.core.address import Address
from mantou.core.consumer import Consumer, make_filter
from mantou.core.journal import Saveable
from mantou.core.log import Log
from mantou.core.message import Exposure, Message, Place
from mantou.core.progress import SubscriptionProgress
from mantou.core.reader import Filter, Reader
from mantou.core.selector import Selector
from mantou.core.settings import Policy
from mantou.core.storage import Batch, SubscriptionRecord

if TYPE_CHECKING:
    from mantou.core.broker import Broker
    from mantou.core.topic import Topic

PRIVATE_PRIORITY: Final = 10  # above every JMS priority
NEVER: Final = 1 << 62


class Subscription:
    __slots__ = (
        "_progress",
        "address",
        "broker",
        "client_id",
        "consumer",
        "deleted",
        "dequeued",
        "expired",
        "id",
        "last_seen_ms",
        "name",
        "no_local",
        "owner",
        "private",
        "reader",
        "replay_id",
        "replay_through_seq",
        "selector",
        "sweep_after_ms",
        "topics",
    )

    def __init__(
        self,
        broker: "Broker",
        record: SubscriptionRecord,
        address: Address,
        selector: Selector | None,
    ) -> None:
        self.broker = broker
        self.id = record.id
        self.client_id = record.client_id
        self.name = record.name
        self.address = address
        self.selector = selector
        if selector is not None:
            selector.rest()
        self.no_local = bool(record.no_local)
        self.owner = record.owner  # a user's name, or ""
        # Stored as 0 while connected, so that a crash does not make it look long gone.
        self.last_seen_ms = record.last_seen_ms or broker.clock.now_ms()
        self.replay_id = record.replay_id
        self.replay_through_seq = record.replay_through_seq
        self.topics: list[Topic] = []
        self.private: Log | None = None  # messages for this subscriber alone, served first
        self.consumer: Consumer | None = None
        self.reader: Reader | None = None
        self.deleted = False
        self.dequeued = 0
        self.expired = 0
        self.sweep_after_ms = 0
        self._progress: dict[Log, SubscriptionProgress] = {}

    def __str__(self) -> str:
        return f"subscription {self.name!r} of client {self.client_id!r}"

    @property
    def policy(self) -> Policy:
        return self.broker.policy_for(self.address)

    @property
    def is_busy(self) -> bool:
        """Whether it has more to deliver, or is still finding out."""
        return self.reader is not None and (
            self.reader.peek() is not None or bool(self.reader.heap)
        )

    def logs(self) -> Iterator[Log]:
        if self.private is not None:
            yield self.private
        for topic in self.topics:
            yield from topic.logs.values()

    def progress(self, log: Log) -> SubscriptionProgress:
        progress = self._progress.get(log)
        if progress is None:
            progress_id = self.broker.journal.next_id()
            progress = self._progress[log] = SubscriptionProgress(progress_id, self, log.floor())
        return progress

    def floor(self, log: Log) -> Place:
        progress = self._progress.get(log)
        return log.floor() if progress is None else progress.floor()

    def pending(self) -> tuple[int, int]:
        """The messages and bytes that are not acknowledged. With a selector, an upper bound."""
        count = volume = 0
        for log in self.logs():
            progress = self._progress.get(log)
            more, more_volume = (log.count, log.volume) if progress is None else progress.pending()
            count += more
            volume += more_volume
        return count, volume

    def pinned_bytes(self, topic: "Topic") -> int:
        """How much of a topic cannot be deleted because of this subscription."""
        return sum(log.tail.volume - self.floor(log).volume for log in topic.logs.values())

    def add_topic(self, topic: "Topic") -> None:
        if self not in topic.subscriptions:
            topic.subscriptions[self] = None
            self.topics.append(topic)
            if self.reader is not None:
                topic.connected[self] = None

    def remove_topic(self, topic: "Topic") -> None:
        del topic.subscriptions[self]
        topic.connected.pop(self, None)
        self.topics.remove(topic)
        for log in topic.logs.values():
            log.journal.untrimmed[log] = None
            if self.reader is not None:
                self.reader.unfollow(log)
            if (progress := self._progress.pop(log, None)) is not None:
                progress.drop()

    def private_log(self) -> Log:
        if self.private is None:
            journal = self.broker.journal
            self.private = Log(journal, journal.next_id(), self, PRIVATE_PRIORITY, durable=True)
            journal.save_next(self.private)
            if self.reader is not None:
                self.follow(self.private)
        return self.private

    def attach(self, consumer: Consumer) -> None:
        self.close_reader()
        self.consumer = consumer
        consumer.subscription = self
        self.open_reader(consumer.filter)
        self.broker.journal.save_next(self)

    def detach(self) -> None:
        self.close_reader()
        self.consumer = None
        self.last_seen_ms = self.broker.clock.now_ms()
        self.sweep_after_ms = 0
        for progress in self._progress.values():
            progress.rest()
        self.broker.journal.save_soon(self)

    def open_reader(self, accepts: Filter | None = None) -> Reader:
        accepts = accepts or make_filter(self.selector, None)
        self.reader = Reader(self.broker.journal, accepts, self.dispatch)
        for topic in self.topics:
            topic.connected[self] = None
        for log in self.logs():
            self.follow(log)
        return self.reader

    def follow(self, log: Log) -> None:
        assert self.reader is not None
        progress = self.progress(log)
        revisit = [progress.unfinished[seq] for seq in sorted(progress.returned)]
        progress.cursor = self.reader.follow(progress.place, revisit)

    def close_reader(self) -> None:
        if self.reader is None:
            return
        for progress in self._progress.values():
            progress.close_cursor()
        for topic in self.topics:
            del topic.connected[self]
        self.reader.close()
        self.reader = None
        if self.selector is not None:
            self.selector.rest()

    def append(self, message: Message) -> None:
        """Show a message of the private log."""
        message.log.tail = message.place
        self.sweep_after_ms = 0
        if self.reader is not None:
            self.offer(message)

    def offer(self, message: Message) -> None:
        """Take a log's new tail, while the reader is open."""
        reader, consumer, place = self.reader, self.consumer, message.place
        assert reader is not None
        progress = self._progress[place.log]
        # The usual case, made short: nothing is waiting, and the consumer has credit.
        if (
            consumer is not None
            and consumer.credit > 0
            and not reader.heap
            and place.ordinal <= progress.renew_at
            and not message.due_ms
        ):
            if reader.filter is None or reader.filter(message):
                progress.unfinished[message.seq] = place
                consumer.deliver(message, 0)
        elif progress.cursor is not None and progress.cursor.live:
            progress.cursor.offer(message)
            if consumer is not None and consumer.credit > 0:
                self.dispatch()

    def dispatch(self) -> None:
        """Deliver what the consumer has credit for. With no consumer, pass what has expired."""
        reader, consumer = self.reader, self.consumer
        if reader is None:
            return
        expired: list[Message] = []
        while (consumer is None or consumer.credit > 0) and (cursor := reader.peek()) is not None:
            progress = self._progress[cursor.log]
            if consumer is not None and self._deliver_run(consumer, progress, len(reader.heap)):
                continue
            message = next(iter(cursor.ready.values()))
            place = message.place
            if message.due_ms and message.due_ms <= self.broker.clock.now_ms():
                expired.append(message)
            elif consumer is None:
                self.sweep_after_ms = message.due_ms or NEVER
                break
            elif not self._may_deliver(consumer, progress, place):
                break
            elif place.seq <= self.replay_through_seq:
                consumer.deliver(self._replay(message), progress.redeliveries(place))
            else:
                consumer.deliver(message, progress.redeliveries(place))
            del cursor.ready[place.seq]
            progress.unfinished[place.seq] = place
            progress.returned.pop(place.seq, None)
        if expired:
            self.broker.dead_letters.expire(self, expired)

    def settle(self, places: list[Place]) -> None:
        log, progress, count = None, None, 0
        for place in places:
            if place.log is not log:
                log = place.log
                progress = self._progress.get(log)
                if progress is not None:
                    progress.touch()
            seq = place.seq
            # After a rewind the same message has a new place, which an old ack must not finish.
            if progress is not None and progress.unfinished.get(seq) is place:
                del progress.unfinished[seq]
                count += 1
                log.owner.dequeued += log is not self.private
                if seq > progress.listed_through:
                    progress.listed_through = seq
                if progress.deliveries:
                    progress.forget(seq)
        self.dequeued += count
        self.broker.counters.dequeued += count

    def pin(self, place: Place) -> SubscriptionProgress | None:
        """Have the store list this message by name, if it is still unfinished."""
        progress = self._progress.get(place.log)
        if progress is None or progress.unfinished.get(place.seq) is not place:
            return None
        progress.listed_through = max(progress.listed_through, place.seq)
        return progress

    def leave(self, place: Place) -> Saveable | None:
        progress = self.pin(place)
        if progress is None or not place.log.durable:
            return None
        progress.leaving[place.seq] = None
        return progress

    def release(self, places: list[Place], exposure: Exposure, patience_ms: int = 0) -> None:
        for place in places:
            progress = self._progress.get(place.log)
            if progress is not None and progress.unfinished.get(place.seq) is place:
                progress.returned[place.seq] = None
                if exposure is not Exposure.UNSEEN:
                    self.pin(place)
                    progress.count_delivery(place, exposure, patience_ms)
        if self.consumer is None or not self.consumer.closed:
            self.close_reader()
            self._resume()

    def reclaim(self, place: Place) -> Place | None:
        progress = self._progress.get(place.log)
        if progress is None or place.seq not in progress.returned:
            return None
        del progress.returned[place.seq]
        if progress.cursor is not None:
            progress.cursor.pass_over(place.seq)
        return progress.unfinished[place.seq]

    def move(self, positions: list[Place]) -> None:
        """Read on from these positions. What is in flight no longer counts."""
        self.close_reader()
        self.replay_id = self.broker.journal.next_id()
        for position in positions:
            log = position.log
            if not log.dropped:
                progress = self.progress(log)
                self.replay_through_seq = max(self.replay_through_seq, progress.place.seq)
                progress.move(position if position.seq > log.floor_seq else log.floor())
        self.broker.journal.save_soon(self)
        self._resume()

    def drop(self) -> None:
        self.deleted = True
        self.close_reader()
        for topic in reversed(list(self.topics)):
            self.remove_topic(topic)
        for progress in self._progress.values():
            progress.drop()
        self._progress.clear()
        if self.private is not None:
            self.private.drop()
        self.broker.journal.save_next(self)

    def save(self, batch: Batch) -> None:
        record = SubscriptionRecord(
            self.id,
            self.client_id,
            self.name,
            self.address.name,
            self.selector.text if self.selector else "",
            int(self.no_local),
            self.owner,
            0 if self.consumer is not None else self.last_seen_ms,
            self.replay_id,
            self.replay_through_seq,
        )
        batch.records[SubscriptionRecord, self.id] = None if self.deleted else record

    def saved(self, committed: bool) -> None:
        pass

    def _resume(self) -> None:
        self.sweep_after_ms = 0
        if self.consumer is not None:
            self.open_reader(self.consumer.filter)
            self.broker.defer(self.dispatch)

    def _may_deliver(self, consumer: Consumer, progress: SubscriptionProgress, at: Place) -> bool:
        if at.ordinal > progress.renew_at and not progress.may_dispatch(at.ordinal):
            return False
        return not progress.suspects or consumer.may_take(at.seq, progress.suspects)

    def _deliver_run(self, consumer: Consumer, progress: SubscriptionProgress, logs: int) -> bool:
        """Deliver a stretch of one log that needs no second look, as in catching up."""
        assert progress.cursor is not None
        ready, unfinished = progress.cursor.ready, progress.unfinished
        if logs > 1 or progress.returned:
            return False
        first = next(iter(ready.values())).place
        if first.seq <= self.replay_through_seq or first.ordinal <= progress.doubtful_through:
            return False
        renew_at, before = progress.renew_at, consumer.dispatched
        while ready and consumer.credit > 0:
            seq, message = ready.popitem(last=False)
            if message.due_ms or message.place.ordinal > renew_at:
                ready[seq] = message
                ready.move_to_end(seq, last=False)
                break
            unfinished[seq] = message.place
            consumer.deliver(message, 0)
        return consumer.dispatched > before

    def _replay(self, message: Message) -> Message:
        """A failover client rejects IDs that it has seen, so a replay has a new one underneath."""
        return self.broker.variant(
            message,
            self.broker.journal.next_id(),
            producer_id=f"ID:mantou-replay-{self.replay_id}:1:{message.log.id}",
            producer_sequence=message.place.ordinal,
            shown_id=message.content.message_id,
        )
