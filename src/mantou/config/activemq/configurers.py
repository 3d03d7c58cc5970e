"""Read Spring's placeholder configurers: their files, their syntax and their order."""

import re
from collections.abc import Mapping
from functools import partial
from glob import glob
from pathlib import Path

from mantou.config import units
from mantou.config.activemq import jasypt
from mantou.config.activemq.beans import Bean, Context
from mantou.config.activemq.document import Node, parse_file
from mantou.config.activemq.placeholders import Configurer, Source, Syntax, Unresolved
from mantou.config.report import Verdict
from mantou.config.textfiles import parse_properties, read_properties

_LAST = 2**31 - 1
_MODES = ("never", "fallback", "override", "environment")
_PACKAGES = ("org.springframework.", "org.jasypt.", "org.apache.camel.")


def install(nodes: list[Node], context: Context) -> None:
    """`nodes` are the top-level ones, in the order in which Spring reads them."""
    for node in filter(_is_configurer, nodes):
        if _final(node, context) is not node:
            context.bean(node).disregard()
    final = dict.fromkeys(_final(node, context) for node in nodes)
    beans = [context.bean(node) for node in final if _is_configurer(node)]
    beans.sort(key=lambda bean: bean.get("order", units.integer, _LAST))
    context.placeholders.configurers = [_configurer(bean) for bean in beans]


def _final(node: Node, context: Context) -> Node:
    """A later bean of the same id takes this one's place."""
    return context.by_id.get(node.attributes.get("id") or node.attributes.get("name", ""), node)


def _is_configurer(node: Node) -> bool:
    java_class = node.attributes.get("class", "").strip()
    return node.tag == "property-placeholder" or (
        java_class.startswith(_PACKAGES) and java_class.endswith("PlaceholderConfigurer")
    )


def _configurer(bean: Bean) -> Configurer:
    placeholders = bean.context.placeholders
    bean.report.add(Verdict.HONOURED, "${...} placeholders", bean.place)
    for name in ("ignoreUnresolvablePlaceholders", "ignoreUnresolvable"):
        bean.flag(name, False)  # Either way, what nobody fills stops the start.
    missing: list[Path] = []
    values = _properties(bean, missing)
    placeholders.known_names += values
    own: Source = values.get
    mode = _mode(bean)
    outside: list[Source] = [placeholders.option]
    if mode == "environment":
        outside.append(placeholders.variable_like)
    elif bean.flag("searchSystemEnvironment", True):
        outside.append(placeholders.variable)
    if mode == "override" or (mode == "environment" and not bean.flag("localOverride", False)):
        sources = [*outside, own]
    else:
        sources = [own] if mode == "never" else [own, *outside]
    if "Encryptable" in bean.java_class:
        encryption = _encryption(bean)
        sources = [partial(_decrypted, source, encryption) for source in sources]
    usual = Syntax()
    syntax = Syntax(
        bean.written("placeholderPrefix") or usual.prefix,
        bean.written("placeholderSuffix") or usual.suffix,
        (bean.written("valueSeparator") or "") if bean.has("valueSeparator") else usual.separator,
    )
    return Configurer(sources, syntax, bean.flag("trimValues", False), missing)


def _mode(bean: Bean) -> str:
    def parse(text: str) -> str:
        word = text.strip().lower().removeprefix("system_properties_mode_")
        if (mode := dict(zip("012", _MODES, strict=False)).get(word, word)) not in _MODES:
            raise ValueError("NEVER, FALLBACK or OVERRIDE")
        return mode

    usual = "environment" if "Sources" in bean.kind or not bean.java_class else "fallback"
    return bean.get(
        "systemPropertiesModeName", parse, bean.get("systemPropertiesMode", parse, usual)
    )


