"""The results as SVG."""

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from benchmarks.brokers import AMQP_BROKERS, MQTT_BROKERS, TITLES
from benchmarks.growth import SERIES
from benchmarks.tables import EMBEDDED, ON_POSTGRESQL, PERCENTILES, number
from benchmarks.workloads import AMQP, JMS, LATENCY, MQTT, STOMP

COLOURS = {
    "mantou": "#d55e00",
    "mantou-pure": "#f0b58c",
    "activemq-5": "#0072b2",
    "activemq-6": "#56b4e9",
    "artemis": "#009e73",
    "rabbitmq": "#999999",
    "mosquitto": "#cc79a7",
    "mantou-postgresql": "#e69f00",
    "activemq-postgresql": "#4b4b8f",
}
_PLAIN_NUMBERS = FuncFormatter(lambda value, _: number(value))
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "mantou",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def draw(results, folder, suffix=".svg"):
    """Write each chart that there are results for, and return the paths by name."""
    paths = {}
    with matplotlib.rc_context(_STYLE):
        figures = {
            "jms": _wall_times(results, EMBEDDED, JMS),
            "stomp": _wall_times(results, EMBEDDED, STOMP),
            "mqtt": _wall_times(results, MQTT_BROKERS, MQTT),
            "amqp": _wall_times(results, AMQP_BROKERS, AMQP),
            "postgresql": _wall_times(results, ON_POSTGRESQL, JMS + STOMP),
            "latency": _latency(results),
            "growth": _growth(results),
        }
        for name, figure in figures.items():
            if figure:
                paths[name] = folder / f"benchmark-{name}{suffix}"
                figure.savefig(paths[name], metadata={"Date": None})
    return paths


def _wall_times(results, brokers, workloads):
    brokers, workloads = results.having(brokers, workloads)
    rows = {name: {each: results.median(each, name) for each in brokers} for name in workloads}
    return _dots(rows, brokers, "Wall time in ms, on a logarithmic scale. Further left is faster.")


def _latency(results):
    brokers, workloads = results.having(TITLES, LATENCY)
    rows = {
        f"{name}, {label}": {each: results.median(each, name, key) for each in brokers}
        for name in workloads
        for key, label in PERCENTILES.items()
    }
    return _dots(rows, brokers, "Latency in ms, on a logarithmic scale. Further left is faster.")


def _dots(rows, brokers, caption):
    """Dots, since the length of a bar means nothing on a logarithmic scale."""
    if not rows:
        return None
    figure = Figure(figsize=(8, 1.2 + 0.34 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for broker, marker in zip(brokers, "osD^vPX", strict=False):
        values = [row[broker] or float("nan") for row in rows.values()]
        style = {"color": COLOURS[broker], "label": TITLES[broker], "markersize": 7}
        axes.plot(values, range(len(rows)), marker, zorder=3 + (broker == brokers[0]), **style)
    axes.set(xscale="log", xlabel=caption, ylim=(len(rows) - 0.5, -0.5))
    axes.set_yticks(range(len(rows)), list(rows))
    axes.xaxis.set_major_formatter(_PLAIN_NUMBERS)
    axes.tick_params(which="minor", labelbottom=False)
    axes.grid(color="#e4e4e4")
    figure.legend(loc="outside upper center", ncols=len(brokers), frameon=False)
    return figure


def _growth(results):
    workloads = {name: [f"{name}-{size}" for size in each.sizes] for name, each in SERIES.items()}
    measured = [name for name in SERIES if results.having(TITLES, workloads[name])[0]]
    if not measured:
        return None
    figure = Figure(figsize=(9, 0.4 + 2 * len(measured)), layout="constrained")
    lines = {}
    for name, row in zip(measured, figure.subplots(len(measured), 3, squeeze=False), strict=True):
        series = SERIES[name]
        for axes, (key, label) in zip(row, series.figures.items(), strict=False):
            for broker in results.having(TITLES, workloads[name])[0]:
                values = [results.median(broker, workload, key) for workload in workloads[name]]
                (lines[TITLES[broker]],) = axes.plot(
                    series.sizes, values, "o-", color=COLOURS[broker]
                )
            axes.set(xscale="log", xlabel=series.axis, title=label)
            axes.set_ylim(0, axes.get_ylim()[1] * 1.15)
            axes.set_xticks(series.sizes, [f"{size:,}" for size in series.sizes])
            axes.minorticks_off()
            axes.yaxis.set_major_formatter(_PLAIN_NUMBERS)
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=4, frameon=False)
    return figure
