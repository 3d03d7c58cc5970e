"""The store that a migration fills, through the core and with no listeners.

Invariant: a message that is stored here, and not known to be acknowledged at the source, is named
in its holder's note, which is written in the same commit. So if it comes again, it is recognised.
"""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

from mantou.config.settings import Settings
from mantou.core.broker import Broker
from mantou.core.destinations.destination import Destination
from mantou.core.destinations.subscription import Subscription
from mantou.core.model.address import Address
from mantou.core.model.errors import IllegalState
from mantou.core.model.subscription_key import SubscriptionKey
from mantou.core.persistence.log import Message
from mantou.core.persistence.metadata import UNFINISHED_MIGRATION
from mantou.core.persistence.storage import Batch
from mantou.core.selector import Selector
from mantou.transfer import mqtt_durables
from mantou.transfer.discovery import Durable
from mantou.transfer.source import Delivery
from mantou.transfer.stores import store_to_fill
from mantou.wire.encodings import Encodings
from mantou.wire.openwire import mapping

_NOTE_PREFIX = "migration:"
_UNFINISHED = (
    b"A migration into this store did not finish, so some messages may still be in ActiveMQ. "
    b"Run mantou migrate again to its end."
)


class _StillClock:
    """No timer ever fires, so nothing expires, falls due or is cleaned up under a migration."""

    def now_ms(self) -> int:
        return time.time_ns() // 1_000_000

    def monotonic_ms(self) -> int:
        return time.monotonic_ns() // 1_000_000

    def call_later(self, delay_ms: int, callback: Callable[[], None]) -> "_StillClock":
        return self

    def cancel(self) -> None:
        pass


@asynccontextmanager
async def open_target(settings: Settings) -> AsyncIterator["Target"]:
    async with store_to_fill(settings) as store:
        format = Encodings(settings.broker.limits)
        broker = Broker(settings.broker, store, _StillClock(), format)
        try:
            await broker.start((UNFINISHED_MIGRATION, _UNFINISHED))
            yield Target(broker)
        finally:
            await broker.stop(flush=False)  # each step has waited for its own commit


class Target:
    """`open_` methods raise BrokerError for what Mantou cannot hold, and are stored by `begin`."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._in_doubt: dict[str, set[str]] = {
            name: set(json.loads(value))
            for name, value in broker.metadata.at_start.items()
            if name.startswith(_NOTE_PREFIX)
        }

    @property
    def description(self) -> str:
        return self._broker.store.description

    def has_destination(self, address: Address) -> bool:
        return self._broker.destinations.get(address) is not None

    def is_virtual_topic(self, address: Address) -> bool:
        virtuals = self._broker.settings.virtual_topics
        return any(name.matches(address) for virtual in virtuals for name in virtual.topics())

    def open_destination(self, address: Address) -> Destination:
        named = self._broker.destinations.shared_by(address)
        if named is not None and self._broker.subscriptions.get(named[0]) is not None:
            raise IllegalState(
                f"In Mantou's store, programs join the {named[0]} by such a name. Move its "
                "messages to another queue."
            )
        destination = self._broker.destinations.open(address)
        if not destination.recorded:
            destination.declare()
        return destination

    def open_subscription(self, durable: Durable) -> Subscription:
        broker = self._broker
        if (found := mqtt_durables.filter_of(durable)) is not None:
            return broker.mqtt.keep_for(durable.client_id, found)
        text = durable.selector or ""
        selector = Selector(text, broker.limits) if text.strip() else None
        key = SubscriptionKey(durable.client_id, durable.name)
        known = broker.subscriptions.get(key)
        if known is None:
            return broker.subscriptions.open(
                key, durable.topic, selector, no_local=durable.no_local
            )
        if not known.is_defined_as(durable.topic, selector, durable.no_local):
            raise IllegalState(
                "Mantou's store has a subscription of that name with another topic, selector or "
                "noLocal, and replacing it would delete its backlog. Delete one of the two."
            )
        return known

    def intake(self, holder: Destination | Subscription) -> "Intake":
        name = f"{_NOTE_PREFIX}{holder.id}"
        return Intake(self._broker, holder, name, self._in_doubt.setdefault(name, set()))

    async def begin(self) -> None:
        write = self._broker.metadata.write(UNFINISHED_MIGRATION, _UNFINISHED)
        await _commit(self._broker, (), [write])

    async def finish(self, *, emptied: bool) -> None:
        """What is still in doubt was acknowledged after all, if the source has been `emptied`."""
        doubts = [name for name, keys in self._in_doubt.items() if keys and emptied]
        writes = [
            self._broker.metadata.write(name, None) for name in [UNFINISHED_MIGRATION, *doubts]
        ]
        await _commit(self._broker, (), writes)


class Intake:
    """Stores the backlog of one queue or subscription."""

    def __init__(
        self, broker: Broker, holder: Destination | Subscription, note: str, in_doubt: set[str]
    ) -> None:
        self._broker = broker
        self._holder = holder
        self._note = note
        self._in_doubt = in_doubt

    async def store(self, deliveries: Sequence[Delivery]) -> int:
        """Return, once they are synced, how many were not here already."""
        messages = [self._message(d) for d in deliveries if _key(d) not in self._in_doubt]
        self._in_doubt.update(map(_key, deliveries))
        await self._commit(messages)
        return len(messages)

    def acknowledged(self, deliveries: Sequence[Delivery]) -> None:
        self._in_doubt.difference_update(map(_key, deliveries))

    async def close(self) -> None:
        await self._commit([])

    async def _commit(self, messages: list[Message]) -> None:
        value = json.dumps(sorted(self._in_doubt)).encode() if self._in_doubt else None
        await _commit(self._broker, messages, [self._broker.metadata.write(self._note, value)])

    def _message(self, delivery: Delivery) -> Message:
        broker, holder = self._broker, self._holder
        content = mapping.to_content(delivery.message, broker.limits)
        content.redeliveries = max(delivery.redeliveries, 0)
        content.first_in_group = False  # that was about our own consumer
        # A non-persistent message keeps its header, but has to outlive this process.
        return broker.publisher.place_in(holder, content, stored=True)


async def _commit(
    broker: Broker, messages: Sequence[Message], writes: Sequence[Callable[[Batch], None]]
) -> None:
    """The group commit never answers a commit that it was writing when the store was lost."""
    commit = asyncio.ensure_future(broker.publisher.commit(messages, (), writes))
    failure = asyncio.ensure_future(broker.wait_failed())
    try:
        done, _ = await asyncio.wait([commit, failure], return_when=asyncio.FIRST_COMPLETED)
        await asyncio.gather(*done)
    finally:
        commit.cancel()
        failure.cancel()


def _key(delivery: Delivery) -> str:
    """A wildcard subscription gets a composite send from each topic, under one ID."""
    message_id = delivery.message.message_id
    return f"{message_id.producer_id}:{message_id.producer_sequence_id} {delivery.destination}"
