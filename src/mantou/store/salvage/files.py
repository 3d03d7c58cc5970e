"""Read a damaged store's files, and keep brokers away from them, without writing a byte."""

import errno
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from mantou.core.errors import StoreError
from mantou.store.disk import SECTOR_BYTES
from mantou.store.folder import FolderLock, lock
from mantou.store.storefile import FILE_NAME

# A broker that is being restarted on a damaged store takes the lock for a moment each time.
_LOCK_TRIES = 40
_LOCK_POLL_S = 0.05


class DamagedFile:
    """What is missing, or lies on a bad sector, reads as zeros."""

    def __init__(self, path: Path) -> None:
        self._file: BinaryIO | None = None
        self.size = 0
        with suppress(FileNotFoundError):
            self._file = path.open("rb", buffering=0)
            self.size = os.fstat(self._file.fileno()).st_size

    def read(self, position: int, length: int) -> bytes:
        data = b""
        while self._file is not None and len(data) < length:
            at = self._file.seek(position + len(data))
            try:
                more = self._file.read(length - len(data))
            except OSError as error:
                if error.errno != errno.EIO:
                    raise
                more = bytes(SECTOR_BYTES - at % SECTOR_BYTES)
            if not more:
                break
            data += more
        return data[:length].ljust(length, b"\0")

    def close(self) -> None:
        if self._file is not None:
            self._file.close()


@contextmanager
def without_broker(folder: Path) -> Iterator[None]:
    """Unlike a `FolderLock`, this also works on a disk that is mounted read-only."""
    folder_lock = FolderLock(folder)
    if not folder_lock.path.exists():
        yield
        return
    with folder_lock.path.open("rb") as file:
        for _ in range(_LOCK_TRIES):
            with suppress(BlockingIOError, PermissionError):
                lock(file.fileno(), shared=True)
                break
            time.sleep(_LOCK_POLL_S)
        else:
            advice = "Stop that broker first, or copy a sound store with `mantou backup`."
            if not (folder / FILE_NAME).exists():
                advice = (
                    f"{FILE_NAME} is deleted, so that broker has the last copy. Do not stop it "
                    "until its log says that this is saved."
                )
            raise StoreError(
                f"The data folder {folder} is in use by {folder_lock.holder()}. {advice}"
            )
        yield
