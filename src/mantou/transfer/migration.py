"""Move what a running ActiveMQ holds into a store.

Each batch is synced here before it is acknowledged there. The source is gone through again until
a whole round moves nothing, since draining it can bring more to light: what it had no memory to
page in, and what it finds expired and sends to its dead-letter queue.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass, field, replace
from itertools import filterfalse
from typing import TypeAlias

from mantou.config.settings import Settings
from mantou.core.model import cron
from mantou.core.model.address import Address
from mantou.core.model.errors import BrokerError, InvalidDestination, StoreError
from mantou.transfer import discovery, mqtt_durables, probe
from mantou.transfer.discovery import BROWSE_LIMIT, Durable, Survey
from mantou.transfer.errors import RUN_AGAIN, TransferError
from mantou.transfer.source import (
    UNLIMITED,
    Delivery,
    Feed,
    Origin,
    Source,
    names_several,
)
from mantou.transfer.target import Intake, Target, open_target
from mantou.transfer.words import counted

Holder: TypeAlias = Address | Durable
OnProgress: TypeAlias = Callable[[str, int, int], None]
"""Gets what is going on, and the number of queues and subscriptions done and in all."""

_MAX_ROUNDS = 10
_CLIENTS_AT_ONCE = 100
_BRIDGE_SUBSCRIPTION = "NC-DS_"
_HAS_CONSUMER = "It has a consumer. Stop that program."
_EXAMPLE = "such as Consumer.A.VirtualTopic.>"


@dataclass(slots=True)
class Outcome:
    store: str = ""
    # Messages moved. In a dry run: seen in a queue, and None for a subscription.
    messages: dict[Holder, int | None] = field(default_factory=dict)
    already_here: int = 0  # that an interrupted run had stored and not acknowledged
    left: dict[str, str] = field(default_factory=dict)  # what stays at the source, and why
    notices: list[str] = field(default_factory=list)
    saw_everything: bool = True  # False: ActiveMQ may have a queue that it does not list


async def migrate(origin: Origin, settings: Settings, on_progress: OnProgress) -> Outcome:
    async with origin.connect() as source:
        # First, because a store that exists is served even beside ActiveMQ's data.
        survey = await discovery.survey(source)
        async with open_target(settings) as target:
            try:
                return await _Migration(source, target, on_progress).run(survey)
            except StoreError as error:
                raise TransferError(f"{error} {RUN_AGAIN}") from None


async def rehearse(origin: Origin, settings: Settings) -> Outcome:
    """Say what `migrate` would do. It consumes nothing, and attaches to no subscription."""
    async with (
        origin.connect() as source,
        open_target(replace(settings, store="memory:")) as target,
    ):
        return await _Migration(source, target, lambda *_: None).rehearse()


class _Migration:
    def __init__(self, source: Source, target: Target, on_progress: OnProgress) -> None:
        self._source = source
        self._target = target
        self._on_progress = on_progress
        self._outcome = Outcome(target.description)
        self._moved = 0
        self._done = 0
        self._planned = 0
        self._depths: dict[Address, probe.Depth] = {}  # by a selective subscription's topic

    async def run(self, survey: Survey) -> Outcome:
        for _ in range(_MAX_ROUNDS):
            seen_before = self._moved + self._outcome.already_here
            await self._round(survey)
            has_measured = await self._measure_topics(survey)
            if self._moved + self._outcome.already_here == seen_before and not has_measured:
                await self._look_for_leftovers(survey.queues)
                break
            survey = await discovery.survey(self._source)
        else:
            self._outcome.left["new messages"] = "They keep arriving. Stop their producers."
        await self._target.finish(emptied=not self._outcome.left)
        await self._report_the_rest(survey)
        return self._outcome

    async def rehearse(self) -> Outcome:
        survey = await discovery.survey(self._source)
        queues, durables = self._plan(survey)
        for address in queues:
            with self._leaving_if_refused(address):
                self._outcome.messages[address] = await self._count(address)
        self._outcome.messages.update(dict.fromkeys(durables))
        await self._look_for_leftovers(set(filter(names_several, survey.queues)).difference(queues))
        await self._report_the_rest(survey)
        return self._outcome

    async def _round(self, survey: Survey) -> None:
        queues, durables = self._plan(survey)
        await self._target.begin()
        self._done, self._planned = 0, len(queues) + len(durables)
        for address in queues:
            with self._leaving_if_refused(address):
                async with self._source.drain(address) as feed:
                    await self._move(address, feed)
        by_client: dict[str, list[Durable]] = {}
        for durable in durables:
            by_client.setdefault(durable.client_id, []).append(durable)
        clients = list(by_client.items())
        for start in range(0, len(clients), _CLIENTS_AT_ONCE):
            await self._move_subscriptions(dict(clients[start : start + _CLIENTS_AT_ONCE]))

    async def _measure_topics(self, survey: Survey) -> bool:
        """Learn how far selectors must search, and return whether that is news.

        This comes after a round, which leaves a KahaDB store nothing to measure.
        """
        known = len(self._depths)
        for durable in survey.durables:
            if not durable.selector or str(durable) in self._outcome.left:
                continue
            with self._leaving_if_refused(durable):
                if durable.topic not in self._depths:
                    self._on_progress(f"Looking through {durable.topic}", self._done, self._planned)
                    depth = await probe.measure(self._source.origin, durable.topic)
                    self._depths[durable.topic] = depth
                if (depth := self._depths[durable.topic]).is_blocked:
                    self._outcome.left[str(durable)] = (
                        "ActiveMQ does not read on past what the selector rejects, as on a JDBC "
                        "store with prioritizedMessages, so it cannot say whether more follow. "
                        "Restart it with the topic's maxPageSize and the store's maxRows at "
                        f"{depth.messages} or more."
                    )
        return len(self._depths) > known

    def _plan(self, survey: Survey) -> tuple[list[Address], list[Durable]]:
        """Create everything here, so that it misses nothing, and return what can be drained."""
        left = self._outcome.left = {}
        queues, durables = [], []
        for address in filterfalse(names_several, survey.queues):
            with self._leaving_if_refused(address):
                self._target.open_destination(address)
                if survey.has_consumer(address):
                    left[str(address)] = _HAS_CONSUMER
                else:
                    queues.append(address)
        queues += self._plan_wildcards(survey)
        for address in filterfalse(names_several, survey.topics):
            with self._leaving_if_refused(address):
                self._target.open_destination(address)
        for durable in survey.durables:
            if durable.name.startswith(_BRIDGE_SUBSCRIPTION):
                left[str(durable)] = "It is a network bridge's. Let the other broker drain it."
                continue
            with self._leaving_if_refused(durable):
                self._target.open_subscription(durable)
                # With link stealing, logging in under its ID would throw the client out.
                if durable.client_id in survey.client_ids:
                    left[str(durable)] = "Its client is connected. Stop that program."
                else:
                    durables.append(durable)
        return queues, durables

    def _plan_wildcards(self, survey: Survey) -> list[Address]:
        """Queues with a wildcard for a name. A consumer of one also takes from those it covers."""
        left, wildcards = self._outcome.left, []
        in_use = [address for address in survey.queues if survey.has_consumer(address)]
        for address in sorted({*survey.queues, *survey.consumed}):
            if not (address.is_queue and address.is_pattern):
                continue
            try:
                self._target.open_destination(address)
            except InvalidDestination:
                continue  # It is reported if it holds anything.
            if address in survey.consumed:
                left[str(address)] = _HAS_CONSUMER
            elif any(address.overlaps(other) for other in in_use):
                left[str(address)] = (
                    "A queue that its name covers has a consumer. Stop that program."
                )
            else:
                wildcards.append(address)
        return wildcards

    async def _move_subscriptions(self, by_client: dict[str, list[Durable]]) -> None:
        origin = self._source.origin
        async with AsyncExitStack() as connections:
            clients = {}
            for client_id, durables in by_client.items():
                with self._leaving_if_refused(*durables):
                    login = origin.connect(client_id=client_id)
                    clients[client_id] = await connections.enter_async_context(login)
            # Attaching with a stale definition deletes the backlog. Now that these client IDs are
            # ours, nobody else can redefine their subscriptions, so this list stays true.
            current = set(await discovery.list_durables(origin))
            for client_id, client in clients.items():
                for durable in by_client[client_id]:
                    if durable in current:
                        await self._move_subscription(client, durable)
                    else:
                        self._outcome.left[str(durable)] = "Its client has just changed it."

    async def _move_subscription(self, client: Source, durable: Durable) -> None:
        depth = self._depths.get(durable.topic) if durable.selector else None
        with self._leaving_if_refused(durable):
            async with client.drain(
                durable.topic,
                search_steps=depth.steps if depth else 0,
                subscription_name=durable.name,
                selector=durable.selector,
                no_local=durable.no_local,
            ) as feed:
                await self._move(durable, feed)

    async def _move(self, holder: Holder, feed: Feed) -> None:
        outcome = self._outcome
        outcome.messages.setdefault(holder, 0)
        self._show(holder)
        intakes: dict[Holder, Intake] = {}
        while deliveries := await feed.take():
            shares = _by_owner(holder, deliveries)
            for owner, share in shares.items():
                if owner not in intakes:
                    intakes[owner] = self._open_intake(owner)
                stored = await intakes[owner].store(share)
                outcome.messages[owner] = (outcome.messages.get(owner) or 0) + stored
                outcome.already_here += len(share) - stored
                self._moved += stored
            await feed.acknowledge(deliveries)
            for owner, share in shares.items():
                intakes[owner].acknowledged(share)
            self._show(holder)
        for intake in intakes.values():
            await intake.close()
        self._done += 1

    def _open_intake(self, holder: Holder) -> Intake:
        target = self._target
        if isinstance(holder, Durable):
            return target.intake(target.open_subscription(holder))
        return target.intake(target.open_destination(holder))

    async def _count(self, address: Address) -> int:
        """Up to the limit. A wildcard also shows other queues' messages, which may come first."""
        limit = UNLIMITED if address.is_pattern else BROWSE_LIMIT
        return min((await discovery.browse(self._source, address, limit))[address], BROWSE_LIMIT)

    def _show(self, holder: Holder) -> None:
        text = f"{counted(self._moved, 'message')} moved; now {holder}"
        self._on_progress(text, self._done, self._planned)

    async def _look_for_leftovers(self, queues: Iterable[Address]) -> None:
        """A browser sees what a consumer is not given."""
        for address in queues:
            if str(address) not in self._outcome.left:
                with self._leaving_if_refused(address):
                    if await self._count(address):
                        self._outcome.left[str(address)] = self._why_not_delivered(address)

    def _why_not_delivered(self, address: Address) -> str:
        if not self._target.has_destination(address):
            return (
                "Its name is a wildcard, and no route here makes such a queue. Move its messages "
                "to another."
            )
        return "ActiveMQ does not deliver its messages. Resume it if paused, or stop its consumers."

    async def _report_the_rest(self, survey: Survey) -> None:
        outcome = self._outcome
        outcome.notices += mqtt_durables.notices(survey)
        jobs: Counter[Address] = Counter()
        expressions: set[str] = set()
        try:
            jobs, expressions = await discovery.scheduled_messages(self._source)
        except BrokerError as refusal:
            outcome.notices.append(f"Scheduled messages could not be looked for: {refusal}")
        for expression in sorted(expressions):
            try:
                outcome.notices.extend(filter(None, [cron.warning(expression)]))
            except BrokerError as refusal:
                outcome.notices.append(f"Mantou would refuse a scheduled message: {refusal}")
        for address, count in sorted(jobs.items()):
            outcome.left[f"{counted(count, 'scheduled message')} for {address}"] = (
                "Send them again to Mantou, or keep ActiveMQ running until they are due."
            )
        for xid in await discovery.prepared_branches(self._source):
            outcome.left[f"the prepared transaction {xid}"] = (
                "Let its transaction manager commit it or roll it back in ActiveMQ."
            )
        if not survey.has_advisories:
            outcome.saw_everything = False
            outcome.notices.append(
                "ActiveMQ has advisories turned off, so its connected clients, its empty queues "
                "and its topics without subscriptions cannot be seen. Nor can the queue of a "
                f"wildcard consumer of virtual topics, {_EXAMPLE}: for that, turn advisories on, "
                "restart ActiveMQ and run this again."
            )
            return
        if any(map(self._target.is_virtual_topic, survey.topics)):
            outcome.saw_everything = False
            outcome.notices.append(
                f"ActiveMQ does not list the queue of a wildcard consumer of virtual topics, "
                f"{_EXAMPLE}, until it has been restarted. If one is missing above, restart "
                "ActiveMQ and run this again."
            )
        if survey.client_ids:
            outcome.notices.append(
                f"ActiveMQ still has {counted(len(survey.client_ids), 'other client')} connected, "
                f"such as {min(survey.client_ids)!r}. What they send from now on stays there."
            )

    @contextmanager
    def _leaving_if_refused(self, *holders: Holder) -> Iterator[None]:
        """One refusal, by either broker, does not hold up the rest. A failing store does."""
        try:
            yield
        except StoreError:
            raise
        except BrokerError as refusal:
            for holder in holders:
                self._outcome.left[str(holder)] = str(refusal)


def _by_owner(holder: Holder, deliveries: list[Delivery]) -> dict[Holder, list[Delivery]]:
    if isinstance(holder, Durable) or not holder.is_pattern:
        return {holder: deliveries}
    shares: dict[Holder, list[Delivery]] = {}
    for delivery in deliveries:
        shares.setdefault(delivery.destination, []).append(delivery)
    return shares
