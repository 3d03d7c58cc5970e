"""A consumer that takes one message at a time, for a caller who has no connection of its own."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from mantou.admin.service.caller import Caller, HttpPeer
from mantou.core.delivery.spec import ConsumerSpec
from mantou.core.model.address import Address
from mantou.core.model.clock import Timer
from mantou.core.model.errors import BrokerError, IllegalState
from mantou.core.persistence.log import Message


class Receiver(HttpPeer):
    """It prefetches nothing, so between requests it holds only a plain topic's new messages."""

    def __init__(self, caller: Caller, address: Address, selector: str | None) -> None:
        super().__init__(caller.host)
        self.broker = caller.broker
        self.selector = selector
        self._answer: asyncio.Future[Message | None] | None = None
        self._failure: BrokerError | None = None
        self._idle: Timer | None = None
        self._is_open = asyncio.Event()  # Joining a shared subscription takes a commit.
        self._client = self.broker.clients.connect(self, protocol="http", user=caller.user)
        spec = ConsumerSpec(
            id=f"{self._client.id_prefix}1:1",
            address=address,
            prefetch=0,
            selector=selector,
            replaces=False,
        )
        try:
            self._consumer = self._client.subscribe(spec, self, self._opened)
        except BrokerError:
            self.close()
            raise

    @property
    def closed(self) -> bool:
        return self._client.closed or self.broker.runtime.stopping

    @property
    def is_busy(self) -> bool:
        return self._answer is not None

    @property
    def has_failed(self) -> bool:
        return self._failure is not None

    @contextlib.asynccontextmanager
    async def next(self, timeout_ms: int) -> AsyncIterator[Message | None]:
        """The message is acknowledged when the block ends. If that raises, it is returned."""
        if self.is_busy:
            raise IllegalState("Another request is reading as this client. Read one at a time.")
        if self._idle is not None:
            self._idle.cancel()
        self._answer = answer = asyncio.get_running_loop().create_future()
        try:
            await self._is_open.wait()
            if self._failure is None and not answer.done():
                self._consumer.grant(1)
                self._consumer.drain(timeout_ms)
                await answer
            if (failure := self._failure) is not None:
                self._failure = None
                raise failure
            message = answer.result()
            yield message
            if message is not None and not self.closed:
                self._consumer.acknowledge([message.seq])
        except BaseException:
            self.close()
            raise
        finally:
            self._answer = None

    def close_after(self, idle_ms: int) -> None:
        self._idle = self.broker.clock.call_later(idle_ms, self.close)

    def close(self) -> None:
        if self._idle is not None:
            self._idle.cancel()
        if not self.closed:
            self._client.close(last_delivered=0)
        self.end()

    def deliver(self, message: Message, redeliveries: int) -> None:
        if self._answer is not None and not self._answer.done():
            self._answer.set_result(message)

    def end(self) -> None:
        if self._answer is not None and not self._answer.done():
            self._answer.set_result(None)

    def drop(self, error: BrokerError) -> None:
        self._failure = error
        self.close()

    def _opened(self, error: BrokerError | None) -> None:
        self._failure = self._failure or error
        self._is_open.set()
