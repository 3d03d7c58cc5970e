"""The web console: server-rendered pages at the addresses that ActiveMQ's users have bookmarked."""

from functools import partial

from aiohttp import web

from mantou.admin.console import actions, pages, sending, signing_in, steps
from mantou.admin.console.forms import SHOW_AGAIN
from mantou.admin.console.rendering import (
    ROOT,
    STATIC,
    TICKETS,
    compile_templates,
    error_page,
    static_file,
)
from mantou.admin.console.tickets import Tickets

__all__ = [
    "ROOT",
    "SHOW_AGAIN",
    "STATIC",
    "add_routes",
    "compile_templates",
    "error_page",
    "is_page",
]

_HOMES = ("/", "/index.html", "/admin", ROOT)


def is_page(request: web.Request) -> bool:
    """The XML feeds lie among the pages, and are for programs."""
    path = request.path
    return path in _HOMES or (path.startswith(ROOT) and not path.startswith(ROOT + "xml/"))


def add_routes(app: web.Application) -> None:
    router = app.router
    app[TICKETS] = Tickets()
    for path in _HOMES:
        router.add_get(path, pages.home)
    router.add_post(signing_in.SIGN_IN, signing_in.sign_in)
    router.add_post(signing_in.SIGN_OUT, signing_in.sign_out)
    router.add_get(signing_in.SIGN_IN, pages.home)
    router.add_get(STATIC + "{name}", static_file)
    for name, page in pages.PAGES.items():
        router.add_get(ROOT + name, page)
    router.add_get(ROOT + "queueBrowse/{name:.+}", pages.queue_feed)
    router.add_post(ROOT + "sendMessage.action", sending.submit)
    for name, action in actions.ACTIONS.items():
        router.add_get(f"{ROOT}{name}.action", partial(steps.ask, action))
        router.add_post(f"{ROOT}{name}.action", partial(steps.perform, action))
