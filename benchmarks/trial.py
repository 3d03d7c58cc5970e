"""One broker on a fresh store, and the Java clients that measure it."""

import contextlib
import json
import tempfile
from pathlib import Path

from benchmarks import machine
from benchmarks.brokers import start_timed
from tests.support.cache import CACHE
from tests.support.java import compile_java

_ADDRESSES = {"StompBench": "stomp_port", "MqttBench": "mqtt_port", "AmqpBench": "amqp_port"}
_SOURCES = Path(__file__).with_name("java")


def build(main):
    if main == "AmqpBench":
        return compile_java(_SOURCES / "JmsBench.java", _SOURCES / "amqp", client="qpid")
    return compile_java(_SOURCES)


class Trial:
    def __init__(self, broker, folder, timeout_s):
        self.broker = broker
        self.folder = folder
        self.timeout_s = timeout_s
        self.start_ms = start_timed(broker)

    @property
    def peak_mb(self):
        return machine.peak_memory_mb(self.broker.pid)

    def results(self, main, *arguments, count=1):
        """Run a client, and yield its `count` results as they come."""
        address = getattr(self.broker, _ADDRESSES.get(main, "url"))
        with build(main).start(main, address, self.broker.pid, *arguments, jvm=()) as client:
            for _ in range(count):
                yield json.loads(client.expect(r"^\{.*", self.timeout_s)[0])

    def step(self, name, size=0):
        return self._figures("Growth", name, size)

    def mqtt_step(self, name, size):
        return self._figures("MqttBench", f"{name}-{size}")

    def _figures(self, main, *arguments):
        (result,) = self.results(main, *arguments)
        del result["workload"]
        return result

    def bytes_at_rest(self):
        """The store's size after a clean stop, which leaves no half-used log behind."""
        self.broker.stop()
        size = machine.folder_bytes(self.folder)
        start_timed(self.broker)
        return size

    def restart_with(self, settings):
        self.broker.env |= {f"MANTOU_{name.upper()}": value for name, value in settings.items()}
        self.restart()

    def restart(self):
        self.broker.stop()
        start_timed(self.broker)

    def crash_and_restart_ms(self):
        self.broker.close()
        return start_timed(self.broker)


@contextlib.contextmanager
def scratch_folder():
    # Not in the system's temporary folder, which may be in memory, where a sync costs nothing.
    CACHE.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="benchmark-", dir=CACHE) as folder:
        yield Path(folder)


@contextlib.contextmanager
def fresh_trial(make_broker, timeout_s, **ports):
    """`ports` may ask for `mqtt` or `amqp`."""
    ports = {protocol: True for protocol, is_wanted in ports.items() if is_wanted}
    with scratch_folder() as folder, contextlib.ExitStack() as stack:
        broker = make_broker(folder, stack, **ports)
        stack.callback(broker.close)
        yield Trial(broker, folder, timeout_s)
