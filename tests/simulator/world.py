"""One seed's run: steps under faults, an audit after each recovery, and a drain at the end."""

import itertools
import tempfile
import traceback
from collections import Counter
from dataclasses import replace
from pathlib import Path
from random import Random

from mantou.store.system.folder import MB
from tests.core.harness import FakeClock
from tests.simulator import damage, limits, upgrade
from tests.simulator.actions import Actions
from tests.simulator.audit import Audit, check_empty
from tests.simulator.disk import Weather
from tests.simulator.history import History, Violation
from tests.simulator.machine import Down, Machine
from tests.simulator.model import Model, State
from tests.simulator.operations import Operator
from tests.simulator.plan import NEWS, QUEUES, Plan, Way
from tests.simulator.programs import Program

_IN_MEMORY = Path("/dev/shm")
_ACK_MS = 21  # "An ack that nobody waited for is stored within about 20 ms."
_LONGEST_RETRY_MS = 8_000
_LONGEST_ISOLATION_MS = 700_000


def simulate(seed):
    """Return the history, whose `violation` is None if every promise was kept."""
    with tempfile.TemporaryDirectory(dir=_IN_MEMORY if _IN_MEMORY.is_dir() else None) as folder:
        world = World(seed, Path(folder).resolve() / "data")
        try:
            with world.machine.running():
                world.run()
        except Violation:
            pass
        except Exception:
            world.history.require(False, traceback.format_exc())
        return world.history


