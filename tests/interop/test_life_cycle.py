"""`mantou serve` as a process: how it ends, when it refuses to start, and what it shrugs off."""

import contextlib
import os
import signal
import socket
import struct

import pytest

from mantou.wire.openwire.codec import encode
from mantou.wire.openwire.commands import ConnectionInfo
from mantou.wire.openwire.ids import ConnectionId
from tests.interop.stomp_client import StompClient
from tests.support.serve import MANTOU

pytestmark = pytest.mark.usefixtures("mantou_only")

# A WireFormatInfo for version 12 without options: the first frame of any OpenWire client.
OPENWIRE_HELLO = b"\x01ActiveMQ" + struct.pack(">i?ii", 12, True, 4, 0)
OPENWIRE_LOGIN = encode(ConnectionInfo(connection_id=ConnectionId("ID:bad-input")), 12)
STOMP_HELLO = b"CONNECT\naccept-version:1.2\nhost:localhost\n\n\0"
OVER_THE_LIMIT = 100 * 1024 * 1024 + 1


def framed(payload):
    return struct.pack(">i", len(payload)) + payload


def refusal_of(broker):
    """The one line with which a broker declined to start."""
    assert broker.process.wait() == 1
    assert "Mantou is ready." not in broker.process.stdout
    (line,) = broker.process.stderr
    return line


def read_until_closed(connection):
    received = b""
    with contextlib.suppress(ConnectionResetError):
        while chunk := connection.recv(65_536):
            received += chunk
    return received


def test_free_ports_and_the_data_folder_are_printed(serve):
    broker = serve("--openwire-port", 0, "--stomp-port", 0, "--http-port", 0)
    for port in (broker.openwire_port, broker.stomp_port, broker.http_port):
        assert f"://127.0.0.1:{port}" in broker.log
        socket.create_connection(("127.0.0.1", port)).close()
    assert str(broker.data) in broker.log


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda each: each.name)
def test_signal_ends_the_broker_cleanly_with_everything_stored(serve, number):
    broker = serve()
    with contextlib.closing(StompClient(broker.stomp_port)) as client:
        for text in ("acknowledged", "waiting"):
            client.send("/queue/orders", text)
        client.subscribe("/queue/orders")
        # Nobody waits for this ack; the receipt after it shows only that it has been read.
        client.connection.ack(client.receive().headers["ack"])
        client.confirmed("BEGIN", {"transaction": "open"})
        broker.process.signal(number)
        assert broker.process.wait() == 0
    assert "Traceback" not in broker.log

    with contextlib.closing(StompClient(broker.start().stomp_port)) as client:
        client.subscribe("/queue/orders")
        assert client.take(1) == ["waiting"]


@pytest.mark.parametrize("flag", ["--openwire-port", "--stomp-port", "--http-port"])
def test_busy_port_is_one_line_that_names_it(serve, flag):
    with socket.create_server(("127.0.0.1", 0)) as occupant:
        port = occupant.getsockname()[1]
        assert str(port) in refusal_of(serve(flag, port, wait=None))


def test_unwritable_folder_is_one_line_that_names_it(serve, tmp_path):
    folder = tmp_path / "read-only"
    folder.mkdir(mode=0o555)
    # Root may write anywhere, unless it gives that up.
    humble = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    assert str(folder) in refusal_of(serve(data=folder, command=[*humble, *MANTOU], wait=None))


def test_file_in_place_of_the_folder_is_one_line_and_is_left_alone(serve, tmp_path):
    file = tmp_path / "notes"
    file.write_text("mine")
    assert str(file) in refusal_of(serve(data=file, wait=None))
    assert file.read_text() == "mine"


def test_second_broker_on_a_folder_is_refused_and_the_first_goes_on(serve):
    first = serve()
    assert str(first.data) in refusal_of(serve(data=first.data, wait=None))
    with contextlib.closing(StompClient(first.stomp_port)) as client:
        client.send("/queue/orders", "still here")
        client.subscribe("/queue/orders")
        assert client.take(1) == ["still here"]


BAD_INPUT = {
    "unknown command": ("openwire", framed(OPENWIRE_HELLO) + framed(b"\xee\0\0\0\0\0"), "238"),
    "truncated command": ("openwire", framed(OPENWIRE_HELLO) + framed(b"\x03\0\0"), r"\w"),
    "negative size": ("openwire", struct.pack(">i", -5) + b"\x01", r"\w"),
    # Only the size is sent, so the refusal cannot have waited for the body.
    "oversized frame": (
        "openwire",
        framed(OPENWIRE_HELLO) + OPENWIRE_LOGIN + struct.pack(">i", OVER_THE_LIMIT) + b"\x1c",
        "frame_bytes",
    ),
    "oversized login": ("openwire", struct.pack(">i", 1_000_000) + b"\x01", "before a login"),
    "HTTP": ("openwire", b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n", r"\w"),
    "unknown STOMP command": ("stomp", STOMP_HELLO + b"NONSENSE\n\n\0", "NONSENSE"),
    "body longer than it claims": (
        "stomp",
        STOMP_HELLO + b"SEND\ndestination:/queue/a\ncontent-length:1\n\nbuns\0",
        "content-length",
    ),
    "oversized body": (
        "stomp",
        STOMP_HELLO + b"SEND\ndestination:/queue/a\ncontent-length:%d\n\n" % OVER_THE_LIMIT,
        "frame_bytes",
    ),
}


@pytest.mark.parametrize(("protocol", "data", "reason"), BAD_INPUT.values(), ids=BAD_INPUT)
def test_bad_frame_closes_only_its_connection_and_is_logged(
    broker, stomp_py, name, protocol, data, reason
):
    bystander = stomp_py()
    bystander.subscribe(f"/queue/{name}")
    port = getattr(broker, f"{protocol}_port")
    # Well below the time after which a connection that never logs in is dropped anyway.
    with socket.create_connection(("127.0.0.1", port), timeout=8) as offender:
        offender.sendall(data)
        read_until_closed(offender)
        broker.process.expect_log(rf":{offender.getsockname()[1]}\b.*{reason}", timeout=10)
    bystander.send(f"/queue/{name}", "unharmed")
    assert bystander.take(1) == ["unharmed"]
