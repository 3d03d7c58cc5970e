"""A subscription's messages, from their arrival until the program has settled them.

Invariant: a message that the broker counts as in flight is either in the inbox, or out with the
program. Nothing is acknowledged unless the program says so. A retry that others wait for happens
here, as in ActiveMQ's Java client. One that may be overtaken is left to a broker that can hold it.
"""

import logging
import math
import time
from collections.abc import Iterable
from dataclasses import replace
from itertools import count
from typing import Unpack

from mantou.client import errors, inquiries
from mantou.client.delivery import Delivery, Verdict
from mantou.client.errors import MantouError, fresh
from mantou.client.inbox import Inbox
from mantou.client.lifetime import Lifetime
from mantou.client.retries import RetryPolicy, Waiters
from mantou.client.runtime import Duration, deadline_after, seconds, wait_until
from mantou.client.session import CLOSE_TIMEOUT_S, ReconnectingSession
from mantou.client.subscribing import RetryOptions, consumer_info, key_in, subscription_key
from mantou.client.tracing import tracer
from mantou.client.transaction import current_transaction
from mantou.client.window import Window
from mantou.core.model.address import Address
from mantou.core.model.subscription_key import SubscriptionKey
from mantou.wire.openwire import commands
from mantou.wire.openwire.commands import AckType
from mantou.wire.openwire.extensions import Hold
from mantou.wire.openwire.ids import TransactionId

logger = logging.getLogger("mantou.client")

_MAX_EARLY_ACKS = 100_000
_REPEAT_PATIENCE_S = 5
_REFILL_S = 0.25  # for a prefetch that has just been widened


