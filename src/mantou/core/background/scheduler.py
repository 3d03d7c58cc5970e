"""Messages that are sent later, or again and again.

A job is a message in a queue of the broker's own, and is due when it should fire. Firing removes
it, sends the copy and stores the next job, all in one commit.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from mantou.core.destinations import dead_letter_headers, lineage
from mantou.core.destinations.backlog import Holder
from mantou.core.destinations.queue import Queue
from mantou.core.destinations.subscription import Subscription
from mantou.core.model import cron
from mantou.core.model.address import queue
from mantou.core.model.content import MAX_LONG, Content, Lineage, Long, Value
from mantou.core.model.cron import CRON
from mantou.core.model.errors import BrokerError, LimitExceeded, MalformedMessage, Unsupported
from mantou.core.model.message import RETRIED, Exposure
from mantou.core.model.settings import Policy
from mantou.core.persistence.due_sweep import DueSweep
from mantou.core.persistence.group_commit import Change
from mantou.core.persistence.log import Log, Message, MessageRef
from mantou.core.persistence.reader import Filter
from mantou.core.persistence.storage import SCHEDULER_ID

if TYPE_CHECKING:
    from mantou.core.broker import Broker

logger = logging.getLogger("mantou.scheduler")

DELAY = "AMQ_SCHEDULED_DELAY"
PERIOD = "AMQ_SCHEDULED_PERIOD"
REPEAT = "AMQ_SCHEDULED_REPEAT"
JOB_ID = "scheduledJobId"
_REPEATS_LEFT = "mantouRepeatsLeft"
_NUMBER = "mantouJob"  # the sequence that a repeating job had at first
_OURS = (_REPEATS_LEFT, _NUMBER)
_SCHEDULE = (DELAY, PERIOD, REPEAT, CRON, *_OURS)
# A redelivery names its subscriber by these. A dead letter's own wait under other names meanwhile.
_SUBSCRIBER = (dead_letter_headers.SUBSCRIBER_CLIENT_ID, dead_letter_headers.SUBSCRIBER_NAME)
_SET_ASIDE = {name: f"{name}.own" for name in _SUBSCRIBER}
_PUT_BACK = {aside: name for name, aside in _SET_ASIDE.items()}
MAX_DELAY_MS = 1 << 50
_RETRY_MS = 1_000
_HELD_BACK_MS = 50
_PUT_OFF_MS = 60_000
_REPORT_EVERY_MS = 30_000
_MAX_CRON_WARNINGS = 1_000


class Scheduler:
    def __init__(self, broker: "Broker") -> None:
        self._broker = broker
        self.queue = Queue(broker, SCHEDULER_ID, queue("Mantou.Scheduled"))
        self.queue.policy = Policy(full_timeout_ms=broker.settings.default_policy.full_timeout_ms)
        self.queue.recorded = True  # it is always there, so it needs no record
        self.sweep = self.queue.sweep = DueSweep(broker, self._fire_due, is_punctual=True)
        self.put_off: set[int] = set()  # jobs that are due, and are tried again later
        self.on_fired: list[Callable[[Message], None]] = []
        self.returns = lineage.Returns()
        self._held_back: list[Filter] = []
        self._quiet_until_ms = 0
        self._warned_of: set[str] = set()

    def check(self, message: Message) -> None:
        """Raises if a send asks badly to be scheduled, or goes beyond a limit."""
        properties = message.content.properties
        if "AMQ_SCHEDULER_ACTION" in properties:
            raise Unsupported(
                "Scheduler management messages (AMQ_SCHEDULER_ACTION) are not supported. List and "
                "delete scheduled messages in the console or through /api/v1."
            )
        if not _asks(properties):
            return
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

    def job_for(self, message: Message) -> Message | None:
        """Return the job for a send that asks to be scheduled."""
        content = message.content
        properties = content.properties
        if not _asks(properties):
            return None
        repeat = _number(properties, REPEAT, minimum=-1)
        due_ms = _first_due_ms(properties, self._broker.clock.now_ms())
        if expression := properties.get(CRON):
            self._warn_of(str(expression), content)
        counted = {**properties, _REPEATS_LEFT: repeat, JOB_ID: content.message_id}
        counted.pop(_NUMBER, None)
        return self._job(replace(content, properties=counted), due_ms)

    def redelivery(self, content: Content, holder: Holder, due_ms: int) -> Message:
        """A job that fires once, for this holder alone, whatever the message itself says."""
        own = content.properties.items()
        properties = {_SET_ASIDE.get(k, k): v for k, v in own if k not in _OURS}
        if isinstance(holder, Subscription):
            properties.update(zip(_SUBSCRIBER, (holder.client_id, holder.name), strict=True))
        elif content.destination != holder.address:
            origin = content.original_destination or content.destination
            content = replace(content, destination=holder.address, original_destination=origin)
        job = self._job(replace(content, properties=properties), due_ms)
        job.flags |= RETRIED
        return job

    @contextmanager
    def holding_back(self, accepts: Filter) -> Iterator[None]:
        """Inside, no job that matches begins to fire."""
        self._held_back.append(accepts)
        try:
            yield
        finally:
            self._held_back.remove(accepts)

    def _warn_of(self, expression: str, content: Content) -> None:
        """Neither protocol has a way to warn a sender."""
        is_new = expression not in self._warned_of and len(self._warned_of) < _MAX_CRON_WARNINGS
        if is_new and (warning := cron.warning(expression)):
            self._warned_of.add(expression)
            logger.warning("A message for %r is scheduled. %s", str(content.destination), warning)

    def _job(self, content: Content, due_ms: int) -> Message:
        job = self._broker.publisher.place_in(self.queue, content)
        job.due_ms = max(1, due_ms)
        return job

    async def _fire_due(self, log: Log, refs: list[MessageRef]) -> None:
        waiting: list[MessageRef] = []
        held_back: list[MessageRef] = []
        for job in await self.sweep.take(self.queue, log, refs):
            try:
                if any(accepts(job) for accepts in self._held_back):
                    held_back.append(job.ref)
                else:
                    self._fire(job, waiting)
            except Exception as error:
                self._broker.faults.report("Sending a scheduled message", error)
                self._release_after(_PUT_OFF_MS, [job.ref])
        if waiting:
            self._release_after(_RETRY_MS, waiting)
        if held_back:
            self._release_after(_HELD_BACK_MS, held_back)

    def _fire(self, job: Message, waiting: list[MessageRef]) -> None:
        publisher = self._broker.publisher
        copies, following = self._copies(job), self._next_job(job)
        # A repeat adds to the store. Yet consumers must be able to drain one that is full of jobs.
        is_move = not following or not any(copy.log.count or copy.log.staged for copy in copies)
        if (shortage := publisher.shortage(copies, is_move=is_move)) is not None:
            self._report(shortage.explain)
            waiting.append(job.ref)
            return

        def finished(error: BrokerError | None) -> None:
            if error is not None:
                self._report(error.__str__)
                self._release_after(_RETRY_MS, [job.ref])
                return
            for copy in copies if is_held(job) else ():
                self.returns.note(copy)
            for listener in self.on_fired:
                listener(job)

        settled = ((self.queue, [job.ref]),)
        publisher.stage(Change(finished, [*copies, *following], settled, is_move=is_move))

    def _release_after(self, delay_ms: int, refs: list[MessageRef]) -> None:
        def release() -> None:
            left = [ref for ref in refs if ref.seq in self.put_off]  # if not cancelled
            self.put_off.difference_update(ref.seq for ref in left)
            self.queue.release(left, Exposure.UNSEEN)

        self.put_off.update(ref.seq for ref in refs)
        self._broker.clock.call_later(delay_ms, release)

    def _report(self, explain: Callable[[], str]) -> None:
        now_ms = self._broker.clock.monotonic_ms()
        if now_ms >= self._quiet_until_ms:
            self._quiet_until_ms = now_ms + _REPORT_EVERY_MS
            logger.warning("Scheduled messages are waiting to be sent. %s", explain())

    def _copies(self, job: Message) -> list[Message]:
        broker, content = self._broker, job.content
        if _REPEATS_LEFT not in content.properties:
            return self._send_back(job)
        now_ms = broker.clock.now_ms()
        properties = {k: v for k, v in content.properties.items() if k not in _SCHEDULE}
        # The time to live runs from now, and each firing is a message of its own.
        expiration_ms = content.expiration_ms
        if expiration_ms > 0 and content.timestamp_ms:
            expiration_ms = min(max(expiration_ms + now_ms - content.timestamp_ms, 1), MAX_LONG)
        fired = replace(
            broker.publisher.with_new_identity(content),
            properties=properties,
            expiration_ms=expiration_ms,
            timestamp_ms=now_ms if expiration_ms else content.timestamp_ms,
        )
        if CRON in content.properties or content.properties.get(REPEAT):
            fired.shown_id = None
        return broker.publisher.place_routed(fired)

    def _send_back(self, job: Message) -> list[Message]:
        """Go back to the one queue or subscriber that rejected or held the message."""
        broker, again, name = self._broker, as_returned(job), subscriber(job)
        holder: Holder | None
        if name is None and again.destination.is_queue:
            holder = broker.destinations.open(again.destination)
        else:
            holder = broker.subscriptions.get(*name) if name else None
            # One that is newer than the job only has the name of one that was deleted.
            if holder is None or holder.id > job.seq:
                return []
        message = broker.publisher.place_in(holder, again)
        message.flags |= RETRIED
        return [message]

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
        properties = {**properties, _REPEATS_LEFT: left, _NUMBER: Long(number(job))}
        return [self._job(replace(content, properties=properties), due_ms)]


def number(job: Message) -> int:
    """Its sequence changes whenever it fires, and this does not."""
    first = job.content.properties.get(_NUMBER)
    return int(first) if isinstance(first, int) else lineage.of(job).job or job.seq


def first_seq(job: Message) -> int:
    """The sequence from which on a count of its destination takes it in."""
    return lineage.first_seq(job) if is_held(job) else number(job)


def as_returned(held: Message) -> Content:
    properties = held.content.properties
    own = {_PUT_BACK.get(k, k): v for k, v in properties.items() if k not in _SUBSCRIBER}
    return replace(held.content, properties=own, lineage=Lineage(first_seq(held), number(held)))


def is_held(job: Message) -> bool:
    return _REPEATS_LEFT not in job.content.properties


def subscriber(held: Message) -> tuple[str, str] | None:
    """The client ID and name of the subscription that it goes back to, if it came from one."""
    properties = held.content.properties
    if dead_letter_headers.SUBSCRIBER_NAME not in properties:
        return None
    client_id, name = (str(properties.get(each)) for each in _SUBSCRIBER)
    return client_id, name


def first_due_ms(properties: dict[str, Value], now_ms: int) -> int | None:
    """None if a send with these properties is not scheduled."""
    return _first_due_ms(properties, now_ms) if _asks(properties) else None


def period_ms(properties: dict[str, Value]) -> int:
    return _number(properties, PERIOD)


def _asks(properties: dict[str, Value]) -> bool:
    return any(name in properties for name in (DELAY, PERIOD, CRON))


def _first_due_ms(properties: dict[str, Value], now_ms: int) -> int:
    if expression := properties.get(CRON):
        now_ms = cron.next_ms(str(expression), now_ms)
    return now_ms + (_number(properties, DELAY) or _number(properties, PERIOD))


def _number(properties: dict[str, Value], name: str, *, minimum: int = 0) -> int:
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
