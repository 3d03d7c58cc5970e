"""Sign in to the console, and out. Only a cookie can be taken back from a browser."""

from urllib.parse import parse_qsl, urlencode

from aiohttp import web

from mantou.admin.console import links
from mantou.admin.console.rendering import ROOT, redirect, render
from mantou.admin.errors import LoginNeeded, status_and_code
from mantou.admin.exchange import GUARD
from mantou.admin.intake import posted_fields
from mantou.core.model.errors import AccessDenied

SIGN_IN = ROOT + "sign-in"
SIGN_OUT = ROOT + "sign-out"

_MAX_FIELDS = 1_000


def form(request: web.Request, posted: dict[str, str]) -> web.Response:
    """In the place of the page that was asked for. What was posted to it is carried along."""
    return _form(request, {"next": request.raw_path, "posted": urlencode(posted, errors="replace")})


async def sign_in(request: web.Request) -> web.Response:
    fields = await posted_fields(request)
    guard, target = request.app[GUARD], fields.get("next", "")
    is_page = target.startswith(ROOT) and target.isascii() and target.isprintable()
    if not is_page or target.startswith((SIGN_IN, SIGN_OUT)):
        target = links.url("index.jsp")
    try:
        user = await guard.log_in(request, fields.get("name", ""), fields.get("password", ""))
    except AccessDenied as error:
        return _form(request, fields, str(error), status_and_code(error)[0])
    except LoginNeeded as error:
        return _form(request, fields, str(error))
    response = redirect(target)
    if posted := fields.get("posted", ""):
        # It is shown, and not acted on: to sign in is not to confirm it.
        kept = parse_qsl("&".join(posted.split("&")[:_MAX_FIELDS]), keep_blank_values=True)
        response = render(request, "resume.html", target=target, posted=kept)
    guard.begin_session(request, response, user)
    return response


async def sign_out(request: web.Request) -> web.Response:
    response = redirect(links.url("index.jsp"), "You are signed out.")
    request.app[GUARD].end_session(request, response)
    return response


def _form(
    request: web.Request, fields: dict[str, str], problem: str = "", status: int = 401
) -> web.Response:
    values = {name: fields.get(name, "") for name in ("next", "posted", "name")}
    response = render(request, "sign_in.html", http_status=status, form=values, problem=problem)
    # Any scheme but Basic, which would open the browser's own dialog.
    response.headers["WWW-Authenticate"] = 'Cookie realm="Mantou"'
    return response
