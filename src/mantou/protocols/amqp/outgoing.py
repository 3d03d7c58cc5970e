"""A link on which the client receives: its consumer, its credit, and what its outcomes mean."""

from functools import partial
from typing import Final

from mantou.core.delivery.consumer import UNKNOWN, Consumer
from mantou.core.delivery.declined import UNDELIVERABLE
from mantou.core.delivery.spec import ConsumerSpec
from mantou.core.model.errors import BrokerError, MalformedMessage, Unsupported
from mantou.core.model.message import Exposure
from mantou.core.persistence.log import Message
from mantou.protocols.amqp import sources
from mantou.protocols.amqp.channel import Channel
from mantou.protocols.amqp.deliveries import Delivery, Payload, Unsettled
from mantou.protocols.amqp.endpoint import Endpoint
from mantou.protocols.amqp.refusals import about_subscription
from mantou.protocols.amqp.transmitter import Transmitter
from mantou.wire.amqp import types
from mantou.wire.amqp.conditions import MESSAGE_SIZE_EXCEEDED, AmqpError
from mantou.wire.amqp.frames import MASK, ahead_by
from mantou.wire.amqp.message import HEADER_BYTES, header_for
from mantou.wire.amqp.performatives import SENDS_SETTLED, Attach, Detach, Flow, Outcome
from mantou.wire.amqp.reader import ABSENT
from mantou.wire.amqp.rendering import render
from mantou.wire.amqp.types import UInt

_NONE_SEEN: Final = 0  # for `Consumer.close`
_RETRY_MS: Final = 250
_MAX_CAUSE_LENGTH: Final = 4_000
_REJECTED: Final = "java.lang.Throwable: An AMQP receiver rejected it."


