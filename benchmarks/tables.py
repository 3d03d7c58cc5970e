"""The results as Markdown. A ratio is the peer's figure over Mantou's: above 1, Mantou leads."""

import itertools

from benchmarks.brokers import AMQP_BROKERS, MQTT_BROKERS, TITLES
from benchmarks.growth import SERIES
from benchmarks.workloads import AMQP, JMS, LATENCY, MQTT, STOMP

CLASSIC = ("activemq-5", "activemq-6")
EMBEDDED = ("mantou", "mantou-pure", *CLASSIC, "artemis", "rabbitmq")
ON_POSTGRESQL = ("mantou-postgresql", "activemq-postgresql")
PERCENTILES = {"p50_ms": "p50", "p99_ms": "p99", "p999_ms": "p99.9"}
# The ratios that the project aims for, against the faster ActiveMQ Classic.
TARGETS = {
    "topic-1": 1,
    "topic-100": 1.5,
    "topic-500": 4,
    "queue-1": 1.5,
    "queue-100": 1.5,
    "queue-500": 1.5,
    "durable-100": 3,
    "durable-500": 15,
    "shared-20x5": 2,
    "producers-32": 1.5,
    "transient": 1,
    "offline-1000": 40,
    "catch-up": 4,
    "start-up": 2,
    "peak memory": 4,
}
DATABASE_TARGETS = {"queue-1": 1, "durable-100": 3, "producers-32": 3, "catch-up": 3}
MQTT_TARGETS = {"mqtt-publishers-32": 1.5, "mqtt-sessions-500": 5, "mqtt-fan-out-500": 1 / 1.5}
# Where a target is a pair, it is one for each of the workload's peers.
AMQP_TARGETS = {**dict.fromkeys(AMQP, 1), "amqp-durable-500": (10, 3)}
# The targets that are set against the fastest of other peers.
TARGET_PEERS = {
    "mqtt-publishers-32": ("Classic", "Artemis"),
    "mqtt-sessions-500": ("Classic", "Artemis"),
    "mqtt-fan-out-500": ("Mosquitto",),
    **dict.fromkeys(AMQP, ("Classic", "Artemis")),
}
# Sends that must be synced one after another. A topic with no durable subscriber stores none.
LONE_SYNCS = {
    **dict.fromkeys(("queue-1", "queue-100", "queue-500", "durable-100", "durable-500"), 100),
    "shared-20x5": 100,
    "producers-32": 250,
    "offline-1000": 300,
    "mqtt-publishers-32": 250,
    "mqtt-sessions-500": 50,
}


def markdown(results, charts, *, with_targets):
    """`charts` has the address of each chart that was drawn, by name."""
    jms = ["start-up", *JMS]
    targets, mqtt_targets, amqp_targets, database_targets = (
        each if with_targets else {}
        for each in (TARGETS, MQTT_TARGETS, AMQP_TARGETS, DATABASE_TARGETS)
    )
    sections = [
        ("JMS workloads", _wall_times(results, EMBEDDED[:-1], jms, targets), "jms"),
        ("STOMP workloads", _wall_times(results, EMBEDDED, STOMP, {}), "stomp"),
        ("MQTT workloads", _wall_times(results, MQTT_BROKERS, MQTT, mqtt_targets), "mqtt"),
        ("AMQP workloads", _wall_times(results, AMQP_BROKERS, AMQP, amqp_targets), "amqp"),
        (
            "On PostgreSQL",
            _wall_times(results, ON_POSTGRESQL, JMS + STOMP, database_targets),
            "postgresql",
        ),
        ("Broker CPU, ms a round", _cpu(results), None),
        ("Lower bounds, ms a round", _floor(results), None),
        ("100 confirmed sends, beside a server that only syncs", _lone_sends(results), None),
        ("Latency, ms", _latency(results), "latency"),
        ("Growth", _growth(results), "growth"),
    ]
    parts = [
        f"Measured on {'; '.join(sorted(results.machines))}. Times are medians in ms, with the "
        "fastest and slowest timed round in brackets. A ratio is the peer's figure over Mantou's."
    ]
    for title, table, chart in sections:
        if table:
            parts += [f"## {title}", table]
        if chart in charts:
            parts.append(f"![{title}]({charts[chart]})")
    return "\n\n".join(parts) + "\n"


