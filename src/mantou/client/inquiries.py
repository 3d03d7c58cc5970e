"""Ask a broker what it has, which JMS cannot: there, to open something is to make or replace it.

Mantou answers on the connection. ActiveMQ is asked on a second one, as its own tools ask.
"""

import time
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

from mantou.client import errors
from mantou.client.link import Link
from mantou.client.runtime import wait_until
from mantou.client.session import Session
from mantou.core.address import Address, topic
from mantou.core.errors import BrokerError
from mantou.core.selector import Selector
from mantou.core.settings import Limits
from mantou.protocols.openwire import commands, extensions
from mantou.protocols.openwire.commands import Command, ConsumerInfo
from mantou.protocols.openwire.ids import BrokerId, ConnectionId, ConsumerId, SessionId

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


async def describe(session: Session, name: str) -> Durable | None:
    found = await _stored(session, name)
    return None if found is None else _durable(found)


async def resuming(session: Session, asked: ConsumerInfo) -> ConsumerInfo:
    """Return a request that cannot replace the stored subscription. Raises IllegalState.

    Mantou checks as it subscribes. ActiveMQ cannot, but we hold the client ID, so no other
    program can change the subscription in between.
    """
    name = asked.subscription_name or ""
    stored = await _stored(session, name)
    if stored is not None and not _is_same(stored, asked):
        raise errors.IllegalState(
            f"The subscription {name!r} is on {_durable(stored)}. To put it on "
            f"{_durable(asked)} would delete its backlog."
        )
    if stored is not None:  # ActiveMQ takes another spelling for another subscription.
        asked = replace(asked, destination=stored.destination, selector=stored.selector)
    if (await session.wait_for_link()).has_extensions:
        asked = replace(asked, broker_path=extensions.NO_REPLACING)
    return asked


async def exists(session: Session, queue: Address) -> bool:
    """Whether each name or wildcard in it has a queue."""
    link = await session.wait_for_link()
    if link.has_extensions:
        question = commands.DestinationInfo(destination=queue, operation_type=extensions.LOOK_UP)
        return isinstance(await session.call(question), commands.DataResponse)
    async with _aside(session, link) as aside:
        # Our own connection is in this list, unless advisories are off.
        if not await aside.advisories("Connection"):
            raise errors.Refused(f"{link.endpoint} lists no queues, since its advisories are off.")
        known = [
            each.destination
            for each in await aside.advisories("Queue")
            if isinstance(each, commands.DestinationInfo)
        ]
    return all(any(map(part.matches, known)) for part in queue.parts())


async def _stored(session: Session, name: str) -> ConsumerInfo | None:
    client_id, link = session.require_client_id(), await session.wait_for_link()
    if link.has_extensions:
        question = ConsumerInfo(destination=topic(">"), subscription_name=name)
        answer = await session.call(commands.BrokerSubscriptionInfo(subscription_infos=(question,)))
        found = answer.data if isinstance(answer, commands.DataResponse) else None
        return found if isinstance(found, ConsumerInfo) else None
    try:
        async with _aside(session, link, bridge_greeting("mantou-client")) as aside:
            listed = await aside.subscriptions()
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


class _Aside:
    """A short connection with the session's login."""

    def __init__(self, session: Session, link: Link) -> None:
        self.link = Link(session.runtime, link.endpoint, self._receive, lambda _: None)
        self.id = ConnectionId(f"ID:mantou-inquiry-{uuid.uuid4().hex}:1")
        self._heard: list[Command] = []
        self._last_id = 0

    async def request(self, command: Command) -> None:
        command.command_id = self._last_id = self._last_id + 1
        command.response_required = True
        self.link.write(command)
        answer = await self._await(
            lambda it: isinstance(it, commands.Response) and it.correlation_id == self._last_id
        )
        if isinstance(answer, commands.ExceptionResponse):
            raise errors.refusal(answer.exception)

    async def subscriptions(self) -> tuple[ConsumerInfo, ...]:
        answer = await self._await(lambda it: isinstance(it, commands.BrokerSubscriptionInfo))
        assert isinstance(answer, commands.BrokerSubscriptionInfo)
        return answer.subscription_infos or ()

    async def advisories(self, about: str) -> list[object]:
        """A new listener is told of everything that exists, before its request is answered."""
        consumer_id = ConsumerId(self.id.value, 1, self._last_id)
        address = topic(f"ActiveMQ.Advisory.{about}")
        await self.request(
            ConsumerInfo(consumer_id=consumer_id, destination=address, prefetch_size=_UNLIMITED)
        )
        return [
            each.message.data_structure
            for each in self._heard
            if isinstance(each, commands.MessageDispatch)
            and each.consumer_id == consumer_id
            and each.message is not None
        ]

    async def _await(self, is_it: Callable[[Command], bool]) -> Command:
        def found() -> Command | None:
            return next(filter(is_it, reversed(self._heard)), None)

        deadline = time.monotonic() + _PATIENCE_S
        await wait_until(self.link.changed, lambda: found() or self.link.loss, deadline)
        if (command := found()) is not None:
            return command
        raise self.link.error() if self.link.loss else errors.Timeout("It did not answer in time.")

    def _receive(self, command: Command) -> None:
        self._heard.append(command)
        if not isinstance(command, commands.MessageDispatch):
            self.link.changed.notify()


@asynccontextmanager
async def _aside(
    session: Session, link: Link, greeting: Command | None = None
) -> AsyncIterator[_Aside]:
    aside = _Aside(session, link)
    try:
        await aside.link.open(session.tls, time.monotonic() + _PATIENCE_S)
        if greeting is not None:
            aside.link.write(greeting)
        await aside.request(session.login_as(aside.id))
        await aside.request(commands.SessionInfo(session_id=SessionId(aside.id.value, 1)))
        try:
            yield aside
        finally:
            with suppress(errors.MantouError):
                await aside.request(commands.RemoveInfo(object_id=aside.id))
                aside.link.write(commands.ShutdownInfo())
    finally:
        aside.link.lost("the client closed it")
