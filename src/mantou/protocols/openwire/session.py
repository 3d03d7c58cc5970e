"""One OpenWire connection: its frames, the opening exchange, the login and the farewell."""

import asyncio
from functools import lru_cache, partial
from struct import Struct
from typing import Final

from mantou.core.model.errors import AccessDenied, BrokerError, Done, IllegalState, ProtocolError
from mantou.core.sessions.client import Client
from mantou.protocols.link import Context, Link, log_in
from mantou.protocols.openwire.conversation import NO_BRIDGES, OpenWireConversation
from mantou.protocols.openwire.responses import Responses
from mantou.wire.openwire import commands, negotiation
from mantou.wire.openwire.codec import decode, encode
from mantou.wire.openwire.commands import Command, WireFormatInfo
from mantou.wire.openwire.fields import NEWEST_VERSION
from mantou.wire.openwire.ids import BrokerId, ConnectionId, XATransactionId

_read_start: Final = Struct(">iB").unpack_from  # size and type
_FIRST_MESSAGE: Final = commands.Message.TYPE
_LAST_MESSAGE: Final = commands.BlobMessage.TYPE
_ACK: Final = commands.MessageAck.TYPE
_KEEP_ALIVE: Final = encode(commands.KeepAliveInfo(), NEWEST_VERSION)


