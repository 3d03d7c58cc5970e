"""Debian's ActiveMQ Classic on loopback: the reference when a behaviour is in doubt."""

from pathlib import Path

from tests.support.java import DEBIAN_JARS, QUICK_START, classpath, require_java
from tests.support.process import Process, free_port
from tests.support.requirements import require

LIBRARY = Path("/usr/share/activemq/lib")
KAHADB = '<kahaDB directory="${activemq.base}/data/kahadb"/>'

_CONFIGURATION = """\
<beans xmlns="http://www.springframework.org/schema/beans"
       xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
       xsi:schemaLocation="http://www.springframework.org/schema/beans
         http://www.springframework.org/schema/beans/spring-beans.xsd
         http://activemq.apache.org/schema/core
         http://activemq.apache.org/schema/core/activemq-core.xsd">
  <bean class="org.springframework.beans.factory.config.PropertyPlaceholderConfigurer"/>
  {beans}
  <broker xmlns="http://activemq.apache.org/schema/core" useJmx="false" schedulerSupport="true"
          dataDirectory="${{activemq.base}}/data">
    {broker}
    <persistenceAdapter>{store}</persistenceAdapter>
    <transportConnectors>
      <transportConnector name="openwire" uri="tcp://127.0.0.1:{openwire_port}"/>
      <transportConnector name="stomp" uri="stomp://127.0.0.1:{stomp_port}"/>
      {connectors}
    </transportConnectors>
  </broker>
</beans>
"""


def broker_jars():
    require_java()
    require(
        (LIBRARY / "activemq-broker.jar").exists(),
        "ActiveMQ: apt-get install --no-install-recommends activemq libactivemq-java",
    )
    optional = ("activemq-spring", "xbean-spring", "spring3-*", "commons-pool2")
    return [
        *sorted(LIBRARY.glob("*.jar")),
        *(jar for name in optional for jar in sorted(LIBRARY.glob(f"optional/{name}.jar"))),
        *(DEBIAN_JARS / f"{name}.jar" for name in ("xstream", "jettison", "slf4j-simple")),
    ]


class ActiveMQ:
    """Has MantouProcess's shape. `folder` keeps the store, so a second start recovers it.

    `broker` is XML for the start of the <broker> element (a destinationPolicy, say), `store` for
    the inside of <persistenceAdapter>, and `beans` for beside the broker.
    """

    def __init__(self, folder, *, broker="", store=KAHADB, beans="", jars=(), jvm=QUICK_START):
        self.folder = Path(folder)
        self.openwire_port = free_port()
        self.stomp_port = free_port()
        self.url = f"tcp://127.0.0.1:{self.openwire_port}"
        self.process = None
        self.folder.mkdir(parents=True, exist_ok=True)
        configuration = self.folder / "activemq.xml"
        configuration.write_text(
            _CONFIGURATION.format(
                broker=broker,
                store=store,
                beans=beans,
                connectors=self._more_connectors(),
                openwire_port=self.openwire_port,
                stomp_port=self.stomp_port,
            )
        )
        self._command = [
            *("java", "-Xms64m", "-Xmx1g", *jvm, "-cp", classpath([*self._jars(), *jars])),
            *(f"-Dactivemq.home={self.folder}", f"-Dactivemq.base={self.folder}"),
            *("org.apache.activemq.console.command.ShellCommand", "start"),
            f"xbean:file:{configuration}",
        ]

    def _jars(self):
        return broker_jars()

    def _more_connectors(self):
        return ""

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.close()

    @property
    def pid(self):
        return self.process.pid

    @property
    def log(self):
        return self.process.log

    def start(self, wait="ready"):
        self.process = Process(self._command, cwd=self.folder)
        if wait:
            try:
                self.process.expect_log(r"Apache ActiveMQ .* started", timeout=120)
            except BaseException:
                self.close()
                raise
        return self

    def stop(self):
        return self.process.stop()

    def kill(self):
        self.process.kill()

    def restart(self):
        self.stop()
        return self.start()

    def crash_and_restart(self):
        self.kill()
        return self.start()

    def close(self):
        if self.process:
            self.kill()
