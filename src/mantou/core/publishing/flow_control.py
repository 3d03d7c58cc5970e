"""Tell whether there is room for a send, and if not, who is using it up."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from mantou.core.delivery.context import DeliveryContext
from mantou.core.destinations.destination import Destination
from mantou.core.destinations.directory import Directory
from mantou.core.destinations.topic import Topic
from mantou.core.model.address import Address
from mantou.core.model.errors import LimitExceeded
from mantou.core.persistence.log import Message

MayOverfill = Callable[[Address], bool]


class Shortage(NamedTuple):
    timeout_ms: int | None
    explain: Callable[[], str]

    def error(self) -> LimitExceeded:
        return LimitExceeded(self.explain())


class FlowControl:
    def __init__(self, context: DeliveryContext, directory: Directory, jobs: Destination) -> None:
        self._context = context
        self._directory = directory
        self._jobs = jobs

    def shortage(
        self, messages: list[Message], is_move: bool, may_overfill: MayOverfill | None
    ) -> Shortage | None:
        for message in messages:
            log = message.log
            if log.kept and (explain := self._lack(message, is_move, may_overfill)) is not None:
                if isinstance(log.owner, Destination):
                    log.owner.no_room_at_ms = self._context.clock.monotonic_ms()
                return Shortage(log.owner.policy.full_timeout_ms, explain)
        return None

    def _lack(
        self, message: Message, is_move: bool, may_overfill: MayOverfill | None
    ) -> Callable[[], str] | None:
        context, log = self._context, message.log
        limits, store, owner = context.settings.now.limits, context.commits.store, log.owner
        if (
            isinstance(owner, Destination)
            and owner.is_full_for(message)
            and (may_overfill is None or not may_overfill(owner.address))
        ):
            return partial(_explain_full, owner, message)
        if is_move:
            return None
        if log.durable:
            if store.size_bytes >= limits.max_store_bytes:
                return partial(self._explain, "store", limits.max_store_bytes, "max_store_bytes")
        elif log.spill_edge.seq > log.floor_seq and context.spill_bytes >= limits.max_spill_bytes:
            return partial(self._explain, "spill file", limits.max_spill_bytes, "max_spill_bytes")
        elif context.memory.spill_is_behind and context.memory.spill_is_refused:
            return _explain_no_spill
        return None

    def _explain(self, what: str, limit: int, setting: str) -> str:
        largest = max([*self._directory, self._jobs], key=lambda destination: destination.volume)
        return (
            f"The {what} is at its limit of {limit:,} bytes, and {str(largest.address)!r} holds "
            f"the most of it. {_advice(largest)}, or raise {setting}."
        )


def _explain_full(destination: Destination, message: Message) -> str:
    return (
        f"{str(destination.address)!r} has no room for {len(message.payload):,} more bytes: "
        f"it holds {destination.taken_bytes:,}, and its limit is "
        f"{destination.policy.max_bytes:,}. {_advice(destination)}, or raise its max_bytes."
    )


def _explain_no_spill() -> str:
    return "Memory is full of non-persistent messages, and the disk takes none. Free some space."


def _advice(destination: Destination) -> str:
    holder = destination.furthest_behind() if isinstance(destination, Topic) else None
    if holder is None:
        return "Consume or purge its messages"
    return f"The durable {holder} is furthest behind: connect it or delete it"
