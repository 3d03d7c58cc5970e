"""Topics, durable subscriptions, queues, acknowledgements and transactions, through a socket."""

import pytest

from tests.protocols.stomp.wire import INDIVIDUAL, PERSISTENT, encode, numbered

VERSIONS = pytest.mark.parametrize("version", ["1.0", "1.1", "1.2"])


def test_a_plain_topic_reaches_only_those_who_are_there(stomp):
    topic, sender = stomp.topic(), stomp.connect()
    sender.send(topic, "1", PERSISTENT)
    first = stomp.consumer(topic)
    sender.send(topic, "2", PERSISTENT)
    second = stomp.consumer(topic)
    sender.send(topic, "3", PERSISTENT)
    first.expect("2", "3")
    first.disconnect()
    sender.send(topic, "4", PERSISTENT)
    first = stomp.consumer(topic)
    sender.send(topic, "5", PERSISTENT)
    first.expect("5")
    second.expect("3", "4", "5")


def test_subscriptions_of_one_connection_are_independent(stomp):
    client = stomp.connect()
    for id, destination in {
        "a": stomp.topic("n"),
        "b": stomp.topic("n"),
        "q": stomp.queue("n"),
    }.items():
        client.subscribe(destination, id=id)
    client.send(stomp.topic("n"), "both")
    assert sorted(m.get("subscription") for m in client.expect("both", "both")) == ["a", "b"]
    client.request("UNSUBSCRIBE", {"id": "a"})
    client.send_all(stomp.topic("n"), "12")
    assert [m.get("subscription") for m in client.expect(*"12")] == ["b", "b"]


def test_a_durable_subscriber_catches_up_in_order_and_once(stomp):
    topic, sender = stomp.topic(), stomp.connect()
    sender.send(topic, "before anyone", PERSISTENT)
    for who in "ab":
        stomp.durable(topic, who=who).disconnect()
    sender.send_all(topic, numbered(20), PERSISTENT)
    first = stomp.durable(topic, who="a")
    sender.send(topic, "live", PERSISTENT)
    first.expect(*numbered(20), "live")
    first.disconnect()
    stomp.durable(topic, who="b").expect(*numbered(20), "live")
    stomp.durable(topic, who="a").expect_no_more(topic)


def test_a_durable_subscription_keeps_what_was_not_acknowledged(stomp):
    client = stomp.durable(stomp.topic(), ack=INDIVIDUAL)
    client.send_all(stomp.topic(), "abc", PERSISTENT)
    client.ack(client.expect(*"abc")[1])
    client.disconnect()
    client = stomp.durable(stomp.topic(), ack=INDIVIDUAL)
    client.expect(*"ac")
    client.expect_no_more(stomp.topic())


def test_unsubscribing_detaches_and_with_the_name_it_deletes(stomp):
    topic, name = stomp.topic(), {"activemq.subscriptionName": "sub"}
    client = stomp.durable(topic)
    client.request("UNSUBSCRIBE", {"id": "d"})
    client.send(topic, "kept", PERSISTENT)
    client.subscribe(topic, name, id="d")
    client.expect("kept")
    client.refused("UNSUBSCRIBE", {"id": "d"} | name)  # It is still attached.
    client.request("UNSUBSCRIBE", {"id": "d"})
    client.send(topic, "discarded", PERSISTENT)
    client.request("UNSUBSCRIBE", {"id": "d"} | name)
    client.refused("UNSUBSCRIBE", {"id": "d"} | name)  # It is gone.
    client.subscribe(topic, name, id="d")
    client.expect_no_more(topic)


def test_a_durable_subscription_needs_a_client_id(stomp):
    headers = {"destination": stomp.topic(), "id": "d", "activemq.subscriptionName": "sub"}
    assert "client-id" in stomp.connect().refused("SUBSCRIBE", headers)


def test_a_client_id_in_use_is_refused_and_is_free_once_its_socket_closes(stomp):
    first, second = stomp.durable(stomp.topic()), stomp.open()
    second.post("CONNECT", {"accept-version": "1.2", "client-id": stomp.name("client")})
    assert "already connected" in second.reply("ERROR").get("message")
    second.expect_close()
    first.expect_no_more(stomp.topic())
    for _ in range(20):
        first.close()
        first = stomp.durable(stomp.topic())


@pytest.mark.parametrize("mode", [PERSISTENT, {}], ids=["persistent", "non-persistent"])
def test_a_queue_keeps_messages_until_they_are_consumed(stomp, mode):
    sender = stomp.connect()
    sender.send_all(stomp.queue(), numbered(20), mode)
    sender.disconnect()
    client = stomp.consumer(stomp.queue())
    client.expect(*numbered(20))
    client.disconnect()
    stomp.consumer(stomp.queue()).expect_no_more(stomp.queue())


def test_consumers_of_a_queue_take_turns(stomp):
    first, second = (stomp.consumer(stomp.queue()) for _ in range(2))
    stomp.connect().send_all(stomp.queue(), numbered(20))
    first.expect(*numbered(20)[::2])
    second.expect(*numbered(20)[1::2])


