"""List, create, share, delete and move durable and shared subscriptions."""

import math
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any

from mantou.admin import names, views
from mantou.admin.errors import InvalidRequest, MoreHasCome, NotFound
from mantou.admin.service import counts, snapshots
from mantou.admin.service.ages import Ages
from mantou.admin.service.caller import Caller
from mantou.admin.service.listing import Query, select, slices, topic_count
from mantou.admin.service.selection import Selection, filter_for
from mantou.admin.service.sources import (
    check_not_replaced,
    find_subscription,
    find_topic,
    position_ms,
    shown_topic,
    subscription_to_change,
)
from mantou.admin.service.waiting import Waiting
from mantou.admin.views import Page
from mantou.core.destinations import backlog, lineage
from mantou.core.destinations.subscription import Subscription
from mantou.core.destinations.subscriptions import check_free
from mantou.core.destinations.topic import Topic
from mantou.core.model.access import Right
from mantou.core.model.address import Address, Kind
from mantou.core.model.errors import AccessDenied, IllegalState
from mantou.core.model.subscription_key import SubscriptionKey, check_shared_name, shared
from mantou.core.operations import seeking
from mantou.core.operations.jobs import Jobs
from mantou.core.selector import Selector

_COLUMNS: dict[str, Callable[[Subscription], Any]] = {
    "client_id": lambda each: (each.client_id.casefold(), each.name),
    "name": lambda each: each.name.casefold(),
    "topic": lambda each: shown_topic(each).name.casefold(),
    "last_seen_ms": lambda each: math.inf if each.is_connected else each.last_seen_ms,
    "members": lambda each: len(each.consumers),
    "pending": lambda each: each.pending()[0],
    "pending_bytes": lambda each: each.pending()[1],
}
_STATES = {"all": (True, False), "active": (True,), "offline": (False,)}


