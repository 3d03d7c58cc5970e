"""Java's modified UTF-8, and the typed maps and lists that hold properties and bodies.

No length that the bytes claim is believed until the bytes are there.
"""

import re
from collections.abc import Iterable, Mapping
from struct import Struct
from struct import error as StructError

from mantou.core.model.content import Byte, Char, Float, Long, Short, Value
from mantou.core.model.errors import MalformedMessage

INT8 = Struct(">b")
INT16 = Struct(">h")
UINT16 = Struct(">H")
INT32 = Struct(">i")
INT64 = Struct(">q")
FLOAT32 = Struct(">f")
FLOAT64 = Struct(">d")

MAX_SHORT_STRING_BYTES = 0xFFFF
# A null takes one byte on the wire and eight in a list, so a size limit alone is not enough.
MAX_VALUES = 1_000_000
DEFAULT_MAX_DEPTH = 32

_NULL, _BOOLEAN, _BYTE, _CHAR, _SHORT, _INT, _LONG = range(7)
_DOUBLE, _FLOAT, _STRING, _BYTES, _MAP, _LIST, _BIG_STRING = range(7, 14)
# Java switches to the long form at this many characters.
_BIG_STRING_LENGTH = 8191

_NUMBERS: dict[int, tuple[Struct, type[int] | type[float]]] = {
    _BYTE: (INT8, Byte),
    _SHORT: (INT16, Short),
    _INT: (INT32, int),
    _LONG: (INT64, Long),
    _DOUBLE: (FLOAT64, float),
    _FLOAT: (FLOAT32, Float),
}
_ASTRAL = re.compile("[\U00010000-\U0010ffff]")


def _surrogate_pair(match: re.Match[str]) -> str:
    high, low = divmod(ord(match[0]) - 0x10000, 0x400)
    return chr(0xD800 + high) + chr(0xDC00 + low)


def encode_utf(text: str) -> bytes:
    """Encode as Java does: NUL takes two bytes, and each half of a surrogate pair takes three."""
    if not text.isascii():
        text = _ASTRAL.sub(_surrogate_pair, text)
    return text.encode("utf-8", "surrogatepass").replace(b"\0", b"\xc0\x80")


