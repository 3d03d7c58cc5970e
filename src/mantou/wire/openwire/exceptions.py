"""The core's refusals as the Java exceptions that JMS programs catch, and back."""

from mantou.core.model import errors
from mantou.core.model.errors import BrokerError
from mantou.wire.openwire.fields import Throwable

_JAVAX, _JAKARTA = "javax.jms.", "jakarta.jms."
_XA_EXCEPTION = "javax.transaction.xa.XAException"
_MAX_MESSAGE_LENGTH = 4_000

_JAVA_CLASSES: dict[type[BrokerError], str] = {
    errors.ClientIdInUse: _JAVAX + "InvalidClientIDException",
    errors.InvalidDestination: _JAVAX + "InvalidDestinationException",
    errors.InvalidSelector: _JAVAX + "InvalidSelectorException",
    errors.IllegalState: _JAVAX + "IllegalStateException",
    # The client makes a JMSSecurityException of this, and after a login also stops reconnecting.
    errors.AccessDenied: "java.lang.SecurityException",
    errors.LimitExceeded: _JAVAX + "ResourceAllocationException",
    errors.MalformedMessage: _JAVAX + "MessageFormatException",
    errors.RolledBack: _JAVAX + "TransactionRolledBackException",
}
_ERRORS = {name: cls for cls, name in _JAVA_CLASSES.items()} | {
    _JAVAX + "JMSSecurityException": errors.AccessDenied,
    "java.lang.IllegalStateException": errors.IllegalState,
    "org.apache.activemq.DestinationDoesNotExistException": errors.InvalidDestination,
}

XA_RBROLLBACK = 100
XAER_RMERR = -3
XAER_NOTA = -4
XAER_PROTO = -6
XAER_RMFAIL = -7
_XA_CODES: dict[type[BrokerError], int] = {
    errors.RolledBack: XA_RBROLLBACK,
    errors.UnknownTransaction: XAER_NOTA,
    errors.IllegalState: XAER_PROTO,
    # The transaction manager tries again later, which is right while the outcome is open.
    errors.StoreError: XAER_RMFAIL,
}


def to_throwable(error: BrokerError, *, xa: bool = False, jakarta: bool = False) -> Throwable:
    """`xa`: the request was about an XA transaction. `jakarta`: see `Agreement.jakarta`."""
    text = str(error)[:_MAX_MESSAGE_LENGTH]
    ancestry = type(error).__mro__
    if xa:
        # An XAException's code does not travel, so the client reads it from the message's end.
        code = next((_XA_CODES[cls] for cls in ancestry if cls in _XA_CODES), XAER_RMERR)
        return Throwable(_XA_EXCEPTION, f"{text} xaErrorCode:{code}")
    known = (_JAVA_CLASSES[cls] for cls in ancestry if cls in _JAVA_CLASSES)
    name = next(known, _JAVAX + "JMSException")
    # Later 6.x clients rename javax.jms themselves, but the first ones do not.
    return Throwable(name.replace(_JAVAX, _JAKARTA) if jakarta else name, text)


def from_throwable(throwable: Throwable | None) -> BrokerError:
    """The class name only picks from a table. An unknown one gives a plain BrokerError."""
    if throwable is None:
        return BrokerError("The broker refused the request and gave no reason.")
    cls = _ERRORS.get(throwable.class_name.replace(_JAKARTA, _JAVAX), BrokerError)
    return cls(throwable.message or throwable.class_name)
