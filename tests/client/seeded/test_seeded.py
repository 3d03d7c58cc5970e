"""A few seeds, and proof that the checker can fail. `python -m tests.client.seeded` runs more."""

import pytest

from mantou.client.lifetime import Lifetime
from mantou.client.retries import RetryPolicy
from mantou.client.transaction import Transaction
from mantou.wire.openwire.commands import TransactionType
from tests.client.seeded.checker import check
from tests.client.seeded.history import History, Turn
from tests.client.seeded.run import run
from tests.client.seeded.scenario import Job, Life, Scenario, draw
from tests.support.serve import MantouProcess


@pytest.fixture(scope="module")
def own_broker(tmp_path_factory):
    with MantouProcess(tmp_path_factory.mktemp("seeded")) as broker:
        yield broker


@pytest.mark.parametrize("seed", range(14))
def test_the_clients_keep_their_promises(own_broker, seed):
    scenario = draw(seed)
    history = run(scenario, own_broker)
    assert check(scenario, history) == []
    assert history.confirmed <= {turn.job for turn in history.turns} | dict(history.dead).keys()


def broken(scenario, history):
    return {promise for promise, _ in check(scenario, history)}


def commit_anyway(self, cause):
    self._session.submit(self._info(TransactionType.COMMIT_ONE_PHASE), lambda _: None)
    self._release(cause)


@pytest.mark.parametrize(
    ("promise", "owner", "method", "fault"),
    [
        ("transactions", Transaction, "roll_back", commit_anyway),
        ("counts", RetryPolicy, "allows", lambda *_: False),
        ("settling", Lifetime, "working_loops", lambda _: []),
    ],
)
def test_a_fault_that_is_planted_in_the_client_is_found(
    own_broker, monkeypatch, promise, owner, method, fault
):
    jobs = Job(steps=("commit again",), is_transacted=True), Job(steps=("nack", "ack"))
    scenario = Scenario(jobs, ((Life(ending="inside", turns=1), Life()),), batches=(("send", 2),))
    monkeypatch.setattr(owner, method, fault)
    assert promise in broken(scenario, run(scenario, own_broker))


def turn(job, began, ended, *, count=0, subscription=1, verdict="ack", error=None, concurrency=1):
    life = Life(style="listen", concurrency=concurrency)
    return Turn(job, subscription, life, count, began, ended, ended, "", verdict, error)


FIRST, SECOND, FAILED = turn(0, 1, 2), turn(1, 7, 8), turn(0, 1, 2, verdict=None)


@pytest.mark.parametrize(
    ("promises", "turns", "more"),
    [
        ("", [FIRST, SECOND], {}),
        ("", [FAILED, turn(0, 3, 4, count=1), SECOND], {}),
        ("lost", [FIRST], {}),
        ("", [FIRST], {"left": [(1, 0)]}),
        ("order", [FAILED, SECOND, turn(0, 9, 10, count=1)], {}),
        ("overlap", [turn(0, 1, 5, concurrency=2), turn(0, 6, 9, count=1), SECOND], {"breaks": 1}),
        (
            "overlap",
            [turn(0, 1, 5, concurrency=2), turn(0, 3, 6, count=1, concurrency=2), SECOND],
            {"breaks": 1},
        ),
        ("repeats", [FIRST, turn(0, 3, 4, count=1), SECOND], {}),
        ("", [FIRST, turn(0, 3, 4, count=1), SECOND], {"breaks": 1}),
        ("marks", [FAILED, turn(0, 3, 4), SECOND], {}),
        ("counts", [FIRST, turn(1, 7, 8, count=1)], {}),
        ("", [turn(0, 1, 2, count=1), turn(1, 7, 8, count=2)], {"breaks": 1}),
        ("counts", [turn(0, 1, 2, count=2), turn(1, 7, 8, count=2)], {"breaks": 1}),
        ("counts", [FIRST], {"dead": [(1, "Never acknowledged.")], "breaks": 1}),
        ("counts dead_twice", [FIRST], {"dead": [(1, ""), (1, "")]}),
        ("settling", [turn(0, 1, 2, error="Closed"), SECOND], {}),
        ("transactions", [FIRST, SECOND], {"outputs": ["0 1", "0 2"]}),
        ("transactions", [FIRST, SECOND], {"transactions": {"0 1": True}}),
        ("hangs leaks", [FIRST, SECOND], {"hangs": ["a close"], "leaks": ["a socket"]}),
    ],
)
def test_the_checker_tells_a_broken_promise_from_a_kept_one(promises, turns, more):
    scenario = Scenario((Job(), Job()), ((Life(),),))
    assert broken(scenario, History(confirmed={0, 1}, turns=turns, **more)) == {*promises.split()}
