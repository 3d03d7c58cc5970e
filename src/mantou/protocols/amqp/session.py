"""One session: its links by their handles, and its deliveries that are not settled.

A fault of a link ends that link, and one of the session ends the session. Frames that were under
way to either are dropped until the client has agreed.
"""

from functools import partial
from typing import Final

from mantou.core.model.errors import BrokerError, LimitExceeded
from mantou.core.sessions.client import limit_on
from mantou.protocols.amqp.channel import WINDOW, Channel
from mantou.protocols.amqp.container import Container
from mantou.protocols.amqp.coordinator import Coordinator
from mantou.protocols.amqp.deliveries import Delivery
from mantou.protocols.amqp.endpoint import Endpoint
from mantou.protocols.amqp.incoming import Incoming, Producer
from mantou.protocols.amqp.outgoing import Outgoing
from mantou.protocols.amqp.transactions import Transactions
from mantou.wire.amqp import types
from mantou.wire.amqp.conditions import (
    HANDLE_IN_USE,
    ILLEGAL_STATE,
    UNATTACHED_HANDLE,
    AmqpError,
    undecodable,
)
from mantou.wire.amqp.frames import MASK
from mantou.wire.amqp.performatives import (
    Attach,
    Begin,
    Detach,
    Disposition,
    Flow,
    Outcome,
    Transfer,
)
from mantou.wire.amqp.reader import ABSENT, Reader
from mantou.wire.amqp.types import UInt, UShort
from mantou.wire.amqp.writer import composite

_ON_ENDED_LINK: Final = "A part of it was on a link that had ended."
_SPARE_LINKS: Final = 20_000  # for coordinators, and for those that were refused


