"""How many messages somebody waits for. A topic's message counts once, however many do."""

from dataclasses import dataclass, field

from mantou.admin.service.listing import slices
from mantou.core.broker import Broker
from mantou.core.destinations.topic import Topic, subscriptions_of
from mantou.core.model.address import Address
from mantou.core.persistence.log import Log


@dataclass(slots=True)
class Backlogs:
    counts: dict[Address, int] = field(default_factory=dict)  # of those that have any
    upper_bounds: set[Address] = field(default_factory=set)

    def add(self, address: Address, count: int, is_exact: bool = True) -> None:
        if count:
            self.counts[address] = self.counts.get(address, 0) + count
            if not is_exact:
                self.upper_bounds.add(address)


async def backlogs(broker: Broker) -> Backlogs:
    found = Backlogs()
    async for destinations in slices(broker.destinations, lambda each: len(subscriptions_of(each))):
        for destination in destinations:
            if not isinstance(destination, Topic):
                found.add(destination.address, destination.count)
                continue
            for log in [log for log in destination.logs.values() if log.count]:
                found.add(destination.address, *await _awaited(destination, log))
    async for subscriptions in slices(broker.subscriptions):
        for each in subscriptions:
            if each.private is not None:
                found.add(each.address, each.pending_of(each.private)[0])
    return found


async def _awaited(topic: Topic, log: Log) -> tuple[int, bool]:
    """The size of the union of the subscribers' backlogs, and whether it is exact."""
    holder = topic.holder_of(log)
    if holder is None:
        return 0, True
    start, end = holder.floor(log).ordinal, log.tail.ordinal
    at_most = min(end - start, log.count)
    if holder.pending_of(log)[0] >= at_most and holder.has_counted(log):  # as is usual
        return at_most, True
    # Bit n of the mask stands for the nth message after `start`.
    mask, all_after, largest, total, is_counted, is_itemised = 0, end, 0, 0, True, True
    async for subscriptions in slices(topic.subscriptions):
        for each in subscriptions:
            if not (pending := each.pending_of(log)[0]):
                continue
            largest, total = max(largest, pending), total + pending
            is_counted &= each.has_counted(log)
            acks = each.acks_if_any(log)
            some, after = acks.pending_ordinals() if acks else (None, start)
            all_after = min(all_after, max(after, start))
            if some is not None:
                mask |= some.as_mask(start + 1)
            elif acks is not None:
                is_itemised = False
    if not is_itemised:
        at_most = min(at_most, total)
        return at_most, is_counted and at_most == largest
    earlier = mask & ((1 << all_after - start) - 1)
    return min(earlier.bit_count() + end - all_after, at_most), is_counted
