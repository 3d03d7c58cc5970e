"""What the programs of one run saw. Nothing here takes a lock, since signals interrupt them."""

from dataclasses import dataclass, field
from itertools import count
from math import inf

from tests.client.seeded.scenario import Life
from tests.support.process import PATIENCE_S

now = count(1).__next__


@dataclass
class Turn:
    """A message's time with a handler, or with the body of a loop."""

    job: int
    subscription: int
    life: Life
    redeliveries: int
    began: float
    decided: float = inf  # just before it was settled
    ended: float = inf
    step: str = ""
    verdict: str | None = None  # "ack" or "reject", unless that is known to have failed
    error: str | None = None  # that the client raised
    is_in_doubt: bool = False


@dataclass
class History:
    patience_s: float = PATIENCE_S
    confirmed: set[int] = field(default_factory=set)
    turns: list[Turn] = field(default_factory=list)
    # By the body that each sent: True if it committed, False if it rolled back, or else None.
    transactions: dict[str, bool | None] = field(default_factory=dict)
    breaks: int = 0  # at most so many workers' connections ended without a goodbye
    # What the broker had in the end.
    outputs: list[str] = field(default_factory=list)
    dead: list[tuple[int, str]] = field(default_factory=list)  # with the cause
    left: list[tuple[int, int]] = field(default_factory=list)  # with the count
    hangs: list[str] = field(default_factory=list)
    accidents: list[str] = field(default_factory=list)
    leaks: list[str] = field(default_factory=list)

    def unfinished(self, jobs):
        finished = {job for job, _ in self.dead} | set(map(job_of, self.outputs))
        for turn in self.turns:
            if turn.verdict == "ack" and not jobs[turn.job].is_transacted:
                finished.add(turn.job)
        return self.confirmed - finished


def job_of(output):
    return int(output.split()[0])
