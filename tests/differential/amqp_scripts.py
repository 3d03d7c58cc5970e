"""Scripts for AMQP, where Mantou means to agree with ActiveMQ. Each returns what it saw.

None waits for time to pass. A last message shows that nothing else came before it.
"""

from contextlib import ExitStack
from uuid import UUID

from mantou.core.model.address import queue, topic
from mantou.core.model.content import Byte, Float, Long, Short
from mantou.core.model.settings import Limits
from mantou.wire.amqp.types import ULong
from mantou.wire.amqp.writer import described
from mantou.wire.openwire.mapping import to_content
from tests.faults.amqp import Amqp
from tests.faults.connections import OpenWire, Stomp
from tests.protocols.amqp.frames import NO_LOCAL, make, message

_END = b"end"
_DEAD = queue("ActiveMQ.DLQ")


class Stage(ExitStack):
    def __init__(self, broker):
        super().__init__()
        self._broker = broker

    def client(self, protocol=Amqp, client_id=None):
        return self.enter_context(protocol(self._broker)).log_in(client_id)

    def receiver(self, address, protocol=Amqp, **options):
        client = self.client(protocol)
        client.subscribe(address, **options)
        return client

    def send(self, address, *bodies, **headers):
        sender = self.client()
        for body in bodies:
            sender.send(address, body, headers)


def _take_all(client):
    """Each body, and whether it is marked."""
    seen = []
    while (delivery := client.receive()).body != _END:
        seen.append((delivery.body, delivery.redelivered))
    return seen


def addresses(stage):
    names = queue("a.x"), topic("a.x"), queue("a.y.z"), topic("a.*")
    readers, sender = [stage.receiver(name, Stomp) for name in names], stage.client()
    for target in ("a.x", "queue://a.x", "topic://a.x", "topic://a.y", "a.y.z"):
        sender.transfer(target, message(data=target.encode()))
        sender.transfer(None, message(data=f"to {target}".encode(), to=target))
    for name in names[:3]:
        sender.send(name, _END)
    return [_take_all(reader) for reader in readers]


def outcomes(stage):
    seen = []
    for name, state in {
        "released": make("released"),
        "modified": make("modified"),
        "failed": make("modified", delivery_failed=True),
    }.items():
        stage.send(queue(name), b"one")
        receiver = stage.receiver(queue(name))
        for _ in range(3):
            delivery = receiver.receive()
            seen.append((name, delivery.body, delivery.raw.count))
            receiver.dispose(delivery, state)
    return seen


def dead_letters(stage):
    letters, seen = stage.receiver(_DEAD, OpenWire), []
    hopeless = make("modified", delivery_failed=True, undeliverable_here=True)
    for name, state in {"rejected": make("rejected"), "undeliverable": hopeless}.items():
        stage.send(queue(name), name.encode(), region="eu")
        receiver = stage.receiver(queue(name))
        receiver.dispose(receiver.receive(), state)
        letter = letters.receive()
        seen.append(
            (letter.body, letter.headers["region"], letter.raw.message.original_destination)
        )
    return seen


def a_lost_connection(stage):
    stage.send(queue("lost"), b"accepted", b"seen", b"prefetched")
    first = stage.receiver(queue("lost"), prefetch=3)
    deliveries = [first.receive() for _ in range(3)]
    first.ack(deliveries[0])
    first.drop()
    second = stage.receiver(queue("lost"))
    return {(each.body, each.redelivered) for each in (second.receive(), second.receive())}


def selectors_and_no_local(stage):
    picky = stage.receiver(topic("picky"), selector="n > 1 AND JMSPriority = 4")
    local = stage.client()
    local.subscribe(topic("picky"), filter=NO_LOCAL)
    for number in range(4):
        (local if number % 2 else picky).send(topic("picky"), b"%d" % number, {"n": number})
    stage.send(topic("picky"), _END, n=9)
    return _take_all(picky), _take_all(local)


def browsing(stage):
    stage.send(queue("browsed"), b"one", b"two", _END)
    browser = stage.receiver(queue("browsed"), distribution_mode="copy")
    return _take_all(browser), _take_all(stage.receiver(queue("browsed")))


def a_durable_subscription(stage):
    """A detach keeps it, OpenWire can resume it, and a close deletes it."""
    news, seen = topic("durable"), []
    for closed, protocol in ((False, OpenWire), (True, Amqp)):
        owner = stage.client(client_id=f"owner{closed}")
        owner.stop(owner.subscribe(news, name="s"), closed=closed)
        owner.close()
        stage.send(news, b"meanwhile")
        again = stage.client(protocol, f"owner{closed}")
        again.subscribe(news, name="s")
        stage.send(news, _END)
        seen.append(_take_all(again))
    return seen


def transactions(stage):
    receiver, sender = stage.receiver(queue("transacted")), stage.client()
    first, second, third = (sender.begin() for _ in range(3))
    for body, transaction in ((b"first", first), (b"second", second), (b"third", third)):
        sender.send(queue("transacted"), body, transaction=transaction)
    sender.commit(third)
    sender.rollback(second)
    seen = [receiver.receive().body]
    sender.commit(first)
    seen.append(receiver.receive().body)
    sender.send(queue("transacted"), _END)
    return seen, _take_all(receiver)


def to_jms(stage):
    receiver, sender = stage.receiver(queue("to.jms"), OpenWire), stage.client()
    values = {
        "b": Byte(1),
        "s": Short(2),
        "i": 3,
        "l": Long(4),
        "f": Float(0.5),
        "t": "é",
        "y": True,
    }
    headers = {"subject": "type", "reply_to": "topic://r", "group_id": "g", "group_sequence": 2}
    seen = []
    for payload in (
        message("text", application=values, priority=7, correlation_id="c", **headers),
        message(data=b"\xff", message_id=UUID(int=5), durable=False),
        message(data=b"text", content_type="text/plain", message_id=ULong(7)),
        message(b"\1", message_id=b"\1\2"),
        message(values, message_id="ID:mine"),
        message([1, "a", 0.5], message_id="ID:list"),
        message(message_id="ID:sequence") + described(0x76, [1, "a"]),
    ):
        sender.transfer("to.jms", payload)
        content = to_content(receiver.receive().raw.message, Limits())
        properties = {name: repr(content.properties.get(name)) for name in values}
        body = content.body.read()
        seen.append(
            (
                *(content.body.kind, body, properties, content.persistent, content.priority),
                *(content.type, content.reply_to, content.group_id, content.group_sequence),
                *(content.correlation_id, content.message_id.removeprefix("ID:") if seen else None),
            )
        )
    return seen


def from_jms(stage):
    receiver, seen = stage.receiver(queue("from.jms")), []
    stage.client(OpenWire).send(queue("from.jms"), b"\xff", {"n": Long(1), "priority": 7})
    headers = {"content-length": None, "type": "t", "correlation-id": "c", "reply-to": "/topic/r"}
    stage.client(Stomp).send(queue("from.jms"), b"text", headers, persistent=False)
    for _ in range(2):
        got = receiver.receive().raw
        fields = got.properties
        seen.append((got.body, bool(got.header.durable), got.header.priority or 4, fields.to))
        seen.append(
            (fields.subject, fields.correlation_id, fields.reply_to, got.application.get("n"))
        )
    return seen


SCRIPTS = (
    *(addresses, outcomes, dead_letters, a_lost_connection, selectors_and_no_local, browsing),
    *(a_durable_subscription, transactions, to_jms, from_jms),
)
