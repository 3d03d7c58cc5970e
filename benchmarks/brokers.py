"""Start each broker on loopback and a fresh store, set to sync before it confirms.

Each entry of BROKERS takes a folder and an ExitStack, and returns a broker that is not started.
"""

import atexit
import contextlib
import functools
import os
import re
import shutil
import socket
import subprocess
import sys
import tarfile
import time
from pathlib import Path
from urllib.parse import urlsplit

from tests.support.activemq import ActiveMQ
from tests.support.cache import CACHE, cached
from tests.support.databases import PostgreSQL
from tests.support.java import DEBIAN_JARS, compile_java, maven_file, maven_jars
from tests.support.process import Process, accepts, free_port, wait_until
from tests.support.requirements import require
from tests.support.serve import MANTOU, MantouProcess

CLASSIC_VERSION = "6.3.3"
ARTEMIS_VERSION = "2.40.0"
RABBITMQ_SERVER = Path("/usr/lib/rabbitmq/bin/rabbitmq-server")


class Peer:
    """As much of MantouProcess's shape as the workloads use. Set `command` before starting."""

    def __init__(self, folder):
        self.openwire_port = free_port()
        self.stomp_port = free_port()
        self.url = f"tcp://127.0.0.1:{self.openwire_port}"
        self.folder = folder
        self.command = None
        self.env = dict(os.environ)
        self.process = None

    @property
    def pid(self):
        return self.process.pid

    def start(self, wait=None):
        self.process = Process(self.command, env=self.env, cwd=self.folder)

    def stop(self):
        return self.process.stop()

    def close(self):
        if self.process:
            self.process.kill()


def start_timed(broker):
    """Start a broker, and return the milliseconds until it has accepted a STOMP login."""
    start = time.perf_counter()
    broker.start(wait=None)
    while not _logs_in(broker.stomp_port):
        alive = broker.process.running and time.perf_counter() - start < 300
        assert alive, f"The broker did not start:\n{broker.process.log}"
        time.sleep(0.005)
    return (time.perf_counter() - start) * 1000


def _logs_in(port):
    try:
        with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
            connection.sendall(b"CONNECT\naccept-version:1.2\nhost:/\n\n\0")
            return connection.recv(4096).startswith(b"CONNECTED")
    except OSError:
        return False


def mantou(folder, stack, *flags, command=MANTOU):
    """What `uv run mantou serve` runs. It is built first, so that no start is timed with that."""
    _compile_mantou(command)
    return MantouProcess(folder, *flags, env={"MANTOU_COMPILE": "1"}, command=command)


def pure_mantou(folder, stack, command=MANTOU):
    return MantouProcess(folder, env={"MANTOU_COMPILE": "0"}, command=command)


def mantou_on_postgresql(folder, stack, command=MANTOU):
    return mantou(folder, stack, "--store", _postgresql(stack), command=command)


@functools.cache
def _compile_mantou(command):
    broker = MantouProcess(
        CACHE, "--store", "memory:", env={"MANTOU_COMPILE": "1"}, command=command
    )
    with contextlib.closing(broker.start(wait=None)):
        broker.wait_for("ready", timeout=900)


def floor(folder, stack):
    peer = Peer(folder)
    script = Path(__file__).with_name("peers") / "floor.py"
    peer.command = [sys.executable, script, peer.openwire_port, peer.stomp_port]
    return peer


def classic_5(folder, stack):
    return ActiveMQ(folder, jvm=())


def classic_5_on_postgresql(folder, stack):
    names = ("postgresql", "commons-dbcp2", "commons-pool2")
    jars = [DEBIAN_JARS / f"{name}.jar" for name in names]
    require(
        all(jar.exists() for jar in jars),
        "the JDBC driver and pool: apt-get install libpostgresql-jdbc-java libcommons-dbcp2-java",
    )
    url = urlsplit(_postgresql(stack))
    data_source = f"""
      <bean id="database" class="org.apache.commons.dbcp2.BasicDataSource">
        <property name="driverClassName" value="org.postgresql.Driver"/>
        <property name="url" value="jdbc:postgresql://{url.hostname}:{url.port}{url.path}"/>
        <property name="username" value="{url.username}"/>
        <property name="password" value="{url.password or ""}"/>
        <property name="maxTotal" value="50"/>
        <property name="maxIdle" value="50"/>
        <property name="poolPreparedStatements" value="true"/>
      </bean>"""
    store = '<jdbcPersistenceAdapter dataSource="#database"/>'
    return ActiveMQ(folder, store=store, beans=data_source, jars=jars, jvm=())


def _postgresql(stack):
    server = _postgresql_server()
    url = server.create_database()
    # Otherwise its vacuuming would run into the next broker's turn.
    stack.callback(server.sql, f"DROP DATABASE {urlsplit(url).path[1:]} WITH (FORCE)")
    return url


@functools.cache
def _postgresql_server():
    server = PostgreSQL(synced=True).__enter__()
    atexit.register(server.close)
    return server


