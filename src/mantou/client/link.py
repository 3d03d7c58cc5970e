"""One socket to one broker: the opening exchange, frames and heartbeats."""

import logging
import os
import ssl
import time
from collections.abc import Callable

from mantou.client.errors import (
    BrokerUnreachable,
    ConnectionLost,
    InvalidMessage,
    LimitExceeded,
    MantouError,
    refusal,
)
from mantou.client.runtime import Channel, Runtime, wait_until
from mantou.client.url import Endpoint
from mantou.core.model.errors import MalformedMessage, ProtocolError
from mantou.wire.openwire import commands, negotiation
from mantou.wire.openwire.codec import FrameSplitter, decode, encode
from mantou.wire.openwire.commands import Command, WireFormatInfo
from mantou.wire.openwire.fields import NEWEST_VERSION

logger = logging.getLogger("mantou.client")

_MAX_OPENING_FRAME_BYTES = 64 * 1024
_BEATS_PER_SILENCE = 3
# A broker that hangs up this soon after an error has hung up because of it.
_LAST_WORDS_S = 5
_PORT_HINT = "Check that this is the broker's OpenWire port, and whether it wants tcp:// or ssl://."


class Link:
    def __init__(
        self,
        runtime: Runtime,
        endpoint: Endpoint,
        on_command: Callable[[Command], None],
        on_lost: Callable[["Link"], None],
        prefetch_bytes: int = 0,
    ) -> None:
        self.endpoint = endpoint
        self.loss: str | None = None
        self.is_unreadable = False  # and so would the next be, at the same frame
        self.round_trip_s = 0.0  # as long as its login took
        self.changed = runtime.signal()
        self._runtime = runtime
        self._on_command = on_command
        self._on_lost = on_lost
        self._channel: Channel | None = None
        self._splitter = FrameSplitter(_MAX_OPENING_FRAME_BYTES)
        self._offer = negotiation.offer(
            max_frame_bytes=endpoint.max_frame_bytes,
            inactivity_ms=endpoint.inactivity_ms,
            initial_delay_ms=min(
                negotiation.DEFAULT_INITIAL_DELAY_MS, endpoint.inactivity_ms // _BEATS_PER_SILENCE
            ),
            extensions=True,
            prefetch_bytes=prefetch_bytes,
        )
        self._agreement: negotiation.Agreement | None = None
        self.version = NEWEST_VERSION
        self._silent_beats = 0
        self._complaint: tuple[float, MantouError] | None = None

    @property
    def has_extensions(self) -> bool:
        return self._agreement is not None and self._agreement.extensions

    @property
    def has_sharing(self) -> bool:
        return self._agreement is not None and self._agreement.sharing

    async def open(self, tls: ssl.SSLContext | None, deadline: float) -> None:
        """Raises BrokerUnreachable."""
        endpoint = self.endpoint
        if not endpoint.tls:
            tls = None
        elif tls is None:
            tls = ssl.create_default_context()
            tls.check_hostname = endpoint.verify_host_name
        timeout_s = max(deadline - time.monotonic(), 0.001)
        try:
            self._channel = await self._runtime.dial(endpoint, tls, timeout_s, self)
        except (OSError, UnicodeError) as error:
            raise BrokerUnreachable(f"Cannot connect to {endpoint}: {_explain(error)}") from None
        if self.loss:
            self._channel.close()
        self._channel.write(encode(self._offer, NEWEST_VERSION))
        await wait_until(self.changed, lambda: self._agreement or self.loss, deadline)
        if self.loss or not self._agreement:
            reason = self.loss or "it did not answer"
            raise BrokerUnreachable(f"Cannot connect to {endpoint}: {reason}. {_PORT_HINT}")

    def write(self, command: Command, *, gather: bool = False) -> None:
        """Raises InvalidMessage or LimitExceeded, with nothing written."""
        assert self._channel is not None and self._agreement is not None
        try:
            frame = encode(command, self.version)
        except MalformedMessage as error:
            raise InvalidMessage(str(error)) from None
        if len(frame) > self._agreement.max_frame_bytes:
            raise LimitExceeded(
                f"The message takes {len(frame):,} bytes, and the broker accepts "
                f"{self._agreement.max_frame_bytes:,}. Split it, or raise wireFormat.maxFrameSize "
                "at the broker, and in the URL if it is there."
            )
        self._channel.write(frame, gather=gather)

    async def keep_alive(self) -> None:
        """Exchange heartbeats until the link is lost.

        Silence is counted in beats, so a process that was itself held up does not blame the broker.
        """
        assert self._agreement is not None
        silence_s = self._agreement.inactivity_ms / 1000
        while True:
            beat = time.monotonic() + silence_s / _BEATS_PER_SILENCE if silence_s else None
            if await wait_until(self.changed, lambda: self.loss, beat):
                return
            self._silent_beats += 1
            if self._silent_beats > _BEATS_PER_SILENCE:
                self.lost(f"the broker was silent for {silence_s:g} s")
            else:
                self.write(commands.KeepAliveInfo())

    def error(self) -> ConnectionLost:
        return ConnectionLost(f"The connection to {self.endpoint} was lost: {self.loss}.")

    def received(self, data: bytes) -> None:
        self._silent_beats = 0
        try:
            for frame in self._splitter.feed(data):
                if self.loss:
                    return
                self._handle(decode(frame, self.version))
        except ProtocolError as error:
            self.is_unreadable = True
            self.lost(str(error).rstrip(".") if self._agreement else "it does not speak OpenWire")

    def lost(self, reason: str) -> None:
        if self.loss:
            return
        if self._complaint and time.monotonic() - self._complaint[0] < _LAST_WORDS_S:
            reason += f", after saying: {str(self._complaint[1]).rstrip('.')}"
        self.loss = reason
        if self._channel is not None:
            self._channel.close()
        self.changed.notify()
        self._on_lost(self)

    def disown(self) -> None:
        self.loss = "it stays with the process that this one was forked from"
        if self._channel is not None:
            self._channel.disown()

    def _handle(self, command: Command | WireFormatInfo) -> None:
        if isinstance(command, WireFormatInfo):
            self._agreement = negotiation.agree(self._offer, command)
            self.version = self._agreement.version
            self._splitter.max_frame_bytes = self.endpoint.max_frame_bytes
            self.changed.notify()
        elif isinstance(command, commands.ConnectionError):
            error = refusal(command.exception)
            self._complaint = time.monotonic(), error
            logger.warning("%s reports: %r", self.endpoint, str(error))
        elif isinstance(command, commands.ShutdownInfo):
            self.lost("the broker is shutting down")
        else:
            self._on_command(command)


def _explain(error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"its certificate is not trusted ({error.verify_message.rstrip('.')}). "
            "Trust its issuer, with --ca-file or an ssl_context, and connect by a name that the "
            "certificate has."
        )
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({error.reason or error}). {_PORT_HINT}"
    if isinstance(error, TimeoutError):
        return "it did not answer in time."
    if isinstance(error, ConnectionError) and error.errno:
        return f"{os.strerror(error.errno)}. Is the broker running?"
    return f"{getattr(error, 'strerror', None) or error}."
