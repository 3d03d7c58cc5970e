"""A link on which the client receives: its credit, its transfers, and what their outcomes mean.

The core keeps nothing for a non-durable subscriber, which may yet release a message or roll it
back. So such a link holds each message until it is settled, and delivers it again by itself.
"""

from functools import partial
from typing import Final

from mantou.core.delivery.consumer import UNKNOWN, Consumer
from mantou.core.delivery.consumer_group import ConsumerGroup
from mantou.core.delivery.spec import ConsumerSpec
from mantou.core.model.errors import BrokerError, MalformedMessage, Unsupported
from mantou.core.model.message import Exposure
from mantou.core.model.subscription_key import Namespace
from mantou.core.persistence.log import Message
from mantou.protocols.amqp import sources
from mantou.protocols.amqp.channel import Channel, Parts
from mantou.protocols.amqp.deliveries import Delivery, Held
from mantou.protocols.amqp.endpoint import Endpoint
from mantou.protocols.amqp.refusals import about_subscription
from mantou.wire.amqp import types
from mantou.wire.amqp.conditions import MESSAGE_SIZE_EXCEEDED, AmqpError
from mantou.wire.amqp.frames import MASK, ahead_by
from mantou.wire.amqp.performatives import SENDS_SETTLED, Attach, Detach, Flow, Outcome
from mantou.wire.amqp.reader import ABSENT
from mantou.wire.amqp.rendering import render
from mantou.wire.amqp.types import UInt

_NONE_SEEN: Final = 0  # for `Consumer.close`
_MAX_CAUSE_LENGTH: Final = 4_000
_REJECTED: Final = "java.lang.Throwable: An AMQP receiver rejected it."
_UNDELIVERABLE: Final = "java.lang.Throwable: An AMQP receiver said that it is undeliverable here."


