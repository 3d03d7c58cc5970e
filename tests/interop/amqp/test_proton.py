"""Qpid Proton for Python, with the parts of AMQP that JMS does not reach."""

import pytest
from proton import Delivery, Endpoint, Link, Message, Terminus, symbol
from proton.handlers import TransactionHandler
from proton.reactor import AtMostOnce, Copy, DurableSubscription, Selector
from proton.utils import LinkDetached

from tests.interop.amqp.proton_client import Adjust


def bodies(deliveries):
    return [each.message.body for each in deliveries]


@pytest.mark.parametrize(
    "login",
    [
        {"sasl_enabled": False},
        {"allowed_mechs": "ANONYMOUS"},
        {"allowed_mechs": "PLAIN", "user": "a", "password": "b", "allow_insecure_mechs": True},
    ],
    ids=["none", "anonymous", "plain"],
)
def test_broker_without_logins_takes_any_kind_of_sasl_or_none(proton_py, name, login):
    client = proton_py(**login)
    client.send(name, "in")
    assert client.receiver(name).take(1) == ["in"]


@pytest.mark.usefixtures("mantou_only")
def test_drain_gives_what_the_credit_covers_and_uses_up_the_rest(proton_py, name):
    client = proton_py()
    for number in range(5):
        client.send(name, number)
    receiver = client.receiver(name)
    assert bodies(receiver.drain(3)) == [0, 1, 2]
    assert bodies(receiver.drain(10)) == [3, 4]
    assert receiver.link.credit == 0


def test_copy_browses_and_a_selector_chooses(proton_py, name):
    client = proton_py()
    for number in range(3):
        client.send(name, number, properties={"n": number})
    assert client.receiver(name, 10, name="browser", options=Copy()).take(3) == [0, 1, 2]
    assert client.receiver(name, name="picky", options=Selector("n = 1")).take(1) == [1]
    assert client.receiver(name).take(2) == [0, 2]


@pytest.mark.usefixtures("mantou_only")
def test_bare_name_is_a_queue_unless_a_capability_makes_it_a_topic(proton_py, name):
    def as_topic(link):
        link.source.capabilities.put_object(symbol("topic"))

    client = proton_py()
    subscriber = client.receiver(name, name="subscriber", options=Adjust(as_topic))
    client.send(name, "queued")
    client.send(None, "published", address=f"topic://{name}")
    client.send(None, "relayed", address=name)
    assert bodies(subscriber.drain()) == ["published"]
    assert bodies(client.receiver(f"queue://{name}").drain()) == ["queued", "relayed"]


def test_presettled_messages_need_no_answer_in_either_direction(proton_py, name):
    client = proton_py()
    client.connection.create_sender(name, name="once", options=AtMostOnce()).send(Message("once"))
    received = client.receiver(name, options=AtMostOnce()).receive()
    assert (received.message.body, received.delivery.settled) == ("once", True)
    client.send(name, "next")
    client.close()
    assert proton_py().receiver(name).take(1) == ["next"]


@pytest.mark.usefixtures("mantou_only")
def test_receiver_that_settles_second_is_answered(proton_py, name):
    def settle_second(link):
        link.rcv_settle_mode = Link.RCV_SECOND

    client = proton_py()
    client.send(name, "twice")
    delivery = client.receiver(name, options=Adjust(settle_second)).receive().delivery
    delivery.update(Delivery.ACCEPTED)
    client.connection.wait(lambda: delivery.settled)
    client.close()
    assert proton_py().receiver(name).drain() == []


@pytest.mark.usefixtures("mantou_only")
def test_aborted_transfer_leaves_nothing_and_small_frames_carry_a_large_message(proton_py, name):
    client = proton_py(max_frame_size=512)
    large = bytes(range(256)) * 1000
    link = client.sender(name)
    client.connection.wait(lambda: link.credit)
    delivery = link.delivery("aborted")
    link.stream(Message(large).encode()[:-1])
    client.send(f"{name}.other", "so that the part is on its way")
    client.connection.wait(lambda: not delivery.pending)
    delivery.abort()
    client.send(name, large)
    assert bodies(client.receiver(name).drain()) == [large]


def test_detach_keeps_a_durable_subscription_and_close_ends_it(proton_py, name):
    def subscribe():
        return client.receiver(topic, name="sub", options=DurableSubscription())

    topic, publisher = f"topic://{name}", proton_py()
    client = proton_py(name)
    subscribe().link.detach()
    client.close()
    publisher.send(topic, "kept")
    publisher.send(topic, "discarded")

    client = proton_py(name)
    receiver = subscribe()
    assert receiver.link.remote_source.durability != Terminus.NONDURABLE
    assert receiver.take(1) == ["kept"]
    receiver.link.close()
    client.connection.wait(lambda: receiver.link.state & Endpoint.REMOTE_CLOSED)
    client.close()

    client = proton_py(name)
    receiver = subscribe()
    publisher.send(topic, "fresh")
    assert receiver.take(1) == ["fresh"]


@pytest.mark.usefixtures("mantou_only")
def test_transaction_moves_a_message_only_when_it_commits(proton_py, name):
    class Outcomes(TransactionHandler):
        def on_transaction_declared(self, event):
            heard.append(event.type)
            container.yield_()

        on_transaction_committed = on_transaction_aborted = on_transaction_declared

    def move(text, ending):
        transaction = container.declare_transaction(client.connection.conn, Outcomes())
        client.connection.wait(lambda: heard)
        heard.clear()
        received = receiver.receive()
        transaction.accept(received.delivery)
        transaction.send(client.sender(f"{name}.out"), Message(text, durable=True))
        getattr(transaction, ending)()
        client.connection.wait(lambda: heard)
        heard.clear()
        return received.message.body

    client, heard = proton_py(), []
    container = client.connection.container
    client.send(name, "input")
    receiver = client.receiver(name)
    assert [move("undone", "abort"), move("done", "commit")] == ["input", "input"]
    client.close()

    client = proton_py()
    assert client.receiver(name).drain() == []
    assert bodies(client.receiver(f"{name}.out").drain()) == ["done"]


def test_refused_link_names_its_condition_and_leaves_the_others_open(proton_py, name):
    client = proton_py()
    receiver = client.receiver(name)
    with pytest.raises(LinkDetached, match="amqp:invalid-field"):
        client.connection.create_receiver(name, name="bad", options=Selector("a = = 1"))
    client.send(name, "still open")
    assert receiver.take(1) == ["still open"]
