"""Named values in the store, written in the same commit as the messages that they describe."""

from collections.abc import Callable

from mantou.core.persistence.group_commit import GroupCommit
from mantou.core.persistence.storage import Batch, NoteRecord

# Each holds a sentence for the operator, and is there only while that work is not finished.
UNFINISHED_IMPORT = "unfinished:import"
UNFINISHED_MIGRATION = "unfinished:migration"


class Metadata:
    def __init__(self, commits: GroupCommit) -> None:
        self._commits = commits
        self._ids: dict[str, int] = {}
        self.at_start: dict[str, bytes] = {}

    def __contains__(self, name: str) -> bool:
        """Whether a note of this name is stored, or may be."""
        return name in self._ids

    def reserve(self, name: str) -> int:
        if name not in self._ids:
            self._ids[name] = self._commits.next_id()
        return self._ids[name]

    def restore(self, record: NoteRecord) -> None:
        self._ids[record.name] = record.id
        self.at_start[record.name] = record.value

    def write(self, name: str, value: bytes | None) -> Callable[[Batch], None]:
        """Return the write that sets a note, or deletes it, for a `Change` to carry."""
        note_id = self.reserve(name)
        record = None if value is None else NoteRecord(note_id, name, value)
        return lambda batch: batch.records.__setitem__((NoteRecord, note_id), record)
