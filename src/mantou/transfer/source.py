"""A connection to the ActiveMQ that is being emptied, in OpenWire's own commands.

Every consumer here asks for synchronous dispatch. What a request makes the broker deliver has then
arrived by the time the request is answered, so the end of a backlog is known without a timeout.
"""

import ssl
import time
import uuid
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from mantou.client.errors import BrokerUnreachable
from mantou.client.event_loop import EventLoop
from mantou.client.link import Link
from mantou.client.runtime import wait_until
from mantou.client.url import Endpoint
from mantou.core.model.address import Address, topic
from mantou.core.model.errors import AccessDenied, BrokerError
from mantou.core.model.settings import MB
from mantou.transfer.errors import RUN_AGAIN, SourceUnreachable
from mantou.wire.openwire import commands
from mantou.wire.openwire.commands import Command, ConsumerInfo, TransactionType
from mantou.wire.openwire.exceptions import from_throwable
from mantou.wire.openwire.ids import (
    ConnectionId,
    ConsumerId,
    LocalTransactionId,
    SessionId,
)

UNLIMITED = 2**30
# A little over the usual prefetch of 1,000, which a destination policy would replace.
WINDOW = 1_024
_BATCH_BYTES = 16 * MB
_STEPS_AT_ONCE = 100
_ANY_TOPIC = topic("ActiveMQ.Advisory.Connection")
_SUBSCRIPTION_LIST_S = 15
GOODBYE_S = 5
_NONE_DELIVERED = -1
_NO_WAIT = -1
_RIGHTS = " Give --user and MANTOU_PASSWORD for an account that may read everything."


class Delivery(NamedTuple):
    destination: Address
    message: commands.Message
    redeliveries: int


@dataclass(frozen=True, slots=True)
class Origin:
    endpoint: Endpoint
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    tls: ssl.SSLContext | None = None

    def __str__(self) -> str:
        return str(self.endpoint)

    @asynccontextmanager
    async def connect(
        self, *, client_id: str | None = None, greeting: Command | None = None
    ) -> AsyncIterator["Source"]:
        """A `greeting` is sent ahead of the login. Raises BrokerError if that is refused."""
        source = Source(self, client_id)
        try:
            await source.open(greeting)
            yield source
        finally:
            await source.close()


