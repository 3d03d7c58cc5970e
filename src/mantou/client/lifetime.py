"""When a consumer ends.

A close *stops* it: nothing more is handed out. It stays open on the broker until it is idle, so
that a handler, a loop's body or a transaction can still settle the message that it is working on.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Protocol

from mantou.client.delivery import Delivery
from mantou.client.errors import MantouError, fresh
from mantou.client.runtime import Duration, Signal, deadline_after, wait_until
from mantou.client.session import ReconnectingSession, Subscriber
from mantou.client.window import Window

# The lifetime of the consumer whose handler this thread or task runs.
handler_of: "ContextVar[Lifetime | None]" = ContextVar("handler_of", default=None)


class Ending(Subscriber, Protocol):
    """What it takes to end a consumer."""

    session: ReconnectingSession
    window: Window
    changed: Signal
    failure: MantouError | None

    def release_prefetched(self) -> None: ...

    def retry_rolled_back(self) -> None: ...

    def remove(self) -> None: ...


class Lifetime:
    def __init__(self, consumer: Ending) -> None:
        self.is_stopped = False
        self.is_dropped = False
        self.was_read = False
        self.handling: set[Delivery] = set()
        self.looping: dict[Delivery, object] = {}  # with the thread or task of the loop
        self.waiting_loops = 0
        self.claims: set[object] = set()  # the transactions that it stays open for
        self.cancel_handlers: Callable[[], None] | None = None  # set while it is listening
        self.accident: BaseException | None = None  # what ended its handlers, if no close did
        self._was_waiting = False  # when it was stopped
        self._consumer = consumer
        self._runtime = consumer.session.runtime

    def has(self, delivery: Delivery) -> bool:
        return delivery in self.handling or delivery in self.looping

    def blameless(self, delivery: Delivery) -> bool:
        """Whether only the stop has kept it from its handler's end, or from its first retry.

        The next worker tries it at once, so to count that would let deployments use up its pauses.
        """
        is_pausing = delivery.retry_at is not None and not delivery.pauses_served
        return delivery in self.handling or (is_pausing and self._was_waiting)

    def working_loops(self) -> list[object]:
        return [owner for delivery, owner in self.looping.copy().items() if delivery.is_unsettled]

    def is_working_here(self) -> bool:
        """Whether to wait for its work would be to wait for oneself."""
        return handler_of.get() is self or self._runtime.caller() in self.working_loops()

    def end_own_loops(self) -> None:
        """A `with` block has ended, and so has any loop inside, even if its iterator lives on."""
        for delivery, owner in self.looping.copy().items():
            if not self._runtime.is_another(owner):
                self.looping.pop(delivery, None)
                if delivery.end_span is not None:
                    delivery.end_span()

    def stop(self) -> None:
        consumer = self._consumer
        if not self.is_stopped:
            self.is_stopped = True
            self._was_waiting = self.cancel_handlers is not None or self.waiting_loops > 0
            if consumer.failure is None and not self._is_idle():
                consumer.release_prefetched()
        self.end_if_idle()

    def end_if_idle(self) -> None:
        if self.is_stopped:
            if self._is_idle():
                self._consumer.retry_rolled_back()
                self._consumer.remove()
            self._consumer.changed.notify()

    def end_now(self) -> None:
        self._consumer.remove()
        if self.handling and self.cancel_handlers is not None:
            self.cancel_handlers()
        self.handling.clear()
        self._consumer.changed.notify()

    async def close(self, deadline: float | None) -> None:
        self.stop()
        if handler_of.get() is None:
            await self._wait_for_handlers(deadline)
        elif deadline is not None:  # A handler would wait for itself, or for one that waits for it.
            self._runtime.spawn(self._wait_for_handlers(deadline), "mantou-close")

    async def wait(self, timeout: Duration | None) -> bool:
        consumer = self._consumer

        def has_ended() -> bool:
            return (self.is_stopped or consumer.failure is not None) and not self.handling

        if not await wait_until(consumer.changed, has_ended, deadline_after(timeout)):
            return False
        if self.accident is not None:
            raise self.accident
        if consumer.failure is not None and not self.is_stopped:
            raise fresh(consumer.failure)
        return True

    # The garbage collector calls the next three, on any thread and in the middle of anything.

    def drop(self) -> None:
        """The program can no longer reach the subscription, so nobody would read what it has."""
        consumer = self._consumer
        if self.was_read and self.cancel_handlers is None and consumer.failure is None:
            self.is_dropped = not self.is_stopped
            consumer.session.dropped.add(consumer)
            self._runtime.soon(self.stop)

    def drop_message(self, delivery: Delivery) -> None:
        delivery.is_out = False
        self._reconsider()

    def leave_loop(self, delivery: Delivery) -> None:
        self.looping.pop(delivery, None)
        self._reconsider()

    async def _wait_for_handlers(self, deadline: float | None) -> None:
        """A wait that is cancelled or interrupted ends as one whose time is up."""
        try:
            await wait_until(self._consumer.changed, lambda: not self.handling, deadline)
        finally:
            if self.handling:
                self.end_now()

    def _reconsider(self) -> None:
        if self.is_stopped:
            self._runtime.soon(self.end_if_idle)

    def _is_idle(self) -> bool:
        if self.handling or self.claims or self.working_loops():
            return False
        seen = self._consumer.window.seen.values()
        return not (self.is_dropped and any(each.is_unsettled for each in seen))
