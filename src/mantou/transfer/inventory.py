"""Count what an export holds, and check that its parts fit together.

Memory holds the records, as a broker's does, and nothing for each message.
"""

from dataclasses import dataclass

from mantou.core.destinations import retained, subscription_records
from mantou.core.model.address import Address, Kind, topic
from mantou.core.model.errors import InvalidDestination
from mantou.core.model.subscription_key import Namespace, mqtt_session
from mantou.core.mqtt import records as mqtt_records
from mantou.core.mqtt.filters import Filter
from mantou.core.persistence.checksums import is_payload_sound
from mantou.core.persistence.storage import (
    RETAINED_ID,
    SCHEDULER_ID,
    BranchMessageRecord,
    BranchRecord,
    CounterRecord,
    DestinationRecord,
    LogRecord,
    NoteRecord,
    Record,
    SubscriptionRecord,
)
from mantou.store.embedded import naming
from mantou.transfer.entries import TYPE_NAMES, Entry, StoredMessage


@dataclass(slots=True)
class Totals:
    queues: int = 0
    topics: int = 0
    subscriptions: int = 0
    messages: int = 0
    scheduled: int = 0
    retained: int = 0  # with those that a newer one had only just replaced
    prepared: int = 0
    damaged: int = 0  # of the rows

    @property
    def rows(self) -> int:
        return self.messages + self.scheduled + self.retained


@dataclass(slots=True)
class _Tally:
    log: LogRecord
    seq: int
    count: int = 0
    volume: int = 0


class Inventory:
    """Takes entries in the file's order. Its methods raise ValueError, with what is wrong."""

    def __init__(self) -> None:
        self.totals = Totals()
        self._ids: set[tuple[type, int]] = set()
        self._owners = dict(naming.BUILT_IN)
        self._names: set[str] = set()
        self._tallies: dict[int, _Tally] = {}
        self._sequence = 0
        self._highest = 0

    def add(self, entry: Entry) -> None:
        if isinstance(entry, StoredMessage):
            self._add_message(entry)
            self.totals.damaged += not is_payload_sound(entry.flags, entry.payload)
        else:
            self._add_record(entry)

    def finish(self) -> Totals:
        if self._highest > self._sequence:
            raise ValueError(f"the number {self._highest} is in use, but lies beyond the counter")
        for tally in self._tallies.values():
            log = tally.log
            count = log.last_ordinal - log.removed_count
            volume = log.last_volume - log.removed_volume
            if (tally.count, tally.volume) != (count, volume):
                raise ValueError(
                    f"{self._owners[log.owner_id]} should hold {count:,} messages of {volume:,} "
                    f"bytes, but holds {tally.count:,} of {tally.volume:,}"
                )
        return self.totals

    def _add_record(self, record: Record) -> None:
        key = type(record), record.id
        if record.id < 1 or key in self._ids:
            raise ValueError(f"{TYPE_NAMES[type(record)]} {record.id} needs an ID of its own")
        if flaw := subscription_records.flaw(record) or mqtt_records.flaw(record):
            raise ValueError(flaw)
        self._ids.add(key)
        self._highest = max(self._highest, record.id)
        match record:
            case CounterRecord():
                self._sequence = max(self._sequence, record.value)
            case DestinationRecord():
                address = Address(Kind(record.kind), record.name)
                self._add_owner(record.id, repr(str(address)))
                self.totals.queues += address.is_queue
                self.totals.topics += not address.is_queue
            case SubscriptionRecord():
                name = str(record.key)
                self._add_owner(record.id, name)
                self.totals.subscriptions += record.key.is_durable
                if {part.kind for part in topic(record.topic).parts()} != {Kind.TOPIC}:
                    raise ValueError(f"{name} is not on a topic")
                if record.key.is_shared and (record.client_id or record.no_local):
                    raise ValueError(f"{name} can have neither a client_id nor no_local")
                is_session = record.key.namespace is Namespace.MQTT_SESSION
                if is_session and record.key != mqtt_session(record.client_id):
                    raise ValueError(f'{name} must have the name "mqtt"')
            case NoteRecord(name=mqtt_records.FILTER):
                _check_filter(record)
            case NoteRecord():
                self.totals.retained += record.name.startswith(retained.NOTE_PREFIX)
            case LogRecord():
                if record.owner_id not in self._owners:
                    raise ValueError(f"log {record.id} belongs to nothing that came before it")
                self._tallies[record.id] = _Tally(record, record.floor_seq)
                self._highest = max(self._highest, record.last_seq)
            case BranchRecord():
                self.totals.prepared += 1
            case BranchMessageRecord() if (BranchRecord, record.branch_id) not in self._ids:
                raise ValueError(f"branch message {record.id} belongs to no branch before it")

    def _add_owner(self, owner_id: int, name: str) -> None:
        if owner_id in self._owners or name in self._names:
            raise ValueError(f"{name} is there twice, or shares its ID")
        self._owners[owner_id] = name
        self._names.add(name)

    def _add_message(self, message: StoredMessage) -> None:
        tally = self._tallies.get(message.log_id)
        if tally is None:
            raise ValueError(f"message {message.seq} belongs to no log that came before it")
        if not tally.seq < message.seq <= tally.log.last_seq:
            raise ValueError(f"message {message.seq} is repeated, or out of its log's order")
        tally.seq = message.seq
        tally.count += 1
        tally.volume += len(message.payload)
        if tally.log.owner_id == SCHEDULER_ID:
            self.totals.scheduled += 1
        elif tally.log.owner_id == RETAINED_ID:
            self.totals.retained += 1
        else:
            self.totals.messages += 1


def _check_filter(note: NoteRecord) -> None:
    try:
        Filter(*mqtt_records.read(note)[1:]).check()
    except InvalidDestination as error:
        raise ValueError(f"in note {note.id}, {str(error).rstrip('.')}") from None