class Source:
    """Its methods raise BrokerError for a refusal, and SourceUnreachable once it is lost."""

    def __init__(self, origin: Origin, client_id: str | None) -> None:
        self.origin = origin
        self.connection_id = ConnectionId(f"ID:mantou-migrate-{uuid.uuid4().hex}:1")
        self.session_id = SessionId(self.connection_id.value, 1)
        self.client_id = self.connection_id.value if client_id is None else client_id
        self.numbers = count(1)
        self._runtime = EventLoop()
        self._link = Link(self._runtime, origin.endpoint, self._receive, lambda _: None)
        self._logged_in = False
        self._responses: dict[int, commands.Response] = {}
        self._receivers: dict[ConsumerId, Callable[[Delivery | None], None]] = {}
        self._subscriptions: commands.BrokerSubscriptionInfo | None = None

    async def open(self, greeting: Command | None) -> None:
        origin = self.origin
        timeout_s = origin.endpoint.connect_timeout_ms / 1000 or UNLIMITED
        try:
            await self._link.open(origin.tls, time.monotonic() + timeout_s)
        except BrokerUnreachable as error:
            raise SourceUnreachable(str(error)) from None
        self._runtime.spawn(self._link.keep_alive(), "mantou-heartbeat")
        if greeting is not None:
            self.send(greeting)
        await self.request(
            commands.ConnectionInfo(
                connection_id=self.connection_id,
                client_id=self.client_id,
                user_name=origin.user,
                password=origin.password,
            )
        )
        self._logged_in = True
        await self.request(commands.SessionInfo(session_id=self.session_id))

    async def close(self) -> None:
        try:
            if self._logged_in:
                with suppress(BrokerError, SourceUnreachable):
                    await self.request(_removal(self.connection_id), timeout_s=GOODBYE_S)
                    self.send(commands.ShutdownInfo())
        finally:
            self._link.lost("it was closed")

    def send(self, command: Command, *, gather: bool = False) -> None:
        self._check()
        command.command_id = next(self.numbers)
        self._link.write(command, gather=gather)

    async def request(
        self, command: Command, *, timeout_s: float | None = None
    ) -> commands.Response:
        command.response_required = True
        self.send(command)
        if not await self._wait(lambda: command.command_id in self._responses, timeout_s):
            raise SourceUnreachable(f"{self.origin} did not answer in time.")
        response = self._responses.pop(command.command_id)
        if isinstance(response, commands.ExceptionResponse):
            refusal = from_throwable(response.exception)
            advice = _RIGHTS if isinstance(refusal, AccessDenied) else ""
            raise type(refusal)(f"ActiveMQ refused: {str(refusal).rstrip('.')}.{advice}")
        return response

    async def subscription_list(self) -> commands.BrokerSubscriptionInfo | None:
        await self._wait(lambda: self._subscriptions is not None, _SUBSCRIPTION_LIST_S)
        return self._subscriptions

    async def listen(self, address: Address) -> list[Delivery]:
        """Return what a new subscriber to a topic is sent at once."""
        deliveries: list[Delivery | None] = []
        async with self._consumer(deliveries.append, address, prefetch_size=UNLIMITED):
            return list(filter(None, deliveries))

    async def browse(self, address: Address, limit: int, see: Callable[[Delivery], None]) -> None:
        seen = 0

        def receive(delivery: Delivery | None) -> None:
            nonlocal seen
            if delivery is None:
                seen = limit
            elif seen < limit:
                seen += 1
                see(delivery)

        async with self._consumer(receive, address, prefetch_size=limit, browser=True):
            await self._wait(lambda: seen == limit, None)

    @asynccontextmanager
    async def drain(
        self, address: Address, *, search_steps: int = 0, **definition: Any
    ) -> AsyncIterator["Feed"]:
        """`definition` has the further fields of a ConsumerInfo for a durable subscription.

        Its backlog is taken to have ended once `search_steps` have brought nothing.
        """
        inbox: deque[Delivery] = deque()

        def receive(delivery: Delivery | None) -> None:
            if delivery is not None:
                inbox.append(delivery)

        async with self._consumer(receive, address, prefetch_size=WINDOW, **definition) as info:
            yield Feed(self, info, inbox, search_steps)

    @asynccontextmanager
    async def _consumer(
        self, receive: Callable[[Delivery | None], None], address: Address, **fields: Any
    ) -> AsyncIterator[ConsumerInfo]:
        consumer_id = ConsumerId(
            self.connection_id.value, self.session_id.value, next(self.numbers)
        )
        info = ConsumerInfo(consumer_id=consumer_id, destination=address, **fields)
        self._receivers[consumer_id] = receive
        try:
            await self.request(info)
            try:
                yield info
            except BaseException:
                with suppress(BrokerError, SourceUnreachable):
                    await self.request(_removal(consumer_id), timeout_s=GOODBYE_S)
                raise
            await self.request(_removal(consumer_id))
        finally:
            del self._receivers[consumer_id]

    async def _wait(self, ready: Callable[[], bool], timeout_s: float | None) -> bool:
        deadline = None if timeout_s is None else time.monotonic() + timeout_s
        await wait_until(self._link.changed, lambda: ready() or self._link.loss, deadline)
        if not ready():
            self._check()
        return ready()

    def _check(self) -> None:
        if self._link.loss:
            raise SourceUnreachable(f"{self._link.error()} {RUN_AGAIN}")

    def _receive(self, command: Command) -> None:
        match command:
            case commands.MessageDispatch() if command.consumer_id in self._receivers:
                self._receivers[command.consumer_id](_delivery(command))
            case commands.Response():
                self._responses[command.correlation_id] = command
            case commands.BrokerSubscriptionInfo():
                self._subscriptions = command
        self._link.changed.notify()


