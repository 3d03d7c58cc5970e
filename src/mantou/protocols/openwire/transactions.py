"""Local and XA transactions, as OpenWire names and ends them."""

from functools import partial

from mantou.core.model.errors import BrokerError, Done, IllegalState
from mantou.core.sessions.client import Client
from mantou.core.sessions.transaction import Transaction
from mantou.core.sessions.xa import Branches, Xid
from mantou.protocols.openwire.responses import Responses
from mantou.wire.openwire.commands import (
    DataArrayResponse,
    IntegerResponse,
    TransactionInfo,
    TransactionType,
)
from mantou.wire.openwire.ids import LocalTransactionId, TransactionId, XATransactionId

_XA_OK, _XA_READ_ONLY = 0, 3


def find(branches: Branches, client: Client, transaction_id: TransactionId) -> Transaction:
    """Only this client's local transactions can be found, whichever connection an ID names."""
    if isinstance(transaction_id, LocalTransactionId):
        return client.transaction(transaction_id)
    return branches.active(client, _xid(transaction_id))


def handle(
    branches: Branches, client: Client, responses: Responses, info: TransactionInfo, done: Done
) -> None:
    if info.type == TransactionType.RECOVER:
        prepared = tuple(XATransactionId(*xid) for xid in branches.recover(client))
        responses.send(DataArrayResponse(correlation_id=info.command_id, data=prepared))
    elif isinstance(info.transaction_id, LocalTransactionId):
        _handle_local(client, info.transaction_id, info.type, done)
    elif info.transaction_id is not None:
        xid = _xid(info.transaction_id)
        if info.type == TransactionType.BEGIN:
            branches.begin(client, xid)
            done(None)
        else:
            # Sends that wait for room belong to the branch, so its end waits for them.
            decide = partial(_decide, branches, client, responses, xid, info, done)
            client.sender.after_sends_of(branches.get(xid), decide, done)
    else:
        raise IllegalState("The command does not say which transaction it is about.")


def _handle_local(client: Client, key: LocalTransactionId, step: int, done: Done) -> None:
    # After a reconnect, a client may begin twice, or roll back what ended with its old socket.
    match step:
        case TransactionType.BEGIN:
            if key not in client.transactions:
                client.begin(key)
            done(None)
        case TransactionType.ROLLBACK:
            if key in client.transactions:
                client.rollback(key)
            done(None)
        case TransactionType.COMMIT_ONE_PHASE:
            client.commit(key, done)
        case _:
            raise IllegalState("A local transaction can only begin, commit and roll back.")


def _decide(
    branches: Branches,
    client: Client,
    responses: Responses,
    xid: Xid,
    info: TransactionInfo,
    done: Done,
) -> None:
    def voted(error: BrokerError | None, vote: int = _XA_OK) -> None:
        if error is None:
            responses.send(IntegerResponse(correlation_id=info.command_id, result=vote))
        else:
            done(error)

    try:
        match info.type:
            case TransactionType.END | TransactionType.FORGET:
                done(None)  # There is never a heuristic outcome to forget.
            case TransactionType.PREPARE:
                if not branches.prepare(client, xid, voted):
                    voted(None, _XA_READ_ONLY)
            case TransactionType.COMMIT_ONE_PHASE:
                branches.commit(client, xid, done, one_phase=True)
            case TransactionType.COMMIT_TWO_PHASE:
                branches.commit(client, xid, done, one_phase=False)
            case TransactionType.ROLLBACK:
                branches.rollback(client, xid, done)
            case _:
                raise IllegalState(f"OpenWire has no transaction step {info.type}.")
    except BrokerError as error:
        done(error)


def _xid(wire: XATransactionId) -> Xid:
    return Xid(wire.format_id, wire.global_transaction_id, wire.branch_qualifier)
