"""Find out what a running ActiveMQ holds, over OpenWire alone. Nothing here consumes a message."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from mantou.client.inquiries import bridge_greeting
from mantou.core.model.address import Address, Kind, queue, topic
from mantou.core.model.content import Content
from mantou.core.model.cron import CRON
from mantou.core.model.settings import Limits
from mantou.transfer.errors import TransferError
from mantou.transfer.source import UNLIMITED, Origin, Source
from mantou.wire.openwire import commands, mapping
from mantou.wire.openwire.ids import ProducerId, XATransactionId

# ActiveMQ usually shows a browser no more than this of one queue.
BROWSE_LIMIT = 400
# The client ID under which a migration looks at a topic with a subscription of its own.
PROBE_CLIENT = "mantou-migrate-probe"
_SCHEDULER = topic("ActiveMQ.Scheduler.Management")


class Durable(NamedTuple):
    """A durable subscription, exactly as the source defines it."""

    client_id: str
    name: str
    topic: Address
    selector: str | None
    no_local: bool

    def __str__(self) -> str:
        return f"subscription {self.name!r} of client {self.client_id!r} on {self.topic}"


@dataclass(slots=True)
class Survey:
    durables: list[Durable]
    queues: list[Address] = field(default_factory=list)
    topics: list[Address] = field(default_factory=list)
    # Without advisories, the rest is not known, and `queues` has only those that hold messages.
    has_advisories: bool = False
    client_ids: set[str] = field(default_factory=set)  # of other connections
    consumed: set[Address] = field(default_factory=set)  # what they consume from

    def has_consumer(self, address: Address) -> bool:
        return address in self.consumed or any(each.matches(address) for each in self.consumed)


async def survey(source: Source) -> Survey:
    found = Survey(await list_durables(source.origin))
    for subject in await _replay(source, "Connection"):
        if isinstance(subject, commands.ConnectionInfo):
            found.has_advisories = True
            if subject.client_id and subject.client_id not in (source.client_id, PROBE_CLIENT):
                found.client_ids.add(subject.client_id)
    if not found.has_advisories:
        found.queues = sorted(await browse(source, queue(">"), UNLIMITED))
        return found
    for subject in await _replay(source, "Consumer.>"):
        if isinstance(subject, commands.ConsumerInfo) and not subject.browser:
            found.consumed.update(subject.destination.parts())
    addresses = {
        subject.destination
        for kind in ("Queue", "Topic")
        for subject in await _replay(source, kind)
        if isinstance(subject, commands.DestinationInfo)
        and subject.operation_type == commands.DestinationOperation.ADD
    }
    for address in sorted(addresses):
        if address.kind == Kind.QUEUE:
            found.queues.append(address)
        elif address.kind == Kind.TOPIC and not address.is_advisory and address != _SCHEDULER:
            found.topics.append(address)
    return found


async def list_durables(origin: Origin) -> list[Durable]:
    async with origin.connect(greeting=bridge_greeting("mantou-migrate")) as bridge:
        answer = await bridge.subscription_list()
    if answer is None:
        raise TransferError(
            f"{origin} does not list its durable subscriptions, as ActiveMQ Classic does from "
            "5.15 on. Upgrade an older one first: it keeps its store. For another Mantou, use "
            "mantou export and mantou import."
        )
    durables = [
        Durable(
            info.client_id, info.subscription_name, info.destination, info.selector, info.no_local
        )
        for info in answer.subscription_infos or ()
        if info.client_id is not None
        and info.subscription_name is not None
        and info.client_id != PROBE_CLIENT
    ]
    return sorted(durables, key=lambda durable: durable[:2])


async def browse(source: Source, address: Address, limit: int) -> Counter[Address]:
    """Count the first messages of the queues that `address` covers."""
    counts: Counter[Address] = Counter()
    await source.browse(address, limit, lambda delivery: counts.update([delivery.destination]))
    return counts


async def prepared_branches(source: Source) -> list[str]:
    response = await source.request(
        commands.TransactionInfo(
            connection_id=source.connection_id, type=commands.TransactionType.RECOVER
        )
    )
    found = response.data if isinstance(response, commands.DataArrayResponse) else None
    return sorted(str(xid) for xid in found or () if isinstance(xid, XATransactionId))


async def scheduled_messages(source: Source) -> tuple[Counter[Address], set[str]]:
    """Count the scheduler's jobs by their destinations, and collect their cron expressions."""
    counts: Counter[Address] = Counter()
    expressions: set[str] = set()
    replies = Address(Kind.TEMP_QUEUE, f"{source.connection_id}:1")
    await source.request(
        commands.DestinationInfo(connection_id=source.connection_id, destination=replies)
    )
    producer_id = ProducerId(source.connection_id.value, source.session_id.value, 1)
    await source.request(commands.ProducerInfo(producer_id=producer_id))
    question = Content(
        destination=_SCHEDULER,
        properties={"AMQ_SCHEDULER_ACTION": "BROWSE"},
        producer_id=str(producer_id),
        producer_sequence=1,
        persistent=False,
        reply_to=replies,
    )
    async with source.drain(replies) as jobs:
        await source.request(mapping.from_content(question))
        while deliveries := await jobs.take():
            counts.update(d.message.original_destination or replies for d in deliveries)
            for delivery in deliveries:
                raw = delivery.message.marshalled_properties
                if expression := mapping.read_properties(raw, Limits()).get(CRON):
                    expressions.add(str(expression))
            await jobs.acknowledge(deliveries)
    return counts, expressions


async def _replay(source: Source, advisory: str) -> list[object]:
    """A new listener is told of everything that exists, before its request is answered."""
    deliveries = await source.listen(topic(f"ActiveMQ.Advisory.{advisory}"))
    return [delivery.message.data_structure for delivery in deliveries]
