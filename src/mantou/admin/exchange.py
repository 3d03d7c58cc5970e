"""What every handler shares: the caller's service, checked parameters, and kinds of reply."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from aiohttp import web

from mantou.admin.errors import InvalidRequest
from mantou.admin.guard import Guard
from mantou.admin.intake import posted_fields
from mantou.admin.service import Management
from mantou.admin.service.listing import MAX_PAGE, Query
from mantou.config import units

GUARD = web.AppKey("guard", Guard)
MANAGEMENT = web.RequestKey("management", Management)

MAX_NUMBER = 2**63 - 1


def management(request: web.Request) -> Management:
    """The management service, acting for the request's user."""
    return request[MANAGEMENT]


def number(
    values: Mapping[str, str], name: str, default: int, *, low: int = 0, high: int = MAX_NUMBER
) -> int:
    text = values.get(name, "").strip()
    if not text:
        return default
    try:
        value = units.grouped(text)
    except ValueError:
        raise InvalidRequest(f"{name} must be a whole number, not {text!r}.") from None
    if not low <= value <= high:
        bounds = f"at least {low}" if value < low else f"at most {high:,}"
        raise InvalidRequest(f"{name} must be {bounds}, not {value}.")
    return value


def required(values: Mapping[str, str], name: str) -> str:
    if not values.get(name):
        raise InvalidRequest(f"{name} is missing.")
    return values[name]


def list_query(values: Mapping[str, str]) -> Query:
    return Query(
        search=values.get("search", ""),
        sort=values.get("sort", ""),
        offset=number(values, "offset", 0, high=2**31),
        limit=number(values, "limit", 50, low=1, high=MAX_PAGE),
    )


async def form_fields(request: web.Request) -> dict[str, str]:
    """The query string and the posted form together. The form wins."""
    return {**request.query, **await posted_fields(request)}


def parse_json(text: str | bytes, what: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidRequest(f"{what} is not valid JSON: {error}") from None


def json_reply(
    value: object, status: int = 200, content_type: str = "application/json"
) -> web.Response:
    text = json.dumps(value, default=view_fields) + "\n"
    return web.Response(text=text, status=status, content_type=content_type)


def text_reply(text: str, content_type: str = "text/plain", status: int = 200) -> web.Response:
    # Java strings can hold half of a surrogate pair, which UTF-8 cannot.
    body = text.encode(errors="replace")
    return web.Response(body=body, status=status, content_type=content_type, charset="utf-8")


def view_fields(view: Any) -> dict[str, Any]:
    return {field.name: getattr(view, field.name) for field in dataclasses.fields(view)}
