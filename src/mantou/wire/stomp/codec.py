"""STOMP 1.0, 1.1 and 1.2 frames to bytes and back. No sockets, and no clock.

Each byte of a partial frame is looked at a fixed number of times, however the stream is cut,
and a limit is enforced as soon as the bytes so far break it.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Final

from mantou.core.model.errors import ProtocolError
from mantou.core.model.settings import Limits
from mantou.wire import http

VERSIONS: Final = ("1.0", "1.1", "1.2")
END_OF_FRAME: Final = b"\0\n"
HEART_BEAT: Final = b"\n"

_MAX_COMMAND_BYTES: Final = 64
_COMMONEST: Final = (b"SEND\n", b"ACK\n")
_MAX_PIECES: Final = 16_384
_CR: Final = 13
# ACKs with nothing but an id, which is one subscription's number and a delivery's.
_ACK_RUN: Final = re.compile(
    rb"\n?ACK\nid:(\d{1,18})-\d{1,18}\n\n\0(?:\n?ACK\nid:\1-\d{1,18}\n\n\0)*+"
)
_find_tags: Final = re.compile(rb"-(\d+)").findall
_END_OF_HEAD: Final = re.compile(rb"\n\r?\n")
_BETWEEN_FRAMES: Final = re.compile(rb"[\r\n\0 ]*")
# The commonest names, which need no look for what to escape.
_PLAIN_NAMES: Final = frozenset(
    {"destination", "message-id", "timestamp", "expires", "priority", "persistent", "receipt-id"}
)
_NOT_UTF_8: Final = re.compile(r"[\udc80-\udcff]")


@dataclass(slots=True, init=False)
class Frame:
    command: str
    headers: dict[str, str]
    body: bytes
    # Why the frame must be refused, although its end was found and the stream can go on.
    fault: str | None

    # Written out, since a generated one is not compiled.
    def __init__(
        self, command: str, headers: dict[str, str], body: bytes = b"", fault: str | None = None
    ) -> None:
        self.command = command
        self.headers = headers
        self.body = body
        self.fault = fault


class Decoder:
    """Call `feed`, then `next_frame` until it returns None. After a ProtocolError, stop.

    `version` and `logged_in` may change between two frames.
    """

    def __init__(self, limits: Limits) -> None:
        self.version = "1.0"
        self.logged_in = False
        self._limits = limits
        self._buffer = bytearray()
        # What lay before the buffer, cut at each NUL, and last first.
        self._pieces: list[bytes] = []
        self._may_cut = False
        self._frame: Frame | None = None  # It has its headers, and waits for its body.
        self._body_start = 0
        self._body_end: int | None = None
        self._scanned = 0
        self._line_start = 0
        self._lines = 0
        # A head this short breaks no limit.
        self._short_bytes = min(limits.max_header_bytes, limits.max_headers)

    @property
    def pending_bytes(self) -> int:
        if not self._pieces:
            return len(self._buffer)
        return len(self._buffer) + sum([len(piece) + 1 for piece in self._pieces])

    def feed(self, data: bytes) -> None:
        self._buffer += data
        self._may_cut = True

    def clear(self) -> None:
        """Let go of what has not become a frame."""
        self._buffer, self._pieces, self._frame = bytearray(), [], None
        self._scanned = self._line_start = self._lines = 0

    def take_acks(self, acknowledge: Callable[[str, list[int]], bool]) -> bool:
        """Offer a run of plain ACKs that has just come, and pass over it if that is accepted.

        They are the commonest frames of all. Return False before `next_frame` is to be called.
        """
        if not self._may_cut or self._scanned or self._pieces:
            return False
        if (run := _ACK_RUN.match(self._buffer)) is None:
            return False
        if not acknowledge(run[1].decode(), [int(tag) for tag in _find_tags(run[0])]):
            return False
        del self._buffer[: run.end()]
        return True

    def next_frame(self) -> Frame | None:
        if not (self._pieces or self._buffer):
            return None
        if self._may_cut and self.logged_in and not (self._scanned or self._pieces):
            self._cut_pieces()
        if self._pieces and (whole := self._take_piece()) is not None:
            return whole
        frame = self._frame or self._read_head()
        if frame is None:
            return None
        buffer, end = self._buffer, self._body_end
        if end is None:
            end = buffer.find(0, self._scanned)
            self._scanned = len(buffer)
            self._check_size(len(buffer) if end < 0 else end)
        if not 0 <= end < len(buffer):
            return None
        if buffer[end]:
            raise ProtocolError(
                "The body is longer than its content-length header says. "
                "Count bytes, not characters."
            )
        frame.body = bytes(buffer[self._body_start : end])
        del buffer[: end + 1]
        self._frame = None
        self._scanned = self._line_start = self._lines = 0
        return frame

    def _take_piece(self) -> Frame | None:
        """The usual case, made short: a whole frame with a short head, and no CR or inner NUL."""
        head, blank_line, body = self._pieces[-1].lstrip(b"\n").partition(b"\n\n")
        if (
            blank_line
            and head.startswith(_COMMONEST)
            and len(head) < self._short_bytes
            and len(head) + 2 + len(body) <= self._limits.max_frame_bytes
            and _CR not in head
        ):
            frame = self._parse_head(head)
            length = frame.headers.get("content-length")
            if length is None or length == str(len(body)):
                self._pieces.pop()
                frame.body = body
                return frame
        self._buffer[:0] = b"\0".join([*reversed(self._pieces), b""])
        self._pieces = []
        return None

    def _cut_pieces(self) -> None:
        """Only once for each `feed`, since the pieces may have to be put back."""
        self._may_cut = False
        self._pieces = bytes(self._buffer).split(b"\0", _MAX_PIECES)
        self._buffer = bytearray(self._pieces.pop())
        self._pieces.reverse()

    def _read_head(self) -> Frame | None:
        buffer = self._buffer
        if not self._scanned:
            if (padding := _BETWEEN_FRAMES.match(buffer)) is not None:
                del buffer[: padding.end()]
            if not buffer:
                return None
        if not self.logged_in and http.is_request(buffer):
            raise http.HttpRequest("STOMP")
        found = _END_OF_HEAD.search(buffer, max(0, self._scanned - 2))
        if found is None:
            self._check_lines(len(buffer))
            return None
        head_end, self._body_start = found.span()
        self._check_lines(head_end)
        frame = self._frame = self._parse_head(bytes(buffer[:head_end]))
        self._scanned, self._body_end = self._body_start, None
        # Some clients put a stray content-length on other frames. ActiveMQ overlooks it, too.
        length = frame.headers.get("content-length")
        if length is not None and frame.command in ("SEND", "MESSAGE", "ERROR"):
            length = length.strip()
            if not (length.isascii() and length.isdigit() and len(length) < 20):
                raise ProtocolError(
                    f"The header content-length must be a number of bytes, not {length[:40]!r}."
                )
            self._body_end = self._body_start + int(length)
            self._check_size(self._body_end)
        return frame

    def _check_lines(self, end: int) -> None:
        """Hold the head's bytes up to `end` against the limits."""
        buffer, limits = self._buffer, self._limits
        self._check_size(end)
        if end > _MAX_COMMAND_BYTES and buffer.find(10, 0, _MAX_COMMAND_BYTES + 1) < 0:
            raise ProtocolError(
                f"{bytes(buffer[:24])!r} is not a STOMP command. Is the client on the right port?"
            )
        self._lines += buffer.count(10, self._scanned, end) - buffer.count(10, end, self._scanned)
        # A last newline may yet turn out to end the head, rather than begin a header.
        if self._lines - buffer.endswith((b"\n", b"\n\r"), 0, end) > limits.max_headers:
            raise ProtocolError(
                f"The frame has more than {limits.max_headers:,} headers. "
                "Send fewer, or raise max_headers."
            )
        # Hop to the last line that begins within a limit's reach. If none does, this one is long.
        while end - self._line_start > limits.max_header_bytes + 1:
            reach = self._line_start + limits.max_header_bytes + 2
            newline = buffer.rfind(10, self._line_start, reach)
            if newline < 0:
                raise self._header_too_long(bytes(buffer[self._line_start : self._line_start + 40]))
            self._line_start = newline + 1
        self._scanned = end

    def _header_too_long(self, line: bytes) -> ProtocolError:
        name = line[:40].partition(b":")[0].decode(errors="replace")
        return ProtocolError(
            f"The header {name!r} is longer than {self._limits.max_header_bytes:,} bytes. "
            "Put the data in the body, or raise max_header_bytes."
        )

    def _check_size(self, size: int) -> None:
        limit, name = self._limits.max_frame_bytes, "max_frame_bytes"
        if not self.logged_in and self._limits.max_login_frame_bytes < limit:
            limit, name = self._limits.max_login_frame_bytes, "max_login_frame_bytes"
        if size > limit:
            raise ProtocolError(
                f"The frame is larger than {limit:,} bytes. Send less, or raise {name}."
            )

    def _parse_head(self, head: bytes) -> Frame:
        # The scan above spares one byte for a CR, so only here is the limit exact.
        if len(head) > self._limits.max_header_bytes:
            longest = max((line.removesuffix(b"\r") for line in head.split(b"\n")), key=len)
            if len(longest) > self._limits.max_header_bytes:
                raise self._header_too_long(longest)
        text = head.decode("utf-8", "surrogateescape")
        lines = text.split("\n")
        frame = Frame(lines.pop(0).strip(), {})
        headers, version = frame.headers, self.version
        # The standard escapes nothing in a login, but common clients do, and ActiveMQ lets them.
        escaped = "\\" in text and (version != "1.0" or frame.command in ("CONNECT", "STOMP"))
        if "\r" in text and version != "1.1":
            lines = [line.removesuffix("\r") for line in lines]
        for line in lines:
            name, colon, value = line.partition(":")
            if not (colon and name):
                raise ProtocolError(
                    f"Header line {len(headers) + 1} is not of the form name:value."
                )
            if version == "1.0":
                value = value.strip(" \t")
            if escaped:
                name, value = unescape(name, version), unescape(value, version)
            if name not in headers:
                headers[name] = value
        if not text.isascii():
            for name, value in headers.items():
                if _NOT_UTF_8.search(name + value):
                    frame.fault = f"The header {name[:40]!r} is not UTF-8."
        return frame


