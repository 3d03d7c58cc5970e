"""Tell whether there is room for a send, and if not, who is using it up."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Final, NamedTuple

from mantou.core.destinations.destination import Destination
from mantou.core.destinations.topic import Topic
from mantou.core.model.address import Address
from mantou.core.model.errors import LimitExceeded
from mantou.core.persistence.log import Message

if TYPE_CHECKING:
    from mantou.core.broker import Broker
    from mantou.core.sessions.client import Client

logger = logging.getLogger("mantou.space")
REPORT_EVERY_MS: Final = 30_000

MayOverfill = Callable[[Address], bool]


class Shortage(NamedTuple):
    timeout_ms: int | None
    explain: Callable[[], str]

    def error(self) -> LimitExceeded:
        return LimitExceeded(self.explain())

    def report(self, client: "Client") -> None:
        now_ms = client.broker.clock.monotonic_ms()
        if now_ms >= client.quiet_until_ms:
            client.quiet_until_ms = now_ms + REPORT_EVERY_MS
            logger.warning("Sends from %s are waiting. %s", client.peer.name, self.explain())


def find_shortage(
    broker: "Broker", messages: list[Message], is_move: bool, may_overfill: MayOverfill | None
) -> Shortage | None:
    for message in messages:
        log = message.log
        if log.kept and (shortage := _shortage(broker, message, is_move, may_overfill)):
            if isinstance(log.owner, Destination):
                log.owner.no_room_at_ms = broker.clock.monotonic_ms()
            return shortage
    return None


def _shortage(
    broker: "Broker", message: Message, is_move: bool, may_overfill: MayOverfill | None
) -> Shortage | None:
    limits, store, log = broker.limits, broker.store, message.log
    policy = log.owner.policy
    if policy.max_bytes is not None and is_full(log.owner, policy.max_bytes, message):
        assert isinstance(log.owner, Destination)
        if may_overfill is None or not may_overfill(log.owner.address):
            return Shortage(policy.full_timeout_ms, _explain_full(log.owner, message))
    if is_move:
        return None
    if log.durable:
        if store.size_bytes >= limits.max_store_bytes:
            text = _explain_store(broker, "store", limits.max_store_bytes, "max_store_bytes")
            return Shortage(policy.full_timeout_ms, text)
    elif log.spill_edge.seq > log.floor_seq and store.spill_bytes >= limits.max_spill_bytes:
        text = _explain_store(broker, "spill file", limits.max_spill_bytes, "max_spill_bytes")
        return Shortage(policy.full_timeout_ms, text)
    elif broker.memory.spill_is_behind and broker.memory.spill_is_refused:
        return Shortage(policy.full_timeout_ms, _explain_no_spill)
    return None


def is_full(owner: object, max_bytes: int, message: Message) -> bool:
    if not isinstance(owner, Destination):
        return False
    taken = _taken_bytes(owner)
    # An empty one takes any message, since waiting could never make more room.
    return taken > 0 and taken + len(message.payload) > max_bytes


def _taken_bytes(destination: Destination) -> int:
    return destination.volume + sum(log.staged_bytes for log in destination.logs.values())


def _explain_full(destination: Destination, message: Message) -> Callable[[], str]:
    def explain() -> str:
        return (
            f"{str(destination.address)!r} has no room for {len(message.payload):,} more bytes: "
            f"it holds {_taken_bytes(destination):,}, and its limit is "
            f"{destination.policy.max_bytes:,}. {_advice(destination)}, or raise its max_bytes."
        )

    return explain


def _explain_store(broker: "Broker", what: str, limit: int, setting: str) -> Callable[[], str]:
    def explain() -> str:
        holders = [*broker.destinations, broker.scheduler.queue]
        largest = max(holders, key=lambda destination: destination.volume)
        return (
            f"The {what} is at its limit of {limit:,} bytes, and {str(largest.address)!r} holds "
            f"the most of it. {_advice(largest)}, or raise {setting}."
        )

    return explain


def _explain_no_spill() -> str:
    return "Memory is full of non-persistent messages, and the disk takes none. Free some space."


def _advice(destination: Destination) -> str:
    holder = destination.furthest_behind() if isinstance(destination, Topic) else None
    if holder is None:
        return "Consume or purge its messages"
    return f"The durable {holder} is furthest behind: connect it or delete it"
