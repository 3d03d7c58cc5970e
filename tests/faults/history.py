"""What the clients of a broker did and were told, and the promises that this must bear out.

A *holder* is a queue or a durable subscription. A history is complete, and can be checked, once
every holder has been drained.
"""

import itertools
from collections import defaultdict
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple


class Outcome(Enum):
    UNDONE = "never committed"
    UNKNOWN = "asked for, and never answered"
    CONFIRMED = "confirmed"


class Key(NamedTuple):
    producer: str
    number: int


@dataclass(eq=False)
class Receipt:
    """One delivery. A *visit* is one consumer, from its start to its end."""

    holder: str
    key: Key
    visit: int
    redelivered: bool


@dataclass(eq=False)
class Act:
    """Sends and acknowledgements that share one outcome: a single one, or a transaction."""

    outcome: Outcome
    sends: list[tuple[Key, list[str]]] = field(default_factory=list)  # with the holders to reach
    acks: list[Receipt] = field(default_factory=list)


class Violation(NamedTuple):
    kind: str
    detail: str


class History:
    def __init__(self, shared_holders=()):
        """Consumers compete for a shared holder, so its order is promised only within a visit."""
        self.acts = []
        self.receipts = []
        self.noticed = []  # violations that a client could see at once
        self.visits = itertools.count()
        self._shared_holders = set(shared_holders)

    def act(self, outcome, sends=(), acks=()):
        self.acts.append(act := Act(outcome, list(sends), list(acks)))
        return act

    def received(self, holder, key, visit, *, redelivered=False):
        self.receipts.append(receipt := Receipt(holder, key, visit, redelivered))
        return receipt

    def violations(self):
        copies = defaultdict(list)
        for receipt in self.receipts:
            copies[receipt.holder, receipt.key].append(receipt)
        return [
            *self.noticed,
            *self._check_acts(copies),
            *self._check_deliveries(copies),
            *self._check_order(copies),
        ]

    def _check_acts(self, copies):
        for act in self.acts:
            sends = {
                f"{key} in {holder}": (holder, key) in copies
                for key, holders in act.sends
                for holder in holders
            }
            acks = {f"{r.key} from {r.holder}": copies[r.holder, r.key][-1] is r for r in act.acks}
            if act.outcome is Outcome.CONFIRMED:
                yield from (Violation("lost", what) for what, done in sends.items() if not done)
                yield from (Violation("returned", what) for what, done in acks.items() if not done)
            elif act.outcome is Outcome.UNDONE:
                yield from (Violation("uncommitted", what) for what, done in sends.items() if done)
            if len({*sends.values(), *acks.values()}) > 1:
                yield Violation("torn", f"sent: {sends}, acknowledged: {acks}")

    def _check_deliveries(self, copies):
        sent = {(h, key) for act in self.acts for key, holders in act.sends for h in holders}
        acked = {r for act in self.acts if act.outcome is not Outcome.UNDONE for r in act.acks}
        for (holder, key), receipts in copies.items():
            if (holder, key) not in sent:
                yield Violation("invented", f"{key} in {holder}")
            if receipts[-1] not in acked:
                yield Violation("lost", f"{key} in {holder}, delivered and never acknowledged")
            if not all(receipt.redelivered for receipt in receipts[1:]):
                yield Violation("unmarked", f"{key} in {holder} came again as if it were new")

    def _check_order(self, copies):
        latest = {}
        for receipt in self.receipts:
            holder, key = receipt.holder, receipt.key
            streams = [(holder, key.producer, receipt.visit)]
            if holder not in self._shared_holders and copies[holder, key][0] is receipt:
                streams.append((holder, key.producer))
            for stream in streams:
                if key.number <= latest.get(stream, -1):
                    yield Violation("disorder", f"{key} in {holder} came after {latest[stream]}")
                latest[stream] = key.number
