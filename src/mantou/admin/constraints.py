"""Hold a request to the rules that were written for Jetty.

Those rules know nothing of `/api/v1` and `/metrics`. Since these do what the console's pages do,
they are held to the pages' rules as well as to those on their own path.
"""

from collections.abc import Iterator

from aiohttp import web

from mantou.core.model.access import User
from mantou.core.model.errors import AccessDenied
from mantou.security.authorization import CONSOLE_USER
from mantou.security.web_rules import ANY_ROLE, WebRules, fit

_OWN_ROUTES = ("/api/v1/", "/metrics")
_HOME = "/admin/index.jsp"
_SENDING = "/api/message/"
_ACTION = "/admin/any.action"
# Here, each of these can destroy as much as the other one does in ActiveMQ.
_AS_GOOD_AS = {
    "/admin/deleteMessage.action": "/admin/purgeDestination.action",
    "/admin/deleteJob.action": "/admin/purgeDestination.action",
    "/admin/moveMessage.action": "/admin/purgeDestination.action",
    "/admin/skipSubscriber.action": "/admin/deleteSubscriber.action",
    "/admin/shareSubscriber.action": "/admin/deleteSubscriber.action",
    "/admin/createSharedSubscriber.action": "/admin/createSubscriber.action",
    "/admin/rewindSubscriber.action": "/admin/deleteSubscriber.action",
}


def check_address(rules: WebRules, request: web.Request) -> None:
    peer = request.remote
    for each in rules.address_filters:
        paths = [request.path, _AS_GOOD_AS.get(request.path, request.path)]
        if _is_own(request):
            listed = (clients.path for clients in (*each.included, *each.excluded))
            paths += (page for _, page in _pages(request, [_HOME, _ACTION, *listed]))
        if not (peer and all(each.admits(peer, path) for path in paths)):
            raise AccessDenied(
                f"Jetty's address filter does not admit {peer} to {request.path}. "
                "Include that address in jetty.xml or jetty-security.xml."
            )


def check_path(rules: WebRules, request: web.Request, user: User | None) -> None:
    roles = {ANY_ROLE, *(user.groups if user else ())}
    path = request.path
    if _is_own(request) and "." in path and all(each.path != path for each in rules.constraints):
        path += "/"  # which keeps a queue named `a.jsp` from being taken for a page
    # A HEAD is answered as a GET is, so it must not slip past a constraint on GET.
    for method in ("HEAD", "GET") if request.method == "HEAD" else (request.method,):
        for each in dict.fromkeys((path, _AS_GOOD_AS.get(path, path))):
            _check(rules, method, each, roles)
    if not _is_own(request):
        check_served(rules, request.path)
    elif not _has_own_constraint(rules, request.method, request.path):
        for method, page in _pages(request, [each.path for each in rules.constraints]):
            _check(rules, method, page, roles)
        if _changes(request) and CONSOLE_USER in roles:
            _check_may_send(rules, request, roles)


def _check_may_send(rules: WebRules, request: web.Request, roles: set[str]) -> None:
    """In ActiveMQ, sending is the one change that takes no administrator."""
    try:
        check_served(rules, _SENDING)
        _check(rules, "POST", _SENDING, roles)
    except AccessDenied:
        if request.method == "POST" and request.path.endswith("/messages"):
            raise
        raise AccessDenied(
            f"{request.method} {request.path} takes the admin role, which Jetty's constraints "
            "name for the console's actions. Give this user that role."
        ) from None


def _pages(request: web.Request, paths: list[str]) -> Iterator[tuple[str, str]]:
    """Those of `paths` whose work a request to one of our own routes may do, with their methods."""
    for page in paths:
        if page.startswith("/admin/") and page.endswith(".jsp"):
            yield "GET", page
        elif page.startswith("/admin/") and page.endswith(".action") and _changes(request):
            yield "POST", page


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


def check_served(rules: WebRules, path: str) -> None:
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


def _changes(request: web.Request) -> bool:
    return request.method not in ("GET", "HEAD")
