"""Learn from a broker's advisories whether a client ID is taken, without asking for it.

To ask puts a warning into the broker's log, and where links may be stolen it throws the holder out.
"""

import asyncio
from collections.abc import Callable

from mantou.client import errors
from mantou.client.session import ReconnectingSession
from mantou.client.side_connection import SideConnection
from mantou.client.url import Endpoint
from mantou.core.model.address import topic
from mantou.wire.openwire import commands

_CONNECTIONS = topic("ActiveMQ.Advisory.Connection")
_PREFETCH = 1_000
# A broker with advisories tells at once of every connection, and so of the watcher's own.
_ADVISORY_PATIENCE_S = 1


class ClientIdWatcher:
    def __init__(self, session: ReconnectingSession, endpoint: Endpoint) -> None:
        timeout_s = endpoint.connect_timeout_ms / 1000 or 86_400
        self._side = SideConnection(session, endpoint, timeout_s, self._handle)
        self._session = session
        self._holders: set[object] = set()
        self._has_seen_itself = False

    async def wait_until_free(self, waits: Callable[[], object]) -> bool:
        """False if the broker does not tell. Calls `waits` first if the ID is taken."""
        async with self._side.logged_in():
            heartbeats = asyncio.create_task(self._side.link.keep_alive())
            try:
                return await self._watch(waits)
            finally:
                heartbeats.cancel()

    async def _watch(self, waits: Callable[[], object]) -> bool:
        side = self._side
        try:
            await side.subscribe(_CONNECTIONS, _PREFETCH)
        except errors.Refused:
            return False
        if not await side.wait(lambda: self._has_seen_itself, _ADVISORY_PATIENCE_S):
            return False
        if self._holders:
            waits()
        return await side.wait(lambda: not self._holders, None)

    def _handle(self, command: commands.Command) -> None:
        if isinstance(command, commands.MessageDispatch) and command.message is not None:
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
            self._side.link.write(ack, gather=True)

    def _note(self, subject: object) -> None:
        if isinstance(subject, commands.RemoveInfo):
            self._holders.discard(subject.object_id)
        elif isinstance(subject, commands.ConnectionInfo):
            self._has_seen_itself |= subject.connection_id == self._side.id
            # The worker's own stale socket gives way to it.
            is_another = subject.connection_id != self._session.id
            if is_another and subject.client_id == self._session.client_id:
                self._holders.add(subject.connection_id)
