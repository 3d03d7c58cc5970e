"""Keep messages that fail their checksum out of the traffic, and move them to a queue of their own.

That takes two commits. The first needs no room: it stores the loss, and a note for each message.
From then on no reader is given the message, and its log is not trimmed past it. The second
replaces the message and its note by a copy in the quarantine, and is tried until there is room.
So a crash at any point leaves one report and one copy.
"""

import struct
from functools import partial
from itertools import takewhile
from typing import Final, NamedTuple

from mantou.core.delivery.context import DeliveryContext
from mantou.core.destinations.directory import Directory
from mantou.core.destinations.queue import Queue
from mantou.core.destinations.topic import subscribers_of
from mantou.core.model.address import QUARANTINE
from mantou.core.model.content import Body, BodyKind, Content, Long, Value
from mantou.core.model.errors import Done, StoreError
from mantou.core.model.pacer import Pacer
from mantou.core.persistence.checksums import FLAGS, is_payload_sound
from mantou.core.persistence.group_commit import Change, Settlement, until_done
from mantou.core.persistence.log import Log, Message, MessageRef
from mantou.core.persistence.losses import Losses, place_of
from mantou.core.persistence.states import State
from mantou.core.persistence.storage import Batch, NoteRecord, RecordKey
from mantou.core.persistence.store_loop import RETRY_MS, Saveable
from mantou.core.publishing.publisher import Publisher

DAMAGED: Final = "mantouDamaged"
DAMAGED_IN: Final = "mantouDamagedIn"
STORED_MS: Final = "mantouStoredTime"
CAUSE: Final = f"The stored bytes fail their checksum, and go to the queue {QUARANTINE.name}."
MISSING: Final = "Their rows are missing from the store."
# The note of a row has its seq for an ID, and holds its log, ordinal, volume and size.
ROW_NOTE: Final = "damaged:row"
ROW: Final = struct.Struct("<4q")
# That of a message which lay in a record holds its bytes, and its name ends with where that was.
_RECORD_NOTE: Final = "damaged:record:"
_MAX_RETRY_MS: Final = 8_000


class _Record(NamedTuple):
    where: str
    payload: bytes


