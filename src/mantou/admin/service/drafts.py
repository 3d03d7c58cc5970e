"""A message that someone wants to send, checked and turned into the core's `Content`."""

import base64
import math
from dataclasses import dataclass, field
from typing import Any, Literal

from mantou.admin.errors import InvalidRequest
from mantou.config import units
from mantou.core.model import cron, header_properties
from mantou.core.model.address import Address, Kind
from mantou.core.model.content import Body, BodyKind, Content, Long, Value
from mantou.core.model.settings import Limits
from mantou.core.publishing import job_headers

_INT_MAX = 2**31 - 1
_LONG_MAX = 2**63 - 1
_SPAN_MAX_MS = 2**53


@dataclass(slots=True, kw_only=True)
class NewMessage:
    """A message to send. `body` is a string (Base64 for bytes), or an object for a map.

    A time is a number of milliseconds, or a string such as `5m`. By default it is persistent, with
    priority 4. A property such as `JMSXGroupID` sets its header.
    """

    body: Any = ""
    body_kind: Literal["text", "bytes", "map"] = "text"
    properties: dict[str, Any] = field(default_factory=dict)
    persistent: bool | None = None
    priority: int | None = None
    time_to_live_ms: int | str = 0
    correlation_id: str | None = None
    type: str | None = None
    reply_to: str | None = None
    group_id: str | None = None
    group_sequence: int = 0
    delay_ms: int | str = 0
    period_ms: int | str = 0
    repeat: int = 0
    cron: str | None = None

    def content(self, destination: Address, now_ms: int, limits: Limits) -> Content:
        _check_range("priority", self.priority or 0, 0, 9)
        _check_range("group_sequence", self.group_sequence, -1, _INT_MAX)
        _check_range("repeat", self.repeat, 0, _INT_MAX)
        time_to_live_ms = span_ms("time_to_live_ms", self.time_to_live_ms)
        if len(self.properties) > limits.max_headers:
            raise InvalidRequest(f"A message can have {limits.max_headers:,} properties at most.")
        properties, headers = header_properties.split(
            _primitives(self.properties, "Property"),
            persistent=self.persistent,
            priority=self.priority,
            expiration_ms=now_ms + time_to_live_ms if time_to_live_ms else None,
            correlation_id=self.correlation_id,
            type=self.type,
            reply_to=Address.parse(self.reply_to, Kind.QUEUE) if self.reply_to else None,
            group_id=self.group_id,
            group_sequence=self.group_sequence or None,
        )
        properties |= self._schedule()
        if self.repeat and not job_headers.period_ms(properties):
            raise InvalidRequest("repeat needs a period, which is the time between the messages.")
        return Content(
            destination=destination,
            body=self._body(),
            properties=properties,
            **{"persistent": True, "priority": 4, "timestamp_ms": now_ms, **headers},
        )

    def warning(self) -> str | None:
        """What its sender should know, once it has been accepted."""
        expression = self.cron or self.properties.get(cron.CRON)
        return cron.warning(str(expression)) if expression else None

    def due_ms(self, now_ms: int) -> int | None:
        """When an accepted one is first sent, if it is scheduled."""
        return job_headers.first_due_ms(self.properties | self._schedule(), now_ms)

    def _body(self) -> Body:
        if self.body_kind == "map":
            if not isinstance(self.body, dict):
                raise InvalidRequest("The body of a map message must be a JSON object.")
            return Body(BodyKind.MAP, _primitives(self.body, "Map entry"))
        if not isinstance(self.body, str):
            raise InvalidRequest(
                f"The body of a {self.body_kind} message must be a string. "
                "Put JSON in a string, or set body_kind to map."
            )
        if self.body_kind == "text":
            return Body(BodyKind.TEXT, self.body)
        try:
            return Body(BodyKind.BYTES, base64.b64decode("".join(self.body.split()), validate=True))
        except ValueError:
            raise InvalidRequest("The body of a bytes message must be in Base64.") from None

    def _schedule(self) -> dict[str, Value]:
        schedule: dict[str, Value] = {
            "AMQ_SCHEDULED_DELAY": Long(span_ms("delay_ms", self.delay_ms)),
            "AMQ_SCHEDULED_PERIOD": Long(span_ms("period_ms", self.period_ms)),
            "AMQ_SCHEDULED_REPEAT": self.repeat,
            "AMQ_SCHEDULED_CRON": self.cron,
        }
        return {name: value for name, value in schedule.items() if value}


def span_ms(name: str, value: int | str) -> int:
    try:
        length_ms = value if isinstance(value, int) else units.milliseconds(value)
    except ValueError as wanted:
        raise InvalidRequest(f"{name} is {value!r}, but must be {wanted}.") from None
    _check_range(name, length_ms, 0, _SPAN_MAX_MS)
    return length_ms


def _check_range(name: str, value: int, low: int, high: int) -> None:
    if not low <= value <= high:
        raise InvalidRequest(f"{name} must be from {low} to {high:,}, not {value}.")


def _primitives(values: dict[str, Any], what: str) -> dict[str, Value]:
    for name, value in values.items():
        if not name:
            raise InvalidRequest(f"{what} names cannot be empty.")
        if isinstance(value, list | dict):
            raise InvalidRequest(f"{what} {name!r} must be a string, number, boolean or null.")
        too_large = isinstance(value, int) and not -_LONG_MAX - 1 <= value <= _LONG_MAX
        if too_large or (isinstance(value, float) and not math.isfinite(value)):
            raise InvalidRequest(f"{what} {name!r} does not fit in 64 bits. Send it as a string.")
    return dict(values)
