"""Kill a busy broker again and again, then drain it and check what its clients recorded.

The seed fixes what the clients choose and when the kills come. The machine's timing does the rest.
"""

import random
import signal
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

from tests.faults import devices, workload
from tests.faults.connections import Gone, Refused
from tests.faults.history import History, Outcome, Violation
from tests.faults.nursery import ForkedBroker
from tests.support.process import wait_until

# Every ten kills hold this mix, in a random order.
MOMENTS = 5 * ["under load"] + 2 * ["in recovery"] + 2 * ["in clean-up"] + ["in a stop"]
WITH_DATABASE = "with its database"
_MOST_STEPS = 400
_PATIENCE_S = 300


@dataclass
class Report:
    kills: Counter = field(default_factory=Counter)
    counts: dict = field(default_factory=dict)
    violations: list = field(default_factory=list)

    def __str__(self):
        kills = ", ".join(f"{count} {moment}" for moment, count in sorted(self.kills.items()))
        counts = ", ".join(f"{count:,} {what}" for what, count in self.counts.items())
        found = [f"  {kind}: {detail}" for kind, detail in self.violations[:20]]
        lines = [f"{self.kills.total()} kills: {kills}", counts]
        return "\n".join([*lines, f"{len(self.violations)} violations", *found])


def run(data, *, kills, seed, store=None, server=None, sabotages=(), after_kill=lambda count: None):
    """Given the `server` that the store is on, it crashes that too now and then."""
    with ForkedBroker(data, store) as broker:
        return _Harness(broker, server, seed, list(sabotages)).run(kills, after_kill)


class _Harness:
    def __init__(self, broker, server, seed, sabotages):
        self._broker = broker
        self._server = server
        self._sabotages = sabotages
        self._random = random.Random(seed)
        self._history = History(workload.SHARED)
        self._producers, self._consumers = devices.cast(self._history, seed)
        self._report = Report()
        self._ending = False

    def run(self, kills, after_kill):
        self._start()
        for consumer in self._consumers:
            self._insist(consumer.subscribe)
        self._kill()
        mix, moments = [*MOMENTS[1:], WITH_DATABASE] if self._server else MOMENTS, []
        while self._report.kills.total() < kills:
            moments = moments or self._random.sample(mix, len(mix))
            self._report.kills[self._crash(moments.pop())] += 1
            after_kill(1)
        self._drain()
        return self._conclude()

    def _crash(self, moment):
        """Return the moment at which the broker really died, which may be later than planned."""
        fuses = {
            "in recovery": [("die_in_recovery", self._delay_s(0.000_2, 0.03))],
            "in clean-up": [("die_in_clean_up", self._delay_s(0.000_05, 0.005))],
        }
        if self._broker.start(self._sabotages + fuses.get(moment, [])):
            was_busy = self._load(moment)
            if moment == "in recovery":
                moment = "just after recovery"
            elif not was_busy and self._broker.wait() == -signal.SIGKILL:
                moment = "without clients"
        status = self._broker.wait()
        if status == 0 and moment == "in a stop":
            return "just after a stop"
        assert status in (-signal.SIGKILL, -signal.SIGALRM), "\n".join(self._broker.log[-40:])
        return "under load" if moment == "in clean-up" and status == -signal.SIGKILL else moment

    def _load(self, moment):
        # Those that sit a round out come back to a backlog.
        actors = [*self._producers, *(c for c in self._consumers if self._random.random() < 0.8)]
        threads = [threading.Thread(target=self._act, args=[a], daemon=True) for a in actors]
        # Counted in steps and not in seconds, a round is the same on a slow machine.
        steps = 5 * _MOST_STEPS if moment == "in clean-up" else self._random.randrange(_MOST_STEPS)
        enough = len(self._history.acts) + steps
        self._ending = False
        for thread in threads:
            thread.start()
        wait_until(
            lambda: len(self._history.acts) >= enough or not any(t.is_alive() for t in threads),
            "the clients to get on",
            timeout=_PATIENCE_S,
        )
        was_busy = any(thread.is_alive() for thread in threads)
        if moment == "in a stop":
            self._ending = True
            self._broker.signal(signal.SIGTERM)
            time.sleep(self._delay_s(0.000_5, 0.02))
        elif moment == WITH_DATABASE:
            self._ending = True
            self._server.kill()
        self._kill()
        for thread in threads:
            thread.join()
        if moment == WITH_DATABASE:
            self._server.start()
        return was_busy

    def _act(self, actor):
        try:
            actor.run(self._broker)
        except Gone:
            pass
        except Exception as error:
            if not (self._ending and isinstance(error, Refused)):
                self._history.noticed.append(Violation("failed", f"{actor.name}: {error!r}"))

    def _drain(self):
        self._start()
        for consumer in self._consumers:
            if isinstance(consumer, workload.Mover):
                self._insist(consumer.finish_prepared)
        for consumer in self._consumers:
            self._insist(consumer.drain)
        self._kill()

    def _insist(self, errand):
        """On an overloaded machine a broker can lose its lease, and then takes it again."""

        def succeeds():
            with suppress(Gone):
                errand(self._broker)
                return True

        wait_until(succeeds, errand.__name__, timeout=_PATIENCE_S)

    def _conclude(self):
        report, acts = self._report, self._history.acts
        confirmed = [act for act in acts if act.outcome is Outcome.CONFIRMED]
        report.counts = {
            "confirmed messages": sum(len(act.sends) for act in confirmed),
            "confirmed acks": sum(len(act.acks) for act in confirmed),
            "deliveries": len(self._history.receipts),
            "transactions cut off": sum(
                act.outcome is Outcome.UNKNOWN and len(act.sends) + len(act.acks) > 1
                for act in acts
            ),
        }
        report.violations = self._history.violations()
        log = self._broker.log
        report.violations += [
            Violation("traceback", "\n".join(log[max(at - 1, 0) : at + 30]))
            for at, line in enumerate(log)
            if line.startswith("Traceback")
        ]
        return report

    def _start(self):
        assert self._broker.start(), "\n".join(self._broker.log[-40:])

    def _kill(self):
        self._broker.signal(signal.SIGKILL)
        self._broker.wait()

    def _delay_s(self, shortest, longest):
        """Even on a logarithmic scale, to hit steps of every length."""
        return shortest * (longest / shortest) ** self._random.random()
