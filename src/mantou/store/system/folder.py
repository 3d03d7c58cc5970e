"""The data folder: whether it is fit for a store, and how much room is left."""

import errno
import os
import re
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from mantou.core.model.errors import StoreError, StoreFull

MB = 1024 * 1024
# More than the two logs can add to the store's file. Nothing may grow into this much.
_FLOOR_BYTES = 6 * MB
RESERVE_BYTES = 8 * MB
# New messages stop this far short of a full disk.
MARGIN_BYTES = 8 * MB
_MEASURE_EVERY_BYTES = 1 * MB
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

MOUNTS = Path("/proc/self/mounts")
_NETWORK_FILE_SYSTEMS = frozenset(
    {"nfs", "nfs4", "cifs", "smb3", "smbfs", "afs", "ceph", "glusterfs", "lustre", "gfs2", "ocfs2"}
    | {"gpfs", "beegfs", "davfs", "sshfs", "s3fs", "gcsfuse", "rclone", "juicefs", "ceph-fuse"}
)


class DiskFull(StoreFull):
    def __init__(self, folder: Path) -> None:
        super().__init__(
            f"The disk that holds {folder} is full, or a quota or file size limit is reached, so "
            "nothing new can be stored. Free some space or let consumers drain; the broker "
            "resumes by itself."
        )


def refuse_network_file_system(folder: Path) -> None:
    try:
        lines = os.fsdecode(MOUNTS.read_bytes()).splitlines()
    except OSError:
        return  # only Linux has the list
    real = folder.resolve()
    depth, kind = -1, ""
    for fields in (line.split(" ") for line in lines):
        if len(fields) < 3:
            continue
        point = Path(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), fields[1]))
        if len(point.parts) >= depth and real.is_relative_to(point):
            depth, kind = len(point.parts), fields[2]
    if kind.removeprefix("fuse.") in _NETWORK_FILE_SYSTEMS:
        raise StoreError(
            f"The data folder {folder} is on a network file system ({kind}), where the embedded "
            "store's write-ahead log is not safe. Use a local folder, or share a database with "
            "--store postgresql://... or --store mysql://..."
        )


def sync(path: Path) -> None:
    """Flush a file, or a folder's list of names. SQLite must not have the file open."""
    if sys.platform == "win32" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def free_bytes(folder: Path) -> int:
    return shutil.disk_usage(folder).free


def make_folder(folder: Path) -> None:
    missing = [each for each in (folder, *folder.parents) if not each.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    for made in missing:
        sync(made.parent)


class Room:
    """Keeps new messages from taking the space that consumers need in order to drain.

    Our own writes stop at a margin. In case another program fills the disk, a reserve file holds
    space that is given up then, and no message is admitted until it has been won back.
    """

    def __init__(
        self,
        folder: Path,
        used_bytes: Callable[[], int],
        *,
        reserve: bool,
        free_bytes: Callable[[Path], int] = free_bytes,
    ) -> None:
        """`used_bytes` tells how much of the file that grows is taken."""
        self._folder = folder
        self._used_bytes = used_bytes
        self._free_bytes = free_bytes
        self._reserve = folder / "mantou.reserve" if reserve else None
        self._allowed_bytes = 0
        self._promised_bytes = 0  # when that was measured

    def admit(self, size: int, freed: int | None = None, promised: int = 0) -> None:
        if not self.admits(size, freed, promised):
            raise DiskFull(self._folder)

    def admits(self, size: int, freed: int | None = None, promised: int = 0) -> bool:
        """`freed` is given for a move, which may grow into the margin. `promised` stays free."""
        if self._admits_new(size, promised):
            return True
        return freed is not None and (size <= freed or self._may_grow(size - freed + promised))

    def _may_grow(self, size: int) -> bool:
        free = self._free_bytes(self._folder) + (_size(self._reserve) if self._reserve else 0)
        return size <= min(free, _max_file_bytes() - self._used_bytes()) - _FLOOR_BYTES

    def _admits_new(self, size: int, promised: int) -> bool:
        # A message is in the write-ahead log and in the store's file at once.
        needed = 2 * size
        if needed > self._allowed_bytes or promised > self._promised_bytes:
            self._allowed_bytes, self._promised_bytes = 0, promised
            spare = self.spare_bytes() - promised
            if needed > spare:
                return False
            self._allowed_bytes = min(spare, needed + _MEASURE_EVERY_BYTES)
        self._allowed_bytes -= needed
        return True

    def spare_bytes(self) -> int:
        return min(self._spare_on_disk(), _max_file_bytes() - self._used_bytes() - MARGIN_BYTES)

    def _spare_on_disk(self) -> int:
        spare = self._free_bytes(self._folder) - MARGIN_BYTES
        if self._reserve is None or _size(self._reserve) >= RESERVE_BYTES:
            return spare
        if spare > RESERVE_BYTES and self._make_reserve(self._reserve):
            return spare - RESERVE_BYTES
        return 0

    def give_up_reserve(self) -> None:
        self._allowed_bytes = 0
        if self._reserve is not None:
            self._reserve.unlink(missing_ok=True)

    def _make_reserve(self, path: Path) -> bool:
        try:
            with path.open("wb") as file:
                if hasattr(os, "posix_fallocate"):
                    with suppress(OSError):  # not every file system can
                        os.posix_fallocate(file.fileno(), 0, RESERVE_BYTES)
                        return True
                file.write(bytes(RESERVE_BYTES))
        except OSError as error:
            if error.errno not in NO_ROOM:
                raise
            self.give_up_reserve()
            return False
        return True


def _max_file_bytes() -> int:
    if sys.platform != "win32":
        import resource

        limit = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
        if limit != resource.RLIM_INFINITY:
            return limit
    return sys.maxsize


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
