"""Run a subscription's handler, on as many threads or tasks as there is work for.

One of them waits for the next message and the others wait for their turn to, so that an arrival
wakes one and not all.
"""

import inspect
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from mantou.client import errors
from mantou.client.consumer import Consumer
from mantou.client.delivery import Delivery, Verdict
from mantou.client.errors import MantouError, fresh
from mantou.client.lifetime import handler_of
from mantou.client.tracing import tracer

logger = logging.getLogger("mantou.client")

MAX_CONCURRENCY = 10_000


def check_handler(handler: object) -> None:
    if not callable(handler):
        raise TypeError("The handler must be a function that takes a message.")
    if inspect.isgeneratorfunction(handler) or inspect.isasyncgenfunction(handler):
        raise TypeError("The handler yields, so a call would not run it. It must return.")


def check_concurrency(concurrency: object) -> None:
    if not isinstance(concurrency, int) or not 1 <= concurrency <= MAX_CONCURRENCY:
        raise ValueError(f"concurrency must be from 1 to {MAX_CONCURRENCY:,}, not {concurrency!r}.")


def listen(consumer: Consumer, handler: Callable[[Delivery], Any], concurrency: int) -> None:
    check_concurrency(concurrency)
    if consumer.lifetime.is_stopped or consumer.failure is not None:
        raise fresh(consumer.failure or errors.Closed("The subscription is closed."))
    if consumer.lifetime.cancel_handlers is not None:
        raise errors.IllegalState("The subscription has a handler. For more, give a concurrency.")
    consumer.concurrency = concurrency
    consumer.inbox.has_lanes = concurrency > 1
    _Listener(consumer, handler).add_runner()


class _Listener:
    def __init__(self, consumer: Consumer, handler: Callable[[Delivery], Any]) -> None:
        self._consumer = consumer
        self._handler = handler
        self._runtime = consumer.session.runtime
        self._turn = self._runtime.signal()
        self._cancels: list[Callable[[], object]] = []
        self._is_fetching = False
        self._is_over = False
        consumer.lifetime.cancel_handlers = self._cancel

    def add_runner(self) -> None:
        self._cancels.append(self._runtime.spawn(self._run(), "mantou-handler"))

    def _cancel(self) -> None:
        for cancel in self._cancels:
            cancel()

    async def _run(self) -> None:
        consumer, lifetime = self._consumer, self._consumer.lifetime
        handler_of.set(lifetime)
        consumer.session.transaction.set(None)
        where = str(consumer.info.destination)
        try:
            while (delivery := await self._fetch()) is not None:
                await self._handle(delivery)
        except MantouError as error:
            if not self._is_over:
                logger.error("The handler of %r has stopped: %r", where, error)
        except BaseException as error:
            if not lifetime.is_stopped:
                logger.error("The handler of %r has stopped: %r", where, error)
                # A cancellation that `wait` passed on would pass for one of its own task.
                lifetime.accident = (
                    errors.Closed("The handler's task was cancelled.")
                    if self._runtime.is_cancelled()
                    else error
                )
            lifetime.stop()
            raise
        finally:
            self._is_over = True
            self._turn.notify()

    async def _fetch(self) -> Delivery | None:
        consumer = self._consumer
        while self._is_fetching and not self._is_over:
            await self._turn.wait(None)
        self._is_fetching = True
        try:
            delivery = await consumer.next(None)
        finally:
            self._is_fetching = False
        if delivery is not None:
            consumer.lifetime.handling.add(delivery)
            if len(consumer.lifetime.handling) < len(self._cancels):
                self._turn.notify_one()
            elif len(self._cancels) < consumer.concurrency:
                self._try_to_add_runner()
        return delivery

    def _try_to_add_runner(self) -> None:
        try:
            self.add_runner()
        except RuntimeError as error:
            logger.warning("Going on with %d handlers: %s.", len(self._cancels), error)
            self._consumer.concurrency = max(len(self._cancels), 2)

    async def _handle(self, delivery: Delivery) -> None:
        consumer = self._consumer
        try:
            failure = await self._call(delivery)
            if delivery.verdict is None:
                # After a rollback, to acknowledge would lose the work that was undone.
                failure = failure or delivery.rollback
                with suppress(MantouError):  # the next fetch reports it
                    consumer.settle(
                        delivery, Verdict.NACK if failure else Verdict.ACK, failure or ""
                    )
        finally:
            consumer.lifetime.handling.discard(delivery)
            consumer.inbox.end_turn(delivery)
            consumer.lifetime.end_if_idle()
            if consumer.inbox.has_lanes or consumer.failure is not None:
                consumer.changed.notify()

    async def _call(self, delivery: Delivery) -> str | None:
        """Return why it failed."""
        try:
            with tracer().process(delivery):
                await self._runtime.call(partial(self._handler, delivery))
        except (SystemExit, KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            if not isinstance(error, Exception) and self._runtime.is_cancelled():
                raise
            message_id = str(delivery.message.message_id)
            if error is delivery.no_requester:
                logger.warning("Nobody gets the reply to %r: %r", message_id, str(error))
                return None
            logger.exception("The handler failed on %r.", message_id)
            return f"{type(error).__name__}: {error}"
        return None
