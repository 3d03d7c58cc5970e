"""What a seed draws. It fixes the programs' choices, and not their timing."""

from dataclasses import dataclass, field
from random import Random

# A half-working connection is cut in the end, so that no run waits for a heartbeat.
NETWORK_FAULTS = ("cut", "cut_client_side", "swallow_responses", "swallow_requests")
RESTARTS = ("restart", "crash_and_restart")


@dataclass(frozen=True)
class Job:
    """One message, and what its handlers do with it."""

    group: str | None = None
    steps: tuple[str, ...] = ("ack",)  # one for each delivery, and the last from then on
    work_s: float = 0
    is_transacted: bool = False  # acknowledged only together with a send


@dataclass(frozen=True)
class Life:
    """One subscription, from its opening to its end."""

    style: str = "loop"  # "receive", "listen", or "hoard": receive several, and then settle them
    concurrency: int = 1
    prefetch: int | None = None
    overtake: bool | None = None
    # "break", "raise" or "cancel"; a close from "inside", "outside" or a "signal"; or the program
    # forgets the subscription: "drop", and with its last message unsettled "abandon"
    ending: str = "outside"
    turns: int | None = None  # before the ending. None: until every job is done
    pause_s: float = 0  # between the last of them and an ending that comes from elsewhere
    awaits: int = 0  # with no pause, a cancellation comes so many steps of the event loop later
    closes_connection: bool = False
    timeout: float | None = None

    def __repr__(self):
        return " ".join(
            f"{name}={value}" for name, value in vars(self).items() if value is not None
        )

    def lets_overtake(self, job):
        if self.overtake is None:
            return self.concurrency > 1 and job.group is None
        return self.overtake


@dataclass(frozen=True)
class Fault:
    kind: str
    turns: int  # of all workers, since the fault before
    lasts_s: float


@dataclass(frozen=True)
class Scenario:
    jobs: tuple[Job, ...] = field(repr=False)
    workers: tuple[tuple[Life, ...], ...] = field(repr=False)
    client: str = "blocking"
    is_durable: bool = False
    is_shared: bool = False  # a shared subscription, in the place of a queue
    max_redeliveries: int = 6
    redelivery_delay: float = 0
    batches: tuple[tuple[str, int], ...] = field(
        default=(), repr=False
    )  # how to send, and how many
    faults: tuple[Fault, ...] = ()

    def subscription(self, name):
        """The arguments that give it this name, or none for a queue."""
        is_queue = not (self.is_durable or self.is_shared)
        return {} if is_queue else {"durable": name, "shared": self.is_shared}


def draw(seed, *, is_activemq=False):
    dice = Random(seed)
    client = ("blocking", "asyncio")[seed % 2]
    is_durable = dice.random() < 0.35
    groups = dice.choice([[None], [None], ["a", "b", "c"], [None, None, "a", "b"]])
    transacted = dice.choice([0, 0.5, 1])
    failures = ["nack", "raise", *["delay"] * (not is_activemq and dice.random() < 0.4)]
    jobs = [_job(dice, groups, transacted, failures) for _ in range(dice.randint(30, 80))]
    workers = 1 if is_durable else dice.choice([1, 1, 2, 3])
    kinds = dice.choice([(), (), NETWORK_FAULTS, NETWORK_FAULTS, NETWORK_FAULTS])
    faults = [_fault(dice, kinds) for _ in range(dice.randint(1, 6) if kinds else 0)]
    if faults and dice.random() < 0.2:
        faults[dice.randrange(len(faults))] = _fault(dice, RESTARTS)
    return Scenario(
        jobs=tuple(jobs),
        workers=tuple(_lives(dice, client, is_first=not index) for index in range(workers)),
        client=client,
        is_durable=is_durable,
        is_shared=not (is_durable or is_activemq) and seed % 3 == 0,
        max_redeliveries=dice.choice([1, 2, 6]),
        redelivery_delay=dice.choice([0, 0.002, 0.01]),
        batches=tuple(_batches(dice, len(jobs), client)),
        faults=tuple(faults),
    )


def _job(dice, groups, transacted, failures):
    is_transacted = dice.random() < transacted
    if is_transacted:
        failures = [*failures, "roll back", "roll back"]
    successes = ["commit", "commit again"] if is_transacted else ["ack", "return"]
    steps = dice.choices(failures, k=dice.choice([0, 0, 0, 0, 1, 1, 2]))
    [last] = dice.choices([dice.choice(successes), "reject", dice.choice(failures)], [92, 4, 4])
    work_s = dice.choice([0, 0, 0.001, 0.003, 0.015])
    return Job(dice.choice(groups), (*steps, last), work_s, is_transacted)


def _lives(dice, client, *, is_first):
    endings = ["break", "raise", "drop", "abandon", "inside", "outside", "outside"]
    if client == "asyncio":
        endings += ["cancel"] * 3
    elif is_first:  # which has the main thread
        endings += ["signal"] * 3
    overtake = dice.choice([None, None, False, True])
    lives = [
        _life(dice, overtake, dice.choice(endings), dice.randint(0, 9))
        for _ in range(dice.randint(2, 10))
    ]
    return (*lives, _life(dice, overtake, "outside", None))


def _life(dice, overtake, ending, turns):
    can_listen = ending not in ("drop", "abandon")
    style = dice.choice(["receive", "hoard", "loop", "loop", *["listen"] * 4 * can_listen])
    # What `receive` returned and nobody settled stays taken until the connection closes.
    if ending == "abandon" or (ending, style) == ("drop", "hoard"):
        style = "loop"
    is_close = ending in ("inside", "outside", "signal")
    return Life(
        style=style,
        concurrency=dice.choice([1, 2, 8]) if style == "listen" else 1,
        prefetch=dice.choice([0, 1, 4, None]),
        overtake=overtake,
        ending=ending,
        turns=turns,
        pause_s=dice.choice([0, dice.random() / 1000, dice.random() / 100]),
        awaits=dice.randint(0, 6),
        closes_connection=dice.random() < 0.5,
        timeout=dice.choice([None, None, None, 0, 0.005]) if is_close else None,
    )


def _fault(dice, kinds):
    return Fault(dice.choice(kinds), dice.randint(0, 15), dice.choice([0.002, 0.01, 0.05]))


def _batches(dice, left, client):
    ways = ["send", "send_many", "send_many", *["cancel"] * (client == "asyncio")]
    while left:
        way = dice.choice(ways)
        size = min(left, dice.randint(1, 30 if way == "send_many" else 4))
        yield way, size
        left -= size
