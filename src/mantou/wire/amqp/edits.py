"""A message's sections with some entries changed, and every other byte as it was."""

from collections.abc import Collection, Mapping

from mantou.wire.amqp import types
from mantou.wire.amqp.reader import Reader
from mantou.wire.amqp.sections import FIELD_COUNT, USER_ID, Pairs, Sections
from mantou.wire.amqp.types import Encoded, Map, Symbol
from mantou.wire.amqp.writer import composite, described

USER_PROPERTY = "JMSXUserID"


class Edit:
    """Each method is for one section. The header is left to the caller."""

    def __init__(self, sections: Sections) -> None:
        self._sections = sections
        data = sections.data
        self._annotations = data[sections.annotations_at : sections.fields_at]
        self._fields = data[sections.fields_at : sections.application_at]
        self._application = data[sections.application_at : sections.rest_at]

    def annotate(self, values: Mapping[str, object], removed: Collection[str] = ()) -> None:
        added: Pairs = [(Symbol(name), value) for name, value in values.items()]
        self._annotations = _edited(
            types.MESSAGE_ANNOTATIONS, self._annotations, self._sections.annotations, added, removed
        )

    def set_fields(self, values: Mapping[int, object]) -> None:
        fields: dict[int, object] = {**dict(enumerate(_items(self._fields))), **values}
        self._fields = composite(types.PROPERTIES, *map(fields.get, range(FIELD_COUNT)))

    def set_properties(self, values: Mapping[str, object], removed: Collection[str]) -> None:
        self._application = _edited(
            types.APPLICATION_PROPERTIES,
            self._application,
            self._sections.application,
            list(values.items()),
            removed,
        )

    def result(self) -> bytes:
        rest = memoryview(self._sections.data)[self._sections.rest_at : self._sections.end]
        return b"".join((self._annotations, self._fields, self._application, rest))


def with_user(sections: Sections, user_id: str | None) -> Sections:
    """Where the broker vouches for the sender, a false name must reach nobody."""
    edit = Edit(sections)
    edit.set_fields({USER_ID: user_id.encode(errors="replace") if user_id else None})
    edit.set_properties({}, [USER_PROPERTY])
    data = edit.result()
    edited = Sections(data, 0, len(data), checks_body=False)
    edited.priority = sections.priority
    return edited


def _items(section: bytes) -> list[Encoded]:
    if not section:
        return []
    reader = Reader(section, 0, len(section))
    reader.descriptor()
    return reader.items()


def _edited(
    code: int, section: bytes, decoded: Pairs, added: Pairs, removed: Collection[str]
) -> bytes:
    items, gone = _items(section), {*removed, *(name for name, _ in added)}
    kept: Pairs = [
        (items[2 * place], items[2 * place + 1])
        for place, (key, _) in enumerate(decoded)
        if not (isinstance(key, str) and key in gone)
    ]
    return described(code, Map(kept + added)) if added or len(kept) < len(decoded) else section
