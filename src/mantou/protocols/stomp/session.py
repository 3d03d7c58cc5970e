"""One STOMP connection: its login, the order of its frames, receipts and errors.

As in ActiveMQ, a refused frame gets an ERROR and the connection stays open. Only a failed login,
an unknown command or a malformed frame closes it.
"""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Final

from mantou.core.model.errors import (
    BrokerError,
    Done,
    IllegalState,
    MalformedMessage,
    ProtocolError,
)
from mantou.core.sessions.client import Client
from mantou.protocols.link import Context, Link, RefusalLog, log_in
from mantou.protocols.stomp.conversation import StompConversation
from mantou.protocols.stomp.receipts import MAX_HELD_BYTES, Receipts
from mantou.wire.http import HttpRequest
from mantou.wire.stomp.codec import HEART_BEAT, VERSIONS, Decoder, Frame, encode, encode_receipt
from mantou.wire.stomp.headers import best_version, heart_beat

_SHORTEST_HEART_BEAT_MS = 100
_MAX_ERROR_LENGTH = 2_000
# Libraries choose their dialect by this header.
_SERVER = "ActiveMQ/5.17.2 (Mantou)"

_HANDLERS: Final[dict[str, Callable[[StompConversation, Frame, Done], None]]] = {
    "SEND": StompConversation.send,
    "ACK": StompConversation.acknowledge,
    "NACK": StompConversation.reject,
    "SUBSCRIBE": StompConversation.subscribe,
    "UNSUBSCRIBE": StompConversation.unsubscribe,
    "BEGIN": StompConversation.begin,
    "COMMIT": StompConversation.commit,
    "ABORT": StompConversation.abort,
    "DISCONNECT": StompConversation.disconnect,
}


