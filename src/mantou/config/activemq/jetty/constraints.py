"""Read Jetty's users, and which of their roles each path takes."""

import re
from dataclasses import replace

from mantou.config import accounts
from mantou.config.activemq import jaas
from mantou.config.activemq.jetty.components import Component, of_kind
from mantou.config.activemq.jetty.vocabulary import SECURITY_HANDLERS
from mantou.config.report import Location
from mantou.security.settings import Account, ConsoleLogin
from mantou.security.web_rules import ANY_ROLE, JOLOKIA, Constraint, WebRules

_ANYONE = frozenset({ANY_ROLE})
_SERVLET_PATTERN = re.compile(r"/[^*]*|(/[^*]*)?/\*|\*[^*/]+")


def read_constraints(components: list[Component]) -> tuple[ConsoleLogin | None, WebRules]:
    handlers = of_kind(components, *SECURITY_HANDLERS)
    roles = {each: _roles(each) for each in of_kind(components, "Constraint")}
    _narrow_any_role(roles, handlers)
    mapped = _mapped(components, handlers, roles)
    granting = [each for each in roles.values() if each]
    service = _login_service(components, handlers)
    if service is None or (roles and not granting):
        if granting:
            asking = next(each for each in roles if roles[each])
            asking.refuse(
                "This constraint asks for a login, but there is no loginService. Add one."
            )
        return None, WebRules(constraints=tuple(each for each in mapped if not each.roles))
    if not granting:
        return ConsoleLogin(accounts=_accounts(service)), WebRules()

    rules = WebRules(constraints=tuple(mapped))
    strictest = min(granting, key=lambda each: (ANY_ROLE in each, len(each)))
    viewing = _roles_on(rules, "GET", "/admin/index.jsp", roles, strictest)
    changing = _roles_on(rules, "POST", "/admin/any.action", roles, strictest)
    # Jetty lets `/admin/*` hide `*.action`, which is not what the stock files meant.
    for each in mapped:
        is_on_actions = each.path == "*.action" and each.covers("POST")
        if changing and is_on_actions and ANY_ROLE not in each.roles:
            changing = changing & each.roles or each.roles
    monitoring = [each.roles for each in mapped if each.admits_alone(JOLOKIA)]
    login = ConsoleLogin(
        accounts=_accounts(service), user_roles=viewing.union(*monitoring), admin_roles=changing
    )
    return login, replace(rules, page_roles=viewing)


def demands_tls(constraint: Component) -> bool:
    is_constant = bool(constraint.ask("SECURE_TRANSPORT"))
    return constraint.text("dataConstraint").strip() not in ("", "0", "-1") or is_constant


def _roles(constraint: Component) -> frozenset[str] | None:
    """None if it asks for no login."""
    named = frozenset(constraint.names("roles", "from"))
    if constraint.ask("ANY_USER"):
        return frozenset({"**"})
    constraint.ask("ALLOWED")
    return named if constraint.flag("authenticate") or constraint.ask("from", "FORBIDDEN") else None


def _narrow_any_role(
    roles: dict[Component, frozenset[str] | None], handlers: list[Component]
) -> None:
    """To Jetty, `**` is any user, and `*` is any of the roles that the file names."""
    known = {name for each in handlers for name in each.names("roles", "addRole")}
    known = known.union(*filter(None, roles.values())) - {"*", "**"}
    for constraint, named in roles.items():
        if named and "**" in named:
            roles[constraint] = _ANYONE
        elif named and "*" in named:
            roles[constraint] = frozenset(known) or _ANYONE


def _mapped(
    components: list[Component],
    handlers: list[Component],
    roles: dict[Component, frozenset[str] | None],
) -> list[Constraint]:
    found: list[Constraint] = []
    opened: list[Constraint] = []

    def add(source: Component, paths: str, constraint: Component, template: Constraint) -> None:
        named = roles.get(constraint)
        for path in map(str.strip, re.split("[,:]", paths)):
            if path and not _SERVLET_PATTERN.fullmatch(path):
                source.refuse(f"The path {path!r} is not supported. Write /a, /a/* or *.a.")
            if named is None:
                opened.append(replace(template, path=path))
            else:
                found.append(replace(template, path=path, roles=named))

    everything = of_kind(components, "ConstraintMapping")
    listed = [m for h in handlers for m in h.members("constraintMappings", "addConstraintMapping")]
    for mapping in everything:
        template = Constraint(
            path="",
            roles=_ANYONE,
            method=mapping.text("method").strip().upper() or None,
            omitted_methods=frozenset(map(str.upper, mapping.names("methodOmissions"))),
        )
        paths = mapping.text("pathSpec")
        for constraint in mapping.members("constraint"):
            if mapping in (listed or everything):
                add(mapping, paths, constraint, template)
    for handler in handlers:
        for put in handler.ask("put"):
            match put.values:
                case [str(path), Component(kind="Constraint") as constraint]:
                    found[:] = [each for each in found if each.path != path]
                    add(handler, path, constraint, Constraint(path="", roles=_ANYONE))
                case _:
                    handler.refuse(f"{handler}.put must be given a path and a Constraint.", "put")
    # Of two on one path, the one that asks for no login must not lift the other.
    guarded = {each.path for each in found}
    return found + [each for each in opened if each.path not in guarded]


def _roles_on(
    rules: WebRules,
    method: str,
    path: str,
    roles: dict[Component, frozenset[str] | None],
    strictest: frozenset[str],
) -> frozenset[str]:
    """A page that Jetty left open still takes a login here, and the strictest role."""
    found = [each.roles for each in rules.constraints_on(method, path)]
    if not all(found):
        return frozenset()
    return frozenset().union(*(each for each in found if each in roles.values())) or strictest


def _login_service(components: list[Component], handlers: list[Component]) -> Component | None:
    for handler in handlers:
        handler.ask("authenticator")  # Any class but BasicAuthenticator is refused as unknown.
        method = handler.text("authMethod", "authenticationType").strip().upper()
        if method not in ("", "BASIC"):
            handler.refuse(f"Logging in by {method} is not supported. Use BASIC, over TLS.")
    known = of_kind(components, "HashLoginService", "JAASLoginService")
    for service in known:
        service.ask("config", "loginModuleName", "roleClassNames")
    used = list(dict.fromkeys(each for h in handlers for each in h.members("loginService")))
    for other in used[1:]:
        other.refuse("The console has one set of users, so it takes one loginService. Merge them.")
    return next(iter(used or known), None)


def _accounts(service: Component) -> tuple[Account, ...]:
    context = service.context
    if service.kind == "JAASLoginService":
        classes = service.names("roleClassNames")
        if classes and "org.apache.activemq.jaas.GroupPrincipal" not in classes:
            service.refuse("Roles come from groups. List GroupPrincipal in roleClassNames.")
        entry = service.text("loginModuleName").strip() or None
        return jaas.read_logins(entry, service.place, context).accounts
    if service.kind == "HashLoginService":
        if realm := service.get("config", context.placeholders.resource, None):
            return accounts.vetted(accounts.read_realm(realm), Location(realm), context.report)
        service.refuse("HashLoginService needs its users in a file. Name one in config.")
    return ()
