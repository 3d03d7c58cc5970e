"""Let one broker at a time have a data folder."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from mantou.core.model.errors import StoreError

# A broker that is being restarted on a damaged store takes the lock for a moment each time.
_LOCK_TRIES = 40
_LOCK_POLL_S = 0.05


def _lock(descriptor: int, *, shared: bool = False) -> None:
    """Raises BlockingIOError or PermissionError if another process has the file locked."""
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)


class FolderLock:
    """The operating system frees it when the process ends."""

    def __init__(self, folder: Path, *, is_local: bool = True) -> None:
        self.path = folder / "mantou.lock"
        # People delete lock files. Windows does not let them, and NFS cannot lock a folder.
        self._locks_folder = is_local and sys.platform != "win32"
        self._held = ExitStack()

    def take(self) -> bool:
        with ExitStack() as opened:
            descriptors = [os.open(self.path, os.O_RDWR | os.O_CREAT, 0o644)]
            opened.callback(os.close, descriptors[0])
            if self._locks_folder:
                descriptors.append(os.open(self.path.parent, os.O_RDONLY))
                opened.callback(os.close, descriptors[1])
            try:
                for descriptor in descriptors:
                    _lock(descriptor)
            except (BlockingIOError, PermissionError):
                return False
            self._held = opened.pop_all()
        with suppress(OSError):  # a full disk must not stop a start
            os.write(descriptors[0], f"{os.getpid():<20}\n".encode())
        return True

    def holder(self) -> str:
        with suppress(OSError, ValueError):
            return f"process {int(self.path.read_text())}"
        return "another process"

    def release(self) -> None:
        self._held.close()


@contextmanager
def without_broker(path: Path) -> Iterator[None]:
    """For a reader of the store at `path`. It also works on a disk that is mounted read-only."""
    folder = path.parent
    folder_lock = FolderLock(folder)
    if not folder_lock.path.exists():
        yield
        return
    with folder_lock.path.open("rb") as file:
        for _ in range(_LOCK_TRIES):
            with suppress(BlockingIOError, PermissionError):
                _lock(file.fileno(), shared=True)
                break
            time.sleep(_LOCK_POLL_S)
        else:
            advice = "Stop that broker first, or copy a sound store with `mantou backup`."
            if not path.exists():
                advice = (
                    f"{path.name} is deleted, so that broker has the last copy. Do not stop it "
                    "until its log says that this is saved."
                )
            raise StoreError(
                f"The data folder {folder} is in use by {folder_lock.holder()}. {advice}"
            )
        yield