class Quarantine:
    def __init__(
        self, context: DeliveryContext, losses: Losses, publisher: Publisher, directory: Directory
    ) -> None:
        self._context = context
        self._runtime = context.runtime
        self._losses = losses
        self._publisher = publisher
        self._directory = directory
        # What has yet to be moved, by the ID of its note.
        self._rows: dict[int, MessageRef] = {}
        self._records: dict[int, _Record] = {}
        self._unsaved: dict[RecordKey, NoteRecord | None] = {}
        self._saving: dict[RecordKey, NoteRecord | None] = {}
        self._is_moving = False

    def restore(self, note: NoteRecord, logs: dict[int, Log]) -> None:
        if note.name.startswith(_RECORD_NOTE):
            self._records[note.id] = _Record(note.name.removeprefix(_RECORD_NOTE), note.value)
        elif note.name == ROW_NOTE:
            log_id, *numbers = ROW.unpack(note.value)
            if log_id in logs and note.id > logs[log_id].floor_seq:
                self._withdraw(MessageRef(logs[log_id], note.id, *numbers))
            else:
                self._write((NoteRecord, note.id), None)

    def start(self) -> None:
        """Move what waits. The store loop must be running."""
        if (self._rows or self._records) and not self._is_moving:
            self._is_moving = True
            self._runtime.spawn(self._move_all())

    def load(self, key: RecordKey, where: str, sealed: int, payload: bytes) -> Message | None:
        """Make the message that a record holds, at a start. If it is damaged, the record goes."""
        if is_payload_sound(sealed, payload):
            return self._context.format.load(sealed & FLAGS, payload)
        note_id = self._context.commits.next_id()
        self._records[note_id] = _Record(where, payload)
        self._write(key, None)
        self._write((NoteRecord, note_id), NoteRecord(note_id, _RECORD_NOTE + where, payload))
        self._losses.add(where, 1, CAUSE)
        return None

    def take(self, log: Log, refs: list[MessageRef]) -> None:
        """These were read and are damaged. Only for a job that has its turn at the store."""
        new = []
        for ref in refs:
            if ref.seq in self._rows or log.dropped:
                continue
            if ref.seq not in log.held or ref.seq in log.gaps.hidden:
                new.append(ref)
            elif log.is_taken(ref.seq) and isinstance(log.owner, Queue):
                # A consumer has a sound copy. Nothing is lost unless it gives that up.
                log.damaged[ref.seq] = ref
        for seq in [seq for seq in log.damaged if seq not in log.held]:
            del log.damaged[seq]
        self._admit(log, new)

    def take_unread(
        self, log: Log, refs: list[MessageRef], read: list[Message]
    ) -> list[MessageRef]:
        """Take over those of some messages in flight that are damaged, and return the others."""
        if len(read) == len(refs) or not isinstance(log.owner, Queue):
            return refs
        found = {message.seq for message in read}
        unread = [p for p in refs if p.seq not in found and log.is_taken(p.seq)]
        damaged = [ref for ref in unread if ref.seq in log.damaged]
        self._admit(log, damaged)
        if missing := len(unread) - len(damaged):
            self._losses.add(place_of(log), missing, MISSING)
        return [ref for ref in refs if ref.seq not in self._rows]

    def save(self, batch: Batch) -> None:
        self._saving, self._unsaved = self._unsaved, {}
        batch.records.update(self._saving)

    def saved(self, committed: bool) -> None:
        if not committed:
            self._unsaved = self._saving | self._unsaved
        self._saving = {}

    def _admit(self, log: Log, refs: list[MessageRef]) -> None:
        if not refs:
            return
        for ref in refs:
            self._withdraw(ref)
            if log.durable:
                value = ROW.pack(log.id, ref.ordinal, ref.volume, ref.size)
                self._write((NoteRecord, ref.seq), NoteRecord(ref.seq, ROW_NOTE, value))
        self._losses.add(place_of(log), len(refs), CAUSE)
        for cursor in log.cursors:
            self._runtime.defer(cursor.wake)
        self.start()

    def _withdraw(self, ref: MessageRef) -> None:
        log, seq = ref.log, ref.seq
        self._rows[seq] = log.damaged[seq] = ref
        if isinstance(log.owner, Queue):
            log.owner.group.take_unread(ref, State.MOVING)
            return
        log.hide(seq)
        for cursor in log.cursors:
            cursor.pass_over(seq)
        for subscription in subscribers_of(log):
            if (acks := subscription.acks_if_any(log)) is not None:
                subscription.unreserve([ref])
                acks.recount()
                if seq in acks.unfinished:
                    acks.finish_at(seq)

    def _write(self, key: RecordKey, note: NoteRecord | None) -> None:
        self._unsaved[key] = note
        self._context.commits.save_now(self)

    async def _move_all(self) -> None:
        retry_ms = RETRY_MS
        while self._rows or self._records:
            try:
                await self._context.commits.commit()
                await (self._move_record() if self._records else self._move_rows())
            except Exception as error:
                if retry_ms == RETRY_MS or not isinstance(error, StoreError):
                    self._runtime.faults.report("Moving a damaged message", error)
                await Pacer(self._runtime.clock, retry_ms).rest()
                retry_ms = min(2 * retry_ms, _MAX_RETRY_MS)
        self._is_moving = False

    async def _move_record(self) -> None:
        note_id, (where, payload) = next(iter(self._records.items()))
        await self._commit([self._copy(where, payload)], [], [note_id], len(payload))
        del self._records[note_id]

    async def _move_rows(self) -> None:
        log = next(iter(self._rows.values())).log
        run = takewhile(lambda ref: ref.log is log, self._rows.values())
        refs = self._context.pages.first_page(run)
        seqs, commits = [ref.seq for ref in refs], log.commits
        rows = await commits.call(partial(commits.store.fetch, seqs, spilled=not log.durable))
        copies = [self._copy(place_of(log), row[8], row[4]) for row in rows]
        settled: list[Settlement] = []
        if isinstance(log.owner, Queue):
            settled.append((log.owner.group, refs))
        elif not log.dropped:
            stored = {row[0] for row in rows}
            settled.append((_Cutter(), [ref for ref in refs if ref.seq in stored]))
        freed = sum(ref.size for ref in refs) if log.durable else None
        await self._commit(copies, settled, seqs if log.durable else [], freed)
        for seq in seqs:
            del self._rows[seq]
            log.damaged.pop(seq, None)
        log.note_progress()

    async def _commit(
        self, copies: list[Message], settled: list[Settlement], notes: list[int], freed: int | None
    ) -> None:
        def erase(batch: Batch) -> None:
            batch.records.update({(NoteRecord, note_id): None for note_id in notes})

        def stage(done: Done) -> None:
            change = Change(done, copies, settled, [erase], flush=True, is_move=freed is not None)
            change.freed = freed
            self._publisher.stage(change)

        await until_done(stage)

    def _copy(self, where: str, payload: bytes, stored_ms: int | None = None) -> Message:
        properties: dict[str, Value] = {DAMAGED: True, DAMAGED_IN: where}
        if stored_ms is not None:
            properties[STORED_MS] = Long(stored_ms)
        producer_id, sequence = self._publisher.new_identity()
        content = Content(
            destination=QUARANTINE,
            body=Body(BodyKind.BYTES, payload),
            properties=properties,
            producer_id=producer_id,
            producer_sequence=sequence,
            timestamp_ms=self._runtime.clock.now_ms(),
        )
        return self._publisher.place_in(self._directory.open(QUARANTINE), content)


class _Cutter:
    """Deletes hidden messages from a log that subscribers read, as a part of a change."""

    def stage_removal(self, ref: MessageRef) -> list[Saveable]:
        return ref.log.stage_removal(ref)

    def settle(self, refs: list[MessageRef]) -> None:
        for ref in refs:
            ref.log.cut_out(ref)
