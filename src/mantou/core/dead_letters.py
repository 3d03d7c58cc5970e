"""Move rejected and expired messages aside. The copy and the removal are one commit."""

import logging
import random
from collections import OrderedDict
from dataclasses import replace
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import TYPE_CHECKING

from mantou.core.address import Address, Kind, queue
from mantou.core.consumer import Consumer
from mantou.core.content import Content, Long, Value
from mantou.core.destination import Destination
from mantou.core.errors import BrokerError, StoreError, StoreLost
from mantou.core.journal import RETRY_MS, Change, Source
from mantou.core.log import MESSAGE_OVERHEAD_BYTES
from mantou.core.message import PERSISTENT, Exposure, Message, Place
from mantou.core.patterns import PatternMap
from mantou.core.reader import fetch, first_page
from mantou.core.settings import MB, DeadLetterPolicy, RedeliveryPolicy
from mantou.core.subscription import Subscription
from mantou.core.topic import Topic

if TYPE_CHECKING:
    from mantou.core.broker import Broker

logger = logging.getLogger("mantou.delivery")

DUPLICATES = queue("Mantou.Duplicates")
CAUSE = "dlqDeliveryFailureCause"
# Which durable subscriber a dead letter came from, so that a retry reaches it alone.
SUBSCRIBER_CLIENT_ID = "mantouClientId"
SUBSCRIBER_NAME = "mantouSubscriptionName"
_MAX_CAUSE_LENGTH = 4_000
_REMEMBERED_EXPIRIES = 20_000
_MAX_REFUSED_BYTES = 4 * MB
_PUT_OFF_MS = 60_000


class DeadLetters:
    def __init__(self, broker: "Broker") -> None:
        self._broker = broker
        settings = broker.settings
        policies = [settings.default_policy, *(policy for _, policy in settings.policies)]
        self._policies = {policy.dead_letters for policy in policies}
        self._redelivery: PatternMap[RedeliveryPolicy] = PatternMap()
        for address, policy in settings.redelivery_policies:
            self._redelivery.add(address, policy)
        # A topic's message expires for each subscriber, and one dead letter is enough.
        self._expired: OrderedDict[int, None] = OrderedDict()
        self._refused_bytes = 0  # of copies that wait for the store to have room

    def is_dead_letter_destination(self, address: Address) -> bool:
        return any(
            address.name.startswith((policy.queue_prefix, policy.topic_prefix))
            and bool(policy.queue_prefix and policy.topic_prefix)
            if policy.individual
            else address == policy.shared
            for policy in self._policies
        )

    def expire(self, source: Source, messages: list[Message]) -> None:
        """Finish expired messages that the caller holds."""
        if isinstance(source, Topic):  # a non-durable subscriber has no claim on a message
            source.count_expired(len(messages))
            return
        self._bury(source, [message.place for message in messages], messages, None, False)

    def reject(
        self, consumer: Consumer, places: list[Place], cause: str | None, *, duplicate: bool = False
    ) -> None:
        """Finish messages that a consumer had in flight. With no cause, they expired."""
        for source, run in consumer.by_source(places):
            if not run:
                continue
            if isinstance(source, Topic):  # a plain subscriber has no claim on a message
                source.settle(run)
                source.count_expired(len(run) if cause is None else 0)
            elif cause is not None and not duplicate and self._is_last_stop(source):
                consumer.kept += run
            else:
                consumer.client.begin_burial()
                self._broker.spawn(self._fetch_and_bury(consumer, source, run, cause, duplicate))

    def _is_last_stop(self, source: Source) -> bool:
        """A dead-letter queue never feeds itself, and dropping the message would lose it."""
        return isinstance(source, Destination) and self.is_dead_letter_destination(source.address)

    async def _fetch_and_bury(
        self,
        consumer: Consumer,
        source: Source,
        places: list[Place],
        cause: str | None,
        duplicate: bool,
    ) -> None:
        journal = self._broker.journal
        finished = 0
        try:
            for log, run in groupby(places, attrgetter("log")):
                rest = list(run)
                while rest:
                    some = first_page(rest, MB)
                    messages = await journal.call(partial(fetch, log, some))
                    self._bury(source, some, messages, cause, duplicate)
                    finished += len(some)
                    del rest[: len(some)]
        except StoreError:
            source.release(places[finished:], Exposure.SEEN)
        finally:
            consumer.client.end_burial()

    def _bury(
        self,
        source: Source,
        places: list[Place],
        messages: list[Message],
        cause: str | None,
        duplicate: bool,
    ) -> None:
        assert isinstance(source, Destination | Subscription)
        copies: list[Message] = []
        try:
            for message in messages:
                if cause is None:
                    copies += self._copies_of_expired(source, message)
                else:
                    copies += self._copies_of_rejected(source, message, cause, duplicate)
        except BrokerError as error:
            logger.error("A dead letter could not be made, so the message stays: %s", error)
            self._put_off(source, places)
        else:
            self._move(source, places, copies)

    def _move(self, source: Source, places: list[Place], copies: list[Message]) -> None:
        broker = self._broker
        size = sum(len(copy.payload) + MESSAGE_OVERHEAD_BYTES for copy in copies)

        def again() -> None:
            self._refused_bytes -= size
            self._move(source, places, copies)

        def finished(error: BrokerError | None) -> None:
            if error is None or isinstance(error, StoreLost):
                return
            if self._refused_bytes > _MAX_REFUSED_BYTES:
                self._put_off(source, places)
            else:
                self._refused_bytes += size
                broker.clock.call_later(RETRY_MS, again)

        broker.journal.submit(Change(finished, copies, ((source, places),)))

    def _put_off(self, source: Source, places: list[Place]) -> None:
        """Leave the messages where they are, hidden for a while, and keep no copy in memory."""
        for place in places:
            self._expired.pop(place.seq, None)
        self._broker.clock.call_later(_PUT_OFF_MS, lambda: source.release(places, Exposure.UNSEEN))

    def _copies_of_expired(
        self, source: Destination | Subscription, message: Message
    ) -> list[Message]:
        broker = self._broker
        source.expired += 1
        if isinstance(source, Subscription):
            if message.seq in self._expired:
                return []
            self._expired[message.seq] = None
            if len(self._expired) > _REMEMBERED_EXPIRIES:
                self._expired.popitem(last=False)
            message.log.owner.expired += message.log.owner is not source
        broker.counters.expired += 1
        origin = message.log.owner.address
        copies = broker.advisories.about_message("Expired", origin, message)
        policy = message.log.owner.policy.dead_letters
        if policy.process_expired and not self.is_dead_letter_destination(origin):
            cause = f"java.lang.Throwable: Message Expired. Expiration:{message.due_ms}"
            copies += self._dead_letter(policy, message, cause, None)
        return copies

    def _copies_of_rejected(
        self, source: Destination | Subscription, message: Message, cause: str, duplicate: bool
    ) -> list[Message]:
        broker = self._broker
        subscriber = source if isinstance(source, Subscription) else None
        content = message.content
        if duplicate:
            broker.counters.rejected_duplicates += 1
            return self._send(_as_dead_letter(content, DUPLICATES, cause, subscriber, 0))
        redelivery = self._redelivery.closest(content.destination)
        if redelivery is not None and not content.destination.is_temporary:
            attempts = content.redeliveries
            if attempts < redelivery.max_redeliveries or redelivery.max_redeliveries < 0:
                return [self._redeliver(content, subscriber, _delay_ms(redelivery, attempts))]
            if not redelivery.dead_letter_when_exhausted:
                return []
        policy = broker.policy_for(content.destination).dead_letters
        return self._dead_letter(policy, message, cause, subscriber)

    def _dead_letter(
        self,
        policy: DeadLetterPolicy,
        message: Message,
        cause: str,
        subscriber: Subscription | None,
    ) -> list[Message]:
        broker = self._broker
        if policy.discard or not (message.flags & PERSISTENT or policy.process_non_persistent):
            return []
        content = message.content
        broker.counters.dead_letters += 1
        expiration_ms = policy.expiration_ms and broker.clock.now_ms() + policy.expiration_ms
        target = _target(policy, content.destination, subscriber)
        return [
            *self._send(_as_dead_letter(content, target, cause, subscriber, expiration_ms)),
            *broker.advisories.about_message("MessageDLQd", content.destination, message),
        ]

    def _send(self, content: Content) -> list[Message]:
        return [
            self._broker.message_for(self._broker.destinations.open(content.destination), content)
        ]

    def _redeliver(
        self, content: Content, subscriber: Subscription | None, delay_ms: int
    ) -> Message:
        again = replace(
            self._broker.with_new_identity(content),
            properties={
                **content.properties,
                **_tags(subscriber),
                "redeliveryDelay": Long(delay_ms),
            },
            redeliveries=content.redeliveries + 1,
        )
        return self._broker.scheduler.redelivery(again, self._broker.clock.now_ms() + delay_ms)


