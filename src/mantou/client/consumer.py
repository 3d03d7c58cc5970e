"""A subscription's messages, from their arrival until the program has settled them.

Invariant: a message that the broker counts as in flight is either *waiting* here, or *held* by
the program. Nothing is acknowledged unless the program says so. As with ActiveMQ's Java client,
retries happen here, in order, and the broker hears only of the last failure.
"""

import logging
import time
from bisect import insort
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial
from itertools import count
from operator import attrgetter
from types import EllipsisType
from typing import Any, TypedDict

from mantou.client import errors
from mantou.client.errors import MantouError, fresh
from mantou.client.link import Link
from mantou.client.runtime import Duration, deadline_after, seconds, wait_until
from mantou.client.session import CLOSE_TIMEOUT_S, SESSION_NUMBER, Session
from mantou.client.url import BrokerUrl
from mantou.core.address import Address
from mantou.protocols.openwire import commands
from mantou.protocols.openwire.commands import AckType
from mantou.protocols.openwire.fields import Throwable
from mantou.protocols.openwire.ids import ConsumerId, TransactionId

logger = logging.getLogger("mantou.client")

_MAX_PREFETCH = 32_767
_BROWSER_PREFETCH = 500
_MAX_REASON_LENGTH = 2_000
_MAX_EARLY_ACKS = 100_000
_in_handler = ContextVar("in_handler", default=False)


class SubscribeOptions(TypedDict, total=False):
    """The keyword arguments of `subscribe`, on a queue or a topic."""

    selector: str | None
    prefetch: int | None
    max_redeliveries: int | None
    redelivery_delay: Duration


class Verdict(Enum):
    ACK = "acknowledged"
    NACK = "given back"
    REJECT = "rejected"


@dataclass(slots=True, eq=False)
class Delivery:
    consumer: "Consumer"
    message: commands.Message
    destination: Address
    link: Link | None  # the one it came by
    order: int
    redeliveries: int
    verdict: Verdict | None = None
    retried: bool = False

    @property
    def is_stale(self) -> bool:
        return self.link is not self.consumer.session.link

    @property
    def has_gone_back(self) -> bool:
        return self.consumer.failure is not None or (self.is_stale and self.consumer.is_kept)

    @property
    def key(self) -> tuple[str, Address]:
        return str(self.message.message_id), self.destination


def _usual_prefetch(url: BrokerUrl, address: Address, durable: str | None) -> int:
    """The URL's, or else ActiveMQ's default, which a broker's policy may replace."""
    if address.is_queue:
        choices = url.queue_prefetch, url.prefetch, 1_000
    elif durable:
        choices = url.durable_prefetch, url.prefetch, 100
    else:
        choices = url.topic_prefetch, url.prefetch, _MAX_PREFETCH
    return min(next(each for each in choices if each is not None), _MAX_PREFETCH)


