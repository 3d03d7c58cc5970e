"""Find out how far a subscription with a selector has to search before it is certainly empty.

On a JDBC store, ActiveMQ applies a selector as it reads a topic's table, and does not say when it
has read the last row. A retroactive subscription of our own begins at the first row. So one with no
selector finds the last messages, and one that selects only those shows how many steps lead
through the whole table. No other subscription has further to go.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from itertools import groupby
from typing import NamedTuple

from mantou.core.model.address import Address
from mantou.core.model.errors import BrokerError
from mantou.core.model.settings import Limits
from mantou.transfer.discovery import PROBE_CLIENT
from mantou.transfer.errors import SourceUnreachable
from mantou.transfer.source import GOODBYE_S, Delivery, Feed, Origin, Source
from mantou.wire.openwire import commands, mapping

# Always the same, so that a run deletes what a killed one left.
_NAME = "probe"
_FREE_STEPS = 50
_MAX_SELECTOR_LENGTH = 250  # the width of ActiveMQ's column


class Depth(NamedTuple):
    messages: int  # that the store has of the topic, whoever has received them
    steps: int  # that lead past them all
    is_blocked: bool  # ActiveMQ stops short of a last message, however many steps are taken


async def measure(origin: Origin, topic: Address) -> Depth:
    async with origin.connect(client_id=PROBE_CLIENT) as client:
        # Each topic is read by itself and, with prioritizedMessages, each priority.
        last: defaultdict[Address, dict[int, str]] = defaultdict(dict)
        count = 0
        async with _from_the_start(client, topic) as feed:
            async for message in _stored(feed):
                last[message.destination][message.priority] = str(message.message_id)
                count += 1
        steps = [
            await _steps_to(client, each, ids, limit=count)  # a step reads a row at least
            for each in last
            for ids in _in_groups(last[each].values())
        ]
    # With a margin, since pages begin elsewhere for another subscription.
    return Depth(count, 2 * max(filter(None, steps), default=1), None in steps)


def _in_groups(ids: Iterable[str]) -> list[set[str]]:
    groups: list[set[str]] = []
    for each in ids:
        if not groups or len(_selector({*groups[-1], each})) > _MAX_SELECTOR_LENGTH:
            groups.append(set())
        groups[-1].add(each)
    return groups


def _selector(ids: set[str]) -> str:
    listed = ",".join("'{}'".format(each.replace("'", "''")) for each in sorted(ids))
    return f"JMSMessageID IN ({listed})"


async def _steps_to(client: Source, topic: Address, ids: set[str], limit: int) -> int | None:
    async with _from_the_start(client, topic, _selector(ids), limit) as feed:
        async for message in _stored(feed):
            ids.discard(str(message.message_id))
            if not ids:
                # Each match and acknowledgement has had ActiveMQ read a few pages unasked.
                return feed.steps_taken + _FREE_STEPS
    return None


async def _stored(feed: Feed) -> AsyncIterator[commands.Message]:
    """A retroactive subscriber is also sent a copy of the retained message, from memory.

    To acknowledge that would move our place in the table to its row, past all before it.
    """
    retained: set[str] = set()
    while deliveries := await feed.take():
        retained.update(map(_id, filter(_is_copy, deliveries)))
        for is_retained, run in groupby(deliveries, lambda delivery: _id(delivery) in retained):
            await (feed.hold if is_retained else feed.acknowledge)(list(run))
        for delivery in deliveries:
            if delivery.message.persistent and not _is_copy(delivery):
                yield delivery.message


@asynccontextmanager
async def _from_the_start(
    client: Source, topic: Address, selector: str | None = None, search_steps: int = 0
) -> AsyncIterator[Feed]:
    removal = commands.RemoveSubscriptionInfo(
        connection_id=client.connection_id, client_id=PROBE_CLIENT, subscription_name=_NAME
    )
    with suppress(BrokerError):  # there usually is none
        await client.request(removal)
    try:
        async with client.drain(
            topic,
            search_steps=search_steps,
            subscription_name=_NAME,
            selector=selector,
            retroactive=True,
        ) as feed:
            yield feed
    except BaseException:
        with suppress(BrokerError, SourceUnreachable):
            await client.request(removal, timeout_s=GOODBYE_S)
        raise
    await client.request(removal)


def _id(delivery: Delivery) -> str:
    return str(delivery.message.message_id)


def _is_copy(delivery: Delivery) -> bool:
    return "ActiveMQ.Retained" in mapping.to_content(delivery.message, Limits()).properties
