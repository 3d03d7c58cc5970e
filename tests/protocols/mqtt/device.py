"""An MQTT client on the core's harness: real bytes, no socket, and time under a test's hand."""

import asyncio
import itertools

from mantou.core.model.access import User
from mantou.core.model.errors import AccessDenied, BrokerError, ProtocolError
from mantou.protocols.deflated import Deflated, inflate
from mantou.protocols.link import Context
from mantou.protocols.mqtt.session import MqttSession
from tests.protocols.mqtt.packets import Writer, parse

NO_LOCAL, RETAIN_AS_PUBLISHED, IF_NEW, NOT_RETAINED = 4, 8, 16, 32
FOR_EVER = 0xFFFF_FFFF


class Logins:
    """Any name is let in with the password "secret", once the harness has rights."""

    def __init__(self, required):
        self.required = required

    async def authenticate(self, name, password, peer):
        if password != "secret":
            raise AccessDenied("The name or the password is wrong.")
        return User(name, frozenset({name}))


class Link:
    """What a socket is to a session."""

    name, host = "device:1", "device"
    session_type, logins_type = MqttSession, Logins

    def __init__(self, broker, **options):
        self.output = b""
        self.is_closed = False
        self.read_timeout_ms = 0
        self.client = None
        logins = self.logins_type(required=type(broker.access).__name__ != "OpenAccess")
        options.setdefault("max_frame_bytes", broker.limits.max_frame_bytes)
        self.session = self.session_type(
            self, Context(broker=broker, authenticator=logins, **options)
        )

    def write(self, *chunks):
        if not self.is_closed:
            self.output += b"".join(chunks)

    reply = write

    def write_large(self, seq, start, body, end=b""):
        self.write(start, *(inflate([body.data]) if isinstance(body, Deflated) else [body]), end)

    def after_write(self, callback):
        asyncio.get_running_loop().call_soon(self.guarded, callback)

    def keep_alive(self, *, read_timeout_ms, **_):
        self.read_timeout_ms = read_timeout_ms

    def adopt(self, client):
        self.client = client

    def guarded(self, action):
        if not self.is_closed:
            try:
                action()
            except (ProtocolError, BrokerError) as error:
                self.drop(error)

    def drop(self, error):
        if not self.is_closed:
            self.session.farewell(error)

    def close(self):
        if not self.is_closed:
            self.is_closed = True
            self.session.closed()
            if self.client is not None:
                self.client.close()

    def hold(self, held):
        pass

    def throttle(self, throttled):
        pass

    async def wait_if_gone(self):
        pass


class Device:
    """Its coroutines let the broker settle."""

    def __init__(self, core, version=5, **options):
        self.link = Link(core.broker, **options)
        self.writer = Writer(version)
        self.connack = None
        self._core = core
        self._inbox = []
        self._ids = itertools.cycle(range(1, 65_536))

    def post(self, *packets):
        self.link.guarded(lambda: self.link.session.receive(b"".join(packets)))

    async def send(self, *packets):
        self.post(*packets)
        await self._core.settle()

    def take(self, *kinds):
        """What has come since the last call, of these kinds or of any."""
        found, rest = parse(self.link.output, self.writer.version)
        assert not rest
        self.link.output, self._inbox = b"", self._inbox + found
        taken = [each for each in self._inbox if not kinds or each.kind in kinds]
        self._inbox = [each for each in self._inbox if kinds and each.kind not in kinds]
        return taken

    def texts(self):
        return [each.payload.decode() for each in self.take("PUBLISH")]

    def last_word(self):
        """The reason with which the broker hung up, if it gave one."""
        assert self.link.is_closed
        return next((each.codes[0] for each in self.take("DISCONNECT", "CONNACK")), None)

    async def publish(self, topic, *payloads, qos=1, **options):
        """Go through each exchange, and return the broker's reason codes."""
        publish = self.writer.publish
        await self.send(*(publish(topic, p, qos, next(self._ids), **options) for p in payloads))
        answers = self.take("PUBACK", "PUBREC")
        accepted = [each for each in answers if each.kind == "PUBREC" and not each.codes[0]]
        await self.ack("PUBREL", *accepted)
        assert len(self.take("PUBCOMP")) == len(accepted)
        return [each.codes[0] for each in answers]

    async def subscribe(self, text, options=1, **properties):
        await self.send(self.writer.subscribe(next(self._ids), {text: options}, **properties))
        [answer] = self.take("SUBACK")
        return answer.codes[0]

    async def unsubscribe(self, text):
        await self.send(self.writer.unsubscribe(next(self._ids), text))
        [answer] = self.take("UNSUBACK")
        return answer.codes

    async def ack(self, kind, *packets, reason=0):
        await self.send(*(self.writer.ack(kind, each.id, reason) for each in packets))

    async def drain(self):
        """Answer until nothing more comes, and return the messages."""
        answers, drained = {("PUBLISH", 1): "PUBACK", ("PUBLISH", 2): "PUBREC"}, []
        while taken := self.take("PUBLISH", "PUBREL"):
            drained += [each for each in taken if each.kind == "PUBLISH"]
            owed = [each for each in taken if each.qos or each.kind == "PUBREL"]
            ack = self.writer.ack
            await self.send(*(ack(answers.get((e.kind, e.qos), "PUBCOMP"), e.id) for e in owed))
        return drained

    async def drained_texts(self):
        return [each.payload.decode() for each in await self.drain()]

    async def disconnect(self, reason=0, **properties):
        await self.send(self.writer.disconnect(reason, **properties))

    async def die(self):
        self.link.close()
        await self._core.settle()


async def connect(core, client_id="", *, version=5, stays=False, link=None, **fields):
    """With `stays` its session is resumed, and never expires."""
    device = Device(core, version, **link or {})
    if stays:
        fields = {"clean": False, "session_expiry": FOR_EVER, **fields}
    await device.send(device.writer.connect(client_id, **fields))
    device.connack = next(iter(device.take("CONNACK")), None)
    return device


async def away(core, client_id, text, options=1, **fields):
    """Leave a session behind that has this filter."""
    device = await connect(core, client_id, stays=True, **fields)
    assert await device.subscribe(text, options) == options & 3
    await device.disconnect()


async def listen(core, text="#", options=1, **fields):
    device = await connect(core, **fields)
    assert await device.subscribe(text, options) < 0x80
    return device
