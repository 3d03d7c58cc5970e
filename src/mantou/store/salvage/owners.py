"""Give every message a log, and every log an owner from which someone can take it."""

from collections import defaultdict
from collections.abc import Callable
from typing import Final

from mantou.core.destinations.destination import DEFAULT_PRIORITY
from mantou.core.destinations.subscription import PRIVATE_PRIORITY
from mantou.core.model.address import Address, Kind, queue
from mantou.core.model.message import PRIVATE, RETAINED_ROW
from mantou.core.model.subscription_key import Namespace
from mantou.core.model.topic_filters import reaches
from mantou.core.mqtt import records as mqtt_records
from mantou.core.persistence.log import Message
from mantou.core.persistence.storage import (
    RETAINED_ID,
    SCHEDULER_ID,
    DestinationRecord,
    LogRecord,
    NoteRecord,
    PositionRecord,
    SubscriptionRecord,
)
from mantou.store import mqtt_notes
from mantou.store.embedded import naming
from mantou.store.salvage.messages import Messages
from mantou.store.salvage.records import Records
from mantou.store.salvage.report import Report

PREFIX: Final = "Mantou.Salvaged"
CLIENT_ID: Final = "mantou-salvage"
_NOBODY: Final = -2  # in the place of an owner that is not known
_RECORD_LOST: Final = (
    "The record of a durable subscription cannot be read, so it must subscribe again."
)
_FILTER_LOST: Final = "One of its topic filters cannot be read, so its client starts afresh."
_FILTER_IN_DOUBT: Final = "An MQTT session may have lost a topic filter, and must subscribe again."


