"""One seed's run with MQTT's devices, which an audit lets finish all that they have begun."""

import re
from functools import partial

from mantou.core.model.address import topic
from mantou.core.model.settings import BrokerSettings, Policy
from tests.protocols.mqtt.device import FOR_EVER
from tests.protocols.mqtt.packets import Writer
from tests.simulator.mqtt.actions import Actions
from tests.simulator.mqtt.device import Device
from tests.simulator.mqtt.link import Link
from tests.simulator.mqtt.model import TOPICS, Model
from tests.simulator.mqtt.others import Producer, Witness
from tests.simulator.plan import MIRROR, MachinePlan
from tests.simulator.run import ACK_MS, Run

_FEATURES = ("retained", "wills", "expiry", "sharing", "large", "aimed cuts", "other protocols")
_MAX_ROUNDS = 1_000


class Plan(MachinePlan):
    def __init__(self, random):
        super().__init__(random)
        self.steps = random.choice([100, 200])
        self.features = [each for each in _FEATURES if random.random() < 0.6]
        self.topics = random.sample(TOPICS, random.randint(1, 3))
        self.versions = random.choices([3, 4, 5], [1, 2, 5], k=random.randint(2, 4))
        self.settings = BrokerSettings(
            advisories=random.random() < 0.2,
            default_policy=Policy(memory_bytes=random.choice([1_500, 1 << 20])),
            startup_destinations=(MIRROR,),
        )

    def __str__(self):
        return ", ".join(f"{k}={value}" for k, value in vars(self).items() if k != "settings")


class MqttWorld(Run):
    def __init__(self, seed, folder):
        super().__init__(seed, folder, Plan)
        self.model = Model(self.clock, self.history, self.machine.disk)
        self.devices = [Device(self, f"d{n}", each) for n, each in enumerate(self.plan.versions)]
        self.producer = Producer(self)
        self.witnesses = []
        if "other protocols" in self.plan.features:
            self.witnesses = [
                Witness(self, "the durable subscriber", topic("m.>"), "m/#"),
                Witness(self, "the queue", MIRROR, "VirtualTopic/news"),
            ]
        self.is_stopping = False

    def run(self):
        self._take_steps(Actions(self).step)
        self._end_faults()
        self.machine.leap(10_000)  # for the wills that wait
        self.audit()
        for device in self.devices:
            device.connect(clean=False, expiry_s=FOR_EVER)
        self.audit()
        self.machine.advance(2_200)
        self.is_stopping = True
        self._stop_for_good()

    def message_in(self, topic_name, payload):
        """None for an empty one."""
        if not payload:
            return None
        found = re.match(rb"<message (\d+)>", payload)
        message = found and self.model.messages.get(int(found[1]))
        is_intact = message and (message.topic, message.text.encode()) == (topic_name, payload)
        self.history.require(is_intact, f"{payload[:30]} on {topic_name} is not intact")
        return message

    def restart(self):
        self.history.note("the broker is asked to stop")
        self.is_stopping = True
        for device in self.devices:
            device.end_with_the_broker()
        self._stop_and_start()

    def audit(self):
        self.history.note("the faults stop")
        for device in self.devices:
            device.time_out()
        self._come_to_rest()
        for witness in self.witnesses:
            witness.connect()
        self._exchange_everything()
        self.history.note("audit")
        for device in self.devices:
            device.note_rest()
        self._note_rest()
        for device in self.devices:
            if device.is_ready:
                device.check_idle()
        for witness in self.witnesses:
            self.model.check_complete(witness.session)
        self._check_retained()
        self.history.check()
        self.machine.disk.weather = self._usual_weather()

    def _exchange_everything(self):
        for _ in range(_MAX_ROUNDS):
            self.machine.settle()
            if not self._has_traffic():
                self.machine.advance(ACK_MS)
                if not self._has_traffic():
                    return
            for device in self.devices:
                if device.has_traffic:
                    device.read(100)
                    device.connection.carry(100)
            for witness in self.witnesses:
                witness.acknowledge()
        self.history.require(False, "the exchanges never end")

    def _has_traffic(self):
        return any(each.has_traffic for each in [*self.devices, *self.witnesses])

    def _note_rest(self):
        for message in self.model.sent:
            if message.will is None:
                self.model.settle(message)
        self.model.failures_at_rest = self.machine.disk.failures

    def _check_retained(self):
        if "retained" not in self.plan.features:
            return
        process, writer = self.machine.process, Writer(4)
        link = process.accept(partial(Link, process=process, version=4))
        link.feed(writer.connect("") + writer.subscribe(1, {"#": 0}))
        self.machine.settle()
        link.close()
        given = [each for each in link.to_device if each.retain]
        for name in TOPICS:
            found = [self.message_in(name, each.payload) for each in given if each.topic == name]
            self.model.check_retained(name, found)

    def _end_process(self, *, is_clean):
        for each in [*self.devices, *self.witnesses, self.producer]:
            each.end_with_the_broker()
        self.is_stopping = True
        self.machine.end_process()
        self.is_stopping = False
        self.model.restarted_at = self.model.now()
        for device in self.devices:
            device.note_restart()

    def _check_recovery(self):
        for device in self.devices:
            device.note_restart()
        self._check_store()

    def _check_store(self):
        findings = self.machine.check_store()
        is_sound = not (findings.problems or findings.losses)
        self.history.require(is_sound, f"store check finds {findings.problems or findings.losses}")
        return findings
