"""What a client that has logged in can ask for.

Consumers, producers and local transactions are looked up in this connection's own tables, so an
ID that belongs to another connection finds nothing.
"""

from dataclasses import replace
from functools import partial
from struct import Struct
from typing import Final

from mantou.core.broker import Broker
from mantou.core.delivery.consumer import Consumer
from mantou.core.delivery.spec import ConsumerSpec
from mantou.core.model.address import Address
from mantou.core.model.errors import (
    AccessDenied,
    BrokerError,
    Done,
    IllegalState,
    RolledBack,
    Unsupported,
)
from mantou.core.model.subscription_key import Namespace
from mantou.core.sessions.client import Client
from mantou.protocols.link import Link
from mantou.protocols.openwire import acks, inquiries, transactions
from mantou.protocols.openwire.dispatch import Dispatcher
from mantou.protocols.openwire.responses import Responses
from mantou.wire.openwire import commands, extensions
from mantou.wire.openwire.commands import AckType, Command, DestinationOperation
from mantou.wire.openwire.ids import ConsumerId, ProducerId, SessionId
from mantou.wire.openwire.message import MessageReader
from mantou.wire.openwire.negotiation import Agreement

NO_BRIDGES: Final = "Mantou does not support networks of brokers. Remove the networkConnector."

_COMMAND_ID: Final = Struct(">xi")
# What the Java client adds to a message's size when it counts it against its window.
_WINDOW_OVERHEAD_BYTES: Final = 1_024
_PULL_NO_WAIT: Final = -1
_PULL_FOR_EVER: Final = 0


