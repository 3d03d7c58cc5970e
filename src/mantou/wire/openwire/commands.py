"""Every OpenWire command. Fields are in the wire's order, each with its first version."""

# ruff: noqa: RUF009 (the calls in the class bodies make dataclass fields)

from dataclasses import dataclass
from enum import IntEnum

from mantou.core.model.address import Address, queue
from mantou.core.model.content import Value
from mantou.wire.openwire.fields import (
    Structure,
    Throwable,
    array,
    boolean,
    int8,
    int32,
    int64,
    magic,
    octets,
    optional,
    required,
    string,
    throwable,
    typed_map,
)
from mantou.wire.openwire.ids import (
    BrokerId,
    ConnectionId,
    ConsumerId,
    LocalTransactionId,
    MessageId,
    ProducerId,
    SessionId,
    TransactionId,
    XATransactionId,
)

_NOWHERE = queue("")


class AckType(IntEnum):
    DELIVERED = 0
    POISON = 1
    STANDARD = 2
    REDELIVERED = 3
    INDIVIDUAL = 4
    UNMATCHED = 5
    EXPIRED = 6


class TransactionType(IntEnum):
    BEGIN = 0
    PREPARE = 1
    COMMIT_ONE_PHASE = 2
    COMMIT_TWO_PHASE = 3
    ROLLBACK = 4
    RECOVER = 5
    FORGET = 6
    END = 7


class DestinationOperation(IntEnum):
    ADD = 0
    REMOVE = 1


@dataclass(slots=True)
class WireFormatInfo(Structure):
    """Each side's first frame. It alone has no command ID."""

    TYPE = 1
    magic: bytes = magic()
    version: int = int32()
    properties: dict[str, Value] = typed_map()


@dataclass(slots=True)
class Command(Structure):
    command_id: int = int32()
    response_required: bool = boolean()


@dataclass(slots=True)
class BrokerInfo(Command):
    TYPE = 2
    broker_id: BrokerId | None = optional(BrokerId)
    broker_url: str | None = string()
    peer_broker_infos: tuple[Command, ...] | None = array(Command)
    broker_name: str | None = string()
    slave_broker: bool = boolean()
    master_broker: bool = boolean()
    fault_tolerant_configuration: bool = boolean()
    duplex_connection: bool = boolean(since=2)
    network_connection: bool = boolean(since=2)
    connection_id: int = int64(since=2)
    broker_upload_url: str | None = string(since=3)
    network_properties: str | None = string(since=3)


@dataclass(slots=True)
class ConnectionInfo(Command):
    TYPE = 3
    connection_id: ConnectionId = required(ConnectionId())
    client_id: str | None = string()
    password: str | None = string(secret=True)
    user_name: str | None = string()
    broker_path: tuple[BrokerId, ...] | None = array(BrokerId)
    broker_master_connector: bool = boolean()
    manageable: bool = boolean()
    client_master: bool = boolean(True, since=2)
    fault_tolerant: bool = boolean(since=6)
    failover_reconnect: bool = boolean(since=6)
    client_ip: str | None = string(since=8)


@dataclass(slots=True)
class SessionInfo(Command):
    TYPE = 4
    session_id: SessionId = required(SessionId())


@dataclass(slots=True)
class NetworkBridgeFilter(Structure):
    TYPE = 91
    network_ttl: int = int32(until=9)
    network_broker_id: BrokerId | None = optional(BrokerId)
    message_ttl: int = int32(since=10)
    consumer_ttl: int = int32(since=10)


@dataclass(slots=True)
class ConsumerInfo(Command):
    TYPE = 5
    consumer_id: ConsumerId = required(ConsumerId())
    browser: bool = boolean()
    destination: Address = required(_NOWHERE)
    prefetch_size: int = int32()
    maximum_pending_message_limit: int = int32()
    dispatch_async: bool = boolean()
    selector: str | None = string()
    client_id: str | None = string(since=10)
    subscription_name: str | None = string()
    no_local: bool = boolean()
    exclusive: bool = boolean()
    retroactive: bool = boolean()
    priority: int = int8()
    broker_path: tuple[BrokerId, ...] | None = array(BrokerId)
    additional_predicate: NetworkBridgeFilter | None = optional(NetworkBridgeFilter)
    network_subscription: bool = boolean()
    optimized_acknowledge: bool = boolean()
    no_range_acks: bool = boolean()
    network_consumer_path: tuple[ConsumerId, ...] | None = array(ConsumerId, since=4)


