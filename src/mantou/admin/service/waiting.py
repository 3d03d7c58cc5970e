"""The scheduled messages that are bound for a destination or a subscriber.

Those that are held for a retry belong to its backlog, so whatever empties that takes them too. It
keeps them back, takes the backlog, and takes them last. So none escapes by changing sides.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from mantou.admin.service.caller import Caller
from mantou.admin.service.selection import Selection, filter_for
from mantou.core.broker import Broker
from mantou.core.destinations.subscription import Subscription
from mantou.core.model.address import Address
from mantou.core.operations.bulk import Action, Bulk
from mantou.core.operations.job_counts import JobCount
from mantou.core.operations.recipients import Tie
from mantou.core.persistence.log import Message
from mantou.core.persistence.reader import Filter, both
from mantou.core.publishing import job_headers


class Waiting:
    def __init__(self, caller: Caller, whom: Address | Subscription, selection: Selection) -> None:
        self._broker = caller.broker
        self._jobs = caller.broker.jobs
        self._whom = whom
        unbounded = replace(selection, through=None)
        self._accepts = filter_for(caller, caller.broker.scheduler.queue, unbounded, None)
        if (through := selection.through) is not None:
            self._accepts = both(lambda job: job_headers.first_seq(job) <= through, self._accepts)

    async def count(self) -> JobCount:
        return await self._jobs.count(self._whom, self._accepts)

    async def held_at(self, seq: int) -> int:
        """How many were held when the broker's sequence stood there, if kept back since."""
        accepts = both(lambda job: job.seq <= seq, self._accepts)
        has_any = (await self._jobs.count(self._whom)).held  # which spares a scan
        return has_any and (await self._jobs.count(self._whom, accepts)).held

    @asynccontextmanager
    async def kept_back(self) -> AsyncIterator[None]:
        """Inside, no held one returns to the backlog."""
        with self._broker.scheduler.holding_back(self._tied(Tie.HELD)):
            await self._broker.commits.commit()  # One may be on its way.
            yield

    async def cancel_held(self, emptied_at_seq: int | None = None) -> int:
        """One that was held after the backlog was emptied has been counted there, as in flight."""
        counted = 0

        def discard(job: Message) -> list[Message]:
            nonlocal counted
            counted += emptied_at_seq is None or job.seq <= emptied_at_seq
            return []

        def was_there(job: Message) -> bool:
            return emptied_at_seq is None or job_headers.first_seq(job) <= emptied_at_seq

        await self._take_held(discard, was_there)
        return counted

    async def move_held(self, action: Action) -> Bulk | None:
        return await self._take_held(on_held(self._broker, action), None)

    async def cancel_all(self) -> int:
        """But for those that others wait for too."""
        count = await self._jobs.count(self._whom)
        if not (count.held or count.scheduled):
            return 0
        return (await self._jobs.cancel(self._tied(Tie.HELD, Tie.OWN))).done

    async def _take_held(self, action: Action, accepts: Filter | None) -> Bulk | None:
        if not (await self._jobs.count(self._whom)).held:  # which spares a scan
            return None
        is_held = self._tied(Tie.HELD)
        return await self._jobs.cancel(both(is_held, accepts) or is_held, action)

    def _tied(self, *ties: Tie) -> Filter:
        def accepts(job: Message) -> bool:
            is_bound_here = self._jobs.tie(job, self._whom) in ties
            return is_bound_here and (self._accepts is None or self._accepts(job))

        return accepts


def on_held(broker: Broker, action: Action) -> Action:
    """Have an action see a held message as it would have come back."""
    return lambda job: action(broker.format.build(job_headers.as_returned(job)))
