"""How many scheduled messages wait for each destination and subscriber.

Nothing is kept for a single job, and nothing at all until somebody asks. Each question then reads
only the jobs that have come since the last. One that fires is taken off; after a cancellation,
which is rare, all are read again.
"""

from dataclasses import dataclass, replace

from mantou.core.background.scheduler import Scheduler
from mantou.core.destinations.routes import Routes
from mantou.core.operations import recipients
from mantou.core.operations.recipients import Recipient, Tie
from mantou.core.persistence.log import Log, Message


@dataclass(slots=True)
class JobCount:
    held: int = 0
    scheduled: int = 0
    shared: int = 0  # scheduled for other destinations as well
    mirrored: int = 0  # scheduled for a virtual topic that feeds it
    first_seq: int = 0  # none of them is older

    def __bool__(self) -> bool:
        return bool(self.held or self.scheduled or self.shared or self.mirrored)

    def add(self, job: Message, tie: Tie, amount: int = 1) -> None:
        self.first_seq = min(self.first_seq or job.seq, job.seq)
        if tie is Tie.HELD:
            self.held += amount
        elif tie is Tie.OWN:
            self.scheduled += amount
        elif tie is Tie.SHARED:
            self.shared += amount
        else:
            self.mirrored += amount


class JobCounts:
    def __init__(self, source: Scheduler, routes: Routes) -> None:
        self._routes = routes
        self._queue = source.queue
        self._counts: dict[Recipient, JobCount] = {}
        self._read_through: dict[Log, int] = {}
        self._known_removals = 0
        source.on_fired.append(self._take_off)

    async def of(self, recipient: Recipient) -> JobCount:
        if self._known_removals != self._queue.dequeued:
            self._known_removals = self._queue.dequeued
            self._counts, self._read_through = {}, {}
        ends = {log: log.tail.seq for log in self._queue.logs.values()}
        while log := next(
            (log for log in ends if self._read_through.get(log, 0) < ends[log]), None
        ):
            after_seq = self._read_through.get(log, 0)
            jobs, reached = await self._queue.context.delivery.pages.page(log, after_seq)
            if self._read_through.get(log, 0) == after_seq:  # unless another question read it
                self._read_through[log] = reached
                for job in jobs:
                    if not log.has_lost(job.seq):
                        self._add(job, 1)
        mirrored = sum(
            each.mirrored
            for pattern, each in self._counts.items()
            if each.mirrored and recipients.covers(pattern, recipient)
        )
        return replace(self._counts.get(recipient, JobCount()), mirrored=mirrored)

    def _take_off(self, job: Message) -> None:
        self._known_removals += 1
        if job.seq <= self._read_through.get(job.log, 0):
            self._add(job, -1)

    def _add(self, job: Message, amount: int) -> None:
        for recipient, tie in recipients.ties(self._routes, job).items():
            count = self._counts.setdefault(recipient, JobCount())
            count.add(job, tie, amount)
            if not count:
                del self._counts[recipient]
