"""Learn from a broker's advisories whether a client ID is taken, without asking for it.

To ask puts a warning into the broker's log, and where links may be stolen it throws the holder out.
"""

import asyncio
import uuid
from collections.abc import Callable

from mantou.client import errors
from mantou.client.link import Link
from mantou.client.runtime import deadline_after, wait_until
from mantou.client.session import Session
from mantou.client.url import Endpoint
from mantou.core.address import topic
from mantou.protocols.openwire import commands
from mantou.protocols.openwire.ids import ConnectionId, ConsumerId, SessionId

_CONNECTIONS = topic("ActiveMQ.Advisory.Connection")
_PREFETCH = 1_000
# A broker with advisories tells at once of every connection, and so of the scout's own.
_ADVISORY_PATIENCE_S = 1


class Scout:
    """One connection, as the session's user and without its client ID."""

    def __init__(self, session: Session, endpoint: Endpoint) -> None:
        self._link = Link(session.runtime, endpoint, self._handle, lambda _: None)
        self._session = session
        self._id = ConnectionId(f"ID:scout-{uuid.uuid4().hex[:20]}:1")
        self._answers: dict[int, commands.Response] = {}
        self._holders: set[object] = set()
        self._has_seen_itself = False

    async def wait_until_free(self, waits: Callable[[], object]) -> bool:
        """False if the broker does not tell. Calls `waits` first if the ID is taken."""
        link = self._link
        deadline = deadline_after(link.endpoint.connect_timeout_ms / 1000 or 86_400)
        assert deadline is not None
        try:
            await link.open(self._session.tls, deadline)
            if refusal := await self._call(self._session.login_as(self._id), deadline):
                raise refusal
            heartbeats = asyncio.create_task(link.keep_alive())
            try:
                return await self._watch(deadline, waits)
            finally:
                heartbeats.cancel()
                link.write(commands.RemoveInfo(object_id=self._id, last_delivered_sequence_id=-1))
                link.write(commands.ShutdownInfo())
        finally:
            link.lost("the client closed it")

    async def _watch(self, deadline: float, waits: Callable[[], object]) -> bool:
        link = self._link
        link.write(commands.SessionInfo(session_id=SessionId(self._id.value, 1)))
        listener = commands.ConsumerInfo(
            consumer_id=ConsumerId(self._id.value, 1, 1),
            destination=_CONNECTIONS,
            prefetch_size=_PREFETCH,
            dispatch_async=False,  # so that ActiveMQ tells of the present before it answers
        )
        if await self._call(listener, deadline):
            return False
        if not await self._wait(
            lambda: self._has_seen_itself, deadline_after(_ADVISORY_PATIENCE_S)
        ):
            return False
        if self._holders:
            waits()
        return await self._wait(lambda: not self._holders, None)

    async def _call(self, command: commands.Command, deadline: float) -> errors.MantouError | None:
        number = command.command_id = len(self._answers) + 1
        command.response_required = True
        self._link.write(command)
        if not await self._wait(lambda: number in self._answers, deadline):
            raise errors.BrokerUnreachable(f"{self._link.endpoint} did not answer.")
        if isinstance(answer := self._answers[number], commands.ExceptionResponse):
            return errors.refusal(answer.exception)
        return None

    async def _wait(self, ready: Callable[[], bool], deadline: float | None) -> bool:
        link = self._link
        await wait_until(link.changed, lambda: ready() or link.loss, deadline)
        if link.loss and not ready():
            raise link.error()
        return ready()

    def _handle(self, command: commands.Command) -> None:
        if isinstance(command, commands.Response):
            self._answers[command.correlation_id] = command
        elif isinstance(command, commands.MessageDispatch) and command.message is not None:
            self._note(command.message.data_structure)
            message_id = command.message.message_id
            ack = commands.MessageAck(
                destination=_CONNECTIONS,
                consumer_id=command.consumer_id,
                ack_type=commands.AckType.INDIVIDUAL,
                first_message_id=message_id,
                last_message_id=message_id,
                message_count=1,
            )
            self._link.write(ack, gather=True)
        self._link.changed.notify()

    def _note(self, subject: object) -> None:
        if isinstance(subject, commands.RemoveInfo):
            self._holders.discard(subject.object_id)
        elif isinstance(subject, commands.ConnectionInfo):
            self._has_seen_itself |= subject.connection_id == self._id
            # The worker's own stale socket gives way to it.
            is_another = subject.connection_id != self._session.id
            if is_another and subject.client_id == self._session.client_id:
                self._holders.add(subject.connection_id)
