"""What expiry has taken out of the middle of a subscriptions' log. It is stored as a note."""

import struct
from typing import Final

from mantou.core.persistence.storage import NoteRecord

NOTE_PREFIX: Final = "gaps:"


class Gaps:
    __slots__ = ("count", "hidden", "hiding", "is_stored", "through_seq", "version", "volume")

    def __init__(self) -> None:
        # Of the rows above the floor that are deleted.
        self.count = 0
        self.volume = 0
        self.hidden: dict[int, None] = {}  # expired, and kept for a consumer that has them
        self.hiding: list[int] = []  # hidden if, and only if, the next batch commits
        self.through_seq = 0  # nothing is missing or hidden beyond this
        self.version = 0
        self.is_stored = False

    def note(self, seq: int) -> None:
        self.through_seq = max(self.through_seq, seq)
        self.version += 1

    def record(self, log_id: int, leaving: list[tuple[int, int]]) -> NoteRecord | None:
        """As they will be once these (seq, size) are deleted too."""
        gone = dict(leaving)
        hidden = [seq for seq in (*self.hidden, *self.hiding) if seq not in gone]
        if not (self.count or gone or hidden):
            return None
        self.is_stored = True
        through_seq = max(self.through_seq, *gone, *hidden, 0)
        numbers = self.count + len(gone), self.volume + sum(gone.values()), through_seq, *hidden
        return NoteRecord(
            log_id, f"{NOTE_PREFIX}{log_id}", struct.pack(f"<{len(numbers)}q", *numbers)
        )

    def restore(self, record: NoteRecord) -> None:
        numbers = struct.unpack(f"<{len(record.value) // 8}q", record.value)
        self.count, self.volume, self.through_seq = numbers[:3]
        self.hidden = dict.fromkeys(numbers[3:])
        self.is_stored = True
