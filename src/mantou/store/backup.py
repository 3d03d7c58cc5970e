"""Copy an embedded store as it was at one moment, without holding up its broker."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from mantou.store import inspection, manifest, storefile
from mantou.store.committer import Folded, fold
from mantou.store.draft import drafting
from mantou.store.sqlite import Connection


def back_up(data: Path, target: Path) -> Path:
    """Make `target` a data folder, and return its file. That is whole and synced, or absent."""
    source = storefile.existing_file(data)
    with drafting(target, "backup") as draft:
        _copy(source, draft)
    return target / storefile.FILE_NAME


def _copy(source: Path, draft: Path) -> None:
    failure = None
    with storefile.snapshot(source) as (connection, logs):
        with inspection.reading(source):
            inspection.read_version(connection, source)
        try:
            # One read transaction, which leaves out free pages and what was deleted from them.
            connection.rows("VACUUM INTO CAST(? AS TEXT)", [os.fsencode(draft)])
        except sqlite3.Error as error:
            if not storefile.is_out_of_room(error):
                raise
            failure = error  # the target's, not the store's
    if failure is not None:
        raise failure
    with closing(Connection(str(draft), "journal_mode = MEMORY", "synchronous = OFF")) as copy:
        # The copy has the tables' damage, and nobody should learn of that at a restore.
        found = inspection.inspect(copy, source, logs, whole=True)
        copy.rows(manifest.CREATE)
        fold(copy, found.recent.changes(), found.version, Folded(salt=0, number=0, log_bytes=0))
