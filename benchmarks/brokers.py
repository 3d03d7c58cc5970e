"""Start each broker on loopback and a fresh store, set to sync before it confirms.

Each entry of BROKERS takes a folder and an ExitStack, and returns a broker that is not started.
Those in MQTT_BROKERS also take `mqtt`, which opens a port for it, and likewise `amqp`.
"""

import atexit
import contextlib
import functools
import getpass
import os
import re
import shutil
import socket
import subprocess
import sys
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
MOSQUITTO = Path("/usr/sbin/mosquitto")
# A login, and how the answer starts that accepts it.
_STOMP_LOGIN = b"CONNECT\naccept-version:1.2\nhost:/\n\n\0", b"CONNECTED"
_MQTT_LOGIN = b"\x10\x11\0\4MQTT\4\2\0\0\0\5probe", b"\x20\2\0\0"
_AMQP_GREETING = b"AMQP\3\1\0\0", b"AMQP"


class Peer:
    """As much of MantouProcess's shape as the workloads use. Set `command` before starting."""

    def __init__(self, folder, mqtt=False, amqp=False):
        self.openwire_port = free_port()
        self.stomp_port = free_port()
        self.mqtt_port = free_port() if mqtt else None
        self.amqp_port = free_port() if amqp else None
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
    """Start a broker, and return the milliseconds until it has accepted a login."""
    if port := getattr(broker, "mqtt_port", None):
        login = (port, *_MQTT_LOGIN)
    elif port := getattr(broker, "amqp_port", None):
        login = (port, *_AMQP_GREETING)
    else:
        login = (broker.stomp_port, *_STOMP_LOGIN)
    start = time.perf_counter()
    broker.start(wait=None)
    while not _logs_in(*login):
        alive = broker.process.running and time.perf_counter() - start < 300
        assert alive, f"The broker did not start:\n{broker.process.log}"
        time.sleep(0.005)
    return (time.perf_counter() - start) * 1000


def _logs_in(port, request, acceptance):
    try:
        with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
            connection.sendall(request)
            return connection.recv(4096).startswith(acceptance)
    except OSError:
        return False


def mantou(folder, stack, *flags, command=MANTOU, **ports):
    """What `uv run mantou serve` runs. It is built first, so that no start is timed with that."""
    _compile_mantou(command)
    return MantouProcess(folder, *flags, env={"MANTOU_COMPILE": "1"}, command=command, **ports)


def pure_mantou(folder, stack, **options):
    return MantouProcess(folder, env={"MANTOU_COMPILE": "0"}, **options)


def mantou_on_postgresql(folder, stack, **options):
    return mantou(folder, stack, "--store", _postgresql(stack), **options)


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


def classic_6(folder, stack, mqtt=False, amqp=False):
    modules = ("broker", "kahadb-store", "mqtt" if mqtt else "amqp" if amqp else "stomp")
    jars = maven_jars(
        *(f"org.apache.activemq:activemq-{module}:{CLASSIC_VERSION}" for module in modules),
        "org.slf4j:slf4j-nop:2.0.17",
    )
    program = compile_java(Path(__file__).with_name("peers") / "Classic.java", jars=jars)
    peer = Peer(folder, mqtt, amqp)
    peer.forgets_retained = True  # when it stops
    if mqtt:
        connectors = [f"mqtt+nio://127.0.0.1:{peer.mqtt_port}?transport.tcpNoDelay=true"]
    elif amqp:
        connectors = [peer.url, f"amqp://127.0.0.1:{peer.amqp_port}?transport.tcpNoDelay=true"]
    else:
        connectors = [peer.url, f"stomp://127.0.0.1:{peer.stomp_port}"]
    peer.command = program.command("Classic", folder, *connectors, jvm=("-Xms64m", "-Xmx1g"))
    return peer


def artemis(folder, stack, mqtt=False, amqp=False):
    artifact = f"org.apache.activemq:apache-artemis:{ARTEMIS_VERSION}:tar.gz:bin"

    def unpack(into):
        subprocess.run(["tar", "-xzf", maven_file(artifact)], cwd=into, check=True)

    home = cached("artemis", [artifact], unpack) / f"apache-artemis-{ARTEMIS_VERSION}"
    peer = Peer(folder, mqtt)
    if amqp:  # The default acceptor takes every protocol.
        peer.amqp_port = peer.openwire_port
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
    acceptors = (
        f'<acceptor name="stomp">tcp://127.0.0.1:{peer.stomp_port}'
        "?protocols=STOMP;anycastPrefix=/queue/;multicastPrefix=/topic/;connectionTtl=600000"
        "</acceptor>"
    )
    if mqtt:
        acceptors += (
            f'<acceptor name="mqtt">tcp://127.0.0.1:{peer.mqtt_port}?protocols=MQTT</acceptor>'
        )
    configuration.write_text(text.replace("</acceptors>", f"{acceptors}</acceptors>"))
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


def mosquitto(folder, stack, mqtt):
    """The one peer that cannot be made to sync before it confirms."""
    require(MOSQUITTO.exists(), "Mosquitto: apt-get install --no-install-recommends mosquitto")
    peer = Peer(folder, mqtt)
    configuration = folder / "mosquitto.conf"
    configuration.write_text(
        f"listener {peer.mqtt_port} 127.0.0.1\n"
        f"user {getpass.getuser()}\n"
        "allow_anonymous true\n"
        "connection_messages false\n"
        "persistence true\n"
        f"persistence_location {folder}/\n"
        # By default it drops what exceeds 1,000 for a client.
        "max_queued_messages 0\n"
    )
    peer.command = [MOSQUITTO, "-c", configuration]
    return peer


BROKERS = {
    "mantou": mantou,
    "mantou-pure": pure_mantou,
    "activemq-5": classic_5,
    "activemq-6": classic_6,
    "artemis": artemis,
    "rabbitmq": rabbitmq,
    "mosquitto": mosquitto,
    "floor": floor,
    "mantou-postgresql": mantou_on_postgresql,
    "activemq-postgresql": classic_5_on_postgresql,
}
MQTT_BROKERS = ("mantou", "mantou-pure", "activemq-6", "artemis", "mosquitto", "mantou-postgresql")
AMQP_BROKERS = ("mantou", "mantou-pure", "activemq-6", "artemis", "mantou-postgresql")
TITLES = {
    "mantou": "Mantou",
    "mantou-pure": "Mantou, pure Python",
    "activemq-5": "ActiveMQ 5.17",
    "activemq-6": f"ActiveMQ {CLASSIC_VERSION}",
    "artemis": f"Artemis {ARTEMIS_VERSION}",
    "rabbitmq": "RabbitMQ",
    "mosquitto": "Mosquitto",
    "floor": "A server that only syncs",
    "mantou-postgresql": "Mantou on PostgreSQL",
    "activemq-postgresql": "ActiveMQ 5.17 on PostgreSQL",
}
