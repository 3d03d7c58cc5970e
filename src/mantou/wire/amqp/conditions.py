"""AMQP's error conditions, and an error that names its own."""

from typing import Final

from mantou.core.model.errors import BrokerError

INTERNAL_ERROR: Final = "amqp:internal-error"
NOT_FOUND: Final = "amqp:not-found"
UNAUTHORIZED_ACCESS: Final = "amqp:unauthorized-access"
DECODE_ERROR: Final = "amqp:decode-error"
RESOURCE_LIMIT_EXCEEDED: Final = "amqp:resource-limit-exceeded"
INVALID_FIELD: Final = "amqp:invalid-field"
NOT_IMPLEMENTED: Final = "amqp:not-implemented"
RESOURCE_LOCKED: Final = "amqp:resource-locked"
FRAME_SIZE_TOO_SMALL: Final = "amqp:frame-size-too-small"
PRECONDITION_FAILED: Final = "amqp:precondition-failed"
ILLEGAL_STATE: Final = "amqp:illegal-state"
CONNECTION_FORCED: Final = "amqp:connection:forced"
FRAMING_ERROR: Final = "amqp:connection:framing-error"
HANDLE_IN_USE: Final = "amqp:session:handle-in-use"
UNATTACHED_HANDLE: Final = "amqp:session:unattached-handle"
TRANSFER_LIMIT_EXCEEDED: Final = "amqp:link:transfer-limit-exceeded"
MESSAGE_SIZE_EXCEEDED: Final = "amqp:link:message-size-exceeded"
UNKNOWN_TRANSACTION: Final = "amqp:transaction:unknown-id"
ROLLBACK: Final = "amqp:transaction:rollback"


class AmqpError(BrokerError):
    def __init__(self, condition: str, text: str) -> None:
        super().__init__(text)
        self.condition = condition


def undecodable(cause: str) -> AmqpError:
    return AmqpError(DECODE_ERROR, f"{cause} Check the client's AMQP 1.0 encoder.")
