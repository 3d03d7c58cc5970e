"""Find one message by the number that its row had, though it was held or has returned since."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import NamedTuple

from mantou.admin.errors import NotFound
from mantou.admin.service import snapshots
from mantou.admin.service.caller import Caller
from mantou.admin.service.selection import EVERYTHING, Holder, filter_for
from mantou.core.broker import Broker
from mantou.core.destinations import backlog, lineage
from mantou.core.destinations.queue import Queue
from mantou.core.destinations.subscription import Subscription
from mantou.core.model.access import Right
from mantou.core.model.message import RETRIED
from mantou.core.operations.jobs import Jobs
from mantou.core.operations.recipients import Tie
from mantou.core.persistence.log import Message, MessageRef

# A message that keeps failing is with its consumer only for a moment, so a change waits for that.
_POLLS = 40
_POLL_SECONDS = 0.05


class Found(NamedTuple):
    holder: Holder  # where it is now
    message: Message


@asynccontextmanager
async def one(caller: Caller, holder: Holder, seq: int, right: Right) -> AsyncIterator[Found]:
    """Inside, it does not leave the schedule. Raises NotFound."""
    broker, to_change = caller.broker, right is Right.ADMIN
    if holder is broker.scheduler.queue:
        async with broker.jobs.pinned(seq) as job:
            found = Found(holder, job) if job else None
            if found is None and broker.scheduler.returns.ref(seq):
                find_job = partial(broker.jobs.find, seq)
                found = await _follow(broker, seq, find_job, to_change)
                found = found if found and lineage.of(found.message).job == seq else None
            yield _permitted(caller, holder, found, right, seq)
        return
    message = await backlog.find(holder, seq)
    found = Found(holder, message) if message else None
    if isinstance(holder, Subscription) or (found and not (to_change and _is_on_trial(found))):
        yield _permitted(caller, holder, found, right, seq)
        return
    first = lineage.first_seq(message) if message else broker.scheduler.returns.first_seq(seq)
    with broker.scheduler.holding_back(lambda job: lineage.first_seq(job) == first):
        await broker.commits.commit()  # One may be on its way back.
        find_job = partial(_held_for, broker.jobs, holder, first)
        found = await _follow(broker, first, find_job, to_change) or found
        if found is None or found.holder not in (holder, broker.scheduler.queue):
            raise gone(seq)
        yield found


async def wait_for_answers(queue: Queue, refs: list[MessageRef]) -> int:
    """Give consumers a moment to finish or hold these. Returns how many have left the queue."""
    for _ in range(_POLLS):
        if not any(map(queue.is_in_flight, refs)):
            break
        await asyncio.sleep(_POLL_SECONDS)
    answered = [ref for ref in refs if not queue.is_in_flight(ref)]
    return sum([await backlog.find(queue, ref.seq) is None for ref in answered])


def gone(seq: int) -> NotFound:
    return NotFound(f"Message {seq} is not here. It may have been consumed.")


def _permitted(caller: Caller, asked: Holder, found: Found | None, right: Right, seq: int) -> Found:
    accepts = filter_for(caller, asked, EVERYTHING, right)
    if found is None or not (accepts is None or accepts(found.message)):
        raise gone(seq)
    return found


async def _follow(
    broker: Broker, number: int, find_job: Callable[[], Awaitable[Message | None]], to_change: bool
) -> Found | None:
    """The backlog comes first, since the message can only go from there to the schedule."""
    if ref := broker.scheduler.returns.ref(number):
        holder = ref.log.owner
        assert isinstance(holder, Queue | Subscription)
        for polls_left in reversed(range(_POLLS if to_change else 1)):
            if (message := await backlog.find(holder, ref.seq)) is None:
                break
            if not (polls_left and snapshots.is_in_flight(holder, message)):
                return Found(holder, message)
            await asyncio.sleep(_POLL_SECONDS)
    job = await find_job()
    return Found(broker.scheduler.queue, job) if job else None


async def _held_for(jobs: Jobs, queue: Queue, first_seq: int) -> Message | None:
    async for job in jobs.waiting_for(queue.address, first_seq):
        if lineage.first_seq(job) == first_seq and jobs.tie(job, queue.address) is Tie.HELD:
            return job
    return None


def _is_on_trial(found: Found) -> bool:
    return bool(found.message.flags & RETRIED) and snapshots.is_in_flight(*found)
