"""`mantou serve` compiles a checkout. These compile one small module; .ci/run compiles them all."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from mantou.compiled import cache, recipe
from tests.support.cache import ROOT
from tests.support.process import wait_until
from tests.support.requirements import require
from tests.support.serve import MANTOU

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="they read /proc")


class Checkout:
    """Its one hot module bakes in a constant from a module that is not compiled."""

    def __init__(self, root, serve):
        self.root = root
        self.builds = root / ".cache/builds"
        self._serve = serve
        self._brokers = 0
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / "src", root / "src", ignore=ignored)
        for name in ("hatch_build.py", ".gitignore"):
            shutil.copy(ROOT / name, root)
        self.edit(
            "compiled/recipe.py", r"(?s)HOT_MODULES = \{.*?\}", "HOT_MODULES = {'core': 'bun'}"
        )
        self.edit("compiled/loader.py", r"WAIT_S = .*", "WAIT_S = 170.0")
        self.write("core/filling.py", "from typing import Final\nFILLING: Final = 'pork'\n")
        self.write(
            "core/bun.py", "from mantou.core.filling import FILLING\nprint('With', FILLING)\n"
        )
        self.edit("server/node.py", r"\Z", "import mantou.core.bun\n")
        self._git("init")
        self.commit()

    def write(self, name, text):
        (self.root / "src/mantou" / name).write_text(text)

    def edit(self, name, pattern, replacement):
        source = (self.root / "src/mantou" / name).read_text()
        text, count = re.subn(pattern, replacement, source, count=1)
        assert count
        self.write(name, text)

    def commit(self):
        self._git("add", "--all")
        self._git(
            "-c", "user.name=Baker", "-c", "user.email=baker@localhost", "commit", "-m", "Bun"
        )

    def serve(self, *flags, wait="ready", command=MANTOU, **variables):
        """With no terminal and no variable that asks for anything."""
        self._brokers += 1
        env = {
            "MANTOU_COMPILE": "",
            "PYTHONPATH": str(self.root / "src"),
            "PYTHONUNBUFFERED": "1",
            "XDG_CACHE_HOME": str(self.root.parent / "home"),
            **variables,
        }
        data = self.root.parent / f"data{self._brokers}"
        flags = ("--http-port", "off", *flags)
        return self._serve(*flags, data=data, wait=wait, command=command, env=env)

    def _git(self, *arguments):
        subprocess.run(["git", *arguments], cwd=self.root, check=True, capture_output=True)


class Compiler:
    """The real one, behind a gate."""

    def __init__(self, folder):
        self.path = folder / "cc"
        self._gate, self._calls = folder / "gate", folder / "calls"
        self._calls.touch()
        self.path.write_text(
            f'#!/bin/sh\necho $$ "$@" >> {self._calls}\n'
            f"while [ ! -e {self._gate} ]; do sleep 0.05; done\n"
            f'exec {recipe.c_compiler()} "$@"\n'
        )
        self.path.chmod(0o755)

    @property
    def calls(self):
        return self._calls.read_text().splitlines()

    def open(self):
        self._gate.touch()


@pytest.fixture
def checkout(tmp_path, serve):
    require(
        shutil.which("git") and not recipe.missing_tool(), "git and gcc: apt-get install gcc git"
    )
    return Checkout(tmp_path / "checkout", serve)


@pytest.fixture
def compiler(tmp_path):
    compiler = Compiler(tmp_path)
    yield compiler
    compiler.open()


def build_of(broker):
    """What the start says, which must be what the process has loaded."""
    (said,) = re.findall(r"^Build +(.*)", broker.log, re.MULTILINE)
    assert (said == "compiled") == ("hot__mypyc" in Path(f"/proc/{broker.pid}/maps").read_text())
    return said


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True


def test_a_checkout_is_compiled_once_and_never_runs_stale_code(checkout, compiler):
    compiler.open()
    brokers = [checkout.serve(wait=None, CC=str(compiler.path)) for _ in range(3)]
    for broker in brokers:
        broker.wait_for("ready", timeout=170)
        assert build_of(broker) == "compiled" and "With pork" in broker.log
        assert "Compiling the broker" in broker.log and "Now compiling C" in broker.log
    assert len([call for call in compiler.calls if "-c part0.c" in call]) == 1

    again = checkout.serve(CC="no-compiler-here")
    assert build_of(again) == "compiled" and "Compiling" not in again.log
    assert build_of(checkout.serve("--no-compile")) == "pure Python, as asked"

    checkout.edit("core/filling.py", "pork", "red bean")
    edited = checkout.serve()
    assert "uncommitted changes" in build_of(edited) and "With red bean" in edited.log
    assert "Compiling" not in edited.log

    checkout.commit()
    pulled = checkout.serve()
    assert build_of(pulled) == "compiled" and "With red bean" in pulled.log


def test_a_build_that_is_stopped_leaves_nothing_and_a_slow_one_serves_the_next_start(
    checkout, compiler
):
    checkout.edit("core/filling.py", "pork", "custard")
    stopped = checkout.serve("--compile", wait=None, CC=str(compiler.path))
    pid = wait_until(lambda: compiler.calls, "the compiler")[0].split()[0]
    assert stopped.stop() == 0
    wait_until(lambda: has_ended(pid), "the compiler to end")
    assert "uncommitted changes" in build_of(checkout.serve())

    checkout.edit("compiled/loader.py", r"WAIT_S = .*", "WAIT_S = 0.0")
    checkout.commit()
    impatient = checkout.serve(CC=str(compiler.path))
    assert "It goes on, for the next start" in build_of(impatient)
    impatient.kill()
    compiler.open()
    wait_until(lambda: any(path.name.isalnum() for path in checkout.builds.iterdir()), "the build")
    assert build_of(checkout.serve()) == "compiled"
    wait_until(lambda: not list(checkout.builds.glob("draft-*")), "the drafts to go")


def test_without_a_compiler_it_runs_pure_python_and_says_why(checkout):
    assert "no C compiler (missing-cc)" in build_of(checkout.serve(CC="missing-cc"))
    refused = checkout.serve("--compile", wait=None, CC="missing-cc")
    assert refused.process.wait() == 1 and "no C compiler (missing-cc)" in refused.log


def test_a_read_only_checkout_builds_in_the_users_cache_where_a_failure_is_kept(checkout, tmp_path):
    checkout.write("core/bun.py", "size: int = 'large'\n")
    checkout.commit()
    checkout.root.chmod(0o555)
    # Root may write anywhere, unless it gives that up.
    humble = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []

    first = checkout.serve(command=[*humble, *MANTOU])
    log = Path(re.search(r"compiling failed, as (\S+) tells", build_of(first))[1])
    assert log.is_relative_to(tmp_path / "home") and "bun.py:1: error" in log.read_text()

    second = checkout.serve(command=[*humble, *MANTOU])
    assert build_of(second) == build_of(first) and "Compiling" not in second.log


def test_a_build_belongs_to_one_python(monkeypatch):
    sources = cache.read_sources()
    ours = cache.fingerprint(sources)
    monkeypatch.setattr(sys, "version", "3.99.0")
    assert cache.fingerprint(sources) != ours


def test_the_command_imports_no_hot_module_before_it_has_chosen_a_build():
    program = "import sys, mantou.cli.serve; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not set(loaded) & set(recipe.module_names())
