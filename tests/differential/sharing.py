"""Hold a shared subscription against ActiveMQ's queue, since ActiveMQ has none of its own.

The script is one for a single queue. On Mantou its sends go to a topic, and its consumers join a
shared subscription of that topic. They must get what the queue's consumers get.
"""

from dataclasses import replace

from mantou.core.destinations.dead_letter_headers import SUBSCRIBER
from tests.differential.configuration import SHARED_DLQ, Configuration, element
from tests.differential.draw_steps import Author
from tests.differential.side import Side

_NAME = "orders.eu"
QUEUE, _TOPIC = f"/queue/{_NAME}", f"/topic/{_NAME}"
_JOINED = f"Mantou.Shared.group.{_NAME}"


def draw_configuration(dice):
    """The subscription begins with the broker, as the queue does with its first message."""
    is_prioritized, prefetch = dice.maybe(0.3), dice.maybe(0.3, 1, 2, 3)
    entries = (
        element("policyEntry", prioritizedMessages=is_prioritized, **attributes)
        for attributes in (
            {"queue": _NAME, "queuePrefetch": prefetch},
            {"topic": _NAME, "durableTopicPrefetch": prefetch},
        )
    )
    policies = element("policyMap", element("policyEntries", *entries))
    startup = element("destinations", element("queue", physicalName=_JOINED))
    return Configuration(element("broker", element("destinationPolicy", policies), startup))


class SharingAuthor(Author):
    """It leaves out what a queue's consumers have each for themselves, and members do not."""

    def __init__(self, dice, world):
        super().__init__(dice, world)
        self._targets = [QUEUE]
        self._often |= dict.fromkeys(("retain", "selector", "no_local", "wildcard", "list"), 0)

    def _source(self):
        return self._dice.pick(*[QUEUE] * 8, SHARED_DLQ)


class SharingSide(Side):
    def perform(self, step, protocol):
        if step.get("to") == QUEUE:
            step = step.but(to=f"/queue/{_JOINED}" if step.verb == "subscribe" else _TOPIC)
        super().perform(step, protocol)

    def settle(self, world, sweep=False):
        super().settle(world, sweep)
        view = self.view
        if backlog := view.queues.pop(f"/queue/{_JOINED}", 0):
            view.queues = dict(sorted((view.queues | {QUEUE: backlog}).items()))
        for holding in view.holdings.values():
            for deliveries in vars(holding).values():
                deliveries[:] = map(_as_from_the_queue, deliveries)


def _as_from_the_queue(delivery):
    headers = {
        name: QUEUE if value == _TOPIC else value
        for name, value in delivery.headers.items()
        if name not in SUBSCRIBER
    }
    return replace(delivery, headers=headers)
