"""The options of a connector's URI. As with a bean's properties, each one is accounted for."""

import re
from collections.abc import Callable
from typing import TypeVar
from urllib.parse import unquote

from mantou.config.report import Location, Report, Verdict, suggest

T = TypeVar("T")
D = TypeVar("D")

_PREFIX = re.compile(
    r"^(transport\.|auto\.|socket\.|wireFormat\.(default\.|stomp\.)?|amqp\.(?!maxFrameSize$))+"
)
# On an auto connector ActiveMQ knows this one by its misspelling alone.
_ALIASES = {"idelTimeout": "idleTimeout"}
# ActiveMQ sets no property by these: the first is misspelt in the files that it once shipped.
_UNREAD = re.compile(
    r"(wireformat|jms)\.|(wireFormat\.)?mqtt\.(?!maxFrameSize$)"
    r"|(\w+\.)?maxInactivityDurationInitialDelay$"
)
_HARMLESS = """
    closeAsync daemon threadName stackSize useQueueForAccept maxConnectionThreadPoolSize
    socketBufferSize ioBufferSize soTimeout soLinger keepAlive tcpNoDelay reuseAddress useLocalHost
    connectionTimeout logWriterName dynamicManagement startLogging jmxPort transformer
    useKeepAlive keepAliveResponseRequired readCheckTime writeCheckTime initialDelayTime
    maxInactivityDurationInitalDelay version minmumWireFormatVersion host includePlatformDetails
    tightEncodingEnabled cacheEnabled cacheSize tcpNoDelayEnabled stackTraceEnabled
    sizePrefixDisabled updateClusterClients updateClusterClientsOnRemove updateClusterFilter
    rebalanceClusterClients http.enableTrace http.sendServerVersion websocket.autoFragment
    websocket.bufferSize websocket.inputBufferSize websocket.outputBufferSize websocket.maxFrameSize
"""
_LOGIN_TIMEOUT = "The setting login_timeout bounds the wait for a login."
_UNMARKED = "Packets are not marked."
_IDLE = "A silent client is closed once its heart-beat or keep-alive is missed."
_SKIPPED = {
    "websocket.maxIdleTime": _IDLE,
    "websocket.idleTimeout": _IDLE,
    "trace": "Nothing is traced. The console and the metrics show the traffic.",
    "soWriteTimeout": "A client that stops reading is closed once its keep-alive is missed.",
    "connectAttemptTimeout": _LOGIN_TIMEOUT,
    "connectionAttemptTimeout": _LOGIN_TIMEOUT,
    "protocolDetectionTimeOut": _LOGIN_TIMEOUT,
    "diffServ": _UNMARKED,
    "typeOfService": _UNMARKED,
}


class UriOptions:
    """An option is known by its name, without a prefix such as `transport.` or `wireFormat.`."""

    def __init__(self, query: str, place: Location, report: Report) -> None:
        self.place = place
        self.report = report
        self._asked: list[str] = []
        self._values: dict[str, dict[str, str]] = {}
        for written, _, text in (pair.strip().partition("=") for pair in query.split("&")):
            if _UNREAD.match(written):
                report.add(Verdict.HARMLESS, f"?{written}", place)
            elif written:
                name = _PREFIX.sub("", written)
                self._values.setdefault(_ALIASES.get(name, name), {})[written] = unquote(text)

    def get(self, name: str, parse: Callable[[str], T], default: D) -> T | D:
        self._asked.append(name)
        if (spellings := self._values.pop(name, None)) is None:
            return default
        self.report.add(Verdict.HONOURED, f"?{name}", self.place)
        text, *others = dict.fromkeys(spellings.values())
        if others:
            self.report.refuse(f"{' and '.join(spellings)} disagree. Keep one.", self.place)
        try:
            return parse(text)
        except ValueError as error:
            self.report.refuse(f"{name} is {text!r}, but must be {error}.", self.place)
            return default

    def skip(self, name: str, value: str, instead: str) -> None:
        """Warn if the option has this value, which is then not there to `get`."""
        if {text.strip().lower() for text in self._values.get(name, {}).values()} == {value}:
            del self._values[name]
            self.report.warn(f"{name}={value} is not supported. {instead}", self.place)

    def ignore(self, protocol: str) -> None:
        """Pass over the options that name this protocol, which the port does not serve."""
        for name, spellings in list(self._values.items()):
            for written in [each for each in spellings if protocol in each.split(".")[:-1]]:
                self.report.add(Verdict.HARMLESS, f"?{written}", self.place)
                del spellings[written]
            if not spellings:
                del self._values[name]

    def settle(self) -> None:
        harmless = _HARMLESS.split()
        for name, spellings in self._values.items():
            is_off = all(text.lower() in ("false", "0", "-1") for text in spellings.values())
            if name in harmless or (name in _SKIPPED and is_off):
                self.report.add(Verdict.HARMLESS, f"?{name}", self.place)
            elif name in _SKIPPED:
                self.report.warn(f"{name} is not supported. {_SKIPPED[name]}", self.place)
            else:
                hint = suggest(name, [*self._asked, *harmless, *_SKIPPED])
                self.report.refuse(f"A connector has no option {name}. {hint}", self.place)
