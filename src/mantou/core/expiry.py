"""Find the messages of queues that have come due, whether or not a consumer is waiting.

Only the next due time of each log is kept in memory; an index in the store has the rest.
"""

import logging
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING

from mantou.core.clock import Timer
from mantou.core.errors import StoreError
from mantou.core.log import Log
from mantou.core.message import Message, Place
from mantou.core.queue import Queue
from mantou.core.reader import fetch, first_page
from mantou.core.settings import MB

if TYPE_CHECKING:
    from mantou.core.broker import Broker

logger = logging.getLogger("mantou.delivery")

_DUE = attrgetter("due_ms")
_PAGE_ROWS = 256
# A queue's expiries are handled together, once in this long. It also bounds the harm of a jump
# of the wall clock, since timers run on the monotonic one.
_PERIOD_MS = 1_000


class Expiry:
    def __init__(self, broker: "Broker") -> None:
        self._broker = broker
        self._watched: dict[Log, None] = {}
        self._timer: Timer | None = None
        self._wake_ms = 0
        self._sweeping = False

    def watch(self, log: Log, due_ms: int) -> None:
        if log.next_due_ms and log.next_due_ms <= due_ms:
            return
        log.next_due_ms = due_ms
        self._watched[log] = None
        self._arm(due_ms if log.owner is self._broker.scheduler.queue else None)

    def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def _arm(self, due_ms: int | None) -> None:
        if self._sweeping or self._broker.stopping:
            return
        clock = self._broker.clock
        delay_ms = (
            _PERIOD_MS if due_ms is None else min(_PERIOD_MS, max(0, due_ms - clock.now_ms()))
        )
        wake_ms = clock.monotonic_ms() + delay_ms
        if self._timer is not None and self._wake_ms <= wake_ms:
            return
        if self._timer is not None:
            self._timer.cancel()
        self._wake_ms = wake_ms
        self._timer = clock.call_later(delay_ms, self._on_timer)

    def _on_timer(self) -> None:
        self._timer = None
        self._sweeping = True
        self._broker.spawn(self._sweep_all())

    async def _sweep_all(self) -> None:
        now_ms = self._broker.clock.now_ms()
        for log in [log for log in self._watched if log.next_due_ms <= now_ms]:
            del self._watched[log]
            log.next_due_ms = 0
            try:
                await self._sweep(log, now_ms)
            except StoreError as error:
                logger.warning("Looking for expired or scheduled messages failed: %s", error)
                self.watch(log, now_ms + _PERIOD_MS)
        self._sweeping = False
        if self._watched:
            jobs = self._broker.scheduler.queue.logs.values()
            self._arm(min((log.next_due_ms for log in jobs if log.next_due_ms), default=None))

    async def _sweep(self, log: Log, now_ms: int) -> None:
        journal = log.journal
        cached: list[Message] = []
        for message in log.cache.values():
            if message.due_ms > now_ms:
                self.watch(log, message.due_ms)
            elif message.due_ms:
                cached.append(message)
        await self._finish(log, [message.place for message in sorted(cached, key=_DUE)], now_ms)
        after = 0, 0
        while log.count and (log.durable or log.spill_edge.seq > log.floor_seq):
            entries = await journal.call(
                partial(
                    journal.store.due,
                    log.id,
                    spilled=not log.durable,
                    after=after,
                    max_rows=_PAGE_ROWS,
                )
            )
            due = [Place(log, seq, 0, 0, size) for due_ms, seq, size in entries if due_ms <= now_ms]
            count = len(due)
            await self._finish(log, due, now_ms)
            if count < len(entries):
                self.watch(log, entries[count][0])
            if count < _PAGE_ROWS:
                return
            after = entries[-1][:2]

    async def _finish(self, log: Log, places: list[Place], now_ms: int) -> None:
        queue = log.owner
        assert isinstance(queue, Queue)
        while places:
            some = first_page(places, MB)
            del places[: len(some)]
            free = [place for place in some if place.seq not in log.held]
            messages = await log.journal.call(partial(fetch, log, free))
            # One that is with a consumer may yet come back.
            if any(log.held.get(place.seq) is False for place in some):
                self.watch(log, now_ms + _PERIOD_MS)
            self._hand_over(queue, sorted((m for m in messages if m.seq not in log.held), key=_DUE))

    def _hand_over(self, queue: Queue, messages: list[Message]) -> None:
        if not messages or queue.deleted:
            return
        for message in messages:
            queue.take(message.place)
        if queue is self._broker.scheduler.queue:
            self._broker.scheduler.fire(messages)
        else:
            self._broker.dead_letters.expire(queue, messages)
