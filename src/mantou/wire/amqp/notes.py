"""What the broker's copy of an AMQP message says beyond its sections, which stay as they came."""

from typing import Any, Final

from mantou.core.model.address import Address
from mantou.core.model.content import Content, Lineage, Long, Value
from mantou.wire.openwire.mapping import MAX_WRITTEN_DEPTH
from mantou.wire.openwire.primitives import decode_map, encode_map

# They are stored, so a name never changes its meaning.
ADDED: Final = "added"
REMOVED: Final = "removed"
SHOWN_ID: Final = "id"
_FIRST_PRODUCER: Final = "producer"
_ORIGIN: Final = "origin"
_FIRST_IN_GROUP: Final = "first"
_LINEAGE: Final = "lineage"

_UNNOTED: Final = ("correlation_id", "type", "reply_to", "group_id", "group_sequence", "attachment")


def write(content: Content, original: Content) -> bytes | None:
    """None: it differs from the original in what only its sender sets."""
    if any(getattr(content, name) != getattr(original, name) for name in _UNNOTED):
        return None
    notes: dict[str, Value] = {}
    now, before = content.properties, original.properties
    # By `repr`, since NaN does not equal itself.
    added = {k: v for k, v in now.items() if k not in before or repr(v) != repr(before[k])}
    if added:  # In the order in which they are read back, or `load` would not get the same bytes.
        notes[ADDED] = {name: added[name] for name in before | now if name in added}
    if removed := [name for name in before if name not in now]:
        notes[REMOVED] = [*removed]
    if content.shown_id != original.shown_id:
        notes[SHOWN_ID] = content.shown_id
    if content.first_producer_id not in (None, content.producer_id):
        notes[_FIRST_PRODUCER] = content.first_producer_id
    if content.original_destination is not None:
        notes[_ORIGIN] = str(content.original_destination)
    if content.first_in_group:
        notes[_FIRST_IN_GROUP] = True
    if content.lineage is not None:
        notes[_LINEAGE] = [Long(number) for number in content.lineage]
    return encode_map(notes, MAX_WRITTEN_DEPTH) if notes else b""


def read(data: bytes) -> dict[str, Any]:
    return decode_map(data, MAX_WRITTEN_DEPTH)


def apply(notes: dict[str, Any], content: Content) -> None:
    for name in notes.get(REMOVED, ()):
        content.properties.pop(name, None)
    content.properties.update(notes.get(ADDED, ()))
    content.shown_id = notes.get(SHOWN_ID, content.shown_id)
    content.first_producer_id = notes.get(_FIRST_PRODUCER, content.first_producer_id)
    content.first_in_group = _FIRST_IN_GROUP in notes
    if _ORIGIN in notes:
        content.original_destination = Address.parse(notes[_ORIGIN])
    if _LINEAGE in notes:
        content.lineage = Lineage(*map(int, notes[_LINEAGE]))