class Session:
    """It has the channel that the client chose for its own direction."""

    def __init__(
        self, container: Container, number: int, begin: Begin, transactions: Transactions
    ) -> None:
        self._container = container
        self._channel = Channel(container, number, begin)
        self._transactions = transactions
        self._links: dict[int, Endpoint] = {}
        self._unsettled: dict[int, Delivery] = {}
        self._accepted: list[Delivery] = []  # a run of one link's, which the core is yet to hear of
        self._channel.write(
            composite(types.BEGIN, UShort(number), UInt(0), UInt(WINDOW), UInt(WINDOW))
        )

    def handle(self, fields: Reader, frame: Reader) -> None:
        """`frame` is at the payload. Raises BrokerError if the connection cannot go on."""
        code = fields.code
        if not self._channel.is_open and code not in (types.TRANSFER, types.DISPOSITION):
            return
        if code == types.DISPOSITION:
            self._on_disposition(Disposition(fields))
            return
        self.end_run()
        if code == types.TRANSFER:
            self._on_transfer(Transfer(fields), frame)
        elif code == types.FLOW:
            self._on_flow(Flow(fields))
        elif code == types.ATTACH:
            self._on_attach(Attach(fields))
        elif code == types.DETACH:
            self._on_detach(Detach(fields))
        else:
            raise undecodable(f"No frame of an open connection has the descriptor {code:#x}.")

    def end_run(self) -> None:
        """Call it once no more of its frames are at hand."""
        if self._accepted:
            deliveries, self._accepted = self._accepted, []
            self._link_of(deliveries[0]).acknowledge(deliveries)

    def stop(self) -> None:
        """It is about to end."""
        self.end_run()
        for link in self._links.values():
            if not link.is_ended:
                link.stop()

    def end_links(self) -> None:
        for link in self._links.values():
            if not link.is_ended:
                link.end(is_detached=False)
        self._container.link_count -= len(self._links)
        self._links.clear()

    def end(self, error: BrokerError | None = None) -> None:
        self.stop()
        self.end_links()
        channel = self._channel
        channel.write(composite(types.END, channel.error(error)))
        channel.is_open = False

    def abandon(self) -> None:
        """The connection is lost."""
        self.end_run()
        for link in self._links.values():
            link.abandon()

    def _fail(self, condition: str, text: str) -> None:
        error = AmqpError(condition, text)
        self._container.refusals.note(error)
        self.end(error)

    def _link(self, handle: int) -> Endpoint | None:
        link = self._links.get(handle)
        if link is None and self._channel.is_open:
            self._fail(UNATTACHED_HANDLE, f"No link has the handle {handle}. Attach it first.")
        return link

    def _link_of(self, delivery: Delivery) -> Outgoing:
        link = self._links[delivery.handle]
        assert isinstance(link, Outgoing)
        return link

    def _on_attach(self, attach: Attach) -> None:
        container, channel = self._container, self._channel
        if attach.handle in self._links:
            self._fail(HANDLE_IN_USE, f"The handle {attach.handle} is in use. Detach it first.")
            return
        _check_room(container)
        link: Endpoint
        if attach.is_receiver:
            link = Outgoing(channel, attach, self._unsettled)
        elif attach.terminus.code == types.COORDINATOR:
            link = Coordinator(channel, attach, self._transactions)
        else:
            link = Producer(channel, attach, self._transactions)
        self._links[attach.handle] = link
        container.link_count += 1
        try:
            link.open(attach)
        except BrokerError as error:
            link.refuse(error)

    def _on_detach(self, detach: Detach) -> None:
        if (link := self._link(detach.handle)) is not None:
            del self._links[detach.handle]
            self._container.link_count -= 1
            if not link.is_ended:
                link.on_detach(detach)
            self._channel.dropped.pop(detach.handle, None)

    def _on_flow(self, flow: Flow) -> None:
        self._channel.set_window(flow.next_incoming_id, flow.incoming_window)
        if flow.handle == ABSENT:
            if flow.wants_echo:
                self._channel.flow()
        elif (link := self._link(flow.handle)) is not None and not link.is_ended:
            try:
                link.on_flow(flow)
            except BrokerError as error:
                link.refuse(error)

    def _on_transfer(self, transfer: Transfer, frame: Reader) -> None:
        self._channel.next_incoming_id += 1
        link = self._link(transfer.handle)
        if link is None or link.is_ended:
            self._transactions.spoil(transfer.transaction_id, _ON_ENDED_LINK)
            return
        try:
            if not isinstance(link, Incoming):
                raise AmqpError(
                    ILLEGAL_STATE, "This link is for receiving. Attach another to send."
                )
            link.on_transfer(transfer, frame.data, frame.at, frame.end)
        except BrokerError as error:
            self._transactions.spoil(transfer.transaction_id, str(error))
            link.refuse(error)

    def _on_disposition(self, disposition: Disposition) -> None:
        outcome, is_settled = disposition.outcome, disposition.is_settled
        if not disposition.is_receiver or (outcome.code == ABSENT and not is_settled):
            return
        answered: list[int] = []
        deliveries = self._deliveries(disposition.first, disposition.last)
        is_transacted = outcome.transaction_id is not None and outcome.code != ABSENT
        if is_transacted and (not deliveries or self._meets_dropped(disposition)):
            self._transactions.spoil(outcome.transaction_id, _ON_ENDED_LINK)
        for delivery in deliveries:
            link, delivery_id = self._link_of(delivery), delivery.id
            if link.is_ended:
                continue
            if is_settled or not (is_transacted or delivery.is_enlisted):
                link.transmitter.forget(delivery)
                if not is_settled:
                    answered.append(delivery_id)
            if delivery.is_enlisted:
                continue
            if is_transacted:
                self._enlist(link, delivery, outcome)
            elif outcome.code == types.ACCEPTED:
                if self._accepted and self._accepted[0].handle != link.handle:
                    self.end_run()
                self._accepted.append(delivery)
            else:
                self.end_run()
                link.retire(delivery, link.default_outcome if outcome.code == ABSENT else outcome)
        if answered:
            self.end_run()
            self._container.client.flush_acks(partial(self._settle, answered, outcome))

    def _deliveries(self, first: int, last: int) -> list[Delivery]:
        unsettled, span = self._unsettled, (last - first) & MASK
        if span >= len(unsettled) and span:
            ends = (
                (next(iter(unsettled)), next(reversed(unsettled))) if unsettled else (first, first)
            )
            reaches_in = any((each - first) & MASK <= span for each in ends)
            if not (reaches_in or (first - ends[0]) & MASK <= (ends[1] - ends[0]) & MASK):
                return []
            return [each for each in unsettled.values() if (each.id - first) & MASK <= span]
        found: list[Delivery] = []
        for offset in range(span + 1):
            if (delivery := unsettled.get((first + offset) & MASK)) is not None:
                found.append(delivery)
        return found

    def _meets_dropped(self, disposition: Disposition) -> bool:
        first, span = disposition.first, (disposition.last - disposition.first) & MASK
        dropped = self._channel.dropped.values() if span else ()
        return any((each - first) & MASK <= span for ids in dropped for each in ids)

    def _enlist(self, link: Outgoing, delivery: Delivery, outcome: Outcome) -> None:
        try:
            self._transactions.enlist(outcome.transaction_id or b"", link, delivery, outcome)
        except BrokerError as error:
            self.end_run()
            link.refuse(error)

    def _settle(self, delivery_ids: list[int], outcome: Outcome, error: BrokerError | None) -> None:
        """A receiver that settles second may forget a message once its outcome is stored."""
        if error is not None:
            self._container.client.drop_soon(error)
            return
        for delivery_id in delivery_ids:
            self._channel.settle(delivery_id, outcome)


def _check_room(container: Container) -> None:
    """The core refuses a consumer or a producer beyond its limit, and the link is still known."""
    limits, client = container.broker.limits, container.client
    consumers = limit_on("consumers", limits, client.max_consumers)[0]
    producers = limit_on("producers", limits, client.max_producers)[0]
    if container.link_count >= consumers + producers + _SPARE_LINKS:
        raise LimitExceeded(
            f"The connection has its limit of {container.link_count:,} links. Detach those that "
            "the broker has refused."
        )