@dataclass(slots=True)
class ProducerInfo(Command):
    TYPE = 6
    producer_id: ProducerId = required(ProducerId())
    destination: Address | None = optional(Address)
    broker_path: tuple[BrokerId, ...] | None = array(BrokerId)
    dispatch_async: bool = boolean(since=2)
    window_size: int = int32(since=3)


@dataclass(slots=True)
class TransactionInfo(Command):
    TYPE = 7
    connection_id: ConnectionId | None = optional(ConnectionId)
    transaction_id: TransactionId | None = optional(LocalTransactionId, XATransactionId)
    type: int = int8()


@dataclass(slots=True)
class DestinationInfo(Command):
    TYPE = 8
    connection_id: ConnectionId | None = optional(ConnectionId)
    destination: Address = required(_NOWHERE)
    operation_type: int = int8()
    timeout: int = int64()
    broker_path: tuple[BrokerId, ...] | None = array(BrokerId)


@dataclass(slots=True)
class RemoveSubscriptionInfo(Command):
    TYPE = 9
    connection_id: ConnectionId | None = optional(ConnectionId)
    subscription_name: str | None = string()
    client_id: str | None = string()


class KeepAliveInfo(Command):
    __slots__ = ()
    TYPE = 10


class ShutdownInfo(Command):
    __slots__ = ()
    TYPE = 11


@dataclass(slots=True)
class RemoveInfo(Command):
    TYPE = 12
    object_id: ConnectionId | SessionId | ConsumerId | ProducerId = required(
        ConnectionId(), ConnectionId, SessionId, ConsumerId, ProducerId
    )
    # The broker's sequence of the last message that the program saw. -1: none, -2: unknown.
    last_delivered_sequence_id: int = int64(-2, since=5)


@dataclass(slots=True)
class ControlCommand(Command):
    TYPE = 14
    command: str | None = string()


class FlushCommand(Command):
    __slots__ = ()
    TYPE = 15


@dataclass(slots=True)
class ConnectionError(Command):
    TYPE = 16
    exception: Throwable | None = throwable()
    connection_id: ConnectionId | None = optional(ConnectionId)


@dataclass(slots=True)
class ConsumerControl(Command):
    TYPE = 17
    destination: Address | None = optional(Address, since=6)
    close: bool = boolean()
    consumer_id: ConsumerId = required(ConsumerId())
    prefetch: int = int32()
    flush: bool = boolean(since=2)
    start: bool = boolean(since=2)
    stop: bool = boolean(since=2)


@dataclass(slots=True)
class ConnectionControl(Command):
    TYPE = 18
    close: bool = boolean()
    exit: bool = boolean()
    fault_tolerant: bool = boolean()
    resume: bool = boolean()
    suspend: bool = boolean()
    connected_brokers: str | None = string(since=6)
    reconnect_to: str | None = string(since=6)
    rebalance_connection: bool = boolean(since=6)
    token: bytes | None = octets(since=8)


@dataclass(slots=True)
class ProducerAck(Command):
    TYPE = 19
    producer_id: ProducerId = required(ProducerId())
    size: int = int32()


@dataclass(slots=True)
class MessagePull(Command):
    TYPE = 20
    consumer_id: ConsumerId = required(ConsumerId())
    destination: Address | None = optional(Address)
    timeout: int = int64()
    correlation_id: str | None = string(since=3)
    message_id: MessageId | None = optional(MessageId, since=3)


