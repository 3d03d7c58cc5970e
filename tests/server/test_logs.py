import json
import signal
import socket
import time

import pytest

from mantou.config import units
from mantou.core.model.address import queue
from tests.faults.connections import Stomp

HOSTILE = b"CONNECT\naccept-version:\x1b[2J\rforged\n\n\0"


def log_after_a_hostile_frame(serve, *flags):
    broker = serve("--http-port", "off", *flags)
    with socket.create_connection(("127.0.0.1", broker.stomp_port), timeout=30) as connection:
        connection.sendall(HOSTILE)
        assert connection.recv(1_000).startswith(b"ERROR")
    broker.stop()
    return broker.process.stderr


@pytest.mark.parametrize("flags", [(), ("--log-format", "json")])
def test_a_clients_text_stays_on_its_line_and_off_the_terminal(serve, flags):
    [line] = [line for line in log_after_a_hostile_frame(serve, *flags) if "forged" in line]
    assert "Closed the connection" in line
    assert line.strip().isprintable()


def test_each_line_of_a_structured_log_is_an_object(serve):
    events = list(map(json.loads, log_after_a_hostile_frame(serve, "--log-format", "json")))
    assert [event["level"] for event in events] == ["warning", "info"]
    assert all(event.keys() == {"time", "level", "logger", "message"} for event in events)


@pytest.mark.parametrize("zone", ["UTC0", "JST-9"])
def test_a_time_from_the_log_can_be_typed_back_in_any_zone(serve, zone):
    before_s = int(time.time())
    broker = serve("--http-port", "off", env={"TZ": zone})
    broker.stop()
    shown = " ".join(broker.process.stderr[-1].split()[:2])
    assert before_s <= units.moment_ms(shown) / 1000 <= time.time()


def test_sighup_is_answered_in_the_log_and_the_broker_goes_on(serve):
    broker = serve("--http-port", "off")
    with Stomp(broker).log_in() as client:
        broker.process.signal(signal.SIGHUP)
        broker.process.expect_log("SIGHUP reloads nothing.*restart")
        client.send(queue("orders"), b"bun")
    assert broker.stop() == 0
