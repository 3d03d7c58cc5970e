"""Camel's transacted route over pooled-jms, with the client's default prefetch and retries."""

from collections import Counter
from pathlib import Path

from tests.support.java import JAKARTA_CLIENT, compile_java, maven_jars

LIBRARIES = (
    "org.apache.camel:camel-core:4.22.3",
    "org.apache.camel:camel-jms:4.22.3",
    "org.messaginghub:pooled-jms:3.1.7",
    *JAKARTA_CLIENT,
)
ATTEMPTS = 7  # the first, and the client's default of six redeliveries


def build():
    return compile_java(Path(__file__).with_name("camel"), jars=maven_jars(*LIBRARIES))


def test_transacted_route_dead_letters_the_poison_message_alone(broker, stomp_py, name):
    good = [f"{'quick' if number % 7 else 'slow'}-{number}" for number in range(300)]
    client = stomp_py()
    client.subscribe(f"/queue/{name}.out")
    client.subscribe("/queue/ActiveMQ.DLQ", {"selector": f"test = '{name}'"})

    with build().start("Orders", broker.url, name) as route:
        route.expect("^started$", timeout=150)
        for order in [*good[:100], "poison", *good[100:]]:
            client.send(f"/queue/{name}.in", order, {"test": name})
        ends = {f"/queue/{name}.out": [], "/queue/ActiveMQ.DLQ": []}
        for _ in range(len(good) + 1):
            frame = client.receive()
            client.settle(frame)
            ends[frame.headers["destination"]].append(frame.body.decode())
        route.tell("stop")
        attempts = Counter(tuple(line.split()[1:]) for line in route.succeed() if "attempt" in line)

    done, dead = ends.values()
    assert dead == ["poison"]
    assert sorted(done) == sorted(good)
    # No order says that it was redelivered because a worker had only prefetched it.
    first_attempts = {(order, "false"): 1 for order in [*good, "poison"]}
    assert attempts == first_attempts | {("poison", "true"): ATTEMPTS - 1}
