"""The link on which a client declares and discharges transactions."""

from functools import partial

from mantou.core.model.errors import BrokerError, RolledBack, Unsupported
from mantou.protocols.amqp.channel import Channel
from mantou.protocols.amqp.incoming import Incoming
from mantou.protocols.amqp.transactions import Transactions
from mantou.wire.amqp import types
from mantou.wire.amqp.conditions import INVALID_FIELD, PRECONDITION_FAILED, AmqpError, undecodable
from mantou.wire.amqp.performatives import Attach, Terminus, Transfer
from mantou.wire.amqp.reader import Reader
from mantou.wire.amqp.sections import Sections
from mantou.wire.amqp.writer import composite, symbols


class Coordinator(Incoming):
    """Those that it leaves open roll back."""

    def __init__(self, channel: Channel, attach: Attach, transactions: Transactions) -> None:
        super().__init__(channel, attach, transactions)
        self._declared: dict[bytes, None] = {}
        outcomes = Terminus(attach.own_terminus).outcomes
        self._takes_rejections = not outcomes or "amqp:rejected:list" in outcomes

    def open(self, attach: Attach) -> None:
        offered = ("local-transactions", "multi-txns-per-ssn", "multi-ssns-per-txn")
        self._start(composite(types.COORDINATOR, symbols([f"amqp:{each}" for each in offered])))

    def stop(self) -> None:
        for transaction_id in list(self._declared):
            self._transactions.roll_back(transaction_id)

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
                    self._transactions.commit(transaction_id, partial(self._on_commit, transfer))
            elif request.field() is not None:
                raise Unsupported(
                    "Distributed transactions are not supported over AMQP. Declare one with no "
                    "global-id, or use XA over OpenWire."
                )
            elif transfer.is_settled:
                raise AmqpError(INVALID_FIELD, "Send a declare unsettled, to be told its ID.")
            else:
                self._tell(
                    transfer, composite(types.DECLARED, self._transactions.declare(self._declared))
                )
        except BrokerError as error:
            self._conclude(transfer, error)

    def _on_commit(self, transfer: Transfer, error: BrokerError | None) -> None:
        if isinstance(error, RolledBack) and self.container.is_jms:
            # Qpid JMS takes the condition for a rollback as doubt, and any other as a rollback.
            error = AmqpError(PRECONDITION_FAILED, str(error))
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
