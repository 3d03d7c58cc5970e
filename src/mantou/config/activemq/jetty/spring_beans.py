"""Make components of the beans in `jetty.xml`, as ActiveMQ has it up to 6.2."""

from mantou.config.activemq.beans import Context
from mantou.config.activemq.document import Node
from mantou.config.activemq.jetty.components import ARGUMENTS, Component
from mantou.config.activemq.spring import is_console_bean
from mantou.config.report import Location

_SPRING_ATTRIBUTES = {"id", "name", "class", "scope", "autowire", "primary", "singleton"}
_SPRING_ATTRIBUTES |= {"init-method", "destroy-method", "depends-on", "lazy-init"}


def read_beans(roots: list[Node], context: Context) -> list[Component]:
    reader = _Reader(roots, context)
    found: list[Component] = []
    for root in roots:
        nodes = [node for node in root.walk() if is_console_bean(node)]
        found += map(reader.component, nodes)
        for node in root.children if nodes else ():
            if node.attributes.get("class", "").strip().endswith("MethodInvokingFactoryBean"):
                found += reader.invoke(node)
    return found


class _Reader:
    def __init__(self, roots: list[Node], context: Context) -> None:
        self._context = context
        # An inner bean may have the id of an outer one, as in the stock file, and never wins.
        outer = (node for root in roots for node in root.children if "id" in node.attributes)
        self._by_id = context.by_id | {node.attributes["id"]: node for node in outer}
        self._made: dict[Node, Component] = {}

    def component(self, node: Node) -> Component:
        if node not in self._made:
            self._context.bean(node).disregard()  # It is accounted for here.
            java_class = node.attributes.get("class", f"<{node.tag}>").strip()
            made = self._made[node] = Component(java_class, node.place, self._context)
            for name, text in node.attributes.items():
                if name.endswith("-ref"):
                    referred = self._referred(text, node.place)
                    made.add(name.removesuffix("-ref"), node.place, referred, is_spring=True)
                elif name not in _SPRING_ATTRIBUTES:
                    made.add(name, node.place, [text], is_spring=True)
            for child in node.children:
                if child.tag != "description" and (values := self._values(child)):
                    name = child.attributes.get("name", ARGUMENTS)
                    made.add(name, child.place, values, is_spring=True)
        return self._made[node]

    def invoke(self, node: Node) -> list[Component]:
        """A call counts as a setting of the object, or of the class, that it is made on."""
        call = self.component(node)
        targets, method = call.members("targetObject"), call.text("targetMethod").strip()
        java_class = call.text("targetClass").strip()
        if static := call.text("staticMethod").strip():
            java_class, _, method = static.rpartition(".")
        if java_class:
            targets = [Component(java_class, node.place, self._context)]
        arguments = [value for each in call.ask("arguments") for value in each.values]
        for target in targets:
            target.add(method, node.place, arguments, is_spring=True)
        return targets

    def _values(self, node: Node) -> list[str | Component]:
        attributes = node.attributes
        if node.tag == "bean":
            return [self.component(node)]
        if node.tag == "value":
            return [node.text.strip()]
        if node.tag == "ref" or "ref" in attributes:
            name = attributes.get("ref") or attributes.get("bean") or attributes.get("local", "")
            return self._referred(name, node.place)
        if "value" in attributes:
            return [attributes["value"]]
        if node.tag in ("property", ARGUMENTS, "list", "set", "array", "null", "description"):
            return [value for child in node.children for value in self._values(child)]
        return [self.component(node)]

    def _referred(self, name: str, place: Location) -> list[str | Component]:
        node = self._by_id.get(self._context.fill(name.strip(), place) or "")
        if node is None:
            self._context.report.refuse(f"No bean has the id {name!r}. Add it.", place)
            return []
        self._context.bean(node).disregard()
        return self._values(node)
