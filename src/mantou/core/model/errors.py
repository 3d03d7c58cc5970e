"""What the broker can refuse. Each protocol maps these to the errors that its clients know."""

from collections.abc import Callable


class BrokerError(Exception):
    """A request was refused. The text names the thing, the cause and the fix."""


class ClientIdInUse(BrokerError):
    """Another connection holds this client ID."""


class InvalidDestination(BrokerError):
    """The destination or subscription does not exist, or cannot be used that way."""


class InvalidSelector(BrokerError):
    """A selector does not parse."""


class IllegalState(BrokerError):
    """The request is well formed, but not at this point."""


class Unsupported(BrokerError):
    """The request needs a feature that Mantou does not have."""


class AccessDenied(BrokerError):
    """The login failed, or the user lacks a right."""


class LimitExceeded(BrokerError):
    """A stated limit was reached."""


class PeerSilent(LimitExceeded):
    """It sent nothing for longer than was agreed."""


class MalformedMessage(BrokerError):
    """A message's header, properties or body cannot be used."""


class RolledBack(BrokerError):
    """A commit failed, and the transaction was undone."""


class UnknownTransaction(BrokerError):
    """No such transaction is open or prepared."""


class StoreError(BrokerError):
    """The store could not do what was asked. After a commit: nothing of the batch was stored."""


class StoreFull(StoreError):
    """It may succeed once consumers or an operator have made room."""


class StoreLost(StoreError):
    """This broker may no longer use the store, and a commit in progress has an unknown outcome."""


class StoreDamaged(StoreLost):
    """Its files are not as they were written, and another write could make that worse."""


class ProtocolError(Exception):
    """The peer sent bytes that cannot be parsed, so its connection cannot go on."""


Done = Callable[[BrokerError | None], None]
"""Called exactly once, with the reason for a refusal or with None."""
