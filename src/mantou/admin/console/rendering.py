"""Turn a template into a reply. Every value is escaped, and no template marks one as safe."""

import asyncio
import hashlib
import json
from datetime import datetime
from functools import cache, partial
from http import HTTPStatus
from importlib import import_module
from importlib.resources import files
from urllib.parse import quote, unquote

import jinja2
from aiohttp import web

from mantou.admin import formats, names, views
from mantou.admin.console import links
from mantou.admin.console.allowed_actions import AllowedActions
from mantou.admin.console.links import ROOT
from mantou.admin.console.tickets import Tickets
from mantou.admin.exchange import GUARD, MANAGEMENT, text_reply
from mantou.admin.service import version
from mantou.core.destinations import dead_letter_headers
from mantou.core.model.address import QUARANTINE, Address, queue, topic

__all__ = [
    "ROOT",
    "STATIC",
    "compile_templates",
    "error_page",
    "read_files",
    "redirect",
    "render",
    "static_file",
]

STATIC = ROOT + "static/"
TICKETS = web.AppKey("tickets", Tickets)

_STATIC_TYPES = {
    "badge.js": "text/javascript",
    "console.css": "text/css",
    "console.js": "text/javascript",
    "logo.svg": "image/svg+xml",
}
_NOTICE_COOKIE = "mantou-notice"


def render(
    request: web.Request, template: str, *, http_status: int = 200, **values: object
) -> web.Response:
    admin = request.get(MANAGEMENT)
    # A page that is refreshing itself must not use up the notice of another that is loading.
    notice = "" if "X-Refresh" in request.headers else request.cookies.get(_NOTICE_COOKIE, "")
    text = (
        _environment()
        .get_template(template)
        .render(
            values,
            admin=admin,
            now_ms=admin.now_ms() if admin else 0,
            token=request.app[GUARD].form_token(admin.user) if admin else "",
            ticket=request.app[TICKETS].issue,
            offered=AllowedActions(request),
            place=links.place_in(request.query),
            here=request.path.removeprefix(ROOT),
            parameters=dict(request.query),
            notice=unquote(notice),
        )
    )
    response = text_reply(text, "text/html", http_status)
    if notice:
        response.del_cookie(_NOTICE_COOKIE, path=ROOT)
    return response


def error_page(request: web.Request, status: int, message: str) -> web.Response:
    title = HTTPStatus(status).phrase.capitalize()
    return render(request, "error.html", http_status=status, title=title, message=message)


def redirect(location: str, notice: str = "") -> web.Response:
    response = web.Response(status=303, headers={"Location": location})
    if notice:
        text = quote(notice[:400], errors="replace")
        response.set_cookie(
            _NOTICE_COOKIE, text, path=ROOT, max_age=30, httponly=True, samesite="Strict"
        )
    return response


async def static_file(request: web.Request) -> web.Response:
    name = request.match_info["name"]
    if name not in _STATIC_TYPES:
        raise web.HTTPNotFound
    response = text_reply(_static_text(name), _STATIC_TYPES[name])
    response.headers["Cache-Control"] = "max-age=31536000, immutable"
    return response


def read_files() -> None:
    """Read all that the pages need from disk, so that no request has the event loop do it."""
    environment = _environment()
    loader = environment.loader
    assert loader is not None
    sources = {name: loader.get_source(environment, name)[0] for name in loader.list_templates()}
    environment.loader = jinja2.DictLoader(sources)
    for name in _STATIC_TYPES:
        _static_text(name)
    for module in ("jinja2.debug", "encodings.unicode_escape"):
        import_module(module)


async def compile_templates() -> None:
    """Before the first page. It takes half a second, too long for the loop and for every start."""
    if not _compile_all.cache_info().currsize:
        await asyncio.to_thread(_compile_all)


@cache
def _compile_all() -> None:
    for name in _environment().list_templates():
        _environment().get_template(name)


def _local_zone() -> str:
    """The zone in which the broker reads a cron expression."""
    now = datetime.now().astimezone()
    offset = f"{now:%z}"
    return "UTC" if now.tzname() == "UTC" else f"{now.tzname()}, UTC{offset[:3]}:{offset[3:5]}"


@cache
def _static_text(name: str) -> str:
    return (files("mantou.admin.console") / "static" / name).read_text(encoding="utf-8")


@cache
def _static_url(name: str) -> str:
    return f"{STATIC}{name}?v={hashlib.sha256(_static_text(name).encode()).hexdigest()[:10]}"


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mantou.admin.console"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(
        n="{:,}".format,
        rate=lambda rate: f"{rate:,.0f}" if rate >= 10 or rate == 0 else f"{rate:.1f}",
        json=partial(json.dumps, ensure_ascii=False),
        size=formats.size,
        span=formats.span,
        moment=formats.moment,
        counted=formats.counted,
        lost=formats.lost,
        protocol=formats.protocol,
        retention=formats.retention,
        quoted=names.quoted,
    )
    environment.globals.update(
        url=links.url,
        page_of=links.page_of,
        back_to=links.back_to,
        local_zone=_local_zone,
        parameters_of=links.parameters_of,
        static=_static_url,
        queue=queue,
        quarantine=QUARANTINE,
        topic=topic,
        address=Address.parse,
        in_full=names.in_full,
        spelled=names.spelled,
        key=views.key_of,
        label=names.label,
        subscriber_in=dead_letter_headers.subscriber_in,
        version=version(),
    )
    return environment
