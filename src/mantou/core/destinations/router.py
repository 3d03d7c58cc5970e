"""Work out where a message goes: composite names, virtual topics and configured forwards."""

import logging
from functools import partial
from typing import Final

from mantou.core.delivery.connection import Connection
from mantou.core.destinations.destination import Destination
from mantou.core.destinations.directory import Directory
from mantou.core.destinations.routes import Routes, queues_of
from mantou.core.model.address import Address
from mantou.core.model.clock import Clock
from mantou.core.model.errors import InvalidDestination
from mantou.core.model.quiet_period import QuietPeriod
from mantou.core.model.settings import VirtualTopic
from mantou.core.persistence.log import Message
from mantou.core.persistence.reader import Filter, both

logger = logging.getLogger("mantou.space")
_MAX_MEMBERS: Final = 1_000

Route = list[tuple[Destination, Filter | None, Address | None]]
"""Each destination, the test that a message must pass to go there, and the name that forwards it.

One that several names forward to is listed for each of them, and still gets one copy.
"""

_Targets = dict[tuple[Destination, Address | None], Filter | None]


class Router:
    def __init__(self, routes: Routes, directory: Directory, clock: Clock) -> None:
        self._routes = routes
        self._directory = directory
        self._quiet = QuietPeriod(clock)

    def resolve(self, address: Address, client: Connection | None = None) -> Route:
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
            if not part.is_temporary or self._directory.get(part):
                self._add(targets, part, None)
        return _as_route(targets)

    def _add(self, targets: _Targets, address: Address, client: Connection | None) -> None:
        for name, accepts, via in self._routes.follow(address, None, client):
            if isinstance(via, VirtualTopic):
                self._add_virtual(targets, via, name, accepts)
            else:
                _include(targets, self._directory.open(name, client), via, accepts)

    def _add_virtual(
        self, targets: _Targets, virtual: VirtualTopic, topic: Address, accepts: Filter | None
    ) -> None:
        """The queues are subscriptions to the topic, so the sender needs no right on them."""
        destinations = self._directory
        queues = destinations.covered_by(queues_of(virtual, topic))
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
        if not queue.is_full_for(message):
            return True
        if self._quiet.try_start():
            logger.warning(
                "%r is full, so its copies are dropped, as dropOnResourceLimit asks.",
                str(queue.address),
            )
        return False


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


def _either(first: Filter | None, second: Filter | None) -> Filter | None:
    if first is None or second is None:
        return None
    return lambda message: first(message) or second(message)