class World:
    def __init__(self, seed, folder):
        self.random = Random(seed)
        self.plan = Plan(self.random)
        self.clock = FakeClock()
        self.history = History(self.clock)
        self.history.note(f"seed {seed}: {self.plan}")
        folder.mkdir()
        self._inherited = upgrade.lay_out(folder, self) if self.plan.is_upgrade else None
        self.machine = Machine(folder, self.plan, self.clock, self.random, self.history)
        self.model = Model(QUEUES, self.clock, self.history, sends_may_wait=self.plan.has_limits)
        self.machine.on_collection = self.model.note_collection
        self.operator = Operator(self)
        self.numbers = itertools.count(100)
        self.messages = {}  # by number
        self.programs = []
        self.unanswered = Counter()
        self.pending_at_start = {}
        self._failures_at_audit = 0

    def run(self):
        actions = Actions(self)
        self.start()
        for _ in range(self.plan.steps):
            try:
                actions.step()
                if self.random.random() < self.plan.haste:
                    self.machine.turn(self.random.randint(0, 6))
                else:
                    self.machine.settle()
            except Down:
                self._recover(is_clean=False)
        if self.random.random() < 0.5:
            self.machine.disk.switch_off("after the last step")
            self._recover(is_clean=False)
        self._drain()

    def consumers_of(self, inbox):
        return [each for each in self.programs if inbox in each.inboxes]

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

    def kill(self):
        self.machine.disk.switch_off("at rest", keeps_cache=True)
        self._end_process(is_clean=False)

    def restart(self):
        self.history.note("the broker is asked to stop")
        for program in self.programs:
            program.set_reading(False)
        for program in list(self.programs):
            program.be_closed()
        is_clean = self.machine.stop()
        if is_clean:
            self.history.count("clean stop")
        self._recover(is_clean=is_clean)

    def _recover(self, *, is_clean):
        self._end_process(is_clean=is_clean)
        self.clock.elapsed_ms += self.random.choice([0, 50, 3_000])
        self.start()

    def _end_process(self, *, is_clean):
        self.machine.end_process()
        for program in self.programs:
            program.is_open = False
        self.programs, self.operator, self.pending_at_start = [], Operator(self), {}
        self.unanswered.clear()
        self.model.restart(is_clean=is_clean)

    def start(self, *, has_faults=True, audits=True):
        random, weathers = self.random, []
        odds = 0.7 if self._inherited and not self.messages else 0.3
        while has_faults and random.random() < odds:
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
            self._compare(is_restart=True)
            self._check_store()
        self.machine.disk.weather = self._usual_weather()

    def _check_store(self):
        findings = self.machine.check_store()
        is_damaged = bool(self.model.damaged)
        problems = [each for each in findings.problems if not (is_damaged and "checksum" in each)]
        self.history.require(not problems, f"store check finds {problems}")
        lost = sum(loss.messages for loss in findings.losses)
        self.history.require(lost == self.model.reported_lost, f"store check lists {lost} as lost")
        return findings

    def audit(self):
        """Let the faults stop until the broker is at rest, and check all that it shows."""
        machine = self.machine
        self.history.note("the faults stop")
        self._come_to_rest()
        machine.advance(_ACK_MS)
        self._check_nobody_starves()
        shown = self._compare(is_restart=False)
        machine.disk.weather = self._usual_weather()
        return shown

    def _come_to_rest(self):
        machine = self.machine
        machine.disk.weather = Weather()
        machine.wait_until(lambda: machine.is_disk_idle and not self.operator.is_busy, "the work")
        if machine.disk.failures > self._failures_at_audit:
            self._failures_at_audit = machine.disk.failures
            machine.advance(500)
            machine.leap(_LONGEST_RETRY_MS)

    def _compare(self, *, is_restart):
        if len(self.model.damaged) > self.model.reported_lost:
            self.machine.look()  # which may be what finds the damage
        shown = self.machine.look()
        self.history.note("audit")
        Audit(self, shown, is_restart=is_restart).run()
        limits.check_backlogs(self, shown)
        if self._inherited is not None:
            upgrade.check(shown, self._inherited, self.history)
        if "retained" in self.plan.features:
            self._check_retained()
        self.history.check()
        return shown

    def _check_retained(self):
        got, session = [], self.machine.process.connect()

        def receive(tag, content, count):
            got.append(int(content.properties["number"]))

        session.subscribe(NEWS, None, 10, receive, lambda error: None, retroactive=True)
        self.machine.settle()
        session.die()
        expected = self.model.retained
        self.model.retained = [each for each in expected if got == ([each.number] if each else [])]
        names = " or ".join(map(str, expected))
        self.history.require(self.model.retained, f"{got} is retained, and not {names}")
        if got:
            self.history.count("retained message given")

    def _check_nobody_starves(self):
        until_ms = self.clock.elapsed_ms + _LONGEST_ISOLATION_MS
        while starving := self._starving():
            program, debt = starving[0]
            may_wait = any(inbox.has_suspects for inbox in program.inboxes)
            is_right = may_wait and self.clock.elapsed_ms < until_ms
            self.history.require(is_right, f"{program} has room for {debt}, and does not get it")
            self.machine.leap(5_000)
            self.machine.advance(_ACK_MS)

    def _starving(self):
        now_ms, found = self.clock.now_ms(), []
        for program in self.programs:
            has_room = program.is_reading and len(program.in_flight) < program.prefetch
            for inbox in program.inboxes if has_room else ():
                found += [
                    (program, debt)
                    for debt in inbox.waiting(program.colour, now_ms)
                    if debt.is_owed and inbox.is_paused is False
                    if inbox.ownership.is_due(program, debt.message.group)
                    if debt.message.number not in self.model.damaged
                ]
        return found

    def _drain(self):
        """Once the faults stop, everything is answered and delivered, and nothing is left."""
        self.plan.odds, self.plan.turns = {}, 0
        while True:
            try:
                self.audit()
                break
            except Down:  # A failure that was under way.
                self._recover(is_clean=False)
        if self.plan.ends_in_damage and not damage.spoil_the_commit_log(self):
            return
        machine = self.machine
        if self.model.durables:
            self._check_that_backlogs_get_counted()
        self.consume_everything()
        for pause_ms in (300, 300, 300, 1_000, 2_000, 11_000, 1_100, 1_100):
            self.acknowledge_everything()
            machine.leap(pause_ms)
        for _ in range(200):
            if not (self.acknowledge_everything() or +self.unanswered or self._is_awaiting()):
                break
            machine.leap(1_100)
        self.history.require(not +self.unanswered, f"no answer comes to {[*+self.unanswered]}")
        machine.leap(1_100)
        machine.leap(1_100)
        check_empty(self, self.audit())
        self.history.require(machine.stop(), "the last stop fails")
        machine.end_process()
        garbage = machine.count_rows() - self._check_store().messages
        self.history.require(not garbage, f"{garbage} rows are never cleaned up")
        self.history.check()

    def _check_that_backlogs_get_counted(self):
        """Expiries and schedules may still be changing them, which takes a new count."""
        for _ in range(20):
            if not any(view.upper_bound for view, _ in self.audit().subscriptions.values()):
                return
            self.machine.advance(1_100)
        self.history.require(False, "a backlog is never counted")

    def _is_awaiting(self):
        debts = (debt for inbox in self.model.inboxes() for debt in inbox.debts.values())
        waiting = (debt.message for debt in debts if debt.is_owed and debt.state is State.WAITING)
        return any(not (each.expires_ms or each.number in self.model.damaged) for each in waiting)

    def consume_everything(self):
        machine, model = self.machine, self.model
        for program in list(self.programs):
            if program.is_committing and any(each.claims for each in program.ending):
                # A commit waits behind its own sends, even for room that its acks would make.
                program.die()
            elif program.is_needed_to_drain and not program.is_committing:
                program.set_reading(True)
                if program.transaction is not None:
                    program.roll_back()
            else:
                program.close()
        for branch in list(model.branches.values()):
            Program(self).decide(branch, commits=self.random.random() < 0.7)
        for inbox in model.queues.values():
            if inbox.is_paused:
                self.operator.pause(inbox)
                machine.settle()
            Program(self).consume(inbox.address, [inbox], None, 100)
        for name, inbox in list(model.durables.items()):
            if not inbox.is_shared:
                Program(self, name).subscribe(inbox, 100, Way.CLIENT_ID)
            elif not inbox.ends_with_members:
                Program(self).subscribe(inbox, 100, Way.QUEUE)

    def acknowledge_everything(self):
        """Return whether there was anything."""
        self.machine.settle()
        has_any = False
        while busy := [each for each in self.programs if each.in_flight]:
            for program in busy:
                program.acknowledge(list(program.in_flight))
            self.machine.settle()
            has_any = True
        return has_any
