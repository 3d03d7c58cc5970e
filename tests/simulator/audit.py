"""Hold all that a broker at rest shows against the model, and settle what was in doubt.

Every message is looked for in its backlog, in the schedule and among the dead letters. Where it is
found tells whether its send or its commit happened, and all evidence on one change has to agree.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass

from tests.simulator.model import Change, Message, State
from tests.simulator.plan import DEAD_LETTERS, IDLE, KEPT, PERIOD_MS, TICKS, TOPICS


@dataclass
class Letter:
    message: Message
    inboxes: list
    retry: Change | None = None


def _number(view):
    """Ours are strings, and those in a store of an earlier format are not."""
    number = view.properties.get("number")
    return int(number) if isinstance(number, str) else None


class Audit:
    def __init__(self, world, shown, *, is_restart):
        self._world = world
        self._model = world.model
        self._history = world.history
        self._require = world.history.require
        self._shown = shown
        self._is_restart = is_restart
        self._now_ms = world.clock.now_ms()
        self._scheduled = Counter()  # by number
        self._held = defaultdict(list)  # numbers, by holder
        self._new_letters = defaultdict(dict)  # by holder and number, each letter's own number

    def run(self):
        model = self._model
        self._check_losses()
        self._settle_subscriptions()
        self._settle_branches()
        self._read_schedule()
        self._read_letters()
        inboxes = [*model.queues.values(), *model.durables.values()]
        unseen = [debt for inbox in inboxes for debt in self._check_backlog(inbox)]
        self._check_repeating()
        self._check_topics()
        for debt in unseen:
            self._settle_unseen(debt)
        for holder, numbers in self._new_letters.items():
            is_gone = holder in model.former_names
            self._require(is_gone or not numbers, f"{holder} has dead letters of {[*numbers]}")
        model.on_their_way = {
            each: None
            for each in model.on_their_way
            if each.change.is_open or self._scheduled[each.number]
        }

    def _check_losses(self):
        model, losses = self._model, self._shown.losses
        is_true = model.reported_lost <= losses.messages <= len(model.damaged)
        self._require(is_true and not losses.uncounted, f"the losses are wrong: {losses}")
        # A purge may take a damaged message before it is moved.
        least = 0 if model.has_been_purged else losses.messages
        is_kept = least <= losses.quarantined <= losses.messages
        self._require(is_kept, f"the quarantine is wrong: {losses}")
        if losses.messages > model.reported_lost:
            self._history.count("loss reported")
        model.reported_lost = losses.messages

    def _is_reported(self, message):
        return message.number in self._model.damaged and self._model.reported_lost > 0

    def _settle_subscriptions(self):
        model, shown = self._model, self._shown.subscriptions
        for name in [*{**model.durables, **model.deleted}]:
            new, old = model.durables.get(name), model.deleted.pop(name, None)
            view = shown[name][0] if name in shown else None
            if new is not None and _is_shown_by(new, view):
                new.is_confirmed = True
                continue
            self._require(self._is_restart or new is None, f"{new} is not there")
            self._require(new is None or not new.is_confirmed, f"{new} is lost")
            model.durables.pop(name, None)
            if old is not None and self._is_restart and _is_shown_by(old, view):
                model.durables[name] = old
            elif old is not None and new is not None:
                self._require(False, f"{old} was to be replaced, and neither is there")
        for name in shown:
            is_known = name in model.durables or not name.startswith("sim")
            self._require(is_known, f"the subscription {name} is back, or was never made")
        for inbox in model.durables.values():
            if inbox.name in shown:
                self._settle_sharing(inbox)

    def _settle_sharing(self, inbox):
        key = self._shown.keys[inbox.name]
        if inbox.conversion is not None:
            self._model.observe(inbox.conversion, key.is_shared, "the list of subscriptions")
            if self._is_restart and not key.is_shared:
                inbox.conversion, inbox.is_shared = None, False
        is_right = (key.is_shared, key.is_durable) == (inbox.is_shared, not inbox.ends_with_members)
        self._require(is_right, f"{inbox} is shown as a {key}")

    def _settle_branches(self):
        model, listed = self._model, self._shown.branches
        for number in listed:
            self._require(number in model.branches, f"branch {number} is back, or was not prepared")
        for number, branch in list(model.branches.items()):
            if number in listed:
                if branch.stage == "committing":
                    model.observe(branch.commit, False, "the list of prepared branches")
                    self._forget_sends(branch.commit)
                if self._is_restart:
                    branch.claim_again()
                    self._history.count("XA branch recovered")
                continue
            self._require(branch.stage != "prepared", f"the prepared {branch} is lost")
            if branch.stage == "committing":
                model.observe(branch.commit, True, "the list of prepared branches")
            del model.branches[number]

    def _forget_sends(self, change):
        """They may be sent again, by another commit."""
        for message in change.messages:
            self._model.on_their_way.pop(message, None)

    def _read_schedule(self):
        for view in self._shown.scheduled:
            if view.held:
                [holder] = self._world.machine.process.holders_of(view)
                self._held[holder].append(_number(view))
            else:
                self._scheduled[_number(view)] += 1

    def _read_letters(self):
        letters = self._model.letters
        view, views = self._shown.queues.get(DEAD_LETTERS, (None, []))
        self._require(not view or view.pending == len(views), "the dead letters are miscounted")
        present = {view.seq for view in views}
        for seq, letter in list(letters.items()):
            name = f"the dead letter of #{letter.message.number}"
            if self._is_reported(letter.message) and seq not in present:
                if letter.retry is not None:
                    letter.retry.is_open = False
            elif letter.retry is not None:
                self._model.observe(letter.retry, seq not in present, name)
                letter.retry.is_open, letter.retry = False, None
            else:
                self._require(seq in present, f"{name} is lost")
            if seq not in present:
                del letters[seq]
        for view in views:
            if view.seq not in letters:
                number = _number(view)
                letters[view.seq] = Letter(self._world.messages[number], [])
                for holder in self._world.machine.process.holders_of(view):
                    is_new = number not in self._new_letters[holder]
                    self._require(is_new, f"#{number} of {holder} has two dead letters")
                    self._new_letters[holder][number] = view.seq

    def _check_backlog(self, inbox):
        """Return the debts of which nothing can be seen."""
        shown = self._shown.subscriptions if inbox.name else self._shown.queues
        view, views = shown.get(inbox.holder, (None, []))
        held = self._held[inbox.holder]
        if inbox.name in self._model.former_names:  # Those of the replaced one go at their time.
            held = [n for n in held if n in inbox.debts and inbox.debts[n].was_held]
        found = Counter([*map(_number, views), *held])
        for number, count in found.items():
            self._require(number in inbox.debts, f"{inbox} has #{number}, which it is not owed")
            self._require(count == 1, f"{inbox} has #{number} {count} times")
        letters, unseen = self._new_letters[inbox.holder], []
        for number, debt in list(inbox.debts.items()):
            if debt.change.is_open:
                continue
            if found[number] or self._scheduled[number]:
                self._require(not (found[number] and self._scheduled[number]), f"{debt} is doubled")
                self._is_present(debt)
            elif number in letters:
                self._model.letters[letters.pop(number)].inboxes.append(inbox)
                self._is_dead(debt)
            elif self._is_absent(debt):
                inbox.forget(debt)
            else:
                unseen.append(debt)
        for number in inbox.stray_letters:
            letters.pop(number, None)
        inbox.is_being_changed = False
        if view is not None:
            # The damage may have hit another copy, while this one waits unseen to be expired.
            damaged = map(self._world.messages.get, inbox.stray_letters & self._model.damaged)
            hidden = sum(each.has_expired(self._now_ms) for each in damaged) if inbox.name else 0
            self._check_figures(inbox, view, views, len(unseen) + hidden)
        else:
            self._require(inbox.is_paused is not True, f"the paused {inbox} is lost")
            inbox.is_paused = False
            self._world.pending_at_start[inbox] = 0
        return unseen

    def _is_present(self, debt):
        is_final = debt.state in (State.ACKNOWLEDGED, State.BURIED, State.PURGED)
        self._require(not is_final, f"{debt} is there, though it was {debt.state.value}")
        self._observe(debt, f"the presence of {debt}")
        debt.is_certain = True
        if debt.state is State.WAITING:
            debt.stored = debt.low

    def _is_dead(self, debt):
        has_expired = debt.message.has_expired(self._now_ms)
        self._require(debt.was_rejected or has_expired, f"{debt} is dead-lettered for no reason")
        self._require(debt.message.is_persistent, f"{debt} is not to have a dead letter")
        is_taken = debt.state in (State.IN_FLIGHT, State.CLAIMED, State.ACKNOWLEDGED)
        self._require(not is_taken, f"{debt} is dead-lettered, though it is {debt.state.value}")
        self._history.count(f"dead letter by {'rejection' if debt.was_rejected else 'expiry'}")
        self._observe(debt, f"the dead letter of {debt}")
        debt.inbox.forget(debt)

    def _observe(self, debt, evidence):
        self._model.observe(debt.change, True, evidence)
        if debt.taken_by is not None and not debt.taken_by.is_open:
            self._model.observe(debt.taken_by, False, evidence)
            debt.taken_by = None

    def _is_absent(self, debt):
        """False if it may only be out of sight."""
        has_expired = debt.message.has_expired(self._now_ms)
        if debt.state is State.ACKNOWLEDGED:
            return True
        if self._is_reported(debt.message) and debt.state is State.WAITING:
            debt.inbox.stray_letters.add(debt.message.number)
            return True
        if debt.inbox.name and has_expired and debt.state is not State.PURGED:
            # It is hidden for as long as another subscriber has it in flight.
            return not debt.message.is_persistent and debt.holder is None
        if debt.state is State.PURGED or not debt.is_certain:
            if debt.was_rejected or has_expired:
                debt.inbox.stray_letters.add(debt.message.number)
            debt.state = State.PURGED
        elif debt.taken_by is not None:
            self._model.observe(debt.taken_by, True, f"the absence of {debt}")
        elif debt.message.is_persistent or not (has_expired or debt.was_rejected):
            self._require(not debt.change.happened, f"{debt} is lost")
            self._model.observe(debt.change, False, f"the absence of {debt}")
        return True

    def _settle_unseen(self, debt):
        if debt.taken_by is not None and debt.taken_by.is_open:
            return
        outcomes = [debt.change.happened, debt.taken_by is None or debt.taken_by.happened is False]
        if debt.change.happened is False or (debt.taken_by and debt.taken_by.happened):
            debt.inbox.forget(debt)
        debt.is_certain &= all(outcomes)
        debt.taken_by = None

    def _check_repeating(self):
        ticks = Counter(map(_number, self._shown.queues.get(TICKS, (None, []))[1]))
        for message in self._model.repeating:
            fired, waiting = ticks[message.number], self._scheduled[message.number]
            if not message.change.is_open:
                self._model.observe(message.change, fired + waiting > 0, f"the job {message}")
                is_right = (
                    fired <= message.repeats if waiting else fired in (0, message.repeats + 1)
                )
                self._require(is_right and waiting < 2, f"{message} has fired {fired} times")
                periods = (self._now_ms - message.sent_ms - message.delay_ms) // PERIOD_MS
                self._require(fired <= periods + 1, f"{message} has fired before its time")
                if fired > 1:
                    self._history.count("schedule repeated")

    def _check_topics(self):
        """Each stores at least what its subscribers wait for, and what it has to retain."""
        model, needed = self._model, defaultdict(set)
        for inbox in model.durables.values():
            for debt in inbox.debts.values():
                is_in_topic = debt.is_in_order and not debt.is_set_apart
                if debt.is_owed and is_in_topic and not debt.message.expires_ms:
                    needed[debt.target].add(debt.message.number)
        retained_since_ms = self._now_ms - self._world.plan.retention_ms
        for message in model.kept:
            is_young = message.sent_ms > retained_since_ms
            if is_young and message.is_persistent and message.change.happened:
                needed[KEPT].add(message.number)
        for address, numbers in needed.items():
            view, least = self._shown.topics.get(address), len(numbers - model.damaged)
            self._require(least <= (view.stored if view else 0), f"{address} stores too little")

    def _check_figures(self, inbox, view, views, unseen):
        def require(name, figure, low, high):
            self._require(low <= figure <= high, f"{inbox} shows {name} {figure}, not {low}")

        consumers = self._world.consumers_of(inbox)
        states = Counter(debt.state for debt in inbox.debts.values())
        # One that waits for another taker is in flight with nobody.
        declined = sum(any(p.is_open for p in d.declined_by) for d in inbox.debts.values())
        size = sum(each.size_bytes for each in views)
        self._history.count("figures checked")
        if inbox.name:
            is_loose = view.upper_bound or unseen
            require(
                "pending",
                view.pending,
                len(views),
                1e9 if view.upper_bound else len(views) + unseen,
            )
            require("pending_bytes", view.pending_bytes, size, 1e9 if is_loose else size)
            require("active", view.active, bool(consumers), bool(consumers))
            require("members", view.members, len(consumers), len(consumers))
            in_flight = sum(len(each.in_flight) for each in consumers)
            require("in_flight", view.in_flight, in_flight, in_flight + declined)
            return
        require("pending", view.pending, len(views), len(views))
        require("pending_bytes", view.pending_bytes, size, size)
        require("consumers", view.consumers, len(consumers), len(consumers))
        in_flight = states[State.IN_FLIGHT] + states[State.CLAIMED]
        require("in_flight", view.in_flight, in_flight, in_flight + declined)
        self._require(inbox.is_paused in (None, view.paused), f"{inbox} shows paused wrongly")
        inbox.is_paused = view.paused
        at_start = view.pending - view.enqueued + view.dequeued
        if inbox.address != IDLE:  # whose counters go with it
            expected = self._world.pending_at_start.setdefault(inbox, at_start)
            require("pending - enqueued + dequeued", at_start, expected, expected)


def _is_shown_by(inbox, view):
    selector = inbox.colour and f"colour = '{inbox.colour}'"
    return view is not None and (view.topic, view.selector) == (inbox.address.name, selector)


def check_empty(world, shown):
    """Everything has been consumed, and the broker has had time to clean up."""
    require = world.history.require
    for inbox in world.model.inboxes():
        for debt in inbox.debts.values():
            # What has expired for a subscriber, and is out of sight, is owed only a dead letter.
            is_lapsed = debt.message.expires_ms and not (inbox.name and debt.message.is_persistent)
            require(is_lapsed or not debt.is_owed, f"{debt} never comes")
    views = [shown.queues[each][0] for each in world.model.queues if each in shown.queues]
    views += [shown.subscriptions[name][0] for name in world.model.durables]
    for view in views:
        require(not view.pending, f"{view.name} still shows {view.pending} pending")
    for address in TOPICS:
        view = shown.topics.get(address)
        require(address == KEPT or not (view and view.stored), f"{address} is not cleaned up")
    require(not [each for each in shown.scheduled if _number(each)], "the schedule is not empty")
    used_bytes = world.machine.process.used_memory_bytes
    require(shown.other_branches or not used_bytes, "memory is still reserved")
