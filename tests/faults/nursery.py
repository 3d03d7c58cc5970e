"""Start brokers by forking a process that has already imported Mantou.

Importing is most of what a start costs, and the crash harness starts hundreds of brokers.
"""

import json
import os
import select
import signal
import sys
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from tests.support.process import Process, clean_environment, free_port

ROOT = Path(__file__).parents[2]


class ForkedBroker:
    """One broker at a time, always on the same ports and the same store."""

    def __init__(self, data, store=None):
        self.openwire_port, self.stomp_port, self.mqtt_port = (free_port() for _ in range(3))
        self.amqp_port = free_port()
        self._arguments = [
            *("serve", "--data", str(data), "--start-empty", "--http-port", str(free_port())),
            *("--openwire-port", str(self.openwire_port), "--stomp-port", str(self.stomp_port)),
            *("--mqtt-port", str(self.mqtt_port), "--amqp-port", str(self.amqp_port)),
            *(("--store", store) if store else ()),
        ]
        environment = clean_environment(PYTHONPATH=str(ROOT), PYTHONUNBUFFERED="1")
        command = [sys.executable, "-m", __name__]
        self._nursery = Process(command, env=environment, cwd=Path(data).parent)
        self._status = 0

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._nursery.tell("quit")
        self._nursery.wait()

    @property
    def log(self):
        return self._nursery.stderr

    def start(self, sabotages=()):
        """Return whether it became ready. A sabotage is a function's name and its arguments."""
        self._nursery.tell(json.dumps([self._arguments, list(sabotages)]))
        status = self._nursery.expect(r"^Mantou is ready\.|^ended (-?\d+)", timeout=300)[1]
        self._status = status and int(status)
        return status is None

    def signal(self, number):
        self._nursery.tell(json.dumps(int(number)))

    def wait(self):
        """Return the exit code, or the negated signal that ended it."""
        if self._status is None:
            self._status = int(self._nursery.expect(r"^ended (-?\d+)", timeout=300)[1])
        return self._status


def _serve(arguments, sabotages):
    from tests.faults import sabotage

    code = 1
    try:
        for name, *parameters in sabotages:
            getattr(sabotage, name)(*parameters)
        sabotage.main(arguments)
    except SystemExit as stop:
        code = stop.code or 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(code)


def _obey():
    """Each line asks for a start or a signal. Anything else ends this process and its child."""
    for module in ("tests.faults.sabotage", "mantou.cli.serve", "mantou.config.load", "uvloop"):
        import_module(module)
    for module in (
        "mantou.server.process",
        "mantou.admin.web",
        "mantou.store.postgres.driver",
        "mantou.store.mysql.driver",
    ):
        import_module(module)
    pid = child = None
    with open(0, "rb", buffering=0) as orders, suppress(ValueError):
        while True:
            if child in select.select([orders, *filter(None, [child])], [], [])[0]:
                print("ended", os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
                os.close(child)
                pid = child = None
            elif isinstance(order := json.loads(orders.readline()), int):
                if pid:
                    os.kill(pid, order)
            elif pid := os.fork():
                child = os.pidfd_open(pid)
            else:
                _serve(*order)
    if pid:
        os.kill(pid, signal.SIGKILL)


if __name__ == "__main__":
    _obey()
