"""Large frames and HTTP bodies count as memory on their way in, and wait their turn for it."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPResponse

import pytest

from mantou.core.model.address import queue
from mantou.core.model.settings import KB, MB
from tests.admin.web import Web
from tests.faults.connections import OpenWire, Stomp
from tests.faults.gauges import metrics
from tests.support.process import PATIENCE_S, wait_until

SETTINGS = {"max_memory_bytes": 4 * MB, "max_frame_bytes": 30 * MB}
DOORS = ["openwire", "stomp", "http"]


def send(broker, door, name, size, *, persistent=True):
    if door == "http":
        mode = "persistent" if persistent else "non_persistent"
        path = f"/api/message/{name}?type=queue&JMSDeliveryMode={mode}"
        reply = Web(broker.http_url).request("POST", path, b"x" * size, {"Content-Type": "a/b"})
        assert reply.status == 200, reply.text
    else:
        with (OpenWire if door == "openwire" else Stomp)(broker) as connection:
            connection.log_in().send(queue(name), b"x" * size, persistent=persistent)


def post_head(name, header):
    return f"POST /api/message/{name}?type=queue HTTP/1.1\r\nHost: localhost\r\n{header}\r\n\r\n"


def begin(broker, door, size):
    """Return a socket on which a message of this size has been announced."""
    if door == "http":
        upload = socket.create_connection(("127.0.0.1", broker.http_port), PATIENCE_S)
        upload.sendall(post_head("stalled", f"Content-Length: {size}").encode())
        return upload
    upload = (OpenWire if door == "openwire" else Stomp)(broker).log_in().socket
    upload.sendall(size.to_bytes(4) if door == "openwire" else b"SEND\ndestination:stalled\n\n")
    return upload


@pytest.mark.parametrize("persistent", [True, False])
def test_messages_larger_than_the_limit_on_memory_all_get_through(
    broker, connect, name, persistent
):
    with ThreadPoolExecutor(6) as senders:
        sends = [
            senders.submit(send, broker, door, name, 5 * MB, persistent=persistent)
            for door in 2 * DOORS
        ]
        for each in sends:
            each.result()

    consumer = connect(OpenWire, broker)
    consumer.subscribe(queue(name))
    for _ in sends:
        delivery = consumer.receive()
        assert len(delivery.body) == 5 * MB
        consumer.ack(delivery)


@pytest.mark.parametrize("door", DOORS)
def test_only_the_oldest_goes_beyond_the_limit_and_small_ones_pass(broker, name, door):
    def memory_bytes():
        return metrics(broker)["memory_bytes"]

    wait_until(lambda: memory_bytes() == 0, "earlier messages to be gone")
    with ExitStack() as uploads:
        uploads.enter_context(begin(broker, door, 30 * MB)).sendall(b"x" * 6 * MB)
        wait_until(lambda: memory_bytes() > 6 * MB - 100 * KB, "it to be counted")

        later = uploads.enter_context(begin(broker, door, 30 * MB))
        later.settimeout(0.5)
        with pytest.raises(TimeoutError):
            later.sendall(b"x" * 29 * MB)

        assert memory_bytes() < 7 * MB
        send(broker, door, name, KB)
    wait_until(lambda: memory_bytes() == 0, "the memory to be given back")


def test_a_sender_that_stalls_is_cut_off_and_those_who_waited_for_it_are_not(serve_with):
    broker = serve_with(max_memory_bytes=MB, frame_timeout_ms=1_000)
    with ExitStack() as stack:
        for door in DOORS:
            stack.enter_context(begin(broker, door, 2 * MB)).sendall(b"x" * (MB + 100 * KB))
        wait_until(lambda: metrics(broker)["memory_bytes"] > MB, "memory to be used up")
        senders = stack.enter_context(ThreadPoolExecutor(3))
        for each in [senders.submit(send, broker, door, "patient", 2 * MB) for door in DOORS]:
            each.result()
    assert metrics(broker)['queue_pending_messages{queue="patient"}'] == 3


def test_an_http_send_that_waits_for_a_full_queue_holds_up_no_large_frame(serve_with, connect):
    broker = serve_with(max_memory_bytes=8 * MB, max_bytes=KB, full_timeout_ms="never")
    send(broker, "stomp", "full", KB)
    with ThreadPoolExecutor(1) as senders:
        waiting = senders.submit(send, broker, "http", "full", 5 * MB)
        wait_until(lambda: metrics(broker)["memory_bytes"] >= 5 * MB, "it to have arrived")

        send(broker, "stomp", "other", MB)

        assert not waiting.done()
        consumer = connect(Stomp, broker)
        consumer.subscribe(queue("full"))
        consumer.ack(consumer.receive())
        waiting.result()


def test_an_http_body_that_is_announced_as_too_large_is_refused_at_once_and_by_name(broker):
    with begin(broker, "http", 30 * MB + 1) as upload, closing(HTTPResponse(upload)) as response:
        response.begin()
        assert response.status == 413
        assert b"max_frame_bytes" in response.read()


def test_so_is_one_that_turns_out_to_be(broker, name):
    chunks = (b"x" * MB for _ in range(31))
    reply = Web(broker.http_url).request("POST", f"/api/v1/queues/{name}/messages", chunks)
    assert reply.status == 413
    assert "max_frame_bytes" in json.loads(reply.body)["error"]["message"]


def test_a_large_multipart_form_is_read_whole(broker, connect, name):
    text = "饅頭\n" * 50_000
    form = "".join(
        f"--cut\r\nContent-Disposition: form-data; name={field}\r\n\r\n{value}\r\n"
        for field, value in {"type": "queue", "body": text, "region": "eu"}.items()
    )
    headers = {"Content-Type": "multipart/form-data; boundary=cut"}
    Web(broker.http_url).request("POST", f"/api/message/{name}", f"{form}--cut--".encode(), headers)

    consumer = connect(Stomp, broker)
    consumer.subscribe(queue(name))
    delivery = consumer.receive()
    assert (delivery.body.decode(), delivery.headers["region"]) == (text, "eu")
