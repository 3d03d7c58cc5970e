"""What the broker owes to whom, kept in the plainest way. It knows nothing of the core.

The model never predicts which consumer gets a message, or when. It judges each delivery as it
happens. What a crash or a race leaves open stays in doubt until the next audit settles it.
"""

import itertools
from dataclasses import dataclass, field
from enum import Enum

from mantou.core.model.address import Address
from tests.simulator.ownership import Ownership
from tests.simulator.plan import KEPT, TICKS, is_ranked, targets_of


@dataclass(eq=False)
class Change:
    """What happens as a whole or not at all: a send, a commit, a move, a retry or a rewind."""

    name: str
    happened: bool | None = None
    is_open: bool = True  # It may yet happen.
    messages: list = field(default_factory=list)


@dataclass(eq=False)
class Message:
    number: int
    address: Address
    colour: str
    priority: int = 4
    is_persistent: bool = True
    expires_ms: int = 0
    group: str | None = None
    delay_ms: int = 0
    repeats: int = 0
    is_retained: bool = False
    padding: int = 1
    # The rest is set when it is sent, or its transaction is committed.
    change: Change | None = None
    producer: object = None
    is_transacted: bool = False
    size_bytes: int = 0
    sent_ms: int = 0
    sent_at: int = 0  # in the order of events
    confirmed_at: float = float("inf")

    def __str__(self):
        marks = {
            self.colour: True,
            f"priority {self.priority}": self.priority != 4,
            "non-persistent": not self.is_persistent,
            "expires": self.expires_ms,
            f"group {self.group}": self.group,
            f"delay {self.delay_ms}": self.delay_ms,
            f"repeats {self.repeats}": self.repeats,
            "retained": self.is_retained,
        }
        return f"#{self.number} ({', '.join(mark for mark, shown in marks.items() if shown)})"

    @property
    def text(self):
        return f"<message {self.number}>" * self.padding

    @property
    def targets(self):
        return targets_of(self.address, self.colour)

    def has_expired(self, now_ms):
        return 0 < self.expires_ms <= now_ms


class State(Enum):
    WAITING = "waiting"
    IN_FLIGHT = "in flight"
    CLAIMED = "acknowledged in a transaction"
    ACKNOWLEDGED = "acknowledged"
    REJECTED = "rejected"
    BURIED = "rejected for good"
    PURGED = "purged"


@dataclass(eq=False)
class Debt:
    """One message, owed to one queue or subscriber if its `change` has happened."""

    message: Message
    inbox: "Inbox"
    target: Address
    change: Change
    is_certain: bool = True  # False: after a race or a crash, it may be there and need not
    state: State = State.WAITING
    holder: object = None  # the program that has it in flight
    taken_by: Change | None = None  # a commit or a move that takes it, and has had no answer
    was_rejected: bool = False
    was_held: bool = False
    is_set_apart: bool = False  # A hold or a move may have stored it for this subscriber alone.
    is_in_order: bool = True  # False once it has been scheduled, held, moved or retried
    declined_by: tuple = ()  # the programs that want it no more
    has_failed: bool = False  # for one of those, so it is dead-lettered once no equal is left
    not_before_ms: int = 0
    # Its count of redeliveries lies between these, and a crash leaves it no lower than `stored`.
    low: int = 0
    high: int = 0
    stored: int = 0
    base: int = 0  # the count with which it was held or set apart

    def __str__(self):
        return f"{self.message} of {self.inbox}"

    @property
    def is_owed(self):
        return self.is_certain and bool(self.change.happened) and not self.has_failed

    @property
    def priority(self):
        return self.message.priority if is_ranked(self.target) else 4

    def count(self, exposure):
        """It comes back unacknowledged. See "Delivery counts" in docs/guarantees.md."""
        if exposure == "SEEN":
            self.low += 1
        elif exposure != "UNSEEN":
            self.low = max(self.low, 1)
        if exposure in ("SEEN", "SEEN OR DOUBTFUL"):
            self.high += 1
        elif exposure == "DOUBTFUL":
            self.high = max(self.high, self.base + 1)


