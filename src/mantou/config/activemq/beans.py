"""One view of an object in the file, be it written as ActiveMQ's element or as Spring's <bean>.

A reader asks a Bean for what it honours. `Context.settle` then accounts for whatever nobody asked
for, so that a property cannot be dropped by oversight.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar

from mantou.config import options, units
from mantou.config.activemq import vocabulary
from mantou.config.activemq.document import Node
from mantou.config.activemq.placeholders import Placeholders, Unresolved
from mantou.config.options import Options, Parser
from mantou.config.report import Location, Report, Verdict, suggest

T = TypeVar("T")
D = TypeVar("D")

_SPRING_ATTRIBUTES = {"id", "class", "scope", "autowire", "primary", "singleton"}
_SPRING_ATTRIBUTES |= {"init-method", "destroy-method", "depends-on", "lazy-init"}
_COLLECTIONS = ("list", "set", "array")
# Elements whose name is not their class's.
_KINDS_BY_CLASS = {
    "XBeanBrokerService": "broker",
    "BrokerService": "broker",
    "KahaDBPersistenceAdapter": "kahaDB",
    "MultiKahaDBPersistenceAdapter": "mKahaDB",
    "FilteredKahaDBPersistenceAdapter": "filteredKahaDB",
    "JDBCPersistenceAdapter": "jdbcPersistenceAdapter",
    "DefaultAuthorizationMap": "authorizationMap",
    "XBeanAuthorizationMap": "authorizationMap",
    "XBeanAuthorizationEntry": "authorizationEntry",
    "DiscardingDeadLetterStrategy": "discarding",
    "SpringSslContext": "sslContext",
    "SharedFileLocker": "shared-file-locker",
    "DefaultDatabaseLocker": "database-locker",
    "TransactDatabaseLocker": "transact-database-locker",
    "LeaseDatabaseLocker": "lease-database-locker",
    "ActiveMQQueue": "queue",
    "ActiveMQTopic": "topic",
}


@dataclass(slots=True)
class Context:
    report: Report
    placeholders: Placeholders
    by_id: dict[str, Node] = field(default_factory=dict)
    opened: dict[Node, "Bean"] = field(default_factory=dict)

    def bean(self, node: Node) -> "Bean":
        if node not in self.opened:
            self.opened[node] = Bean(node, self)
        return self.opened[node]

    def fill(self, text: str, place: Location, *, is_springs: bool = False) -> str | None:
        warn = partial(self.report.warn, place=place)
        try:
            return self.placeholders.fill(text, warn, is_springs=is_springs)
        except Unresolved as error:
            self.report.lack(str(error), place)
            return None

    def settle(self) -> None:
        settled = 0
        while beans := list(self.opened.values())[settled:]:  # One may open others.
            settled += len(beans)
            for bean in beans:
                bean.settle()


@dataclass(slots=True)
class _Property:
    place: Location
    text: str | None
    members: list[Node] = field(default_factory=list)

    @property
    def texts(self) -> list[str]:
        if self.text is not None:
            return [self.text]
        return [member.text.strip() for member in self.members if member.tag == "value"]


class Bean:
    def __init__(self, node: Node, context: Context) -> None:
        self.node = node
        self.context = context
        self.report = context.report
        self.place = node.place
        self.java_class = node.attributes.get("class", "").strip() if node.tag == "bean" else ""
        simple = self.java_class.rpartition(".")[2]
        self.kind = _KINDS_BY_CLASS.get(simple) or simple[:1].lower() + simple[1:] or node.tag
        self._properties: defaultdict[str, list[_Property]] = defaultdict(list)
        for name, written in _properties(node):
            self._properties[name].append(written)
        self._asked: set[str] = set()
        self._is_foreign = False
        self._is_tuning = False

    def __str__(self) -> str:
        return f"<bean> {self.java_class}" if self.java_class else f"<{self.kind}>"

    def has(self, name: str) -> bool:
        return name in self._properties

    def place_of(self, name: str) -> Location:
        return self._properties[name][-1].place if self.has(name) else self.place

    def text(self, name: str) -> str | None:
        """The value exactly as it is, so also the way to read a password."""
        values = self.values(name)
        return values[-1] if values else None

    def written(self, name: str) -> str | None:
        """The same, with no placeholder filled."""
        texts = [text for written in self._ask(name) for text in written.texts]
        return texts[-1] if texts else None

    def values(self, name: str) -> list[str]:
        return [text for written in self._ask(name) for text in self._filled(written)]

    def get(self, name: str, parse: Callable[[str], T], default: D) -> T | D:
        if (text := self.text(name)) is None:
            return default
        try:
            return parse(text)
        except ValueError as error:
            self.report.refuse(f"{name} is {text!r}, but must be {error}.", self.place_of(name))
            return default

    def flag(self, name: str, default: bool) -> bool:
        return self.get(name, units.flag, default)

    def word(self, name: str, default: D) -> str | D:
        return self.get(name, str.strip, default)

    def groups(self, name: str) -> frozenset[str]:
        return frozenset(group for text in self.values(name) for group in units.names(text))

    def resource(self, name: str) -> Path | None:
        location = self.word(name, None)
        return self.context.placeholders.resource(location) if location else None

    def members(self, name: str) -> list["Bean"]:
        """The objects that a property holds or refers to, of any kind."""
        nodes = []
        for written in self._ask(name):
            if written.text is not None:
                nodes.append(self._referred(written.text, written.place))
            for member in written.members:
                if member.tag == "ref":
                    target = member.attributes.get("bean") or member.attributes.get("local", "")
                    nodes.append(self._referred(target, member.place))
                elif member.tag != "null":
                    nodes.append(member)
        return [self.context.bean(node) for node in nodes if node]

    def each(self, name: str, *kinds: str) -> list["Bean"]:
        """The members that are of these kinds. Any other is reported."""
        honoured = []
        for member in self.members(name):
            if member.kind in kinds:
                self.report.add(Verdict.HONOURED, str(member), member.place)
                honoured.append(member)
            else:
                member.report_kind(name, kinds)
        return honoured

    def one(self, name: str, *kinds: str) -> "Bean | None":
        found = self.each(name, *kinds)
        for extra in found[1:]:
            self.report.refuse(f"<{name}> holds one element only. Remove one.", extra.place)
            extra.disregard()
        return found[0] if found else None

    def own_settings(self, parsers: Mapping[str, Parser]) -> Options:
        return take_settings(self.node, parsers, self.context)

    def disregard(self) -> "Bean":
        """Say that the properties which are not asked for need no accounting."""
        self._is_foreign = True
        return self

    def take_as_tuning(self) -> "Bean":
        """Say that its properties are harmless, but for those that are listed as unsupported."""
        self._is_tuning = True
        return self

    def report_kind(self, holder: str, honoured: tuple[str, ...]) -> None:
        known = vocabulary.KINDS.get(holder, {})
        if self.kind in known:
            self.take_as_tuning()._report_gap(str(self), self.place, known[self.kind])
            return
        self.disregard()
        advice = "It may route or guard messages, so remove it only if you can do without it."
        if not self.java_class:
            advice = suggest(self.kind, [*honoured, *known], advice)
        self.report.add(Verdict.ERROR, f"{self} is not known in <{holder}>. {advice}", self.place)

    def settle(self) -> None:
        if self._is_foreign:
            return
        harmless = vocabulary.harmless(self.kind)
        unsupported = vocabulary.UNSUPPORTED.get(self.kind, {})
        for name, writings in self._properties.items():
            label, place = f"{self.kind}.{name}", writings[0].place
            if name in self._asked:
                if writings[0].text is not None:
                    self.report.add(Verdict.HONOURED, label, place)
            elif name in vocabulary.HOLDERS.get(self.kind, ()):
                self.each(name)
            elif (gap := unsupported.get(name)) and not self._is_idle(writings, gap):
                self._report_gap(name, place, gap)
            elif gap or name in harmless:
                self.report.add(Verdict.HARMLESS, label, place)
            elif self._is_tuning:
                continue
            else:
                hint = suggest(name, [*sorted(self._asked), *harmless, *unsupported])
                if name in options.BROKER:
                    hint = f'Write Mantou\'s own settings as <?mantou {name}="..."?>.'
                self.report.add(Verdict.ERROR, f"{self} has no {name}. {hint}", place)

    def _report_gap(self, what: str, place: Location, gap: vocabulary.Gap) -> None:
        is_harmless = gap.verdict is Verdict.HARMLESS
        text = what if is_harmless else f"{what} is not supported. {gap.advice}"
        self.report.add(gap.verdict, text, place)

    def _is_idle(self, writings: list[_Property], gap: vocabulary.Gap) -> bool:
        return all(
            len(written.members) <= len(written.texts)
            and all(text.strip().lower() in gap.idle_at for text in self._filled(written))
            for written in writings
        )

    def _filled(self, written: _Property) -> list[str]:
        filled = (self.context.fill(text, written.place, is_springs=True) for text in written.texts)
        return [text for text in filled if text is not None]

    def _ask(self, name: str) -> list[_Property]:
        self._asked.add(name)
        return self._properties.get(name, [])

    def _referred(self, reference: str, place: Location) -> Node | None:
        name = self.context.fill(reference.strip().removeprefix("#"), place, is_springs=True)
        if name is not None and name != "null" and name not in self.context.by_id:
            hint = suggest(name, self.context.by_id, "Add it, or import its file.")
            self.report.refuse(f"No bean has the id {name!r}. {hint}", place)
        return self.context.by_id.get(name or "")


def take_settings(node: Node, parsers: Mapping[str, Parser], context: Context) -> Options:
    """Read, and remove, the <?mantou ...?> settings directly inside an element."""
    taken: Options = {}
    for name, written, place in node.settings:
        if name not in parsers:
            hint = suggest(name, parsers, "docs/configuration.md lists them.")
            if name in options.BROKER:
                hint = "It applies to the whole broker: move it into <broker>."
            context.report.refuse(f"{name} is not a setting here. {hint}", place)
        elif (text := context.fill(written, place)) is not None:
            try:
                taken |= options.parse(name, text, parsers)
                context.report.add(Verdict.HONOURED, f"mantou.{name}", place)
            except ValueError as error:
                context.report.refuse(f"{name} is {text!r}, but must be {error}.", place)
            if isinstance(path := taken.get(name), Path):
                taken[name] = place.file.parent / path
    node.settings.clear()
    return taken


def _properties(node: Node) -> Iterator[tuple[str, _Property]]:
    for name, text in node.attributes.items():
        if name not in _SPRING_ATTRIBUTES and not (node.tag == "bean" and name == "name"):
            camel_case = re.sub("-(.)", lambda found: found[1].upper(), name.removesuffix("-ref"))
            yield camel_case, _Property(node.place_of(name), text)
    for child in node.children:
        if child.tag == "description":
            continue
        if child.tag in ("property", "constructor-arg"):
            name = child.attributes.get("name", "") if child.tag == "property" else child.tag
            written = child.attributes.get("value", child.attributes.get("ref"))
            yield name, _Property(child.place, written, _flattened(child))
        elif child.attributes:
            # Attributes belong to an object, so the element that should hold it is missing.
            yield child.tag, _Property(child.place, None, [child])
        else:
            yield child.tag, _Property(child.place, child.text.strip() or None, _flattened(child))


def _flattened(holder: Node) -> list[Node]:
    return [
        member
        for child in holder.children
        for member in (_flattened(child) if child.tag in _COLLECTIONS else [child])
    ]
