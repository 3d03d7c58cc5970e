"""Read and write one object's fields.

For each class and version, the table in `commands` and `ids` is compiled once into a reader and a
writer without loops, much as `dataclasses` makes an `__init__`. Walking the table for every frame
took most of a client's time. A field is one of two sorts: fixed in size, or a presence byte and
then a value. Neighbours of the first sort share one `Struct`.
"""

from collections.abc import Callable, Iterator
from dataclasses import fields
from functools import cache, lru_cache
from itertools import groupby
from struct import Struct
from struct import error as StructError
from typing import Any, NamedTuple

from mantou.core.model.address import Address, Kind
from mantou.core.model.errors import MalformedMessage, ProtocolError
from mantou.wire.openwire import commands, ids
from mantou.wire.openwire.fields import Form, Layout, Structure, Throwable
from mantou.wire.openwire.primitives import (
    INT32,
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
_FIXED = {Form.BOOLEAN: "?", Form.INT8: "b", Form.INT32: "i", Form.INT64: "q", Form.MAGIC: "8s"}
# These recur in frame after frame, so they are remembered. Each is a name and then so many bytes.
_RECURRING = {**dict.fromkeys(_ADDRESS_KINDS, 0), ids.ProducerId.TYPE: 16, ids.ConsumerId.TYPE: 16}
_MAX_REMEMBERED = 4_096
_MAX_REMEMBERED_BYTES = 300


class Reading:
    """How much of its limits a frame has used."""

    __slots__ = ("depth", "elements", "version")

    def __init__(self, version: int) -> None:
        self.version = version
        self.depth = 0
        self.elements = 0


# A reader returns its value and the next position. If the data ends too soon, it raises IndexError
# or StructError.
_Read = Callable[[bytes, int, Reading], tuple[Any, int]]
_Write = Callable[[bytearray, Any], None]


def read_object(data: bytes, at: int, reading: Reading) -> tuple[Structure | Address, int]:
    code = data[at]
    if code in _RECURRING and data[at + 1]:
        end = at + 4 + (data[at + 2] << 8 | data[at + 3]) + _RECURRING[code]
        if end - at <= _MAX_REMEMBERED_BYTES:
            return _recall(data[at:end], reading.version), end
    reading.depth += 1
    if reading.depth > MAX_NESTING:
        raise ProtocolError(f"An OpenWire frame nests more than {MAX_NESTING} deep.")
    result = _reader(code, reading.version)(data, at + 1, reading)
    reading.depth -= 1
    return result


def write_object(out: bytearray, value: Structure | Address, version: int) -> None:
    """Raises MalformedMessage if a value does not fit its field."""
    if isinstance(value, Address):
        out += bytes((value.kind + _ADDRESS_TYPE_OFFSET, 1))
        out += encode_short_utf(value.name, "A destination's name")
        return
    try:
        _writer(value.TYPE, version)(out, value)
    except StructError:
        raise _misfit(value, version) from None


@lru_cache(_MAX_REMEMBERED)
def _recall(data: bytes, version: int) -> Any:
    return _reader(data[0], version)(data, 1, Reading(version))[0]


class _Field(NamedTuple):
    name: str
    layout: Layout
    default: object
    label: str


def _runs(cls: Any, version: int) -> Iterator[tuple[Struct | None, list[_Field]]]:
    """A version's fields in the wire's order: fixed ones with their Struct, or others."""
    declared = {
        each.name: _Field(
            each.name, each.metadata["layout"], each.default, f"{cls.__name__}.{each.name}"
        )
        for each in fields(cls)
    }
    ordered = (declared[name] for name in cls.WIRE_ORDER or declared)
    present = (each for each in ordered if each.layout.since <= version <= each.layout.until)
    for fixed, group in groupby(present, lambda each: each.layout.form in _FIXED):
        run = list(group)
        yield (
            Struct(">" + "".join(_FIXED[each.layout.form] for each in run)) if fixed else None,
            run,
        )


def _define(header: str, lines: list[str], scope: dict[str, Any]) -> Any:
    """The text is made from our own table alone. A frame only ever picks among the results."""
    exec("\n    ".join([f"def function({header}):", *lines]), scope)
    return scope["function"]


@cache
def _reader(code: int, version: int) -> _Read:
    if code in _ADDRESS_KINDS:
        return _address_reader(_ADDRESS_KINDS[code])
    cls: Any = _CLASSES.get(code)
    if cls is None:
        raise ProtocolError(f"OpenWire type {code} is unknown.")
    # A field that this version lacks keeps the default that it has here.
    scope = {f"{each.name}_": each.default for each in fields(cls)}
    scope |= {"cls": cls, "ProtocolError": ProtocolError}
    lines = []
    for packing, run in _runs(cls, version):
        if packing is not None:
            scope[f"unpack_{run[0].name}"] = packing.unpack_from
            targets = "".join(f"{each.name}_, " for each in run)
            lines += [f"{targets}= unpack_{run[0].name}(data, at)", f"at += {packing.size}"]
            continue
        for name, layout, default, label in run:
            scope[f"read_{name}"] = _value_reader(layout, label)
            if layout.form is Form.NESTED and default is not None:
                absent = f"raise ProtocolError({_missing(label)!r})"
            else:
                empty = {} if layout.form is Form.PROPERTIES else default
                absent = f"{name}_ = {empty!r}; at += 1"
            lines += [
                f"if data[at]: {name}_, at = read_{name}(data, at + 1, reading)",
                f"else: {absent}",
            ]
    lines.append(f"return cls({', '.join(f'{each.name}_' for each in fields(cls))}), at")
    read: _Read = _define("data, at, reading", lines, scope)
    return read


@cache
def _writer(code: int, version: int) -> _Write:
    scope: dict[str, Any] = {}
    lines = [f"out.append({code})"]
    for packing, run in _runs(_CLASSES[code], version):
        if packing is not None:
            scope[f"pack_{run[0].name}"] = packing.pack
            lines.append(f"out += pack_{run[0].name}({', '.join(f'value.{f.name}' for f in run)})")
            continue
        for name, layout, _, label in run:
            scope[f"write_{name}"] = _value_writer(layout, version, label)
            lines += [
                f"if value.{name} is None: out.append(0)",
                f"else: out.append(1); write_{name}(out, value.{name})",
            ]
    write: _Write = _define("out, value", lines, scope)
    return write


def _missing(label: str) -> str:
    return f"OpenWire's {label} is missing."


def _misfit(value: Structure, version: int) -> MalformedMessage:
    for packing, run in _runs(type(value), version):
        for each in run if packing else ():
            number = getattr(value, each.name)
            try:
                Struct(">" + _FIXED[each.layout.form]).pack(number)
            except StructError:
                return MalformedMessage(f"{number!r} does not fit in {each.label}.")
    return MalformedMessage(f"A field of {type(value).__name__} is too long for OpenWire.")


def _value_reader(layout: Layout, label: str) -> _Read:
    """For what follows a presence byte that is set."""

    def read_nested(data: bytes, at: int, reading: Reading) -> tuple[Any, int]:
        result = read_object(data, at, reading)
        if not isinstance(result[0], layout.holds):
            raise ProtocolError(f"OpenWire's {label} cannot be a {type(result[0]).__name__}.")
        return result

    def read_array(data: bytes, at: int, reading: Reading) -> tuple[Any, int]:
        (length,) = UINT16.unpack_from(data, at)
        at += UINT16.size
        reading.elements += length
        if length > MAX_ARRAY_LENGTH or reading.elements > MAX_ARRAY_ELEMENTS_PER_FRAME:
            raise ProtocolError("An OpenWire frame's arrays have too many elements.")
        elements = []
        for _ in range(length):
            if not data[at]:
                raise ProtocolError(_missing(label))
            element, at = read_nested(data, at + 1, reading)
            elements.append(element)
        return tuple(elements), at

    readers: dict[Form, _Read] = {
        Form.STRING: _read_string,
        Form.BYTES: _read_octets,
        Form.PROPERTIES: _read_properties,
        Form.THROWABLE: _read_throwable,
        Form.NESTED: read_nested,
        Form.ARRAY: read_array,
    }
    return readers[layout.form]


def _read_string(data: bytes, at: int, reading: Reading) -> tuple[str, int]:
    end = at + 2 + (data[at] << 8 | data[at + 1])
    if end > len(data):
        raise IndexError
    return decode_utf(data[at + 2 : end]), end


def _read_string_or_null(data: bytes, at: int, reading: Reading) -> tuple[str | None, int]:
    return _read_string(data, at + 1, reading) if data[at] else (None, at + 1)


def _read_octets(data: bytes, at: int, reading: Reading) -> tuple[bytes, int]:
    start = at + INT32.size
    end = start + INT32.unpack_from(data, at)[0]
    if not start <= end <= len(data):
        raise IndexError
    return data[start:end], end


def _read_properties(data: bytes, at: int, reading: Reading) -> tuple[Any, int]:
    encoded, at = _read_octets(data, at, reading)
    return decode_map(encoded) if encoded else {}, at


def _read_throwable(data: bytes, at: int, reading: Reading) -> tuple[Throwable, int]:
    if reading.depth > 1:
        # It would be forwarded, and older Java clients instantiate whatever class it names.
        raise ProtocolError("An OpenWire command that is nested in another holds an exception.")
    class_name, at = _read_string_or_null(data, at, reading)
    message, at = _read_string_or_null(data, at, reading)
    return Throwable(class_name or "", message), at


def _address_reader(kind: Kind) -> _Read:
    def read(data: bytes, at: int, reading: Reading) -> tuple[Address, int]:
        name, at = _read_string_or_null(data, at, reading)
        return Address(kind, name or ""), at

    return read


def _value_writer(layout: Layout, version: int, label: str) -> _Write:
    """For what follows a presence byte that is set."""
    # The last value and its bytes, as one tuple, so that threads cannot see half of a change.
    last: tuple[object, bytes] = None, b""

    def write_string(out: bytearray, value: str) -> None:
        out += encode_short_utf(value, label)

    def write_throwable(out: bytearray, value: Throwable) -> None:
        for text in value:
            out += b"\0" if text is None else b"\1" + encode_short_utf(text, label)

    def write_nested(out: bytearray, value: Structure | Address) -> None:
        write_object(out, value, version)

    def write_recurring(out: bytearray, value: Structure | Address) -> None:
        nonlocal last
        remembered, data = last
        if value is remembered:
            out += data
        else:
            start = len(out)
            write_object(out, value, version)
            last = value, bytes(out[start:])

    def write_array(out: bytearray, values: tuple[Structure, ...]) -> None:
        if len(values) > MAX_ARRAY_LENGTH:
            raise MalformedMessage(f"{label} holds at most {MAX_ARRAY_LENGTH:,} elements.")
        out += UINT16.pack(len(values))
        for value in values:
            out.append(1)
            write_object(out, value, version)

    recurs = layout.holds in ((Address,), (ids.ProducerId,), (ids.ConsumerId,))
    writers: dict[Form, _Write] = {
        Form.STRING: write_string,
        Form.BYTES: _write_octets,
        Form.PROPERTIES: lambda out, value: _write_octets(out, encode_map(value)),
        Form.THROWABLE: write_throwable,
        Form.NESTED: write_recurring if recurs else write_nested,
        Form.ARRAY: write_array,
    }
    return writers[layout.form]


def _write_octets(out: bytearray, value: bytes) -> None:
    out += INT32.pack(len(value))
    out += value