@VERSIONS
@pytest.mark.parametrize(("ack", "left"), [("client", "c"), (INDIVIDUAL, "ac")])
def test_a_client_ack_is_cumulative_and_an_individual_one_is_not(stomp, version, ack, left):
    client = stomp.consumer(stomp.queue(), ack=ack, accept=version)
    client.send_all(stomp.queue(), "abc")
    client.ack(client.expect(*"abc")[1])
    client.disconnect()
    stomp.consumer(stomp.queue()).expect(*left)


@VERSIONS
def test_nobody_can_acknowledge_anothers_message_or_one_twice(stomp, version):
    owner = stomp.consumer(stomp.queue(), ack=INDIVIDUAL, accept=version)
    owner.send(stomp.queue(), "mine")
    [message] = owner.expect("mine")
    other = stomp.consumer(stomp.queue(), ack=INDIVIDUAL, accept=version)
    other.refused("ACK", other.ack_headers(message))
    owner.ack(message)
    owner.refused("ACK", owner.ack_headers(message))


def test_a_dead_consumers_messages_return_in_order_marked_as_redelivered(stomp):
    client = stomp.consumer(stomp.queue(), ack="client")
    client.send_all(stomp.queue(), "ab", PERSISTENT)
    first = client.expect(*"ab")
    heir = stomp.consumer(stomp.queue(), ack="client")
    client.close()
    for before, after in zip(first, heir.expect(*"ab"), strict=True):
        assert after.get("message-id") == before.get("message-id")
        assert (before.get("redelivered"), after.get("redelivered")) == (None, "true")


def test_prefetch_limits_what_is_unacknowledged(stomp):
    stomp.connect().send_all(stomp.queue(), "abcde")
    client = stomp.consumer(stomp.queue(), {"activemq.prefetchSize": 2}, INDIVIDUAL)
    client.ack(client.expect(*"ab")[0])
    client.expect("c")
    stomp.consumer(stomp.queue()).expect(*"de")


def test_only_a_committed_transaction_is_delivered(stomp):
    client, sender = stomp.consumer(stomp.queue()), stomp.connect()
    for name in ("yes", "no", "abandoned"):
        sender.request("BEGIN", {"transaction": name})
        sender.send_all(stomp.queue(), numbered(2, name), {"transaction": name} | PERSISTENT)
    sender.refused("BEGIN", {"transaction": "yes"})
    client.refused("COMMIT", {"transaction": "yes"})
    client.expect_no_more(stomp.queue())
    sender.request("ABORT", {"transaction": "no"})
    sender.request("COMMIT", {"transaction": "yes"})
    sender.refused("COMMIT", {"transaction": "no"})
    sender.disconnect()
    assert [m.get("transaction") for m in client.expect("yes0", "yes1")] == [None, None]
    client.expect_no_more(stomp.queue())


def test_a_transaction_with_a_refused_send_cannot_commit_its_other_half(stomp):
    client, transaction = stomp.consumer(stomp.queue()), {"transaction": "t"}
    client.request("BEGIN", transaction)
    client.send(stomp.queue(), "half", transaction)
    client.refused("SEND", {"destination": stomp.queue(), "expires": "soon"} | transaction)
    assert "expires" in client.refused("COMMIT", transaction)
    client.expect_no_more(stomp.queue())


@VERSIONS
def test_an_aborted_ack_leaves_the_message_with_its_consumer(stomp, version):
    client = stomp.consumer(stomp.queue(), ack=INDIVIDUAL, accept=version)
    client.send_all(stomp.queue(), "abc", PERSISTENT)
    messages = client.expect(*"abc")
    for message, end in zip(messages, ("COMMIT", "ABORT", "ABORT"), strict=True):
        client.request("BEGIN", {"transaction": end})
        client.ack(message, {"transaction": end})
        client.request(end, {"transaction": end})
    client.ack(messages[2])
    client.ack(client.expect_no_more(stomp.queue()))
    client.disconnect()
    heir = stomp.consumer(stomp.queue())
    heir.expect("b")
    heir.expect_no_more(stomp.queue())


def test_a_nack_makes_a_dead_letter_of_a_persistent_message(stomp):
    client, tag = stomp.consumer(stomp.queue(), ack=INDIVIDUAL), {"tag": stomp.name()}
    client.send(stomp.queue(), "light", tag)
    client.send(stomp.queue(), "kept", tag | PERSISTENT)
    for message in client.expect("light", "kept"):
        client.nack(message)
    client.expect_no_more(stomp.queue())
    [letter] = stomp.dead_letters().expect("kept")
    assert letter.get("original-destination") == stomp.queue()
    assert "NACK" in letter.get("dlqDeliveryFailureCause")


