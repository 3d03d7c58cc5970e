"""Versions, headers, receipts and errors, through a socket to a running broker."""

import time

import pytest

from tests.protocols.stomp.wire import PERSISTENT, encode


@pytest.mark.parametrize(
    ("offer", "version"),
    [(None, "1.0"), ("1.0", "1.0"), ("1.0,1.1", "1.1"), ("1.0,1.2,1.1", "1.2")],
)
@pytest.mark.parametrize("command", ["CONNECT", "STOMP"])
def test_the_highest_shared_version_is_chosen(stomp, command, offer, version):
    connected = stomp.open().connect(accept=offer, command=command).connected
    assert (connected.get("version"), connected.get("heart-beat")) == (version, "0,0")
    assert connected.get("session")
    assert connected.get("server").startswith("ActiveMQ/") and "Mantou" in connected.get("server")


@pytest.mark.parametrize(
    ("command", "headers", "words"),
    [
        ("CONNECT", {"accept-version": "9.9"}, "accept-version"),
        ("CONNECT", {"heart-beat": "often"}, "heart-beat"),
        ("SEND", {"destination": "/queue/q"}, "CONNECT"),
    ],
)
def test_a_bad_opening_is_explained_and_ends_the_connection(stomp, command, headers, words):
    client = stomp.open()
    client.post(command, headers)
    assert words in client.reply("ERROR").get("message")
    client.expect_close()


def test_version_1_0_needs_no_ids_and_escapes_nothing(stomp):
    client = stomp.connect({"login": "guest", "passcode": "guest"}, accept=None)
    client.request("SUBSCRIBE", {"destination": stomp.queue(), "ack": "client"})
    client.send(stomp.queue(), "one", {"padded": r" C:\new "})
    [message] = client.expect("one")
    assert r"padded:C:\new" in message.lines
    client.ack(message)
    client.request("UNSUBSCRIBE", {"destination": stomp.queue()})
    client.send(stomp.queue(), "two")
    stomp.consumer(stomp.queue()).expect("two")


def test_one_message_is_escaped_for_each_subscribers_version(stomp):
    lines = {
        "1.0": "odd:a:b\\n\\nc\\d\\r",
        "1.1": "odd:a\\cb\\n\\nc\\\\d\r",
        "1.2": r"odd:a\cb\n\nc\\d\r",
    }
    clients = {version: stomp.consumer(stomp.topic(), accept=version) for version in lines}
    stomp.connect().send(stomp.topic(), "body", {"odd": "a:b\n\nc\\d\r"})
    for version, line in lines.items():
        assert line in clients[version].expect("body")[0].lines


def test_frames_may_end_their_lines_with_crlf_and_follow_the_login_at_once(stomp):
    client = stomp.open()
    client.socket.sendall(
        b"CONNECT\r\naccept-version:1.2\r\n\r\n\0\r\n"
        + encode("SUBSCRIBE", {"destination": stomp.queue(), "id": "1"})
        + f"\r\n\nSEND\r\ndestination:{stomp.queue()}\r\nk:a\\cb\r\n\r\n".encode()
        + b"a\r\n" * 30_000
        + b"\0"
    )
    client.version = client.reply("CONNECTED").get("version")
    assert client.expect("a\r\n" * 30_000)[0].get("k") == "a:b"


def test_content_length_means_bytes_and_its_absence_means_text(stomp):
    client = stomp.consumer(stomp.queue())
    for body in [bytes(range(256)) * 1024, b""]:
        client.send(stomp.queue(), body, {"content-length": len(body)})
        message = client.message()
        assert (message.get("content-length"), message.body) == (str(len(body)), body)
    client.send(stomp.queue(), "馒头😀")
    assert client.expect("馒头😀")[0].get("content-length") is None


def test_a_message_has_default_headers_and_keeps_those_that_it_was_given(stomp):
    client = stomp.connect()
    client.subscribe(stomp.queue(), id="mine")
    given = {"correlation-id": "c1", "type": "order", "priority": "7", "reply-to": stomp.queue("r")}
    given |= {"content-type": "application/json", "colour": "red", "JMSXGroupID": "g"} | PERSISTENT
    client.send(stomp.queue(), "plain")
    client.send(stomp.queue(), "rich", given)
    plain, rich = client.expect("plain", "rich")
    defaults = {"destination": stomp.queue(), "subscription": "mine", "priority": "4"}
    defaults |= {"expires": "0", "redelivered": None, "receipt": None, "persistent": None}
    assert {name: plain.get(name) for name in defaults} == defaults
    assert {name: rich.get(name) for name in given} == given
    assert abs(int(plain.get("timestamp")) / 1000 - time.time()) < 600
    assert plain.get("message-id").startswith("ID:")
    assert plain.get("message-id") != rich.get("message-id")


