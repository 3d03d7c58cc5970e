"""What a change would touch, for the question that comes before it.

A count ends at a sequence, `through`. A change that is given that number leaves alone whatever
has come since, so it never takes more than was confirmed.
"""

from dataclasses import replace

from mantou.admin import views
from mantou.admin.service import snapshots
from mantou.admin.service.caller import Caller
from mantou.admin.service.selection import (
    EVERYTHING,
    Budget,
    Holder,
    Selection,
    filter_for,
    guards_of,
    queue_of,
    size_of,
)
from mantou.admin.service.sources import (
    Source,
    find_queue,
    find_subscription,
    find_topic,
    position_ms,
    resolved,
)
from mantou.admin.service.waiting import Waiting
from mantou.core.destinations import backlog
from mantou.core.destinations.subscription import Subscription
from mantou.core.destinations.topic import Topic
from mantou.core.model.access import Right
from mantou.core.model.address import Address
from mantou.core.model.subscription_key import SubscriptionKey
from mantou.core.operations import seeking
from mantou.core.persistence.reader import Filter, both


class Counts:
    def __init__(self, caller: Caller) -> None:
        self._caller = caller

    async def of(self, source: Source, selection: Selection = EVERYTHING) -> views.Count:
        """Of the schedule, it counts what the caller may cancel."""
        caller, source = self._caller, resolved(self._caller, source)
        if isinstance(source, SubscriptionKey):
            subscription = find_subscription(caller, source)
            for address in guards_of(caller, subscription):
                self._require_to_look(address, selection)
            return await self._with_waiting(subscription, subscription, selection)
        if not isinstance(source, Address):
            return await self._matching(queue_of(caller, source, Right.READ), selection)
        if not source.is_queue:
            return await self._of_topic(find_topic(caller, source.name))
        queue = find_queue(caller, source.name)
        self._require_to_look(source, selection)
        return await self._with_waiting(queue, source, selection)

    async def skipped_by(self, key: SubscriptionKey, to: str) -> views.Count:
        """The pending messages that a seek to this position would pass."""
        subscription = find_subscription(self._caller, key)
        to_ms = position_ms(to, self._caller.now_ms())
        if to_ms is None:
            return await self.of(key)
        through = await seeking.last_seq_before(subscription, to_ms)
        accepts = both(
            filter_for(self._caller, subscription, EVERYTHING, Right.READ),
            lambda message: message.log is not subscription.private,
        )
        return await scan(subscription, accepts, through, ends_there=True)

    def _require_to_look(self, address: Address, selection: Selection) -> None:
        if selection.looks_inside and not self._caller.may(Right.ADMIN, address):
            self._caller.require(Right.READ, address)

    async def _with_waiting(
        self, holder: Holder, whom: Address | Subscription, selection: Selection
    ) -> views.Count:
        schedule = self._caller.broker.scheduler.queue
        before = schedule.enqueued, schedule.dequeued
        count = await self._add_waiting(await self._matching(holder, selection), whom, selection)
        if before == (schedule.enqueued, schedule.dequeued):
            return count
        # One may have changed sides between the two counts, and be in both or in neither.
        waiting = Waiting(self._caller, whom, selection)
        async with waiting.kept_back():
            still = await self._matching(holder, selection)
            held = await waiting.held_at(still.through)
        return replace(await self._add_waiting(still, whom, selection), held=held)

    async def _add_waiting(
        self, count: views.Count, whom: Address | Subscription, selection: Selection
    ) -> views.Count:
        jobs = await Waiting(self._caller, whom, selection).count()
        return replace(
            count,
            held=jobs.held,
            scheduled=jobs.scheduled,
            shared=jobs.shared,
            mirrored=jobs.mirrored,
        )

    async def _matching(self, holder: Holder, selection: Selection) -> views.Count:
        through = await holder.commits.last_shown_seq()
        accepts = filter_for(self._caller, holder, selection, Right.ADMIN)
        is_subscription = isinstance(holder, Subscription)
        if accepts is None or (is_subscription and selection == EVERYTHING):
            view = (
                snapshots.subscription(holder)
                if isinstance(holder, Subscription)
                else snapshots.queue(holder)
            )
            if not (isinstance(view, views.Subscription) and view.upper_bound):
                in_flight = min(view.in_flight, view.pending)
                return views.Count(messages=view.pending, in_flight=in_flight, through=through)
        is_schedule = holder is self._caller.broker.scheduler.queue
        return await scan(holder, accepts, through, ends_there=not is_schedule)

    async def _of_topic(self, topic: Topic) -> views.Count:
        through = await topic.commits.last_shown_seq()
        count = views.Count(messages=topic.count, through=through)
        for each in topic.subscriptions:
            if self._caller.sees_subscription(each) and (pending := each.pending_in(topic)):
                share = views.Share(
                    each.client_id, each.name, pending, views.namespace_of(each.key)
                )
                count.subscriptions.append(share)
                count.in_flight += sum(member.in_flight_from(topic) for member in each.consumers)
        count.subscriptions.sort(key=lambda share: -share.messages)
        return await self._add_waiting(count, topic.address, EVERYTHING)


async def scan(
    holder: Holder, accepts: Filter | None, through: int, *, ends_there: bool
) -> views.Count:
    """Exact, unless there is more to read than one request may."""
    count, budget, total = views.Count(messages=0, through=through), Budget(), size_of(holder)
    async for message in backlog.scan([holder]):
        if ends_there and message.seq > through:
            break
        if budget.is_spent:
            is_filtered = isinstance(holder, Subscription) and holder.is_selective
            unseen = total - (count.messages if is_filtered else budget.examined)
            return replace(count, messages=count.messages + max(0, unseen), upper_bound=True)
        budget.spend(message)
        if accepts is None or accepts(message):
            count.messages += 1
            count.in_flight += snapshots.is_in_flight(holder, message)
    return count
