"""What a protocol provides so that its messages are stored in its own form."""

from struct import Struct
from typing import Final

from mantou.core.model.content import Content
from mantou.core.model.derived import DerivedCache
from mantou.core.model.settings import Limits
from mantou.core.persistence.log import Message

_pack_seq: Final = Struct(">q").pack
_COPY_FREELY_BYTES: Final = 4_096


class Encoding:
    """Its payloads hold their sequence as eight bytes near the start, which a salvage looks for.

    No other encoding can load them, since a salvage also has to do without a row's number.
    """

    def __init__(self, number: int, limits: Limits, cache: DerivedCache) -> None:
        self.number = number  # It is stored with each row, so it never changes its meaning.
        self.limits = limits
        self.cache = cache

    def build(self, content: Content) -> Message | None:
        """None: that is for another encoding. Raises MalformedMessage if it is for none."""
        raise NotImplementedError

    def load(self, payload: bytes) -> Message:
        """Check a payload, and make it ready to be sent. Raises MalformedMessage."""
        raise NotImplementedError

    def wrap(self, payload: bytes) -> Message:
        """Make a message of a payload that has been checked. The caller adds the other fields."""
        raise NotImplementedError


def stamp_at(message: Message, start: int, seq: int, now_ms: int) -> None:
    """`Message.stamp`, for an encoding that has only the sequence to write."""
    payload, end = message.payload, start + 8
    rest = payload[end:] if len(payload) < _COPY_FREELY_BYTES else memoryview(payload)[end:]
    message.payload = b"".join((payload[:start], _pack_seq(seq), rest))
    message.seq = seq
    message.stored_ms = now_ms
    message.derived = None
