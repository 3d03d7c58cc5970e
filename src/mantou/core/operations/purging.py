"""Purge a queue up to a sequence, in time that depends only on what came after it.

A purge raises each log's floor, and has to know how much stays above it. That takes a read, since
consumers with selectors leave holes. What they finish during that read is taken off the count.
The read also finds the earlier messages that have come back from a retry, which go one by one.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from mantou.core.destinations import lineage
from mantou.core.destinations.queue import Queue
from mantou.core.persistence.log import Log, MessageRef
from mantou.core.sessions.xa import Branches


class Purged(NamedTuple):
    messages: int
    in_flight: int  # of those, what consumers still have
    at_seq: int  # the broker's sequence at that moment


async def purge(queue: Queue, branches: Branches, through_seq: int | None = None) -> Purged:
    await queue.commits.last_shown_seq()
    floors, returned = None, []
    with ExitStack() as stack:
        if through_seq is not None and not queue.deleted:
            counts = [_Newer(queue, log, through_seq) for log in queue.logs.values()]
            for each in counts:
                stack.enter_context(each.following())
            for each in counts:
                await each.read()
            floors = [each.floor() for each in counts]
            returned = [ref for each in counts for ref in each.returned.values()]
    count, in_flight = queue.purge(floors)
    held, elsewhere = queue.purge_above_floor(returned)
    # In one batch, or a branch that is recovered would finish them a second time.
    for ref in elsewhere:
        queue.commits.save_next(ref.log)
    if elsewhere:
        branches.unstore_void_acks()
    outcome = Purged(count + len(returned), in_flight + held, queue.commits.sequence)
    await queue.commits.commit()
    return outcome


class _Newer:
    """Counts a log's messages after a sequence."""

    def __init__(self, queue: Queue, log: Log, after_seq: int) -> None:
        self._pages = queue.context.delivery.pages
        self._acks = queue.acks(log)
        self._log = log
        self.returned: dict[int, MessageRef] = {}  # those among them that first came before it
        self._through_seq = after_seq
        self._end = log.tail
        self._after_seq = self._read_seq = min(after_seq, log.tail.seq)
        self._count = self._volume = 0

    @contextmanager
    def following(self) -> Iterator[None]:
        self._acks.on_finish.append(self._subtract)
        try:
            yield
        finally:
            self._acks.on_finish.remove(self._subtract)

    async def read(self) -> None:
        while self._read_seq < self._end.seq and not self._log.dropped:
            log, after_seq = self._log, self._read_seq
            messages, self._read_seq = await self._pages.page(log, after_seq)
            for seq, ref in log.damaged.items():  # which no page shows
                is_read = after_seq < seq <= min(self._read_seq, self._end.seq)
                if is_read and log.is_taken(seq):
                    self._count += 1
                    self._volume += ref.size
            for message in messages:
                if message.seq <= self._end.seq and not log.has_lost(message.seq):
                    self._count += 1
                    self._volume += message.ref.size
                    if lineage.first_seq(message) <= self._through_seq:
                        self.returned[message.seq] = message.ref

    def floor(self) -> MessageRef:
        """Its ordinal and volume are the log's totals of removals, once all before it are gone."""
        end = self._end
        return MessageRef(
            self._log, self._after_seq, end.ordinal - self._count, end.volume - self._volume
        )

    def _subtract(self, refs: list[MessageRef]) -> None:
        for ref in refs:
            is_counted = self._after_seq < ref.seq <= self._read_seq or ref.seq > self._end.seq
            if is_counted:
                self._count -= 1
                self._volume -= ref.size
                self.returned.pop(ref.seq, None)
