"""What every kind of run shares: steps on a machine that fails, and a start after each failure.

A subclass has `run`, `audit`, `_end_process`, `_check_recovery` and `_check_store`.
"""

import itertools
import tempfile
import traceback
from dataclasses import replace
from pathlib import Path
from random import Random

from mantou.store.system.folder import MB
from tests.core.harness import FakeClock
from tests.simulator.disk import Weather
from tests.simulator.history import History, Violation
from tests.simulator.machine import Down, Machine

ACK_MS = 21  # "An ack that nobody waited for is stored within about 20 ms."
_IN_MEMORY = Path("/dev/shm")
_LONGEST_RETRY_MS = 8_000


class Run:
    _odds_of_a_cut_in_recovery = 0.3
    _is_busy = False

    def __init__(self, seed, folder, make_plan):
        self.random = Random(seed)
        self.plan = make_plan(self.random)
        self.clock = FakeClock()
        self.history = History(self.clock)
        self.history.note(f"seed {seed}: {self.plan}")
        self._lay_out(folder)
        self.machine = Machine(folder, self.plan, self.clock, self.random, self.history)
        self.numbers = itertools.count(100)
        self._failures_at_audit = 0

    @classmethod
    def simulate(cls, seed):
        """Return the history, whose `violation` is None if every promise was kept."""
        parent = _IN_MEMORY if _IN_MEMORY.is_dir() else None
        with tempfile.TemporaryDirectory(dir=parent) as folder:
            world = cls(seed, Path(folder).resolve() / "data")
            try:
                with world.machine.running():
                    world.run()
            except Violation:
                pass
            except Exception:
                world.history.require(False, traceback.format_exc())
            return world.history

    def _usual_weather(self):
        return Weather(self.plan.odds, self.plan.turns)

    def fill_or_free_disk(self):
        disk = self.machine.disk
        if disk.weather.free_bytes < 100 * MB:
            disk.weather = self._usual_weather()
        else:
            disk.weather.free_bytes = self.random.choice([0, 0, 7 * MB])
        self.history.note(f"the disk has {disk.weather.free_bytes:,} bytes free")

    def cut_power(self):
        disk, luck = self.machine.disk, self.random.random()
        if luck < 0.6:
            disk.weather.calls_until_cut = self.random.randint(1, 8)
            return
        self.history.count("fault: kill" if luck < 0.75 else "fault: power cut between calls")
        disk.switch_off("between two calls", keeps_cache=luck < 0.75)
        raise Down

    def start(self, *, has_faults=True, audits=True):
        random, weathers = self.random, []
        while has_faults and random.random() < self._odds_of_a_cut_in_recovery:
            weathers.append(replace(self._usual_weather(), calls_until_cut=random.randint(1, 20)))
            weathers[-1].free_bytes >>= random.choice([0, 0, 0, 0, 18, 50])
        self.machine.start(iter(weathers))
        self._failures_at_audit = self.machine.failures_before_start
        try:
            self._come_to_rest()
        except Down:  # by a failure that was under way
            self._recover(is_clean=False)
            return
        if audits:
            self._check_recovery()
        self.machine.disk.weather = self._usual_weather()

    def _lay_out(self, folder):
        folder.mkdir()

    def _take_steps(self, step):
        self.start()
        for _ in range(self.plan.steps):
            try:
                step()
                if self.random.random() < self.plan.haste:
                    self.machine.turn(self.random.randint(0, 6))
                else:
                    self.machine.settle()
            except Down:
                self._recover(is_clean=False)
        if self.random.random() < 0.5:
            self.machine.disk.switch_off("after the last step")
            self._recover(is_clean=False)

    def _stop_and_start(self):
        is_clean = self.machine.stop()
        if is_clean:
            self.history.count("clean stop")
        self._recover(is_clean=is_clean)

    def _recover(self, *, is_clean):
        self._end_process(is_clean=is_clean)
        self.clock.elapsed_ms += self.random.choice([0, 50, 3_000])
        self.start()

    def _come_to_rest(self):
        machine = self.machine
        machine.disk.weather = Weather()
        machine.wait_until(lambda: machine.is_disk_idle and not self._is_busy, "the work")
        if machine.disk.failures > self._failures_at_audit:
            self._failures_at_audit = machine.disk.failures
            machine.advance(500)
            machine.leap(_LONGEST_RETRY_MS)

    def _end_faults(self):
        self.plan.odds, self.plan.turns = {}, 0
        while True:
            try:
                self.audit()
                return
            except Down:  # A failure that was under way.
                self._recover(is_clean=False)

    def _stop_for_good(self):
        self.history.require(self.machine.stop(), "the last stop fails")
        self.machine.end_process()
        garbage = self.machine.count_rows() - self._check_store().messages
        self.history.require(not garbage, f"{garbage} rows are never cleaned up")
        self.history.check()
