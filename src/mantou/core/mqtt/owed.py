"""The retained messages that a persistent session is owed, for its filters that keep a backlog.

They go out where the SUBSCRIBE lies in the backlog: after all that is older, and before all that is
newer. They are not copied into the store. A note says that a filter is owed them, until the client
has answered the last, and a new connection goes on after the topic that the note names.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Final

from mantou.core.delivery.consumer import Consumer
from mantou.core.delivery.past import Pages
from mantou.core.model.clock import Timer
from mantou.core.model.errors import BrokerError
from mantou.core.mqtt.session import Session
from mantou.core.persistence.group_commit import Change
from mantou.core.persistence.log import Message
from mantou.core.sessions.context import SessionContext

# A backlog may also end with no delivery, as by expiry.
_FIRST_LOOK_MS: Final = 10
_LAST_LOOK_MS: Final = 1_000


class _Debt:
    def __init__(self, text: str, fence_seq: int, after: str) -> None:
        self.text = text
        self.fence_seq = fence_seq  # the last that is older than its SUBSCRIBE
        self.after = after  # the last topic that has been read
        self.pages: Pages | None = None
        self.is_looked_up = asyncio.Event()
        self.unanswered: dict[int, str] = {}  # by tag, the topic that came before
        self.last_delivery = 0  # by the live consumer's count, once all are sent


class OwedRetained:
    """For one connection. A debt is in turn waiting, sending and sent."""

    def __init__(
        self,
        context: SessionContext,
        session: Session,
        durable: Consumer,
        live: Consumer,
        give: Callable[[str, Pages], None],
    ) -> None:
        self._context = context
        self._runtime = context.delivery.runtime
        self._session = session
        self._durable = durable
        self._live = live
        self._give = give
        # By the filter's text.
        self._waiting: OrderedDict[str, _Debt] = OrderedDict()
        self._sending: dict[str, _Debt] = {}
        self._sent: OrderedDict[str, _Debt] = OrderedDict()
        self._debts_by_tag: dict[int, _Debt] = {}
        self._parked: tuple[Message, int] | None = None  # the first delivery beyond a fence
        self._timer: Timer | None = None

    def add(self, text: str, after: str) -> None:
        """What is being retained now may miss the filter, so it is looked up behind that commit."""
        commits = self._context.delivery.commits
        self._session.owe(text, after)
        debt = self._waiting[text] = _Debt(text, commits.sequence, after)
        commits.submit(Change(partial(self._look_up, debt)))
        if self._timer is None:
            self._look_later(_FIRST_LOOK_MS)

    def cancel(self, text: str) -> None:
        for stage in (self._waiting, self._sending, self._sent):
            if (debt := stage.pop(text, None)) is not None:
                for tag in debt.unanswered:
                    del self._debts_by_tag[tag]
        self._runtime.defer(self._advance)

    def parks(self, message: Message, redeliveries: int) -> bool:
        """Whether the durable consumer's delivery has to wait. If so, it is made again later."""
        if not self._waiting:
            return False
        self._runtime.defer(self._advance)
        if message.ref.seq <= next(iter(self._waiting.values())).fence_seq:
            return False
        self._parked = message, redeliveries
        self._durable.hold_back(True)
        return True

    def note_answered(self, tags: list[int]) -> None:
        """Of the live consumer."""
        for tag in tags:
            if (debt := self._debts_by_tag.pop(tag, None)) is not None:
                del debt.unanswered[tag]
        live, sent = self._live, self._sent
        oldest = next((number for _, number in live.in_flight.values()), live.dispatched + 1)
        while sent and (first := next(iter(sent.values()))).last_delivery < oldest:
            self.cancel(first.text)
            self._session.pay(first.text)

    def close(self) -> None:
        self.note_answered([])
        for debt in (*self._sending.values(), *self._sent.values()):
            self._session.owe(debt.text, next(iter(debt.unanswered.values()), debt.after))
        for stage in (self._waiting, self._sending, self._sent):
            stage.clear()
        if self._timer is not None:
            self._timer.cancel()

    def _look_up(self, debt: _Debt, error: BrokerError | None) -> None:
        if (found := self._session.filters.get(debt.text)) is not None:
            debt.pages = self._context.retroactive.copies_for(found.name, debt.after)
        debt.is_looked_up.set()
        self._runtime.defer(self._advance)

    def _advance(self) -> None:
        durable, waiting = self._durable, self._waiting
        if durable.closed:
            return
        while waiting and self._has_come_to(debt := next(iter(waiting.values()))):
            self._sending[debt.text] = waiting.pop(debt.text)
            self._give(debt.text, self._read(debt))
        if self._parked is not None and not self._sending:
            parked, self._parked = self._parked, None
            durable.sink.deliver(*parked)
        durable.hold_back(bool(self._sending) or self._parked is not None)

    def _has_come_to(self, debt: _Debt) -> bool:
        if self._parked is not None:
            return debt.fence_seq < self._parked[0].ref.seq
        return not any(member.is_busy for member in self._durable.memberships.values())

    def _look_later(self, delay_ms: int) -> None:
        look, clock = partial(self._look, delay_ms), self._context.delivery.clock
        self._timer = clock.call_later(delay_ms, look) if self._waiting else None

    def _look(self, delay_ms: int) -> None:
        self._advance()
        self._look_later(min(2 * delay_ms, _LAST_LOOK_MS))

    async def _read(self, debt: _Debt) -> Pages:
        await debt.is_looked_up.wait()
        while debt.pages is not None and (page := await anext(debt.pages, None)) is not None:
            if self._sending.get(debt.text) is not debt:
                return
            for message in page:
                debt.unanswered[message.seq] = debt.after
                debt.after = message.content_once().destination.name
                self._debts_by_tag[message.seq] = debt
            yield page
        if self._sending.get(debt.text) is debt:
            self._sent[debt.text] = self._sending.pop(debt.text)
            debt.last_delivery = self._live.dispatched
            self.note_answered([])
            self._advance()
