"""Hold a history to what docs/python-client.md and docs/guarantees.md promise."""

from collections import Counter, defaultdict
from itertools import combinations, takewhile
from math import inf

from tests.client.seeded.history import job_of


def check(scenario, history, *, is_activemq=False):
    """Return each broken promise, as its name and what was seen."""
    promises = [lost, transactions, overlap, repeats, settling, dead_twice]
    if not is_activemq:
        promises += [order, counts, marks]
    elif not history.breaks:
        promises += [order, counts] if len(scenario.workers) == 1 else [counts]
    turns = defaultdict(list)
    for turn in sorted(history.turns, key=lambda turn: turn.began):
        turns[turn.job].append(turn)
    return [
        *((each.__name__, text) for each in promises for text in each(scenario, history, turns)),
        *((name, text) for name in ("hangs", "accidents", "leaks") for text in vars(history)[name]),
    ]


def lost(scenario, history, turns):
    for job in sorted(history.unfinished(scenario.jobs) - {job for job, _ in history.left}):
        yield f"Job {job} was confirmed, and is nowhere: {turns[job]}"


def transactions(scenario, history, turns):
    for output, has_committed in history.transactions.items():
        if has_committed is not None and has_committed != (output in history.outputs):
            yield f"Transaction {output!r} was told the wrong outcome: {turns[job_of(output)]}"
    ends = Counter(map(job_of, history.outputs))
    ends.update({job for job, _ in (*history.dead, *history.left) if job in ends})
    for job, count in ends.items():
        if count > 1:
            yield f"Job {job} was committed, and did not end with that: {turns[job]}"


def overlap(scenario, history, turns):
    """One message, and one group, is with one handler at a time."""
    lanes = defaultdict(list)
    handled = [turn for turn in history.turns if turn.life.style != "hoard"]
    for turn in handled:
        lanes[scenario.jobs[turn.job].group or turn.job].append(turn)
    for lane in lanes.values():
        for first, second in combinations(sorted(lane, key=lambda turn: turn.began), 2):
            if first.subscription == second.subscription:
                is_wrong = second.began < first.ended
            else:
                is_wrong = second.began < first.decided and _is_safe(first, history)
            if is_wrong:
                yield f"{second} began during {first}."
    for turn in handled:
        beside = [each for each in handled if each.subscription == turn.subscription]
        if sum(each.began <= turn.began < each.ended for each in beside) > turn.life.concurrency:
            yield f"{turn} was one too many."


def repeats(scenario, history, turns):
    """Only a break or a close that did not wait brings back a message that was settled."""
    left = {job for job, _ in history.left}
    for job, its_turns in turns.items():
        for turn in its_turns:
            is_final = turn.verdict and not turn.error and _is_safe(turn, history)
            is_sure = not scenario.jobs[job].is_transacted  # `transactions` sees to the others
            if is_final and is_sure and (turn is not its_turns[-1] or job in left):
                yield f"Job {job} came back after {turn}."


def settling(scenario, history, turns):
    """A close leaves a handler or a loop its message."""
    for turn in history.turns:
        # A transaction cannot be run again once its message has had its last chance.
        is_spent = turn.step == "commit again" and turn.redeliveries >= scenario.max_redeliveries
        if turn.error and _is_safe(turn, history) and not is_spent:
            yield f"{turn} could not settle its message."


def dead_twice(scenario, history, turns):
    for job, count in Counter(job for job, _ in history.dead).items():
        if count > 1:
            yield f"Job {job} has {count} dead letters: {history.dead}"


def order(scenario, history, turns):
    """A job begins only when each that it must follow is settled, or may be overtaken."""
    jobs, out_of_the_way = scenario.jobs, {}
    for job, its_turns in turns.items():
        for turn in its_turns:
            is_last = turn.redeliveries >= scenario.max_redeliveries
            if turn.life.style == "hoard":
                out_of_the_way[job] = min(turn.began, out_of_the_way.get(job, inf))
            elif turn.verdict or is_last or _may_be_overtaken(turn, scenario):
                out_of_the_way[job] = min(turn.decided, out_of_the_way.get(job, inf))
    dead = {job for job, _ in history.dead}  # some by their count, with no turn to show when
    for turn in history.turns:
        if out_of_the_way.get(turn.job, inf) < turn.began:
            continue  # One that was held comes back at the front of a durable subscription.
        group = jobs[turn.job].group
        is_alone = _is_alone(turn.life, scenario, history)
        for job in history.confirmed - dead if turn.job in history.confirmed else ():
            must_follow = job < turn.job and (is_alone or (group and group == jobs[job].group))
            if must_follow and turn.began < out_of_the_way.get(job, inf):
                yield f"{turn} overtook job {job}: {turns[job]}"
                return


def counts(scenario, history, turns):
    """A count, and so a dead letter, needs as many turns.

    Breaks may mark every message, and again once it was held. Beyond that, each is blamed on one.
    """
    unearned = Counter()
    shown = [(turn.job, turn.redeliveries, turn.began) for turn in history.turns]
    shown += [(job, count, inf) for job, count in history.left]
    for job, _ in history.dead:
        if not any(turn.step == "reject" for turn in turns[job]):
            shown.append((job, scenario.max_redeliveries + 1, inf))
    for job, count, moment in shown:
        earlier = [turn for turn in turns[job] if turn.began < moment]
        had = (
            len(earlier) if _is_in_sequence(scenario, history) else len(turns[job]) - (moment < inf)
        )
        was_held = any(_may_be_overtaken(turn, scenario) for turn in earlier)
        marked = 1 + was_held if history.breaks else 0
        unearned[job] = max(unearned[job], count - had - marked)
    if unearned.total() > history.breaks:
        for job in +unearned:
            dead = [cause for each, cause in history.dead if each == job]
            yield f"Job {job} was counted {unearned[job]} too often: {turns[job]} {dead}"


def marks(scenario, history, turns):
    for job, its_turns in turns.items() if _is_in_sequence(scenario, history) else ():
        if not all(turn.redeliveries for turn in its_turns[1:]):
            yield f"Job {job} came again unmarked: {turns[job]}"


def _is_alone(life, scenario, history):
    """After a break, a queue may still count the worker's last connection as a subscriber."""
    earlier = takewhile(lambda each: each is not life, scenario.workers[0])
    may_linger = history.breaks and any(each.closes_connection for each in earlier)
    is_only = len(scenario.workers) == 1 and not may_linger
    return life.concurrency == 1 and (scenario.is_durable or is_only)


def _is_in_sequence(scenario, history):
    """If not, a worker may still begin a message that the broker has given to another."""
    return len(scenario.workers) == 1 or not history.breaks


def _may_be_overtaken(turn, scenario):
    return turn.step == "delay" or turn.life.lets_overtake(scenario.jobs[turn.job])


def _is_safe(turn, history):
    """Whether nothing may take its message from it."""
    life = turn.life
    is_unguarded = life.style in ("receive", "hoard") and life.ending in (
        "inside",
        "outside",
        "signal",
    )
    is_cut_short = life.timeout is not None or (life.style, life.ending) == ("listen", "cancel")
    return not history.breaks and not is_cut_short and not is_unguarded
