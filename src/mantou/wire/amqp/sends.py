"""Make messages of what one link sends."""

from dataclasses import replace
from typing import Final

from mantou.core.model.address import Address
from mantou.core.model.content import MAX_LONG, Body, Long, Value
from mantou.core.model.cron import CRON
from mantou.core.model.derived import DerivedCache
from mantou.core.model.settings import Limits
from mantou.core.persistence.log import Message
from mantou.core.publishing.job_headers import DELAY, PERIOD, REPEAT
from mantou.wire.amqp.addresses import address_of, annotated_kind
from mantou.wire.amqp.conditions import INVALID_FIELD, AmqpError
from mantou.wire.amqp.edits import Edit
from mantou.wire.amqp.mapping import JMS_DESTINATION
from mantou.wire.amqp.message import AmqpEncoding
from mantou.wire.amqp.sections import CREATION_TIME, EXPIRY_TIME, TO, Sections
from mantou.wire.amqp.values import to_value
from mantou.wire.openwire.mapping import SURELY_SHORT, from_content

_DELIVERY_TIME: Final = "x-opt-delivery-time"
# ActiveMQ's annotations, and the properties that they stand for.
_SCHEDULING: Final = {
    "x-opt-delivery-delay": DELAY,
    "x-opt-delivery-period": PERIOD,
    "x-opt-delivery-repeat": REPEAT,
    "x-opt-delivery-cron": CRON,
}


class SendReader:
    def __init__(
        self, producer_id: str, address: Address | None, limits: Limits, cache: DerivedCache
    ) -> None:
        """With no address, each message names its own."""
        self._producer_id = producer_id
        self._address = address
        self._encoding = AmqpEncoding(limits, cache)
        self._max_depth = max(limits.max_property_depth, 1)
        self._sequence = 0

    def read(self, data: bytes, at: int, end: int, now_ms: int) -> Message:
        """Raises BrokerError."""
        sections = Sections(data, at, end, checks_body=True, arrival_depth=self._max_depth)
        expiration_ms = max(sections.number(EXPIRY_TIME), 0)
        is_relative = not expiration_ms and sections.ttl_ms > 0
        if is_relative:
            expiration_ms = now_ms + sections.ttl_ms
        header_fields = sections.is_durable, sections.priority, sections.delivery_count
        schedule: dict[str, Value] = {}
        for key, _ in sections.annotations:
            if isinstance(key, str) and key.startswith("x-opt-delivery-"):
                schedule, sections = _take_schedule(sections, now_ms)
                break
        self._sequence += 1
        message = self._encoding.enveloped(
            sections,
            b"",
            self._address or _addressee(sections),
            self._producer_id,
            self._sequence,
            min(sections.number(CREATION_TIME), MAX_LONG) or now_ms,
            min(expiration_ms, MAX_LONG),
            header_fields,
        )
        if sections.rest_at - sections.annotations_at > SURELY_SHORT:
            # Refuse now what a JMS consumer could not be given.
            from_content(replace(message.decode(), body=Body(), properties={}))
        if not schedule:
            return message
        content = message.decode()
        content.properties.update(schedule)
        if is_relative:  # The scheduler takes the time to live from these two.
            content.timestamp_ms = now_ms
        scheduled = self._encoding.build(content)
        assert scheduled is not None
        return scheduled


def _addressee(sections: Sections) -> Address:
    if not (to := sections.text(TO)):
        raise AmqpError(
            INVALID_FIELD, "The link has no target, so each message needs an address in `to`."
        )
    return address_of(to, annotated_kind(sections.annotation(JMS_DESTINATION)))


def _take_schedule(sections: Sections, now_ms: int) -> tuple[dict[str, Value], Sections]:
    """Only the delivery time stays, or a consumer that sent the message on would ask again."""
    schedule: dict[str, Value] = {}
    for annotation, name in _SCHEDULING.items():
        if value := to_value(sections.annotation(annotation)):
            schedule[name] = value
    time_ms = sections.annotation(_DELIVERY_TIME)
    if time_ms is not None and not isinstance(time_ms, int | float):
        raise AmqpError(INVALID_FIELD, f"{_DELIVERY_TIME} must be a timestamp or a number.")
    if time_ms is not None and time_ms > now_ms:
        schedule[DELAY] = Long(min(time_ms - now_ms, MAX_LONG))
    edit = Edit(sections)
    edit.annotate({}, _SCHEDULING)
    data = edit.result()
    return schedule, Sections(data, 0, len(data), checks_body=False)
