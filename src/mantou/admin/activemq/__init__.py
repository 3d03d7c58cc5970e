"""ActiveMQ's own HTTP routes, for the monitors and scripts that were written against them."""

from aiohttp import web

from mantou.admin.activemq import feeds, jolokia
from mantou.admin.activemq.rest import MessageRoute

_JOLOKIA = "/api/jolokia"
# Any path, line breaks included.
_TAIL = r"/{tail:[\s\S]*}"


def add_routes(app: web.Application) -> None:
    router, messages = app.router, MessageRoute()
    for name, feed in feeds.FEEDS.items():
        router.add_get(f"/admin/xml/{name}.jsp", feed)
    for tail in ("", _TAIL):
        router.add_post("/api/message" + tail, messages.post)
        # Not HEAD, which would consume a message and show nothing of it.
        router.add_get("/api/message" + tail, messages.receive, allow_head=False)
        router.add_delete("/api/message" + tail, messages.receive)
        router.add_get(_JOLOKIA + tail, jolokia.get, allow_head=False)
        router.add_post(_JOLOKIA + tail, jolokia.post)


def is_jolokia(request: web.Request) -> bool:
    return request.path == _JOLOKIA or request.path.startswith(_JOLOKIA + "/")
