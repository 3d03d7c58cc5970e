"""Well-formed OpenWire commands, in any order and with another connection's IDs, break nothing."""

import random

from fuzz.bench import NEWS, VICTIM_ID, VICTIMS_REPLIES, VICTIMS_XID, WORK
from fuzz.sessions import Sessions
from mantou.core.model.address import Address, Kind, queue, topic
from mantou.core.model.settings import MB
from mantou.protocols.openwire.session import OpenWireSession
from mantou.wire.openwire import commands, ids, negotiation
from mantou.wire.openwire.codec import FrameSplitter, decode, encode
from mantou.wire.openwire.fields import Throwable
from mantou.wire.openwire.primitives import encode_map
from tests.core.harness import START_MS

TOKENS = [b"\0", b"\7", b"\xfe", b"\xff"]

_DESTINATIONS = (
    *(queue("a"), topic("a"), queue("a"), topic("a"), WORK, NEWS, queue("full"), queue(">")),
    *(topic(">"), queue("a,topic://a"), Address(Kind.TEMP_QUEUE, "t"), VICTIMS_REPLIES, queue("")),
    *(Address(Kind.TEMP_TOPIC, "t"), topic("VirtualTopic.a"), queue("Consumer.a.VirtualTopic.>")),
    *(
        queue("ActiveMQ.DLQ"),
        topic("ActiveMQ.Advisory.>"),
        queue(","),
        Address(Kind.TEMP_QUEUE, ">"),
    ),
)
_PROPERTIES = (
    *({}, {}, {"a": 1}, {"AMQ_SCHEDULED_DELAY": 100}, {"ActiveMQ.Retain": True}),
    *({"AMQ_SCHEDULED_PERIOD": 0, "AMQ_SCHEDULED_REPEAT": 2}, {"AMQ_SCHEDULED_CRON": [1]}),
)


def seeds():
    return [random.Random(number).randbytes(800) for number in range(12)]


