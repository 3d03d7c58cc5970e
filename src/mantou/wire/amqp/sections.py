"""Find the sections of a message, and read all but its body.

From its properties to its body it is the *bare message*, which no broker may change.
"""

from typing import Final

from mantou.wire.amqp import types
from mantou.wire.amqp.conditions import undecodable
from mantou.wire.amqp.reader import ABSENT, MAX_DEPTH, Reader
from mantou.wire.amqp.types import Described, Map
from mantou.wire.openwire.primitives import MAX_VALUES

DEFAULT_PRIORITY: Final = 4
GROUP_PROPERTY: Final = "JMSXGroupID"

# The fields of the properties section.
MESSAGE_ID: Final = 0
USER_ID: Final = 1
TO: Final = 2
SUBJECT: Final = 3
REPLY_TO: Final = 4
CORRELATION_ID: Final = 5
CONTENT_TYPE: Final = 6
CONTENT_ENCODING: Final = 7
EXPIRY_TIME: Final = 8
CREATION_TIME: Final = 9
GROUP_ID: Final = 10
GROUP_SEQUENCE: Final = 11
REPLY_TO_GROUP_ID: Final = 12
FIELD_COUNT: Final = 13

_LISTS: Final = (0x40, 0x45, 0xC0, 0xD0)  # their format codes, and null's

Pairs = list[tuple[object, object]]


class Sections:
    """A section that is missing begins where the next one does."""

    def __init__(
        self, data: bytes, at: int, end: int, *, checks_body: bool, arrival_depth: int = 0
    ) -> None:
        """Raises AmqpError. With a depth, the limits on a new message apply."""
        self.data = data
        self.is_durable = False
        self.priority = DEFAULT_PRIORITY
        self.ttl_ms = 0
        self.delivery_count = 0
        self.annotations: Pairs = []
        self.application: Pairs = []
        self.footer: Pairs = []
        self.body_code = ABSENT
        self.annotations_at = self.fields_at = self.application_at = self.rest_at = at
        self.body_at = self.body_end = self.end = end
        self._fields: list[object] = []
        reader, last, has_footer = Reader(data, at, end), 0, False
        if arrival_depth:
            reader.max_depth, reader.values_left = min(arrival_depth, MAX_DEPTH), MAX_VALUES
        while (start := reader.at) < end:
            code = reader.descriptor()
            repeats = code == last and types.DATA <= code < types.VALUE and self.body_end == start
            if code == types.FOOTER and not has_footer:  # Some clients put it before the body.
                self.footer, has_footer = _pairs(reader), True
                last = max(last, types.APPLICATION_PROPERTIES)
                continue
            if not (repeats or (last < types.DATA and max(last, 0x6F) < code <= types.VALUE)):
                raise undecodable("A message has a section that is unknown, or out of its order.")
            last = code
            if code < types.DATA:
                self._read_section(code, reader)
            else:
                _pass_body(code, reader, checks_body)
                self.body_code, self.body_end = code, reader.at
                self.body_at = min(self.body_at, start)

    def field(self, index: int) -> object:
        return self._fields[index] if index < len(self._fields) else None

    def text(self, index: int) -> str | None:
        value = self.field(index)
        return str(value) if isinstance(value, str) else None

    def number(self, index: int) -> int:
        value = self.field(index)
        return int(value) if isinstance(value, int) else 0

    def annotation(self, name: str) -> object:
        return _find(self.annotations, name)

    def group(self) -> str | None:
        """Programs that began with JMS or STOMP name it in a property. An empty one is none."""
        group = self.field(GROUP_ID) or _find(self.application, GROUP_PROPERTY)
        return str(group) if group and isinstance(group, str) else None

    def _read_section(self, code: int, reader: Reader) -> None:
        if code == types.HEADER:
            header = reader.fields(code)
            self.is_durable = header.boolean()
            self.priority = min(header.uint(DEFAULT_PRIORITY), 0xFF)
            self.ttl_ms = header.uint(0)
            header.ignore()
            self.delivery_count = header.uint(0)
        elif code == types.DELIVERY_ANNOTATIONS:  # They are for one hop.
            _pairs(reader)
        elif code == types.MESSAGE_ANNOTATIONS:
            self.annotations = _pairs(reader)
        elif code == types.APPLICATION_PROPERTIES:
            self.application = _pairs(reader)
        else:
            self._fields = _fields(reader)
        self.rest_at = reader.at
        if code < types.APPLICATION_PROPERTIES:
            self.application_at = reader.at
        if code < types.PROPERTIES:
            self.fields_at = reader.at
        if code < types.MESSAGE_ANNOTATIONS:
            self.annotations_at = reader.at


def _pass_body(code: int, reader: Reader, checks: bool) -> None:
    constructor = reader.peek()
    is_binary = constructor in (0xA0, 0xB0)
    if code == types.DATA and not (is_binary or constructor == 0x40):
        raise undecodable("A data section holds something else than binary.")
    if code == types.SEQUENCE and constructor not in _LISTS:
        raise undecodable("A sequence section holds something else than a list.")
    if checks and not is_binary:
        reader.value()
    else:
        reader.skip()


def _fields(reader: Reader) -> list[object]:
    if reader.peek() not in _LISTS:
        raise undecodable("A message's properties are no list.")
    value = reader.value()
    fields: list[object] = value if isinstance(value, list) else []
    for field in fields:
        if isinstance(field, (list, Map, Described)):
            raise undecodable("One of a message's properties, such as its ID, is no simple value.")
    return fields


def _pairs(reader: Reader) -> Pairs:
    value = reader.value()
    if isinstance(value, Map):
        return value.pairs
    if value is not None:
        raise undecodable("A message's annotations or application properties are no map.")
    return []


def _find(pairs: Pairs, name: str) -> object:
    for key, value in pairs:
        if key == name:
            return value
    return None
