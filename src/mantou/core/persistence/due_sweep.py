"""Find the messages that have come due, whether or not a consumer is waiting.

Only the next due time of each log is kept in memory; an index in the store has the rest. Queues,
subscriptions and the scheduler each have a sweep of their own, so that none waits for another.
"""

from collections.abc import Awaitable, Callable
from functools import partial

from mantou.core.model.clock import Timer
from mantou.core.model.runtime import Runtime
from mantou.core.persistence.due_index import DueIndex
from mantou.core.persistence.log import Log, MessageRef
from mantou.core.persistence.pages import Pages

_PAGE_ROWS = 256
_FIRST_ROWS = 8  # Most sweeps of the scheduler find one message.
# Expiries are handled together, once in this long. It also bounds the harm of a jump of the wall
# clock, since timers run on the monotonic one.
_PERIOD_MS = 1_000

Finish = Callable[[Log, list[MessageRef]], Awaitable[None]]
"""Deals with a page of due messages, of which only the sequence and the size are known."""


class DueSweep:
    finish: Finish  # set by the part that deals with them

    def __init__(self, runtime: Runtime, pages: Pages, *, is_punctual: bool = False) -> None:
        self._runtime = runtime
        self._pages = pages
        self._is_punctual = is_punctual
        self._watched: dict[Log, int] = {}  # and when the first of its messages is due
        self._timer: Timer | None = None
        self._wake_ms = 0
        self._sweeping = False

    def watch(self, log: Log, due_ms: int) -> None:
        known_ms = self._watched.get(log)
        if known_ms is None or due_ms < known_ms:
            self._watched[log] = due_ms
            self._arm(due_ms)

    def _arm(self, due_ms: int) -> None:
        if self._sweeping:
            return
        clock, delay_ms = self._runtime.clock, _PERIOD_MS
        if self._is_punctual:
            delay_ms = min(_PERIOD_MS, max(0, due_ms - clock.now_ms()))
        wake_ms = clock.monotonic_ms() + delay_ms
        if self._timer is not None:
            if self._wake_ms <= wake_ms:
                return
            self._timer.cancel()
        self._wake_ms = wake_ms
        self._timer = clock.call_later(delay_ms, self._on_timer)

    def _on_timer(self) -> None:
        self._timer = None
        if not self._runtime.stopping:
            self._sweeping = True
            self._runtime.spawn(self._sweep_all())

    async def _sweep_all(self) -> None:
        now_ms = self._runtime.clock.now_ms()
        # One that is empty leaves too, or it would keep its topic in memory until that time.
        for log in [log for log, ms in self._watched.items() if ms <= now_ms or not log.count]:
            del self._watched[log]
            if log.count and not await self._sweep_contained(log, now_ms):
                self.watch(log, now_ms + _PERIOD_MS)
        self._sweeping = False
        if self._watched:
            self._arm(min(self._watched.values()))

    async def _sweep_contained(self, log: Log, now_ms: int) -> bool:
        with self._runtime.faults.contained("Looking for expired or scheduled messages"):
            await self._sweep(log, now_ms)
            return True
        return False

    async def _sweep(self, log: Log, now_ms: int) -> None:
        commits = log.commits
        if log.cache:
            index = log.due_index = log.due_index or DueIndex()
            index.extend([(m.due_ms, m.seq) for m in log.cached_after(index.through_seq)])
            due = [log.cache[seq].ref for seq in index.due(now_ms, log.cache)]
            if next_ms := index.next_due_ms():
                self.watch(log, next_ms)
            await self._finish_all(log, due)
        after, rows = (0, 0), _FIRST_ROWS
        while log.count and (log.durable or log.spill_edge.seq > log.floor_seq):
            entries = await commits.call(
                partial(
                    commits.store.due,
                    log.id,
                    spilled=not log.durable,
                    after=after,
                    max_rows=rows,
                )
            )
            due = [
                MessageRef(log, seq, 0, 0, size)
                for due_ms, seq, size in entries
                if due_ms <= now_ms
            ]
            count = len(due)
            await self._finish_all(log, due)
            if count < len(entries):
                self.watch(log, entries[count][0])
            if count < rows:
                return
            after, rows = entries[-1][:2], _PAGE_ROWS

    async def _finish_all(self, log: Log, refs: list[MessageRef]) -> None:
        refs = [ref for ref in refs if ref.seq > log.floor_seq]
        start = 0
        while start < len(refs):
            some = self._pages.first_page(refs[start : start + _PAGE_ROWS])
            start += len(some)
            await self.finish(log, some)
