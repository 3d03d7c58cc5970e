"""The checker itself: it passes what the promises allow, and names each way of breaking them."""

import pytest

from tests.faults.history import History, Key, Outcome

FIRST, SECOND = Key("producer", 1), Key("producer", 2)


@pytest.fixture
def history():
    return History(shared_holders=["shared"])


def send(history, outcome, *keys, to="queue"):
    return history.act(outcome, [(key, [to]) for key in keys])


def consume(history, key, outcome=Outcome.CONFIRMED, *, visit=0, holder="queue", again=False):
    receipt = history.received(holder, key, visit, redelivered=again)
    return history.act(outcome, acks=[receipt])


def kinds(history):
    return {violation.kind for violation in history.violations()}


def test_what_was_never_answered_may_go_either_way(history):
    send(history, Outcome.UNKNOWN, FIRST)
    send(history, Outcome.UNKNOWN, SECOND)
    consume(history, SECOND, Outcome.UNKNOWN)
    consume(history, SECOND, Outcome.UNKNOWN, visit=1, again=True)
    assert kinds(history) == set()


def test_a_confirmed_message_must_arrive(history):
    send(history, Outcome.CONFIRMED, FIRST)
    assert kinds(history) == {"lost"}


def test_a_message_must_return_until_it_is_acknowledged(history):
    send(history, Outcome.CONFIRMED, FIRST)
    consume(history, FIRST, Outcome.UNDONE)
    assert kinds(history) == {"lost"}


def test_nothing_may_return_after_a_confirmed_ack(history):
    send(history, Outcome.CONFIRMED, FIRST)
    consume(history, FIRST)
    consume(history, FIRST, visit=1, again=True)
    assert kinds(history) == {"returned"}


def test_a_repeat_must_say_that_it_is_one(history):
    send(history, Outcome.CONFIRMED, FIRST)
    consume(history, FIRST, Outcome.UNKNOWN)
    consume(history, FIRST, visit=1)
    assert kinds(history) == {"unmarked"}


@pytest.mark.parametrize(
    ("holder", "second_visit", "expected"),
    [("queue", 1, {"disorder"}), ("shared", 0, {"disorder"}), ("shared", 1, set())],
)
def test_only_competing_consumers_may_overtake_each_other(history, holder, second_visit, expected):
    send(history, Outcome.CONFIRMED, FIRST, SECOND, to=holder)
    consume(history, SECOND, holder=holder)
    consume(history, FIRST, holder=holder, visit=second_visit)
    assert kinds(history) == expected


def test_a_transaction_may_not_send_in_part(history):
    send(history, Outcome.UNKNOWN, FIRST, SECOND)
    consume(history, FIRST)
    assert kinds(history) == {"torn"}


def test_a_transaction_may_not_acknowledge_without_sending(history):
    send(history, Outcome.CONFIRMED, FIRST)
    consume(history, FIRST, Outcome.UNKNOWN).sends.append((SECOND, ["queue"]))
    assert kinds(history) == {"torn"}


def test_nothing_may_come_of_a_rollback_or_from_nowhere(history):
    send(history, Outcome.UNDONE, FIRST)
    consume(history, FIRST)
    consume(history, SECOND)
    assert kinds(history) == {"uncommitted", "invented"}
