"""The machine that a broker runs on: its time, its disk, and the life of its process."""

import logging
import sqlite3
from contextlib import closing, contextmanager
from random import Random

from mantou.core.model.errors import StoreDamaged, StoreError
from mantou.store.check import check_folder
from mantou.store.embedded.store import EmbeddedStore
from tests.simulator.adapter import Process, disk_sizes
from tests.simulator.disk import Disk, Weather
from tests.simulator.loop import Loop
from tests.simulator.worker import Worker

_MAX_TURNS = 20_000
_MAX_WAIT_MS = 300_000
_COLLECTED = "unused and empty"
_LOGGED_EFFECTS = {
    _COLLECTED: "idle destination collected",
    "Sends from simulator:1 are waiting": "send that waited for room",
}


class Down(Exception):
    """The broker has lost its power or its store."""


class Machine(logging.Handler):
    def __init__(self, folder, plan, clock, random, history):
        super().__init__(logging.INFO)
        self.clock = clock
        self.disk = Disk(folder, plan.commit_log_bytes, random, history)
        self.process = None
        self.on_collection = None  # gets the line that names an idle destination
        self.is_damaged = False
        self.failures_before_start = 0
        self._plan = plan
        self._random = random
        self._history = history
        self._loop = Loop(clock, self._note_stray_error)
        self._worker = self._store = None

    @property
    def is_disk_idle(self):
        return self._worker.is_idle

    @contextmanager
    def running(self):
        logger = logging.getLogger("mantou")
        before = logger.level, logger.propagate
        logger.addHandler(self)
        logger.setLevel(logging.INFO)
        logger.propagate = False
        try:
            with disk_sizes(small=self._plan.has_small_pages), self._loop.running():
                try:
                    yield
                finally:
                    if self.process is not None:
                        if not self.disk.is_off:
                            self.disk.switch_off("at the end", keeps_cache=True)
                        self._bury()
        finally:
            logger.removeHandler(self)
            logger.setLevel(before[0])
            logger.propagate = before[1]

    def emit(self, record):
        text = record.getMessage().replace(str(self.disk.folder), "DATA")
        if self.disk.is_off:
            return
        self._history.note(f"log: {text}")
        for words, effect in _LOGGED_EFFECTS.items():
            if words in text:
                self._history.count(effect)
        if _COLLECTED in text:
            self.on_collection(text)
        if record.exc_info:
            trace = logging.Formatter().formatException(record.exc_info)
            self._history.require(False, f"the broker met a fault of its own\n{trace}")

    def _note_stray_error(self, context):
        """The garbage collector chooses the moment, so only a real fault may leave a trace."""
        error = context.get("exception")
        is_expected = error is None or isinstance(error, StoreError) or self.disk.is_off
        self._history.require(is_expected, f"{context['message']}: {error!r}")

    def spawn(self, work):
        return self._loop.create_task(work)

    def turn(self, count=1):
        for _ in range(count):
            self._loop.turn(lambda: self.disk.is_off)
            self._check()

    def settle(self):
        """Return once the broker only waits for a timer or a client."""
        self._check()
        for _ in range(_MAX_TURNS):
            if self._loop.is_idle:
                return
            self.turn()
        self._history.require(False, "the broker never comes to rest")
        self._check()

    def advance(self, ms, *, turns=None):
        """With `turns`, the broker gets only that many after each timer."""
        until_ms = self.clock.elapsed_ms + ms
        while True:
            self.settle() if turns is None else self.turn(turns)
            if not self.clock.fire_next(until_ms):
                return
            self._check()

    def leap(self, ms):
        """Pass a long time at once. Timers fire late, as on a machine that was suspended."""
        self.clock.elapsed_ms += ms
        self.advance(0)

    def wait_until(self, is_done, what):
        until_ms = self.clock.elapsed_ms + _MAX_WAIT_MS
        self.settle()
        while not is_done():
            self._history.require(self.clock.fire_next(until_ms), f"{what} never ends")
            self.settle()

    def complete(self, work, what):
        task = self.spawn(work)
        self.wait_until(task.done, what)
        return task.result()

    def look(self):
        """Return a snapshot during which no timer fired, since that could move a message."""
        while True:
            task = self.spawn(self.process.snapshot())
            self.settle()
            if task.done():
                return task.result()
            self.wait_until(task.done, "a look at the broker")

    def _check(self):
        self._history.check()
        process = self.process
        if self.disk.is_off or (process.failure is not None and not process.is_over):
            raise Down

    def start(self, weathers):
        """Start until that succeeds, under each of these weathers in turn and then under none."""
        self.disk.phase = "recovery"
        while not self._try_start(next(weathers, Weather())):
            self.end_process()
        self.disk.phase = "service"

    def _try_start(self, weather):
        disk, random = self.disk, Random(self._random.random())
        self._history.note("start")
        # As in a server, a process that has lost its store opens the same one again.
        if self._store is None:
            self._worker = Worker(disk, self.clock, self._random, self._history)
            self._store = EmbeddedStore(disk.folder, disk=disk, worker=self._worker, random=random)
        self.process = Process(self._plan, self._store, self.clock, random)
        disk.weather, self.failures_before_start = weather, disk.failures
        try:
            self.complete(self.process.start(), "the start")
        except Down:
            return False
        except StoreError as error:
            reason = str(error).replace(str(disk.folder), "DATA")
            self._history.note(f"the start is refused: {reason}")
            if self.is_damaged:
                raise
            has_failed = disk.failures > self.failures_before_start
            is_excused = has_failed and not isinstance(error, StoreDamaged)
            self._history.require(is_excused, f"nothing is damaged, yet: {reason}")
            return False
        return True

    def stop(self):
        """Stop cleanly. Return whether all that was pending is stored."""
        self.disk.phase = "a clean stop"
        try:
            self.complete(self.process.stop(flush=True), "the stop")
        except (Down, StoreError):
            return False
        return True

    def end_process(self):
        """Do what is left after a power cut, a lost store or a stop."""
        process = self.process
        failure, was_over, process.is_over = process.failure, process.is_over, True
        if failure is not None and not self.disk.is_off:
            is_excused = self.is_damaged or not isinstance(failure, StoreDamaged)
            self._history.require(isinstance(failure, StoreError) and is_excused, repr(failure))
        try:
            if not self.disk.is_off and self._random.random() < 0.3 and not was_over:
                self.disk.switch_off("once the store is lost")
            if not self.disk.is_off:
                self.complete(process.stop(flush=False), "letting go of the store")
        except Down:
            pass
        self._bury()

    def _bury(self):
        self.process.is_over = True
        self.disk.weather = Weather()
        self.clock.drop_timers()
        if self.disk.is_off:
            self._worker.abandon()
        for task in list(self._loop.tasks):
            task.cancel()
        self._run_dry()
        if self.disk.is_off:
            self.spawn(self._store.release())  # which closes its descriptors
            self._run_dry()
            self._store = None
            self.disk.switch_on()
        self.clock.drop_timers()
        self.process = None

    def _run_dry(self):
        while not self._loop.is_idle:
            self._loop.turn()

    def count_rows(self):
        """With those that are only waiting to be cleaned up. The broker must have stopped."""
        with closing(sqlite3.connect(self.disk.folder / "mantou.db")) as connection:
            return connection.execute("SELECT count(*) FROM mantou_messages").fetchone()[0]

    def check_store(self):
        return check_folder(self.disk.folder)
