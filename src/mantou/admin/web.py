"""The HTTP server: it runs on the broker's loop, and every request passes the guard."""

import logging
from dataclasses import replace
from http import HTTPStatus

from aiohttp import web
from aiohttp.typedefs import Handler

from mantou.admin import activemq, api, console, constraints, metrics
from mantou.admin.console import signing_in
from mantou.admin.console.signing_in import SIGN_IN, SIGN_OUT
from mantou.admin.errors import SignInNeeded, status_and_code
from mantou.admin.exchange import GUARD, MANAGEMENT, json_reply, text_reply
from mantou.admin.guard import SECURITY_HEADERS, Guard, refuse_cross_site
from mantou.admin.intake import posted_fields, taken_in
from mantou.admin.listener import HttpListener
from mantou.admin.node import Node
from mantou.admin.service import Management, is_healthy, is_ready
from mantou.admin.service.monitor import Monitor
from mantou.config.settings import HttpSettings
from mantou.core.model.access import Authenticator
from mantou.core.model.errors import BrokerError
from mantou.security.web_rules import fit

log = logging.getLogger(__name__)

# Orchestrators probe these without a login, under whatever name they like.
_PROBES = ("/healthz", "/readyz")
_MAX_CARRIED_BYTES = 256 * 1024


class WebServer:
    def __init__(self, http: HttpSettings, node: Node, authenticator: Authenticator) -> None:
        self._http = http
        self._node = node
        self._guard = Guard(http, authenticator)
        self._monitor = Monitor(node)
        self._listener = HttpListener(self._application(), http, node.settings.broker.limits)

    async def start(self) -> int:
        """Listen, and return the port. Raises OSError if the address cannot be had."""
        port = await self._listener.open()
        self._monitor.start()
        if self._guard.locked:
            log.warning(
                "The console listens on %s and no user is configured, so it answers only "
                "/healthz and /readyz. docs/security.md shows how to add a user.",
                self._http.host,
            )
        return port

    async def stop(self) -> None:
        self._monitor.stop()
        await self._listener.close()

    def _application(self) -> web.Application:
        app = web.Application(middlewares=[self._admit])
        app[GUARD] = self._guard
        app.on_response_prepare.append(self._add_headers)
        app.router.add_get("/healthz", self._health)
        app.router.add_get("/readyz", self._readiness)
        app.router.add_get("/metrics", metrics.handle)
        api.add_routes(app.router)
        activemq.add_routes(app, self._http.rules.jolokia)
        console.add_routes(app)
        return app

    @web.middleware
    async def _admit(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        self._listener.heard(request)
        if request.path in _PROBES:
            return await handler(request)
        if console.is_page(request):
            await console.compile_templates()
        try:
            constraints.check_address(self._http.rules, request)
            # The style sheet is public, so that even a refusal can be read.
            if not request.path.startswith(console.STATIC):
                self._guard.check_host(request)
                if request.method == "POST" and request.path in (SIGN_IN, SIGN_OUT):
                    return await self._serve_stranger(request, handler)
                try:
                    user = await self._guard.identify(request, is_page=console.is_page(request))
                except SignInNeeded:
                    return await self._serve_stranger(request, _ask_to_sign_in)
                constraints.check_path(self._http.rules, request, user)
                request[MANAGEMENT] = Management(
                    self._node, self._monitor, user, request.remote or ""
                )
            # Jolokia reads by POST too, so it guards its operations itself.
            if request.method not in ("GET", "HEAD") and not activemq.is_jolokia(request):
                refuse_cross_site(request)
            limits, inflow = self._node.settings.broker.limits, self._node.inflow
            async with self._monitor.while_broker_lasts(), taken_in(request, limits, inflow):
                return await handler(request)
        except BrokerError as error:
            if console.SHOW_AGAIN in request:
                return await request[console.SHOW_AGAIN](error, status_and_code(error)[0])
            return _refusal(request, *status_and_code(error), str(error))
        except web.HTTPClientError as error:
            code = HTTPStatus(error.status).phrase.lower().replace(" ", "_").replace("-", "_")
            response = _refusal(request, error.status, code, _explain(request, error))
            if "Allow" in error.headers:
                response.headers["Allow"] = error.headers["Allow"]
            return response
        except ConnectionError:
            return web.Response(status=400)  # The client has gone, and that is not our fault.

    async def _serve_stranger(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        constraints.check_served(self._http.rules, console.ROOT)
        if request.method not in ("GET", "HEAD"):
            refuse_cross_site(request)
        # A form that is carried through the sign-in grows up to threefold.
        size = _MAX_CARRIED_BYTES * (4 if request.path == SIGN_IN else 1)
        if (request.content_length or 0) > size:
            return signing_in.form(request, {})
        limits = replace(self._node.settings.broker.limits, max_frame_bytes=size)
        async with taken_in(request, limits, self._node.inflow):
            return await handler(request)

    async def _add_headers(self, request: web.Request, response: web.StreamResponse) -> None:
        response.headers["Server"] = "Mantou"
        response.headers.setdefault("Cache-Control", "no-store")
        for name, value in SECURITY_HEADERS.items():
            response.headers.setdefault(name, value)
        for header in reversed(self._http.rules.headers):  # In Jetty, the last one stands.
            if fit(header.path, request.path):
                response.headers.setdefault(header.name, header.value)

    async def _health(self, request: web.Request) -> web.Response:
        return json_reply({"alive": True})

    async def _readiness(self, request: web.Request) -> web.Response:
        node = self._node
        ready = is_ready(node)
        state = {"ready": ready, "role": node.role, "store_healthy": is_healthy(node)}
        return json_reply(state, 200 if ready else 503)


async def _ask_to_sign_in(request: web.Request) -> web.Response:
    return signing_in.form(request, await posted_fields(request))


def _explain(request: web.Request, error: web.HTTPClientError) -> str:
    if error.status == 404:
        return f"There is nothing at {request.path}."
    if error.status == 405:
        return f"{request.path} does not take {request.method}. Use {error.headers['Allow']}."
    return error.text or error.reason


def _refusal(request: web.Request, status: int, code: str, message: str) -> web.Response:
    if request.path.startswith(api.PREFIX):
        response = json_reply({"error": {"code": code, "message": message}}, status)
    elif "text/html" in request.headers.get("Accept", ""):
        response = console.error_page(request, status, message)
    else:
        response = text_reply(message + "\n", status=status)
    if status == 401:
        response.headers["WWW-Authenticate"] = 'Basic realm="Mantou", charset="UTF-8"'
        response.force_close()
    return response
