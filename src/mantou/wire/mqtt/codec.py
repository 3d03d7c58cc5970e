"""Cut a stream into packets, and read and write the fields that they are made of."""

from typing import Final

from mantou.wire.mqtt.reasons import PACKET_TOO_LARGE, MqttError, malformed

MAX_REMAINING_BYTES: Final = 268_435_455
MAX_PACKET_BYTES: Final = MAX_REMAINING_BYTES + 5
MAX_FIELD_BYTES: Final = 65_535

_ONE_BYTE: Final = [bytes([number]) for number in range(256)]


class Fields:
    """Reads one packet, which ends at `end`, from a buffer that may hold others."""

    __slots__ = ("at", "data", "end")

    def __init__(self, data: bytes, at: int, end: int) -> None:
        self.data = data
        self.at = at
        self.end = end

    def skip(self, size: int) -> int:
        """Return where those bytes begin."""
        at = self.at
        if at + size > self.end:
            raise malformed("A packet ends in the middle of a field.")
        self.at = at + size
        return at

    def byte(self) -> int:
        return self.data[self.skip(1)]

    def short(self) -> int:
        at = self.skip(2)
        return self.data[at] << 8 | self.data[at + 1]

    def long(self) -> int:
        return self.short() << 16 | self.short()

    def varint(self) -> int:
        number = shift = 0
        while True:
            byte = self.byte()
            number |= (byte & 0x7F) << shift
            if byte < 0x80 and (byte or not shift):
                return number
            shift += 7
            if byte < 0x80 or shift > 21:
                raise malformed("A length takes more bytes than it may.")

    def binary(self) -> bytes:
        at = self.skip(self.short())
        return self.data[at : self.at]

    def text(self) -> str:
        return as_text(self.binary())

    def packet_id(self) -> int:
        if not (packet_id := self.short()):
            raise malformed("A packet identifier is 0.")
        return packet_id

    def finish(self) -> None:
        if self.at != self.end:
            raise malformed(f"A packet has {self.end - self.at:,} byte(s) after its last field.")


class Decoder:
    def __init__(self, max_packet_bytes: int, setting: str) -> None:
        self.max_packet_bytes = max_packet_bytes
        self.setting = setting  # which raises that
        self.fields = Fields(b"", 0, 0)  # of the latest packet
        self._at = 0
        self._partial: bytearray | None = None
        self._needed_bytes = 0

    @property
    def pending_bytes(self) -> int:
        return len(self.fields.data) - self._at if self._partial is None else len(self._partial)

    def feed(self, data: bytes) -> None:
        fields = self.fields
        if self._partial is None:
            fields.data = fields.data[self._at :] + data
            self._at = 0
            return
        self._partial += data
        if len(self._partial) >= self._needed_bytes:
            fields.data, self._partial = bytes(self._partial), None

    def clear(self) -> None:
        self.fields.data, self._at, self._partial = b"", 0, None

    def next_packet(self) -> int:
        """Return the first byte of the packet that `fields` now reads, or -1 if none is whole."""
        fields, start = self.fields, self._at
        data = fields.data
        at, size, shift = start + 1, 0, 0
        while True:
            if at >= len(data):
                fields.data, self._at = data[start:], 0
                return -1
            byte = data[at]
            size |= (byte & 0x7F) << shift
            at += 1
            if byte < 0x80:
                break
            shift += 7
            if shift > 21:
                raise malformed("A packet's length takes more than four bytes.")
        end = at + size
        if end - start > self.max_packet_bytes:
            raise MqttError(
                PACKET_TOO_LARGE,
                f"A packet has {end - start:,} bytes, and the limit is {self.max_packet_bytes:,}. "
                f"Send less, or raise {self.setting}.",
            )
        if end > len(data):
            self.clear()
            self._partial, self._needed_bytes = bytearray(data[start:]), end - start
            return -1
        fields.at, fields.end, self._at = at, end, end
        return data[start]


def as_text(data: bytes) -> str:
    try:
        text = data.decode()
    except UnicodeDecodeError:
        raise malformed(f"The text {data[:60]!r} is not UTF-8.") from None
    if "\0" in text:
        raise malformed(f"The text {text[:60]!r} holds a NUL.")
    return text


def byte(number: int) -> bytes:
    return _ONE_BYTE[number]


def short(number: int) -> bytes:
    return _ONE_BYTE[number >> 8] + _ONE_BYTE[number & 0xFF]


def varint(number: int) -> bytes:
    if number < 0x80:
        return _ONE_BYTE[number]
    return _ONE_BYTE[number & 0x7F | 0x80] + varint(number >> 7)


def binary(data: bytes) -> bytes:
    return short(len(data)) + data


def packet(first: int, rest: bytes) -> bytes:
    return _ONE_BYTE[first] + varint(len(rest)) + rest
