"""Make the records agree with the messages that are left, and list what is gone.

What is sound stays as it is. A message keeps its ordinal, so a lost one is a hole in its log, as
an acknowledgement leaves in a queue and expiry in a topic. In doubt a message is repeated.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice
from struct import Struct
from typing import Final

from mantou.core.background import quarantine
from mantou.core.destinations import retained
from mantou.core.destinations.destination import DEFAULT_PRIORITY
from mantou.core.destinations.subscription import HELD_PREFIX
from mantou.core.mqtt import records as mqtt_records
from mantou.core.persistence import gaps
from mantou.core.persistence.checksums import is_payload_sound
from mantou.core.persistence.log import Message
from mantou.core.persistence.storage import (
    RETAINED_ID,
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
from mantou.core.persistence.store_loop import SEQUENCE_BLOCK, SEQUENCE_COUNTER
from mantou.core.persistence.unfinished import UNFINISHED, stored_positions
from mantou.core.sessions.xa import ACKNOWLEDGED, Xid
from mantou.store import mqtt_notes
from mantou.store.embedded import naming
from mantou.store.embedded.manifest import MANIFEST
from mantou.store.salvage.history import History
from mantou.store.salvage.messages import Messages, Totals
from mantou.store.salvage.owners import Owners
from mantou.store.salvage.pages import Trust
from mantou.store.salvage.records import Records
from mantou.store.salvage.report import Damage, Report
from mantou.store.sql.schema import MESSAGES, RECORD_TABLES, Table

# More than the numbers that a broker reserves at a time, and so may have used without a trace.
_SEQUENCE_LEAP: Final = 2 * SEQUENCE_BLOCK
_LISTED_SEQS: Final = 20
_MAX_TIME_MS: Final = 2**44  # A mended header may hold any time.
_QOS_2_LOSS: Final = "The state of an exchange with QoS 2 cannot be read. Its message may repeat."
_MQTT_LOSSES: Final = {
    mqtt_records.SESSION: "An MQTT session's expiry cannot be read, so it waits for its client.",
    mqtt_records.OWED: "An MQTT session gets a filter's retained messages at its next SUBSCRIBE.",
    mqtt_records.RECEIVED: _QOS_2_LOSS,
    mqtt_records.SENT: _QOS_2_LOSS,
    mqtt_records.WILL: "The will of an MQTT client cannot be read, and is not sent.",
}


class Rebuild:
    def __init__(
        self,
        history: History,
        whole: set[Table],
        records: Records,
        messages: Messages,
        report: Report,
    ) -> None:
        self._history, self._records = history, records
        self._messages, self._report = messages, report
        self._has_all_rows = MESSAGES in whole and not messages.unreadable
        self._has_manifest = MANIFEST in whole
        self._logs = records.sound(LogRecord)
        self._notes = records.sound(NoteRecord)
        self._repeating: set[int] = set()  # logs from which something may be delivered again
        self._recounted: set[int] = set()
        # By place, for each of its logs: how many rows are gone, and their `_span`.
        self._missing: dict[str, list[tuple[int, int, int]]] = defaultdict(list)
        counter = records.sound(CounterRecord).get(SEQUENCE_COUNTER)
        self._sequence = max(
            messages.newest_seq(),
            counter.value if counter else 0,
            *(log.last_seq for log in self._logs.values()),
            *(key for kind in RECORD_TABLES for key in records.sound(kind)),
        )
        if self._sequence and (history.holes or counter is None):
            self._sequence += _SEQUENCE_LEAP
        self._owners = Owners(records, messages, report, self._next_id)

    def run(self) -> Iterator[Record]:
        records, report = self._records, self._report
        for cause in self._history.holes:
            report.lose("", None, cause)
        for log in self._logs.values():
            self._messages.drop(log.id, through_seq=log.floor_seq)
        is_complete = not self._history.holes and not records.unaccounted
        made = set(self._owners.restore(self._orphans(), is_complete=is_complete))
        for log in list(self._logs.values()):
            self._count(log, is_made=log.id in made)
        for where, parts in self._missing.items():
            counts, afters, befores = zip(*parts, strict=True)
            when = _when(min(afters), max(befores) if all(befores) else 0)
            report.lose(where, sum(counts), f"Their rows cannot be read.{when}")
        self._check_branches()
        self._check_notes()
        self._check_positions()
        self._tell_the_rest(made)
        # Each priority of a queue has a log of its own, and they would all say the same.
        report.repairs = list(dict.fromkeys(report.repairs))
        report.losses = [
            loss._replace(messages=loss.messages and loss.messages * times)
            for loss, times in Counter(report.losses).items()
        ]
        for loss in report.losses:
            note = loss.note(self._next_id())
            self._notes[note.id] = note
        if self._sequence:
            counter = CounterRecord(SEQUENCE_COUNTER, self._sequence)
            records.sound(CounterRecord)[SEQUENCE_COUNTER] = counter
        return (record for kind in RECORD_TABLES for record in records.sound(kind).values())

    def _next_id(self) -> int:
        self._sequence += 1
        return self._sequence

    def _orphans(self) -> list[int]:
        """The logs that have messages and no record. Those of a deleted log are garbage."""
        records, messages = self._records, self._messages
        unowned = [key for key in messages.log_ids() if key not in self._logs]
        is_in_doubt = bool(self._history.holes) or LogRecord in records.unaccounted
        if unowned and not self._history.number:  # An older format has no check of a log's id.
            is_in_doubt |= any(
                messages.totals(log.id).rows < log.last_ordinal - log.removed_count
                for log in self._logs.values()
            )
        orphans = []
        for key in unowned:
            is_lost = key in records.lost(LogRecord)
            if is_lost or (is_in_doubt and key not in records.deleted_logs):
                orphans.append(key)
            else:
                messages.drop(key)
        return orphans

    def _count(self, log: LogRecord, *, is_made: bool) -> None:
        """Take in doubtful messages only as far as the log's own count calls for them."""
        messages, where = self._messages, self._owners.name(log.owner_id)
        messages.fit(log)
        newest = max(self._records.newest_ordinal(log.id), log.last_ordinal)
        found = everything = messages.totals(log.id)
        for trust in Trust if everything.least_trust else ():
            found = messages.totals(log.id, trust)
            # As many may have come as gone since an outdated page was written.
            is_recent = found.last_seq == everything.last_seq or not found.rows
            if is_made:
                is_enough = trust is Trust.LIKELY and not self._history.pages.damaged
            else:
                is_enough = _is_exact(log, found, newest) and is_recent
            if is_enough:
                messages.drop_below(log.id, trust)
                break
        is_exact = not is_made and _is_exact(log, found, newest)
        newest = max(newest, found.last_ordinal)
        missing = newest - log.removed_count - found.rows
        if is_made:
            if not self._has_all_rows:
                self._report.lose(where, None, "Its count is lost, and some rows cannot be read.")
        elif found.least_trust and log.removed_count and not _ends_whole(found, newest, missing):
            if not is_exact:  # Acknowledged messages may make up for lost ones.
                self._report.lose(where, None, "Some of its rows cannot be read.")
        elif missing > 0:
            self._missing[where].append((missing, *self._span(log, found, newest)))
        if not is_exact and (is_made or found.least_trust or missing < 0):
            self._repeating.add(log.id)
        if not is_exact or not self._has_true_floor(log, found):
            self._recount(log, found)
        elif found.has_due and not log.next_due_ms:
            self._logs[log.id] = log._replace(next_due_ms=1)
        self._report.messages += found.rows
        self._report.message_bytes += found.size
        if bad := sum(1 for _ in messages.bad_seqs(log.id)):
            first = list(islice(messages.bad_seqs(log.id), _LISTED_SEQS))
            self._report.damaged.append(Damage(where, bad, first))

    def _span(self, log: LogRecord, found: Totals, newest: int) -> tuple[int, int]:
        """When the rows on both sides of its holes were stored, or 0 where none can tell."""
        if not found.rows:
            return 0, 0
        after_ms, before_ms = self._messages.times_around_holes(log.id, newest)
        # Otherwise some of those before its first row may be lost too.
        has_front = (found.first_ordinal - 1, found.volume_before) == (
            log.removed_count,
            log.removed_volume,
        )
        return after_ms * has_front, before_ms

    def _has_true_floor(self, log: LogRecord, found: Totals) -> bool:
        if self._owners.is_queue(log.owner_id) or log.id in self._notes or not found.rows:
            return log.id not in self._records.lost(NoteRecord)
        return found.first_ordinal == log.removed_count + 1

    def _recount(self, log: LogRecord, found: Totals) -> None:
        seq = max(log.last_seq, found.last_seq)
        ordinal = max(log.last_ordinal, found.last_ordinal)
        volume = max(log.last_volume, found.last_volume)
        removed = ordinal - found.rows, volume - found.size
        floor_seq = found.first_seq - 1 if found.rows else seq
        self._logs[log.id] = LogRecord(
            *log[:3], seq, ordinal, volume, floor_seq, *removed, found.has_due
        )
        self._recounted.add(log.id)
        old = self._notes.pop(log.id, None)
        if found.rows and not self._owners.is_queue(log.owner_id):
            holes = gaps.Gaps()
            if old is not None:
                holes.restore(old)
            holes.hidden = {key: None for key in holes.hidden if self._messages.has(log.id, key)}
            holes.count = removed[0] - (found.first_ordinal - 1)
            holes.volume = removed[1] - found.volume_before
            holes.through_seq = seq
            if (note := holes.record(log.id, [])) is not None:
                self._notes[log.id] = note

    def _check_positions(self) -> None:
        records = self._records
        positions = records.sound(PositionRecord)
        is_any_lost = bool(records.lost(PositionRecord)) or PositionRecord in records.unaccounted
        owners = {*naming.BUILT_IN, *records.sound(DestinationRecord)}
        owners.update(records.sound(SubscriptionRecord))
        self._join_parts(positions)
        by_reader = {}
        for position in list(positions.values()):
            log = self._logs.get(position.log_id)
            if log is not None and position.owner_id in owners and self._fits(position, log):
                kept = self._existing(UNFINISHED, position.unfinished, log.id)
                positions[position.id] = position._replace(unfinished=kept)
                by_reader[position.owner_id, log.id] = positions[position.id]
            else:
                del positions[position.id]
                self._repeating.add(position.log_id)
        for log in self._logs.values():
            is_repeating = log.id in self._repeating or bool(self._history.holes)
            found = self._messages.totals(log.id) if is_repeating or is_any_lost else Totals()
            if not found.rows:
                continue
            if log.owner_id == RETAINED_ID and is_repeating:
                self._report.repairs.append("A topic may retain an earlier message again.")
            readers = self._owners.followers(log)
            marked = [key for key in readers if is_repeating or (key, log.id) not in by_reader]
            for key in marked:
                if (old := by_reader.get((key, log.id))) is None:
                    own_id = log.id if self._owners.is_queue(key) else self._next_id()
                    old = PositionRecord(own_id, key, log.id, 0, 0, 0, 0, b"")
                positions[old.id] = old._replace(dispatch_mark=found.last_ordinal)
            if marked:
                self._report.repairs.append(
                    f"{self._owners.name(log.owner_id)} may repeat messages that were "
                    "acknowledged, so they are marked as redelivered."
                )

    def _join_parts(self, positions: dict[int, PositionRecord]) -> None:
        """Where a part is missing, or may be older than the rest, the position is given up."""
        found = stored_positions(positions.values())
        positions.clear()
        for each in found:
            if each.is_whole and not (each.parts and self._history.holes):
                positions[each.record.id] = each.joined()
            else:
                self._repeating.add(each.record.log_id)

    def _fits(self, position: PositionRecord, log: LogRecord) -> bool:
        """If not, it could pass over messages."""
        if position.seq <= log.floor_seq:
            return True
        before, after = self._messages.ordinals_around(log.id, position.seq)
        if after is None and position.seq > log.last_seq:
            return position.ordinal == before and self._messages.has(log.id, position.seq)
        return (before or 0) <= position.ordinal < (after or log.last_ordinal + 1)

    def _existing(self, layout: Struct, entries: bytes, log_id: int | None = None) -> bytes:
        """Those that name no lost message. Without a `log_id`, each begins with owner and log."""
        kept, is_unharmed = [], self._has_all_rows and not self._history.holes
        for entry in layout.iter_unpack(entries):
            key, seq = entry[1:3] if log_id is None else (log_id, entry[0])
            if (is_unharmed and key not in self._recounted) or self._messages.has(key, seq):
                kept.append(layout.pack(*entry))
        return b"".join(kept)

    def _check_branches(self) -> None:
        records, report = self._records, self._report
        branches, sends = records.sound(BranchRecord), records.sound(BranchMessageRecord)
        for key, branch in branches.items():
            kept = self._existing(ACKNOWLEDGED, branch.acknowledged)
            branches[key] = branch._replace(acknowledged=kept)
        lost = records.lost(BranchMessageRecord)
        stranded: dict[int, list[Message]] = {key: [] for key in records.lost(BranchRecord)}
        for key, send in sorted(sends.items()):
            message = self._load(send.encoding, send.payload)
            if send.branch_id in branches and not is_payload_sound(send.encoding, send.payload):
                report.damaged.append(Damage(_transaction(branches[send.branch_id]), 1, [key]))
            elif message is None:
                lost[key] = sends.pop(key)
            elif send.branch_id not in branches:
                stranded.setdefault(sends.pop(key).branch_id, []).append(message)
        for hint in lost.values():
            where = _transaction(hint and branches.get(hint.branch_id))
            report.lose(where, 1, "A message of a prepared transaction cannot be read.")
        for key, messages in stranded.items():
            cause = "A prepared transaction cannot be read. What it acknowledged comes again."
            if messages:
                cause += f" What it would send is in {self._park(key, messages)}."
            report.lose(_transaction(records.lost(BranchRecord).get(key)), len(messages), cause)
            self._repeating.update(self._logs)

    def _load(self, sealed: int, payload: bytes) -> Message | None:
        return self._messages.load(payload) if is_payload_sound(sealed, payload) else None

    def _park(self, number: int, messages: list[Message]) -> str:
        owner_id, log_id, volume = self._owners.parking(number), self._next_id(), 0
        for ordinal, message in enumerate(messages, 1):
            message.stamp(self._next_id(), self._report.found_ms)
            volume += len(message.payload)
            self._messages.add_new(message, log_id, ordinal, volume)
        self._logs[log_id] = LogRecord(log_id, owner_id, DEFAULT_PRIORITY, 0, 0, 0, 0, 0, 0, 0)
        self._count(self._logs[log_id], is_made=False)
        return self._owners.name(owner_id)

    def _check_notes(self) -> None:
        lost = self._records.lost(NoteRecord)
        subscriptions = self._records.sound(SubscriptionRecord)
        is_index_in_doubt = NoteRecord in self._records.unaccounted or any(
            (lost, self._history.holes, self._repeating, self._recounted, self._messages.mended)
        )
        for key, note in list(self._notes.items()):
            is_retained = note.name.startswith(retained.NOTE_PREFIX)
            if is_retained and not is_payload_sound(*retained.unpack(note.value)):
                where = f"topic://{note.name.removeprefix(retained.NOTE_PREFIX)}"
                self._report.damaged.append(Damage(f"the retained message of {where}", 1, [key]))
            elif is_retained and not self._load(*retained.unpack(note.value)):
                lost[key] = self._notes.pop(key)
            elif note.name == quarantine.ROW_NOTE:
                log_id, *_ = quarantine.ROW.unpack(note.value)
                if not self._messages.has(log_id, key):
                    del self._notes[key]
            elif note.name.startswith(HELD_PREFIX) and key not in subscriptions:
                del self._notes[key]  # Nothing else would.
            elif retained.is_index(note) and is_index_in_doubt:
                del self._notes[key]  # The first start makes it from the rows that are left.
            elif will := mqtt_notes.damaged_will(note):
                del self._notes[key]
                self._report.lose(will, 1, "Its message cannot be read.")
        for key, hint in lost.items():
            if hint is not None and hint.name.startswith(retained.NOTE_PREFIX):
                where = f"topic://{hint.name.removeprefix(retained.NOTE_PREFIX)}"
                self._report.lose(where, 1, "Its retained message cannot be read.")
            elif hint is not None and hint.name in _MQTT_LOSSES:
                session = subscriptions.get(mqtt_notes.session_of(hint) or 0)
                where = naming.of_owner(session) if session and session.key.is_mqtt else ""
                self._report.lose(where, None, _MQTT_LOSSES[hint.name])
            elif hint is not None and (retained.is_index(hint) or hint.name == mqtt_records.FILTER):
                continue  # The one is no loss, and the other was listed with its session.
            elif key not in self._logs:
                cause = (
                    "A note cannot be read: a retained message, a loss, or the state of a "
                    "migration, of a shared subscription or of an MQTT client."
                )
                self._report.lose("", None, cause)

    def _tell_the_rest(self, made: set[int]) -> None:
        records, report = self._records, self._report
        names = [
            RECORD_TABLES[kind].name
            for kind in (BranchRecord, BranchMessageRecord, NoteRecord)
            if kind in records.unaccounted
        ]
        if names:
            report.lose("", None, f"A part of {' and of '.join(names)} cannot be read.")
        # A log's record lags behind its newest messages, which only the manifest counts.
        are_counted = self._has_manifest and records.lost(LogRecord).keys() <= made
        if not (are_counted or self._has_all_rows):
            report.lose("", None, "Some rows cannot be read, and no count says how many.")
        for kind, effect in (
            (DestinationRecord, "One that was paused is not, and an empty one is gone."),
            (ProducerRecord, "A send that a failover client repeats may be stored twice."),
        ):
            if records.lost(kind) or kind in records.unaccounted:
                report.repairs.append(f"A part of {RECORD_TABLES[kind].name} is lost. {effect}")
        for count, what in (records.mended, "record"), (self._messages.mended, "message header"):
            if count:
                report.repairs.append(f"{count:,} damaged {what}(s) could be mended.")
        report.destinations = len(records.sound(DestinationRecord))
        report.subscriptions = len(records.sound(SubscriptionRecord))
        report.prepared_transactions = len(records.sound(BranchRecord))


def _is_exact(log: LogRecord, found: Totals, newest: int) -> bool:
    count = max(newest, found.last_ordinal) - log.removed_count
    size = max(log.last_volume, found.last_volume) - log.removed_volume
    is_tail_known = newest <= max(log.last_ordinal, found.last_ordinal)
    return is_tail_known and (found.rows, found.size) == (count, size)


def _ends_whole(found: Totals, newest: int, missing: int) -> bool:
    """Whether the rows run without a break up to the newest, and are at least enough."""
    return missing <= 0 and found.rows == newest - found.first_ordinal + 1


def _when(after_ms: int, before_ms: int) -> str:
    bounds = [
        f"{word} {datetime.fromtimestamp(ms / 1000, UTC):%Y-%m-%d %H:%M:%S.%f}"[:-3] + " UTC"
        for word, ms in (("from", after_ms), ("up to", before_ms))
        if 0 < ms < _MAX_TIME_MS
    ]
    return f" They were stored {' '.join(bounds)}." if bounds else ""


def _transaction(branch: BranchRecord | None) -> str:
    return "" if branch is None else str(Xid(*branch[1:4]))
