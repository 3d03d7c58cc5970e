"""Build slow things once, under .cache/, however many test processes ask at the same time."""

import fcntl
import hashlib
import shutil
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = ROOT / ".cache"


def cached(name, inputs, build):
    """Return the folder that `build(folder)` filled for these `inputs`, a list of strings."""
    digest = hashlib.sha256("\0".join(inputs).encode()).hexdigest()[:12]
    folder = CACHE / f"{name}-{digest}"
    done = folder / ".done"
    CACHE.mkdir(exist_ok=True)
    with (CACHE / f"{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            done.touch()
    return folder
