"""The vocabulary in which `commands` and `ids` describe each field once, for every version."""

from dataclasses import field
from enum import Enum, auto
from typing import Any, ClassVar, NamedTuple

NEWEST_VERSION = 12
OLDEST_VERSION = 1


class Structure:
    """Anything that has a type code on the wire, destinations aside."""

    __slots__ = ()

    TYPE: ClassVar[int]
    # Field names in the wire's order, where that is not the order of declaration.
    WIRE_ORDER: ClassVar[tuple[str, ...]] = ()


class Throwable(NamedTuple):
    """A Java exception's class name and message. Both are only ever text."""

    class_name: str
    message: str | None


class Form(Enum):
    BOOLEAN = auto()
    INT8 = auto()
    INT32 = auto()
    INT64 = auto()
    STRING = auto()
    BYTES = auto()
    MAGIC = auto()
    PROPERTIES = auto()
    THROWABLE = auto()
    NESTED = auto()
    ARRAY = auto()


class Layout(NamedTuple):
    form: Form
    since: int = OLDEST_VERSION
    until: int = NEWEST_VERSION
    # What a nested value or an array's element must be an instance of.
    holds: tuple[type, ...] = ()


def _field(default: object, layout: Layout, *, shown: bool = True) -> Any:
    return field(default=default, repr=shown, metadata={"layout": layout})


def boolean(default: bool = False, *, since: int = 1) -> Any:
    return _field(default, Layout(Form.BOOLEAN, since))


def int8(default: int = 0) -> Any:
    return _field(default, Layout(Form.INT8))


def int32(default: int = 0, *, since: int = 1, until: int = NEWEST_VERSION) -> Any:
    return _field(default, Layout(Form.INT32, since, until))


def int64(default: int = 0, *, since: int = 1) -> Any:
    return _field(default, Layout(Form.INT64, since))


def string(default: str | None = None, *, since: int = 1, secret: bool = False) -> Any:
    """A null on the wire is read as the default."""
    return _field(default, Layout(Form.STRING, since), shown=not secret)


def octets(default: bytes | None = None, *, since: int = 1) -> Any:
    """A null on the wire is read as the default."""
    return _field(default, Layout(Form.BYTES, since))


def magic() -> Any:
    return _field(b"ActiveMQ", Layout(Form.MAGIC))


def typed_map() -> Any:
    return field(default_factory=dict, metadata={"layout": Layout(Form.PROPERTIES)})


def throwable(*, since: int = 1) -> Any:
    return _field(None, Layout(Form.THROWABLE, since))


def optional(*holds: type, since: int = 1) -> Any:
    return _field(None, Layout(Form.NESTED, since, holds=holds))


def required(placeholder: object, *holds: type) -> Any:
    """A nested value that is never None: a null on the wire is a protocol error."""
    return _field(placeholder, Layout(Form.NESTED, holds=holds or (type(placeholder),)))


def array(*holds: type, since: int = 1) -> Any:
    return _field(None, Layout(Form.ARRAY, since, holds=holds))
