"""A client program: one connection, perhaps one consumer, and its transactions.

Each action tells the model first, since the broker may deliver before the call returns.
"""

from dataclasses import dataclass, field
from functools import partial

from mantou.core.model.errors import IllegalState, LimitExceeded, RolledBack, StoreError
from tests.simulator import limits
from tests.simulator.model import Change, State


@dataclass(eq=False)
class Transaction:
    number: int
    program: "Program"
    is_xa: bool
    handle: object
    messages: list = field(default_factory=list)
    claims: dict = field(default_factory=dict)  # debts, by tag
    unanswered: int = 0  # sends
    is_doomed: bool = False
    # Of a branch: "preparing", "prepared", "committing" or "rolling back".
    stage: str | None = None
    commit: Change | None = None

    def __str__(self):
        return f"{'branch' if self.is_xa else 'transaction'} {self.number}"

    def finish(self):
        for debt in self.claims.values():
            debt.inbox.forget(debt)
        self.program.ending.pop(self, None)

    def claim_again(self):
        """It is still prepared after a restart."""
        self.stage = "prepared"
        for debt in self.claims.values():
            debt.taken_by = None
            if debt.state is State.WAITING:
                debt.state = State.CLAIMED

    def give_back(self):
        """It is rolled back. A program that is still there has its messages again."""
        program = self.program
        program.ending.pop(self, None)
        for debt in self.claims.values():
            debt.taken_by = None
            if debt.state is State.CLAIMED:
                debt.state = State.IN_FLIGHT if program.is_open else State.WAITING
        if program.is_open:
            program.in_flight = self.claims | program.in_flight
            program.seen.update(self.claims)
            program.note_rollback(list(self.claims))
        self.claims = {}


