"""STOMP over a real WebSocket: the handshake, framing, closing and back-pressure."""

import socket
import struct
import time
from contextlib import ExitStack, closing, suppress
from random import Random

import pytest
from websocket import WebSocketBadStatusException

import mantou
from mantou.core.model.settings import KB, MB
from mantou.testing import Broker
from tests.config.files import connectors, write
from tests.protocols.stomp.wire import Client, encode
from tests.security.certificates import client_context, make_certificates
from tests.server.websockets import (
    BINARY,
    CLOSE,
    CONNECT,
    CONTINUATION,
    HANDSHAKE,
    PING,
    PONG,
    TEXT,
    WebSocket,
    frame,
)
from tests.support.process import PATIENCE_S

SMALL_BUFFER = [(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 * KB)]


def limited(**settings):
    listed = " ".join(f'{name}="{value}"' for name, value in settings.items())
    return pytest.mark.mantou_config(
        f'<broker xmlns="http://activemq.apache.org/schema/core"><?mantou {listed}?></broker>'
    )


@pytest.fixture
def open_ws(mantou_broker):
    with ExitStack() as stack:

        def connect(*subprotocols, path="", **options):
            peer = WebSocket(mantou_broker.ws_url + path, *subprotocols, **options)
            stack.enter_context(peer.socket)
            return peer

        yield connect


@pytest.fixture
def stomp(mantou_broker):
    with closing(Client(mantou_broker.stomp_port)) as client:
        yield client.connect()


def core_of(broker: Broker):
    return broker._running[0].broker


def answer_to(broker, request):
    with socket.create_connection(("127.0.0.1", broker.ws_port), PATIENCE_S) as peer:
        peer.sendall(request)
        return peer.makefile("rb").read().decode(errors="replace")


def test_the_best_subprotocol_is_chosen_on_any_path_and_none_means_stomp(open_ws):
    for offered, chosen in [
        (("v10.stomp", "v12.stomp", "v11.stomp"), "v12.stomp"),
        (("wamp", "v10.stomp"), "v10.stomp"),
        (("stomp",), "stomp"),
        ((), None),
    ]:
        peer = open_ws(*offered, path="/any/path?at=all").log_in()
        assert peer.connection.getheaders().get("sec-websocket-protocol") == chosen


def test_what_is_no_handshake_is_told_why(mantou_broker):
    for request, cause in [
        (HANDSHAKE[:-2] + b"Sec-WebSocket-Protocol: xmpp\r\n\r\n", "'xmpp' is not supported"),
        (HANDSHAKE.replace(b"Version: 13", b"Version: 8"), "Sec-WebSocket-Version: 13"),
        (HANDSHAKE.replace(b"Upgrade: websocket\r\n", b""), "A proxy must pass on"),
        (HANDSHAKE.replace(b"GET", b"POST"), "must be GET"),
        (HANDSHAKE.replace(b"localhost", b"\xff"), "not ASCII"),
        (HANDSHAKE[:-2] + b"Cookie: " + b"x" * 64 * KB, "raise max_login_frame_bytes"),
        (CONNECT, "Plain STOMP, MQTT and AMQP have ports of their own"),
    ]:
        answer = answer_to(mantou_broker, request)
        assert answer.startswith("HTTP/1.1 400 ") and cause in answer, answer


def test_a_health_check_gets_an_empty_page(mantou_broker):
    answer = answer_to(mantou_broker, b"GET / HTTP/1.0\r\n\r\n")

    assert answer.startswith("HTTP/1.1 200 ") and answer.endswith("Content-Length: 0\r\n\r\n")


@limited(login_timeout="100ms")
def test_a_handshake_that_never_ends_is_closed(mantou_broker):
    assert "login_timeout" in answer_to(mantou_broker, HANDSHAKE[:-2])


@limited(max_connections=1)
def test_a_connection_over_the_limit_gets_a_503(mantou_broker, open_ws):
    open_ws().log_in()

    answer = answer_to(mantou_broker, HANDSHAKE)

    assert answer.startswith("HTTP/1.1 503 ") and "raise max_connections" in answer


