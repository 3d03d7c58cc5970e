"""Send one message, or a pipeline of them.

A session has one producer, whose numbers rise in the order of writing. That is how a broker
recognises the sends that are repeated after a reconnect.
"""

from functools import partial

from mantou.client.drafts import Body, Draft, SendOptions, compose
from mantou.client.errors import MantouError, fresh
from mantou.client.session import ReconnectingSession, Request
from mantou.client.spans import Span
from mantou.client.tracing import tracer
from mantou.client.transaction import current_transaction
from mantou.core.model.address import Address
from mantou.wire.openwire import commands
from mantou.wire.openwire.ids import MessageId

_WINDOW_MESSAGES = 2_000
_WINDOW_BYTES = 8 * 1024 * 1024


def prepare(
    session: ReconnectingSession,
    address: Address,
    body: Body | Draft,
    options: SendOptions,
    span: Span,
) -> commands.Message:
    """The caller must submit the message before it next awaits."""
    if isinstance(body, Draft):
        options, body = body.over(options), body.body
    message_id = MessageId(session.producer_id, next(session.message_numbers))
    message = compose(address, message_id, body, span.stamp(options))
    span.sent(message)
    return message


async def send(
    session: ReconnectingSession,
    address: Address,
    body: Body,
    options: SendOptions,
    *,
    harmless: tuple[type[MantouError], ...] = (),
) -> str:
    """Any failure that is not `harmless` stops the commit of a transaction."""
    with tracer().send(session, address) as span:
        message = prepare(session, address, body, options, span)
        if (transaction := current_transaction(session)) is None:
            await session.call(message)
        else:
            await transaction.send(message, harmless)
    return str(message.message_id)


class Batch:
    """Sends that do not wait for each other, up to a window. The first failure stops the rest."""

    def __init__(
        self, session: ReconnectingSession, address: Address, options: SendOptions
    ) -> None:
        self._session = session
        self._address = address
        self._options = options
        self._transaction = current_transaction(session)
        self._progress = session.runtime.signal()
        self._unanswered: dict[int, tuple[Request, int]] = {}
        self._unanswered_bytes = 0
        self._added = 0
        self._low_water = 0, 0
        self._failure: tuple[int, MantouError] | None = None
        self.span = tracer().send(session, address)

    async def add(self, body: Body | Draft) -> bool:
        """False once a message has failed: call `finish`."""
        if len(self._unanswered) >= _WINDOW_MESSAGES or self._unanswered_bytes >= _WINDOW_BYTES:
            await self._drain(_WINDOW_MESSAGES // 2, _WINDOW_BYTES // 2)
        if self._failure is not None:
            return False
        index = self._added
        try:
            message = prepare(self._session, self._address, body, self._options, self.span)
            if self._transaction is not None:
                self._transaction.enlist(message)
            request = self._session.submit(
                message,
                partial(self._answered, index),
                repeatable=self._transaction is None,
                gather=True,
            )
        except MantouError as error:
            self._fail(index, error)
            return False
        size = len(message.content or b"") + len(message.marshalled_properties or b"")
        self._unanswered[index] = request, size
        self._unanswered_bytes += size
        self._added += 1
        return True

    async def finish(self) -> int:
        """Wait for every answer, and return the number of messages."""
        await self._drain(0, 0)
        if self._failure is None:
            return self._added
        index, error = self._failure
        error = fresh(error)
        error.confirmed = index
        raise error

    def abandon(self) -> None:
        """Stop waiting, and repeat nothing."""
        for request, _ in self._unanswered.values():
            self._session.withdraw(request)
        if self._unanswered and self._transaction is not None:
            self._transaction.doom(MantouError("A batch of its sends was abandoned."))
        self._unanswered.clear()

    async def _drain(self, messages: int, size: int) -> None:
        """The timeout is for each answer, so that a batch may be of any length."""
        session, unanswered = self._session, self._unanswered
        self._low_water = messages, size
        while unanswered and not self._is_low():
            before = len(unanswered)
            await session.wait(self._progress, self._is_low)
            if len(unanswered) == before:
                self._fail(next(iter(unanswered)), session.timeout())
                self.abandon()

    def _is_low(self) -> bool:
        messages, size = self._low_water
        return len(self._unanswered) <= messages and self._unanswered_bytes <= size

    def _answered(self, index: int, error: MantouError | None) -> None:
        self._unanswered_bytes -= self._unanswered.pop(index, (None, 0))[1]
        if error is not None:
            self._fail(index, error)
        if self._is_low():
            self._progress.notify()

    def _fail(self, index: int, error: MantouError) -> None:
        if self._transaction is not None:
            error = self._transaction.doom(error)
        if self._failure is None or index < self._failure[0]:
            self._failure = index, error