@dataclass(slots=True)
class Message(Command):
    """A message without a body, and the base of those with one."""

    TYPE = 23
    producer_id: ProducerId | None = optional(ProducerId)
    destination: Address = required(_NOWHERE)
    transaction_id: TransactionId | None = optional(LocalTransactionId, XATransactionId)
    original_destination: Address | None = optional(Address)
    message_id: MessageId = required(MessageId())
    original_transaction_id: TransactionId | None = optional(LocalTransactionId, XATransactionId)
    group_id: str | None = string()
    group_sequence: int = int32()
    correlation_id: str | None = string()
    persistent: bool = boolean()
    expiration: int = int64()
    priority: int = int8(4)
    reply_to: Address | None = optional(Address)
    timestamp: int = int64()
    type: str | None = string()
    content: bytes | None = octets()
    marshalled_properties: bytes | None = octets()
    data_structure: Structure | Address | None = optional(Structure, Address)
    target_consumer_id: ConsumerId | None = optional(ConsumerId)
    compressed: bool = boolean()
    redelivery_counter: int = int32()
    broker_path: tuple[BrokerId, ...] | None = array(BrokerId)
    arrival: int = int64()
    user_id: str | None = string()
    received_by_bridge: bool = boolean()
    droppable: bool = boolean(since=2)
    cluster: tuple[BrokerId, ...] | None = array(BrokerId, since=3)
    broker_in_time: int = int64(since=3)
    broker_out_time: int = int64(since=3)
    group_first_for_consumer: bool = boolean(since=10)


class BytesMessage(Message):
    __slots__ = ()
    TYPE = 24


class MapMessage(Message):
    __slots__ = ()
    TYPE = 25


class ObjectMessage(Message):
    __slots__ = ()
    TYPE = 26


class StreamMessage(Message):
    __slots__ = ()
    TYPE = 27


class TextMessage(Message):
    __slots__ = ()
    TYPE = 28


@dataclass(slots=True)
class BlobMessage(Message):
    TYPE = 29
    remote_blob_url: str | None = string(since=3)
    mime_type: str | None = string(since=3)
    deleted_by_broker: bool = boolean(since=3)


@dataclass(slots=True)
class MessageDispatch(Command):
    """With no message, it ends a browse or answers a pull that timed out."""

    TYPE = 21
    consumer_id: ConsumerId = required(ConsumerId())
    destination: Address | None = optional(Address)
    message: Message | None = optional(Message)
    redelivery_counter: int = int32()


@dataclass(slots=True)
class MessageAck(Command):
    TYPE = 22
    destination: Address | None = optional(Address)
    transaction_id: TransactionId | None = optional(LocalTransactionId, XATransactionId)
    consumer_id: ConsumerId = required(ConsumerId())
    ack_type: int = int8()
    first_message_id: MessageId | None = optional(MessageId)
    last_message_id: MessageId | None = optional(MessageId)
    message_count: int = int32()
    poison_cause: Throwable | None = throwable(since=7)


@dataclass(slots=True)
class Response(Command):
    TYPE = 30
    correlation_id: int = int32()


@dataclass(slots=True)
class ExceptionResponse(Response):
    TYPE = 31
    exception: Throwable | None = throwable()


@dataclass(slots=True)
class DataResponse(Response):
    TYPE = 32
    data: Structure | Address | None = optional(Structure, Address)


@dataclass(slots=True)
class DataArrayResponse(Response):
    TYPE = 33
    data: tuple[Structure | Address, ...] | None = array(Structure, Address)


@dataclass(slots=True)
class IntegerResponse(Response):
    TYPE = 34
    result: int = int32()


@dataclass(slots=True)
class MessageDispatchNotification(Command):
    TYPE = 90
    consumer_id: ConsumerId | None = optional(ConsumerId)
    destination: Address | None = optional(Address)
    delivery_sequence_id: int = int64()
    message_id: MessageId | None = optional(MessageId)


@dataclass(slots=True)
class BrokerSubscriptionInfo(Command):
    TYPE = 92
    broker_id: BrokerId | None = optional(BrokerId, since=12)
    broker_name: str | None = string(since=12)
    subscription_infos: tuple[ConsumerInfo, ...] | None = array(ConsumerInfo, since=12)
