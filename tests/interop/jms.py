"""Drive the Java cases in java/: one JVM runs many, and asks Python for what it cannot do."""

import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.support.java import compile_java
from tests.support.proxy import Proxy

SOURCES = Path(__file__).with_name("java")
JAKARTA_SOURCES = SOURCES / "jakarta"
QPID_SOURCES = SOURCES.with_name("amqp") / "java"
_SOURCES_OF = {
    "5.17": [SOURCES],
    "6.x": [SOURCES, JAKARTA_SOURCES],
    "qpid": [SOURCES, JAKARTA_SOURCES, QPID_SOURCES],
}
_CASE = re.compile(r'(?:@BeyondActiveMQ\(\s*"([^"]+)"\)\s+)?public void (\w+)\(\)')


@dataclass(frozen=True)
class Case:
    name: str
    beyond_activemq: str  # why ActiveMQ fails it, if it does


def cases_in(folder):
    return [
        Case(f"{file.stem}.{method}", reason)
        for file in sorted(folder.glob("*Cases.java"))
        for reason, method in _CASE.findall(file.read_text(encoding="utf-8"))
    ]


class Surroundings:
    """What any case may ask for by name. The faults are Proxy's methods."""

    def __init__(self, broker, url):
        self._broker = broker
        self._url = urlsplit(url)
        self._proxy = None

    def __getattr__(self, fault):
        return getattr(self._proxy, fault)

    def crash_and_restart(self):
        self._broker.crash_and_restart()

    def open_proxy(self):
        self._proxy = Proxy(self._url.port)
        return urlsplit(self._proxy.url)._replace(scheme=self._url.scheme).geturl()

    def count_proxied_connections(self):
        return self._proxy.accepted

    def close(self):
        if self._proxy:
            self._proxy.close()


class Runner:
    """The JVM of one client version. It is replaced after a failure, which may leave it stuck."""

    def __init__(self, client):
        self._program = compile_java(*_SOURCES_OF[client], client=client)
        self._jvm = None

    def run(self, case, broker, name, url=None, **actions):
        """Run CLASS.METHOD with `name` as its ID. `actions` add to what it may ask for.

        The scheme of `url` chooses the client. By default it is the broker's OpenWire address.
        """
        url = url or broker.url
        __tracebackhide__ = True
        self._jvm = self._jvm or self._program.start("Runner")
        surroundings = Surroundings(broker, url)
        try:
            self._jvm.tell(f"{case} {name} {url}")
            while (line := self._jvm.expect(r"^(ASK|PASS|FAIL) ?(.*)", timeout=150))[1] == "ASK":
                action, *arguments = line[2].split()
                answer = (actions.get(action) or getattr(surroundings, action))(*arguments)
                self._jvm.tell(str(answer))
            if line[1] == "FAIL":
                pytest.fail(line[2].replace("\t", "\n    "), pytrace=False)
        except BaseException:
            self.close()
            raise
        finally:
            surroundings.close()

    def close(self):
        if self._jvm:
            self._jvm.kill()
            self._jvm = None
