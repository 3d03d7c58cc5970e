"""Find what ActiveMQ's launchers would hand to its JVM. Their files are searched, and never run.

Nothing says which launcher was in use, so all of them count. What they set as they are shipped
does not.
"""

import os
import re
from collections.abc import Iterator, Mapping
from glob import escape, glob
from pathlib import Path

from mantou.config.errors import ConfigError
from mantou.config.report import Location
from mantou.config.textfiles import MAX_FILE_BYTES

DEFAULTS = Path("/etc/default")
_DEBIAN_OPTIONS = Path("/usr/share/activemq/activemq-options")
_IN_BIN = ("env", "setenv", "activemq", "activemq-admin", "*.bat")
_OF_THE_WRAPPER = ("wrapper.conf", "*/wrapper.conf", "*/activemq", "*/*.bat")
_IN_HOME = (".activemqrc", ".activemqrc-instance-*", "activemqrc_pre.bat")

# JOLOKIA_CONF needs no export, since bin/activemq hands it on.
_SETTING = re.compile(r"(-D[\w.-]+|\bJOLOKIA_CONF)=|\bexport\s+(\w+)")
# How a batch file and the service wrapper export a variable, but for the launchers' own.
_SET = re.compile(
    r"(?i)\bset(?:\s+|\.(?:default\.)?)(?!ACTIVEMQ_(?:HOME|BASE|CONF|DATA|TMP)=)(\w+)="
)
_COMMENT = re.compile(r"(?:^|\s)#.*")
_BATCH_COMMENT = re.compile(r"(?i)^\s*@?(?:rem\b|::).*")
_INCLUDE = re.compile(r"(?:^#include|(?:^|\s)(?:\.|source|(?i:call)))\s+([^\s;]+)")
_FOLDER = re.compile(r"[$%]\{?(HOME|ACTIVEMQ_(?:HOME|BASE|CONF))\b[%}]?")


def read_settings(system: Mapping[str, str]) -> dict[str, Location]:
    """Where each `-Dname` is set, and each variable exported."""
    found: dict[str, Location] = {}
    stock, waiting, seen = _stock(system), list(_files(system)), set()
    for path in waiting:
        is_file = os.path.isfile(path)  # noqa: PTH113 (Path's raises in a closed folder)
        if not is_file or (real := os.path.realpath(path)) in seen:
            continue
        seen.add(real)
        is_batch = path.suffix == ".bat"
        for number, written in enumerate(_lines(path), 1):
            line = (_BATCH_COMMENT if is_batch else _COMMENT).sub("", written)
            for named in _INCLUDE.findall(written if written.startswith("#include") else line):
                waiting.append(path.parent / _expanded(named, system))
            line = stock.sub("", line)
            names = [option or variable for option, variable in _SETTING.findall(line)]
            if is_batch or line.lstrip().startswith("set."):
                names += _SET.findall(line)
            for name in names:
                found.setdefault(name, Location(path, number))
    return found


def _files(system: Mapping[str, str]) -> Iterator[Path]:
    base, conf = Path(system["activemq.base"]), Path(system["activemq.conf"])
    # `activemq create` names an instance's script after its folder.
    in_bin = (*_IN_BIN, *_OF_THE_WRAPPER, escape(base.name))
    searched = [
        (DEFAULTS, ("activemq", "activemq-instance-*")),
        (base / "bin", in_bin),
        (Path(system["activemq.home"], "bin"), in_bin),
    ]
    if home := system["user.home"]:
        searched.append((Path(home), _IN_HOME))
    for folder, patterns in searched:
        for pattern in patterns:
            names = glob(pattern, root_dir=folder)  # noqa: PTH207 (Path's may raise too)
            yield from (folder / name for name in sorted(names))
    if conf.match("activemq/instances-*/*"):  # Debian's layout
        yield from (conf / "options", _DEBIAN_OPTIONS)


def _lines(path: Path) -> list[str]:
    """Without quotes, and with one kind of slash."""
    try:
        # For a configuration in /conf, this may be the system's program /bin/env.
        with path.open(encoding="latin-1") as file:
            text = file.read(MAX_FILE_BYTES)
    except OSError as error:
        raise ConfigError(
            f"{path} cannot be read: {error.strerror}. It may hold options that guard ActiveMQ. "
            "Let Mantou's user read it, or move it away."
        ) from None
    return re.sub(r"\\+", "/", re.sub(r"""\\?["']""", "", text)).split("\n")


def _expanded(text: str, system: Mapping[str, str]) -> str:
    def folder(variable: re.Match[str]) -> str:
        name = variable[1].lower().replace("_", ".")
        return system["user.home" if name == "home" else name]

    return _FOLDER.sub(folder, text)


def _stock(system: Mapping[str, str]) -> re.Pattern[str]:
    """The settings that name the usual files in `conf`, or only hand a variable on."""
    bases = "BASE|HOME" if system["activemq.home"] == system["activemq.base"] else "BASE"
    conf = (
        r"(?:file:)?(?:[$%]\{?ACTIVEMQ_CONF[%}]?"
        rf"|(?:[$%]\{{?ACTIVEMQ_(?:{bases})[%}}]?/|\.\./\.\./)?conf"
        rf"|{re.escape(Path(system['activemq.conf']).as_posix())})"
    )
    settings = (
        rf"-Djava\.security\.auth\.login\.config={conf}/login\.config",
        rf"-Djavax\.net\.ssl\.(?:key|trust)Store(?:={conf}/broker\.[kt]s|Password=password)",
        rf"(?:-Djolokia\.conf|JOLOKIA_CONF)={conf}/jolokia-access\.xml",
        r"(?:-Djolokia\.conf|JOLOKIA_CONF)=[$%]\{?JOLOKIA_CONF(?::/=/)?[%}]?",
        r"JOLOKIA_CONF=`(?:cygpath --windows|echo) \$\{?JOLOKIA_CONF\b[^`]*`",
    )
    return re.compile(rf"(?:{'|'.join(settings)})(?![^\s;])")
