"""Fill in `${...}` as Spring does, and find the files that a configuration names.

Each configurer in turn fills what it has a value or a default for. Only what ActiveMQ would have
failed on is then looked for more widely, so no file that works there gets another value here.
"""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from mantou.config.activemq import expressions, jvm, launchers
from mantou.config.errors import ConfigError
from mantou.config.report import Location, suggest

_EXPRESSION = re.compile(r"#\{([^}]*)\}")
_BRACKETS = {"}": "{", "]": "[", ")": "("}
_MAX_DEPTH = 100
_MAX_STEPS = 1_000
_MAX_LENGTH = 100_000

Source = Callable[[str], str | None]
Warn = Callable[[str], None]


class Unresolved(ConfigError):
    """A value cannot be filled in. The text says why, and holds no secret."""


@dataclass(frozen=True, slots=True)
class Syntax:
    prefix: str = "${"
    suffix: str = "}"
    separator: str = ":"

    def find(self, text: str, start: int) -> tuple[int, int] | None:
        """Where the next placeholder's prefix and its own suffix begin."""
        if (opening := text.find(self.prefix, start)) < 0:
            return None
        bracket = _BRACKETS.get(self.suffix, "")
        inner = bracket if bracket and self.prefix.endswith(bracket) else self.prefix
        marks, depth = re.compile(f"({re.escape(self.suffix)})|{re.escape(inner)}"), 1
        for mark in marks.finditer(text, opening + len(self.prefix)):
            depth += -1 if mark[1] else 1
            if not depth:
                return opening, mark.start()
        return None


@dataclass(slots=True)
class Configurer:
    sources: list[Source]
    syntax: Syntax = field(default_factory=Syntax)
    trims: bool = False
    # Files that it would have read. What they might have said must not give way to a default.
    missing: list[Path] = field(default_factory=list)

    def look_up(self, name: str) -> str | None:
        return next((found for each in self.sources if (found := each(name)) is not None), None)


