"""Messages that are sent later, or again and again.

A job is a message in a queue of the broker's own, and is due when it should fire. Firing removes
it, sends the copy and stores the next job, all in one commit.
"""

import logging
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING

from mantou.core.address import queue
from mantou.core.content import Content, Long, Value
from mantou.core.dead_letters import SUBSCRIBER_CLIENT_ID, SUBSCRIBER_NAME, subscriber_of
from mantou.core.errors import BrokerError, LimitExceeded, MalformedMessage, Unsupported
from mantou.core.journal import Change
from mantou.core.message import Exposure, Message
from mantou.core.queue import Queue
from mantou.core.settings import Policy

if TYPE_CHECKING:
    from mantou.core.broker import Broker

logger = logging.getLogger("mantou.scheduler")

DELAY = "AMQ_SCHEDULED_DELAY"
PERIOD = "AMQ_SCHEDULED_PERIOD"
REPEAT = "AMQ_SCHEDULED_REPEAT"
CRON = "AMQ_SCHEDULED_CRON"
JOB_ID = "scheduledJobId"
SCHEDULER_ID = 0
_REPEATS_LEFT = "mantouRepeatsLeft"
_SCHEDULE = (DELAY, PERIOD, REPEAT, CRON, _REPEATS_LEFT)
_MAX_DELAY_MS = 1 << 50
_RETRY_MS = 5_000


class Scheduler:
    def __init__(self, broker: "Broker") -> None:
        self._broker = broker
        self.queue = Queue(broker, SCHEDULER_ID, queue("Mantou.Scheduled"))
        self.queue.policy = Policy(full_timeout_ms=broker.settings.default_policy.full_timeout_ms)
        self.queue.recorded = True  # it is always there, so it needs no record

    def job_for(self, message: Message) -> Message | None:
        """Return the job for a send that asks to be scheduled. Raises if it asks badly."""
        content = message.content
        properties = content.properties
        if "AMQ_SCHEDULER_ACTION" in properties:
            raise Unsupported(
                "Scheduler management messages (AMQ_SCHEDULER_ACTION) are not supported. List and "
                "delete scheduled messages in the console or through /api/v1."
            )
        if JOB_ID in properties or not any(name in properties for name in (DELAY, PERIOD, CRON)):
            return None
        limits = self._broker.limits
        repeat = _number(properties, REPEAT, minimum=-1)
        if repeat > limits.max_schedule_repeats:
            raise LimitExceeded(
                f"{REPEAT} is {repeat:,}, and the limit is {limits.max_schedule_repeats:,}. Lower "
                "it, or raise max_schedule_repeats."
            )
        if repeat < 0 and not _number(properties, PERIOD):
            raise MalformedMessage(f"A message that repeats for ever needs an {PERIOD} above 0.")
        staged = sum(log.staged for log in self.queue.logs.values())
        if self.queue.count + staged >= limits.max_scheduled_messages:
            raise LimitExceeded(
                f"{limits.max_scheduled_messages:,} messages are already scheduled. Delete some, "
                "or raise max_scheduled_messages."
            )
        _number(properties, PERIOD)
        due_ms = _first_due_ms(properties, self._broker.clock.now_ms())
        counted = {**properties, _REPEATS_LEFT: repeat, JOB_ID: content.message_id}
        return self._job(replace(content, properties=counted), due_ms)

    def redelivery(self, content: Content, due_ms: int) -> Message:
        """A job that fires once, whatever the message's own properties say."""
        properties = {k: v for k, v in content.properties.items() if k != _REPEATS_LEFT}
        return self._job(replace(content, properties=properties), due_ms)

    def fire(self, jobs: list[Message]) -> None:
        """Send jobs that the caller holds."""
        for job in jobs:
            self._fire(job)

    def _job(self, content: Content, due_ms: int) -> Message:
        job = self._broker.format.build(content)
        job.due_ms = max(1, due_ms)
        job.log = self.queue.log_for(job)
        return job

    def _fire(self, job: Message) -> None:
        broker, places = self._broker, [job.place]

        def finished(error: BrokerError | None) -> None:
            if error is not None:
                logger.warning("A scheduled message could not be sent yet: %s", error)
                broker.clock.call_later(
                    _RETRY_MS, lambda: self.queue.release(places, Exposure.UNSEEN)
                )

        try:
            messages = [*self._copies(job), *self._next_job(job)]
        except BrokerError as error:
            finished(error)
        else:
            broker.journal.submit(Change(finished, messages, ((self.queue, places),)))

    def _copies(self, job: Message) -> list[Message]:
        broker, content = self._broker, job.content
        if _REPEATS_LEFT not in content.properties:
            return self._send_back(content)
        now_ms = broker.clock.now_ms()
        properties = {k: v for k, v in content.properties.items() if k not in _SCHEDULE}
        # The time to live runs from now, and each firing is a message of its own.
        expiration_ms = content.expiration_ms
        if expiration_ms and content.timestamp_ms:
            expiration_ms += now_ms - content.timestamp_ms
        fired = replace(
            broker.with_new_identity(content),
            properties=properties,
            expiration_ms=expiration_ms,
            timestamp_ms=now_ms if expiration_ms else content.timestamp_ms,
        )
        if CRON in content.properties or content.properties.get(REPEAT):
            fired.shown_id = None
        route = broker.router.resolve_leniently(content.destination)
        return broker.router.expand(broker.format.build(fired), route)

    def _send_back(self, content: Content) -> list[Message]:
        """Go back to the one queue or subscriber that rejected the message."""
        broker = self._broker
        if SUBSCRIBER_NAME not in content.properties or content.destination.is_queue:
            return [broker.message_for(broker.destinations.open(content.destination), content)]
        subscription = subscriber_of(broker, content, content.destination)
        tags = SUBSCRIBER_CLIENT_ID, SUBSCRIBER_NAME
        properties = {k: v for k, v in content.properties.items() if k not in tags}
        content = replace(content, properties=properties)
        return [broker.message_for(subscription, content)] if subscription else []

    def _next_job(self, job: Message) -> list[Message]:
        content = job.content
        properties = content.properties
        if _REPEATS_LEFT not in properties:
            return []
        left = _number(properties, _REPEATS_LEFT, minimum=-1)
        now_ms = self._broker.clock.now_ms()
        if left:
            # After an outage, carry on from now instead of firing all that was missed at once.
            period_ms = _number(properties, PERIOD)
            due_ms = job.due_ms + period_ms
            due_ms = due_ms if due_ms > now_ms else now_ms + period_ms
            left -= left > 0
        elif properties.get(CRON):
            due_ms = _first_due_ms(properties, max(now_ms, job.due_ms))
            left = _number(properties, REPEAT, minimum=-1)
        else:
            return []
        return [self._job(replace(content, properties={**properties, _REPEATS_LEFT: left}), due_ms)]


