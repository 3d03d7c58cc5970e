"""Copy an embedded store as it was at one moment, without holding up its broker."""

import os
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

from mantou.core.model.errors import StoreError
from mantou.store.embedded import inspection, manifest, snapshots, storefile
from mantou.store.embedded.committer import Committer, Folded, fold
from mantou.store.embedded.new_folder import drafting
from mantou.store.sqlite.connection import Connection

# One read transaction, which leaves out free pages and what was deleted from them.
_COPY = "VACUUM INTO CAST(? AS TEXT)"
_UNSYNCED = "journal_mode = MEMORY", "synchronous = OFF"
_NO_LOG = Folded(salt=0, number=0, log_bytes=0)


class NotRescued(Exception):
    pass


def back_up(data: Path, target: Path) -> Path:
    """Make `target` a data folder, and return its file. That is whole and synced, or absent."""
    source = snapshots.existing_file(data)
    with drafting(target, "backup") as draft:
        _copy(source, draft)
    return target / snapshots.FILE_NAME


def rescue(committer: Committer, source: Path) -> Path:
    """Copy a store whose file is deleted, and only held open, into a new folder. Return that."""
    committer.connection.rows("PRAGMA user_version")  # Make no folder if it cannot be read.
    target = source.with_name(inspection.RESCUE_PREFIX + time.strftime("%Y%m%d-%H%M%S"))
    try:
        with drafting(target, "copy") as draft:
            committer.connection.rows(_COPY, [os.fsencode(draft)])
            with closing(Connection(str(draft), *_UNSYNCED)) as copy:
                fold(copy, committer.recent.changes(), committer.version, _NO_LOG)
    except StoreError as error:
        with suppress(OSError):
            target.rmdir()
        raise NotRescued(f"It could not be saved: {error.__cause__ or error}.") from error
    return target


def _copy(source: Path, draft: Path) -> None:
    failure = None
    with snapshots.snapshot(source) as (connection, logs):
        with inspection.reading(source):
            inspection.read_version(connection, source)
        try:
            connection.rows(_COPY, [os.fsencode(draft)])
        except sqlite3.Error as error:
            if not storefile.is_out_of_room(error):
                raise
            failure = error  # the target's, not the store's
    if failure is not None:
        raise failure
    with closing(Connection(str(draft), *_UNSYNCED)) as copy:
        # The copy has the tables' damage, and nobody should learn of that at a restore.
        found = inspection.inspect(copy, source, logs, whole=True)
        copy.rows(manifest.CREATE)
        fold(copy, found.recent.changes(), found.version, _NO_LOG)