class Consumer:
    def __init__(
        self,
        session: ReconnectingSession,
        address: Address,
        *,
        selector: str | None = None,
        prefetch: int | None = None,
        durable: str | None = None,
        shared: bool | str = False,
        no_local: bool = False,
        replace: bool = True,
        exclusive: bool = False,
        browser: bool = False,
        **retries: Unpack[RetryOptions],
    ) -> None:
        self.session = session
        if address.is_queue and shared is not False:
            raise TypeError("shared is for a topic. A queue's consumers always share its messages.")
        key = self._key = subscription_key(durable, shared)
        self.subscription = key or key_in(address)  # also one that it joins by a queue's name
        self.info = consumer_info(
            session,
            address,
            key,
            selector=selector,
            prefetch=prefetch,
            no_local=no_local,
            exclusive=exclusive,
            browser=browser,
        )
        self.failure: MantouError | None = None  # once set, the broker has its messages back
        # Whether the broker delivers again what was in flight when a link was lost.
        self.is_kept = key is not None or (address.is_queue and not address.is_temporary)
        # Whether other consumers could have its messages.
        self._competes = self.is_kept and (key is None or key.is_shared)
        self.changed = session.runtime.signal()
        self.inbox = Inbox()
        self.window = Window(session, self.info)
        self.lifetime: Lifetime = Lifetime(self)
        self.serves_a_call = browser  # so a close leaves it to the handler that made the call
        self.concurrency = 1
        self.last_retry_at = 0.0
        self._retries = RetryPolicy(session.url, **retries)
        self._orders = count()
        # Still the program's, which may run the transaction again, until it turns to the next.
        self._rolled_back: dict[Delivery, None] = {}
        # Messages acknowledged after their link was lost, which the broker will send again.
        self._early_acks: dict[tuple[str, Address], None] = {}
        self._may_replace = replace or durable is None
        self._opened = False
        self._leaving = False
        self._at_end = False
        self._refilled_at = 0.0

    async def open(self) -> None:
        def opened() -> None:
            self._opened = True
            self._warn_if_only_a_queue()

        self.session.check()
        self.session.make_way(None if self._competes else self._key)
        if self._key is not None and not self._may_replace:
            self.info = await inquiries.resuming(self.session, self._key, self.info)
        self.session.consumers[self.info.consumer_id.value] = self
        try:
            await self.session.call(replace(self.info), agreed=opened, about=self._key)
        except BaseException as error:
            if isinstance(error, errors.Refused | errors.InvalidMessage):
                self.fail(error)
            self.remove()
            raise

    async def receive(self, timeout: Duration | None) -> Delivery | None:
        """None at the timeout. Raises Closed once the subscription is."""
        self.lifetime.was_read = True
        since_ns = time.time_ns()
        deadline = deadline_after(timeout)
        if timeout is not None and not seconds(timeout, "timeout"):
            deadline = self._deadline_of_a_poll()
        if (delivery := await self.next(deadline)) is not None:
            tracer().received(delivery, since_ns)
        elif self.lifetime.is_stopped:
            raise errors.Closed("The subscription is closed.")
        return delivery

    async def next(self, deadline: float | None) -> Delivery | None:
        """None at the deadline, at the end of a browse, and once the subscription is closed."""
        await self.session.runtime.let_others_run()
        inbox = self.inbox
        while not self.lifetime.is_stopped:
            if self.failure is not None:
                raise fresh(self.failure)
            if self._rolled_back:
                self.retry_rolled_back()
            if (delivery := inbox.take()) is not None:
                if self._hand_over(delivery):
                    self.window.narrow(inbox)
                    self.window.adapt(self.concurrency, taken=1)
                    return delivery
                inbox.end_turn(delivery)
                continue
            if self._at_end:
                break
            now = time.monotonic()
            is_late = deadline is not None and deadline <= now
            review_in_s = self.window.adapt_to_a_wait(inbox, self.concurrency, gives_up=is_late)
            if not inbox.paused_until:
                self.window.ask_for_more(inbox)
            if is_late:
                break
            review_at = None if review_in_s is None else now + review_in_s
            moments = [moment for moment in (deadline, inbox.next_retry_at, review_at) if moment]
            await self.changed.wait(max(min(moments) - now, 0) if moments else None)
        return None

    async def browse(self) -> Delivery | None:
        """None at the end. A browse that stopped short must not pass for the whole queue."""
        delivery = await self.next(deadline_after(self.session.timeout_s))
        if delivery is None and (not self._at_end or self.failure is not None):
            raise fresh(self.failure or self.session.timeout())
        return delivery

    def settle(
        self, delivery: Delivery, verdict: Verdict, reason: str = "", delay: Duration | None = None
    ) -> None:
        if self.info.browser:
            raise errors.IllegalState("A browsed message stays in its queue. Subscribe to take it.")
        if delivery.retry is not None and verdict is not Verdict.NACK:
            self._call_off_retry(delivery, delivery.retry)
        if verdict is Verdict.ACK and (transaction := current_transaction(self.session)):
            transaction.acknowledge(delivery)
            self._rolled_back.pop(delivery, None)
            return
        if delivery.verdict is verdict:
            return
        if delivery.verdict is not None:
            raise errors.IllegalState(f"The message has already been {delivery.verdict.value}.")
        if self.failure is not None:
            raise fresh(self.failure)
        if verdict is Verdict.NACK:
            self._retry(delivery, reason, None if delay is None else seconds(delay, "delay"))
        elif verdict is Verdict.REJECT:
            self.window.reject(delivery, reason)
        elif delivery.has_gone_back:
            self._acknowledge_early(delivery)
        else:
            self.window.finish(delivery)
        delivery.verdict = verdict
        if self._rolled_back:
            self._rolled_back.pop(delivery, None)
        if self.lifetime.is_stopped:
            self.lifetime.end_if_idle()

    def put_back(self, delivery: Delivery) -> None:
        """The program has done nothing with it: it is next again, and no delivery is counted."""
        if delivery.is_unsettled and not delivery.has_gone_back and delivery.retry_at is None:
            delivery.is_out = False
            self.window.seen.pop(delivery.order, None)
            self.inbox.ready.appendleft(delivery)

    def drop(self, delivery: Delivery) -> None:
        self.lifetime.drop_message(delivery)

    def stay_open_for(self, transaction: object) -> None:
        self.lifetime.claims.add(transaction)

    def leave(self, transaction: object) -> None:
        self.lifetime.claims.discard(transaction)
        self.lifetime.end_if_idle()

    def acknowledge_in(self, delivery: Delivery, transaction_id: TransactionId) -> None:
        self.window.finish(delivery, transaction_id=transaction_id)

    def roll_back_loops(self, caller: object, reason: str) -> None:
        """A transaction of that thread or task has failed before it settled its loop's message."""
        for delivery, owner in self.lifetime.looping.copy().items():
            if owner is caller and delivery.verdict is None:
                self.roll_back(delivery, reason)

    def roll_back(self, delivery: Delivery, reason: str) -> None:
        """The transaction that was to finish it has failed."""
        delivery.verdict, delivery.rollback = None, reason
        if self.failure is None:
            if not delivery.is_stale:
                self.window.seen[delivery.order] = delivery
            self._rolled_back[delivery] = None
            self.changed.notify()

    def retry_rolled_back(self) -> None:
        for delivery in [each for each in self._rolled_back if not self.lifetime.has(each)]:
            del self._rolled_back[delivery]
            delivery.retry = self._retry(delivery, delivery.rollback or "", None)
            delivery.verdict = Verdict.NACK

    async def reclaim(self, stale: Iterable[Delivery]) -> None:
        """Let messages from before a reconnect stand for their repeats, if those come here."""
        wanted = {each.key: each for each in stale}

        def has_ended() -> bool:
            for repeat in list(self.inbox):
                if (own := wanted.pop(repeat.key, None)) is not None:
                    self.inbox.remove(repeat)
                    own.link, own.message, own.order = repeat.link, repeat.message, repeat.order
                    self.window.seen[own.order] = own
            if not wanted or self.failure is not None:
                return True
            if not self.window.is_shut:
                self.window.make_room_for_repeats()
                if not self.inbox.ready:  # There may be more than fit.
                    self.window.ask_for_more(self.inbox)
            return False

        await wait_until(self.changed, has_ended, deadline_after(_REPEAT_PATIENCE_S))

    async def close(self, timeout: Duration | None) -> None:
        """Return once the broker has the unsettled messages back, unless some are still in use."""
        await self.lifetime.close(deadline_after(timeout))
        await wait_until(self.changed, lambda: not self._leaving, deadline_after(CLOSE_TIMEOUT_S))

    def release_prefetched(self) -> None:
        """Let other consumers have them, while this one finishes its work."""
        if self._competes and self.window.has_extensions:
            self.window.release(self.inbox, self.lifetime.blameless)
            self.inbox.clear()

    def remove(self) -> None:
        """Give back what is unsettled."""
        if self.failure is not None:
            return
        self.lifetime.is_stopped = True
        goodbye = self.window.goodbye(self.inbox, self.lifetime.blameless)
        self.fail(errors.Closed("The subscription is closed, and its messages have gone back."))
        if self.session.link is None:
            return

        def answered(_: MantouError | None) -> None:
            self._leaving = False
            self.changed.notify()

        self._leaving = True
        self.session.submit(goodbye, answered, repeatable=False)

    def fail(self, error: MantouError | None) -> None:
        if error is not None and self.failure is None:
            self.failure = error
            self.session.consumers.pop(self.info.consumer_id.value, None)
            self.session.dropped.discard(self)
            self.inbox.clear()
            self.window.reset()
            self._rolled_back.clear()
            self.changed.notify()

    def forked(self, error: MantouError) -> None:
        self.lifetime.handling.clear()
        self.fail(error)

    def make_way(self, key: SubscriptionKey | None) -> None:
        self.lifetime.stop()
        if key is not None and key == self.subscription:
            self.remove()

    def arrive(self, dispatch: commands.MessageDispatch) -> None:
        self.window.is_pulling = False
        if (message := dispatch.message) is None:
            self._at_end = self.info.browser
        else:
            delivery = Delivery(
                self,
                message,
                dispatch.destination or message.destination,
                self.session.link,
                next(self._orders),
                max(message.redelivery_counter, dispatch.redelivery_counter),
            )
            if delivery.redeliveries and self.window.has_extensions:
                delivery.unanswered = dispatch.redelivery_counter
            if self._early_acks and delivery.key in self._early_acks:
                del self._early_acks[delivery.key]
                self.window.finish(delivery)
            elif self.window.is_shut:
                self.window.release([delivery])
            else:
                self.inbox.ready.append(delivery)
                # The program may have stalled. To look each time that they double is enough.
                if len(self.inbox.ready).bit_count() == 1:
                    self.window.source = delivery.destination
                    self.window.adapt(self.concurrency)
        self.changed.notify()

    def obey(self, control: commands.ConsumerControl) -> None:
        if control.close:
            self.fail(errors.Refused("The broker closed the subscription, as it may a slow one."))
        else:
            self.window.obey(control.prefetch)
            self.changed.notify()

    def interrupt(self, error: MantouError) -> None:
        """The link is lost, and another will follow."""
        if self.info.browser and self._opened and not self._at_end:
            self.fail(error)
        if self.is_kept and not self.info.browser:
            self.inbox.clear()
        self.window.reset()
        self.lifetime.end_if_idle()
        self.changed.notify()

    def restore(self) -> None:
        def answered(error: MantouError | None) -> None:
            if not isinstance(error, errors.ConnectionLost):
                self.fail(error)

        if self._opened and not self.info.browser:
            try:
                self.session.submit(replace(self.info), answered, repeatable=False, about=self._key)
            except errors.Refused as error:
                self.fail(error)
            self._warn_if_only_a_queue()
            self.changed.notify()

    def _deadline_of_a_poll(self) -> float:
        """A program that never waits can take only what is prefetched, so its speed is unknown.

        One that holds a message is filling a batch, which the prefetch can follow.
        """
        now = time.monotonic()
        if not self.window.seen and self.window.stop_adapting() and self.inbox.ready:
            self._refilled_at = now + _REFILL_S  # The small prefetch may have kept others back.
        return max(now, self._refilled_at)

    def _warn_if_only_a_queue(self) -> None:
        """It is not refused, since that broker may well have such a queue."""
        link = self.session.link
        if self._key is None and self.subscription and link and not link.has_sharing:
            name = self.info.destination.name
            logger.warning("%s has no shared subscriptions, so %r is a queue.", link.endpoint, name)

    def _hand_over(self, delivery: Delivery) -> bool:
        expiration_ms = delivery.message.expiration
        if self.info.browser:
            self.window.finish(delivery)
            return True
        if expiration_ms and expiration_ms < time.time() * 1000 and self.session.url.drops_expired:
            self.window.finish(delivery, AckType.EXPIRED)
            return False
        if delivery.redeliveries and delivery.retry_at is None and self._retries.is_spent(delivery):
            self._give_up(delivery, delivery.redeliveries, "Never acknowledged.")
            return False
        delivery.is_out = True
        delivery.pauses_served += delivery.retry_at is not None
        if (transaction := current_transaction(self.session)) is not None:
            transaction.note_received(delivery)
        if not delivery.is_stale:
            self.window.seen[delivery.order] = delivery
        return True

    def _retry(self, failed: Delivery, reason: str, asked_delay_s: float | None) -> Delivery | None:
        """Return the retry, if it waits here."""
        if failed.has_gone_back:
            return None
        redeliveries = failed.next_count
        can_hold = self.is_kept and self.window.has_extensions
        if asked_delay_s is not None and self.is_kept and not can_hold:
            raise errors.Refused(
                "nack(delay=…) needs a broker that can hold the message, and ActiveMQ cannot be "
                "asked to. Leave the delay out, and set the subscription's redelivery_delay."
            )
        if not self._retries.allows(redeliveries):
            self._give_up(failed, redeliveries, reason)
            return None
        delay_s, waiters = asked_delay_s, Waiters.NOBODY
        if delay_s is None:
            delay_s = self._retries.delay_s(redeliveries)
            waiters = self._retries.waiters(failed, self.concurrency)
        retry_at = time.monotonic() + delay_s
        if asked_delay_s is None or not can_hold:
            self.last_retry_at = max(self.last_retry_at, retry_at)
        if waiters is Waiters.NOBODY and can_hold:
            self.window.hand_back(failed, Hold(math.ceil(delay_s * 1000), redeliveries))
            return None
        retry = Delivery(
            self, failed.message, failed.destination, failed.link, failed.order, redeliveries
        )
        retry.retry_at, retry.pauses_served = retry_at, failed.pauses_served
        if not retry.is_stale:
            self.window.seen[retry.order] = retry
        self.inbox.put_back(failed, retry, waiters)
        self.changed.notify()
        return retry

    def _call_off_retry(self, delivery: Delivery, retry: Delivery) -> None:
        """It was another thread or task that turned to the next. This one is not done yet."""
        delivery.retry = None
        if self.inbox.remove(retry):
            self.roll_back(delivery, delivery.rollback or "")

    def _give_up(self, delivery: Delivery, failures: int, reason: str) -> None:
        reason = f"Delivery {failures} failed, and was the last. {reason}".strip()
        logger.warning("Rejecting message %r: %r", str(delivery.message.message_id), reason)
        self.window.reject(delivery, reason)

    def _acknowledge_early(self, delivery: Delivery) -> None:
        if (repeat := self.inbox.take_repeat(delivery)) is not None:
            self.window.finish(repeat)
            return
        self._early_acks[delivery.key] = None
        if len(self._early_acks) > _MAX_EARLY_ACKS:
            del self._early_acks[next(iter(self._early_acks))]
