"""A session's unfinished exchanges with QoS 2, which make each message count exactly once.

A packet ID that comes in is stored in the commit of its message, and its deletion before PUBCOMP.
One that goes out is stored before its PUBLISH, and its message is finished before PUBREL. So after
a crash the message alone tells which of the two is to be sent again.
"""

from functools import partial
from typing import NamedTuple

from mantou.core.destinations.subscription import Subscription
from mantou.core.model.errors import BrokerError, Done
from mantou.core.mqtt import records
from mantou.core.mqtt.records import Records
from mantou.core.persistence.log import Message, MessageRef
from mantou.core.persistence.pages import Pages
from mantou.core.persistence.storage import Batch, NoteRecord
from mantou.core.sessions.sender import Sender


class Sent(NamedTuple):
    note_id: int
    log_id: int
    seq: int


class Exchanges:
    __slots__ = ("_arriving", "_ids_by_seq", "_records", "_subscription", "received", "sent")

    def __init__(self, notes: Records, subscription: Subscription | None) -> None:
        self._records = notes
        self._subscription = subscription  # None: nothing is stored
        # By packet ID.
        self.received: dict[int, int] = {}  # with the ID of its note
        self.sent: dict[int, Sent] = {}
        self._arriving: dict[int, list[Done]] = {}  # and who waits for the outcome
        self._ids_by_seq: dict[int, int] = {}  # of those sent that have had no PUBREC

    def receive(self, packet_id: int, message: Message, sender: Sender, done: Done) -> None:
        """Send a message, unless this packet ID has done so. A repeat shares the first's fate."""
        if packet_id in self._arriving:
            self._arriving[packet_id].append(done)
        elif packet_id in self.received:
            done(None)
        else:
            self._arriving[packet_id] = [done]
            is_stored = self._subscription is not None
            self.received[packet_id] = self._records.commits.next_id() if is_stored else 0
            write = partial(self._write, packet_id) if is_stored else None
            sender.send(message, partial(self._arrived, packet_id), None, write)

    def release(self, packet_id: int, done: Done) -> None:
        """Let the packet ID stand for another message, once `done` has heard of no error."""
        if packet_id in self._arriving:
            self._arriving[packet_id].append(lambda _: self.release(packet_id, done))
            return
        self._records.delete(self.received.pop(packet_id, 0))
        if self._subscription is None:
            done(None)
        else:  # also for an unknown one, whose deletion may not be stored yet
            self._records.commits.flush(done)

    def id_of(self, ref: MessageRef) -> int:
        """The packet ID under which the client may have this message already, or 0."""
        return self._ids_by_seq.get(ref.seq, 0)

    def begin(self, packet_id: int, ref: MessageRef) -> None:
        """Flush the commits before the PUBLISH."""
        assert self._subscription is not None
        fields = self._subscription.id, packet_id, ref.log.id, ref.seq
        self.add(packet_id, Sent(self._records.put(0, records.SENT, *fields), ref.log.id, ref.seq))

    def add(self, packet_id: int, sent: Sent) -> None:
        self.sent[packet_id] = sent
        self._ids_by_seq[sent.seq] = packet_id

    def note_received(self, packet_id: int) -> None:
        """Finish its message too, and flush the commits before the PUBREL."""
        sent = self.sent.get(packet_id)
        if sent is not None and self._ids_by_seq.get(sent.seq) == packet_id:
            del self._ids_by_seq[sent.seq]

    def complete(self, packet_id: int) -> None:
        if packet_id in self.sent:
            self.note_received(packet_id)
            self._records.delete(self.sent.pop(packet_id).note_id)

    def to_release(self) -> list[int]:
        """At a new connection: those that are owed a PUBREL, since no message will come."""
        if not self.sent or (subscription := self._subscription) is None:
            return []
        positions = {log.id: subscription.acks(log) for log in subscription.logs()}
        for packet_id, (_, log_id, seq) in self.sent.items():
            if log_id not in positions or not positions[log_id].is_pending(seq):
                self.note_received(packet_id)
        return [each for each, sent in self.sent.items() if self._ids_by_seq.get(sent.seq) != each]

    def unreceived(self) -> list[int]:
        """Those that have had no PUBREC."""
        return list(self._ids_by_seq.values())

    async def expiry_of(self, packet_id: int, pages: Pages) -> int:
        """When its message expires: 0 for never, and long ago if it has left the store."""
        sent, subscription = self.sent[packet_id], self._subscription
        for log in subscription.logs() if subscription is not None else ():
            if log.id == sent.log_id and not log.is_gone(sent.seq):
                found = await pages.fetch(log, [MessageRef(log, sent.seq, 0, 0, 0)])
                return found[0].due_ms if found else 1
        return 1

    def end(self) -> None:
        self._subscription = None
        for note_id in [*self.received.values(), *(sent.note_id for sent in self.sent.values())]:
            self._records.delete(note_id)

    def _write(self, packet_id: int, batch: Batch) -> None:
        if self._subscription is not None:
            note_id = self.received[packet_id]
            note = records.note(note_id, records.RECEIVED, self._subscription.id, packet_id)
            batch.records[NoteRecord, note_id] = note

    def _arrived(self, packet_id: int, error: BrokerError | None) -> None:
        if error is not None:
            del self.received[packet_id]
        for done in self._arriving.pop(packet_id):
            done(error)
