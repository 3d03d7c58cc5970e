"""Keep one handler supplied with messages."""

import asyncio
import inspect
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from mantou import aio
from mantou.client import blocking, errors
from mantou.client.consumer import Consumer
from mantou.client.session import ReconnectingSession
from mantou.core.model.subscription_key import WOULD_START_AFRESH
from mantou.worker.handlers import Handler
from mantou.worker.health import Health
from mantou.worker.threads import Bridge, Pool

logger = logging.getLogger("mantou.worker")

_PAUSE_S = 1


class Connections:
    """One session, in the two shapes that handlers expect."""

    def __init__(self, session: ReconnectingSession) -> None:
        self.session = session
        self.bridge = Bridge()
        self.for_tasks = aio.Connection(session)
        self.for_threads = blocking.Connection(session, self.bridge)


class Listening:
    def __init__(
        self,
        handler: Handler,
        connections: Connections,
        health: Health,
        on_exit: Callable[[BaseException], None],
    ) -> None:
        self._handler = handler
        self._connections = connections
        self._health = health
        self._on_exit = on_exit
        try:
            self._consumer = self._new_consumer()  # which checks the options, with no broker yet
        except (TypeError, ValueError) as error:
            raise type(error)(f"Cannot subscribe for {self}: {error}") from None
        self._pool = Pool(f"mantou-{handler.name}")

    def __str__(self) -> str:
        handler, known_as = self._handler, ""
        if (key := handler.subscription) is not None:
            kinds = ["durable"] * key.is_durable + ["shared"] * key.is_shared
            known_as = f", {' and '.join(kinds)} as {key.name!r}"
        return f"{handler.name} ({str(handler.address)!r}{known_as})"

    @property
    def is_cut_off(self) -> bool:
        """The broker has closed its subscription, and it has yet to make another."""
        return self._consumer.failure is not None

    async def subscribe(self) -> None:
        while True:
            try:
                return await self._consumer.open()
            except errors.Timeout:
                self._consumer = self._new_consumer()
            except errors.Refused as error:
                if type(error) is errors.Refused and self._connections.session.link is None:
                    # ActiveMQ went away while it was asked about the subscription.
                    self._consumer = self._new_consumer()
                    continue
                text = f"Cannot subscribe for {self}: {error}{self._way_on(error)}"
                raise type(error)(text) from None

    async def listen(self) -> None:
        """Ends only by raising."""
        while True:
            subscription = aio.Subscription(self._consumer)
            try:
                subscription.listen(self._handle, concurrency=self._handler.concurrency)
                await subscription.wait()
            except errors.Refused as error:
                logger.warning("Subscribing again for %s: %r", self, str(error))
            await asyncio.sleep(_PAUSE_S)
            self._consumer = self._new_consumer()
            await self.subscribe()

    def close(self) -> None:
        """Once no handler can begin any more."""
        self._pool.close()

    def _way_on(self, error: errors.Refused) -> str:
        key = self._handler.subscription
        if key is None or self._handler.options["replace"]:
            return ""
        if key.is_shared:
            is_idle = WOULD_START_AFRESH in str(error)
            return " It has no backlog. If that is meant, give the handler replace=True." * is_idle
        if type(error) is errors.Refused:
            return " To take that risk, give the handler replace=True."
        if "delete its backlog" in str(error):
            return (
                " To keep the backlog, change the handler back or give it a new durable name. To "
                "delete it, run mantou unsubscribe, or give the handler replace=True."
            )
        return ""

    def _new_consumer(self) -> Consumer:
        session, handler = self._connections.session, self._handler
        return Consumer(session, handler.address, **handler.options)

    async def _handle(self, message: aio.Message) -> None:
        handler, connections = self._handler, self._connections
        call = handler.function
        if handler.takes_connection:
            connection = connections.for_tasks if handler.is_async else connections.for_threads
            call = partial(call, connection=connection)
        try:
            with self._health.watching(handler.name, message, handler.stuck_after_s):
                if handler.is_async:
                    result = call(message)
                else:
                    plain = blocking.Message(message._delivery, connections.bridge)
                    result = await self._pool.call(partial(call, plain))
                if inspect.isawaitable(result):
                    await result
        except (SystemExit, KeyboardInterrupt) as error:
            # Out of a task, it would stop the event loop under the other handlers.
            logger.warning("%s raised %r on message %r.", handler.name, error, message.id)
            self._on_exit(error)
            with suppress(errors.MantouError):  # it has been settled already
                await message.nack(f"The handler raised {error!r}.")
