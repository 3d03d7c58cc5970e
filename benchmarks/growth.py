"""Workloads that are run at three sizes, to see which costs grow.

`python -m benchmarks.growth` runs some of them at any size, and only prints the figures.
"""

import resource
import shlex
import signal
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import click

from benchmarks import brokers, stress
from benchmarks.trial import fresh_trial


@dataclass(frozen=True)
class Series:
    axis: str
    sizes: tuple[int, int, int]
    measure: Callable  # (trial, size) -> a figure for each key of `figures`
    figures: dict[str, str]  # the chart shows the first three
    mqtt: bool = False


def _unit_costs(step, trial, size):
    result = trial.step(step, size)
    return result | {
        "cpu_us": result["broker_cpu_ms"] * 1000 / result["units"],
        "wall_us": result["ms"] * 1000 / result["units"],
        "peak_mb": trial.peak_mb,
    }


def _absent_subscribers(manner, trial, size):
    trial.step(f"subscribe{manner}", size)
    before = trial.bytes_at_rest()
    result = _unit_costs("publish", trial, size)
    stored = trial.bytes_at_rest() - before
    trial.step(f"collect{manner}")
    return result | {"stored_bytes": stored / result["published"]}


def _backlog(trial, size):
    trial.step("fill", size)
    peak_while_filling = trial.peak_mb
    restart_ms = trial.crash_and_restart_ms()
    drained = trial.step("drain", size)
    return {
        "peak_mb": max(peak_while_filling, trial.peak_mb),
        "restart_ms": restart_ms,
        "drained_per_s": size * 1000 / drained["ms"],
    }


def _idle_connections(trial, size):
    return trial.mqtt_step("idle", size) | {"peak_mb": trial.peak_mb}


def _retained(trial, size):
    figures = trial.mqtt_step("retain", size) | trial.mqtt_step("look-up", size)
    figures["peak_mb"] = trial.peak_mb
    if getattr(trial.broker, "forgets_retained", False):
        return figures | trial.mqtt_step("collect", size)
    # A clean stop, since that is when Mosquitto writes them.
    trial.restart()
    figures["restarted_answer_us"] = trial.mqtt_step("look-up", size)["answer_us"]
    return figures | trial.mqtt_step("collect", size) | {"restarted_mb": trial.peak_mb}


_PEAK = {"peak_mb": "Peak memory, MB"}
_PUBLISH_COSTS = {
    "cpu_us": "Broker CPU a publish, µs",
    "wall_us": "Time a publish, µs",
    "stored_bytes": "Bytes stored a publish",
    **_PEAK,
}
_TURN = {"turn_cpu_ms": "Longest turn, ms of CPU", "turn_ms": "Longest turn, ms"}
_WRITTEN = {"written_bytes": "Bytes written an ack"}
_SMALL_MEMORY = {"max_memory_bytes": "64mb"}
# Each queue has advisory topics too.
_MANY_DESTINATIONS = {"max_destinations": "2000000"}


def _bound(scenario, axis, sizes, figures, settings=None):
    return Series(axis, sizes, partial(stress.run, scenario, settings), figures | _TURN)


def _cpu(unit):
    return {"cpu_us": f"Broker CPU {unit}, µs"}


