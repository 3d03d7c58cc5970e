"""stompit, a STOMP client for Node.js."""

import os
from pathlib import Path

from tests.support.node import node_modules
from tests.support.process import Process

PROGRAM = Path(__file__).with_name("node")


def test_stompit_resumes_a_durable_subscription_after_a_crash(broker, stomp_py, name):
    modules = node_modules(PROGRAM)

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
