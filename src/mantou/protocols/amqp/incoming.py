"""A link on which the client sends: its credit, the frames of a message, and the answer.

A message takes one credit until it is answered. So a full destination holds up its own link first,
and the connection only once many bytes wait.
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
    MESSAGE_SIZE_EXCEEDED,
    TRANSFER_LIMIT_EXCEEDED,
    AmqpError,
    undecodable,
)
from mantou.wire.amqp.frames import MASK
from mantou.wire.amqp.performatives import SETTLES_SECOND, Attach, Flow, Transfer
from mantou.wire.amqp.reader import ABSENT
from mantou.wire.amqp.sends import SendReader
from mantou.wire.amqp.types import Symbol, UInt
from mantou.wire.amqp.writer import composite, symbols


class Incoming(Endpoint):
    def __init__(self, channel: Channel, attach: Attach, transactions: Transactions) -> None:
        super().__init__(channel, attach)
        self._transactions = transactions
        self._receiver_mode = attach.receiver_mode
        self._delivery_count = attach.initial_delivery_count
        self._full_credit = self.container.context.amqp_producer_credit
        self._credit = 0
        self._unanswered = 0
        self._takes_rejections = True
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
            if first.transaction_id is not None:
                self._transactions.unfinished[self] = first.transaction_id
            self._partial += memoryview(data)[at:end]
            self.container.partial_bytes += end - at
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
        if self._first is not None:
            cause = "The link of one of its messages ended before that had."
            self._transactions.spoil(self._first.transaction_id, cause)
        self._drop_partial()

    def _take(self, transfer: Transfer, data: bytes, at: int, end: int) -> None:
        """Act on a whole message, and answer it."""
        raise NotImplementedError

    def _start(self, terminus: object) -> None:
        self._answer(terminus)
        if not self.is_ended:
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
        container = self.container
        limit = container.context.amqp_message_bytes
        if len(self._partial) + more_bytes > limit:
            raise AmqpError(
                MESSAGE_SIZE_EXCEEDED,
                f"A message has more than {limit:,} bytes. Send smaller ones, or raise "
                "max_frame_bytes or the connector's wireFormat.maxFrameSize.",
            )
        if has_more:
            limit = max(limit, container.broker.limits.max_memory_bytes // 2)
            if container.partial_bytes + more_bytes > limit:
                raise LimitExceeded(
                    f"The unfinished messages of this connection have more than {limit:,} bytes. "
                    "Send fewer at once, or raise max_memory_bytes."
                )

    def _drop_partial(self) -> None:
        self.container.partial_bytes -= len(self._partial)
        self._transactions.unfinished.pop(self, None)
        self._first, self._partial = None, bytearray()

    def _conclude(self, transfer: Transfer, error: BrokerError | None) -> None:
        if error is None:
            is_usual = transfer.transaction_id is None and self._settles(transfer)
            if not is_usual:
                self._tell(transfer, composite(types.ACCEPTED))
                return
            if not transfer.is_settled and self.channel.is_open:
                self.container.link.reply(
                    frames.accepted(self.channel.number, transfer.delivery_id)
                )
            self._count_answer()
        elif (transfer.is_settled or not self._takes_rejections) and not self.is_ended:
            self.refuse(error)  # There is no other way to tell.
        else:
            if transfer.is_settled and transfer.transaction_id is None:
                self.container.untold = self.container.untold or error
            self.container.refusals.note(error)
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
        container = self.container
        self._id = f"{container.client.connection_id}:{channel.number}:{container.next_number()}"

    def open(self, attach: Attach) -> None:
        container, target = self.container, attach.terminus
        if target.code not in (types.TARGET, ABSENT):
            raise Unsupported("The link's target is of an unknown type. Give amqp:target:list.")
        address = self._address_of(target)
        if address is not None and address.is_temporary:
            container.client.sender.route(address)  # which says so if it is gone
        container.client.add_producer(self._id, address)
        self._sends = SendReader(
            self._id, address, container.broker.limits, container.broker.format.cache
        )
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
        self.container.client.remove_producer(self._id)
        super().end()

    def _take(self, transfer: Transfer, data: bytes, at: int, end: int) -> None:
        container = self.container
        transaction: Transaction | None = None
        try:
            if transfer.transaction_id is not None:
                transaction = self._transactions.get(transfer.transaction_id)
            if transfer.message_format:
                raise Unsupported(
                    f"The message format {transfer.message_format:#x} is not supported. Send each "
                    "message by itself, in format 0."
                )
            message = self._sends.read(data, at, end, container.broker.clock.now_ms())
        except BrokerError as error:
            if transaction is not None:
                transaction.doom(error)
            self._conclude(transfer, error)
            return
        done = self._conclude_reply if message.address.is_temporary else self._conclude
        container.client.send(message, partial(done, transfer), transaction)

    def _conclude_reply(self, transfer: Transfer, error: BrokerError | None) -> None:
        """A requester that has gone is no reason to end the link, which may serve others."""
        if transfer.is_settled and isinstance(error, InvalidDestination):
            self.container.refusals.note(error)
            error = None
        self._conclude(transfer, error)