class StompSession:
    def __init__(self, link: Link, context: Context) -> None:
        self._link = link
        self._context = context
        frame_bytes = context.max_stomp_frame_bytes or context.max_frame_bytes
        limits = replace(context.broker.limits, max_frame_bytes=frame_bytes)
        self._decoder = Decoder(limits)
        self._conversation: StompConversation | None = None
        self._login: asyncio.Task[None] | None = None
        self._client: Client | None = None
        self._receipts = Receipts(link.reply, self._a_send_waits)
        self._number = 0  # of the latest frame
        self._is_handling = False  # that frame, which may have to wait for the socket
        self._read_timeout_ms = 0
        self._write_interval_ms = 0
        self._paused = False
        self._ended = False
        self._refusals = RefusalLog(f"a STOMP frame from {link.name}")

    @property
    def partial_bytes(self) -> int:
        return 0 if self._paused else self._decoder.pending_bytes

    def receive(self, data: bytes) -> None:
        if (
            self._client is None and not self._decoder.pending_bytes and data.startswith(b"AMQP")
        ):  # It waits for an answer to that.
            raise ProtocolError("This port takes STOMP, and the peer speaks AMQP.")
        if not self._ended:
            self._decoder.feed(data)
            self._handle_frames()

    def farewell(self, error: Exception) -> None:
        self._ended = True
        if self._is_handling:
            self._receipts.cancel(self._number)
        if isinstance(error, HttpRequest):
            self._link.reply(error.response())
        else:
            self._send_error(self._number + 1, error, None)
        self._receipts.when_released(self._link.close)

    def closed(self) -> None:
        self._ended = True
        self._decoder.clear()
        if self._login is not None:
            self._login.cancel()
        if self._conversation is not None:
            self._conversation.leave()

    def _handle_frames(self) -> None:
        while not (self._paused or self._ended):
            conversation = self._conversation
            if (
                conversation is not None
                and conversation.expects_plain_acks
                and self._decoder.take_acks(conversation.acknowledge_run)
            ):
                continue
            if (frame := self._decoder.next_frame()) is None:
                return
            if conversation is None:
                self._connect(frame)
            else:
                self._is_handling = True
                self._handle(conversation, frame)
                self._is_handling = self._paused
                if self._receipts.held_bytes > MAX_HELD_BYTES and not self._paused:
                    self._wait_for_answers()

    def _handle(self, conversation: StompConversation, frame: Frame) -> None:
        number = self._number = self._number + 1
        receipt = frame.headers.get("receipt")
        if receipt is not None:
            self._receipts.owe(number)
        done: Done = partial(self._answer, number, receipt)
        handler = _HANDLERS.get(frame.command)
        if handler is None:
            if frame.command not in ("CONNECT", "STOMP"):
                raise ProtocolError(f"{frame.command!r} is not a command that a client may send.")
            done(IllegalState("This connection has already logged in."))
            return
        try:
            if frame.fault is not None:
                raise MalformedMessage(frame.fault)
            if handler is StompConversation.disconnect:
                self._ended = True
                done = partial(self._answer_and_close, number, receipt)
            handler(conversation, frame, done)
        except BrokerError as error:
            conversation.spoil_transaction(frame, error)
            done(error)

    def _connect(self, frame: Frame) -> None:
        headers = frame.headers
        if frame.command not in ("CONNECT", "STOMP"):
            raise ProtocolError(f"The first frame must be CONNECT or STOMP, not {frame.command!r}.")
        try:
            if frame.fault is not None:
                raise MalformedMessage(frame.fault)
            version = best_version(frame)
            beats = self._context.default_heart_beat
            if "heart-beat" in headers:
                beats = heart_beat(headers["heart-beat"])
        except MalformedMessage as error:
            raise ProtocolError(str(error)) from None
        self._paused = True
        self._login = log_in(
            self._context,
            self._link,
            partial(
                self._logged_in, headers.get("request-id", headers.get("receipt")), version, beats
            ),
            user_name=headers.get("login"),
            password=headers.get("passcode"),
            client_id=headers.get("client-id") or None,
            protocol="stomp",
            version=version,
        )

    def _logged_in(
        self,
        receipt: str | None,
        version: str,
        beats: tuple[int, int],
        outcome: Client | BrokerError,
    ) -> None:
        self._login = None
        if isinstance(outcome, BrokerError):
            self._ended = True
            self._send_error(0, outcome, receipt)
            self._link.close()
            return
        read_ms, write_ms = (ms and max(ms, _SHORTEST_HEART_BEAT_MS) for ms in beats)
        headers = {
            "version": version,
            "session": outcome.client_id or outcome.connection_id,
            "server": _SERVER,
            "heart-beat": f"{write_ms},{read_ms}",
        }
        if receipt is not None:
            headers["response-id"] = headers["receipt-id"] = receipt
        self._link.reply(encode("CONNECTED", headers, "1.0"))  # No version escapes this frame.
        self._read_timeout_ms = int(read_ms * self._context.heart_beat_grace)
        self._write_interval_ms = write_ms
        self._keep_alive(self._read_timeout_ms)
        self._client = outcome
        self._decoder.version, self._decoder.logged_in = version, True
        self._conversation = StompConversation(
            self._context.broker, outcome, self._link, version, self._wait_for_socket
        )
        self._paused = False
        self._handle_frames()

    def _keep_alive(self, read_timeout_ms: int) -> None:
        self._link.keep_alive(
            read_timeout_ms=read_timeout_ms,
            write_interval_ms=self._write_interval_ms,
            beat=HEART_BEAT,
        )

    def _a_send_waits(self) -> bool:
        return self._client is not None and self._client.sender.is_blocked

    def _wait_for_socket(self) -> Callable[[], None]:
        self._pause()
        if not self._ended or self._read_timeout_ms:
            return self._resume
        # It has said goodbye, so even without heart-beats it must not keep its client ID for ever.
        self._keep_alive(self._context.broker.limits.frame_timeout_ms)

        def resume() -> None:
            self._keep_alive(0)
            self._resume()

        return resume

    def _wait_for_answers(self) -> None:
        if self._a_send_waits():  # To stop reading would keep out the acks that make room.
            raise ProtocolError(
                f"Over {MAX_HELD_BYTES:,} bytes of ERROR frames are waiting behind the receipt of "
                "a send to a full destination. Wait for that receipt before sending more."
            )
        self._pause()
        # Not in the middle of the commit that releases them.
        self._receipts.when_released(partial(self._context.broker.runtime.defer, self._resume))

    def _pause(self) -> None:
        self._paused = True
        self._link.hold(True)

    def _resume(self) -> None:
        self._paused = self._is_handling = False
        self._link.hold(False)
        self._link.guarded(self._handle_frames)

    def _answer(self, number: int, receipt: str | None, error: BrokerError | None) -> None:
        if error is not None:
            self._refusals.note(error)
            self._send_error(number, error, receipt)
        elif receipt is not None:
            self._receipts.receipt(number, encode_receipt(receipt, self._decoder.version))

    def _answer_and_close(
        self, number: int, receipt: str | None, error: BrokerError | None
    ) -> None:
        self._answer(number, receipt, error)
        self._receipts.when_released(self._link.close)

    def _send_error(self, number: int, error: Exception, receipt: str | None) -> None:
        text = str(error)[:_MAX_ERROR_LENGTH].replace("\0", "\ufffd")
        headers = {"message": text, "content-type": "text/plain"}
        if receipt is not None:
            headers["receipt-id"] = receipt
        if self._conversation is None:
            headers["version"] = ",".join(VERSIONS)
        body = text.encode(errors="replace")
        self._receipts.error(number, encode("ERROR", headers, self._decoder.version, body))
