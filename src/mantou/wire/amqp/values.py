"""AMQP's values and IDs as the core's, which are JMS's, and IDs the other way too."""

import re
from contextlib import suppress
from decimal import Decimal
from typing import Final
from uuid import UUID

from mantou.core.model.content import MAX_LONG, Byte, Char, Long, Short, Value
from mantou.wire.amqp.types import (
    DecimalBits,
    Described,
    Map,
    Symbol,
    Timestamp,
    UByte,
    UInt,
    ULong,
    UShort,
)
from mantou.wire.openwire.mapping import SURELY_SHORT
from mantou.wire.stomp.maps import as_text

# By size: the bits of the exponent, its bias, and the digits.
_DECIMALS: Final = {4: (8, 101, 7), 8: (10, 398, 16), 16: (14, 6176, 34)}
_TYPED_ID: Final = re.compile("ID:AMQP_(UUID|ULONG|BINARY|STRING|NO_PREFIX):(.*)", re.DOTALL)


def to_value(value: object) -> Value:
    """As in ActiveMQ, an unsigned number takes the signed type of its width if it fits."""
    match value:
        case Symbol() | UUID():
            return str(value)
        case Char() if ord(value) > 0xFFFF:
            return str(value)
        case UByte():
            return Byte(value) if value < 2**7 else Short(value)
        case UShort():
            return Short(value) if value < 2**15 else int(value)
        case UInt():
            return int(value) if value < 2**31 else Long(value)
        case ULong() | Timestamp():
            return Long(value) if value <= MAX_LONG else str(value)
        case DecimalBits():
            return _decimal_text(value)
        case Described():
            return to_value(value.value)
        case Map():
            return to_dict(value.pairs)
        case list():
            return [to_value(each) for each in value]
    assert value is None or isinstance(value, int | float | str | bytes)
    return value


def to_dict(pairs: list[tuple[object, object]], prefix: str = "") -> dict[str, Value]:
    """A key becomes text. One that is taken or too long is told apart by its place."""
    values: dict[str, Value] = {}
    spare = len(pairs)
    for place, (key, value) in enumerate(pairs):
        name = prefix + _key_text(key)
        if len(name) > SURELY_SHORT or name in values or isinstance(key, list | Map):
            name = f"{name[: SURELY_SHORT - 20]}#{place}"
            while name in values:
                name = f"{name.rpartition('#')[0]}#{(spare := spare + 1)}"
        values[name] = to_value(value)
    return values


def id_text(value: object, *, is_message_id: bool) -> str | None:
    """The JMS mapping's spelling, from which `id_value` gets the same ID back."""
    match value:
        case None:
            return None
        case UUID():
            return f"ID:AMQP_UUID:{value}"
        case bytes():
            return f"ID:AMQP_BINARY:{value.hex().upper()}"
        case int() if value >= 0:
            return f"ID:AMQP_ULONG:{value:d}"
    text = str(as_text(to_value(value)))
    if _TYPED_ID.match(text):
        return f"ID:AMQP_STRING:{text}"
    return f"ID:AMQP_NO_PREFIX:{text}" if is_message_id and not text.startswith("ID:") else text


def id_value(text: str | None) -> object:
    if text is None or (found := _TYPED_ID.match(text)) is None:
        return text
    kind, rest = found.groups()
    with suppress(ValueError):
        if kind == "UUID":
            return UUID(rest)
        if kind == "BINARY":
            return bytes.fromhex(rest)
        if kind != "ULONG":
            return rest
        if 0 <= (number := int(rest)) < 2**64:
            return ULong(number)
    return text


def _key_text(key: object) -> str:
    """Nothing for a list or a map, whose quotes would double at each level."""
    if isinstance(key, Described):
        return _key_text(key.value)
    return "" if isinstance(key, list | Map) else as_text(to_value(key))


def _decimal_text(data: bytes) -> str:
    """AMQP's decimals have a binary significand."""
    exponent_bits, bias, digits = _DECIMALS[len(data)]
    bits, width = int.from_bytes(data), 8 * len(data) - 1
    sign, kind = "-" * (bits >> width), bits >> (width - 5) & 0x1F
    if kind >= 0x1E:
        return "NaN" if kind == 0x1F else f"{sign}Infinity"
    is_large = kind >= 0x18
    width -= exponent_bits + 2 * is_large
    exponent = (bits >> width) % 2**exponent_bits
    significand = bits % 2**width | (4 << width if is_large else 0)
    return str(Decimal(f"{sign}{significand if significand < 10**digits else 0}E{exponent - bias}"))
