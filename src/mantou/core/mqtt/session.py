"""One client ID's filters and exchanges. A session that may outlive its connection is stored.

A stored one has a durable subscription, which follows its filters of QoS 1 and 2 in one order.
"""

from collections import Counter
from dataclasses import astuple
from typing import Final

from mantou.core.destinations.subscription import Subscription
from mantou.core.destinations.subscriptions import Subscriptions
from mantou.core.model.clock import Timer
from mantou.core.model.subscription_key import SubscriptionKey
from mantou.core.mqtt import records
from mantou.core.mqtt.exchanges import Exchanges
from mantou.core.mqtt.filters import Filter
from mantou.core.mqtt.records import Records

NEVER: Final = 0xFFFF_FFFF  # as an expiry


class Groups:
    """How many sessions have each shared subscription, which ends with the last."""

    def __init__(self, subscriptions: Subscriptions) -> None:
        self.subscriptions = subscriptions
        self._members: Counter[SubscriptionKey] = Counter()

    def count(self, key: SubscriptionKey, change: int) -> None:
        self._members[key] += change
        if not self._members[key]:
            del self._members[key]
            if self.subscriptions.get(key) is not None:  # An operator may have deleted it.
                self.subscriptions.delete(key)


class Session:
    __slots__ = (
        "_groups",
        "_records",
        "client_id",
        "exchanges",
        "expiry_s",
        "filters",
        "note_id",
        "owed",
        "subscription",
        "timer",
    )

    def __init__(
        self, client_id: str, subscription: Subscription | None, notes: Records, groups: Groups
    ) -> None:
        self.client_id = client_id
        self.subscription = subscription
        self.expiry_s = 0 if subscription is None else NEVER
        self.note_id = 0
        self.filters: dict[str, Filter] = {}  # by their text
        # Filters that await retained messages: a note, and the topic after which those begin.
        self.owed: dict[str, tuple[int, str]] = {}
        self.exchanges = Exchanges(notes, subscription)
        self.timer: Timer | None = None  # of its expiry
        self._records = notes
        self._groups = groups

    def set_expiry(self, expiry_s: int) -> None:
        if self.subscription is not None and (expiry_s != self.expiry_s or not self.note_id):
            self.expiry_s = expiry_s
            fields = self.subscription.id, expiry_s
            self.note_id = self._records.put(self.note_id, records.SESSION, *fields)

    def put(self, new: Filter) -> None:
        """Add a filter, or replace the one with its text."""
        old = self.filters.get(new.text)
        if new == old:
            return
        if self.subscription is not None:
            fields = self.subscription.id, *astuple(new)[:-1]
            new.note_id = self._records.put(old.note_id if old else 0, records.FILTER, *fields)
        self.add(new)
        if old is not None:
            self._count(old, -1)

    def add(self, new: Filter) -> None:
        self.filters[new.text] = new
        self._count(new, 1)

    def remove(self, text: str) -> None:
        old = self.filters.pop(text)
        self._records.delete(old.note_id)
        self._count(old, -1)
        self.pay(text)

    def owe(self, text: str, after: str) -> None:
        note_id, stored = self.owed.get(text, (0, None))
        if self.subscription is not None and after != stored:
            fields = self.subscription.id, text, after
            self.owed[text] = self._records.put(note_id, records.OWED, *fields), after

    def pay(self, text: str) -> None:
        if text in self.owed:
            self._records.delete(self.owed.pop(text)[0])

    def end(self) -> None:
        """Its subscription is the caller's to delete."""
        self.stop_timer()
        for text in list(self.filters):
            self.remove(text)
        self.exchanges.end()
        self._records.delete(self.note_id)

    def stop_timer(self) -> None:
        if self.timer is not None:
            self.timer.cancel()
            self.timer = None

    def _count(self, each: Filter, change: int) -> None:
        if each.no_local:
            self._groups.subscriptions.count_no_local(self.client_id, change)
        if (group := each.group) is not None:
            self._groups.count(group, change)
