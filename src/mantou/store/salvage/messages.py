"""The messages that were found, in a scratch database, so that memory does not grow with them.

It holds each one's header and where its payload lies. Payloads are read again when they are copied.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress
from enum import IntEnum
from itertools import chain
from pathlib import Path
from typing import Any, Final, NamedTuple, cast

from mantou.core.model.address import Address, Kind
from mantou.core.model.errors import BrokerError
from mantou.core.model.message import PERSISTENT
from mantou.core.persistence import checksums
from mantou.core.persistence.checksums import has_header_check, is_header_sound, is_payload_sound
from mantou.core.persistence.formats import MessageFormat
from mantou.core.persistence.log import Message
from mantou.core.persistence.storage import (
    RETAINED_ID,
    SCHEDULER_ID,
    DestinationRecord,
    LogRecord,
    MessageRow,
)
from mantou.store.salvage.btree import Extent
from mantou.store.salvage.pages import Pages, Trust
from mantou.store.sql.schema import Row
from mantou.store.sqlite.connection import Connection

_IN_MEMORY: Final = -1  # as an extent's place
_COLUMNS: Final = (
    "log_id, ordinal, volume, stored_ms, due_ms, flags, encoding,"
    " place, local, overflow, size, state, trust"
)
_VALUES: Final = f"VALUES ({', '.join('?' * 14)})"
_IN_LOG: Final = "FROM found INDEXED BY by_log WHERE log_id = ?"
_SEQ_LIES_WITHIN: Final = 4096  # of a payload, unless its names are very long


class State(IntEnum):
    SOUND = 0
    MENDED = 1  # Its header is rebuilt, and its ordinal and volume have to be fitted in.
    BAD_PAYLOAD = 2


class Totals(NamedTuple):
    rows: int = 0
    size: int = 0
    first_seq: int = 0
    first_ordinal: int = 0
    volume_before: int = 0
    last_seq: int = 0
    last_ordinal: int = 0
    last_volume: int = 0
    has_due: int = 0
    least_trust: int = 0


class Messages:
    def __init__(self, scratch: Path, pages: Pages, format: MessageFormat) -> None:
        self._pages, self._format = pages, format
        self._payloads: dict[int, bytes] = {}  # of the commit log and of prepared transactions
        self.mended = 0
        self.unreadable = 0
        self._db = Connection(
            str(scratch), "journal_mode = OFF", "synchronous = OFF", "cache_size = -16384"
        )
        self._db.rows("BEGIN")
        self._db.rows(f"CREATE TABLE found (seq INTEGER PRIMARY KEY, {_COLUMNS})")
        self._db.rows(f"CREATE TABLE suspect (seq, {_COLUMNS})")
        self._db.rows("CREATE INDEX by_log ON found (log_id, seq)")

    def close(self) -> None:
        self._db.close()

    def add(self, row: Row, extent: Extent, trust: Trust) -> None:
        if self._has_sound_header(cast(MessageRow, row)):
            state = State.SOUND if is_payload_sound(row[6], row[8]) else State.BAD_PAYLOAD
            self._keep((*row[:8], *extent, state, trust))
        else:
            self._db.rows(f"INSERT INTO suspect {_VALUES}", (*row[:8], *extent, 0, trust))

    def add_whole(self, row: Row) -> None:
        self._payloads[row[0]] = row[8]
        self.delete([row[0]])
        self._keep((*row[:8], _IN_MEMORY, 0, 0, len(row[8]), State.SOUND, Trust.SURE))

    def add_new(self, message: Message, log_id: int, ordinal: int, volume: int) -> None:
        header = message.seq, log_id, ordinal, volume, message.stored_ms, message.due_ms
        flags = message.flags | PERSISTENT
        self.add_whole(_resealed((*header, flags, message.encoding, message.payload)))

    def delete(self, seqs: Collection[int]) -> None:
        self._db.raw.executemany("DELETE FROM found WHERE seq = ?", [(seq,) for seq in seqs])

    def mend(self, logs: dict[int, LogRecord], destinations: dict[int, DestinationRecord]) -> None:
        """Rebuild the headers that fail their check, from payloads that pass theirs."""
        for *header, place, local, overflow, size, _, trust in self._query("SELECT * FROM suspect"):
            extent = Extent(place, local, overflow, size)
            row = cast(MessageRow, (*header, extent.read(self._pages)))
            mended = self._mended(row, logs, destinations)
            if mended is not None:
                self._keep((*mended[:8], *extent, State.MENDED, trust))
            self.mended += mended is not None and trust < Trust.STALE
            self.unreadable += mended is None and trust < Trust.STALE

    def log_ids(self) -> list[int]:
        return [log_id for (log_id,) in self._db.rows("SELECT DISTINCT log_id FROM found")]

    def newest_seq(self) -> int:
        return int(self._db.rows("SELECT coalesce(max(seq), 0) FROM found")[0][0])

    def has(self, log_id: int, seq: int) -> bool:
        return bool(self._db.rows(f"SELECT 1 {_IN_LOG} AND seq = ?", (log_id, seq)))

    def ordinals_around(self, log_id: int, seq: int) -> tuple[int | None, int | None]:
        """Of the last message up to this seq, and of the first beyond it."""
        before = f"SELECT ordinal {_IN_LOG} AND seq <= ? ORDER BY seq DESC LIMIT 1"
        after = f"SELECT ordinal {_IN_LOG} AND seq > ? ORDER BY seq LIMIT 1"
        [around] = self._db.rows(f"SELECT ({before}), ({after})", (log_id, seq) * 2)
        return around[0], around[1]

    def times_around_holes(self, log_id: int, newest: int) -> tuple[int, int]:
        """When the row before a log's first hole was stored, and the one after its last, or 0."""
        after_ms = before_ms = ordinal = stored_ms = 0
        for each, each_ms in self._query(
            f"SELECT ordinal, stored_ms {_IN_LOG} ORDER BY seq", log_id
        ):
            if not ordinal or each > ordinal + 1:
                after_ms, before_ms = after_ms or stored_ms, each_ms
            ordinal, stored_ms = each, each_ms
        return (after_ms or stored_ms, 0) if ordinal < newest else (after_ms, before_ms)

    def bad_seqs(self, log_id: int) -> Iterator[int]:
        rows = self._query(f"SELECT seq {_IN_LOG} AND state = ?", log_id, State.BAD_PAYLOAD)
        return (seq for (seq,) in rows)

    def sample(self, log_id: int) -> tuple[Message, int] | None:
        """A log's first message that can be read, and when its row is due."""
        for found in self._query(f"SELECT * {_IN_LOG} AND state < ?", log_id, State.BAD_PAYLOAD):
            row = self._row(found)
            if (message := self.load(row[8])) is not None:
                message.flags = row[6] & checksums.FLAGS
                return message, row[5]
        return None

    def load(self, payload: bytes) -> Message | None:
        """By what the payload is, since the number of its encoding may be damaged."""
        for encoding in self._format.encodings:
            with suppress(BrokerError):
                return self._format.load(encoding, payload)
        return None

    def totals(self, log_id: int, trust: Trust = Trust.STALE) -> Totals:
        """Of the messages that have at least this trust."""
        [found] = self._db.rows(
            "SELECT count(*), sum(size), min(seq), min(ordinal), min(volume - size), max(seq),"
            f" max(ordinal), max(volume), max(due_ms > 0), max(trust) {_IN_LOG} AND trust <= ?",
            (log_id, trust),
        )
        return Totals(*found) if found[0] else Totals()

    def drop(self, log_id: int, *, through_seq: int = 2**63 - 1) -> None:
        self._db.rows(f"DELETE {_IN_LOG} AND seq <= ?", (log_id, through_seq))

    def drop_below(self, log_id: int, trust: Trust) -> None:
        self._db.rows(f"DELETE {_IN_LOG} AND trust > ?", (log_id, trust))

    def move(self, log_id: int, new_id: int) -> None:
        """The header's check is made anew when it is copied."""
        sql = "UPDATE found SET log_id = ?, state = max(state, ?) WHERE log_id = ?"
        self._db.rows(sql, (new_id, State.MENDED, log_id))

    def fit(self, log: LogRecord) -> None:
        """Make a log's ordinals and volumes rise, changing only those that cannot be right."""
        rows = self._query(
            f"SELECT seq, ordinal, volume, size, state, flags {_IN_LOG} ORDER BY seq", log.id
        )
        row, ordinal, volume = next(rows, None), 0, 0
        for after in chain(rows, [None]) if row else ():
            assert row is not None
            seq, *own, size, state, flags = row
            if seq > log.last_seq:
                ordinal, volume = max(ordinal, log.last_ordinal), max(volume, log.last_volume)
            least = most = ordinal + 1, volume + size
            if after is not None:
                most = after[1] - 1, after[2] - after[3]
            elif seq <= log.last_seq:
                most = log.last_ordinal, log.last_volume
            is_checked = state != State.MENDED and has_header_check(flags)
            is_too_high = least[0] <= most[0] < own[0] or least[1] <= most[1] < own[1]
            if after is None and seq > log.last_seq and state != State.MENDED:
                is_too_high = False  # Those before it may be lost.
            if own[0] <= ordinal or own[1] <= volume or (is_too_high and not is_checked):
                is_near_end = own[0] == most[0] or seq == log.last_seq or not ordinal
                own = list(map(max, least, most) if is_near_end else least)
                self._db.rows(
                    "UPDATE found SET ordinal = ?, volume = ?, state = max(state, ?) WHERE seq = ?",
                    (*own, State.MENDED, seq),
                )
            row, (ordinal, volume) = after, own

    def __iter__(self) -> Iterator[MessageRow]:
        for found in self._query("SELECT * FROM found ORDER BY seq"):
            row = self._row(found)
            yield row if found[-2] == State.SOUND or is_header_sound(row) else _resealed(row)

    def _query(self, sql: str, *parameters: int) -> Iterator[Any]:
        return self._db.raw.execute(sql, parameters)

    def _keep(self, found: Row) -> None:
        """Of two copies the better is kept, and either shows that the message was there."""
        if not self._db.raw.execute(f"INSERT OR IGNORE INTO found {_VALUES}", found).rowcount:
            [other] = self._db.rows("SELECT * FROM found WHERE seq = ?", found[:1])
            best = min(other, found, key=lambda each: (each[-2], each[-1]))
            self._db.rows(f"REPLACE INTO found {_VALUES}", (*best[:-1], min(other[-1], found[-1])))

    def _row(self, found: Row) -> MessageRow:
        extent = Extent(*found[8:12])
        is_held = extent.place == _IN_MEMORY
        payload = self._payloads[found[0]] if is_held else extent.read(self._pages)
        return cast(MessageRow, (*found[:8], payload))

    def _has_sound_header(self, row: MessageRow) -> bool:
        seq, *_, flags, encoding, payload = row
        if has_header_check(flags):
            return is_header_sound(row)
        # It is from before format 3, or its check is wiped out.
        has_seq = seq.to_bytes(8, "big", signed=True) in payload[:_SEQ_LIES_WITHIN]
        return has_seq and flags > checksums.FLAGS and encoding in self._format.encodings

    def _mended(
        self,
        row: MessageRow,
        logs: dict[int, LogRecord],
        destinations: dict[int, DestinationRecord],
    ) -> Row | None:
        _, log_id, ordinal, volume, stored_ms, due_ms, flags, _, payload = row
        if (message := self.load(payload)) is None:
            return None

        def may_hold(log: LogRecord) -> bool:
            if (owner := destinations.get(log.owner_id)) is not None:
                return Address(Kind(owner.kind), owner.name).matches(message.address)
            if log.owner_id == RETAINED_ID:
                return message.address.kind == Kind.TOPIC
            return due_ms > 0 or log.owner_id != SCHEDULER_ID

        # The check is a sum, so another log's number can make up for an error in any column.
        fitting = [log.id for log in logs.values() if may_hold(log)]
        # A guess is right if it passes the check. The payload has some of the columns too.
        own_crc = checksums.without_header_check(checksums.seal(flags, payload, 0))
        guesses = {
            0: [message.seq],
            5: [message.due_ms],
            6: [flags - checksums.without_header_check(flags) + own_crc],
            7: [message.encoding],
            1: [] if log_id in fitting else fitting,
        }
        for column, values in guesses.items():
            for value in values if has_header_check(flags) else ():
                guess = cast(MessageRow, (*row[:column], value, *row[column + 1 :]))
                if is_header_sound(guess) and is_payload_sound(guess[6], payload):
                    return guess
        if flags <= checksums.FLAGS or not is_payload_sound(flags, payload):
            return None
        if log_id in logs and log_id not in fitting:
            return None
        if log_id in logs and logs[log_id].owner_id != SCHEDULER_ID:
            due_ms = message.due_ms
        flags |= message.flags
        header = message.seq, log_id, ordinal, volume, stored_ms, due_ms, flags
        return _resealed((*header, message.encoding, payload))


def _resealed(row: MessageRow) -> MessageRow:
    """A payload that fails its checksum goes on failing it."""
    *numbers, flags, encoding, payload = row
    if is_payload_sound(flags, payload):
        flags = checksums.seal(flags, payload, sum(numbers) + encoding)
    else:
        flags = checksums.without_header_check(flags)
    return cast(MessageRow, (*numbers, flags, encoding, payload))
