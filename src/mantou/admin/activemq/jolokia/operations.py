"""What can be called on each kind of MBean.

A function gets the service, the bean's view and the call's arguments. Java's overloads are its
optional parameters, so the number of arguments chooses among them.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

from mantou.admin import views
from mantou.admin.activemq.jolokia import attributes, beans
from mantou.admin.activemq.jolokia.beans import BeanKind
from mantou.admin.errors import InvalidRequest, NotFound
from mantou.admin.exchange import number, parse_json
from mantou.admin.service import (
    EVERYTHING,
    SCHEDULED,
    Management,
    Selection,
    Source,
    SubscriptionKey,
)
from mantou.admin.service.drafts import NewMessage
from mantou.core.model.address import Address, Kind, queue, topic
from mantou.core.model.content import Byte, Float, Long, Short
from mantou.core.model.errors import Unsupported
from mantou.core.model.settings import MB
from mantou.core.model.subscription_key import mqtt_session

Function = Callable[..., Awaitable[Any]]
View = views.Queue | views.Topic | views.Subscription

OPERATIONS: dict[BeanKind, dict[str, Function]] = {}

_BROWSE_ROWS = 400  # as in ActiveMQ
_BROWSE_BYTES = 16 * MB
_SEND_HEADERS = (
    "JMSCorrelationID",
    "JMSDeliveryMode",
    "JMSPriority",
    "JMSReplyTo",
    "JMSType",
    "JMSXGroupID",
)
_JAVA_TYPES = {
    str: "String",
    bool: "Boolean",
    Byte: "Byte",
    Short: "Short",
    int: "Int",
    Long: "Long",
    Float: "Float",
    float: "Double",
}


def _operation(name: str, *kinds: BeanKind) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        for kind in kinds:
            OPERATIONS.setdefault(kind, {})[name] = function
        return function

    return register


def _address(view: View) -> Address:
    return queue(view.name) if isinstance(view, views.Queue) else topic(view.name)


def _source(view: View) -> Source:
    return view.key if isinstance(view, views.Subscription) else _address(view)


@_operation("healthStatus", "health")
async def _health_status(admin: Management, view: views.Status) -> str:
    return attributes.health(admin, view)


@_operation("addQueue", "broker")
async def _add_queue(admin: Management, view: object, name: str) -> None:
    await admin.destinations.create(queue(name))


@_operation("removeQueue", "broker")
async def _remove_queue(admin: Management, view: object, name: str) -> None:
    with suppress(NotFound):
        await admin.destinations.delete(queue(name), keep_scheduled=True)  # as in ActiveMQ


@_operation("addTopic", "broker")
async def _add_topic(admin: Management, view: object, name: str) -> None:
    await admin.destinations.create(topic(name))


@_operation("removeTopic", "broker")
async def _remove_topic(admin: Management, view: object, name: str) -> None:
    with suppress(NotFound):
        await admin.destinations.delete(topic(name), keep_scheduled=True)


@_operation("createDurableSubscriber", "broker")
async def _create_subscriber(
    admin: Management, view: object, client_id: str, name: str, topic: str, selector: str
) -> object:
    key = SubscriptionKey(client_id, name)
    await admin.subscriptions.create(key, topic, selector)
    return beans.reference(beans.durable_keys(admin, key, topic))


@_operation("destroyDurableSubscriber", "broker")
async def _destroy_subscriber(admin: Management, view: object, client_id: str, name: str) -> None:
    key, session = SubscriptionKey(client_id, name), mqtt_session(client_id)
    is_session = name == session.name and not admin.subscriptions.exists(key)
    await admin.subscriptions.delete(session if is_session else key)


@_operation("resetStatistics", "broker", "queue", "topic")
async def _reset_statistics(admin: Management, view: View | views.Status) -> None:
    admin.destinations.reset_counters(None if isinstance(view, views.Status) else _address(view))


@_operation("destroy", "durable")
async def _destroy(admin: Management, view: views.Subscription) -> None:
    await admin.subscriptions.delete(view.key)


@_operation("purge", "queue")
async def _purge(admin: Management, view: View) -> None:
    await admin.messages.delete(_address(view), EVERYTHING)


@_operation("pause", "queue")
async def _pause(admin: Management, view: View) -> None:
    await admin.destinations.set_paused(view.name, True)


@_operation("resume", "queue")
async def _resume(admin: Management, view: View) -> None:
    await admin.destinations.set_paused(view.name, False)


@_operation("sendTextMessage", "queue", "topic")
async def _send_text(
    admin: Management, view: View, first: Any, second: str | None = None, *login: str
) -> str:
    """Takes (body) or (headers, body). A user and password may follow; the HTTP login counts."""
    has_headers = second is not None and len(login) != 1
    headers = (
        (parse_json(first, "The headers") if isinstance(first, str) else first)
        if has_headers
        else {}
    )
    if not isinstance(headers, dict):
        raise InvalidRequest("The headers must be a JSON object.")
    properties = {name: value for name, value in headers.items() if name not in _SEND_HEADERS}
    if unknown := [name for name in properties if name.startswith("JMS")]:
        raise Unsupported(f"{unknown[0]} cannot be set here. Use {', '.join(_SEND_HEADERS)}.")
    draft = NewMessage(
        body=second if has_headers else first,
        properties=properties,
        correlation_id=_header(headers, "JMSCorrelationID"),
        type=_header(headers, "JMSType"),
        reply_to=_header(headers, "JMSReplyTo"),
        group_id=_header(headers, "JMSXGroupID"),
        priority=_number(headers, "JMSPriority", 4),
        persistent=str(headers.get("JMSDeliveryMode")).upper() not in ("1", "NON_PERSISTENT"),
    )
    return await admin.messages.send(_address(view), draft)


def _header(headers: dict[str, Any], name: str) -> str | None:
    return None if headers.get(name) is None else str(headers[name])


def _number(headers: dict[str, Any], name: str, default: int) -> int:
    return number({name: _header(headers, name) or ""}, name, default)


@_operation("browse", "queue", "durable")
async def _browse(admin: Management, view: View, selector: str = "") -> list[dict[str, Any]]:
    source, volume = _source(view), 0
    rows: list[dict[str, Any]] = []
    after: int | None = 0
    while after is not None and len(rows) < _BROWSE_ROWS:
        page = await admin.browsing.after(
            source, Selection((selector or "").strip()), after, _BROWSE_ROWS - len(rows)
        )
        after = page.next
        for message in page.items:
            if volume >= _BROWSE_BYTES:
                return rows
            volume += message.size_bytes
            with suppress(NotFound):
                if message.body_truncated:
                    message = await admin.messages.get(source, message.seq)
                rows.append(_row(message))
    return rows


@_operation("browseAsTable", "queue", "durable")
async def _browse_as_table(admin: Management, view: View, selector: str = "") -> object:
    return {row["JMSMessageID"]: row for row in await _browse(admin, view, selector)}


def _row(message: views.Message) -> dict[str, Any]:
    try:
        sent = datetime.fromtimestamp(message.timestamp_ms // 1000, UTC).isoformat()
    except (OverflowError, OSError, ValueError):
        sent = None
    row: dict[str, Any] = {
        "JMSMessageID": message.id,
        "JMSDestination": message.destination,
        "JMSCorrelationID": message.correlation_id,
        "JMSReplyTo": message.reply_to,
        "JMSType": message.type,
        "JMSDeliveryMode": "PERSISTENT" if message.persistent else "NON-PERSISTENT",
        "JMSExpiration": message.expiration_ms or 0,
        "JMSPriority": message.priority,
        "JMSRedelivered": message.redeliveries > 0,
        "JMSTimestamp": sent,
        "JMSXGroupID": message.group_id,
        "JMSXGroupSeq": message.group_sequence,
        "JMSXUserID": message.user_id,
        "OriginalDestination": message.original_destination,
        "PropertiesText": "{" + ", ".join(f"{k}={v}" for k, v in message.properties.items()) + "}",
    }
    for kind, java_type in _JAVA_TYPES.items():
        properties = message.properties.items()
        row[f"{java_type}Properties"] = {k: v for k, v in properties if type(v) is kind}
    if message.body_kind in ("text", "map"):
        row["Text" if message.body_kind == "text" else "ContentMap"] = message.body
    return row


async def _by_id(
    admin: Management, source: Source, message_id: str, act: Callable[[int], Awaitable[object]]
) -> bool:
    try:
        await act(await admin.messages.find(source, message_id))
    except NotFound:
        return False
    return True


@_operation("removeMessage", "queue", "durable")
async def _remove(admin: Management, view: View, message_id: str) -> bool:
    source = _source(view)
    if isinstance(source, SubscriptionKey):
        raise Unsupported(
            "A durable subscription is a position in its topic, so single messages cannot be "
            "removed from it. Skip past them with `mantou subscriptions seek`."
        )
    return await _by_id(admin, source, message_id, partial(admin.messages.delete, source))


@_operation("retryMessage", "queue")
async def _retry(admin: Management, view: View, message_id: str) -> bool:
    source = _address(view)
    return await _by_id(admin, source, message_id, partial(admin.messages.retry, source))


@_operation("moveMessageTo", "queue")
async def _move(admin: Management, view: View, message_id: str, to: str) -> bool:
    source, target = _address(view), Address.parse(to, Kind.QUEUE)
    return await _by_id(
        admin, source, message_id, partial(admin.messages.move, source, target=target)
    )


@_operation("copyMessageTo", "queue")
async def _copy(admin: Management, view: View, message_id: str, to: str) -> bool:
    source, target = _address(view), Address.parse(to, Kind.QUEUE)
    return await _by_id(
        admin, source, message_id, partial(admin.messages.copy, source, target=target)
    )


@_operation("removeMatchingMessages", "queue")
async def _remove_matching(admin: Management, view: View, selector: str, maximum: int = -1) -> int:
    which = Selection(selector, maximum=maximum)
    return (await admin.messages.delete(_address(view), which)).messages


@_operation("moveMatchingMessagesTo", "queue")
async def _move_matching(
    admin: Management, view: View, selector: str, to: str, maximum: int = -1
) -> int:
    target = Address.parse(to, Kind.QUEUE)
    which = Selection(selector, maximum=maximum)
    return (await admin.messages.move(_address(view), which, target)).messages


@_operation("copyMatchingMessagesTo", "queue")
async def _copy_matching(
    admin: Management, view: View, selector: str, to: str, maximum: int = -1
) -> int:
    target = Address.parse(to, Kind.QUEUE)
    which = Selection(selector, maximum=maximum)
    return (await admin.messages.copy(_address(view), which, target)).messages


@_operation("retryMessages", "queue")
async def _retry_all(admin: Management, view: View) -> int:
    return (await admin.messages.retry(_address(view), EVERYTHING)).messages


@_operation("removeJob", "scheduler")
async def _remove_job(admin: Management, view: object, job_id: str) -> None:
    await _by_id(admin, SCHEDULED, job_id, partial(admin.messages.delete, SCHEDULED))


@_operation("removeAllJobs", "scheduler")
async def _remove_all_jobs(admin: Management, view: object) -> None:
    await admin.messages.delete(SCHEDULED, EVERYTHING)
