"""Cut a stream into protocol headers and frames, and write frames.

The few that go with every message are written from a template.
"""

from struct import Struct
from typing import Final

from mantou.wire.amqp.conditions import FRAMING_ERROR, AmqpError
from mantou.wire.amqp.reader import Reader

AMQP_HEADER: Final = b"AMQP\0\1\0\0"
SASL_HEADER: Final = b"AMQP\3\1\0\0"
MIN_FRAME_BYTES: Final = 512  # which every peer must take
HEARTBEAT: Final = b"\0\0\0\x08\2\0\0\0"
MASK: Final = 0xFFFF_FFFF  # Counts and IDs wrap around.
AMQP_FRAME: Final = 0
SASL_FRAME: Final = 1
TRANSFER_HEAD_BYTES: Final = 33
_HEAD_BYTES: Final = 8

_pack_head: Final = Struct(">IBBH").pack
# Handle, delivery ID, the same as a tag, format 0, settled, more.
_pack_transfer: Final = Struct(">I2sH7sIsI2sI3s").pack
_TRANSFER_START: Final = b"\0\x53\x14\xc0\x14\x06\x70"
_TRANSFER_ENDS: Final = (b"\x43\x42\x42", b"\x43\x42\x41", b"\x43\x41\x42", b"\x43\x41\x41")
# As the receiver: first, no last, settled, accepted.
_pack_accepted: Final = Struct(">6sH8sI6s").pack
_ACCEPTED_HEAD: Final = b"\0\0\0\x1a\2\0"
_ACCEPTED_START: Final = b"\0\x53\x15\xc0\x0d\x05\x41\x70"


class Decoder:
    def __init__(self, max_frame_bytes: int, setting: str) -> None:
        self.max_frame_bytes = max_frame_bytes
        self.setting = setting  # which raises that
        # Of the latest frame.
        self.channel = 0
        self.type = AMQP_FRAME
        self._data = b""
        self._at = 0
        self._later = bytearray()

    @property
    def pending_bytes(self) -> int:
        return len(self._data) - self._at + len(self._later)

    def feed(self, data: bytes) -> None:
        if self.pending_bytes:
            self._later += data
        else:
            self._data, self._at = data, 0

    def clear(self) -> None:
        self._data, self._at, self._later = b"", 0, bytearray()

    def next_header(self) -> bytes | None:
        if not self._has(_HEAD_BYTES):
            return None
        self._at += _HEAD_BYTES
        return self._data[self._at - _HEAD_BYTES : self._at]

    def next_frame(self) -> Reader | None:
        """The body of the next that has one. Raises AmqpError."""
        while self._has(_HEAD_BYTES):
            data, at = self._data, self._at
            size = data[at] << 24 | data[at + 1] << 16 | data[at + 2] << 8 | data[at + 3]
            offset = 4 * data[at + 4]
            if size > self.max_frame_bytes:
                raise AmqpError(
                    FRAMING_ERROR,
                    f"A frame claims {size:,} bytes, and the limit is {self.max_frame_bytes:,} "
                    f"({self.setting}). Send a large message in several frames.",
                )
            if not _HEAD_BYTES <= offset <= size:
                raise AmqpError(
                    FRAMING_ERROR, f"A frame of {size:,} bytes has its body at {offset:,}."
                )
            if not self._has(size):
                return None
            data, at = self._data, self._at
            self._at = at + size
            if offset < size:
                self.type, self.channel = data[at + 5], data[at + 6] << 8 | data[at + 7]
                return Reader(data, at + offset, at + size)
        return None

    def _has(self, size: int) -> bool:
        if len(self._data) - self._at >= size:
            return True
        if self.pending_bytes >= size:
            self._data = self._data[self._at :] + bytes(self._later)
            self._at, self._later = 0, bytearray()
            return True
        self._data, self._at = self._data[self._at :], 0  # An idle peer keeps no read in memory.
        return False


def frame(channel: int, body: bytes, kind: int = AMQP_FRAME) -> bytes:
    head: bytes = _pack_head(_HEAD_BYTES + len(body), 2, kind, channel)
    return head + body


def transfer_head(
    channel: int, handle: int, delivery_id: int, size: int, is_settled: bool, has_more: bool
) -> bytes:
    """What comes before `size` bytes of a message, in its first frame or any other."""
    head: bytes = _pack_transfer(
        TRANSFER_HEAD_BYTES + size,
        b"\2\0",
        channel,
        _TRANSFER_START,
        handle,
        b"\x70",
        delivery_id,
        b"\xa0\4",
        delivery_id,
        _TRANSFER_ENDS[(2 if is_settled else 0) + (1 if has_more else 0)],
    )
    return head


def accepted(channel: int, delivery_id: int) -> bytes:
    data: bytes = _pack_accepted(
        _ACCEPTED_HEAD, channel, _ACCEPTED_START, delivery_id, b"\x40\x41\0\x53\x24\x45"
    )
    return data


def ahead_by(count: int, other: int) -> int:
    """How far one of two numbers that wrap around is ahead. Negative if it is behind."""
    difference = (count - other) & MASK
    return difference - MASK - 1 if difference > MASK >> 1 else difference
