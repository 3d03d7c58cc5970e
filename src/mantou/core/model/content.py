"""What a message says, in no protocol's terms: headers, typed properties and a body."""

from array import array
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple, TypeAlias

from mantou.core.model.address import Address

MAX_LONG = 2**63 - 1


class Byte(int):
    """An 8-bit integer."""

    __slots__ = ()


class Short(int):
    """A 16-bit integer."""

    __slots__ = ()


class Long(int):
    """A 64-bit integer. A plain `int` is 32 bits wide if it fits, and 64 otherwise."""

    __slots__ = ()


class Float(float):
    """A 32-bit float. A plain `float` is 64 bits wide."""

    __slots__ = ()

    def as_written(self) -> float:
        """The shortest decimal that stands for it, as Java prints: 19.99, not 19.98999977."""
        for digits in range(1, 10):
            short = float(f"{self:.{digits}g}")
            if array("f", [short])[0] == self:
                return short
        return float(self)


class Char(str):
    """One UTF-16 code unit."""

    __slots__ = ()


Value: TypeAlias = "bool | int | float | str | bytes | list[Value] | dict[str, Value] | None"


class BodyKind(Enum):
    NONE = "none"
    TEXT = "text"
    BYTES = "bytes"
    MAP = "map"
    STREAM = "stream"
    OBJECT = "object"

    __hash__ = object.__hash__  # An enum's own is written in Python, and is asked for each message.


class Body:
    """A message's body. A protocol may subclass it to decode lazily and to forward it untouched."""

    __slots__ = ("_value", "kind")

    def __init__(self, kind: BodyKind = BodyKind.NONE, value: Value = None) -> None:
        self.kind = kind
        self._value = value

    def read(self) -> Value:
        """Return a str, bytes, a dict (map), a list (stream) or None.

        An object's body is its serialised bytes, which the broker never looks into.
        Raises MalformedMessage if the body cannot be decoded.
        """
        return self._value


class Lineage(NamedTuple):
    """The numbers that a message keeps through holds and retries."""

    first_seq: int  # in its queue or topic
    job: int  # in the schedule, or 0 until it has first come back from there


@dataclass(slots=True, kw_only=True)
class Content:
    """Treat it as frozen once it belongs to a message: change a copy, by `dataclasses.replace`."""

    destination: Address
    body: Body = field(default_factory=Body)
    properties: dict[str, Value] = field(default_factory=dict)
    # Clients and the broker detect repeats by this pair. The ID reads "connection:session:number".
    producer_id: str = ""
    producer_sequence: int = 0
    # The ID that programs see, where it is not the pair above: a replay keeps its first ID.
    shown_id: str | None = None
    # Who sent it first, where its sender has chosen an ID that does not tell.
    first_producer_id: str | None = None
    persistent: bool = True
    priority: int = 4
    timestamp_ms: int = 0
    expiration_ms: int = 0
    correlation_id: str | None = None
    type: str | None = None
    reply_to: Address | None = None
    original_destination: Address | None = None
    group_id: str | None = None
    group_sequence: int = 0
    first_in_group: bool = False
    user_id: str | None = None
    # Deliveries before the message came here, as in a migrated backlog.
    redeliveries: int = 0
    lineage: Lineage | None = None
    # An advisory's subject (see `events`), or whatever a protocol needs to carry along.
    attachment: object = None

    @property
    def message_id(self) -> str:
        return self.shown_id or f"{self.producer_id}:{self.producer_sequence}"
