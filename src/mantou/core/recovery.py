"""Rebuild the broker from the store's records. No message is read, however many there are."""

from collections import defaultdict
from typing import TYPE_CHECKING, Any, TypeVar

from mantou.core.destinations.destination import Destination
from mantou.core.destinations.queue import Queue
from mantou.core.destinations.subscription import Subscription
from mantou.core.model.address import Address, Kind
from mantou.core.model.errors import InvalidSelector, StoreError
from mantou.core.persistence import gaps
from mantou.core.persistence.log import Log, MessageRef
from mantou.core.persistence.metadata import UNFINISHED_IMPORT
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
from mantou.core.selector import Selector
from mantou.core.sessions.xa import ACKNOWLEDGED, Branch, Xid

if TYPE_CHECKING:
    from mantou.core.broker import Broker

R = TypeVar("R", bound=Record)


class Recovery:
    def __init__(self, broker: "Broker", records: list[Record]) -> None:
        self._broker = broker
        self._records: dict[type, list[Any]] = defaultdict(list)
        for record in sorted(records, key=lambda record: record.id):
            self._records[type(record)].append(record)
        scheduled = broker.scheduler.queue
        self._owners: dict[int, Destination | Subscription] = {scheduled.id: scheduled}
        self._logs: dict[int, Log] = {}

    def run(self) -> None:
        broker = self._broker
        self._heed_unfinished_work()
        broker.commits.sequence = max((r.value for r in self._all(CounterRecord)), default=0)
        for record in self._all(DestinationRecord):
            destination = broker.destinations.add(
                record.id, Address(Kind(record.kind), record.name)
            )
            destination.recorded = True
            destination.paused = bool(record.paused)
            self._owners[record.id] = destination
        self._restore_subscriptions()
        self._restore_logs()
        self._restore_positions()
        for note in self._all(NoteRecord):
            broker.losses.restore(note)
            broker.quarantine.restore(note, self._logs)
        self._restore_branches()
        for producer in self._all(ProducerRecord):
            broker.deduplicator.restore(producer)
        for note in self._all(NoteRecord):
            broker.metadata.restore(note)
        broker.retained.restore()

    def _all(self, kind: type[R]) -> list[R]:
        return self._records[kind]

    def _heed_unfinished_work(self) -> None:
        for note in self._all(NoteRecord):
            if note.name == UNFINISHED_IMPORT:
                raise StoreError(note.value.decode(errors="replace"))

    def _restore_subscriptions(self) -> None:
        broker = self._broker
        selectors: dict[str, Selector] = {}
        for record in self._all(SubscriptionRecord):
            if record.selector and record.selector not in selectors:
                try:
                    selectors[record.selector] = Selector(record.selector, broker.limits)
                except InvalidSelector as error:
                    raise StoreError(
                        f"The selector of the stored subscription {record.name!r} of client "
                        f"{record.client_id!r} is refused under the present limits. {error}"
                    ) from None
            address = Address(Kind.TOPIC, record.topic)
            subscription = Subscription(broker, record, address, selectors.get(record.selector))
            self._owners[record.id] = broker.subscriptions.add(subscription)
            if not record.last_seen_ms:
                broker.commits.save_soon(subscription)

    def _restore_logs(self) -> None:
        broker = self._broker
        for record in self._all(LogRecord):
            owner = self._owners.get(record.owner_id)
            if owner is None:
                raise StoreError(
                    f"The store is inconsistent: log {record.id} belongs to nothing. Run "
                    "'mantou store check', and restore a backup."
                )
            if isinstance(owner, Subscription):
                log = owner.private = Log(
                    broker.commits, record.id, owner, record.priority, durable=True
                )
                log.is_private = True
            else:
                log = owner.add_log(record.id, True, record.priority)
            log.restore(record)
            self._logs[record.id] = log
            if record.next_due_ms and log.count:
                sweep = owner.sweep if isinstance(owner, Queue) else broker.backlog_expiry.sweep
                sweep.watch(log, record.next_due_ms)
            if log.count and not isinstance(owner, Queue):
                broker.commits.untrimmed[log] = None
        for note in self._all(NoteRecord):
            if note.name.startswith(gaps.NOTE_PREFIX) and note.id in self._logs:
                log = self._logs[note.id]
                log.gaps.restore(note)
                log.held.update(dict.fromkeys(log.gaps.hidden, True))
                log.trim_if_empty()
                if log.count:  # Subscribers may have passed a jump whose audit had to wait.
                    broker.audits.owe(log)

    def _restore_positions(self) -> None:
        for record in self._all(PositionRecord):
            owner, log = self._owners.get(record.owner_id), self._logs.get(record.log_id)
            if isinstance(owner, Queue) and log in owner.progress:
                owner.progress[log].restore(record)
            elif log is not None and isinstance(owner, Subscription):
                progress = owner.progress(log)
                progress.id = record.id
                progress.restore(record)

    def _restore_branches(self) -> None:
        broker = self._broker
        branches = {}
        for record in self._all(BranchRecord):
            xid = Xid(record.format_id, record.global_id, record.qualifier)
            branch = branches[record.id] = Branch(broker, xid, record.owner, None)
            branch.id = record.id
            for source_id, log_id, *where in ACKNOWLEDGED.iter_unpack(record.acknowledged):
                source, log = self._owners.get(source_id), self._logs.get(log_id)
                if source is not None and log is not None:
                    self._reclaim(branch, source, MessageRef(log, *where))
            broker.branches.add(branch)
        for message in self._all(BranchMessageRecord):
            branch = branches[message.branch_id]
            key, name = (BranchMessageRecord, message.id), f"the prepared transaction {branch.xid}"
            if sound := broker.quarantine.load(key, name, message.encoding, message.payload):
                branch.message_ids.append(message.id)
                branch.add_recovered(sound)
        for branch in branches.values():
            branch.hold_room()

    def _reclaim(self, branch: Branch, source: Destination | Subscription, ref: MessageRef) -> None:
        if isinstance(source, Subscription):
            progress = source.progress(ref.log)
            if ref.seq in progress.returned:
                del progress.returned[ref.seq]
                branch.recovered.append((source, [progress.unfinished[ref.seq]]))
        elif isinstance(source, Queue) and ref.seq > ref.log.floor_seq:
            ref.log.held[ref.seq] = False
            branch.recovered.append((source, [ref]))