def subscriber_of(broker: "Broker", content: Content, topic: Address) -> Subscription | None:
    """The durable subscription that a dead letter names, if it still follows that topic."""
    client_id, name = (content.properties.get(k) for k in (SUBSCRIBER_CLIENT_ID, SUBSCRIBER_NAME))
    subscription = broker.subscriptions.get(str(client_id), str(name))
    if subscription and any(part.matches(topic) for part in subscription.address.parts()):
        return subscription
    return None


def _tags(subscriber: Subscription | None) -> dict[str, Value]:
    if subscriber is None:
        return {}
    return {SUBSCRIBER_CLIENT_ID: subscriber.client_id, SUBSCRIBER_NAME: subscriber.name}


def _as_dead_letter(
    content: Content,
    target: Address,
    cause: str,
    subscriber: Subscription | None,
    expiration_ms: int,
) -> Content:
    properties = {**content.properties, **_tags(subscriber), CAUSE: cause[:_MAX_CAUSE_LENGTH]}
    properties["originalExpiration"] = Long(content.expiration_ms)
    if not content.persistent:
        properties["originalDeliveryMode"] = "NON_PERSISTENT"
    return replace(
        content,
        destination=target,
        original_destination=content.destination,
        properties=properties,
        persistent=True,
        expiration_ms=expiration_ms,
        redeliveries=0,
    )


def _target(policy: DeadLetterPolicy, origin: Address, subscriber: Subscription | None) -> Address:
    if not policy.individual or origin.is_temporary:
        return policy.shared
    if origin.is_queue:
        name = policy.queue_prefix + origin.name + policy.queue_suffix
        return Address(Kind.QUEUE if policy.use_queue_for_queues else Kind.TOPIC, name)
    name = policy.topic_prefix + origin.name + policy.topic_suffix
    if policy.per_subscriber and subscriber is not None:
        name += f".{subscriber.client_id}:{subscriber.name}".translate(str.maketrans(",*>", "___"))
    return Address(Kind.QUEUE if policy.use_queue_for_topics else Kind.TOPIC, name)


def _delay_ms(policy: RedeliveryPolicy, attempts: int) -> int:
    delay: float = policy.delay_ms
    if attempts == 0:
        delay = policy.initial_delay_ms
    elif policy.backoff_multiplier > 1:
        delay = (policy.initial_delay_ms or delay) * policy.backoff_multiplier ** min(attempts, 40)
    delay = min(delay, policy.max_delay_ms or 2**40)
    return int(delay * (1 + random.uniform(-policy.jitter, policy.jitter)))
