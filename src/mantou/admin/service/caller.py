"""Who is asking, and what they may see and do. The rights are those that every protocol checks."""

import logging
import time
from functools import cached_property

from mantou.admin.errors import NotActive
from mantou.admin.node import Node
from mantou.core.broker import Broker
from mantou.core.delivery.connection import Connection
from mantou.core.delivery.consumer import Consumer
from mantou.core.destinations.subscription import Subscription
from mantou.core.model.access import Right, User
from mantou.core.model.address import Address, queue, topic
from mantou.core.model.errors import AccessDenied, BrokerError
from mantou.core.mqtt.session import Session
from mantou.core.sessions.client import Client
from mantou.security.authorization import CONSOLE_USER

logger = logging.getLogger("mantou.admin")


class HttpPeer:
    """The far end of a client that has no socket of its own."""

    def __init__(self, name: str) -> None:
        self.name = name

    def drop(self, error: BrokerError) -> None:
        pass

    def throttle(self, throttled: bool) -> None:
        pass  # Each request waits for its own answer.

    async def wait_if_gone(self) -> None:
        pass


class Caller:
    def __init__(self, node: Node, user: User | None, host: str) -> None:
        self.node = node
        self.user = user
        self.host = host
        # ActiveMQ's console has a role that sees every figure and manages nothing.
        self._is_onlooker = user is not None and CONSOLE_USER in user.groups
        # One request never spans two brokers, although a takeover may come in the middle of it.
        self._broker = node.broker
        self._client: Client | None = None

    @property
    def is_served(self) -> bool:
        return self._broker is not None and not self._broker.runtime.stopping

    @property
    def broker(self) -> Broker:
        if self._broker is None or self._broker.runtime.stopping:
            if self.damage is not None:
                raise NotActive(f"This broker has stopped serving. {self.damage}")
            if self.node.role == "standby":
                raise NotActive("This broker is standing by. Ask the one that is active.")
            raise NotActive("This broker is starting or stopping. Try again in a moment.")
        return self._broker

    @property
    def damage(self) -> str | None:
        """Its details name files, as the store's description does."""
        damage = self.node.damage
        return damage if damage is None or self.sees_everything else "Its store is damaged."

    @property
    def client(self) -> Client:
        """Stands for the caller in the core. It is no connection, so nobody lists or closes it."""
        if self._client is None:
            self._client = self.broker.clients.unlisted(HttpPeer(self.host), "http", self.user)
        return self._client

    @property
    def is_administrator(self) -> bool:
        return self.node.access.is_administrator(self.user)

    @cached_property
    def sees_everything(self) -> bool:
        return self._is_onlooker or self.is_administrator

    @cached_property
    def sees_totals(self) -> bool:
        """Figures for the whole broker tell of every destination."""
        return self.sees(queue(">")) and self.sees(topic(">"))

    def owns(self, client: Connection) -> bool:
        return bool(client.user and self.user and client.user.name == self.user.name)

    def now_ms(self) -> int:
        return self._broker.clock.now_ms() if self._broker else time.time_ns() // 1_000_000

    def sees(self, address: Address) -> bool:
        """Any right on a destination shows its name and figures. Its messages take READ."""
        return self.sees_everything or any(self.may(right, address) for right in Right)

    def sees_subscription(self, subscription: Subscription) -> bool:
        """By its topic. A shared one is also shown to those who may delete it."""
        return self.sees_topics_of(subscription) or (
            subscription.is_shared and self.may(Right.ADMIN, subscription.key.queue)
        )

    def sees_topics_of(self, subscription: Subscription) -> bool:
        """An MQTT session is shown with all of its filters, so it takes a right on each."""
        if self.sees(subscription.address):
            return True
        if (session := self.session_of(subscription)) is None:
            return False
        names = [each.name for each in session.filters.values() if not each.is_system]
        return self.owns_subscription(subscription) or (bool(names) and all(map(self.sees, names)))

    def sees_consumer(self, consumer: Consumer) -> bool:
        is_mqtt = consumer.topic_filters is not None
        return all(map(self.sees, consumer.names if is_mqtt else [consumer.spec.address]))

    def owns_subscription(self, subscription: Subscription) -> bool:
        return self.user is not None and self.user.name == subscription.owner_name

    def session_of(self, subscription: Subscription) -> Session | None:
        session = self.broker.mqtt.get(subscription.client_id)
        return session if session is not None and session.subscription is subscription else None

    def may(self, right: Right, address: Address) -> bool:
        return all(self.node.access.allows(self.user, right, part) for part in address.parts())

    def require(self, right: Right, address: Address) -> None:
        if not self.may(right, address):
            verb = {Right.READ: "read from", Right.WRITE: "write to"}.get(right, "manage")
            raise AccessDenied(
                f"User {self._name} is not authorized to {verb} {str(address)!r}. That takes a "
                f"group with the {right.value} right."
            )

    def require_operator(self) -> None:
        if self._is_onlooker:
            raise AccessDenied(
                f"User {self._name} may look but not manage. That takes the console's admin role."
            )

    def log(self, change: str) -> None:
        """Leave a trace of a change that removes or repeats messages."""
        logger.info("User %s at %s %s.", self._name, self.host, change)

    @property
    def _name(self) -> str:
        return repr(self.user.name) if self.user else "anonymous"
