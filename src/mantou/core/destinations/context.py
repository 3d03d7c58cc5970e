"""What all destinations and durable subscriptions share, beyond what delivery needs."""

from collections.abc import Callable

from mantou.core.delivery.context import DeliveryContext
from mantou.core.delivery.source import SourceOwner
from mantou.core.destinations.retained_index import RetainedIndex
from mantou.core.model.quiet_period import QuietPeriod
from mantou.core.persistence.due_sweep import DueSweep
from mantou.core.persistence.log import Message


class DestinationContext:
    # Dead-letters a queue's expired messages, which are MOVING. It is set by the part that does so.
    dead_letter: Callable[[SourceOwner, list[Message]], None]

    def __init__(self, delivery: DeliveryContext) -> None:
        self.delivery = delivery
        self.retained = RetainedIndex(
            delivery.commits.next_id, delivery.pages.sizes.retained_leaf_bytes
        )
        self.queue_expiry = DueSweep(delivery.runtime, delivery.pages)
        self.backlog_expiry = DueSweep(delivery.runtime, delivery.pages)
        self.quiet = QuietPeriod(delivery.clock)  # about subscribers behind expired messages
