"""rhea and go-amqp play the same worker. Its arguments are a URL, a NAME and a job:

subscribe  As container NAME, make the durable subscription "sub" to the topic NAME.orders, with
           the selector "wanted = TRUE", and leave.
answer     Resume it. Answer two messages at their reply-to with their text, their ID as
           correlation ID, and their property n doubled.
settle     Receive from the queue NAME three times: release, modify as failed, reject. Print each
           delivery count.
ask        Send "馒头" 50,000 times as one text to the queue NAME, with a dynamic node as reply-to.
           Print the answer.
"""

import os
import shutil
from pathlib import Path

import pytest

from tests.support.cache import cached
from tests.support.node import node_modules
from tests.support.process import Process
from tests.support.requirements import require

NODE_PROGRAM = Path(__file__).with_name("node")
GO_PROGRAM = Path(__file__).with_name("go")


def build():
    require(shutil.which("go"), "Go: apt-get install golang-go")

    def compile_go(folder):
        # Go's own library is compiled too, which is quicker with no optimising.
        flags = ["-buildvcs=false", "-gcflags=all=-N -l -dwarf=false", "-ldflags=-w"]
        command = ["go", "build", *flags, "-o", folder / "worker"]
        with Process(command, cwd=GO_PROGRAM, env=os.environ | {"CGO_ENABLED": "0"}) as go:
            require(go.wait(timeout=600) == 0, f"the Go module proxy, but go said: {go.log}")

    sources = [file.read_text(encoding="utf-8") for file in sorted(GO_PROGRAM.iterdir())]
    return cached("go", sources, compile_go) / "worker"


def rhea(url, *arguments):
    environment = os.environ | {"NODE_PATH": str(node_modules(NODE_PROGRAM))}
    return Process(["node", NODE_PROGRAM / "worker.js", url, *arguments], env=environment)


@pytest.fixture(params=["go-amqp", "rhea", "rhea-websocket"])
def worker(request, broker, name):
    if request.param == "go-amqp":
        return lambda job: Process([build(), broker.amqp_url, name, job])
    if request.param == "rhea":
        return lambda job: rhea(broker.amqp_url, name, job)
    request.getfixturevalue("mantou_only")
    return lambda job: rhea(broker.ws_url, name, job)


def test_worker_answers_what_was_published_while_it_was_away(worker, proton_py, name):
    with worker("subscribe") as process:
        process.succeed()
    client = proton_py()
    for n, text in enumerate(["one", "unwanted", "馒头 🥟"], start=1):
        properties = {"n": n, "wanted": n != 2}
        fields = {"id": f"order-{n}", "reply_to": f"queue://{name}", "properties": properties}
        client.send(f"topic://{name}.orders", text, **fields)

    with worker("answer") as process:
        process.succeed()

    receiver = client.receiver(name)
    answers = [receiver.receive().message for _ in range(2)]
    assert [(each.body, each.correlation_id, each.properties["n"]) for each in answers] == [
        ("one", "order-1", 2),
        ("馒头 🥟", "order-3", 6),
    ]


@pytest.mark.usefixtures("mantou_only")
def test_only_a_failed_delivery_is_counted_and_a_rejected_one_is_dead(worker, stomp_py, name):
    client = stomp_py()
    client.send(f"/queue/{name}", "poison", {"run": name})
    with worker("settle") as process:
        assert process.succeed() == ["0", "0", "1"]
    client.subscribe("/queue/ActiveMQ.DLQ", {"selector": f"run = '{name}'"})
    assert client.take(1) == ["poison"]


def test_request_of_many_frames_is_answered_over_stomp_at_a_dynamic_node(worker, stomp_py, name):
    service = stomp_py()
    service.subscribe(f"/queue/{name}")
    with worker("ask") as process:
        request = service.receive()
        assert request.body.decode() == "馒头" * 50_000
        service.send(request.headers["reply-to"], "收到")
        assert process.succeed() == ["收到"]
