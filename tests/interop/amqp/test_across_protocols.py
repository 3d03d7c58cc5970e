"""Durable subscriptions and requests between AMQP and the other protocols."""

import itertools

import pytest

OVER_AMQP = ["qpid", "proton"]
PAIRS = [
    pair
    for pair in itertools.permutations([*OVER_AMQP, "openwire", "stomp"], 2)
    if set(pair) & set(OVER_AMQP)
]
BEYOND_ACTIVEMQ = {
    ("proton", "openwire"): "a numeric ID comes back as text",
    ("proton", "stomp"): "a numeric ID comes back as text",
    ("stomp", "qpid"): "the reply never arrives",
}


@pytest.mark.parametrize(("maker", "heir"), PAIRS)
def test_durable_subscription_is_resumed_by_another_client_and_handed_back(
    programs, stomp_py, name, maker, heir
):
    def take(program, count):
        return [seen.correlation_id for seen in programs[program].take(name, count)]

    take(maker, 0)
    publisher = stomp_py()
    for order in "abcde":
        publisher.send(f"/topic/{name}", "", {"correlation-id": order})

    assert [take(maker, 1), take(heir, 2), take(maker, 2)] == [["a"], ["b", "c"], ["d", "e"]]


@pytest.mark.parametrize(("asker", "answerer"), PAIRS)
def test_request_is_answered_at_a_temporary_queue(programs, reference, asker, answerer):
    if reference and (reason := BEYOND_ACTIVEMQ.get((asker, answerer))):
        pytest.skip(f"not promised by ActiveMQ: {reason}")
    programs[asker].ask(programs[answerer].answer)


# Qpid JMS drops this prefix, and needs the annotation x-opt-jms-reply-to.
@pytest.mark.parametrize("answerer", ["openwire", "stomp"])
def test_reply_to_that_names_a_topic_by_its_prefix_alone_is_answered_there(
    programs, proton_py, name, answerer
):
    client = proton_py()
    replies = client.receiver(f"topic://{name}")
    client.send(name, "ping", id="ID:1", reply_to=f"topic://{name}")
    programs[answerer].answer()
    assert replies.take(1) == ["pong"]
