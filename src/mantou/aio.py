"""The asyncio client. It has the shape of the blocking one, whose docstrings say more.

Exceptions, `Draft` and the Java number types are the same for both, and live in `mantou`.
"""

from collections.abc import (
    AsyncIterable,
    AsyncIterator,
    Awaitable,
    Callable,
    Coroutine,
    Generator,
    Iterable,
)
from contextlib import asynccontextmanager
from ssl import SSLContext
from types import EllipsisType
from typing import Any, Generic, Self, TypeVar, Unpack

from mantou.client import closing, inquiries, replies
from mantou.client.addresses import Addressed, to_address
from mantou.client.consumer import Consumer
from mantou.client.delivery import Verdict
from mantou.client.drafts import Body, Draft, SendOptions, check_batch
from mantou.client.event_loop import EventLoop
from mantou.client.listener import check_handler, listen
from mantou.client.loop import Loop
from mantou.client.received import Received
from mantou.client.runtime import Duration
from mantou.client.sending import Batch, send
from mantou.client.session import ReconnectingSession
from mantou.client.subscribing import SubscribeOptions, durable_key
from mantou.client.transaction import Transaction
from mantou.client.url import DEFAULT_URL
from mantou.core.model.address import Address, Kind

__all__ = ["Connection", "Destination", "Message", "Queue", "Subscription", "Topic", "connect"]

_T = TypeVar("_T")
_Resource = TypeVar("_Resource", "Connection", "Subscription")


class _Opening(Generic[_Resource]):
    """To be awaited, or entered by `async with`."""

    def __init__(self, opening: Coroutine[Any, Any, _Resource]) -> None:
        self._opening: Coroutine[Any, Any, _Resource] = opening

    def __await__(self) -> Generator[Any, None, _Resource]:
        return self._opening.__await__()

    async def __aenter__(self) -> _Resource:
        self._resource: _Resource = await self._opening
        return self._resource

    async def __aexit__(self, *exception: object) -> None:
        await self._resource.__aexit__(*exception)


class _Subscribing(_Opening["Subscription"]):
    def __aiter__(self) -> AsyncIterator["Message"]:
        return _Messages(self, None)

    def messages(self, timeout: Duration | None = None) -> AsyncIterator["Message"]:
        return _Messages(self, timeout)


class _Messages:
    """Not a generator, since nothing tells one at once that its loop was left."""

    def __init__(self, source: "Subscription | _Subscribing", timeout: Duration | None) -> None:
        self._source = source
        self._timeout = timeout
        self._loop: Loop | None = None

    def __del__(self) -> None:
        if self._loop is not None:
            self._loop.leave()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> "Message":
        if self._loop is None:
            if isinstance(self._source, _Subscribing):
                self._source = await self._source
            self._loop = Loop(self._source._consumer, self._timeout)
        if (delivery := await self._loop.next()) is None:
            raise StopAsyncIteration
        return Message(delivery)

    async def aclose(self) -> None:
        self.__del__()


def connect(
    url: str = DEFAULT_URL,
    *,
    client_id: str | None = None,
    user: str | None = None,
    password: str | None = None,
    ssl_context: SSLContext | None = None,
    timeout: Duration | EllipsisType | None = ...,
) -> _Opening["Connection"]:
    """Connect to a broker. Use the result in `async with`, or await it."""

    async def opening() -> Connection:
        session = ReconnectingSession(
            EventLoop(), url, client_id, user, password, ssl_context, timeout
        )
        await session.open()
        return Connection(session)

    return _Opening(opening())


class Connection:
    """Made by `connect`. Any task of its event loop may use it."""

    def __init__(self, session: ReconnectingSession) -> None:
        self._session = session
        self._replies = replies.Replies(session)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await closing.close(self._session, None, ends_block=True)

    @property
    def connected(self) -> bool:
        return self._session.link is not None

    def queue(self, name: str) -> "Queue":
        return Queue(self, to_address(name, Kind.QUEUE))

    def topic(self, name: str) -> "Topic":
        return Topic(self, to_address(name, Kind.TOPIC))

    def destination(self, name: str) -> "Queue | Topic":
        address = to_address(name)
        return Queue(self, address) if address.is_queue else Topic(self, address)

    async def temporary_queue(self) -> "Queue":
        return Queue(self, await self._session.create_temporary_queue())

    async def describe(self, durable: str, *, shared: bool = False) -> inquiries.Durable | None:
        return await inquiries.describe(self._session, durable_key(durable, shared))

    async def unsubscribe(self, durable: str, *, shared: bool = False) -> None:
        await self._session.unsubscribe(durable_key(durable, shared))

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[None]:
        """Takes in the sends and acks of this task, and of tasks that it starts in the block."""
        transaction = Transaction(self._session)
        await transaction.begin()
        try:
            with transaction.current():
                yield
            await transaction.commit()
        except BaseException as error:
            transaction.roll_back(error)
            raise

    async def close(self, timeout: Duration | None = None) -> None:
        await closing.close(self._session, timeout)


