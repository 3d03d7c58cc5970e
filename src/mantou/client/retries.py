"""How often a message that failed is tried again, after how long, and who waits with it."""

import random
from enum import Enum, auto
from types import EllipsisType

from mantou.client.delivery import Delivery
from mantou.client.runtime import Duration, seconds
from mantou.client.url import BrokerUrl
from mantou.core.model.settings import Limits
from mantou.wire.openwire.mapping import read_properties

# Only ever added, so that the pauses add up to at least what was asked for.
_JITTER = 0.25
_MAX_BACKOFF = 1_000
_MAX_STEPS = 100


class Waiters(Enum):
    NOBODY = auto()
    GROUP = auto()
    EVERYBODY = auto()


class RetryPolicy:
    def __init__(
        self,
        url: BrokerUrl,
        *,
        max_redeliveries: int | EllipsisType | None = ...,
        redelivery_delay: Duration | None = None,
        backoff: float | None = None,
        max_redelivery_delay: Duration | None = None,
        overtake: bool | None = None,
    ) -> None:
        if isinstance(max_redeliveries, EllipsisType):
            max_redeliveries = None if url.max_redeliveries < 0 else url.max_redeliveries
        if max_redeliveries is not None and max_redeliveries < 0:
            raise ValueError("max_redeliveries must be 0 or more, or None for no limit.")
        if redelivery_delay is None:
            delay_ms = url.redelivery_delay_ms
            redelivery_delay = (
                url.first_redelivery_delay_ms if delay_ms is None else delay_ms
            ) / 1000
        if max_redelivery_delay is None:
            limit_ms = url.max_redelivery_delay_ms
            max_redelivery_delay = (limit_ms if limit_ms >= 0 else 2**31) / 1000
        if backoff is None:
            backoff = min(url.redelivery_backoff, _MAX_BACKOFF) if url.backs_off else 1
        if not 1 <= backoff <= _MAX_BACKOFF:
            raise ValueError(f"backoff must be from 1 to {_MAX_BACKOFF:,}, not {backoff!r}.")
        self._limit = max_redeliveries
        self._first_s = seconds(redelivery_delay, "redelivery_delay")
        self._longest_s = max(seconds(max_redelivery_delay, "max_redelivery_delay"), self._first_s)
        self._backoff = backoff
        self._overtake = url.overtake if overtake is None else overtake

    def delay_s(self, redeliveries: int) -> float:
        """The pause before the delivery that has this count."""
        grown = self._first_s * self._backoff ** min(redeliveries - 1, _MAX_STEPS)
        return min(grown, self._longest_s) * random.uniform(1, 1 + _JITTER)

    def waiters(self, delivery: Delivery, concurrency: int) -> Waiters:
        if self._overtake is not None:
            return Waiters.NOBODY if self._overtake else Waiters.EVERYBODY
        if concurrency == 1:
            return Waiters.EVERYBODY
        return Waiters.GROUP if delivery.message.group_id else Waiters.NOBODY

    def allows(self, redeliveries: int) -> bool:
        return self._limit is None or redeliveries <= self._limit

    def is_spent(self, arrival: Delivery) -> bool:
        """Whether it came back unanswered so often that it may be what kills its workers."""
        count = arrival.redeliveries
        if not self.allows(count) and _is_brokers_retry(arrival):
            count = arrival.unanswered
        # One is no proof: a broker marks all that a lost connection had prefetched.
        return count > 1 and not self.allows(count)


def _is_brokers_retry(delivery: Delivery) -> bool:
    return "redeliveryDelay" in read_properties(delivery.message.marshalled_properties, Limits())
