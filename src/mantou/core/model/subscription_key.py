"""What names a subscription, and the queue names by which any program can join a shared one."""

from enum import IntEnum
from typing import Final, NamedTuple

from mantou.core.model.address import Address, Kind, queue, topic
from mantou.core.model.errors import InvalidDestination
from mantou.core.model.mqtt_names import core_name

SHARED_PREFIX: Final = "Mantou.Shared."
# Tells the one refusal that `replace` would overcome from the others, across the wire.
WOULD_START_AFRESH: Final = "would start it afresh"


class Namespace(IntEnum):
    """Each has names of its own. The numbers are stored."""

    UNSHARED = 0  # one consumer at a time, under a client ID
    SHARED = 1
    SHARED_NON_DURABLE = 2  # ends with its last member
    MQTT_SESSION = 3  # under a client ID, with topic filters that come and go
    MQTT_SHARED = 4  # named GROUP/FILTER. It ends with the last session that has that filter.

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", "-")


NAMESPACES_BY_LABEL: Final = {namespace.label: namespace for namespace in Namespace}


class SubscriptionKey(NamedTuple):
    client_id: str  # "" for none
    name: str
    namespace: Namespace = Namespace.UNSHARED

    def __str__(self) -> str:
        if self.namespace is Namespace.MQTT_SESSION:
            return f"MQTT session of client {self.client_id!r}"
        if self.namespace is Namespace.MQTT_SHARED:
            return f"MQTT subscription {'$share/' + self.name!r}"
        kind = "shared " if self.is_shared else ""
        kind = kind if self.is_durable else f"non-durable {kind}"
        client = f" of client {self.client_id!r}" if self.client_id else ""
        return f"{kind}subscription {self.name!r}{client}"

    @property
    def is_shared(self) -> bool:
        return self.namespace not in (Namespace.UNSHARED, Namespace.MQTT_SESSION)

    @property
    def is_mqtt(self) -> bool:
        return self.namespace in (Namespace.MQTT_SESSION, Namespace.MQTT_SHARED)

    @property
    def is_durable(self) -> bool:
        return self.namespace is not Namespace.SHARED_NON_DURABLE

    @property
    def queue(self) -> Address:
        """The queue whose rights apply to a shared one."""
        if self.namespace is Namespace.MQTT_SHARED:
            return queue(SHARED_PREFIX + core_name(self.name.partition("/")[0]))
        return queue(SHARED_PREFIX + self.name)

    def absence(self, successor: "SubscriptionKey | None" = None) -> str:
        """A sentence that says that there is none."""
        if successor is not None:
            return f"The {self} has become the {successor}."
        if self.is_shared or self.is_mqtt:
            return f"There is no {self}."
        return f"Client {self.client_id!r} has no durable subscription named {self.name!r}."

    def queue_on(self, topics: Address) -> Address:
        """The queue by which to join it."""
        return queue(",".join(f"{self.queue.name}.{part.name}" for part in topics.parts()))


def shared(name: str) -> SubscriptionKey:
    return SubscriptionKey("", name, Namespace.SHARED)


def mqtt_shared(name: str) -> SubscriptionKey:
    """Its name is GROUP/FILTER."""
    return SubscriptionKey("", name, Namespace.MQTT_SHARED)


def mqtt_session(client_id: str) -> SubscriptionKey:
    return SubscriptionKey(client_id, "mqtt", Namespace.MQTT_SESSION)


def check_shared_name(name: str) -> None:
    """It has to be one segment of a queue's name."""
    if not name or name != name.strip() or any(mark in name for mark in ".,*>"):
        raise InvalidDestination(
            f"{name[:200]!r} cannot name a shared subscription. Give a name with no dot, comma, "
            "* or >, and no space at either end."
        )


def check_has_topic(key: SubscriptionKey, topics: Address) -> None:
    if not topics.name.strip(","):
        name = key.queue.name[:200]
        raise InvalidDestination(
            f"{name!r} names a shared subscription, and no topic. Write {name}.TOPIC."
        )


def is_reserved(address: Address) -> bool:
    return address.kind == Kind.QUEUE and address.name.startswith(SHARED_PREFIX)


def named_by(address: Address) -> tuple[SubscriptionKey, Address] | None:
    """Read `Mantou.Shared.NAME.TOPIC`. The topic's name may be empty. None for any other queue."""
    parts = address.parts()
    found = [
        part.name.removeprefix(SHARED_PREFIX).partition(".") for part in parts if is_reserved(part)
    ]
    names = {name for name, _, _ in found}
    if names <= {"*", ">"}:  # A wildcard in the place of the name is one over queues.
        return None
    if len(names) > 1 or len(found) < len(parts):
        raise InvalidDestination(
            f"{str(address)[:200]!r} lists a shared subscription beside something else. Open a "
            f"consumer for each, or write {SHARED_PREFIX}NAME. before each of its topics."
        )
    topics = (rest.strip().removeprefix("topic://") for _, _, rest in found)
    return shared(names.pop()), topic(",".join(topics))
