"""Find and cancel scheduled messages, for an operator.

A job is *held* if a consumer or the redelivery plugin put it there for a retry. It then belongs to
the backlog that it left. Any other is a send that has yet to happen.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from heapq import heapify, heappop, heapreplace

from mantou.core.background.scheduler import Scheduler
from mantou.core.destinations import backlog, dead_letter_headers
from mantou.core.destinations.routes import Routes
from mantou.core.destinations.subscription import Subscription
from mantou.core.destinations.subscriptions import Subscriptions
from mantou.core.model.address import Address
from mantou.core.operations import recipients
from mantou.core.operations.actions import discard
from mantou.core.operations.bulk import Action, Bulk
from mantou.core.operations.job_counts import JobCount, JobCounts
from mantou.core.operations.recipients import Tie
from mantou.core.persistence.log import Log, Message, MessageRef
from mantou.core.persistence.reader import Filter
from mantou.core.publishing import job_headers
from mantou.core.publishing.publisher import Publisher

_INDEX_ROWS = 2_000


class Jobs:
    def __init__(
        self, source: Scheduler, publisher: Publisher, routes: Routes, subscriptions: Subscriptions
    ) -> None:
        self._subscriptions = subscriptions
        self._publisher = publisher
        self._routes = routes
        self._scheduler = source
        self._queue = source.queue
        self._counts = JobCounts(source, routes)

    def tie(self, job: Message, whom: Address | Subscription) -> Tie | None:
        if isinstance(whom, Address):
            return recipients.tie(self._routes, job, whom)
        key = dead_letter_headers.subscriber(job.content) if job_headers.is_held(job) else None
        if key is None:
            return None
        if key == whom.key:  # It may just have been deleted.
            return Tie.HELD if whom.answers_for(job.seq) else None
        return Tie.HELD if self._subscriptions.holder_for(key, job.seq) is whom else None

    async def waiting_for(
        self, whom: Address | Subscription, after_seq: int = 0
    ) -> AsyncIterator[Message]:
        if await self._count_by_name(whom) or await self._count_by_former_name(whom):
            async for job in backlog.scan([self._queue], after_seq):
                if self.tie(job, whom):
                    yield job

    async def count(self, whom: Address | Subscription, accepts: Filter | None = None) -> JobCount:
        count = await self._count_by_name(whom)
        has_namesake = isinstance(whom, Subscription) and count.first_seq < whom.id
        if (count and (accepts is not None or has_namesake)) or await self._count_by_former_name(
            whom
        ):
            count = JobCount()
            async for job in self.waiting_for(whom):
                if (accepts is None or accepts(job)) and (tie := self.tie(job, whom)):
                    count.add(job, tie)
        return count

    @asynccontextmanager
    async def pinned(self, number: int) -> AsyncIterator[Message | None]:
        """A job by its `number`, however often it has fired since. Inside, it does not fire."""
        with self._scheduler.holding_back(lambda job: job_headers.number(job) == number):
            await self._queue.commits.commit()  # A firing under way stores the next job.
            yield await self.find(number)

    async def find(self, number: int) -> Message | None:
        return await backlog.find(self._queue, number) or await self._later_form(number)

    async def cancel(self, accepts: Filter, action: Action = discard) -> Bulk:
        """Take out the jobs that match. None of them fires meanwhile, and so none slips through."""
        bulk = Bulk(self._publisher, self._queue, action, remove=True, in_order=False)
        with self._scheduler.holding_back(accepts):
            await self._queue.commits.commit()
            await bulk.run(accepts)
        await self.review_held()
        return bulk

    async def review_held(self) -> None:
        """An operator has taken jobs. Tell the subscriptions that have none left to wait for."""
        now_ms = self._queue.commits.clock.now_ms()
        for subscription in [each for each in self._subscriptions if each.held_until_ms > now_ms]:
            if not (await self.count(subscription)).held:
                subscription.note_none_held()

    async def by_due_time(self) -> AsyncIterator[MessageRef]:
        """Every job, the next to fire first. This reads only the store's index."""
        lanes = [_by_due_time(log) for log in self._queue.logs.values()]
        heads = [(await anext(lane, None), index) for index, lane in enumerate(lanes)]
        heap = [(head, index) for head, index in heads if head is not None]
        heapify(heap)
        while heap:
            (_, _, ref), index = heap[0]
            yield ref
            if (head := await anext(lanes[index], None)) is None:
                heappop(heap)
            else:
                heapreplace(heap, (head, index))

    async def read(self, refs: list[MessageRef]) -> list[Message]:
        """Those that are still there, in the same order."""
        found: dict[int, Message] = {}
        for log in {ref.log for ref in refs}:
            some = [ref for ref in refs if ref.log is log]
            jobs = await self._queue.context.delivery.pages.fetch(log, some)
            found |= {job.seq: job for job in jobs if not log.has_lost(job.seq)}
        return [found[ref.seq] for ref in refs if ref.seq in found]

    async def _count_by_name(self, whom: Address | Subscription) -> JobCount:
        return await self._counts.of(whom if isinstance(whom, Address) else whom.key)

    async def _count_by_former_name(self, whom: Address | Subscription) -> JobCount:
        if isinstance(whom, Address) or not (found := self._subscriptions.conversions.to(whom.key)):
            return JobCount()
        return await self._counts.of(found.former)

    async def _later_form(self, number: int) -> Message | None:
        async for job in backlog.scan([self._queue], number):
            if job_headers.number(job) == number:
                return job
        return None


async def _by_due_time(log: Log) -> AsyncIterator[tuple[int, int, MessageRef]]:
    cached = sorted(((m.due_ms, m.seq, m.ref) for m in log.cache.values()), reverse=True)
    on_disk_through = log.tail.seq if log.durable else log.spill_edge.seq
    after = 0, 0
    while log.count and on_disk_through > log.floor_seq:
        read = partial(
            log.commits.store.due,
            log.id,
            spilled=not log.durable,
            after=after,
            max_rows=_INDEX_ROWS,
        )
        entries = await log.commits.call(read)
        for due_ms, seq, size in entries:
            while cached and cached[-1][:2] < (due_ms, seq):
                yield cached.pop()
            is_cached = not log.durable and seq > on_disk_through
            if seq > log.floor_seq and not (is_cached or log.is_gone(seq)):
                yield due_ms, seq, MessageRef(log, seq, 0, 0, size)
        if len(entries) < _INDEX_ROWS:
            break
        after = entries[-1][:2]
    while cached:
        yield cached.pop()
