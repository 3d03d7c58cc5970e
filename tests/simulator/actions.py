"""The steps among which a seed chooses. A new feature adds its own to `WEIGHTS`."""

from mantou.core.model.address import queue, topic
from tests.simulator import damage, stakes
from tests.simulator.chooser import Chooser
from tests.simulator.model import Message
from tests.simulator.plan import IDLE, KEPT, NEWS, PLAIN, SMALL, TICKS, Way, is_ranked, targets_of

_MAX_CONSUMERS = 5
_MAX_DURABLES = 3
_MAX_SHARED = 2


class Actions(Chooser):
    def __init__(self, world):
        super().__init__(world, WEIGHTS, 0.6)
        self._model = world.model
        reached = [t for each in world.plan.addresses for t in targets_of(each, "red")]
        self._queues = [each for each in reached if each.is_queue]
        self._topics = [each for each in reached if not each.is_queue]
        if "sharing" in self._features:
            self._weights |= SHARING_WEIGHTS

    def _aim_a_cut(self, odds):
        """At the change that is about to be stored, or just after it."""
        if self._maybe("aimed cuts", odds):
            self._world.machine.disk.weather.calls_until_cut = self._random.randint(1, 8)

    def _programs(self):
        """Those that are free to act."""
        rewinding = self._world.operator.rewinding
        programs = self._world.programs
        return [each for each in programs if not (each.is_waiting or rewinding in each.inboxes)]

    def _producer(self):
        programs = self._programs()
        if sum(not each.inboxes for each in programs) < 2:
            return self._world.new_program()
        return self._pick(programs)

    def _some_in_flight(self, most, accepts=lambda debt: True):
        program = self._pick(each for each in self._programs() if each.in_flight)
        if program is None:
            return None, []
        tags = [tag for tag, debt in program.in_flight.items() if accepts(debt)]
        skip = self._random.choice([0, 0, 0, 1, 2])
        return program, tags[skip : skip + self._random.randint(1, most)]

    def _burst(self):
        address = self._pick(self._world.plan.addresses)
        return [self._message(address) for _ in range(self._random.choice([1, 1, 2, 4, 8]))]

    def _message(self, address):
        world, choice = self._world, self._random.choice
        message = Message(next(world.numbers), address, choice(["red", "blue"]))
        world.messages[message.number] = message
        message.is_persistent = not self._maybe("non-persistent", 0.3)
        if self._maybe("priorities", 0.5) and is_ranked(address):
            message.priority = choice([0, 9])
        if self._maybe("groups", 0.4):
            message.group = choice("xyz")
        if self._maybe("large", 0.1):
            message.padding = choice([100, 400, 1_500])
        if address == KEPT:
            return message
        if self._maybe("schedules", 0.15):
            message.delay_ms = choice([1, 200, 1_500])
        elif self._maybe("expiry", 0.25):
            message.expires_ms = world.clock.now_ms() + choice([30, 700, 2_000])
        elif self._maybe("retained", 0.3) and address == NEWS:
            message.is_retained = True
        return message

    def _consumer(self):
        """Make room for another, and return its selector and prefetch."""
        consumers = [each for each in self._programs() if each.inboxes]
        if len(consumers) >= _MAX_CONSUMERS:
            self._pick(consumers).close(0)
        colour = self._pick(["red", "blue"]) if self._maybe("selectors", 0.4) else None
        return colour, self._pick([1, 2, 5, 100])

    def _topic(self):
        return topic("t.*") if self._maybe("wildcards", 0.3) else self._pick(self._topics)

    def send(self):
        producer = self._producer()
        for message in self._burst():
            producer.send(message)

    def send_into_a_stall(self):
        self._world.machine.disk.weather.stall_ms = 2_500
        self.send()
        self.pass_time()

    def fill_a_limit(self):
        """In one burst, so that most of it is still on its way to the store."""
        if not self._world.plan.has_limits:
            return
        producer, is_scheduled = self._producer(), self._maybe("schedules", 0.5)
        for _ in range(self._random.randint(3, 6) if is_scheduled else 12):
            message = self._message(PLAIN if is_scheduled else SMALL)
            if is_scheduled:
                message.delay_ms, message.expires_ms = 1_500, 0
            producer.send(message)
        self._world.audit()

    def schedule_repeats(self):
        if "schedules" in self._features:
            message = Message(next(self._world.numbers), TICKS, "red", delay_ms=100, repeats=3)
            self._producer().send(message)
            if self._random.random() < 0.3:
                self._world.machine.advance(150)
                self._world.audit()

    def consume_queue(self):
        address = queue("q.*") if self._maybe("wildcards", 0.3) else self._pick(self._queues)
        inboxes = [each for each in self._model.queues.values() if address.matches(each.address)]
        if self._world.operator.moving not in inboxes:
            options, is_exclusive = self._consumer(), self._maybe("exclusive", 0.25)
            self._world.new_program().consume(address, inboxes, *options, is_exclusive=is_exclusive)

    def take_over_a_group(self):
        """An exclusive consumer comes while another owns it, or has just finished with it."""
        world, inbox = self._world, self._model.queues[self._pick([PLAIN, *self._queues])]
        if not {"groups", "exclusive"} <= {*self._features} or inbox is world.operator.moving:
            return
        for is_exclusive in (False, True):
            options = self._consumer()
            world.new_program().consume(inbox.address, [inbox], *options, is_exclusive=is_exclusive)
            message = self._message(inbox.address)
            message.group = "x"
            self._producer().send(message)
            world.machine.settle()
        for program in self._programs():
            if inbox in program.inboxes and program.in_flight:
                program.acknowledge(list(program.in_flight))
        world.audit()

    def subscribe(self):
        if (address := self._topic()) is not None:
            colour, prefetch = self._consumer()
            inbox = self._model.new_inbox(address, colour)
            self._world.new_program().consume(address, [inbox], colour, prefetch)

    def subscribe_durably(self):
        world, model = self._world, self._model
        if (address := self._topic()) is None:
            return
        colour, prefetch = self._consumer()
        unshared = self._subscriptions(shared=False)
        if len(unshared) < self._random.randint(1, _MAX_DURABLES):
            inbox = model.new_inbox(address, colour, f"sim{next(world.numbers)}")
        else:
            inbox = self._pick(unshared)
        if inbox in (world.operator.rewinding, world.operator.moving):
            return
        self._hang_up_on(inbox.name)
        is_other = (address, colour) != (inbox.address, inbox.colour)
        if is_other and self._may_delete(inbox) and self._random.random() < 0.15:
            model.delete(inbox.name)
            inbox = model.new_inbox(address, colour, inbox.name)
        world.new_program(inbox.name).subscribe(inbox, prefetch, Way.CLIENT_ID)

    def unsubscribe(self):
        inbox = self._pick(self._subscriptions(shared=False))
        if inbox is not None and self._may_delete(inbox):
            self._hang_up_on(inbox.name)
            self._world.new_program(inbox.name).unsubscribe(inbox, Way.CLIENT_ID)

    def join(self):
        """Make a shared subscription, or become one more of its members."""
        world, model = self._world, self._model
        colour, prefetch = self._consumer()
        shared = self._subscriptions(shared=True)
        if len(shared) >= self._random.choice([1, 1, _MAX_SHARED]):
            inbox = self._pick(shared)
        else:
            name, ends = f"sim{next(world.numbers)}", self._random.random() < 0.25
            if ends and not world.operator.is_busy:
                name = self._pick(
                    [name, *(n for n in model.ended_names if n not in model.durables)]
                )
            kind = {"is_shared": True, "ends_with_members": ends}
            inbox = model.new_inbox(self._topic(), colour, name, **kind)
        if inbox not in (world.operator.rewinding, world.operator.moving):
            self._join(inbox, prefetch)

    def _join(self, inbox, prefetch):
        way, client_id = self._way(inbox), None
        if inbox.conversion is not None and self._random.random() < 0.4:
            way, client_id = Way.CLIENT_ID, inbox.name
            self._hang_up_on(client_id)
        program = self._world.new_program(client_id)
        program.subscribe(inbox, prefetch, way, is_exclusive=self._maybe("exclusive", 0.15))

    def _way(self, inbox):
        return Way.NON_DURABLE if inbox.ends_with_members else self._pick([Way.QUEUE, Way.SHARED])

    def crowd_a_group(self):
        """Its owner is soon full, so that the rest of the group has to wait while others pass."""
        inbox = self._pick(self._subscriptions(shared=True))
        addresses = [each for each in self._topics if inbox and inbox.address.matches(each)]
        if addresses and "groups" in self._features:
            producer, address = self._producer(), self._pick(addresses)
            for group in self._random.choices(["x", "x", "y", None], k=6):
                message = self._message(address)
                message.group = group
                producer.send(message)

    def join_with_another_definition(self):
        world, model = self._world, self._model
        shown = world.audit() if self._random.random() < 0.5 else None
        inbox = self._pick(self._subscriptions(shared=True))
        if inbox is None or not self._may_delete(inbox):
            return
        address, colour = self._topic(), self._pick([None, "red", "blue"])
        is_same = (address, colour) == (inbox.address, inbox.colour)
        if is_same or stakes.is_undecided(inbox, world.clock.now_ms()):
            return
        if not inbox.ends_with_members and self._random.random() < 0.6:
            shown = None if self._close_consumers_of(inbox) else shown
        self._aim_a_cut(0.2)
        if not self._producer().try_to_redefine(inbox, address, colour, self._way(inbox)):
            stakes.check_refused(world, inbox, shown)
            return
        stakes.check_allowed(world, inbox)
        model.delete(inbox.name)
        new = model.new_inbox(address, colour, inbox.name, is_shared=True)
        world.new_program().subscribe(new, self._pick([1, 5]), self._way(new))

    def convert(self):
        inbox = self._pick(self._subscriptions(shared=False))
        if inbox is not None and self._may_delete(inbox):
            self._hang_up_on(inbox.name)
            self._aim_a_cut(0.3)
            self._world.operator.convert(inbox)

    def delete_a_shared_one(self):
        inbox, luck = self._pick(self._subscriptions(shared=True)), self._random.random()
        if inbox is None or not self._may_delete(inbox):
            return
        if luck < 0.6 and not inbox.ends_with_members:
            self._close_consumers_of(inbox)
            self._aim_a_cut(0.2)
            if luck < 0.3:
                self._world.operator.delete(inbox)
                return
        self._world.new_program().unsubscribe(inbox, self._way(inbox))

    def _subscriptions(self, *, shared):
        return [each for each in self._model.durables.values() if each.is_shared == shared]

    def _close_consumers_of(self, inbox):
        """Return whether it had any."""
        consumers = self._world.consumers_of(inbox)
        for program in consumers:
            program.close(self._pick([None, 0, 1]))
        return bool(consumers)

    def _may_delete(self, inbox):
        is_settled = inbox.is_confirmed and inbox.name not in self._model.deleted
        return is_settled and not self._world.operator.is_busy

    def _hang_up_on(self, client_id):
        for program in list(self._world.programs):
            if program.client_id == client_id:
                program.die()

    def acknowledge(self):
        program, tags = self._some_in_flight(8)
        if tags:
            program.acknowledge(tags)
            if self._random.random() < 0.5:
                program.confirm(len(tags))

    def reject(self):
        # The model has one debt for a message, so a topic that is rewound makes no other copy.
        program, tags = self._some_in_flight(2, lambda debt: debt.target != KEPT)
        for tag in tags:
            self._aim_a_cut(0.05)
            program.reject(tag)
        if tags and self._random.random() < 0.5:
            program.confirm(len(tags))

    def hold(self):
        program, tags = self._some_in_flight(3, lambda debt: debt.target != KEPT)
        for tag in tags:
            program.hold(tag, self._pick([0, 90, 900]))

    def release(self):
        program, tags = self._some_in_flight(4)
        exposure = self._pick(["UNSEEN", "DOUBTFUL", "SEEN"])
        for tag in tags:
            program.release(tag, "SEEN" if tag in program.seen else exposure)

    def transact(self, *, is_xa=False):
        random = self._random
        program, tags = self._some_in_flight(4) if random.random() < 0.7 else (None, [])
        program = program or self._producer()
        messages = self._burst() if random.random() < 0.75 or not tags else []
        program.work(tags, messages, is_xa=is_xa)
        if random.random() < 0.7:
            self._end_transaction(program)

    def transact_in_xa(self):
        self.transact(is_xa=True)

    def end_transaction(self):
        if program := self._pick(each for each in self._programs() if each.transaction):
            self._end_transaction(program)

    def _end_transaction(self, program):
        transaction, luck = program.transaction, self._random.random()
        self._aim_a_cut(0.4 if transaction.claims and transaction.messages else 0.1)
        if luck < 0.2:
            program.roll_back()
        elif not transaction.is_xa:
            program.commit()
        elif not transaction.unanswered:
            program.commit() if luck < 0.35 else program.prepare()

    def decide(self):
        prepared = (each for each in self._model.branches.values() if each.stage == "prepared")
        if branch := self._pick(prepared):
            self._aim_a_cut(0.2)
            self._producer().decide(branch, commits=self._random.random() < 0.7)

    def disconnect(self):
        rewinding = self._world.operator.rewinding
        if program := self._pick(p for p in self._world.programs if rewinding not in p.inboxes):
            if self._random.random() < 0.5:
                program.die()
            else:
                program.close(self._pick([None, 0, 1, 3]))

    def stop_or_resume_reading(self):
        if program := self._pick(each for each in self._programs() if each.inboxes):
            program.set_reading(not program.is_reading)

    def _stored_inbox(self):
        """For the operator, if that is free."""
        if self._world.operator.is_busy:
            return None
        durables = [each for each in self._model.durables.values() if each.is_confirmed]
        return self._pick([*(self._model.queues[each] for each in self._queues), *durables])

    def purge(self):
        operator = self._world.operator
        if (inbox := self._stored_inbox()) is None:
            return
        if operator.counted is not None:
            operator.empty()
        elif self._random.random() < 0.6:
            operator.count(inbox)
        else:
            operator.empty(inbox)

    def purge_what_has_returned(self):
        """It was counted, held, delivered again with a later number, and is in a transaction."""
        operator, machine = self._world.operator, self._world.machine
        program, tags = self._some_in_flight(2, lambda d: d.inbox.is_stored and d.target != KEPT)
        if not tags or operator.is_busy:
            return
        operator.count(program.in_flight[tags[0]].inbox)
        machine.settle()
        for tag in tags:
            program.hold(tag, 0)
        machine.advance(5)
        if returned := [tag for tag, debt in program.in_flight.items() if debt.was_held]:
            program.work(returned, [], is_xa=self._random.random() < 0.5)
            if self._random.random() < 0.5:
                self._end_transaction(program)
        if operator.counted is not None and not operator.is_busy:
            operator.empty()

    def pause(self):
        inbox = self._stored_inbox()
        if inbox is not None and inbox.name is None and inbox.address != IDLE:
            self._world.operator.pause(inbox)

    def rewind(self):
        kept = (e for e in self._model.durables.values() if e.address == KEPT and e.is_confirmed)
        inbox = self._pick(kept)
        if inbox is None or self._world.operator.is_busy:
            return
        if not inbox.has_claims:
            self._world.operator.rewind(inbox)

    def acknowledge_after_a_rewind(self):
        """The messages have come again, and only their first deliveries are answered."""
        world = self._world
        program = self._pick(
            p for p in self._programs() if p.inboxes and p.inboxes[0].address == KEPT
        )
        if program is None or world.operator.is_busy:
            return
        [inbox] = program.inboxes
        if inbox.name and inbox.is_confirmed and not inbox.has_claims:
            self._producer().send(self._message(KEPT))
            world.machine.settle()
            tags = list(program.in_flight)
            world.operator.rewind(inbox)
            world.audit()
            if tags and program.is_open:
                program.acknowledge(tags)
                world.audit()

    def move(self):
        world, source = self._world, self._stored_inbox()
        target = self._model.queues[self._pick([PLAIN, *self._queues])]
        if source in (None, target) or source.address == KEPT or not source.debts:
            return
        if source.ends_with_members:
            return
        for program in world.consumers_of(source):
            program.die()
        world.audit()
        movable = world.operator.movable(source, target)
        if debts := [each for each in movable[:12] if self._random.random() < 0.7]:
            self._aim_a_cut(0.3)
            world.operator.move(source, debts, target)

    def retry(self):
        self._world.audit()
        if (seq := self._pick(self._model.letters)) is not None:
            self._world.operator.retry(seq, with_earlier=self._random.random() < 0.5)

    def pass_time(self):
        ms = self._pick([5, 20, 100, 700, 1_100, 2_100])
        self._world.history.note(f"{ms} ms pass")
        self._world.machine.advance(ms, turns=self._pick([None, 3]))

    def audit(self):
        self._world.audit()

    def fill_or_free_disk(self):
        self._world.fill_or_free_disk()

    def cut_power(self):
        self._world.cut_power()

    def damage(self):
        damage.spoil_a_payload(self._world)

    def restart(self):
        self._world.restart()


