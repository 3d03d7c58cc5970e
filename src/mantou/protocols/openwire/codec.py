"""Turn OpenWire commands into frames and back. There are no sockets here.

Only the loose encoding is spoken, without the marshalling cache and stack traces, which
`negotiation` turns off. So a frame means the same whatever came before it.
"""

from collections.abc import Callable, Iterator
from dataclasses import fields
from functools import cache
from struct import Struct
from struct import error as StructError
from typing import Any, NamedTuple

from mantou.core.address import Address, Kind
from mantou.core.errors import MalformedMessage, ProtocolError
from mantou.protocols.openwire import commands, ids
from mantou.protocols.openwire.commands import Command, WireFormatInfo
from mantou.protocols.openwire.fields import Form, Layout, Structure, Throwable
from mantou.protocols.openwire.primitives import (
    INT8,
    INT32,
    INT64,
    UINT16,
    decode_map,
    decode_utf,
    encode_map,
    encode_short_utf,
)

MAX_NESTING = 16
MAX_ARRAY_LENGTH = 32_767
MAX_ARRAY_ELEMENTS_PER_FRAME = 65_536

_ADDRESS_TYPE_OFFSET = 99
_ADDRESS_KINDS = {kind + _ADDRESS_TYPE_OFFSET: kind for kind in Kind}
_CLASSES: dict[int, type[Structure]] = {
    cls.TYPE: cls
    for module in (ids, commands)
    for cls in vars(module).values()
    if isinstance(cls, type) and issubclass(cls, Structure) and "TYPE" in vars(cls)
}


def encode(command: Command | WireFormatInfo, version: int) -> bytes:
    """Return a whole frame. Raises MalformedMessage if a value does not fit its field."""
    out = bytearray(INT32.size)
    _write_object(out, command, version)
    INT32.pack_into(out, 0, len(out) - INT32.size)
    return bytes(out)


def encode_object(value: Structure | Address, version: int) -> bytes:
    """Return the type byte and the fields. Nested in another object, a 1 byte comes first."""
    out = bytearray()
    _write_object(out, value, version)
    return bytes(out)


def decode(frame: bytes, version: int) -> Command | WireFormatInfo:
    """Read a frame that has lost its size prefix. Raises ProtocolError, and nothing else."""
    command = decode_object(frame, version)
    if not isinstance(command, Command | WireFormatInfo):
        raise ProtocolError(f"A frame holds a {type(command).__name__}, which is not a command.")
    return command


