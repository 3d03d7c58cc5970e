"""Read AMQP's values from a stretch of bytes.

No size or count is believed until its bytes are there. All that is wrong raises AmqpError.
"""

from struct import Struct
from typing import Any, Final
from uuid import UUID

from mantou.core.model.content import Byte, Char, Float, Long, Short
from mantou.wire.amqp.conditions import DECODE_ERROR, AmqpError, undecodable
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
    code_of,
)
from mantou.wire.openwire.primitives import MAX_VALUES

MAX_DEPTH: Final = 100
ABSENT: Final = -1  # a number or a descriptor's code that is null
NULL: Final = 0x40
_MAX_EMPTY_ELEMENTS: Final = 16_384  # of arrays, such as nulls, which take no bytes

# By format code.
_NUMBERS: Final[dict[int, tuple[Struct, Any]]] = {
    code: (Struct(f">{layout}"), kind)
    for code, layout, kind in (
        (0x50, "B", UByte),
        (0x51, "b", Byte),
        (0x52, "B", UInt),
        (0x53, "B", ULong),
        (0x54, "b", int),
        (0x55, "b", Long),
        (0x56, "B", bool),
        (0x60, "H", UShort),
        (0x61, "h", Short),
        (0x70, "I", UInt),
        (0x71, "i", int),
        (0x72, "f", Float),
        (0x80, "Q", ULong),
        (0x81, "q", Long),
        (0x82, "d", float),
        (0x83, "q", Timestamp),
    )
}
_CONSTANTS: Final[tuple[object, ...]] = (None, True, False, UInt(0), ULong(0))