# One with a weight of 8 or more is in every seed.
WEIGHTS = {
    Actions.send: 20,
    Actions.acknowledge: 12,
    Actions.pass_time: 10,
    Actions.consume_queue: 8,
    Actions.subscribe_durably: 7,
    Actions.transact: 8,
    Actions.disconnect: 6,
    Actions.transact_in_xa: 5,
    Actions.reject: 4,
    Actions.hold: 4,
    Actions.release: 4,
    Actions.decide: 3,
    Actions.purge: 3,
    Actions.rewind: 3,
    Actions.subscribe: 2,
    Actions.send_into_a_stall: 2,
    Actions.end_transaction: 2,
    Actions.cut_power: 2,
    Actions.fill_or_free_disk: 2,
    Actions.retry: 1.5,
    Actions.move: 1.5,
    Actions.pause: 1,
    Actions.acknowledge_after_a_rewind: 1,
    Actions.purge_what_has_returned: 1,
    Actions.unsubscribe: 1,
    Actions.stop_or_resume_reading: 1,
    Actions.audit: 1,
    Actions.restart: 0.7,
    Actions.damage: 0.5,
    Actions.fill_a_limit: 0.5,
    Actions.take_over_a_group: 0.5,
    Actions.schedule_repeats: 0.5,
}
# In each seed that has shared subscriptions.
SHARING_WEIGHTS = {
    Actions.join: 16,
    Actions.crowd_a_group: 4,
    Actions.join_with_another_definition: 2,
    Actions.convert: 1.5,
    Actions.delete_a_shared_one: 0.7,
}
