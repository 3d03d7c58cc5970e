"""Work out where a message goes: composite names, virtual topics and configured forwards."""

from dataclasses import replace
from typing import TYPE_CHECKING, Final

from mantou.core.access import Right
from mantou.core.address import Address, Kind
from mantou.core.consumer import make_filter
from mantou.core.destination import Destination
from mantou.core.errors import InvalidDestination
from mantou.core.message import DIRECTED, Message
from mantou.core.reader import Filter
from mantou.core.selector import Selector
from mantou.core.settings import CompositeDestination, VirtualTopic

if TYPE_CHECKING:
    from mantou.core.broker import Broker
    from mantou.core.client import Client

_MAX_MEMBERS: Final = 1_000

Route = list[tuple[Destination, Filter | None]]


class Router:
    def __init__(self, broker: "Broker") -> None:
        self._broker = broker
        self._composites = {entry.address: entry for entry in broker.settings.composites}
        self._selectors = {
            forward.selector: Selector(forward.selector, broker.limits)
            for entry in broker.settings.composites
            for forward in entry.forward_to
            if forward.selector
        }

    def resolve(self, address: Address, client: "Client | None" = None) -> Route:
        """Create what is missing. With a client, it must be allowed to write to every target."""
        parts = address.parts()
        if not 0 < len(parts) <= _MAX_MEMBERS:
            raise InvalidDestination(
                f"A composite destination has 1 to {_MAX_MEMBERS:,} members, not {len(parts):,}."
            )
        route: Route = []
        for part in parts:
            self._add(route, part, None, client, ())
        return route

    def expand(self, message: Message, route: Route) -> list[Message]:
        """Return the message for each target, with its log chosen."""
        copies = []
        original_is_free = True
        for destination, accepts in route:
            if destination.deleted or (accepts is not None and not accepts(message)):
                continue
            if original_is_free and destination.address == message.address:
                copy, original_is_free = message, False
            else:
                content = message.content
                copy = self._broker.format.build(
                    replace(
                        content,
                        destination=destination.address,
                        original_destination=content.original_destination or message.address,
                    )
                )
            copy.log = destination.log_for(copy)
            copies.append(copy)
        return copies

    def resolve_leniently(self, address: Address) -> Route:
        """For a send that was accepted earlier, and whose temporary destination may be gone."""
        route: Route = []
        for part in address.parts():
            if not part.is_temporary or self._broker.destinations.get(part):
                self._add(route, part, None, None, ())
        return route

    def place(self, message: Message, route: Route) -> list[Message]:
        """Return what to store for a send: its copies, or a job if it is to be sent later."""
        if message.flags & DIRECTED:
            self._broker.retained.check_room(message)
            if job := self._broker.scheduler.job_for(message):
                return [job]
        elif len(route) == 1 and route[0][1] is None and route[0][0].address == message.address:
            message.log = route[0][0].log_for(message)
            return [message]
        return self.expand(message, route)

    def _add(
        self,
        route: Route,
        address: Address,
        accepts: Filter | None,
        client: "Client | None",
        path: tuple[Address, ...],
    ) -> None:
        if client is not None:
            client.require(Right.WRITE, address)
        composite = None if address in path else self._composites.get(address)
        if composite is not None:
            matched = self._add_forwards(route, composite, accepts, client, (*path, address))
            if composite.forward_only:
                if not composite.send_when_not_matched or None in matched:
                    return
                accepts = _both(
                    accepts, lambda m: not any(s and s.matches(m.content) for s in matched)
                )
        route.append((self._broker.destinations.open(address, client), accepts))
        for virtual in self._broker.settings.virtual_topics:
            if Address(Kind.TOPIC, virtual.name).matches(address) and not address.is_advisory:
                self._add_virtual(route, virtual, address, accepts)

    def _add_forwards(
        self,
        route: Route,
        composite: CompositeDestination,
        accepts: Filter | None,
        client: "Client | None",
        path: tuple[Address, ...],
    ) -> list[Selector | None]:
        selectors = []
        for forward in composite.forward_to:
            selector = self._selectors.get(forward.selector or "")
            selectors.append(selector)
            self._add(
                route, forward.address, _both(accepts, make_filter(selector, None)), client, path
            )
        return selectors

    def _add_virtual(
        self, route: Route, virtual: VirtualTopic, topic: Address, accepts: Filter | None
    ) -> None:
        """The queues are subscriptions to the topic, so the sender needs no right on them."""
        destinations = self._broker.destinations
        pattern = Address(Kind.QUEUE, virtual.prefix + topic.name + virtual.postfix)
        depth = virtual.prefix.count(".")
        # A consumer of Consumer.A.VirtualTopic.> gets a queue for each topic that it covers.
        for watched in [p for patterns in destinations.patterns.values() for p in patterns]:
            prefix = ".".join([*watched.name.split(".")[:depth], ""])
            wanted = Address(Kind.QUEUE, prefix + topic.name + virtual.postfix)
            if not wanted.is_pattern and watched.matches(wanted) and pattern.matches(wanted):
                destinations.open(wanted)
        for queue in destinations.covered_by(pattern):
            wanted_there = _wanted_by_consumers(queue) if virtual.selector_aware else None
            route.append((queue, _both(accepts, wanted_there)))


def _wanted_by_consumers(queue: Destination) -> Filter:
    return lambda message: any(
        consumer.selector is None or consumer.selector.matches(message.content)
        for consumer in queue.consumers
    )


def _both(first: Filter | None, second: Filter | None) -> Filter | None:
    if first is None or second is None:
        return first or second
    return lambda message: first(message) and second(message)
