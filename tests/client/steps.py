"""Ways to look at a broker that wait for an event, and never for time to pass."""

import uuid

from tests.support.process import PATIENCE_S, wait_until


def take(subscription):
    message = subscription.receive(PATIENCE_S)
    assert message is not None, "No message came."
    return message


def consume(subscription, count):
    """Acknowledge so many messages, and return their bodies."""
    bodies = []
    for _ in range(count):
        message = take(subscription)
        bodies.append(message.body)
        message.ack()
    return bodies


def rest(destination, subscription):
    """Consume everything that is there, which is known once a last message has come through."""
    end = f"end {uuid.uuid4()}"
    destination.send(end)
    bodies = []
    while (body := consume(subscription, 1)[0]) != end:
        bodies.append(body)
    return bodies


def drain(queue):
    with queue.subscribe() as subscription:
        return rest(queue, subscription)


def dead_letter(connection, mark):
    """Wait for the dead letter whose property `mark` has this value."""
    with connection.queue("ActiveMQ.DLQ").subscribe(selector=f"mark = '{mark}'") as subscription:
        message = take(subscription)
        message.ack()
        return message


def numbers(count):
    return [str(number) for number in range(count)]


def failover(*urls, options=""):
    return f"failover:({','.join(urls)})?maxReconnectDelay=50&randomize=false{options}"


def reconnect(proxy, connection, cut=None):
    before = proxy.accepted
    (cut or proxy.cut)()
    wait_until(lambda: proxy.accepted > before and connection.connected, "the reconnect")
