"""A second connection as a session's user, without its client ID, to ask a broker something."""

import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from itertools import count

from mantou.client import errors
from mantou.client.link import Link
from mantou.client.runtime import deadline_after, wait_until
from mantou.client.session import SESSION_NUMBER, ReconnectingSession
from mantou.client.url import Endpoint
from mantou.core.model.address import Address
from mantou.wire.openwire import commands
from mantou.wire.openwire.commands import Command
from mantou.wire.openwire.ids import ConnectionId, ConsumerId, SessionId


class SideConnection:
    def __init__(
        self,
        session: ReconnectingSession,
        endpoint: Endpoint,
        timeout_s: float,
        on_command: Callable[[Command], None],
    ) -> None:
        """`on_command` gets all that is not an answer."""
        self.id = ConnectionId(f"ID:mantou-inquiry-{uuid.uuid4().hex[:20]}:1")
        self.link = Link(session.runtime, endpoint, self._handle, lambda _: None)
        self._session = session
        self._timeout_s = timeout_s
        self._on_command = on_command
        self._numbers = count(1)
        self._answers: dict[int, commands.Response] = {}

    @asynccontextmanager
    async def logged_in(self, greeting: Command | None = None) -> AsyncIterator[None]:
        link, deadline = self.link, deadline_after(self._timeout_s)
        assert deadline is not None
        try:
            await link.open(self._session.tls, deadline)
            if greeting is not None:
                link.write(greeting)
            await self._call(self._session.login_as(self.id))
            link.write(commands.SessionInfo(session_id=SessionId(self.id.value, SESSION_NUMBER)))
            goodbye = commands.RemoveInfo(object_id=self.id, last_delivered_sequence_id=-1)
            try:
                yield
            except BaseException:
                link.write(goodbye)
                raise
            else:
                with suppress(errors.MantouError):
                    await self._call(goodbye)
            finally:
                link.write(commands.ShutdownInfo())
        finally:
            link.lost("the client closed it")

    async def subscribe(self, advisories: Address, prefetch: int) -> None:
        """Return once the broker has told of everything that exists. Raises Refused."""
        await self._call(
            commands.ConsumerInfo(
                consumer_id=ConsumerId(self.id.value, SESSION_NUMBER, next(self._numbers)),
                destination=advisories,
                prefetch_size=prefetch,
                dispatch_async=False,  # so that ActiveMQ tells before it answers
            )
        )

    async def wait(self, ready: Callable[[], object], timeout_s: float | None) -> bool:
        """False at the timeout. Raises ConnectionLost."""
        link = self.link
        await wait_until(link.changed, lambda: ready() or link.loss, deadline_after(timeout_s))
        if link.loss and not ready():
            raise link.error()
        return bool(ready())

    async def expect(self, ready: Callable[[], object]) -> None:
        if not await self.wait(ready, self._timeout_s):
            raise errors.BrokerUnreachable(f"{self.link.endpoint} did not answer.")

    async def _call(self, command: Command) -> None:
        number = command.command_id = next(self._numbers)
        command.response_required = True
        self.link.write(command)
        await self.expect(lambda: number in self._answers)
        if isinstance(answer := self._answers.pop(number), commands.ExceptionResponse):
            raise errors.refusal(answer.exception)

    def _handle(self, command: Command) -> None:
        if isinstance(command, commands.Response):
            self._answers[command.correlation_id] = command
        else:
            self._on_command(command)
        self.link.changed.notify()
