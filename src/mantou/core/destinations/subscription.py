"""A durable subscription: a name, and a position in each log of the topics that it matches.

A log in which it has no position yet was made after it, and is read from its start. So neither a
new topic nor a new message costs anything for a subscriber that is offline. A shared one differs
only in admitting many consumers, which all read through its one selector.
"""

import logging
from collections.abc import Iterator
from typing import Final

from mantou.core.delivery.consumer import Consumer
from mantou.core.delivery.consumer_group import ConsumerGroup
from mantou.core.delivery.source import SourceOwner
from mantou.core.delivery.spec import make_filter
from mantou.core.destinations.context import DestinationContext
from mantou.core.destinations.destination import Destination
from mantou.core.model import no_local
from mantou.core.model.address import Address
from mantou.core.model.subscription_key import SubscriptionKey
from mantou.core.model.topic_filters import TopicFilters
from mantou.core.persistence.formats import variant
from mantou.core.persistence.log import Log, Message, MessageRef
from mantou.core.persistence.position_acks import PositionAckState
from mantou.core.persistence.reader import both
from mantou.core.persistence.states import State
from mantou.core.persistence.storage import (
    Batch,
    NoteRecord,
    SubscriptionRecord,
    subscription_flags,
)
from mantou.core.selector import Selector

logger = logging.getLogger("mantou.delivery")

PRIVATE_PRIORITY: Final = 10  # above every JMS priority
HELD_PREFIX: Final = "held:"  # of a note
# How many expired messages a consumer may pass before it waits for them to be dead-lettered.
_MAX_PASSED: Final = 4_096


