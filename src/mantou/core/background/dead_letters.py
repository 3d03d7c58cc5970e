"""Move rejected, held and expired messages aside. The copy and the removal are one commit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from operator import attrgetter
from random import Random
from typing import TYPE_CHECKING, NamedTuple

from mantou.core.delivery.consumer import Consumer
from mantou.core.destinations import dead_letter_headers, lineage
from mantou.core.destinations.backlog import Holder
from mantou.core.destinations.destination import Destination
from mantou.core.destinations.queue import Queue
from mantou.core.destinations.subscription import Subscription, subscribers_of
from mantou.core.destinations.topic import Topic
from mantou.core.model.address import QUARANTINE, Address, queue
from mantou.core.model.content import MAX_LONG, Content, Long
from mantou.core.model.errors import BrokerError, Done, StoreError, StoreLost
from mantou.core.model.message import PERSISTENT, Exposure
from mantou.core.model.policies import PolicyMap
from mantou.core.model.settings import MB, DeadLetterPolicy, RedeliveryPolicy
from mantou.core.persistence.group_commit import RETRY_MS, Change, Settlement, until_done
from mantou.core.persistence.log import Log, Message, MessageRef
from mantou.core.persistence.reader import fetch, first_page

if TYPE_CHECKING:
    from mantou.core.broker import Broker
    from mantou.core.sessions.client import Client

DUPLICATES = queue("Mantou.Duplicates")
MAX_REDELIVERIES = 2**31 - 1
# Java does not reject a message for its count if it has this.
_REDELIVERY_DELAY = "redeliveryDelay"
# How much of its count is the redelivery plugin's doing, once a message has been held.
_PLUGIN_RETRIES = "mantouPluginRetries"
_MAX_RETRY_MS = 8_000
_PUT_OFF_MS = 60_000


@dataclass(slots=True)
class DeadLetterBatch:
    """What is to be sent in the place of some messages, and counted once that is stored."""

    messages: list[Message] = field(default_factory=list)
    expired: list[Holder] = field(default_factory=list)  # once for each who missed one
    letters: int = 0
    duplicates: int = 0


class Retry(NamedTuple):
    delay_ms: int
    due_ms: int
    redeliveries: int  # the message's count from then on


class _Reason(NamedTuple):
    cause: str | None  # None: it expired
    is_duplicate: bool = False
    holds: Mapping[MessageRef, Retry] | None = None
    client: "Client | None" = None  # who rejected it


class DeadLetters:
    def __init__(self, broker: "Broker") -> None:
        self._broker = broker
        settings = broker.settings
        policies = [settings.default_policy, *(policy for _, policy in settings.policies)]
        self._policies = {policy.dead_letters for policy in policies} | {DeadLetterPolicy()}
        self._redelivery = PolicyMap(settings.redelivery_policies)

    def is_dead_letter_destination(self, address: Address) -> bool:
        return any(dead_letter_headers.is_target_of(policy, address) for policy in self._policies)

    def expire(self, source: Holder, messages: list[Message]) -> None:
        """Finish expired messages that the caller holds."""
        if isinstance(source, Topic):  # a non-durable subscriber has no claim on a message
            source.count_expired(len(messages))
            return
        refs = [message.ref for message in messages]
        self._bury(source, refs, messages, _Reason(None), lambda error: None, RETRY_MS)

    async def expire_due(self, log: Log, refs: list[MessageRef]) -> None:
        """Finish those of a queue's due messages that are with no consumer."""
        assert isinstance(log.owner, Queue)
        messages = await log.owner.sweep.take(log.owner, log, refs)
        if messages := messages + log.owner.take_aside(refs):
            self.expire(log.owner, sorted(messages, key=attrgetter("due_ms", "seq")))

    def reject(
        self,
        consumer: Consumer,
        refs: list[MessageRef],
        cause: str | None,
        *,
        duplicate: bool = False,
    ) -> None:
        """Finish messages that a consumer had in flight. With no cause, they expired."""
        for source, run in consumer.by_source(refs):
            assert isinstance(source, Destination | Subscription)
            # ActiveMQ counts an expiry as a consumer's dequeue only on a non-durable topic.
            if cause is not None or isinstance(source, Topic):
                consumer.rejected += len(run)
            if isinstance(source, Topic):
                source.settle(run)
                source.count_expired(len(run) if cause is None else 0)
            elif cause is not None and self._is_last_stop(source, duplicate):
                consumer.kept += run
            elif run:
                # The mark that would cover them in a crash may go first, with the last consumer.
                source.count_seen(run)
                reason = _Reason(cause, duplicate, client=consumer.client)
                done = consumer.client.begin_burial()
                self._broker.spawn(self._fetch_and_bury(source, run, reason, done, RETRY_MS))

    async def schedule(
        self, source: Holder, holds: Mapping[MessageRef, Retry]
    ) -> BrokerError | None:
        """Move held messages to the scheduler. After a failure, that is tried again unasked."""
        outcome: list[BrokerError | None] = []
        refs, reason = sorted(holds, key=attrgetter("log.id")), _Reason("", holds=holds)
        await self._fetch_and_bury(source, refs, reason, outcome.append, RETRY_MS)
        return outcome[0]

    def add_expired(
        self, burial: DeadLetterBatch, message: Message, missed: list[Subscription]
    ) -> None:
        """Add what follows from a message's expiry, in a queue or for these subscribers."""
        address = message.content.destination
        policy = self._broker.policy_for(address).dead_letters
        advisory = self._broker.advisories.about_message("Expired", address, message)
        # A dead letter moves on by the policy of its queue, but never round in that policy.
        if policy.process_expired and not dead_letter_headers.is_target_of(policy, address):
            cause = f"java.lang.Throwable: Message Expired. Expiration:{message.due_ms}"
            for some in (
                [[each] for each in missed] if policy.per_subscriber and missed else [missed]
            ):
                self._add_letter(burial, policy, message, cause, some)
        burial.messages += advisory
        burial.expired += [message.log.owner] * max(1, len(missed))

    def commit(self, burial: DeadLetterBatch, settled: Sequence[Settlement], done: Done) -> None:
        counters = self._broker.counters

        def finished(error: BrokerError | None) -> None:
            if error is None:
                counters.dead_letters += burial.letters
                counters.rejected_duplicates += burial.duplicates
                counters.expired += len(burial.expired)
                for origin in burial.expired:
                    origin.expired += 1
            done(error)

        self._broker.publisher.stage(Change(finished, burial.messages, settled, is_move=True))

    def _is_last_stop(self, source: Holder, duplicate: bool) -> bool:
        """A dead-letter queue never feeds itself, and dropping the message would lose it."""
        return isinstance(source, Destination) and (
            source.address in (DUPLICATES, QUARANTINE)
            or (not duplicate and self.is_dead_letter_destination(source.address))
        )

    async def _fetch_and_bury(
        self, source: Holder, refs: list[MessageRef], reason: _Reason, done: Done, retry_ms: int
    ) -> None:
        failure: BrokerError | None = None
        for log, run in groupby(refs, attrgetter("log")):
            rest = list(run)
            while rest:
                some = first_page(rest, MB)
                del rest[: len(some)]
                try:
                    messages = await log.commits.call(partial(fetch, log, some))
                except Exception as error:
                    failure = StoreError(f"A rejected message could not be read. {error}")
                    self._bury_later(source, some, reason, retry_ms)
                    continue
                some = self._broker.quarantine.take_unread(log, some, messages)
                try:
                    bury = partial(self._bury, source, some, messages, reason, retry_ms=retry_ms)
                    await until_done(bury)
                except BrokerError as error:
                    failure = error
        done(failure)

    def _bury(
        self,
        source: Holder,
        refs: list[MessageRef],
        messages: list[Message],
        reason: _Reason,
        done: Done,
        retry_ms: int,
    ) -> None:
        burial, by_seq = DeadLetterBatch(), {ref.seq: ref for ref in refs}
        now_ms = self._broker.clock.now_ms()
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
                    self._add(burial, source, ref, message, reason)
                elif not _is_withdrawn(source, ref):
                    self._add_held(burial, source, message, reason.holds[ref])
            except Exception as error:
                self._broker.faults.report("Making a dead letter", error)
                release = partial(source.release, [by_seq.pop(message.seq)], Exposure.UNSEEN)
                self._broker.clock.call_later(_PUT_OFF_MS, release)
        refs = list(by_seq.values())

        def finished(error: BrokerError | None) -> None:
            if error is not None and not isinstance(error, StoreLost):
                self._bury_later(source, refs, reason, retry_ms)
            done(error)

        self.commit(burial, ((source, refs),), finished)

    def _bury_later(
        self, source: Holder, refs: list[MessageRef], reason: _Reason, delay_ms: int
    ) -> None:
        """Until then the messages stay hidden where they are, with no copy in memory."""

        def again() -> None:
            retry_ms = min(2 * delay_ms, _MAX_RETRY_MS)
            self._broker.spawn(self._fetch_and_bury(source, refs, reason, ended, retry_ms))

        def ended(error: BrokerError | None) -> None:
            if reason.client is not None:
                reason.client.put_off_burials -= 1

        if reason.client is not None:
            reason.client.put_off_burials += 1
        self._broker.clock.call_later(delay_ms, again)

    def _add_held(
        self, burial: DeadLetterBatch, source: Holder, message: Message, retry: Retry
    ) -> None:
        content = message.content
        if 0 < content.expiration_ms < retry.due_ms:  # It goes back in time to expire there.
            retry = retry._replace(due_ms=content.expiration_ms)
        properties = {**content.properties, _PLUGIN_RETRIES: _plugin_retries(content)}
        burial.messages.append(
            self._again(message, replace(content, properties=properties), source, retry)
        )

    def _add(
        self,
        burial: DeadLetterBatch,
        source: Holder,
        ref: MessageRef,
        message: Message,
        reason: _Reason,
    ) -> None:
        broker, content, cause = self._broker, message.content, reason.cause
        subscribers = [source] if isinstance(source, Subscription) else []
        if cause is None:
            self.add_expired(burial, message, subscribers)
            return
        if reason.is_duplicate:
            burial.messages += self._place(message, DUPLICATES, cause, subscribers, 0)
            burial.duplicates += 1
            return
        redelivery = self._redelivery.get(content.destination)
        if redelivery is not None and not content.destination.is_temporary:
            attempts = _plugin_retries(content)
            if attempts < redelivery.max_redeliveries or redelivery.max_redeliveries < 0:
                if _PLUGIN_RETRIES in content.properties:
                    counted = {**content.properties, _PLUGIN_RETRIES: attempts + 1}
                    content = replace(content, properties=counted)
                delay_ms = _delay_ms(redelivery, attempts, broker.random)
                count = min(content.redeliveries + 1, MAX_REDELIVERIES)
                retry = Retry(delay_ms, broker.clock.now_ms() + delay_ms, count)
                if not _is_withdrawn(source, ref):
                    burial.messages.append(self._again(message, content, source, retry))
                return
            if not redelivery.dead_letter_when_exhausted:
                return
        policy = broker.policy_for(content.destination).dead_letters
        if policy.process_expired or not 0 < message.due_ms <= broker.clock.now_ms():
            self._add_letter(burial, policy, message, cause, subscribers)

    def _add_letter(
        self,
        burial: DeadLetterBatch,
        policy: DeadLetterPolicy,
        message: Message,
        cause: str,
        subscribers: list[Subscription],
    ) -> None:
        broker, content = self._broker, message.content
        if policy.discard or not (message.flags & PERSISTENT or policy.process_non_persistent):
            return
        expiration_ms = policy.expiration_ms and broker.clock.now_ms() + policy.expiration_ms
        target = dead_letter_headers.target_for(policy, content.destination, subscribers)
        if len(target.name) > broker.limits.max_name_length or target == content.destination:
            target = DeadLetterPolicy().shared
        burial.messages += [
            *self._place(message, target, cause, subscribers, min(expiration_ms, MAX_LONG)),
            *broker.advisories.about_message("MessageDLQd", content.destination, message),
        ]
        burial.letters += 1

    def _place(
        self,
        message: Message,
        target: Address,
        cause: str,
        missed: list[Subscription],
        expiration_ms: int,
    ) -> list[Message]:
        publisher, content = self._broker.publisher, message.content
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
        letter.properties.pop(_PLUGIN_RETRIES, None)
        return publisher.place_routed(letter, origin)

    def _again(self, message: Message, content: Content, source: Holder, retry: Retry) -> Message:
        again = replace(
            self._broker.publisher.with_new_identity(content),
            properties={**content.properties, _REDELIVERY_DELAY: Long(retry.delay_ms)},
            redeliveries=retry.redeliveries,
            lineage=lineage.of(message),
        )
        return self._broker.scheduler.redelivery(again, source, retry.due_ms)


def _is_withdrawn(source: Holder, ref: MessageRef) -> bool:
    """Whether an operator took it while it was in flight, so that it must not come back."""
    if isinstance(source, Subscription):
        return source.pin(ref) is None
    return isinstance(source, Queue) and ref.seq in source.doomed


def _plugin_retries(content: Content) -> int:
    """The property may have been copied from another message, so the count bounds it."""
    stated = content.properties.get(_PLUGIN_RETRIES)
    if isinstance(stated, int) and 0 <= stated < content.redeliveries:
        return int(stated)
    return content.redeliveries


def _delay_ms(policy: RedeliveryPolicy, attempts: int, random: Random) -> int:
    delay: float = policy.delay_ms
    if attempts == 0:
        delay = policy.initial_delay_ms
    elif policy.backoff_multiplier > 1:
        delay = (policy.initial_delay_ms or delay) * policy.backoff_multiplier ** min(attempts, 40)
    delay = min(delay, policy.max_delay_ms or 2**40, 2**40)
    return int(delay * (1 + random.uniform(-policy.jitter, policy.jitter)))