class Reader:
    """`composite` gives another, whose typed methods read that one's fields in their order."""

    __slots__ = ("_empties", "_left", "at", "code", "data", "end", "max_depth", "values_left")

    def __init__(self, data: bytes, at: int, end: int, max_depth: int = MAX_DEPTH) -> None:
        self.data = data
        self.at = at
        self.end = end
        self.max_depth = max_depth
        self.code = ABSENT  # of the composite
        self._left = 1  # of its fields
        self.values_left = 2 * MAX_VALUES  # The broker may add to what it has let in.
        self._empties = 0

    def value(self) -> object:
        return self._value(self._unsigned(1), self.max_depth)

    def descriptor(self) -> int:
        """Read how a described value begins, and return its code."""
        self._count(1)
        if self._unsigned(1) != 0:
            raise undecodable("A value has no descriptor, and needs one.")
        code = self._unsigned(1)
        return self._unsigned(1) if code == 0x53 else code_of(self._value(code, 0))

    def peek(self) -> int:
        """The next value's format code."""
        code = self._unsigned(1)
        self.at -= 1
        return code

    def skip(self) -> int:
        """Pass a value unchecked, and return where its own bytes began."""
        code = self._unsigned(1)
        if code == 0:
            self.at -= 1
            start = self.at
            self.value()
            return start
        width = code >> 4
        if width < 4:
            raise _unknown(code)
        if width >= 0xA:
            return self._take(self._unsigned(4 if width & 1 else 1))
        return self._take(0 if width == 4 else 1 << (width - 5))

    def items(self) -> list[Encoded]:
        """A list's or a map's, still encoded."""
        code, items = self._unsigned(1), []
        for _ in range(self._open(code)[0] if code >= 0xC0 else 0):
            start = self.at
            self.skip()
            items.append(Encoded(self.data[start : self.at]))
        return items

    def fields(self, code: int) -> "Reader":
        """For the list that follows a descriptor."""
        constructor = self._unsigned(1)
        if constructor == 0xC0 or constructor == 0xD0:
            count, end = self._open(constructor)
        elif constructor == 0x45 or constructor == NULL:
            count, end = 0, self.at
        else:
            raise _wrong_type(constructor, "list")
        fields = Reader(self.data, self.at, end, self.max_depth)
        fields.code, fields._left = code, count
        self.at = end
        return fields

    def composite(self) -> "Reader | None":
        if self._next_field() == NULL:
            return None
        self.at -= 1
        return self.fields(self.descriptor())

    def uint(self, default: int = ABSENT) -> int:
        """Of any unsigned type."""
        code = self._next_field()
        if code == 0x52 or code == 0x50 or code == 0x53:
            return self._unsigned(1)
        if code == NULL:
            return default
        if code == 0x43 or code == 0x44:
            return 0
        if code == 0x70:
            return self._unsigned(4)
        if code == 0x60 or code == 0x80:
            return self._unsigned(2 if code == 0x60 else 8)
        raise _wrong_type(code, "unsigned number")

    def required_uint(self, name: str) -> int:
        if (number := self.uint()) == ABSENT:
            raise undecodable(f"A frame lacks its {name}.")
        return number

    def boolean(self) -> bool:
        code = self._next_field()
        if code == 0x56:
            return self._unsigned(1) != 0
        if not NULL <= code <= 0x42:
            raise _wrong_type(code, "boolean")
        return code == 0x41

    def binary(self) -> bytes | None:
        value = self.field()
        if value is None or isinstance(value, bytes):
            return value
        raise undecodable("A field that must be binary is not.")

    def text(self) -> str | None:
        """A string or a symbol."""
        value = self.field()
        if value is None or isinstance(value, str):
            return value
        raise undecodable("A field that must be a string or a symbol is not.")

    def symbols(self) -> list[str]:
        value = self.field()
        values: list[object] = value if isinstance(value, list) else [value]
        return [each for each in values if isinstance(each, str)]

    def named(self) -> dict[str, object]:
        """A map whose keys are symbols."""
        value = self.field()
        if value is not None and not isinstance(value, Map):
            raise undecodable("A field that must be a map is not.")
        pairs = [] if value is None else value.pairs
        return {str(key): each for key, each in pairs if isinstance(key, str)}

    def field(self) -> object:
        return self._value(self._next_field(), self.max_depth)

    def encoded(self) -> Encoded:
        start = self.at
        self.field()
        return Encoded(self.data[start : self.at] or b"\x40")

    def ignore(self, count: int = 1) -> None:
        for _ in range(count):
            if self._next_field() != NULL:
                self.at -= 1
                self.skip()

    def _next_field(self) -> int:
        """Its format code. Those that are left out at the end are null."""
        if not self._left:
            return NULL
        self._left -= 1
        return self._unsigned(1)

    def _value(self, code: int, depth: int) -> object:
        if NULL <= code <= 0x44:
            return _CONSTANTS[code - NULL]
        if 0xA0 <= code < 0xC0:
            return self._variable(code)
        if code >= 0xC0 or code == 0x45 or code == 0:
            if depth <= 0:
                raise AmqpError(
                    DECODE_ERROR,
                    f"Values are nested more than {self.max_depth} deep. Flatten them, or raise "
                    "max_property_depth.",
                )
            if code == 0:
                self._count(1)
                descriptor = self._value(self._unsigned(1), depth - 1)
                return Described(descriptor, self._value(self._unsigned(1), depth - 1))
            return [] if code == 0x45 else self._compound(code, depth - 1)
        if (number := _NUMBERS.get(code)) is not None:
            layout, kind = number
            return kind(layout.unpack_from(self.data, self._take(1 << ((code >> 4) - 5)))[0])
        if code == 0x73:
            point = self._unsigned(4)
            if point > 0x10FFFF:
                raise undecodable("A char lies beyond Unicode.")
            return Char(chr(point))
        if code not in (0x74, 0x84, 0x94, 0x98):
            raise _unknown(code)
        start = self._take(1 << ((code >> 4) - 5))
        data = self.data[start : self.at]
        return UUID(bytes=data) if code == 0x98 else DecimalBits(data)

    def _variable(self, code: int) -> object:
        kind = code & 0xF
        if kind == 2 or kind > 3:
            raise _unknown(code)
        start = self._take(self._unsigned(1 if code < 0xB0 else 4))
        data = self.data[start : self.at]
        if kind == 0:
            return data
        try:
            text = data.decode()
        except UnicodeDecodeError:
            raise AmqpError(DECODE_ERROR, "A string is not UTF-8. Send it as binary.") from None
        if kind == 1:
            return text
        return Symbol(text)

    def _compound(self, code: int, depth: int) -> object:
        is_map = code == 0xC1 or code == 0xD1
        if code & 0xF and not is_map:
            raise _unknown(code)
        count, end = self._open(code)
        self._count(count)
        outer_end, self.end = self.end, end
        result: object
        if code >= 0xE0:
            result = self._elements(count, depth)
        elif not is_map:
            result = [self._value(self._unsigned(1), depth) for _ in range(count)]
        elif count & 1:
            raise undecodable("A map has a key without a value.")
        else:
            pairs: list[tuple[object, object]] = []
            for _ in range(count >> 1):
                key = self._value(self._unsigned(1), depth)
                pairs.append((key, self._value(self._unsigned(1), depth)))
            result = Map(pairs)
        if self.at != end:
            raise undecodable("A list, map or array is not of the size that it claims.")
        self.end = outer_end
        return result

    def _elements(self, count: int, depth: int) -> list[object]:
        """An array's, which share one constructor. Its descriptors are dropped."""
        if not count and self.at == self.end:
            return []
        while (code := self._unsigned(1)) == 0:
            self._count(1)
            self._value(self._unsigned(1), depth)
        self._empties += count if code < 0x50 else 0
        if self._empties > _MAX_EMPTY_ELEMENTS:
            raise AmqpError(
                DECODE_ERROR,
                f"Arrays hold more than {_MAX_EMPTY_ELEMENTS:,} values of no width. Send a list.",
            )
        return [self._value(code, depth) for _ in range(count)]

    def _open(self, code: int) -> tuple[int, int]:
        """Go into a list, map or array. Return its count, and where it ends."""
        width = 4 if code & 0x10 else 1
        start = self._take(self._unsigned(width))
        end, self.at = self.at, start
        if end - start < width:
            raise undecodable("A list, map or array has no count.")
        return self._unsigned(width), end

    def _count(self, values: int) -> None:
        self.values_left -= values
        if self.values_left < 0:
            raise AmqpError(
                DECODE_ERROR,
                f"There are more than {MAX_VALUES:,} values. Send bulk data as binary.",
            )

    def _unsigned(self, width: int) -> int:
        data, at = self.data, self._take(width)
        number = data[at]
        for index in range(at + 1, at + width):
            number = number << 8 | data[index]
        return number

    def _take(self, size: int) -> int:
        start = self.at
        if start + size > self.end:
            raise undecodable("A value claims more bytes than there are.")
        self.at = start + size
        return start


def _unknown(code: int) -> AmqpError:
    return undecodable(f"No type has the format code {code:#04x}.")


def _wrong_type(code: int, wanted: str) -> AmqpError:
    return undecodable(f"A field has the format code {code:#04x}, and must be of type {wanted}.")
