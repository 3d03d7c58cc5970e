"""Make components of Jetty's own XML files, which ActiveMQ has from 6.3."""

from pathlib import Path

from mantou.config import units
from mantou.config.activemq.beans import Context
from mantou.config.activemq.document import Node, parse_file
from mantou.config.activemq.jetty.components import ARGUMENTS, Component
from mantou.config.activemq.placeholders import Source
from mantou.config.errors import ConfigError
from mantou.config.textfiles import read_properties


def read_files(server: Component) -> list[Component]:
    """`server` is the JettyServerBean, whose properties file lists the files to read."""
    placeholders = server.context.placeholders

    def folder(name: str, default: Path) -> Path:
        return server.get(name, placeholders.resource, default)

    path = folder("jettyConfDirectory", placeholders.conf) / "jetty-spring.properties"
    properties = read_properties(path)
    # Of the JVM's options, ActiveMQ hands on only these.
    for name in ("home", "base"):
        install = properties.setdefault(f"activemq.{name}", placeholders.system[f"activemq.{name}"])
        properties.setdefault(f"jetty.{name}", install)
    lists = ["jettyXmlFiles"]
    for scheme, default in (("Http", True), ("Https", False)):
        switch = f"{scheme.lower()}Enabled"
        written = properties.get(switch, str(server.get(switch, units.flag, default)))
        if written.strip().lower() == "true":
            lists.append(f"jetty{scheme}XmlFiles")
    if not properties.get("jettyXmlFiles", "").strip():
        raise ConfigError(f"{path} has no jettyXmlFiles. Copy ActiveMQ's own file.")
    lists.append("jettyExtraXmlFiles")
    files = [file for name in lists for file in units.names(properties.get(name, ""))]
    reader = _Reader(properties, server.context)
    directory = folder("jettyXmlDirectory", placeholders.conf / "jetty")
    for file in (*files, *server.names("webAppsContext")):
        reader.read(parse_file(directory / file, allow_doctype=True))
    return reader.made


class _Reader:
    def __init__(self, properties: dict[str, str], context: Context) -> None:
        self._context = context
        self._sources: dict[str, Source] = {
            "Property": properties.get,
            "SystemProperty": context.placeholders.option,
            "Env": context.placeholders.variable,
        }
        self._by_id: dict[str, Component] = {}
        self.made: list[Component] = []

    def read(self, root: Node) -> None:
        if known := self._by_id.get(root.attributes.get("id", "")):
            self._apply(root.children, known)
        elif "class" in root.attributes:
            self._apply(root.children, self._new(root))
        else:
            for child in root.children:
                self._evaluate(child)

    def _new(self, node: Node) -> Component:
        made = Component(node.attributes.get("class", f"<{node.tag}>"), node.place, self._context)
        self.made.append(made)
        if "id" in node.attributes:
            self._by_id[node.attributes["id"]] = made
        return made

    def _apply(self, steps: list[Node], target: Component) -> None:
        for step in steps:
            name = step.attributes.get("name", ARGUMENTS if step.tag == "Arg" else step.tag)
            if step.tag in ("New", "Ref") or "class" in step.attributes:
                self._evaluate(step)
            elif step.tag == "Set" and "property" in step.attributes:
                # Without that property, it sets nothing at all.
                if value := self._sources["Property"](step.attributes["property"]):
                    target.add(name, step.place, [value.strip()])
            elif step.tag in ("Set", "Arg"):
                if values := self._content(step):
                    target.add(name, step.place, values)
            elif step.tag == "Call" and all(child.tag == "Arg" for child in step.children):
                target.add(name, step.place, self._arguments(step))
            else:  # It works on an object that only Java could get, so it can never be harmless.
                target.add(f"{name}()", step.place, [])

    def _arguments(self, call: Node) -> list[str | Component]:
        listed = list(units.names(call.attributes.get("arg", "")))
        return [*listed, *(value for child in call.children for value in self._content(child))]

    def _content(self, node: Node) -> list[str | Component]:
        values = [value for child in node.children for value in self._evaluate(child)]
        if not (text := node.text.strip()):
            return values
        if not values:
            return [text]
        # Text and elements side by side make one string, but the order of its parts is lost.
        if all(isinstance(value, str) for value in values) and text.startswith("/"):
            return ["".join(map(str, values)) + text]
        return [Component("mix of text and elements", node.place, self._context)]

    def _evaluate(self, node: Node) -> list[str | Component]:
        if node.tag in self._sources:
            return self._look_up(node)
        if node.tag == "Array":
            return [value for item in node.children for value in self._content(item)]
        if node.tag == "Ref":
            name = node.attributes.get("refid") or node.attributes.get("id", "")
            if name not in self._by_id:
                return []  # Jetty's null
            self._apply(node.children, self._by_id[name])
            return [self._by_id[name]]
        method = node.attributes.get("name", "")
        if node.tag == "Call" and method in ("csvSplit", "resolvePath"):
            texts = [str(value) for value in self._arguments(node)]
            if method == "csvSplit":
                return [name for text in texts for name in units.names(text)]
            return [str(Path(*texts))] if len(texts) > 1 else []
        made = self._new(node)
        if node.tag == "New":
            self._apply(node.children, made)
        else:  # a static call or field
            made.add(method, node.place, self._arguments(node))
        return [made]

    def _look_up(self, node: Node) -> list[str | Component]:
        source, attributes = self._sources[node.tag], node.attributes
        for name in (attributes.get("name", ""), *units.names(attributes.get("deprecated", ""))):
            if (value := source(name)) is not None:
                return [value.strip()]
        if default := attributes.get("default"):
            return [default]
        defaults = (child for child in node.children if child.tag == "Default")
        return [value for child in defaults for value in self._content(child)]
