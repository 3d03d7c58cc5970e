"""Notice rows that a read should have found, and have the store say what became of them.

A jump in a log's ordinals is *unexplained* where nothing was ever removed, and is audited at once.
Elsewhere it may be harmless, so a log is audited for it only once in a while. The store raises if
the rows are hidden. If they are gone they are a loss, and come off the log's totals, so that no
later audit finds them again.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Final

from mantou.core.background.quarantine import MISSING, Quarantine
from mantou.core.destinations.queue import Queue
from mantou.core.destinations.topic import subscribers_of
from mantou.core.model.runtime import Runtime
from mantou.core.model.settings import MB
from mantou.core.persistence.log import Log, MessageRef
from mantou.core.persistence.losses import Losses, place_of
from mantou.core.persistence.storage import MessageRow

_MIN_REST_MS: Final = 60_000
_REST_MS_PER_ROW: Final = 1
_PAGE_ROWS: Final = 1_024


@dataclass(slots=True)
class _Audited:
    at_ms: float = -math.inf  # by the monotonic clock
    through_seq: int = 0  # An unexplained jump was audited, which judged all up to here.
    must_recount: bool = False


class Audits:
    """The inspector of `Pages`. Its coroutines are for a job that has its turn at the store."""

    def __init__(
        self, runtime: Runtime, losses: Losses, quarantine: Quarantine, jobs: Queue
    ) -> None:
        self._runtime = runtime
        self._losses = losses
        self._quarantine = quarantine
        self._jobs = jobs
        self._audited: dict[Log, _Audited] = {}
        self._owed: dict[Log, None] = {}
        self._scheduled: set[Log] = set()

    def tick(self) -> None:
        """Make up for audits that had to wait. No jump would show a job that its index hides."""
        for log in self._jobs.logs.values():
            if log.durable and log.count:
                self.owe(log)
        for log in [log for log in self._audited if log.dropped]:
            del self._audited[log]
            self._owed.pop(log, None)
        for log in self._owed:
            if log not in self._scheduled and self._is_due(log):
                self._scheduled.add(log)
                log.commits.schedule(partial(self._make_up, log))

    def owe(self, log: Log) -> None:
        self._audited.setdefault(log, _Audited())
        self._owed[log] = None

    def is_owed(self, log: Log) -> bool:
        return log in self._owed

    async def check_page(
        self, log: Log, after_seq: int, after_ordinal: int | None, rows: list[MessageRow]
    ) -> None:
        """`rows` follow that position, or are none and so the log should end there."""
        first = rows[0][2] if rows else log.tail.ordinal + 1
        if rows and rows[-1][2] - first >= len(rows):
            await self._suspect(log, after_seq)
        elif isinstance(log.owner, Queue):
            if first - 1 not in (after_ordinal, log.deleted_count):
                await self._suspect(log, after_seq)
        elif after_seq <= log.floor_seq:
            if first - 1 > log.floor().ordinal:
                await self._suspect(log, log.floor_seq)
        elif not rows or (after_ordinal is not None and first - 1 > after_ordinal):
            await self._suspect(log, after_seq)

    async def read_again(self, log: Log, refs: list[MessageRef]) -> list[MessageRow]:
        """Look in the log's index for rows that the table did not have."""
        rows: list[MessageRow] = []
        for ref in refs:
            if ref.seq <= log.floor_seq or log.is_gone(ref.seq):
                continue
            found = await _read(log, ref.seq - 1, ref.seq)
            rows += found
            if not found and ref.ordinal:  # With none it was a guess, such as an operator's.
                await self._suspect(log, ref.seq - 1)
        return rows

    def set_aside(self, log: Log, refs: list[MessageRef]) -> None:
        self._quarantine.take(log, refs)

    async def _suspect(self, log: Log, after_seq: int) -> None:
        audited = self._audited.setdefault(log, _Audited())
        explained_seq = max(log.gaps.through_seq, audited.through_seq)
        if isinstance(log.owner, Queue) or after_seq < explained_seq:
            await self._audit_if_due(log)
        else:
            await self.audit(log)
            audited.through_seq = log.tail.seq

    def _is_due(self, log: Log) -> bool:
        since_ms = self._runtime.clock.monotonic_ms() - self._audited.get(log, _Audited()).at_ms
        return since_ms >= max(_MIN_REST_MS, _REST_MS_PER_ROW * log.count)

    async def _make_up(self, log: Log) -> None:
        self._scheduled.remove(log)
        await self._audit_if_due(log)

    async def _audit_if_due(self, log: Log) -> None:
        self.owe(log)
        if self._is_due(log):
            await self.audit(log)

    async def audit(self, log: Log) -> None:
        audited = self._audited.setdefault(log, _Audited())
        if await log.commits.store.audit(log.id) or audited.must_recount or await _lacks_tail(log):
            audited.must_recount = not await self._write_off(log)
        audited.at_ms = self._runtime.clock.monotonic_ms()
        if not audited.must_recount:
            self._owed.pop(log, None)

    async def _write_off(self, log: Log) -> bool:
        """Make the log's totals those of its rows. False if a consumer has a missing one."""
        is_queue = isinstance(log.owner, Queue)
        for cursor in log.cursors if is_queue else ():  # None may keep a copy of what is gone.
            cursor.reset(cursor.next_position())
            self._runtime.defer(cursor.wake)
        floor_seq = -1
        while floor_seq != log.floor_seq:  # A trim or a purge meanwhile spoils the count.
            floor_seq = log.floor_seq
            count, volume, in_flight = await _shortfall(log)
        if log.dropped:
            return True
        if in_flight:  # Their sizes are unknown, and come off when they are finished.
            count, volume = count - in_flight, 0
        log.removed_count += count
        log.removed_volume += volume
        if not is_queue:
            _note_gaps(log, count, volume)
        log.commits.save_now(log)
        if count > 0:
            self._losses.add(place_of(log), count, MISSING)
        return not in_flight


async def _lacks_tail(log: Log) -> bool:
    """The store takes the newest rows at their word, where the log's record is older than they."""
    seq = log.tail.seq
    return seq > max(log.recorded_seq, log.floor_seq) and not await _read(log, seq - 1, seq)


async def _shortfall(log: Log) -> tuple[int, int, int]:
    """The messages and bytes that a log lacks as of now, and how many of those are in flight."""
    count, volume, after_seq = log.count, log.volume, log.floor_seq
    in_flight = {seq for seq in log.held if log.is_taken(seq)}
    removed = {seq for seq in log.held if seq not in in_flight and seq not in log.gaps.hidden}
    while rows := await _read(log, after_seq, log.tail.seq):
        after_seq = rows[-1][0]
        sizes = [len(row[8]) for row in rows if row[0] not in removed]
        count, volume = count - len(sizes), volume - sum(sizes)
        in_flight.difference_update(row[0] for row in rows)
    return count, volume, len(in_flight)


async def _read(log: Log, after_seq: int, through_seq: int) -> list[MessageRow]:
    return await log.commits.store.read(
        log.id,
        spilled=False,
        after_seq=after_seq,
        through_seq=through_seq,
        max_rows=_PAGE_ROWS,
        max_bytes=MB,
    )


def _note_gaps(log: Log, count: int, volume: int) -> None:
    log.gaps.count += count
    log.gaps.volume += volume
    log.gaps.note(log.tail.seq)
    log.note_progress()
    if not log.count:
        log.trim(log.tail)
    for subscription in subscribers_of(log):
        if (acks := subscription.acks_if_any(log)) is not None:
            acks.recount()