@dataclass(eq=False)
class Inbox:
    """A queue, a durable or shared subscription (which has a name) or a non-durable subscriber."""

    address: Address
    colour: str | None = None
    name: str | None = None
    is_confirmed: bool = True  # that it exists
    is_shared: bool = False
    ends_with_members: bool = False  # It is shared and non-durable.
    conversion: Change | None = None  # that made it shared
    held_until_ms: int = 0
    debts: dict = field(default_factory=dict)  # by message number
    is_paused: bool | None = False  # None: in doubt
    is_being_changed: bool = False  # by an operator, or that may not have been stored
    has_suspects: bool = False
    ownership: Ownership = field(default_factory=Ownership)
    stray_letters: set = field(default_factory=set)  # that may come of what an operator took

    def __str__(self):
        kind = "shared subscription" if self.is_shared else "subscription"
        return f"{kind} {self.name}" if self.name else str(self.address)

    @property
    def holder(self):
        """What an operator calls it."""
        return self.name or self.address

    @property
    def is_stored(self):
        return self.address.is_queue or self.name is not None

    @property
    def is_like_a_queue(self):
        """Whether its consumers compete, with message groups and exclusive ones."""
        return self.address.is_queue or self.is_shared

    @property
    def has_claims(self):
        return any(debt.state is State.CLAIMED for debt in self.debts.values())

    def target_for(self, message):
        if self.colour in (None, message.colour):
            return next(filter(self.address.matches, message.targets), None)
        return None

    def offer(self, message, *, is_certain=True):
        if (target := self.target_for(message)) is None:
            return None
        debt = self.debts[message.number] = Debt(message, self, target, message.change)
        debt.is_certain = is_certain and not self.is_being_changed
        if message.delay_ms:
            debt.is_in_order, debt.not_before_ms = False, message.sent_ms + message.delay_ms
        return debt

    def forget(self, debt):
        if self.debts.get(debt.message.number) is debt:
            del self.debts[debt.message.number]

    def waiting_for(self, program, now_ms):
        debts = self._waiting(program.colour, now_ms)
        return [debt for debt in debts if program not in debt.declined_by]

    def waiting(self, colour, now_ms):
        """What a consumer with this selector is to be given, and in order."""
        return [debt for debt in self._waiting(colour, now_ms) if not debt.declined_by]

    def _waiting(self, colour, now_ms):
        return [
            debt
            for debt in self.debts.values()
            if debt.state is State.WAITING
            and debt.is_certain
            and not debt.has_failed
            and debt.taken_by is None
            and debt.is_in_order
            and colour in (None, debt.message.colour)
            and not debt.message.has_expired(now_ms)
        ]


