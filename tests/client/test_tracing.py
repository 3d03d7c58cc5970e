"""Spans, as OpenTelemetry's own SDK records them and its Java agent continues them."""

import asyncio
from pathlib import Path

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode

import mantou
import mantou.aio
from tests.client.steps import take
from tests.support.java import QUICK_START, compile_java, maven_file
from tests.support.process import wait_until

AGENT = "io.opentelemetry.javaagent:opentelemetry-javaagent:2.34.0"


@pytest.fixture
def spans(monkeypatch):
    """Returns the spans of a name, once there are so many."""
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    # The real one can be set only once in a process.
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)

    def named(name, count=1):
        def finished():
            return [span for span in exporter.get_finished_spans() if span.name == name]

        wait_until(lambda: len(finished()) >= count, name)
        return finished()

    return named


def test_without_a_provider_nothing_is_added_to_a_message(queue):
    queue.send("plain")
    assert take(queue.subscribe()).properties == {}


def test_a_trace_runs_from_the_sender_through_each_try_of_the_handler(
    spans, connection, topic, name
):
    def handle(message):
        connection.queue(f"{name}.next").send(properties=message.properties)
        1 / message.redeliveries

    topic.subscribe(durable="sync", redelivery_delay=0).listen(handle)
    with trace.get_tracer("shop").start_as_current_span("checkout") as checkout:
        sent_id = topic.send("order", correlation_id="7")
    (sent,), (failed, done) = spans(f"send {name}"), spans(f"process {name}", 2)
    assert (sent.kind, sent.parent) == (SpanKind.PRODUCER, checkout.context)
    assert (done.kind, done.context.trace_id) == (SpanKind.CONSUMER, checkout.context.trace_id)
    assert done.parent.span_id == done.links[0].context.span_id == sent.context.span_id
    assert dict(done.attributes) == {
        **sent.attributes,
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.destination.subscription.name": "sync",
    }
    assert dict(sent.attributes).items() >= {
        ("messaging.system", "activemq"),
        ("messaging.destination.name", name),
        ("messaging.client.id", name),
        ("messaging.message.id", sent_id),
        ("messaging.message.conversation_id", "7"),
    }
    assert failed.attributes["error.type"] == "ZeroDivisionError"
    assert (failed.status.status_code, done.status.status_code) == (
        StatusCode.ERROR,
        StatusCode.UNSET,
    )
    forward = spans(f"send {name}.next")[0]
    assert forward.parent == failed.context
    take(connection.queue(f"{name}.next").subscribe())
    assert spans(f"receive {name}.next")[0].links[0].context.span_id == forward.context.span_id


def test_a_loops_body_is_a_span_that_ends_with_it(spans, queue, name):
    queue.send_many(["a", "b"])
    current = []
    for message in queue.subscribe():
        current.append(trace.get_current_span().get_span_context())
        if message.body == "b":
            message.reject()
            break
    assert trace.get_current_span() is trace.INVALID_SPAN
    (batch,), bodies = spans(f"send {name}"), spans(f"process {name}", 2)
    assert batch.attributes["messaging.batch.message_count"] == 2
    assert [span.context for span in bodies] == current
    assert {span.parent.span_id for span in bodies} == {batch.context.span_id}
    assert [span.attributes.get("error.type") for span in bodies] == [None, "reject"]


def test_the_end_of_a_block_ends_the_span_of_an_iterator_that_lives_on(spans, queue, name):
    queue.send("one")
    with queue.subscribe() as subscription:
        messages = subscription.messages()
        next(messages).ack()
    assert trace.get_current_span() is trace.INVALID_SPAN
    assert list(messages) == []
    assert len(spans(f"process {name}")) == 1


async def test_tasks_side_by_side_keep_their_own_traces(spans, broker, name):
    both, seen = asyncio.Barrier(2), asyncio.Queue()

    async def handle(message):
        await both.wait()
        trace_id = trace.get_current_span().get_span_context().trace_id
        seen.put_nowait(f"{trace_id:032x}" in message.properties["traceparent"])

    async with mantou.aio.connect(broker.url) as connection:
        queue = connection.queue(name)
        await queue.send("first")
        async for message in queue.subscribe():
            assert trace.get_current_span().name == f"process {name}"
            await message.ack()
            break
        assert trace.get_current_span() is trace.INVALID_SPAN
        (await queue.subscribe()).listen(handle, concurrency=2)
        await asyncio.gather(queue.send("a"), queue.send("b"))
        assert [await seen.get(), await seen.get()] == [True, True]


def test_a_refused_send_and_a_garbled_context_are_no_obstacle(spans, queue, name, monkeypatch):
    with pytest.raises(mantou.InvalidMessage):
        queue.send(object())
    assert spans(f"send {name}")[0].attributes["error.type"].endswith("InvalidMessage")
    with monkeypatch.context() as untraced:
        untraced.setattr(trace, "get_tracer_provider", trace.NoOpTracerProvider)
        queue.send("odd", properties={"traceparent": 7, "tracestate": "=", "baggage": "\0"})
    assert next(iter(queue.subscribe())).body == "odd"
    assert spans(f"process {name}")[0].parent is None


def test_a_trace_runs_from_a_java_producer_to_a_python_handler_and_back(spans, mantou_broker):
    agent = [
        f"-javaagent:{maven_file(AGENT)}",
        "-Dotel.instrumentation.common.default-enabled=false",
    ]
    agent += ["-Dotel.instrumentation.jms.enabled=true", "-Dotel.javaagent.logging=none"]
    agent += [f"-Dotel.{signal}.exporter=none" for signal in ("traces", "metrics", "logs")]
    agent += ["-Dotel.java.enabled.resource.providers=none"]
    program = compile_java(Path(__file__).with_name("Traced.java"))
    with mantou.connect(mantou_broker.url) as connection:
        connection.queue("orders").subscribe().listen(lambda message: message.reply("done"))
        there, back = program.run(
            "Traced", mantou_broker.url, "orders", jvm=[*QUICK_START, *agent]
        )[-2:]
    (handled,), (reply,) = spans("process orders"), spans("send orders.replies")
    trace_id = f"{handled.context.trace_id:032x}"
    assert there.split("-")[1:3] == [trace_id, f"{handled.parent.span_id:016x}"]
    assert back.split("-")[1:3] == [trace_id, f"{reply.context.span_id:016x}"]


def test_a_members_span_names_its_topic_and_subscription(spans, shared_mantou, name):
    with mantou.connect(shared_mantou.url) as connection:
        topic = connection.topic(name)
        members = (
            topic.subscribe(shared=name),
            connection.queue(f"Mantou.Shared.{name}.{name}").subscribe(),
        )
        topic.send("order")
        for member in members:
            take(member)
    for span in spans(f"receive {name}", 2):
        assert span.attributes["messaging.destination.subscription.name"] == name
