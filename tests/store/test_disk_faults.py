"""A real broker on a disk that is full or failing."""

import os
import resource
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from mantou.core.model.address import queue, topic
from tests.faults.connections import OpenWire, Refused, xid
from tests.protocols.stomp.wire import INDIVIDUAL, PERSISTENT, Client
from tests.store.brokers import is_ready, mantou
from tests.support.process import wait_until
from tests.support.requirements import require
from tests.support.serve import MANTOU

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

MB = 1024 * 1024
QUEUE, TOPIC = "/queue/orders", "/topic/users"
DURABLE = {"activemq.subscriptionName": "sub"}


def body(number):
    return f"{number:<50000}"


def try_send(broker, destination, text, headers=None):
    """Return None once it is confirmed, or else the reason why not."""
    try:
        client = Client(broker.stomp_port)
    except OSError as error:
        return str(error)
    with client.socket:
        client.post("CONNECT")
        fixed = {"destination": destination, "receipt": "r", **PERSISTENT}
        client.post("SEND", fixed | (headers or {}), text)
        for frame in iter(client.read, None):
            if frame.command != "CONNECTED":
                return None if frame.command == "RECEIPT" else frame.get("message")
    return "The connection was closed."


def fill(broker, destination, headers=None):
    """Send until a refusal, and return its text and how many were confirmed."""
    for count in range(1_000):
        if refusal := try_send(broker, destination, body(count), headers):
            return refusal, count
    raise AssertionError("It took more than the disk holds.")


def fill_to_the_last_byte(disk):
    with suppress(OSError), (disk / "hog").open("wb", buffering=0) as hog:
        while True:
            hog.write(bytes(MB))
    assert shutil.disk_usage(disk).free == 0


def attach(broker, destination):
    client = Client(broker.stomp_port).connect({"client-id": "crm"})
    client.subscribe(destination, DURABLE if destination == TOPIC else {}, INDIVIDUAL)
    return client


def drain(broker, destination, count):
    client = attach(broker, destination)
    for number in range(count):
        client.ack(client.expect(body(number))[0])
    client.disconnect()


def resumes_with_nothing_left_over(broker, destination):
    wait_until(lambda: is_ready(broker), "/readyz to recover")
    assert try_send(broker, destination, "fresh") is None
    broker.crash_and_restart()
    attach(broker, destination).expect("fresh")


@pytest.fixture
def small_disk(tmp_path):
    """A real file system of 40 MB, in a mount namespace, and the command that runs in there."""
    unshare = ["unshare", "--map-root-user", "--mount"]
    works = shutil.which("unshare") and not subprocess.run([*unshare, "true"]).returncode
    require(works, "the right to make a user namespace with unshare")
    place = tmp_path / "disk"
    place.mkdir()
    script = 'mount -t tmpfs -o size=40m tmpfs "$0" && echo mounted && exec cat'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*unshare, "sh", "-c", script, place], **pipes) as keeper:
        assert keeper.stdout.readline() == b"mounted\n"
        enter = ["nsenter", f"--target={keeper.pid}", "--user", "--mount", "--preserve-credentials"]
        options = {"data": place / "data", "command": [*enter, *MANTOU]}
        yield Path(f"/proc/{keeper.pid}/root{place}"), options


@pytest.mark.parametrize("destination", [QUEUE, TOPIC])
def test_a_disk_that_the_broker_filled_is_drained_and_used_again(serve, small_disk, destination):
    _, options = small_disk
    broker = serve(**options)
    attach(broker, destination).disconnect()
    refusal, count = fill(broker, destination)
    assert "is full" in refusal
    assert count > 200
    assert not is_ready(broker)
    drain(broker, destination, count)
    resumes_with_nothing_left_over(broker, destination)


@pytest.mark.parametrize("restarted", [False, True])
def test_a_disk_that_another_program_filled_to_the_last_byte_can_be_drained(
    serve, small_disk, restarted
):
    disk, options = small_disk
    broker = serve(**options)
    for number in range(100):
        assert try_send(broker, QUEUE, body(number)) is None
    if restarted:
        assert broker.stop() == 0
    fill_to_the_last_byte(disk)
    if restarted:
        broker.start()

    assert "is full" in try_send(broker, QUEUE, "x" * 2 * MB)
    drain(broker, QUEUE, 100)
    (disk / "hog").unlink()
    resumes_with_nothing_left_over(broker, QUEUE)


@pytest.mark.parametrize("waits_for", ["its schedule", "its expiry"])
def test_a_disk_that_is_full_of_messages_which_have_yet_to_move_is_drained(
    serve, small_disk, waits_for
):
    broker = serve(**small_disk[1])
    due_ms = int(time.time() * 1_000) + 4_000
    is_scheduled = waits_for == "its schedule"
    headers = {"AMQ_SCHEDULED_DELAY": 4_000} if is_scheduled else {"expires": due_ms}
    _, count = fill(broker, QUEUE, headers)

    drain(broker, QUEUE if is_scheduled else "/queue/ActiveMQ.DLQ", count)
    resumes_with_nothing_left_over(broker, QUEUE)


