"""Jolokia's protocol: JMX requests as URLs or JSON. A refusal still travels under HTTP 200."""

import asyncio
import inspect
import re
from typing import Any, NamedTuple
from urllib.parse import unquote

from aiohttp import web

from mantou.admin.activemq.jolokia import attributes, beans
from mantou.admin.activemq.jolokia.attributes import ATTRIBUTES
from mantou.admin.activemq.jolokia.beans import Bean
from mantou.admin.activemq.jolokia.errors import NoSuchAttribute, as_value, describe
from mantou.admin.activemq.jolokia.names import DOMAIN, ObjectName, canonical, key_list
from mantou.admin.activemq.jolokia.operations import OPERATIONS
from mantou.admin.activemq.jolokia.restrictor import Restrictor
from mantou.admin.errors import InvalidRequest, NotActive, NotFound
from mantou.admin.exchange import management, number, parse_json
from mantou.admin.guard import refuse_cross_site
from mantou.admin.intake import BODY
from mantou.admin.long_replies import long_json_reply
from mantou.admin.service import Management, version
from mantou.core.model.errors import AccessDenied, BrokerError, Unsupported

MAX_BULK = 1_000
RESTRICTOR = web.AppKey("restrictor", Restrictor)

Call = dict[str, Any]

_SEGMENT = re.compile(r"(?:!.|[^/])+", re.DOTALL)
_URL_FIELDS = {
    "read": ("mbean", "attribute"),
    "write": ("mbean", "attribute"),
    "exec": ("mbean", "operation"),
    "search": ("mbean",),
}
_SPECIAL_ARGUMENTS = {"[null]": None, '""': ""}


class _Agent(NamedTuple):
    """What one call is answered with."""

    admin: Management
    restrictor: Restrictor
    ignores_errors: bool


async def get(request: web.Request) -> web.Response:
    try:
        request.app[RESTRICTOR].check_client(request)
    except AccessDenied as error:
        return await _reply(request, describe(error))
    # In the path, a slash that was sent as %2F is part of a name.
    raw = "".join(request.rel_url.raw_path.split("/", 3)[3:])
    # Jetty's constraints have judged the path, so as in Jolokia, `p` never replaces one.
    segments = _split_raw(raw) or _split(request.query.get("p", ""))
    kind, *rest = segments or ["version"]
    fields = _URL_FIELDS.get(kind.lower(), ())
    call: Call = {"type": kind.lower(), **dict(zip(fields, rest, strict=False))}
    rest = rest[len(fields) :]
    if "," in call.get("attribute", ""):
        call["attribute"] = call["attribute"].split(",")
    if rest and call["type"] == "exec":
        call["arguments"] = [_SPECIAL_ARGUMENTS.get(each, each) for each in rest]
    elif rest:
        call["path"] = "/".join(each.replace("!", "!!").replace("/", "!/") for each in rest)
    return await _reply(request, await _answer(request, call))


async def post(request: web.Request) -> web.Response:
    try:
        request.app[RESTRICTOR].check_client(request)
        calls = parse_json(request[BODY], "The request")
        if isinstance(calls, list) and len(calls) > MAX_BULK:
            raise InvalidRequest(f"Send {MAX_BULK:,} requests at most in one body.")
    except (AccessDenied, InvalidRequest) as error:
        return await _reply(request, describe(error))
    if not isinstance(calls, list):
        return await _reply(request, await _answer(request, calls))
    answers = []
    for call in calls:
        answers.append(await _answer(request, call))
        await asyncio.sleep(0)
    return await _reply(request, answers)


async def _reply(request: web.Request, answer: object) -> web.Response:
    plain = request.query.get("mimeType") == "text/plain"
    return await long_json_reply(answer, "text/plain" if plain else "application/json")