@limited(ws_allowed_origins="https://app.example")
def test_only_an_allowed_page_gets_in(open_ws):
    open_ws(origin="https://app.example").log_in()
    with pytest.raises(WebSocketBadStatusException, match="ws_allowed_origins") as refusal:
        open_ws(origin="https://other.example")
    assert refusal.value.status_code == 403


def test_frames_may_be_cut_and_joined_anywhere_with_pings_between(open_ws):
    peer, dice = open_ws().log_in().subscribe("/queue/q"), Random(0)
    bodies = [f"馒头 {number}" * number for number in range(40)]
    stream = b"".join(encode("SEND", {"destination": "/queue/q"}, body) for body in bodies)
    frames, is_open = [], False
    while stream:
        size = dice.choice((0, 1, 7, 300))
        piece, stream = stream[:size], stream[size:]
        is_last = not stream or dice.random() < 0.3
        frames += [frame(CONTINUATION if is_open else BINARY, piece, is_last=is_last), frame(PONG)]
        is_open = not is_last

    peer.write(*frames)

    assert [peer.read_stomp().text for _ in bodies] == bodies
    send = encode("SEND", {"destination": "/queue/q"}, "馒")  # to be cut within the character
    peer.write(frame(TEXT, send[:-2], is_last=False), frame(PING, b"there?"))
    assert peer.read() == (PONG, b"there?")
    peer.write(frame(CONTINUATION, send[-2:]))
    assert peer.read_stomp().text == "馒"


@pytest.mark.parametrize("count", [1, 100_000], ids=["small", "large"])
def test_a_frame_leaves_as_text_only_if_it_is_utf_8(open_ws, stomp, count):
    peer, text = open_ws().log_in().subscribe("/topic/t"), "馒头".encode() * count

    for body, opcode in ((text, TEXT), (text + b"\xff", BINARY), (text[:-1], BINARY), (b"", TEXT)):
        stomp.send("/topic/t", body, {"content-length": len(body)})
        assert peer.read_stomp(opcode).body == body


def test_a_large_frame_comes_in(open_ws, stomp):
    body = Random(0).randbytes(3 * MB)
    stomp.subscribe("/queue/q")

    send = encode("SEND", {"destination": "/queue/q", "content-length": len(body)}, body)
    open_ws().log_in().write(frame(BINARY, send))

    assert stomp.message().body == body


@limited(max_frame_bytes="1 kb")
def test_a_frame_over_the_limit_is_refused_before_it_is_whole(open_ws):
    peer = open_ws().log_in()

    peer.write(frame(TEXT, b"SEND\ndestination:/queue/q\n\n" + b"x" * 8 * KB)[: 4 * KB])

    assert "1,024" in peer.read_stomp().text
    assert peer.read_close()[0] == 1002


def test_a_malformed_frame_closes_with_its_code(open_ws):
    for data, code in [
        (b"\x81\x01x", 1002),  # It has no mask.
        (frame(CONTINUATION, b"x"), 1002),
        (frame(PING, b"x" * 126), 1002),
        (frame(TEXT, b"\xff"), 1007),
    ]:
        peer = open_ws().log_in()
        peer.write(data)
        assert "A WebSocket frame is malformed" in peer.read_stomp().text
        assert peer.read_close()[0] == code


def test_what_comes_ahead_of_a_close_is_handled_and_answered(mantou_broker, stomp):
    send = encode("SEND", {"destination": "/queue/q", "persistent": "true", "receipt": "r"}, "last")
    frames = frame(TEXT, CONNECT), frame(TEXT, send), frame(CLOSE, struct.pack("!H", 3000))

    answer = answer_to(mantou_broker, HANDSHAKE + b"".join(frames))

    assert "CONNECTED" in answer and "receipt-id:r" in answer
    assert answer.endswith(struct.pack("!BBH", 0x88, 2, 3000).decode(errors="replace"))
    stomp.subscribe("/queue/q")
    stomp.expect("last")


