"""Message bodies as OpenWire carries them."""

import zlib

from mantou.core.model.content import Body, BodyKind, Value
from mantou.core.model.errors import MalformedMessage
from mantou.core.model.settings import Limits
from mantou.wire.openwire.commands import BlobMessage
from mantou.wire.openwire.primitives import (
    INT32,
    decode_map,
    decode_stream,
    decode_utf,
    encode_map,
    encode_stream,
    encode_utf,
)

# Looking a member up takes longer than much of what is done with it.
_NONE, _TEXT = BodyKind.NONE, BodyKind.TEXT


class WireBody(Body):
    """A body as it arrived. It is forwarded untouched, and decoded anew each time it is read,
    so that a message in memory never grows."""

    __slots__ = ("_limits", "compressed", "raw")

    def __init__(self, kind: BodyKind, raw: bytes | None, compressed: bool, limits: Limits) -> None:
        self.kind = kind
        self.raw = raw
        self.compressed = compressed
        self._limits = limits

    def read(self) -> Value:
        kind = self.kind
        if kind is _NONE:
            return None
        data = self.raw or b""
        if data and self.compressed:
            inflate = _inflate_bytes if kind is BodyKind.BYTES else _inflate
            data = inflate(data, self._limits.max_decompressed_bytes)
        if kind is _TEXT:
            return _decode_text(data) if data else None
        if kind is BodyKind.MAP:
            return decode_map(data, self._limits.max_property_depth) if data else {}
        if kind is BodyKind.STREAM:
            return decode_stream(data, self._limits.max_property_depth)
        return None if kind is BodyKind.OBJECT and not data else data


class BlobBody(Body):
    """A pointer to a file on some other server. To every other protocol it is an empty body."""

    __slots__ = ("deleted_by_broker", "mime_type", "url")

    def __init__(self, message: BlobMessage) -> None:
        super().__init__()
        self.url = message.remote_blob_url
        self.mime_type = message.mime_type
        self.deleted_by_broker = message.deleted_by_broker


def encode_body(body: Body) -> tuple[bytes | None, bool]:
    """Return the bytes for the wire, and whether they are compressed."""
    if isinstance(body, WireBody):
        return body.raw, body.compressed
    kind, value = body.kind, body.read()
    if value is None or kind is _NONE:
        return None, False
    if kind is _TEXT and isinstance(value, str):
        data = encode_utf(value)
        return INT32.pack(len(data)) + data, False
    if kind in (BodyKind.BYTES, BodyKind.OBJECT) and isinstance(value, bytes):
        return value, False
    if kind is BodyKind.MAP and isinstance(value, dict):
        return encode_map(value), False
    if kind is BodyKind.STREAM and isinstance(value, list):
        return encode_stream(value), False
    raise MalformedMessage(f"A {kind.value} body cannot hold a {type(value).__name__}.")


def _decode_text(data: bytes) -> str | None:
    length = int.from_bytes(data[:4], signed=True)
    if len(data) < 4 or len(data) - 4 < length:
        raise MalformedMessage("A text body is shorter than it claims to be.")
    if length < 0:
        return None
    try:
        return decode_utf(data[4 : 4 + length])
    except UnicodeDecodeError:
        raise MalformedMessage("A text body is not UTF-8.") from None


def _inflate_bytes(data: bytes, max_bytes: int) -> bytes:
    """The length comes first, and counts: Java also compresses the unused end of its buffer."""
    length = int.from_bytes(data[: INT32.size])
    inflated = _inflate(data[INT32.size :], max_bytes)
    if len(inflated) < length:
        raise MalformedMessage("A compressed body is shorter than it claims to be.")
    return inflated[:length]


def _inflate(data: bytes, max_bytes: int) -> bytes:
    inflater = zlib.decompressobj()
    try:
        inflated = inflater.decompress(data, max_bytes + 1)
    except zlib.error as error:
        raise MalformedMessage(f"A compressed body is damaged: {error}.") from None
    if len(inflated) > max_bytes:
        raise MalformedMessage(
            f"A compressed body grows beyond {max_bytes:,} bytes (max_decompressed_bytes)."
        )
    if not inflater.eof:
        raise MalformedMessage("A compressed body is cut short.")
    return inflated
