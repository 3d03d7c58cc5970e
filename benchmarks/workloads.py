"""The workloads by name, and how a broker is taken through a choice of them."""

from functools import partial

from benchmarks.brokers import AMQP_BROKERS, BROKERS, MQTT_BROKERS
from benchmarks.growth import BOUNDS, SERIES
from benchmarks.trial import fresh_trial

JMS = [
    *("topic-1", "topic-100", "topic-500", "queue-1", "queue-100", "queue-500"),
    *("durable-100", "durable-500", "shared-20x5"),
    *("producers-32", "transient", "offline-1000", "catch-up"),
]
AMQP = [f"amqp-{name}" for name in JMS]
STOMP = [
    f"stomp-{name}" for name in ("queue-1", "durable-100", "producers-32", "transient", "catch-up")
]
MQTT = ["mqtt-publishers-32", "mqtt-fan-out-500", "mqtt-sessions-500"]
# The backlog that another subscriber works through meanwhile.
LATENCY = {"latency-quiet": 0, "latency-catch-up": 200_000}
GROWTH = {
    f"{name}-{size}": (series, size) for name, series in SERIES.items() for size in series.sizes
}
OVER_MQTT = {*MQTT, *(name for name, (series, _) in GROWTH.items() if series.mqtt)}
GROUPS = {
    "jms": JMS,
    "stomp": STOMP,
    "mqtt": MQTT,
    "amqp": AMQP,
    "database": ["queue-1", "durable-100", "producers-32", "catch-up"],
    "latency": list(LATENCY),
    "growth": list(GROWTH),
    "bounds": [f"{name}-{size}" for name, series in BOUNDS.items() for size in series.sizes],
    **{
        f"growth-{label}": [f"{name}-{series.sizes[index]}" for name, series in SERIES.items()]
        for index, label in enumerate(("small", "medium", "large"))
    },
    **{name: [f"{name}-{size}" for size in series.sizes] for name, series in SERIES.items()},
}
ALL = ["start-up", "lone-sends", *JMS, *STOMP, *MQTT, *AMQP, *LATENCY, *GROWTH]


def expand(names):
    """Replace groups by their workloads, and put all in the standard order."""
    chosen = {workload for name in names for workload in GROUPS.get(name, [name])}
    return [workload for workload in ALL if workload in chosen]


def measure(broker, workloads, timeout_s):
    """Yield a result for each workload. One that fails has an "error", and the rest go on."""
    if broker == "rabbitmq":
        workloads = [name for name in workloads if name in ("start-up", *STOMP)]
    elif broker == "floor":
        workloads = [name for name in workloads if name == "lone-sends"]
    elif broker == "artemis":  # It has no virtual topics as it is created.
        workloads = [name for name in workloads if name != "shared-20x5"]
    elif broker == "mosquitto":
        workloads = [name for name in workloads if name in OVER_MQTT]
    if broker not in MQTT_BROKERS:
        workloads = [name for name in workloads if name not in OVER_MQTT]
    if broker not in AMQP_BROKERS:
        workloads = [name for name in workloads if name not in AMQP]
    if not broker.startswith("mantou"):
        workloads = [name for name in workloads if name not in GROUPS["bounds"]]
    new_trial = partial(fresh_trial, BROKERS[broker], timeout_s)
    yield from _suite(new_trial, "JmsBench", [name for name in workloads if name in JMS])
    yield from _suite(new_trial, "StompBench", [name for name in workloads if name in STOMP])
    yield from _suite(new_trial, "MqttBench", [name for name in workloads if name in MQTT])
    yield from _suite(new_trial, "AmqpBench", [name for name in workloads if name in AMQP])
    for name in workloads:
        if name not in JMS + STOMP + MQTT + AMQP:
            yield _alone(new_trial, name)


def _suite(new_trial, client, workloads):
    """These share one broker and one client, so that both warm up as a running system does."""
    mqtt, amqp = client == "MqttBench", client == "AmqpBench"
    while workloads:
        with new_trial(mqtt=mqtt, amqp=amqp) as trial:
            if not (mqtt or amqp):  # Other connectors are open, so that start is not the same.
                yield {"workload": "start-up", "ms": trial.start_ms}
            try:
                for result in trial.results(client, *workloads, count=len(workloads)):
                    yield result | {"peak_mb": trial.peak_mb}
                    workloads = workloads[1:]
            except AssertionError as failure:
                yield {"workload": workloads[0], "error": str(failure)}
                workloads = workloads[1:]


def _alone(new_trial, name):
    with new_trial(mqtt=name in OVER_MQTT) as trial:
        try:
            if name in LATENCY:
                figures = trial.step("latency", LATENCY[name])
            elif name == "lone-sends":
                figures = trial.step(name)
            elif name in GROWTH:
                series, size = GROWTH[name]
                figures = series.measure(trial, size)
            else:
                figures = {"ms": trial.start_ms}
        except AssertionError as failure:
            figures = {"error": str(failure)}
    return {"workload": name, **figures}
