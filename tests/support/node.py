"""The packages of a Node.js program, installed under .cache/ from its lock file."""

import shutil

from tests.support.cache import cached
from tests.support.process import Process
from tests.support.requirements import require


def node_modules(program):
    """`program` is the folder with the package.json."""
    require(shutil.which("npm"), "Node.js: apt-get install nodejs npm")
    manifests = [program / "package.json", program / "package-lock.json"]

    def install(folder):
        for manifest in manifests:
            shutil.copy(manifest, folder)
        with Process(["npm", "ci", "--ignore-scripts", "--no-audit"], cwd=folder) as npm:
            require(npm.wait(timeout=150) == 0, f"the npm registry, but npm said: {npm.log}")

    return cached("npm", [file.read_text() for file in manifests], install) / "node_modules"
