"""What a broker's clients have after a step, and what the broker still holds."""

import re
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Delivery:
    """Headers have STOMP's names. STOMP tells no count, only whether it is above 1."""

    headers: dict
    count: int
    is_exact: bool = True
    rollbacks: int = 0  # that the Java client has made by itself, and adds to the count
    is_judged: bool = field(default=False, compare=False)  # a rule has checked its count
    handle: object = field(default=None, compare=False)  # what its client acknowledges it by

    def __str__(self):
        shown = {"correlation-id": self.number, "destination": self.destination}
        usual = {"priority": "4", "expires": "0", "body": f"message {self.number}"}
        rest = [f"{k}={v}" for k, v in self.headers.items() if k not in shown and usual.get(k) != v]
        count = f"{self.count}{'' if self.is_exact or self.count == 1 else '+'}"
        rollbacks = [f"rollbacks={self.rollbacks}"] * (self.rollbacks > 0)
        return " ".join([f"#{self.number}", self.destination, f"count={count}", *rollbacks, *rest])

    @property
    def number(self):
        return int(self.headers["correlation-id"])

    @property
    def destination(self):
        return self.headers["destination"]

    @property
    def is_persistent(self):
        return "persistent" in self.headers

    @property
    def expires(self):
        return self.headers["expires"] != "0"


def comparable(headers):
    """Without what must differ between two runs: times, and texts that hold times or IDs."""
    headers = dict(sorted(headers.items()))
    for name in ("expires", "originalExpiration"):
        if headers.get(name, "0") != "0":
            headers[name] = "set"
    if "," in (origin := headers.get("original-destination", "")):  # A list has several spellings.
        headers["original-destination"] = re.sub(r",(/\w+/|\w+://)?", f",{origin[:7]}", origin)
    if cause := headers.get("dlqDeliveryFailureCause"):
        headers["dlqDeliveryFailureCause"] = "expired" if "Expired" in cause else "rejected"
    return headers


@dataclass
class Holding:
    """What one consumer has, each list in the order of delivery."""

    prefetched: list = field(default_factory=list)  # in the Java client's buffer
    unacknowledged: list = field(default_factory=list)  # given to the program
    claimed: list = field(default_factory=list)  # acknowledged in STOMP's open transaction
    taken: list = field(default_factory=list)  # given to the program in this step

    @property
    def held(self):
        return [*self.claimed, *self.unacknowledged, *self.prefetched]

    @property
    def seen(self):
        rolled_back = [each for each in self.prefetched if each.rollbacks]
        return [*self.claimed, *self.unacknowledged, *rolled_back]

    def sort_by_destination(self):
        """Which destination comes first is left to ActiveMQ's threads."""
        for deliveries in vars(self).values():
            deliveries.sort(key=lambda each: each.destination)


@dataclass
class View:
    holdings: dict = field(default_factory=dict)  # by consumer
    queues: dict = field(default_factory=dict)  # those that hold messages, and how many
    subscriptions: list = field(default_factory=list)  # the durable ones, as CLIENT_ID:NAME
    errors: list = field(default_factory=list)  # that the clients got in this step
