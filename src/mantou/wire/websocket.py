"""A WebSocket's opening handshake and its frames, through wsproto. No sockets, and no clock.

No message is put together: what frames carry is handed on as a stream, and the protocol above
finds its own frames in it. So that protocol's limits are the only ones needed.
"""

import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Final

from wsproto.connection import ConnectionType
from wsproto.events import AcceptConnection, Request
from wsproto.frame_protocol import CloseReason, FrameProtocol, Opcode, ParseFailed
from wsproto.handshake import H11Handshake
from wsproto.utilities import RemoteProtocolError

from mantou.core.model.errors import ProtocolError
from mantou.wire import http

# The best first.
SUBPROTOCOLS: Final = {
    **dict.fromkeys(("amqp", "AMQPWSB10"), "amqp"),
    **dict.fromkeys(("mqtt", "mqttv3.1"), "mqtt"),
    **dict.fromkeys(("v12.stomp", "v11.stomp", "v10.stomp", "stomp"), "stomp"),
}
_END_OF_HEAD: Final = re.compile(rb"\n\r?\n")
_ASKS_FOR_UPGRADE: Final = re.compile(rb"(?im)^(?:upgrade|sec-websocket-key):")
_FINAL_FRAME: Final = 0x80


class PlainRequest(Exception):
    """A GET or HEAD that asks for no WebSocket, as a load balancer's does."""


@dataclass(frozen=True, slots=True)
class Upgrade:
    """What a client has asked for, and the answer that grants it."""

    protocol: str
    host: str
    origin: str | None
    user_agent: str
    acceptance: bytes
    rest: bytes  # what came behind the request


class Handshake:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._buffer = bytearray()

    @property
    def pending_bytes(self) -> int:
        return len(self._buffer)

    def feed(self, data: bytes) -> Upgrade | None:
        """None until the request is whole. Raises ProtocolError or PlainRequest."""
        buffer = self._buffer
        scanned = max(len(buffer) - 2, 0)
        buffer += data
        if len(buffer) >= http.LONGEST_OPENING_BYTES and not http.is_request(buffer):
            raise ProtocolError(
                "This port takes WebSocket, and the peer sent no HTTP request. Use ws://, or "
                "wss:// if the port has TLS. Plain STOMP, MQTT and AMQP have ports of their own."
            )
        end = _END_OF_HEAD.search(buffer, scanned)
        if (end.end() if end else len(buffer)) > self._max_bytes:
            raise ProtocolError(
                f"The WebSocket handshake is over {self._max_bytes:,} bytes. Send fewer headers, "
                "or raise max_login_frame_bytes."
            )
        return end and _upgrade(bytes(buffer[: end.end()]), bytes(buffer[end.end() :]))


def _upgrade(head: bytes, rest: bytes) -> Upgrade:
    if head.startswith((b"GET ", b"HEAD ")) and not _ASKS_FOR_UPGRADE.search(head):
        raise PlainRequest
    handshake = H11Handshake(ConnectionType.SERVER)
    try:
        handshake.receive_data(head)
    except (RemoteProtocolError, UnicodeError) as error:
        cause = "A header is not ASCII" if isinstance(error, UnicodeError) else error
        raise ProtocolError(
            f"This is no handshake of WebSocket 13: {cause}. A proxy must pass on the headers "
            "Upgrade and Connection."
        ) from None
    request = next(handshake.events())
    assert isinstance(request, Request)
    chosen = next((name for name in SUBPROTOCOLS if name in request.subprotocols), None)
    if chosen is None and request.subprotocols:
        raise ProtocolError(
            f"The subprotocol {request.subprotocols[0][:100]!r} is not supported. "
            f"Ask for one of {', '.join(SUBPROTOCOLS)}."
        )
    headers = {name: value.decode("latin-1") for name, value in request.extra_headers}
    return Upgrade(
        protocol=SUBPROTOCOLS[chosen or "stomp"],  # as in ActiveMQ
        host=request.host,
        origin=headers.get(b"origin"),
        user_agent=headers.get(b"user-agent", ""),
        acceptance=handshake.send(AcceptConnection(subprotocol=chosen)),
        rest=rest,
    )


@dataclass(slots=True)
class Received:
    """What some bytes held, up to a Close frame or a fault."""

    data: list[bytes] = field(default_factory=list)
    pongs: list[bytes] = field(default_factory=list)
    fault: ProtocolError | None = None


class Framing:
    """With `has_text`, a message that is valid UTF-8 leaves as text, and text may come."""

    def __init__(self, *, has_text: bool) -> None:
        self.has_text = has_text
        self.peer_has_closed = False
        self._frames = FrameProtocol(client=False, extensions=[])
        self._closing: tuple[int, str] | None = None

    def feed(self, data: bytes) -> Received:
        """After a fault, stop."""
        received = Received()
        if self.peer_has_closed:
            return received
        self._frames.receive_bytes(data)
        try:
            for opcode, payload, _, _ in self._frames.received_frames():
                if isinstance(payload, tuple):
                    self.peer_has_closed, self._closing = True, (payload[0], "")
                elif isinstance(payload, str):
                    if not self.has_text:
                        raise ParseFailed(
                            "MQTT and AMQP need binary frames", CloseReason.UNSUPPORTED_DATA
                        )
                    received.data.append(payload.encode())
                elif opcode is Opcode.BINARY:
                    received.data.append(bytes(payload))
                elif opcode is Opcode.PING:
                    received.pongs.append(bytes(self._frames.pong(payload)))
        except ParseFailed as error:
            received.fault = ProtocolError(f"A WebSocket frame is malformed: {error}.")
            self._closing = error.code, str(received.fault)
        return received

    def message(self, chunks: Sequence[bytes | memoryview]) -> bytes:
        data = b"".join(chunks)
        try:
            return bytes(self._frames.send_data(data.decode() if self.has_text else data))
        except UnicodeDecodeError:
            return bytes(self._frames.send_data(data))

    def large_head(self, size: int, *, is_text: bool) -> bytes:
        """What goes ahead of a message that leaves in pieces.

        wsproto frames only what it is given whole, and Paho's Java client takes no fragments.
        """
        first = _FINAL_FRAME | (Opcode.TEXT if is_text else Opcode.BINARY)
        if size < 126:
            return bytes((first, size))
        if size < 2**16:
            return struct.pack("!BBH", first, 126, size)
        return struct.pack("!BBQ", first, 127, size)

    def blame(self, error: Exception) -> None:
        """The Close frame is to give this reason, unless it has one."""
        code = CloseReason.POLICY_VIOLATION
        if isinstance(error, ProtocolError):
            code = CloseReason.PROTOCOL_ERROR
        self._closing = self._closing or (code, str(error).encode(errors="replace").decode())

    def close(self, *, goes_away: bool) -> bytes:
        usual = CloseReason.GOING_AWAY if goes_away else CloseReason.NORMAL_CLOSURE
        code, reason = self._closing or (usual, "")
        return bytes(self._frames.close(code, reason))
