"""The console's addresses, and how a request names a destination or a source of messages."""

from collections.abc import Mapping
from urllib.parse import parse_qsl, quote, urlencode

from mantou.admin.errors import InvalidRequest
from mantou.admin.exchange import required
from mantou.admin.service import SCHEDULED, Source, SubscriptionKey
from mantou.core.model.address import Address, Kind
from mantou.core.model.subscription_key import NAMESPACES_BY_LABEL, Namespace, mqtt_session

ROOT = "/admin/"
# Where in a list somebody is. Links carry these in `list`, so that the way back leads there.
_PLACE_AMONG_MESSAGES = ("selector", "group", "causes", "after", "before", "offset")
_PLACE_AMONG_NAMES = ("search", "sort", "offset", "limit")


def url(page: str, *groups: Mapping[str, object], **more: object) -> str:
    parameters = {name: value for group in (*groups, more) for name, value in group.items()}
    given = {name: value for name, value in parameters.items() if value not in (None, "")}
    query = urlencode(given, quote_via=quote, errors="replace")
    return f"{ROOT}{page}?{query}" if query else ROOT + page


def parameters_of(source: Source) -> dict[str, str]:
    if isinstance(source, SubscriptionKey):
        namespace = {"namespace": source.namespace.label}
        if source.is_shared:
            return namespace | {"subscriberName": source.name}
        named = {"clientId": source.client_id, "subscriberName": source.name}
        return namespace | named if source.is_mqtt else named
    if not isinstance(source, Address):
        return {"scheduled": "true"}
    kind = {} if source.kind == Kind.QUEUE else {"JMSDestinationType": source.kind.scheme}
    return {"JMSDestination": source.name, **kind}


def page_of(source: Source) -> str:
    if isinstance(source, SubscriptionKey):
        return url("subscriber.jsp", parameters_of(source))
    if not isinstance(source, Address):
        return url("scheduled.jsp")
    page = "browse.jsp" if source.is_queue else "topicSubscribers.jsp"
    return url(page, JMSDestination=source.name)


def place_in(query: Mapping[str, str]) -> str:
    names = dict.fromkeys(_PLACE_AMONG_MESSAGES + _PLACE_AMONG_NAMES)
    here = {name: query[name] for name in names if query.get(name)}
    return query.get("list") or urlencode(here, errors="replace")


def back_to(source: Source, fields: Mapping[str, str]) -> str:
    page, place = page_of(source), _place(fields, _PLACE_AMONG_MESSAGES)
    return f"{page}{'&' if '?' in page else '?'}{urlencode(place)}" if place else page


def back_to_list(page: str, fields: Mapping[str, str]) -> str:
    return url(page, _place(fields, _PLACE_AMONG_NAMES))


def _place(fields: Mapping[str, str], names: tuple[str, ...]) -> dict[str, str]:
    return {name: value for name, value in parse_qsl(fields.get("list", "")) if name in names}


def destination_in(fields: Mapping[str, str]) -> Address:
    kind = Kind.TOPIC if fields.get("JMSDestinationType", "").lower() == "topic" else Kind.QUEUE
    return Address(kind, required(fields, "JMSDestination"))


def subscription_in(fields: Mapping[str, str]) -> SubscriptionKey:
    namespace = NAMESPACES_BY_LABEL.get(fields.get("namespace", Namespace.UNSHARED.label))
    if namespace is None:
        raise InvalidRequest(f"namespace must be one of: {', '.join(NAMESPACES_BY_LABEL)}.")
    if namespace is Namespace.MQTT_SESSION:
        return mqtt_session(required(fields, "clientId"))
    client_id = required(fields, "clientId") if namespace is Namespace.UNSHARED else ""
    return SubscriptionKey(client_id, required(fields, "subscriberName"), namespace)


def backlog_in(fields: Mapping[str, str]) -> Address | SubscriptionKey:
    is_subscription = "clientId" in fields or "namespace" in fields
    return subscription_in(fields) if is_subscription else destination_in(fields)


def source_in(fields: Mapping[str, str]) -> Source:
    return SCHEDULED if "scheduled" in fields else backlog_in(fields)