def _properties(bean: Bean, missing: list[Path]) -> dict[str, str]:
    """What a configurer, or a bean of properties, holds in itself and reads from files."""
    inline: dict[str, str] = {}
    for member in (*bean.members("properties"), *bean.members("propertiesArray")):
        inline |= _held_by(member, missing)
    loaded: dict[str, str] = {}
    encoding, is_optional = (
        bean.word("fileEncoding", None),
        bean.flag("ignoreResourceNotFound", False),
    )
    for text in bean.values("locations") + bean.values("location"):
        for location in units.names(text):
            for path in _files(location, bean):
                if path.exists():
                    loaded |= _read(path, encoding)
                elif not is_optional:
                    missing.append(path)
                    bean.report.warn(f"{path} is missing, so it fills no placeholders.", bean.place)
    return loaded | inline if bean.flag("localOverride", False) else inline | loaded


def _files(location: str, bean: Bean) -> list[Path]:
    if remote := re.match("(?i)(https?|ftp|jar):", location):
        bean.report.lack(
            f"A location with {remote[0]} is not supported. Save it as a file, and name that.",
            bean.place,
        )
        return []
    named = bean.context.placeholders.resource(location)
    before, is_pattern, _ = str(named).partition("*")
    # A pattern may match nothing, but the folder that it searches must be there.
    if not is_pattern or not Path(f"{before}*").parent.is_dir():
        return [named]
    return sorted(map(Path, glob(str(named).replace("[", "[[]"), recursive=True)))  # noqa: PTH207


def _held_by(member: Bean, missing: list[Path]) -> Mapping[str, str]:
    member.disregard()
    if member.kind == "value":
        return parse_properties(member.node.text, member.place)
    if member.kind == "propertiesFactoryBean":
        return _properties(member, missing)
    if member.kind in ("props", "map", "properties"):
        listed = {
            node.attributes.get("key", ""): node.attributes.get("value", node.text.strip())
            for node in member.node.children
        }
        loaded = _properties(member, missing)
        return loaded | listed if member.flag("localOverride", False) else listed | loaded
    member.report.refuse(
        f"{member} would supply placeholders from Java. Put the values into a properties file.",
        member.place,
    )
    return {}


def _read(path: Path, encoding: str | None) -> dict[str, str]:
    if path.suffix != ".xml":
        return read_properties(path, encoding)
    entries = parse_file(path, allow_doctype=True).children
    return {node.attributes["key"]: node.text for node in entries if "key" in node.attributes}


def _decrypted(source: Source, encryption: jasypt.Encryption, name: str) -> str | None:
    value = source(name)
    try:
        return encryption.decrypt(value) if value and jasypt.is_encrypted(value) else value
    except ValueError as error:
        raise Unresolved(f"${{{name}}} cannot be decrypted: {error}.") from None


def _encryption(configurer: Bean) -> jasypt.Encryption:
    """What is set on the encryptor beats what its `config` bean has."""
    placeholders = configurer.context.placeholders
    beans = [bean.disregard() for bean in configurer.members("constructor-arg")]
    beans += [config.disregard() for bean in beans for config in bean.members("config")]

    def setting(name: str) -> str:
        for bean in beans:
            if written := bean.written(name):
                return configurer.context.fill(written, bean.place) or ""
            if value := (
                placeholders.environment.get(bean.word(f"{name}EnvName", ""))
                or placeholders.system.get(bean.word(f"{name}SysPropertyName", ""))
            ):
                return value
        return ""

    def generator(name: str) -> str:
        held = [each.disregard().java_class for bean in beans for each in bean.members(name)]
        return next(iter(held), setting(f"{name}ClassName")).strip().rpartition(".")[2]

    variables = (bean.word("passwordEnvName", "") for bean in beans)
    kinds = [bean.kind for bean in beans]
    preset = next((jasypt.PRESETS[kind] for kind in kinds if kind in jasypt.PRESETS), None)
    return jasypt.Encryption(
        key=setting("password"),
        key_variable=next(filter(None, variables), jasypt.KEY_VARIABLE),
        algorithm=setting("algorithm").strip() or preset or jasypt.DEFAULT_ALGORITHM,
        iterations=setting("keyObtentionIterations"),
        is_hex=setting("stringOutputType").strip().lower().startswith(("hex", "0x")),
        salt_generator=generator("saltGenerator"),
        iv_generator=generator("ivGenerator"),
    )