def test_the_broker_closes_after_a_disconnect_and_when_it_stops(mantou_broker, open_ws):
    leaving, staying = open_ws().log_in(), open_ws().log_in()

    leaving.write(frame(TEXT, encode("DISCONNECT", {"receipt": "bye"})))
    assert leaving.read_stomp().command == "RECEIPT"
    assert leaving.read_close() == (1000, "")
    mantou_broker.stop()
    assert staying.read_close() == (1001, "")


def test_heart_beats_leave_however_many_pongs_do(open_ws):
    peer = open_ws().log_in({"heart-beat": "0,100"})

    peer.write(frame(PING))
    while (received := peer.read()) == (PONG, b""):
        peer.write(frame(PING))

    assert received == (TEXT, b"\n")


def test_a_peer_that_misses_its_heart_beat_is_closed(open_ws):
    peer = open_ws().log_in({"heart-beat": "100,0"})

    assert "no heartbeat" in peer.read_stomp().text
    assert peer.read_close() == (1008, "It sent no heartbeat for 200 ms.")


def test_a_consumer_that_does_not_read_leaves_the_rest_to_others(open_ws, stomp):
    slow = open_ws(sockopt=SMALL_BUFFER).log_in().subscribe("/queue/q")
    for number in range(200):
        stomp.send("/queue/q", "x" * 100 * KB, {"number": number})

    stomp.subscribe("/queue/q")

    first = int(stomp.message().get("number"))
    assert [int(slow.read_stomp().get("number")) for _ in range(first)] == list(range(first))


def test_a_peer_that_reads_no_pongs_is_no_longer_read(mantou_broker, open_ws):
    peer = open_ws(sockopt=SMALL_BUFFER).log_in()
    (client,) = core_of(mantou_broker).clients
    pings, at = frame(PING, b"x" * 125) * 500, 0
    peer.socket.setblocking(False)

    while not (client.peer.keeps_us_waiting and not client.peer.is_reading):
        with suppress(BlockingIOError):
            at = (at + peer.socket.send(pings[at:])) % len(pings)
        time.sleep(0.001)

    assert client.peer.buffered().unsent_bytes < 16 * MB


def test_readers_share_one_copy_of_a_large_message(mantou_broker, open_ws, stomp):
    peers = [open_ws(sockopt=SMALL_BUFFER).log_in().subscribe("/topic/t") for _ in range(3)]
    body = b"\xff" * 16 * MB

    stomp.send("/topic/t", body, {"content-length": len(body)})

    for peer in peers:
        assert peer.socket.recv(1, socket.MSG_PEEK)
    assert len(body) < core_of(mantou_broker).memory.outgoing_bytes < 2 * len(body) + KB
    assert [peer.read_stomp(BINARY).body == body for peer in peers] == [True] * 3


def test_wss_carries_small_and_large_messages_and_closes_cleanly(serve, tmp_path):
    keys = make_certificates(tmp_path)
    settings = f'<?mantou tls_certificate="{keys}/broker.crt" tls_key="{keys}/broker.key"?>'
    file = write(tmp_path, settings + connectors("tcp://127.0.0.1:0", "wss://127.0.0.1:0"))
    broker = serve("--config", file, "--http-port", "off", mqtt=True)
    peer = WebSocket(f"wss://localhost:{broker.ws_port}", sslopt={"context": client_context(keys)})

    with peer.socket, mantou.connect(f"tcp://127.0.0.1:{broker.openwire_port}") as connection:
        peer.log_in().subscribe("/topic/t")
        for body in ("small", "large" * 100 * KB):
            connection.topic("t").send(body)
            assert peer.read_stomp().text == body
        peer.write(frame(CLOSE, struct.pack("!H", 1000)))
        assert peer.read_close() == (1000, "")


def test_the_broker_goes_on_without_a_port_that_is_taken(serve):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        broker = serve("--http-port", "off", "--mqtt-port", taken.getsockname()[1], mqtt=True)

    peer = WebSocket(broker.ws_url)
    with peer.socket:
        peer.log_in()
    broker.stop()
    assert "pass --mqtt-port. The broker goes on without it; --mqtt-port off" in broker.log
    assert "mqtt://" not in broker.log
