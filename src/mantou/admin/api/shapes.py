"""The bodies that only the JSON API has. A docstring goes into the OpenAPI document."""

from dataclasses import dataclass

from mantou.admin.errors import InvalidRequest
from mantou.admin.service import Selection, SubscriptionKey
from mantou.core.model.address import Address, Kind
from mantou.core.model.subscription_key import mqtt_session, mqtt_shared, shared


@dataclass
class Messages:
    """The messages that match a selector, or all of them if there is none.

    `group` is one of a queue's causes. With the `through` of a count, later ones are left alone.
    """

    selector: str | None = None
    group: str | None = None
    through: int | None = None

    def __post_init__(self) -> None:
        # It may come from a variable that was never set, and would touch every message.
        for name, value in ("selector", self.selector), ("group", self.group):
            if value is not None and not value.strip():
                raise InvalidRequest(f"{name} is empty. Leave it out to mean every message.")

    @property
    def selection(self) -> Selection:
        return Selection(self.selector, self.group, self.through)


@dataclass
class Target:
    """Where to put a message: `queue://NAME`, `topic://NAME`, or a queue's bare name."""

    to: str

    @property
    def address(self) -> Address:
        return Address.parse(self.to, Kind.QUEUE)


@dataclass
class Transfer(Messages, Target):
    """Where to put the messages that match a selector, or all of them if there is none."""


@dataclass
class Retry(Messages):
    """Which dead letters to retry, and the subscription for those of a topic that name none.

    That is the `subscription` of a `client_id`, or one that is `shared`. With `mqtt` it is the
    session of a `client_id`, or the `shared` one named GROUP/FILTER.
    """

    client_id: str | None = None
    subscription: str | None = None
    shared: bool = False
    mqtt: bool = False

    @property
    def key(self) -> SubscriptionKey | None:
        if self.shared:
            if self.client_id or not self.subscription:
                raise InvalidRequest("A shared subscription is named by subscription alone.")
            return mqtt_shared(self.subscription) if self.mqtt else shared(self.subscription)
        if self.mqtt:
            if self.subscription or not self.client_id:
                raise InvalidRequest("An MQTT session is named by client_id alone.")
            return mqtt_session(self.client_id)
        if self.client_id is None and self.subscription is None:
            return None
        if not (self.client_id and self.subscription):
            raise InvalidRequest("A subscription is named by both client_id and subscription.")
        return SubscriptionKey(self.client_id, self.subscription)


@dataclass
class NewSubscription:
    """What a durable subscription listens to, and which user may resume an unshared one."""

    topic: str
    selector: str | None = None
    owner: str | None = None


@dataclass
class Sharing:
    """The `name` that a subscription has once it is shared. By default it keeps its own.

    With the `through` of a count, one that has been made again since is left alone.
    """

    name: str | None = None
    through: int | None = None


@dataclass
class Seek:
    """`start`, `end`, an ISO 8601 time (UTC unless it names a zone), or an age such as `90m`.

    With the `through` of a count, no later message is skipped.
    """

    to: str
    through: int | None = None


@dataclass
class Clearing:
    """A `topic`, which may be a wildcard. With the `through` of a count, later messages stay."""

    topic: str
    through: int | None = None


@dataclass
class Dismissal:
    """The `through` of the list of losses that was seen."""

    through: int


@dataclass
class Obstacle:
    """What stands in the way of a deletion. `reason` is null if nothing does."""

    reason: str | None


@dataclass
class Sent:
    """The new message's JMSMessageID, and a warning if its cron has other times in ActiveMQ.

    `scheduled_ms` is when it will first be sent, if that is not now.
    """

    id: str
    warning: str | None
    scheduled_ms: int | None
