"""The MQTT workloads run at small sizes. They check what arrives; no figure is judged here."""

import sys

import pytest

from benchmarks import brokers
from benchmarks.growth import SERIES
from benchmarks.trial import fresh_trial
from tests.interop.mqtt.paho_client import PahoClient
from tests.support.process import PATIENCE_S

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads /proc")


@pytest.fixture
def trial(mantou_only):
    with fresh_trial(brokers.pure_mantou, PATIENCE_S, mqtt=True) as trial:
        yield trial


def test_each_mqtt_workload_gives_its_figures(trial):
    names = ["mqtt-publishers-2", "mqtt-fan-out-3", "mqtt-sessions-3"]
    results = trial.results("MqttBench", *names, count=len(names))
    assert [result["workload"] for result in results if result["ms"]] == names
    for series in SERIES["mqtt-idle"], SERIES["mqtt-retained"]:
        assert series.measure(trial, 20).keys() >= series.figures.keys()


def test_message_that_is_not_the_expected_one_fails_the_workload(trial):
    client = PahoClient(trial.broker.mqtt_port, "3.1.1")
    client.publish("sites/0/0", (7).to_bytes(8).ljust(256), retain=True)
    client.disconnect()
    with pytest.raises(AssertionError, match="brought message 7"):
        trial.mqtt_step("collect", 1)