def classic_6(folder, stack):
    modules = ("broker", "kahadb-store", "stomp")
    jars = maven_jars(
        *(f"org.apache.activemq:activemq-{module}:{CLASSIC_VERSION}" for module in modules),
        "org.slf4j:slf4j-nop:2.0.17",
    )
    program = compile_java(Path(__file__).with_name("peers") / "Classic.java", jars=jars)
    peer = Peer(folder)
    connectors = (peer.url, f"stomp://127.0.0.1:{peer.stomp_port}")
    peer.command = program.command("Classic", folder, *connectors, jvm=("-Xms64m", "-Xmx1g"))
    return peer


def artemis(folder, stack):
    artifact = f"org.apache.activemq:apache-artemis:{ARTEMIS_VERSION}:tar.gz:bin"

    def unpack(into):
        with tarfile.open(maven_file(artifact)) as archive:
            archive.extractall(into, filter="data")

    home = cached("artemis", [artifact], unpack) / f"apache-artemis-{ARTEMIS_VERSION}"
    peer = Peer(folder)
    # Creating an instance also tunes its journal to this disk.
    subprocess.run(
        [
            *(home / "bin/artemis", "create", folder, "--silent", "--force", "--no-web"),
            *("--allow-anonymous", "--user", "bench", "--password", "bench"),
            *("--host", "127.0.0.1", "--default-port", str(peer.openwire_port)),
            *(f"--no-{protocol}-acceptor" for protocol in ("amqp", "hornetq", "mqtt", "stomp")),
        ],
        check=True,
        capture_output=True,
    )
    configuration = folder / "etc/broker.xml"
    text = configuration.read_text()
    assert re.search("<journal-datasync>true<", text), "Artemis is not set to sync."
    stomp = (
        f'<acceptor name="stomp">tcp://127.0.0.1:{peer.stomp_port}'
        "?protocols=STOMP;anycastPrefix=/queue/;multicastPrefix=/topic/;connectionTtl=600000"
        "</acceptor>"
    )
    configuration.write_text(text.replace("</acceptors>", f"{stomp}</acceptors>"))
    peer.command = [folder / "bin/artemis", "run"]
    return peer


def rabbitmq(folder, stack):
    require(
        RABBITMQ_SERVER.exists() and shutil.which("epmd"),
        "RabbitMQ: apt-get install --no-install-recommends rabbitmq-server",
    )
    peer = Peer(folder)
    # Erlang would otherwise leave a port mapper of its own running, open to the network.
    mapper_port = free_port()
    stack.enter_context(Process(["epmd", "-address", "127.0.0.1", "-port", mapper_port]))
    wait_until(lambda: accepts(mapper_port), "Erlang's port mapper")
    (folder / "plugins").write_text("[rabbitmq_stomp].\n")
    (folder / "rabbitmq.conf").write_text(
        "listeners.tcp = none\n"
        "distribution.listener.interface = 127.0.0.1\n"
        f"stomp.listeners.tcp.1 = 127.0.0.1:{peer.stomp_port}\n"
        "stomp.default_user = guest\n"
        "stomp.default_pass = guest\n"
    )
    peer.env |= {
        "HOME": str(folder),
        "ERL_EPMD_ADDRESS": "127.0.0.1",
        "ERL_EPMD_PORT": str(mapper_port),
        "ERL_AFLAGS": "-kernel inet_dist_use_interface {127,0,0,1}",
        "RABBITMQ_NODENAME": "bench@localhost",
        "RABBITMQ_DIST_PORT": str(free_port()),
        "RABBITMQ_CONF_ENV_FILE": str(folder / "rabbitmq-env.conf"),
        "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
        "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
        "RABBITMQ_MNESIA_BASE": str(folder / "data"),
        "RABBITMQ_LOG_BASE": str(folder / "log"),
        # Makes the script become the server instead of its parent.
        "RUNNING_UNDER_SYSTEMD": "true",
    }
    peer.command = [RABBITMQ_SERVER]
    return peer


BROKERS = {
    "mantou": mantou,
    "mantou-pure": pure_mantou,
    "activemq-5": classic_5,
    "activemq-6": classic_6,
    "artemis": artemis,
    "rabbitmq": rabbitmq,
    "floor": floor,
    "mantou-postgresql": mantou_on_postgresql,
    "activemq-postgresql": classic_5_on_postgresql,
}
TITLES = {
    "mantou": "Mantou",
    "mantou-pure": "Mantou, pure Python",
    "activemq-5": "ActiveMQ 5.17",
    "activemq-6": f"ActiveMQ {CLASSIC_VERSION}",
    "artemis": f"Artemis {ARTEMIS_VERSION}",
    "rabbitmq": "RabbitMQ",
    "floor": "A server that only syncs",
    "mantou-postgresql": "Mantou on PostgreSQL",
    "activemq-postgresql": "ActiveMQ 5.17 on PostgreSQL",
}