class Outgoing(Endpoint):
    """It is its consumer's sink, by way of `_Sink`."""

    consumer: Consumer
    _spec: ConsumerSpec  # as the client named it

    def __init__(self, channel: Channel, attach: Attach, unsettled: dict[int, Delivery]) -> None:
        """`unsettled` is the session's."""
        super().__init__(channel, attach)
        self.default_outcome = attach.terminus.default_outcome
        self._unsettled = unsettled
        self._own: dict[int, None] = {}  # its share of those
        self._is_subscribed = False
        self._is_lookup = attach.terminus.code == ABSENT
        self._sends_settled = attach.sender_mode == SENDS_SETTLED
        self._max_message_bytes = attach.max_message_bytes
        self._holds_all = False
        self._credit = self._delivery_count = 0
        self._is_capped = False  # The core was granted less than that.
        self._drains = self._was_asked_to_drain = self._owes_flow = self._has_browsed_all = False
        self._unwritten: list[int] = []  # sent settled, and not yet with the operating system
        self._stalled: list[tuple[Delivery, Parts]] = []  # for the session's window
        self._held = Held(self.peer.broker)
        self._is_held_back = False

    def open(self, attach: Attach) -> None:
        peer = self.peer
        consumer_id = f"{peer.client.connection_id}:{self.channel.number}:{peer.next_number()}"
        outcomes: list[BrokerError | None] = []

        def opened(error: BrokerError | None) -> None:
            outcomes.append(error)
            if self._is_subscribed:
                self._confirm(attach, error)
                resume()

        try:
            if self._is_lookup:
                spec = sources.spec_of_existing(peer, attach, consumer_id)
            else:
                address = self._address_of(attach.terminus)
                spec = sources.spec_for(peer, attach, consumer_id, address)
            self.consumer = peer.client.subscribe(spec, _Sink(self), opened)
        except BrokerError as error:
            raise about_subscription(error) from None
        self._is_subscribed, self._spec = True, spec
        is_kept = spec.subscription_name is not None or all(
            p.is_queue for p in spec.address.parts()
        )
        self._holds_all = not (is_kept or self._sends_settled)
        if outcomes:
            self._confirm(attach, outcomes[0])
        else:
            resume = peer.pause()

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
        self.go_on()
        if flow.wants_echo:
            self._tell_state()

    def on_detach(self, detach: Detach) -> None:
        """To close a durable subscription's link deletes it, unless a fault is the reason."""
        spec, group = self._spec, self.consumer.subscription
        self.end()
        name, namespace = spec.subscription_name, spec.namespace
        is_durable = namespace is not Namespace.SHARED_NON_DURABLE
        if isinstance(group, ConsumerGroup) and group.owner.is_shared and not self._is_lookup:
            # One member of several only leaves, as does one that came by a name from before.
            is_durable &= namespace is Namespace.SHARED and not group.has_members
        if name is None or not (detach.closes and is_durable) or detach.error:
            self._detach(detach.closes, None)
            return
        resume = self.peer.pause()

        def deleted(error: BrokerError | None) -> None:
            if error is not None:
                self.peer.refusals.note(error)
            self._detach(True, None if error is None else about_subscription(error))
            resume()

        self.peer.client.unsubscribe(name, deleted, namespace)

    def stop(self) -> None:
        if self._is_subscribed:
            self.consumer.stop()

    def end(self, *, is_detached: bool = True) -> None:
        if self._is_subscribed and not self.consumer.closed:
            self.consumer.stop()
            self.consumer.acknowledge(self._unwritten)  # They leave before the detach does.
            # Qpid JMS has said by now what its program saw, whatever it names as the default.
            code = types.RELEASED if self.peer.is_jms else self.default_outcome.code
            is_unseen = code == types.RELEASED or (is_detached and code == ABSENT)
            self.consumer.close(_NONE_SEEN if is_unseen else UNKNOWN)
        super().end()

    def abandon(self) -> None:
        super().abandon()
        self.channel.waiting.pop(self, None)
        for delivery_id in self._own:
            del self._unsettled[delivery_id]
        self._held.clear()
        self._own, self._stalled, self._unwritten = {}, [], []

    def deliver(self, message: Message, redeliveries: int) -> None:
        self._send(Delivery(self.handle, message, redeliveries), message)
        if self._drains and (self._is_full() or self.consumer.wanted <= 0):
            self.peer.broker.runtime.defer(self.go_on)

    def run_dry(self) -> None:
        """Nothing is left for it now, or for a browser ever."""
        self._has_browsed_all = self._spec.browser
        if self._drains:
            self._end_drain()

    def go_on(self) -> None:
        """Use the credit."""
        consumer = self.consumer
        while self._held.returned and self._credit and not (self._stalled or self.is_ended):
            delivery = self._held.next_returned()
            if self._has_expired(delivery):
                self._held.discard(delivery)
                consumer.expire([delivery.tag])
            else:
                self._send(delivery, self._held.messages[delivery])
        if self.is_ended:
            return
        room = self.peer.broker.limits.max_transaction_messages - len(consumer.in_flight)
        granted = 0 if self._held.returned else max(min(self._credit, room), 0)
        self._is_capped = granted < self._credit
        consumer.grant(granted)
        self._pace()
        if not self._drains or (self._stalled and self._credit):
            return
        if consumer.wanted <= 0 or self._has_browsed_all or self._is_full():
            consumer.withdraw()
            self._end_drain()
        else:
            consumer.drain()

    def write_on(self) -> None:
        self._write_stalled()
        if not self._stalled:
            if self._owes_flow:
                self._tell_state()
            self.go_on()

    def forget(self, delivery: Delivery) -> None:
        """It is settled on the wire."""
        if delivery.id in self._own:
            del self._own[delivery.id], self._unsettled[delivery.id]
        delivery.id = ABSENT

    def acknowledge(self, deliveries: list[Delivery]) -> None:
        self.consumer.acknowledge([delivery.tag for delivery in deliveries])
        self.finish(deliveries)

    def finish(self, deliveries: list[Delivery]) -> None:
        """The core is done with these."""
        if self._held.messages:
            for delivery in deliveries:
                self._held.discard(delivery)
        if self._is_capped or self._is_held_back:
            self.go_on()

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
            consumer.reject(tags, _UNDELIVERABLE)
        self.finish([delivery])

    def give_back(self, delivery: Delivery, has_failed: bool) -> None:
        if self._holds_all:
            delivery.redeliveries += 1 if has_failed else 0
            self._held.take_back(delivery)
            self.consumer.withdraw()  # so that nothing new overtakes it
        else:
            self.consumer.release(delivery.tag, Exposure.SEEN if has_failed else Exposure.UNSEEN)
        if self._holds_all or self._is_capped:  # once, after a run of them
            self.peer.broker.runtime.defer(self.go_on)

    def _confirm(self, attach: Attach, error: BrokerError | None) -> None:
        if error is not None:
            self.refuse(error)
        elif not self.is_ended:
            selector = self.consumer.selector
            text = None if selector is None else selector.expression
            self._answer(sources.as_source(attach.terminus, self._spec, text))

    def _send(self, delivery: Delivery, message: Message) -> None:
        peer, channel = self.peer, self.channel
        try:
            now_ms = peer.broker.clock.now_ms() if message.due_ms else 0
            header, data, at = render(message, delivery.redeliveries, now_ms, peer.is_jms)
        except MalformedMessage as error:
            cause = f"java.lang.Throwable: AMQP cannot show it. {error}"
            peer.broker.runtime.defer(partial(self._set_aside, delivery.tag, cause))
            return
        size = len(header) + len(data) - at
        if 0 < self._max_message_bytes < size:
            self.consumer.stop()
            peer.broker.runtime.defer(partial(self.refuse, _too_large(size)))
            return
        self._credit -= 1
        self._delivery_count += 1
        if not self._stalled and channel.fits_now(size):
            channel.write_last(
                self.handle, self._number(delivery), self._sends_settled, header, data, at
            )
            if self._sends_settled:
                self._await_write(delivery.tag)
            if not self._holds_all:
                return
            self._held.add(delivery, message)
        else:
            self._held.add(delivery, message)
            self._stalled.append((delivery, Parts(message.seq, header, data, at)))
            self._write_stalled()
        if not self._is_held_back:
            self._pace()

    def _number(self, delivery: Delivery) -> int:
        delivery_id = delivery.id = self.channel.new_delivery_id()
        if not self._sends_settled:
            self._unsettled[delivery_id], self._own[delivery_id] = delivery, None
        return delivery_id

    def _write_stalled(self) -> None:
        channel, stalled = self.channel, self._stalled
        while stalled and channel.window:
            delivery, parts = stalled[0]
            if parts.delivery_id == ABSENT:
                parts.delivery_id = self._number(delivery)
            if channel.write_parts(self.handle, self._sends_settled, parts):
                del stalled[0]
                if not self._holds_all:
                    self._held.discard(delivery)
                if self._sends_settled:
                    self._await_write(delivery.tag)
        if stalled:
            channel.waiting[self] = None

    def _await_write(self, tag: int) -> None:
        self._unwritten.append(tag)
        if len(self._unwritten) == 1:
            self.peer.link.after_write(partial(self._written, 1))

    def _written(self, count: int) -> None:
        """What was sent since this call was arranged may not have been written yet."""
        tags, self._unwritten = self._unwritten[:count], self._unwritten[count:]
        if self._unwritten:
            self.peer.link.after_write(partial(self._written, len(self._unwritten)))
        if tags:
            self.consumer.acknowledge(tags)
            self.finish([])

    def _set_aside(self, tag: int, cause: str) -> None:
        self.consumer.reject([tag], cause)
        self.go_on()

    def _end_drain(self) -> None:
        self._delivery_count += self._credit
        self._credit, self._drains, self._is_capped = 0, False, False
        self._tell_state()

    def _tell_state(self) -> None:
        """Not ahead of a transfer that it counts."""
        self._owes_flow = len(self._stalled) > 0
        if not self._owes_flow:
            state = self.handle, self._delivery_count & MASK, self._credit
            self.channel.flow(*map(UInt, state), None, self._was_asked_to_drain)

    def _has_expired(self, delivery: Delivery) -> bool:
        return 0 < delivery.due_ms <= self.peer.broker.clock.now_ms()

    def _is_full(self) -> bool:
        return self._holds_all and self._held.is_full

    def _pace(self) -> None:
        is_held_back = len(self._stalled) > 0 or self._is_full()
        if is_held_back != self._is_held_back:
            self._is_held_back = is_held_back
            self.consumer.hold_back(is_held_back)


class _Sink:
    def __init__(self, link: Outgoing) -> None:
        self._link = link

    def deliver(self, message: Message, redeliveries: int) -> None:
        self._link.deliver(message, redeliveries)

    def end(self) -> None:
        self._link.run_dry()


def _too_large(size: int) -> BrokerError:
    return AmqpError(
        MESSAGE_SIZE_EXCEEDED,
        f"The next message has {size:,} bytes, which is more than this link takes. Raise its "
        "max-message-size.",
    )
