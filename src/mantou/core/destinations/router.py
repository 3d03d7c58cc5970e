"""Work out where a message goes: composite names, virtual topics and configured forwards."""

import logging
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Final

from mantou.core.delivery.consumer import make_filter
from mantou.core.destinations.destination import Destination
from mantou.core.model.access import Right
from mantou.core.model.address import Address, Kind
from mantou.core.model.errors import InvalidDestination
from mantou.core.model.patterns import PatternMap
from mantou.core.model.settings import CompositeDestination, VirtualTopic
from mantou.core.persistence.log import Message
from mantou.core.persistence.reader import Filter, both
from mantou.core.publishing.flow_control import REPORT_EVERY_MS, is_full
from mantou.core.selector import Selector

if TYPE_CHECKING:
    from mantou.core.broker import Broker
    from mantou.core.sessions.client import Client

logger = logging.getLogger("mantou.space")
_MAX_MEMBERS: Final = 1_000

Route = list[tuple[Destination, Filter | None, Address | None]]
"""Each destination, the test that a message must pass to go there, and the name that forwards it.

One that several names forward to is listed for each of them, and still gets one copy.
"""

_Targets = dict[tuple[Destination, Address | None], Filter | None]
_Path = tuple[CompositeDestination, ...]


class Router:
    def __init__(self, broker: "Broker") -> None:
        self._broker = broker
        self._composites: PatternMap[CompositeDestination] = PatternMap()
        self._virtual_topics: PatternMap[VirtualTopic] = PatternMap()
        self._forwards: dict[str | None, Filter | None] = {None: None}  # by selector
        self.forwarded_wildcards: set[Address] = set()
        self._quiet_until_ms = 0
        for composite in broker.settings.composites:
            for name in composite.address.parts():
                self._composites.add(name, composite)
            for forward in composite.forward_to:
                if forward.address.is_pattern:
                    self.forwarded_wildcards.add(forward.address)
                if forward.selector is not None:
                    selector = Selector(forward.selector, broker.limits, is_route=True)
                    self._forwards[forward.selector] = make_filter(selector, None)
        for virtual in broker.settings.virtual_topics:
            for name in virtual.topics():
                self._virtual_topics.add(name, virtual)

    def resolve(self, address: Address, client: "Client | None" = None) -> Route:
        """Create what is missing. With a client, it must be allowed to write to every target."""
        parts = address.parts()
        if not 0 < len(parts) <= _MAX_MEMBERS:
            raise InvalidDestination(
                f"A composite destination has 1 to {_MAX_MEMBERS:,} members, not {len(parts):,}."
            )
        targets: _Targets = {}
        for part in parts:
            self._add(targets, part, client)
        return _as_route(targets)

    def resolve_leniently(self, address: Address) -> Route:
        """For a send that was accepted earlier, and whose temporary destination may be gone."""
        targets: _Targets = {}
        for part in address.parts():
            if not part.is_temporary or self._broker.destinations.get(part):
                self._add(targets, part, None)
        return _as_route(targets)

    def foresee(self, address: Address, message: Message) -> tuple[set[Address], set[Address]]:
        """The names that would get it, and the patterns of virtual topics' queues. None is made."""
        targets, mirrors = set(), set()
        for part in address.parts():
            for name, accepts, via in self._follow(part, None, None, ()):
                if accepts is not None and not accepts(message):
                    continue
                if isinstance(via, VirtualTopic):
                    mirrors.add(_queues_of(via, name))
                else:
                    targets.add(name)
        return targets, mirrors

    def forwards(self, address: Address) -> bool:
        return bool(self._composites and self._composites.matching(address))

    def virtual_topics_of(self, queue: Address) -> list[Address]:
        """The names or patterns of the virtual topics that feed a queue, or a pattern of queues."""
        found = []
        for virtual in self._broker.settings.virtual_topics:
            topic = virtual.topic_of(queue)
            if topic is not None and any(name.overlaps(topic) for name in virtual.topics()):
                found.append(topic)
        return found

    def topics_mirrored_in(self, queue: Address) -> list[Address]:
        """Those, and the composite topics that keep their messages and forward them to it."""
        return self.virtual_topics_of(queue) + [
            name
            for composite in self._broker.settings.composites
            if not (composite.forward_only or composite.address.is_queue)
            and any(forward.address == queue for forward in composite.forward_to)
            for name in composite.address.parts()
        ]

    def _add(self, targets: _Targets, address: Address, client: "Client | None") -> None:
        for name, accepts, via in self._follow(address, None, client, ()):
            if isinstance(via, VirtualTopic):
                self._add_virtual(targets, via, name, accepts)
            else:
                _include(targets, self._broker.destinations.open(name, client), via, accepts)

    def _follow(
        self,
        address: Address,
        accepts: Filter | None,
        client: "Client | None",
        path: _Path,
        via: Address | None = None,
    ) -> Iterator[tuple[Address, Filter | None, Address | VirtualTopic | None]]:
        """Each name that keeps a message with what forwards it there, and each virtual topic."""
        if client is not None:
            client.require(Right.WRITE, address)
        is_plain = not address.is_pattern
        composites = self._composites.matching(address) if is_plain else []
        # An entry applies once on a message's way, so that forwards cannot go round in a circle.
        composites = [composite for composite in composites if composite not in path]
        virtuals = self._virtual_topics.matching(address) if is_plain else []
        virtuals = [] if address.is_advisory else virtuals
        kept: list[Filter | None] = [None] if virtuals or not composites else []
        for composite in composites:
            tests = [self._forwards[forward.selector] for forward in composite.forward_to]
            for forward, test in zip(composite.forward_to, tests, strict=True):
                passes, longer = both(accepts, test), (*path, composite)
                yield from self._follow(forward.address, passes, client, longer, address)
            if not composite.send_when_not_matched:
                kept += [] if composite.forward_only else [None]
            elif None not in tests:
                kept.append(_none_of([test for test in tests if test is not None]))
        for test in kept:
            yield address, both(accepts, test), via
        for virtual in virtuals:
            yield address, accepts, virtual

    def _add_virtual(
        self, targets: _Targets, virtual: VirtualTopic, topic: Address, accepts: Filter | None
    ) -> None:
        """The queues are subscriptions to the topic, so the sender needs no right on them."""
        destinations = self._broker.destinations
        queues = destinations.covered_by(_queues_of(virtual, topic))
        for wildcard in destinations.wildcards.values():
            wanted = virtual.topic_of(wildcard.address)
            # Its consumers read the queues that it covers too, and must not get a message twice.
            if wanted is not None and wanted.matches(topic):
                covers = wildcard.address.matches
                if not any(covers(q.address) for q in queues if not q.address.is_pattern):
                    queues.append(wildcard)
        for queue in queues:
            wanted_there = _wanted_by_consumers(queue) if virtual.selector_aware else None
            if virtual.drops_when_full and queue.policy.full_timeout_ms == 0:
                wanted_there = both(wanted_there, partial(self._has_room, queue))
            _include(targets, queue, topic, both(accepts, wanted_there))

    def _has_room(self, queue: Destination, message: Message) -> bool:
        if queue.policy.max_bytes is None or not is_full(queue, queue.policy.max_bytes, message):
            return True
        if (now_ms := self._broker.clock.monotonic_ms()) >= self._quiet_until_ms:
            self._quiet_until_ms = now_ms + REPORT_EVERY_MS
            logger.warning(
                "%r is full, so its copies are dropped, as dropOnResourceLimit asks.",
                str(queue.address),
            )
        return False


def _queues_of(virtual: VirtualTopic, topic: Address) -> Address:
    return Address(Kind.QUEUE, virtual.prefix + topic.name + virtual.postfix)


def _include(
    targets: _Targets, destination: Destination, via: Address | None, accepts: Filter | None
) -> None:
    if (destination, via) in targets:
        accepts = _either(targets[destination, via], accepts)
    targets[destination, via] = accepts


def _as_route(targets: _Targets) -> Route:
    return [(destination, accepts, via) for (destination, via), accepts in targets.items()]


def _wanted_by_consumers(queue: Destination) -> Filter:
    return lambda message: any(
        consumer.filter is None or consumer.filter(message) for consumer in queue.consumers
    )


def _none_of(tests: list[Filter]) -> Filter:
    return lambda message: not any(test(message) for test in tests)


def _either(first: Filter | None, second: Filter | None) -> Filter | None:
    if first is None or second is None:
        return None
    return lambda message: first(message) or second(message)
