"""The Spring around <broker>: imports, profiles, and the beans beside it."""

import re
from collections.abc import Iterator
from pathlib import Path

from mantou.config.activemq import configurers
from mantou.config.activemq.beans import Bean, Context
from mantou.config.activemq.document import Node, parse_file
from mantou.config.errors import ConfigError
from mantou.config.report import Verdict, suggest

# Beans that do nothing by themselves, or only watch the JVM.
_INERT = (
    "DataSource",
    "ConnectionFactory",
    "LogQuery",
    "PBEConfig",
    "Encryptor",
    "Adapter",
    "Generator",
    "annotation-config",
    "mbean-server",
)
_CONSOLE_PACKAGES = (
    "org.eclipse.jetty.",
    "org.apache.activemq.web.",
    "org.apache.activemq.spring.jetty.",
)
_MOVES_MESSAGES = ("camel", "listener", "bridge", "networkconnector")
# Beans that Spring itself puts to work, on other beans or on the JVM.
_ACTIVE = re.compile("Configurer$|PostProcessor$|MethodInvoking|^property-override$")


def read_tree(path: Path, context: Context) -> list[Node]:
    """Return the roots of the file and of all that it imports, with their properties loaded."""
    roots: dict[Path, Node] = {}
    nodes = list(_definitions(path, context, roots))
    # A later definition replaces an earlier one, and one within another replaces none.
    for node in (*(inner for outer in nodes for inner in outer.walk()), *nodes):
        names = [node.attributes.get("id"), node.tag == "bean" and node.attributes.get("name")]
        context.by_id |= {name: node for name in names if name}
    configurers.install(nodes, context)
    return list(roots.values())


def _definitions(path: Path, context: Context, roots: dict[Path, Node]) -> Iterator[Node]:
    """The top-level elements, with those of an import in its place."""
    root = parse_file(path)
    if path.resolve() in roots:
        return
    if root.tag == "broker":
        root = Node("beans", root.place, {}, root.source_lines, [root])
    if root.tag != "beans":
        raise ConfigError(
            f"{root.place}: The root element is <{root.tag}>, so this is not a file of ActiveMQ "
            "Classic's. It must be <beans> or <broker>."
        )
    roots[path.resolve()] = root
    _flatten(root, context)
    for node in root.children:
        yield node
        if node.tag == "import" and (imported := _imported(context.bean(node))):
            yield from _definitions(imported, context, roots)


def _flatten(beans: Node, context: Context) -> None:
    """Put what a nested <beans> holds in its place, and drop what is for another profile."""
    if not _is_active(beans, context):
        beans.children, beans.settings = [], []
    children = []
    for node in beans.children:
        if node.tag == "beans":
            _flatten(node, context)
            beans.settings += node.settings
        children += node.children if node.tag == "beans" else [node]
    beans.children = children


def _is_active(beans: Node, context: Context) -> bool:
    placeholders, written = context.placeholders, beans.attributes.get("profile", "")
    if re.search("[&|(]", written):
        raise ConfigError(
            f"{beans.place}: An expression in profile is not supported. List the profiles' names."
        )
    if not (wanted := re.findall(r"[^,;\s]+", written)):
        return True
    chosen = (
        placeholders.option(name) or placeholders.variable_like(name)
        for name in ("spring.profiles.active", "spring.profiles.default")
    )
    active = re.findall(r"[^,\s]+", next(filter(None, chosen), "default"))
    if any((name.removeprefix("!") in active) != name.startswith("!") for name in wanted):
        return True
    context.report.warn(
        f"<beans> is skipped, because its profile is {written} and {', '.join(active)} is active. "
        "If ActiveMQ ran with that profile, set SPRING_PROFILES_ACTIVE.",
        beans.place,
    )
    return False


def _imported(element: Bean) -> Path | None:
    report, location = element.report, element.word("resource", None)
    if not location:
        report.refuse('<import> needs resource="FILE".', element.place)
        return None
    path = element.context.placeholders.resource(location, element.place.file.parent)
    if path.is_file():
        return path
    if path.name.startswith("jetty"):
        report.warn(
            f"{path} is missing, so the console has its default address and the broker's users. "
            "Copy that file too, or remove the import.",
            element.place,
        )
    else:
        report.refuse(
            f"{path} is missing. Copy that file too, or remove the import.", element.place
        )
    return None


def is_console_bean(node: Node) -> bool:
    return node.attributes.get("class", "").strip().startswith(_CONSOLE_PACKAGES)


def report_bystanders(root: Node, context: Context) -> None:
    """Account for each top-level element that nothing has used."""
    report, is_console = context.report, any(map(is_console_bean, root.children))
    for node in root.children:
        java_class = node.attributes.get("class", "").strip()
        name = java_class or node.tag
        if node in context.opened or node.tag == "description" or is_console_bean(node):
            continue
        if is_console and name.endswith("MethodInvokingFactoryBean"):
            continue
        if name.endswith(_INERT):
            report.add(Verdict.HARMLESS, name.rpartition(".")[2], node.place)
        elif any(word in name.lower() for word in _MOVES_MESSAGES):
            report.refuse(
                f"{name} is not supported, so the messages that it moves would stay where they "
                "are. Run it as a client in a JVM of its own, and remove it here.",
                node.place,
            )
        elif node.attributes.keys() & {"init-method", "factory-method"} or _ACTIVE.search(name):
            report.refuse(
                f"The bean {name} starts Java code, which Mantou cannot run. "
                "It may change other settings, so remove it only if you can do without it.",
                node.place,
            )
        elif node.tag == "bean" or "id" in node.attributes:
            report.warn(f"The bean {name} is not used by the broker, so it is skipped.", node.place)
        else:
            hint = suggest(node.tag, ("broker", "bean", "import"), "Move it, or remove it.")
            report.refuse(f"<{node.tag}> is not supported directly in <beans>. {hint}", node.place)
    for node in root.walk():
        for name, _, place in node.settings:
            report.refuse(f"{name} is out of place. Move it into <broker> or <policyEntry>.", place)
