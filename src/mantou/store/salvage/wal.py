"""Read SQLite's write-ahead log, also beyond damage (https://sqlite.org/fileformat2.html#walformat).

A frame's checksum goes on from the one that is stored before it, so each can be verified alone.
"""

from collections.abc import Iterator
from itertools import pairwise
from struct import Struct
from typing import Final, NamedTuple

from mantou.store.embedded import walcheck
from mantou.store.salvage.files import DamagedFile
from mantou.store.sqlite.connection import PAGE_BYTES

_HEADER_BYTES: Final = 32
_BIG_ENDIAN: Final = bytes.fromhex("377f0683")
_HEAD: Final = Struct(">II8s8s")  # the page, the file's pages after a commit, salt and checksum
_SUM: Final = Struct(">II")
_FRAME_BYTES: Final = _HEAD.size + PAGE_BYTES


class Frame(NamedTuple):
    page: int  # 0 if its head is destroyed
    pages_after: int  # 0 unless it ends a transaction
    position: int  # of its page in the file
    is_sound: bool


class Wal:
    def __init__(self, file: DamagedFile) -> None:
        self.file = file
        header = file.read(0, _HEADER_BYTES)
        self._words = Struct(">II" if header.startswith(_BIG_ENDIAN) else "<II")
        frames = list(self._frames(header))
        while frames and not frames[-1].page:
            frames.pop()
        first_bad = next((at for at, each in enumerate(frames) if not each.is_sound), len(frames))
        # What SQLite would take. Beyond it lies a torn write, or damage.
        self.undisputed = _committed(frames[:first_bad])
        self.all = _committed(frames)
        # No transaction begins before the last is synced. A commit's frame repeats, as padding.
        self.has_commit_beyond_damage = any(
            each.is_sound and each.pages_after and after.is_sound and not after.pages_after
            for each, after in pairwise(frames[first_bad:])
        )

    def _frames(self, header: bytes) -> Iterator[Frame]:
        stored, computed = header[24:], self._checksum(bytes(8), header[:24])
        current = header[16:24] if stored == computed and any(header) else self._first_salt(stored)
        follows = True  # the frame before was current. Those of earlier salts are stale.
        for position, (page, pages_after, salt, checksum), data in self._read():
            is_sound = False
            if page and (follows or salt == current):
                # The damage may be in the checksum that is stored before it.
                is_sound = self._checksum(computed, data) == checksum
                computed = checksum if is_sound else self._checksum(stored, data)
                is_sound = computed == checksum
                if not (is_sound or pages_after) and salt == current:
                    pages_after = self._unflipped_size(stored, data, checksum)
            follows = salt == current or (follows and is_sound)
            stored = checksum
            yield Frame(page * follows, pages_after * follows, position, is_sound and follows)

    def _unflipped_size(self, before: bytes, data: bytes, checksum: bytes) -> int:
        """One flipped bit can turn a commit's size to 0, which would undo its transaction."""
        for size in (1 << bit for bit in range(32)):
            if self._checksum(before, data[:4] + size.to_bytes(4, "big") + data[8:]) == checksum:
                return size
        return 0

    def _first_salt(self, stored: bytes) -> bytes | None:
        for _, (page, _, salt, checksum), data in self._read():
            if page and self._checksum(stored, data) == checksum:
                return bytes(salt)
            stored = checksum
        return None

    def _read(self) -> Iterator[tuple[int, tuple[int, int, bytes, bytes], bytes]]:
        """Each frame's place, its head, and the bytes that its checksum covers."""
        for start in range(_HEADER_BYTES, self.file.size - _HEAD.size, _FRAME_BYTES):
            data = self.file.read(start, _FRAME_BYTES)
            yield start + _HEAD.size, _HEAD.unpack_from(data), data[:8] + data[_HEAD.size :]

    def _checksum(self, before: bytes, data: bytes) -> bytes:
        return _SUM.pack(*walcheck.checksum(self._words, _SUM.unpack(before), data))


def _committed(frames: list[Frame]) -> list[Frame]:
    return frames[: max((at for at, each in enumerate(frames, 1) if each.pages_after), default=0)]
