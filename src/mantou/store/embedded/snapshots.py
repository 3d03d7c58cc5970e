"""Find the store in a data folder, and open it so that nothing in it changes. Every call blocks."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from mantou.core.model.errors import StoreError
from mantou.store.embedded import highwater, pairing
from mantou.store.embedded.inspection import (
    Damaged,
    Logs,
    error_name,
    is_damage,
    log_of,
    reading,
    refuse_remains,
)
from mantou.store.sqlite.connection import Connection

FILE_NAME = "mantou.db"


def holds_store(folder: Path) -> bool:
    """Or what is left of one."""
    return os.path.lexists(folder / FILE_NAME) or any(folder.glob(f"{FILE_NAME}-*"))


def no_store_at(path: Path) -> StoreError:
    return StoreError(
        f"There is no store at {path}, or this user may not see it. "
        "Name the broker's data folder with --data."
    )


def existing_file(folder: Path) -> Path:
    path = folder.absolute() / FILE_NAME
    if not os.path.lexists(path):
        refuse_remains(path)
        raise no_store_at(path)
    return path


@contextmanager
def snapshot(path: Path) -> Iterator[tuple[Connection, Logs]]:
    """Read a store whose lock we do not hold, and its logs. Failures become StoreError."""
    try:
        logs = Logs.of(path)
        # A running broker has a log. Without one SQLite takes no locks, so watch for a start.
        modified_ns = None if log_of(path).exists() else path.stat().st_mtime_ns
        try:
            with closing(open_read_only(path)) as connection:
                # Python handles Ctrl-C only while it runs some code.
                connection.raw.set_progress_handler(lambda: False, 100_000)
                yield connection, logs
        finally:
            if modified_ns not in (None, path.stat().st_mtime_ns):
                raise StoreError(f"A broker started on {path} while it was read. Try again.")
    except (sqlite3.Error, OSError) as error:
        if is_damage(error):
            raise Damaged(path, error) from error
        if error_name(error) == "SQLITE_INTERRUPT":
            raise KeyboardInterrupt from None
        raise StoreError(
            f"Cannot read the store {path}: {getattr(error, 'strerror', None) or error}. "
            "Run this as the broker's user."
        ) from error


def open_read_only(path: Path) -> Connection:
    """Open the file so that neither it nor its log changes, and no log is made."""
    if path.stat().st_size == 0:
        # SQLite would take it for a new store, and delete its write-ahead log.
        raise Damaged(path, "the file is empty")
    has_log = log_of(path).exists()
    if (has_log or highwater.file_of(path).exists()) and pairing.is_replaced(path):
        raise StoreError(
            f"The logs beside {path} were written for another file, as when a backup is copied "
            "into the folder of a broker that was killed. Nothing was changed. To start from this "
            f"file as it is, move {FILE_NAME}-* out of the folder. Otherwise put back the "
            f"{FILE_NAME} that was there or, if this is the one, run `mantou store salvage`."
        )
    mode = "mode=ro" if has_log else "immutable=1"
    with reading(path):
        return Connection(f"{path.resolve().as_uri()}?{mode}", uri=True)
