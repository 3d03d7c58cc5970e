"""Every queue and topic, made on first use, and the consumers that follow a pattern of them."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from mantou.core.delivery.consumer import Consumer
from mantou.core.destinations.destination import Destination
from mantou.core.destinations.queue import Queue
from mantou.core.destinations.topic import Topic
from mantou.core.model.access import Right
from mantou.core.model.address import QUARANTINE, Address
from mantou.core.model.errors import IllegalState, InvalidDestination, LimitExceeded
from mantou.core.model.patterns import PatternMap

if TYPE_CHECKING:
    from mantou.core.broker import Broker
    from mantou.core.sessions.client import Client


class Directory:
    def __init__(self, broker: "Broker") -> None:
        self._broker = broker
        self._by_address: dict[Address, Destination] = {}
        self._names: PatternMap[Destination] = PatternMap()
        self._watchers: PatternMap[Consumer] = PatternMap()
        self._patterns: dict[Consumer, list[Address]] = {}
        # Those whose own name is a pattern: a forward's target, or a virtual topics' consumer's.
        self.wildcards: dict[Address, Destination] = {}
        self.perishable: dict[Destination, int] = {}  # and since when each has been unused
        self.version = 0  # changes whenever a cached route may be wrong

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

    def has_listeners(self, address: Address) -> bool:
        known = self._by_address.get(address)
        if isinstance(known, Topic):
            return bool(known.consumers or known.subscriptions)
        return bool(self._watchers.matching(address) or self._broker.subscriptions.on(address))

    def check_name(self, address: Address) -> None:
        limit = self._broker.limits.max_name_length
        if not address.name:
            raise InvalidDestination("A destination needs a name, and this one is empty.")
        if len(address.name) > limit:
            raise LimitExceeded(
                f"The name {address.name[:40]!r}... is longer than {limit:,} characters. "
                "Shorten it, or raise max_name_length."
            )

    def open(self, address: Address, client: "Client | None" = None) -> Destination:
        """Return a destination, and create it if need be. A client's rights and limits apply."""
        known = self._by_address.get(address)
        if known is not None:
            return known
        if address.is_temporary:
            raise InvalidDestination(
                f"The temporary destination {str(address)!r} does not exist. It ends with the "
                "connection that created it."
            )
        return self.create(address, client)

    def create(self, address: Address, client: "Client | None" = None) -> Destination:
        self.check_name(address)
        if "," in address.name or (address.is_pattern and not self._may_be_wildcard(address)):
            raise InvalidDestination(
                f"{str(address)!r} names several destinations, and only one can be used here. "
                "Wildcards are for consumers."
            )
        if client is not None:
            if not address.is_advisory:
                client.require(Right.ADMIN, address)
            self._check_room(address)
        destination = self.add(self._broker.commits.next_id(), address)
        destination.paused = address == QUARANTINE
        if address.is_queue:
            destination.record()
        self._broker.advisories.destination(destination, created=True)
        return destination

    def add(self, destination_id: int, address: Address) -> Destination:
        kind = Queue if address.is_queue else Topic
        destination = self._by_address[address] = kind(self._broker, destination_id, address)
        self._names.add(address, destination)
        if not address.is_temporary:
            self.version += address.is_queue
            if address.is_advisory or destination.policy.inactive_timeout_ms is not None:
                self.perishable[destination] = self._broker.clock.monotonic_ms()
        if address.is_pattern:
            self._add_wildcard(destination)
            return destination
        if isinstance(destination, Topic):
            for subscription in self._broker.subscriptions.on(address):
                subscription.add_topic(destination)
        for consumer in self._watchers.matching(address):
            if address != QUARANTINE or address in consumer.spec.address.parts():
                destination.attach(consumer)
        return destination

    def delete(self, destination: Destination, *, force: bool = False) -> None:
        """Delete a destination and its messages. Unless forced, one that is in use is refused."""
        address = destination.address
        if not force:
            self.check_unused(destination)
        del self._by_address[address]
        self._names.remove(address, destination)
        self.wildcards.pop(address, None)
        self.perishable.pop(destination, None)
        if destination.creator is not None:
            del destination.creator.temporaries[destination]
        if not address.is_temporary:
            self.version += 1
        destination.drop()
        self._broker.retained.forget(address)
        self._broker.advisories.destination(destination, created=False)

    def keep_for_absence(self, pattern: Address) -> None:
        """A consumer of Consumer.A.VirtualTopic.> has a queue of that name, as in ActiveMQ."""
        if pattern not in self.wildcards and self._broker.router.virtual_topics_of(pattern):
            self._check_room(pattern)
            self.create(pattern)

    def watch(self, consumer: Consumer, pattern: Address) -> None:
        """Attach the consumer to each destination that is made from now on, if it matches."""
        self._watchers.add(pattern, consumer)
        self._patterns.setdefault(consumer, []).append(pattern)

    def unwatch(self, consumer: Consumer) -> None:
        for pattern in self._patterns.pop(consumer, ()):
            self._watchers.remove(pattern, consumer)

    def _may_be_wildcard(self, address: Address) -> bool:
        router = self._broker.router
        return address in router.forwarded_wildcards or bool(router.virtual_topics_of(address))

    def _serves(self, wildcard: Destination, name: Address) -> bool:
        if self._broker.router.virtual_topics_of(wildcard.address):
            return name == wildcard.address
        return name.overlaps(wildcard.address)

    def _add_wildcard(self, wildcard: Destination) -> None:
        self.wildcards[wildcard.address] = wildcard
        if isinstance(wildcard, Topic):
            for subscription in self._broker.subscriptions:
                if any(self._serves(wildcard, name) for name in subscription.names):
                    subscription.add_topic(wildcard)
        for client in self._broker.clients:
            for consumer in client.consumers:
                is_direct = consumer.subscription is None and consumer.browser is None
                if is_direct and any(
                    self._serves(wildcard, n) for n in consumer.spec.address.parts()
                ):
                    wildcard.attach(consumer)

    def _check_room(self, address: Address) -> None:
        limit = self._broker.limits.max_destinations
        if len(self) >= limit:
            raise LimitExceeded(
                f"{str(address)!r} cannot be created: the broker has its limit of {limit:,} "
                "destinations. Delete unused ones, or raise max_destinations."
            )

    def check_unused(self, destination: Destination) -> None:
        address = destination.address
        users = [c for c in destination.consumers if address in c.spec.address.parts()]
        if users:
            raise IllegalState(
                f"{str(address)!r} still has {len(users)} connected consumer(s). Close them first."
            )
        for subscription in destination.subscriptions:
            if address in subscription.address.parts():
                raise IllegalState(
                    f"{str(address)!r} still has the durable {subscription}. Delete that first."
                )
