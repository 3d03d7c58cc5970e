"""What an advisory message can be about. The subject of expiry and dead letters is a `Content`."""

from dataclasses import dataclass

from mantou.core.model.address import Address


@dataclass(frozen=True, slots=True)
class ConnectionEvent:
    opened: bool
    connection_id: str
    client_id: str | None
    user_name: str | None
    peer: str


@dataclass(frozen=True, slots=True)
class ConsumerEvent:
    opened: bool
    consumer_id: str  # "connection:session:number"
    destination: Address
    selector: str | None
    client_id: str | None
    subscription_name: str | None
    prefetch: int
    no_local: bool
    browser: bool
    exclusive: bool


@dataclass(frozen=True, slots=True)
class ProducerEvent:
    opened: bool
    producer_id: str  # "connection:session:number"
    destination: Address


@dataclass(frozen=True, slots=True)
class DestinationEvent:
    created: bool
    destination: Address


@dataclass(frozen=True, slots=True)
class UnsubscribeEvent:
    connection_id: str
    client_id: str
    subscription_name: str
