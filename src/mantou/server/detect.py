"""A port for either protocol: the first bytes tell which one the peer speaks."""

from mantou.core.model.errors import ProtocolError
from mantou.protocols.link import Context, Link, ProtocolSession
from mantou.protocols.openwire.session import OpenWireSession
from mantou.protocols.stomp.session import StompSession
from mantou.wire import http


class DetectingSession:
    def __init__(self, link: Link, context: Context) -> None:
        self._link = link
        self._context = context
        self._opening = b""
        self._session: ProtocolSession | None = None

    @property
    def partial_bytes(self) -> int:
        return len(self._opening) if self._session is None else self._session.partial_bytes

    def receive(self, data: bytes) -> None:
        if self._session is None:
            data = self._opening = self._opening + data
            if len(data) < http.LONGEST_OPENING_BYTES:
                return
            self._session, self._opening = self._detect(data), b""
        self._session.receive(data)

    def farewell(self, error: Exception) -> None:
        if self._session is not None:
            self._session.farewell(error)
            return
        if isinstance(error, http.HttpRequest):
            self._link.reply(error.response())
        self._link.close()

    def closed(self) -> None:
        if self._session is not None:
            self._session.closed()

    def _detect(self, opening: bytes) -> ProtocolSession:
        if opening.startswith((b"CONNE", b"STOMP", b"\r", b"\n")):
            return StompSession(self._link, self._context)
        if opening[0] == 0:  # The size of OpenWire's first frame, which is small.
            return OpenWireSession(self._link, self._context)
        if http.is_request(opening):
            raise http.HttpRequest("OpenWire and STOMP")
        name = {ord("A"): "AMQP", 0x10: "MQTT", 0x16: "TLS"}.get(opening[0], "something else")
        raise ProtocolError(f"This port takes OpenWire and STOMP, and the peer speaks {name}.")
