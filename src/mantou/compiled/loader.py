"""Choose the build that a broker runs, before any hot module is imported.

An installed Mantou runs what its wheel holds. A checkout runs the build of just its present source,
which is made if need be, and otherwise pure Python. It never runs a mixture of two versions.
"""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec
from importlib.util import find_spec, spec_from_file_location
from pathlib import Path

from mantou.compiled import cache, recipe

logger = logging.getLogger("mantou")

# A program that starts a broker commonly gives it a minute. A person can see why it takes longer.
UNATTENDED_WAIT_S = 50.0
_POLL_S = 0.1
_LIBRARY = f"hot__mypyc{EXTENSION_SUFFIXES[0]}"
_CHECKOUT = cache.PACKAGE.parents[1]


class NotCompiled(Exception):
    """Its text is the reason."""


def use_compiled(*, insist: bool) -> None:
    """Have the hot modules come compiled from now on, or raise NotCompiled.

    With `insist`, build whatever the checkout holds, and wait however long that takes.
    """
    if is_installed_compiled():
        return
    if not (_CHECKOUT / "hatch_build.py").exists():
        raise NotCompiled("it was installed without compiling. Install it again with a C compiler")
    if not sys.modules.keys().isdisjoint(recipe.module_names()):
        raise NotCompiled("this process had already imported the source")
    fingerprint = cache.fingerprint(cache.read_sources())
    builds = (folder / fingerprint for folder in _cache_folders())
    load(next(filter(os.path.isdir, builds), None) or _build(fingerprint, insist))


def is_installed_compiled() -> bool:
    return (cache.PACKAGE / _LIBRARY).exists()


def load(build: Path) -> None:
    sys.meta_path.insert(0, _Finder(build))


class _Finder:
    def __init__(self, build: Path) -> None:
        self._files = {
            name: build / (name.replace(".", "/") + EXTENSION_SUFFIXES[0])
            for name in (*recipe.module_names(), "mantou.hot__mypyc")
        }

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return spec_from_file_location(name, self._files[name]) if name in self._files else None


def _cache_folders() -> list[Path]:
    """The user's own serves a checkout that is read-only."""
    users = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    return [
        _CHECKOUT / ".cache/builds",
        *([users / "mantou/builds"] if users.is_absolute() else []),
    ]


def _build(fingerprint: str, insist: bool) -> Path:
    if missing := recipe.missing_tool():
        raise NotCompiled(missing)
    if not (find_spec("mypyc") and find_spec("setuptools")):
        raise NotCompiled("mypy or setuptools is not installed. `uv run mantou serve` brings both")
    if not insist and _is_being_edited():
        raise NotCompiled("the source has uncommitted changes. --compile builds it all the same")
    build = _writable_folder() / fingerprint
    failure = cache.failure_log(build)
    if insist:
        failure.unlink(missing_ok=True)
    if not failure.exists():
        _run_builder(build.parent, patient=insist or os.isatty(2))
    if cache.fingerprint(cache.read_sources()) != fingerprint:
        raise NotCompiled("the source changed while it was compiled")
    if failure.exists():
        raise NotCompiled(f"compiling failed, as {failure} tells. --compile tries again")
    if not build.exists():
        raise NotCompiled(f"compiling was cut short. Check the room in {build.parent}")
    return build


def _is_being_edited() -> bool:
    """A developer who edits and restarts must not wait for a build each time."""
    command = ["git", "--no-optional-locks", "status", "--porcelain", "--", "*.py"]
    try:
        status = subprocess.run(command, cwd=cache.PACKAGE, capture_output=True)
    except OSError:
        return False
    return (_CHECKOUT / ".git").exists() and bool(status.stdout)


def _writable_folder() -> Path:
    for folder in _cache_folders():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return folder
    raise NotCompiled(f"it may not write to {' or '.join(map(str, _cache_folders()))}")


def _run_builder(folder: Path, *, patient: bool) -> None:
    logger.info(
        "Compiling the broker into %s. This is done once, and takes about 40 seconds on two cores. "
        "--no-compile starts at once, as pure Python.",
        folder,
    )
    # It holds none of our streams, so it may outlast us without holding up whoever reads them.
    builder = subprocess.Popen(
        [sys.executable, "-m", cache.__name__, folder],
        cwd=cache.PACKAGE.parent,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    started, told = time.monotonic(), ""
    try:
        while builder.poll() is None:
            if not patient and time.monotonic() - started > UNATTENDED_WAIT_S:
                threading.Thread(target=builder.wait, daemon=True).start()
                raise NotCompiled("compiling is taking long. It goes on, for the next start")
            if (step := _progress(folder)) not in ("", told):
                logger.info("%s (%.0f s).", told := step, time.monotonic() - started)
            time.sleep(_POLL_S)
    except KeyboardInterrupt:
        _end(builder)
        raise


def _progress(folder: Path) -> str:
    try:
        lines = (folder / cache.LOG_NAME).read_text(errors="replace").splitlines()
    except OSError:
        return ""
    return next((line for line in reversed(lines) if line.startswith(recipe.PROGRESS)), "")


def _end(builder: "subprocess.Popen[bytes]") -> None:
    if sys.platform == "win32":
        builder.kill()
    else:
        with suppress(ProcessLookupError):
            os.killpg(builder.pid, signal.SIGKILL)
    builder.wait()
