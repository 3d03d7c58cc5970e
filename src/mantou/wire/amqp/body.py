"""A message's body sections as one of JMS's kinds of body."""

import re
from typing import Final

from mantou.core.model.content import Body, BodyKind, Value
from mantou.wire.amqp import types
from mantou.wire.amqp.reader import ABSENT, NULL, Reader
from mantou.wire.amqp.sections import CONTENT_ENCODING, CONTENT_TYPE, Sections
from mantou.wire.amqp.values import to_value
from mantou.wire.stomp.mapping import is_utf_8

JMS_TYPE: Final = "x-opt-jms-msg-type"
# By the number in that annotation.
JMS_KINDS: Final = (
    *(BodyKind.NONE, BodyKind.OBJECT, BodyKind.MAP),
    *(BodyKind.BYTES, BodyKind.STREAM, BodyKind.TEXT),
)
JAVA_OBJECT: Final = "application/x-java-serialized-object"

_TEXTUAL: Final = re.compile(
    r"(text/[^;]+|application/(json|xml|xml-dtd|javascript|ecmascript|[^;+]+\+(json|xml))\s*)"
    r"(;(?!.*charset=(?!\"?(utf-8|us-ascii))).*)?",
    re.IGNORECASE,
)
_MAX_TYPE_LENGTH: Final = 256
_BY_CONSTRUCTOR: Final = {
    **dict.fromkeys((0xA1, 0xB1, 0xA3, 0xB3), BodyKind.TEXT),
    **dict.fromkeys((0xC1, 0xD1), BodyKind.MAP),
    **dict.fromkeys((0x45, 0xC0, 0xD0, 0xE0, 0xF0), BodyKind.STREAM),
}
_BINARY: Final = (0xA0, 0xB0)


class AmqpBody(Body):
    """It marks a content as having come by AMQP, and keeps all its sections for a copy."""

    __slots__ = ("_constructor", "sections")

    def __init__(self, sections: Sections) -> None:
        self.sections = sections
        self._constructor = NULL
        if sections.body_code != ABSENT:
            reader = self._reader()
            reader.descriptor()
            self._constructor = reader.peek()
        self.kind = self._kind()

    def read(self) -> Value:
        sections, kind = self.sections, self.kind
        if sections.body_code == types.DATA:
            data = b"".join(each for each in self._values() if isinstance(each, bytes))
            return data.decode() if kind is BodyKind.TEXT else data
        if sections.body_code == types.SEQUENCE:
            lists = (each for each in self._values() if isinstance(each, list))
            return [to_value(item) for each in lists for item in each]
        if self._constructor == NULL:
            empty: dict[BodyKind, Value] = {
                BodyKind.BYTES: b"",
                BodyKind.MAP: {},
                BodyKind.STREAM: [],
            }
            return empty.get(kind)
        if self._constructor in _BY_CONSTRUCTOR or self._constructor in _BINARY:
            return to_value(self._values()[0])
        return sections.data[sections.body_at : sections.body_end]  # JMS has no such body.

    def _kind(self) -> BodyKind:
        sections, constructor = self.sections, self._constructor
        code, content_type = sections.body_code, sections.text(CONTENT_TYPE) or ""
        stated = sections.annotation(JMS_TYPE)
        stated = JMS_KINDS[stated] if isinstance(stated, int) and 0 <= stated < 6 else None
        if code == types.SEQUENCE:
            return BodyKind.STREAM
        if code != types.DATA and constructor == NULL and stated is not None:
            return stated
        if code == types.VALUE and constructor not in _BINARY:
            null = BodyKind.TEXT if constructor == NULL else BodyKind.BYTES
            return _BY_CONSTRUCTOR.get(constructor, null)
        if content_type == JAVA_OBJECT:
            return BodyKind.OBJECT
        is_textual = len(content_type) < _MAX_TYPE_LENGTH and _TEXTUAL.fullmatch(content_type)
        if code == types.VALUE or stated is BodyKind.BYTES or not is_textual:
            return BodyKind.BYTES
        data = b"".join(each for each in self._values() if isinstance(each, bytes))
        is_plain = (sections.text(CONTENT_ENCODING) or "").lower() in ("", "utf-8", "identity")
        return BodyKind.TEXT if is_plain and is_utf_8(data) else BodyKind.BYTES

    def _values(self) -> list[object]:
        reader, values = self._reader(), []
        while reader.at < reader.end:
            reader.descriptor()
            values.append(reader.value())
        return values

    def _reader(self) -> Reader:
        sections = self.sections
        return Reader(sections.data, sections.body_at, sections.body_end)