class Subscriptions:
    def __init__(self, caller: Caller, ages: Ages) -> None:
        self._caller = caller
        self._ages = ages

    async def page(
        self, query: Query, *, topic: str = "", state: str = "all"
    ) -> Page[views.Subscription]:
        if state not in _STATES:
            raise InvalidRequest(f"state must be one of: {', '.join(_STATES)}.")
        page = await select(
            self._on(topic),
            query,
            keep=lambda each: each.is_connected in _STATES[state] and self._is_seen(each),
            text=self._words,
            columns=_COLUMNS,
            weight=topic_count,
        )
        parts = slices(page.items, topic_count)
        return page.holding([await self._describe(each) async for part in parts for each in part])

    async def every(
        self, *, topic: str = "", ages_until_ms: int = 0
    ) -> AsyncIterator[views.Subscription]:
        async for subscriptions in slices(self._on(topic), topic_count):
            for each in filter(self._is_seen, subscriptions):
                oldest_ms = (
                    await self._ages.oldest_ms(each, ages_until_ms) if ages_until_ms else None
                )
                yield snapshots.subscription(each, oldest_ms, self._caller.session_of(each))

    def exists(self, key: SubscriptionKey) -> bool:
        found = self._caller.broker.subscriptions.get(key)
        return found is not None and self._is_seen(found)

    async def get(self, key: SubscriptionKey) -> views.Subscription:
        return await self._describe(find_subscription(self._caller, key))

    async def create(
        self, key: SubscriptionKey, topic: str, selector: str | None, owner: str | None = None
    ) -> None:
        """A reader makes it for itself; who manages the topic, for `owner` or the first comer.

        A shared one has no owner, and takes the rights of a member.
        """
        caller, address = self._caller, Address.parse(topic, Kind.TOPIC)
        broker, text = caller.broker, (selector or "").strip()
        caller.require_operator()
        caller.require(Right.READ, address)
        if key.is_mqtt:
            raise InvalidRequest(f"Only an MQTT client can create the {key}, by subscribing.")
        if not key.is_durable:
            raise InvalidRequest("Only its first member can create a non-durable subscription.")
        if key.is_shared:
            check_shared_name(key.name)
            caller.require(Right.READ, key.queue)
        if owner := (owner or "").strip():
            if key.is_shared:
                raise InvalidRequest(
                    f"A shared subscription has no owner. Grant rights on {str(key.queue)!r}."
                )
            if not caller.is_administrator:
                caller.require(Right.ADMIN, address)
            if len(owner) > broker.limits.max_name_length:
                raise InvalidRequest("owner is longer than max_name_length. Give a user's name.")
        parsed = Selector(text, broker.limits) if text else None
        known = broker.subscriptions.get(key)
        if known is None:
            for part in address.parts() or [address]:
                broker.destinations.check_name(part)
                if part.kind == Kind.TOPIC and not part.is_pattern:
                    broker.destinations.open(part, caller.client)
            known = broker.subscriptions.open(key, address, parsed)
            manages = broker.subscriptions.rights.manages_topics_of(known, caller.user)
            if caller.user and not (manages or key.is_shared):
                known.owner_name = caller.user.name
        elif not self._is_seen(known):
            taken = "name. Choose another" if key.is_shared else "client ID and name. Choose others"
            raise AccessDenied(f"This user may not use that {taken}.")
        else:
            broker.subscriptions.rights.check_may_read(known, caller.user)
            if not known.is_defined_as(address, parsed, known.no_local):
                raise IllegalState(
                    f"The {known} exists with another topic or selector. Delete it first, which "
                    "drops its backlog, or choose another name."
                )
        if owner and owner != known.owner_name:
            known.owner_name = owner
            broker.commits.save_next(known)
            caller.log(f"gave the {known} to {owner!r}")
        await broker.commits.commit()

    async def share(
        self, key: SubscriptionKey, name: str | None = None, through: int | None = None
    ) -> SubscriptionKey:
        """Make an offline one shared, by default under the name that it has."""
        caller, new = self._caller, shared(key.name if name is None else name)
        subscription = subscription_to_change(caller, key)
        check_not_replaced(subscription, through)
        check_shared_name(new.name)
        caller.require(Right.READ, new.queue)
        caller.broker.subscriptions.share(subscription, new.name)
        caller.log(f"turned the {key} into the {new}")
        await caller.broker.commits.commit()
        return new

    def check_deletable(self, key: SubscriptionKey) -> None:
        check_free(subscription_to_change(self._caller, key))

    def check_not_replaced(self, key: SubscriptionKey, through: int | None) -> None:
        check_not_replaced(find_subscription(self._caller, key), through)

    async def delete(
        self, key: SubscriptionKey, through: int | None = None, *, with_newer: bool = False
    ) -> None:
        subscription, broker = subscription_to_change(self._caller, key), self._caller.broker
        check_not_replaced(subscription, through)
        # One that is connected is refused below, whatever has come.
        if through is not None and not with_newer and not subscription.is_connected:
            await _check_nothing_came(self._caller.broker.jobs, subscription, through)
        deleted = broker.subscriptions.delete(key)
        self._caller.log(f"deleted the {deleted}")
        await Waiting(
            self._caller, deleted, Selection(through=broker.commits.sequence)
        ).cancel_held()
        await broker.commits.commit()

    async def seek(self, key: SubscriptionKey, to: str, through: int | None = None) -> views.Count:
        """Returns what a skip to the end has passed, and the held messages that went too."""
        caller = self._caller
        subscription = subscription_to_change(caller, key)
        to_ms, skipped = position_ms(to, caller.now_ms()), views.Count(messages=0, through=0)
        if to_ms is None:  # The count for a time ends there, which may be before it was made.
            check_not_replaced(subscription, through)
            skipped = await self._skip(subscription, through)
        else:
            await seeking.seek(
                subscription, caller.broker.branches, to_ms=to_ms, through_seq=through
            )
        caller.log(f"moved the {subscription} to {to!r}")
        return skipped

    async def replayable(self, key: SubscriptionKey) -> tuple[int, list[views.Topic]]:
        """How many messages a rewind to the start would leave pending, and from which topics."""
        subscription = find_subscription(self._caller, key)
        count = sum(log.count for log in subscription.logs())
        topics = [each for each in subscription.topics if isinstance(each, Topic)]
        return count, await snapshots.topics(topics, self._caller)

    async def _skip(self, subscription: Subscription, through: int | None) -> views.Count:
        selection = Selection(through=through)
        waiting = Waiting(self._caller, subscription, selection)
        async with waiting.kept_back():
            last = await subscription.commits.last_shown_seq()
            count = None
            if subscription.is_selective or not subscription.is_counted:  # No subtraction tells.
                accepts = filter_for(
                    self._caller, subscription, selection, None, with_returned=True
                )
                count = await counts.scan(subscription, accepts, last, ends_there=True)
            before = subscription.skipped
            at_seq = await seeking.seek(
                subscription, self._caller.broker.branches, to_ms=None, through_seq=through
            )
            count = count or views.Count(messages=subscription.skipped - before, through=last)
            count.held = await waiting.cancel_held(at_seq)
        return count

    def _on(self, topic: str) -> Iterable[Subscription]:
        caller = self._caller
        return find_topic(caller, topic).subscriptions if topic else caller.broker.subscriptions

    async def _describe(self, subscription: Subscription) -> views.Subscription:
        oldest_ms = await self._ages.oldest_ms(subscription)
        return snapshots.subscription(
            subscription, oldest_ms, self._caller.session_of(subscription)
        )

    def _is_seen(self, subscription: Subscription) -> bool:
        return not subscription.deleted and self._caller.sees_subscription(subscription)

    def _words(self, subscription: Subscription) -> str:
        key, topic = subscription.key, shown_topic(subscription)
        if key.is_mqtt:
            filters = snapshots.filters(subscription, self._caller.session_of(subscription))
            return "\n".join([names.label(key), topic.name, *(each.text for each in filters)])
        if key.is_shared:
            return f"{key.queue_on(topic).name}\n{topic.name}"
        return f"{key.client_id} / {key.name}\n{topic.name}"


async def _check_nothing_came(jobs: Jobs, subscription: Subscription, through: int) -> None:
    key, what = subscription.key, f"the {subscription}"
    async for job in jobs.waiting_for(subscription, through):
        if lineage.first_seq(job) > through:
            raise MoreHasCome(what)
    async for message in backlog.scan([subscription], through):
        is_its_own = not subscription.filters(message.log) or subscription.accepts(message)
        if is_its_own and lineage.first_seq(message) > through:
            raise MoreHasCome(what)
    if subscription.deleted or subscription.key != key:  # Its name may be another's by now.
        raise NotFound(f"The {key} was deleted, replaced or shared meanwhile.")
