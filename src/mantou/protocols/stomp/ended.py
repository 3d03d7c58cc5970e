"""Subscriptions that ended with messages unanswered, for which an ACK may still be on its way."""

from collections.abc import Iterator

from mantou.protocols.stomp.subscription import StompSubscription

MAX_SUBSCRIPTIONS = 100
MAX_DELIVERIES = 200_000


class EndedSubscriptions:
    def __init__(self) -> None:
        self._by_number: dict[str, tuple[StompSubscription, int]] = {}
        self._deliveries = 0

    def __iter__(self) -> Iterator[StompSubscription]:
        """The latest first."""
        return (subscription for subscription, _ in reversed(self._by_number.values()))

    def get(self, number: str) -> StompSubscription | None:
        entry = self._by_number.get(number)
        return None if entry is None else entry[0]

    def add(self, subscription: StompSubscription) -> None:
        if not (count := len(subscription.consumer.returned)):
            return
        remembered = self._by_number
        while remembered and (
            len(remembered) >= MAX_SUBSCRIPTIONS or self._deliveries + count > MAX_DELIVERIES
        ):
            self._deliveries -= remembered.pop(next(iter(remembered)))[1]
        remembered[str(subscription.number)] = subscription, count
        self._deliveries += count
