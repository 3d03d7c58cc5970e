"""What an identifier stands for: a JMS header field, or else a property."""

from collections.abc import Callable

from mantou.core.model.content import Content, Long, Value

Evaluate = Callable[[Content], Value]

_HEADER_FIELDS: dict[str, Evaluate] = {
    "JMSCorrelationID": lambda c: c.correlation_id,
    "JMSDeliveryMode": lambda c: "PERSISTENT" if c.persistent else "NON_PERSISTENT",
    "JMSDestination": lambda c: str(c.original_destination or c.destination),
    "JMSExpiration": lambda c: Long(c.expiration_ms),
    "JMSMessageID": lambda c: c.message_id,
    "JMSPriority": lambda c: c.priority,
    "JMSRedelivered": lambda c: c.redeliveries > 0,
    "JMSReplyTo": lambda c: None if c.reply_to is None else str(c.reply_to),
    "JMSTimestamp": lambda c: Long(c.timestamp_ms),
    "JMSType": lambda c: c.type,
    "JMSXDeliveryCount": lambda c: c.redeliveries + 1,
    "JMSXGroupFirstForConsumer": lambda c: c.first_in_group,
    "JMSXGroupID": lambda c: c.group_id,
    "JMSXGroupSeq": lambda c: c.group_sequence,
    "JMSXUserID": lambda c: c.user_id or c.properties.get("JMSXUserID"),
}

# For one message, these change from one delivery to the next.
DELIVERY_FIELDS = frozenset({"JMSRedelivered", "JMSXDeliveryCount"})

# ActiveMQ can select by these. Mantou does not record them, so they would quietly match nothing.
UNRECORDED_FIELDS = frozenset(
    {
        "JMSActiveMQBrokerInTime",
        "JMSActiveMQBrokerOutTime",
        "JMSActiveMQBrokerPath",
        "JMSXProducerTXID",
    }
)


def reader(name: str) -> Evaluate:
    return _HEADER_FIELDS.get(name) or (lambda content: content.properties.get(name))
