"""Which modules are compiled, and how: `python -P recipe.py`, in a folder with a copy of `mantou`.

It fills `compiled/mantou` there with extensions, which mypyc makes from the same typed source. A
wheel's build runs it too, so it imports nothing of Mantou's.
"""

import os
import shutil
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any

HOT_MODULES = {
    "core/model": "live_settings message",
    "core/selector": "index",
    "core/persistence": (
        "ack_state checksums group_commit large_bodies log memory pages position_acks queue_acks "
        "reader states store_loop unfinished"
    ),
    "core/delivery": (
        "affinity byte_window connection consumer consumer_group context members past roster "
        "slow_consumer source window"
    ),
    "core/destinations": (
        "browser destination directory queue retained retained_index subscription topic"
    ),
    "core/publishing": "flow_control publisher",
    "core/sessions": "client sender transaction xa",
    "wire": "encoding encodings",
    "core/mqtt": "filters",
    "wire/amqp": "frames message performatives reader rendering sections sends",
    "wire/mqtt": "codec message packets",
    "wire/openwire": "fast_path head message",
    "wire/stomp": "codec destinations headers mapping message sends",
    "protocols/amqp": (
        "channel connection container coordinator deliveries endpoint incoming outgoing session "
        "transactions transmitter"
    ),
    "protocols/mqtt": "conversation inbound outbound publication publish_writer session",
    "protocols/openwire": "acks conversation dispatch responses session",
    "protocols/stomp": "conversation receipts session subscription",
    "server": "clock connection outbox",
    "store/system": "worker",
    "store/sql": "changes recent",
    "store/sqlite": "connection",
    "store/embedded": "commitlog committer highwater manifest rowcodec",
}
# Begins each line of output that tells how far the build is.
PROGRESS = "Now "
# What else is installed or configured must not change the result.
_MYPY_FLAGS = [
    "--config-file=",
    "--no-site-packages",
    "--ignore-missing-imports",
    "--follow-imports=silent",
]
# Each C file pays for reading the headers, so they are joined. Several parts keep all cores busy.
_PARTS_PER_CORE = 3


def module_names() -> list[str]:
    return [
        f"mantou.{package.replace('/', '.')}.{name}"
        for package, names in HOT_MODULES.items()
        for name in names.split()
    ]


def c_compiler() -> str:
    return os.environ.get("CC", "").strip() or sysconfig.get_config_var("CC") or "cl"


def missing_tool() -> str | None:
    """Say what this machine lacks for compiling, if anything."""
    if shutil.which(program := c_compiler().split()[0]) is None:
        return f"there is no C compiler ({program})"
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return "Python's C headers are not installed (python3-dev)"
    return None


def _build() -> None:
    sources = [f"{name.replace('.', '/')}.py" for name in module_names()]
    print(f"{PROGRESS}translating {len(sources)} modules into C", flush=True)
    setuptools = import_module("setuptools")
    library, *shims = import_module("mypyc.build").mypycify(
        _MYPY_FLAGS + sources,
        opt_level="1",
        debug_level="0",
        group_name="mantou.hot",
        multi_file=True,
    )
    library.include_dirs.append("build/mantou")  # where it puts the headers that all files share
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    parts = _join(library.sources, _PARTS_PER_CORE * (cores or 1))

    class BuildInParallel(import_module("setuptools.command.build_ext").build_ext):  # type: ignore[misc]
        def build_extensions(self) -> None:
            if self.compiler.compiler_type == "msvc":
                self.compiler.initialize()  # or each thread would
            else:
                # Looking for faults of style in generated code would double GCC's time.
                library.extra_compile_args.append("-Wno-all")
            library.sources = []
            with ThreadPoolExecutor(cores) as pool:
                for done, objects in enumerate(pool.map(self.compile_part, parts), 1):
                    library.extra_objects += objects
                    print(f"{PROGRESS}compiling C, {done} of {len(parts)} parts done", flush=True)
                print(f"{PROGRESS}linking", flush=True)
                list(pool.map(self.build_extension, [library, *shims]))

        def compile_part(self, part: str) -> Any:
            return self.compiler.compile(
                [part], include_dirs=library.include_dirs, extra_postargs=library.extra_compile_args
            )

    print(f"{PROGRESS}compiling C", flush=True)
    setuptools.setup(
        script_args=["--quiet", "build_ext", "--build-lib", "compiled"],
        cmdclass={"build_ext": BuildInParallel},
        ext_modules=[library, *shims],
        packages=[],
    )


def _join(sources: list[str], count: int) -> list[str]:
    """Write up to `count` C files of about the same size, which include these."""
    by_size = sorted(map(Path, sources), key=lambda path: path.stat().st_size, reverse=True)
    groups: list[list[Path]] = [[] for _ in range(min(count, len(sources)))]
    for source in by_size:
        min(groups, key=lambda group: sum(path.stat().st_size for path in group)).append(source)
    parts = [Path(f"part{number}.c") for number in range(len(groups))]
    for part, group in zip(parts, groups, strict=True):
        part.write_text("".join(f'#include "{path.as_posix()}"\n' for path in group))
    return list(map(str, parts))


if __name__ == "__main__":
    _build()
