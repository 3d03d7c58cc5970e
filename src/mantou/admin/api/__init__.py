"""The JSON API under /api/v1. One table of operations gives its routes and its OpenAPI document."""

from aiohttp import web

from mantou.admin.api import openapi
from mantou.admin.api.operations import OPERATIONS
from mantou.admin.exchange import json_reply

PREFIX = "/api/v1"


def add_routes(router: web.UrlDispatcher) -> None:
    router.add_get(f"{PREFIX}/openapi.json", _document)
    for operation in OPERATIONS:
        # aiohttp's own pattern for a segment leaves out braces, which a name may have.
        path = operation.path.replace("}", ":[^/]+}")
        router.add_route(operation.method, PREFIX + path, operation.handle)


async def _document(request: web.Request) -> web.Response:
    return json_reply(openapi.document(OPERATIONS, PREFIX))
