"""The MBeans that ActiveMQ registers, made from the management service's views when asked for."""

from collections.abc import AsyncIterator
from typing import Any, Literal, NamedTuple

from mantou.admin import views
from mantou.admin.activemq.jolokia.names import Keys, ObjectName, canonical, escape
from mantou.admin.service import Management, SubscriptionKey
from mantou.core.model.address import Address, Kind, queue
from mantou.core.model.subscription_key import (
    is_reserved,
    mqtt_session,
    mqtt_shared,
    shared,
)

BeanKind = Literal["broker", "health", "scheduler", "queue", "topic", "consumer", "durable"]


class Bean(NamedTuple):
    kind: BeanKind
    keys: Keys
    view: Any


def broker_keys(admin: Management, **more: str) -> Keys:
    return {"type": "Broker", "brokerName": escape(admin.broker_name), **more}


def destination_keys(admin: Management, address: Address, **more: str) -> Keys:
    kind = address.kind.name.title().replace("_", "")
    return broker_keys(admin, destinationType=kind, destinationName=escape(address.name), **more)


def consumer_keys(admin: Management, view: views.Consumer) -> Keys:
    address = Address.parse(view.destination)
    return _endpoint_keys(admin, address, view.client_id or view.connection_id, view.id)


def durable_keys(admin: Management, key: SubscriptionKey, topic: str) -> Keys:
    address = Address(Kind.TOPIC, topic)
    if key.is_mqtt:
        name = f"MqttShared({key.name})" if key.is_shared else f"Mqtt({key.client_id})"
        return _endpoint_keys(admin, address, key.client_id or "NOTSET", name)
    if key.is_shared:
        return _endpoint_keys(admin, address, "NOTSET", f"Shared({key.name})")
    return _endpoint_keys(admin, address, key.client_id, f"Durable({key.client_id}:{key.name})")


async def durables(admin: Management, topic: str = "") -> AsyncIterator[Bean]:
    async for each in admin.subscriptions.every(topic=topic):
        if each.key.is_durable:
            yield Bean("durable", durable_keys(admin, each.key, each.topic), each)


def as_meant(admin: Management, name: ObjectName) -> ObjectName:
    """Read a queue's name as KEDA writes it, if there is such a queue.

    Its template is one for HTML, so `>` comes as `&gt;`. It leaves `*` as it is, which in the name
    of a shared subscription's queue is then no pattern of JMX's.
    """
    given = name.keys.get("destinationName", "")
    meant = queue(given.replace("&gt;", ">"))
    is_odd = is_reserved(meant) if "*" in given else meant.name != given
    is_one_queue = name.keys.get("destinationType") == "Queue" and not name.allows_more_keys
    if not (
        is_odd and is_one_queue and admin.caller.is_served and admin.destinations.exists(meant)
    ):
        return name
    return ObjectName.parse(name.text.replace(f"Name={given}", f"Name={escape(meant.name)}"))


def reference(keys: Keys) -> dict[str, str]:
    return {"objectName": canonical(keys)}


async def matching(admin: Management, name: ObjectName) -> AsyncIterator[Bean]:
    async for bean in _candidates(admin, name):
        if name.matches(bean.keys):
            yield bean


async def _candidates(admin: Management, name: ObjectName) -> AsyncIterator[Bean]:
    """Only the families that the name could match are looked through."""
    if not name.admits(broker_keys(admin)):
        return
    own: dict[BeanKind, Keys] = {
        "broker": broker_keys(admin),
        "health": broker_keys(admin, service="Health"),
        "scheduler": broker_keys(admin, service="JobScheduler", name="JMS"),
    }
    for kind, keys in own.items():
        if name.matches(keys):
            yield Bean(kind, keys, await admin.status())
    if not admin.caller.is_served:
        return
    if "endpoint" not in name.keys:
        async for bean in _destinations(admin, name):
            yield bean
    if (durable := await _named_durable(admin, name)) is not None:
        yield durable
    elif name.admits({"endpoint": "Consumer"}):
        async for bean in durables(admin):
            yield bean
        async for consumer in admin.connections.every_consumer():
            if consumer.namespace not in ("unshared", "mqtt-session"):  # whose MBean is above
                yield Bean("consumer", consumer_keys(admin, consumer), consumer)


async def _named_durable(admin: Management, name: ObjectName) -> Bean | None:
    """Monitors follow a reference to every subscription, so each must not cost a search."""
    client_id, consumer_id = name.keys.get("clientId", ""), name.keys.get("consumerId", "")
    key = SubscriptionKey(client_id, consumer_id.removeprefix(f"Durable({client_id}_")[:-1])
    if consumer_id.startswith("Shared("):
        key = shared(consumer_id.removeprefix("Shared(")[:-1])
    elif consumer_id.startswith("MqttShared("):
        group = consumer_id.removeprefix("MqttShared(")[:-1]
        key = mqtt_shared(group)
    elif consumer_id.startswith("Mqtt("):
        key = mqtt_session(client_id)
    if name.is_pattern or not admin.subscriptions.exists(key):
        return None
    view = await admin.subscriptions.get(key)
    keys = durable_keys(admin, key, view.topic)
    return Bean("durable", keys, view) if name.matches(keys) else None


async def _destinations(admin: Management, name: ObjectName) -> AsyncIterator[Bean]:
    service = admin.destinations
    # KEDA asks for one queue again and again, and most names need no escaping.
    exact = "" if name.is_pattern else name.keys.get("destinationName", "")
    if name.admits({"destinationType": "Queue"}):
        if service.exists(address := queue(exact.replace("&ast;", "*"))):
            yield Bean("queue", destination_keys(admin, address), await service.queue(address.name))
        else:
            async for each in service.every_queue():
                yield Bean("queue", destination_keys(admin, queue(each.name)), each)
    if name.admits({"destinationType": "Topic"}):
        if service.exists(address := Address(Kind.TOPIC, exact)):
            yield Bean("topic", destination_keys(admin, address), service.topic(exact))
        else:
            async for topic in service.every_topic():
                yield Bean("topic", destination_keys(admin, Address(Kind.TOPIC, topic.name)), topic)


def _endpoint_keys(admin: Management, address: Address, client_id: str, consumer_id: str) -> Keys:
    ids = {"clientId": escape(client_id), "consumerId": escape(consumer_id)}
    return destination_keys(admin, address, endpoint="Consumer", **ids)