def decode_utf(data: bytes) -> str:
    """Decode modified or standard UTF-8. Raises UnicodeDecodeError if it is neither."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        halves = data.replace(b"\xc0\x80", b"\0").decode("utf-8", "surrogatepass")
        return halves.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")


def encode_short_utf(text: str, what: str = "A string") -> bytes:
    """Encode with a two-byte length, as `DataOutput.writeUTF` does."""
    data = encode_utf(text)
    if len(data) > MAX_SHORT_STRING_BYTES:
        raise MalformedMessage(
            f"{what} starting {text[:40]!r} takes {len(data):,} bytes, and OpenWire has room for "
            f"{MAX_SHORT_STRING_BYTES:,}. Shorten it, or move it to the body."
        )
    return UINT16.pack(len(data)) + data


def encode_map(values: Mapping[str, Value], max_depth: int = DEFAULT_MAX_DEPTH) -> bytes:
    """Encode properties or a map body. Raises MalformedMessage for what Java cannot hold."""
    out = bytearray()
    _write_map(out, values, max_depth, outermost=True)
    return bytes(out)


def encode_stream(values: Iterable[Value], max_depth: int = DEFAULT_MAX_DEPTH) -> bytes:
    """Encode a stream body: values one after another, with no count."""
    out = bytearray()
    for value in values:
        _write_value(out, value, max_depth - 1)
    return bytes(out)


def _write_map(
    out: bytearray, values: Mapping[str, Value], depth: int, *, outermost: bool = False
) -> None:
    out += INT32.pack(len(values))
    for name, value in values.items():
        if not isinstance(name, str):
            raise MalformedMessage(f"The name {name!r} is not text. Use str for names.")
        out += encode_short_utf(name, "A name")
        if outermost and isinstance(value, str) and not isinstance(value, Char):
            # The Java client writes these in modified UTF-8 but reads them as standard UTF-8,
            # so only the standard form brings it an emoji or a NUL intact.
            _write_string(out, value.encode("utf-8", "surrogatepass"))
        else:
            _write_value(out, value, depth - 1)


def _write_string(out: bytearray, data: bytes) -> None:
    if len(data) < _BIG_STRING_LENGTH:
        out.append(_STRING)
        out += UINT16.pack(len(data))
    else:
        out.append(_BIG_STRING)
        out += INT32.pack(len(data))
    out += data


def _number_tag(value: int | float) -> int:
    if isinstance(value, float):
        return _FLOAT if isinstance(value, Float) else _DOUBLE
    if isinstance(value, Byte):
        return _BYTE
    if isinstance(value, Short):
        return _SHORT
    return _INT if -(2**31) <= value < 2**31 and not isinstance(value, Long) else _LONG


def _write_value(out: bytearray, value: Value, depth: int) -> None:
    if value is None:
        out.append(_NULL)
    elif isinstance(value, bool):
        out += bytes((_BOOLEAN, value))
    elif isinstance(value, int | float):
        tag = _number_tag(value)
        layout = _NUMBERS[tag][0]
        out.append(tag)
        try:
            out += layout.pack(value)
        except (StructError, OverflowError):
            raise MalformedMessage(
                f"A number does not fit in {layout.size * 8} bits. Use a wider type, or text."
            ) from None
    elif isinstance(value, Char):
        if len(value) != 1 or ord(value) > 0xFFFF:
            raise MalformedMessage(f"{value[:40]!r} is not one UTF-16 unit. Use str for it.")
        out.append(_CHAR)
        out += UINT16.pack(ord(value))
    elif isinstance(value, str):
        _write_string(out, encode_utf(value))
    elif isinstance(value, bytes):
        out.append(_BYTES)
        out += INT32.pack(len(value))
        out += value
    elif not isinstance(value, dict | list):
        raise MalformedMessage(
            f"A message cannot hold a {type(value).__name__}. "
            "Use None, bool, int, float, str, bytes, list or dict."
        )
    elif depth <= 0:
        raise MalformedMessage("Maps and lists are nested too deeply. Flatten them.")
    elif isinstance(value, dict):
        out.append(_MAP)
        _write_map(out, value, depth)
    else:
        out.append(_LIST)
        out += INT32.pack(len(value))
        for item in value:
            _write_value(out, item, depth - 1)


def decode_map(data: bytes, max_depth: int = DEFAULT_MAX_DEPTH) -> dict[str, Value]:
    """Decode properties or a map body. Raises MalformedMessage."""
    try:
        return _ValueReader(data).map(max_depth) or {}
    except (IndexError, StructError, UnicodeDecodeError) as error:
        raise _unreadable(error) from None


def decode_stream(data: bytes, max_depth: int = DEFAULT_MAX_DEPTH) -> list[Value]:
    """Decode a stream body. Raises MalformedMessage."""
    reader = _ValueReader(data)
    values = []
    try:
        while reader.position < len(data):
            reader.count(1)
            values.append(reader.value(max_depth - 1))
    except (IndexError, StructError, UnicodeDecodeError) as error:
        raise _unreadable(error) from None
    return values


def _unreadable(error: Exception) -> MalformedMessage:
    cause = "text is not UTF-8" if isinstance(error, UnicodeDecodeError) else "they are cut short"
    return MalformedMessage(f"A message's typed values cannot be read: {cause}.")


class _ValueReader:
    __slots__ = ("_data", "_values", "position")

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._values = 0
        self.position = 0

    def count(self, values: int) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            raise MalformedMessage(f"A message holds more than {MAX_VALUES:,} typed values.")

    def map(self, depth: int) -> dict[str, Value] | None:
        size = self._size(depth)
        if size < 0:
            return None
        return {self._name(): self.value(depth - 1) for _ in range(size)}

    def _name(self) -> str:
        data = self._sized(UINT16)
        name = decode_utf(data)
        if 2 * len(data) > MAX_SHORT_STRING_BYTES:
            encode_short_utf(name, "A name")  # What is read has to be fit to be written again.
        return name

    def value(self, depth: int) -> Value:
        tag = self._data[self.position]
        self.position += 1
        if tag == _STRING:
            return decode_utf(self._sized(UINT16))
        if tag in _NUMBERS:
            layout, kind = _NUMBERS[tag]
            (number,) = layout.unpack_from(self._data, self.position)
            self.position += layout.size
            return kind(number)
        if tag == _BOOLEAN:
            return self._integer(INT8) != 0
        if tag == _NULL:
            return None
        if tag == _CHAR:
            return Char(chr(self._integer(UINT16)))
        if tag == _BYTES:
            return self._sized(INT32)
        if tag == _BIG_STRING:
            return decode_utf(self._sized(INT32))
        if tag == _MAP:
            return self.map(depth)
        if tag == _LIST:
            return [self.value(depth - 1) for _ in range(self._size(depth))]
        raise MalformedMessage(f"A message holds a value of the unknown type {tag}.")

    def _size(self, depth: int) -> int:
        if depth <= 0:
            raise MalformedMessage("A message's maps and lists nest beyond max_property_depth.")
        size = self._integer(INT32)
        self.count(max(size, 0))
        return size

    def _integer(self, layout: Struct) -> int:
        number: int = layout.unpack_from(self._data, self.position)[0]
        self.position += layout.size
        return number

    def _sized(self, length_layout: Struct) -> bytes:
        start = self.position + length_layout.size
        end = start + length_layout.unpack_from(self._data, self.position)[0]
        if not start <= end <= len(self._data):
            raise IndexError
        self.position = end
        return self._data[start:end]
