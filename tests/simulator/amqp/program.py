"""A program that speaks AMQP, and what each of its frames means to the model."""

from tests.simulator.amqp.connection import Connection
from tests.simulator.model import State
from tests.simulator.plan import KEPT, Way
from tests.simulator.programs import Program


class AmqpProgram(Program):
    def __init__(self, world, client_id=None):
        super().__init__(world, client_id)
        self.receiver = self._session.receiver
        self.way = None
        self._given_back = {}  # a non-durable subscriber's debts, by tag
        self._is_ending = False
        self._session.open()

    def __str__(self):
        return f"AMQP program {self.number}"

    @property
    def has_room(self):
        return self.receiver.credit > 0

    @property
    def is_waiting(self):
        return self.is_committing or self._session.link.is_held

    @property
    def is_behind(self):
        """Whether its window may be keeping something back."""
        return self._session.is_window_closed and not self._session.link.is_held

    def _connect(self):
        return Connection(self._world, self)

    def consume(self, address, inboxes, colour, prefetch, way=None, *, is_exclusive=False):
        self.way = way
        super().consume(address, inboxes, colour, prefetch, way, is_exclusive=is_exclusive)

    def _check_window(self):
        """Its receiver checks the credit."""

    def widen(self, frames=None):
        if not self._session.link.is_held:
            self._session.set_window(frames or self._session.usual_window)

    def refill(self):
        if self.inboxes and not self._session.link.is_held:
            self.receiver.flow(max(self.prefetch - len(self.in_flight), 0))

    def check_idle(self):
        self._session.check_idle()

    def _answerable(self, tags):
        """Read on until these have arrived. What comes settled takes no answer."""
        while not all(map(self.receiver.has_arrived, tags)) and self._session.is_window_closed:
            self.widen()
        self._history.require(
            all(map(self.receiver.has_arrived, tags)),
            f"{self} never gets a message that it was given",
        )
        self._history.check()
        return [] if self.receiver.is_settled else tags

    def _perhaps_refill(self):
        if self._world.random.random() < 0.8:
            self.refill()

    def acknowledge(self, tags):
        if tags := self._answerable(tags):
            super().acknowledge(tags)
        self._perhaps_refill()

    def acknowledge_and_close(self):
        tags = self._answerable(list(self.in_flight)[:3])
        if tags and self.transaction is None:
            self.receiver.flow(0)
            self._history.count("outcomes and a close in one write")
            with self._session.in_one_write():
                super().acknowledge(tags)
                self.close()

    def reject(self, tag):
        if self._answerable([tag]):
            super().reject(tag)
            self._perhaps_refill()

    def release(self, tag, exposure):
        if self._answerable([tag]):
            self._expect_again(tag, exposure == "SEEN")
            super().release(tag, "SEEN" if exposure == "SEEN" else "UNSEEN")
            self._perhaps_refill()

    def hold(self, tag, delay_ms):
        self.decline(tag)

    def decline(self, tag):
        """Say that it is undeliverable here."""
        if not self._answerable([tag]):
            return
        debt, has_failed = self.in_flight[tag], self._world.random.random() < 0.5
        inbox, is_plain = debt.inbox, debt.is_certain and debt.state is State.IN_FLIGHT
        if debt.message.has_expired(self._world.clock.now_ms()):
            self.release(tag, "SEEN")
            return
        has_failed &= is_plain and debt.target != KEPT
        if not inbox.is_stored or (has_failed and not self._has_equal_left(debt)):
            self._history.count("dead letter for want of a taker")
            self._note_rejection(tag)
        else:
            self._take(f"declines{' as failed' * has_failed}", [tag], State.WAITING)
            debt.count("SEEN" if has_failed else "UNSEEN")
            current = inbox.debts.get(debt.message.number, debt)  # which a rewind has replaced
            current.declined_by += (self,)
            current.has_failed |= has_failed
            current.was_rejected |= has_failed
            inbox.ownership.broken_groups.update(filter(None, [debt.message.group]))
        self._session.answer([tag], "modified", delivery_failed=has_failed, undeliverable_here=True)
        self._perhaps_refill()

    def _has_equal_left(self, debt):
        consumers = self._world.consumers_of(debt.inbox)
        others = (each for each in consumers if each not in (self, *debt.declined_by))
        has_equal = any(each.colour == self.colour for each in others)
        return has_equal and not any(each.is_exclusive for each in consumers)

    def confirm(self, count):
        if self._session.settles_second and not self.receiver.is_settled:
            super().confirm(count)

    def work(self, tags, messages, *, is_xa):
        super().work(self._answerable(tags), messages, is_xa=False)
        self._perhaps_refill()

    def note_rollback(self, tags):
        if self._is_ending or not tags:
            return
        is_settled = self._session.settles_in_transactions
        self._history.count(f"{'settled' if is_settled else 'unsettled'} outcome rolled back")
        for tag in tags if is_settled else ():
            self._expect_again(tag, True)
            self._take("is to get again", [tag], State.WAITING)[0].count("SEEN")

    def _expect_again(self, tag, has_failed):
        if not (debt := self.in_flight[tag]).inbox.is_stored:
            self._given_back[tag] = debt
            self.receiver.expect_again(tag, has_failed)

    def note_again(self, tag):
        self.in_flight[tag] = self._given_back.pop(tag)

    def note_written(self, tags):
        tags = [tag for tag in tags if tag in self.in_flight]
        if self.is_open:
            self._answered += self._take("has been written", tags, State.ACKNOWLEDGED)

    def check_drained(self):
        """Its credit is used up only if nothing is there for it."""
        world = self._world
        for inbox in self.inboxes if self.is_open and not world.machine.disk.failures else ():
            is_plain = inbox.is_paused is False and not (inbox.has_suspects or self._model.damaged)
            if is_plain and self.is_reading and "groups" not in world.plan.features:
                for debt in inbox.waiting_for(self, world.clock.now_ms()):
                    is_there = debt.is_owed and not debt.change.is_open
                    is_due = is_there and inbox.ownership.is_due(self, None)
                    self._history.require(not is_due, f"the drain of {self} ends without {debt}")

    def close(self, seen_count=None, on_deleted=None):
        if self._session.link.is_held:  # The broker would not read it yet.
            self.die()
            return
        kinds = self._world.random.choice([["close"], ["end", "close"]])
        if self.receiver.is_attached and (seen_count is not None or on_deleted):
            kinds.insert(0, "detach")
        if self.transaction is not None and kinds[0] == "detach":
            self.roll_back()
        self._note(f"sends {', '.join(kinds)}")
        self._abandon_transaction()
        self.note_written(self.receiver.unwritten())
        if self.in_flight:
            self._history.count(f"{kinds[0]} with messages unsettled")
        is_told = kinds[0] == "detach" or self._session.is_jms
        exposure = "UNSEEN" if is_told else "SEEN OR DOUBTFUL"
        self._leave(lambda tag: "SEEN OR DOUBTFUL" if tag in self.seen else exposure)
        self._session.close(kinds, self._confirmation("close", self._answered), on_deleted)

    def may_delete(self, inbox):
        is_own_way = self.way is (Way.SHARED if inbox.is_shared else Way.CLIENT_ID)
        return is_own_way and self._world.consumers_of(inbox) == [self] and not self.is_waiting

    def close_for_good(self, inbox):
        """To close the last link of a durable subscription deletes it."""

        def deleted(error):
            self._history.require(error is None or self._world.machine.disk.failures, str(error))
            if error is None:
                self._history.count("subscription deleted by a close")
                self._model.deleted.pop(inbox.name, None)

        self._note(f"deletes {inbox}")
        self._model.delete(inbox.name)
        self.close(on_deleted=deleted)

    def be_closed(self):
        self._is_ending = True
        for tag in self.receiver.unwritten():  # Its socket may yet take these.
            self.in_flight[tag].is_certain = False
        super().be_closed()

    def die(self):
        self._is_ending = True
        if self.in_flight:
            self._history.count("loss with messages unsettled")
        super().die()

    # AMQP has no frames for the rest, so another protocol does it.

    def decide(self, branch, *, commits):
        Program(self._world).decide(branch, commits=commits)

    def try_to_redefine(self, *arguments):
        return Program(self._world).try_to_redefine(*arguments)

    def unsubscribe(self, inbox, way):
        self.die()
        Program(self._world, self.client_id).unsubscribe(inbox, way)
