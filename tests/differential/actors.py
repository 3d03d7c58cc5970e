"""A script's connections, sessions and consumers, and how the stock Java client behaves in them."""

from dataclasses import dataclass, field

from tests.differential.names import is_queue
from tests.differential.script import Step
from tests.differential.view import Delivery, Holding

_LAZY = ("optimized", "dups_ok")  # These acknowledge in batches, and at a close.


@dataclass(eq=False)
class Connection:
    step: Step

    @property
    def protocol(self):
        return self.step.get("protocol", "java")

    @property
    def redeliveries(self):
        return self.step.get("redeliveries", 6)

    def subscription(self, step):
        """The durable subscription that this step names, as CLIENT_ID:NAME."""
        client_id = self.step.get("client_id")
        return f"{client_id}:{step['durable']}" if client_id and "durable" in step else None


@dataclass(eq=False)
class Session:
    """A Java session, or a STOMP connection."""

    connection: Connection
    mode: str
    is_transacted: bool
    sends: list = field(default_factory=list)  # in its open transaction


@dataclass(eq=False)
class Consumer:
    step: Step
    session: Session
    is_plural: bool  # it reads several destinations
    holding: Holding = field(default_factory=Holding)
    latest: Delivery | None = None  # the last that its Java program was given
    may_forward: bool = False
    has_claimed: bool = False  # it has acknowledged in a STOMP transaction
    is_closing: bool = False  # The Java client closes it when its transaction ends.

    @property
    def name(self):
        return self.step.who

    @property
    def source(self):
        return self.step["to"]

    @property
    def connection(self):
        return self.session.connection

    @property
    def is_java(self):
        return self.connection.protocol == "java"

    @property
    def mode(self):
        return self.session.mode if self.is_java else self.step.get("ack", "auto")

    @property
    def subscription(self):
        return self.connection.subscription(self.step)

    @property
    def returns_messages(self):
        return is_queue(self.source) or "durable" in self.step

    @property
    def owner(self):
        """Whose messages it gets: a subscription's, its own, or with "" a queue's."""
        return self.subscription or ("" if self.returns_messages else self.name)

    def copy(self, delivery):
        """What tells this copy of a message from those in other queues and subscriptions."""
        return self.owner, delivery.destination, delivery.number

    def finishes(self, step, delivery):
        """Whether this is acknowledged in the very step that closes its consumer."""
        is_clean = step.verb in ("close", "end", "disconnect")
        is_acknowledged = step.verb == "commit" or (self.mode in _LAZY and is_clean)
        return is_acknowledged and delivery in self.holding.unacknowledged

    def rejects(self, step, holding=None):
        """What the Java client may reject in this step, by its policy or as expired."""
        holding, limit = holding or self.holding, self.connection.redeliveries
        is_transacted = self.mode == "transacted"
        if step.verb == "receive":
            return [
                each
                for each in holding.prefetched
                if each.expires or (is_transacted and each.count - 1 > limit)
            ]
        ends_transaction = is_transacted and step.verb in ("end", "disconnect")
        if (step.verb in ("rollback", "recover") and self.mode not in _LAZY) or ends_transaction:
            judged = holding.unacknowledged if self.is_plural else holding.unacknowledged[-1:]
            if any(each.count + each.rollbacks > limit for each in judged):
                return holding.unacknowledged
        return []
