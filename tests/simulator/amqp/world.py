"""A run in which most programs speak AMQP, and the rest call the core as other protocols do."""

from tests.simulator import actions
from tests.simulator.amqp.program import AmqpProgram
from tests.simulator.audit import check_empty
from tests.simulator.plan import Plan, Way
from tests.simulator.programs import Program
from tests.simulator.run import ACK_MS
from tests.simulator.world import World


class AmqpPlan(Plan):
    def __init__(self, random):
        super().__init__(random)
        self.is_upgrade = self.ends_in_damage = False
        self.amqp_share = random.choice([0.6, 0.9])


class Actions(actions.Actions):
    def __init__(self, world):
        super().__init__(world)
        self._weights |= WEIGHTS

    def _receivers(self):
        return [each for each in self._programs() if isinstance(each, AmqpProgram) and each.inboxes]

    def grant(self):
        if program := self._pick(self._receivers()):
            credit, unseen = self._pick([0, 1, 2, 5, 50]), self._pick([0, 0, 1, 3])
            program.receiver.flow(credit, drain=self._random.random() < 0.5, unseen=unseen)

    def widen(self):
        if program := self._pick(self._receivers()):
            program.widen(self._pick([1, 2, 10]))

    def decline(self):
        if program := self._pick(each for each in self._receivers() if each.in_flight):
            for tag in list(program.in_flight)[: self._pick([1, 1, 3])]:
                program.decline(tag)

    def crowd(self):
        """Give a receiver more than its credit or its window takes, and have it answer some."""
        if (program := self._pick(self._receivers())) is None:
            return
        reached = [*self._queues, *self._topics]
        if address := self._pick(filter(program.inboxes[0].address.matches, reached)):
            producer = self._producer()
            for _ in range(4):
                producer.send(self._message(address))
            self._world.machine.settle()
            for _ in range(3):
                self._pick([self.release, self.decline, self.transact, self.grant, self.widen])()

    def acknowledge_and_close(self):
        if program := self._pick(self._receivers()):
            program.acknowledge_and_close()

    def close_for_good(self):
        self.subscribe_durably()
        self._world.machine.settle()
        for program in self._receivers():
            inbox = program.inboxes[0]
            if inbox.name and self._may_delete(inbox) and program.may_delete(inbox):
                self._aim_a_cut(0.2)
                program.close_for_good(inbox)
                return


WEIGHTS = {
    Actions.grant: 12,
    Actions.widen: 12,
    Actions.crowd: 8,
    Actions.decline: 6,
    Actions.release: 6,
    Actions.subscribe: 5,
    Actions.acknowledge_and_close: 2,
    Actions.close_for_good: 0.7,
}


class AmqpWorld(World):
    _plan_type, _actions_type = AmqpPlan, Actions

    def __init__(self, seed, folder):
        super().__init__(seed, folder)
        self.bare_messages = {}  # as they were sent, by number

    def new_program(self, client_id=None):
        kind = AmqpProgram if self.random.random() < self.plan.amqp_share else Program
        return kind(self, client_id)

    def _amqp_programs(self):
        return [each for each in self.programs if isinstance(each, AmqpProgram)]

    def _catch_up(self):
        self.machine.settle()
        while behind := [each for each in self._amqp_programs() if each.is_behind]:
            for program in behind:
                program.widen()
            self.machine.settle()

    def _starving(self):
        self._catch_up()
        self.machine.advance(ACK_MS)
        while any(each.is_behind for each in self._amqp_programs()):
            self._catch_up()
            self.machine.advance(ACK_MS)
        for program in self._amqp_programs():
            program.check_idle()
        return super()._starving()

    def _stop_for_good(self):
        for program in list(self.programs):
            program.close(self.random.choice([None, 0]))
        check_empty(self, self.audit())
        self.history.require(not +self.unanswered, f"no answer comes to {[*+self.unanswered]}")
        super()._stop_for_good()

    def consume_everything(self):
        super().consume_everything()
        for inbox in list(self.model.durables.values()):
            if inbox.ends_with_members:  # Its members may all have declined a message.
                Program(self).subscribe(inbox, 100, Way.NON_DURABLE)

    def acknowledge_everything(self):
        has_any = False
        while True:
            self.machine.settle()
            for program in self._amqp_programs():
                program.refill()
            self._catch_up()
            if not super().acknowledge_everything():
                return has_any
            has_any = True