def unescape(text: str, version: str = "1.2") -> str:
    """An undefined escape stands for itself, as in ActiveMQ."""
    if "\\" not in text:
        return text
    if "\\\\" in text:
        return "\\".join([unescape(part, version) for part in text.split("\\\\")])
    text = text.replace("\\c", ":").replace("\\n", "\n")
    return text.replace("\\r", "\r") if version == "1.2" else text


def escape(text: str) -> str:
    """As 1.2 does, which loses nothing."""
    return _escape(text).replace("\n", "\\n").replace("\r", "\\r")


def encode_headers(headers: Mapping[str, str], version: str) -> bytes:
    """One line for each header, whatever it holds.

    STOMP has no escape for NUL, at which most clients end a frame, so it becomes U+FFFD.
    1.0 has no escapes at all: there, only what would break a line is written as in 1.2.
    """
    lines: list[str] = []
    for name, value in headers.items():
        if name not in _PLAIN_NAMES:
            name = name.replace(":", "\\c") if version == "1.0" else _escape(name)
            name = name.replace("\n", "\\n")
        if not value.isalnum():
            value = (value if version == "1.0" else _escape(value)).replace("\n", "\\n")
        lines += (name, ":", value, "\n")
    text = "".join(lines).replace("\0", "\ufffd")
    return (text if version == "1.1" else text.replace("\r", "\\r")).encode("utf-8", "replace")


def _escape(text: str) -> str:
    return text.replace("\\", "\\\\").replace(":", "\\c")


def encode_receipt(receipt: str, version: str) -> bytes:
    if receipt.replace("-", "").isalnum():  # as counters and UUIDs are
        return f"RECEIPT\nreceipt-id:{receipt}\n\n\0\n".encode()
    return encode("RECEIPT", {"receipt-id": receipt}, version)


def encode(command: str, headers: Mapping[str, str], version: str, body: bytes = b"") -> bytes:
    return b"%b\n%b\n%b%b" % (
        command.encode(),
        encode_headers(headers, version),
        body,
        END_OF_FRAME,
    )
