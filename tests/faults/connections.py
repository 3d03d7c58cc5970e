"""Blocking OpenWire and STOMP clients with one interface, which do nothing by themselves.

They never reconnect, acknowledge or send a heartbeat unless told to, so a test knows exactly what
the broker has confirmed. A request waits for its answer unless it is given `answer=LATER`, which
returns a number for `wait`, or `answer=NEVER`, which asks for none.
"""

import itertools
import socket
import uuid
from collections import deque
from dataclasses import dataclass

from mantou.core.model.address import Address, Kind
from mantou.core.model.settings import GB, Limits
from mantou.wire.openwire import codec as openwire
from mantou.wire.openwire import commands, ids, negotiation
from mantou.wire.openwire.commands import AckType, TransactionType
from mantou.wire.openwire.mapping import read_body, read_properties
from mantou.wire.openwire.primitives import encode_map
from mantou.wire.stomp import codec as stomp
from tests.support.process import PATIENCE_S

NOW, LATER, NEVER = "now", "later", "never"


class Refused(Exception):
    """The broker answered with an error."""


class Gone(Exception):
    """The connection has closed. The text is the broker's last word, if it had one."""


@dataclass
class Delivery:
    consumer: object
    redelivered: bool
    raw: object

    @property
    def body(self):
        if isinstance(self.raw, stomp.Frame):
            return self.raw.body
        body = read_body(self.raw.message, Limits()).read()
        return body.encode() if isinstance(body, str) else body

    @property
    def headers(self):
        if isinstance(self.raw, stomp.Frame):
            return self.raw.headers
        return read_properties(self.raw.message.marshalled_properties, Limits())


class Connection:
    def __init__(self, broker, *, receive_buffer=None):
        self.broker = broker
        self.socket = socket.socket()
        if receive_buffer:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.settimeout(PATIENCE_S)
        self.deliveries = deque()
        self.answers = {}  # by request: None, or the text of its refusal
        self.complaints = []  # errors that answer no request
        self.numbers = itertools.count(1)
        try:
            self.socket.connect(("127.0.0.1", getattr(broker, f"{self.protocol}_port")))
        except ConnectionError as error:
            self.socket.close()
            raise Gone(str(error)) from None

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.drop()

    def drop(self):
        """Hang up without a word."""
        self.socket.close()

    def write(self, data):
        try:
            self.socket.sendall(data)
        except ConnectionError:
            raise Gone(self.last_words()) from None

    def read(self, timeout=PATIENCE_S):
        """Take in what arrives next. Raises TimeoutError if nothing does."""
        self.socket.settimeout(timeout)
        try:
            data = self.socket.recv(1 << 18)
        except ConnectionError:
            data = b""
        finally:
            self.socket.settimeout(PATIENCE_S)
        if not data:
            raise Gone(" ".join(self.complaints))
        self._take_in(data)

    def wait(self, number):
        while number not in self.answers:
            self.read()
        if (refusal := self.answers.pop(number)) is not None:
            raise Refused(refusal)

    def receive(self, timeout=PATIENCE_S):
        while not self.deliveries:
            self.read(timeout)
        return self.deliveries.popleft()

    def last_words(self):
        """Read until the broker hangs up, and return the errors that it sent."""
        try:
            while True:
                self.read()
        except Gone:
            return " ".join([*self.complaints, *filter(None, self.answers.values())])

    def _answered(self, number, answer):
        if answer == NOW:
            self.wait(number)
        return number


