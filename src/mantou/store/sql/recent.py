"""What the commit log holds and the tables do not yet, with each row as it last stood.

A message that comes and goes between two folds never reaches the tables.
"""

from collections.abc import Iterable, Sequence
from typing import Final

from mantou.core.persistence.storage import LogRecord
from mantou.store.sql.changes import TableChange
from mantou.store.sql.schema import MESSAGES, RECORD_TABLES, Row, Table

_LOGS: Final = RECORD_TABLES[LogRecord]
_FLOOR: Final = _LOGS.columns.index("floor_seq")


class RecentChanges:
    def __init__(self, changes: Sequence[TableChange] = ()) -> None:
        self.messages: dict[int, Row] = {}  # by seq, and none of them in the tables
        self.deleted: set[int] = set()  # from the tables
        self.records: dict[Table, dict[int, Row | None]] = {}
        self._newest_deleted = 0
        self._first_seqs: dict[int, int] = {}  # by log
        self.add(changes)

    @property
    def is_empty(self) -> bool:
        return not (self.messages or self.deleted or self.records)

    def add(self, changes: Sequence[TableChange]) -> None:
        for table, rows, deleted in changes:
            if table is MESSAGES:
                self._add_messages(rows, deleted)
                continue
            records = self.records.setdefault(table, {})
            for row in rows:
                records[row[0]] = row
            for key in deleted:
                records[key] = None

    def alters(self, log_id: int, after_seq: int, through_seq: int) -> bool:
        """Whether the tables may be out of date in this range of a log."""
        first_seq = self._first_seqs.get(log_id)
        if first_seq is not None and first_seq <= through_seq:
            return True
        return self._newest_deleted > after_seq

    def changes(self) -> list[TableChange]:
        """What brings the tables up to date."""
        logs = self.records.get(_LOGS, {})
        rows = [row for row in self.messages.values() if not _is_garbage(row, logs)]
        changes = [TableChange(MESSAGES, rows, sorted(self.deleted))]
        for table, records in self.records.items():
            gone = [key for key, record in records.items() if record is None]
            changes.append(TableChange(table, [each for each in records.values() if each], gone))
        return changes

    def over(self, table: Table, stored: Iterable[Row]) -> list[Row]:
        """A table's records as they stand."""
        records: dict[int, Row | None] = {row[0]: row for row in stored}
        records.update(self.records.get(table, {}))
        return [record for record in records.values() if record]

    def _add_messages(self, rows: Sequence[Row], deleted: Sequence[int]) -> None:
        messages = self.messages
        for row in rows:
            messages[row[0]] = row
            self.deleted.discard(row[0])
            self._first_seqs.setdefault(row[1], row[0])
        for seq in deleted:
            if messages.pop(seq, None) is None:
                self.deleted.add(seq)
                self._newest_deleted = max(self._newest_deleted, seq)


def _is_garbage(message: Row, logs: dict[int, Row | None]) -> bool:
    if message[1] not in logs:
        return False
    log = logs[message[1]]
    return log is None or bool(message[0] <= log[_FLOOR])
