"""Fill in `${...}`, and find the files that a configuration names."""

import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote

from mantou.config.report import suggest

_INNERMOST = re.compile(r"\$\{((?:(?!\$\{)[^}])*)\}")
_EXPRESSION = re.compile(r"#\{([^}]*)\}")
_LOOKUP = re.compile(r"""\s*(?:systemProperties|systemEnvironment)\[['"]([^'"]+)['"]\]\s*""")
_MAX_STEPS = 1_000
_MAX_LENGTH = 100_000


class Unresolved(Exception):
    """A value cannot be filled in. The text says why, and holds no secret."""


class Placeholders:
    def __init__(self, file: Path, environment: Mapping[str, str]) -> None:
        self.environment = environment
        # What Java would have as system properties.
        self.system = _folders(file.absolute(), environment) | _java_options(environment)
        self.from_files: dict[str, str] = {}
        # Values that could not be decrypted, with the reason. Only using one is an error.
        self.unreadable: dict[str, str] = {}
        self.files_first = True

    @property
    def conf(self) -> Path:
        return Path(self.system["activemq.conf"])

    def fill(self, text: str) -> str:
        for _ in range(_MAX_STEPS):
            found = _INNERMOST.search(text)
            if found is None:
                return _EXPRESSION.sub(self._evaluate, text)
            text = text[: found.start()] + self._look_up(found[1]) + text[found.end() :]
            if len(text) > _MAX_LENGTH:
                raise Unresolved(f"A value grows past {_MAX_LENGTH:,} characters. Shorten it.")
        raise Unresolved("A ${...} placeholder refers to itself. Break the circle.")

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

    def _look_up(self, key: str) -> str:
        name, has_default, default = key.partition(":")
        outside = self._outside(name)
        if outside is not None and not (self.files_first and name in self.from_files):
            return outside
        if name in self.unreadable:
            raise Unresolved(self.unreadable[name])
        if name in self.from_files:
            return self.from_files[name]
        if has_default:
            return default
        advice = "Set it in a properties file or in the environment."
        hint = suggest(name, [*self.from_files, *self.system], "")
        raise Unresolved(f"${{{name}}} has no value. {advice} {hint}".strip())

    def _outside(self, name: str) -> str | None:
        if name in self.system:
            return self.system[name]
        spellings = (name, name.removeprefix("env."), re.sub("[.-]", "_", name).upper())
        return next((self.environment[key] for key in spellings if key in self.environment), None)

    def _evaluate(self, expression: re.Match[str]) -> str:
        lookup = _LOOKUP.fullmatch(expression[1])
        if lookup is None:
            raise Unresolved("A #{...} expression needs Java. Write its value, or use ${...}.")
        return self._outside(lookup[1]) or ""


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


def _java_options(environment: Mapping[str, str]) -> dict[str, str]:
    line = " ".join(environment.get(name, "") for name in ("ACTIVEMQ_OPTS", "ACTIVEMQ_SSL_OPTS"))
    try:
        words = shlex.split(line)
    except ValueError:
        words = line.split()
    pairs = (word[2:].partition("=") for word in words if word.startswith("-D"))
    return {name: value for name, _, value in pairs}
