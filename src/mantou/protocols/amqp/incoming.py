"""A link on which the client sends: its credit, the frames of a message, and the answer.

A message takes one credit until it is answered. So a full destination or a slow disk holds up its
own link, and no other.
"""

from functools import partial

from mantou.core.model.errors import BrokerError, InvalidDestination, LimitExceeded, Unsupported
from mantou.core.sessions.transaction import Transaction
from mantou.protocols.amqp.channel import Channel
from mantou.protocols.amqp.endpoint import Endpoint, lifetime_of
from mantou.protocols.amqp.transactions import Transactions
from mantou.wire.amqp import frames, types
from mantou.wire.amqp.addresses import CAPABILITIES
from mantou.wire.amqp.conditions import (
    INVALID_FIELD,
    MESSAGE_SIZE_EXCEEDED,
    TRANSFER_LIMIT_EXCEEDED,
    AmqpError,
    undecodable,
)
from mantou.wire.amqp.frames import MASK
from mantou.wire.amqp.performatives import SETTLES_SECOND, Attach, Flow, Transfer
from mantou.wire.amqp.reader import ABSENT, Reader
from mantou.wire.amqp.sections import Sections
from mantou.wire.amqp.sends import SendReader
from mantou.wire.amqp.types import Symbol, UInt
from mantou.wire.amqp.writer import composite, symbols