def test_messages_expire_on_a_disk_that_another_program_filled(serve, small_disk):
    disk, options = small_disk
    broker = serve(**options)
    expiry = {"expires": int(time.time() * 1_000) + 2_000}
    for number in range(20):
        assert try_send(broker, QUEUE, body(number), expiry) is None
    fill_to_the_last_byte(disk)

    drain(broker, "/queue/ActiveMQ.DLQ", 20)


def test_a_full_disk_refuses_a_prepare_and_never_the_commit_of_one(serve, small_disk):
    broker = serve(**small_disk[1])
    with OpenWire(broker).log_in() as java:

        def prepare(name):
            branch = java.begin(xid(name))
            java.send(queue("out"), bytes(50_000), transaction=branch)
            java.prepare(branch)

        prepare("early")
        _, count = fill(broker, QUEUE)
        with pytest.raises(Refused, match="is full"):
            for number in range(10):
                prepare(f"late {number}")
        java.commit_prepared(xid("early"))

    broker.crash_and_restart()
    drain(broker, QUEUE, count)


@pytest.mark.parametrize("restarted", [False, True])
def test_a_prepare_keeps_room_for_every_copy_that_its_commit_makes(serve, small_disk, restarted):
    broker = serve(**small_disk[1])
    queues = [f"Consumer.{name}.VirtualTopic.scans" for name in "ABCDEF"]
    prepared = []
    with OpenWire(broker).log_in() as java:
        for name in queues:
            java.stop(java.subscribe(queue(name)))
        with pytest.raises(Refused, match="is full"):
            for number in range(1_000):
                branch = java.begin(xid(str(number)))
                java.send(topic("VirtualTopic.scans"), bytes(50_000), transaction=branch)
                java.prepare(branch)
                prepared.append(branch)
    if restarted:
        broker.crash_and_restart()
    fill(broker, QUEUE)

    with OpenWire(broker).log_in() as java:
        for branch in prepared:
            java.commit_prepared(branch)
    broker.crash_and_restart()
    with OpenWire(broker).log_in() as java:
        java.subscribe(queue(",".join(queues)))
        for _ in range(len(prepared) * len(queues)):
            java.ack(java.receive())
    assert len(prepared) > 20


def test_a_transacted_stage_moves_on_the_input_that_filled_the_disk(serve, small_disk):
    broker = serve(**small_disk[1])
    _, count = fill(broker, QUEUE)
    with OpenWire(broker).log_in() as java:
        java.subscribe(queue("orders"), prefetch=1)
        for number in range(count):
            transaction = java.begin()
            java.ack(java.receive(), transaction=transaction)
            java.send(queue("a.longer.name"), body(number).encode(), transaction=transaction)
            java.commit(transaction)

    drain(broker, "/queue/a.longer.name", count)


def test_a_file_size_limit_is_met_like_a_full_disk(serve):
    broker = serve()
    resource.prlimit(broker.pid, resource.RLIMIT_FSIZE, (20 * MB, 20 * MB))
    refusal, count = fill(broker, QUEUE)
    assert "file size limit" in refusal
    drain(broker, QUEUE, count)
    resumes_with_nothing_left_over(broker, QUEUE)


@pytest.fixture
def on_failing_disk(serve, tmp_path):
    require(shutil.which("cc"), "a C compiler: apt-get install gcc libc6-dev")
    library, source = tmp_path / "failing_disk.so", Path(__file__).with_name("failing_disk.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    return serve(env={"LD_PRELOAD": os.fspath(library), "DISK_FAULTS": os.fspath(tmp_path)})


def test_heartbeats_and_non_persistent_messages_pass_a_quick_disk_that_suddenly_hangs(
    on_failing_disk, tmp_path
):
    port = on_failing_disk.stomp_port
    listener = Client(port).connect({"heart-beat": "0,100"})
    listener.subscribe("/queue/ticks")
    ticker, producer = Client(port).connect(), Client(port).connect()
    for _ in range(200):
        producer.send(QUEUE, "quick", PERSISTENT)

    (tmp_path / "hang").touch()
    producer.post("SEND", {"destination": QUEUE, "receipt": "r", **PERSISTENT}, "held up")
    wait_until((tmp_path / "hanging").exists, "a sync to hang")
    ticker.send("/queue/ticks", "tick")
    listener.expect("tick")
    assert listener.socket.recv(1) == b"\n"
    (tmp_path / "hang").unlink()
    assert producer.read().command == "RECEIPT"


@pytest.mark.parametrize("call", ["sync", "write"])
def test_nothing_is_confirmed_while_the_disk_reports_errors(on_failing_disk, tmp_path, call):
    broker = on_failing_disk
    assert try_send(broker, QUEUE, "before") is None

    (tmp_path / call).touch()
    assert try_send(broker, QUEUE, "in doubt") is not None
    broker.process.expect_log("failed to sync|full or failing")
    assert not is_ready(broker)
    (tmp_path / call).unlink()

    wait_until(lambda: try_send(broker, QUEUE, "after") is None, "the broker to resume")
    broker.crash_and_restart()
    consumer = attach(broker, QUEUE)
    consumer.expect("before")
    # A write whose sync failed may have reached the disk all the same.
    texts = list(iter(lambda: consumer.message().text, "after"))
    assert texts in ([[], ["in doubt"]] if call == "sync" else [[]])
    assert mantou("store", "check", "--data", broker.data).returncode == 0
