"""Fire the jobs that are due. One commit removes a job, sends its copy and stores the next."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from mantou.core.destinations import dead_letter_headers, lineage
from mantou.core.destinations.backlog import Holder
from mantou.core.destinations.directory import Directory
from mantou.core.destinations.subscriptions import Subscriptions
from mantou.core.model.content import MAX_LONG
from mantou.core.model.cron import CRON
from mantou.core.model.errors import BrokerError
from mantou.core.model.message import RETRIED
from mantou.core.model.quiet_period import QuietPeriod
from mantou.core.persistence.group_commit import Change
from mantou.core.persistence.log import Log, Message, MessageRef
from mantou.core.persistence.reader import Filter
from mantou.core.publishing.job_headers import REPEAT, SCHEDULE, as_returned, is_held
from mantou.core.publishing.publisher import Publisher
from mantou.core.publishing.schedule import Schedule

logger = logging.getLogger("mantou.scheduler")

_RETRY_MS = 1_000
_HELD_BACK_MS = 50
_PUT_OFF_MS = 60_000


class Scheduler:
    def __init__(
        self,
        schedule: Schedule,
        publisher: Publisher,
        directory: Directory,
        subscriptions: Subscriptions,
    ) -> None:
        self.queue = schedule.queue
        self.on_fired: list[Callable[[Message], None]] = []
        self.returns = lineage.Returns()
        self._schedule = schedule
        self._publisher = publisher
        self._directory = directory
        self._subscriptions = subscriptions
        self._runtime = self.queue.context.delivery.runtime
        self._held_back: list[Filter] = []
        self._quiet = QuietPeriod(self._runtime.clock)
        self.queue.group.sweep.finish = self._fire_due

    @contextmanager
    def holding_back(self, accepts: Filter) -> Iterator[None]:
        """Inside, no job that matches begins to fire."""
        self._held_back.append(accepts)
        try:
            yield
        finally:
            self._held_back.remove(accepts)

    async def _fire_due(self, log: Log, refs: list[MessageRef]) -> None:
        waiting: list[MessageRef] = []
        held_back: list[MessageRef] = []
        for job in await self.queue.take_due(log, refs):
            try:
                if any(accepts(job) for accepts in self._held_back):
                    held_back.append(job.ref)
                else:
                    self._fire(job, waiting)
            except Exception as error:
                self._runtime.faults.report("Sending a scheduled message", error)
                self.queue.group.delay([job.ref], _PUT_OFF_MS)
        if waiting:
            self.queue.group.delay(waiting, _RETRY_MS)
        if held_back:
            self.queue.group.delay(held_back, _HELD_BACK_MS)

    def _fire(self, job: Message, waiting: list[MessageRef]) -> None:
        publisher = self._publisher
        copies, following = self._copies(job), self._schedule.next_job(job)
        # A repeat adds to the store. Yet consumers must be able to drain one that is full of jobs.
        is_move = not following or not any(copy.log.count or copy.log.staged for copy in copies)
        if (shortage := publisher.shortage(copies, is_move=is_move)) is not None:
            self._report(shortage.explain)
            waiting.append(job.ref)
            return

        def finished(error: BrokerError | None) -> None:
            if error is not None:
                self._report(error.__str__)
                self.queue.group.delay([job.ref], _RETRY_MS)
                return
            for copy in copies if is_held(job) else ():
                self.returns.note(copy)
            for listener in self.on_fired:
                listener(job)

        settled = ((self.queue.group, [job.ref]),)
        publisher.stage(Change(finished, [*copies, *following], settled, is_move=is_move))

    def _report(self, explain: Callable[[], str]) -> None:
        if self._quiet.try_start():
            logger.warning("Scheduled messages are waiting to be sent. %s", explain())

    def _copies(self, job: Message) -> list[Message]:
        content = job.content
        if is_held(job):
            return self._send_back(job)
        now_ms = self._runtime.clock.now_ms()
        properties = {k: v for k, v in content.properties.items() if k not in SCHEDULE}
        # The time to live runs from now, and each firing is a message of its own.
        expiration_ms = content.expiration_ms
        if expiration_ms > 0 and content.timestamp_ms:
            expiration_ms = min(max(expiration_ms + now_ms - content.timestamp_ms, 1), MAX_LONG)
        fired = replace(
            self._publisher.with_new_identity(content),
            properties=properties,
            expiration_ms=expiration_ms,
            timestamp_ms=now_ms if expiration_ms else content.timestamp_ms,
        )
        if CRON in content.properties or content.properties.get(REPEAT):
            fired.shown_id = None
        return self._publisher.place_routed(fired)

    def _send_back(self, job: Message) -> list[Message]:
        """Go back to the one queue or subscriber that rejected or held the message."""
        again, key = as_returned(job), dead_letter_headers.subscriber(job.content)
        holder: Holder | None = None
        if key is not None:
            holder = self._subscriptions.holder_for(key, job.seq)
        elif again.destination.is_queue:
            holder = self._directory.open(again.destination)
        if holder is None:
            return []
        message = self._publisher.place_in(holder, again)
        message.flags |= RETRIED
        return [message]
