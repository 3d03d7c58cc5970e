"""The benchmark's client for AMQP runs, and checks what arrives. No figure is judged here."""

import json
import sys

import pytest

from benchmarks import trial


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads /proc")
def test_amqp_workload_gives_its_figures(broker):
    lines = trial.build("AmqpBench").run(
        "AmqpBench", broker.amqp_port, broker.pid, "amqp-durable-1"
    )
    (result,) = map(json.loads, lines)
    assert (result["workload"], len(result["rounds_ms"])) == ("amqp-durable-1", 3)
