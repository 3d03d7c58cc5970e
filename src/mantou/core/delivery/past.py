"""What one consumer is given ahead of anything new, such as retained messages.

It is read a page at a time, as the consumer takes it, so there may be any amount of it. After an
empty page the next waits for credit, which is how a source announces a large message.
"""

from collections import deque
from collections.abc import AsyncIterator, Hashable

from mantou.core.delivery.consumer import Consumer, Feed
from mantou.core.model.errors import BrokerError
from mantou.core.persistence.log import Message

Pages = AsyncIterator[list[Message]]


class Past(Feed):
    def __init__(self, consumer: Consumer) -> None:
        self._consumer = consumer
        self._sources: dict[Hashable, Pages] = {}
        self._ready: deque[Message] = deque()
        self._is_reading = False
        self._needs_credit = False

    @staticmethod
    def of(consumer: Consumer) -> "Past":
        """Add a source at once, since the consumer gets nothing else from now on."""
        if isinstance(consumer.past, Past):
            return consumer.past
        past = consumer.past = Past(consumer)
        consumer.credit = 0
        return past

    def add(self, key: Hashable, pages: Pages) -> None:
        """It takes the place of any that has this key."""
        self._sources[key] = pages
        if not self._needs_credit:
            self._read_on()

    def cancel(self, key: Hashable) -> None:
        self._sources.pop(key, None)

    def wake(self) -> None:
        consumer, ready = self._consumer, self._ready
        while ready and consumer.credit > 0:
            consumer.count_waiting(ready[0], -1)
            consumer.deliver_unless_expired(ready.popleft())
        if consumer.credit > 0 or not self._needs_credit:
            self._read_on()

    def close(self) -> None:
        self._consumer.past = None
        self._sources.clear()
        while self._ready:
            self._consumer.count_waiting(self._ready.pop(), -1)

    def _read_on(self) -> None:
        if not (self._ready or self._is_reading) and self._consumer.past is self:
            self._is_reading = True
            self._consumer.context.runtime.spawn(self._read())

    async def _read(self) -> None:
        consumer = self._consumer
        self._needs_credit = False
        while self._sources and not (self._ready or self._needs_credit):
            key, pages = next(iter(self._sources.items()))
            try:
                page = await anext(pages, None)
            except BrokerError as error:
                consumer.client.drop_soon(error)
                return
            except Exception:
                consumer.client.drop_soon(BrokerError("The broker failed. Its log says more."))
                raise
            if self._sources.get(key) is not pages:
                continue
            if page is None:
                del self._sources[key]
            self._needs_credit = page == []
            for message in page or ():
                consumer.count_waiting(message, 1)
                self._ready.append(message)
        self._is_reading = False
        if not (self._ready or self._sources):
            consumer.past = None
        consumer.refresh()