class Owners:
    def __init__(
        self, records: Records, messages: Messages, report: Report, next_id: Callable[[], int]
    ) -> None:
        self._records, self._messages = records, messages
        self._report, self._next_id = report, next_id
        self._logs = records.sound(LogRecord)
        self._destinations = records.sound(DestinationRecord)
        self._subscriptions = records.sound(SubscriptionRecord)
        self._filters = mqtt_notes.names_by_session(records.sound(NoteRecord).values())
        self._causes: dict[int, str] = {}  # by absent subscription, if it is not its record
        self._ids = {self.address(key): key for key in self._destinations}
        self._priorities: dict[int, set[int]] = defaultdict(set)  # that each owner has a log of
        self._readers: dict[int, set[int]] = defaultdict(set)  # by log: who has a position in it
        for position in records.sound(PositionRecord).values():
            self._readers[position.log_id].add(position.owner_id)

    def address(self, owner_id: int) -> Address | None:
        record = self._destinations.get(owner_id)
        return record and Address(Kind(record.kind), record.name)

    def is_queue(self, owner_id: int) -> bool:
        address = self.address(owner_id)
        return address.is_queue if address else owner_id in naming.BUILT_IN

    def name(self, owner_id: int) -> str:
        if owner_id in self._subscriptions:
            return naming.of_owner(self._subscriptions[owner_id])
        return str(self.address(owner_id) or naming.BUILT_IN[owner_id])

    def followers(self, log: LogRecord) -> list[int]:
        """Those that may have a position in it."""
        address = self.address(log.owner_id)
        if log.owner_id == RETAINED_ID:
            return []
        if address is None or address.is_queue:
            return [log.owner_id]
        return self._subscribers(address)

    def restore(self, orphans: list[int], *, is_complete: bool) -> list[int]:
        """Return the logs that were made for these ids, of which only messages are left."""
        absent = self._absent_subscriptions(is_complete)
        known = {*naming.BUILT_IN, *self._destinations, *self._subscriptions, *absent}
        homeless = []
        for log in self._logs.values():
            if log.owner_id in known and log.priority not in self._priorities[log.owner_id]:
                self._priorities[log.owner_id].add(log.priority)
            else:
                homeless.append(log)
        for log in homeless:
            self._house(log, log.priority)
        made = [self._adopt(log_id) for log_id in orphans]
        for key, hint in absent.items():
            self._stand_in(key, hint)
        return made

    def parking(self, number: int) -> int:
        """A queue for messages whose place is not known."""
        return self._destination(queue(f"{PREFIX}.{number}"))

    def _absent_subscriptions(self, is_complete: bool) -> dict[int, SubscriptionRecord | None]:
        absent = dict(self._records.lost(SubscriptionRecord))
        self._end_sessions_that_lack_filters(absent)
        named = {log.owner_id for log in self._logs.values() if log.priority == PRIVATE_PRIORITY}
        for log_id, readers in self._readers.items():
            positions = self._records.sound(PositionRecord)
            named |= readers - {positions[log_id].owner_id if log_id in positions else None}
        for key in () if is_complete else named - {*naming.BUILT_IN, *self._destinations}:
            if key not in self._subscriptions:
                absent.setdefault(key, None)
        if SubscriptionRecord in self._records.unaccounted:
            absent[self._next_id()] = None
        return absent

    def _end_sessions_that_lack_filters(self, absent: dict[int, SubscriptionRecord | None]) -> None:
        """A client that found its session would not subscribe again."""
        sessions = {
            key
            for key, record in self._subscriptions.items()
            if record.key.namespace is Namespace.MQTT_SESSION
        }
        is_untraced = NoteRecord in self._records.unaccounted
        for key, hint in self._records.lost(NoteRecord).items():
            if hint is None:
                is_untraced |= key not in self._logs
            elif hint.name == mqtt_records.FILTER:
                if (session_id := mqtt_notes.session_of(hint)) not in sessions:
                    is_untraced = True
                elif session_id not in absent:
                    absent[session_id] = self._subscriptions.pop(session_id)
                    self._causes[session_id] = _FILTER_LOST
        if is_untraced and sessions:
            absent[key := self._next_id()] = None
            self._causes[key] = _FILTER_IN_DOUBT

    def _adopt(self, log_id: int) -> int:
        hint = self._records.lost(LogRecord).get(log_id)
        if log_id not in self._records.lost(LogRecord) and log_id not in self._readers:
            self._messages.move(log_id, log_id := self._next_id())  # The id may be the damage.
        own = self._records.sound(PositionRecord).get(log_id)  # A queue's has its log's id.
        owner_id = own.owner_id if own else _NOBODY
        sample = self._messages.sample(log_id)
        if sample and sample[0].flags & RETAINED_ROW == RETAINED_ROW:
            owner_id = RETAINED_ID
        elif hint is not None and hint.priority == PRIVATE_PRIORITY and not own:
            owner_id = hint.owner_id if hint.owner_id in self._subscriptions else _NOBODY
        elif sample and sample[0].flags & PRIVATE:
            owner_id = min(self._readers[log_id] & self._subscriptions.keys(), default=_NOBODY)
        self._house(LogRecord(log_id, owner_id, 0, 0, 0, 0, 0, 0, 0, 0), None)
        return log_id

    def _house(self, log: LogRecord, priority: int | None) -> None:
        """A log that has lost its owner or, with no `priority`, its record."""
        rows = self._messages.totals(log.id).rows
        owed = max(self._records.newest_ordinal(log.id), log.last_ordinal) - log.removed_count
        if not rows and owed <= 0:
            self._logs.pop(log.id, None)
            return
        sample = self._messages.sample(log.id)
        owner_id: int | None = log.owner_id
        if owner_id in self._subscriptions:
            wishes = [PRIVATE_PRIORITY]
        elif owner_id == RETAINED_ID:
            wishes = [DEFAULT_PRIORITY]
        else:
            # Logs of any priority are read, and new messages go to the default one.
            own = sample[0].priority if sample else DEFAULT_PRIORITY
            wishes = [DEFAULT_PRIORITY if priority is None else priority, own, *range(9, -1, -1)]
            if owner_id != SCHEDULER_ID and owner_id not in self._destinations:
                owner_id = None if sample is None else self._by_payload(log, *sample)
        if owner_id is None or self._priorities[owner_id].issuperset(wishes):
            if not rows:
                cause = "Their rows cannot be read, and nobody can tell whose they were."
                self._report.lose("", owed, cause)
                self._logs.pop(log.id, None)
                return
            owner_id, wishes = self.parking(log.id), list(range(DEFAULT_PRIORITY, 10))
            cause = f"Nobody can tell whose these were. They are in {self.name(owner_id)}."
            self._report.lose("", rows, cause)
        else:
            self._report.repairs.append(f"{self.name(owner_id)} was found again by its messages.")
        free = next(each for each in wishes if each not in self._priorities[owner_id])
        self._priorities[owner_id].add(free)
        self._logs[log.id] = log._replace(owner_id=owner_id, priority=free)

    def _by_payload(self, log: LogRecord, message: Message, due_ms: int) -> int | None:
        is_job = due_ms not in (0, message.due_ms)  # It is due when it fires.
        if log.owner_id == _NOBODY and is_job:
            return SCHEDULER_ID
        address = message.address
        if message.flags & PRIVATE or address.is_temporary or len(address.parts()) > 1:
            return None
        readers = self._readers[log.id]
        if readers and address.is_queue != (log.id in self._records.sound(PositionRecord)):
            return None
        if address.kind == Kind.TOPIC and not (readers or self._subscribers(address)):
            return None  # The broker would clear it away.
        return self._destination(address, log.owner_id)

    def _subscribers(self, topic: Address) -> list[int]:
        return [key for key, record in self._subscriptions.items() if self._hears(record, topic)]

    def _hears(self, record: SubscriptionRecord, topic: Address) -> bool:
        address = Address(Kind.TOPIC, record.topic)
        if not record.key.is_mqtt:
            return any(part.overlaps(topic) for part in address.parts())
        names = [address] if record.key.is_shared else self._filters[record.id]
        return any(name.overlaps(topic) and reaches(name, topic) for name in names)

    def _destination(self, address: Address, old_id: int = 0) -> int:
        if address not in self._ids:
            is_free = old_id in self._records.lost(DestinationRecord)
            key = old_id if is_free and old_id not in self._destinations else self._next_id()
            self._destinations[key] = DestinationRecord(key, int(address.kind), address.name, 0)
            self._ids[address] = key
        return self._ids[address]

    def _stand_in(self, key: int, hint: SubscriptionRecord | None) -> None:
        """It takes over the positions. Without one, a log is read from its start."""
        is_traced = hint is not None or key in self._records.lost(SubscriptionRecord)
        topics = {
            address.name
            for log in self._logs.values()
            if (address := self.address(log.owner_id)) and not address.is_queue
            if key in self._readers[log.id]
            or ((log.id > key or not is_traced) and self._messages.totals(log.id).rows)
        }
        cause = self._causes.get(key, _RECORD_LOST)
        if topics or self._priorities[key]:
            topic = ",".join(sorted(topics)) or PREFIX
            record = SubscriptionRecord(key, CLIENT_ID, str(key), topic, "", 0, "", 0, 0, 0)
            self._subscriptions[key] = record._replace(last_seen_ms=-self._report.found_ms)
            cause += f" What it may be owed is kept for the {naming.of_owner(record)}."
        self._report.lose(naming.of_owner(hint) if hint else "", None, cause)
