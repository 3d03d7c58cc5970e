"""ActiveMQ's stock Java clients, and programs compiled against them.

Sources are written against javax.jms. For the 6.x client their imports are rewritten to
jakarta.jms, so one source serves both. So they are for "qpid": Qpid JMS, beside the 6.x client.
"""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.support.cache import cached
from tests.support.process import Process
from tests.support.requirements import require

CLIENTS = ("5.17", "6.x")
DEBIAN_JARS = Path("/usr/share/java")
JAKARTA_CLIENT = ("org.apache.activemq:activemq-client:6.4.0", "org.slf4j:slf4j-nop:2.0.17")
QPID_JMS = "org.apache.qpid:qpid-jms-client:2.10.0"
# Tests run many short JVMs, which start faster without the optimising compiler.
QUICK_START = ("-XX:TieredStopAtLevel=1", "-Xshare:auto", "-XX:+UseSerialGC", "-XX:-UsePerfData")
_DEPENDENCY_PLUGIN = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1"
_DEBIAN_CLIENT = (
    "activemq-client",
    "activemq-openwire-legacy",
    "geronimo-jms_1.1_spec",
    "geronimo-j2ee-management-1.1-spec",
    "geronimo-jta-1.2-spec",
    "hawtbuf",
    "slf4j-api",
    "slf4j-nop",
)


def require_java():
    require(shutil.which("javac"), "a JDK, 17 or later: apt-get install default-jdk-headless")


def client_jars(client="5.17"):
    require_java()
    if client == "6.x":
        return maven_jars(*JAKARTA_CLIENT)
    if client == "qpid":
        return maven_jars(*JAKARTA_CLIENT, QPID_JMS)
    jars = [DEBIAN_JARS / f"{name}.jar" for name in _DEBIAN_CLIENT]
    require(
        all(jar.exists() for jar in jars),
        "Debian's ActiveMQ client: apt-get install --no-install-recommends libactivemq-java",
    )
    return jars


def classpath(paths):
    return os.pathsep.join(map(str, paths))


def maven_jars(*coordinates):
    """The files of each GROUP:ARTIFACT:VERSION and of all that they depend on."""
    tags = ("groupId", "artifactId", "version")
    dependencies = "".join(
        "<dependency>"
        + "".join(f"<{t}>{v}</{t}>" for t, v in zip(tags, each.split(":"), strict=True))
        + "</dependency>"
        for each in coordinates
    )
    return pom_jars(
        "<project><modelVersion>4.0.0</modelVersion><groupId>mantou</groupId>"
        "<artifactId>jars</artifactId><version>0</version>"
        f"<dependencies>{dependencies}</dependencies></project>"
    )


def pom_jars(pom):
    """The run-time dependencies of the Maven project whose pom.xml has this text."""

    def download(folder):
        (folder / "pom.xml").write_text(pom)
        _fetch(folder, "copy-dependencies", "-DincludeScope=runtime")

    return sorted((cached("maven", [pom], download) / "lib").iterdir())


def maven_file(artifact):
    """The one file GROUP:ARTIFACT:VERSION:TYPE:CLASSIFIER."""

    def download(folder):
        _fetch(folder, "copy", f"-Dartifact={artifact}")

    (file,) = (cached("maven", [artifact], download) / "lib").iterdir()
    return file


def _fetch(folder, goal, option):
    require(shutil.which("mvn"), "Maven: apt-get install maven")
    result = subprocess.run(
        ["mvn", "-B", "-q", f"{_DEPENDENCY_PLUGIN}:{goal}", option, "-DoutputDirectory=lib"],
        cwd=folder,
        env={"MAVEN_OPTS": " ".join(QUICK_START), **os.environ},
        capture_output=True,
        text=True,
    )
    require(result.returncode == 0, f"Maven Central, but mvn said: {result.stdout[:1500]}")


@dataclass(frozen=True)
class JavaProgram:
    classpath: str

    def command(self, main, *arguments, jvm=QUICK_START):
        return ["java", *jvm, "-Dfile.encoding=UTF-8", "-cp", self.classpath, main, *arguments]

    def start(self, main, *arguments, jvm=QUICK_START):
        return Process(self.command(main, *arguments, jvm=jvm))

    def run(self, main, *arguments, jvm=QUICK_START):
        """Run to a successful end, and return the lines of stdout."""
        with self.start(main, *arguments, jvm=jvm) as process:
            return process.succeed()


def compile_java(*sources, client="5.17", jars=None):
    """Compile files, or folders of them, against a stock client or else against `jars`."""
    require_java()
    jars = jars or client_jars(client)
    texts = {}
    for source in map(Path, sources):
        for file in sorted(source.glob("*.java")) if source.is_dir() else [source]:
            text = file.read_text(encoding="utf-8")
            texts[file.name] = (
                text if client == "5.17" else text.replace("javax.jms", "jakarta.jms")
            )

    def build(folder):
        for name, text in texts.items():
            (folder / name).write_text(text, encoding="utf-8")
        javac = ["javac", *(f"-J{flag}" for flag in QUICK_START), "-encoding", "UTF-8"]
        options = ["-proc:none", "-parameters", "-cp", classpath(jars), "-d", "."]
        with Process([*javac, *options, *texts], cwd=folder) as compiler:
            compiler.succeed(timeout=150)

    classes = cached("classes", [classpath(jars), *texts.values()], build)
    return JavaProgram(classpath([classes, *jars]))
