"""Connections that say nothing, or too little, or too many at once."""

import socket
import time
from contextlib import ExitStack, suppress

import pytest

from mantou.core.model.address import queue
from mantou.core.model.settings import KB, MB
from mantou.wire.openwire import commands
from tests.faults.connections import LATER, NEVER, Gone, OpenWire, Stomp
from tests.faults.gauges import cpu_ticks, descriptors, fetch
from tests.support.process import PATIENCE_S, wait_until
from tests.support.serve import MANTOU

SETTINGS = {"login_timeout_ms": 1_500, "frame_timeout_ms": 1_000}


def drip(connection, data):
    """Write a byte at a time, often enough for any heartbeat, until the broker hangs up."""
    for byte in data[: PATIENCE_S * 10]:
        connection.write(bytes([byte]))
        with suppress(TimeoutError):
            connection.read(timeout=0.1)


def long_frame(connection, stomp_command):
    if isinstance(connection, OpenWire):
        return (2_000).to_bytes(4) + bytes(2_000)
    return connection.encode(stomp_command, {"padding": "x" * 2_000})


def test_a_connection_that_never_logs_in_is_closed(broker, connect, protocol):
    assert "login_timeout" in connect(protocol, broker, log_in=False).last_words() + broker.log


def test_a_login_that_comes_a_byte_at_a_time_is_cut_off(broker, connect, protocol):
    connection = connect(protocol, broker, log_in=False)
    with pytest.raises(Gone):
        drip(connection, long_frame(connection, "CONNECT"))


def test_so_is_any_later_frame(broker, connect, protocol):
    connection = connect(protocol, broker)
    with pytest.raises(Gone, match="frame_timeout"):
        drip(connection, long_frame(connection, "SEND"))


@pytest.mark.parametrize(
    "opening",
    [
        b"",
        b"GET /healthz HT",
        b"POST /api/v1/queues/q/messages HTTP/1.1\r\nHost: localhost\r\n"
        b"Content-Type: application/json\r\nContent-Length: 100\r\n\r\n{",
    ],
    ids=["nothing", "head", "body"],
)
def test_an_http_request_that_stalls_is_cut_off(broker, opening):
    with socket.create_connection(("127.0.0.1", broker.http_port), PATIENCE_S) as connection:
        connection.sendall(opening)
        with suppress(ConnectionError):
            assert connection.recv(1) == b""


def test_a_stream_that_is_always_in_mid_frame_but_gets_on_is_kept(broker, connect, name):
    connection = connect(Stomp, broker)
    frame = connection.encode("SEND", {"destination": f"/topic/{name}"})
    connection.write(frame[:10])
    for _ in range(25):
        time.sleep(0.1)
        connection.write(frame[10:] + frame[:10])
    connection.write(frame[10:])

    connection.close()


def test_a_peer_that_has_vanished_gives_up_its_messages_and_its_client_id(
    broker, connect, protocol, name
):
    connect(Stomp, broker).send(queue(name), b"held")
    vanished = connect(protocol, broker, name, heartbeat_ms=1_000)
    vanished.subscribe(queue(name))
    vanished.receive()

    heir = connect(protocol, broker)
    heir.subscribe(queue(name))

    assert heir.receive().redelivered
    connect(protocol, broker, name)


def test_without_heartbeats_the_kernel_is_asked_to_probe_the_peer(broker, connect, protocol):
    connection = connect(protocol, broker)
    ends = [f"0100007F:{port:04X}" for _, port in _ends(connection.socket)]

    def timer():
        with open("/proc/net/tcp") as table:  # noqa: PTH123
            return next(row[5] for row in map(str.split, table) if row[1:3] == ends).split(":")

    wait_until(lambda: timer()[0] == "02", "a keep-alive timer")
    assert int(timer()[1], 16) / 100 <= 600, "The kernel's default of two hours is too long."


def _ends(connected):
    return connected.getpeername(), connected.getsockname()


def test_a_peer_that_closes_only_its_own_half_is_answered_and_let_go(
    broker, connect, protocol, name
):
    connection = connect(protocol, broker, name)
    connection.send(queue(name), b"last", answer=NEVER)
    connection.socket.shutdown(socket.SHUT_WR)
    connection.last_words()

    heir = connect(protocol, broker, name)
    heir.subscribe(queue(name))
    assert heir.receive().body == b"last"


