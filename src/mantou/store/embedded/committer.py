"""Store batches in the embedded store: small ones in the commit log, and the rest in the tables.

Invariant: the store is its tables with `recent` applied, and the commit log holds just `recent`.
Commits are numbered, wherever they go, so that a missing one is known. Every call here blocks.
"""

from collections.abc import Sequence
from random import Random
from typing import Final, NamedTuple

from mantou.store.embedded import manifest, rowcodec
from mantou.store.embedded.commitlog import CommitLog
from mantou.store.embedded.highwater import HighWater
from mantou.store.sql.changes import TableChange
from mantou.store.sql.recent import RecentChanges
from mantou.store.sql.schema import MESSAGES, Table
from mantou.store.sqlite.connection import DIALECT, Connection

# One row for each field of `Folded`. Before format 3 it had only the first.
FOLDED: Final = Table("commit_log", {"id": int, "salt": int})
CREATE_FOLDED: Final = DIALECT.create(FOLDED)
FOLDED_KEYS: Final = (1, 2, 3)
_OLD_LOG_BYTES: Final = 1024 * 1024
# Writing messages twice pays only for a few. Records cost a fold far more than their size, and a
# batch for many queues has one for each.
_MAX_MESSAGE_BYTES: Final = 64 * 1024
_MAX_ENTRY_BYTES: Final = 256 * 1024
# Deletes take little room in the log, but must not make a fold long.
_MAX_DELETED: Final = 2_048


class Folded(NamedTuple):
    """Where the tables end and the commit log begins."""

    salt: int  # 0 says that no commit log follows the tables, as after a clean stop
    number: int  # of the last commit that the tables hold
    log_bytes: int


class Contents(NamedTuple):
    """What a store was found to be."""

    version: int
    recent: RecentChanges
    number: int  # of its last commit


def read_folded(connection: Connection) -> Folded:
    stored = dict(connection.rows(f"SELECT id, salt FROM {FOLDED.name}"))
    salt, number, log_bytes = map(stored.get, FOLDED_KEYS)
    return Folded(int(salt or 0), int(number or 0), int(log_bytes or _OLD_LOG_BYTES))


def fold(
    connection: Connection, changes: Sequence[TableChange], version: int, folded: Folded
) -> None:
    ends = TableChange(FOLDED, list(zip(FOLDED_KEYS, folded, strict=True)), ())
    connection.write([*changes, manifest.change_for(changes, version), ends])


class Committer:
    def __init__(
        self,
        connection: Connection,
        log: CommitLog,
        high_water: HighWater,
        found: Contents,
        random: Random,
    ) -> None:
        """Nothing goes to the log before the first `write`."""
        self.version = found.version
        self.recent = found.recent
        self.log = log
        self.connection = connection
        self._high_water = high_water
        self._number = found.number
        self._random = random
        self._newest_seq = 0

    def entry_for(self, changes: Sequence[TableChange], added_bytes: int) -> bytes | None:
        """Encode a batch for `append`, if it belongs in the log. This call alone does not block."""
        room = min(self.log.free_bytes, _MAX_ENTRY_BYTES)
        if added_bytes > min(room, _MAX_MESSAGE_BYTES) or len(self.recent.deleted) > _MAX_DELETED:
            return None
        # A fold must not fail over what was confirmed, so the tables judge a doubtful number now.
        newest_seq = self._newest_seq
        for row in changes[0].rows if changes[0].table is MESSAGES else ():
            if row[0] <= newest_seq:
                return None
            newest_seq = row[0]
        self._newest_seq = newest_seq
        entry = rowcodec.encode(changes)
        return entry if len(entry) <= room else None

    def append(self, entry: bytes, changes: Sequence[TableChange]) -> bool:
        """False: the log could not be written, and nothing has changed."""
        if not self.log.append(self._number + 1, entry):
            return False
        self._count_commit()
        self.recent.add(changes)
        return True

    def write(self, changes: Sequence[TableChange], *, last: bool = False) -> None:
        """Store these in the tables, in one transaction with all that is recent."""
        salt = 1 + self._random.getrandbits(62) if self.log.is_open and not last else 0
        [(newest_seq,)] = self.connection.rows("SELECT coalesce(max(seq), 0) FROM mantou_messages")
        # A fold that fails may yet come to light after a crash, and would hide later entries.
        self.log.restart(0)
        folded = Folded(salt, self._number + 1, self.log.size if salt else 0)
        fold(self.connection, [*self.recent.changes(), *changes], self.version, folded)
        self._count_commit()
        self.recent = RecentChanges()
        self.log.restart(salt)
        added = (row[0] for table, rows, _ in changes if table is MESSAGES for row in rows)
        self._newest_seq = max(self._newest_seq, newest_seq, max(added, default=0))

    def close(self) -> None:
        self._high_water.close()
        self.log.close()
        self.connection.close()

    def _count_commit(self) -> None:
        self._number += 1
        self._high_water.raise_to(self._number)
