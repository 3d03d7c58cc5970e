"""Mantou's server in a process of its own, which answers through a pipe once it is idle."""

import asyncio
import contextlib
import logging
import time
from dataclasses import replace

import mantou.protocols.openwire.session
import mantou.protocols.stomp.session
import mantou.store.embedded.store  # noqa: F401  (A start would import these, in each process anew.)
from mantou.config.load import load_settings
from mantou.server.node import Server
from tests.core.harness import is_idle

_SHORT_MS = 50  # covers the timers that batch acknowledgements, refills and reads
_SWEEP_MS = 2_500


class CountingLoop(asyncio.SelectorEventLoop):
    scheduled = 0

    def call_soon(self, *arguments, **options):
        self.scheduled += 1
        return super().call_soon(*arguments, **options)


class Timer:
    def __init__(self, clock, delay_ms, callback):
        self.due_ms = clock.monotonic_ms() + delay_ms
        self._timers, self._callback = clock.timers, callback
        self._handle = asyncio.get_running_loop().call_later(delay_ms / 1000, self.fire)
        self._timers[self] = None

    def fire(self):
        self.cancel()
        self._callback()

    def cancel(self):
        self._handle.cancel()
        self._timers.pop(self, None)


class SkippingClock:
    """Real time, but its timers need not be waited for. Wall time, which clients share, stays."""

    def __init__(self):
        self.timers = {}
        self._skipped_ms = 0

    def now_ms(self):
        return time.time_ns() // 1_000_000

    def monotonic_ms(self):
        return time.monotonic_ns() // 1_000_000 + self._skipped_ms

    def call_later(self, delay_ms, callback):
        return Timer(self, delay_ms, callback)

    def skip_to_next(self, until_ms):
        """Return whether a timer was due by then."""
        timer = min(self.timers, key=lambda each: each.due_ms, default=None)
        if timer is None or timer.due_ms > until_ms:
            return False
        self._skipped_ms += max(0, timer.due_ms - self.monotonic_ms())
        timer.fire()
        return True


class Complaints(logging.Handler):
    """An error in the broker's log is a difference, whatever the clients saw."""

    def __init__(self):
        super().__init__(logging.ERROR)
        self.lines = []

    def emit(self, record):
        self.lines.append(self.format(record))


def serve(pipe, configuration, data, plant):
    if plant:
        plant()
    loaded = load_settings(
        config=configuration, data=data, openwire_port=0, stomp_port=0, environment={}
    )
    with asyncio.Runner(loop_factory=CountingLoop) as runner:
        runner.run(_serve(pipe, replace(loaded.settings, http=None)))


async def _serve(pipe, settings):
    clock, complaints, requests = SkippingClock(), Complaints(), asyncio.Queue()
    logging.getLogger().addHandler(complaints)
    server = Server(settings, clock)

    def read():
        request = None
        with contextlib.suppress(EOFError):
            request = pipe.recv()
        if request is None:
            asyncio.get_running_loop().remove_reader(pipe.fileno())
            server.stop()
        else:
            requests.put_nowait(request)

    async def answer():
        while True:
            request = await requests.get()
            await _settle(server.broker, clock, *request)
            pipe.send(_inventory(server.broker) | {"errors": complaints.lines})
            complaints.lines = []

    asyncio.get_running_loop().add_reader(pipe.fileno(), read)
    async with asyncio.TaskGroup() as tasks:
        answering = tasks.create_task(answer())
        await server.run(lambda role: pipe.send(server.ports), console=False)
        answering.cancel()


async def _settle(broker, clock, connections, sweep):
    while len(broker.clients) != connections:
        await asyncio.sleep(0.0005)
    await _idle(broker)
    until_ms = clock.monotonic_ms() + (_SWEEP_MS if sweep else _SHORT_MS)
    while clock.skip_to_next(float("inf") if _isolates(broker) else until_ms):
        await _idle(broker)


async def _idle(broker):
    loop = asyncio.get_running_loop()
    while True:
        before = loop.scheduled
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        if not is_idle(broker):
            await asyncio.sleep(0.0001)
        elif loop.scheduled == before + 2:
            return


def _isolates(broker):
    """Whether a consumer gets suspects one at a time, which a timer ends."""
    return any(getattr(client, "isolations", None) for client in broker.clients)


def _inventory(broker):
    queues = {each.address: each.count for each in broker.destinations if each.address.is_queue}
    shared = [each for each in broker.subscriptions if each.is_shared]
    queues |= {each.key.queue_on(each.address): each.pending()[0] for each in shared}
    return {
        "queues": {address.name: count for address, count in queues.items()},
        "subscriptions": [
            f"{each.client_id}:{each.name}" for each in broker.subscriptions if not each.is_shared
        ],
    }