def _first_due_ms(properties: dict[str, Value], now_ms: int) -> int:
    if cron := properties.get(CRON):
        now_ms = _next_cron_ms(str(cron), now_ms)
    return now_ms + _number(properties, DELAY)


def _next_cron_ms(expression: str, after_ms: int) -> int:
    from cronsim import CronSim, CronSimError

    try:
        if len(expression.split()) != 5 or len(expression) > 1_000:
            raise CronSimError("It needs five fields")
        times = CronSim(expression.replace("?", "*"), datetime.fromtimestamp(after_ms / 1000))
        return max(int(next(times).timestamp() * 1000), after_ms + 1)
    except (CronSimError, StopIteration) as error:
        raise MalformedMessage(
            f"{CRON} is {expression[:100]!r}, which is no schedule ({str(error) or 'never due'}). "
            "Write minute, hour, day, month and weekday, as in '0 3 * * *'."
        ) from None


def _number(properties: dict[str, Value], name: str, *, minimum: int = 0) -> int:
    value = properties.get(name)
    if value is None:
        return 0
    try:
        number = int(value) if isinstance(value, int | str) else None
    except ValueError:
        number = None
    if number is None or not minimum <= number <= _MAX_DELAY_MS:
        raise MalformedMessage(
            f"{name} is {str(value)[:100]!r}, and must be a whole number from {minimum} up."
        )
    return Long(number)
