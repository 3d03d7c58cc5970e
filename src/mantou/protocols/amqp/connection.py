"""One AMQP connection: its protocol headers, SASL, its open and its close, and its sessions."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Final

from mantou.core.model.access import User
from mantou.core.model.errors import (
    AccessDenied,
    BrokerError,
    ClientIdInUse,
    IllegalState,
    LimitExceeded,
    PeerSilent,
    ProtocolError,
)
from mantou.core.sessions.client import Client
from mantou.protocols.amqp.container import Container
from mantou.protocols.amqp.refusals import as_error
from mantou.protocols.amqp.sasl import Sasl
from mantou.protocols.amqp.session import Session
from mantou.protocols.amqp.transactions import Transactions
from mantou.protocols.link import Context, Link, authenticate, log_in, logger
from mantou.wire import http
from mantou.wire.amqp import frames, types
from mantou.wire.amqp.conditions import (
    CONNECTION_FORCED,
    ILLEGAL_STATE,
    INVALID_FIELD,
    AmqpError,
    undecodable,
)
from mantou.wire.amqp.frames import AMQP_HEADER, MIN_FRAME_BYTES, SASL_HEADER, Decoder, frame
from mantou.wire.amqp.performatives import Begin, Open, read_error
from mantou.wire.amqp.reader import Reader
from mantou.wire.amqp.types import Map, Symbol, UInt, UShort
from mantou.wire.amqp.writer import by_symbol, composite, symbols

_CHANNEL_MAX: Final = 32_767
_SHORTEST_HEARTBEAT_MS: Final = 50
_CAPABILITIES: Final = (
    *("ANONYMOUS-RELAY", "DELAYED_DELIVERY", "SHARED-SUBS"),
    "sole-connection-for-container",
)
_PROPERTIES: Final = {"product": "Mantou", "queue-prefix": "queue://", "topic-prefix": "topic://"}

# What it waits for.
_HEADER: Final = 0
_SASL: Final = 1
_OPEN: Final = 2
_FRAMES: Final = 3
_NOTHING: Final = 4


class AmqpConnection:
    def __init__(self, link: Link, context: Context) -> None:
        self._link = link
        self._context = context
        login_bytes = context.broker.limits.max_login_frame_bytes
        self._decoder = Decoder(login_bytes, "max_login_frame_bytes")
        self._awaited = _HEADER
        self._sasl: Sasl | None = None
        self._login: asyncio.Task[None] | None = None
        self._container: Container | None = None
        self._transactions: Transactions | None = None
        self._sessions: dict[int, Session] = {}
        self._latest: Session | None = None
        self._is_paused = False

    @property
    def partial_bytes(self) -> int:
        begun = 0 if self._container is None else self._container.partial_bytes
        return begun if self._is_paused else begun + self._decoder.pending_bytes

    def receive(self, data: bytes) -> None:
        if self._awaited != _NOTHING:
            self._decoder.feed(data)
            self._handle_frames()

    def farewell(self, error: Exception) -> None:
        if isinstance(error, http.HttpRequest):
            self._link.reply(error.response())
        elif self._awaited == _SASL and self._sasl is not None:
            self._sasl.refuse(error)
        elif self._awaited == _HEADER and not isinstance(error, LimitExceeded):
            self._link.reply(SASL_HEADER if self._lacks_sasl() else AMQP_HEADER)
        elif self._awaited in (_OPEN, _FRAMES):
            self._write_close(error)
        self._awaited = _NOTHING
        self._link.close()

    def closed(self) -> None:
        self._awaited = _NOTHING
        self._decoder.clear()
        if self._login is not None:
            self._login.cancel()
        if self._container is not None:
            self._container.client.set_congested(True)
        for session in self._sessions.values():
            session.abandon()
        self._sessions.clear()

    def _handle_frames(self) -> None:
        decoder = self._decoder
        while not self._is_paused and self._awaited != _NOTHING:
            if self._awaited == _HEADER:
                if (header := decoder.next_header()) is None:
                    break
                self._on_header(header)
            elif (body := decoder.next_frame()) is not None:
                self._on_frame(body.fields(body.descriptor()), body)
            else:
                break
        if self._latest is not None:
            self._latest.end_run()

    def _on_header(self, header: bytes) -> None:
        if header == SASL_HEADER and self._sasl is None:
            self._link.reply(header)
            self._sasl, self._awaited = Sasl(self._link, self._context, self._check), _SASL
        elif header != AMQP_HEADER:
            raise _wrong_header(header)
        elif self._lacks_sasl():
            raise AccessDenied("This broker needs a login. Connect with SASL, such as PLAIN.")
        else:
            self._link.reply(header)
            self._awaited = _OPEN

    def _lacks_sasl(self) -> bool:
        is_needed = self._context.authenticator.required and not self._context.amqp_allows_non_sasl
        return is_needed and self._sasl is None

    def _on_frame(self, fields: Reader, body: Reader) -> None:
        decoder, code = self._decoder, fields.code
        if decoder.type != (frames.SASL_FRAME if self._awaited == _SASL else frames.AMQP_FRAME):
            raise ProtocolError(f"A frame of type {decoder.type} came out of its turn.")
        if self._awaited == _SASL:
            assert self._sasl is not None
            if self._sasl.handle(fields):
                self._awaited = _HEADER
            return
        if (code == types.OPEN) != (self._awaited == _OPEN):
            raise AmqpError(ILLEGAL_STATE, "A connection begins with an open, and has only one.")
        session = self._sessions.get(decoder.channel)
        if session is not self._latest:
            if self._latest is not None:
                self._latest.end_run()
            self._latest = session
        if code == types.OPEN:
            self._on_open(Open(fields))
        elif code == types.CLOSE:
            self._on_close(read_error(fields))
        elif code == types.BEGIN:
            self._on_begin(decoder.channel, Begin(fields))
        elif session is None:
            raise AmqpError(ILLEGAL_STATE, f"Channel {decoder.channel} has no session. Begin one.")
        elif code == types.END:
            self._sessions.pop(decoder.channel).end()
        else:
            session.handle(fields, body)

    def _check(self, name: str | None, password: str | None) -> None:
        self._is_paused = True
        self._login = authenticate(self._context, self._link, self._checked, name, password)

    def _checked(self, outcome: User | BrokerError | None) -> None:
        assert self._sasl is not None
        self._login, self._is_paused = None, False
        if isinstance(outcome, BrokerError):
            self.farewell(outcome)
            return
        self._sasl.admit(outcome)
        self._awaited = _HEADER
        self._handle_frames()

    def _on_open(self, opening: Open) -> None:
        if opening.container_id is None:
            raise undecodable("An open lacks its container-id.")
        if opening.max_frame_bytes < MIN_FRAME_BYTES:
            raise AmqpError(INVALID_FIELD, f"max-frame-size must be {MIN_FRAME_BYTES} or more.")
        self._is_paused, sasl = True, self._sasl
        self._login = log_in(
            self._context,
            self._link,
            partial(self._logged_in, opening),
            user_name=None if sasl is None else sasl.name,
            password=None,
            user=None if sasl is None else sasl.user,
            client_id=str(opening.container_id) or None,
            protocol="amqp",
            version="1.0",
        )

    def _logged_in(self, opening: Open, outcome: Client | BrokerError) -> None:
        self._login, self._is_paused = None, False
        if isinstance(outcome, BrokerError):
            self.farewell(outcome)
            return
        context = self._context
        self._container = Container(self._link, context, outcome, opening, self._pause)
        self._transactions = Transactions(self._container)
        self._write_open(by_symbol(_PROPERTIES))
        self._awaited = _FRAMES
        self._decoder.max_frame_bytes = context.amqp_frame_bytes
        self._decoder.setting = "the connector's wireFormat.maxAmqpFrameSize"
        idle_ms = opening.idle_timeout_ms
        self._link.keep_alive(
            # ActiveMQ looks once in a period, so programs get away with up to two.
            read_timeout_ms=2 * context.amqp_idle_timeout_ms,
            write_interval_ms=idle_ms and max(idle_ms // 2, _SHORTEST_HEARTBEAT_MS),
            beat=frames.HEARTBEAT,
        )
        self._handle_frames()

    def _write_open(self, properties: Map) -> None:
        context = self._context
        opening = composite(
            types.OPEN,
            context.broker.settings.name,
            None,
            UInt(context.amqp_frame_bytes),
            UShort(_CHANNEL_MAX),
            UInt(context.amqp_idle_timeout_ms // 2) or None,  # half, as the specification advises
            None,
            None,
            symbols(_CAPABILITIES),
            None,
            properties,
        )
        self._link.reply(frame(0, opening))

    def _on_begin(self, number: int, begin: Begin) -> None:
        assert self._container is not None
        assert self._transactions is not None
        if number in self._sessions or number > _CHANNEL_MAX or begin.is_answer:
            raise AmqpError(
                ILLEGAL_STATE,
                f"A session cannot begin on channel {number}. Take a free one up to "
                f"{_CHANNEL_MAX}, and give no remote-channel.",
            )
        self._sessions[number] = Session(self._container, number, begin, self._transactions)

    def _on_close(self, reason: str) -> None:
        """The answer leaves once all that came before it is stored."""
        assert self._container is not None
        client = self._container.client
        if reason:
            logger.info("The AMQP connection of %s closed with %r.", client, reason[:500])
        client.set_congested(True)
        for session in self._sessions.values():
            session.stop()
        for session in self._sessions.values():
            session.end_links()
        self._awaited = _NOTHING
        client.close(done=self._confirm_close)

    def _confirm_close(self, error: BrokerError | None) -> None:
        assert self._container is not None
        self._write_close(error or self._container.untold)
        self._link.close()

    def _write_close(self, error: Exception | None) -> None:
        info = None
        if isinstance(error, IllegalState):  # An operator or a stop, and no fault of the client's.
            error = AmqpError(CONNECTION_FORCED, str(error))
        if isinstance(error, PeerSilent):
            error = PeerSilent(
                f"{error} Send some, or raise the connector's wireFormat.idleTimeout."
            )
        if self._container is None:  # Only what is open can be closed.
            self._write_open(by_symbol({"amqp:connection-establishment-failed": True}))
            if isinstance(error, ClientIdInUse):
                error = AmqpError(INVALID_FIELD, str(error))
                info = by_symbol({"invalid-field": Symbol("container-id")})
        room = MIN_FRAME_BYTES if self._container is None else self._container.max_frame_bytes
        reason = None if error is None else as_error(error, room, info)
        self._link.reply(frame(0, composite(types.CLOSE, reason)))

    def _pause(self) -> Callable[[], None]:
        self._is_paused = True
        self._link.hold(True)
        # Not in the middle of the commit that it has waited for.
        return partial(self._context.broker.runtime.defer, self._resume)

    def _resume(self) -> None:
        self._is_paused = False
        self._link.hold(False)
        self._link.guarded(self._handle_frames)


def _wrong_header(header: bytes) -> ProtocolError:
    if http.is_request(header):
        return http.HttpRequest("AMQP 1.0")
    if not header.startswith(b"AMQP"):
        hint = " It asks for TLS, which this port lacks. Use amqp://." if header[0] == 0x16 else ""
        return ProtocolError(f"This port takes AMQP 1.0, and the peer speaks something else.{hint}")
    if header[4:] in (b"\0\0\x09\1", b"\1\1\0\x09", b"\1\1\x08\0", b"\1\1\x09\1"):
        return ProtocolError(
            "The peer speaks AMQP 0-9-1 or older, as RabbitMQ's clients do. That is another "
            "protocol: use a client of AMQP 1.0."
        )
    if header[4] == 2:
        return ProtocolError("The peer asks to begin TLS here. Connect to an amqp+ssl connector.")
    return ProtocolError(f"The peer sent the protocol header {header!r}. Mantou speaks AMQP 1.0.")