def decode_object(data: bytes, version: int) -> Structure | Address:
    """The reverse of `encode_object`. Raises ProtocolError, and nothing else."""
    reader = _Reader(data, version)
    try:
        value = reader.object()
    except (IndexError, StructError):
        raise ProtocolError("An OpenWire frame ends in the middle of a field.") from None
    except UnicodeDecodeError:
        raise ProtocolError("An OpenWire frame holds text that is not UTF-8.") from None
    except MalformedMessage as error:
        raise ProtocolError(str(error)) from None
    if reader.position != len(data):
        raise ProtocolError(
            f"An OpenWire {type(value).__name__} is followed by "
            f"{len(data) - reader.position:,} stray bytes."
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


class _Reader:
    __slots__ = ("data", "depth", "elements", "position", "version")

    def __init__(self, data: bytes, version: int) -> None:
        self.data = data
        self.version = version
        self.position = 0
        self.depth = 0
        self.elements = 0

    def object(self) -> Structure | Address:
        code = self.data[self.position]
        self.position += 1
        if code in _ADDRESS_KINDS:
            return Address(_ADDRESS_KINDS[code], self.string() or "")
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise ProtocolError(f"An OpenWire frame nests more than {MAX_NESTING} deep.")
        plan = _plan(code, self.version)
        values = plan.defaults.copy()
        for index, read in plan.readers:
            values[index] = read(self)
        self.depth -= 1
        return plan.build(*values)

    def boolean(self) -> bool:
        position = self.position
        self.position = position + 1
        return self.data[position] != 0

    def string(self) -> str | None:
        data, position = self.data, self.position
        if not data[position]:
            self.position = position + 1
            return None
        start = position + 3
        self.position = end = start + (data[position + 1] << 8 | data[position + 2])
        if end > len(data):
            raise IndexError
        return decode_utf(data[start:end])

    def octets(self) -> bytes | None:
        if not self.boolean():
            return None
        self.position += INT32.size
        return self.take(INT32.unpack_from(self.data, self.position - INT32.size)[0])

    def take(self, length: int) -> bytes:
        start = self.position
        self.position = end = start + length
        if not start <= end <= len(self.data):
            raise IndexError
        return self.data[start:end]

    def throwable(self) -> Throwable | None:
        if not self.boolean():
            return None
        if self.depth > 1:
            # It would be forwarded, and older Java clients instantiate whatever class it names.
            raise ProtocolError("An OpenWire command that is nested in another holds an exception.")
        return Throwable(self.string() or "", self.string())


_Read = Callable[[_Reader], Any]
_Write = Callable[[bytearray, Any], None]
_NUMBERS = {Form.INT8: INT8, Form.INT32: INT32, Form.INT64: INT64}


class _Plan(NamedTuple):
    build: Callable[..., Structure]
    defaults: list[object]
    readers: list[tuple[int, _Read]]
    writers: list[tuple[str, _Write]]


@cache
def _plan(code: int, version: int) -> _Plan:
    """Work out, once, how one version lays out one class."""
    cls: Any = _CLASSES.get(code)
    if cls is None:
        raise ProtocolError(f"OpenWire type {code} is unknown.")
    declared = {field.name: field for field in fields(cls)}
    names = list(declared)
    plan = _Plan(cls, [field.default for field in declared.values()], [], [])
    for name in cls.WIRE_ORDER or names:
        layout, default = declared[name].metadata["layout"], declared[name].default
        if layout.since <= version <= layout.until:
            label = f"{cls.__name__}.{name}"
            plan.readers.append((names.index(name), _reader_for(layout, default, label)))
            plan.writers.append((name, _writer_for(layout, version, label)))
    return plan


def _reader_for(layout: Layout, default: object, label: str) -> _Read:
    match layout.form:
        case Form.BOOLEAN:
            return _Reader.boolean
        case Form.STRING | Form.BYTES:
            read: _Read = _Reader.string if layout.form is Form.STRING else _Reader.octets
            return read if default is None else lambda reader: read(reader) or default
        case Form.MAGIC:
            return lambda reader: reader.take(8)
        case Form.PROPERTIES:
            return lambda reader: decode_map(data) if (data := reader.octets()) else {}
        case Form.THROWABLE:
            return _Reader.throwable
        case Form.NESTED:
            return _nested_reader(layout.holds, label, nullable=default is None)
        case Form.ARRAY:
            return _array_reader(_nested_reader(layout.holds, label, nullable=False))
        case number:
            return _number_reader(_NUMBERS[number])


def _number_reader(layout: Struct) -> _Read:
    unpack, size = layout.unpack_from, layout.size

    def read(reader: _Reader) -> Any:
        position = reader.position
        reader.position = position + size
        return unpack(reader.data, position)[0]

    return read


def _nested_reader(holds: tuple[type, ...], label: str, *, nullable: bool) -> _Read:
    def read(reader: _Reader) -> Any:
        position = reader.position
        reader.position = position + 1
        if not reader.data[position]:
            if nullable:
                return None
            raise ProtocolError(f"OpenWire's {label} is missing.")
        value = reader.object()
        if not isinstance(value, holds):
            raise ProtocolError(f"OpenWire's {label} cannot be a {type(value).__name__}.")
        return value

    return read


def _array_reader(read_element: _Read) -> _Read:
    def read(reader: _Reader) -> Any:
        if not reader.boolean():
            return None
        (length,) = UINT16.unpack(reader.take(UINT16.size))
        reader.elements += length
        if length > MAX_ARRAY_LENGTH or reader.elements > MAX_ARRAY_ELEMENTS_PER_FRAME:
            raise ProtocolError("An OpenWire frame's arrays have too many elements.")
        return tuple(read_element(reader) for _ in range(length))

    return read


def _write_object(out: bytearray, value: Structure | Address, version: int) -> None:
    if isinstance(value, Address):
        out += bytes((value.kind + _ADDRESS_TYPE_OFFSET, 1))
        out += encode_short_utf(value.name, "A destination's name")
        return
    out.append(value.TYPE)
    for name, write in _plan(value.TYPE, version).writers:
        try:
            write(out, getattr(value, name))
        except StructError:
            raise MalformedMessage(
                f"{getattr(value, name)!r} does not fit in {type(value).__name__}.{name}."
            ) from None


def _writer_for(layout: Layout, version: int, label: str) -> _Write:
    def write_string(out: bytearray, value: str | None) -> None:
        out += b"\0" if value is None else b"\1" + encode_short_utf(value, label)

    def write_throwable(out: bytearray, value: Throwable | None) -> None:
        out.append(value is not None)
        for text in value or ():
            write_string(out, text)

    def write_nested(out: bytearray, value: Structure | Address | None) -> None:
        if value is None:
            out.append(0)
        else:
            out.append(1)
            _write_object(out, value, version)

    def write_array(out: bytearray, values: tuple[Structure, ...] | None) -> None:
        out.append(values is not None)
        if values is not None:
            if len(values) > MAX_ARRAY_LENGTH:
                raise MalformedMessage(f"{label} holds at most {MAX_ARRAY_LENGTH:,} elements.")
            out += UINT16.pack(len(values))
            for value in values:
                write_nested(out, value)

    if layout.form in _NUMBERS:
        pack = _NUMBERS[layout.form].pack
        return lambda out, value: out.extend(pack(value))
    writers: dict[Form, _Write] = {
        Form.BOOLEAN: bytearray.append,
        Form.MAGIC: bytearray.extend,
        Form.STRING: write_string,
        Form.BYTES: _write_octets,
        Form.PROPERTIES: lambda out, value: _write_octets(out, encode_map(value)),
        Form.THROWABLE: write_throwable,
        Form.NESTED: write_nested,
        Form.ARRAY: write_array,
    }
    return writers[layout.form]


def _write_octets(out: bytearray, value: bytes | None) -> None:
    if value is None:
        out.append(0)
    else:
        out.append(1)
        out += INT32.pack(len(value))
        out += value
