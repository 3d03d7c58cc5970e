"""The number of the last confirmed commit, kept outside the files that hold the commits.

A log that has lost its end looks like one that a crash cut short. This tells them apart. It is
written after a commit's sync and has none of its own, so a power cut can leave it behind, torn or
missing, but never ahead. Every call here blocks.
"""

from contextlib import suppress
from pathlib import Path
from typing import Final
from zlib import crc32

from mantou.store.embedded.disk import Disk, File

_NUMBER_BYTES: Final = 8


def file_of(path: Path) -> Path:
    return path.with_name(f"{path.name}-highwater")


def read(path: Path) -> int:
    """For the store at `path`. 0 if it is missing or torn."""
    try:
        data = file_of(path).read_bytes()
    except FileNotFoundError:
        return 0
    number = int.from_bytes(data[:_NUMBER_BYTES], "little")
    return number if data.startswith(_encode(number)) else 0


def _encode(number: int) -> bytes:
    data = number.to_bytes(_NUMBER_BYTES, "little")
    return data + crc32(data).to_bytes(4, "little")


class HighWater:
    def __init__(self, path: Path, disk: Disk) -> None:
        self._path = file_of(path)
        self._disk = disk
        self._file: File | None = None

    def raise_to(self, number: int) -> None:
        # The commit is safe, and must be confirmed even if this finds the disk full.
        with suppress(OSError):
            if self._file is None:
                self._file = self._disk.open(self._path)
            self._file.write(0, _encode(number))

    def close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            file.close()