class Feed:
    """The backlog of one queue or subscription. Acknowledge each batch before taking the next."""

    def __init__(
        self, source: Source, info: ConsumerInfo, inbox: deque[Delivery], search_steps: int
    ) -> None:
        self.steps_taken = 0
        self._search_steps = search_steps
        self._window = WINDOW
        self._source = source
        self._info = info
        self._inbox = inbox
        self._began_ms = 0  # by the source's clock
        self._caught_up = False

    async def take(self) -> list[Delivery]:
        """Return the next messages, in order, or none once the backlog has been taken."""
        if self._caught_up:
            return []
        if not self._inbox and self._info.destination.is_queue:
            await self._pull()
        elif not self._inbox:
            await self._search_on()
        batch: dict[object, Delivery] = {}
        size = 0
        while self._inbox and size < _BATCH_BYTES:
            message = self._inbox[0].message
            key = message.message_id.producer_id, message.message_id.producer_sequence_id
            if key in batch:  # an acknowledged range ends at the first message with its last ID
                break
            batch[key] = self._inbox.popleft()
            size += len(message.content or b"")
        messages = [delivery.message for delivery in batch.values()]
        if messages:
            # A producer that is still sending would otherwise keep us here for ever.
            self._began_ms = self._began_ms or messages[0].broker_out_time
            self._caught_up = all(
                self._began_ms < each.broker_in_time <= each.broker_out_time for each in messages
            )
        return list(batch.values())

    async def acknowledge(self, batch: list[Delivery]) -> None:
        """In a transaction, because ActiveMQ syncs no other acknowledgement of a subscriber's."""
        source = self._source
        transaction_id = LocalTransactionId(source.connection_id, next(source.numbers))

        def step(kind: TransactionType) -> Command:
            return commands.TransactionInfo(
                connection_id=source.connection_id, transaction_id=transaction_id, type=kind
            )

        source.send(step(TransactionType.BEGIN))
        # Asking for an answer would cost a sync for each message. If it fails, so does the commit.
        source.send(
            commands.MessageAck(
                destination=batch[-1].destination,
                transaction_id=transaction_id,
                consumer_id=self._info.consumer_id,
                ack_type=commands.AckType.STANDARD,
                first_message_id=batch[0].message.message_id,
                last_message_id=batch[-1].message.message_id,
                message_count=len(batch),
            )
        )
        await source.request(step(TransactionType.COMMIT_ONE_PHASE))

    async def hold(self, batch: list[Delivery]) -> None:
        """Leave a subscription's messages unacknowledged, and make room for as many others."""
        self._window += len(batch)
        await self._source.request(self._set_prefetch())

    def _set_prefetch(self) -> commands.ConsumerControl:
        address = self._info.destination
        return commands.ConsumerControl(
            consumer_id=self._info.consumer_id,
            # ActiveMQ would make a topic of whatever is named here.
            destination=_ANY_TOPIC if names_several(address) else address,
            prefetch=self._window,
        )

    async def _pull(self) -> None:
        """A queue pages messages in on a thread of its own, and only a pull waits for that."""
        source, consumer_id, queue = self._source, self._info.consumer_id, self._info.destination
        control = partial(commands.ConsumerControl, consumer_id=consumer_id, destination=queue)
        source.send(control(prefetch=0))
        await source.request(
            commands.MessagePull(consumer_id=consumer_id, destination=queue, timeout=_NO_WAIT)
        )
        await source.request(control(prefetch=WINDOW))

    async def _search_on(self) -> None:
        """On a JDBC store, a subscription rests after a page in which its selector found nothing.

        Setting the prefetch makes it read on by a step. Nothing tells when it has read the last.
        """
        for _ in range(0, self._search_steps, _STEPS_AT_ONCE):
            control = self._set_prefetch()
            for _ in range(_STEPS_AT_ONCE - 1):
                self._source.send(control, gather=True)
            await self._source.request(control)
            self.steps_taken += _STEPS_AT_ONCE
            if self._inbox:
                return


def names_several(address: Address) -> bool:
    return address.is_pattern or "," in address.name


def _delivery(dispatch: commands.MessageDispatch) -> Delivery | None:
    if (message := dispatch.message) is None:
        return None
    return Delivery(
        dispatch.destination or message.destination, message, dispatch.redelivery_counter
    )


def _removal(object_id: ConnectionId | ConsumerId) -> Command:
    """What is handed back this way does not count as delivered."""
    return commands.RemoveInfo(object_id=object_id, last_delivered_sequence_id=_NONE_DELIVERED)
