"""The scheduled messages that are bound for a destination or a subscriber.

Those that are held for a retry belong to its backlog, so whatever empties that takes them too.
"""

from mantou.admin.service.caller import Caller
from mantou.admin.service.selection import Selection, filter_for
from mantou.core.address import Address
from mantou.core.job_counts import JobCount
from mantou.core.message import Message
from mantou.core.recipients import Tie
from mantou.core.subscription import Subscription


class Waiting:
    def __init__(self, caller: Caller, whom: Address | Subscription, selection: Selection) -> None:
        self._jobs = caller.broker.jobs
        self._whom = whom
        self._accepts = filter_for(caller, caller.broker.scheduler.queue, selection, None)

    async def count(self) -> JobCount:
        return await self._jobs.count(self._whom, self._accepts)

    async def cancel_held(self) -> int:
        is_worth_a_scan = (await self._jobs.count(self._whom)).held
        return await self._cancel(Tie.HELD) if is_worth_a_scan else 0

    async def cancel_all(self) -> int:
        """But for those that others wait for too."""
        count = await self._jobs.count(self._whom)
        return await self._cancel(Tie.HELD, Tie.OWN) if count.held or count.scheduled else 0

    async def _cancel(self, *ties: Tie) -> int:
        def accepts(job: Message) -> bool:
            is_bound_here = self._jobs.tie(job, self._whom) in ties
            return is_bound_here and (self._accepts is None or self._accepts(job))

        return (await self._jobs.cancel(accepts)).done