# These use Mantou's settings and HTTP API, so no other broker takes part.
BOUNDS = {
    "selectors": _bound(
        stress.selectors, "selectors on a queue", (10, 1_000, 10_000), _cpu("a message")
    ),
    "durable-selectors": _bound(
        partial(stress.selectors, durable=True),
        "durable subscribers with selectors",
        (10, 1_000, 10_000),
        _cpu("a message"),
    ),
    "ack-window": _bound(
        stress.ack_window,
        "unacknowledged messages",
        (10, 20_000, 200_000),
        _cpu("an ack") | _WRITTEN,
        {"max_transaction_messages": "1000000"},  # which also limits a prefetch
    ),
    "ack-stuck": _bound(
        stress.ack_stuck,
        "acks after a stuck message",
        (10, 20_000, 200_000),
        _cpu("an ack") | _WRITTEN,
    ),
    "shared-ack": _bound(
        stress.shared_ack,
        "members with 1,000 unacknowledged each",
        (1, 10, 100),
        _cpu("an ack") | _WRITTEN,
    ),
    "shared-groups": _bound(
        stress.shared_groups,
        "shared subscriptions",
        (1, 1_000, 10_000),
        _cpu("a publish") | {"stored_bytes": "Bytes stored a publish"},
    ),
    "wildcard-ack": _bound(
        stress.wildcard_ack,
        "queues under a wildcard",
        (10, 20_000, 200_000),
        _cpu("an ack"),
        _MANY_DESTINATIONS,
    ),
    "leaving": _bound(
        stress.leaving, "consumers that leave a queue", (1_000, 20_000, 200_000), _cpu("a consumer")
    ),
    "schedules": _bound(
        stress.schedules,
        "waiting non-persistent schedules",
        (10, 40_000, 400_000),
        _cpu("a firing"),
    ),
    "catch-up-topics": _bound(
        stress.catch_up_topics,
        "topics to catch up on",
        (1, 10_000, 100_000),
        _cpu("a message") | {"commits": "Commits"},
        _MANY_DESTINATIONS,
    ),
    "idle-topics": _bound(
        stress.idle_topics,
        "topics used once",
        (10_000, 100_000, 1_000_000),
        _PEAK | _cpu("a topic"),
    ),
    "large-readers": _bound(
        stress.large_readers, "readers of 10 MB, limit 64 MB", (6, 60, 600), _PEAK, _SMALL_MEMORY
    ),
    "large-messages": _bound(
        stress.large_messages,
        "readers of different 10 MB, limit 64 MB",
        (6, 60, 600),
        _PEAK,
        _SMALL_MEMORY,
    ),
    "compressed": _bound(
        stress.compressed,
        "compressed messages of 4 MB, limit 64 MB",
        (10, 100, 1_000),
        _PEAK,
        _SMALL_MEMORY,
    ),
    "transaction": _bound(
        stress.transaction, "MB in a transaction", (5, 50, 500), {"grown_mb": "Memory taken, MB"}
    ),
    "busy-queues": _bound(
        stress.busy_queues,
        "busy queues",
        (100, 10_000, 100_000),
        _cpu("a message"),
        _MANY_DESTINATIONS,
    ),
    "purge": _bound(
        stress.purge,
        "messages under a purge by selector",
        (10_000, 100_000, 1_000_000),
        _cpu("a message"),
    ),
    "metrics": _bound(
        stress.metrics,
        "queues in /metrics",
        (1_000, 10_000, 100_000),
        _cpu("a queue"),
        _MANY_DESTINATIONS,
    ),
}
SERIES = {
    "fan-out": Series(
        "connected subscribers",
        (50, 500, 5_000),
        partial(_unit_costs, "fan-out"),
        {"cpu_us": "Broker CPU a delivery, µs", "wall_us": "Time a delivery, µs", **_PEAK},
    ),
    "absent": Series(
        "offline subscriptions",
        (1_000, 10_000, 100_000),
        partial(_absent_subscribers, ""),
        _PUBLISH_COSTS,
    ),
    "absent-selective": Series(
        "offline subscriptions with selectors",
        (1_000, 10_000, 100_000),
        partial(_absent_subscribers, "-selectively"),
        _PUBLISH_COSTS,
    ),
    "backlog": Series(
        "waiting messages of 1 KB",
        (10_000, 100_000, 1_000_000),
        _backlog,
        {
            "restart_ms": "Restart after kill -9, ms",
            "drained_per_s": "Messages drained a second",
            **_PEAK,
        },
    ),
    "destinations": Series(
        "queues",
        (100, 1_000, 10_000),
        partial(_unit_costs, "destinations"),
        {"cpu_us": "Broker CPU a message, µs", "wall_us": "Time a message, µs", **_PEAK},
    ),
    "bodies": Series(
        "KB a body",
        (100, 1_000, 10_000),
        partial(_unit_costs, "bodies"),
        {"cpu_us": "Broker CPU a MB, µs", "wall_us": "Time a MB, µs", **_PEAK},
    ),
    "mqtt-idle": Series(
        "idle MQTT connections",
        (100, 1_000, 10_000),
        _idle_connections,
        {"connected_mb": "Memory, MB", "subscribed_mb": "With a subscription each, MB", **_PEAK},
        mqtt=True,
    ),
    "mqtt-retained": Series(
        "retained messages",
        (1_000, 10_000, 1_000_000),
        _retained,
        {
            "answer_us": "Answer to a subscriber, µs",
            "retained_per_s": "Messages retained a second",
            **_PEAK,
            "restarted_answer_us": "Answer after a restart, µs",
            "restarted_mb": "Peak memory after a restart, MB",
        },
        mqtt=True,
    ),
    **BOUNDS,
}


def _on_store(make_broker, url, folder, stack, **options):
    broker = make_broker(folder, stack, **options)
    broker.flags += ["--store", url]
    return broker


def _rows(context, parameter, words):
    rows = []
    for word in words:
        name, _, size = word.rpartition("-")
        if word in SERIES:
            rows += [(word, each) for each in SERIES[word].sizes]
        elif name in SERIES and size.isdecimal() and int(size):
            rows.append((name, int(size)))
        else:
            raise click.BadParameter(f"{word!r} is not one of {', '.join(SERIES)}, or NAME-SIZE.")
    return rows


@click.command(epilog=f"Series: {', '.join(SERIES)}.")
@click.argument("rows", nargs=-1, required=True, callback=_rows)
@click.option(
    "-b",
    "--broker",
    type=click.Choice([name for name in brokers.BROKERS if name.startswith("mantou")]),
    default="mantou",
    show_default=True,
)
@click.option("--command", help="Run this in place of `mantou`, such as another checkout's.")
@click.option(
    "--store", help="A database's URL, in place of the embedded store. Give an empty one."
)
@click.option(
    "--timeout",
    "timeout_s",
    type=click.IntRange(min=1),
    default=300,
    show_default=True,
    help="Seconds after which a row, or a step of one, counts as failed.",
)
def main(rows, broker, command, store, timeout_s):
    """Run each series at its three sizes, or at the one that follows its name: selectors-400."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    make_broker = brokers.BROKERS[broker]
    if command:
        make_broker = partial(make_broker, command=tuple(shlex.split(command)))
    if store:
        make_broker = partial(_on_store, make_broker, store)
    has_failed = False
    for name, size in rows:
        series = SERIES[name]
        with fresh_trial(make_broker, timeout_s, mqtt=series.mqtt) as trial:
            try:
                figures = series.measure(trial, size)
                text = ", ".join(f"{key} {figures[key]:,.1f}" for key in series.figures)
            except AssertionError as failure:
                has_failed, text = True, f"failed: {failure}"
        click.echo(f"{name}-{size}: {text}")
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
