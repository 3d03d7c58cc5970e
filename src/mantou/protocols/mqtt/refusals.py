"""The reason code for each of the core's refusals."""

from typing import Final

from mantou.core.model import errors
from mantou.wire.mqtt import reasons
from mantou.wire.mqtt.reasons import MqttError

_REASONS: Final[dict[type[Exception], int]] = {
    errors.AccessDenied: reasons.NOT_AUTHORIZED,
    errors.InvalidDestination: reasons.TOPIC_NAME_INVALID,
    errors.LimitExceeded: reasons.QUOTA_EXCEEDED,
    errors.StoreFull: reasons.QUOTA_EXCEEDED,
}
_IN_CONNACK: Final = _REASONS | {
    errors.ClientIdInUse: reasons.CLIENT_IDENTIFIER_NOT_VALID,
    errors.BrokerError: reasons.SERVER_UNAVAILABLE,
}
_IN_SUBACK: Final = _REASONS | {errors.InvalidDestination: reasons.TOPIC_FILTER_INVALID}
_IN_DISCONNECT: Final = _REASONS | {
    errors.ClientIdInUse: reasons.SESSION_TAKEN_OVER,
    errors.PeerSilent: reasons.KEEP_ALIVE_TIMEOUT,
    errors.ProtocolError: reasons.PROTOCOL_ERROR,
}


def in_connack(error: Exception) -> int:
    return _find(error, _IN_CONNACK)


def in_puback(error: Exception) -> int:
    return _find(error, _REASONS)


def in_suback(error: Exception) -> int:
    return _find(error, _IN_SUBACK)


def in_disconnect(error: Exception) -> int:
    return _find(error, _IN_DISCONNECT)


def _find(error: Exception, table: dict[type[Exception], int]) -> int:
    if isinstance(error, MqttError):
        return error.reason
    found = (table[kind] for kind in type(error).__mro__ if kind in table)
    return next(found, reasons.UNSPECIFIED_ERROR)
