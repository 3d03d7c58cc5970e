"""The retained messages that a persistent session is owed, for its filters that keep a backlog.

They are not copied into the store. A note says that a filter is owed them, until the client has
answered the last, and a new connection begins again. They follow the backlog that their topics
have at the SUBSCRIBE, or an older value would look newer, and they hold back what comes after it.
"""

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
from mantou.core.persistence.log import MessageRef
from mantou.core.sessions.context import SessionContext

# A backlog may also end with no answer from the client, as by expiry.
_FIRST_LOOK_MS: Final = 10
_LAST_LOOK_MS: Final = 1_000


class OwedRetained:
    """For one connection. A filter is in turn committing, waiting, sending and unanswered."""

    def __init__(
        self,
        context: SessionContext,
        session: Session,
        durable: Consumer,
        live: Consumer,
        give: Callable[[str, Pages], None],
    ) -> None:
        assert session.subscription is not None
        self._context = context
        self._session = session
        self._subscription = session.subscription
        self._durable = durable
        self._live = live
        self._give = give
        # By the filter's text.
        self._committing: dict[str, list[MessageRef]] = {}  # with the ends of its backlog
        self._waiting: dict[str, Pages] = {}
        self._sending: dict[str, Pages] = {}
        self._unanswered: OrderedDict[str, int] = OrderedDict()  # through which delivery
        self._backlog: list[MessageRef] = []  # the ends of the logs that those wait for
        self._retained_seq = 0  # before that commit
        self._timer: Timer | None = None

    def add(self, text: str) -> None:
        """What is being retained now may miss the filter, so it is looked up after that commit."""
        self._session.owe(text)
        if not self._committing:
            self._retained_seq = self._context.retroactive.last_seq
            self._context.delivery.commits.submit(Change(self._committed))
        self._committing[text] = self._backlog_of(text, 0)
        self._hold_back()

    def cancel(self, text: str) -> None:
        for stage in (self._committing, self._waiting, self._sending, self._unanswered):
            stage.pop(text, None)
        self._context.delivery.runtime.defer(self._hold_back)

    def advance(self) -> None:
        """Call it when the client has answered something."""
        self._note_answered()
        while self._backlog and not self._has_unsent(self._backlog[-1]):
            self._backlog.pop()
        if self._waiting and not self._backlog:
            waiting, self._waiting = self._waiting, {}
            for text, pages in waiting.items():
                self._send(text, pages)
            self._hold_back()

    def close(self) -> None:
        self._committing, self._waiting = {}, {}
        self._note_answered()
        self._unanswered.clear()
        if self._timer is not None:
            self._timer.cancel()

    def _committed(self, error: BrokerError | None) -> None:
        self._context.delivery.runtime.defer(self._look_up)

    def _look_up(self) -> None:
        texts, self._committing = self._committing, {}
        for text, backlog in texts.items():
            name = self._session.filters[text].name
            if (pages := self._context.retroactive.copies_for(name)) is None:
                self._session.pay(text)
                continue
            if backlog := backlog + self._backlog_of(text, self._retained_seq):
                self._backlog += backlog
                self._waiting[text] = pages
            else:
                self._send(text, pages)
        self._hold_back()
        if self._timer is None:
            self._look_later(_FIRST_LOOK_MS)

    def _look_later(self, delay_ms: int) -> None:
        look, clock = partial(self._look, delay_ms), self._context.delivery.clock
        self._timer = clock.call_later(delay_ms, look) if self._waiting else None

    def _look(self, delay_ms: int) -> None:
        self.advance()
        self._look_later(min(2 * delay_ms, _LAST_LOOK_MS))

    def _backlog_of(self, text: str, retained_after_seq: int) -> list[MessageRef]:
        """The ends of its logs that have something unsent, if their topic retains a newer one."""
        seq_of = self._context.retroactive.seq_of
        return [
            log.tail
            for topic in self._context.directory.covered_by(self._session.filters[text].name)
            for log in topic.logs.values()
            if self._has_unsent(log.tail) and seq_of(topic.address) > retained_after_seq
        ]

    def _has_unsent(self, tail: MessageRef) -> bool:
        if (acks := self._subscription.acks_if_any(tail.log)) is None:
            return False
        is_behind = acks.position().seq < tail.seq and acks.pending()[0] > len(acks.unfinished)
        return is_behind or len(acks.returned) > 0

    def _send(self, text: str, pages: Pages) -> None:
        self._sending[text] = pages
        self._give(text, self._to_the_end(text, pages))

    async def _to_the_end(self, text: str, pages: Pages) -> Pages:
        async for page in pages:
            yield page
        if self._sending.get(text) is pages and not self._live.closed:
            del self._sending[text]
            self._unanswered[text] = self._live.dispatched
            self._note_answered()
            self._hold_back()

    def _note_answered(self) -> None:
        live, unanswered = self._live, self._unanswered
        oldest = next((number for _, number in live.in_flight.values()), live.dispatched + 1)
        while unanswered and next(iter(unanswered.values())) < oldest:
            self._session.pay(unanswered.popitem(last=False)[0])

    def _hold_back(self) -> None:
        if not self._durable.closed:
            self._durable.hold_back(bool(self._committing or self._sending))