def test_a_nack_in_a_transaction_waits_for_the_commit(stomp):
    client, letters = stomp.consumer(stomp.queue(), ack=INDIVIDUAL), stomp.dead_letters()
    client.send_all(stomp.queue(), ["ABORT", "COMMIT"], {"tag": stomp.name()} | PERSISTENT)
    for message in client.expect("ABORT", "COMMIT"):
        client.request("BEGIN", {"transaction": "t"})
        client.nack(message, {"transaction": "t"})
        client.request(message.text, {"transaction": "t"})
    letters.expect("COMMIT")
    client.disconnect()
    stomp.consumer(stomp.queue()).expect("ABORT")


@pytest.mark.parametrize("version", ["1.0", "1.1", "1.2"])
@pytest.mark.parametrize(("mode", "left"), [("client", "c"), (INDIVIDUAL, "ac")])
def test_an_ack_that_crosses_an_unsubscribe_takes_effect_once(stomp, version, mode, left):
    client = stomp.connect(accept=version)
    id = client.subscribe(stomp.queue(), ack=mode)
    client.send_all(stomp.queue(), "abc", PERSISTENT)
    second = client.expect(*"abc")[1]
    client.request("UNSUBSCRIBE", {"id": id})

    client.ack(second)

    client.refused("ACK", client.ack_headers(second))
    heir = stomp.consumer(stomp.queue())
    heir.expect(*left)
    heir.expect_no_more(stomp.queue())


def test_so_does_a_durable_subscribers(stomp):
    client = stomp.durable(stomp.topic(), ack=INDIVIDUAL)
    client.send_all(stomp.topic(), "ab", PERSISTENT)
    first = client.expect(*"ab")[0]
    client.request("UNSUBSCRIBE", {"id": "d"})
    client.ack(first)
    client.disconnect()
    stomp.durable(stomp.topic()).expect("b")


def leave_unanswered(stomp, bodies, mode=INDIVIDUAL):
    client = stomp.connect()
    id = client.subscribe(stomp.queue(), ack=mode)
    client.send_all(stomp.queue(), bodies, PERSISTENT | {"tag": stomp.name()})
    messages = client.expect(*bodies)
    client.request("UNSUBSCRIBE", {"id": id})
    return client, messages


@pytest.mark.parametrize("command", ["ACK", "NACK"])
@pytest.mark.parametrize("transaction", [{}, {"transaction": "t"}])
def test_an_answer_for_what_another_consumer_has_got_is_refused(stomp, command, transaction):
    client, [message] = leave_unanswered(stomp, "a")
    heir = stomp.consumer(stomp.queue(), ack=INDIVIDUAL)
    client.request("BEGIN", {"transaction": "t"})
    [again] = heir.expect("a")

    refusal = client.refused(command, client.ack_headers(message) | transaction)

    assert "gone to another consumer" in refusal
    client.request("COMMIT", {"transaction": "t"}, answer="ERROR" if transaction else "RECEIPT")
    heir.ack(again)


def test_a_late_ack_that_covers_several_says_how_many_it_missed(stomp):
    client, messages = leave_unanswered(stomp, "abc", "client")
    heir = stomp.consumer(stomp.queue(), {"activemq.prefetchSize": 1}, ack=INDIVIDUAL)
    [first] = heir.expect("a")
    assert "1 of the 2 messages" in client.refused("ACK", client.ack_headers(messages[1]))
    heir.ack(first)
    heir.expect("c")


@pytest.mark.parametrize(("ending", "left"), [("COMMIT", "c"), ("ABORT", "abc"), (None, "abc")])
def test_late_answers_can_join_a_transaction(stomp, ending, left):
    client, messages = leave_unanswered(stomp, "abc")
    client.request("BEGIN", {"transaction": "t"})
    client.ack(messages[0], {"transaction": "t"})
    client.nack(messages[1], {"transaction": "t"})
    if ending:
        client.request(ending, {"transaction": "t"})
    client.disconnect()

    stomp.consumer(stomp.queue()).expect(*left)
    if ending == "COMMIT":
        stomp.dead_letters().expect("b")


@pytest.mark.parametrize("order", ["UNSUBSCRIBE COMMIT", "COMMIT UNSUBSCRIBE", "COMMIT DISCONNECT"])
def test_a_committed_nack_holds_though_its_subscription_ends(stomp, order):
    client = stomp.connect()
    client.subscribe(stomp.queue(), ack=INDIVIDUAL, id="s")
    client.send(stomp.queue(), "bad", PERSISTENT | {"tag": stomp.name()})
    client.request("BEGIN", {"transaction": "t"})
    client.nack(client.message(), {"transaction": "t"})
    heir = stomp.consumer(stomp.queue())

    headers = {"id": "s", "transaction": "t"}
    client.socket.sendall(b"".join(encode(command, headers) for command in order.split()))

    stomp.dead_letters().expect("bad")
    heir.expect_no_more(stomp.queue())


def test_only_so_many_ended_subscriptions_are_remembered(stomp):
    client, messages = stomp.connect(), []
    for number in range(101):
        id = client.subscribe(stomp.queue(number), ack=INDIVIDUAL)
        client.send(stomp.queue(number), "m")
        messages.append(client.message())
        client.request("UNSUBSCRIBE", {"id": id})
    client.refused("ACK", client.ack_headers(messages[0]))
    client.ack(messages[1])
