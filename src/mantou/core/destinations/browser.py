"""Show a consumer all that some queues or a shared subscription hold, and consume nothing."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress

from mantou.core.delivery.consumer import Consumer, Feed
from mantou.core.delivery.source import SourceOwner
from mantou.core.destinations import backlog
from mantou.core.destinations.backlog import Holder
from mantou.core.destinations.subscription import Subscription
from mantou.core.model.errors import StoreError
from mantou.core.persistence.log import Borrower, Message, MessageRef


class _Turn(Borrower):
    def __init__(self) -> None:
        self.has_come = asyncio.Event()

    def take_turn(self) -> None:
        self.has_come.set()


class Browser(Feed):
    def __init__(self, consumer: Consumer, queues: Sequence[Holder]) -> None:
        self._consumer = consumer
        self._subscription = next((q for q in queues if isinstance(q, Subscription)), None)
        self._pages = consumer.context.pages
        self._has_credit = asyncio.Event()
        self._task = consumer.context.runtime.spawn(self._run(list(dict.fromkeys(queues))))

    def wake(self) -> None:
        self._has_credit.set()

    def close(self) -> None:
        self._task.cancel()

    async def _run(self, queues: list[Holder]) -> None:
        consumer = self._consumer
        # What this client has just sent without waiting belongs in the picture.
        with suppress(StoreError):
            await consumer.context.commits.commit()
        messages = backlog.scan(queues, by_priority=True)
        try:
            while (stop := await self._show_through_large(messages)) is not None:
                ref, is_done = stop
                while not is_done:
                    is_done = await self._show_in_turn(ref)
        except StoreError as error:
            consumer.client.drop_soon(error)
            return
        if not consumer.prefetch:
            await self._wait_for_credit()
        consumer.sink.end()

    async def _show_through_large(
        self, messages: AsyncIterator[Message]
    ) -> tuple[MessageRef, bool] | None:
        """Return at each large one, so that no wait holds its body. With it, whether it is done."""
        large = self._pages.large
        async for message in messages:
            is_wanted = self._wants(message)
            if message.ref.size >= large.from_bytes:
                is_shown = is_wanted and large.has_no_wait(message.ref) and self._show(message)
                return message.ref, is_shown or not is_wanted
            if is_wanted:
                await self._wait_for_credit()
                self._show(message)
        return None

    def _wants(self, message: Message) -> bool:
        consumer, subscription = self._consumer, self._subscription
        if message.due_ms and message.due_ms <= consumer.clock.now_ms():
            return False
        if subscription and subscription.filters(message.log) and not subscription.accepts(message):
            return False
        return consumer.filter is None or consumer.filter(message)

    async def _show_in_turn(self, ref: MessageRef) -> bool:
        """Read a large message again. False if the credit went meanwhile."""
        await self._wait_for_credit()
        turn = _Turn()
        self._pages.large.wait(turn, ref)
        try:
            await turn.has_come.wait()
            found = await self._pages.fetch(ref.log, [ref])
            return not found or ref.log.is_gone(ref.seq) or self._show(found[0])
        finally:
            self._pages.large.leave(turn)

    def _show(self, message: Message) -> bool:
        if self._consumer.credit <= 0:
            return False
        owner = self._subscription or message.log.owner
        assert isinstance(owner, SourceOwner)
        acks = owner.source.acks_of(message.log)
        self._consumer.deliver(message, 0 if acks is None else acks.redeliveries(message.ref))
        return True

    async def _wait_for_credit(self) -> None:
        while self._consumer.credit <= 0:
            self._has_credit.clear()
            self._consumer.starve(self)
            await self._has_credit.wait()
