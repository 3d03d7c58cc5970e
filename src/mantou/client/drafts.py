"""What a program asks to send, and the OpenWire message that it becomes."""

import json as json_module
import math
import time
from collections.abc import Mapping
from typing import Any, TypeAlias, TypedDict, Unpack

from mantou.client.addresses import Addressed, to_address
from mantou.client.errors import InvalidMessage
from mantou.client.runtime import Duration, seconds
from mantou.core.model import cron, header_properties
from mantou.core.model.address import Address
from mantou.core.model.content import Long
from mantou.core.model.errors import MalformedMessage
from mantou.wire.openwire import commands
from mantou.wire.openwire.ids import MessageId
from mantou.wire.openwire.primitives import INT32, encode_map, encode_stream, encode_utf

Body: TypeAlias = str | bytes | bytearray | memoryview | Mapping[str, Any] | list[Any] | None

_DELAY = "AMQ_SCHEDULED_DELAY"
_PERIOD = "AMQ_SCHEDULED_PERIOD"
_REPEAT = "AMQ_SCHEDULED_REPEAT"
# A message that was delayed once has this, and ActiveMQ does not delay such a message again.
_JOB_ID = "scheduledJobId"
_SCHEDULE = (_JOB_ID, _DELAY, _PERIOD, _REPEAT, cron.CRON)
_DEFAULT_PRIORITY = 4
_MAX_REPEAT = 2**31 - 1


class SendOptions(TypedDict, total=False):
    """The keyword arguments of every call that sends. Times are seconds, or a timedelta."""

    json: Any
    properties: Mapping[str, Any] | None
    persistent: bool
    ttl: Duration | None
    priority: int
    delay: Duration | None
    repeat: int | None
    period: Duration | None
    cron: str | None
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
    priority = options.get("priority")
    if "priority" in options and not (isinstance(priority, int) and 0 <= priority <= 9):
        raise ValueError(f"priority must be from 0 to 9, not {priority!r}.")
    ttl_ms, reply_to = _ms(options.get("ttl"), "ttl"), options.get("reply_to")
    properties, headers = header_properties.split(
        options.get("properties") or {},
        persistent=bool(options["persistent"]) if "persistent" in options else None,
        priority=priority,
        expiration_ms=message.timestamp + ttl_ms if ttl_ms else None,
        correlation_id=_text(options.get("correlation_id"), "correlation_id"),
        type=_text(options.get("type"), "type"),
        group_id=_text(options.get("group"), "group"),
        reply_to=None if reply_to is None else to_address(reply_to),
    )
    message.persistent = headers.get("persistent", True)
    message.priority = headers.get("priority", _DEFAULT_PRIORITY)
    message.timestamp = headers.get("timestamp_ms", message.timestamp)
    message.expiration = headers.get("expiration_ms", 0)
    message.correlation_id = headers.get("correlation_id")
    message.type = headers.get("type")
    message.group_id = headers.get("group_id")
    message.group_sequence = headers.get("group_sequence", 0)
    message.reply_to = headers.get("reply_to")
    if schedule := _schedule(options):
        properties = _scheduled(properties, schedule)
    if properties:
        message.marshalled_properties = encode_map(properties)


def _schedule(options: SendOptions) -> dict[str, Any]:
    """The properties that ask a broker for it."""
    schedule: dict[str, Any] = {}
    delay_ms, period_ms = _ms(options.get("delay"), "delay"), _ms(options.get("period"), "period")
    repeat = options.get("repeat")
    if repeat is not None:
        if isinstance(repeat, bool) or not isinstance(repeat, int):
            raise TypeError(f"repeat must be an int, not {repeat!r}.")
        if not 0 <= repeat <= _MAX_REPEAT:
            raise ValueError(
                f"repeat must be from 0 to {_MAX_REPEAT:,}, not {repeat}. For no end, use cron."
            )
        if repeat and not period_ms:
            raise ValueError("repeat needs a period above 0: the time between two deliveries.")
    if period_ms:
        if repeat is None:
            raise ValueError(
                "period needs repeat: the number of deliveries after the first. For no end, use "
                "cron."
            )
        schedule |= {_PERIOD: Long(period_ms), _REPEAT: repeat}
        if delay_ms == 0:  # A broker takes that for no delay given, and waits one period.
            delay_ms = 1
    if delay_ms:
        schedule[_DELAY] = Long(delay_ms)
    if (expression := _text(options.get("cron"), "cron")) is not None:
        schedule[cron.CRON] = expression = " ".join(expression.split())
        try:
            cron.next_ms(expression, time.time_ns() // 1_000_000)
        except MalformedMessage as error:
            raise InvalidMessage(str(error).replace(cron.CRON, "cron", 1)) from None
    return schedule


def _scheduled(properties: dict[str, Any], schedule: dict[str, Any]) -> dict[str, Any]:
    if _JOB_ID in properties:  # They are a received message's, whose schedule is over.
        properties = {name: value for name, value in properties.items() if name not in _SCHEDULE}
    for name, value in schedule.items():
        if str(properties.get(name, value)) != str(value):
            raise ValueError(
                f"The property {name} is {properties[name]!r:.100}, and the option "
                f"{name.rpartition('_')[2].lower()} says otherwise. Give one of them."
            )
    return properties | schedule


def _ms(duration: Duration | None, name: str) -> int | None:
    return None if duration is None else math.ceil(seconds(duration, name) * 1000)


def _text(value: object, name: str) -> str | None:
    if value is None or isinstance(value, str):
        return value
    raise TypeError(f"{name} must be a str, not {value!r}.")
