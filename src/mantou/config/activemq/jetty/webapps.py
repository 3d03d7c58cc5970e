"""Read what Jetty serves: its web applications, their `web.xml`, and its rewriting rules."""

import re
from pathlib import Path

from mantou.config import units
from mantou.config.activemq.beans import Context
from mantou.config.activemq.document import Node, parse_file
from mantou.config.activemq.jetty.components import ARGUMENTS, Component, of_kind
from mantou.security.web_rules import Header, WebRules

_APPLICATIONS = ("admin", "api")
_LOCATIONS = ("resourceBase", "baseResourceAsString", "war")
# Redirects that hide nothing: of the front page, and ActiveMQ 5.9.0's of Jolokia to its hawtio.
_HARMLESS_REDIRECTS = ("", "^/$", "/api/jolokia(.*)")
# Those of the stock console, which lay out and log its pages.
_FILTERS = (
    "org.apache.activemq.web.",
    "org.springframework.web.filter.RequestContextFilter",
    "com.opensymphony.module.sitemesh.",
)
_FIT_FOR_HEADER = re.compile(r"[\w-]+:[ -~]*", re.ASCII)


def find_applications(
    components: list[Component], rules: WebRules, context: Context
) -> dict[str, Path]:
    """The folders of `admin` and `api`, as far as Jetty has them."""
    home = Path(context.placeholders.system["activemq.home"], "webapps")
    declared, found = of_kind(components, "WebAppContext"), {}
    for application in declared:
        path = application.text("contextPath").strip().rstrip("/")
        folder = context.placeholders.resource(application.text(*_LOCATIONS))
        if (name := path.removeprefix("/")) in _APPLICATIONS:
            found[name] = folder
        elif (name := folder.name) in _APPLICATIONS:
            found[name] = folder
            moved = f"Mantou serves /{name} there, and not at {path or '/'}."
            if any(each.path.startswith(f"{path}/") for each in rules.constraints):
                application.refuse(f"{moved} Move it, and its constraints, back to /{name}.")
            else:
                context.report.warn(moved, application.place)
        else:
            text = f"The web application at {path or '/'} is Java code, so it is skipped."
            context.report.warn(text, application.place)
    return found if declared else {name: home / name for name in _APPLICATIONS}


def read_descriptors(applications: dict[str, Path], context: Context) -> dict[str, Node]:
    """The `web.xml` of each application that has come along with `conf`."""
    paths = {name: folder / "WEB-INF/web.xml" for name, folder in applications.items()}
    found = {n: parse_file(path, allow_doctype=True) for n, path in paths.items() if path.is_file()}
    for root in found.values():
        for node in root.children:
            if node.tag == "security-constraint":
                text = "<security-constraint> is not supported here. Move it into Jetty's file."
                context.report.refuse(text, node.place)
            elif node.tag == "filter" and not text_of(node, "filter-class").startswith(_FILTERS):
                context.report.refuse(
                    f"The filter {text_of(node, 'filter-class')} is not supported. It may restrict "
                    "access to the console, so remove it only if you can do without it.",
                    node.place,
                )
    return found


def removed_paths(applications: dict[str, Path], descriptors: dict[str, Node]) -> tuple[str, ...]:
    removed = [] if "admin" in applications else ["/admin/*"]
    for servlet in ("message", "jolokia"):
        is_mapped = "api" not in descriptors or any(
            text_of(node, "url-pattern") == f"/{servlet}/*" for node in descriptors["api"].children
        )
        if "api" not in applications or not is_mapped:
            removed.append(f"/api/{servlet}/*")
    return tuple(removed)


def read_headers(components: list[Component]) -> tuple[Header, ...]:
    headers = []
    for rule in of_kind(components, "HeaderPatternRule"):
        name, value = rule.text("name", "headerName").strip(), rule.text("value", "headerValue")
        if not _FIT_FOR_HEADER.fullmatch(f"{name}:{value}"):
            rule.refuse(f"{name!r} needs a name and a value in plain ASCII, on one line.")
        headers.append(Header(rule.text("pattern").strip(), name, value))
    for customizer in of_kind(components, "SecureRequestCustomizer"):
        if len(customizer.texts(ARGUMENTS)) > 1:  # A single one is sniHostCheck.
            customizer.refuse(f"Give {customizer} its arguments as named properties.")
        ages = [
            customizer.get(name, units.integer, -1) for name in ("stsMaxAge", "stsMaxAgeSeconds")
        ]
        spellings = ("stsIncludeSubDomains", "stsIncludeSubdomains")
        more = "; includeSubDomains" * max(map(customizer.flag, spellings))
        if max(ages) >= 0:
            headers.append(Header("/", "Strict-Transport-Security", f"max-age={max(ages)}{more}"))
    return tuple(headers)


def check_redirects(components: list[Component]) -> None:
    for rule in of_kind(components, "RedirectRegexRule", "RedirectPatternRule"):
        if (pattern := rule.text("regex", "pattern").strip()) not in _HARMLESS_REDIRECTS:
            rule.refuse(
                f"{rule} is not supported, so {pattern!r} would be served. Remove it, and close "
                "that path with a constraint if it must stay out of reach."
            )


def text_of(node: Node, tag: str) -> str:
    return next((child.text.strip() for child in node.children if child.tag == tag), "")
