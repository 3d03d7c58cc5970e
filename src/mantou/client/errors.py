"""Everything that the client raises, apart from TypeError and ValueError for a wrong argument."""

from mantou.core.model import errors as broker_errors
from mantou.wire.openwire.exceptions import from_throwable
from mantou.wire.openwire.fields import Throwable


class MantouError(Exception):
    """The root of the tree."""

    #: From `send_many`: how many messages, counted from the first, the broker had confirmed.
    confirmed: int = 0


class InvalidUrl(MantouError, ValueError):
    """A broker's URL does not parse, or has an option that the client lacks."""


class InvalidMessage(MantouError, ValueError):
    """A message cannot be encoded, or a body cannot be read in the way that was asked."""


class ConnectionFailed(MantouError, ConnectionError):
    """There is no connection to the broker, and the client has stopped trying."""


class BrokerUnreachable(ConnectionFailed):
    """No connection could be made."""


class ConnectionLost(ConnectionFailed):
    """The connection broke. A send that was under way may or may not have arrived."""


class Closed(MantouError):
    """The program has closed this connection or subscription."""


class Timeout(MantouError, TimeoutError):
    """No answer came in time. What was asked may still take effect."""


class Refused(MantouError):
    """The request was turned down, and has had no effect."""


class AccessDenied(Refused):
    """The login failed, or the user lacks a right."""


class ClientIdInUse(Refused):
    """Another connection holds this client ID."""


class InvalidDestination(Refused):
    """The destination or durable subscription does not exist, or cannot be used that way."""


class InvalidSelector(Refused):
    """A selector does not parse."""


class LimitExceeded(Refused):
    """The message is too large, or the destination or the broker is full."""


class IllegalState(Refused):
    """The request is well formed, but not at this point."""


class TransactionFailed(MantouError):
    """A transaction did not end in a confirmed commit."""


class TransactionRolledBack(TransactionFailed):
    """Nothing of the transaction took effect. It is safe to run it again."""


class TransactionInDoubt(TransactionFailed):
    """The commit was sent and not answered. All of the transaction took effect, or none."""


_REFUSALS: dict[type[broker_errors.BrokerError], type[MantouError]] = {
    broker_errors.AccessDenied: AccessDenied,
    broker_errors.ClientIdInUse: ClientIdInUse,
    broker_errors.IllegalState: IllegalState,
    broker_errors.InvalidDestination: InvalidDestination,
    broker_errors.InvalidSelector: InvalidSelector,
    broker_errors.LimitExceeded: LimitExceeded,
    broker_errors.MalformedMessage: InvalidMessage,
    broker_errors.RolledBack: TransactionRolledBack,
}


def refusal(throwable: Throwable | None) -> MantouError:
    error = from_throwable(throwable)
    return _REFUSALS.get(type(error), Refused)(str(error))


def fresh(error: MantouError) -> MantouError:
    """A copy to raise, so that callers who fail for one reason do not share a traceback."""
    return type(error)(*error.args)
