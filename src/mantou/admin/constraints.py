"""Hold a request to the rules that were written for Jetty.

Those rules know nothing of `/api/v1` and `/metrics`. Since these do what the console's pages do,
they are held to the pages' rules as well as to those on their own path.
"""

from aiohttp import web

from mantou.core.access import User
from mantou.core.errors import AccessDenied
from mantou.security.authorization import CONSOLE_USER
from mantou.security.web_rules import ANY_ROLE, WebRules, fit

_OWN_ROUTES = ("/api/v1/", "/metrics")
_HOME = "/admin/index.jsp"
_SENDING = "/api/message/"


def check_address(rules: WebRules, request: web.Request) -> None:
    peer = request.remote
    paths = [request.path, _HOME] if _is_own(request) else [request.path]
    for each in rules.address_filters:
        if not (peer and all(each.admits(peer, path) for path in paths)):
            raise AccessDenied(
                f"Jetty's address filter does not admit {peer} to {request.path}. "
                "Include that address in jetty.xml or jetty-security.xml."
            )


def check_path(rules: WebRules, request: web.Request, user: User | None) -> None:
    roles = {ANY_ROLE, *(user.groups if user else ())}
    # The slash keeps a queue named `a.jsp` from being taken for a page.
    path = f"{request.path}/" if _is_own(request) and "." in request.path else request.path
    # A HEAD is answered as a GET is, so it must not slip past a constraint on GET.
    for method in ("HEAD", "GET") if request.method == "HEAD" else (request.method,):
        _check(rules, method, path, roles)
    if not _is_own(request):
        _check_served(rules, request.path)
    elif not _has_own_constraint(rules, request.method, request.path):
        changes = request.method not in ("GET", "HEAD")
        for page in (each.path for each in rules.constraints if each.path.startswith("/admin/")):
            if page.endswith(".jsp"):
                _check(rules, "GET", page, roles)
            elif changes and page.endswith(".action"):
                _check(rules, "POST", page, roles)
        if changes and CONSOLE_USER in roles:  # All that it could do is to send.
            _check_served(rules, _SENDING)
            _check(rules, "POST", _SENDING, roles)


def _check(rules: WebRules, method: str, path: str, roles: set[str]) -> None:
    found = rules.constraints_on(method, path)
    if not all(each.roles for each in found):
        raise AccessDenied(f"Jetty's constraint on {found[0].path} lets nobody {method} {path}.")
    demands = [frozenset().union(*(each.roles for each in found))] if found else []
    if CONSOLE_USER in roles and not _has_own_constraint(rules, method, path):
        demands.append(rules.page_roles)
    for needed in demands:
        if needed.isdisjoint(roles):
            raise AccessDenied(
                f"By Jetty's constraints, {method} {path} takes the role "
                f"{' or '.join(sorted(needed))}. Give this user that role."
            )


def _check_served(rules: WebRules, path: str) -> None:
    for removed in rules.removed:
        if fit(removed, path):
            raise AccessDenied(
                f"{removed} is turned off, as it is in this ActiveMQ's files. Put its web "
                "application back into Jetty's, or its servlet into webapps/api/WEB-INF/web.xml."
            )


def _has_own_constraint(rules: WebRules, method: str, path: str) -> bool:
    return any(each.admits_alone(path) for each in rules.constraints_on(method, path))


def _is_own(request: web.Request) -> bool:
    return request.path.startswith(_OWN_ROUTES)
