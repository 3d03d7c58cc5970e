"""Background work that frees space: trimming topics, and clearing away what is long unused."""

import logging
from collections import deque
from typing import TYPE_CHECKING

from mantou.core import backlog
from mantou.core.errors import StoreError
from mantou.core.log import Log
from mantou.core.message import Message
from mantou.core.settings import KB
from mantou.core.subscription import Subscription
from mantou.core.topic import Topic

if TYPE_CHECKING:
    from mantou.core.broker import Broker

logger = logging.getLogger("mantou.cleaner")

_TICK_MS = 100
_SLOW_TICK_MS = 1_000
# Of each tick, how long offline subscriptions may be read, and how many may be looked at.
_SWEEP_MS = 15
_SWEEP_COUNT = 100
# Trying selectors reads a backlog once for each subscription. So beyond a few subscriptions, the
# backlog has to be larger by this much for each before that is worth the space it may free.
_FEW_SUBSCRIPTIONS = 16
_WORTH_SWEEPING_BYTES = 16 * KB
_ADVISORY_TOPIC_TIMEOUT_MS = 60_000


class Cleaner:
    def __init__(self, broker: "Broker") -> None:
        self._broker = broker
        self._retaining: dict[Log, int] = {}  # and when its oldest message will be too old
        self._round: deque[Subscription] = deque()
        self._next_slow_tick_ms = 0
        self._busy = False
        self._timer = broker.clock.call_later(_TICK_MS, self._tick)

    def stop(self) -> None:
        self._timer.cancel()

    def _tick(self) -> None:
        broker = self._broker
        self._timer = broker.clock.call_later(_TICK_MS, self._tick)
        broker.journal.reserve_sequence()
        self._trim()
        now_ms = broker.clock.monotonic_ms()
        slow = now_ms >= self._next_slow_tick_ms
        if slow:
            broker.journal.tidy()
        if not self._busy and (slow or self._round):
            if slow:
                self._next_slow_tick_ms = now_ms + _SLOW_TICK_MS
                self._delete_unused_destinations(now_ms)
                self._round = self._round or deque(broker.subscriptions)
            self._busy = True
            broker.spawn(self._sweep(slow))

    def _trim(self) -> None:
        journal = self._broker.journal
        logs, journal.untrimmed = journal.untrimmed, {}
        for log in logs:
            owner = log.owner
            if log.dropped or not log.count:
                continue
            if isinstance(owner, Subscription):
                log.trim(owner.floor(log))
            elif isinstance(owner, Topic) and owner.retains and log.durable:
                self._retaining.setdefault(log, 0)
            elif isinstance(owner, Topic):
                log.trim(owner.needed_from(log))

    async def _sweep(self, slow: bool) -> None:
        try:
            for log in list(self._retaining) if slow else ():
                await self._apply_retention(log)
            await self._sweep_subscriptions()
        except StoreError as error:
            logger.warning("Clean-up could not read the store, and will try again: %s", error)
        finally:
            self._busy = False

    async def _apply_retention(self, log: Log) -> None:
        topic = log.owner
        assert isinstance(topic, Topic)
        if log.dropped or not log.count:
            del self._retaining[log]
            return
        age_ms, max_bytes = topic.policy.retention_ms, topic.policy.retention_bytes
        now_ms = self._broker.clock.now_ms()
        excess = 0 if max_bytes is None else topic.volume - max_bytes
        if excess <= 0 and (age_ms is None or now_ms < self._retaining[log]):
            return
        if topic.needed_from(log).ordinal <= log.removed_count:
            return
        # Each priority gives up its share of the excess.
        keep_after_volume = log.removed_volume - (-excess * log.volume // topic.volume)

        def is_kept(message: Message) -> bool:
            young = age_ms is None or message.stored_ms + age_ms > now_ms
            return young and message.place.volume - message.place.size >= keep_after_volume

        retained_from = await backlog.locate(log, is_kept)
        log.trim(min(retained_from, topic.needed_from(log), key=lambda place: place.seq))
        if age_ms is not None and (oldest := (await backlog.page(log, 0, 1))[0]):
            self._retaining[log] = oldest[0].stored_ms + age_ms

    async def _sweep_subscriptions(self) -> None:
        broker = self._broker
        deadline_ms = broker.clock.monotonic_ms() + _SWEEP_MS
        timeout_ms = broker.settings.offline_subscriber_timeout_ms
        now_ms = broker.clock.now_ms()
        for _ in range(min(_SWEEP_COUNT, len(self._round))):
            subscription = self._round.popleft()
            if subscription.deleted or subscription.reader is not None:
                continue
            if timeout_ms is not None and now_ms - subscription.last_seen_ms >= timeout_ms:
                logger.warning("Deleting the %s, which has been away too long.", subscription)
                broker.subscriptions.delete(subscription.client_id, subscription.name)
            elif now_ms >= subscription.sweep_after_ms and _may_skip_something(subscription):
                if not await self._skip_unwanted(subscription, deadline_ms):
                    self._round.append(subscription)
                if broker.clock.monotonic_ms() >= deadline_ms:
                    return

    async def _skip_unwanted(self, subscription: Subscription, deadline_ms: int) -> bool:
        """Move an offline subscriber past what has expired or is not for it. False: more to do."""
        broker = self._broker
        subscription.sweep_after_ms = 0
        reader = subscription.open_reader()
        try:
            subscription.dispatch()
            while subscription.reader is reader and reader.heap and not subscription.sweep_after_ms:
                await broker.journal.call(_nothing)  # our turn comes after the reader's
                if broker.clock.monotonic_ms() >= deadline_ms or not broker.store.healthy:
                    return not reader.heap or subscription.sweep_after_ms != 0
            return True
        finally:
            if subscription.reader is reader:
                subscription.close_reader()

    def _delete_unused_destinations(self, now_ms: int) -> None:
        destinations = self._broker.destinations
        for destination, since_ms in list(destinations.perishable.items()):
            timeout_ms = destination.policy.inactive_timeout_ms
            if destination.is_used or destination.take_activity():
                destinations.perishable[destination] = now_ms
            elif now_ms - since_ms >= (
                _ADVISORY_TOPIC_TIMEOUT_MS if timeout_ms is None else timeout_ms
            ):
                destinations.delete(destination, force=True)


def _may_skip_something(subscription: Subscription) -> bool:
    if any(log.has_due for log in subscription.logs()):
        return subscription.pending()[0] > 0
    if subscription.selector is None:
        return False
    crowd = max((len(topic.subscriptions) for topic in subscription.topics), default=0)
    return subscription.pending()[1] > max(0, crowd - _FEW_SUBSCRIPTIONS) * _WORTH_SWEEPING_BYTES


async def _nothing() -> None:
    pass
