"""The properties that ask for a schedule, and those that a job carries for the broker."""

from dataclasses import replace

from mantou.core.destinations import lineage
from mantou.core.destinations.dead_letter_headers import SUBSCRIBER
from mantou.core.model import cron
from mantou.core.model.content import Content, Lineage, Long, Value
from mantou.core.model.cron import CRON
from mantou.core.model.errors import MalformedMessage
from mantou.core.persistence.log import Message

DELAY = "AMQ_SCHEDULED_DELAY"
PERIOD = "AMQ_SCHEDULED_PERIOD"
REPEAT = "AMQ_SCHEDULED_REPEAT"
JOB_ID = "scheduledJobId"
REPEATS_LEFT = "mantouRepeatsLeft"
NUMBER = "mantouJob"  # the sequence that a repeating job had at first
OURS = (REPEATS_LEFT, NUMBER)
SCHEDULE = (DELAY, PERIOD, REPEAT, CRON, *OURS)
# A redelivery names its subscriber as a dead letter does, whose own names wait under these.
SET_ASIDE = {name: f"{name}.own" for name in SUBSCRIBER}
_PUT_BACK = {aside: name for name, aside in SET_ASIDE.items()}
MAX_DELAY_MS = 1 << 50


def number(job: Message) -> int:
    """Its sequence changes whenever it fires, and this does not."""
    first = job.content.properties.get(NUMBER)
    return int(first) if isinstance(first, int) else lineage.of(job).job or job.seq


def first_seq(job: Message) -> int:
    """The sequence from which on a count of its destination takes it in."""
    return lineage.first_seq(job) if is_held(job) else number(job)


def as_returned(held: Message) -> Content:
    properties = held.content.properties
    own = {_PUT_BACK.get(k, k): v for k, v in properties.items() if k not in SUBSCRIBER}
    return replace(held.content, properties=own, lineage=Lineage(first_seq(held), number(held)))


def is_held(job: Message) -> bool:
    return REPEATS_LEFT not in job.content.properties


def first_due_ms(properties: dict[str, Value], now_ms: int) -> int | None:
    """None if a send with these properties is not scheduled."""
    return due_ms_from(properties, now_ms) if asks(properties) else None


def period_ms(properties: dict[str, Value]) -> int:
    return whole_number(properties, PERIOD)


def asks(properties: dict[str, Value]) -> bool:
    return any(name in properties for name in (DELAY, PERIOD, CRON))


def due_ms_from(properties: dict[str, Value], now_ms: int) -> int:
    if expression := properties.get(CRON):
        now_ms = cron.next_ms(str(expression), now_ms)
    return now_ms + (whole_number(properties, DELAY) or whole_number(properties, PERIOD))


def whole_number(properties: dict[str, Value], name: str, *, minimum: int = 0) -> int:
    value = properties.get(name)
    if value is None:
        return 0
    try:
        number = int(value) if isinstance(value, int | str) else None
    except ValueError:
        number = None
    if number is None or not minimum <= number <= MAX_DELAY_MS:
        raise MalformedMessage(
            f"{name} is {str(value)[:100]!r}, and must be a whole number from {minimum} up."
        )
    return Long(number)
