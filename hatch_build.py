"""Put the compiled modules into a wheel. src/mantou/compiled/recipe.py lists them.

Python prefers these extensions to the modules beside them. Without a C compiler the wheel is pure
Python. MANTOU_COMPILE=0 asks for that, and =1 refuses it. An editable install holds no compiled
code: there `mantou serve` builds it, so that it is never stale.
"""

import os
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_RECIPE = "mantou/compiled/recipe.py"
_FAILED = "Mantou could not be compiled, which takes a C compiler and Python's headers."


class CompileHook(BuildHookInterface[Any]):
    def dependencies(self) -> list[str]:
        return self.metadata.config["dependency-groups"]["compile"] if self._is_wanted() else []

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="mantou-build-"))
        if version == "editable" or not self._is_wanted():
            return
        shutil.copytree(Path(self.root, "src/mantou"), self._folder / "mantou")
        if subprocess.run([sys.executable, "-P", _RECIPE], cwd=self._folder).returncode:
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

    def _is_wanted(self) -> bool:
        if (choice := os.environ.get("MANTOU_COMPILE")) in ("0", "1"):
            return choice == "1"
        return runpy.run_path(str(Path(self.root, "src", _RECIPE)))["missing_tool"]() is None
