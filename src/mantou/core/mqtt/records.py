"""The notes in which MQTT's state is stored. Each is a JSON list, and changes on its own.

A note of a session begins with the ID of that session's subscription.
"""

import json
from base64 import b64decode
from typing import Any, Final

from mantou.core.persistence.checksums import is_payload_sound
from mantou.core.persistence.group_commit import GroupCommit
from mantou.core.persistence.storage import Batch, NoteRecord, Record

PREFIX: Final = "mqtt:"
SESSION: Final = "mqtt:session"
FILTER: Final = "mqtt:filter"
OWED: Final = "mqtt:owed"
RECEIVED: Final = "mqtt:received"
SENT: Final = "mqtt:sent"
WILL: Final = "mqtt:will"

_SHAPES: Final[dict[str, list[type]]] = {
    SESSION: [int, int],  # its expiry in seconds
    FILTER: [int, str, int, bool, bool, int, bool],  # the fields of a `Filter`
    OWED: [int, str, str],  # a filter, and the topic after which it awaits retained messages
    RECEIVED: [int, int],  # a packet ID, from a PUBLISH with QoS 2 until its PUBREL
    SENT: [int, int, int, int],  # a packet ID until its PUBCOMP, and its message's log and seq
    # The client ID, the user's name and groups, the delay and the expiry in seconds, whether it is
    # to be retained, and its message's sealed encoding and payload, in Base64.
    WILL: [str, list, int, int, bool, int, str],
}


def note(note_id: int, name: str, *fields: object) -> NoteRecord:
    return NoteRecord(note_id, name, json.dumps(fields, separators=(",", ":")).encode())


def read(record: NoteRecord) -> list[Any]:
    """Raises ValueError if it is damaged."""
    fields = json.loads(record.value)
    if not isinstance(fields, list) or list(map(type, fields)) != _SHAPES.get(record.name):
        raise ValueError(record.name)
    return fields


def will_payload(sealed: int, text: str) -> bytes:
    """From the last two fields of a will. Raises ValueError if it fails its checksum."""
    if not is_payload_sound(sealed, payload := b64decode(text)):
        raise ValueError(WILL)
    return payload


def flaw(record: Record) -> str | None:
    """What is wrong with it, if anything. Any other kind of record passes."""
    if isinstance(record, NoteRecord) and record.name.startswith(PREFIX):
        try:
            read(record)
        except (ValueError, RecursionError):
            return f"the note {record.name[:40]!r} of an MQTT client cannot be read"
    return None


class Records:
    """What is changed in one turn is stored in one commit, with the subscriptions' own records."""

    def __init__(self, commits: GroupCommit) -> None:
        self.commits = commits
        self._unsaved: dict[int, NoteRecord | None] = {}
        self._saving: dict[int, NoteRecord | None] = {}

    def put(self, note_id: int, name: str, *fields: object) -> int:
        """With an ID of 0 it is a new note. Return its ID."""
        note_id = note_id or self.commits.next_id()
        self._unsaved[note_id] = note(note_id, name, *fields)
        self.commits.save_next(self)
        return note_id

    def delete(self, note_id: int) -> None:
        if note_id:
            self._unsaved[note_id] = None
            self.commits.save_next(self)

    def delete_in(self, note_id: int, batch: Batch) -> None:
        self._unsaved.pop(note_id, None)
        batch.records[NoteRecord, note_id] = None

    def save(self, batch: Batch) -> None:
        self._saving, self._unsaved = self._unsaved, {}
        for note_id, record in self._saving.items():
            batch.records[NoteRecord, note_id] = record

    def saved(self, committed: bool) -> None:
        if not committed:
            self._unsaved = self._saving | self._unsaved
        self._saving = {}
