"""A client that speaks MQTT 3.1.1 or AMQP sees the same on both brokers."""

from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.differential import amqp_scripts, mqtt_scripts
from tests.differential.configuration import Configuration, element
from tests.differential.jvm import Jvm
from tests.support.serve import MantouProcess


@pytest.fixture(scope="module")
def brokers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("brokers")
    (file := folder / "activemq.xml").write_text(str(Configuration(element("broker"))))
    with closing(Jvm("Host")) as host, MantouProcess(folder / "ours", mqtt=True, amqp=True) as ours:
        ports = host.ask("start", configuration=str(file), data=str(folder / "theirs"), every=True)
        yield SimpleNamespace(**{f"{name}_port": port for name, port in ports.items()}), ours


def play(scripts, script, broker):
    with scripts.Stage(broker) as stage:
        return script(stage)


def test_each_script_ends_as_it_does_on_activemq(brokers):
    theirs, ours = brokers
    for scripts in (mqtt_scripts, amqp_scripts):
        for script in scripts.SCRIPTS:
            assert play(scripts, script, ours) == play(scripts, script, theirs), script.__name__
    # ActiveMQ has these the wrong way round, so a device can lose what was sent as persistent.
    script = mqtt_scripts.qos_of_persistent_and_not
    assert [play(mqtt_scripts, script, each) for each in brokers] == [(0, 1), (2, 0)]