class Program:
    def __init__(self, world, client_id=None):
        self.number = next(world.numbers)
        self.client_id = client_id
        self.is_open = True
        self.is_reading = True
        self.inboxes = []
        self.colour = None
        self.is_exclusive = False
        self.prefetch = 0
        self.in_flight = {}  # debts by tag, in the order of delivery
        self.seen = set()  # the tags of those that a rollback gave back
        self.transaction = None
        self.ending = {}  # its transactions that wait for an answer or a decision, as a set
        self.is_committing = False
        self._answered = []  # debts
        self._world = world
        self._model = world.model
        self._history = world.history
        self._session = self._connect()
        world.programs.append(self)

    def __str__(self):
        return f"program {self.number}"

    @property
    def has_messages(self):
        return bool(self.in_flight or self.transaction or self.ending)

    @property
    def has_room(self):
        return len(self.in_flight) < self.prefetch

    @property
    def is_waiting(self):
        """For an answer, without which it does nothing but leave."""
        return self.is_committing

    @property
    def is_needed_to_drain(self):
        """Whether what waits for it would go if it left."""
        return any(not each.is_stored or each.ends_with_members for each in self.inboxes)

    def _connect(self):
        return self._world.machine.process.connect(self.client_id)

    def note_rollback(self, tags):
        """These are in flight again."""

    def _note(self, text):
        self._history.note(f"{self} {text}")

    def _request(self, what, done):
        """Return the callback for one answer, which has to come, and to refuse only for a cause."""
        world = self._world
        world.unanswered[what := f"{self}: {what}"] += 1
        answers = []

        def answer(error):
            self._history.note(f"{what} is {f'refused: {type(error).__name__}' if error else 'ok'}")
            self._history.require(not answers, f"{what} is answered twice")
            answers.append(error)
            world.unanswered[what] -= 1
            if error is not None:
                self._check_refusal(what, error)
            done(error)

        return answer

    def _check_refusal(self, what, error):
        has_failed, has_limits = self._world.machine.disk.failures, self._world.plan.has_limits
        causes = {
            StoreError: has_failed,
            LimitExceeded: has_limits,
            RolledBack: has_failed or has_limits,
        }
        has_cause = any(isinstance(error, kind) and is_so for kind, is_so in causes.items())
        self._history.require(has_cause or not self.is_open, f"{what} is refused: {error!r}")
        for kind in causes:
            if isinstance(error, kind):
                self._history.count(f"refusal: {kind.__name__}")

    def send(self, message):
        self._note(f"sends {message} to {message.address}")
        change = self._model.send(f"the send of #{message.number}", [message], self)

        def done(error):
            if isinstance(error, LimitExceeded):
                limits.check_refusal(self._world, message)
            self._model.answer(change, happened=error is None)
            if error is None:
                self._history.count("send")

        self._session.send(message, self._request(f"#{message.number}", done))

    def subscribe(self, inbox, prefetch, way, *, is_exclusive=False):
        self.consume(inbox.address, [inbox], inbox.colour, prefetch, way, is_exclusive=is_exclusive)

    def consume(self, address, inboxes, colour, prefetch, way=None, *, is_exclusive=False):
        self.inboxes, self.colour, self.prefetch = inboxes, colour, prefetch
        self.is_exclusive = is_exclusive
        name = way and inboxes[0].name
        marks = [
            name and f"{name} {way.value}",
            colour,
            is_exclusive and "exclusive",
            f"prefetch {prefetch}",
        ]
        self._note(f"consumes {address} ({', '.join(filter(None, marks))})")
        for inbox in inboxes:
            inbox.ownership.join(self)
        replaced = self._model.deleted.get(name)

        def done(error):
            if error is not None:
                self._let_go_of_inboxes()
                self.inboxes = []
            elif name is not None:
                [inbox] = inboxes
                self._history.count(f"join {way.value}" if inbox.is_shared else "durable subscribe")
                inbox.is_confirmed = True
                if inbox.conversion is not None:
                    self._model.observe(inbox.conversion, True, "a member's joining")
                if replaced is not None and self._model.deleted.get(name) is replaced:
                    self._history.count("durable subscription replaced")
                    del self._model.deleted[name]

        on_delivery = partial(self._receive, address)
        answer = self._request("subscribe", done)
        self._session.subscribe(
            address, colour, prefetch, on_delivery, answer, name, way, exclusive=is_exclusive
        )

    def try_to_redefine(self, inbox, address, colour, way):
        """Join with another topic or selector, and leave at once. Return whether it could."""
        self._note(f"tries {inbox} {way.value}, on {address} for {colour}")
        try:
            self._session.visit(address, colour, inbox.name, way)
        except IllegalState as error:
            self._note(f"is refused: {error}")
            return False
        return True

    def _receive(self, address, tag, content, count):
        self._note(f"gets #{content.properties.get('number')} with count {count}")
        inboxes = [each for each in self.inboxes if each.address.matches(content.destination)]
        self._history.require(inboxes and self.is_open, f"{self} did not ask for that")
        if inboxes and (debt := self._model.deliver(inboxes[0], self, content, count)):
            self.in_flight[tag] = debt
            self._check_window()
            if address.is_pattern:
                self._history.count("delivery by wildcard")

    def _check_window(self):
        """What a rollback gave back, or an operator may have taken, need not count."""
        debts = (debt for tag, debt in self.in_flight.items() if tag not in self.seen)
        count = sum(debt.is_certain and debt.state is State.IN_FLIGHT for debt in debts)
        self._history.require(count <= self.prefetch, f"{self} has {count}, beyond its prefetch")

    def unsubscribe(self, inbox, way):
        name = inbox.name
        self._note(f"unsubscribes {name} {way.value}")
        if self._world.consumers_of(inbox):
            self._session.unsubscribe(name, way, partial(self._expect_to_be_refused, inbox))
            return
        self._model.delete(name)

        def done(error):
            if error is None:
                effect = "shared subscription deleted" if inbox.is_shared else "unsubscribe"
                self._history.count(effect)
                self._model.deleted.pop(name, None)

        self._session.unsubscribe(name, way, self._request("unsubscribe", done))

    def _expect_to_be_refused(self, inbox, error):
        self._history.require(isinstance(error, IllegalState), f"{inbox} goes under its members")
        self._history.count("deletion refused")

    def _take(self, verb, tags, state):
        debts = [self.in_flight.pop(tag) for tag in tags]
        self.seen.difference_update(tags)
        if debts:
            self._note(f"{verb} {' '.join(f'#{debt.message.number}' for debt in debts)}")
        for debt in debts:
            if debt.state is State.IN_FLIGHT:  # and not purged
                debt.state = state
            if not debt.inbox.is_stored and state is not State.CLAIMED:
                debt.inbox.forget(debt)
        return debts

    def acknowledge(self, tags):
        self._answered += self._take("acknowledges", tags, State.ACKNOWLEDGED)
        self._session.acknowledge(tags)

    def reject(self, tag):
        self._note_rejection(tag)
        self._session.reject(tag)

    def _note_rejection(self, tag):
        [debt] = self._take("rejects", [tag], State.REJECTED)
        debt.was_rejected = True
        debt.count("SEEN OR DOUBTFUL")
        if debt.state is not State.REJECTED or debt is not debt.inbox.debts.get(
            debt.message.number
        ):
            debt.inbox.stray_letters.add(debt.message.number)
        self._answered.append(debt)

    def release(self, tag, exposure):
        [debt] = self._take(f"gives back as {exposure}", [tag], State.WAITING)
        debt.count(exposure)
        self._history.count("release")
        self._session.release(tag, exposure)

    def hold(self, tag, delay_ms):
        [debt] = self._take(f"holds for {delay_ms} ms", [tag], State.WAITING)
        debt.base = debt.low = debt.high = debt.high + 1
        debt.was_held, debt.is_in_order, debt.declined_by = True, False, ()
        debt.is_set_apart = debt.inbox.name is not None
        debt.not_before_ms = self._world.clock.now_ms() + delay_ms
        debt.inbox.held_until_ms = max(debt.inbox.held_until_ms, debt.not_before_ms)
        self._session.hold(tag, delay_ms, debt.base)

    def set_reading(self, is_reading):
        self._note("reads again" if is_reading else "stops reading")
        self.is_reading = is_reading
        self._session.set_reading(is_reading)

    def confirm(self, count):
        """Ask for a confirmation of that many acks or rejections, which it has just made."""
        self._session.flush(self._confirmation("flush", self._answered[-count:]))

    def _confirmation(self, what, answered):
        def done(error):
            for debt in answered if error is None else ():
                if debt.state is State.ACKNOWLEDGED:
                    self._history.count("confirmed ack")
                    debt.inbox.forget(debt)
                elif debt.state is State.REJECTED:
                    debt.state = State.BURIED

        return self._request(what, done)

    def work(self, tags, messages, *, is_xa):
        """Add to its transaction, which is begun if need be."""
        if self.transaction is None:
            number = next(self._world.numbers)
            handle = self._session.begin(number, is_xa=is_xa)
            self.transaction = Transaction(number, self, is_xa, handle)
        transaction = self.transaction
        if tags:
            debts = self._take(f"acknowledges in {transaction}", tags, State.CLAIMED)
            transaction.claims.update(zip(tags, debts, strict=True))
            self._session.acknowledge(tags, transaction.handle)

        def done(error):
            transaction.unanswered -= 1
            transaction.is_doomed |= error is not None

        for message in messages:
            self._note(f"sends {message} to {message.address} in {transaction}")
            message.is_transacted = True
            transaction.messages.append(message)
            transaction.unanswered += 1
            answer = self._request(f"#{message.number}", done)
            self._session.send(message, answer, transaction.handle)

    def _end(self, verb):
        transaction, self.transaction = self.transaction, None
        self._note(f"{verb} {transaction}")
        self.ending[transaction] = None
        return transaction

    def _begin_commit(self, transaction, producer):
        change = self._model.send(f"the commit of {transaction}", transaction.messages, producer)
        transaction.commit = change
        for debt in transaction.claims.values():
            debt.taken_by = change
        return change

    def commit(self):
        transaction = self._end("commits")
        change = self._begin_commit(transaction, self)
        self.is_committing = True

        def done(error):
            self.is_committing = False
            self._model.answer(change, happened=error is None)
            if error is None:
                self._history.require(not transaction.is_doomed, f"{transaction} lacks a send")
                self._history.count("XA commit in one phase" if transaction.is_xa else "commit")
                transaction.finish()
            else:
                transaction.give_back()

        answer = self._request(str(transaction), done)
        if transaction.is_xa:
            self._session.commit_branch(transaction.number, answer, one_phase=True)
        else:
            self._session.commit(transaction.number, answer)

    def roll_back(self):
        transaction = self._end("rolls back")
        self._history.count("rollback")
        transaction.give_back()
        if transaction.is_xa:
            answer = self._request(str(transaction), lambda error: None)
            self._session.roll_back_branch(transaction.number, answer)
        else:
            self._session.roll_back(transaction.number)

    def prepare(self):
        branch, branches = self._end("prepares"), self._model.branches
        branch.stage, branches[branch.number] = "preparing", branch

        def done(error):
            branch.stage = "prepared"
            if error is None:
                self._history.require(not branch.is_doomed, f"{branch} lacks a send")
                self._history.count("XA prepare")
            else:
                del branches[branch.number]
                branch.give_back()

        self._session.prepare(branch.number, self._request(str(branch), done))

    def decide(self, branch, *, commits):
        """As a transaction manager, for any program's branch."""
        self._note(f"{'commits' if commits else 'rolls back'} the prepared {branch}")
        branch.stage = "committing" if commits else "rolling back"

        def done(error):
            branch.stage = "prepared"
            if commits:
                self._model.answer(branch.commit, happened=error is None)
            if error is None:
                self._history.count("XA commit" if commits else "XA rollback")
                del self._model.branches[branch.number]
                branch.finish() if commits else branch.give_back()
            for debt in branch.claims.values():
                debt.taken_by = None

        answer = self._request(str(branch), done)
        if commits:
            self._begin_commit(branch, branch)
            self._session.commit_branch(branch.number, answer, one_phase=False)
        else:
            self._session.roll_back_branch(branch.number, answer)

    def close(self, seen_count=None):
        """Close cleanly. The program saw that many of those in flight, if it can say."""
        if self.transaction is not None and self.transaction.unanswered:
            self.roll_back()  # A branch with waiting sends would outlast its consumer.
        self._note(f"closes, having seen {seen_count}")
        self._abandon_transaction()
        tags, last_seen = list(self.in_flight), None
        if seen_count is not None and not self.ending:
            seen = tags[: max([seen_count, *(tags.index(tag) + 1 for tag in self.seen)])]
            last_seen = seen[-1] if seen else 0
            self._leave(lambda tag: "SEEN" if tag in seen else "UNSEEN")
        else:
            self.be_closed()
        self._history.count("clean close")
        self._session.close(self._confirmation("close", self._answered), last_seen)

    def be_closed(self):
        """In an orderly way, but with no word on what the program saw."""
        self._abandon_transaction()
        self._leave(lambda tag: "SEEN OR DOUBTFUL" if tag in self.seen else "DOUBTFUL")

    def die(self):
        self._note("dies")
        self._abandon_transaction()
        for debt in [
            *self.in_flight.values(),
            *(d for t in self.ending for d in t.claims.values()),
        ]:
            debt.inbox.has_suspects |= debt.high > 0
        exposure = "DOUBTFUL"
        if len(self.in_flight) == 1:
            # A commit that waits for room gives its messages back first.
            exposure = "SEEN OR DOUBTFUL" if self.is_committing else "SEEN"
        self._leave(lambda tag: exposure)
        self._history.count("death of a connection")
        self._session.die()

    def _abandon_transaction(self):
        if self.transaction is not None:
            transaction, self.transaction = self.transaction, None
            transaction.give_back()

    def _let_go_of_inboxes(self):
        for inbox in self.inboxes:
            inbox.ownership.leave(self)
            if inbox.ends_with_members and self._world.consumers_of(inbox) == [self]:
                self._history.count("non-durable one ended")
                self._model.end(inbox)

    def _leave(self, exposure_of):
        self.is_open = False
        self._let_go_of_inboxes()
        self._world.programs.remove(self)
        subscribers = self._model.subscribers
        subscribers[:] = [each for each in subscribers if each not in self.inboxes]
        for tag, debt in self.in_flight.items():
            if debt.state is State.IN_FLIGHT:
                debt.state = State.WAITING
                debt.count(exposure_of(tag))
        for transaction in self.ending:
            for debt in transaction.claims.values():
                debt.count("SEEN" if transaction.stage else "SEEN OR DOUBTFUL")
