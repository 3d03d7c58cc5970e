"""The two brokers, each under a host that can tell when it has nothing left to do.

Both start from a file and a data folder, and return their ports. `settle` returns once the broker
has that many connections and is idle, and with `sweep` once it has looked for expired messages.
"""

import multiprocessing
import shutil

from tests.differential import mantou_host
from tests.differential.jvm import Jvm
from tests.support.process import PATIENCE_S


class ActiveMQ:
    name = "ActiveMQ"

    def __init__(self):
        self._jvm = Jvm("Host")
        self._data = None

    def start(self, configuration, data):
        self._data = data
        return self._jvm.ask("start", configuration=str(configuration), data=str(data))

    def settle(self, connections, sweep):
        return self._jvm.ask("settle", connections=connections, sweep=sweep)

    def stop(self):
        if self._data:
            self._data = None
            self._jvm.ask("stop")

    def kill(self):
        """Its JVM has to live on, so its store is put back as it lay while the broker ran."""
        data, left = self._data, self._data.with_suffix(".killed")
        self._jvm.ask("checkpoint")
        shutil.copytree(data, left)
        self.stop()
        shutil.rmtree(data)
        left.rename(data)

    discard = stop

    def close(self):
        self._jvm.close()


class Mantou:
    """A process for each start. `plant` is called in it first, to give it a bug."""

    name = "Mantou"

    def __init__(self, plant=None):
        self._processes = multiprocessing.get_context("forkserver")
        self._processes.set_forkserver_preload([mantou_host.__name__])
        self._plant = plant
        self._process = self._pipe = None

    def start(self, configuration, data):
        self._pipe, other_end = self._processes.Pipe()
        self._process = self._processes.Process(
            target=mantou_host.serve, args=(other_end, configuration, data, self._plant)
        )
        self._process.start()
        other_end.close()
        return self._answer()

    def settle(self, connections, sweep):
        self._pipe.send((connections, sweep))
        return self._answer()

    def stop(self):
        self._pipe.send(None)
        self._process.join(PATIENCE_S)
        assert self._process.exitcode == 0, "Mantou did not stop cleanly."

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.join()
            self._pipe.close()

    discard = close = kill

    def _answer(self):
        assert self._pipe.poll(PATIENCE_S), f"Mantou did not come to rest in {PATIENCE_S} s."
        return self._pipe.recv()