class OpenWireSession:
    def __init__(self, link: Link, context: Context) -> None:
        self._link = link
        self._context = context
        self._responses = Responses(link)
        self._offer, greeting = _greeting(context.max_frame_bytes, context.max_inactivity_ms)
        self._agreement: negotiation.Agreement | None = None
        self._max_login_frame_bytes = context.broker.limits.max_login_frame_bytes
        self._max_frame_bytes = self._max_login_frame_bytes
        self._buffer = bytearray()
        self._wanted_bytes = 0  # that the buffer must hold before it is worth another look
        self._conversation: OpenWireConversation | None = None
        self._login: asyncio.Task[None] | None = None
        self._stopped = False  # during a login, and after the end
        link.reply(greeting)

    @property
    def partial_bytes(self) -> int:
        return 0 if self._stopped else len(self._buffer)

    def receive(self, data: bytes) -> None:
        if self._buffer:
            self._buffer += data
            if len(self._buffer) < self._wanted_bytes:
                return
            data, self._buffer = bytes(self._buffer), bytearray()
        position, available = 0, len(data)
        while available - position > 4 and not self._stopped:
            size: int
            kind: int
            size, kind = _read_start(data, position)
            if not 0 < size <= self._max_frame_bytes:
                raise self._wrong_size(size)
            end = position + 4 + size
            if end > available:
                self._wanted_bytes = size + 4
                break
            conversation = self._conversation
            if conversation is None:
                self._handle(data[position + 4 : end])
            elif _FIRST_MESSAGE <= kind <= _LAST_MESSAGE:
                conversation.send(data[position + 4 : end])
            elif (
                kind == _ACK
                and (reached := conversation.plain_acks.take_run(data, position, end)) > position
            ):
                end = reached
            else:
                self._handle(data[position + 4 : end])
            position = end
        else:
            self._wanted_bytes = 0
        if position < available:
            self._buffer += memoryview(data)[position:]

    def farewell(self, error: Exception) -> None:
        self._stopped = True
        self._responses.tell(error if isinstance(error, BrokerError) else BrokerError(str(error)))
        self._link.close()

    def closed(self) -> None:
        self._stopped = True
        self._buffer = bytearray()
        if self._login is not None:
            self._login.cancel()

    def _handle(self, frame: bytes) -> None:
        command = decode(frame, self._responses.version)
        if isinstance(command, WireFormatInfo) == (self._agreement is not None):
            raise ProtocolError("A connection opens with WireFormatInfo, and sends it only once.")
        if isinstance(command, WireFormatInfo):
            self._agree(command)
            return
        xa = isinstance(command, commands.TransactionInfo) and isinstance(
            command.transaction_id, XATransactionId
        )
        done = self._responses.done_for(command, xa=xa)
        try:
            self._obey(command, frame, done)
        except BrokerError as error:
            done(error)

    def _obey(self, command: Command, frame: bytes, done: Done) -> None:
        match command:
            case commands.KeepAliveInfo():
                if command.response_required:
                    self._link.reply(_KEEP_ALIVE)
            case commands.ShutdownInfo():
                self._link.close()
            case commands.ConnectionInfo():
                self._log_in(command, done)
            case commands.RemoveInfo(object_id=ConnectionId()):
                self._log_out(command, done)
            case commands.ConnectionControl():  # A failover client opens each reconnect with one.
                done(None)
            case commands.BrokerInfo():
                raise ProtocolError(NO_BRIDGES)
            case _ if self._conversation is not None:
                self._conversation.handle(command, frame, done)
            case _:
                raise ProtocolError(f"{type(command).__name__} came before a login.")

    def _agree(self, theirs: WireFormatInfo) -> None:
        agreement = self._agreement = negotiation.agree(self._offer, theirs)
        self._responses.version, self._responses.jakarta = agreement.version, agreement.jakarta
        self._link.keep_alive(
            read_timeout_ms=agreement.inactivity_ms,
            write_interval_ms=agreement.inactivity_ms // 2,
            beat=_KEEP_ALIVE,
            grace_ms=agreement.initial_delay_ms,
        )
        # A Java connection logs in only when it is first used, which may be much later.
        self._link.excuse_login()
        broker = self._context.broker
        self._responses.send(
            commands.BrokerInfo(broker_id=BrokerId(broker.id), broker_name=broker.settings.name)
        )

    def _log_in(self, info: commands.ConnectionInfo, done: Done) -> None:
        if self._conversation is not None:
            if self._conversation.client.connection_id != info.connection_id.value:
                raise IllegalState("This socket already carries a connection. Open another.")
            done(None)  # A reconnect restored it, and then repeated the request.
            return
        self._stopped = True
        self._login = log_in(
            self._context,
            self._link,
            partial(self._logged_in, info.failover_reconnect, done),
            user_name=info.user_name,
            password=info.password,
            client_id=info.client_id,
            protocol="openwire",
            version=str(self._responses.version),
            connection_id=info.connection_id.value,
            fault_tolerant=info.fault_tolerant,
            reconnected=info.failover_reconnect,
        )

    def _logged_in(self, reconnecting: bool, done: Done, outcome: Client | BrokerError) -> None:
        self._login = None
        if isinstance(outcome, Client):
            assert self._agreement is not None
            self._conversation = OpenWireConversation(
                self._context.broker, outcome, self._link, self._responses, self._agreement
            )
            self._max_frame_bytes = self._context.max_frame_bytes
            done(None)
        else:
            done(outcome)
            if reconnecting:
                self._link.close()
                return
            if isinstance(outcome, AccessDenied):
                # Java's exception listener is told of whichever the client handles first.
                self._link.close_later()
                return
        self._stopped = False
        self._wanted_bytes = 0
        self.receive(b"")

    def _log_out(self, info: commands.RemoveInfo, done: Done) -> None:
        """The socket stays open, since a pooled connection may log in again on it."""
        conversation = self._conversation
        if conversation is None or str(info.object_id) != conversation.client.connection_id:
            done(None)
            return
        self._conversation = None
        self._max_frame_bytes = self._max_login_frame_bytes
        conversation.client.close(info.last_delivered_sequence_id, done)

    def _wrong_size(self, size: int) -> ProtocolError:
        if self._conversation is None:
            return ProtocolError(
                f"A frame claims {size:,} bytes, and the limit before a login is "
                f"{self._max_frame_bytes:,} (max_login_frame_bytes). Does the client speak "
                "OpenWire, with or without TLS as this port does?"
            )
        return ProtocolError(
            f"A frame claims {size:,} bytes, and the limit is {self._max_frame_bytes:,}. "
            "Send smaller messages, or raise max_frame_bytes."
        )


@lru_cache(16)
def _greeting(max_frame_bytes: int, inactivity_ms: int) -> tuple[WireFormatInfo, bytes]:
    offer = negotiation.offer(
        max_frame_bytes=max_frame_bytes, inactivity_ms=inactivity_ms, extensions=True
    )
    return offer, encode(offer, NEWEST_VERSION)
