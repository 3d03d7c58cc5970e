"""What a seed fixes before its run: the broker's settings, and which actions and faults it has.

Each seed leaves much out, so that the rest meet each other often.
"""

from dataclasses import replace
from enum import Enum

from mantou.core.model.address import queue, topic
from mantou.core.model.settings import (
    BrokerSettings,
    CompositeDestination,
    DeadLetterPolicy,
    Forward,
    Limits,
    Policy,
)

PLAIN, RANKED, SMALL, IDLE = (queue(f"q.{name}") for name in ("plain", "ranked", "small", "idle"))
MIRROR = queue("Consumer.a.VirtualTopic.news")
QUEUES = [PLAIN, RANKED, SMALL, IDLE, MIRROR]
NEWS, RANKED_NEWS, VIRTUAL = topic("t.plain"), topic("t.ranked"), topic("VirtualTopic.news")
KEPT = topic("kept")  # which has a retention
TOPICS = [NEWS, RANKED_NEWS, VIRTUAL, KEPT]
ROUTE, PAIR = queue("route"), queue("q.plain,q.small")
DEAD_LETTERS = queue("dead")
TICKS = queue("ticks")  # for schedules that repeat
PERIOD_MS = 300  # of those
MAX_BYTES = 2_000  # of a destination that has a limit

_FEATURES = (
    *("selectors", "groups", "priorities", "wildcards", "routes", "retained", "expiry"),
    *("schedules", "non-persistent", "large", "limits", "aimed cuts", "exclusive", "sharing"),
)


class Way(Enum):
    """How a program names a subscription."""

    CLIENT_ID = "by its client ID"  # which a converted one still answers to
    QUEUE = "by its queue"
    SHARED = "as shared"
    NON_DURABLE = "as shared and non-durable"


def targets_of(address, colour):
    if address == ROUTE:
        return [PLAIN, NEWS] if colour == "red" else [PLAIN]
    return [VIRTUAL, MIRROR] if address == VIRTUAL else address.parts()


def is_ranked(address):
    return address in (RANKED, RANKED_NEWS)


class MachinePlan:
    def __init__(self, random):
        self.haste = random.choice([0.2, 0.6, 0.9])  # how often a step leaves the broker busy
        self.turns = random.choice([0, 1, 2])
        odds = {"slow": (0.01, 0.1), "write": (0.01, 0.1), "sync": (0.003, 0.02), "cut": (0.004,)}
        self.odds = {k: random.choice(v) for k, v in odds.items() if random.random() < 0.5}
        self.commit_log_bytes = 4096 * random.choice([4, 16, 64])
        self.has_small_pages = random.random() < 0.7


class Plan(MachinePlan):
    def __init__(self, random):
        self.steps = random.choice([40, 80, 120])
        self.features = [each for each in _FEATURES if random.random() < 0.6]
        self.addresses = random.sample(QUEUES[:-1], random.randint(1, 3))
        topic_count = random.randint("sharing" in self.features, 2)
        self.addresses += random.sample([NEWS, RANKED_NEWS, KEPT], topic_count)
        if "routes" in self.features:
            self.addresses.append(random.choice([ROUTE, PAIR, VIRTUAL]))
        super().__init__(random)
        self.retention_ms = random.choice([1_500, 10**9])
        self.has_limits = "limits" in self.features
        self.is_upgrade = random.random() < 0.1
        self.ends_in_damage = random.random() < 0.05
        self.settings = self._settings(random)

    def __str__(self):
        shown = {**vars(self), "addresses": [*map(str, self.addresses)]}
        return ", ".join(f"{name}={value}" for name, value in shown.items() if name != "settings")

    def _settings(self, random):
        usual = Policy(
            memory_bytes=random.choice([1_500, 1 << 20]),
            dead_letters=DeadLetterPolicy(shared=DEAD_LETTERS),
        )
        small, limits = usual, Limits()
        if self.has_limits:
            small = replace(
                usual, max_bytes=MAX_BYTES, full_timeout_ms=random.choice([0, 300, None])
            )
            limits = Limits(
                max_transaction_bytes=random.choice([6_000, 1 << 20]),
                max_scheduled_messages=random.choice([4, 1_000]),
            )
        policies = {
            RANKED: replace(usual, prioritized=True),
            RANKED_NEWS: replace(random.choice([usual, small]), prioritized=True),
            SMALL: small,
            IDLE: replace(usual, inactive_timeout_ms=random.choice([1, 1_500])),
            KEPT: replace(usual, retention_ms=self.retention_ms),
        }
        forwards = Forward(PLAIN), Forward(NEWS, "colour = 'red'")
        return BrokerSettings(
            advisories=random.random() < 0.2,
            limits=limits,
            default_policy=usual,
            policies=tuple(policies.items()),
            startup_destinations=(MIRROR,),
            composites=(CompositeDestination(address=ROUTE, forward_to=forwards),),
        )
