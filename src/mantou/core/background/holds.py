"""Take messages from a consumer that wants them again later, and hand them to the scheduler.

A consumer's holds are stored in batches: what it asks for during one commit forms the next. Until
then a message stays hidden where it is, so a crash can only bring it back early.
"""

import asyncio
from collections import deque

from mantou.core.background.dead_letters import DeadLetters
from mantou.core.background.redelivery import MAX_REDELIVERIES, Retry
from mantou.core.delivery.consumer import Consumer
from mantou.core.delivery.source import Source
from mantou.core.model.errors import Done, IllegalState
from mantou.core.model.runtime import Runtime
from mantou.core.persistence.log import MessageRef
from mantou.core.publishing.job_headers import MAX_DELAY_MS


class _Batch:
    def __init__(self, done: Done) -> None:
        self.done = done
        self.retries: dict[Source, dict[MessageRef, Retry]] = {}
        self.is_cut = False


class Holds:
    def __init__(self, runtime: Runtime, dead_letters: DeadLetters) -> None:
        self._runtime = runtime
        self._dead_letters = dead_letters
        self._batches: dict[Consumer, deque[_Batch]] = {}

    def hold(self, consumer: Consumer, tag: int, delay_ms: int, redeliveries: int) -> None:
        """Deliver a message again after a delay, with that count. Raises IllegalState."""
        if not (0 <= delay_ms <= MAX_DELAY_MS and 0 <= redeliveries <= MAX_REDELIVERIES):
            raise IllegalState(
                f"A message can be held for 0 to {MAX_DELAY_MS:,} ms, with a count of 0 to "
                f"{MAX_REDELIVERIES:,}. It stays with its consumer."
            )
        for source, [ref] in consumer.take_to_move(tag):
            retry = Retry(delay_ms, self._runtime.clock.now_ms() + delay_ms, redeliveries)
            self._open_batch(consumer).retries.setdefault(source, {})[ref] = retry

    def count_unstored(self, consumer: Consumer) -> None:
        """For a consumer that closes, since the mark that covers them in a crash may go with it."""
        for batch in self._batches.get(consumer, ()):
            _count_seen(batch)

    def _open_batch(self, consumer: Consumer) -> _Batch:
        batches = self._batches.get(consumer)
        if batches is None:
            batches = self._batches[consumer] = deque()
            self._runtime.spawn(self._store(consumer, batches))
        if not batches or batches[-1].is_cut:
            batches.append(_Batch(consumer.client.moves.begin()))
        return batches[-1]

    async def _store(self, consumer: Consumer, batches: deque[_Batch]) -> None:
        schedule = self._dead_letters.schedule
        while batches:
            batch = batches[0]
            batch.is_cut = True
            outcomes = await asyncio.gather(*(schedule(*each) for each in batch.retries.items()))
            failure = next(filter(None, outcomes), None)
            if failure is not None and not consumer.closed:
                _count_seen(batch)
            batches.popleft().done(failure)
        del self._batches[consumer]


def _count_seen(batch: _Batch) -> None:
    for source, retries in batch.retries.items():
        source.count_seen(list(retries))
