"""A message as the core moves it: an encoded payload, and the few headers that routing needs.

The payload is stored and forwarded as it is. `content` decodes it, and the plain path never asks.
"""

from enum import Enum
from typing import Any, Final

from mantou.core.model.address import Address
from mantou.core.model.content import Content
from mantou.core.model.derived import Derived, DerivedCache
from mantou.core.model.settings import Limits

# Flags. They are stored, so a value never changes its meaning.
PERSISTENT: Final = 1
GROUPED: Final = 2
DIRECTED: Final = 4  # a property may ask the broker to schedule or retain it
DELIVERED_BEFORE: Final = 8  # its content counts redeliveries from before it came here
RETAINED: Final = 16  # it asked its topic to retain it. No property says so any more.
RETRIED: Final = 32  # held for a retry, or stored anew: its content's `lineage` is its own
PRIVATE: Final = 64  # it is stored for one subscription, which a salvage must know
RECALLED: Final = 128  # a copy of a retained message, for a new subscriber
RETAINED_ROW: Final = RETAINED | RECALLED  # the retained one itself, which a salvage must know
# In a stored row, the bits from 16 up hold its `checksums`.

_CONTENT: Final = "content"
_CONTENT_BYTES: Final = 600
_PROPERTY_BYTES: Final = 150
_NESTED_GROWTH: Final = 16  # of lists and maps, when they are decoded


def directives(properties: bytes) -> int:
    """DIRECTED, if these encoded properties may hold such a request."""
    # With bytes on its left, `in` first fails to take them for a number, which is slow.
    asks = properties.find(b"AMQ_SCHEDULE") >= 0 or properties.find(b"ActiveMQ.Retain") >= 0
    return DIRECTED if asks else 0


class Exposure(Enum):
    """What is known of a delivery that came back unacknowledged."""

    UNSEEN = "It was only prefetched."
    DOUBTFUL = "The program may have seen it. That marks it as redelivered, and adds no more."
    SEEN = "The program saw it, or it was alone with a consumer that died. That is counted."


class EncodedMessage:
    """Made by a `MessageFormat`, which sets every field but `stored_ms`."""

    __slots__ = (
        "address",
        "cache",
        "decoded",
        "derived",
        "due_ms",
        "encoding",
        "flags",
        "limits",
        "payload",
        "priority",
        "producer_id",
        "producer_sequence",
        "property_count",
        "seq",
        "stored_ms",
    )

    payload: bytes
    encoding: int  # which is stored beside the payload
    flags: int
    due_ms: int  # when it expires, or 0
    seq: int
    stored_ms: int
    limits: Limits
    cache: DerivedCache
    derived: Derived | None
    decoded: (
        Content | None
    )  # Whoever sets this keeps it in memory, in place of what `decode` finds.
    # These serve a send, and are not set on a message that was read back from the store.
    address: Address
    priority: int
    producer_id: str
    producer_sequence: int
    property_count: int

    def hold(self, payload: bytes, encoding: int, limits: Limits, cache: DerivedCache) -> None:
        self.payload = payload
        self.encoding = encoding
        self.limits = limits
        self.cache = cache
        self.decoded = None
        self.derived = None

    @property
    def content(self) -> Content:
        content: Content | None = self.decoded or self.recall(_CONTENT)
        if content is None:
            content = self.decode()
            self.keep(_CONTENT, content, _size_of(content, len(self.payload)))
        return content

    def content_once(self) -> Content:
        """For a caller after whom nobody is likely to ask."""
        return self.decoded or self.recall(_CONTENT) or self.decode()

    def keep(self, key: object, form: object, size: int) -> None:
        """Let others `recall` this form of the message for a while."""
        derived = self.derived
        if derived is None:
            derived = self.derived = Derived()
        derived[key] = form
        self.cache.count(derived, size)

    def recall(self, key: object) -> Any:
        return None if self.derived is None else self.derived.get(key)

    def decode(self) -> Content:
        """Never raises: a payload was checked when it came in."""
        raise NotImplementedError

    def stamp(self, seq: int, now_ms: int) -> None:
        """Set `seq`, and write it into the payload, whose length stays the same."""
        raise NotImplementedError


def _size_of(content: Content, payload_bytes: int) -> int:
    """An estimate. A body is read only on demand, so it takes what it does in the payload."""
    size = _CONTENT_BYTES + _PROPERTY_BYTES * len(content.properties)
    for value in content.properties.values():
        if isinstance(value, (list, dict)):
            return size + _NESTED_GROWTH * payload_bytes
    return size + payload_bytes
