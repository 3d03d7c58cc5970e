"""Store a send once, though a failover client repeats it when the response was lost.

A producer numbers its sends upwards, so it is enough to know the last one that was stored and the
few that were refused. That is written in the same batch as the message.
"""

import struct
from collections import OrderedDict
from collections.abc import Callable

from mantou.core.delivery.connection import Connection
from mantou.core.model.address import connection_of
from mantou.core.model.content import MAX_LONG
from mantou.core.model.errors import BrokerError, Done
from mantou.core.model.live_settings import LiveSettings
from mantou.core.persistence.group_commit import GroupCommit
from mantou.core.persistence.log import Message
from mantou.core.persistence.storage import Batch, ProducerRecord

REFUSED = struct.Struct("<q")
_MAX_REFUSED = 1_024


class Producer:
    __slots__ = (
        "_forgotten",
        "_id",
        "_last",
        "_name",
        "_refused",
        "_sure_from",
        "origin",
        "recorded",
    )

    def __init__(self, record: ProducerRecord, *, recorded: bool) -> None:
        self._id = record.id
        self._name = record.name
        self._last = record.last_sequence  # the last that was staged
        # The first is the lowest sequence of which we can still say that it was not refused.
        numbers = [number for (number,) in REFUSED.iter_unpack(record.refused)]
        self._sure_from = numbers[0] if numbers else 0
        self._refused = dict.fromkeys(numbers[1:])
        self._forgotten = False
        self.recorded = recorded
        self.origin = 0  # the `serial` of the connection that began this numbering

    def begin_again(self, origin: int) -> None:
        self.origin, self._last, self._sure_from, self._refused = origin, -1, 0, {}

    def has_seen(self, message: Message) -> bool:
        sequence = message.producer_sequence
        return self._sure_from <= sequence <= self._last and sequence not in self._refused

    def refuse(self, sequence: int) -> None:
        self._refused[sequence] = None
        if len(self._refused) > _MAX_REFUSED:
            # Taking an old repeat for new may store it twice, but can never lose it.
            oldest = next(iter(self._refused))
            del self._refused[oldest]
            self._sure_from = min(max(self._sure_from, oldest + 1), MAX_LONG)

    def track(self, sequence: int, done: Done) -> tuple[Done, Callable[[Batch], None]]:
        """Note a send that is being staged. Return its `done`, and the write that goes with it."""
        self._last = max(self._last, sequence)
        self._refused.pop(sequence, None)

        def finished(error: BrokerError | None) -> None:
            if error is not None:
                self.refuse(sequence)
            done(error)

        return finished, self.save

    def forget(self) -> None:
        self._forgotten = True

    def save(self, batch: Batch) -> None:
        self.recorded = True
        numbers = [self._sure_from, *self._refused] if self._refused or self._sure_from else []
        record = ProducerRecord(
            self._id, self._name, self._last, b"".join(map(REFUSED.pack, numbers))
        )
        batch.records[ProducerRecord, self._id] = None if self._forgotten else record

    def saved(self, committed: bool) -> None:
        pass


class Deduplicator:
    def __init__(self, commits: GroupCommit, settings: LiveSettings) -> None:
        self._commits = commits
        self._settings = settings
        self._producers: OrderedDict[str, Producer] = OrderedDict()

    def restore(self, record: ProducerRecord) -> None:
        self._producers[record.name] = Producer(record, recorded=True)

    def producer(self, client: Connection, message: Message) -> Producer | None:
        """None for an ID that is not the client's own, so that it cannot mask another's sends."""
        name = message.producer_id
        if connection_of(name) != client.connection_id:
            return None
        if client.user is not None:
            name = f"{client.user.name}\0{name}"
        producer = self._producers.get(name) or self._add(name)
        self._producers.move_to_end(name)
        if not client.reconnected and producer.origin != client.serial:
            producer.begin_again(client.serial)  # A new connection has an old one's ID.
        return producer

    def _add(self, name: str) -> Producer:
        record = ProducerRecord(self._commits.next_id(), name, -1, b"")
        producer = self._producers[name] = Producer(record, recorded=False)
        if len(self._producers) > self._settings.now.limits.max_remembered_producers:
            oldest = self._producers.popitem(last=False)[1]
            oldest.forget()
            if oldest.recorded:
                self._commits.save_soon(oldest)
        return producer
