"""Compile the modules that every message passes through, when a wheel is built.

mypyc turns the same typed source into extensions, which Python prefers to the modules beside them.
Without a C compiler the wheel is pure Python. MANTOU_COMPILE=0 asks for that, and =1 refuses it.
An editable install is never compiled, so that an edit always takes effect.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

HOT_MODULES = {
    "core": "broker client consumer destination directory journal log memory message progress "
    "queue reader retained router sender space subscription topic transaction xa",
    "protocols/openwire": "acks answers conversation dispatch head session stored usual",
    "protocols/stomp": "codec conversation destinations headers mapping session subscription",
    "server": "clock connection outbox",
    "store": "changes commitlog committer recent sqlite worker",
}
_FAILED = "Mantou could not be compiled, which takes a C compiler and Python's headers."
_SETUP = """
from mypyc.build import mypycify
from setuptools import setup

flags = ["--follow-imports=silent", "--ignore-missing-imports"]
extensions = mypycify(flags + {sources!r}, opt_level="1", debug_level="0", group_name="mantou.hot")
setup(packages=[], ext_modules=extensions)
"""


class CompileHook(BuildHookInterface[Any]):
    def dependencies(self) -> list[str]:
        # The compiler that the tests have run on.
        return ["mypy==2.5.0", "setuptools"] if _is_wanted() else []

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="mantou-build-"))
        if version == "editable" or not _is_wanted():
            return
        shutil.copytree(Path(self.root, "src/mantou"), self._folder / "mantou")
        sources = [
            f"mantou/{package}/{name}.py"
            for package, names in HOT_MODULES.items()
            for name in names.split()
        ]
        (self._folder / "setup.py").write_text(_SETUP.format(sources=sources))
        command = [sys.executable, "setup.py", "--quiet", "build_ext", "--build-lib", "compiled"]
        if subprocess.run(command, cwd=self._folder).returncode:
            if os.environ.get("MANTOU_COMPILE") == "1":
                raise RuntimeError(f"{_FAILED} Install them, or unset MANTOU_COMPILE.")
            self.app.display_warning(f"{_FAILED} This wheel is pure Python.")
            return
        compiled = self._folder / "compiled"
        for file in filter(Path.is_file, compiled.rglob("*")):
            build_data["force_include"][str(file)] = file.relative_to(compiled).as_posix()
        build_data.update(pure_python=False, infer_tag=True)

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        shutil.rmtree(self._folder)


def _is_wanted() -> bool:
    if (choice := os.environ.get("MANTOU_COMPILE")) in ("0", "1"):
        return choice == "1"
    compiler = os.environ.get("CC") or sysconfig.get_config_var("CC") or "cl"
    headers = Path(sysconfig.get_path("include"), "Python.h")
    return shutil.which(compiler.split()[0]) is not None and headers.exists()
