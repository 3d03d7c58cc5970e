"""Each real MQTT client plays the same device, for a JMS and a STOMP program.

A device has the persistent session NAME. Given a count of 0, it subscribes to NAME/commands/+ at
QoS 2, and leaves. Given more, it only resumes its session, and answers that many commands on
VirtualTopic/NAME at QoS 2, each with "TOPIC QOS PAYLOAD".
"""

import os
import shutil
from pathlib import Path

import pytest

from tests.interop.mqtt.paho_client import PahoClient
from tests.support.java import compile_java, maven_jars
from tests.support.node import node_modules
from tests.support.process import Process
from tests.support.requirements import require

NODE_PROGRAM = Path(__file__).parents[1] / "mqtt_node"
JAVA_CLIENTS = (
    "org.eclipse.paho:org.eclipse.paho.client.mqttv3:1.2.5",
    "com.hivemq:hivemq-mqtt-client:1.3.17",
)


def build():
    return compile_java(Path(__file__).with_name("java"), jars=maven_jars(*JAVA_CLIENTS))


def paho_python(broker, version, name, count):
    client = PahoClient(broker.mqtt_port, version, session=name)
    if not count:
        client.subscribe(f"{name}/commands/+", 2)
    for _ in range(count):
        command = client.receive()
        reply = f"{command.topic} {command.qos} {command.payload.decode()}"
        client.publish(f"VirtualTopic/{name}", reply, 2)
    client.disconnect()


def mosquitto_clients(broker, version, name, count):
    require(shutil.which("mosquitto_sub"), "Mosquitto's clients: apt-get install mosquitto-clients")

    def run(tool, *flags):
        common = ("-h", "127.0.0.1", "-p", broker.mqtt_port, "-V", version.replace(".", ""))
        with Process([tool, *common, "-q", 2, *flags]) as process:
            return process.succeed()

    session = ("mosquitto_sub", "-c", "-i", name)
    if not count:
        run(*session, "-t", f"{name}/commands/+", "-E")
        return
    # The tool insists on a filter.
    for reply in run(*session, "-t", f"{name}/unused", "-C", count, "-F", "%t %q %p"):
        run("mosquitto_pub", "-t", f"VirtualTopic/{name}", "-m", reply)


def mqtt_js(broker, version, name, count):
    command = ["node", NODE_PROGRAM / "device.js", broker.ws_url, version, name, count]
    with Process(command, env=os.environ | {"NODE_PATH": str(node_modules(NODE_PROGRAM))}) as node:
        node.succeed()


def paho_java(broker, version, name, count):
    build().run("PahoDevice", broker.mqtt_port, name, count)


def hivemq_java(broker, version, name, count):
    build().run("HiveMqDevice", broker.mqtt_port, name, count)


@pytest.mark.parametrize(
    ("device", "version"),
    [
        *(
            (device, version)
            for device in (paho_python, mosquitto_clients)
            for version in ("3.1", "3.1.1", "5")
        ),
        (mqtt_js, "3.1.1"),
        (mqtt_js, "5"),
        (paho_java, "3.1.1"),
        (hivemq_java, "5"),
    ],
)
def test_device_answers_what_jms_and_stomp_sent_while_it_was_away(
    broker, java, stomp_py, name, device, version
):
    device(broker, version, name, 0)
    service = stomp_py()

    def answer():
        service.subscribe(f"/topic/VirtualTopic.{name}")
        service.send(f"/topic/{name}.commands.all", "from STOMP")
        device(broker, version, name, 2)

    java("MqttSteps.commandADevice", answer=answer)
    assert service.take(2) == [
        f"{name}/commands/all 2 {text}" for text in ("馒头 🥟", "from STOMP")
    ]
