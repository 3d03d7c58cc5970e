"""A program for each protocol, all with the same few calls, which wait."""

from dataclasses import dataclass
from urllib.parse import unquote_plus

from proton.reactor import DurableSubscription

from tests.interop.amqp.proton_client import copied
from tests.interop.mqtt.paho_client import PahoClient


@dataclass
class Seen:
    """A message in its receiver's own terms."""

    id: object
    correlation_id: object
    body: object
    properties: dict


class Jms:
    """See ../java/AmqpSteps.java. A value is seen as "CLASS:VALUE", and bytes in hexadecimal."""

    def __init__(self, run):
        self._run = run

    def take(self, client_id, count):
        """From the durable subscription "sub", which is made if there is none."""

        def got(*words):
            message_id, correlation_id, body, *properties = map(unquote_plus, words)
            properties = dict(each.split("=", 1) for each in properties)
            seen.append(Seen(message_id, correlation_id, body, properties))

        seen = []
        actions = {"client_id": lambda: client_id, "count": lambda: count, "got": got}
        self._run("AmqpSteps.takeFromSubscription", **actions)
        return seen

    def ask(self, answer):
        """Send "ping" to the queue, call `answer`, and expect "pong" at a temporary queue."""
        self._run("AmqpSteps.askAtATemporaryQueue", answer=answer)

    def answer(self):
        self._run("AmqpSteps.answerAtATemporaryQueue")


class Proton:
    def __init__(self, connect, name):
        self._connect, self._name = connect, name

    def take(self, client_id, count):
        client, seen = self._connect(client_id), []
        receiver = client.receiver(
            f"topic://{self._name}", name="sub", options=DurableSubscription()
        )
        for _ in range(count):
            received = receiver.receive()
            received.settle()
            message = received.message
            ids = copied([message.id, message.correlation_id])
            seen.append(Seen(*ids, message.body, message.properties or {}))
        client.close()
        return seen

    def ask(self, answer):
        client = self._connect()
        replies = client.receiver(dynamic=True)
        client.send(self._name, "ping", id=17, reply_to=replies.link.remote_source.address)
        answer()
        reply = replies.receive().message
        assert (reply.body, reply.correlation_id) == ("pong", 17)

    def answer(self):
        client = self._connect()
        request = client.receiver(self._name).receive().message
        assert request.body == "ping"
        client.send(request.reply_to, "pong", correlation_id=request.id)


class Stomp:
    def __init__(self, connect, name):
        self._connect, self._name = connect, name

    def take(self, client_id, count):
        client, seen = self._connect(client_id=client_id), []
        client.subscribe(f"/topic/{self._name}", {"activemq.subscriptionName": "sub"})
        for _ in range(count):
            frame = client.receive()
            client.settle(frame)
            headers = frame.headers
            seen.append(
                Seen(headers["message-id"], headers.get("correlation-id"), frame.body, headers)
            )
        client.disconnect()
        return seen

    def ask(self, answer):
        client = self._connect()
        client.subscribe("/temp-queue/replies")
        client.send(f"/queue/{self._name}", "ping", {"reply-to": "/temp-queue/replies"})
        answer()
        assert client.take(1) == ["pong"]

    def answer(self):
        client = self._connect()
        client.subscribe(f"/queue/{self._name}")
        request = client.receive()
        assert request.body == b"ping"
        headers = request.headers
        client.send(headers["reply-to"], "pong", {"correlation-id": headers["message-id"]})


class Mqtt:
    """It has no temporary queues, and is told no message ID."""

    def __init__(self, broker, name):
        self._broker, self._name = broker, name

    def take(self, client_id, count):
        client, seen = PahoClient(self._broker.mqtt_port, "5", session=client_id), []
        if not client.session_present:
            client.subscribe(self._name)
        for _ in range(count):
            message = client.receive()
            correlation_id = getattr(message.properties, "CorrelationData", None)
            properties = dict(getattr(message.properties, "UserProperty", []))
            seen.append(Seen(None, correlation_id, message.payload, properties))
        client.disconnect()
        return seen