class Destination(Addressed):
    def __init__(self, connection: Connection, address: Address) -> None:
        super().__init__(address)
        self._session = connection._session
        self._replies = connection._replies

    async def send(self, body: Body = None, **options: Unpack[SendOptions]) -> str:
        return await send(self._session, self._address, body, options)

    async def send_many(
        self,
        bodies: Iterable[Body | Draft] | AsyncIterable[Body | Draft],
        **options: Unpack[SendOptions],
    ) -> int:
        check_batch(bodies)
        batch = Batch(self._session, self._address, options)
        try:
            with batch.span:
                try:
                    async for body in _each(bodies):
                        if not await batch.add(body):
                            break
                except Exception:
                    await batch.finish()
                    raise
                return await batch.finish()
        finally:
            batch.abandon()

    async def request(
        self,
        body: Body = None,
        *,
        timeout: Duration | None = replies.DEFAULT_TIMEOUT_S,
        **options: Unpack[SendOptions],
    ) -> "Message":
        return Message(await self._replies.request(self._address, body, timeout, options))


class Queue(Destination):
    def subscribe(
        self, *, exclusive: bool = False, **options: Unpack[SubscribeOptions]
    ) -> _Subscribing:
        """Await the result, enter it by `async with`, or iterate over it."""
        consumer = Consumer(self._session, self._address, exclusive=exclusive, **options)
        return _Subscribing(_open(consumer))

    async def exists(self) -> bool:
        return await inquiries.exists(self._session, self._address)

    async def browse(self, *, selector: str | None = None) -> AsyncIterator["Message"]:
        consumer = Consumer(self._session, self._address, selector=selector, browser=True)
        try:
            await consumer.open()
            while (delivery := await consumer.browse()) is not None:
                yield Message(delivery)
        finally:
            consumer.remove()


class Topic(Destination):
    def subscribe(
        self,
        *,
        durable: str | None = None,
        shared: bool | str = False,
        exclusive: bool = False,
        no_local: bool = False,
        replace: bool = True,
        **options: Unpack[SubscribeOptions],
    ) -> _Subscribing:
        """Await the result, enter it by `async with`, or iterate over it."""
        consumer = Consumer(
            self._session,
            self._address,
            durable=durable,
            shared=shared,
            exclusive=exclusive,
            no_local=no_local,
            replace=replace,
            **options,
        )
        return _Subscribing(_open(consumer))


class Subscription:
    def __init__(self, consumer: Consumer) -> None:
        self._consumer = consumer

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._consumer.lifetime.end_own_loops()
        await self.close()

    def __del__(self) -> None:
        self._consumer.lifetime.drop()

    def __aiter__(self) -> AsyncIterator["Message"]:
        return self.messages()

    def messages(self, timeout: Duration | None = None) -> AsyncIterator["Message"]:
        return _Messages(self, timeout)

    async def receive(self, timeout: Duration | None = None) -> "Message | None":
        delivery = await self._consumer.receive(timeout)
        return None if delivery is None else Message(delivery)

    def listen(
        self, handler: Callable[["Message"], Awaitable[object] | None], *, concurrency: int = 1
    ) -> Self:
        """Await `handler` in so many tasks: `ack` when it returns, `nack` when it raises."""
        check_handler(handler)
        listen(self._consumer, lambda delivery: handler(Message(delivery)), concurrency)
        return self

    async def wait(self, timeout: Duration | None = None) -> bool:
        return await self._consumer.lifetime.wait(timeout)

    async def close(self, timeout: Duration | None = None) -> None:
        await self._consumer.close(timeout)


class Message(Received):
    async def ack(self) -> None:
        self._delivery.consumer.settle(self._delivery, Verdict.ACK)

    async def nack(self, reason: str = "", *, delay: Duration | None = None) -> None:
        self._delivery.consumer.settle(self._delivery, Verdict.NACK, reason, delay)

    async def reject(self, reason: str = "The subscriber rejected it.") -> None:
        self._delivery.consumer.settle(self._delivery, Verdict.REJECT, reason)

    async def reply(self, body: Body = None, **options: Unpack[SendOptions]) -> str:
        return await replies.reply(self._delivery, body, options)


async def _open(consumer: Consumer) -> Subscription:
    await consumer.open()
    return Subscription(consumer)


def _each(bodies: Iterable[_T] | AsyncIterable[_T]) -> AsyncIterable[_T]:
    async def listed(bodies: Iterable[_T]) -> AsyncIterator[_T]:
        for body in bodies:
            yield body

    return bodies if isinstance(bodies, AsyncIterable) else listed(bodies)
