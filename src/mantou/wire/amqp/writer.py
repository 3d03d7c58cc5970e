"""Encode AMQP's values."""

from collections.abc import Callable, Iterable, Sequence
from struct import Struct
from typing import Any, Final
from uuid import UUID

from mantou.core.model.content import Byte, Char, Float, Long, Short
from mantou.wire.amqp.types import (
    DecimalBits,
    Described,
    Encoded,
    Map,
    Symbol,
    Timestamp,
    UByte,
    UInt,
    ULong,
    UShort,
)

_pack_sized: Final = Struct(">BI").pack
_pack_compound: Final = Struct(">BII").pack
_DECIMALS: Final = {4: b"\x74", 8: b"\x84", 16: b"\x94"}


def encode(value: object) -> bytes:
    """Its type is told by its class."""
    return _ENCODERS[type(value)](value)


def described(code: int, value: object) -> Encoded:
    return Encoded(b"\0\x53%c%b" % (code, encode(value)))


def composite(code: int, *fields: object) -> Encoded:
    count = len(fields)
    while count and fields[count - 1] is None:
        count -= 1
    return described(code, list(fields[:count]))


def symbols(names: Sequence[str]) -> Encoded | None:
    """An array, or null for none."""
    if not names:
        return None
    encoded = [name.encode() for name in names]
    data = b"".join(len(name).to_bytes(4) + name for name in encoded)
    return Encoded(_compound(0xE0, len(names), b"\xb3" + data))


def by_symbol(values: dict[str, Any]) -> Map:
    return Map([(Symbol(name), value) for name, value in values.items()])


def _fixed(code: int, layout: str) -> Callable[[Any], bytes]:
    pack = Struct(f">B{layout}").pack
    return lambda value: pack(code, value)


def _variable(code: int, data: bytes) -> bytes:
    size = len(data)
    return (bytes((code, size)) if size < 256 else _pack_sized(code | 0x10, size)) + data


def _compound(code: int, count: int, data: bytes) -> bytes:
    size = len(data)
    if size < 255:
        return bytes((code, size + 1, count)) + data
    return _pack_compound(code | 0x10, size + 4, count) + data


def _list(values: list[object]) -> bytes:
    return _compound(0xC0, len(values), b"".join(map(encode, values))) if values else b"\x45"


def _map(pairs: Iterable[tuple[object, object]]) -> bytes:
    items = [encode(item) for pair in pairs for item in pair]
    return _compound(0xC1, len(items), b"".join(items))


_int: Final = _fixed(0x71, "i")
_long: Final = _fixed(0x81, "q")
_ENCODERS: Final[dict[type, Callable[[Any], bytes]]] = {
    type(None): lambda value: b"\x40",
    bool: lambda value: b"\x41" if value else b"\x42",
    int: lambda value: _int(value) if -(2**31) <= value < 2**31 else _long(value),
    Byte: _fixed(0x51, "b"),
    Short: _fixed(0x61, "h"),
    Long: _long,
    UByte: _fixed(0x50, "B"),
    UShort: _fixed(0x60, "H"),
    UInt: _fixed(0x70, "I"),
    ULong: _fixed(0x80, "Q"),
    Timestamp: _fixed(0x83, "q"),
    Float: _fixed(0x72, "f"),
    float: _fixed(0x82, "d"),
    DecimalBits: lambda value: _DECIMALS[len(value)] + value,
    Char: lambda value: _pack_sized(0x73, ord(value)),
    UUID: lambda value: b"\x98" + value.bytes,
    bytes: lambda value: _variable(0xA0, value),
    # Java's text may hold half a surrogate pair, which UTF-8 cannot.
    str: lambda value: _variable(0xA1, value.encode(errors="replace")),
    Symbol: lambda value: _variable(0xA3, value.encode("ascii", "replace")),
    list: _list,
    dict: lambda value: _map(value.items()),
    Map: lambda value: _map(value.pairs),
    Described: lambda value: b"\0" + encode(value.descriptor) + encode(value.value),
    Encoded: lambda value: value,
}
