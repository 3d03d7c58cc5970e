"""A port for several protocols: the first bytes tell which one the peer speaks."""

from collections.abc import Mapping

from mantou.config.settings import PROTOCOL_NAMES, Listener, is_loopback
from mantou.core.model.errors import AccessDenied, ProtocolError
from mantou.protocols.link import Context, Link, ProtocolSession, SessionFactory
from mantou.wire import http

# OpenWire begins with the size of its first frame, which is small.
_BY_FIRST_BYTE = {0: "openwire", 0x10: "mqtt", 0x16: "TLS"}


class DetectingSession:
    def __init__(
        self,
        link: Link,
        context: Context,
        sessions: Mapping[str, SessionFactory],
        listener: Listener,
    ) -> None:
        self._link = link
        self._context = context
        self._sessions = sessions
        self._listener = listener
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
            self._session = self._sessions[self._detect(data)](self._link, self._context)
            self._opening = b""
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

    def _detect(self, opening: bytes) -> str:
        listener = self._listener
        if opening.startswith((b"CONNE", b"STOMP", b"\r", b"\n")):
            found = "stomp"
        elif opening.startswith(b"AMQP"):
            found = "amqp"
        else:
            found = _BY_FIRST_BYTE.get(opening[0], "something else")
        if found not in listener.protocols:
            *first, last = (PROTOCOL_NAMES[name] for name in listener.protocols)
            served = f"{', '.join(first)} and {last}" if first else last
            if http.is_request(opening):
                raise http.HttpRequest(served)
            spoken = PROTOCOL_NAMES.get(found, found)
            raise ProtocolError(f"This port takes {served}, and the peer speaks {spoken}.")
        if found in listener.loopback_only and not is_loopback(self._link.host):
            raise AccessDenied(
                f"No login is needed on this port, so it takes {PROTOCOL_NAMES[found]} from this "
                "machine alone. Require one, or set expose_all_connectors."
            )
        return found