class Placeholders:
    def __init__(self, file: Path, environment: Mapping[str, str]) -> None:
        self.environment = environment
        # What Java would have as system properties.
        self.system = _folders(file.absolute(), environment) | jvm.system_properties(environment)
        self.configurers: list[Configurer] = []
        self.known_names: list[str] = []
        self._steps = 0

    @property
    def conf(self) -> Path:
        return Path(self.system["activemq.conf"])

    def fill(self, text: str, warn: Warn, *, is_springs: bool) -> str:
        """A text that Spring does not read takes `${...}`, whatever the configurers take."""
        self._steps = 0
        for configurer in self.configurers:
            filled = self._fill(text, configurer, (), warn)
            text = filled.strip() if configurer.trims else filled
        syntaxes = [configurer.syntax for configurer in self.configurers]
        for syntax in dict.fromkeys(syntaxes if is_springs and syntaxes else [*syntaxes, Syntax()]):
            text = self._fill(text, Configurer([self._anywhere], syntax), (), warn)
            if (left := syntax.find(text, 0)) is not None:
                name = text[left[0] + len(syntax.prefix) : left[1]]
                hint = suggest(name, [*self.known_names, *self.system], "")
                raise Unresolved(
                    f"{syntax.prefix}{name}{syntax.suffix} has no value. "
                    f"Set it in a properties file or in the environment. {hint}".strip()
                )
        return _EXPRESSION.sub(self._evaluate, text)

    def option(self, name: str) -> str | None:
        """The value of `-Dname`."""
        if name not in self.system:
            self._check_scripts(f"-D{name}", "Put that option into the variable ACTIVEMQ_OPTS")
        return self.system.get(name)

    def has_option(self, name: str) -> bool:
        """Whether ActiveMQ's JVM has `-Dname`, if only from its start script."""
        return name in self.system or f"-D{name}" in self.scripted

    def variable(self, name: str) -> str | None:
        if name not in self.environment:
            self._check_scripts(name, "Set that variable for Mantou")
        return self.environment.get(name)

    def variable_like(self, name: str) -> str | None:
        """What Spring's Environment takes for a name: DB_HOST's value for db.host."""
        return self.variable(self._variable_for(name) or "")

    def resource(self, location: str, beside: Path | None = None) -> Path:
        """Java looks on its class path, which holds `conf`, or in the working folder."""
        location = location.strip()
        if location.startswith("file:"):
            location = unquote(re.sub("^file:(//(?=/))?", "", location)).replace("\0", "%00")
        elif location.startswith("classpath"):
            location = location.partition(":")[2].lstrip("/")
        folders = (beside or self.conf, self.conf, Path(self.system["activemq.base"]), Path.cwd())
        candidates = [folder / location for folder in folders]
        return next(filter(os.path.exists, candidates), candidates[0])

    def _fill(self, text: str, configurer: Configurer, within: tuple[str, ...], warn: Warn) -> str:
        syntax, position = configurer.syntax, 0
        while (found := syntax.find(text, position)) is not None:
            opening, closing = found
            key, position = (
                text[opening + len(syntax.prefix) : closing],
                closing + len(syntax.suffix),
            )
            self._steps += 1
            if key in within or len(within) > _MAX_DEPTH or self._steps > _MAX_STEPS:
                raise Unresolved("A ${...} placeholder refers to itself. Break the circle.")
            inner = (*within, key)
            value = self._value(self._fill(key, configurer, inner, warn), configurer, warn)
            if value is not None:
                value = self._fill(value, configurer, inner, warn)
                text, position = text[:opening] + value + text[position:], opening + len(value)
            if len(text) > _MAX_LENGTH:
                raise Unresolved(f"A value grows past {_MAX_LENGTH:,} characters. Shorten it.")
        return text

    def _value(self, key: str, configurer: Configurer, warn: Warn) -> str | None:
        separator = configurer.syntax.separator
        name, has_default, default = key.partition(separator) if separator else (key, "", "")
        for each in dict.fromkeys((key, name)):
            if (value := configurer.look_up(each)) is not None:
                return value
        if not has_default:
            return None
        if configurer.missing:
            raise Unresolved(
                f"{name} would take its default, because {configurer.missing[0]} is missing. "
                "Copy that file too, or remove it from the configurer."
            )
        if variable := self._loose_variable(name):
            warn(
                f"{name} takes its default, as in ActiveMQ, although {variable} is set. "
                f"To use that, write its name in the placeholder."
            )
        return default

    def _anywhere(self, name: str) -> str | None:
        if (value := self.option(name)) is not None:
            return value
        return self.variable(self._first_set(name) or self._loose_variable(name) or "")

    def _loose_variable(self, name: str) -> str | None:
        """Never for a single word, since ${user} does not mean the shell's USER."""
        if not re.search("[._-]", name):
            return None
        return self._first_set(name.removeprefix("env.")) or self._variable_for(name)

    def _variable_for(self, name: str) -> str | None:
        spellings = (name, re.sub("[.-]", "_", name))
        return self._first_set(*spellings, *map(str.upper, spellings))

    def _first_set(self, *variables: str) -> str | None:
        known = (each for each in variables if each in self.environment or each in self.scripted)
        return next(known, None)

    @cached_property
    def scripted(self) -> dict[str, Location]:
        return launchers.read_settings(self.system)

    def _check_scripts(self, setting: str, fix: str) -> None:
        """What only ActiveMQ's start script sets must not give way to another value."""
        if place := self.scripted.get(setting):
            raise Unresolved(
                f"{place} sets {setting}, and Mantou does not run ActiveMQ's launchers. "
                f"{fix}, or remove it there."
            )

    def _evaluate(self, expression: re.Match[str]) -> str:
        tables = {"systemProperties": self.option, "systemEnvironment": self.variable}
        try:
            return expressions.evaluate(expression[1], tables)
        except ValueError as error:
            raise Unresolved(f"A #{{...}} expression {error}.") from None


def _folders(file: Path, environment: Mapping[str, str]) -> dict[str, str]:
    conf = Path(os.path.normpath(file.parent))
    if conf.parts[-2:] == ("examples", "conf") and (conf.parents[1] / "conf").is_dir():
        conf = conf.parents[1] / "conf"
    base = conf.parent if conf.name == "conf" else conf
    if conf.match("/etc/activemq/instances-*/*"):  # Debian's layout
        base = Path("/var/lib/activemq", conf.name)
    home = environment.get("ACTIVEMQ_HOME") or str(base)
    base = Path(environment.get("ACTIVEMQ_BASE") or base)
    return {
        "activemq.home": home,
        "activemq.base": str(base),
        "activemq.conf": environment.get("ACTIVEMQ_CONF") or str(conf),
        "activemq.data": environment.get("ACTIVEMQ_DATA") or str(base / "data"),
        "user.dir": str(Path.cwd()),
        "user.home": environment.get("HOME", ""),
    }
