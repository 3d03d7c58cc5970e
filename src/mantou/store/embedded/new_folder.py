"""Make a new data folder whose store is private, and whole and synced or absent."""

import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mantou.core.model.errors import StoreError
from mantou.store.embedded.snapshots import FILE_NAME, holds_store
from mantou.store.system import folder


@contextmanager
def drafting(target: Path, what: str) -> Iterator[Path]:
    """Yield where to write the store's file. The folder that it lies in is scratch space."""
    try:
        folder.make_folder(target)
        _refuse_store(target, what)
        with tempfile.TemporaryDirectory(".part", f"{FILE_NAME}.", target) as scratch:
            draft = Path(scratch).absolute() / FILE_NAME
            yield draft
            draft.chmod(0o600)
            folder.sync(draft)
            _refuse_store(target, what)
            draft.rename(target / FILE_NAME)
        folder.sync(target)
    except (OSError, sqlite3.Error) as error:
        cause = "it is not a folder" if isinstance(error, FileExistsError) else None
        raise StoreError(
            f"Cannot write the {what} to {target}: "
            f"{cause or getattr(error, 'strerror', None) or error}. "
            "Name a folder that this user may write to, on a disk with room."
        ) from error


def _refuse_store(target: Path, what: str) -> None:
    if holds_store(target):
        raise StoreError(f"{target} holds a store already. Name a new folder for the {what}.")
