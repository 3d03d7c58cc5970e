"""Ask a broker what it has, which JMS cannot: there, to open something is to make or replace it.

Mantou answers on the connection. ActiveMQ is asked on a second one, as its own tools ask.
"""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from mantou.client import errors
from mantou.client.session import ReconnectingSession
from mantou.client.side_connection import SideConnection
from mantou.client.url import Endpoint
from mantou.core.model.address import Address, topic
from mantou.core.model.errors import BrokerError
from mantou.core.model.settings import Limits
from mantou.core.model.subscription_key import SubscriptionKey
from mantou.core.selector import Selector
from mantou.wire.openwire import commands, extensions
from mantou.wire.openwire.commands import Command, ConsumerInfo
from mantou.wire.openwire.ids import BrokerId

_PATIENCE_S = 15
_UNLIMITED = 2**30


class Durable(NamedTuple):
    """A durable subscription, as its broker has it."""

    topic: str
    selector: str | None
    no_local: bool

    def __str__(self) -> str:
        selector = f"the selector {self.selector!r}" if self.selector else "no selector"
        return f"{self.topic!r} with {selector}{' and no_local' * self.no_local}"


def bridge_greeting(name: str) -> commands.BrokerInfo:
    """ActiveMQ lists every durable subscription, offline ones too, to a peer that sends this."""
    return commands.BrokerInfo(
        broker_id=BrokerId(name),
        broker_name=name,
        network_connection=True,
        network_properties=f"name={name}\nsyncDurableSubs=true\nconsumerTTL=-1\n"
        "dynamicallyIncludedDestinations=[topic://>]\n",
    )


async def describe(session: ReconnectingSession, key: SubscriptionKey) -> Durable | None:
    found = await _stored(session, key)
    return None if found is None else _durable(found)


async def resuming(
    session: ReconnectingSession, key: SubscriptionKey, asked: ConsumerInfo
) -> ConsumerInfo:
    """Return a request that cannot replace the stored subscription. Raises IllegalState.

    Mantou checks as it subscribes. ActiveMQ cannot, but we hold the client ID, so no other
    program can change the subscription in between.
    """
    if key.is_shared:
        return _not_replacing(asked)
    stored = await _stored(session, key)
    if stored is not None and not _is_same(stored, asked):
        raise errors.IllegalState(
            f"The subscription {key.name!r} is on {_durable(stored)}. To put it on "
            f"{_durable(asked)} would delete its backlog."
        )
    if stored is not None:  # ActiveMQ takes another spelling for another subscription.
        asked = replace(asked, destination=stored.destination, selector=stored.selector)
    return _not_replacing(asked) if (await session.wait_for_link()).has_extensions else asked


async def exists(session: ReconnectingSession, queue: Address) -> bool:
    """Whether each name or wildcard in it has a queue."""
    link = await session.wait_for_link()
    if link.has_extensions:
        question = commands.DestinationInfo(destination=queue, operation_type=extensions.LOOK_UP)
        return isinstance(await session.call(question), commands.DataResponse)
    known = await _activemq_queues(session, link.endpoint)
    return all(any(map(part.matches, known)) for part in queue.parts())


def _not_replacing(asked: ConsumerInfo) -> ConsumerInfo:
    return replace(asked, broker_path=(*(asked.broker_path or ()), extensions.NO_REPLACING))


async def _stored(session: ReconnectingSession, key: SubscriptionKey) -> ConsumerInfo | None:
    name, client_id = key.name, None if key.is_shared else session.require_client_id()
    link = await session.wait_for_link()
    if link.has_extensions or key.is_shared:
        path = extensions.path_for(key.namespace)
        asked = ConsumerInfo(destination=topic(">"), subscription_name=name, broker_path=path)
        question = commands.BrokerSubscriptionInfo(subscription_infos=(asked,))
        answer = await session.call(question, about=key)
        found = answer.data if isinstance(answer, commands.DataResponse) else None
        return found if isinstance(found, ConsumerInfo) else None
    try:
        listed = await _activemq_subscriptions(session, link.endpoint)
    except errors.MantouError as error:
        raise errors.Refused(
            f"{link.endpoint} does not say how the subscription {name!r} is defined, so resuming "
            f"it might delete its backlog. ActiveMQ does from 5.15 on. {error}"
        ) from None
    mine = (
        each for each in listed if (each.client_id, each.subscription_name) == (client_id, name)
    )
    return next(mine, None)


def _durable(info: ConsumerInfo) -> Durable:
    return Durable(str(info.destination), info.selector, info.no_local)


def _is_same(stored: ConsumerInfo, asked: ConsumerInfo) -> bool:
    if set(stored.destination.parts()) != set(asked.destination.parts()):
        return False
    first, second = ((each.selector or "").strip() for each in (stored, asked))
    if first and second and first != second:
        with suppress(BrokerError):  # ActiveMQ has selectors that we cannot read.
            if Selector(first, Limits()).says_the_same_as(Selector(second, Limits())):
                second = first
    return first == second and stored.no_local == asked.no_local


async def _activemq_queues(session: ReconnectingSession, endpoint: Endpoint) -> list[Address]:
    subjects: list[object] = []

    def note(command: Command) -> None:
        if isinstance(command, commands.MessageDispatch) and command.message is not None:
            subjects.append(command.message.data_structure)

    side = SideConnection(session, endpoint, _PATIENCE_S, note)
    async with side.logged_in():
        await side.subscribe(topic("ActiveMQ.Advisory.Connection"), _UNLIMITED)
        if not subjects:  # Our own connection would be among them.
            raise errors.Refused(f"{endpoint} lists no queues, since its advisories are off.")
        await side.subscribe(topic("ActiveMQ.Advisory.Queue"), _UNLIMITED)
    return [each.destination for each in subjects if isinstance(each, commands.DestinationInfo)]


async def _activemq_subscriptions(
    session: ReconnectingSession, endpoint: Endpoint
) -> tuple[ConsumerInfo, ...]:
    lists: list[tuple[ConsumerInfo, ...]] = []

    def note(command: Command) -> None:
        if isinstance(command, commands.BrokerSubscriptionInfo):
            lists.append(command.subscription_infos or ())

    side = SideConnection(session, endpoint, _PATIENCE_S, note)
    async with side.logged_in(bridge_greeting("mantou-client")):
        await side.expect(lambda: lists)
    return lists[-1]
