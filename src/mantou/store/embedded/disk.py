"""What the embedded store asks of the machine. The simulator passes in a disk that loses power.

Every call here blocks.
"""

import os
import sys
from pathlib import Path

from mantou.store.sqlite.connection import Connection
from mantou.store.system import folder

# A power cut may spoil all of a sector that was being written, also the bytes that did not change.
SECTOR_BYTES = 4096


class File:
    """Made if it is missing, and private. Nothing that is written is safe before `sync`."""

    def __init__(self, path: Path) -> None:
        flags = os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0)
        self._descriptor = os.open(path, flags, 0o600)

    def size(self) -> int:
        return os.fstat(self._descriptor).st_size

    def write(self, position: int, data: bytes) -> None:
        if sys.platform == "win32":
            os.lseek(self._descriptor, position, os.SEEK_SET)
            written = os.write(self._descriptor, data)
        else:
            written = os.pwrite(self._descriptor, data, position)
        if written < len(data):
            self.write(position + written, data[written:])  # which fails, and says why

    def sync(self) -> None:
        if sys.platform == "darwin":
            import fcntl

            fcntl.fcntl(self._descriptor, fcntl.F_FULLFSYNC)  # a plain sync stops at the drive
        elif sys.platform == "win32":
            os.fsync(self._descriptor)
        else:
            os.fdatasync(self._descriptor)

    def close(self) -> None:
        os.close(self._descriptor)


class Disk:
    commit_log_bytes = 4 * 1024 * 1024

    def open(self, path: Path) -> File:
        return File(path)

    def remove(self, path: Path) -> None:
        path.unlink(missing_ok=True)

    def sync(self, path: Path) -> None:
        folder.sync(path)

    def connect(self, path: Path, *pragmas: str) -> Connection:
        """Open the store's tables for writing."""
        # Without psow, SQLite too ends each commit of its log at the end of a sector.
        return Connection(f"{path.resolve().as_uri()}?psow=0", *pragmas, uri=True)

    def free_bytes(self, path: Path) -> int:
        return folder.free_bytes(path)
