"""A checkout's builds: `python -m mantou.compiled.cache FOLDER` makes one of today's source.

Invariant: a folder named by a fingerprint is a whole build of just the source with that
fingerprint. It gets that name last, in one step, and loses it first.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
LOG_NAME = "build.log"
_BUILDS_KEPT = 3
_LOCK_POLL_S = 0.1
_TRY_OUT = """
import pathlib, mantou.compiled.loader
mantou.compiled.loader.load(pathlib.Path("compiled").absolute())
import mantou.server.node, mantou.store.embedded.store
"""


def read_sources() -> dict[str, bytes]:
    """All of them, since compiled code bakes in constants and types from what it imports."""
    return {name: (PACKAGE / name).read_bytes() for name in sorted(_source_names(""))}


def _source_names(folder: str) -> Iterator[str]:
    for entry in os.scandir(PACKAGE / folder):
        # An editor's lock files and copies are no modules.
        if entry.name.removesuffix(".py").isidentifier() and entry.name != "__pycache__":
            if entry.is_dir():
                yield from _source_names(f"{folder}{entry.name}/")
            elif entry.name.endswith(".py"):
                yield folder + entry.name


def fingerprint(sources: dict[str, bytes]) -> str:
    digest = hashlib.sha256(f"{sys.version} {sysconfig.get_config_var('EXT_SUFFIX')}".encode())
    for name, source in sources.items():
        digest.update(f"\0{name}\0{len(source)}\0".encode() + source)
    return digest.hexdigest()[:20]


def failure_log(build: Path) -> Path:
    """While it exists, that build is not tried again with the same tools, unless asked for."""
    tools = [os.environ.get(name) for name in ("CC", "CFLAGS", "CPPFLAGS", "LDFLAGS", "LDSHARED")]
    return build.with_name(f"{build.name}-{zlib.crc32(ascii(tools).encode()):08x}.failed.log")


def _build_once(folder: Path) -> None:
    from mantou.store.system.locking import FolderLock

    lock = FolderLock(folder, is_local=False)
    while not lock.take():
        time.sleep(_LOCK_POLL_S)
    sources = read_sources()
    build = folder / fingerprint(sources)
    if build.exists() or failure_log(build).exists():
        return
    _clear_out(folder)
    # The compilers of a build that was killed may still be writing to its draft, and to its log.
    log = folder / LOG_NAME
    log.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory(prefix="draft-", dir=folder) as name:
        if _compile(sources, Path(name), log):
            _publish(Path(name, "compiled"), build)
            log.unlink()
        else:
            log.replace(failure_log(build))


def _compile(sources: dict[str, bytes], draft: Path, log: Path) -> bool:
    for name, source in sources.items():
        copy = draft / "mantou" / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(source)
    environment = os.environ | {"PYTHONPATH": str(draft), "MYPYPATH": ""}
    with log.open("wb") as output:
        for arguments in (["-P", "mantou/compiled/recipe.py"], ["-c", _TRY_OUT]):
            command = [sys.executable, *arguments]
            if subprocess.call(command, cwd=draft, env=environment, stdout=output, stderr=output):
                return False
    return True


def _publish(compiled: Path, build: Path) -> None:
    from mantou.store.system.folder import sync

    for path in (*compiled.rglob("*"), compiled):
        sync(path)
    compiled.rename(build)


def _clear_out(folder: Path) -> None:
    """A broker has loaded its build by the time that several newer ones are made."""
    for draft in folder.glob("draft-*"):
        shutil.rmtree(draft, ignore_errors=True)
    for failure in sorted(folder.glob("*.failed.log"), key=os.path.getmtime)[:-_BUILDS_KEPT]:
        failure.unlink()
    builds = [path for path in folder.iterdir() if path.is_dir() and path.name.isalnum()]
    for build in sorted(builds, key=os.path.getmtime)[: 1 - _BUILDS_KEPT]:
        shutil.rmtree(build.rename(folder / f"draft-{build.name}"), ignore_errors=True)


if __name__ == "__main__":
    _build_once(Path(sys.argv[1]))
