"""Request and reply. A connection's requests share one temporary queue for their replies."""

import logging
from collections.abc import Callable

from mantou.client import errors
from mantou.client.consumer import Consumer
from mantou.client.delivery import Delivery, Verdict
from mantou.client.drafts import Body, SendOptions
from mantou.client.errors import MantouError, fresh
from mantou.client.runtime import Duration, deadline_after, seconds, wait_until
from mantou.client.sending import prepare, send
from mantou.client.session import ReconnectingSession
from mantou.client.spans import Span
from mantou.client.tracing import tracer
from mantou.client.transaction import current_transaction
from mantou.core.model.address import Address

logger = logging.getLogger("mantou.client")

DEFAULT_TIMEOUT_S = 30


class Replies:
    def __init__(self, session: ReconnectingSession) -> None:
        self._session = session
        self._consumer: Consumer | None = None
        self._opening = False
        self._opened = session.runtime.signal()
        self._expected: dict[str, Callable[[Delivery | MantouError], None]] = {}

    async def request(
        self, address: Address, body: Body, timeout: Duration | None, options: SendOptions
    ) -> Delivery:
        with tracer().send(self._session, address) as span:
            return await self._request(address, body, timeout, options, span)

    async def _request(
        self,
        address: Address,
        body: Body,
        timeout: Duration | None,
        options: SendOptions,
        span: Span,
    ) -> Delivery:
        session = self._session
        if current_transaction(session) is not None:
            raise errors.IllegalState(
                "A request inside a transaction would leave only at the commit, and so never be "
                "answered. Make it outside."
            )
        if options.get("reply_to") is not None or _has_property(options, "JMSReplyTo"):
            raise TypeError("request() sets reply_to itself. Use send() to choose one.")
        deadline = deadline_after(timeout)
        reply_to = await self._open(deadline)
        message = prepare(session, address, body, options, span)
        message.reply_to = reply_to
        # Responders quote either the request's correlation ID or its message ID.
        message.correlation_id = message.correlation_id or str(message.message_id)
        keys = {message.correlation_id, str(message.message_id)}
        if message.correlation_id in self._expected:
            raise errors.IllegalState(f"A request {message.correlation_id!r} is already waiting.")
        outcomes: list[Delivery | MantouError] = []
        signal = session.runtime.signal()

        def note(outcome: Delivery | MantouError | None) -> None:
            if outcome is not None:
                outcomes.append(outcome)
                signal.notify()

        request = session.submit(message, note)
        self._expected.update(dict.fromkeys(keys, note))
        try:
            await wait_until(signal, outcomes.__len__, deadline)
        finally:
            session.withdraw(request)
            for key in keys:
                del self._expected[key]
        if not outcomes:
            waited_s = seconds(timeout or 0, "timeout")
            raise errors.Timeout(f"No reply came from {address} within {waited_s:g} s.")
        if isinstance(outcomes[0], MantouError):
            raise fresh(outcomes[0])
        return outcomes[0]

    async def _open(self, deadline: float | None) -> Address:
        session = self._session
        if not await wait_until(self._opened, lambda: not self._opening, deadline):
            raise errors.Timeout("The queue for replies could not be made in time.")
        if self._consumer is None or self._consumer.failure is not None:
            self._opening = True
            try:
                await session.wait_for_link(deadline)
                address = await session.create_temporary_queue()
                consumer = Consumer(session, address, max_redeliveries=None)
                consumer.serves_a_call = True
                await consumer.open()
                self._consumer = consumer
                session.runtime.spawn(self._distribute(consumer), "mantou-replies")
            finally:
                self._opening = False
                self._opened.notify()
        return self._consumer.info.destination

    async def _distribute(self, consumer: Consumer) -> None:
        try:
            while (delivery := await consumer.next(None)) is not None:
                consumer.settle(delivery, Verdict.ACK)
                if note := self._expected.get(delivery.message.correlation_id or ""):
                    note(delivery)
        except MantouError as error:
            for note in self._expected.values():
                note(error)


async def reply(delivery: Delivery, body: Body, options: SendOptions) -> str:
    """A request that nobody waits for must not be worked on again because its reply failed."""
    request, session = delivery.message, delivery.consumer.session
    if request.reply_to is None:
        error = errors.InvalidDestination("The message has no reply_to, so nobody awaits a reply.")
        if current_transaction(session) is None:
            delivery.no_requester = error
        raise error
    defaults: SendOptions = {}
    if not _has_property(options, "JMSCorrelationID"):
        defaults["correlation_id"] = request.correlation_id or str(request.message_id)
    gone = (errors.InvalidDestination,) if request.reply_to.is_temporary else ()
    try:
        return await send(session, request.reply_to, body, defaults | options, harmless=gone)
    except gone as error:
        if current_transaction(session) is None:
            delivery.no_requester = error
            raise
        # To raise would undo the work, and the requester could as well have left at the commit.
        logger.warning("Nobody gets the reply to %r: %r", str(request.message_id), str(error))
        return ""


def _has_property(options: SendOptions, name: str) -> bool:
    return bool((options.get("properties") or {}).get(name))
