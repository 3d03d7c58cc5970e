"""A WebSocket port's first session: it answers the handshake, and hands over to a protocol."""

from collections.abc import Mapping
from http import HTTPStatus

from mantou.core.model.errors import AccessDenied, LimitExceeded
from mantou.protocols.link import Context, SessionFactory
from mantou.server.connection import Connection
from mantou.server.origins import OriginRule
from mantou.wire.http import last_response
from mantou.wire.websocket import Framing, Handshake, PlainRequest

_STATUSES: dict[type[Exception], HTTPStatus] = {
    AccessDenied: HTTPStatus.FORBIDDEN,
    LimitExceeded: HTTPStatus.SERVICE_UNAVAILABLE,
}


class UpgradingSession:
    def __init__(
        self,
        connection: Connection,
        context: Context,
        sessions: Mapping[str, SessionFactory],
        origins: OriginRule,
    ) -> None:
        self._connection = connection
        self._context = context
        self._sessions = sessions
        self._origins = origins
        self._handshake = Handshake(context.broker.limits.max_login_frame_bytes)

    @property
    def partial_bytes(self) -> int:
        return self._handshake.pending_bytes

    def receive(self, data: bytes) -> None:
        connection = self._connection
        try:
            upgrade = self._handshake.feed(data)
        except PlainRequest:  # ActiveMQ's answer, on which health checks rely
            connection.reply(last_response(HTTPStatus.OK))
            connection.close()
            return
        if upgrade is None:
            return
        self._origins.check(
            upgrade.origin, host=upgrade.host, user_agent=upgrade.user_agent, peer=connection.host
        )
        session = self._sessions[upgrade.protocol](connection, self._context)
        connection.reply(upgrade.acceptance)
        connection.upgrade(Framing(has_text=upgrade.protocol == "stomp"), session, upgrade.rest)

    def farewell(self, error: Exception) -> None:
        status = _STATUSES.get(type(error), HTTPStatus.BAD_REQUEST)
        self._connection.reply(last_response(status, f"{error}\n", "Sec-WebSocket-Version: 13"))
        self._connection.close()

    def closed(self) -> None:
        """Nothing was begun."""
