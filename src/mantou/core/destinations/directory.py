"""Every queue and topic, made on first use, and those who wait for the ones yet to be made."""

from collections.abc import Callable, Iterator

from mantou.core.delivery.connection import Connection
from mantou.core.delivery.consumer import Consumer
from mantou.core.destinations.context import DestinationContext
from mantou.core.destinations.destination import Destination
from mantou.core.destinations.idle_topics import IdleTopics
from mantou.core.destinations.queue import Queue
from mantou.core.destinations.retained import Retained
from mantou.core.destinations.routes import Routes
from mantou.core.destinations.subscription import Subscription
from mantou.core.destinations.topic import Topic, subscriptions_of
from mantou.core.model.access import Right
from mantou.core.model.address import QUARANTINE, Address
from mantou.core.model.errors import IllegalState, InvalidDestination, LimitExceeded
from mantou.core.model.mqtt_names import unescaped
from mantou.core.model.patterns import PatternMap
from mantou.core.model.subscription_key import SubscriptionKey, is_reserved, named_by


class Directory:
    def __init__(self, context: DestinationContext, routes: Routes, retained: Retained) -> None:
        self._retained = retained
        self._context = context
        self._settings = context.delivery.settings
        self._clock = context.delivery.clock
        self._routes = routes
        self.on_change: list[Callable[[Destination, bool], None]] = []  # True if it was made
        self._subscriptions: PatternMap[Subscription] = PatternMap()
        self._by_address: dict[Address, Destination] = {}
        self._names: PatternMap[Destination] = PatternMap()
        self._watchers: PatternMap[Consumer] = PatternMap()
        self._consumers: dict[Consumer, None] = {}  # all but durable subscribers and browsers
        # Those whose own name is a pattern: a forward's target, or a virtual topics' consumer's.
        self.wildcards: dict[Address, Destination] = {}
        self.perishable: dict[Destination, int] = {}  # and since when each has been unused
        delivery = context.delivery
        self.idle = IdleTopics(delivery.runtime, delivery.pages.sizes.kept_topics, self._forget)
        self._forgotten = 0
        self.version = 0  # changes whenever a cached route may be wrong
        self._settings.on_swap.append(self._apply_settings)

    def __len__(self) -> int:
        return len(self._by_address)

    def __iter__(self) -> Iterator[Destination]:
        return iter(self._by_address.values())

    def get(self, address: Address) -> Destination | None:
        return self._by_address.get(address)

    def covered_by(self, pattern: Address) -> list[Destination]:
        return self._names.covered_by(pattern)

    def read_through(self, name: Address) -> list[Destination]:
        """The existing destinations that a consumer of this name or pattern gets messages from."""
        wildcards = self.wildcards.values()
        found = [
            each
            for each in self.covered_by(name)
            if each.address != QUARANTINE or name == QUARANTINE
        ]
        return found + [each for each in wildcards if self._serves(each, name)]

    def shared_by(self, address: Address) -> tuple[SubscriptionKey, Address] | None:
        """The shared subscription and topic that a queue's name stands for, unless it is stored."""
        reserved = [part for part in address.parts() if is_reserved(part)]
        return named_by(address) if reserved and not all(map(self.covered_by, reserved)) else None

    def subscriptions_on(self, address: Address) -> list[Subscription]:
        return [each for each in self._subscriptions.matching(address) if each.hears(address)]

    def has_listeners(self, address: Address) -> bool:
        known = self._by_address.get(address)
        if isinstance(known, Topic):
            return bool(known.consumers or known.subscriptions)
        watchers = self._watchers.matching(address)
        return any(each.hears(address) for each in watchers) or bool(self.subscriptions_on(address))

    def check_name(self, address: Address) -> None:
        limit = self._settings.now.limits.max_name_length
        if not address.name:
            raise InvalidDestination("A destination needs a name, and this one is empty.")
        if len(address.name) > limit and len(unescaped(address.name)) > limit:
            raise LimitExceeded(
                f"The name {address.name[:40]!r}... is longer than {limit:,} characters. "
                "Shorten it, or raise max_name_length."
            )

    def open(self, address: Address, client: Connection | None = None) -> Destination:
        """Return a destination, and create it if need be. A client's rights and limits apply."""
        known = self._by_address.get(address)
        if known is not None:
            if client is not None and isinstance(known, Topic):
                self._keep_for(client, known)
            return known
        if address.is_temporary:
            raise InvalidDestination(
                f"The temporary destination {str(address)!r} does not exist. It ends with the "
                "connection that created it."
            )
        return self.create(address, client)

    def create(self, address: Address, client: Connection | None = None) -> Destination:
        self.check_name(address)
        if client is not None and is_reserved(address):
            raise InvalidDestination(
                f"{str(address)!r} stands for a shared subscription, and cannot be a queue. "
                "Send to the subscription's topic."
            )
        if "," in address.name or (address.is_pattern and not self._may_be_wildcard(address)):
            raise InvalidDestination(
                f"{str(address)!r} names several destinations, and only one can be used here. "
                "Wildcards are for consumers."
            )
        if client is not None:
            # A topic that retains a message exists, whether it is open or not.
            if not (address.is_advisory or address in self._retained.index):
                client.require(Right.ADMIN, address)
            self._check_room(address)
        destination = self.add(self._context.delivery.commits.next_id(), address)
        if isinstance(destination, Queue):
            destination.group.paused = address == QUARANTINE
            destination.record()
        for listener in self.on_change:
            listener(destination, True)
        return destination

    def add(self, destination_id: int, address: Address) -> Destination:
        kind = Queue if address.is_queue else Topic
        destination = self._by_address[address] = kind(self._context, destination_id, address)
        self._names.add(address, destination)
        if not address.is_temporary:
            self.version += address.is_queue
            self._note_if_perishable(destination)
        if address.is_pattern:
            self._add_wildcard(destination)
            return destination
        if isinstance(destination, Topic):
            if not address.is_temporary:
                self.idle.add(destination)
            for subscription in self.subscriptions_on(address):
                destination.add_subscription(subscription)
        for consumer in self._watchers.matching(address):
            if address != QUARANTINE or consumer.has_named(address):
                destination.attach(consumer)
        return destination

    def delete(self, destination: Destination, *, force: bool = False) -> None:
        """Delete a destination and its messages. Unless forced, one that is in use is refused."""
        if not force:
            self.check_unused(destination)
        if not destination.address.is_temporary:
            self.version += 1
        self._retained.forget(destination.address)
        self._remove(destination)

    def open_wildcard_queue(self, pattern: Address) -> None:
        """A consumer of Consumer.A.VirtualTopic.> has a queue of that name, as in ActiveMQ."""
        if pattern not in self.wildcards and self._routes.virtual_topics_of(pattern):
            self._check_room(pattern)
            self.create(pattern)

    def watch(self, consumer: Consumer) -> None:
        """Attach the consumer to each destination that is made from now on, if it matches."""
        self._consumers[consumer] = None
        for part in consumer.names:
            if part.is_pattern:
                self._watchers.add(part, consumer)

    def unwatch(self, consumer: Consumer) -> None:
        if consumer in self._consumers:
            del self._consumers[consumer]
            for part in consumer.names:
                self._watchers.remove(part, consumer)

    def follow(self, subscription: Subscription) -> None:
        """Give a subscription its topics, now and as they are made."""
        for part in subscription.names:
            self._subscriptions.add(part, subscription)
            if not part.is_pattern:
                self.open(part)
            for topic in self._topics_through(part):
                topic.add_subscription(subscription)

    def unfollow(self, subscription: Subscription) -> None:
        for part in subscription.names:
            self._subscriptions.remove(part, subscription)
        for topic in list(subscription.topics):
            assert isinstance(topic, Topic)
            topic.remove_subscription(subscription)

    def add_filter(self, reader: Consumer | Subscription, name: Address) -> None:
        """Have an MQTT subscriber read more topics, from their next message on."""
        assert reader.topic_filters is not None
        reader.topic_filters.add(name)
        if isinstance(reader, Subscription):
            self._subscriptions.add(name, reader)
        elif name.is_pattern:
            self._watchers.add(name, reader)
        for topic in self._topics_through(name):
            if isinstance(reader, Consumer):
                topic.attach(reader)
            elif topic not in reader.topics and reader.hears(topic.address):
                for log in topic.logs.values():
                    reader.start_at(log.tail)
                topic.add_subscription(reader)

    def remove_filter(self, reader: Consumer | Subscription, name: Address) -> None:
        """What waits for it in the topics that no other filter matches is given up."""
        assert reader.topic_filters is not None
        reader.topic_filters.remove(name)
        if isinstance(reader, Subscription):
            self._subscriptions.remove(name, reader)
        else:
            self._watchers.remove(name, reader)
        for topic in self._topics_through(name):
            if reader.hears(topic.address):
                continue
            if isinstance(reader, Subscription) and topic in reader.topics:
                topic.remove_subscription(reader)
            elif isinstance(reader, Consumer) and topic in reader.attachments:
                topic.detach(reader)

    def _topics_through(self, name: Address) -> list[Topic]:
        return [each for each in self.read_through(name) if isinstance(each, Topic)]

    def _keep_for(self, client: Connection, topic: Topic) -> None:
        """One that may use a topic, and could not make it again, must not lose it."""
        address = topic.address
        if topic.is_declared or address.is_advisory or address.is_temporary:
            return
        if not self._settings.now.access.allows(client.user, Right.ADMIN, address):
            topic.declare()

    def _forget(self, topic: Topic) -> None:
        self._remove(topic)
        self._forgotten += 1
        if self._forgotten > self._context.delivery.pages.sizes.kept_topics // 10:
            self._forgotten = 0
            self.version += 1  # or cached routes would keep them in memory

    def _remove(self, destination: Destination) -> None:
        address = destination.address
        del self._by_address[address]
        self._names.remove(address, destination)
        self.wildcards.pop(address, None)
        self.perishable.pop(destination, None)
        if isinstance(destination, Topic):
            self.idle.remove(destination)
        if destination.creator is not None:
            del destination.creator.temporaries[address]
        destination.drop()
        for listener in self.on_change:
            listener(destination, False)

    def _apply_settings(self) -> None:
        policy_for = self._settings.now.policy_for
        self.version += 1  # A cached route also stands for the sender's right to use it.
        for destination in self:
            destination.policy = policy_for(destination.address)
            if not destination.address.is_temporary:
                self._note_if_perishable(destination)
            for log in destination.logs.values():
                log.note_progress()  # A retention may have ended.
        for subscription in self._subscriptions.values():
            subscription.policy = policy_for(subscription.address)

    def _note_if_perishable(self, destination: Destination) -> None:
        if destination.address.is_advisory or destination.policy.inactive_timeout_ms is not None:
            self.perishable.setdefault(destination, self._clock.monotonic_ms())
        else:
            self.perishable.pop(destination, None)

    def _may_be_wildcard(self, address: Address) -> bool:
        routes = self._routes
        return address in routes.forwarded_wildcards or bool(routes.virtual_topics_of(address))

    def _serves(self, wildcard: Destination, name: Address) -> bool:
        if self._routes.virtual_topics_of(wildcard.address):
            return name == wildcard.address
        return name.overlaps(wildcard.address)

    def _add_wildcard(self, wildcard: Destination) -> None:
        self.wildcards[wildcard.address] = wildcard
        if isinstance(wildcard, Topic):
            for subscription in self._subscriptions.values():
                if any(self._serves(wildcard, name) for name in subscription.names):
                    wildcard.add_subscription(subscription)
        for consumer in self._consumers:
            if any(self._serves(wildcard, name) for name in consumer.names):
                wildcard.attach(consumer)

    def _check_room(self, address: Address) -> None:
        limit = self._settings.now.limits.max_destinations
        if len(self) >= limit and not self.idle.make_room(len(self) - limit + 1):
            raise LimitExceeded(
                f"{str(address)!r} cannot be created: the broker has its limit of {limit:,} "
                f"destinations. {self._advice()}, or raise max_destinations."
            )

    def _advice(self) -> str:
        """A topic stays while it has a backlog, so one absent subscriber can keep them all."""
        newest = next(reversed(self._by_address.values()), None)
        holders = subscriptions_of(newest) if newest is not None and newest.count else ()
        for each in holders:
            if not each.is_connected and 2 * len(each.topics) > len(self):
                return f"The offline {each} follows most of them: connect it or delete it"
        return "Delete unused ones"

    def check_unused(self, destination: Destination) -> None:
        address = destination.address
        users = [c for c in destination.consumers if c.has_named(address)]
        if users:
            raise IllegalState(
                f"{str(address)!r} still has {len(users)} connected consumer(s). Close them first."
            )
        for subscription in subscriptions_of(destination):
            if subscription.has_named(address):
                raise IllegalState(
                    f"{str(address)!r} still has the durable {subscription}. Delete that first."
                )
