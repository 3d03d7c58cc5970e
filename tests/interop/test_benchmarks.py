"""The benchmark runs, gathers its parts, and writes its report. No figure is judged here."""

import re
import sys

import pytest

from benchmarks import tables
from benchmarks.results import Recorder, Results
from tests.support.cache import ROOT
from tests.support.java import client_jars
from tests.support.process import Process

pytestmark = pytest.mark.usefixtures("mantou_only")


def benchmark(folder, *flags):
    command = [sys.executable, "-m", "benchmarks", "--results", folder, *flags]
    with Process(command, cwd=ROOT) as process:
        return process.wait(timeout=170), process.log


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads /proc")
def test_parts_gather_into_one_report_between_the_markers_of_a_page(tmp_path):
    client_jars()
    page = tmp_path / "page.md"
    page.write_text("Before\n<!-- results -->\nstale\n<!-- end of results -->\nAfter\n")

    for flags in (["-w", "start-up"], ["-w", "backlog-10000", "--update", page]):
        code, log = benchmark(tmp_path / "results", "-b", "mantou-pure", "-r", "1", *flags)
        assert code == 0, log

    text = page.read_text()
    assert text.startswith("Before\n") and text.endswith("\nAfter\n") and "stale" not in text
    assert re.search(r"\| `start-up` \| \d", text)
    assert re.search(r"\| Messages drained a second \| \d", text)


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads /proc")
def test_a_growth_series_runs_alone_at_any_size_and_fails_at_its_time_limit():
    def growth(*words):
        command = [sys.executable, "-m", "benchmarks.growth", "-b", "mantou-pure", *words]
        with Process(command, cwd=ROOT) as process:
            return process.wait(timeout=170), process.log

    code, log = growth("leaving-20", "purge-10")
    assert code == 0, log
    assert re.search(r"^purge-10: cpu_us \d.*, turn_ms \d", log, re.MULTILINE)
    assert growth("purge-100000000", "--timeout", "1") == (
        1,
        "purge-100000000: failed: No result within 1 s.",
    )


def test_page_without_markers_is_refused_before_anything_is_measured(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("Mine\n")
    code, log = benchmark(
        tmp_path / "results", "-b", "mantou-pure", "-w", "start-up", "--update", page
    )
    assert code == 2
    assert "<!-- results -->" in log
    assert page.read_text() == "Mine\n"
    assert not (tmp_path / "results").exists()


def test_each_mqtt_target_is_judged_against_the_fastest_of_its_own_peers(tmp_path):
    times = {
        "mqtt-publishers-32": {"mantou": 100, "activemq-6": 200, "artemis": 140, "mosquitto": 900},
        "mqtt-sessions-500": {"mantou": 100, "activemq-6": 500, "artemis": 600, "mosquitto": 10},
        "mqtt-fan-out-500": {"mantou": 140, "activemq-6": 10, "artemis": 10, "mosquitto": 100},
    }
    recorder = Recorder(tmp_path)
    recorder.record("disk", {"workload": "sync", "ms": 1})
    for workload, by_broker in times.items():
        for broker, ms in by_broker.items():
            recorder.record(broker, {"workload": workload, "ms": ms})

    text = tables.markdown(Results(tmp_path), {}, with_targets=True)

    assert dict(re.findall(r"`(mqtt-.*)`.* (met|missed) \|", text)) == {
        "mqtt-publishers-32": "missed",
        "mqtt-sessions-500": "met",
        "mqtt-fan-out-500": "met",
    }


@pytest.mark.parametrize(
    ("classic_ms", "artemis_ms", "verdict"),
    [(1000, 300, "met"), (999, 5000, "missed"), (5000, 299, "missed")],
)
def test_amqp_target_with_a_ratio_for_each_peer_needs_both(
    tmp_path, classic_ms, artemis_ms, verdict
):
    recorder = Recorder(tmp_path)
    recorder.record("disk", {"workload": "sync", "ms": 1})
    for broker, ms in {"mantou": 100, "activemq-6": classic_ms, "artemis": artemis_ms}.items():
        recorder.record(broker, {"workload": "amqp-durable-500", "ms": ms})

    assert f"| 10× and 3×, {verdict} |" in tables.markdown(Results(tmp_path), {}, with_targets=True)
