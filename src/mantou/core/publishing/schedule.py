"""The messages that are to be sent later, or again and again.

A job is a message in a queue of the broker's own, and is due when it should fire.
"""

import logging
from dataclasses import replace

from mantou.core.destinations import dead_letter_headers
from mantou.core.destinations.backlog import Holder
from mantou.core.destinations.context import DestinationContext
from mantou.core.destinations.queue import Queue
from mantou.core.destinations.subscription import Subscription
from mantou.core.model import cron
from mantou.core.model.address import queue
from mantou.core.model.content import Content, Long
from mantou.core.model.cron import CRON
from mantou.core.model.errors import LimitExceeded, MalformedMessage, Unsupported
from mantou.core.model.message import RETRIED
from mantou.core.model.settings import Policy
from mantou.core.persistence.due_sweep import DueSweep
from mantou.core.persistence.log import Message
from mantou.core.persistence.states import State
from mantou.core.persistence.storage import SCHEDULER_ID
from mantou.core.publishing.job_headers import (
    JOB_ID,
    NUMBER,
    OURS,
    PERIOD,
    REPEAT,
    REPEATS_LEFT,
    SET_ASIDE,
    asks,
    due_ms_from,
    number,
    whole_number,
)

logger = logging.getLogger("mantou.scheduler")

_MAX_CRON_WARNINGS = 1_000


class Schedule:
    def __init__(self, context: DestinationContext) -> None:
        delivery = self._context = context.delivery
        self.queue = Queue(context, SCHEDULER_ID, queue("Mantou.Scheduled"))
        self.queue.recorded = True  # it is always there, so it needs no record
        self.queue.group.sweep = DueSweep(delivery.runtime, delivery.pages, is_punctual=True)
        self._warned_of: set[str] = set()
        self._set_policy()
        delivery.settings.on_swap.append(self._set_policy)

    def check(self, message: Message) -> None:
        """Raises if a send asks badly to be scheduled, or goes beyond a limit."""
        properties = message.content.properties
        if "AMQ_SCHEDULER_ACTION" in properties:
            raise Unsupported(
                "Scheduler management messages (AMQ_SCHEDULER_ACTION) are not supported. List and "
                "delete scheduled messages in the console or through /api/v1."
            )
        if not asks(properties):
            return
        limits = self._context.settings.now.limits
        repeat = whole_number(properties, REPEAT, minimum=-1)
        if repeat > limits.max_schedule_repeats:
            raise LimitExceeded(
                f"{REPEAT} is {repeat:,}, and the limit is {limits.max_schedule_repeats:,}. Lower "
                "it, or raise max_schedule_repeats."
            )
        if repeat < 0 and not whole_number(properties, PERIOD):
            raise MalformedMessage(f"A message that repeats for ever needs an {PERIOD} above 0.")
        staged = sum(log.staged for log in self.queue.logs.values())
        if self.queue.count + staged >= limits.max_scheduled_messages:
            raise LimitExceeded(
                f"{limits.max_scheduled_messages:,} messages are already scheduled. Delete some, "
                "or raise max_scheduled_messages."
            )
        whole_number(properties, PERIOD)

    def job_for(self, message: Message) -> Message | None:
        """Return the job for a send that asks to be scheduled."""
        content = message.content
        properties = content.properties
        if not asks(properties):
            return None
        repeat = whole_number(properties, REPEAT, minimum=-1)
        due_ms = due_ms_from(properties, self._context.clock.now_ms())
        if expression := properties.get(CRON):
            self._warn_of(str(expression), content)
        counted = {**properties, REPEATS_LEFT: repeat, JOB_ID: content.message_id}
        counted.pop(NUMBER, None)
        return self._job(replace(content, properties=counted), due_ms)

    def redelivery(self, content: Content, holder: Holder, due_ms: int) -> Message:
        """A job that fires once, for this holder alone, whatever the message itself says."""
        own = content.properties.items()
        properties = {SET_ASIDE.get(k, k): v for k, v in own if k not in OURS}
        if isinstance(holder, Subscription):
            properties.update(dead_letter_headers.naming(holder.key))
            holder.note_held(due_ms)
        elif content.destination != holder.address:
            origin = content.original_destination or content.destination
            content = replace(content, destination=holder.address, original_destination=origin)
        job = self._job(replace(content, properties=properties), due_ms)
        job.flags |= RETRIED
        return job

    def cancel(self, messages: list[Message]) -> None:
        """Delete the jobs among these, which have only just been stored."""
        jobs = [each for each in messages if each.log.owner is self.queue]
        for job in jobs:
            self.queue.group.take(job, State.MOVING)
        self.queue.group.settle([job.ref for job in jobs])

    def next_job(self, job: Message) -> list[Message]:
        """What follows a job that fires, if it repeats."""
        content = job.content
        properties = content.properties
        if REPEATS_LEFT not in properties:
            return []
        left = whole_number(properties, REPEATS_LEFT, minimum=-1)
        now_ms = self._context.clock.now_ms()
        if left:
            # After an outage, carry on from now instead of firing all that was missed at once.
            period_ms = whole_number(properties, PERIOD)
            due_ms = job.due_ms + period_ms
            due_ms = due_ms if due_ms > now_ms else now_ms + period_ms
            left -= left > 0
        elif properties.get(CRON):
            due_ms = due_ms_from(properties, max(now_ms, job.due_ms))
            left = whole_number(properties, REPEAT, minimum=-1)
        else:
            return []
        properties = {**properties, REPEATS_LEFT: left, NUMBER: Long(number(job))}
        return [self._job(replace(content, properties=properties), due_ms)]

    def _warn_of(self, expression: str, content: Content) -> None:
        """Neither protocol has a way to warn a sender."""
        is_new = expression not in self._warned_of and len(self._warned_of) < _MAX_CRON_WARNINGS
        if is_new and (warning := cron.warning(expression)):
            self._warned_of.add(expression)
            logger.warning("A message for %r is scheduled. %s", str(content.destination), warning)

    def _job(self, content: Content, due_ms: int) -> Message:
        job = self._context.format.build(content)
        job.log, job.due_ms = self.queue.log_for(job), max(1, due_ms)
        return job

    def _set_policy(self) -> None:
        default = self._context.settings.now.settings.default_policy
        self.queue.policy = Policy(full_timeout_ms=default.full_timeout_ms)
