"""What a program asks to send, and the OpenWire message that it becomes."""

import json as json_module
import math
import time
from collections.abc import Mapping
from typing import Any, TypeAlias, TypedDict, Unpack

from mantou.client.addresses import Addressed, to_address
from mantou.client.errors import InvalidMessage
from mantou.client.runtime import Duration, seconds
from mantou.core.address import Address
from mantou.core.content import Long
from mantou.core.errors import MalformedMessage
from mantou.protocols.openwire import commands
from mantou.protocols.openwire.ids import MessageId
from mantou.protocols.openwire.primitives import INT32, encode_map, encode_stream, encode_utf

Body: TypeAlias = str | bytes | bytearray | memoryview | Mapping[str, Any] | list[Any] | None

_DELAY = "AMQ_SCHEDULED_DELAY"
# A message that was delayed once has this, and a broker does not delay such a message again.
_JOB_ID = "scheduledJobId"
_DEFAULT_PRIORITY = 4


class SendOptions(TypedDict, total=False):
    """The keyword arguments of every call that sends. Times are seconds, or a timedelta."""

    json: Any
    properties: Mapping[str, Any] | None
    persistent: bool
    ttl: Duration | None
    priority: int
    delay: Duration | None
    correlation_id: str | None
    reply_to: Addressed | str | None
    type: str | None
    group: str | None


_OPTION_NAMES = frozenset(SendOptions.__annotations__)


class Draft:
    """A message for `send_many` with options of its own, which beat those of the batch."""

    __slots__ = ("body", "options")

    def __init__(self, body: Body = None, **options: Unpack[SendOptions]) -> None:
        self.body = body
        self.options = options

    def over(self, shared: SendOptions) -> SendOptions:
        options = shared | self.options
        if (common := shared.get("properties")) and (own := self.options.get("properties")):
            options["properties"] = {**common, **own}
        return options


def check_batch(bodies: object) -> None:
    if isinstance(bodies, str | bytes | Mapping):
        raise TypeError("send_many takes a list or an iterator of bodies. Use send for one.")


def compose(
    address: Address, message_id: MessageId, body: Body, options: SendOptions
) -> commands.Message:
    try:
        message = _with_body(body, options)
        message.producer_id = message_id.producer_id
        message.message_id = message_id
        message.destination = address
        message.timestamp = time.time_ns() // 1_000_000
        message.persistent = True
        if options:
            _apply(options, message)
    except MalformedMessage as error:
        raise InvalidMessage(str(error)) from None
    return message


def _with_body(body: Body, options: SendOptions) -> commands.Message:
    if "json" in options:
        if body is not None:
            raise TypeError("Give a body or json=, not both.")
        try:
            body = json_module.dumps(options["json"], ensure_ascii=False, allow_nan=False)
        except (TypeError, ValueError) as error:
            raise InvalidMessage(f"The value cannot be written as JSON: {error}.") from None
    if isinstance(body, str):
        data = encode_utf(body)
        return commands.TextMessage(content=INT32.pack(len(data)) + data)
    if isinstance(body, bytes | bytearray | memoryview):
        return commands.BytesMessage(content=bytes(body))
    if isinstance(body, Mapping):
        return commands.MapMessage(content=encode_map(body))
    if isinstance(body, list):
        return commands.StreamMessage(content=encode_stream(body))
    if body is None:
        return commands.Message()
    raise InvalidMessage(
        f"A body cannot be a {type(body).__name__}. Send str, bytes, a dict, a list or json=."
    )


def _apply(options: SendOptions, message: commands.Message) -> None:
    if unknown := options.keys() - _OPTION_NAMES:
        known = ", ".join(SendOptions.__annotations__)
        raise TypeError(f"{min(unknown)!r} is not an option of a send. These are: {known}.")
    message.persistent = bool(options.get("persistent", True))
    message.priority = options.get("priority", _DEFAULT_PRIORITY)
    if not isinstance(message.priority, int) or not 0 <= message.priority <= 9:
        raise ValueError(f"priority must be from 0 to 9, not {message.priority!r}.")
    if (ttl := options.get("ttl")) is not None and (ttl_s := seconds(ttl, "ttl")):
        message.expiration = message.timestamp + math.ceil(ttl_s * 1000)
    message.correlation_id = _text(options.get("correlation_id"), "correlation_id")
    message.type = _text(options.get("type"), "type")
    message.group_id = _text(options.get("group"), "group")
    if (reply_to := options.get("reply_to")) is not None:
        message.reply_to = to_address(reply_to)
    properties = options.get("properties") or {}
    if (delay := options.get("delay")) is not None and (delay_s := seconds(delay, "delay")):
        properties = {name: value for name, value in properties.items() if name != _JOB_ID}
        properties[_DELAY] = Long(math.ceil(delay_s * 1000))
    if properties:
        message.marshalled_properties = encode_map(properties)


def _text(value: object, name: str) -> str | None:
    if value is None or isinstance(value, str):
        return value
    raise TypeError(f"{name} must be a str, not {value!r}.")
