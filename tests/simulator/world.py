"""One seed's run: steps under faults, an audit after each recovery, and a drain at the end."""

from collections import Counter

from tests.simulator import damage, limits, upgrade
from tests.simulator.actions import Actions
from tests.simulator.audit import Audit, check_empty
from tests.simulator.model import Model, State
from tests.simulator.operations import Operator
from tests.simulator.plan import NEWS, QUEUES, Plan, Way
from tests.simulator.programs import Program
from tests.simulator.run import ACK_MS, Run

_LONGEST_ISOLATION_MS = 700_000


class World(Run):
    _plan_type, _actions_type = Plan, Actions

    def __init__(self, seed, folder):
        super().__init__(seed, folder, self._plan_type)
        self.model = Model(QUEUES, self.clock, self.history, sends_may_wait=self.plan.has_limits)
        self.machine.on_collection = self.model.note_collection
        self.operator = Operator(self)
        self.messages = {}  # by number
        self.programs = []
        self.unanswered = Counter()
        self.pending_at_start = {}

    def run(self):
        self._take_steps(self._actions_type(self).step)
        self._drain()

    def _lay_out(self, folder):
        super()._lay_out(folder)
        self._inherited = upgrade.lay_out(folder, self) if self.plan.is_upgrade else None

    def new_program(self, client_id=None):
        return Program(self, client_id)

    def consumers_of(self, inbox):
        return [each for each in self.programs if inbox in each.inboxes]

    def kill(self):
        self.machine.disk.switch_off("at rest", keeps_cache=True)
        self._end_process(is_clean=False)

    def restart(self):
        self.history.note("the broker is asked to stop")
        for program in self.programs:
            program.set_reading(False)
        for program in list(self.programs):
            program.be_closed()
        self._stop_and_start()

    def _end_process(self, *, is_clean):
        self.machine.end_process()
        for program in self.programs:
            program.is_open = False
        self.programs, self.operator, self.pending_at_start = [], Operator(self), {}
        self.unanswered.clear()
        self.model.restart(is_clean=is_clean)

    @property
    def _odds_of_a_cut_in_recovery(self):
        return 0.7 if self._inherited and not self.messages else 0.3

    @property
    def _is_busy(self):
        return self.operator.is_busy

    def _check_recovery(self):
        self._compare(is_restart=True)
        self._check_store()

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
        machine.advance(ACK_MS)
        self._check_nobody_starves()
        shown = self._compare(is_restart=False)
        machine.disk.weather = self._usual_weather()
        return shown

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
        if any(each and each.number in self.model.damaged for each in expected):
            self.model.retained = [self.messages[got[0]] if got else None]  # or an earlier one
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
            self.machine.advance(ACK_MS)

    def _starving(self):
        now_ms, found = self.clock.now_ms(), []
        for program in self.programs:
            for inbox in program.inboxes if program.is_reading and program.has_room else ():
                found += [
                    (program, debt)
                    for debt in inbox.waiting_for(program, now_ms)
                    if debt.is_owed and inbox.is_paused is False
                    if inbox.ownership.is_due(program, debt.message.group)
                    if debt.message.number not in self.model.damaged
                ]
        return found

    def _drain(self):
        """Once the faults stop, everything is answered and delivered, and nothing is left."""
        self._end_faults()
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
        self._stop_for_good()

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
            self.new_program().consume(inbox.address, [inbox], None, 100)
        for name, inbox in list(model.durables.items()):
            if not inbox.is_shared:
                self.new_program(name).subscribe(inbox, 100, Way.CLIENT_ID)
            elif not inbox.ends_with_members:
                self.new_program().subscribe(inbox, 100, Way.QUEUE)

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