@pytest.mark.parametrize("door", ["stomp_port", "http_port"])
def test_running_out_of_descriptors_is_survived(serve, connect, door):
    broker = serve(
        command=["prlimit", "--nofile=128", *MANTOU],
        env={"MANTOU_MEMORY_BYTES": "100kb", "MANTOU_LOGIN_TIMEOUT": "10m"},
    )
    earlier = connect(OpenWire, broker)
    before = descriptors(broker)

    with ExitStack() as crowd:
        for _ in range(200):
            with suppress(ConnectionError):
                crowd.enter_context(socket.create_connection(("127.0.0.1", getattr(broker, door))))
        if door == "stomp_port":
            broker.process.expect_log("open files")
        else:
            connect(Stomp, broker).close()
        # It must not spin on a connection that it cannot accept.
        ticks = cpu_ticks(broker)
        time.sleep(1)
        assert cpu_ticks(broker) - ticks < 30
        earlier.send(queue("orders"), b"persistent")
        for _ in range(20):
            earlier.send(queue("spills"), bytes(50_000), persistent=False)

    wait_until(lambda: descriptors(broker) < before + 5, "the crowd to be gone")
    later = connect(Stomp, broker)
    later.subscribe(queue("orders"))
    assert later.receive().body == b"persistent"
    later.subscribe(queue("spills"))
    assert [len(later.receive().body) for _ in range(20)] == 20 * [50_000]
    fetch(broker, "/readyz")
    assert "Traceback" not in broker.log


def stuck_with_a_full_socket(broker, connect, name, **options):
    """A STOMP subscriber with ack:auto, for which more is written than its socket takes."""
    connect(Stomp, broker).send(queue(name), bytes(8 * MB), persistent=False)
    stuck = connect(Stomp, broker, name, receive_buffer=4 * KB, **options)
    stuck.request("SUBSCRIBE", {"destination": f"/queue/{name}", "id": "s"})
    stuck.socket.recv(1, socket.MSG_PEEK)
    return stuck


@pytest.mark.parametrize(
    ("command", "heartbeat_ms"), [("DISCONNECT", 500), ("DISCONNECT", 0), ("UNSUBSCRIBE", 500)]
)
def test_a_client_that_freezes_in_mid_close_gives_up_its_messages_and_its_client_id(
    broker, connect, name, command, heartbeat_ms
):
    frozen = stuck_with_a_full_socket(broker, connect, name, heartbeat_ms=heartbeat_ms)
    frozen.request(command, {"id": "s"}, answer=LATER)

    heir = connect(Stomp, broker)
    heir.subscribe(queue(name))

    assert heir.receive().redelivered
    connect(Stomp, broker, name)


def test_one_that_is_only_slow_to_close_is_kept(broker, connect, name):
    slow = stuck_with_a_full_socket(broker, connect, name, heartbeat_ms=500)
    goodbye = slow.request("DISCONNECT", {}, answer=LATER)
    for _ in range(15):
        slow.beat()
        time.sleep(0.1)

    slow.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, MB)
    while goodbye not in slow.answers:
        slow.beat()
        slow.read()
    assert slow.answers[goodbye] is None


def test_a_client_that_freezes_with_its_answers_unread_gives_up_its_client_id(
    broker, connect, name
):
    deaf = connect(Stomp, broker, name, heartbeat_ms=500, receive_buffer=4 * KB)
    frame = deaf.encode("SEND", {"destination": "/topic/nobody", "receipt": "r" * 60 * KB})
    deaf.socket.settimeout(0.3)
    with suppress(TimeoutError):
        for _ in range(2_000):
            deaf.socket.sendall(frame)

    broker.process.expect_log(f"{deaf.socket.getsockname()[1]}: .*and read nothing")
    connect(Stomp, broker, name)


def test_the_response_that_a_failover_client_replays_draws_no_complaint(broker, connect, name):
    java = connect(OpenWire, broker)
    java.request(commands.Response(), NEVER)
    java.send(queue(name), b"after it")

    assert not java.complaints
