"""Show a consumer everything that some queues hold, and consume nothing."""

import asyncio
from contextlib import suppress

from mantou.core.delivery.consumer import Consumer, Feed
from mantou.core.destinations import backlog
from mantou.core.destinations.destination import Destination
from mantou.core.model.errors import StoreError


class Browser(Feed):
    def __init__(self, consumer: Consumer, queues: list[Destination]) -> None:
        self._consumer = consumer
        self._has_credit = asyncio.Event()
        self._task = consumer.context.runtime.spawn(self._run(list(dict.fromkeys(queues))))

    def wake(self) -> None:
        self._has_credit.set()

    def close(self) -> None:
        self._task.cancel()

    async def _run(self, queues: list[Destination]) -> None:
        consumer = self._consumer
        # What this client has just sent without waiting belongs in the picture.
        with suppress(StoreError):
            await consumer.context.commits.commit()
        try:
            async for message in backlog.scan(queues, by_priority=True):
                if message.due_ms and message.due_ms <= consumer.clock.now_ms():
                    continue
                if consumer.filter is None or consumer.filter(message):
                    await self._wait_for_credit()
                    queue = message.log.owner
                    assert isinstance(queue, Destination)
                    consumer.deliver(message, queue.redeliveries(message.ref))
        except StoreError as error:
            consumer.client.drop_soon(error)
            return
        if not consumer.prefetch:
            await self._wait_for_credit()
        consumer.sink.end()

    async def _wait_for_credit(self) -> None:
        while self._consumer.credit <= 0:
            self._has_credit.clear()
            self._consumer.starve(self)
            await self._has_credit.wait()
