"""The last message of each topic that was sent to be retained, for new subscribers.

Each is a row in a queue of the broker's own, stored in the commit of the message itself. One with
an empty body says that its topic retains nothing. The index is written behind, by a *checkpoint*,
which also deletes the rows that have been replaced. So the stored index lists exactly the rows up
to a position, and a start reads only those after it, or all of them if the index does not add up.
"""

import logging
import struct
from dataclasses import replace
from functools import partial
from typing import Final

from mantou.core.destinations.context import DestinationContext
from mantou.core.destinations.destination import DEFAULT_PRIORITY
from mantou.core.destinations.queue import Queue
from mantou.core.model.address import Address, Kind, queue
from mantou.core.model.content import Content
from mantou.core.model.errors import BrokerError, LimitExceeded, MalformedMessage
from mantou.core.model.message import RETAINED, RETAINED_ROW
from mantou.core.model.settings import KB, Policy
from mantou.core.persistence.due_sweep import DueSweep
from mantou.core.persistence.group_commit import Change
from mantou.core.persistence.large_bodies import Turn
from mantou.core.persistence.log import MESSAGE_OVERHEAD_BYTES, Log, Message, MessageRef
from mantou.core.persistence.states import State
from mantou.core.persistence.storage import RETAINED_ID, Batch, NoteRecord, Record

logger = logging.getLogger("mantou.store")

RETAIN: Final = "ActiveMQ.Retain"
INDEX_PREFIX: Final = "retained-index:"  # of notes, which can all be made again from the rows
_HEAD_NOTE: Final = INDEX_PREFIX + "head"
_POSITION: Final = struct.Struct("<3q")  # a seq, its ordinal, and the number of rows up to there

# Before format 5 each was a note. It holds a zero and the sealed encoding, or in older ones the
# encoding alone, and then the payload.
NOTE_PREFIX: Final = "retained:"
_SEALED: Final = struct.Struct("<xq")

_TICK_MS: Final = 1_000
# Checkpoints may write this much in each tick, and this many times what the messages have.
_BYTES_PER_TICK: Final = 256 * KB
_WRITE_FACTOR: Final = 4


