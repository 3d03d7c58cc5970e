"""Copy an embedded store as it was at one moment, without holding up its broker."""

import os
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from mantou.core.errors import StoreError
from mantou.store import folder, inspection, manifest, storefile
from mantou.store.committer import Folded, fold
from mantou.store.sqlite import Connection


def back_up(data: Path, target: Path) -> Path:
    """Make `target` a data folder, and return its file. That is whole and synced, or absent."""
    source = storefile.existing_file(data)
    copy = target / storefile.FILE_NAME
    try:
        folder.make_folder(target)
        if copy.exists() or any(target.glob(f"{copy.name}-*")):
            raise StoreError(f"{target} holds a store already. Name a new folder for the backup.")
        descriptor, name = tempfile.mkstemp(prefix=f"{copy.name}.", suffix=".part", dir=target)
        os.close(descriptor)
        draft = Path(name).absolute()
        try:
            _copy(source, draft)
            folder.sync(draft)
            draft.rename(copy)
        finally:
            draft.unlink(missing_ok=True)
        folder.sync(target)
    except (OSError, sqlite3.Error) as error:
        cause = "it is not a folder" if isinstance(error, FileExistsError) else None
        raise StoreError(
            f"Cannot write the backup to {target}: "
            f"{cause or getattr(error, 'strerror', None) or error}. "
            "Name a folder that this user may write to, on a disk with room."
        ) from error
    return copy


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
