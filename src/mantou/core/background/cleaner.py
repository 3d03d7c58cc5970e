"""Background work that frees space: trimming topics, and clearing away what is long unused."""

import logging
from collections.abc import Callable
from functools import partial

from mantou.core.background.audits import Audits
from mantou.core.background.backlog_counter import BacklogCounter
from mantou.core.delivery.context import DeliveryContext
from mantou.core.destinations.directory import Directory
from mantou.core.destinations.subscription import Subscription
from mantou.core.destinations.subscriptions import Subscriptions
from mantou.core.destinations.topic import Topic
from mantou.core.model.pacer import Pacer
from mantou.core.persistence.log import Log, LogOwner, Message, MessageRef

logger = logging.getLogger("mantou.cleaner")

_TICK_MS = 100
_SLOW_TICK_MS = 1_000
_REST_MS = 50
_LOGS_PER_TURN = 500
_ADVISORY_TOPIC_TIMEOUT_MS = 60_000


class Cleaner:
    def __init__(
        self,
        context: DeliveryContext,
        directory: Directory,
        subscriptions: Subscriptions,
        audits: Audits,
    ) -> None:
        self._context = context
        self._runtime = context.runtime
        self._directory = directory
        self._subscriptions = subscriptions
        self._audits = audits
        self._counter = BacklogCounter(context.runtime, context.pages)
        self._retaining: dict[Log, int] = {}  # and when its oldest message will be too old
        self._gapped: dict[Log, None] = {}  # those that must be read to be trimmed
        self._next_slow_tick_ms = 0
        self._trimming: list[Log] = []
        directory.idle.trim_now = self._trim_some
        self._busy = False
        self._timer = self._runtime.clock.call_later(_TICK_MS, self._tick)

    def stop(self) -> None:
        self._timer.cancel()

    def _tick(self) -> None:
        self._timer = self._runtime.clock.call_later(_TICK_MS, self._tick)
        self._context.commits.reserve_sequence()
        self._trim_some()
        now_ms = self._runtime.clock.monotonic_ms()
        if now_ms >= self._next_slow_tick_ms:
            self._next_slow_tick_ms = now_ms + _SLOW_TICK_MS
            self._context.commits.tidy()
            self._audits.tick()
            self._directory.idle.tick()
            if self._counter.has_work:
                self._runtime.spawn(self._counter.run())
            if not self._busy:
                self._busy = True
                self._runtime.spawn(self._sweep(now_ms))

    def _trim_some(self) -> list[LogOwner]:
        if not self._trimming:
            self._trimming = list(self._context.logs.untrimmed)
            self._context.logs.untrimmed.clear()
        logs, self._trimming[:_LOGS_PER_TURN] = self._trimming[:_LOGS_PER_TURN], []
        for log in logs:
            try:
                self._trim(log)
            except Exception as error:
                self._runtime.faults.report("Trimming a topic", error)
        if self._trimming:
            self._runtime.defer(self._trim_some)
        return [log.owner for log in logs]

    def _trim(self, log: Log) -> None:
        if log.dropped or not log.count:
            return
        owner = log.owner
        if isinstance(owner, Topic) and owner.is_overflow(log):
            log.trim(_needed_from(log))
            return
        self._counter.note(log)
        if isinstance(owner, Topic) and owner.retains and log.durable:
            self._retaining.setdefault(log, 0)
        elif self._audits.is_owed(log) or not log.try_trim(_needed_from(log)):
            self._gapped[log] = None

    async def _sweep(self, now_ms: int) -> None:
        contained = self._runtime.faults.contained
        self._delete_unused_destinations(now_ms)
        for log in list(self._retaining):
            with contained("Applying a retention"):
                await self._apply_retention(log)
        for log in list(self._gapped):
            with contained("Trimming a topic"):
                await self._trim_past_gaps(log, partial(_needed_from, log))
                del self._gapped[log]
        with contained("Deleting offline subscribers"):
            await self._delete_offline_subscribers(now_ms)
        self._busy = False

    async def _apply_retention(self, log: Log) -> None:
        topic = log.owner
        assert isinstance(topic, Topic)
        if log.dropped or not (log.count and topic.retains):
            del self._retaining[log]
            return
        age_ms, max_bytes = topic.policy.retention_ms, topic.policy.retention_bytes
        now_ms = self._runtime.clock.now_ms()
        excess = 0 if max_bytes is None else topic.volume - max_bytes
        if excess <= 0 and (age_ms is None or now_ms < self._retaining[log]):
            return
        if topic.needed_from(log).ordinal <= log.floor().ordinal:
            return
        # Each priority gives up its share of the excess.
        keep_after_volume = log.floor().volume - (-excess * log.volume // topic.volume)

        def is_kept(message: Message) -> bool:
            young = age_ms is None or message.stored_ms + age_ms > now_ms
            return young and message.ref.volume - message.ref.size >= keep_after_volume

        retained_from = await self._context.pages.locate(log, is_kept)
        await self._trim_past_gaps(
            log, lambda: min(retained_from, _needed_from(log), key=lambda ref: ref.seq)
        )
        if age_ms is not None and (oldest := (await self._context.pages.page(log, 0, 1))[0]):
            self._retaining[log] = oldest[0].stored_ms + age_ms

    async def _trim_past_gaps(self, log: Log, limit: Callable[[], MessageRef]) -> None:
        """Only the rows that are there tell how many gaps lie below a position."""
        audits = self._audits
        while not log.dropped:
            if (
                audits.is_owed(log)
                and limit().seq > log.floor_seq
                and not log.is_among_gaps(limit())
            ):
                # A trim beyond all gaps would take a missing row for one of them.
                await log.commits.call(partial(audits.audit, log))
            if log.try_trim(limit()):
                return
            messages, reached = await self._context.pages.read(log, log.floor_seq)
            through = min(reached, limit(), key=lambda ref: ref.seq)
            log.trim_rows(through, [m.ref for m in messages if not log.is_cut_out(m.seq)])

    async def _delete_offline_subscribers(self, now_ms: int) -> None:
        timeout_ms = self._context.settings.now.settings.offline_subscriber_timeout_ms
        if timeout_ms is None:
            return
        pacer = Pacer(self._runtime.clock, _REST_MS)
        for subscription in list(self._subscriptions):
            if pacer.is_due:
                await pacer.rest()
            is_offline = not (subscription.is_connected or subscription.deleted)
            if is_offline and now_ms - subscription.away_since_ms >= timeout_ms:
                logger.warning(
                    "Deleted the %s and its %d message(s): it was offline for longer than "
                    "offline_subscriber_timeout.",
                    subscription,
                    subscription.pending()[0],
                )
                self._subscriptions.delete(subscription.key)

    def _delete_unused_destinations(self, now_ms: int) -> None:
        destinations = self._directory
        for destination, since_ms in list(destinations.perishable.items()):
            timeout_ms = destination.policy.inactive_timeout_ms
            if destination.take_activity() or destination.is_used:
                destinations.perishable[destination] = now_ms
            elif now_ms - since_ms >= (
                _ADVISORY_TOPIC_TIMEOUT_MS if timeout_ms is None else timeout_ms
            ):
                with self._runtime.faults.contained("Deleting an unused destination"):
                    destinations.delete(destination, force=True)
                if not destination.address.is_advisory:
                    logger.info("Deleted %r, which was unused and empty.", str(destination.address))


def _needed_from(log: Log) -> MessageRef:
    owner = log.owner
    if isinstance(owner, Subscription):
        return log.short_of_damage(owner.floor(log))
    return log.short_of_damage(owner.needed_from(log)) if isinstance(owner, Topic) else log.floor()