class Consumer:
    def __init__(
        self,
        session: Session,
        address: Address,
        *,
        selector: str | None = None,
        prefetch: int | None = None,
        max_redeliveries: int | EllipsisType | None = ...,
        redelivery_delay: Duration | None = None,
        durable: str | None = None,
        no_local: bool = False,
        exclusive: bool = False,
        browser: bool = False,
    ) -> None:
        if durable is not None:
            if not durable:
                raise ValueError("durable is the subscription's name, and cannot be empty.")
            if not isinstance(durable, str):
                raise TypeError(f"durable is the subscription's name, a str, not {durable!r}.")
            session.require_client_id()
        url = session.url
        if prefetch is None:
            prefetch = _BROWSER_PREFETCH if browser else _usual_prefetch(url, address, durable)
        if isinstance(max_redeliveries, EllipsisType):
            max_redeliveries = None if url.max_redeliveries < 0 else url.max_redeliveries
        if redelivery_delay is None:
            delay_ms = url.redelivery_delay_ms
            redelivery_delay = (
                url.first_redelivery_delay_ms if delay_ms is None else delay_ms
            ) / 1000
        if not 0 <= prefetch <= _MAX_PREFETCH:
            raise ValueError(f"prefetch must be from 0 to {_MAX_PREFETCH:,}, not {prefetch!r}.")
        if max_redeliveries is not None and max_redeliveries < 0:
            raise ValueError("max_redeliveries must be 0 or more, or None for no limit.")
        self.session = session
        self.failure: MantouError | None = None  # once set, the broker has its messages back
        # Whether the broker delivers again what was in flight when a link was lost.
        self.is_kept = bool(durable) or (address.is_queue and not address.is_temporary)
        self._info = commands.ConsumerInfo(
            consumer_id=ConsumerId(session.id.value, SESSION_NUMBER, next(session.numbers)),
            destination=address,
            browser=browser,
            prefetch_size=prefetch,
            dispatch_async=True,
            selector=selector or None,
            subscription_name=durable,
            no_local=no_local,
            exclusive=exclusive or (url.exclusive and address.is_queue and not browser),
            retroactive=url.retroactive,
        )
        self._prefetch = prefetch
        self._max_redeliveries = max_redeliveries
        self._redelivery_delay_s = seconds(redelivery_delay, "redelivery_delay")
        self._changed = session.runtime.signal()
        self._waiting: deque[Delivery] = deque()
        self._held: dict[Delivery, None] = {}
        self._orders = count()
        self._paused_until = 0.0
        self._extension = 0  # how many held messages the broker leaves out of the prefetch
        self._pulling = False
        # Messages acknowledged after their link was lost, which the broker will send again.
        self._early_acks: dict[tuple[str, Address], None] = {}
        self._opened = False
        self._stopped = False
        self._leaving = False
        self._at_end = False
        self._pins = 0
        self._listening = False
        self._handling = False

    async def open(self) -> None:
        def opened() -> None:
            self._opened = True

        self.session.check()
        self.session.consumers[self._info.consumer_id.value] = self
        try:
            await self.session.call(replace(self._info), agreed=opened)
        except BaseException as error:
            if isinstance(error, errors.Refused | errors.InvalidMessage):
                self.fail(error)
            self.remove()
            raise

    async def receive(self, timeout: Duration | None) -> Delivery | None:
        """None at the timeout. Raises Closed once the subscription is."""
        delivery = await self.next(timeout)
        if delivery is None and self._stopped:
            raise errors.Closed("The subscription is closed.")
        return delivery

    async def next(self, timeout: Duration | None) -> Delivery | None:
        """None at the timeout, at the end of a browse, and once the subscription is closed."""
        deadline = deadline_after(timeout)
        while not self._stopped:
            if self.failure is not None:
                raise fresh(self.failure)
            paused = self._paused_until and self._paused_until > time.monotonic()
            if self._waiting and not paused:
                if (delivery := self._hand_over(self._waiting.popleft())) is not None:
                    return delivery
                continue
            if not self._waiting:
                if self._at_end:
                    break
                self._ask_for_more()
            now = time.monotonic()
            if deadline is not None and deadline <= now:
                break
            moments = [moment for moment in (deadline, paused and self._paused_until) if moment]
            await self._changed.wait(max(min(moments) - now, 0) if moments else None)
        return None

    def check_browsed(self) -> None:
        """A browse that stopped short must not pass for the whole queue."""
        if not self._at_end or self.failure is not None:
            raise fresh(self.failure or self.session.timeout(self.session.timeout_s))

    def settle(self, delivery: Delivery, verdict: Verdict, reason: str = "") -> None:
        if self._info.browser:
            raise errors.IllegalState("A browsed message stays in its queue. Subscribe to take it.")
        if delivery.verdict is verdict:
            return
        if delivery.verdict is not None:
            raise errors.IllegalState(f"The message has already been {delivery.verdict.value}.")
        transaction = self.session.transaction.get() if verdict is Verdict.ACK else None
        if transaction is not None:
            transaction.acknowledge(delivery)
        elif self.failure is not None:
            raise fresh(self.failure)
        elif verdict is Verdict.NACK:
            self.retry(delivery, reason)
        elif verdict is Verdict.REJECT:
            self._finish(delivery, AckType.POISON, reason)
        elif delivery.has_gone_back:
            self._acknowledge_early(delivery)
        else:
            self._finish(delivery, AckType.INDIVIDUAL)
        delivery.verdict = verdict

    def retry(self, delivery: Delivery, reason: str) -> None:
        self._held.pop(delivery, None)
        if delivery.has_gone_back:
            return
        again = replace(
            delivery, redeliveries=delivery.redeliveries + 1, verdict=None, retried=True
        )
        if not self._bury_if_exhausted(again, reason):
            insort(self._waiting, again, key=attrgetter("order"))
            self._paused_until = time.monotonic() + self._redelivery_delay_s
            self._changed.notify()

    def write_ack(
        self,
        delivery: Delivery,
        ack_type: AckType,
        *,
        reason: str | None = None,
        messages: int = 1,
        transaction_id: TransactionId | None = None,
    ) -> None:
        link = self.session.link
        if link is None or link is not delivery.link:
            return
        message_id = delivery.message.message_id
        ack = commands.MessageAck(
            destination=delivery.destination,
            transaction_id=transaction_id,
            consumer_id=self._info.consumer_id,
            ack_type=ack_type,
            first_message_id=None if ack_type is AckType.DELIVERED else message_id,
            last_message_id=message_id,
            message_count=messages,
        )
        if reason is not None:
            ack.poison_cause = Throwable("java.lang.Throwable", reason[:_MAX_REASON_LENGTH])
        link.write(ack, gather=transaction_id is not None)

    def forget(self, delivery: Delivery) -> None:
        """The broker no longer counts this one as in flight."""
        self._held.pop(delivery, None)
        if self._extension and not delivery.is_stale:
            self._extension -= 1

    def pin(self) -> None:
        """Stay open on the broker, even if closed here, until a message's fate is decided."""
        self._pins += 1

    def unpin(self) -> None:
        self._pins -= 1
        if self._stopped and not self._pins:
            self.remove()

    def listen(self, handler: Callable[[Delivery], Any]) -> None:
        if self._stopped or self.failure is not None:
            raise fresh(self.failure or errors.Closed("The subscription is closed."))
        if self._listening:
            raise errors.IllegalState("The subscription has a handler. Subscribe again for more.")
        self._listening = True
        self.session.runtime.spawn(self._listen(handler), "mantou-handler")

    async def wait(self, timeout: Duration | None) -> bool:
        def ended() -> bool:
            return (self._stopped or self.failure is not None) and not self._handling

        if not await wait_until(self._changed, ended, deadline_after(timeout)):
            return False
        if self.failure is not None and not self._stopped:
            raise fresh(self.failure)
        return True

    async def close(self) -> None:
        """Return once the broker has the unsettled messages back, unless something pins us."""
        self.stop()
        await self.wait_for_handler()
        if not self._pins:
            self.remove()
        await wait_until(self._changed, lambda: not self._leaving, deadline_after(CLOSE_TIMEOUT_S))

    def stop(self) -> None:
        self._stopped = True
        self._changed.notify()

    async def wait_for_handler(self) -> None:
        """Without a link the handler may wait for ever, and could acknowledge nothing anyway."""
        if not _in_handler.get():
            await wait_until(
                self._changed, lambda: not (self._handling and self.session.link), None
            )

    def remove(self) -> None:
        """Give back what is unsettled."""
        if self.failure is not None:
            return
        # The broker counts a redelivery for messages up to this one, and not for those behind it.
        seen = [*self._held, *(each for each in self._waiting if each.retried)]
        last = max(seen, key=attrgetter("order"), default=None)
        sequence = last.message.message_id.broker_sequence_id if last else -1
        self.stop()
        self.fail(errors.Closed("The subscription is closed, and its messages have gone back."))
        if self.session.link is None:
            return

        def answered(_: MantouError | None) -> None:
            self._leaving = False
            self._changed.notify()

        self._leaving = True
        goodbye = commands.RemoveInfo(
            object_id=self._info.consumer_id, last_delivered_sequence_id=sequence
        )
        self.session.submit(goodbye, answered, repeatable=False)

    def fail(self, error: MantouError | None) -> None:
        if error is not None and self.failure is None:
            self.failure = error
            self.session.consumers.pop(self._info.consumer_id.value, None)
            self._waiting.clear()
            self._held.clear()
            self._changed.notify()

    def arrive(self, dispatch: commands.MessageDispatch) -> None:
        self._pulling = False
        if (message := dispatch.message) is None:
            self._at_end = self._info.browser
        else:
            delivery = Delivery(
                self,
                message,
                dispatch.destination or message.destination,
                self.session.link,
                next(self._orders),
                max(message.redelivery_counter, dispatch.redelivery_counter),
            )
            if self._early_acks and delivery.key in self._early_acks:
                del self._early_acks[delivery.key]
                self._finish(delivery, AckType.INDIVIDUAL)
            else:
                self._waiting.append(delivery)
        self._changed.notify()

    def obey(self, control: commands.ConsumerControl) -> None:
        if control.close:
            self.fail(errors.Refused("The broker closed the subscription, as it may a slow one."))
        else:
            self._prefetch = control.prefetch
            self._changed.notify()

    def interrupt(self, error: MantouError) -> None:
        """The link is lost, and another will follow."""
        if self._info.browser and self._opened and not self._at_end:
            self.fail(error)
        if self.is_kept and not self._info.browser:
            self._waiting.clear()
        self._held.clear()
        self._extension = 0
        self._pulling = False
        self._changed.notify()

    def restore(self) -> None:
        def answered(error: MantouError | None) -> None:
            if not isinstance(error, errors.ConnectionLost):
                self.fail(error)

        if self._opened and not self._info.browser:
            self.session.submit(replace(self._info), answered, repeatable=False)
            self._changed.notify()

    def _hand_over(self, delivery: Delivery) -> Delivery | None:
        expiration_ms = delivery.message.expiration
        if self._info.browser:
            self._finish(delivery, AckType.INDIVIDUAL)
        elif (
            expiration_ms and expiration_ms < time.time() * 1000 and self.session.url.drops_expired
        ):
            self._finish(delivery, AckType.EXPIRED)
            return None
        elif delivery.redeliveries and self._bury_if_exhausted(delivery, "Never acknowledged."):
            return None
        elif not delivery.is_stale:
            self._held[delivery] = None
        return delivery

    def _ask_for_more(self) -> None:
        """The program wants a message, so those that it still holds must not fill the prefetch."""
        link = self.session.link
        if link is None:
            return
        if not self._prefetch:
            if not self._pulling:
                self._pulling = True
                info = self._info
                link.write(
                    commands.MessagePull(consumer_id=info.consumer_id, destination=info.destination)
                )
        elif (more := len(self._held) - self._extension) > 0:
            self._extension += more
            self.write_ack(next(reversed(self._held)), AckType.DELIVERED, messages=more)

    def _finish(self, delivery: Delivery, ack_type: AckType, reason: str | None = None) -> None:
        self.write_ack(delivery, ack_type, reason=reason)
        self.forget(delivery)

    def _bury_if_exhausted(self, delivery: Delivery, reason: str) -> bool:
        if self._max_redeliveries is None or delivery.redeliveries <= self._max_redeliveries:
            return False
        reason = f"Delivery {delivery.redeliveries} failed, and was the last. {reason}".strip()
        logger.warning("Rejecting message %r: %r", str(delivery.message.message_id), reason)
        self._finish(delivery, AckType.POISON, reason)
        return True

    def _acknowledge_early(self, delivery: Delivery) -> None:
        key = delivery.key
        for again in self._waiting:
            if again.key == key:
                self._waiting.remove(again)
                self._finish(again, AckType.INDIVIDUAL)
                return
        self._early_acks[key] = None
        if len(self._early_acks) > _MAX_EARLY_ACKS:
            del self._early_acks[next(iter(self._early_acks))]

    async def _listen(self, handler: Callable[[Delivery], Any]) -> None:
        _in_handler.set(True)
        self.session.transaction.set(None)
        try:
            while (delivery := await self.next(None)) is not None:
                await self._handle(handler, delivery)
        except MantouError as error:
            logger.error("The handler of %r has stopped: %r", str(self._info.destination), error)
        finally:
            self.remove()

    async def _handle(self, handler: Callable[[Delivery], Any], delivery: Delivery) -> None:
        self._handling = True
        self.pin()
        try:
            verdict, reason = Verdict.ACK, ""
            try:
                await self.session.runtime.call(partial(handler, delivery))
            except Exception as error:
                logger.exception("The handler failed on %r.", str(delivery.message.message_id))
                verdict, reason = Verdict.NACK, f"{type(error).__name__}: {error}"
            if delivery.verdict is None:
                with suppress(MantouError):  # the next receive reports it
                    self.settle(delivery, verdict, reason)
        finally:
            self._handling = False
            self.unpin()
            self._changed.notify()
