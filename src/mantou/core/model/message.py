"""A message as the core moves it: an encoded payload, and the few headers that routing needs.

The payload is stored and forwarded as it is. `content` decodes it, and the plain path never asks.
"""

from enum import Enum
from typing import Any, Final

from mantou.core.model.address import Address
from mantou.core.model.content import Content

# Flags. They are stored, so a value never changes its meaning.
PERSISTENT: Final = 1
GROUPED: Final = 2
DIRECTED: Final = 4  # a property may ask the broker to schedule or retain it
DELIVERED_BEFORE: Final = 8  # its content counts redeliveries from before it came here
RETAINED: Final = 16  # it asked its topic to retain it, by a property that is now gone
RETRIED: Final = 32  # held for a retry, or stored anew: its content's `lineage` is its own
PRIVATE: Final = 64  # it is stored for one subscription, which a salvage must know
# In a stored row, the bits from 16 up hold its `checksums`.


class Exposure(Enum):
    """What is known of a delivery that came back unacknowledged."""

    UNSEEN = "It was only prefetched."
    DOUBTFUL = "The program may have seen it. That marks it as redelivered, and adds no more."
    SEEN = "The program saw it, or it was alone with a consumer that died. That is counted."


class EncodedMessage:
    """Made by a `MessageFormat`, which sets every field but `stored_ms`."""

    __slots__ = (
        "address",
        "decoded",
        "due_ms",
        "encoding",
        "flags",
        "payload",
        "priority",
        "producer_id",
        "producer_sequence",
        "property_count",
        "rendered",
        "seq",
        "stored_ms",
    )

    payload: bytes
    encoding: int  # which is stored beside the payload
    flags: int
    due_ms: int  # when it expires, or 0
    seq: int
    stored_ms: int
    decoded: Content | None
    # Protocols keep their encodings here, so that each is made once for all subscribers.
    rendered: dict[Any, Any] | None
    # These serve a send, and are not set on a message that was read back from the store.
    address: Address
    priority: int
    producer_id: str
    producer_sequence: int
    property_count: int

    @property
    def content(self) -> Content:
        if self.decoded is None:
            self.decoded = self.decode()
        return self.decoded

    def decode(self) -> Content:
        """Never raises: a payload was checked when it came in."""
        raise NotImplementedError

    def stamp(self, seq: int, now_ms: int) -> None:
        """Set `seq`, and write it into the payload, whose length stays the same."""
        raise NotImplementedError
