"""Well-formed commands in the wrong order, or with the IDs of another connection."""

import random
from contextlib import suppress
from dataclasses import replace

import pytest

from mantou.core.model.address import Address, Kind, queue, topic
from mantou.wire.openwire import commands, ids
from mantou.wire.openwire.commands import AckType, DestinationOperation, TransactionType
from tests.faults.connections import LATER, Gone, OpenWire, Refused, Stomp, xid
from tests.faults.gauges import metrics
from tests.support.process import wait_until


class Victim:
    """Has one of everything in progress, and can tell whether all of it is still its own."""

    def __init__(self, connection, name):
        self.connection = connection
        self.queue, self.topic, self.outbox = queue(name), topic(name), queue(f"{name}.out")
        self.temporary = connection.create_temporary()
        self.addresses = self.queue, self.topic, self.temporary
        self.consumers = [
            connection.subscribe(self.queue),
            connection.subscribe(self.topic, name="live"),
            connection.subscribe(self.temporary),
        ]
        connection.stop(connection.subscribe(self.topic, name="away"))
        self.deliveries = []
        for address in self.addresses:
            connection.send(address, b"in flight")
            self.deliveries.append(connection.receive())
        self.transaction = connection.begin()
        connection.send(self.outbox, b"uncommitted", transaction=self.transaction)

    def assert_untouched(self):
        connection = self.connection
        connection.subscribe(self.outbox)
        connection.send(self.outbox, b"first")
        connection.commit(self.transaction)
        assert [connection.receive().body for _ in range(2)] == [b"first", b"uncommitted"]
        for address, consumer in zip(self.addresses, self.consumers, strict=True):
            connection.send(address, b"still attached")
            assert connection.receive().consumer == consumer
            connection.stop(consumer)
        for address, name in [*zip(self.addresses, [None, "live", None], strict=True)]:
            connection.subscribe(address, name=name)
            assert [connection.receive().body for _ in range(2)] == [
                b"in flight",
                b"still attached",
            ]
        connection.subscribe(self.topic, name="away")
        assert connection.receive().body == b"in flight"


def attempt(action, *arguments, **options):
    with suppress(Refused):
        action(*arguments, **options)


def test_no_openwire_client_can_ack_remove_or_commit_what_is_anothers(broker, connect, name):
    victim = Victim(connect(OpenWire, broker, name), name)
    theirs, stranger = victim.connection, connect(OpenWire, broker)
    own_consumer = stranger.subscribe(victim.queue, selector="false")

    for delivery in victim.deliveries:
        for consumer in delivery.consumer, own_consumer:
            for kind in AckType:
                attempt(stranger.ack, replace(delivery, consumer=consumer), kind=kind)
            transaction = stranger.begin()
            attempt(stranger.ack, replace(delivery, consumer=consumer), transaction=transaction)
            attempt(stranger.commit, transaction)
    for target in [*victim.consumers, theirs.producer_id, ids.SessionId(theirs.id.value, 1)]:
        attempt(stranger.request, commands.RemoveInfo(object_id=target))
    attempt(stranger.request, commands.RemoveInfo(object_id=theirs.id))
    for consumer in victim.consumers:
        attempt(stranger.request, commands.ConsumerControl(consumer_id=consumer, close=True))
    for refused in (
        lambda: stranger.send(victim.outbox, b"smuggled", transaction=victim.transaction),
        lambda: stranger.commit(victim.transaction),
        lambda: stranger.subscribe(victim.temporary),
        lambda: stranger.request(
            commands.ConsumerInfo(consumer_id=victim.consumers[0], destination=victim.queue)
        ),
        lambda: stranger.request(
            commands.RemoveSubscriptionInfo(0, False, theirs.id, "away", name)
        ),
        lambda: stranger.request(
            commands.DestinationInfo(
                destination=victim.temporary, operation_type=DestinationOperation.REMOVE
            )
        ),
    ):
        with pytest.raises(Refused):
            refused()
    attempt(stranger.rollback, victim.transaction)
    impostor = commands.ConsumerInfo(
        consumer_id=replace(own_consumer, value=10_000),
        destination=victim.topic,
        client_id=name,
        subscription_name="away",
        selector="false",  # a changed selector would empty the subscription
    )
    attempt(stranger.request, impostor)

    victim.assert_untouched()


