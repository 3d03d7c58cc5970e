"""stompit, a STOMP client for Node.js."""

import os
import shutil
from pathlib import Path

from tests.support.cache import cached
from tests.support.process import Process
from tests.support.requirements import require

PROGRAM = Path(__file__).with_name("node")
MANIFESTS = [PROGRAM / "package.json", PROGRAM / "package-lock.json"]


def install(folder):
    for manifest in MANIFESTS:
        shutil.copy(manifest, folder)
    with Process(["npm", "ci", "--ignore-scripts", "--no-audit"], cwd=folder) as npm:
        require(npm.wait(timeout=150) == 0, f"the npm registry, but npm said: {npm.log}")


def node_modules():
    require(shutil.which("npm"), "Node.js: apt-get install nodejs npm")
    return cached("npm", [file.read_text() for file in MANIFESTS], install) / "node_modules"


def test_stompit_resumes_a_durable_subscription_after_a_crash(broker, stomp_py, name):
    modules = node_modules()

    def take(count):
        command = ["node", PROGRAM / "subscriber.js", broker.stomp_port, name, count]
        with Process(command, env=os.environ | {"NODE_PATH": str(modules)}) as node:
            return node.succeed()

    take(0)
    publisher = stomp_py()
    for text in ("one", "two", "three", "馒头 🥟"):
        publisher.send(f"/topic/{name}", text)
    assert take(2) == ["one", "two"]

    broker.crash_and_restart()

    assert take(2) == ["three", "馒头 🥟"]