class Model:
    def __init__(self, queues, clock, history, *, sends_may_wait):
        self.queues = {address: Inbox(address) for address in queues}
        self.durables = {}  # by name, with the shared ones that end with their members
        self.deleted = {}  # by name, those whose deletion a crash may undo
        self.former_names = {}  # of subscriptions that were deleted or replaced, as a set
        self.ended_names = {}  # of those, the non-durable ones, which may be used again
        self.subscribers = []
        self.on_their_way = {}  # messages that are unanswered or scheduled, as a set
        self.kept = []  # all that went to the topic with a retention
        self.repeating = []
        self.retained = [None]  # each that may be the retained message
        self.letters = {}  # by their number in the dead-letter queue
        self.branches = {}  # by number, those that are or may be prepared
        self.damaged = set()  # the numbers of messages of which one copy is
        self.reported_lost = 0
        self.has_been_purged = False
        self.events = itertools.count(1)
        self.restarted_at = 0  # in their order
        self._clock = clock
        self._history = history
        self._sends_may_wait = sends_may_wait

    def inboxes(self):
        return [*self.queues.values(), *self.durables.values(), *self.subscribers]

    def stored_inboxes(self):
        return [*self.queues.values(), *self.durables.values(), *self.deleted.values()]

    def new_inbox(self, address, colour, name=None, **kind):
        inbox = Inbox(address, colour, name, is_confirmed=name is None, **kind)
        for message in self.on_their_way:
            inbox.offer(message, is_certain=False)
        if name is None:
            self.subscribers.append(inbox)
        else:
            self.durables[name] = inbox
        return inbox

    def delete(self, name):
        inbox = self.deleted[name] = self.durables.pop(name)
        self.former_names[name] = None
        for debt in inbox.debts.values():
            # What is held goes with the backlog, and what is on its way may miss it.
            if debt.message in self.on_their_way or not debt.is_in_order:
                debt.is_certain = False

    def end(self, inbox):
        """A non-durable shared one has lost its last member. No crash brings it back."""
        del self.durables[inbox.name]
        self.former_names[inbox.name] = self.ended_names[inbox.name] = None

    def send(self, name, messages, producer):
        change = Change(name, messages=messages)
        for message in messages:
            message.change, message.producer = change, producer
            message.sent_at, message.sent_ms = next(self.events), self._clock.now_ms()
            self.on_their_way[message] = None
            if message.address == KEPT:
                self.kept.append(message)
            elif message.address == TICKS:
                self.repeating.append(message)
            for inbox in self.inboxes():
                inbox.offer(message)
        return change

    def answer(self, change, *, happened):
        self.observe(change, happened, "its answer")
        change.is_open, now = False, next(self.events)
        for message in change.messages:
            if happened:
                message.confirmed_at = now
                if message.is_retained:
                    self.retained = [message]
            else:
                for inbox in [*self.inboxes(), *self.deleted.values()]:
                    inbox.debts.pop(message.number, None)
            if not (happened and message.delay_ms):
                del self.on_their_way[message]

    def note_collection(self, line):
        for inbox in self.queues.values():
            if repr(str(inbox.address)) in line:
                inbox.ownership.forget_groups()

    def observe(self, change, happened, evidence):
        if change.happened is (not happened):
            verdict = "was refused or undone" if happened else "took effect"
            self._history.require(False, f"{change.name} {verdict}, but not by {evidence}")
        change.happened = happened

    def deliver(self, inbox, program, content, count):
        """Judge a delivery, and return its debt."""
        require, now_ms = self._history.require, self._clock.now_ms()
        number = int(content.properties.get("number", -1))
        debt = inbox.debts.get(number)
        if debt is None:
            require(False, f"#{number} is not owed to {inbox}: never sent, refused or finished")
            return None
        message = debt.message
        require(content.body.read() == message.text, f"{debt} is not intact")
        require(debt.state is State.WAITING, f"{debt} came again while {debt.state.value}")
        require(program.colour in (None, message.colour), f"{debt} does not match the selector")
        require(not message.has_expired(now_ms), f"{debt} had expired")
        require(now_ms >= debt.not_before_ms, f"{debt} came before its time")
        require(inbox.is_paused is not True, f"{debt} came though that is paused")
        require(count or not debt.low, f"{debt} is a repeat, and is not marked")
        bounds = f"{debt.low} to {debt.high}"
        require(debt.low <= count <= debt.high, f"{debt} has the count {count}, not {bounds}")
        self.observe(debt.change, True, f"the delivery of {debt}")
        if debt.taken_by is not None:
            self.observe(debt.taken_by, False, f"the delivery of {debt}")
            debt.taken_by = None
        require(
            program not in debt.declined_by, f"{debt} came back to {program}, which declined it"
        )
        if debt.is_in_order and not debt.declined_by:
            for other in inbox.waiting(program.colour, now_ms):
                if self._goes_before(other, debt) and other.message.number not in self.damaged:
                    require(False, f"{debt} overtook {other.message}")
        if inbox.is_like_a_queue:
            self._check_owner(debt, program)
        self._count_delivery(debt, program, count)
        debt.state, debt.holder, debt.low, debt.high = State.IN_FLIGHT, program, count, count
        debt.is_certain |= not inbox.is_being_changed
        debt.was_rejected = False
        return debt

    def _goes_before(self, debt, other):
        first, second = debt.message, other.message
        if debt.inbox.is_like_a_queue and first.group != second.group:
            return False  # A busy owner's groups wait, and the rest pass.
        if debt.priority != other.priority:
            is_there = debt.is_owed and not debt.change.is_open and not other.is_set_apart
            return debt.inbox.is_stored and is_there and debt.priority > other.priority
        # A send that waits for room holds up only later ones to the same destination.
        shares_lane = first.address == second.address or not self._sends_may_wait
        if first.producer is second.producer and shares_lane:
            # A commit passes a waiting send that came after the transaction's own.
            may_wait = self._sends_may_wait and first.confirmed_at > second.sent_at
            return first.sent_at < second.sent_at and not (
                may_wait and first.number > second.number
            )
        return first.confirmed_at < second.sent_at

    def _check_owner(self, debt, program):
        ownership, group = debt.inbox.ownership, debt.message.group
        group = None if group in ownership.broken_groups else group
        if (rival := ownership.rival_of(program, group)) is not None:
            self._history.require(False, f"{debt} is for {rival}, and went to {program}")
        ownership.note_delivery(program, group)
        for other in debt.inbox.debts.values() if group else ():
            if other.state is State.IN_FLIGHT and other.message.group == group:
                is_right = other.holder is program or not other.is_certain
                self._history.require(is_right, f"{other.holder} has the group of {debt}")

    def _count_delivery(self, debt, program, count):
        message, inbox = debt.message, debt.inbox
        is_replay = debt.change.name.startswith("the rewind")
        effects = {
            "delivery": True,
            "delivery of a repeat": count,
            "delivery with a count above one": count > 1,
            "delivery to a durable subscriber": inbox.name,
            "delivery to a non-durable subscriber": not inbox.is_stored,
            "delivery to an exclusive consumer": program.is_exclusive,
            "delivery to a member": inbox.is_shared,
            "delivery to an exclusive member": inbox.is_shared and program.is_exclusive,
            "delivery to a member of a non-durable one": inbox.ends_with_members,
            "delivery to a member in a group": inbox.is_shared and message.group,
            "delivery to a member after another had it": (
                inbox.is_shared and debt.holder not in (None, program)
            ),
            "delivery to a member after a rewind": inbox.is_shared and is_replay,
            "delivery by selector": program.colour,
            "delivery in a group": inbox.is_like_a_queue and message.group,
            "delivery by priority": debt.priority != 4,
            "delivery along a route": debt.target != message.address,
            "delivery after a schedule": message.delay_ms,
            "delivery after another declined it": any(p.is_open for p in debt.declined_by),
            "delivery after a hold": debt.was_held,
            "delivery after a retry": debt.change.name.startswith("the retry"),
            "delivery after a move": debt.change.name.startswith("the move"),
            "delivery after a rewind": is_replay,
        }
        for effect in filter(effects.get, effects):
            self._history.count(effect)

    def restart(self, *, is_clean):
        """The broker is gone, with all its clients. Nothing that is unanswered can still happen."""
        self.subscribers, self.restarted_at = [], next(self.events)
        for inbox in [each for each in self.durables.values() if each.ends_with_members]:
            self.end(inbox)
        for message in self.on_their_way:
            if message.change.is_open and message.is_retained:
                self.retained.append(message)
        for message in self.on_their_way:
            message.change.is_open = False
        self.kept = [each for each in self.kept if each.is_persistent]
        for inbox in self.stored_inboxes():
            inbox.has_suspects, inbox.ownership = False, Ownership()
            for debt in list(inbox.debts.values()):
                self._restart(debt, is_clean)
        for branch in self.branches.values():
            if branch.stage == "prepared":
                branch.claim_again()

    def _restart(self, debt, is_clean):
        for change in filter(None, [debt.change, debt.taken_by]):
            change.is_open = False
        if not debt.message.is_persistent:
            if not debt.is_set_apart:  # which is stored whatever its delivery mode
                debt.inbox.forget(debt)
            debt.is_certain = False
        if debt.state is State.ACKNOWLEDGED:
            if is_clean:
                debt.inbox.forget(debt)
            debt.is_certain = False
        if debt.state in (State.BURIED, State.PURGED):
            return
        if debt.state is not State.WAITING:
            debt.count("DOUBTFUL")
        if not is_clean or debt.was_held:
            debt.low = max(min(debt.low, 1), debt.stored)
            debt.high = max(debt.high, debt.base + 1)
        if debt.was_held and debt.stored < debt.base:
            debt.not_before_ms = 0  # "A crash before that commit brings the message back early."
        debt.state, debt.holder = State.WAITING, None
