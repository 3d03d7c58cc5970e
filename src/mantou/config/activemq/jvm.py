"""The -D options of ActiveMQ's JVM, and those among them that guard its TLS."""

import re
import shlex
from collections.abc import Mapping
from itertools import product
from pathlib import Path

from mantou.config.report import Place, Report
from mantou.config.textfiles import MAX_FILE_BYTES, read_properties

_VARIABLES = ("JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "ACTIVEMQ_OPTS", "ACTIVEMQ_SSL_OPTS")
PROTOCOLS, CIPHER_SUITES = "jdk.tls.server.protocols", "jdk.tls.server.cipherSuites"
_SECURITY_FILE = "java.security.properties"
# JOLOKIA_CONF needs no export, since bin/activemq hands it on.
_SETTING = re.compile(r"(-D[\w.-]+|\bJOLOKIA_CONF)=|\bexport\s+(\w+)")
# A comment, and the login.config that is read anyway.
_USUAL = re.compile(r"(?:^|\s)#.*|auth\.login\.config=\S*(?i:conf)\W+login\.config(?![\w.-])")
_GUARDS = (
    "com.sun.net.ssl.checkRevocation",
    "jdk.tls.namedGroups",
    "jdk.tls.server.SignatureSchemes",
    "ocsp.enable",
    "jdk.tls.disabledAlgorithms",
    "jdk.certpath.disabledAlgorithms",
)


def system_properties(environment: Mapping[str, str]) -> dict[str, str]:
    line = " ".join(environment.get(name, "") for name in _VARIABLES)
    try:
        words = shlex.split(line)
    except ValueError:
        words = line.split()
    pairs = (word[2:].partition("=") for word in words if word.startswith("-D"))
    return {name: value for name, _, value in pairs}


def check_tls_guards(system: Mapping[str, str], report: Report) -> None:
    """Refuse what narrows Java's TLS in a way that ours cannot follow."""
    sources: list[tuple[Mapping[str, str], Place | None]] = [(system, None)]
    if named := system.get(_SECURITY_FILE, "").lstrip("=").removeprefix("file:"):
        sources.append((read_properties(Path(named)), Place(Path(named))))
    for values, place in sources:
        for name in _GUARDS:
            if values.get(name, "").strip().lower() not in ("", "false"):
                report.refuse(
                    f"Java's {name} is not supported, so TLS would admit clients that ActiveMQ "
                    "refuses. Narrow the trust store, enabledProtocols or enabledCipherSuites "
                    "instead, and remove it.",
                    place,
                )
    scripted = set_by_scripts(system)
    for name in (*_GUARDS, _SECURITY_FILE, PROTOCOLS, CIPHER_SUITES):
        if name not in system and (place := scripted.get(f"-D{name}")):
            report.refuse(
                f"-D{name} guards ActiveMQ's TLS, and Mantou does not run this script. "
                "Put that option into the variable ACTIVEMQ_SSL_OPTS, or remove it here.",
                place,
            )


def set_by_scripts(system: Mapping[str, str]) -> dict[str, Place]:
    """Where ActiveMQ's start scripts set each `-Dname`, and export each variable."""
    found = {}
    for folder, name in product(("activemq.home", "activemq.base"), ("env", "setenv")):
        if not (path := Path(system[folder], "bin", name)).is_file():
            continue
        # For a configuration in /conf, this is the system's program /bin/env.
        with path.open(encoding="latin-1") as script:
            lines = script.read(MAX_FILE_BYTES).split("\n")
        for number, line in enumerate(lines, 1):
            for option, variable in _SETTING.findall(_USUAL.sub("", line)):
                found[option or variable] = Place(path, number)
    return found
