"""A `for` loop over a subscription."""

import time

from mantou.client.consumer import Consumer
from mantou.client.delivery import Delivery
from mantou.client.runtime import Duration, deadline_after, wait_until
from mantou.client.session import CLOSE_TIMEOUT_S
from mantou.client.spans import NO_SPAN
from mantou.client.tracing import tracer


class Loop:
    def __init__(self, consumer: Consumer, timeout: Duration | None) -> None:
        self._consumer = consumer
        self._timeout = timeout
        self._current: Delivery | None = None
        self._span = NO_SPAN
        consumer.lifetime.was_read = True

    async def next(self) -> Delivery | None:
        """None at the end. The message is the loop's until the next call, or `leave`."""
        consumer = self._consumer
        session, lifetime = consumer.session, consumer.lifetime
        if self._current is not None:
            self._end_span()
            lifetime.looping.pop(self._current, None)
            self._current = None
            lifetime.end_if_idle()
        lifetime.waiting_loops += 1
        try:
            delivery = await self._fetch()
        finally:
            lifetime.waiting_loops -= 1
        if delivery is not None:
            delivery.is_from_loop, delivery.end_span = True, self._end_span
            lifetime.looping[delivery] = session.runtime.caller()
            self._current, self._span = delivery, tracer().process(delivery)
        elif session.is_closing:
            # A close that waited for this loop must be done before the program can exit.
            await wait_until(
                session.changed, lambda: session.failure, deadline_after(CLOSE_TIMEOUT_S)
            )
        return delivery

    def leave(self) -> None:
        """The garbage collector may call this."""
        if self._current is not None:
            self._end_span()
            self._consumer.lifetime.leave_loop(self._current)
            self._current = None

    def _end_span(self) -> None:
        span, self._span = self._span, NO_SPAN
        span.end()

    async def _fetch(self) -> Delivery | None:
        """Only a time with a broker and with no retry to come shows that there is nothing."""
        consumer = self._consumer
        session, lifetime = consumer.session, consumer.lifetime
        while True:
            link, retry_at = session.link, consumer.last_retry_at
            deadline = deadline_after(self._timeout)
            if deadline is not None:
                deadline += max(retry_at - time.monotonic(), 0)
            if (delivery := await consumer.next(deadline)) is not None or lifetime.is_stopped:
                return delivery
            if link is not None and link is session.link and retry_at == consumer.last_retry_at:
                return None
            if not await session.wait(
                consumer.changed, lambda: session.link or consumer.failure or lifetime.is_stopped
            ):
                raise session.timeout()