class Incoming(Endpoint):
    def __init__(self, channel: Channel, attach: Attach, transactions: Transactions) -> None:
        super().__init__(channel, attach)
        self._transactions = transactions
        self._receiver_mode = attach.receiver_mode
        self._delivery_count = attach.initial_delivery_count
        self._full_credit = self.peer.context.amqp_producer_credit
        self._credit = 0
        self._unanswered = 0
        self._first: Transfer | None = None  # of the message that is on its way
        self._partial = bytearray()

    def on_flow(self, flow: Flow) -> None:
        if flow.wants_echo:
            self._tell_state()

    def on_transfer(self, transfer: Transfer, data: bytes, at: int, end: int) -> None:
        """Raises BrokerError if the link cannot go on."""
        first = self._first
        if first is None:
            first = self._begin(transfer)
        elif transfer.delivery_id not in (ABSENT, first.delivery_id):
            raise undecodable("A delivery began before the last on its link had ended.")
        else:
            first.is_settled = first.is_settled or transfer.is_settled
            first.transaction_id = first.transaction_id or transfer.transaction_id
        if transfer.is_aborted:
            self._drop_partial()
            self._count_answer()
            return
        self._check_size(end - at, transfer.has_more)
        if transfer.has_more or self._first is not None:
            self._first = first
            self._partial += memoryview(data)[at:end]
            self.peer.partial_bytes += end - at
            if transfer.has_more:
                return
            data, at, end = bytes(self._partial), 0, len(self._partial)
            self._drop_partial()
        if first.resumes and at == end:  # It only asks after a delivery of an earlier link.
            self._tell(first, None)
        else:
            self._take(first, data, at, end)

    def abandon(self) -> None:
        super().abandon()
        self._drop_partial()

    def _take(self, transfer: Transfer, data: bytes, at: int, end: int) -> None:
        """Act on a whole message, and answer it."""
        raise NotImplementedError

    def _start(self, terminus: object) -> None:
        self._answer(terminus)
        self._credit = self._full_credit
        self._tell_state()

    def _begin(self, transfer: Transfer) -> Transfer:
        if not 0 <= transfer.delivery_id <= MASK:
            raise undecodable("The first transfer of a delivery lacks its delivery-id.")
        if self._credit <= 0:
            raise AmqpError(
                TRANSFER_LIMIT_EXCEEDED,
                "The link has no credit left. Wait for a flow to send more.",
            )
        self._credit -= 1
        self._delivery_count += 1
        self._unanswered += 1
        return transfer

    def _check_size(self, more_bytes: int, has_more: bool) -> None:
        peer = self.peer
        limit = peer.context.amqp_message_bytes
        if len(self._partial) + more_bytes > limit:
            raise AmqpError(
                MESSAGE_SIZE_EXCEEDED,
                f"A message has more than {limit:,} bytes. Send smaller ones, or raise "
                "max_frame_bytes or the connector's wireFormat.maxFrameSize.",
            )
        if has_more:
            limit = max(limit, peer.broker.limits.max_memory_bytes // 2)
            if peer.partial_bytes + more_bytes > limit:
                raise LimitExceeded(
                    f"The unfinished messages of this connection have more than {limit:,} bytes. "
                    "Send fewer at once, or raise max_memory_bytes."
                )

    def _drop_partial(self) -> None:
        self.peer.partial_bytes -= len(self._partial)
        self._first, self._partial = None, bytearray()

    def _conclude(self, transfer: Transfer, error: BrokerError | None) -> None:
        if error is None:
            is_usual = transfer.transaction_id is None and self._settles(transfer)
            if not is_usual:
                self._tell(transfer, composite(types.ACCEPTED))
                return
            if not transfer.is_settled and self.channel.is_open:
                self.peer.link.reply(frames.accepted(self.channel.number, transfer.delivery_id))
            self._count_answer()
        elif transfer.is_settled and not self.is_ended:  # There is no other way to tell.
            self.refuse(error)
        else:
            self.peer.refusals.note(error)
            self._tell(transfer, composite(types.REJECTED, self.channel.error(error)))

    def _tell(self, transfer: Transfer, state: object) -> None:
        if not transfer.is_settled:
            if transfer.transaction_id is not None and state is not None:
                state = composite(types.TRANSACTIONAL_STATE, transfer.transaction_id, state)
            first, settles = UInt(transfer.delivery_id), self._settles(transfer) or state is None
            self.channel.write(composite(types.DISPOSITION, True, first, None, settles, state))
        self._count_answer()

    def _settles(self, transfer: Transfer) -> bool:
        mode = transfer.receiver_mode
        return (self._receiver_mode if mode == ABSENT else mode) != SETTLES_SECOND

    def _count_answer(self) -> None:
        self._unanswered -= 1
        if 2 * (self._credit + self._unanswered) <= self._full_credit and not self.is_ended:
            self._credit = self._full_credit - self._unanswered
            self._tell_state()

    def _tell_state(self) -> None:
        self.channel.flow(UInt(self.handle), UInt(self._delivery_count & MASK), UInt(self._credit))


class Producer(Incoming):
    """With no address in its target it is the anonymous relay, and each message names its own."""

    _sends: SendReader

    def __init__(self, channel: Channel, attach: Attach, transactions: Transactions) -> None:
        super().__init__(channel, attach, transactions)
        peer = self.peer
        self._id = f"{peer.client.connection_id}:{channel.number}:{peer.next_number()}"

    def open(self, attach: Attach) -> None:
        peer, target = self.peer, attach.terminus
        if target.code not in (types.TARGET, ABSENT):
            raise Unsupported("The link's target is of an unknown type. Give amqp:target:list.")
        address = self._address_of(target)
        if address is not None and address.is_temporary:
            peer.client.sender.route(address)  # which says so if it is gone
        peer.client.add_producer(self._id, address)
        self._sends = SendReader(self._id, address, peer.broker.limits, peer.broker.format.cache)
        self._start(
            composite(
                types.TARGET,
                str(address) if target.is_dynamic else str(target.address) or None,
                UInt(min(target.durability, 2)),
                None if target.expiry_policy is None else Symbol(target.expiry_policy),
                None,
                target.is_dynamic,
                lifetime_of(target),
                None if address is None else symbols([CAPABILITIES[address.kind]]),
            )
        )

    def end(self, *, is_detached: bool = True) -> None:
        self.peer.client.remove_producer(self._id)
        super().end()

    def _take(self, transfer: Transfer, data: bytes, at: int, end: int) -> None:
        peer = self.peer
        transaction: Transaction | None = None
        try:
            if transfer.transaction_id is not None:
                transaction = self._transactions.get(transfer.transaction_id)
            if transfer.message_format:
                raise Unsupported(
                    f"The message format {transfer.message_format:#x} is not supported. Send each "
                    "message by itself, in format 0."
                )
            message = self._sends.read(data, at, end, peer.broker.clock.now_ms())
        except BrokerError as error:
            if transaction is not None:
                transaction.doom(error)
            self._conclude(transfer, error)
            return
        done = self._conclude_reply if message.address.is_temporary else self._conclude
        peer.client.send(message, partial(done, transfer), transaction)

    def _conclude_reply(self, transfer: Transfer, error: BrokerError | None) -> None:
        """A requester that has gone is no reason to end the link, which may serve others."""
        if transfer.is_settled and isinstance(error, InvalidDestination):
            self.peer.refusals.note(error)
            error = None
        self._conclude(transfer, error)


class Coordinator(Incoming):
    """Its messages declare and discharge transactions. Those that it leaves open roll back."""

    def open(self, attach: Attach) -> None:
        offered = ("local-transactions", "multi-txns-per-ssn", "multi-ssns-per-txn")
        self._start(composite(types.COORDINATOR, symbols([f"amqp:{each}" for each in offered])))

    def stop(self) -> None:
        self._transactions.roll_back_all_of(self)

    def end(self, *, is_detached: bool = True) -> None:
        self.stop()
        super().end()

    def _take(self, transfer: Transfer, data: bytes, at: int, end: int) -> None:
        transfer.transaction_id = None
        try:
            request = _request_in(data, at, end)
            if request.code == types.DISCHARGE:
                transaction_id = request.binary() or b""
                if request.boolean():
                    self._transactions.roll_back(transaction_id)
                    self._conclude(transfer, None)
                else:
                    self._transactions.commit(transaction_id, partial(self._conclude, transfer))
            elif request.field() is not None:
                raise Unsupported(
                    "Distributed transactions are not supported over AMQP. Declare one with no "
                    "global-id, or use XA over OpenWire."
                )
            elif transfer.is_settled:
                raise AmqpError(INVALID_FIELD, "Send a declare unsettled, to be told its ID.")
            else:
                self._tell(transfer, composite(types.DECLARED, self._transactions.declare(self)))
        except BrokerError as error:
            self._conclude(transfer, error)


def _request_in(data: bytes, at: int, end: int) -> Reader:
    sections = Sections(data, at, end, checks_body=True)
    if sections.body_code == types.VALUE:
        body = Reader(data, sections.body_at, sections.body_end)
        body.descriptor()
        request = body.composite()
        if request is not None and request.code in (types.DECLARE, types.DISCHARGE):
            return request
    raise undecodable("A message for the coordinator holds neither a declare nor a discharge.")
