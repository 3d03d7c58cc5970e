"""One client's socket: the `Link` that a protocol's session talks through.

Back-pressure: once the socket takes no more, or a megabyte is waiting for its turn, the client is
congested and gets no deliveries. If answers go on piling up, we stop reading its requests too.

After `upgrade` a WebSocket lies under the session, which does not notice: each of its frames leaves
as one message, and only what the peer's messages carry counts as received.
"""

import asyncio
import select
from collections.abc import Callable, Iterator
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING, Final, Protocol, cast

from mantou.core.model.clock import Timer
from mantou.core.model.errors import BrokerError, ProtocolError
from mantou.core.model.settings import KB, MB
from mantou.core.sessions.client import Client
from mantou.protocols.deflated import Deflated
from mantou.protocols.inflow import UNCOUNTED_BYTES, Arrival, Inflow
from mantou.protocols.link import Context, Kept, ProtocolSession, logger
from mantou.server.buffers import Buffered, measure
from mantou.server.outbox import Outbox
from mantou.server.unsent import KeptParcel, Parcel, Unsent, is_utf8
from mantou.server.watchdog import Watchdog

if TYPE_CHECKING:
    from mantou.wire.websocket import Framing

# With this much pending, nothing is gained by waiting for more.
_FULL_WRITE_BYTES: Final = 64 * KB
_MAX_PENDING_BYTES: Final = 1 * MB
_PART_BYTES: Final = 4 * MB  # about what a socket takes at once
_MAX_UNREAD_ANSWER_BYTES: Final = 1 * MB
_JOIN_BELOW_BYTES: Final = 4 * MB
_AVERAGE_JOINED_CHUNK_BYTES: Final = 8 * KB
# How long a peer has to read our last words, and to hang up.
_LINGER_MS: Final = 5_000
_LAST_WORDS_S: Final = 2.0
_CLOSE_LATER_MS: Final = 2_000
# A read can hold thousands of frames, and the loop may follow it with more at once. So a large
# one is handled in slices, and after this long the rest waits until others have had a turn.
_SLICE_BYTES: Final = 16 * KB
_TURN_S: Final = 0.015


class Port(Protocol):
    """What a connection needs of the port that accepted it."""

    outbox: Outbox
    inflow: Inflow
    unsent: Unsent
    context: Context

    def new_session(self, connection: "Connection") -> ProtocolSession: ...

    def admit(self, connection: "Connection") -> None: ...

    def set_unused(self, connection: "Connection", is_unused: bool) -> None: ...

    def forget(self, connection: "Connection") -> None: ...


