"""Act on a whole backlog in the order of delivery, a page to a commit."""

from collections.abc import AsyncIterator, Callable
from contextlib import nullcontext
from itertools import groupby
from operator import attrgetter

from mantou.core.delivery.members import order_of
from mantou.core.destinations import backlog
from mantou.core.destinations.queue import Queue
from mantou.core.destinations.subscription import Subscription
from mantou.core.model.errors import BrokerError, IllegalState
from mantou.core.model.message import RETRIED
from mantou.core.operations.taking import QueueTaker, SubscriptionTaker, check_room
from mantou.core.persistence.group_commit import Change
from mantou.core.persistence.log import Message, MessageRef
from mantou.core.persistence.reader import Filter
from mantou.core.publishing.publisher import Publisher

Action = Callable[[Message], list[Message]]
"""Returns the messages to send in place of, or beside, the one that it is given."""

_IN_FLIGHT = "A consumer or a transaction had them. For any that remain, stop it and try again."


class Bulk:
    """One run, over the messages that are there at its start.

    With `in_order`, a refusal leaves all later messages alone, since they would overtake.
    """

    def __init__(
        self,
        publisher: Publisher,
        holder: Queue | Subscription,
        action: Action,
        *,
        remove: bool,
        in_order: bool,
    ) -> None:
        self.done = 0
        self.left = 0
        self.reason: str | None = None  # why the first of those was left, or why all the rest were
        self.is_stopped = False
        self.on_trial: list[MessageRef] = []  # of those left, what a consumer has for a retry
        self._publisher = publisher
        self._holder = holder
        self._pages = holder.context.delivery.pages
        self._action = action
        self._remove = remove
        self._taker = (
            QueueTaker(publisher, holder)
            if isinstance(holder, Queue)
            else SubscriptionTaker(publisher, holder)
        )
        # A position cannot pass a message that stays where it is.
        self._has_position = remove and isinstance(holder, Subscription)
        self._in_order = in_order or self._has_position
        self._failure: BrokerError | None = None

    async def run(self, accepts: Filter | None) -> None:
        with self._taker.turn() if self._remove else nullcontext():
            await self._run(accepts)

    async def _run(self, accepts: Filter | None) -> None:
        page: dict[Message, bool] = {}
        volume = 0
        async for message, is_wanted in self._candidates(accepts):
            if self.is_stopped:
                self.left += is_wanted
                continue
            page[message] = is_wanted
            volume += len(message.payload)
            if len(page) == self._pages.sizes.page_rows or volume >= self._pages.sizes.page_bytes:
                await self._commit(page)
                page, volume = {}, 0
        await self._commit(page)

    async def _candidates(self, accepts: Filter | None) -> AsyncIterator[tuple[Message, bool]]:
        """Those that are wanted, and those that have to make way for them."""
        if accepts is None or not self._has_position:
            async for message in self._pending():
                if accepts is None or accepts(message):
                    yield message, True
            return
        last = None
        async for message in self._pending():
            if accepts(message):
                last = order_of(message)
        if last is not None:
            async for message in self._pending():
                if order_of(message) > last:
                    return
                yield message, accepts(message)

    async def _pending(self) -> AsyncIterator[Message]:
        holder = self._holder
        async for message in backlog.scan([holder], by_priority=True):
            if (
                isinstance(holder, Queue)
                or not holder.filters(message.log)
                or holder.accepts(message)
            ):
                yield message

    async def _commit(self, page: dict[Message, bool]) -> None:
        commits = self._holder.commits
        rest = list(page)
        while rest:
            if self._remove:
                rest = await self._still_there(rest)
            rest.reverse()
            while rest:
                message = rest.pop()
                self._stage(message, page[message])
                if commits.memory.store_is_behind:  # One letter may be for many subscribers.
                    break
            rest.reverse()
            await commits.commit()
            if self._failure is not None:
                raise self._failure

    async def _still_there(self, messages: list[Message]) -> list[Message]:
        """The answer is exact until the caller next awaits."""

        async def read() -> set[int]:
            found = set()
            for log, run in groupby(sorted(messages, key=lambda m: m.log.id), attrgetter("log")):
                found |= {
                    each.seq for each in await self._pages.fetch_in_turn(log, [m.ref for m in run])
                }
            return found

        stored = await self._holder.commits.call(read)
        try:
            self._taker.check()
        except IllegalState as error:
            self.is_stopped, self.reason = True, str(error)
        return [each for each in messages if each.seq in stored and not each.log.has_lost(each.seq)]

    def _stage(self, message: Message, is_wanted: bool) -> None:
        taker = self._taker
        try:
            if self.is_stopped:
                self.left += is_wanted
            elif not self._remove:
                sends = self._action(message)
                check_room(self._publisher, sends, is_move=False)
                self._publisher.stage(Change(self._count, sends, flush=True))
            elif taker.is_in_flight(message):
                self.left += is_wanted
                self.reason = self.reason or (_IN_FLIGHT if is_wanted else None)
                if is_wanted and message.flags & RETRIED:
                    self.on_trial.append(message.ref)
            elif not taker.claims(message):
                return
            elif is_wanted:
                taker.take(message, self._action(message), self._count)
            else:
                taker.keep(message, self._note)
        except BrokerError as error:
            self.left += is_wanted
            if self._in_order or self.reason is None:
                self.is_stopped, self.reason = self._in_order, str(error)

    def _count(self, error: BrokerError | None) -> None:
        self.done += error is None
        self._note(error)

    def _note(self, error: BrokerError | None) -> None:
        self._failure = self._failure or error
