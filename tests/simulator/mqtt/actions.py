"""The steps among which a seed with MQTT chooses. A packet moves only when a step carries it."""

from functools import partial

from mantou.core.model.address import topic
from tests.protocols.mqtt.device import FOR_EVER
from tests.simulator.chooser import Chooser
from tests.simulator.mqtt.connection import SHARED_FILTERS
from tests.simulator.mqtt.model import Message, matches

_FILTERS = ("m/a", "m/b", "m/+", "m/#", "m/a/#", "+/a", "+/+", "#", "VirtualTopic/news")


class Actions(Chooser):
    def __init__(self, world):
        super().__init__(world, WEIGHTS, 0.7)
        self._filters = [f for f in _FILTERS if any(matches(f, t) for t in world.plan.topics)]

    def _ready(self):
        """A device that can send, or None once one has been told to connect."""
        device = self._pick(self._world.devices)
        if device.is_ready:
            return device
        if device.connection is None or device.connection.is_over:
            self._connect(device)
        return None

    def _message(self):
        world = self._world
        address = topic(self._pick(world.plan.topics).replace("/", "."))
        message = Message(next(world.numbers), address, "red", qos=self._pick([0, 1, 1, 2, 2, 2]))
        world.model.messages[message.number] = message
        message.is_retained = self._maybe("retained", 0.3)
        if message.is_retained and self._random.random() < 0.2:
            message.padding = 0
        elif self._maybe("large", 0.1):
            message.padding = self._pick([100, 400])
        return message

    def _connect(self, device):
        expiries_s = [FOR_EVER] * 4 + [0] + [2, 5, 20] * ("expiry" in self._features)
        device.connect(
            clean=self._random.random() < 0.12,
            expiry_s=self._pick(expiries_s),
            will_message=self._message() if self._maybe("wills", 0.6) else None,
            delay_s=self._pick([0, 0, 1, 3]),
            quota=self._pick([1, 3, 0xFFFF]),
        )

    def _carry(self, device, count):
        if self._maybe("aimed cuts", 0.04):
            self._world.machine.disk.weather.calls_until_cut = self._random.randint(1, 6)
        device.connection.carry(count)

    def _perhaps_carry(self, device):
        if self._random.random() < 0.7:
            self._carry(device, 100)

    def publish(self):
        if device := self._ready():
            for _ in range(self._pick([1, 1, 2, 4])):
                message = self._message()
                if device.version == 5 and self._maybe("expiry", 0.25):
                    message.lifetime_s = self._pick([1, 3])
                device.publish(message)
            self._perhaps_carry(device)

    def publish_behind_a_refusal(self):
        """The first one's write fails, while the second waits for the next."""
        if (device := self._ready()) is None:
            return
        machine = self._world.machine
        weather = machine.disk.weather
        weather.stall_ms = 3
        for _ in range(2):
            device.publish(self._message())
            device.connection.carry(100)
            machine.settle()
        odds, weather.odds = weather.odds, {"write": 1}
        enough = machine.disk.failures + 2  # of the commit log, and then of the tables
        machine.advance(3, turns=0)
        for _ in range(20):
            machine.turn(machine.disk.failures < enough)
        weather.odds = odds
        machine.settle()

    def send_by_another_protocol(self):
        for _ in range(self._pick([1, 3]) * ("other protocols" in self._features)):
            self._world.producer.send(self._message())

    def consume_by_another_protocol(self):
        if witness := self._pick(self._world.witnesses):
            witness.connect()
            witness.acknowledge()

    def subscribe(self):
        if device := self._ready():
            is_shared = device.version == 5 and self._maybe("sharing", 0.4)
            text = self._pick(SHARED_FILTERS if is_shared else self._filters)
            device.subscribe(text, self._pick([0, 1, 2, 2]))
            self._perhaps_carry(device)

    def unsubscribe(self):
        if (device := self._ready()) and (old := self._pick(device.session.filters)):
            device.unsubscribe(old.text)
            self._perhaps_carry(device)

    def exchange(self):
        """One step, of a few exchanges or of all."""
        if device := self._pick(each for each in self._world.devices if each.has_traffic):
            count = self._pick([1, 2, 100, 100])
            device.read(count)
            if self._random.random() < 0.8:
                self._carry(device, count)

    def interrupt_an_exchange(self):
        """At any of its steps, before or after the broker has been handed that."""
        if (device := self._pick(each for each in self._world.devices if each.is_ready)) is None:
            return
        if self._random.random() < 0.6:  # So that there are some in both directions.
            device.subscribe(self._pick(self._filters), 2)
            for _ in range(3):
                device.publish(self._message())
        for _ in range(self._random.randint(1, 3)):
            device.connection.carry(100)
            self._world.machine.settle()
            device.read(100)
        if self._random.random() < 0.5:
            device.connection.carry(self._pick([1, 100]))
            self._world.machine.turn(self._random.randint(0, 4))
        self._pick([device.cut, partial(self._connect, device), self.cut_power])()

    def take_over(self):
        self._connect(self._pick(self._world.devices))

    def cut_a_connection(self):
        device = self._pick(self._world.devices)
        device.cut() if self._random.random() < 0.7 else device.abandon("cut")

    def disconnect(self):
        if device := self._ready():
            device.disconnect(keeps_will=self._random.random() < 0.2)
            self._perhaps_carry(device)

    def pass_time(self):
        ms = self._pick([5, 20, 100, 700, 1_100, 2_100])
        self._world.history.note(f"{ms} ms pass")
        self._world.machine.advance(ms, turns=self._pick([None, 3]))

    def stall(self):
        self._world.machine.disk.weather.stall_ms = self._pick([15, 1_300])

    def audit(self):
        self._world.audit()

    def fill_or_free_disk(self):
        self._world.fill_or_free_disk()

    def cut_power(self):
        self._world.cut_power()

    def restart(self):
        self._world.restart()


# One with a weight of 8 or more is in every seed.
WEIGHTS = {
    Actions.exchange: 40,
    Actions.publish: 22,
    Actions.subscribe: 12,
    Actions.pass_time: 8,
    Actions.send_by_another_protocol: 4,
    Actions.consume_by_another_protocol: 4,
    Actions.interrupt_an_exchange: 5,
    Actions.take_over: 2,
    Actions.cut_a_connection: 2,
    Actions.unsubscribe: 2,
    Actions.disconnect: 2,
    Actions.audit: 2,
    Actions.cut_power: 1,
    Actions.publish_behind_a_refusal: 1,
    Actions.stall: 1,
    Actions.fill_or_free_disk: 0.7,
    Actions.restart: 0.5,
}
