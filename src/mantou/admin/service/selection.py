"""Which messages a request means, and which of those its caller may have."""

from dataclasses import dataclass
from operator import attrgetter

from mantou.admin import causes
from mantou.admin.errors import InvalidRequest
from mantou.admin.service.caller import Caller
from mantou.admin.service.sources import (
    SCHEDULED,
    Source,
    check_is_no_subscription,
    check_not_replaced,
    find_queue,
    find_subscription,
    resolved,
    topics_of,
)
from mantou.core.destinations import backlog, dead_letter_headers, lineage
from mantou.core.destinations.queue import Queue
from mantou.core.destinations.subscription import Subscription
from mantou.core.model.access import Right
from mantou.core.model.address import Address, Kind
from mantou.core.model.errors import Unsupported
from mantou.core.model.settings import MB
from mantou.core.model.subscription_key import SubscriptionKey
from mantou.core.persistence.log import Message
from mantou.core.persistence.reader import Filter
from mantou.core.publishing import job_headers
from mantou.core.selector import Selector

Holder = Queue | Subscription

SCAN_ROWS = 20_000
_EVERYWHERE = [Address(kind, ">") for kind in Kind]


@dataclass(frozen=True, slots=True)
class Selection:
    """The messages that meet every condition that is given."""

    selector: str | None = None
    group: str | None = None  # of dead letters
    through: int | None = None  # from a count: whatever came after it is left out
    maximum: int = 0  # above zero, later matches are left out

    def __post_init__(self) -> None:
        if self.selector and not self.selector.strip():
            raise InvalidRequest("selector is empty. Leave it out to mean every message.")

    @property
    def looks_inside(self) -> bool:
        return bool(self.selector or self.group)


EVERYTHING = Selection()


class Budget:
    """One request examines no more than this, and then says where it stopped."""

    def __init__(self, rows: int | None = None, volume: int = 64 * MB) -> None:
        self.examined = 0
        self._rows = rows or SCAN_ROWS
        self._volume = volume

    @property
    def is_spent(self) -> bool:
        return self.examined >= self._rows or self._volume <= 0

    def spend(self, message: Message) -> None:
        self.examined += 1
        self._volume -= len(message.payload)


def holder_of(caller: Caller, source: Source, right: Right) -> Holder:
    source = resolved(caller, source)
    if not isinstance(source, SubscriptionKey):
        return queue_of(caller, source, right)
    subscription = find_subscription(caller, source)
    for address in guards_of(caller, subscription):
        caller.require(right, address)
    return subscription


def guards_of(caller: Caller, subscription: Subscription) -> list[Address]:
    """A look at its messages takes the right on each of these."""
    guards = [*topics_of(subscription), *[subscription.key.queue] * subscription.is_shared]
    # What is kept for an MQTT session alone may be from a filter that it no longer has.
    is_untold = subscription.private is not None and subscription.private.count > 0
    if is_untold and subscription.key.is_mqtt and not caller.owns_subscription(subscription):
        guards.append(subscription.address)
    return guards


def queue_of(caller: Caller, source: Source, right: Right) -> Queue:
    if source is SCHEDULED:
        if right is Right.ADMIN:
            caller.require_operator()
        return caller.broker.scheduler.queue  # The rights are those of each job's destination.
    check_is_no_subscription(caller, source)
    if not (isinstance(source, Address) and source.is_queue):
        raise Unsupported(
            "A topic's messages are shared by its subscribers. Browse one of those, or skip "
            "its backlog."
        )
    caller.require(right, source)
    return find_queue(caller, source.name)


def size_of(holder: Holder) -> int:
    return holder.pending()[0] if isinstance(holder, Subscription) else holder.count


def filter_for(
    caller: Caller,
    holder: Holder,
    selection: Selection,
    right: Right | None,
    *,
    with_returned: bool = False,
) -> Filter | None:
    """None if it takes every message. A queue's with a `maximum` serves for one pass.

    `right` is what the caller needs on the destination of a scheduled message. `with_returned`
    is for a change that takes held messages: one that has come back since the count is no newcomer.
    """
    is_schedule = holder is caller.broker.scheduler.queue
    check_not_replaced(holder, selection.through)
    tests: list[Filter] = []
    if (through := selection.through) is not None:
        seq_of = lineage.first_seq if with_returned else attrgetter("seq")
        tests.append(lambda m: (job_headers.number(m) if is_schedule else seq_of(m)) <= through)
    if selection.selector:
        asked = Selector(selection.selector, caller.broker.limits)
        tests.append(lambda m: asked.matches(m.content, backlog.redeliveries(holder, m)))
    if group := selection.group:
        tests.append(lambda m: causes.is_in(group, m.content))
    if isinstance(holder, Subscription) and holder.is_selective:
        tests.append(lambda m: m.log is holder.private or holder.accepts(m))
    if is_schedule and right and not all(caller.may(right, each) for each in _EVERYWHERE):
        tests.append(lambda m: _may_have_job(caller, right, m))
    if selection.maximum > 0 and isinstance(holder, Subscription):
        tests.append(_among_first(selection.maximum))
    elif selection.maximum > 0:
        countdown = iter(range(selection.maximum, 0, -1))
        tests.append(lambda _: next(countdown, 0) > 0)
    return (lambda message: all(test(message) for test in tests)) if tests else None


def _among_first(count: int) -> Filter:
    """It remembers them, since a move reads a subscription's backlog twice."""
    seqs: set[int] = set()

    def accepts(message: Message) -> bool:
        if len(seqs) < count:
            seqs.add(message.seq)
        return message.seq in seqs

    return accepts


def _may_have_job(caller: Caller, right: Right, job: Message) -> bool:
    """One that is held for a shared subscription is that subscription's, by whichever name."""
    key = dead_letter_headers.subscriber(job.content) if job_headers.is_held(job) else None
    if key is not None and (holder := caller.broker.subscriptions.holder_for(key, job.seq)):
        key = holder.key
    is_guarded = key is not None and key.is_shared and not caller.may(right, key.queue)
    return not is_guarded and caller.may(right, job.content.destination)