class Stomp(Connection):
    protocol = "stomp"

    def __init__(self, broker, **options):
        super().__init__(broker, **options)
        self._decoder = stomp.Decoder(Limits(max_frame_bytes=GB, max_header_bytes=GB))
        self._decoder.version, self._decoder.logged_in = "1.2", True

    def log_in(self, client_id=None, *, heartbeat_ms=0):
        headers = {"accept-version": "1.2", "heart-beat": f"{heartbeat_ms},{heartbeat_ms}"}
        self.request("CONNECT", headers | {"client-id": client_id})
        return self

    def encode(self, command, headers, body=b""):
        given = {name: str(value) for name, value in headers.items() if value is not None}
        return stomp.encode(command, given, "1.2", body)

    def request(self, command, headers, body=b"", answer=NOW):
        number = next(self.numbers)
        receipt = {} if answer == NEVER else {"receipt": number}
        self.write(self.encode(command, receipt | headers, body))
        return self._answered(number, answer)

    def send(self, address, body, headers=None, *, persistent=True, transaction=None, answer=NOW):
        fixed = {
            "destination": _stomp_name(address),
            "persistent": str(persistent).lower(),
            "transaction": transaction,
            "content-length": len(body),
        }
        return self.request("SEND", fixed | (headers or {}), body, answer)

    def subscribe(self, address, *, name=None, selector=None, prefetch=None):
        consumer = str(next(self.numbers))
        headers = {
            "destination": _stomp_name(address),
            "id": consumer,
            "ack": "client-individual",
            "selector": selector,
            "activemq.subscriptionName": name,
            "activemq.prefetchSize": prefetch,
        }
        self.request("SUBSCRIBE", headers)
        return consumer

    def stop(self, consumer):
        return self.request("UNSUBSCRIBE", {"id": consumer})

    def unsubscribe(self, name):
        return self.request("UNSUBSCRIBE", {"id": name, "activemq.subscriptionName": name})

    def create_temporary(self):
        """STOMP makes it when it is first named."""
        return Address(Kind.TEMP_QUEUE, f"replies{next(self.numbers)}")

    def ack(self, delivery, *, transaction=None, answer=NOW):
        headers = {"id": delivery.raw.headers["ack"], "transaction": transaction}
        return self.request("ACK", headers, answer=answer)

    def reject(self, delivery):
        return self.request("NACK", {"id": delivery.raw.headers["ack"]})

    def begin(self):
        transaction = f"tx{next(self.numbers)}"
        self.request("BEGIN", {"transaction": transaction})
        return transaction

    def commit(self, transaction):
        return self.request("COMMIT", {"transaction": transaction})

    def rollback(self, transaction):
        return self.request("ABORT", {"transaction": transaction})

    def beat(self):
        self.write(stomp.HEART_BEAT)

    def close(self):
        number = self.request("DISCONNECT", {})
        self.drop()
        return number

    def _take_in(self, data):
        self._decoder.feed(data)
        while frame := self._decoder.next_frame():
            headers = frame.headers
            refusal = headers["message"] if frame.command == "ERROR" else None
            if frame.command == "MESSAGE":
                again = headers.get("redelivered") == "true"
                self.deliveries.append(Delivery(headers["subscription"], again, frame))
            elif "receipt-id" in headers:
                self.answers[int(headers["receipt-id"])] = refusal
            else:
                self.complaints.append(refusal)


