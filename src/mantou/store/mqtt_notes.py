"""What those who read a store without a broker have to know of MQTT's notes."""

import re
from collections import defaultdict
from collections.abc import Iterable

from mantou.core.model.address import Address
from mantou.core.mqtt import records
from mantou.core.mqtt.filters import Filter
from mantou.core.persistence.storage import NoteRecord

_FIRST_NUMBER = re.compile(rb"\[(\d{1,19}),")


def names_by_session(notes: Iterable[NoteRecord]) -> dict[int, list[Address]]:
    """The topics for which each keeps a backlog, by its subscription's ID. Notes must be sound."""
    names = defaultdict(list)
    for note in notes:
        if note.name == records.FILTER:
            session_id, *fields = records.read(note)
            if (found := Filter(*fields)).is_durable:
                names[session_id].append(found.name)
    return names


def session_of(note: NoteRecord) -> int | None:
    """The ID of its subscription, as far as even a damaged one tells."""
    found = _FIRST_NUMBER.match(note.value)
    return int(found[1]) if found and note.name.startswith(records.PREFIX) else None


def damaged_will(note: NoteRecord) -> str | None:
    """Its name, if it is a will whose message fails its checksum. The note must be sound."""
    if note.name != records.WILL:
        return None
    client_id, *_, sealed, text = records.read(note)
    try:
        records.will_payload(sealed, text)
    except ValueError:
        return f"the will of client {client_id!r}"
    return None