def number(value):
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _table(header, rows):
    if not rows:
        return ""
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _wall_times(results, brokers, workloads, targets):
    ours = brokers[0]
    brokers, workloads = results.having(brokers, workloads)
    rivals = {
        "Classic": [each for each in brokers if each.startswith("activemq")],
        "Artemis": [each for each in brokers if each == "artemis"],
        "RabbitMQ": [each for each in brokers if each == "rabbitmq"],
        "Mosquitto": [each for each in brokers if each == "mosquitto"],
    }
    rivals = {title: members for title, members in rivals.items() if members}

    def comparison(name, figures):
        ratios = {title: _ratio(figures, ours, members) for title, members in rivals.items()}
        cells = [f"{ratio:.2f}×" if ratio else "" for ratio in ratios.values()]
        deciding = [ratios.get(title) for title in TARGET_PEERS.get(name, ["Classic"])]
        return [*cells, _verdict(deciding, targets.get(name))] if targets else cells

    rows = [
        [
            f"`{name}`",
            *(_time(results, each, name) for each in brokers),
            *comparison(name, {each: results.median(each, name) for each in brokers}),
        ]
        for name in workloads
    ]
    peaks = {each: _peak(results, each, workloads) for each in brokers}
    if any(peaks.values()):
        cells = [*map(number, peaks.values()), *comparison("peak memory", peaks)]
        rows.append(["Peak memory, MB", *cells])
    header = ["Workload", *map(TITLES.get, brokers), *(f"Ratio to {title}" for title in rivals)]
    return _table([*header, "Target"] if targets else header, rows)


def _time(results, broker, workload):
    rounds = results.timed_rounds(broker, workload)
    text = number(results.median(broker, workload))
    if len(rounds) > 1:
        text += f" ({number(min(rounds))}–{number(max(rounds))})"
    return _with_failures(results, broker, workload, text)


def _figure(results, broker, workload, key):
    return _with_failures(results, broker, workload, number(results.median(broker, workload, key)))


def _with_failures(results, broker, workload, text):
    failures = len(results.values(broker, workload, "error"))
    return f"{text} failed {failures}×".strip() if failures else text


def _peak(results, broker, workloads):
    peaks = [peak for name in workloads for peak in results.values(broker, name, "peak_mb")]
    return max(peaks, default=None)


def _ratio(figures, ours, rivals):
    theirs = [figures[each] for each in rivals if figures[each]]
    return min(theirs) / figures[ours] if theirs and figures.get(ours) else None


def _verdict(ratios, target):
    if not (all(ratios) and target):
        return ""
    targets = target if isinstance(target, tuple) else (target,)
    is_met = all(ratio >= least for ratio, least in zip(ratios, itertools.cycle(targets)))
    return f"{' and '.join(f'{each:.2g}×' for each in targets)}, {'met' if is_met else 'missed'}"


def _cpu(results):
    brokers, workloads = results.having(TITLES, JMS + STOMP + MQTT + AMQP)
    rows = [
        [f"`{name}`", *(number(results.median(each, name, "broker_cpu_ms")) for each in brokers)]
        for name in workloads
    ]
    return _table(["Workload", *map(TITLES.get, brokers)], rows)


def _floor(results):
    sync_ms = results.median("disk", "sync")
    rows = [
        [
            f"`{name}`",
            number(results.median("mantou", name)),
            number(sync_ms * LONE_SYNCS.get(name.removeprefix("amqp-"), 0)),
            number(results.median("mantou", name, "client_cpu_ms")),
        ]
        for name in results.having(["mantou"], JMS + MQTT + AMQP)[1]
    ]
    header = ["Workload", "Mantou", "Syncs that cannot overlap", "The client's own CPU"]
    return rows and f"A bare write and sync takes {number(sync_ms)} ms.\n\n{_table(header, rows)}"


def _lone_sends(results):
    brokers = results.having(["floor", *EMBEDDED], ["lone-sends"])[0]
    figures = {each: results.median(each, "lone-sends") for each in brokers}
    classic = [each for each in CLASSIC if each in figures]
    rows = []
    for each in brokers:
        ratio = _ratio(figures, each, classic)
        cpu = number(results.median(each, "lone-sends", "broker_cpu_ms"))
        time = _time(results, each, "lone-sends")
        rows.append([TITLES[each], time, cpu, f"{ratio:.2f}×" if ratio else ""])
    return _table(["Broker", "ms", "Broker CPU, ms", "Ratio to Classic"], rows)


def _latency(results):
    rows = [
        [
            f"`{name}`",
            TITLES[broker],
            *(_figure(results, broker, name, key) for key in (*PERCENTILES, "samples")),
        ]
        for name in LATENCY
        for broker in results.having(TITLES, [name])[0]
    ]
    return _table(["Workload", "Broker", *PERCENTILES.values(), "Samples"], rows)


def _growth(results):
    rows = []
    for name, series in SERIES.items():
        workloads = [f"{name}-{size}" for size in series.sizes]
        sizes = f"{', '.join(f'{size:,}' for size in series.sizes)} {series.axis}"
        for broker in results.having(TITLES, workloads)[0]:
            for key, label in series.figures.items():
                cells = [_figure(results, broker, workload, key) for workload in workloads]
                rows.append([sizes, TITLES[broker], label, *cells])
                sizes = ""
    return _table(["Sizes", "Broker", "Figure", "Small", "Medium", "Large"], rows)
