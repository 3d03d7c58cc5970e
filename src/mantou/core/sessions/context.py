"""The parts that every client's session works with."""

from dataclasses import dataclass

from mantou.core.background.advisories import Advisories
from mantou.core.background.dead_letters import DeadLetters
from mantou.core.background.holds import Holds
from mantou.core.delivery.context import DeliveryContext
from mantou.core.destinations.directory import Directory
from mantou.core.destinations.subscriptions import Subscriptions
from mantou.core.publishing.deduplicator import Deduplicator
from mantou.core.publishing.publisher import Publisher
from mantou.core.publishing.retroactive import Retroactive


@dataclass(frozen=True, slots=True, kw_only=True)
class SessionContext:
    delivery: DeliveryContext
    directory: Directory
    subscriptions: Subscriptions
    publisher: Publisher
    deduplicator: Deduplicator
    retroactive: Retroactive
    advisories: Advisories
    dead_letters: DeadLetters
    holds: Holds
