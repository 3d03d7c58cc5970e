"""Give a new subscriber what its topics have kept, ahead of anything new.

A non-durable one has no position in a log, so its past waits in memory, like the messages of one
that is slow. It gets the newest that fit in 32 MB.
"""

from dataclasses import replace
from operator import attrgetter

from mantou.core.delivery.connection import Connection
from mantou.core.delivery.consumer import Consumer
from mantou.core.destinations.context import DestinationContext
from mantou.core.destinations.directory import Directory
from mantou.core.destinations.retained import Retained
from mantou.core.destinations.routes import Routes
from mantou.core.destinations.subscription import Subscription
from mantou.core.destinations.topic import Topic
from mantou.core.model.address import Address, connection_of
from mantou.core.model.errors import StoreError
from mantou.core.model.message import PERSISTENT
from mantou.core.model.settings import MB
from mantou.core.persistence.group_commit import Change
from mantou.core.persistence.log import MESSAGE_OVERHEAD_BYTES, Message, MessageRef
from mantou.core.publishing.publisher import Publisher

_ROOM_BYTES = 32 * MB


class Retroactive:
    def __init__(
        self,
        context: DestinationContext,
        publisher: Publisher,
        directory: Directory,
        routes: Routes,
    ) -> None:
        self._retained = context.retained
        self._format = context.delivery.format
        self._publisher = publisher
        self._directory = directory
        self._routes = routes

    def recall(self, consumer: Consumer) -> None:
        """For a non-durable consumer. Call it once that is attached, and before it starts."""
        tails = [
            log.tail
            for topic in consumer.attachments
            if isinstance(topic, Topic)
            and topic.retains
            and topic.looks_back(consumer.spec.retroactive)
            for log in topic.logs.values()
            if log.durable and log.count
        ]
        if tails:
            consumer.awaits_past = True
            consumer.context.runtime.spawn(_recall(consumer, tails, self._retained))

    def replay_virtual(self, queue: Address, consumer: Consumer) -> None:
        """Give the first consumer of a queue what the topics that feed it retain."""
        patterns = self._routes.topics_mirrored_in(queue) if self._retained else []
        for topic in dict.fromkeys(t for p in patterns for t in self._directory.covered_by(p)):
            assert isinstance(topic, Topic)
            if topic.looks_back(consumer.spec.retroactive) and (
                content := self._retained.content(topic.address)
            ):
                content = self._publisher.with_new_identity(content)
                content = replace(content, destination=queue, original_destination=topic.address)
                topic.replay(self._format.build(content), consumer)

    def look_back(
        self, topic: Topic, subscription: Subscription, client: Connection | None
    ) -> None:
        """Give a new subscription the retained message, unless it will read that anyway."""
        if (content := self._retained.content(topic.address)) is None:
            return
        retained, publisher = self._retained.message(topic.address), self._publisher
        log = topic.logs.get(topic.log_key(retained.flags & PERSISTENT != 0, retained.priority))
        if log is not None and subscription.floor(log).seq < retained.seq <= log.tail.seq:
            return
        # What its client sent before it had such a subscription bears no mark.
        sender = connection_of(content.producer_id)
        if subscription.no_local and client is not None and sender == client.connection_id:
            return
        if subscription.accepts(self._format.build(content)):
            publisher.stage(Change(lambda error: None, [publisher.place_in(subscription, content)]))


async def _recall(consumer: Consumer, tails: list[MessageRef], retained: Retained) -> None:
    limits = consumer.context.settings.now.limits
    room_bytes = min(_ROOM_BYTES, limits.max_slow_subscriber_bytes // 2) // len(tails)
    past: list[Message] = []
    try:
        for tail in tails:
            past += await _newest(consumer, tail, room_bytes, retained)
    except StoreError as error:
        consumer.client.drop_soon(error)
        return
    if not consumer.closed:
        consumer.put_first(sorted(past, key=attrgetter("seq")))


async def _newest(
    consumer: Consumer, tail: MessageRef, room_bytes: int, retained: Retained
) -> list[Message]:
    def fits(message: Message) -> bool:
        before = message.ref.before()
        count, volume = tail.ordinal - before.ordinal, tail.volume - before.volume
        return volume + count * MESSAGE_OVERHEAD_BYTES <= room_bytes

    log, pages = tail.log, consumer.context.pages
    messages: list[Message] = []
    after_seq = (await pages.locate(log, fits)).seq
    while after_seq < tail.seq and not (consumer.closed or log.dropped):
        page, after_seq = await pages.page(log, after_seq)
        messages += [
            message
            for message in page
            if message.seq <= tail.seq
            and not retained.holds(message)
            and (consumer.filter is None or consumer.filter(message))
        ]
    return messages
