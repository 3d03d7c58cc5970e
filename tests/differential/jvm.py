"""A Java program that answers each line of JSON with another."""

import json
from pathlib import Path

from tests.support.activemq import broker_jars
from tests.support.java import compile_java, maven_file, maven_jars

SOURCES = Path(__file__).with_name("java")
_MQTT_CODEC = "org.fusesource.mqtt-client:mqtt-client:1.16"  # which ActiveMQ's connector needs
# Debian leaves these out. The rest that they need is in its packages.
_AMQP = ("org.apache.activemq:activemq-amqp:5.17.2", "org.apache.qpid:proton-j:0.33.10")


def build():
    return compile_java(
        SOURCES, jars=[*broker_jars(), *maven_jars(_MQTT_CODEC), *map(maven_file, _AMQP)]
    )


class Jvm:
    def __init__(self, main):
        self.process = build().start(main)

    def ask(self, verb, **request):
        self.process.tell(json.dumps({"verb": verb, **request}))
        answer = json.loads(self.process.expect(r"^\{.*")[0])
        self.process.stdout[-1] = ""  # A long run would otherwise keep every answer.
        return answer

    def close(self):
        self.process.kill()
