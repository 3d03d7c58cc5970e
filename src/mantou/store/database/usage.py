"""Count the bytes that a database holds for us.

The server's own figure includes deleted rows until it gets round to them, so a store that had
reached its limit would go on refusing producers after it was drained.
"""

from collections.abc import Iterable

from mantou.core.persistence.storage import Batch, LogRecord, Record
from mantou.store.sql.changes import ROW_OVERHEAD_BYTES


class Usage:
    def __init__(self, records: Iterable[Record] = ()) -> None:
        self.size_bytes = 0
        # Running totals by log, which never fall.
        self._added: dict[int, int] = {}
        self._removed: dict[int, int] = {}
        for record in records:
            if isinstance(record, LogRecord):
                self._note_log(record)

    def note(self, batch: Batch) -> None:
        for log_id, newest in {row[1]: row for row in batch.messages}.items():
            self._add(log_id, newest[2], newest[3])
        for (kind, key), record in batch.records.items():
            if isinstance(record, LogRecord):
                self._note_log(record)
            elif kind is LogRecord:
                self.size_bytes -= self._added.pop(key, 0) - self._removed.pop(key, 0)

    def _note_log(self, log: LogRecord) -> None:
        self._add(log.id, log.last_ordinal, log.last_volume)
        removed = log.removed_volume + ROW_OVERHEAD_BYTES * log.removed_count
        self.size_bytes -= removed - self._removed.get(log.id, 0)
        self._removed[log.id] = removed

    def _add(self, log_id: int, count: int, volume: int) -> None:
        growth = volume + ROW_OVERHEAD_BYTES * count - self._added.get(log_id, 0)
        if growth > 0:
            self._added[log_id] = self._added.get(log_id, 0) + growth
            self.size_bytes += growth
