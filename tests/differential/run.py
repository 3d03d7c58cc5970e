"""Play a script on two brokers, step by step, until they differ."""

import itertools
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from tests.differential import compare, sharing
from tests.differential.dice import Dice
from tests.differential.draw_configuration import draw_configuration
from tests.differential.draw_steps import Author, ending
from tests.differential.intended import DIFFERENCES
from tests.differential.possible import is_possible
from tests.differential.races import RACES
from tests.differential.script import Case
from tests.differential.side import Side
from tests.differential.world import World

STEPS = 120
_SHORTEST_LIFE_MS = 100


class Late(Exception):
    """A message expired before its send had settled, so the run says nothing."""


@dataclass
class Outcome:
    case: Case  # with the steps that were taken
    found: list = field(default_factory=list)  # what differed after the last of them
    tally: Counter = field(default_factory=Counter)

    @property
    def kinds(self):
        return {what.rpartition(", ")[2] for what, *_ in self.found}


class Bench:
    def __init__(self, reference, subject, *, shared=False):
        self.sides = Side(reference), (sharing.SharingSide if shared else Side)(subject)
        self._author = sharing.SharingAuthor if shared else Author
        self._configure = sharing.draw_configuration if shared else draw_configuration

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for side in self.sides:
            side.close()

    def draw(self, seed, steps=STEPS):
        def script(run):
            dice = Dice(f"steps {seed}")
            yield from itertools.takewhile(
                lambda _: len(run.steps) < steps, self._author(dice, run.world)
            )
            yield from ending(run.world)

        return self._play(self._configure(Dice(f"configuration {seed}")), script)

    def replay(self, case):
        return self._play(case.configuration, lambda run: case.steps)

    def report(self, outcome):
        lines = [str(outcome.case)]
        for what, *both in outcome.found:
            lines += ["", f"# {what}"]
            for side, shown in zip(self.sides, both, strict=True):
                texts = "\n".join(map(str, shown)).splitlines() or ["nothing"]
                lines += [
                    f"#   {side.name + ':' if not n else '':10}{t}" for n, t in enumerate(texts)
                ]
        return "\n".join(lines)

    def _play(self, configuration, script, life_ms=_SHORTEST_LIFE_MS):
        run = Run(self.sides, configuration, life_ms)
        with tempfile.TemporaryDirectory(prefix="differential-") as folder:
            file = Path(folder, "activemq.xml")
            file.write_text(str(configuration))
            try:
                for number, side in enumerate(self.sides):
                    side.start(file, Path(folder, f"data-{number}"))
                found = next(filter(None, map(run.take, script(run))), [])
                return Outcome(Case(configuration, tuple(run.steps)), found, run.tally)
            except Late:
                pass
            finally:
                for side in self.sides:
                    side.finish()
        return self._play(configuration, script, life_ms * 3)


class Run:
    def __init__(self, sides, configuration, life_ms):
        self.world = World(configuration)
        self.steps = []
        self.tally = Counter()
        self._sides = sides
        self._life_ms = life_ms
        self._rules = [rule(self.world) for rule in (*RACES, *DIFFERENCES)]
        self._sweeps = False
        self._deliveries = set()

    def take(self, step):
        """Return what differs after this step, which is left out if it cannot or may not be."""
        world = self.world
        if not is_possible(world, step):
            return []
        if rule := next((rule for rule in self._rules if rule.avoids(step)), None):
            self.tally["avoided", type(rule).__name__] += 1
            return []
        self.steps.append(step)
        self.tally["steps", step.verb] += 1
        for rule in self._rules:
            rule.note(step)
        protocol = world.protocol_of(step)
        world.apply(step)
        expires = "expires" in step
        for side in self._sides:
            expiry = time.monotonic() + self._life_ms / 1000
            side.perform(step.but(ttl_ms=self._life_ms) if expires else step, protocol)
            performed = time.monotonic()
            side.settle(world, sweep=self._sweeps and not expires)
            if expires and time.monotonic() > expiry:
                raise Late
        if (found := self._compare()) or not expires:
            return found
        # The one wait that no event can end: the clients and both brokers read the wall clock.
        time.sleep(max(0, performed + self._life_ms / 1000 + 0.002 - time.monotonic()))
        self._sweeps = True
        for side in self._sides:
            side.settle(world, sweep=True)
        return self._compare()

    def _compare(self):
        reference, subject = (side.view for side in self._sides)
        for rule in self._rules:
            rule.look(subject)
        found = list(compare.differences(self.world, reference, subject, self._reconcile))
        self.world.see(reference, subject)
        for rule in self._rules:
            rule.see(subject)
        return found

    def _reconcile(self, consumer, theirs, ours):
        delivery = consumer.name, consumer.copy(theirs)
        is_new = delivery not in self._deliveries
        self._deliveries.add(delivery)
        self.tally["deliveries", "again" if theirs.count > 1 else "first"] += is_new
        if self._sides[0].name != self._sides[1].name:
            for rule in self._rules:
                before, ours = ours, rule.reconcile(consumer, theirs, ours)
                if is_new and ours != before:
                    self.tally["recognised", type(rule).__name__] += 1
        return ours