async def _answer(request: web.Request, call: Any) -> Call:
    admin, restrictor = management(request), request.app[RESTRICTOR]
    if not isinstance(call, dict):
        return describe(InvalidRequest("A request must be a JSON object."))
    try:
        kind = _text(call, "type").lower()
        if kind == "exec":
            refuse_cross_site(request)
        if kind not in _TYPES:
            raise Unsupported(f"Requests of the type {kind!r} are not supported.")
        restrictor.check_command(kind, request.method)
        agent = _Agent(admin, restrictor, _ignores_errors(request, call))
        value = _follow(await _TYPES[kind](agent, call), call)
    except BrokerError as error:
        return {"request": call, **describe(error)}
    return {"request": call, "value": value, "timestamp": admin.now_ms() // 1000, "status": 200}


def _ignores_errors(request: web.Request, call: Call) -> bool:
    config = call.get("config") or {}
    if not isinstance(config, dict):
        raise InvalidRequest("config must be a JSON object.")
    asked = config.get("ignoreErrors", request.query.get("ignoreErrors"))
    return str(asked).lower() in ("true", "yes", "on", "1")


async def _version(agent: _Agent, call: Call) -> object:
    info = {"product": "mantou", "vendor": "Mantou", "version": version()}
    return {"agent": "1.7.1", "protocol": "7.2", "config": {}, "info": info}


async def _search(agent: _Agent, call: Call) -> object:
    found = beans.matching(agent.admin, ObjectName.parse(_text(call, "mbean")))
    return [canonical(bean.keys) async for bean in found if agent.restrictor.shows(bean.keys)]


async def _list(agent: _Agent, call: Call) -> object:
    described = {
        kind: {
            "attr": {name: {"rw": False} for name in readable},
            "op": {name: {} for name in OPERATIONS.get(kind, ())},
        }
        for kind, readable in ATTRIBUTES.items()
    }
    everything = beans.matching(agent.admin, ObjectName.parse("*:*"))
    shown = (bean async for bean in everything if agent.restrictor.shows(bean.keys))
    return {DOMAIN: {key_list(bean.keys): described[bean.kind] async for bean in shown}}


async def _read(agent: _Agent, call: Call) -> object:
    name, wanted = _mbean(agent.admin, call), call.get("attribute") or []
    names = [wanted] if isinstance(wanted, str) else wanted
    if not isinstance(names, list) or not all(isinstance(each, str) for each in names):
        raise InvalidRequest("attribute must be a name, or a list of names.")
    if len(names) > MAX_BULK:
        raise InvalidRequest(f"Name {MAX_BULK:,} attributes at most in one request.")
    if not name.is_pattern:
        if isinstance(wanted, str):
            agent.restrictor.check_attribute(name.keys, wanted)
            return await attributes.read(agent.admin, await _one(agent.admin, name), wanted)
        return await _values(agent, await _one(agent.admin, name), names or None)
    found, is_matched = {}, False
    async for bean in beans.matching(agent.admin, name):
        known = [each for each in names if each in ATTRIBUTES[bean.kind]]
        is_matched = True
        if values := await _values(agent, bean, known if names else None):
            found[canonical(bean.keys)] = values
    if not is_matched:
        raise NotFound(f"No MBean with pattern {name.text} found for reading attributes")
    if not found:
        raise NoSuchAttribute(f"No matching attributes {names} found on MBeans {name.text}")
    return found


async def _values(agent: _Agent, bean: Bean, names: list[str] | None) -> dict[str, Any]:
    values = {}
    for name in ATTRIBUTES[bean.kind] if names is None else names:
        try:
            agent.restrictor.check_attribute(bean.keys, name)
            values[name] = await attributes.read(agent.admin, bean, name)
        except BrokerError as error:
            if names is None and isinstance(error, NotActive):
                continue  # Asked for everything, a standby says what it can.
            if not agent.ignores_errors:
                raise
            values[name] = as_value(error)
    return values


async def _execute(agent: _Agent, call: Call) -> object:
    admin, mbean = agent.admin, _mbean(agent.admin, call)
    operation, arguments = _text(call, "operation"), call.get("arguments") or []
    agent.restrictor.check_operation(mbean.keys, operation)
    bean = await _one(admin, mbean)
    function = OPERATIONS.get(bean.kind, {}).get(operation.partition("(")[0])
    if function is None:
        raise InvalidRequest(f"No operation {operation} found on MBean {canonical(bean.keys)}")
    if not isinstance(arguments, list):
        raise InvalidRequest("arguments must be a list.")
    signature = inspect.signature(function)
    try:
        bound = signature.bind(admin, bean.view, *arguments)
    except TypeError:
        raise InvalidRequest(f"{operation} does not take {len(arguments)} arguments.") from None
    for name, value in bound.arguments.items():
        hint = signature.parameters[name].annotation
        if hint is int:
            bound.arguments[name] = number({name: str(value)}, name, 0, low=-1)
        elif hint is str and not isinstance(value, tuple):
            bound.arguments[name] = "" if value is None else str(value)
    return await function(*bound.args)


def _mbean(admin: Management, call: Call) -> ObjectName:
    return beans.as_meant(admin, ObjectName.parse(_text(call, "mbean")))


async def _one(admin: Management, name: ObjectName) -> Bean:
    found = [] if name.is_pattern else [bean async for bean in beans.matching(admin, name)]
    if not found:
        raise NotFound(name.text)
    if len(found) > 1:
        raise InvalidRequest(f"Several MBeans are named {name.text} once escaped. Use /api/v1.")
    return found[0]


def _follow(value: Any, call: Call) -> Any:
    for step in _split(_text(call, "path")) if call.get("path") else ():
        try:
            value = value[int(step)] if isinstance(value, list) else value[step]
        except (LookupError, TypeError, ValueError):
            raise NoSuchAttribute(f"There is no {step!r} on the path {call['path']!r}.") from None
    return value


def _text(call: Call, field: str) -> str:
    value = call.get(field)
    if not isinstance(value, str):
        raise InvalidRequest(f"The request needs {field}, as a string.")
    return value


def _split(path: str) -> list[str]:
    """`!` takes the next character literally, a slash above all."""
    return [re.sub(r"(?s)!(.)", r"\1", segment) for segment in _SEGMENT.findall(path)]


def _split_raw(path: str) -> list[str]:
    return _split(unquote(re.sub(r"(?i)(?:!|%21)?%2f", "!/", path)))


_TYPES = {"version": _version, "search": _search, "list": _list, "read": _read, "exec": _execute}
