"""A durable subscription: a name, and a position in each log of the topics that it matches.

A log in which it has no position yet was made after it, and is read from its start. So neither a
new topic nor a new message costs anything for a subscriber that is away.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Final

from mantou.core.delivery.consumer import Consumer
from mantou.core.model import no_local
from mantou.core.model.address import Address
from mantou.core.model.message import Exposure
from mantou.core.model.settings import Policy
from mantou.core.persistence.ack_state import SubscriptionAckState
from mantou.core.persistence.group_commit import Saveable
from mantou.core.persistence.log import Log, Message, MessageRef
from mantou.core.persistence.reader import Reader, both
from mantou.core.persistence.storage import Batch, SubscriptionRecord
from mantou.core.selector import Selector

if TYPE_CHECKING:
    from mantou.core.broker import Broker
    from mantou.core.destinations.topic import Topic

PRIVATE_PRIORITY: Final = 10  # above every JMS priority
# How many expired messages a consumer may pass before it waits for them to be dead-lettered.
_MAX_PASSED: Final = 4_096


class Subscription:
    __slots__ = (
        "_must_reread",
        "_progress",
        "address",
        "away_since_ms",
        "broker",
        "client_id",
        "consumer",
        "deleted",
        "dequeued",
        "dispatched",
        "expired",
        "has_connected",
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
        "skipped",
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
        # Until it first connects, it is the time of its making, which is stored negated.
        self.last_seen_ms = abs(record.last_seen_ms) or broker.clock.now_ms()
        self.has_connected = record.last_seen_ms >= 0
        # By the monotonic clock, and so never from before the broker's start.
        self.away_since_ms = broker.clock.monotonic_ms()
        self.replay_id = record.replay_id
        self.replay_through_seq = record.replay_through_seq
        self.topics: list[Topic] = []
        self.private: Log | None = None  # messages for this subscriber alone, served first
        self.consumer: Consumer | None = None
        self.reader: Reader | None = None
        self.deleted = False
        # Since the broker started.
        self.dispatched = 0
        self.dequeued = 0
        self.expired = 0
        self.skipped = 0
        self._progress: dict[Log, SubscriptionAckState] = {}
        self._must_reread = False  # messages were released while the consumer had no credit

    def __str__(self) -> str:
        return f"subscription {self.name!r} of client {self.client_id!r}"

    @property
    def policy(self) -> Policy:
        return self.broker.policy_for(self.address)

    @property
    def is_busy(self) -> bool:
        """Whether it has more to deliver, or is still finding out."""
        return self.reader is not None and (
            self._must_reread or self.reader.peek() is not None or bool(self.reader.heap)
        )

    @property
    def names(self) -> list[Address]:
        """What it follows. A store may have one on `a.>.z`, whose backlog is that of `a.>`."""
        names = []
        for part in self.address.parts():
            segments = part.name.split(".")
            end = segments.index(">") + 1 if ">" in segments else None
            names.append(Address(part.kind, ".".join(segments[:end])))
        return names

    @property
    def is_selective(self) -> bool:
        return self.selector is not None or self.no_local

    @property
    def is_counted(self) -> bool:
        """Whether `pending` is exact."""
        return all(self.has_counted(log) for log in self.logs())

    def is_defined_as(self, address: Address, selector: Selector | None, no_local: bool) -> bool:
        """However it is spelled."""
        if no_local != self.no_local or set(address.parts()) != set(self.address.parts()):
            return False
        if selector is None or self.selector is None:
            return selector is self.selector
        return self.selector.says_the_same_as(selector)

    def respell(self, selector: Selector | None) -> None:
        """STOMP's spelling of a selector also converts strings, so it may match other messages."""
        if (
            selector
            and self.selector
            and selector.converts_strings != self.selector.converts_strings
        ):
            for log, progress in self._progress.items():
                progress.tally = None
                log.commits.untrimmed[log] = None
        self.selector = selector

    def accepts(self, message: Message) -> bool:
        if self.no_local and no_local.is_from(message.content, self.client_id):
            return False
        return self.selector is None or self.selector.matches(message.content)

    def filters(self, log: Log) -> bool:
        return self.is_selective and not log.is_private

    def pending_of(self, log: Log) -> tuple[int, int]:
        progress = self._progress.get(log)
        return (log.count, log.volume) if progress is None else progress.pending()

    def pending_in(self, topic: "Topic") -> int:
        return sum(self.pending_of(log)[0] for log in topic.logs.values())

    def wanted(self, messages: list[Message]) -> list[Message]:
        """Those of a page that pass its filter."""
        found = [message for message in messages if self.accepts(message)]
        if self.selector is not None and self.consumer is None:
            self.selector.rest()
        return found

    def logs(self) -> Iterator[Log]:
        if self.private is not None:
            yield self.private
        for topic in self.topics:
            yield from topic.logs.values()

    def progress(self, log: Log) -> SubscriptionAckState:
        progress = self._progress.get(log)
        if progress is None:
            progress_id = self.broker.commits.next_id()
            progress = self._progress[log] = SubscriptionAckState(progress_id, self, log.floor())
        return progress

    def progress_if_any(self, log: Log) -> SubscriptionAckState | None:
        return self._progress.get(log)

    def floor(self, log: Log) -> MessageRef:
        progress = self._progress.get(log)
        return log.floor() if progress is None else progress.floor()

    def pending(self) -> tuple[int, int]:
        """The messages and bytes that are not acknowledged. Until `is_counted`, an upper bound."""
        count = volume = 0
        for log in self.logs():
            more, more_volume = self.pending_of(log)
            count += more
            volume += more_volume
        return count, volume

    def has_counted(self, log: Log) -> bool:
        progress = self._progress.get(log)
        if not log.count:
            return True
        if progress is None:
            return not (self.filters(log) or log.gaps.hidden)
        doubtful_through = log.tail.seq if self.filters(log) else log.gaps.through_seq
        return progress.counted_seq() >= doubtful_through

    def pinned_bytes(self, topic: "Topic") -> int:
        """How much of a topic cannot be deleted because of this subscription."""
        return sum(log.tail.volume - self.floor(log).volume for log in topic.logs.values())

    def add_topic(self, topic: "Topic") -> None:
        if self not in topic.subscriptions:
            topic.subscriptions[self] = None
            self.topics.append(topic)
            if self.is_selective:
                topic.selective[self] = None
            if self.reader is not None:
                topic.connected[self] = None

    def remove_topic(self, topic: "Topic") -> None:
        del topic.subscriptions[self]
        topic.connected.pop(self, None)
        topic.selective.pop(self, None)
        self.topics.remove(topic)
        for log in topic.logs.values():
            log.commits.untrimmed[log] = None
            if self.reader is not None:
                self.reader.unfollow(log)
            if (progress := self._progress.pop(log, None)) is not None:
                progress.drop()

    def private_log(self) -> Log:
        if self.private is None:
            commits = self.broker.commits
            self.private = Log(commits, commits.next_id(), self, PRIVATE_PRIORITY, durable=True)
            self.private.is_private = True
            commits.save_next(self.private)
            if self.reader is not None:
                self.follow(self.private)
        return self.private

    def attach(self, consumer: Consumer) -> None:
        self.consumer, self.has_connected = consumer, True
        consumer.subscription = self
        self._open_reader(consumer)
        self.broker.commits.save_next(self)

    def detach(self) -> None:
        self.close_reader()
        self.consumer = None
        self.last_seen_ms = self.broker.clock.now_ms()
        self.away_since_ms = self.broker.clock.monotonic_ms()
        for progress in self._progress.values():
            progress.rest()
        self.broker.commits.save_soon(self)

    def _open_reader(self, consumer: Consumer) -> None:
        accepts = consumer.filter
        if self.no_local:  # The consumer's filter knows only its present connection.
            accepts = both(accepts, self.accepts)
        self.reader = Reader(self.broker.commits, accepts, self.dispatch)
        for topic in self.topics:
            topic.connected[self] = None
        for log in self.logs():
            self.follow(log)

    def follow(self, log: Log) -> None:
        assert self.reader is not None
        progress = self.progress(log)
        revisit = [progress.unfinished[seq] for seq in sorted(progress.returned)]
        progress.cursor = self.reader.follow(progress.ref, revisit)

    def close_reader(self) -> None:
        if self.reader is None:
            return
        for progress in self._progress.values():
            progress.close_cursor()
        for topic in self.topics:
            del topic.connected[self]
        self.reader.close()
        self.reader = None
        self._must_reread = False
        if self.selector is not None:
            self.selector.rest()

    def append(self, message: Message) -> None:
        """Show a message of the private log."""
        message.log.tail = message.ref
        if message.due_ms:
            self.broker.backlog_expiry.sweep.watch(message.log, message.due_ms)
        if self.reader is not None:
            self.offer(message)

    def offer(self, message: Message) -> None:
        """Take a log's new tail, while the reader is open."""
        reader, consumer, ref = self.reader, self.consumer, message.ref
        assert reader is not None
        progress = self._progress[ref.log]
        # The usual case, made short: nothing is waiting, and the consumer has credit.
        if (
            consumer is not None
            and consumer.credit > 0
            and not reader.heap
            and ref.ordinal <= progress.renew_at
            and not message.due_ms
        ):
            if reader.filter is None or ref.log.is_private or reader.filter(message):
                progress.unfinished[message.seq] = ref
                consumer.deliver(message, 0)
        elif progress.cursor is not None and progress.cursor.live:
            progress.cursor.offer(message)
            if consumer is not None and consumer.credit > 0:
                self.dispatch()

    def dispatch(self) -> None:
        """Deliver what the consumer has credit for."""
        consumer = self.consumer
        if self._must_reread and consumer is not None and consumer.credit > 0:
            self.close_reader()
            self._open_reader(consumer)
        reader = self.reader
        if reader is None or consumer is None:
            return
        if reader.missing:
            missing, reader.missing = reader.missing, []
            for gone in missing:
                self.lose(gone)
        while consumer.credit > 0 and (cursor := reader.peek()) is not None:
            progress = self._progress[cursor.log]
            if self._deliver_run(consumer, progress, len(reader.heap)):
                continue
            message = next(iter(cursor.ready.values()))
            ref, seq = message.ref, message.seq
            if seq in cursor.log.held or 0 < message.due_ms <= self.broker.clock.now_ms():
                if len(progress.returned) >= _MAX_PASSED and seq not in progress.returned:
                    self.broker.backlog_expiry.report_wait(self)
                    break
                del cursor.ready[seq]
                progress.unfinished.setdefault(seq, ref)
                self.pass_expired(progress.unfinished[seq])
                continue
            if not self._may_deliver(consumer, progress, ref):
                break
            del cursor.ready[seq]
            if seq <= self.replay_through_seq:
                message = self._replay(message)
                # One that is held in memory would still have the place that an old ack names.
                ref = message.ref = MessageRef(ref.log, seq, ref.ordinal, ref.volume, ref.size)
            progress.unfinished[seq] = ref
            progress.returned.pop(seq, None)
            consumer.deliver(message, progress.redeliveries(ref))

    def pass_expired(self, ref: MessageRef) -> None:
        """Leave an unfinished message to the sweep, which expires it for everyone at once."""
        progress = self._progress.get(ref.log)
        if progress is not None and progress.unfinished.get(ref.seq) is ref:
            progress.returned[ref.seq] = None
            self.broker.backlog_expiry.sweep.watch(ref.log, 1)

    def lose(self, ref: MessageRef) -> None:
        """Finish a message that was to be delivered again, without that."""
        progress = self._progress.get(ref.log)
        if progress is None or ref.seq not in progress.returned:
            return
        self.reclaim(ref)
        self.expired += 1
        progress.finish(ref.seq)
        progress.touch()
        self.broker.defer(self.dispatch)

    def settle(self, refs: list[MessageRef]) -> None:
        log, progress, count = None, None, 0
        for ref in refs:
            if ref.log is not log:
                log = ref.log
                progress = self._progress.get(log)
                if progress is not None:
                    progress.touch()
            seq = ref.seq
            # After a rewind the same message has a new place, which an old ack must not finish.
            if progress is not None and progress.unfinished.get(seq) is ref:
                progress.finish(seq)
                count += 1
                log.owner.dequeued += log is not self.private
        self.dequeued += count
        self.broker.counters.dequeued += count

    def pin(self, ref: MessageRef) -> SubscriptionAckState | None:
        """Have the store list this message by name, if it is still unfinished."""
        progress = self._progress.get(ref.log)
        if progress is None or progress.unfinished.get(ref.seq) is not ref:
            return None
        progress.listed_through = max(progress.listed_through, ref.seq)
        return progress

    def leave(self, ref: MessageRef) -> list[Saveable]:
        progress = self.pin(ref)
        if progress is None or not ref.log.durable:
            return []
        progress.leaving[ref.seq] = None
        return [progress]

    def release(
        self, refs: list[MessageRef], exposure: Exposure, survived_ms: int | None = None
    ) -> None:
        for ref in refs:
            progress = self._progress.get(ref.log)
            if progress is not None and progress.unfinished.get(ref.seq) is ref:
                progress.returned[ref.seq] = None
                if ref.log.has_due or not ref.log.durable:
                    self.broker.backlog_expiry.sweep.watch(ref.log, 1)
                if exposure is not Exposure.UNSEEN:
                    self.pin(ref)
                    progress.count_delivery(ref, exposure, survived_ms)
        if self.consumer is not None and self.consumer.credit <= 0:
            self._must_reread = self.reader is not None
        else:
            self.close_reader()
            self._resume()

    def count_seen(self, refs: list[MessageRef]) -> None:
        for ref in refs:
            if (progress := self.pin(ref)) is not None:
                progress.count_delivery(ref, Exposure.SEEN, None)

    def reclaim(self, ref: MessageRef) -> MessageRef | None:
        progress = self._progress.get(ref.log)
        if progress is None or ref.seq not in progress.returned:
            return None
        del progress.returned[ref.seq]
        if progress.cursor is not None:
            progress.cursor.pass_over(ref.seq)
        return progress.unfinished[ref.seq]

    def move(self, positions: list[MessageRef], *, forwards: bool = False) -> None:
        """Read on from these positions. What is in flight no longer counts.

        With `forwards`, only the messages up to them are finished, and nothing comes again.
        """
        self.close_reader()
        self.replay_id = self.broker.commits.next_id()
        pending = self.pending()[0]
        for position in positions:
            log = position.log
            if log.dropped:
                continue
            progress = self.progress(log)
            if forwards and position.seq < progress.position().seq:
                for seq in [seq for seq in progress.unfinished if seq <= position.seq]:
                    progress.finish(seq)
                progress.touch()
            else:
                self.replay_through_seq = max(self.replay_through_seq, progress.ref.seq)
                progress.move(position if position.seq > log.floor_seq else log.floor())
        self.skipped += max(0, pending - self.pending()[0])
        self.broker.commits.save_soon(self)
        self._resume()

    def skip(self, refs: list[MessageRef]) -> None:
        """Finish messages from anywhere in the private log, in flight or not."""
        self.close_reader()
        for ref in refs:
            progress = self.progress(ref.log)
            if ref.seq in progress.unfinished:
                progress.finish(ref.seq)
            elif progress.is_pending(ref.seq) and ref.seq not in ref.log.held:
                ref.log.cut_out(ref)
                progress.tally = None
            else:
                continue
            progress.touch()
            self.skipped += 1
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
        self.broker.commits.save_next(self)

    def save(self, batch: Batch) -> None:
        last_seen_ms = self.last_seen_ms if self.has_connected else -self.last_seen_ms
        record = SubscriptionRecord(
            self.id,
            self.client_id,
            self.name,
            self.address.name,
            self.selector.text if self.selector else "",
            int(self.no_local),
            self.owner,
            0 if self.consumer is not None else last_seen_ms,
            self.replay_id,
            self.replay_through_seq,
        )
        batch.records[SubscriptionRecord, self.id] = None if self.deleted else record

    def saved(self, committed: bool) -> None:
        pass

    def _resume(self) -> None:
        if self.consumer is not None:
            self._open_reader(self.consumer)
            self.broker.defer(self.dispatch)

    def _may_deliver(
        self, consumer: Consumer, progress: SubscriptionAckState, at: MessageRef
    ) -> bool:
        if at.ordinal > progress.renew_at and not progress.may_dispatch(at.ordinal):
            return False
        return progress.may_go_to(consumer, at.seq)

    def _deliver_run(self, consumer: Consumer, progress: SubscriptionAckState, logs: int) -> bool:
        """Deliver a stretch of one log that needs no second look, as in catching up."""
        assert progress.cursor is not None
        ready, unfinished = progress.cursor.ready, progress.unfinished
        if logs > 1 or progress.returned:
            return False
        first = next(iter(ready.values())).ref
        if first.seq <= self.replay_through_seq or first.ordinal <= progress.doubtful_through:
            return False
        renew_at, before = progress.renew_at, consumer.dispatched
        while ready and consumer.credit > 0:
            seq, message = ready.popitem(last=False)
            if message.due_ms or message.ref.ordinal > renew_at:
                ready[seq] = message
                ready.move_to_end(seq, last=False)
                break
            unfinished[seq] = message.ref
            consumer.deliver(message, 0)
        return consumer.dispatched > before

    def _replay(self, message: Message) -> Message:
        """A failover client rejects IDs that it has seen, so a replay has a new one underneath."""
        return self.broker.variant(
            message,
            self.broker.commits.next_id(),
            producer_id=f"ID:mantou-replay-{self.replay_id}:1:{message.log.id}",
            producer_sequence=message.ref.ordinal,
            shown_id=message.content.message_id,
        )


def subscribers_of(log: Log) -> list[Subscription]:
    owner = log.owner
    return [owner] if isinstance(owner, Subscription) else list(owner.subscriptions)
