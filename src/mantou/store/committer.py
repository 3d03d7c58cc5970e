"""Store batches in the embedded store: small ones in the commit log, and the rest in the tables.

Invariant: the store is its tables with `recent` applied, and the commit log holds just `recent`.
Every call here blocks.
"""

from collections.abc import Sequence
from random import Random
from typing import Final

from mantou.store import commitlog
from mantou.store.changes import Change
from mantou.store.commitlog import CommitLog
from mantou.store.recent import Recent
from mantou.store.schema import MESSAGES, Table
from mantou.store.sqlite import DIALECT, Connection

# One row. A salt of 0 says that no commit log follows the tables, as after a clean stop.
SALT: Final = Table("commit_log", {"id": int, "salt": int})
CREATE_SALT: Final = DIALECT.create(SALT)
# Writing twice pays only for a small batch.
_MAX_ENTRY_BYTES: Final = 64 * 1024
# Deletes take little room in the log, but must not make a fold long.
_MAX_DELETED: Final = 2_048


def stored_salt(connection: Connection) -> int:
    return int(connection.rows(f"SELECT coalesce(max(salt), 0) FROM {SALT.name}")[0][0])


def fold(connection: Connection, recent: Recent, salt: int, more: Sequence[Change] = ()) -> None:
    connection.write([*recent.changes(), *more, Change(SALT, [(1, salt)], ())])


class Committer:
    def __init__(
        self, connection: Connection, log: CommitLog, recent: Recent, random: Random
    ) -> None:
        """Nothing goes to the log before the first `write`."""
        self.recent = recent
        self.log = log
        self._random = random
        self.connection = connection
        self._newest_seq = 0

    def entry_for(self, changes: Sequence[Change], added_bytes: int) -> bytes | None:
        """Encode a batch for `append`, if it belongs in the log. This call alone does not block."""
        room = min(self.log.free_bytes, _MAX_ENTRY_BYTES)
        if added_bytes > room or len(self.recent.deleted) > _MAX_DELETED:
            return None
        # A fold must not fail over what was confirmed, so the tables judge a doubtful number now.
        newest_seq = self._newest_seq
        for row in changes[0].rows if changes[0].table is MESSAGES else ():
            if row[0] <= newest_seq:
                return None
            newest_seq = row[0]
        self._newest_seq = newest_seq
        entry = commitlog.encode(changes)
        return entry if len(entry) <= room else None

    def append(self, entry: bytes, changes: Sequence[Change]) -> bool:
        """False: the log could not be written, and nothing has changed."""
        if not self.log.append(entry):
            return False
        self.recent.add(changes)
        return True

    def write(self, changes: Sequence[Change], *, last: bool = False) -> None:
        """Store these in the tables, in one transaction with all that is recent."""
        salt = 1 + self._random.getrandbits(62) if self.log.is_open and not last else 0
        [(newest_seq,)] = self.connection.rows("SELECT coalesce(max(seq), 0) FROM mantou_messages")
        # A fold that fails may yet come to light after a crash, and would hide later entries.
        self.log.restart(0)
        fold(self.connection, self.recent, salt, changes)
        self.recent = Recent()
        self.log.restart(salt)
        added = (row[0] for table, rows, _ in changes if table is MESSAGES for row in rows)
        self._newest_seq = max(self._newest_seq, newest_seq, max(added, default=0))

    def close(self) -> None:
        self.log.close()
        self.connection.close()
