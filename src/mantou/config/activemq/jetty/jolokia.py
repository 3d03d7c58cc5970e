"""Find and read Jolokia's policy, `jolokia-access.xml`. What is not understood stops the start."""

import re
from pathlib import Path

from mantou.config.activemq.beans import Context
from mantou.config.activemq.document import Node, parse_file
from mantou.config.activemq.jetty.addresses import networks
from mantou.config.activemq.jetty.webapps import text_of
from mantou.config.report import Location, Report, Verdict, suggest
from mantou.security.web_rules import JolokiaPolicy, MBeanEntry

_FILE = "jolokia-access.xml"
_SECTIONS = {
    "commands": ("command",),
    "http": ("method",),
    "remote": ("host",),
    "cors": ("allow-origin", "strict-checking", "ignore-scheme"),
    "allow": ("mbean",),
    "mbeans": ("mbean",),
    "deny": ("mbean",),
    "filter": ("mbean",),
}
_COMMANDS = ("read", "write", "exec", "list", "search", "version", "notification", "config")
_COMMANDS_OF_1 = ("regnotif", "remnotif")
_KEY = r'(?:[^,=:*?]+=(?:"(?:[^"\\]|\\.)*"|[^,=:"]*)|\*)'
_OBJECT_NAME = re.compile(rf"[^:]*:{_KEY}(?:,{_KEY})*")


def read_policy(api: Path, descriptor: Node | None, context: Context) -> JolokiaPolicy:
    """`api` is the folder of that web application, and `descriptor` its `web.xml`."""
    path, report = _find(api, descriptor, context), context.report
    if path is None:
        return JolokiaPolicy()
    root = parse_file(path, allow_doctype=True)
    report.add(Verdict.HONOURED, _FILE, root.place)
    report.notice(
        "This policy governs /api/jolokia, and not /api/v1 or the console.", Location(path)
    )
    sections: dict[str, list[Node]] = {}
    for section in [root] if root.tag in _SECTIONS else _children(root, tuple(_SECTIONS), report):
        name = "allow" if section.tag == "mbeans" else section.tag
        sections.setdefault(name, []).extend(_children(section, _SECTIONS[name], report))
    cors = sections.get("cors", [])
    # As in Jolokia, a later entry takes the place of one with the same name. Denials add up.
    allowed = {entry.name: entry for entry in _entries(sections.get("allow", []), report)}
    return JolokiaPolicy(
        commands=_words(sections.get("commands"), _COMMANDS + _COMMANDS_OF_1, report),
        methods=_words(sections.get("http"), ("get", "post"), report),
        networks=_networks(sections["remote"], report) if "remote" in sections else None,
        needs_origin=any(node.tag == "strict-checking" for node in cors),
        origins=tuple(node.text.strip().lower() for node in cors if node.tag == "allow-origin"),
        allowed=tuple(allowed.values()),
        denied=tuple(_entries(sections.get("deny", []), report)),
        hidden=tuple(_hidden(sections.get("filter", []), report)),
    )


def _find(api: Path, descriptor: Node | None, context: Context) -> Path | None:
    """A policy that is named must exist, since Jolokia would otherwise refuse everything."""
    placeholders = context.placeholders
    named = placeholders.variable("JOLOKIA_CONF") or placeholders.option("jolokia.conf")
    classes = api / "WEB-INF/classes"
    usual = [placeholders.conf / _FILE, classes / _FILE]
    for node in descriptor.walk() if descriptor else ():
        name, value = text_of(node, "param-name"), text_of(node, "param-value")
        if name == "restrictorClass":
            text = f"restrictorClass is Java code, which Mantou cannot run. Write {_FILE} instead."
            context.report.refuse(text, node.place)
        elif name == "policyLocation" and value == "${prop:jolokia.conf}":
            named = named or str(usual[0].absolute())
        elif name == "policyLocation":
            named = context.fill(re.sub(r"\$\{(?:prop|sys|env):", "${", value), node.place)
    if named:
        return placeholders.resource(named, classes)
    return next((path for path in usual if path.exists() or path.is_symlink()), None)


def _children(parent: Node, tags: tuple[str, ...], report: Report) -> list[Node]:
    for node in parent.children:
        if node.tag not in tags:
            hint = suggest(node.tag, tags, f"It takes {', '.join(tags)}.")
            report.refuse(f"<{node.tag}> is not known in <{parent.tag}>. {hint}", node.place)
    return [node for node in parent.children if node.tag in tags]


def _words(
    nodes: list[Node] | None, known: tuple[str, ...], report: Report
) -> frozenset[str] | None:
    for node in nodes or ():
        if (word := node.text.strip().lower()) not in known:
            hint = suggest(word, known, f"Write one of {', '.join(known)}.")
            report.refuse(f"{word!r} is no <{node.tag}>. {hint}", node.place)
    return None if nodes is None else frozenset(node.text.strip().lower() for node in nodes)


def _networks(hosts: list[Node], report: Report) -> tuple[str, ...]:
    found = []
    for host in hosts:
        try:
            found += networks(host.text.strip())
        except ValueError:
            report.refuse(
                f"The <host> {host.text.strip()!r} is not supported, since names are not looked "
                "up. Write an address, or a network such as 10.0.0.0/8.",
                host.place,
            )
    return tuple(found)


def _entries(mbeans: list[Node], report: Report) -> list[MBeanEntry]:
    entries = []
    for mbean in mbeans:
        texts: dict[str, list[str]] = {"name": [], "attribute": [], "operation": []}
        for node in _children(mbean, tuple(texts), report):
            texts[node.tag].append(text := node.text.strip())
            if node.tag != "name" and "*" in text:
                try:
                    re.compile(text.replace("*", ".*"))
                except re.error as error:
                    report.refuse(f"{text!r} is no pattern: {error.msg}. Correct it.", node.place)
        if len(texts["name"]) != 1:
            report.refuse("An <mbean> needs exactly one <name>.", mbean.place)
        elif _can_match(name := texts["name"][0], mbean.place, report):
            attributes, operations = frozenset(texts["attribute"]), frozenset(texts["operation"])
            entries.append(MBeanEntry(name=name, attributes=attributes, operations=operations))
    return entries


def _hidden(mbeans: list[Node], report: Report) -> list[str]:
    texts = ((node.text.strip(), node.place) for node in mbeans if node.text.strip())
    names = ((text if ":" in text else f"{text}:*", place) for text, place in texts)
    return [name for name, place in names if _can_match(name, place, report)]


def _can_match(name: str, place: Location, report: Report) -> bool:
    """ActiveMQ's names have no quotes, so one that has them is about another MBean."""
    if not _OBJECT_NAME.fullmatch(name):
        report.refuse(f"{name!r} is no MBean's name. Write domain:key=value,key=value.", place)
        return False
    return '"' not in name
