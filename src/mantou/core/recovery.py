"""Rebuild the broker from the store's records. No backlog is read, however long it is."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, TypeVar

from mantou.core.background.audits import Audits
from mantou.core.background.quarantine import Quarantine
from mantou.core.destinations import conversions, retained, subscription_records
from mantou.core.destinations.context import DestinationContext
from mantou.core.destinations.destination import Destination
from mantou.core.destinations.directory import Directory
from mantou.core.destinations.queue import Queue
from mantou.core.destinations.retained import Retained
from mantou.core.destinations.subscription import HELD_PREFIX, Subscription
from mantou.core.destinations.subscriptions import Subscriptions
from mantou.core.destinations.topic import IMPLICIT_PREFIX, Topic
from mantou.core.model.address import Address, Kind
from mantou.core.model.errors import Done, InvalidSelector, StoreError
from mantou.core.mqtt import records as mqtt_records
from mantou.core.mqtt.sessions import Sessions
from mantou.core.persistence import gaps
from mantou.core.persistence.group_commit import Change, until_done
from mantou.core.persistence.log import Log, MessageRef
from mantou.core.persistence.losses import Losses
from mantou.core.persistence.metadata import UNFINISHED_IMPORT, Metadata
from mantou.core.persistence.states import State
from mantou.core.persistence.storage import (
    BranchMessageRecord,
    BranchRecord,
    CounterRecord,
    DestinationRecord,
    LogRecord,
    NoteRecord,
    PositionRecord,
    ProducerRecord,
    Record,
    SubscriptionRecord,
)
from mantou.core.persistence.unfinished import stored_positions
from mantou.core.publishing.deduplicator import Deduplicator
from mantou.core.publishing.retroactive import Retroactive
from mantou.core.selector import Selector
from mantou.core.sessions.xa import ACKNOWLEDGED, Branch, Branches, Xid

R = TypeVar("R", bound=Record)


@dataclass(frozen=True, slots=True, kw_only=True)
class Recovering:
    """The parts that have something in the store."""

    context: DestinationContext
    metadata: Metadata
    losses: Losses
    directory: Directory
    subscriptions: Subscriptions
    jobs: Queue
    retained: Retained
    retroactive: Retroactive
    mqtt: Sessions
    deduplicator: Deduplicator
    quarantine: Quarantine
    audits: Audits
    branches: Branches


class Recovery:
    def __init__(self, parts: Recovering, records: list[Record]) -> None:
        self._parts = parts
        self._commits = parts.context.delivery.commits
        self._records: dict[type, list[Any]] = defaultdict(list)
        for record in sorted(records, key=lambda record: record.id):
            self._records[type(record)].append(record)
        self._owners: dict[int, Destination | Subscription] = {
            each.id: each for each in (parts.jobs, parts.retained)
        }
        self._retained_index = self._take_notes(retained.INDEX_PREFIX)
        self._logs: dict[int, Log] = {}

    def run(self) -> None:
        parts = self._parts
        self._heed_unfinished_work()
        self._commits.sequence = max((r.value for r in self._all(CounterRecord)), default=0)
        for record in self._all(DestinationRecord):
            destination = parts.directory.add(record.id, Address(Kind(record.kind), record.name))
            destination.recorded = True
            if isinstance(destination, Queue):
                destination.group.paused = bool(record.paused)
            self._owners[record.id] = destination
        self._restore_subscriptions()
        self._restore_logs()
        self._restore_positions()
        self._restore_declared()
        self._restore_shared()
        for note in self._all(NoteRecord):
            parts.losses.restore(note)
            parts.quarantine.restore(note, self._logs)
        self._restore_branches()
        for producer in self._all(ProducerRecord):
            parts.deduplicator.restore(producer)
        for note in self._all(NoteRecord):
            parts.metadata.restore(note)
        for owner in self._owners.values():
            if isinstance(owner, Subscription):
                parts.subscriptions.end_if_deserted(owner)

    async def finish(self) -> None:
        """What takes the store loop, and has to be done before a client comes."""
        parts = self._parts
        await parts.retained.restore(self._retained_index)
        await self._move_retained_notes()
        for subscription in parts.subscriptions:
            parts.retroactive.resume(subscription)

    def _all(self, kind: type[R]) -> list[R]:
        return self._records[kind]

    def _take_notes(self, prefix: str) -> list[NoteRecord]:
        """Their owners write these themselves, so the metadata need not remember them."""
        notes = self._all(NoteRecord)
        taken = [note for note in notes if note.name.startswith(prefix)]
        notes[:] = [note for note in notes if not note.name.startswith(prefix)]
        return taken

    def _heed_unfinished_work(self) -> None:
        for note in self._all(NoteRecord):
            if note.name == UNFINISHED_IMPORT:
                raise StoreError(note.value.decode(errors="replace"))

    def _restore_subscriptions(self) -> None:
        parts = self._parts
        limits = parts.context.delivery.settings.now.limits
        selectors: dict[str, Selector] = {}
        for each in (*self._records[SubscriptionRecord], *self._records[NoteRecord]):
            if flaw := subscription_records.flaw(each) or mqtt_records.flaw(each):
                raise _inconsistent(flaw)
        subscriptions: dict[int, Subscription] = {}
        for record in self._all(SubscriptionRecord):
            if record.selector and record.selector not in selectors:
                try:
                    selectors[record.selector] = Selector(record.selector, limits)
                except InvalidSelector as error:
                    raise StoreError(
                        f"The selector of the stored {record.key} is refused under the present "
                        f"limits. {error}"
                    ) from None
            address = Address(Kind.TOPIC, record.topic)
            subscription = Subscription(
                parts.context, record, address, selectors.get(record.selector)
            )
            self._owners[record.id] = subscriptions[record.id] = subscription
            if not record.last_seen_ms:
                self._commits.save_soon(subscription)
        parts.mqtt.restore(subscriptions, self._take_notes(mqtt_records.PREFIX))
        for subscription in subscriptions.values():
            parts.subscriptions.add(subscription)

    def _restore_logs(self) -> None:
        parts = self._parts
        for record in self._all(LogRecord):
            owner = self._owners.get(record.owner_id)
            if owner is None:
                raise _inconsistent(f"log {record.id} belongs to nothing")
            if isinstance(owner, Subscription):
                log = owner.add_private_log(record.id)
            else:
                log = owner.add_log(record.id, True, record.priority)
            log.restore(record)
            self._logs[record.id] = log
            if record.next_due_ms and log.count:
                sweep = (
                    owner.group.sweep if isinstance(owner, Queue) else parts.context.backlog_expiry
                )
                sweep.watch(log, record.next_due_ms)
            if log.count and not isinstance(owner, Queue):
                log.note_progress()
        for note in self._all(NoteRecord):
            if note.name.startswith(gaps.NOTE_PREFIX) and note.id in self._logs:
                log = self._logs[note.id]
                log.gaps.restore(note)
                log.held.update(dict.fromkeys(log.gaps.hidden, State.GONE))
                log.trim_if_empty()
                if log.count:  # Subscribers may have passed a jump whose audit had to wait.
                    parts.audits.owe(log)

    def _restore_positions(self) -> None:
        for stored in stored_positions(self._all(PositionRecord)):
            record = stored.record
            if not stored.is_whole:
                raise _inconsistent(f"a part of position {record.id} is missing")
            owner, log = self._owners.get(record.owner_id), self._logs.get(record.log_id)
            if isinstance(owner, Queue) and log in owner.group.acks:
                owner.group.acks[log].restore(stored)
            elif log is not None and isinstance(owner, Subscription):
                owner.acks(log).restore(stored)

    def _restore_declared(self) -> None:
        implicit = {note.id for note in self._take_notes(IMPLICIT_PREFIX)}
        for topic in self._owners.values():
            if isinstance(topic, Topic):
                topic.is_declared = topic.id not in implicit

    def _restore_shared(self) -> None:
        subscriptions = self._parts.subscriptions
        for note in self._take_notes(conversions.NOTE_PREFIX):
            key = subscriptions.conversions.restore(note).key
            if subscriptions.get(key) is None:  # A salvage has lost it.
                subscriptions.conversions.end(key)
        for note in self._take_notes(HELD_PREFIX):
            if isinstance(subscription := self._owners.get(note.id), Subscription):
                subscription.held_until_ms = int(note.value)

    def _restore_branches(self) -> None:
        parts = self._parts
        branches = {}
        for record in self._all(BranchRecord):
            xid = Xid(record.format_id, record.global_id, record.qualifier)
            branch = branches[record.id] = parts.branches.add(xid, record.owner, None)
            branch.id = record.id
            for source_id, log_id, *where in ACKNOWLEDGED.iter_unpack(record.acknowledged):
                source, log = self._owners.get(source_id), self._logs.get(log_id)
                if source is not None and log is not None:
                    _reclaim(branch, source, MessageRef(log, *where))
        for message in self._all(BranchMessageRecord):
            branch = branches[message.branch_id]
            key, name = (BranchMessageRecord, message.id), f"the prepared transaction {branch.xid}"
            if sound := parts.quarantine.load(key, name, message.encoding, message.payload):
                branch.message_ids.append(message.id)
                branch.add_recovered(sound)
        for branch in branches.values():
            branch.hold_room()

    async def _move_retained_notes(self) -> None:
        """Before format 5 retained messages were notes."""
        parts = self._parts
        notes, prefix = parts.metadata.at_start, retained.NOTE_PREFIX
        rows, writes = [], []
        for name in [name for name in notes if name.startswith(prefix)]:
            key = NoteRecord, parts.metadata.reserve(name)
            where = f"the retained message of topic://{name.removeprefix(prefix)}"
            if message := parts.quarantine.load(key, where, *retained.unpack(notes.pop(name))):
                rows.append(parts.retained.row_for(message))
                writes.append(parts.metadata.write(name, None))

        def move(done: Done) -> None:
            change = Change(done, rows, writes=writes, is_move=True)
            change.freed = sum(len(row.payload) for row in rows)
            self._commits.submit(change)

        if rows:
            await until_done(move)


def _inconsistent(finding: str) -> StoreError:
    return StoreError(
        f"The store is inconsistent: {finding}. Run 'mantou store check', and restore a backup."
    )


def _reclaim(branch: Branch, owner: Destination | Subscription, ref: MessageRef) -> None:
    if isinstance(owner, Subscription):
        owner.acks(ref.log)
        if (found := owner.group.reclaim(ref)) is not None:
            owner.group.change([found], State.CLAIMED)
            branch.recovered.append((owner.group, [found]))
    elif isinstance(owner, Queue) and ref.seq > ref.log.floor_seq:
        owner.group.take_unread(ref, State.CLAIMED)
        branch.recovered.append((owner.group, [ref]))
