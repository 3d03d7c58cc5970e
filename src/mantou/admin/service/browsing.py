"""Read a backlog a page at a time, in either direction, without consuming it."""

from mantou.admin import causes, views
from mantou.admin.errors import InvalidRequest
from mantou.admin.service import snapshots
from mantou.admin.service.caller import Caller
from mantou.admin.service.listing import MAX_PAGE
from mantou.admin.service.selection import (
    EVERYTHING,
    Budget,
    Holder,
    Selection,
    filter_for,
    holder_of,
    size_of,
)
from mantou.admin.service.sources import SCHEDULED, Source
from mantou.admin.views import MessagePage
from mantou.core.destinations import backlog
from mantou.core.model.access import Right
from mantou.core.model.address import Address
from mantou.core.model.settings import MB
from mantou.core.persistence.log import MessageRef
from mantou.core.persistence.reader import Filter

# The store reads only forwards, so going back reads stretches of at most this many messages.
_STRETCH_ROWS = 1_000
_POSITION_ROWS = 5_000
_POSITION_BYTES = 16 * MB


class Browsing:
    def __init__(self, caller: Caller) -> None:
        self._caller = caller

    async def after(
        self, source: Source, selection: Selection, seq: int, limit: int
    ) -> MessagePage:
        check_limit(limit)
        holder, accepts = self._open(source, selection)
        page, budget = MessagePage([], None, seq + 1 if seq else None), Budget()
        async for message in backlog.scan([holder], seq):
            if len(page.items) == limit or budget.is_spent:
                page.next = seq
                break
            budget.spend(message)
            seq = message.seq
            if accepts is None or accepts(message):
                page.items.append(snapshots.message(holder, message, whole=False))
        return page

    async def before(
        self, source: Source, selection: Selection, seq: int, limit: int
    ) -> MessagePage:
        """The last messages before a sequence. One beyond them all gives the last page."""
        check_limit(limit)
        holder, accepts = self._open(source, selection)
        oldest = await anext(backlog.scan([holder]), None)
        seq = min(seq, holder.commits.sequence + 1)
        has_later = await anext(backlog.scan([holder], seq - 1), None) is not None
        page = MessagePage([], seq - 1 if has_later else None)
        found: list[tuple[int, views.Message]] = []
        budget, width = Budget(), 2 * limit
        while oldest is not None and seq > oldest.seq:
            if len(found) >= limit or budget.is_spent:
                page.previous = seq
                break
            start = max(seq - width, oldest.seq)
            stretch = await _stretch(holder, accepts, start, seq, budget)
            if stretch is None:
                width = (seq - start) // 4
            else:
                found, seq, width = stretch + found, start, 2 * width
        if len(found) > limit:
            page.previous = found[-limit][0]
        page.items = [view for _, view in found[-limit:]]
        return page

    async def position(
        self, source: Source, selection: Selection, page: MessagePage
    ) -> tuple[int | None, int | None]:
        """How many come before the page, and how many there are. None if too far to read."""
        holder, accepts = self._open(source, selection)
        total = size_of(holder) if accepts is None else None
        if not page.items:
            return None, total
        earlier = later = None
        if page.previous is None:
            earlier = 0
        if page.next is None:
            later = 0
        if total is None or later is None:
            earlier = (
                earlier if earlier == 0 else await _count(holder, accepts, 0, page.items[0].seq)
            )
        if later is None and (total is None or earlier is None):
            later = await _count(holder, accepts, page.items[-1].seq, None)
        if earlier is None and total is not None and later is not None:
            earlier = max(0, total - later - len(page.items))
        if total is None and earlier is not None and later is not None:
            total = earlier + len(page.items) + later
        return earlier, total

    async def scheduled(self, selection: Selection, offset: int, limit: int) -> views.Schedule:
        """The next to be sent first."""
        check_limit(limit)
        holder, accepts = self._open(SCHEDULED, selection)
        jobs, total = self._caller.broker.jobs, 0
        wanted: list[MessageRef] = []
        unread: list[MessageRef] = []

        async def sift() -> None:
            nonlocal total
            while unread:
                some = self._caller.broker.pages.first_page(unread)
                del unread[: len(some)]
                for job in filter(accepts, await jobs.read(some)):
                    if offset <= total < offset + limit:
                        wanted.append(job.ref)
                    total += 1

        async for ref in jobs.by_due_time():
            if accepts is not None:
                unread.append(ref)
                if len(unread) == _STRETCH_ROWS:
                    await sift()
            elif total == offset + limit:
                total = max(total, size_of(holder))
                break
            else:
                wanted += [ref] * (total >= offset)
                total += 1
        await sift()
        items: list[views.Message] = []
        while wanted:
            some = self._caller.broker.pages.first_page(wanted)
            del wanted[: len(some)]
            items += [snapshots.message(holder, job, whole=False) for job in await jobs.read(some)]
        return views.Schedule(items, total, offset, limit)

    async def causes(self, source: Address) -> views.Causes:
        """A queue's dead letters by cause and origin, the largest group first."""
        holder, budget = holder_of(self._caller, source, Right.READ), Budget()
        grouping = causes.Grouping()
        is_complete = True
        async for message in backlog.scan([holder]):
            if budget.is_spent:
                is_complete = False
                break
            budget.spend(message)
            grouping.add(message.content)
        return views.Causes(grouping.ranked(), budget.examined, is_complete)

    def _open(
        self, source: Source, selection: Selection = EVERYTHING
    ) -> tuple[Holder, Filter | None]:
        holder = holder_of(self._caller, source, Right.READ)
        return holder, filter_for(self._caller, holder, selection, Right.READ)


def check_limit(limit: int) -> None:
    if not 1 <= limit <= MAX_PAGE:
        raise InvalidRequest(f"limit must be from 1 to {MAX_PAGE:,}, not {limit}.")


async def _stretch(
    holder: Holder, accepts: Filter | None, start: int, end: int, budget: Budget
) -> list[tuple[int, views.Message]] | None:
    """The matches from one sequence to before another. None if too many messages lie there."""
    messages, room = [], Budget(_STRETCH_ROWS, 8 * MB)
    async for message in backlog.scan([holder], start - 1):
        if message.seq >= end:
            break
        if room.is_spent and end - start >= 4:
            return None
        room.spend(message)
        messages.append(message)
    for message in messages:
        budget.spend(message)
    return [(m.seq, snapshots.message(holder, m, whole=False)) for m in filter(accepts, messages)]


async def _count(holder: Holder, accepts: Filter | None, after: int, end: int | None) -> int | None:
    count, budget = 0, Budget(_POSITION_ROWS, _POSITION_BYTES)
    async for message in backlog.scan([holder], after):
        if end is not None and message.seq >= end:
            break
        if budget.is_spent:
            return None
        budget.spend(message)
        count += accepts is None or accepts(message)
    return count