class Connection(asyncio.Protocol):
    _transport: asyncio.Transport
    _session: ProtocolSession
    _watchdog: Watchdog

    def __init__(self, acceptor: Port) -> None:
        self._acceptor = acceptor
        self._outbox = acceptor.outbox
        self._inflow = acceptor.inflow
        self._client: Client | None = None
        self._framing: Framing | None = None
        self.name = self.host = ""
        self.received_bytes = 0
        self.has_written = False
        self._chunks: list[bytes | memoryview] = []
        self._pending_bytes = 0
        self._gathered_in_turn = 0
        # Large messages and what lies behind them. A transport is given only what it can send.
        self._paced: list[Iterator[bytes]] = []
        self._parcels: dict[Parcel, None] = {}
        self._paced_bytes = 0
        self._after_paced: Callable[[], None] | None = None
        self._arrival: Arrival | None = None  # of a large frame
        self._counted_through = 0  # of the received bytes
        self._urgent = False
        self._unread_answer_bytes = 0
        self._after_write: list[Callable[[], None]] = []
        self._socket_is_full = False
        self._is_backed_up = False  # It is full, or something is paced.
        self._congested = False
        self._held = False
        self._throttled = False
        self._gives_way = False
        self._unhandled = b""  # what was read, and waits for the next turn
        self._turn_ends_at = 0.0
        self.is_reading = True
        self._ended = False  # nothing more is read, and the client is closed
        self._shut = False  # nothing more is written either
        self._linger: Timer | None = None
        self._end_event: asyncio.Event | None = None

    @property
    def partial_bytes(self) -> int:
        return self._session.partial_bytes

    @property
    def keeps_us_waiting(self) -> bool:
        return self._is_swamped() or (self._held and self._is_backed_up)

    def buffered(self) -> Buffered | None:
        found = measure(self._transport)
        return found and Buffered(found.unread_bytes, found.unsent_bytes + self._paced_bytes)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.host, port, *_ = transport.get_extra_info("peername") or ("unknown", 0)
        self.name = f"[{self.host}]:{port}" if ":" in self.host else f"{self.host}:{port}"
        # We gather writes ourselves, and want to know of the first byte that has to wait.
        self._transport.set_write_buffer_limits(high=1, low=0)
        broker = self._acceptor.context.broker
        self._watchdog = Watchdog(self, broker.clock, broker.limits)
        self._session = self._acceptor.new_session(self)
        self._acceptor.admit(self)

    def upgrade(self, framing: "Framing", session: ProtocolSession, rest: bytes) -> None:
        """Go on as a WebSocket, beginning with `rest`."""
        self._framing, self._session = framing, session
        self._handle(rest)

    def data_received(self, data: bytes) -> None:
        if self._gives_way:
            self._unhandled += data
        elif len(data) <= _SLICE_BYTES:
            self._handle(data)
        else:
            self._handle_in_slices(data)

    def eof_received(self) -> bool:
        """A peer that has only stopped writing still gets the answers that it is owed."""
        self._handle_rest()
        if not self._transport.can_write_eof():
            return False
        if (self._ended or self._client is None or self._client.closed) and not self._paced:
            return False
        self._answer_and_hang_up()
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        self._shut = True
        self._handle_rest()
        self._chunks, self._after_write = [], []
        self._drop_paced()
        self._end()
        if self._linger is not None:
            self._linger.cancel()
        self._acceptor.forget(self)

    def pause_writing(self) -> None:
        self._socket_is_full = self._is_backed_up = True

    def resume_writing(self) -> None:
        self._socket_is_full = False
        if self._paced:
            self._outbox.write_part_in_turn(self)
        else:
            self._on_drained()

    def write(self, *chunks: bytes | memoryview) -> None:
        self._gather(chunks if self._framing is None else (self._frame(self._framing, chunks),))

    def _gather(self, chunks: tuple[bytes | memoryview, ...]) -> None:
        if self._shut:
            return
        size = self._pending_bytes
        if not size:
            self._outbox.write_in_turn(self)
        elif self._gathered_in_turn != self._outbox.turns:
            self._outbox.note_more(self)
        self._gathered_in_turn = self._outbox.turns
        self._chunks += chunks
        for chunk in chunks:
            size += len(chunk)
        self._pending_bytes = size
        if size > _FULL_WRITE_BYTES:
            self._hurry()
            if size > _MAX_PENDING_BYTES and not self._congested:
                self._set_congested(True)

    def write_large(
        self, seq: int, start: bytes, body: bytes | memoryview | Deflated, end: bytes = b""
    ) -> None:
        if self._shut:
            return
        if isinstance(body, Deflated):
            parcel, offset = self._acceptor.unsent.hold(self, seq, body.data), None
        else:
            whole = cast(bytes, body.obj) if isinstance(body, memoryview) else body
            parcel, offset = self._acceptor.unsent.hold(self, seq, whole), len(whole) - len(body)
        if (framing := self._framing) is not None:
            is_text = framing.has_text and is_utf8((start, end)) and parcel.is_text(offset)
            start = framing.large_head(len(start) + len(body) + len(end), is_text=is_text) + start
        if start:
            self._gather((start,))
        self._pace(parcel, parcel.pieces(offset), len(body))
        if end:
            self._gather((end,))

    def keep(self, seq: int, data: bytes) -> Kept:
        return KeptParcel(self._acceptor.unsent, self, seq, data)

    def write_frames(self, parcel: Parcel, head: bytes, starts: range) -> None:
        if self._shut:
            return
        if self._framing is not None:
            head = self._framing.large_head(len(head) + starts.step, is_text=False) + head
        parcel.recipients[self] = None
        self._pace(parcel, parcel.frames(head, starts), len(starts) * (len(head) + starts.step))

    def certificate_subject(self) -> str | None:
        tls = self._transport.get_extra_info("ssl_object")
        certificate = None if tls is None else tls.getpeercert(binary_form=True)
        if not certificate:
            return None
        from cryptography.x509 import load_der_x509_certificate  # It would slow every start.

        return str(load_der_x509_certificate(certificate).subject.rfc4514_string())

    def _pace(self, parcel: Parcel, pieces: Iterator[bytes], size: int) -> None:
        self._parcels[parcel] = None
        self._pace_pending()
        self._paced.append(pieces)
        self._paced_bytes += size
        self._is_backed_up = True
        self._outbox.write_part_in_turn(self)
        if self._paced_bytes > _MAX_PENDING_BYTES and not self._congested:
            self._set_congested(True)

    def write_part(self) -> None:
        paced, transport = self._paced, self._transport
        if not paced:
            return
        if self._chunks:
            self._pace_pending()
        until_bytes = self._paced_bytes - _PART_BYTES
        while paced and not (self._socket_is_full or transport.is_closing()):
            if self._paced_bytes <= until_bytes:
                self._outbox.write_part_in_turn(self)
                break
            try:
                piece = next(paced[0], None)
            except OSError as error:
                self.expel(BrokerError(f"A message that waited on disk cannot be read: {error}"))
                return
            if piece is None:
                paced.pop(0)
            else:
                self._paced_bytes -= len(piece)
                self.has_written = True
                transport.write(piece)
        if not paced:
            self._drop_paced()
            if self._after_paced is not None:
                self._after_paced()
            elif not self._socket_is_full:
                self._on_drained()
        elif not self._congested:
            self._set_congested(True)

    def reply(self, data: bytes) -> None:
        self._answer(data if self._framing is None else self._frame(self._framing, (data,)))

    def _answer(self, data: bytes) -> None:
        if self._shut:
            return
        self._chunks.append(data)
        self._pending_bytes += len(data)
        self._hurry()
        if self._is_backed_up:
            self._unread_answer_bytes += len(data) + 64
            self._update_reading()

    def after_write(self, callback: Callable[[], None]) -> None:
        if not self._shut:
            self._after_write.append(callback)
            if not self._pending_bytes:
                self._outbox.write_in_turn(self)

    def flush(self) -> None:
        self._urgent = False
        if self._shut:
            return
        chunks, size = self._chunks, self._pending_bytes
        if chunks and self._paced:
            self._pace_pending()
        elif chunks:
            self._chunks, self._pending_bytes = [], 0
            if self._framing is None:
                self.has_written = True
            if self._transport.is_closing():
                return
            if size < _JOIN_BELOW_BYTES and size < len(chunks) * _AVERAGE_JOINED_CHUNK_BYTES:
                self._transport.write(b"".join(chunks))
            else:
                self._transport.writelines(chunks)
        if self._after_write or self._congested or self._is_backed_up:
            self.guarded(self._after_flush)

    def hold(self, held: bool) -> None:
        self._held = held
        self._update_reading()

    def throttle(self, throttled: bool) -> None:
        self._throttled = throttled
        self._update_reading()

    def keep_alive(
        self, *, read_timeout_ms: int, write_interval_ms: int, beat: bytes, grace_ms: int = 0
    ) -> None:
        self._watchdog.keep_alive(read_timeout_ms, write_interval_ms, beat, grace_ms)

    def excuse_login(self) -> None:
        if self._acceptor.context.authenticator.required:
            self._watchdog.allow_late_login()
        else:
            self._watchdog.excuse_login()

    def lies_unused(self) -> None:
        self._acceptor.set_unused(self, True)

    def adopt(self, client: Client) -> None:
        self._client = client
        client.is_websocket = self._framing is not None
        self._congested = False
        self._watchdog.excuse_login()
        self._acceptor.set_unused(self, False)

    def guarded(self, action: Callable[[], None]) -> None:
        if not self._ended:
            try:
                action()
            except Exception as error:
                self._fail(error)

    def drop(self, error: Exception) -> None:
        if not self._ended:
            client_id = self._client and self._client.client_id
            who = f" (client ID {client_id!r})" if client_id else ""
            logger.warning("Closed the connection from %s: %r%s", self.name, str(error), who)
            if self._framing is not None:
                self._framing.blame(error)
            self._session.farewell(error)
            self._end()

    def expel(self, error: BrokerError) -> None:
        if self._client is not None and not self._ended:
            self._client.expel(error)
        self.abort()

    def close(self) -> None:
        """Shut only our side, since closing on unread input would destroy our last words."""
        self._shut_down(goes_away=False)
        if self._transport.is_closing():
            return
        if self._paced:
            self._after_paced = self._after_paced or self.close
        elif self._transport.can_write_eof():
            with suppress(OSError):
                self._transport.write_eof()
        else:
            self._transport.close()

    def close_later(self) -> None:
        self._end()
        self._acceptor.context.broker.clock.call_later(_CLOSE_LATER_MS, self.close)

    def hang_up(self) -> None:
        self._shut_down(goes_away=True)
        if self._paced:
            self._after_paced = self.hang_up
        else:
            self._transport.close()

    def abort(self) -> None:
        self._shut = True
        self._drop_paced()
        self._end()
        self._transport.abort()

    async def wait_if_gone(self) -> None:
        if self._ended or not self._has_hung_up():
            return
        self._end_event = self._end_event or asyncio.Event()
        try:
            await asyncio.wait_for(self._end_event.wait(), _LAST_WORDS_S)
        except TimeoutError:
            self.abort()

    def _has_hung_up(self) -> bool:
        if self._transport.is_closing() or self._has_sent_close():
            return True
        if not hasattr(select, "POLLRDHUP"):
            return False
        poll = select.poll()
        poll.register(self._transport.get_extra_info("socket").fileno(), select.POLLRDHUP)
        return bool(poll.poll(0))

    def _has_sent_close(self) -> bool:
        return self._framing is not None and self._framing.peer_has_closed

    def _follow_close(self) -> None:
        """Like the end of a stream, a Close frame takes effect once all before it is handled."""
        if self.is_reading and not self._ended:
            self._answer_and_hang_up()

    def _answer_and_hang_up(self) -> None:
        client = self._client
        if self._ended or client is None or client.closed:
            self.hang_up()
        else:
            self._end()
            client.flush(lambda error: self.hang_up())

    def _frame(self, framing: "Framing", chunks: tuple[bytes | memoryview, ...]) -> bytes:
        self.has_written = True  # Not as it leaves, or a pong would pass for a heartbeat.
        return framing.message(chunks)

    def _hurry(self) -> None:
        if not self._urgent:
            self._urgent = True
            self._outbox.write_now(self)

    def _pace_pending(self) -> None:
        """Put what has gathered behind what `write_part` has yet to write."""
        self._paced.append(iter([b"".join(self._chunks)]))
        self._paced_bytes += self._pending_bytes
        self._chunks, self._pending_bytes = [], 0

    def _drop_paced(self) -> None:
        self._paced.clear()
        self._paced_bytes = 0
        parcels, self._parcels = self._parcels, {}
        for parcel in parcels:
            self._acceptor.unsent.release(self, parcel)

    def _on_drained(self) -> None:
        self._is_backed_up = False
        if self._unread_answer_bytes:
            self._unread_answer_bytes = 0
            self._update_reading()
        self._outbox.write_in_turn(self)

    def _after_flush(self) -> None:
        if self._transport.is_closing():
            return
        if not self._is_backed_up:
            callbacks, self._after_write = self._after_write, []
            for callback in callbacks:
                callback()
        is_stuck = self._socket_is_full or (self._congested and self._is_backed_up)
        congested = is_stuck or self._pending_bytes > _MAX_PENDING_BYTES
        if congested != self._congested:
            self._set_congested(congested)

    def _set_congested(self, congested: bool) -> None:
        self._congested = congested
        if self._client is not None and not self._client.closed:
            self._client.set_congested(congested)

    def _handle(self, data: bytes) -> None:
        if self._framing is None:
            self._receive(data)
        elif not self._ended:
            received = self._framing.feed(data)
            for pong in received.pongs:
                self._answer(pong)
            if received.data:
                self._receive(b"".join(received.data))
            if received.fault is not None:
                self.drop(received.fault)
            elif self._has_sent_close():
                self._update_reading()

    def _receive(self, data: bytes) -> None:
        if not self._ended:
            self.received_bytes += len(data)
            try:
                if self._arrival is not None:  # or a frame that ends here would count twice
                    self._inflow.count(self._arrival, 0)
                self._session.receive(data)
                if self._arrival is not None or self._session.partial_bytes > UNCOUNTED_BYTES:
                    self._count_frame()
            except Exception as error:
                self._fail(error)

    def _handle_in_slices(self, data: bytes) -> None:
        if not self._turn_ends_at:
            self._turn_ends_at = monotonic() + _TURN_S
            asyncio.get_running_loop().call_soon(self._next_turn)
        start = 0
        while start < len(data) and not self._ended:
            if start and monotonic() > self._turn_ends_at:
                self._unhandled, self._gives_way = data[start:], True
                self._update_reading()
                return
            # A WebSocket can bring even a large frame in tiny fragments.
            has_large_frames = self._framing is None and self._session.partial_bytes >= _SLICE_BYTES
            end = len(data) if has_large_frames else start + _SLICE_BYTES
            self._handle(data[start:end])
            start = end

    def _next_turn(self) -> None:
        self._turn_ends_at = 0.0
        if self._gives_way:
            data, self._unhandled, self._gives_way = self._unhandled, b"", False
            self._handle_in_slices(data)
            self._update_reading()

    def _handle_rest(self) -> None:
        data, self._unhandled = self._unhandled, b""
        if data:
            self._handle(data)

    def _is_swamped(self) -> bool:
        return self._unread_answer_bytes > _MAX_UNREAD_ANSWER_BYTES

    def _update_reading(self) -> None:
        wanted = self._ended or not (self._held or self._throttled or self._is_swamped())
        if self._arrival is not None:
            if wanted:
                wanted = self._inflow.may_go_on(self._arrival)
            else:
                self._inflow.step_aside(self._arrival)
        wanted = wanted and not self._gives_way
        if wanted != self.is_reading and not self._transport.is_closing():
            self.is_reading = wanted
            if wanted:
                self._transport.resume_reading()
            else:
                self._transport.pause_reading()
        if wanted and self._has_sent_close():
            asyncio.get_running_loop().call_soon(self._follow_close)

    def _count_frame(self) -> None:
        size = 0 if self._ended else self._session.partial_bytes
        is_next = self.received_bytes - size >= self._counted_through
        if is_next or size <= UNCOUNTED_BYTES:  # The next frame goes to the back of the line.
            self._end_arrival()
        if size > UNCOUNTED_BYTES:
            arrival = self._arrival = self._arrival or Arrival(self._update_reading)
            self._counted_through = self.received_bytes
            self._inflow.count(arrival, size)
        self._update_reading()

    def _end_arrival(self) -> None:
        arrival, self._arrival = self._arrival, None
        if arrival is not None:
            self._inflow.end(arrival)

    def _fail(self, error: Exception) -> None:
        if not isinstance(error, ProtocolError | BrokerError):
            logger.error("Handling a frame from %s failed.", self.name, exc_info=error)
            error = BrokerError("The broker failed to handle a frame. Its log says more.")
        self.drop(error)

    def _shut_down(self, *, goes_away: bool) -> None:
        if self._framing is not None:
            self._gather((self._framing.close(goes_away=goes_away),))
        if self._acceptor.context.broker.store.is_held():
            self.flush()
        else:
            self._drop_paced()
        self._shut = True
        self._end()

    def _end(self) -> None:
        if self._ended:
            return
        self._ended = True
        self._end_arrival()
        self._acceptor.set_unused(self, False)
        self._watchdog.stop()
        self._linger = self._acceptor.context.broker.clock.call_later(_LINGER_MS, self.abort)
        self._update_reading()
        self._session.closed()
        if self._client is not None:
            self._client.close()
        if self._end_event is not None:
            self._end_event.set()
