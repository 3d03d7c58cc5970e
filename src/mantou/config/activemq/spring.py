"""The Spring around <broker>: imports, properties files, and the beans beside it."""

from pathlib import Path

from mantou.config import units
from mantou.config.activemq import jasypt
from mantou.config.activemq.beans import Bean, Context
from mantou.config.activemq.document import Node, parse_file
from mantou.config.errors import ConfigError
from mantou.config.report import Verdict, suggest
from mantou.config.textfiles import read_properties

# Beans that do nothing by themselves, or only watch the JVM.
_INERT = ("DataSource", "ConnectionFactory", "LogQuery", "PBEConfig", "Encryptor", "Adapter")
_CONSOLE_PACKAGES = (
    "org.eclipse.jetty.",
    "org.apache.activemq.web.",
    "org.apache.activemq.spring.jetty.",
)
_MOVES_MESSAGES = ("camel", "listener", "bridge", "networkconnector")


def read_tree(path: Path, context: Context, seen: set[Path]) -> list[Node]:
    """Return the roots of the file and of all that it imports, with their properties loaded."""
    root = parse_file(path)
    if path.resolve() in seen:
        return []
    seen.add(path.resolve())
    if root.tag == "broker":
        root = Node("beans", root.place, {}, root.source_lines, [root])
    if root.tag != "beans":
        raise ConfigError(
            f"{root.place}: The root element is <{root.tag}>, so this is not a file of ActiveMQ "
            "Classic's. It must be <beans> or <broker>."
        )
    for node in root.walk():
        names = [node.attributes.get("id"), node.tag == "bean" and node.attributes.get("name")]
        context.by_id |= {name: node for name in names if name}
    roots = [root]
    for node in filter(_is_configurer, root.children):
        _load_properties(context.bean(node).disregard())
    for node in root.children:
        if node.tag == "import" and (imported := _imported(context.bean(node))):
            roots += read_tree(imported, context, seen)
    return roots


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


def _is_configurer(node: Node) -> bool:
    java_class = node.attributes.get("class", "").strip()
    return node.tag == "property-placeholder" or java_class.endswith("PlaceholderConfigurer")


def _load_properties(configurer: Bean) -> None:
    placeholders, report = configurer.context.placeholders, configurer.report
    report.add(Verdict.HONOURED, "${...} placeholders", configurer.place)
    mode = configurer.word("systemPropertiesModeName", "")
    if mode.endswith("OVERRIDE") or "Sources" in configurer.kind or not configurer.java_class:
        placeholders.files_first = False
    values: dict[str, str] = {}
    for inline in configurer.members("properties"):
        props = (node for node in inline.disregard().node.walk() if node.tag == "prop")
        values |= {prop.attributes.get("key", ""): prop.text.strip() for prop in props}
    for text in configurer.values("locations") + configurer.values("location"):
        for location in units.names(text):
            path = placeholders.resource(location)
            if path.exists():
                values |= read_properties(path)
            elif not configurer.flag("ignoreResourceNotFound", False):
                report.warn(f"{path} is missing, so it fills no placeholders.", configurer.place)
    for name, value in values.items():
        if "Encryptable" in configurer.java_class and jasypt.is_encrypted(value):
            try:
                value = jasypt.decrypt(value, *_encryption(configurer))
            except ValueError as error:
                placeholders.unreadable[name] = f"${{{name}}} cannot be decrypted: {error}."
        placeholders.from_files[name] = value


def _encryption(configurer: Bean) -> tuple[str | None, str]:
    """The key and the algorithm, from the encryptor or from its `config` bean."""
    sources = [bean.disregard() for bean in configurer.members("constructor-arg")]
    sources += [config.disregard() for bean in sources for config in bean.members("config")]
    key, algorithm = None, jasypt.DEFAULT_ALGORITHM
    for source in sources:
        variable = source.word("passwordEnvName", "")
        key = source.text("password") or source.context.placeholders.environment.get(variable, key)
        algorithm = source.word("algorithm", algorithm)
    return key, algorithm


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
        elif "init-method" in node.attributes:
            report.refuse(
                f"The bean {name} starts Java code, which Mantou cannot run. "
                "Remove it if you can do without it.",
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