class Subscription(SourceOwner):
    def __init__(
        self,
        context: DestinationContext,
        record: SubscriptionRecord,
        address: Address,
        selector: Selector | None,
    ) -> None:
        delivery = context.delivery
        policy = delivery.settings.now.policy_for(address)
        super().__init__(record.id, address, policy, delivery.counters)
        self.context = context
        self.commits = delivery.commits
        self.group = ConsumerGroup(delivery, self, context.backlog_expiry)
        self.group.replay_through_seq = record.replay_through_seq
        self.source = self.group
        self.key: SubscriptionKey = record.key
        self.topic_filters: TopicFilters | None = None  # MQTT's, in place of its address
        if self.key.is_mqtt:
            self.topic_filters = TopicFilters()
            if self.key.is_shared:
                self.topic_filters.add(address)
        self.selector = selector
        if selector is not None:
            selector.free_closures()
        self.no_local = record.no_local
        self.owner_name = record.owner  # a user's, or ""
        # Stored as 0 while connected, so that a crash does not make it look long gone.
        # Until it first connects, it is the time of its making, which is stored negated.
        self.last_seen_ms = abs(record.last_seen_ms) or delivery.clock.now_ms()
        self.has_connected = record.last_seen_ms >= 0
        # By the monotonic clock, and so never from before the broker's start.
        self.away_since_ms = delivery.clock.monotonic_ms()
        self.replay_id = record.replay_id
        self.topics: dict[Destination, None] = {}
        self.private: Log | None = None  # messages for this subscriber alone, served first
        self.first_id = record.id  # or that of the shared one that it has replaced
        self.held_until_ms = 0  # when the last held message comes back
        self.deleted = False
        self._is_dropped = False  # which may be a little later
        self.is_being_moved = False  # by an operator
        self.skipped = 0  # since the broker started

    def __str__(self) -> str:
        return str(self.key)

    @property
    def client_id(self) -> str:
        return self.key.client_id

    @property
    def name(self) -> str:
        return self.key.name

    @property
    def is_shared(self) -> bool:
        return self.key.is_shared

    @property
    def is_connected(self) -> bool:
        return self.group.has_members

    @property
    def consumers(self) -> list[Consumer]:
        return self.group.consumers

    @property
    def has_moving(self) -> bool:
        """Whether a message is on its way from here to a dead-letter queue or the scheduler."""
        return any(acks.has_moving() for acks in self._all_acks())

    @property
    def names(self) -> list[Address]:
        """What it follows. A store may have one on `a.>.z`, whose backlog is that of `a.>`."""
        if self.topic_filters is not None:
            return list(self.topic_filters)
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

    def has_named(self, address: Address) -> bool:
        if self.topic_filters is None:
            return address in self.address.parts()
        return address in self.topic_filters

    def hears(self, topic: Address) -> bool:
        """Given that one of its `names` matches."""
        return self.topic_filters is None or self.topic_filters.hears(topic)

    def is_on(self, address: Address) -> bool:
        return set(address.parts()) == set(self.address.parts())

    def is_defined_as(self, address: Address, selector: Selector | None, no_local: bool) -> bool:
        """However it is spelled."""
        if no_local != self.no_local or not self.is_on(address):
            return False
        if selector is None or self.selector is None:
            return selector is self.selector
        return self.selector.says_the_same_as(selector)

    def answers_for(self, seq: int) -> bool:
        """Whether a message that was held under its name at that sequence is not a namesake's."""
        return self.first_id <= seq

    def respell(self, selector: Selector | None) -> None:
        """STOMP's spelling of a selector also converts strings, so it may match other messages."""
        if (
            selector
            and self.selector
            and selector.converts_strings != self.selector.converts_strings
        ):
            for acks in self._all_acks():
                acks.tally = None
                acks.log.note_progress()
        self.selector = selector

    def accepts(self, message: Message) -> bool:
        if self.no_local and no_local.is_from(message.content, self.client_id):
            return False
        return self.selector is None or self.selector.matches(message.content)

    def filters(self, log: Log) -> bool:
        return self.is_selective and not log.is_private

    def pending_of(self, log: Log) -> tuple[int, int]:
        acks = self.acks_if_any(log)
        return (log.count, log.volume) if acks is None else acks.pending()

    def pending_in(self, topic: Destination) -> int:
        return sum(self.pending_of(log)[0] for log in topic.logs.values())

    def wanted(self, messages: list[Message]) -> list[Message]:
        """Those of a page that pass its filter."""
        found = [message for message in messages if self.accepts(message)]
        if self.selector is not None and not self.is_connected:
            self.selector.free_closures()
        return found

    def logs(self) -> Iterator[Log]:
        if self.private is not None:
            yield self.private
        for topic in self.topics:
            yield from topic.logs.values()

    def acks(self, log: Log) -> PositionAckState:
        acks = self.acks_if_any(log)
        return self._add_acks(log.floor()) if acks is None else acks

    def start_at(self, position: MessageRef) -> None:
        """For a log in which it has no position yet."""
        acks = self._add_acks(position)
        if position.log.durable:
            self.commits.save_next(acks)

    def acks_if_any(self, log: Log) -> PositionAckState | None:
        acks = self.group.acks.get(log)
        return acks if isinstance(acks, PositionAckState) else None

    def floor(self, log: Log) -> MessageRef:
        acks = self.acks_if_any(log)
        return log.floor() if acks is None else acks.floor()

    def pending(self) -> tuple[int, int]:
        """The messages and bytes that are not acknowledged. Until `is_counted`, an upper bound."""
        count = volume = 0
        for log in self.logs():
            more, more_volume = self.pending_of(log)
            count += more
            volume += more_volume
        return count, volume

    def has_counted(self, log: Log) -> bool:
        acks = self.acks_if_any(log)
        if not log.count:
            return True
        if acks is None:
            return not (self.filters(log) or log.gaps.hidden)
        doubtful_through = log.tail.seq if self.filters(log) else log.gaps.through_seq
        return acks.counted_seq() >= doubtful_through

    def pinned_bytes(self, topic: Destination) -> int:
        """How much of a topic cannot be deleted because of this subscription."""
        return sum(log.tail.volume - self.floor(log).volume for log in topic.logs.values())

    def add_topic(self, topic: Destination) -> None:
        self.topics[topic] = None
        if self.is_connected:
            self._connect(topic)

    def remove_topic(self, topic: Destination) -> None:
        del self.topics[topic]
        if self.is_connected:
            topic.stop_feeding(self.group)
        for log in topic.logs.values():
            log.note_progress()
            if (acks := self.acks_if_any(log)) and acks.unfinished:
                self.group.recall_reserved()
                self.group.give_up(list(acks.unfinished.values()))
            self.group.drop_log(log)

    def private_log(self) -> Log:
        if self.private is None:
            self.commits.save_next(self.add_private_log(self.commits.next_id()))
        assert self.private is not None
        return self.private

    def add_private_log(self, log_id: int) -> Log:
        logs = self.context.delivery.logs
        log = self.private = Log(logs, log_id, self, PRIVATE_PRIORITY, durable=True)
        log.is_private = True
        if self.is_connected:
            self.acks(log)
        return log

    def attach(self, consumer: Consumer) -> None:
        consumer.subscription = self.group
        consumer.topic_filters = self.topic_filters
        consumer.attachments[self] = None
        if self.is_shared:  # However the member spells it.
            consumer.selector, consumer.filter = self.selector, make_filter(self.selector, None)
        if not self.is_connected:
            self.has_connected = True
            for topic in self.topics:
                self._connect(topic)
            if self.private is not None:
                self.acks(self.private)
            self.commits.save_next(self)
        # The consumer's own filter knows only its present connection.
        self.group.add_member(
            consumer, both(consumer.filter, self.accepts if self.no_local else None)
        )

    def detach(self, consumer: Consumer) -> None:
        del consumer.attachments[self]
        self.group.remove_member(consumer)
        if self.is_connected:
            return
        for topic in self.topics:
            topic.stop_feeding(self.group)
        if self.selector is not None:
            self.selector.free_closures()
        self.last_seen_ms = self.commits.clock.now_ms()
        self.away_since_ms = self.commits.clock.monotonic_ms()
        self.commits.save_soon(self)

    def append(self, message: Message) -> None:
        """Show a message of the private log."""
        message.log.tail = message.ref
        if message.due_ms:
            self.group.sweep.watch(message.log, message.due_ms)
        self.group.offer(message)

    def dispatch(self) -> None:
        self.group.dispatch()

    def note_held(self, due_ms: int) -> None:
        """A message of its backlog is about to move to the scheduler."""
        if due_ms > self.held_until_ms:
            self.held_until_ms = due_ms
            self.commits.save_next(self)  # An unshared one may be converted.

    def note_none_held(self) -> None:
        self.held_until_ms = 1  # With 0, its note would stay as it is.
        self.commits.save_next(self)

    def may_expire(self, ref: MessageRef, after: int) -> bool:
        acks = self.acks(ref.log)
        if len(acks.returned) + after < _MAX_PASSED or acks.is_returned(ref.seq):
            return True
        if not self.commits.store.healthy and self.context.quiet.try_start():
            logger.warning(
                "The %s waits behind expired messages, whose dead letters the store has no room "
                "for. Consume or purge the dead-letter queue, or free some space.",
                self,
            )
        return False

    def expire(self, messages: list[Message]) -> None:
        for message in messages:
            self.pass_expired(self.acks(message.log).unfinished[message.seq])

    def pass_expired(self, ref: MessageRef) -> None:
        """Leave an unfinished message to the sweep, which expires it for everyone at once."""
        acks = self.acks_if_any(ref.log)
        if acks is not None and acks.change(ref, State.READY):
            self.group.give_up([ref])
            self.group.sweep.watch(ref.log, 1)

    def unreserve(self, refs: list[MessageRef]) -> None:
        """These are about to leave their log, so none waits for its group's owner any more."""
        self.group.unpark(refs)
        for message in self.group.take_reserved(refs) if self.is_shared else ():
            self.pass_expired(message.ref)

    def lose(self, ref: MessageRef) -> None:
        if self.group.reclaim(ref) is not None:
            self.expired += 1
            self.acks(ref.log).finish_at(ref.seq)
            self.context.delivery.runtime.defer(self.dispatch)

    def reissued(self, message: Message) -> Message:
        return self._copy(message, message.seq)

    def replayed(self, message: Message) -> Message:
        """A failover client rejects IDs that it has seen, so a replay has a new one underneath."""
        return self._copy(
            message,
            self.commits.next_id(),
            producer_id=f"ID:mantou-replay-{self.replay_id}:1:{message.log.id}",
            producer_sequence=message.ref.ordinal,
            shown_id=message.content.message_id,
        )

    def move(self, positions: list[MessageRef], *, forwards: bool = False) -> None:
        """Read on from these positions. What is in flight no longer counts.

        With `forwards`, only the messages up to them are finished, and nothing comes again.
        """
        group = self.group
        moves = [(self.acks(each.log), each) for each in positions if not each.log.dropped]
        group.stop_reading()
        self.replay_id = self.commits.next_id()
        pending = self.pending()[0]
        for acks, position in moves:
            if forwards and position.seq < acks.position().seq:
                skipped = [ref for ref in acks.unfinished.values() if ref.seq <= position.seq]
                group.give_up(skipped)
                acks.finish(skipped)
            else:
                group.replay_through_seq = max(group.replay_through_seq, acks.start.seq)
                group.give_up(list(acks.unfinished.values()))
                acks.move(position if position.seq > acks.log.floor_seq else acks.log.floor())
            if acks.log.durable:  # In one batch with the prepared transactions that this concerns.
                self.commits.save_next(acks)
        self.skipped += max(0, pending - self.pending()[0])
        self.commits.save_soon(self)
        group.read_again()

    def skip(self, refs: list[MessageRef]) -> None:
        """Finish messages from anywhere in the private log, in flight or not."""
        acks = self.acks(self.private_log())
        self.group.stop_reading()
        for ref in refs:
            if ref.seq in acks.unfinished:
                acks.finish_at(ref.seq)
            elif acks.is_pending(ref.seq) and ref.seq not in ref.log.held:
                ref.log.cut_out(ref)
                acks.tally = None
                acks.touch()
            else:
                continue
            self.skipped += 1
        self.group.read_again()

    def drop(self) -> None:
        """It has left its topics."""
        self._is_dropped = True
        if self.private is not None:
            self.group.drop_log(self.private)
            self.private.drop()
        self.commits.save_next(self)

    def save(self, batch: Batch) -> None:
        last_seen_ms = self.last_seen_ms if self.has_connected else -self.last_seen_ms
        record = SubscriptionRecord(
            self.id,
            self.client_id,
            self.name,
            self.address.name,
            self.selector.text if self.selector else "",
            subscription_flags(self.key.namespace, self.no_local),
            self.owner_name,
            0 if self.is_connected else last_seen_ms,
            self.replay_id,
            self.group.replay_through_seq,
        )
        batch.records[SubscriptionRecord, self.id] = None if self._is_dropped else record
        if self.held_until_ms:
            note = NoteRecord(self.id, f"{HELD_PREFIX}{self.id}", b"%d" % self.held_until_ms)
            batch.records[NoteRecord, self.id] = None if self._is_dropped else note

    def saved(self, committed: bool) -> None:
        pass

    def _copy(self, message: Message, tag: int, **changes: object) -> Message:
        delivery, ref = self.context.delivery, message.ref
        copy = variant(delivery.format, delivery.runtime.faults, message, tag, **changes)
        copy.due_ms = message.due_ms
        # One that is held in memory would still have the reference that an old ack names.
        copy.ref = MessageRef(ref.log, ref.seq, ref.ordinal, ref.volume, ref.size)
        return copy

    def _add_acks(self, start: MessageRef) -> PositionAckState:
        sizes = self.context.delivery.pages.sizes
        acks = PositionAckState(self.commits.next_id(), self, start, sizes)
        self.group.add_log(acks)
        return acks

    def _connect(self, topic: Destination) -> None:
        topic.feed(self.group, self.selector)
        for log in topic.logs.values():
            self.acks(log)

    def _all_acks(self) -> list[PositionAckState]:
        return [self.acks(log) for log in self.group.acks]
