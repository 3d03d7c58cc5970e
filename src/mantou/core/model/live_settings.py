"""The settings in force: one snapshot, which is replaced whole between two changes.

A part reads them from here at each use. One that keeps something which it has worked out from
them, such as a table of routes, asks to be told of a swap, and works it out again.
"""

from collections.abc import Callable
from functools import lru_cache

from mantou.core.model.access import Access
from mantou.core.model.address import QUARANTINE, Address
from mantou.core.model.policies import PolicyMap
from mantou.core.model.settings import BrokerSettings, DeadLetterPolicy, Policy


class Snapshot:
    def __init__(self, settings: BrokerSettings, access: Access) -> None:
        self.settings = settings
        self.limits = settings.limits
        self.access = access
        self.policy_for: Callable[[Address], Policy] = lru_cache(4096)(self._find_policy)
        self.redelivery = PolicyMap(settings.redelivery_policies)
        policies = [Policy(), settings.default_policy, *(each for _, each in settings.policies)]
        self.dead_letter_policies: set[DeadLetterPolicy] = {p.dead_letters for p in policies}
        self.has_retroactive_policy = any(policy.always_retroactive for policy in policies)
        self._policies = PolicyMap(settings.policies)

    def _find_policy(self, address: Address) -> Policy:
        if address == QUARANTINE:
            return Policy()
        parts = address.parts()
        return (parts and self._policies.get(parts[0])) or self.settings.default_policy


class LiveSettings:
    def __init__(self, first: Snapshot) -> None:
        self.now = first
        self.on_swap: list[Callable[[], None]] = []

    def swap(self, snapshot: Snapshot) -> None:
        self.now = snapshot
        for listener in self.on_swap:
            listener()
