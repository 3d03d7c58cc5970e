"""What a program on stomp.py, the usual Python client of ActiveMQ, relies on."""

import pytest

from tests.support.process import wait_until

DURABLE = {"activemq.subscriptionName": "sub"}
every_store = pytest.mark.parametrize("store", ["embedded", "postgresql", "mysql"])


@pytest.mark.parametrize("version", ["1.0", "1.1", "1.2"])
def test_durable_subscriber_catches_up_in_every_version(stomp_py, name, version):
    subscriber = stomp_py(version=version, client_id=name)
    subscriber.subscribe(f"/topic/{name}", DURABLE)
    subscriber.disconnect()
    publisher = stomp_py(version=version)
    for text in ("one", "馒头", "three"):
        publisher.send(f"/topic/{name}", text)

    subscriber = stomp_py(version=version, client_id=name)
    subscriber.subscribe(f"/topic/{name}", DURABLE)
    assert subscriber.take(3) == ["one", "馒头", "three"]


@every_store
def test_confirmed_sends_and_acks_survive_a_crash(broker, stomp_py, name):
    client = stomp_py(client_id=name)
    client.subscribe(f"/topic/{name}", DURABLE)
    for number in range(20):
        client.send(f"/topic/{name}", str(number))
    assert client.take(5) == ["0", "1", "2", "3", "4"]

    broker.crash_and_restart()

    client = stomp_py(client_id=name)
    client.subscribe(f"/topic/{name}", DURABLE)
    client.send(f"/topic/{name}", "20")
    assert client.take(16) == [str(number) for number in range(5, 21)]


def test_client_id_in_use_is_refused(stomp_py, name):
    owner = stomp_py(client_id=name)
    assert stomp_py(client_id=name).greeting.cmd == "ERROR"
    owner.subscribe(f"/queue/{name}")
    owner.send(f"/queue/{name}", "still here")
    assert owner.take(1) == ["still here"]


def test_only_a_committed_transaction_is_delivered(stomp_py, name):
    client = stomp_py()
    client.subscribe(f"/queue/{name}")
    for ending in ("ABORT", "COMMIT"):
        client.confirmed("BEGIN", {"transaction": ending})
        client.send(f"/queue/{name}", ending, {"transaction": ending})
        client.confirmed(ending, {"transaction": ending})
    assert client.take(1) == ["COMMIT"]


def test_rejected_message_becomes_a_dead_letter(stomp_py, name):
    client = stomp_py()
    client.subscribe(f"/queue/{name}")
    client.send(f"/queue/{name}", "poison", {"run": name})
    client.settle(client.receive(), "NACK")
    client.subscribe("/queue/ActiveMQ.DLQ", {"selector": f"run = '{name}'"})
    dead = client.receive()
    assert dead.body == b"poison"
    assert dead.headers["original-destination"] == f"/queue/{name}"


def test_heartbeats_keep_an_idle_connection_open(stomp_py, name):
    client = stomp_py(heartbeats=(0, 500), heart_beat_receive_scale=6)
    wait_until(lambda: client.heartbeats >= 3, "three heart-beats")
    client.subscribe(f"/queue/{name}")
    client.send(f"/queue/{name}", "awake")
    assert client.take(1) == ["awake"]
