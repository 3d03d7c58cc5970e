"""An advisory's subject as JSON or XML, under the field names that ActiveMQ gives it."""

import json
from typing import Any

from mantou.core.model import events
from mantou.core.model.address import Address
from mantou.core.model.content import Body, BodyKind, Content, Value
from mantou.core.model.errors import MalformedMessage
from mantou.wire.stomp.maps import as_text, xml_text

_Fields = dict[str, Any]


def describe(subject: object) -> tuple[str, _Fields] | None:
    """The name of ActiveMQ's command about the same subject, and its fields."""
    match subject:
        case events.ConnectionEvent(opened=False):
            return _removal("ConnectionId", {"value": subject.connection_id})
        case events.ConnectionEvent():
            return "ConnectionInfo", {
                "connectionId": {"value": subject.connection_id},
                "clientId": subject.client_id,
                "clientIp": subject.peer,
                "userName": subject.user_name,
            }
        case events.ConsumerEvent(opened=False):
            return _removal("ConsumerId", _member_id(subject.consumer_id))
        case events.ConsumerEvent():
            return "ConsumerInfo", {
                "consumerId": _member_id(subject.consumer_id),
                "destination": _destination(subject.destination),
                "prefetchSize": subject.prefetch,
                "browser": subject.browser,
                "selector": subject.selector,
                "clientId": subject.client_id,
                "subscriptionName": subject.subscription_name,
                "noLocal": subject.no_local,
                "exclusive": subject.exclusive,
            }
        case events.ProducerEvent(opened=False):
            return _removal("ProducerId", _member_id(subject.producer_id))
        case events.ProducerEvent():
            return "ProducerInfo", {
                "producerId": _member_id(subject.producer_id),
                "destination": _destination(subject.destination),
            }
        case events.DestinationEvent():
            return "DestinationInfo", {
                "destination": _destination(subject.destination),
                "operationType": 0 if subject.created else 1,
            }
        case events.UnsubscribeEvent():
            return "RemoveSubscriptionInfo", {
                "connectionId": {"value": subject.connection_id},
                "clientId": subject.client_id,
                "subscriptionName": subject.subscription_name,
            }
        case Content():
            kind = "" if subject.body.kind is BodyKind.NONE else subject.body.kind.value.title()
            producer_id = _member_id(subject.producer_id)
            return f"ActiveMQ{kind}Message", {
                "messageId": {
                    "producerId": producer_id,
                    "producerSequenceId": subject.producer_sequence,
                },
                "producerId": producer_id,
                "destination": _destination(subject.destination),
                "expiration": subject.expiration_ms,
                "timestamp": subject.timestamp_ms,
                "correlationId": subject.correlation_id,
                "persistent": subject.persistent,
                "type": subject.type,
                "priority": subject.priority,
                "redeliveryCounter": subject.redeliveries,
                "text": _text(subject.body),
            }
    return None


def to_json(name: str, fields: _Fields) -> str:
    present = {key: value for key, value in fields.items() if value is not None}
    return json.dumps({name: present}, ensure_ascii=False, separators=(",", ":"))


def to_xml(name: str, value: Any) -> str:
    if not isinstance(value, dict):
        return "" if value is None else f"<{name}>{xml_text(as_text(value))}</{name}>"
    attribute = f' class="{value["@class"]}"' if "@class" in value else ""
    children = "".join(to_xml(key, item) for key, item in value.items() if key != "@class")
    return f"<{name}{attribute}>{children}</{name}>"


def _text(body: Body) -> Value:
    try:
        return body.read() if body.kind is BodyKind.TEXT else None
    except MalformedMessage:
        return None


def _removal(id_class: str, fields: _Fields) -> tuple[str, _Fields]:
    return "RemoveInfo", {"objectId": {"@class": id_class, **fields}}


def _member_id(text: str) -> _Fields:
    try:
        connection, session, number = text.rsplit(":", 2)
        return {"connectionId": connection, "sessionId": int(session), "value": int(number)}
    except ValueError:
        return {"connectionId": text}


def _destination(address: Address) -> _Fields:
    kind = address.kind.name.title().replace("_", "")
    return {"@class": f"ActiveMQ{kind}", "string": address.name}