class OpenWireConversation:
    def __init__(
        self, broker: Broker, client: Client, link: Link, responses: Responses, agreement: Agreement
    ) -> None:
        self.client = client
        self._broker = broker
        self.plain_acks = acks.PlainAcks()
        self._link = link
        self._responses = responses
        self._report = responses.report
        self._version = responses.version
        self._extended = agreement.extensions
        self._prefetch_bytes = agreement.prefetch_bytes
        self._reader = MessageReader(broker.limits, broker.format.cache)
        self._consumers: dict[ConsumerId, Consumer] = {}
        self._producers: set[ProducerId] = set()
        self._windowed: set[ProducerId] = set()

    def send(self, frame: bytes) -> None:
        reader = self._reader
        message = reader.read(frame, self._version)
        head = reader.head
        done: Done = self._report
        if frame[5]:  # response required
            done = partial(self._responses.respond, _COMMAND_ID.unpack_from(frame)[0])
        elif self._windowed and head.producer is not None and head.producer in self._windowed:
            done = partial(self._open_window, head.producer, reader.body_bytes)
        transaction = None
        if head.transaction_id is not None:
            try:
                transaction = transactions.find(
                    self._broker.branches, self.client, head.transaction_id
                )
            except BrokerError as error:
                done(error)
                return
        self.client.sender.send(message, done, transaction)

    def handle(self, command: Command, frame: bytes, done: Done) -> None:
        """Call `done` or raise BrokerError, unless the answer is a special one."""
        match command:
            case commands.MessageAck():
                self._acknowledge(command, frame, done)
            case commands.TransactionInfo():
                transactions.handle(
                    self._broker.branches, self.client, self._responses, command, done
                )
            case commands.ConsumerInfo():
                self._add_consumer(command, done)
            case commands.ProducerInfo():
                self._add_producer(command)
                done(None)
            case commands.RemoveInfo():
                self._remove(command)
                self._when_stored(command, done)
            case commands.MessagePull():
                self._pull(command)
                done(None)
            case commands.ConsumerControl():
                self._set_prefetch(command.consumer_id, command.prefetch)
                done(None)
            case commands.BrokerSubscriptionInfo() if self._extended:
                self._tell(
                    command, inquiries.subscription(self._broker, self.client, command), done
                )
            case commands.DestinationInfo(operation_type=extensions.LOOK_UP) if self._extended:
                self._tell(
                    command,
                    inquiries.destination(self._broker, self.client, command.destination),
                    done,
                )
            case commands.DestinationInfo():
                self._change_destination(command, done)
            case commands.RemoveSubscriptionInfo(connection_id=extensions.UNSUBSCRIBE_SHARED):
                self.client.unsubscribe(command.subscription_name or "", done, Namespace.SHARED)
            case commands.RemoveSubscriptionInfo():
                if command.client_id not in (None, self.client.client_id):
                    raise AccessDenied(
                        f"The subscription belongs to the client ID {command.client_id!r}. "
                        "Connect with that ID to unsubscribe."
                    )
                self.client.unsubscribe(command.subscription_name or "", done)
            # A failover client replays a Response if its socket broke while it made a consumer.
            case commands.SessionInfo() | commands.FlushCommand() | commands.Response():
                done(None)
            case _:
                raise Unsupported(f"Mantou does not take {type(command).__name__} from a client.")

    def _tell(self, question: Command, found: Command | Address | None, done: Done) -> None:
        if found is None:
            done(None)
        else:
            answer = commands.DataResponse(correlation_id=question.command_id, data=found)
            self._responses.send(answer)

    def _open_window(self, producer: ProducerId, size: int, error: BrokerError | None) -> None:
        size += _WINDOW_OVERHEAD_BYTES
        self._responses.send(commands.ProducerAck(producer_id=producer, size=size))
        self._report(error)

    def _acknowledge(self, ack: commands.MessageAck, frame: bytes, done: Done) -> None:
        consumer = self._consumers.get(ack.consumer_id)
        transaction = None
        if ack.transaction_id is not None and ack.ack_type != AckType.DELIVERED:
            transaction = transactions.find(self._broker.branches, self.client, ack.transaction_id)
        if consumer is not None:
            acks.apply(ack, consumer, transaction, extended=self._extended)
            self.plain_acks.learn(ack, frame, self._version, consumer.acknowledge_in_stream)
        elif transaction is not None:
            transaction.doom(RolledBack("It acknowledged a message of a consumer that is closed."))
        if transaction is None:
            self._when_stored(ack, done)
        else:
            done(None)

    def _when_stored(self, command: Command, done: Done) -> None:
        if command.response_required:
            self.client.flush_acks(done)

    def _add_consumer(self, info: commands.ConsumerInfo, done: Done) -> None:
        consumer_id = info.consumer_id
        self._check_mine(consumer_id)
        if info.network_subscription or info.additional_predicate is not None:
            raise Unsupported(NO_BRIDGES)
        if consumer_id in self._consumers:  # A reconnect restores it, and repeats the request.
            self.client.flush_acks(done)
            return
        spec = ConsumerSpec(
            id=str(consumer_id),
            address=info.destination,
            prefetch=info.prefetch_size,
            prefetch_bytes=self._prefetch_bytes,
            selector=info.selector,
            subscription_name=info.subscription_name,
            namespace=extensions.namespace_of(info.broker_path),
            no_local=info.no_local,
            browser=info.browser,
            exclusive=info.exclusive,
            retroactive=info.retroactive,
            priority=info.priority,
            creates=not (self._extended and info.browser),
            replaces=extensions.NO_REPLACING not in (info.broker_path or ()),
        )
        asked = info.prefetch_size
        if self._extended and (most := info.maximum_pending_message_limit) > 0:
            widest = replace(spec, prefetch=most)
            if self.client.prefetch_for(widest) != most:
                spec, asked = widest, most

        def opened(error: BrokerError | None) -> None:
            if error is not None:
                self._consumers.pop(consumer_id, None)
            else:  # Before the answer, after which the program may receive at once.
                prefetch = self.client.prefetch_for(spec)
                self._correct_prefetch(consumer_id, spec, prefetch, asked)
            done(error)

        sink = Dispatcher(
            self._link, self._version, consumer_id, info.destination, extended=self._extended
        )
        consumer = self.client.subscribe(spec, sink, opened)
        if not consumer.closed:
            self._consumers[consumer_id] = consumer

    def _set_prefetch(self, consumer_id: ConsumerId, asked: int) -> None:
        if (consumer := self._consumers.get(consumer_id)) is not None:
            if self._extended and not asked:
                consumer.withdraw()
            self.client.set_prefetch(consumer, asked)
            self._correct_prefetch(consumer_id, consumer.spec, consumer.prefetch, asked)

    def _correct_prefetch(
        self, consumer_id: ConsumerId, spec: ConsumerSpec, prefetch: int, asked: int
    ) -> None:
        """The client times its acks by its prefetch, so it has to know the real one."""
        if prefetch != asked:
            self._responses.send(
                commands.ConsumerControl(
                    consumer_id=consumer_id, destination=spec.address, prefetch=prefetch
                )
            )

    def _add_producer(self, info: commands.ProducerInfo) -> None:
        self._check_mine(info.producer_id)
        self.client.add_producer(str(info.producer_id), info.destination)
        self._producers.add(info.producer_id)
        if info.window_size > 0:
            self._windowed.add(info.producer_id)

    def _remove(self, info: commands.RemoveInfo) -> None:
        target = info.object_id
        members: list[object] = [target]
        if isinstance(target, SessionId):
            members = [
                member
                for member in (*self._consumers, *self._producers)
                if (member.connection_id, member.session_id) == (target.connection_id, target.value)
            ]
        consumers = []
        for member in members:
            if isinstance(member, ConsumerId) and member in self._consumers:
                consumers.append(self._consumers.pop(member))
                self.plain_acks.forget(member)
            elif isinstance(member, ProducerId) and member in self._producers:
                self._producers.remove(member)
                self._windowed.discard(member)
                self.client.remove_producer(str(member))
        self.client.close_consumers(consumers, info.last_delivered_sequence_id)

    def _pull(self, pull: commands.MessagePull) -> None:
        consumer = self._consumers.get(pull.consumer_id)
        if consumer is not None and not consumer.prefetch:
            consumer.grant(1)
            if pull.timeout != _PULL_FOR_EVER:
                consumer.drain(0 if pull.timeout == _PULL_NO_WAIT else pull.timeout)

    def _change_destination(self, info: commands.DestinationInfo, done: Done) -> None:
        if info.operation_type == DestinationOperation.ADD:
            for part in info.destination.parts():
                self.client.create_destination(part)
        elif info.operation_type == DestinationOperation.REMOVE:
            self.client.delete_destination(info.destination)
        else:
            raise IllegalState(f"OpenWire has no destination operation {info.operation_type}.")
        if info.destination.is_temporary:
            done(None)
        else:
            self._when_stored(info, done)

    def _check_mine(self, member: ConsumerId | ProducerId) -> None:
        if member.connection_id != self.client.connection_id:
            raise IllegalState(f"The ID {str(member)[:200]!r} is not one of this connection's.")
