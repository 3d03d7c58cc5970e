"""The core's refusals as AMQP's errors."""

from typing import Final

from mantou.core.model import errors
from mantou.wire.amqp import conditions, types
from mantou.wire.amqp.conditions import AmqpError
from mantou.wire.amqp.types import Encoded, Map, Symbol
from mantou.wire.amqp.writer import composite

_CONDITIONS: Final[dict[type, str]] = {
    errors.AccessDenied: conditions.UNAUTHORIZED_ACCESS,
    errors.InvalidDestination: conditions.NOT_FOUND,
    errors.InvalidSelector: conditions.INVALID_FIELD,
    errors.MalformedMessage: conditions.INVALID_FIELD,
    errors.ClientIdInUse: conditions.CONNECTION_FORCED,
    errors.IllegalState: conditions.ILLEGAL_STATE,
    errors.Unsupported: conditions.NOT_IMPLEMENTED,
    errors.LimitExceeded: conditions.RESOURCE_LIMIT_EXCEEDED,
    errors.StoreFull: conditions.RESOURCE_LIMIT_EXCEEDED,
    errors.RolledBack: conditions.ROLLBACK,
    errors.UnknownTransaction: conditions.UNKNOWN_TRANSACTION,
    errors.ProtocolError: conditions.FRAMING_ERROR,
}
_MAX_DESCRIPTION_BYTES: Final = 2_000
_REST_OF_FRAME_BYTES: Final = 200


def as_error(error: Exception, max_frame_bytes: int, info: Map | None = None) -> Encoded:
    known = (_CONDITIONS[kind] for kind in type(error).__mro__ if kind in _CONDITIONS)
    own = error.condition if isinstance(error, AmqpError) else conditions.INTERNAL_ERROR
    room = min(_MAX_DESCRIPTION_BYTES, max_frame_bytes - _REST_OF_FRAME_BYTES)
    description = str(error).encode(errors="replace")[:room].decode(errors="ignore")
    return composite(types.ERROR, Symbol(next(known, own)), description, info)


def about_subscription(error: errors.BrokerError) -> errors.BrokerError:
    """Such a subscription is in use, or defined otherwise."""
    is_locked = isinstance(error, errors.IllegalState)
    return AmqpError(conditions.RESOURCE_LOCKED, str(error)) if is_locked else error