class Retained(Queue):
    def __init__(self, context: DestinationContext) -> None:
        super().__init__(context, RETAINED_ID, queue("Mantou.Retained"))
        self.recorded = True  # it is always there, so it needs no record
        self.index = context.retained
        self.policy = Policy()
        self.group.sweep = DueSweep(context.delivery.runtime, context.delivery.pages)
        self.group.sweep.finish = self._expire_due
        self._head_id = 0
        self._unsaved: dict[int, NoteRecord | None] = {}  # notes that the index does not know of
        self._obsolete: dict[int, MessageRef] = {}  # until a checkpoint has deleted them
        self._allowance_bytes = 0
        self._is_changed = False
        self._is_ticking = False
        self._is_restored = False

    @property
    def last_seq(self) -> int:
        """What is retained after this reaches a subscriber of now as it is published."""
        log = self.logs.get((True, DEFAULT_PRIORITY))
        return 0 if log is None else log.tail.seq

    @property
    def is_changing(self) -> bool:
        """Whether a row is on its way, whose message a new durable subscription may not get."""
        return any(log.staged for log in self.logs.values())

    def is_large(self, address: Address) -> bool:
        entry = self.index.get(address)
        return entry is not None and entry[1] >= self.context.delivery.pages.large.from_bytes

    def clears(self, message: Message) -> bool:
        return message.address in self.index and _is_empty(message.content)

    def check_room(self, message: Message) -> None:
        if not (message.flags & RETAINED or _asks(message)):
            return
        limits, index = self.context.delivery.settings.now.limits, self.index
        old = index.get(message.address)
        growth = len(message.payload) - (0 if old is None else old[1])
        staged = sum(log.staged_bytes for log in self.logs.values()) if old is None else 0
        if growth > 0 and index.volume + staged + growth > limits.max_retained_bytes:
            full = "Retained messages", limits.max_retained_bytes, "max_retained_bytes"
        elif old is None and index.memory_bytes >= limits.max_memory_bytes // 2:
            full = "The names of retained topics", limits.max_memory_bytes // 2, "max_memory_bytes"
        elif growth > 0 and self.commits.store.size_bytes >= limits.max_store_bytes:
            full = "Stored messages", limits.max_store_bytes, "max_store_bytes"
        else:
            return
        if not _is_empty(message.content):
            raise LimitExceeded(
                f"{full[0]} may fill {full[1]:,} bytes in all. Clear some retained ones, by "
                f"sending an empty message that is to be retained, or raise {full[2]}."
            )

    def marked(self, message: Message) -> Message:
        """A topic takes the property off, so that a subscriber who sends it on asks for nothing."""
        if not _asks(message):
            return message
        plain = self.context.delivery.format.build(without_request(message.content))
        plain.flags |= RETAINED
        return plain

    def row_for(self, message: Message) -> Message:
        """What has to be staged along with a message that is to be retained."""
        row = self.context.delivery.format.copy(message)
        row.flags |= RETAINED_ROW
        row.log = self._log(True, DEFAULT_PRIORITY)
        return row

    def forget(self, address: Address) -> None:
        """The store learns it with the next commit."""
        if address in self.index:
            nothing = Content(destination=address, producer_id="ID:mantou:0:0")
            row = self.row_for(self.context.delivery.format.build(nothing))
            self.commits.submit(Change(lambda error: None, [row], is_move=True))

    def append(self, message: Message) -> None:
        message.log.tail = message.ref
        self._note(message)

    def count_dequeued(self, count: int) -> None:
        """Its rows are copies, and no part of the broker's totals."""

    def add_log(self, log_id: int, durable: bool, priority: int) -> Log:
        log = super().add_log(log_id, durable, priority)
        self.acks(log).on_finish.append(self._note_finished)
        return log

    async def read(self, topics: list[Address], through_seq: int) -> list[Message]:
        """The messages of the first few topics, which it takes off the list.

        A large one comes alone, and waits in line for its memory.
        """
        read = partial(self._read_in_turn, topics, through_seq)
        if not self.is_large(topics[0]):
            return await self.commits.call(read)
        large = self.context.delivery.pages.large
        large.wait(turn := Turn(), self._log(True, DEFAULT_PRIORITY).floor())
        try:
            await turn.has_come.wait()
            return await self.commits.call(read)
        finally:
            large.leave(turn)

    async def restore(self, notes: list[NoteRecord]) -> None:
        """Bring the index up to date. The store loop must be running."""
        log, index = self.logs.get((True, DEFAULT_PRIORITY)), self.index
        heads = [note for note in notes if note.name == _HEAD_NOTE]
        seq = ordinal = count = -1
        if len(heads) == 1 and len(heads[0].value) == _POSITION.size:
            self._head_id = heads[0].id
            seq, ordinal, count = _POSITION.unpack(heads[0].value)
        if not (
            log is not None
            and index.restore([note for note in notes if note.name != _HEAD_NOTE])
            and index.count == count == log.count - (log.tail.ordinal - ordinal)
        ):
            index.clear()
            self._unsaved = dict.fromkeys(note.id for note in notes)
            seq = ordinal = 0
        while log is not None and seq < log.tail.seq:
            messages, reached = await self.context.delivery.pages.read(log, seq, ordinal)
            seq, ordinal = reached.seq, reached.ordinal
            for message in messages:
                if message.seq not in log.held:
                    self._note(message)
        self._is_restored = True
        self._keep_ticking()

    def _note(self, message: Message) -> None:
        content, ref = message.content_once(), message.ref
        if _is_empty(content):
            old = self.index.pop(content.destination)
            self._discard(ref)
        else:
            old = self.index.put(content.destination, ref.seq, ref.size)
            if message.due_ms:
                self.group.sweep.watch(ref.log, message.due_ms)
        if old is not None:
            self._discard(MessageRef(ref.log, old[0], 0, 0, old[1]))
        self._allowance_bytes += _WRITE_FACTOR * (ref.size + MESSAGE_OVERHEAD_BYTES)
        self._note_change()

    def _discard(self, ref: MessageRef) -> None:
        if ref.seq not in ref.log.held:  # Otherwise the quarantine has it.
            self.group.take_unread(ref, State.MOVING)
            self._obsolete[ref.seq] = ref

    def _note_finished(self, refs: list[MessageRef]) -> None:
        """The quarantine takes damaged rows without asking."""
        if taken := {ref.seq for ref in refs if self._obsolete.pop(ref.seq, None) is None}:
            for address in self.index.topics_at(taken):
                self.index.pop(address)
            self._note_change()

    async def _expire_due(self, log: Log, refs: list[MessageRef]) -> None:
        if not self._is_restored:  # It may have replaced one that would then come back.
            self.group.sweep.watch(log, 1)
            return
        for message in await self.take_due(log, refs):
            self._obsolete[message.seq] = message.ref
            address = message.content_once().destination
            if self.index.get(address) == (message.seq, message.ref.size):
                self.index.pop(address)
            self._note_change()

    async def _read_in_turn(self, topics: list[Address], through_seq: int) -> list[Message]:
        pages, log = self.context.delivery.pages, self._log(True, DEFAULT_PRIORITY)
        wanted: dict[int, Address] = {}
        refs: list[MessageRef] = []
        room_bytes = pages.sizes.page_bytes
        while topics and room_bytes > 0 and len(refs) < pages.sizes.page_rows:
            entry = self.index.get(address := topics.pop(0))
            if entry is not None and entry[0] <= through_seq:
                if entry[1] >= pages.large.from_bytes:
                    if refs:
                        topics.insert(0, address)
                        break
                    room_bytes = 0
                wanted[entry[0]] = address
                # Any ordinal says that the row has to be there.
                refs.append(MessageRef(log, entry[0], 1, 0, entry[1]))
                room_bytes -= entry[1]
        found = {message.seq: message for message in await pages.fetch_in_turn(log, refs)}
        for seq in wanted.keys() - found.keys():  # Their loss has been counted.
            logger.error("The retained message of %r is lost.", str(wanted[seq]))
            self.index.pop(wanted[seq])
            self._note_change()
        now_ms = self.commits.clock.now_ms()
        return [found[s] for s in wanted if s in found and not 0 < found[s].due_ms <= now_ms]

    def _note_change(self) -> None:
        self._is_changed = True
        self._keep_ticking()

    def _keep_ticking(self) -> None:
        if self._is_changed and self._is_restored and not self._is_ticking:
            self._is_ticking = True
            self.commits.clock.call_later(_TICK_MS, self._tick)

    def _tick(self) -> None:
        self._allowance_bytes += _BYTES_PER_TICK
        if self._allowance_bytes < self.index.changed_bytes:
            self.commits.clock.call_later(_TICK_MS, self._tick)
        elif not self.context.delivery.runtime.stopping:
            self._checkpoint()

    def _checkpoint(self) -> None:
        tail = self._log(True, DEFAULT_PRIORITY).tail
        self._head_id = self._head_id or self.commits.next_id()
        position = _POSITION.pack(tail.seq, tail.ordinal, self.index.count)
        notes = self._unsaved | self.index.take_changes()
        notes[self._head_id] = NoteRecord(self._head_id, _HEAD_NOTE, position)
        self._unsaved, self._allowance_bytes, self._is_changed = {}, 0, False

        def write(batch: Batch) -> None:
            for note_id, note in notes.items():
                batch.records[NoteRecord, note_id] = note

        def done(error: BrokerError | None) -> None:
            if error is not None:
                self._unsaved, self._is_changed = notes, True
            self._is_ticking = False
            self._keep_ticking()

        obsolete = list(self._obsolete.values())
        self.commits.submit(Change(done, (), [(self.group, obsolete)], [write], is_move=True))


def is_index(record: Record) -> bool:
    return isinstance(record, NoteRecord) and record.name.startswith(INDEX_PREFIX)


def unpack(value: bytes) -> tuple[int, bytes]:
    """The sealed encoding and the payload in a note from before format 5."""
    if value[0]:
        return value[0], value[1:]
    return _SEALED.unpack_from(value)[0], value[_SEALED.size :]


def without_request(content: Content) -> Content:
    return replace(content, properties={k: v for k, v in content.properties.items() if k != RETAIN})


def _asks(message: Message) -> bool:
    content = message.content
    is_topic = content.destination.kind == Kind.TOPIC
    return is_topic and content.properties.get(RETAIN) in (True, "true")


def _is_empty(content: Content) -> bool:
    try:
        return not content.body.read()
    except MalformedMessage:
        return False
