"""Sort the properties that a sender gives into properties and headers.

Java's client takes names such as JMSXGroupID for headers, so people write them as properties, where
they would do nothing. And what the broker noted about one message's deliveries is false of a new
message that was given its properties.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

from mantou.core.model.address import Address, Kind
from mantou.core.model.content import MAX_LONG, Value
from mantou.core.model.errors import MalformedMessage

_COUNTS = ("JMSXDeliveryCount", "JMSRedelivered")
_BROKERS_NOTES = frozenset(
    {
        *("redeliveryDelay", "mantouPluginRetries", "mantouRepeatsLeft", "mantouJob"),
        *("mantouClientId", "mantouSubscriptionName", "mantouSubscriptions"),
        "mantouSubscriptionNamespace",
    }
)
_MODES = {
    **dict.fromkeys(("persistent", "2", "true"), True),
    **dict.fromkeys(("non_persistent", "1", "false"), False),
}


def split(properties: Mapping[str, Value], **given: Any) -> tuple[dict[str, Value], dict[str, Any]]:
    """Return the true properties, and the headers under the names of `Content`'s fields.

    `given` are the headers that the sender has set in their own way, or None where it has not.
    They are among those returned. Raises MalformedMessage.
    """
    headers = {field: value for field, value in given.items() if value is not None}
    if _SPECIAL.isdisjoint(properties):
        return dict(properties), headers
    for name, value in properties.items():
        if value is None or value == "":
            continue
        if name in _COUNTS:
            raise MalformedMessage(
                f"{name} cannot be sent, since the broker counts deliveries. Leave it out."
            )
        if name in _HEADERS:
            field, option, read = _HEADERS[name]
            try:
                header = read(value)
            except ValueError as wanted:
                raise MalformedMessage(f"{name} must be {wanted}, not {value!r:.100}.") from None
            if headers.setdefault(field, header) != header:
                raise MalformedMessage(
                    f"The property {name} is {value!r:.100}, and the {option} that is also given "
                    "says otherwise. Give one of them."
                )
    return {name: value for name, value in properties.items() if name not in _SPECIAL}, headers


def _text(value: Value) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise ValueError("text")
    return str(value)


def _whole(low: int, high: int) -> Callable[[Value], int]:
    def read(value: Value) -> int:
        text = str(value).strip()
        if not (re.fullmatch(r"[-+]?[0-9]{1,19}", text) and low <= int(text) <= high):
            raise ValueError(f"a whole number from {low:,} to {high:,}")
        return int(text)

    return read


def _is_persistent(value: Value) -> bool:
    if (persistent := _MODES.get(str(value).strip().lower())) is None:
        raise ValueError("PERSISTENT or NON_PERSISTENT")
    return persistent


def _address(value: Value) -> Address:
    """A bare name is a queue's, as in Java. STOMP's spelling is understood too."""
    text = re.sub(r"^/(queue|topic)/", r"\1://", _text(value).strip())
    address = Address.parse(text, Kind.QUEUE)
    if not address.name.strip():
        raise ValueError("a destination, such as queue://replies")
    return address


_HEADERS: dict[str, tuple[str, str, Callable[[Value], object]]] = {
    "JMSXGroupID": ("group_id", "group", _text),
    "JMSXGroupSeq": ("group_sequence", "group sequence", _whole(-(2**31), 2**31 - 1)),
    "JMSCorrelationID": ("correlation_id", "correlation ID", _text),
    "JMSType": ("type", "type", _text),
    "JMSReplyTo": ("reply_to", "reply-to", _address),
    "JMSPriority": ("priority", "priority", _whole(0, 9)),
    "JMSDeliveryMode": ("persistent", "persistence", _is_persistent),
    "JMSExpiration": ("expiration_ms", "time to live", _whole(0, MAX_LONG)),
    "JMSTimestamp": ("timestamp_ms", "timestamp", _whole(0, MAX_LONG)),
}
_SPECIAL = _BROKERS_NOTES.union(_HEADERS, _COUNTS)
