"""The configured routes: composite destinations and virtual topics. It knows names alone."""

from collections.abc import Iterator

from mantou.core.delivery.connection import Connection
from mantou.core.delivery.spec import make_filter
from mantou.core.model.access import Right
from mantou.core.model.address import Address, Kind
from mantou.core.model.live_settings import LiveSettings
from mantou.core.model.patterns import PatternMap
from mantou.core.model.settings import CompositeDestination, VirtualTopic
from mantou.core.persistence.log import Message
from mantou.core.persistence.reader import Filter, both
from mantou.core.selector import Selector

_Path = tuple[CompositeDestination, ...]


class Routes:
    def __init__(self, settings: LiveSettings) -> None:
        self._live = settings
        self._read_settings()
        settings.on_swap.append(self._read_settings)

    def foresee(self, address: Address, message: Message) -> tuple[set[Address], set[Address]]:
        """The names that would get it, and the patterns of virtual topics' queues. None is made."""
        targets, mirrors = set(), set()
        for part in address.parts():
            for name, accepts, via in self.follow(part, None, None):
                if accepts is not None and not accepts(message):
                    continue
                if isinstance(via, VirtualTopic):
                    mirrors.add(queues_of(via, name))
                else:
                    targets.add(name)
        return targets, mirrors

    def forwards(self, address: Address) -> bool:
        return bool(self._composites and self._composites.matching(address))

    def virtual_topics_of(self, queue: Address) -> list[Address]:
        """The names or patterns of the virtual topics that feed a queue, or a pattern of queues."""
        found = []
        for virtual in self._settings.virtual_topics:
            topic = virtual.topic_of(queue)
            if topic is not None and any(name.overlaps(topic) for name in virtual.topics()):
                found.append(topic)
        return found

    def topics_mirrored_in(self, queue: Address) -> list[Address]:
        """Those, and the composite topics that keep their messages and forward them to it."""
        return self.virtual_topics_of(queue) + [
            name
            for composite in self._settings.composites
            if not (composite.forward_only or composite.address.is_queue)
            and any(forward.address == queue for forward in composite.forward_to)
            for name in composite.address.parts()
        ]

    def follow(
        self,
        address: Address,
        accepts: Filter | None,
        client: Connection | None,
        path: _Path = (),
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
                yield from self.follow(forward.address, passes, client, longer, address)
            if not composite.send_when_not_matched:
                kept += [] if composite.forward_only else [None]
            elif None not in tests:
                kept.append(_none_of([test for test in tests if test is not None]))
        for test in kept:
            yield address, both(accepts, test), via
        for virtual in virtuals:
            yield address, accepts, virtual

    def _read_settings(self) -> None:
        self._settings = self._live.now.settings
        self._composites: PatternMap[CompositeDestination] = PatternMap()
        self._virtual_topics: PatternMap[VirtualTopic] = PatternMap()
        self._forwards: dict[str | None, Filter | None] = {None: None}  # by selector
        self.forwarded_wildcards: set[Address] = set()
        for composite in self._settings.composites:
            for name in composite.address.parts():
                self._composites.add(name, composite)
            for forward in composite.forward_to:
                if forward.address.is_pattern:
                    self.forwarded_wildcards.add(forward.address)
                if forward.selector is not None:
                    selector = Selector(forward.selector, self._settings.limits, is_route=True)
                    self._forwards[forward.selector] = make_filter(selector, None)
        for virtual in self._settings.virtual_topics:
            for name in virtual.topics():
                self._virtual_topics.add(name, virtual)


def queues_of(virtual: VirtualTopic, topic: Address) -> Address:
    return Address(Kind.QUEUE, virtual.prefix + topic.name + virtual.postfix)


def _none_of(tests: list[Filter]) -> Filter:
    return lambda message: not any(test(message) for test in tests)
