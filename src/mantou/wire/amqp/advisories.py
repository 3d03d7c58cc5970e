"""An advisory's subject, as AMQP consumers get it."""

from dataclasses import replace

from mantou.core.model.content import Body, Content, Long, Value
from mantou.wire.openwire import commands, mapping
from mantou.wire.openwire.ids import ConnectionId, ConsumerId
from mantou.wire.stomp import advisories


def type_and_body(content: Content) -> tuple[str, Value]:
    """The type of an advisory's subject, and its body: a map where ActiveMQ has one, or JSON."""
    subject = mapping.from_content(replace(content, body=Body(), properties={})).data_structure
    body: Value
    match subject:
        case commands.ConnectionInfo():
            body = {
                "ConnectionId": str(subject.connection_id),
                "ClientId": subject.client_id,
                "ClientIp": subject.client_ip,
                "UserName": subject.user_name,
            }
        case commands.RemoveInfo(object_id=ConnectionId() as connection):
            body = {"ConnectionId": str(connection)}
        case commands.RemoveInfo(object_id=ConsumerId() as consumer):
            body = {
                "ConsumerId": Long(consumer.value),
                "SessionId": Long(consumer.session_id),
                "ConnectionId": consumer.connection_id,
            }
        case _:
            told = advisories.describe(content.attachment)
            body = advisories.to_json(*told) if told else None
    return type(subject).__name__, body
