"""Real brokers that stand by for each other, with real clients on them."""

from collections import defaultdict
from pathlib import Path

import pytest

from tests.protocols.stomp.wire import PERSISTENT, Client
from tests.store.brokers import get, is_ready, mantou, role
from tests.store.rows import with_lease
from tests.support.databases import SERVERS
from tests.support.java import compile_java
from tests.support.process import accepts, wait_until

LEASE_MS = 1_500
# A frozen broker closes no socket, so clients must find it out by its silence.
IMPATIENT = "wireFormat.maxInactivityDuration=1500&wireFormat.maxInactivityDurationInitalDelay=1000"
CONSUMERS = {"stock", "auto", "lazy", "worker", "witness"}


class Pair:
    """Two brokers on one store, and what can befall them."""

    def __init__(self, serve, *flags, **options):
        self.brokers = [serve(*flags, wait=wait, **options) for wait in ("ready", "standby")]

    def roles(self):
        """The active broker and the other. On a busy machine they can swap unprovoked."""
        active = wait_until(lambda: next(filter(is_ready, self.brokers), None), "an active broker")
        return active, next(each for each in self.brokers if each is not active)

    def run(self, faults, server=None):
        """Keep Java clients going through the faults, and return what they recorded."""
        nodes = ",".join(f"{each.url}?{IMPATIENT}" for each in self.brokers)
        program = compile_java(Path(__file__).with_name("Traffic.java"))
        with program.start("Traffic", f"failover:({nodes})?maxReconnectDelay=100") as traffic:

            def see_progress():
                traffic.tell("go on")
                traffic.expect("^moving")

            see_progress()
            for fault in faults:
                active, _ = self.roles()
                if fault == "freeze":
                    active.freeze()
                    see_progress()
                    active.thaw()
                elif fault == "kill":
                    active.kill()
                    active.start(wait=None)
                elif fault == "stop":
                    assert active.stop() == 0
                    active.start(wait=None)
                else:
                    {"crash database": server.kill, "stop database": server.stop}[fault]()
                    wait_until(lambda: not any(map(is_ready, self.brokers)), "/readyz to fail")
                    server.start()
                see_progress()
                wait_until(lambda: all(accepts(b.http_port) for b in self.brokers), "both brokers")
            traffic.tell("finish")
            return traffic.succeed()


def check_history(lines):
    confirmed = defaultdict(list)
    deliveries = defaultdict(list)
    for kind, *words in map(str.split, lines):
        if kind == "confirmed":
            confirmed[words[0]].append(int(words[1]))
        elif kind == "received":
            deliveries[words[0], words[1]].append((int(words[2]), words[3] == "true"))
    assert len(confirmed) == 3
    repeats = 0
    for consumer in CONSUMERS:
        for producer, numbers in confirmed.items():
            expected = 0
            for number, redelivered in deliveries[consumer, producer]:
                where = f"{consumer} got {producer}'s {number} where {expected} was due"
                assert number <= expected, f"Lost or out of order: {where}"
                if number == expected:
                    expected += 1
                else:
                    assert consumer != "witness", f"Stored twice: {where}"
                    assert redelivered, f"A repeat was not marked: {where}"
                    repeats += 1
            assert expected == len(numbers), f"{consumer} missed the last of {producer}'s"
    assert repeats, "The faults caused no repeat, so its mark was never checked."


@pytest.mark.timeout(400)
@pytest.mark.parametrize("scheme", SERVERS)
def test_java_clients_lose_nothing_while_brokers_and_the_database_fail(serve, scheme):
    faults = ["kill", "freeze", "crash database", "stop", "freeze", "stop database", "kill"]
    with SERVERS[scheme]() as server:
        url = with_lease(server.create_database(), LEASE_MS)
        check_history(Pair(serve, "--store", url).run(faults, server))
        assert "No damage" in mantou("store", "check", "--store", url).stdout


def test_java_clients_lose_nothing_while_brokers_take_turns_on_a_folder(serve, tmp_path):
    config = tmp_path / "activemq.xml"
    assert mantou("config", "init", config).returncode == 0
    check_history(Pair(serve, "--config", config).run(["kill", "stop", "kill"]))
    assert "No damage" in mantou("store", "check", "--data", tmp_path / "data").stdout


def test_a_frozen_broker_wakes_to_confirm_nothing_drop_its_clients_and_stand_by(serve, database):
    old, new = Pair(serve, "--store", with_lease(database, 2_500)).roles()
    producer = Client(old.stomp_port).connect()
    producer.send("/queue/orders", "confirmed", PERSISTENT)
    idle = Client(old.stomp_port).connect()
    old.freeze()
    producer.post("SEND", {"destination": "/queue/orders", "receipt": "r", **PERSISTENT}, "late")
    wait_until(lambda: is_ready(new), "the takeover")
    old.thaw()

    for client in producer, idle:
        assert {frame.command for frame in iter(client.read, None)} <= {"ERROR"}
    wait_until(lambda: role(old) == "standby", "the old broker to stand by")
    assert get(old, "/readyz")[0] == 503
    assert 'mantou_role{role="standby"} 1' in get(old, "/metrics")[1]
    assert 'mantou_role{role="active"} 1' in get(new, "/metrics")[1]
    assert "standby" in get(old, "/admin/")[1].lower()
    assert not accepts(old.openwire_port)
    assert not accepts(old.stomp_port)
    consumer = Client(new.stomp_port).connect()
    consumer.subscribe("/queue/orders")
    consumer.expect("confirmed")
    consumer.expect_no_more("/queue/orders", PERSISTENT)


def test_a_clean_stop_hands_over_without_waiting_for_the_lease(serve, database):
    old, new = Pair(serve, "--store", with_lease(database, 3_600_000)).roles()
    assert old.stop() == 0
    new.wait_for("ready")
