"""What a consumer tells the broker of its messages: acknowledgements, and room for more.

OpenWire says how far the program has got by one position, and a broker counts a delivery for all
that lies before it. So no position that is sent from here passes a message that is still unseen.
"""

from collections.abc import Callable, Iterable
from operator import attrgetter

from mantou.client.adaptive_prefetch import AdaptivePrefetch
from mantou.client.delivery import Delivery
from mantou.client.inbox import Inbox
from mantou.client.session import ReconnectingSession
from mantou.client.subscribing import MAX_PREFETCH, QUEUE_PREFETCH
from mantou.core.model.message import Exposure
from mantou.wire.openwire import commands
from mantou.wire.openwire.commands import AckType
from mantou.wire.openwire.extensions import Hold, Release, to_cause
from mantou.wire.openwire.fields import Throwable
from mantou.wire.openwire.ids import TransactionId

_ORDER = attrgetter("order")
_MAX_REASON_LENGTH = 2_000

Excuse = Callable[[Delivery], bool]


class Window:
    def __init__(self, session: ReconnectingSession, info: commands.ConsumerInfo) -> None:
        self.prefetch = info.prefetch_size
        # In flight on this link and shown to the program, by order.
        self.seen: dict[int, Delivery] = {}
        self.is_pulling = False
        self.is_shut = False
        # ActiveMQ creates the destination that a new prefetch names, even a wildcard or a list.
        address = info.destination
        self.source = None if address.is_pattern or len(address.parts()) > 1 else address
        self._session = session
        self._info = info
        self._extra = 0  # by how many the broker's prefetch has been raised
        self._extension = 0  # how many of the seen the broker leaves out of the prefetch
        # Until a broker names a prefetch, if the program has not.
        self._adapts = info.maximum_pending_message_limit > 0
        self._adaptive: AdaptivePrefetch | None = None
        self._widest = self.prefetch  # that it has been
        self._most_lost = 0  # that a lost link can have had in flight

    @property
    def has_extensions(self) -> bool:
        link = self._session.link
        return link is not None and link.has_extensions

    def reset(self) -> None:
        self._most_lost = max(self._most_lost, self._widest + self._extra + len(self.seen))
        self.prefetch = self._info.prefetch_size
        self._adapts, self._adaptive = self._info.maximum_pending_message_limit > 0, None
        self.seen.clear()
        self.is_pulling = self.is_shut = False
        self._extra = self._extension = 0

    def adapt(self, concurrency: int, taken: int = 0, waits_with: int = 0) -> None:
        """Have the prefetch follow the program's speed. What it holds stays with it."""
        if self._adapts and self.source and not self.is_shut and (link := self._session.link):
            if self._adaptive is None:
                self._adaptive = AdaptivePrefetch(link)
            if (size := self._adaptive.size(concurrency, taken, waits_with)) != self.prefetch:
                self.prefetch, self._widest = size, max(self._widest, size)
                self._send_prefetch()

    def adapt_to_a_wait(self, inbox: Inbox, concurrency: int, *, gives_up: bool) -> float | None:
        """No message is at hand. Return in how many seconds to call again, if none comes."""
        held = 0 if inbox.paused_until else max(len(self.seen) - len(inbox.delayed), 0)
        if gives_up and self._adaptive is not None:
            self._adaptive.note_short_batch(held)
        self.adapt(concurrency, waits_with=held)
        if self._adaptive is None or max(self.prefetch, held + 1) <= concurrency:
            return None
        return self._adaptive.review_in_s

    def stop_adapting(self) -> bool:
        """Take the usual prefetch, for a program that polls. Return whether that is a change."""
        if not (self._adapts and self.source) or self.is_shut or self._session.link is None:
            return False
        self._widest = QUEUE_PREFETCH
        self.obey(QUEUE_PREFETCH)
        return True

    def make_room_for_repeats(self) -> None:
        """Those that are wanted may come behind all else that the lost link had."""
        if self._adapts and (room := min(self._most_lost, QUEUE_PREFETCH)) > self.prefetch:
            self.prefetch = room
            self._send_prefetch()

    def obey(self, prefetch: int) -> None:
        """Keep to this prefetch, such as that of the broker's policy."""
        may_have_crossed = self._adapts and not self.is_shut
        self.prefetch, self._adapts, self._adaptive = prefetch, False, None
        if may_have_crossed:  # with one of our own, which would replace it
            self._send_prefetch()

    def finish(
        self,
        delivery: Delivery,
        ack_type: AckType = AckType.INDIVIDUAL,
        cause: Throwable | None = None,
        transaction_id: TransactionId | None = None,
    ) -> None:
        if self._write(delivery, ack_type, 1, cause, transaction_id):
            self.seen.pop(delivery.order, None)
            if self._extension:
                self._extension -= 1

    def reject(self, delivery: Delivery, reason: str) -> None:
        cause = Throwable("java.lang.Throwable", reason[:_MAX_REASON_LENGTH])
        self.finish(delivery, AckType.POISON, cause)

    def hand_back(self, delivery: Delivery, how: Release | Hold) -> None:
        self.finish(delivery, AckType.REDELIVERED, to_cause(how))

    def ask_for_more(self, inbox: Inbox) -> None:
        """The program wants a message, so those that it has already must not fill the prefetch."""
        link, info = self._session.link, self._info
        if link is None or inbox.is_full:
            return
        if not self.prefetch:
            if not self.is_pulling:
                self.is_pulling = True
                link.write(
                    commands.MessagePull(consumer_id=info.consumer_id, destination=info.destination)
                )
            return
        if len(self.seen) > self._extension:
            seen = self._before_unseen(inbox) if inbox.has_lanes else self.seen.values()
            if (more := len(seen) - self._extension) > 0:
                self._extension += more
                self._write(next(reversed(seen)), AckType.DELIVERED, more)
        if inbox.parked:  # Nor must those that wait behind their group, which no position can pass.
            self._raise_prefetch(inbox.parked + max(len(self.seen) - self._extension, 0))

    def narrow(self, inbox: Inbox) -> None:
        """Leave to other consumers the room that parked messages no longer need."""
        if self._extra:
            needed = inbox.parked + len(self.seen) if inbox.parked else 0
            self._raise_prefetch(min(self._extra, needed))

    def release(self, deliveries: Iterable[Delivery], is_blameless: Excuse | None = None) -> None:
        """Take no more, and give these back, each with what is known of it. Needs extensions."""
        if not self.is_shut:
            self.is_shut = True
            self._set_prefetch(0)
        for delivery in sorted(deliveries, key=_ORDER):
            exposure = Exposure.SEEN if delivery.order in self.seen else Exposure.UNSEEN
            if is_blameless is not None and is_blameless(delivery):
                exposure = Exposure.DOUBTFUL
            self.hand_back(delivery, Release(exposure))

    def goodbye(self, inbox: Inbox, is_blameless: Excuse) -> commands.RemoveInfo:
        if self.seen and self.has_extensions:
            self.release(self.seen.values(), is_blameless)
        last = -1
        for delivery in self._before_unseen(inbox):
            message = delivery.message
            if message.redelivery_counter and is_blameless(delivery):
                break  # It is marked already.
            last = message.message_id.broker_sequence_id
        return commands.RemoveInfo(
            object_id=self._info.consumer_id, last_delivered_sequence_id=last
        )

    def _raise_prefetch(self, extra: int) -> None:
        if extra != self._extra:
            self._extra = extra
            self._send_prefetch()

    def _send_prefetch(self) -> None:
        self._set_prefetch(min(self.prefetch + self._extra, MAX_PREFETCH) if self.prefetch else 0)

    def _set_prefetch(self, prefetch: int) -> None:
        if (link := self._session.link) is not None:
            consumer_id, source = self._info.consumer_id, self.source or self._info.destination
            link.write(
                commands.ConsumerControl(
                    consumer_id=consumer_id, destination=source, prefetch=prefetch
                )
            )

    def _before_unseen(self, inbox: Inbox) -> list[Delivery]:
        end = inbox.first_unseen()
        return [self.seen[order] for order in sorted(self.seen) if end is None or order < end]

    def _write(
        self,
        delivery: Delivery,
        ack_type: AckType,
        messages: int,
        cause: Throwable | None = None,
        transaction_id: TransactionId | None = None,
    ) -> bool:
        link = self._session.link
        if link is None or link is not delivery.link:
            return False
        message_id = delivery.message.message_id
        ack = commands.MessageAck(
            destination=delivery.destination,
            transaction_id=transaction_id,
            consumer_id=self._info.consumer_id,
            ack_type=ack_type,
            first_message_id=None if ack_type is AckType.DELIVERED else message_id,
            last_message_id=message_id,
            message_count=messages,
            poison_cause=cause,
        )
        is_release = self.is_shut and ack_type is AckType.REDELIVERED
        link.write(ack, gather=transaction_id is not None or is_release)
        return True
