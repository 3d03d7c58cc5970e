"""Count the backlogs that a subtraction cannot: under a filter, or in a log with gaps.

It reads each page once for all who need it. On the way it moves offline subscribers past what is
not for them, so that their topics can be trimmed.
"""

from collections import defaultdict
from collections.abc import Iterable

from mantou.core.destinations.subscription import Subscription
from mantou.core.destinations.topic import Topic, subscribers_of
from mantou.core.model.pacer import Pacer
from mantou.core.model.runtime import Runtime
from mantou.core.persistence.log import Log, Message, MessageRef
from mantou.core.persistence.pages import Pages
from mantou.core.selector import Selector
from mantou.core.selector.index import SelectorIndex

# With up to this many subscribers, a topic's backlog is exact, at a bit a message for each.
_MAX_ITEMISED = 256
_REST_MS = 50  # after each 10 ms of work


class _Sorter:
    """Sorts a log's pages by who may want each message. It lasts for one count of that log."""

    def __init__(self) -> None:
        self._index: SelectorIndex[Subscription] = SelectorIndex()
        self._filed_under: dict[Subscription, Selector] = {}
        self._page: list[Message] = []
        self._shares: dict[Subscription, list[Message]] = {}

    async def sort(
        self, page: list[Message], subscriptions: Iterable[Subscription], pacer: Pacer
    ) -> None:
        for each in subscriptions:
            selector = each.selector
            if selector and selector.requirement and self._filed_under.get(each) is not selector:
                self._filed_under[each] = selector
                self._index.add(each, selector)
                if pacer.is_due:
                    await pacer.rest()
        self._page, self._shares = page, defaultdict(list)
        for message in page:
            for each in self._index.candidates(message):
                self._shares[each].append(message)
            if pacer.is_due:
                await pacer.rest()

    def share_of(self, subscription: Subscription) -> list[Message]:
        """All of the page that its selector could take."""
        selector = subscription.selector
        if selector is None or self._filed_under.get(subscription) is not selector:
            return self._page
        return self._shares.get(subscription, [])


class BacklogCounter:
    def __init__(self, runtime: Runtime, pages: Pages) -> None:
        self._clock = runtime.clock
        self._faults = runtime.faults
        self._pages = pages
        self._logs: dict[Log, None] = {}
        self._is_running = False

    @property
    def has_work(self) -> bool:
        return bool(self._logs) and not self._is_running

    def note(self, log: Log) -> None:
        """A log, or a position in it, has changed."""
        owner = log.owner
        if log.has_gaps or (isinstance(owner, Topic) and owner.selective):
            self._logs[log] = None

    async def run(self) -> None:
        """Give the noted logs a page each in turn, until all are counted as far as they now go."""
        self._is_running = True
        pacer = Pacer(self._clock, _REST_MS)
        ends: dict[Log, int] = {}
        sorters: dict[Log, _Sorter] = defaultdict(_Sorter)
        failed: dict[Log, None] = {}
        while True:
            for log in [log for log in self._logs if log not in ends and log not in failed]:
                del self._logs[log]
                ends[log] = log.tail.seq
            for log, end_seq in list(ends.items()):
                try:
                    if await self._count_page(log, sorters[log], pacer) >= end_seq:
                        del ends[log], sorters[log]
                except Exception as error:
                    self._faults.report("Counting a backlog", error)
                    del ends[log]
                    failed[log] = None
            if not ends:
                break
        self._logs |= failed
        self._is_running = False

    async def _count_page(self, log: Log, sorter: _Sorter, pacer: Pacer) -> int:
        """Return the sequence up to which all is counted."""
        starts: dict[Subscription, MessageRef] = {}
        for subscription in _candidates(log):
            if pacer.is_due:
                await pacer.rest()
            if (start := _uncounted_after(subscription, log)) is not None:
                starts[subscription] = start
        if not starts:
            return log.tail.seq
        first = min(starts.values(), key=lambda ref: ref.seq)
        after_seq = first.seq
        messages, reached = await self._pages.read(log, after_seq, first.ordinal)
        messages = [message for message in messages if message.seq not in log.held]
        version = log.gaps.version
        itemise = isinstance(log.owner, Topic) and len(log.owner.subscriptions) <= _MAX_ITEMISED
        is_worth_sorting = min(len(starts), len(messages)) > self._pages.sizes.few_readers
        if is_worth_sorting:
            await sorter.sort(messages, starts, pacer)
        for subscription, start in starts.items():
            if pacer.is_due:
                await pacer.rest()
            if log.gaps.version != version:  # The page is out of date.
                return after_seq
            if start.seq < reached.seq and not (subscription.deleted or log.dropped):
                wanted = messages
                if subscription.filters(log):
                    some = sorter.share_of(subscription) if is_worth_sorting else messages
                    wanted = subscription.wanted(some)
                subscription.acks(log).count(
                    [m.ref for m in wanted], after_seq, reached, itemise=itemise
                )
        return reached.seq


def _uncounted_after(subscription: Subscription, log: Log) -> MessageRef | None:
    """Where the count is to go on for a subscription, if there is more to do."""
    if subscription.deleted or not (subscription.filters(log) or log.has_gaps):
        return None
    acks = subscription.acks_if_any(log)
    if acks is None:
        return log.floor() if log.count else None
    position = acks.position()
    if acks.may_skip and not subscription.is_connected and position.seq < log.tail.seq:
        return position
    return None if subscription.has_counted(log) else acks.counted_position()


def _candidates(log: Log) -> list[Subscription]:
    if log.dropped:
        return []
    if isinstance(log.owner, Topic) and not log.has_gaps:
        return list(log.owner.selective)
    return subscribers_of(log)
