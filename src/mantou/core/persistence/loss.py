"""Confirmed messages that damage has taken. Each loss is a note, until an operator dismisses it."""

import json
from typing import Final, NamedTuple

from mantou.core.persistence.storage import NoteRecord

NOTE_PREFIX: Final = "loss:"


class Loss(NamedTuple):
    found_ms: int
    where: str  # a destination or a subscription, for people. Empty if nobody can tell
    messages: int | None  # None if nobody can tell
    cause: str  # one sentence

    def note(self, note_id: int) -> NoteRecord:
        return NoteRecord(note_id, f"{NOTE_PREFIX}{note_id}", json.dumps(self._asdict()).encode())

    @classmethod
    def of(cls, note: NoteRecord) -> "Loss":
        return cls(**json.loads(note.value))