class _Stranger:
    """Makes up one link's commands. Mostly they use its own IDs, so that they get somewhere."""

    def __init__(self, link, victims_tags):
        self.link = link
        self.victims_tags = victims_tags
        self.dice = self.own_id = None
        self.version = 12
        self.delivered = []
        self._splitter = FrameSplitter(100 * MB)

    def opening(self):
        self.version = self.dice.pick(12, 12, 9)
        self.own_id = self.dice.pick("ID:a", "ID:b", "ID:c")
        offer = negotiation.offer(max_frame_bytes=MB, version=self.version)
        return self._frame(offer) + (b"" if self.dice.rarely() else self._frame(self.log_in()))

    def next_frame(self, dice):
        self.dice = dice
        if self.own_id is None:
            return self.opening()
        self.read_answers()
        command = self.dice.pick(
            *(self.send, self.consume, self.acknowledge, self.transact) * 4,
            *(self.remove, self.destination, self.other, self.other, self.log_in),
        )()
        command.response_required = self.dice.pick(True, False)
        return self._frame(command)

    def read_answers(self):
        """Whatever the broker writes must be a frame that a client can read."""
        data, self.link.written = bytes(self.link.written), bytearray()
        for frame in self._splitter.feed(data):
            command = decode(frame, self.version)
            if isinstance(command, commands.MessageDispatch) and command.message is not None:
                self.delivered.append((command.consumer_id, command.message.message_id))

    def _frame(self, command):
        return encode(command, self.version)

    def connection(self):
        return VICTIM_ID if self.dice.rarely() else self.own_id

    def member(self, kind):
        return kind(self.connection(), 1, self.dice.pick(1, 2, 3))

    def address(self):
        return self.dice.pick(*_DESTINATIONS)

    def transaction(self):
        return self.dice.pick(
            ids.LocalTransactionId(ids.ConnectionId(self.own_id), 1),
            ids.XATransactionId(1, b"g", b"b"),
            ids.LocalTransactionId(ids.ConnectionId(self.connection()), self.dice.pick(1, 2)),
            self.dice.pick(ids.XATransactionId(*VICTIMS_XID), None),
        )

    def perhaps_transaction(self):
        return self.transaction() if self.dice.pick(False, False, True) else None

    def log_in(self):
        return commands.ConnectionInfo(
            connection_id=ids.ConnectionId(self.connection()),
            client_id="victim" if self.dice.rarely() else self.own_id,
            fault_tolerant=self.dice.pick(False, True),
            failover_reconnect=self.dice.pick(False, True),
        )

    def send(self):
        pick, producer = self.dice.pick, self.member(ids.ProducerId)
        return pick(commands.Message, commands.TextMessage, commands.MapMessage)(
            producer_id=producer,
            message_id=ids.MessageId(producer, self.dice.roll()),
            destination=self.address(),
            transaction_id=self.perhaps_transaction(),
            persistent=pick(True, False),
            expiration=pick(0, 0, 0, START_MS + 100, 1, -1),
            group_id=pick(None, None, "g"),
            redelivery_counter=pick(0, 0, 0, 2**31 - 1),
            marshalled_properties=encode_map(pick(*_PROPERTIES)),
            content=pick(None, b"damaged"),
        )

    def consume(self):
        dice = self.dice
        return commands.ConsumerInfo(
            consumer_id=self.member(ids.ConsumerId),
            destination=self.address(),
            prefetch_size=dice.pick(100, 1, 0, 100, -1, 2**31 - 1),
            selector=dice.pick(None, None, None, "a = 1", "JMSXDeliveryCount = 1", "("),
            subscription_name=dice.pick(None, None, "s"),
            client_id="victim",
            **{flag: dice.rarely() for flag in ("browser", "exclusive", "retroactive", "no_local")},
        )

    def acknowledge(self):
        pick = self.dice.pick
        theirs = [
            (self.member(ids.ConsumerId), ids.MessageId(broker_sequence_id=tag))
            for tag in self.victims_tags
        ]
        known = [*self.delivered[-5:], pick(*theirs)]
        consumer_id, last = pick(*known)
        return commands.MessageAck(
            consumer_id=consumer_id,
            transaction_id=self.perhaps_transaction(),
            ack_type=pick(2, 2, *range(8)),
            first_message_id=pick(None, pick(*known)[1]),
            last_message_id=None if self.dice.rarely() else last,
            message_count=pick(1, 1, 2, 0, -1),
            poison_cause=pick(None, None, Throwable("a.B", "Suppressing duplicate delivery")),
        )

    def transact(self):
        step = self.dice.pick(0, 0, 0, 1, 2, 3, *range(9))
        return commands.TransactionInfo(transaction_id=self.transaction(), type=step)

    def remove(self):
        target = self.dice.pick(
            self.member(ids.ConsumerId),
            self.member(ids.ProducerId),
            ids.SessionId(self.connection(), 1),
            ids.ConnectionId(self.connection()),
        )
        last = self.dice.pick(-2, -1, 0, 2**62)
        return commands.RemoveInfo(object_id=target, last_delivered_sequence_id=last)

    def destination(self):
        operation = self.dice.pick(0, 1, 0, 1, 2)
        return commands.DestinationInfo(destination=self.address(), operation_type=operation)

    def other(self):
        pick, consumer = self.dice.pick, self.member(ids.ConsumerId)
        return pick(
            commands.MessagePull(consumer_id=consumer, timeout=pick(-1, 0, 50, -5, 2**63 - 1)),
            commands.ConsumerControl(consumer_id=consumer, prefetch=pick(0, 1, -1, 100)),
            commands.RemoveSubscriptionInfo(subscription_name="s", client_id=pick(None, "victim")),
            commands.ProducerInfo(
                producer_id=self.member(ids.ProducerId), destination=self.address(), window_size=9
            ),
            pick(commands.KeepAliveInfo, commands.ShutdownInfo, commands.MessageDispatch)(),
        )


SESSIONS = Sessions(OpenWireSession, _Stranger)
check = SESSIONS.replay
