"""A disk whose syncs hang or fail on demand. tests/store/failing_disk.c says how."""

import shutil
import subprocess

from tests.support.cache import ROOT, cached
from tests.support.process import wait_until
from tests.support.requirements import require

_SOURCE = ROOT / "tests/store/failing_disk.c"


class FailingDisk:
    def __init__(self, folder):
        require(shutil.which("cc"), "a C compiler: apt-get install gcc libc6-dev")

        def build(into):
            subprocess.run(["cc", "-shared", "-fPIC", "-o", into / "disk.so", _SOURCE], check=True)

        library = cached("failing-disk", [_SOURCE.read_text()], build) / "disk.so"
        self.variables = {"LD_PRELOAD": str(library), "DISK_FAULTS": str(folder)}
        self._folder = folder

    def hang(self):
        """Return once a sync is stuck."""
        (self._folder / "hang").touch()
        wait_until((self._folder / "hanging").exists, "a sync to hang")

    def recover(self):
        (self._folder / "hang").unlink()
