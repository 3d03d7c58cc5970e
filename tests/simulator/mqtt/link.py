"""A connection to the broker's real MQTT session. Packets wait in it, and are lost with it."""

from collections import deque

from tests.protocols.mqtt import device
from tests.protocols.mqtt.packets import parse


class Link(device.Link):
    """`tap` hears of each packet as the broker writes it, and of the broker's end of the link."""

    def __init__(self, broker, process, version, tap=None):
        super().__init__(broker)
        self.to_broker = deque()  # each packet's kind, its bytes, and what to note as it arrives
        self.to_device = deque()
        self.error = None  # for which the broker hung up
        self._process = process
        self._version = version
        self._tap = tap

    def feed(self, data):
        self.guarded(lambda: self.session.receive(data))

    def write(self, *chunks):
        if self._process.is_heard and not self.is_closed:
            [packet], rest = parse(b"".join(chunks), self._version)
            assert not rest
            self.to_device.append(packet)
            if self._tap is not None:
                self._tap.on_written(packet)

    reply = write

    def drop(self, error):
        if not self.is_closed:
            self.error = error
        super().drop(error)

    def close(self):
        if self._tap is not None and self._process.is_heard and not self.is_closed:
            self._tap.on_closed()
        super().close()