def test_a_subscriptions_receipt_comes_before_its_messages(stomp):
    client = stomp.connect()
    client.post("SEND", {"destination": stomp.queue()}, "waiting")
    client.post("SUBSCRIBE", {"destination": stomp.queue(), "id": "1", "receipt": "a:b"})
    assert client.read().get("receipt-id") == "a:b"
    client.expect("waiting")


def test_receipts_come_in_the_order_of_their_frames(stomp):
    client = stomp.connect()
    frames = [
        encode("SEND", {"destination": stomp.queue(), "persistent": mode, "receipt": n})
        for n, mode in enumerate(["true", "false"] * 5)
    ]
    client.socket.sendall(b"".join(frames))
    assert [int(client.reply("RECEIPT").get("receipt-id")) for _ in frames] == list(range(10))


@pytest.mark.parametrize("goodbye", [encode("DISCONNECT"), b""], ids=["disconnect", "hang-up"])
def test_what_was_sent_just_before_leaving_arrives(stomp, goodbye):
    client = stomp.connect()
    send = encode("SEND", {"destination": stomp.queue()} | PERSISTENT, "last words")
    client.socket.sendall(send + goodbye)
    client.close()
    stomp.consumer(stomp.queue()).expect("last words")


def test_the_receipt_for_disconnect_is_the_last_frame(stomp):
    client = stomp.connect()
    client.request("DISCONNECT")
    client.expect_close()


@pytest.mark.parametrize(
    ("command", "headers", "words"),
    [
        ("SEND", {}, "destination"),
        ("SEND", {"destination": "/queue/q", "priority": "high"}, "priority"),
        ("SEND", {"destination": "/queue/q", "transaction": "none"}, "'none'"),
        ("SUBSCRIBE", {"destination": "/queue/q"}, "header id"),
        ("SUBSCRIBE", {"destination": "/queue/q", "id": "taken"}, "'taken'"),
        ("SUBSCRIBE", {"destination": "/queue/q", "id": "2", "ack": "manual"}, "header ack"),
        ("SUBSCRIBE", {"destination": "/queue/q", "id": "2", "selector": "a = = 1"}, "position 5"),
        ("SUBSCRIBE", {"destination": "/queue/q", "id": "2", "activemq.prefetchSize": "x"}, "Size"),
        (
            "SUBSCRIBE",
            {"destination": "/queue/q", "id": "2", "activemq.subscriptionName": "n"},
            "topic",
        ),
        ("UNSUBSCRIBE", {"id": "unknown"}, "'unknown'"),
        ("ACK", {"id": "unknown"}, "'unknown'"),
        ("NACK", {}, "header id"),
        ("BEGIN", {}, "transaction"),
        ("COMMIT", {"transaction": "none"}, "'none'"),
        ("CONNECT", {}, "already"),
    ],
)
def test_a_mistake_is_named_and_the_connection_stays_open(stomp, command, headers, words):
    client = stomp.connect()
    client.subscribe(stomp.queue(), id="taken")
    assert words in client.refused(command, headers)
    client.expect_no_more(stomp.queue())


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"FROBNICATE\n\n\0", "FROBNICATE"),
        (b"SEND\nnonsense\n\n\0", "name:value"),
        (b"SEND\ncontent-length:999999999\n\n", "max_frame_bytes"),
    ],
)
def test_a_malformed_frame_ends_only_its_own_connection(stomp, data, words):
    bystander, client = stomp.consumer(stomp.queue()), stomp.connect()
    client.socket.sendall(data)
    assert words in client.reply("ERROR").get("message")
    client.expect_close()
    bystander.expect_no_more(stomp.queue())


def test_an_idle_broker_sends_the_heart_beats_that_it_promised(stomp):
    client = stomp.connect({"heart-beat": "0,10"})
    assert client.connected.get("heart-beat") == "100,0"
    assert [set(client.socket.recv(100)) for _ in range(3)] == [set(b"\n")] * 3


def test_a_client_that_misses_its_heart_beats_is_told_and_loses_its_client_id(stomp):
    silent = stomp.connect({"heart-beat": "100,0", "client-id": stomp.name()})
    assert "no heartbeat for 200 ms" in silent.reply("ERROR").get("message")
    silent.expect_close()
    stomp.connect({"client-id": stomp.name()})


def test_an_expiry_below_zero_means_never(stomp):
    stomp.connect().send(stomp.queue(), "lasting", {"expires": "-1"})
    assert stomp.consumer(stomp.queue()).expect("lasting")[0].get("expires") == "0"
