"""Find the messages that no log needs any more, a few at a time.

Nothing here has to survive a crash: the floors are in the log records, and a survey after each
start finds what was left behind.
"""

from collections.abc import Mapping

from mantou.core.persistence.storage import LogRecord, Record, RecordKey
from mantou.store.sql.queries import MAX_INTEGER, Plan, Query, first_seqs
from mantou.store.sql.schema import Dialect

_STEP_ROWS = 256
_STEP_BYTES = 2 * 1024 * 1024
_STEP_LOGS = 16


class Garbage:
    def __init__(self, dialect: Dialect, *, survey: bool) -> None:
        self._dialect = dialect
        self._floors: dict[int, int] = {}  # of the logs that may hold garbage
        # Where to go on from. PostgreSQL would otherwise wade through dead index entries.
        self._swept: dict[int, int] = {}
        self._surveyed_log_id: int | None = -1 if survey else None

    @property
    def is_waiting(self) -> bool:
        return bool(self._floors) or self._surveyed_log_id is not None

    def raise_floor(self, log_id: int, seq: int) -> None:
        if seq > max(self._swept.get(log_id, 0), self._floors.get(log_id, 0)):
            self._floors[log_id] = seq

    def note(self, records: Mapping[RecordKey, Record | None]) -> None:
        """Take in the records of a batch that was committed."""
        for (kind, log_id), record in records.items():
            if isinstance(record, LogRecord):
                self._floors.pop(log_id, None)
                self.raise_floor(log_id, record.floor_seq)
            elif kind is LogRecord:
                self._floors[log_id] = MAX_INTEGER

    def find(self) -> Plan[dict[int, list[int]]]:
        """Return some garbage by log. It is found again unless `deleted` is told of it."""
        if not self._floors:
            yield from self._survey()
        found: dict[int, list[int]] = {}
        rows = _STEP_ROWS
        for _ in range(_STEP_LOGS):
            log_id = next((each for each in self._floors if each not in found), None)
            if log_id is None or rows <= 0:
                break
            after, floor = self._swept.get(log_id, 0), self._floors[log_id]
            seqs = yield from first_seqs(self._dialect, log_id, after, floor, rows, _STEP_BYTES)
            if seqs:
                found[log_id] = seqs
                rows -= len(seqs)
            else:
                self._finish(log_id)
        return found

    def deleted(self, found: Mapping[int, list[int]]) -> None:
        for log_id, seqs in found.items():
            self._swept[log_id] = seqs[-1]
            if seqs[-1] == self._floors[log_id]:
                self._finish(log_id)
            else:
                # To the back of the line, so that a long log does not hold up the others.
                self._floors[log_id] = self._floors.pop(log_id)

    def _finish(self, log_id: int) -> None:
        floor = self._floors.pop(log_id)
        if floor == MAX_INTEGER:
            self._swept.pop(log_id, None)
        else:
            self._swept[log_id] = floor

    def _survey(self) -> Plan[None]:
        for _ in range(_STEP_LOGS):
            if self._surveyed_log_id is None:
                return
            rows = yield Query(
                "SELECT log_id, seq, floor_seq FROM (SELECT log_id, seq FROM mantou_messages"
                " WHERE log_id > ? ORDER BY log_id, seq LIMIT 1) oldest"
                " LEFT JOIN mantou_logs ON id = log_id",
                (self._surveyed_log_id,),
            )
            self._surveyed_log_id = rows[0][0] if rows else None
            for log_id, oldest_seq, floor_seq in rows:
                floor = MAX_INTEGER if floor_seq is None else floor_seq
                if oldest_seq <= floor:
                    self._floors[log_id] = floor
