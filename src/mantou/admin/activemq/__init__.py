"""ActiveMQ's own HTTP routes, for the monitors and scripts that were written against them."""

from aiohttp import web

from mantou.admin.activemq import feeds, jolokia
from mantou.admin.activemq.jolokia.restrictor import Restrictor
from mantou.admin.activemq.rest import MessageRoute
from mantou.security.web_rules import JOLOKIA, JolokiaPolicy

# Any path, line breaks included.
_TAIL = r"/{tail:[\s\S]*}"


def add_routes(app: web.Application, policy: JolokiaPolicy) -> None:
    app[jolokia.RESTRICTOR] = Restrictor(policy)
    router, messages = app.router, MessageRoute()
    for name, feed in feeds.FEEDS.items():
        router.add_get(f"/admin/xml/{name}.jsp", feed)
    for tail in ("", _TAIL):
        router.add_post("/api/message" + tail, messages.post)
        # Not HEAD, which would consume a message and show nothing of it.
        router.add_get("/api/message" + tail, messages.receive, allow_head=False)
        router.add_delete("/api/message" + tail, messages.receive)
        router.add_get(JOLOKIA + tail, jolokia.get, allow_head=False)
        router.add_post(JOLOKIA + tail, jolokia.post)


def is_jolokia(request: web.Request) -> bool:
    return request.path == JOLOKIA or request.path.startswith(JOLOKIA + "/")
