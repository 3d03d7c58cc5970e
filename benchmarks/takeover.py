"""Time how long it takes a standby to serve: python -m benchmarks.takeover [ROUNDS]

The time runs from the signal to the active broker until the standby has confirmed a persistent
send. The lease has its default length, and the databases sync their commits.
"""

import contextlib
import random
import signal
import statistics
import sys
import tempfile
import time

from benchmarks import machine
from tests.protocols.stomp.wire import PERSISTENT, Client
from tests.support.databases import SERVERS
from tests.support.process import accepts, wait_until
from tests.support.serve import MantouProcess

FAULTS = {"Clean stop": signal.SIGTERM, "`kill -9`": signal.SIGKILL, "Frozen": signal.SIGSTOP}
STORES = {"PostgreSQL": "postgresql", "MariaDB": "mysql", "Shared folder": None}


def send(broker):
    wait_until(lambda: accepts(broker.stomp_port), "the broker to serve")
    with contextlib.closing(Client(broker.stomp_port).connect()) as client:
        client.send("/queue/orders", "bun", PERSISTENT)


def takeovers(start, fault, rounds):
    active = start("ready")
    for _ in range(rounds):
        standby = start("standby")
        send(active)
        time.sleep(random.random())  # so that the fault comes at any point between two renewals
        began = time.monotonic()
        active.process.signal(fault)
        send(standby)
        yield time.monotonic() - began
        active.kill()
        active = standby
    active.stop()


def measure(scheme, rounds):
    with contextlib.ExitStack() as stack:
        data = stack.enter_context(tempfile.TemporaryDirectory())
        env = {"MANTOU_WAIT_FOR_STORE": "true"}
        if scheme:
            server = stack.enter_context(SERVERS[scheme](synced=True))
            env["MANTOU_STORE"] = server.create_database()

        def start(role):
            broker = MantouProcess(data, env=env)
            stack.callback(broker.close)
            return broker.start(wait=role)

        for fault in FAULTS.values():
            if fault == signal.SIGSTOP and not scheme:
                yield "never"  # a frozen process keeps its lock on the folder
            else:
                times = list(takeovers(start, fault, rounds))
                yield f"{statistics.median(times):.2f} ({max(times):.2f})"


def main(rounds="5"):
    print(f"Seconds: the median of {rounds} takeovers, and the longest. {machine.describe()}.\n")
    print("| Store |", " | ".join(FAULTS), "|")
    print("|---" * (1 + len(FAULTS)) + "|")
    for name, scheme in STORES.items():
        print(f"| {name} |", " | ".join(measure(scheme, int(rounds))), "|", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