class OpenWire(Connection):
    protocol = "openwire"
    VERSION = 12

    def __init__(self, broker, **options):
        super().__init__(broker, **options)
        self.id = ids.ConnectionId(f"ID:test-{uuid.uuid4().hex}")
        self.producer_id = ids.ProducerId(self.id.value, 1, 1)
        self.client_id = None
        self._splitter = openwire.FrameSplitter(GB)
        self._recovered = ()

    def negotiate(self, heartbeat_ms=0, **offered):
        offer = negotiation.offer(
            max_frame_bytes=GB, inactivity_ms=heartbeat_ms, initial_delay_ms=heartbeat_ms, **offered
        )
        self.write(self.encode(offer))
        return self

    def log_in(self, client_id=None, *, heartbeat_ms=0, **offered):
        self.negotiate(heartbeat_ms, **offered)
        self.client_id = client_id or self.id.value
        self.request(commands.ConnectionInfo(connection_id=self.id, client_id=self.client_id))
        self.request(commands.SessionInfo(session_id=ids.SessionId(self.id.value, 1)), NEVER)
        self.request(commands.ProducerInfo(producer_id=self.producer_id), NEVER)
        return self

    def encode(self, command):
        return openwire.encode(command, self.VERSION)

    def request(self, command, answer=NOW):
        command.command_id = next(self.numbers)
        command.response_required = answer != NEVER
        self.write(self.encode(command))
        return self._answered(command.command_id, answer)

    def message(self, address, cls=commands.BytesMessage, **fields):
        message_id = ids.MessageId(self.producer_id, next(self.numbers))
        fixed = {"producer_id": self.producer_id, "message_id": message_id, "persistent": True}
        return cls(destination=address, **fixed | fields)

    def send(self, address, body, headers=None, *, persistent=True, transaction=None, answer=NOW):
        headers = dict(headers or {})
        message = self.message(
            address,
            content=body,
            persistent=persistent,
            transaction_id=transaction,
            expiration=headers.pop("expires", 0),
            priority=headers.pop("priority", 4),
            marshalled_properties=encode_map(headers) if headers else None,
        )
        return self.request(message, answer)

    def subscribe(self, address, *, name=None, selector=None, prefetch=1_000):
        info = commands.ConsumerInfo(
            consumer_id=ids.ConsumerId(self.id.value, 1, next(self.numbers)),
            destination=address,
            prefetch_size=prefetch,
            selector=selector,
            subscription_name=name,
        )
        self.request(info)
        return info.consumer_id

    def stop(self, consumer):
        return self.request(commands.RemoveInfo(object_id=consumer))

    def unsubscribe(self, name):
        return self.request(
            commands.RemoveSubscriptionInfo(
                connection_id=self.id, subscription_name=name, client_id=self.client_id
            )
        )

    def create_temporary(self):
        address = Address(Kind.TEMP_QUEUE, f"{self.id}:{next(self.numbers)}")
        self.request(commands.DestinationInfo(connection_id=self.id, destination=address))
        return address

    def ack(self, delivery, *, transaction=None, answer=NOW, kind=AckType.INDIVIDUAL, cause=None):
        message_id = delivery.raw.message.message_id
        ack = commands.MessageAck(
            destination=delivery.raw.destination,
            transaction_id=transaction,
            consumer_id=delivery.consumer,
            ack_type=kind,
            first_message_id=message_id,
            last_message_id=message_id,
            message_count=1,
            poison_cause=cause,
        )
        return self.request(ack, answer)

    def reject(self, delivery):
        return self.ack(delivery, kind=AckType.POISON)

    def begin(self, xid=None):
        transaction = xid or ids.LocalTransactionId(self.id, next(self.numbers))
        self.transact(transaction, TransactionType.BEGIN)
        return transaction

    def commit(self, transaction):
        return self.transact(transaction, TransactionType.COMMIT_ONE_PHASE)

    def rollback(self, transaction):
        return self.transact(transaction, TransactionType.ROLLBACK)

    def prepare(self, xid):
        self.transact(xid, TransactionType.END)
        return self.transact(xid, TransactionType.PREPARE)

    def commit_prepared(self, xid):
        return self.transact(xid, TransactionType.COMMIT_TWO_PHASE)

    def recover(self):
        self.transact(None, TransactionType.RECOVER)
        return list(self._recovered)

    def transact(self, transaction, step):
        return self.request(
            commands.TransactionInfo(connection_id=self.id, transaction_id=transaction, type=step)
        )

    def beat(self):
        self.request(commands.KeepAliveInfo(), NEVER)

    def close(self):
        number = self.request(commands.RemoveInfo(object_id=self.id))
        self.drop()
        return number

    def _take_in(self, data):
        for frame in self._splitter.feed(data):
            match command := openwire.decode(frame, self.VERSION):
                case commands.MessageDispatch(message=commands.Message() as message):
                    again = message.redelivery_counter > 0
                    self.deliveries.append(Delivery(command.consumer_id, again, command))
                case commands.ExceptionResponse():
                    self.answers[command.correlation_id] = command.exception.message
                case commands.Response():
                    self.answers[command.correlation_id] = None
                    if isinstance(command, commands.DataArrayResponse):
                        self._recovered = command.data or ()
                case commands.ConnectionError():
                    self.complaints.append(command.exception.message)


PROTOCOLS = (OpenWire, Stomp)


def xid(name):
    return ids.XATransactionId(1, name.encode(), b"branch")


def _stomp_name(address):
    return f"/{address.kind.scheme}/{address.name}"
