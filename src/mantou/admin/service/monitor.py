"""What has to be watched over time: the last hour's rates, growth, and how long commits take."""

import asyncio
import contextlib
from bisect import bisect_left
from collections import deque
from collections.abc import AsyncIterator
from itertools import pairwise

from mantou.admin.errors import NotActive
from mantou.admin.node import Node
from mantou.admin.service.ages import Ages
from mantou.admin.service.backlogs import backlogs
from mantou.admin.service.listing import slices
from mantou.admin.views import Sample
from mantou.core.broker import Broker
from mantou.core.model.address import Address

SAMPLE_MS = 5_000
GROWTH_MINUTES = 3
COMMIT_BUCKETS_S = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0)
_HISTORY_MS = 3_600_000
_POLL_S = 0.5
# Counting backlogs visits every destination, so it skips a sample for each this many.
DESTINATIONS_A_SAMPLE = 10_000


class Monitor:
    def __init__(self, node: Node) -> None:
        self.ages = Ages()
        self.samples: deque[Sample] = deque(maxlen=_HISTORY_MS // SAMPLE_MS + 1)
        self.commit_counts = [0] * (len(COMMIT_BUCKETS_S) + 1)
        self.commit_seconds = 0.0
        # The backlogs that grew in each of the last minutes, and by how much in all.
        self.growth: dict[Address, int] = {}
        self._node = node
        self._broker: Broker | None = None
        self._task: asyncio.Task[None] | None = None
        self._requests: set[asyncio.Timeout] = set()
        self._last: tuple[int, int, int] | None = None  # a sample's time, enqueued and dequeued
        self._minutes: deque[dict[Address, int]] = deque(maxlen=GROWTH_MINUTES + 1)
        self._next_minute_ms = 0
        self._backlog = 0
        self._samples_to_skip = 0

    def start(self) -> None:
        self._task = asyncio.create_task(self._run())

    def stop(self) -> None:
        if self._task is not None:
            self._task.cancel()

    @contextlib.asynccontextmanager
    async def while_broker_lasts(self) -> AsyncIterator[None]:
        """End a request with its broker, which answers nothing once it has lost the store."""
        self._follow()
        deadline = asyncio.timeout(None)
        try:
            async with deadline:
                if self._broker is not None:
                    self._requests.add(deadline)
                yield
        except TimeoutError:
            if not deadline.expired():
                raise
            raise NotActive(
                "This broker stopped serving during the request. Check on the active one whether "
                "the change was made."
            ) from None
        finally:
            self._requests.discard(deadline)

    async def sample(self) -> None:
        """Take a sample, if one is due."""
        self._follow()
        broker = self._broker
        if broker is None:
            return
        now = broker.clock.monotonic_ms(), broker.counters.enqueued, broker.counters.dequeued
        last = self._last or (now[0] - SAMPLE_MS, *now[1:])
        if now[0] - last[0] < SAMPLE_MS:
            return
        self._last, seconds = now, (now[0] - last[0]) / 1000
        if self._samples_to_skip and now[0] < self._next_minute_ms:
            self._samples_to_skip -= 1
        else:
            await self._count_backlogs(broker, now[0])
        self.samples.append(
            Sample(
                time_ms=broker.clock.now_ms(),
                enqueued_per_second=round(max(0, now[1] - last[1]) / seconds, 2),
                dequeued_per_second=round(max(0, now[2] - last[2]) / seconds, 2),
                backlog=self._backlog,
            )
        )
        while self.samples[-1].time_ms - self.samples[0].time_ms > _HISTORY_MS:
            self.samples.popleft()

    async def _count_backlogs(self, broker: Broker, now_ms: int) -> None:
        waiting = (await backlogs(broker)).counts
        self._backlog = sum(waiting.values())
        self._samples_to_skip = len(broker.destinations) // DESTINATIONS_A_SAMPLE
        if now_ms >= self._next_minute_ms:
            self._next_minute_ms = now_ms + 60_000
            self._minutes.append(waiting)
            growth = await _growth(list(self._minutes))
            if broker is self._broker:
                self.growth = growth

    async def _run(self) -> None:
        while True:
            await self.sample()
            await asyncio.sleep(_POLL_S)

    def _follow(self) -> None:
        broker = self._node.broker
        if broker is self._broker:
            return
        self._broker, self._last, self._next_minute_ms = broker, None, 0
        self.ages.clear()
        self.samples.clear()
        self._minutes.clear()
        self.growth = {}
        while self._requests:
            self._requests.pop().reschedule(0)
        if broker is not None:
            broker.commits.on_commit = self._count_commit

    def _count_commit(self, seconds: float) -> None:
        self.commit_counts[bisect_left(COMMIT_BUCKETS_S, seconds)] += 1
        self.commit_seconds += seconds


async def _growth(minutes: list[dict[Address, int]]) -> dict[Address, int]:
    if len(minutes) <= GROWTH_MINUTES:
        return {}
    return {
        address: minutes[-1][address] - minutes[0].get(address, 0)
        async for addresses in slices(minutes[-1])
        for address in addresses
        if all(a.get(address, 0) < b.get(address, 0) for a, b in pairwise(minutes))
    }