def test_no_stomp_client_can_ack_remove_or_commit_what_is_anothers(broker, connect, name):
    victim = Victim(connect(Stomp, broker, name), name)
    stranger = connect(Stomp, broker, f"{name}.stranger")
    # Subscriptions are numbered in each connection, so this one has the number of the victim's.
    stranger.subscribe(victim.queue, selector="false")

    for refused in (
        *(lambda delivery=delivery: stranger.ack(delivery) for delivery in victim.deliveries),
        *(lambda delivery=delivery: stranger.reject(delivery) for delivery in victim.deliveries),
        lambda: stranger.send(victim.outbox, b"smuggled", transaction=victim.transaction),
        lambda: stranger.commit(victim.transaction),
        lambda: stranger.rollback(victim.transaction),
        lambda: stranger.stop(victim.consumers[1]),
        lambda: stranger.unsubscribe("away"),
        lambda: connect(Stomp, broker, name),
    ):
        with pytest.raises(Refused):
            refused()

    victim.assert_untouched()


def test_a_connection_id_cannot_be_taken_under_another_client_id(broker, connect, name):
    victim = Victim(connect(OpenWire, broker, name), name)
    stranger = connect(OpenWire, broker, log_in=False)
    stranger.id = victim.connection.id

    with pytest.raises(Refused, match="another client's"):
        stranger.log_in("stranger")

    victim.assert_untouched()


def test_a_temporary_queue_cannot_be_made_in_anothers_name(broker, connect):
    """Their names are predictable, so it could take the replies meant for the next one."""
    victim, stranger = connect(OpenWire, broker), connect(OpenWire, broker)
    stranger.id = victim.id

    with pytest.raises(Refused):
        stranger.create_temporary()


def test_sends_in_anothers_name_cannot_make_its_own_look_like_repeats(broker, connect, name):
    def failover_login(connection, *, again):
        info = commands.ConnectionInfo(
            connection_id=connection.id,
            client_id=connection.id.value,
            fault_tolerant=True,
            failover_reconnect=again,
        )
        connection.negotiate().request(info)
        return connection

    victim = failover_login(connect(OpenWire, broker, log_in=False), again=True)
    stranger = failover_login(connect(OpenWire, broker, log_in=False), again=False)
    stranger.producer_id = victim.producer_id
    for _ in range(10):
        attempt(stranger.send, queue(f"{name}.other"), b"forged")

    victim.send(queue(name), b"genuine")

    assert metrics(broker)[f'queue_pending_messages{{queue="{name}"}}'] == 1


def test_nothing_is_obeyed_before_a_login(broker, connect, protocol, name):
    early = connect(protocol, broker, log_in=False)
    if protocol is OpenWire:
        early.negotiate()

    with pytest.raises(Gone, match=r"before a login|must be CONNECT"):
        early.send(queue(name), b"too early")

    assert name not in "".join(metrics(broker))