class Outgoing(Endpoint):
    consumer: Consumer
    _spec: ConsumerSpec  # as the client named it

    def __init__(self, channel: Channel, attach: Attach, unsettled: dict[int, Delivery]) -> None:
        """`unsettled` is the session's."""
        super().__init__(channel, attach)
        self._sends_settled = attach.sender_mode == SENDS_SETTLED
        self.transmitter = Transmitter(
            channel, attach.handle, None if self._sends_settled else unsettled, self._on_written
        )
        self.default_outcome = attach.terminus.default_outcome
        self._is_subscribed = False
        self._is_lookup = attach.terminus.code == ABSENT
        self._max_message_bytes = attach.max_message_bytes
        self._kept = Unsettled(self.container)
        self._credit = self._delivery_count = 0
        self._is_capped = False  # The core was granted less than that.
        self._is_held_back = self._has_timer = False
        self._drains = self._was_asked_to_drain = self._owes_flow = self._has_browsed_all = False

    def open(self, attach: Attach) -> None:
        container = self.container
        consumer_id = (
            f"{container.client.connection_id}:{self.channel.number}:{container.next_number()}"
        )
        outcomes: list[BrokerError | None] = []

        def opened(error: BrokerError | None) -> None:
            outcomes.append(error)
            if self._is_subscribed:
                self._confirm(attach, error)
                resume()

        try:
            if self._is_lookup:
                spec = sources.spec_of_existing(container, attach, consumer_id)
            else:
                address = self._address_of(attach.terminus)
                spec = sources.spec_for(container, attach, consumer_id, address)
            self.consumer = container.client.subscribe(spec, _Sink(self), opened)
        except BrokerError as error:
            raise about_subscription(error) from None
        self._is_subscribed, self._spec = True, spec
        if outcomes:
            self._confirm(attach, outcomes[0])
        else:
            resume = container.pause()

    def on_flow(self, flow: Flow) -> None:
        if "txn-id" in flow.properties:
            raise Unsupported(
                "Transactional acquisition is not supported. Leave txn-id out of the flow, and "
                "accept the messages within the transaction."
            )
        if flow.credit != ABSENT:
            under_way = max(ahead_by(self._delivery_count, flow.delivery_count), 0)
            self._credit = max((flow.credit & MASK) - under_way, 0)
        self._drains = self._was_asked_to_drain = flow.drains
        self._use_credit()
        if flow.wants_echo:
            self._tell_state()

    def on_window(self) -> None:
        self.transmitter.write_stalled()
        if self._owes_flow:
            self._tell_state()
        self._use_credit()

    def on_detach(self, detach: Detach) -> None:
        """To close a durable subscription's link deletes it, unless a fault is the reason."""
        self.end()
        spec, is_meant = self._spec, detach.closes and not detach.error
        if not (
            is_meant and sources.ends_with_link(spec, self.consumer, is_lookup=self._is_lookup)
        ):
            self._detach(detach.closes, None)
            return
        resume = self.container.pause()

        def deleted(error: BrokerError | None) -> None:
            if error is not None:
                self.container.refusals.note(error)
            self._detach(True, None if error is None else about_subscription(error))
            resume()

        self.container.client.unsubscribe(spec.subscription_name or "", deleted, spec.namespace)

    def stop(self) -> None:
        if self._is_subscribed:
            self.consumer.stop()

    def end(self, *, is_detached: bool = True) -> None:
        if self._is_subscribed and not self.consumer.closed:
            self.consumer.stop()
            self.consumer.acknowledge(self.transmitter.unwritten)  # They leave before the detach.
            for tag in self.transmitter.unsent_tags():
                self.consumer.release(tag, Exposure.UNSEEN)
            # Qpid JMS has said by now what its program saw, whatever it names as the default.
            code = types.RELEASED if self.container.is_jms else self.default_outcome.code
            is_unseen = code == types.RELEASED or (is_detached and code == ABSENT)
            if not is_unseen:  # One at which a program gives up each time must gain a count.
                self.consumer.mark_seen(next(iter(self.consumer.in_flight), 0))
            self.consumer.close(_NONE_SEEN if is_unseen else UNKNOWN)
        super().end()

    def abandon(self) -> None:
        super().abandon()
        self.channel.waiting.pop(self, None)
        self.transmitter.clear()
        self._kept.clear()

    def deliver(self, message: Message, redeliveries: int) -> None:
        container, consumer, transmitter = self.container, self.consumer, self.transmitter
        delivery = Delivery(self.handle, message, redeliveries)
        try:
            data, at = render(message, container.is_jms)
        except MalformedMessage as error:
            cause = f"java.lang.Throwable: AMQP cannot show it. {error}"
            container.broker.runtime.defer(partial(consumer.reject, [delivery.tag], cause))
            self._use_credit_soon()  # The core has spent one, and the link has not.
            return
        except Exception:
            self._use_credit_soon()
            raise
        header, start = b"", at
        if redeliveries or message.due_ms:
            start = at + HEADER_BYTES
            header = self._header(delivery, data[at:start])
        size = len(header) + len(data) - start
        if 0 < self._max_message_bytes < size:
            consumer.stop()
            container.broker.runtime.defer(partial(self.refuse, _too_large(size)))
            return
        self._credit -= 1
        self._delivery_count += 1
        payload = None
        is_passing = consumer.subscription is None and not message.log.owner.address.is_queue
        if is_passing and not self._sends_settled:
            self._kept.add(delivery, payload := Payload(container, message, data, at))
        if transmitter.fits_one_frame_now(size):
            transmitter.write_whole(delivery, header, data, start)
        else:
            own = Payload(container, message, data, at) if payload is None else payload.share()
            transmitter.write_in_turn(delivery, header or own.header, own)
        if payload is not None or not self.channel.window:
            self._hold_back_if_blocked()
        if self._drains and (self._kept.is_full or consumer.wanted <= 0):
            self._use_credit_soon()

    def on_drained(self) -> None:
        """Nothing is left for it now, or for a browser ever."""
        self._has_browsed_all = self._spec.browser
        if self._drains:
            self._end_drain()

    def acknowledge(self, deliveries: list[Delivery]) -> None:
        self.consumer.acknowledge([delivery.tag for delivery in deliveries])
        self.finish(deliveries)

    def finish(self, deliveries: list[Delivery]) -> None:
        """The core is done with these."""
        if self._kept.payloads:
            for delivery in deliveries:
                self._kept.discard(delivery)
        if self._is_capped or self._is_held_back:
            self._use_credit_soon()

    def retire(self, delivery: Delivery, outcome: Outcome) -> None:
        """Carry out any outcome. With none, the delivery has failed."""
        consumer, code, tags = self.consumer, outcome.code, [delivery.tag]
        has_failed = outcome.has_failed or code == ABSENT
        if code == types.ACCEPTED:
            consumer.acknowledge(tags)
        elif code == types.REJECTED:
            consumer.reject(tags, f"{_REJECTED} {outcome.cause}".strip()[:_MAX_CAUSE_LENGTH])
        elif not outcome.is_undeliverable_here or self._has_expired(delivery):
            self.give_back(delivery, has_failed)
            return
        elif not consumer.decline(delivery.tag, has_failed):
            consumer.reject(tags, UNDELIVERABLE)
        self.finish([delivery])

    def give_back(self, delivery: Delivery, has_failed: bool) -> None:
        if delivery in self._kept.payloads:
            delivery.redeliveries += 1 if has_failed else 0
            self._kept.take_back(delivery)
            self.consumer.withdraw()  # so that nothing new overtakes it
            self._use_credit_soon()
        else:
            self.consumer.release(delivery.tag, Exposure.SEEN if has_failed else Exposure.UNSEEN)
            self.finish([])

    def _confirm(self, attach: Attach, error: BrokerError | None) -> None:
        if error is not None:
            self.refuse(error)
        elif not self.is_ended:
            selector = self.consumer.selector
            text = None if selector is None else selector.expression
            self._answer(sources.as_source(attach.terminus, self._spec, text))

    def _on_written(self, tags: list[int]) -> None:
        self.consumer.acknowledge(tags)
        self.finish([])

    def _use_credit_soon(self) -> None:
        """Once, after a run of changes, and never in the middle of the core's."""
        self.container.broker.runtime.defer(self._use_credit_guarded)

    def _use_credit_guarded(self) -> None:
        self.container.link.guarded(self._use_credit)

    def _use_credit(self) -> None:
        if self.is_ended:
            return
        consumer, kept = self.consumer, self._kept
        while kept.returned and self._credit and self.channel.window:
            self._send_again(kept.next_returned())
        room = self.container.broker.limits.max_transaction_messages - len(consumer.in_flight)
        granted = 0 if kept.returned else max(min(self._credit, room), 0)
        self._is_capped = granted < self._credit
        consumer.withdraw()
        self._hold_back_if_blocked()
        consumer.grant(granted)
        has_more = self.transmitter.stalled or kept.returned or consumer.waiting
        if not self._drains or (self._credit and has_more and not self.channel.window):
            return
        if consumer.wanted <= 0 or self._has_browsed_all or kept.is_full:
            consumer.withdraw()
            self._end_drain()
        else:
            consumer.drain()

    def _send_again(self, delivery: Delivery) -> None:
        if self._has_expired(delivery):
            self._kept.discard(delivery)
            self.consumer.expire([delivery.tag])
            return
        payload = self._kept.payloads[delivery].share()
        self._credit -= 1
        self._delivery_count += 1
        self.transmitter.write_in_turn(delivery, self._header(delivery, payload.header), payload)

    def _hold_back_if_blocked(self) -> None:
        """What it cannot take now goes to others, or stays on disk."""
        if not self.channel.window:
            self.channel.waiting[self] = None
        is_full = self._kept.is_full
        if is_full and not self._has_timer:  # Nothing announces that others have freed memory.
            self._has_timer = True
            self.container.broker.clock.call_later(_RETRY_MS, self._on_timer)
        is_blocked = is_full or not self.channel.window
        if is_blocked != self._is_held_back:
            self._is_held_back = is_blocked
            self.consumer.hold_back(is_blocked)

    def _on_timer(self) -> None:
        self._has_timer = False
        self._use_credit_guarded()

    def _end_drain(self) -> None:
        self._delivery_count += self._credit
        self._credit, self._drains, self._is_capped = 0, False, False
        self._tell_state()

    def _tell_state(self) -> None:
        """Not ahead of a transfer that it counts."""
        self._owes_flow = len(self.transmitter.stalled) > 0
        if not self._owes_flow:
            state = self.handle, self._delivery_count & MASK, self._credit
            self.channel.flow(*map(UInt, state), None, self._was_asked_to_drain)

    def _header(self, delivery: Delivery, stored: bytes) -> bytes:
        ttl_ms = delivery.due_ms and max(delivery.due_ms - self.container.broker.clock.now_ms(), 1)
        return header_for(stored, delivery.redeliveries, ttl_ms)

    def _has_expired(self, delivery: Delivery) -> bool:
        return 0 < delivery.due_ms <= self.container.broker.clock.now_ms()


class _Sink:
    def __init__(self, link: Outgoing) -> None:
        self._link = link

    def deliver(self, message: Message, redeliveries: int) -> None:
        self._link.deliver(message, redeliveries)

    def end(self) -> None:
        self._link.on_drained()


def _too_large(size: int) -> BrokerError:
    return AmqpError(
        MESSAGE_SIZE_EXCEEDED,
        f"The next message has {size:,} bytes, which is more than this link takes. Raise its "
        "max-message-size.",
    )
