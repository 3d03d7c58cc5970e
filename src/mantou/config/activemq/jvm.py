"""The -D options of ActiveMQ's JVM, and those among them that guard its TLS."""

import shlex
from collections.abc import Mapping
from pathlib import Path

from mantou.config.report import Location, Report
from mantou.config.textfiles import read_properties

_VARIABLES = ("JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "ACTIVEMQ_OPTS", "ACTIVEMQ_SSL_OPTS")
PROTOCOLS, CIPHER_SUITES = "jdk.tls.server.protocols", "jdk.tls.server.cipherSuites"
_SECURITY_FILE = "java.security.properties"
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


def check_tls_guards(
    system: Mapping[str, str], scripted: Mapping[str, Location], report: Report
) -> None:
    """Refuse what narrows Java's TLS in a way that ours cannot follow."""
    sources: list[tuple[Mapping[str, str], Location | None]] = [(system, None)]
    if named := system.get(_SECURITY_FILE, "").lstrip("=").removeprefix("file:"):
        sources.append((read_properties(Path(named)), Location(Path(named))))
    for values, place in sources:
        for name in _GUARDS:
            if values.get(name, "").strip().lower() not in ("", "false"):
                report.refuse(
                    f"Java's {name} is not supported, so TLS would admit clients that ActiveMQ "
                    "refuses. Narrow the trust store, enabledProtocols or enabledCipherSuites "
                    "instead, and remove it.",
                    place,
                )
    for name in (*_GUARDS, _SECURITY_FILE, PROTOCOLS, CIPHER_SUITES):
        if name not in system and (place := scripted.get(f"-D{name}")):
            report.refuse(
                f"-D{name} guards ActiveMQ's TLS, and Mantou does not run its launchers. "
                "Put that option into the variable ACTIVEMQ_SSL_OPTS, or remove it here.",
                place,
            )
