"""AMQP's types that Python and the core lack, and the codes of its described ones.

Its byte, short, long, float and char are the core's. A plain `int` is its int, where that fits.
"""

from typing import Final, NamedTuple


class UByte(int):
    __slots__ = ()


class UShort(int):
    __slots__ = ()


class UInt(int):
    __slots__ = ()


class ULong(int):
    __slots__ = ()


class Timestamp(int):
    """In milliseconds since 1970."""

    __slots__ = ()


class Symbol(str):
    __slots__ = ()


class DecimalBits(bytes):
    """A decimal of IEEE 754, in 4, 8 or 16 bytes."""

    __slots__ = ()


class Encoded(bytes):
    """A value that is encoded already, and is written as it is."""

    __slots__ = ()


class Map(NamedTuple):
    """No dict, since a key may be a list, and 1 and true are different keys."""

    pairs: list[tuple[object, object]]


class Described(NamedTuple):
    descriptor: object
    value: object


OPEN: Final = 0x10
BEGIN: Final = 0x11
ATTACH: Final = 0x12
FLOW: Final = 0x13
TRANSFER: Final = 0x14
DISPOSITION: Final = 0x15
DETACH: Final = 0x16
END: Final = 0x17
CLOSE: Final = 0x18
ERROR: Final = 0x1D
RECEIVED: Final = 0x23
ACCEPTED: Final = 0x24
REJECTED: Final = 0x25
RELEASED: Final = 0x26
MODIFIED: Final = 0x27
SOURCE: Final = 0x28
TARGET: Final = 0x29
DELETE_ON_CLOSE: Final = 0x2B
COORDINATOR: Final = 0x30
DECLARE: Final = 0x31
DISCHARGE: Final = 0x32
DECLARED: Final = 0x33
TRANSACTIONAL_STATE: Final = 0x34
SASL_MECHANISMS: Final = 0x40
SASL_INIT: Final = 0x41
SASL_CHALLENGE: Final = 0x42
SASL_RESPONSE: Final = 0x43
SASL_OUTCOME: Final = 0x44
HEADER: Final = 0x70
DELIVERY_ANNOTATIONS: Final = 0x71
MESSAGE_ANNOTATIONS: Final = 0x72
PROPERTIES: Final = 0x73
APPLICATION_PROPERTIES: Final = 0x74
DATA: Final = 0x75
SEQUENCE: Final = 0x76
VALUE: Final = 0x77
FOOTER: Final = 0x78
NO_LOCAL_FILTER: Final = 0x468C_0000_0003
SELECTOR_FILTER: Final = 0x468C_0000_0004

_LISTS: Final = {
    OPEN: "open begin attach flow transfer disposition detach end close",
    ERROR: "error",
    RECEIVED: "received accepted rejected released modified source target",
    COORDINATOR: "coordinator declare discharge declared transactional-state",
    SASL_MECHANISMS: "sasl-mechanisms sasl-init sasl-challenge sasl-response sasl-outcome",
}
# A descriptor may be a name in place of a code.
_CODES: Final = {
    **{
        f"amqp:{name}:list": code
        for first, names in _LISTS.items()
        for code, name in enumerate(names.split(), first)
    },
    "amqp:header:list": HEADER,
    "amqp:delivery-annotations:map": DELIVERY_ANNOTATIONS,
    "amqp:message-annotations:map": MESSAGE_ANNOTATIONS,
    "amqp:properties:list": PROPERTIES,
    "amqp:application-properties:map": APPLICATION_PROPERTIES,
    "amqp:data:binary": DATA,
    "amqp:amqp-sequence:list": SEQUENCE,
    "amqp:amqp-value:*": VALUE,
    "amqp:footer:map": FOOTER,
    "apache.org:no-local-filter:list": NO_LOCAL_FILTER,
    "apache.org:selector-filter:string": SELECTOR_FILTER,
}
UNKNOWN: Final = 0


def code_of(descriptor: object) -> int:
    if isinstance(descriptor, str):
        return _CODES.get(descriptor, UNKNOWN)
    return int(descriptor) if isinstance(descriptor, ULong) else UNKNOWN