class Fumbler:
    """Pipelines commands picked at random, about things that may be over or not yet begun."""

    def __init__(self, connection, name, seed):
        self.connection = connection
        self.random = random.Random(seed)
        self.addresses = [queue(name), topic(name), queue(f"{name}.>"), topic(f"{name},{name}.b")]
        self.xids = [xid(f"{name} {number}") for number in range(3)]
        self.unanswered = []

    def run(self, steps):
        fumble = self._openwire if isinstance(self.connection, OpenWire) else self._stomp
        for _ in range(steps):
            self.unanswered.append(fumble(self.random.choice))
            if self.random.random() < 0.2:
                self.collect()
        self.collect()

    def collect(self):
        while self.unanswered:
            attempt(self.connection.wait, self.unanswered.pop())

    def _openwire(self, pick):
        client = self.connection
        consumer = ids.ConsumerId(client.id.value, pick([1, 2]), pick([1, 2, 3]))
        local = [ids.LocalTransactionId(client.id, number) for number in (1, 2)]
        transaction = pick([None, None, None, *local, *self.xids])
        address = pick([*self.addresses, Address(Kind.TEMP_QUEUE, f"{client.id}:1")])
        if client.deliveries and self.random.random() < 0.3:
            options = {"transaction": transaction, "kind": pick([*AckType, 9]), "answer": LATER}
            return client.ack(pick(list(client.deliveries)[-8:]), **options)
        command = pick(
            [
                *3 * [client.message(address, transaction_id=transaction, persistent=pick([0, 1]))],
                client.message(address, transaction_id=transaction, expiration=1, group_id="g"),
                *2 * [commands.TransactionInfo(0, 0, None, transaction, TransactionType.BEGIN)],
                *3 * [commands.TransactionInfo(0, 0, None, transaction, pick(range(9)))],
                commands.ConsumerInfo(
                    consumer_id=consumer,
                    destination=address,
                    prefetch_size=pick([-1, 0, 1, 100]),
                    subscription_name=pick([None, None, "a", "b"]),
                    selector=pick([None, None, "JMSPriority = 4"]),
                    browser=pick([False, False, True]),
                    exclusive=pick([False, True]),
                    retroactive=pick([False, True]),
                ),
                commands.RemoveInfo(
                    object_id=pick([consumer, ids.SessionId(client.id.value, 2)]),
                    last_delivered_sequence_id=pick([-2, -1, 0, 2**62]),
                ),
                commands.RemoveSubscriptionInfo(subscription_name=pick([None, "a", "b"])),
                commands.ConsumerControl(consumer_id=consumer, prefetch=pick([-1, 0, 5])),
                commands.MessagePull(consumer_id=consumer, timeout=pick([-5, -1, 0, 1, 2**62])),
                commands.DestinationInfo(destination=address, operation_type=pick([0, 1])),
                commands.ProducerInfo(producer_id=client.producer_id, destination=address),
                commands.MessageAck(consumer_id=consumer),
                commands.Response(),
            ]
        )
        return client.request(command, LATER)

    def _stomp(self, pick):
        client = self.connection
        address = pick(self.addresses)
        headers = {
            "destination": pick([f"/{address.kind.scheme}/{address.name}", "/temp-queue/t"]),
            "transaction": pick([None, None, "one", "two"]),
            "id": pick(["1", "2", "3"]),
            "ack": pick(["auto", "client", "client-individual"]),
            "persistent": pick(["true", "false"]),
            "browser": pick([None, None, None, "true"]),
            "activemq.subscriptionName": pick([None, None, "a"]),
        }
        frames = ["SUBSCRIBE", "UNSUBSCRIBE", "BEGIN", "COMMIT", "ABORT", "ACK", "NACK", "CONNECT"]
        command = pick(frames + 3 * ["SEND"])
        if command in ("ACK", "NACK") and client.deliveries:
            headers["id"] = pick(list(client.deliveries)[-8:]).headers.get("ack")
        return client.request(command, headers, answer=LATER)


@pytest.mark.parametrize("seed", range(3))
def test_commands_in_any_order_are_each_answered_and_harm_nobody(broker, connect, name, seed):
    victim = Victim(connect(OpenWire, broker, name), name)
    fumblers = [
        Fumbler(connect(protocol, broker, f"{name}.{at}"), f"{name}.shared", f"{seed} {at}")
        for at, protocol in enumerate([OpenWire, OpenWire, Stomp])
    ]
    before = metrics(broker)["connections"]

    for _ in range(10):
        for fumbler in fumblers:
            fumbler.run(steps=60)
    for fumbler in fumblers:
        fumbler.connection.drop()

    wait_until(lambda: metrics(broker)["connections"] <= before - 3, "the broker to let them go")
    assert "Traceback" not in broker.log, broker.log
    victim.assert_untouched()
