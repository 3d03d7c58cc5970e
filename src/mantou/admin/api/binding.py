"""Bind an HTTP request to a typed function, refusing whatever the function does not name.

A function's parameters after the first are filled from the path, from the JSON body (`body`),
from the list parameters (`query`), or else from the query string. A subscription's `key` is made
of the path and the operation's namespace.
"""

import dataclasses
import types
from collections.abc import Awaitable, Callable, Iterable
from functools import cached_property
from typing import Any, Literal, get_args, get_origin, get_type_hints

from aiohttp import web

from mantou.admin.errors import InvalidRequest
from mantou.admin.exchange import json_reply, list_query, management, number, parse_json
from mantou.admin.intake import BODY
from mantou.admin.service.listing import Query
from mantou.core.model.subscription_key import Namespace, SubscriptionKey, mqtt_session

_TYPE_NAMES = {str: "a string", int: "a whole number", bool: "true or false", dict: "an object"}


@dataclasses.dataclass
class Operation:
    method: str
    path: str
    function: Callable[..., Awaitable[Any]]
    namespace: Namespace = Namespace.UNSHARED

    @property
    def id(self) -> str:
        """One function serves the paths of several namespaces."""
        name = self.function.__name__
        is_plain = self.namespace is Namespace.UNSHARED
        return name if is_plain else f"{name}_{self.namespace.name.lower()}"

    @cached_property
    def parameters(self) -> dict[str, Any]:
        hints = get_type_hints(self.function)
        del hints["return"]
        return dict(list(hints.items())[1:])

    @cached_property
    def query_parameters(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name, hint in self.parameters.items():
            if hint is Query:
                found |= get_type_hints(Query)
            elif name not in ("body", "key") and f"{{{name}}}" not in self.path:
                found[name] = hint
        return found

    async def handle(self, request: web.Request) -> web.StreamResponse:
        _refuse_unknown(request.query, self.query_parameters, "parameter")
        given = {**request.query, **request.match_info}
        arguments: dict[str, Any] = {}
        if "body" not in self.parameters and request.body_exists:
            _refuse_unknown(_json_body(request), (), "field")
        for name, hint in self.parameters.items():
            if name == "body":
                arguments[name] = _build(hint, _json_body(request))
            elif hint is SubscriptionKey:
                path = request.match_info
                client_id = path.get("client_id", "")
                arguments[name] = (
                    mqtt_session(client_id)
                    if self.namespace is Namespace.MQTT_SESSION
                    else SubscriptionKey(client_id, path["name"], self.namespace)
                )
            elif hint is Query:
                arguments[name] = list_query(given)
            elif name in given:
                value = number(given, name, 0) if hint in (int, int | None) else given[name]
                arguments[name] = _checked(name, hint, value)
        result = await self.function(management(request), **arguments)
        if isinstance(result, bytes):
            return web.Response(body=result, headers={"Content-Disposition": "attachment"})
        return web.Response(status=204) if result is None else json_reply(result)


def _json_body(request: web.Request) -> dict[str, Any]:
    data = request[BODY]
    if not data:
        return {}
    if request.content_type != "application/json":
        raise InvalidRequest("Send the body as JSON, with Content-Type: application/json.")
    fields = parse_json(data, "The body")
    if not isinstance(fields, dict):
        raise InvalidRequest("The body must be a JSON object.")
    return fields


def _refuse_unknown(given: Iterable[str], known: Iterable[str], what: str) -> None:
    for name in given:
        if name not in known:
            choices = ", ".join(known) or "none"
            raise InvalidRequest(f"Unknown {what} {name!r}. This request takes: {choices}.")


def is_required(field: dataclasses.Field[Any]) -> bool:
    return field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING


def _build(shape: Any, given: dict[str, Any]) -> Any:
    hints = get_type_hints(shape)
    _refuse_unknown(given, hints, "field")
    for field in dataclasses.fields(shape):
        if is_required(field) and field.name not in given:
            raise InvalidRequest(f"The field {field.name!r} is missing.")
    return shape(**{name: _checked(name, hints[name], value) for name, value in given.items()})


def _checked(name: str, hint: Any, value: Any) -> Any:
    origin = get_origin(hint)
    if origin is types.UnionType:  # Always of plain types.
        if type(value) not in get_args(hint):
            names = (_TYPE_NAMES[each] for each in get_args(hint) if each is not type(None))
            raise InvalidRequest(f"{name} must be {' or '.join(names)}.")
        return value
    if origin is Literal:
        if value not in get_args(hint):
            raise InvalidRequest(f"{name} must be one of: {', '.join(get_args(hint))}.")
    elif hint is not Any and type(value) is not (origin or hint):
        raise InvalidRequest(f"{name} must be {_TYPE_NAMES[origin or hint]}.")
    return value
