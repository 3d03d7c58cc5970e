"""Workloads that are run at 1, 10 and 100 times a base size, to see which costs grow."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

FACTORS = (1, 10, 100)


@dataclass(frozen=True)
class Series:
    axis: str
    base_size: int
    measure: Callable  # (trial, size) -> a figure for each key of `figures`
    figures: dict[str, str]  # the chart shows the first three

    @property
    def sizes(self):
        return [self.base_size * factor for factor in FACTORS]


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


_PEAK = {"peak_mb": "Peak memory, MB"}
_PUBLISH_COSTS = {
    "cpu_us": "Broker CPU a publish, µs",
    "wall_us": "Time a publish, µs",
    "stored_bytes": "Bytes stored a publish",
    **_PEAK,
}
SERIES = {
    "fan-out": Series(
        "connected subscribers",
        50,
        partial(_unit_costs, "fan-out"),
        {"cpu_us": "Broker CPU a delivery, µs", "wall_us": "Time a delivery, µs", **_PEAK},
    ),
    "absent": Series(
        "offline subscriptions", 1_000, partial(_absent_subscribers, ""), _PUBLISH_COSTS
    ),
    "absent-selective": Series(
        "offline subscriptions with selectors",
        1_000,
        partial(_absent_subscribers, "-selectively"),
        _PUBLISH_COSTS,
    ),
    "backlog": Series(
        "waiting messages of 1 KB",
        10_000,
        _backlog,
        {
            "restart_ms": "Restart after kill -9, ms",
            "drained_per_s": "Messages drained a second",
            **_PEAK,
        },
    ),
    "destinations": Series(
        "queues",
        100,
        partial(_unit_costs, "destinations"),
        {"cpu_us": "Broker CPU a message, µs", "wall_us": "Time a message, µs", **_PEAK},
    ),
    "bodies": Series(
        "KB a body",
        100,
        partial(_unit_costs, "bodies"),
        {"cpu_us": "Broker CPU a MB, µs", "wall_us": "Time a MB, µs", **_PEAK},
    ),
}
