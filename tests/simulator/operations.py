"""The operator, who does one thing at a time while the clients go on."""

from dataclasses import replace

from mantou.admin.errors import NotActive, NotFound, Replaced
from mantou.core.model.errors import InvalidDestination, LimitExceeded, StoreError
from tests.simulator.model import Change, Debt, State
from tests.simulator.plan import DEAD_LETTERS, KEPT

_STORED = Change("an earlier change", happened=True, is_open=False)


class Operator:
    def __init__(self, world):
        self.is_busy = False
        self.rewinding = None
        self.moving = None  # an inbox, which gets no consumer meanwhile
        self.counted = None  # an inbox, the mark, and what came before and what may have
        self._world = world
        self._model = world.model
        self._history = world.history

    def _ask(self, what, work, done, refusals=()):
        """`done` gets the result, or the error. After a store's failure the outcome is open."""
        world, process = self._world, self._world.machine.process
        self._history.note(f"the operator {what}")
        self.is_busy = True

        def finished(task):
            if task.cancelled() or process.is_over:
                task.cancelled() or task.exception()
                return
            self.is_busy, error = False, task.exception()
            self._history.note(f"the operator is {type(error).__name__ if error else 'done'}")
            has_cause = isinstance(error, StoreError) and world.machine.disk.failures
            is_right = error is None or has_cause or isinstance(error, (NotActive, *refusals))
            self._history.require(is_right, f"the operator is refused: {error!r}")
            done(None if error else task.result(), error)

        world.machine.spawn(work).add_done_callback(finished)

    def _is_there(self, debt):
        """Whether it has surely arrived. A scheduled one may not have."""
        return debt.change.happened and not debt.change.is_open and not debt.message.delay_ms

    def count(self, inbox):
        before = list(filter(self._is_there, inbox.debts.values()))

        def done(through, error):
            if error is None:
                self.counted = inbox, through, before, list(inbox.debts.values())

        work = self._world.machine.process.count(inbox.holder)
        self._ask(f"counts {inbox}", work, done, (NotFound,))

    def empty(self, inbox=None):
        """Purge a queue or skip a subscription's backlog. Without one, do so up to the count."""
        through, is_counted = None, inbox is None
        if is_counted:
            (inbox, through, doomed, at_risk), self.counted = self.counted, None
            if inbox not in self._model.inboxes():
                return
        else:
            doomed = list(filter(self._is_there, inbox.debts.values()))
            at_risk = inbox.debts.values()
        inbox.is_being_changed = self._model.has_been_purged = True
        for debt in at_risk:
            debt.is_certain = False

        def done(_, error):
            for debt in doomed if error is None else ():
                if debt is inbox.debts.get(debt.message.number):
                    self._history.count("purge" if inbox.name is None else "skip")
                    if is_counted:
                        self._history.count("purge or skip up to a count")
                    debt.state = State.PURGED

        work = self._world.machine.process.empty(inbox.holder, through)
        what = f"empties {inbox}{' up to the count' * is_counted}"
        may_end = (InvalidDestination,) * inbox.ends_with_members
        self._ask(what, work, done, (NotFound, Replaced, *may_end))

    def convert(self, inbox):
        """It has no consumer. Its name stays, though in another namespace."""
        self.moving, inbox.is_shared = inbox, True
        inbox.conversion = Change(f"the conversion of {inbox.name}")

        def done(_, error):
            self.moving = None
            if error is None:
                self._history.count("conversion")
                self._model.observe(inbox.conversion, True, "its answer")

        self._ask(f"converts {inbox.name}", self._world.machine.process.convert(inbox.name), done)

    def delete(self, inbox):
        """It has no consumer."""
        self._model.delete(inbox.name)

        def done(_, error):
            if error is None:
                self._history.count("shared subscription deleted")
                self._model.deleted.pop(inbox.name, None)

        self._ask(f"deletes {inbox}", self._world.machine.process.delete(inbox.name), done)
        self._world.machine.turn()  # From here on it is owed nothing more.

    def pause(self, inbox):
        is_paused, inbox.is_paused = not inbox.is_paused, None

        def done(_, error):
            if error is None:
                self._history.count("pause" if is_paused else "resume")
                inbox.is_paused = is_paused

        work = self._world.machine.process.pause(inbox.address, is_paused)
        self._ask(f"{'pauses' if is_paused else 'resumes'} {inbox}", work, done, (NotFound,))

    def rewind(self, inbox):
        """Its consumers stay connected, but read nothing until the answer."""
        world, rewind, replayed = self._world, Change(f"the rewind of {inbox}"), []
        were_reading = {each: each.is_reading for each in world.consumers_of(inbox)}
        for program in filter(were_reading.get, were_reading):
            program.set_reading(False)
        self.rewinding, self.counted, inbox.is_being_changed = inbox, None, True
        for message in self._model.kept:
            if message.change.happened is False or inbox.target_for(message) is None:
                continue
            old = inbox.debts.get(message.number)
            debt = inbox.debts[message.number] = Debt(message, inbox, KEPT, _STORED, False)
            debt.high = 1 if old is None else old.high + 1
            debt.declined_by = () if old is None else old.declined_by
            debt.has_failed = debt.was_rejected = old is not None and old.has_failed
            if old is not None and old.state in (State.WAITING, State.IN_FLIGHT):
                debt.change, debt.is_certain = old.change, old.is_certain
            elif message.change.is_open:
                debt.change = message.change
            elif message.is_persistent and message.change.happened:
                replayed.append(debt)
            if old is not None:
                old.state = State.PURGED  # "What is in flight no longer counts."

        def done(_, error):
            self.rewinding = None
            for debt in replayed if error is None else ():
                if world.clock.now_ms() < debt.message.sent_ms + world.plan.retention_ms:
                    debt.change, debt.is_certain, rewind.happened = rewind, True, True
            rewind.is_open = False
            for program, was_reading in were_reading.items():
                if error is not None and program.is_open:
                    program.die()  # Nobody knows whether what it has still counts.
                elif was_reading and program.is_open:
                    program.set_reading(True)

        may_end = (NotFound, InvalidDestination) * inbox.ends_with_members
        self._ask(f"rewinds {inbox}", world.machine.process.rewind(inbox.name), done, may_end)

    def movable(self, source, target):
        """Call it right after an audit. The model has one debt for a message in each inbox."""
        letters = (each for each in self._model.letters.values() if target in each.inboxes)
        barred = {*target.debts, *target.stray_letters, *self._model.damaged}
        barred.update(each.message.number for each in letters)
        return [
            debt
            for debt in source.debts.values()
            if self._is_there(debt) and debt.is_certain and debt.state is State.WAITING
            if not (debt.message.expires_ms or debt.was_held)
            if debt.message.number not in barred
        ]

    def move(self, source, debts, target):
        """Each message goes whole or stays. The source has no consumer."""
        self.moving, changes = source, []
        for debt in source.debts.values() if source.name else ():
            debt.is_set_apart, debt.base = True, debt.high  # if it lies before one that goes
            if debt.state is State.CLAIMED:  # The move cannot pass it, so others come first.
                debt.is_in_order = False
        for debt in debts:
            number = debt.message.number
            changes.append(change := Change(f"the move of #{number}"))
            debt.taken_by = change
            moved = Debt(debt.message, target, target.address, change, is_in_order=False)
            moved.base = moved.high = debt.base  # which an earlier move may have stored in it
            target.debts[number] = moved

        def done(is_whole, error):
            self.moving = None
            for debt in source.debts.values() if source.name else ():
                debt.is_set_apart = True  # The move also passes those that came as it began.
            for debt, change in zip(debts, changes, strict=True):
                change.is_open = False
                if is_whole:
                    self._history.count(f"move from a {'subscription' if source.name else 'queue'}")
                    self._model.observe(change, True, "its answer")
                    source.forget(debt)

        numbers = [debt.message.number for debt in debts]
        work = self._world.machine.process.move(source.holder, numbers, target.address)
        shown = " ".join(f"#{each}" for each in numbers)
        self._ask(f"moves {shown} from {source} to {target}", work, done)

    def retry(self, seq, *, with_earlier):
        """Call it right after an audit, when the dead letters are known."""
        letters = self._model.letters
        chosen = [letters[each] for each in letters if each == seq or (with_earlier and each < seq)]
        places = [(each.message.number, inbox) for each in chosen for inbox in each.inboxes or [0]]
        current = self._model.inboxes()
        if any(inbox not in current or number in inbox.debts for number, inbox in places):
            return
        for letter in chosen:
            letter.retry = Change(f"the retry of #{letter.message.number}")
            message = replace(letter.message, expires_ms=0, delay_ms=0)
            for inbox in letter.inboxes:
                target = inbox.target_for(message) or inbox.address  # if it was moved there
                debt = Debt(message, inbox, target, letter.retry, is_in_order=False)
                inbox.debts[message.number] = debt

        def done(is_whole, error):
            for letter in chosen:
                letter.retry.is_open = False
                if is_whole:
                    self._history.count("retry")
                    self._model.observe(letter.retry, True, "its answer")

        work = self._world.machine.process.retry(DEAD_LETTERS, seq, with_earlier=with_earlier)
        numbers = " ".join(f"#{letter.message.number}" for letter in chosen)
        refusals = (LimitExceeded,) * self._world.plan.has_limits
        refusals += (InvalidDestination,) * any(inbox.ends_with_members for _, inbox in places)
        self._ask(f"retries {numbers}", work, done, refusals)
