"""Turn OpenWire commands into frames and back. There are no sockets here.

Only the loose encoding is spoken, without the marshalling cache and stack traces, which
`negotiation` turns off. So a frame means the same whatever came before it.
"""

from collections.abc import Iterator
from struct import error as StructError

from mantou.core.model.address import Address
from mantou.core.model.errors import MalformedMessage, ProtocolError
from mantou.wire.openwire.commands import Command, WireFormatInfo
from mantou.wire.openwire.fields import Structure
from mantou.wire.openwire.layouts import Reading, read_object, write_object
from mantou.wire.openwire.primitives import INT32


def encode(command: Command | WireFormatInfo, version: int) -> bytes:
    """Return a whole frame. Raises MalformedMessage if a value does not fit its field."""
    out = bytearray(INT32.size)
    write_object(out, command, version)
    INT32.pack_into(out, 0, len(out) - INT32.size)
    return bytes(out)


def encode_object(value: Structure | Address, version: int) -> bytes:
    """Return the type byte and the fields. Nested in another object, a 1 byte comes first."""
    out = bytearray()
    write_object(out, value, version)
    return bytes(out)


def decode(frame: bytes, version: int) -> Command | WireFormatInfo:
    """Read a frame that has lost its size prefix. Raises ProtocolError, and nothing else."""
    command = decode_object(frame, version)
    if not isinstance(command, (Command, WireFormatInfo)):
        raise ProtocolError(f"A frame holds a {type(command).__name__}, which is not a command.")
    return command


def decode_object(data: bytes, version: int) -> Structure | Address:
    """The reverse of `encode_object`. Raises ProtocolError, and nothing else."""
    try:
        value, end = read_object(data, 0, Reading(version))
    except (IndexError, StructError):
        raise ProtocolError("An OpenWire frame ends in the middle of a field.") from None
    except UnicodeDecodeError:
        raise ProtocolError("An OpenWire frame holds text that is not UTF-8.") from None
    except MalformedMessage as error:
        raise ProtocolError(str(error)) from None
    if end != len(data):
        raise ProtocolError(
            f"An OpenWire {type(value).__name__} is followed by {len(data) - end:,} stray bytes."
        )
    return value


class FrameSplitter:
    """Cut a byte stream into frames. One over the limit is refused before it is buffered."""

    __slots__ = ("_buffer", "max_frame_bytes")

    def __init__(self, max_frame_bytes: int) -> None:
        self.max_frame_bytes = max_frame_bytes
        self._buffer = bytearray()

    @property
    def pending_bytes(self) -> int:
        return len(self._buffer)

    def feed(self, data: bytes) -> Iterator[bytes]:
        """Return the frames now complete, without their size prefixes.

        They are cut one by one. So the limit may change between two of them, and a caller that
        stops early gets the rest from the next call.
        """
        self._buffer += data
        return self._frames()

    def _frames(self) -> Iterator[bytes]:
        buffer = self._buffer
        while len(buffer) >= INT32.size:
            (size,) = INT32.unpack_from(buffer)
            if not 0 < size <= self.max_frame_bytes:
                raise ProtocolError(
                    f"A frame claims {size:,} bytes, and the limit is {self.max_frame_bytes:,}. "
                    "Either it is too large, or the peer does not speak OpenWire on this port."
                )
            end = INT32.size + size
            if len(buffer) < end:
                return
            frame = bytes(memoryview(buffer)[INT32.size : end])
            del buffer[:end]
            yield frame
