"""Exchanges with QoS 2 are stopped at each of their steps, and finished with another broker."""

import itertools
from contextlib import ExitStack, suppress

import pytest

from tests.faults import sabotage
from tests.faults.connections import Gone
from tests.faults.devices import Mqtt
from tests.faults.nursery import ROOT
from tests.store.brokers import is_ready, mantou
from tests.store.rows import with_lease
from tests.support import databases
from tests.support.process import accepts, wait_until

EACH_ONCE = [b"1", b"2", b"3", b"4", b"again as 1", b"again as 2", b"again as 3"]


def play(broker, replace, name):
    """Return what the subscriber is given. `replace` kills a broker, and returns the next."""
    with ExitStack() as stack:

        def connect(role, *, is_known):
            connection = stack.enter_context(Mqtt(broker))
            assert connection.log_in(f"{role} {name}") == is_known
            return connection

        meter, display = connect("meter", is_known=False), connect("display", is_known=False)
        display.subscribe({name: 2})
        # The meter will have missed the PUBREC of 1, sent no PUBREL for 2, and missed 3's PUBCOMP.
        for number in (1, 2, 3):
            meter.publish(name, str(number), 2, number, retain=True)
            assert meter.expect("PUBREC").codes == [0]
        meter.answer("PUBREL", 3)
        meter.expect("PUBCOMP")
        # The display finishes 1, and sends no PUBCOMP for 2 and no PUBREC for 3.
        first, second, third = given = [display.expect("PUBLISH") for _ in range(3)]
        for packet in (first, second):
            display.answer("PUBREC", packet.id)
            assert display.expect("PUBREL").id == packet.id
        display.answer("PUBCOMP", first.id)

        broker = replace(broker)

        meter, display = connect("meter", is_known=True), connect("display", is_known=True)
        other = stack.enter_context(Mqtt(broker))
        other.log_in("")
        assert other.retained(name) == [b"3"]
        meter.publish(name, "1", 2, 1, dup=True)
        meter.publish(name, "4", 2, 4, dup=True)
        assert [meter.expect("PUBREC").id for _ in range(2)] == [1, 4]
        for number in (1, 2, 3, 4):
            meter.answer("PUBREL", number)
            assert meter.expect("PUBCOMP").id == number
        for number in (1, 2, 3):
            meter.publish(name, f"again as {number}", 2, number)
        meter.publish(name, "end", 1, 5)
        return [each.payload for each in given] + finish(display, {second.id, third.id})


def finish(display, unreleased):
    """It ends only once every packet ID has been released."""
    given, has_ended = [], False
    while unreleased or not has_ended:
        packet = display.receive()
        if packet.kind == "PUBREL":
            unreleased.discard(packet.id)
            display.answer("PUBCOMP", packet.id)
        elif packet.payload == b"end":
            has_ended = True
        else:
            given += [packet.payload] * (packet.id not in unreleased)
            unreleased.add(packet.id)
            display.answer("PUBREC", packet.id)
    return given


def restart(broker):
    broker.kill()
    return broker.start()


@pytest.mark.parametrize("store", ["folder", *databases.SERVERS])
def test_the_standby_finishes_each_exchange_exactly_once(serve, tmp_path, store):
    if store == "folder":
        assert mantou("config", "init", tmp_path / "activemq.xml").returncode == 0
        flags = "--config", tmp_path / "activemq.xml"
    else:
        flags = "--store", with_lease(databases.shared(store).create_database(), 1_500)
    pair = [serve(*flags, wait=wait, mqtt=True) for wait in ("ready", None)]
    wait_until(lambda: accepts(pair[1].http_port), "the standby")
    names = map(str, itertools.count())

    def active():
        return wait_until(lambda: next(filter(is_ready, pair), None), "an active broker")

    def replace(broker):
        broker.kill()
        return active()

    def attempt():
        """On a busy machine a broker can lose its lease unprovoked."""
        for each in pair:
            if not each.process.running:
                each.start(wait=None)
        with suppress(Gone):
            return play(active(), replace, next(names))

    assert wait_until(attempt, "a run with no other takeover", timeout=200) == EACH_ONCE


def test_a_broker_that_stores_no_incoming_packet_id_is_caught(serve):
    broker = serve(mqtt=True, command=sabotage.command("forget_packet_ids"), cwd=ROOT)
    assert play(broker, restart, "news") == [*EACH_ONCE[:3], b"1", *EACH_ONCE[3:]]
