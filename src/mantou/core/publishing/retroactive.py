"""Give a new subscriber what its topics have kept, ahead of anything new.

A non-durable one has no position in a log, so its past waits in memory: of what a topic has logged,
it gets the newest that fit in 32 MB. A durable one gets copies of the retained messages, in its
private log. A note says that these are owed, so that a crash cannot come between.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from operator import attrgetter
from typing import Final

from mantou.core.delivery.connection import Connection
from mantou.core.delivery.consumer import Consumer
from mantou.core.delivery.past import Pages, Past
from mantou.core.destinations.directory import Directory
from mantou.core.destinations.retained import Retained, without_request
from mantou.core.destinations.routes import Routes
from mantou.core.destinations.subscription import Subscription
from mantou.core.destinations.topic import Topic, pass_through
from mantou.core.model.address import Address, connection_of
from mantou.core.model.content import Content
from mantou.core.model.errors import BrokerError, Done, StoreError
from mantou.core.model.message import DIRECTED, PERSISTENT, RECALLED, RETAINED
from mantou.core.model.pacer import Pacer
from mantou.core.model.settings import MB
from mantou.core.model.topic_filters import is_system, reaches
from mantou.core.persistence.group_commit import Change
from mantou.core.persistence.log import MESSAGE_OVERHEAD_BYTES, Message, MessageRef
from mantou.core.persistence.metadata import Metadata
from mantou.core.publishing.publisher import Publisher

WAS_RETAINED: Final = "ActiveMQ.Retained"
# Of a note, which a subscription's ID follows. It is empty unless that asked to be retroactive.
OWED_PREFIX: Final = "retained-owed:"
_ROOM_BYTES: Final = 32 * MB


class Retroactive:
    def __init__(
        self,
        retained: Retained,
        publisher: Publisher,
        directory: Directory,
        routes: Routes,
        metadata: Metadata,
    ) -> None:
        self._retained = retained
        self._context = retained.context.delivery
        self._publisher = publisher
        self._directory = directory
        self._routes = routes
        self._metadata = metadata
        self._owed: dict[Subscription, list[Done]] = {}  # and who waits for the copies

    def recall(self, consumer: Consumer) -> None:
        """For a non-durable consumer. Call it once that is attached, and before it starts."""
        is_asked, through_seq = consumer.spec.retroactive, self._retained.last_seq
        tails = [
            log.tail
            for topic in consumer.attachments
            if isinstance(topic, Topic) and topic.retains and topic.looks_back(is_asked)
            for log in topic.logs.values()
            if log.durable and log.count
        ]
        if tails:
            Past.of(consumer).add("logged", self._logged(consumer, tails, through_seq))
        if (pages := self._pages(consumer.names, is_asked)) is not None:
            Past.of(consumer).add("retained", self._for_consumer(consumer, pages, None))

    def replay_virtual(self, queue: Address, consumer: Consumer) -> None:
        """Give the first consumer of a queue what the topics that feed it retain."""
        patterns = self._routes.topics_mirrored_in(queue) if self._retained.index.count else []
        if (pages := self._pages(patterns, consumer.spec.retroactive)) is not None:
            Past.of(consumer).add(queue, self._for_consumer(consumer, pages, queue))

    def look_back(
        self, subscription: Subscription, is_asked: bool, client: Connection | None
    ) -> None:
        """Give a new subscription the retained messages, unless it will read them anyway."""
        if (pages := self._settled_pages(subscription.names, is_asked)) is not None:
            owed = self._metadata.write(f"{OWED_PREFIX}{subscription.id}", b"asked" * is_asked)
            self._context.commits.submit(Change(lambda error: None, writes=[owed]))
            self._owed[subscription] = []
            self._context.runtime.spawn(self._look_back(subscription, pages, client))

    def resume(self, subscription: Subscription) -> None:
        """Look back again, if the broker stopped before that was done."""
        if (note := self._metadata.at_start.get(f"{OWED_PREFIX}{subscription.id}")) is not None:
            self.look_back(subscription, note != b"", None)
            if subscription not in self._owed:
                paid = self._metadata.write(f"{OWED_PREFIX}{subscription.id}", None)
                self._context.commits.submit(Change(lambda error: None, writes=[paid]))

    def flush(self, subscription: Subscription, done: Done) -> None:
        """Call `done` once a subscription is stored, with all that it is owed."""
        if subscription in self._owed:
            self._owed[subscription].append(done)
        else:
            self._context.commits.flush(done)

    def may_find(self, name: Address) -> bool:
        """Now, or once what is staged has been stored."""
        return self._retained.is_changing or self._retained.index.may_match(name)

    def copies_for(self, name: Address, after: str = "") -> Pages | None:
        """What an MQTT filter finds after that topic, each marked RECALLED. None: nothing."""
        if not self._retained.index.may_match(name):
            return None

        def wants(topic: Address) -> bool:
            return reaches(name, topic) and not is_system(topic)

        pages = self._read([name], wants, self._retained.last_seq, after)
        return ([self._recalled(row) for row in page] async for page in pages)

    def pass_on(self, message: Message, topic: Address) -> Message:
        """Ready a message for a consumer's past. Its topic counts it, if that is open."""
        known = self._directory.get(topic)
        log = known.passing if isinstance(known, Topic) else self._context.nowhere
        return pass_through(self._context, log, message)

    def _recalled(self, row: Message) -> Message:
        copy = self._context.format.copy(row)
        copy.flags = copy.flags & ~(RETAINED | DIRECTED) | RECALLED
        return self.pass_on(copy, row.content_once().destination)

    def _pages(self, names: list[Address], is_asked: bool) -> Pages | None:
        now, index = self._context.settings.now, self._retained.index
        if not (index.count and (is_asked or now.has_retroactive_policy)):
            return None
        if not (names := [name for name in names if index.may_match(name)]):
            return None
        return self._read(
            names,
            lambda topic: is_asked or now.policy_for(topic).always_retroactive,
            self._retained.last_seq,
        )

    def _settled_pages(self, names: list[Address], is_asked: bool) -> Pages | None:
        """A message that is staged had no log for a new subscription, so its row has to count."""

        async def after_commit() -> Pages:
            with suppress(StoreError):
                await self._context.commits.commit()
            if (pages := self._pages(names, is_asked)) is not None:
                async for page in pages:
                    yield page

        is_wanted = is_asked or self._context.settings.now.has_retroactive_policy
        if is_wanted and self._retained.is_changing:
            return after_commit()
        return self._pages(names, is_asked)

    async def _read(
        self,
        names: list[Address],
        wants: Callable[[Address], bool],
        through_seq: int,
        after: str = "",
    ) -> Pages:
        pacer = Pacer(self._context.clock)
        for count, name in enumerate(names):
            for found in self._retained.index.matching(name, after):
                topics = [
                    topic
                    for topic in found
                    if wants(topic) and not any(other.matches(topic) for other in names[:count])
                ]
                while topics:
                    if self._retained.is_large(topics[0]):
                        yield []
                    if page := await self._retained.read(topics, through_seq):
                        yield page
                if pacer.is_due:
                    await pacer.rest()

    async def _for_consumer(self, consumer: Consumer, pages: Pages, queue: Address | None) -> Pages:
        async for page in pages:
            messages = []
            for row in page:
                content = _as_given(row)
                topic = content.destination
                if queue is not None:
                    content = self._publisher.with_new_identity(content)
                    content = replace(content, destination=queue, original_destination=topic)
                message = self._context.format.build(content)
                if consumer.filter is None or consumer.filter(message):
                    messages.append(self.pass_on(message, topic))
            yield messages

    async def _look_back(
        self, subscription: Subscription, pages: Pages, client: Connection | None
    ) -> None:
        failure: BrokerError | None = StoreError("The retained messages could not be copied.")
        paid = self._metadata.write(f"{OWED_PREFIX}{subscription.id}", None)
        try:
            contents: list[Content] = []
            async for page in pages:
                if subscription.deleted:
                    break
                if contents:
                    await self._publisher.commit(self._placed(subscription, contents))
                contents = [
                    _as_given(row) for row in page if await self._lacks(subscription, row, client)
                ]
            await self._publisher.commit(self._placed(subscription, contents), writes=[paid])
            failure = None
        except BrokerError as error:
            failure = error
        finally:
            for done in self._owed.pop(subscription):
                done(failure)

    def _placed(self, subscription: Subscription, contents: list[Content]) -> list[Message]:
        place = self._publisher.place_in
        return [] if subscription.deleted else [place(subscription, each) for each in contents]

    async def _lacks(
        self, subscription: Subscription, row: Message, client: Connection | None
    ) -> bool:
        content = row.content
        # What its client sent before it had such a subscription bears no mark.
        sender = connection_of(content.producer_id)
        if subscription.no_local and client is not None and sender == client.connection_id:
            return False
        if not subscription.accepts(self._context.format.build(_as_given(row))):
            return False
        if (topic := self._directory.get(content.destination)) is None:
            return True
        log = topic.logs.get(topic.log_key(row.flags & PERSISTENT != 0, content.priority))
        if log is None or not subscription.floor(log).seq <= row.seq < log.tail.seq:
            return True
        logged, _ = await self._context.pages.page(log, row.seq, 1)
        return not (logged and logged[0].content.message_id == content.message_id)

    async def _logged(self, consumer: Consumer, tails: list[MessageRef], through_seq: int) -> Pages:
        limits = self._context.settings.now.limits
        room_bytes = min(_ROOM_BYTES, limits.max_slow_subscriber_bytes // 2) // len(tails)
        past: list[Message] = []
        for tail in tails:
            messages = await _newest(consumer, tail, room_bytes)
            # In an older store the request to retain one is still on it.
            if any(message.flags & (DIRECTED | RETAINED) for message in messages):
                for row in await self._retained.read([tail.log.owner.address], through_seq):
                    retained_id = row.content.message_id
                    messages = [m for m in messages if m.content.message_id != retained_id]
            past += messages
        yield sorted(past, key=attrgetter("seq"))


def _as_given(row: Message) -> Content:
    content = without_request(row.content)
    return replace(content, properties={**content.properties, WAS_RETAINED: True})


async def _newest(consumer: Consumer, tail: MessageRef, room_bytes: int) -> list[Message]:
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
            if message.seq <= tail.seq and (consumer.filter is None or consumer.filter(message))
        ]
    return messages
