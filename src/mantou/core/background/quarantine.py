"""Keep messages that fail their checksum out of the traffic, and move them to a queue of their own.

That takes two commits. The first needs no room: it stores the loss, and a note for each message.
From then on no reader is given the message, and its log is not trimmed past it. The second
replaces the message and its note by a copy in the quarantine, and is tried until there is room.
So a crash at any point leaves one report and one copy.
"""

import struct
from functools import partial
from itertools import islice, takewhile
from typing import TYPE_CHECKING, Final, NamedTuple

from mantou.core.destinations.queue import Queue
from mantou.core.destinations.subscription import subscribers_of
from mantou.core.model.address import QUARANTINE
from mantou.core.model.content import Body, BodyKind, Content, Long, Value
from mantou.core.model.errors import Done, StoreError
from mantou.core.model.pacer import Pacer
from mantou.core.model.settings import MB
from mantou.core.persistence.checksums import FLAGS, is_payload_sound
from mantou.core.persistence.group_commit import RETRY_MS, Change, Saveable, Settlement, until_done
from mantou.core.persistence.log import Log, Message, MessageRef
from mantou.core.persistence.losses import place_of
from mantou.core.persistence.reader import PAGE_ROWS, first_page
from mantou.core.persistence.storage import Batch, NoteRecord, RecordKey

if TYPE_CHECKING:
    from mantou.core.broker import Broker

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
    def __init__(self, broker: "Broker") -> None:
        self._broker = broker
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
        """Move what waits. The journal must be running."""
        if (self._rows or self._records) and not self._is_moving:
            self._is_moving = True
            self._broker.spawn(self._move_all())

    def load(self, key: RecordKey, where: str, sealed: int, payload: bytes) -> Message | None:
        """Make the message that a record holds, at a start. If it is damaged, the record goes."""
        if is_payload_sound(sealed, payload):
            return self._broker.format.load(sealed & FLAGS, payload)
        note_id = self._broker.commits.next_id()
        self._records[note_id] = _Record(where, payload)
        self._write(key, None)
        self._write((NoteRecord, note_id), NoteRecord(note_id, _RECORD_NOTE + where, payload))
        self._broker.losses.add(where, 1, CAUSE)
        return None

    def take(self, log: Log, refs: list[MessageRef]) -> None:
        """These were read and are damaged. Only for journal jobs."""
        new = []
        for ref in refs:
            is_removed = log.held.get(ref.seq)
            if ref.seq in self._rows or log.dropped:
                continue
            if is_removed is None or ref.seq in log.gaps.hidden:
                new.append(ref)
            elif not is_removed and isinstance(log.owner, Queue):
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
        unread = [p for p in refs if p.seq not in found and log.held.get(p.seq) is False]
        damaged = [ref for ref in unread if ref.seq in log.damaged]
        self._admit(log, damaged)
        if missing := len(unread) - len(damaged):
            self._broker.losses.add(place_of(log), missing, MISSING)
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
        self._broker.losses.add(place_of(log), len(refs), CAUSE)
        for cursor in log.cursors:
            self._broker.defer(cursor.reader.wake)
        self.start()

    def _withdraw(self, ref: MessageRef) -> None:
        log, seq = ref.log, ref.seq
        self._rows[seq] = log.damaged[seq] = ref
        if isinstance(log.owner, Queue):
            log.owner.take(ref)
            return
        log.hide(seq)
        for cursor in log.cursors:
            cursor.pass_over(seq)
        for subscription in subscribers_of(log):
            if (progress := subscription.progress_if_any(log)) is not None:
                progress.tally, progress.may_skip = None, True
                if seq in progress.unfinished:
                    progress.finish(seq)
                    progress.touch()

    def _write(self, key: RecordKey, note: NoteRecord | None) -> None:
        self._unsaved[key] = note
        self._broker.commits.save_now(self)

    async def _move_all(self) -> None:
        retry_ms = RETRY_MS
        while self._rows or self._records:
            try:
                await self._broker.commits.commit()
                await (self._move_record() if self._records else self._move_rows())
            except Exception as error:
                if retry_ms == RETRY_MS or not isinstance(error, StoreError):
                    self._broker.faults.report("Moving a damaged message", error)
                await Pacer(self._broker.clock, retry_ms).rest()
                retry_ms = min(2 * retry_ms, _MAX_RETRY_MS)
        self._is_moving = False

    async def _move_record(self) -> None:
        note_id, (where, payload) = next(iter(self._records.items()))
        await self._commit([self._copy(where, payload)], [], [note_id], len(payload))
        del self._records[note_id]

    async def _move_rows(self) -> None:
        log = next(iter(self._rows.values())).log
        run = takewhile(lambda ref: ref.log is log, self._rows.values())
        refs = first_page(list(islice(run, PAGE_ROWS)), MB)
        seqs, commits = [ref.seq for ref in refs], log.commits
        rows = await commits.call(partial(commits.store.fetch, seqs, spilled=not log.durable))
        copies = [self._copy(place_of(log), row[8], row[4]) for row in rows]
        settled: list[Settlement] = []
        if isinstance(log.owner, Queue):
            settled.append((log.owner, refs))
        elif not log.dropped:
            stored = {row[0] for row in rows}
            settled.append((_Cutter(), [ref for ref in refs if ref.seq in stored]))
        freed = sum(ref.size for ref in refs) if log.durable else None
        await self._commit(copies, settled, seqs if log.durable else [], freed)
        for seq in seqs:
            del self._rows[seq]
            log.damaged.pop(seq, None)
        commits.untrimmed[log] = None

    async def _commit(
        self, copies: list[Message], settled: list[Settlement], notes: list[int], freed: int | None
    ) -> None:
        def erase(batch: Batch) -> None:
            batch.records.update({(NoteRecord, note_id): None for note_id in notes})

        def stage(done: Done) -> None:
            change = Change(done, copies, settled, [erase], flush=True, is_move=freed is not None)
            change.freed = freed
            self._broker.publisher.stage(change)

        await until_done(stage)

    def _copy(self, where: str, payload: bytes, stored_ms: int | None = None) -> Message:
        broker = self._broker
        properties: dict[str, Value] = {DAMAGED: True, DAMAGED_IN: where}
        if stored_ms is not None:
            properties[STORED_MS] = Long(stored_ms)
        producer_id, sequence = broker.publisher.new_identity()
        content = Content(
            destination=QUARANTINE,
            body=Body(BodyKind.BYTES, payload),
            properties=properties,
            producer_id=producer_id,
            producer_sequence=sequence,
            timestamp_ms=broker.clock.now_ms(),
        )
        return broker.publisher.place_in(broker.destinations.open(QUARANTINE), content)


class _Cutter:
    """Deletes hidden messages from a log that subscribers read, as a part of a change."""

    def leave(self, ref: MessageRef) -> list[Saveable]:
        return ref.log.leave(ref)

    def settle(self, refs: list[MessageRef]) -> None:
        for ref in refs:
            ref.log.cut_out(ref)
