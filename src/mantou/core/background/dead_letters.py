"""Move rejected, held and expired messages aside. The copy and the removal are one commit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from mantou.core.background.advisories import Advisories
from mantou.core.background.quarantine import Quarantine
from mantou.core.background.redelivery import (
    MAX_REDELIVERIES,
    PLUGIN_RETRIES,
    Retry,
    delay_for,
    plugin_retries,
)
from mantou.core.delivery.consumer import Consumer
from mantou.core.delivery.pending_moves import PendingMoves
from mantou.core.delivery.source import Source, SourceOwner
from mantou.core.destinations import dead_letter_headers, lineage
from mantou.core.destinations.context import DestinationContext
from mantou.core.destinations.destination import Destination
from mantou.core.destinations.queue import Queue
from mantou.core.destinations.subscription import Subscription
from mantou.core.destinations.topic import subscribers_of
from mantou.core.model.address import QUARANTINE, Address, queue
from mantou.core.model.content import MAX_LONG, Content, Long
from mantou.core.model.errors import BrokerError, Done, StoreError, StoreLost
from mantou.core.model.message import PERSISTENT
from mantou.core.model.settings import DeadLetterPolicy
from mantou.core.persistence.group_commit import Change, Settlement, until_done
from mantou.core.persistence.log import Log, LogOwner, Message, MessageRef
from mantou.core.persistence.states import State
from mantou.core.persistence.store_loop import RETRY_MS
from mantou.core.publishing.publisher import Publisher
from mantou.core.publishing.schedule import Schedule

DUPLICATES = queue("Mantou.Duplicates")
# Java does not reject a message for its count if it has this.
_REDELIVERY_DELAY = "redeliveryDelay"
_MAX_RETRY_MS = 8_000
_PUT_OFF_MS = 60_000

Holder = Queue | Subscription


@dataclass(slots=True)
class DeadLetterBatch:
    """What is to be sent in the place of some messages, and counted once that is stored."""

    messages: list[Message] = field(default_factory=list)
    expired: list[LogOwner] = field(default_factory=list)  # once for each who missed one
    letters: int = 0
    duplicates: int = 0


class _Reason(NamedTuple):
    cause: str | None  # None: it expired
    is_duplicate: bool = False
    holds: Mapping[MessageRef, Retry] | None = None
    moves: PendingMoves | None = None  # of the client that rejected it


class DeadLetters:
    def __init__(
        self,
        context: DestinationContext,
        publisher: Publisher,
        schedule: Schedule,
        advisories: Advisories,
        quarantine: Quarantine,
    ) -> None:
        self._context = context.delivery
        self._runtime = context.delivery.runtime
        self._settings = context.delivery.settings
        self._publisher = publisher
        self._schedule = schedule
        self._advisories = advisories
        self._quarantine = quarantine
        context.dead_letter = self._expire
        context.queue_expiry.finish = self._expire_due

    def is_dead_letter_destination(self, address: Address) -> bool:
        return dead_letter_headers.is_dead_letter_destination(self._settings.now, address)

    def reject(
        self, consumer: Consumer, refs: list[MessageRef], cause: str | None, duplicate: bool
    ) -> None:
        """Finish messages that a consumer had in flight. With no cause, they expired."""
        for source, run in consumer.by_source(refs):
            # ActiveMQ counts an expiry as a consumer's dequeue only on a non-durable topic.
            if cause is not None or not source.redelivers:
                consumer.rejected += len(run)
            if not source.redelivers:
                source.settle(run)
                source.owner.count_expired(len(run) if cause is None else 0)
            elif cause is not None and self._is_last_stop(source.owner, duplicate):
                consumer.kept += run
            elif run:
                # The mark that would cover them in a crash may go first, with the last consumer.
                source.count_seen(run)
                source.change(run, State.MOVING)
                moves = consumer.client.moves
                reason = _Reason(cause, duplicate, moves=moves)
                holder = _holder(source)
                self._runtime.spawn(
                    self._fetch_and_move(holder, run, reason, moves.begin(), RETRY_MS)
                )

    async def schedule(
        self, source: Source, holds: Mapping[MessageRef, Retry]
    ) -> BrokerError | None:
        """Move held messages to the scheduler. After a failure, that is tried again unasked."""
        outcome: list[BrokerError | None] = []
        refs, reason = sorted(holds, key=attrgetter("log.id")), _Reason("", holds=holds)
        await self._fetch_and_move(_holder(source), refs, reason, outcome.append, RETRY_MS)
        return outcome[0]

    def add_expired(
        self, batch: DeadLetterBatch, message: Message, missed: list[Subscription]
    ) -> None:
        """Add what follows from a message's expiry, in a queue or for these subscribers."""
        address = message.content.destination
        policy = self._settings.now.policy_for(address).dead_letters
        advisory = self._advisories.about_message("Expired", address, message)
        # A dead letter moves on by the policy of its queue, but never round in that policy.
        if policy.process_expired and not dead_letter_headers.is_target_of(policy, address):
            cause = f"java.lang.Throwable: Message Expired. Expiration:{message.due_ms}"
            for some in (
                [[each] for each in missed] if policy.per_subscriber and missed else [missed]
            ):
                self._add_letter(batch, policy, message, cause, some)
        batch.messages += advisory
        batch.expired += [message.log.owner] * max(1, len(missed))

    def commit(self, batch: DeadLetterBatch, settled: Sequence[Settlement], done: Done) -> None:
        counters = self._context.counters

        def finished(error: BrokerError | None) -> None:
            if error is None:
                counters.dead_letters += batch.letters
                counters.rejected_duplicates += batch.duplicates
                counters.expired += len(batch.expired)
                for origin in batch.expired:
                    origin.expired += 1
            done(error)

        self._publisher.stage(Change(finished, batch.messages, settled, is_move=True))

    def _expire(self, queue: SourceOwner, messages: list[Message]) -> None:
        refs = [message.ref for message in messages]
        self._move(_holder(queue.source), refs, messages, _Reason(None), lambda _: None, RETRY_MS)

    async def _expire_due(self, log: Log, refs: list[MessageRef]) -> None:
        """Finish those of a queue's due messages that are with no consumer."""
        assert isinstance(log.owner, Queue)
        if messages := await log.owner.take_due(log, refs):
            self._expire(log.owner, messages)

    def _is_last_stop(self, source: SourceOwner, duplicate: bool) -> bool:
        """A dead-letter queue never feeds itself, and dropping the message would lose it."""
        return isinstance(source, Destination) and (
            source.address in (DUPLICATES, QUARANTINE)
            or (not duplicate and self.is_dead_letter_destination(source.address))
        )

    async def _fetch_and_move(
        self, source: Holder, refs: list[MessageRef], reason: _Reason, done: Done, retry_ms: int
    ) -> None:
        failure: BrokerError | None = None
        for log, run in groupby(refs, attrgetter("log")):
            rest = list(run)
            while rest:
                some = self._context.pages.first_page(rest)
                del rest[: len(some)]
                try:
                    messages = await self._context.pages.fetch(log, some)
                except Exception as error:
                    failure = StoreError(f"A rejected message could not be read. {error}")
                    self._move_later(source, some, reason, retry_ms)
                    continue
                some = self._quarantine.take_unread(log, some, messages)
                try:
                    move = partial(self._move, source, some, messages, reason, retry_ms=retry_ms)
                    await until_done(move)
                except BrokerError as error:
                    failure = error
        done(failure)

    def _move(
        self,
        source: Holder,
        refs: list[MessageRef],
        messages: list[Message],
        reason: _Reason,
        done: Done,
        retry_ms: int,
    ) -> None:
        batch, by_seq = DeadLetterBatch(), {ref.seq: ref for ref in refs}
        now_ms = self._runtime.clock.now_ms()
        order = {seq: position for position, seq in enumerate(by_seq)}  # that of their delivery
        for message in sorted(messages, key=lambda each: order[each.seq]):
            if (
                isinstance(source, Subscription)
                and reason.cause is None
                and 0 < message.due_ms <= now_ms
            ):
                # It has expired for the other subscribers too, who all share one dead letter.
                source.pass_expired(by_seq.pop(message.seq))
                continue
            try:
                ref = by_seq[message.seq]
                if reason.holds is None:
                    self._add(batch, source, ref, message, reason)
                elif not _is_withdrawn(source, ref):
                    self._add_held(batch, source, message, reason.holds[ref])
            except Exception as error:
                self._runtime.faults.report("Making a dead letter", error)
                source.group.delay([by_seq.pop(message.seq)], _PUT_OFF_MS)
        refs = list(by_seq.values())

        def finished(error: BrokerError | None) -> None:
            if error is not None and not isinstance(error, StoreLost):
                self._move_later(source, refs, reason, retry_ms)
            elif error is None and isinstance(source, Subscription) and source.deleted:
                self._schedule.cancel(batch.messages)  # They may be newer than a namesake.
            done(error)

        self.commit(batch, ((source.group, refs),), finished)

    def _move_later(
        self, source: Holder, refs: list[MessageRef], reason: _Reason, delay_ms: int
    ) -> None:
        """Until then the messages stay hidden where they are, with no copy in memory."""

        def again() -> None:
            retry_ms = min(2 * delay_ms, _MAX_RETRY_MS)
            self._runtime.spawn(self._fetch_and_move(source, refs, reason, ended, retry_ms))

        def ended(error: BrokerError | None) -> None:
            if reason.moves is not None:
                reason.moves.put_off -= 1

        if reason.moves is not None:
            reason.moves.put_off += 1
        self._runtime.clock.call_later(delay_ms, again)

    def _add_held(
        self, batch: DeadLetterBatch, source: Holder, message: Message, retry: Retry
    ) -> None:
        content = message.content
        if 0 < content.expiration_ms < retry.due_ms:  # It goes back in time to expire there.
            retry = retry._replace(due_ms=content.expiration_ms)
        properties = {**content.properties, PLUGIN_RETRIES: plugin_retries(content)}
        batch.messages.append(
            self._again(message, replace(content, properties=properties), source, retry)
        )

    def _add(
        self,
        batch: DeadLetterBatch,
        source: Holder,
        ref: MessageRef,
        message: Message,
        reason: _Reason,
    ) -> None:
        content, cause = message.content, reason.cause
        subscribers = [source] if isinstance(source, Subscription) else []
        if cause is None:
            self.add_expired(batch, message, subscribers)
            return
        if reason.is_duplicate:
            batch.messages += self._place(message, DUPLICATES, cause, subscribers, 0)
            batch.duplicates += 1
            return
        redelivery = self._settings.now.redelivery.get(content.destination)
        if redelivery is not None and not content.destination.is_temporary:
            attempts = plugin_retries(content)
            if attempts < redelivery.max_redeliveries or redelivery.max_redeliveries < 0:
                if PLUGIN_RETRIES in content.properties:
                    counted = {**content.properties, PLUGIN_RETRIES: attempts + 1}
                    content = replace(content, properties=counted)
                delay_ms = delay_for(redelivery, attempts, self._runtime.random)
                count = min(content.redeliveries + 1, MAX_REDELIVERIES)
                retry = Retry(delay_ms, self._runtime.clock.now_ms() + delay_ms, count)
                if not _is_withdrawn(source, ref):
                    batch.messages.append(self._again(message, content, source, retry))
                return
            if not redelivery.dead_letter_when_exhausted:
                return
        policy = self._settings.now.policy_for(content.destination).dead_letters
        if policy.process_expired or not 0 < message.due_ms <= self._runtime.clock.now_ms():
            self._add_letter(batch, policy, message, cause, subscribers)

    def _add_letter(
        self,
        batch: DeadLetterBatch,
        policy: DeadLetterPolicy,
        message: Message,
        cause: str,
        subscribers: list[Subscription],
    ) -> None:
        content = message.content
        if policy.discard or not (message.flags & PERSISTENT or policy.process_non_persistent):
            return
        expiration_ms = policy.expiration_ms and self._runtime.clock.now_ms() + policy.expiration_ms
        target = dead_letter_headers.target_for(policy, content.destination, subscribers)
        if (
            len(target.name) > self._settings.now.limits.max_name_length
            or target == content.destination
        ):
            target = DeadLetterPolicy().shared
        batch.messages += [
            *self._place(message, target, cause, subscribers, min(expiration_ms, MAX_LONG)),
            *self._advisories.about_message("MessageDLQd", content.destination, message),
        ]
        batch.letters += 1

    def _place(
        self,
        message: Message,
        target: Address,
        cause: str,
        missed: list[Subscription],
        expiration_ms: int,
    ) -> list[Message]:
        publisher, content = self._publisher, message.content
        letter, origin = publisher.with_new_identity(content), content.destination
        if (
            not missed
            and dead_letter_headers.CAUSE in content.properties
            and self.is_dead_letter_destination(origin)
        ):
            origin = content.original_destination or origin  # It can still be retried there.
        else:
            letter = dead_letter_headers.addressed_to(
                letter, missed, subscribers_of(message.log) if missed[1:] else ()
            )
        letter = dead_letter_headers.as_dead_letter(letter, target, cause, expiration_ms, origin)
        letter.properties.pop(PLUGIN_RETRIES, None)
        return publisher.place_routed(letter, origin)

    def _again(self, message: Message, content: Content, source: Holder, retry: Retry) -> Message:
        again = replace(
            self._publisher.with_new_identity(content),
            properties={**content.properties, _REDELIVERY_DELAY: Long(retry.delay_ms)},
            redeliveries=retry.redeliveries,
            lineage=lineage.of(message),
        )
        return self._schedule.redelivery(again, source, retry.due_ms)


def _holder(source: Source) -> Holder:
    assert isinstance(source.owner, Queue | Subscription)
    return source.owner


def _is_withdrawn(source: Holder, ref: MessageRef) -> bool:
    """Whether an operator took it while it was in flight, so that it must not come back."""
    if isinstance(source, Subscription):
        acks = source.acks_if_any(ref.log)
        return acks is None or not acks.pin(ref)
    return source.was_purged_while_held(ref)
