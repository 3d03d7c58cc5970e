"""Read a damaged store's files without writing a byte."""

import errno
import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from mantou.store.embedded.disk import SECTOR_BYTES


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
