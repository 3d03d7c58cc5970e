"""`mantou migrate` out of a real ActiveMQ, judged by what the Java client then gets from Mantou."""

import signal
import sys
import threading
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from mantou import connect
from mantou.config.settings import Settings
from mantou.transfer.discovery import PROBE_CLIENT
from mantou.transfer.target import open_target
from tests.protocols.stomp.wire import PERSISTENT, Client, numbered
from tests.store.mqtt_state import Mqtt
from tests.support.activemq import ActiveMQ
from tests.support.databases import shared
from tests.support.java import DEBIAN_JARS, QUICK_START, compile_java, maven_jars
from tests.support.process import PATIENCE_S, Process, clean_environment, free_port
from tests.support.requirements import require
from tests.transfer.tenant import mantou

HERE = Path(__file__).parent
ALL_MOVED = "Nothing is left in ActiveMQ."


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def old(tmp_path):
    """Start an ActiveMQ for this test alone, since a migration empties it."""
    brokers = []

    def start(*changes, **options):
        brokers.append(ActiveMQ(tmp_path / "activemq", **options))
        file = brokers[-1].folder / "activemq.xml"
        for change in changes:
            file.write_text(file.read_text().replace(*change))
        return brokers[-1].start()

    yield start
    for broker in brokers:
        broker.close()


def interrupted(moment, destination, *arguments, victim=0):
    command = [sys.executable, HERE / "interrupted.py", victim, moment, destination, *arguments]
    with Process(command, env=clean_environment(), cwd=HERE) as process:
        process.code = process.wait(timeout=150)
    return process


def evens(messages):
    return messages[::2]


def test_subscribers_resume_exactly_where_they_were_though_the_migration_was_killed(
    old, tenant, data, serve
):
    source = old()
    subscribers = {
        "behind": {"durable": ("crm", "behind")},
        "halfway": {"durable": ("crm", "halfway")},
        "current": {"durable": ("erp 馒头", "a:b,c")},
        "picky": {"durable": ("shop", "picky"), "selector": "even = TRUE", "no_local": True},
    }
    for options in subscribers.values():
        tenant.receive(source.url, "topic://news.eu", 0, **options)
    wildcard = {"durable": ("audit", "everything")}
    tenant.receive(source.url, "topic://news.>", 0, **wildcard)
    news = tenant.send(source.url, "topic://news.eu", 2_400)
    abroad = tenant.send(source.url, "topic://news.us", 8, "compressed")
    orders = tenant.send(source.url, "orders", 3_500)
    tenant.receive(source.url, "topic://news.eu", 1_300, **subscribers["halfway"])
    tenant.receive(source.url, "topic://news.eu", 2_400, **subscribers["current"])
    tenant.receive(source.url, "topic://news.eu", 100, **subscribers["picky"])
    tenant.receive(source.url, "orders", 40)
    source.restart()  # the subscriptions are now known from its store alone

    flags = "--from", source.url, "--data", data
    for moment, destination in [
        ("stored", "orders"),
        ("acknowledged", "orders"),
        ("stored", "news.eu"),
    ]:
        assert interrupted(moment, destination, *flags).code == -signal.SIGKILL
    refused = serve(data=data, wait=None)
    assert refused.process.wait() == 1
    assert "did not finish" in refused.log
    report = mantou("migrate", *flags).stdout
    assert "An earlier run had stored" in report
    assert ALL_MOVED in report
    assert "Moved 0 messages of 1 queue and 5 durable" in mantou("migrate", *flags).stdout
    mantou("store", "check", "--data", data)

    new = serve(data=data)
    assert "did not finish" not in new.log
    assert tenant.receive_all(new.url, "orders", 3_460) == orders[40:]
    live = tenant.send(new.url, "topic://news.eu", 1)
    for name, expected in {
        "behind": news,
        "halfway": news[1_300:],
        "current": [],
        "picky": evens(news)[100:],
    }.items():
        got = tenant.receive(new.url, "topic://news.eu", len(expected) + 1, **subscribers[name])
        assert got == expected + live, name
        assert not any(message.redelivered for message in got)
    *got, last = tenant.receive(new.url, "topic://news.>", 2_409, **wildcard)
    # ActiveMQ keeps no order between two topics.
    assert [message for message in got if "topic://news.eu" in message.rest] == news
    assert [message for message in got if "topic://news.us" in message.rest] == abroad
    assert [last] == live


async def test_a_store_is_marked_as_unfinished_from_the_first_commit_of_a_migration(data, serve):
    async with open_target(Settings(data=data)):
        pass

    refused = serve(data=data, wait=None)

    assert refused.process.wait() == 1
    assert "did not finish" in refused.log


def test_activemq_crashing_midway_loses_and_repeats_nothing_in_a_database(old, tenant, data, serve):
    source = old()
    subscriber = {"durable": ("crm", "sync")}
    tenant.receive(source.url, "topic://users", 0, **subscriber)
    users = tenant.send(source.url, "topic://users", 3_300)
    store = "--store", shared("postgresql").create_database()
    flags = "--from", source.url, "--data", data, *store

    run = interrupted("acknowledged", "users", *flags, victim=source.pid)
    assert run.code == 3
    assert "run the same command again" in run.log
    refused = serve(*store, data=data, wait=None)
    assert refused.process.wait() == 1
    assert "mantou migrate again" in refused.log
    assert "--accept-partial-migration" in refused.log
    early = serve(*store, "--accept-partial-migration", data=data)
    assert "A migration into this store did not finish" in early.log
    early.stop()
    early = serve(*store, data=data)  # once is enough
    source.crash_and_restart()
    assert "in use by another broker" in mantou("migrate", *flags, code=1).stderr
    early.stop()
    assert ALL_MOVED in mantou("migrate", *flags).stdout

    new = serve(*store, data=data)
    assert tenant.receive_all(new.url, "topic://users", 3_300, **subscriber) == users


def test_what_cannot_be_moved_is_reported_and_unharmed(old, tenant, data, serve):
    source = old(('name="openwire"', 'name="openwire" allowLinkStealing="true"'))
    connected, clashing = {"durable": ("live", "sub")}, {"durable": ("crm", "clash")}
    tenant.receive(source.url, "topic://news", 0, **clashing)
    unsupported = {"durable": ("crm", "regex"), "selector": "REGEX('^inv', JMSType)"}
    tenant.receive(source.url, "topic://news", 0, **unsupported)
    # For this one the whole topic is read, with what stays behind for the others.
    tenant.receive(source.url, "topic://news", 0, durable=("crm", "picky"), selector="n < 0")
    tenant.receive(source.url, "topic://idle", 0, **connected, ending="stay")
    tenant.receive(source.url, "busy.>", 0, ending="stay")
    news = tenant.send(source.url, "topic://news", 3)
    idle = tenant.send(source.url, "topic://idle", 2)
    busy = tenant.send(source.url, "busy.orders", 2)
    tenant.send(source.url, "later", 2, "delay=86400000")
    tenant.send(source.url, "named.*", 1)
    tenant.send(source.url, "xa.in", 1)
    prepared = tenant.prepare(source.url, "xa.in", "xa.out")
    transient = tenant.send(source.url, "transient", 3, "transient")
    tried = tenant.send(source.url, "tried", 2)
    tenant.receive(source.url, "tried", 1, ending="abandon")
    new = serve(data=data)
    tenant.receive(new.url, "topic://other", 0, **clashing)
    other = tenant.send(new.url, "topic://other", 1)
    new.stop()

    flags = "--from", source.url, "--data", data
    report = mantou("migrate", *flags, code=1).stdout
    for line in [
        "queue://busy.orders: It has a consumer",
        "'sub' of client 'live' on topic://idle: Its client is connected",
        "'clash' of client 'crm' on topic://news: Mantou's store has a subscription of that name",
        "'regex' of client 'crm' on topic://news: ",
        "queue://named.*: Its name is a wildcard",
        "2 scheduled messages for queue://later",
        "the prepared transaction XID:[7,globalId=0102,branchId=03]",
        "ActiveMQ still has 2 other clients connected",
    ]:
        assert line in report
    assert ALL_MOVED not in report
    assert "'picky' of client 'crm' on topic://news: " not in report
    assert tenant.receive(source.url, "topic://news", 3, **clashing) == news
    assert tenant.receive(source.url, "topic://news", 3, **unsupported) == news

    tenant.leave()
    tenant.commit_prepared(source.url)
    report = mantou("migrate", *flags, code=1).stdout
    assert "Moved 5 messages" in report
    new.start()
    assert tenant.receive_all(new.url, "busy.orders", 2) == busy
    assert tenant.receive_all(new.url, "topic://idle", 2, **connected) == idle
    assert tenant.receive_all(new.url, "xa.out", 1) == prepared
    assert tenant.receive_all(new.url, "xa.in", 0) == []
    assert tenant.receive_all(new.url, "topic://other", 1, **clashing) == other
    assert tenant.receive_all(new.url, "transient", 3) == transient
    got = tenant.receive_all(new.url, "tried", 2)
    assert got == tried
    assert [message.redelivered for message in got] == [True, False]


def test_a_backlog_outlives_its_subscribers_return_however_that_is_spelled(old, data, serve):
    source = old()
    subscribers = {
        "spaced": ("/topic/a", {"selector": " n = 1 "}),
        "own": ("/topic/a", {"selector": "n = 1\t", "activemq.noLocal": "true"}),
        "listed": ("/topic/a,/topic/b", {}),
        # True in ActiveMQ, and unknown by the standard.
        "differs": ("/topic/a", {"selector": "n <> missing"}),
    }

    def attach(broker, name):
        destination, headers = subscribers[name]
        client = Client(broker.stomp_port).connect({"client-id": name})
        client.subscribe(destination, headers | {"activemq.subscriptionName": "s"})
        return client

    for name in subscribers:
        attach(source, name).disconnect()
    sender = Client(source.stomp_port).connect()
    sender.send("/topic/a", "kept", PERSISTENT | {"n": 1})
    sender.disconnect()

    assert "Moved 4 messages" in mantou("migrate", "--from", source.url, "--data", data).stdout
    mantou("export", data.parent / "all.jsonl", "--data", data)
    mantou("import", data.parent / "all.jsonl", "--data", data.parent / "copy")

    new = serve(data=data.parent / "copy")
    for name in subscribers:
        client = attach(new, name)
        assert client.message().text == "kept", name
        client.disconnect()


def test_a_wildcard_consumer_of_virtual_topics_keeps_its_backlog(old, data, serve):
    source = old()
    wildcard, plain = "/queue/Consumer.a.VirtualTopic.>", "/queue/Consumer.a.VirtualTopic.eu"
    client = Client(source.stomp_port).connect()
    for destination in wildcard, plain:
        client.request("UNSUBSCRIBE", {"id": client.subscribe(destination)})
    client.send("/topic/VirtualTopic.eu", "eu", PERSISTENT)
    client.send_all("/topic/VirtualTopic.us", numbered(3), PERSISTENT)
    client.disconnect()
    flags = "--from", source.url, "--data", data
    assert "restart ActiveMQ" in mantou("migrate", *flags, "--dry-run").stdout

    source.restart()
    holder = Client(source.stomp_port).connect()
    holder.subscribe(plain, {"activemq.prefetchSize": 0})
    report = mantou("migrate", *flags, code=1).stdout
    assert "VirtualTopic.>: A queue that its name covers has a consumer" in report
    holder.disconnect()
    report = mantou("migrate", *flags).stdout
    assert "4  queue://Consumer.a.VirtualTopic.>" in report
    assert "1  queue://Consumer.a.VirtualTopic.eu" in report
    mantou("export", data.parent / "all.jsonl", "--data", data)
    mantou("import", data.parent / "all.jsonl", "--data", data.parent / "copy")

    client = Client(serve(data=data.parent / "copy").stomp_port).connect()
    client.subscribe(plain)
    client.expect("eu")
    client.subscribe(wildcard)
    client.expect("eu", *numbered(3))
    client.expect_no_more("/topic/VirtualTopic.us")
    client.disconnect()


def test_producer_that_keeps_sending_cannot_hold_the_migration_for_ever(old, data, serve):
    source = old()
    flags = "--from", source.url, "--data", data
    sent, sending, stop = [], threading.Event(), threading.Event()

    def keep_sending():
        with connect(source.url) as connection:
            while not stop.is_set():
                sent.append(str(len(sent)))
                connection.queue("live").send(sent[-1])
                sending.set()

    producer = threading.Thread(target=keep_sending)
    producer.start()
    try:
        assert sending.wait(PATIENCE_S)
        # It may also happen to find a pause between two sends.
        run = mantou("migrate", *flags, code=None)
        assert (ALL_MOVED, "They keep arriving")[run.returncode] in run.stdout
    finally:
        stop.set()
        producer.join()
    assert ALL_MOVED in mantou("migrate", *flags).stdout
    with connect(serve(data=data).url) as connection:
        assert [message.text() for message in connection.queue("live").browse()] == sent


LITTLE_MEMORY = """
<destinationPolicy><policyMap><policyEntries>
  <policyEntry queue=">" memoryLimit="64kb" producerFlowControl="false"/>
  <policyEntry topic=">" memoryLimit="64kb" producerFlowControl="false"/>
</policyEntries></policyMap></destinationPolicy>
"""
SMALL_PAGES = """
<destinationPolicy><policyMap><policyEntries>
  <policyEntry topic=">" maxPageSize="1"/>
  <policyEntry topic="ranked" maxPageSize="2" prioritizedMessages="true"/>
</policyEntries></policyMap></destinationPolicy>
"""
DATA_SOURCE = """
<bean id="database" class="org.apache.commons.dbcp2.BasicDataSource">
  <property name="driverClassName" value="org.postgresql.Driver"/>
  <property name="url" value="jdbc:postgresql://{url.hostname}:{url.port}{url.path}"/>
  <property name="username" value="{url.username}"/>
  <property name="password" value="{url.password}"/>
</bean>
"""
LOGIN = """
<plugins>
  <simpleAuthenticationPlugin><users>
    <authenticationUser username="admin" password="s3cret" groups="admins"/>
    <authenticationUser username="clerk" password="s3cret" groups="clerks"/>
  </users></simpleAuthenticationPlugin>
  <authorizationPlugin><map><authorizationMap><authorizationEntries>
    <authorizationEntry queue=">" read="admins" write="admins" admin="admins"/>
    <authorizationEntry topic=">" read="admins" write="admins" admin="admins"/>
  </authorizationEntries></authorizationMap></map></authorizationPlugin>
</plugins>
"""


def make_keys(folder):
    """Return the JVM's flags for a new key, and a file with its certificate."""
    store, certificate = folder / "broker.p12", folder / "broker.pem"
    keytool = "keytool", "-keystore", store, "-storepass", "changeit", "-alias", "broker"
    for step in [
        ("-genkeypair", "-keyalg", "EC", "-dname", "CN=old", "-ext", "san=ip:127.0.0.1"),
        ("-exportcert", "-rfc", "-file", certificate),
    ]:
        Process([*keytool, *step]).succeed()
    flags = f"-Djavax.net.ssl.keyStore={store}", "-Djavax.net.ssl.keyStorePassword=changeit"
    return (*QUICK_START, *flags), certificate


def test_broker_with_tls_a_login_no_advisories_and_little_memory_is_emptied(
    old, tenant, data, serve, tmp_path
):
    jvm, certificate = make_keys(tmp_path)
    secure = f"ssl://127.0.0.1:{free_port()}"
    source = old(
        ('schedulerSupport="true"', 'advisorySupport="false" keepDurableSubsActive="false"'),
        ("<transportConnectors>", f'<transportConnectors><transportConnector uri="{secure}"/>'),
        broker=LITTLE_MEMORY + LOGIN,
        jvm=jvm,
    )
    url = f"{source.url}?jms.userName=admin&jms.password=s3cret&jms.watchTopicAdvisories=false"
    subscriber = {"durable": ("crm", "last"), "selector": "n >= 500"}
    tenant.receive(url, "topic://news", 0, **subscriber)
    news = tenant.send(url, "topic://news", 900)
    orders = tenant.send(url, "orders", 500)
    held = tenant.send(url, "held", 2)
    tenant.receive(url, "held", 1, ending="stay")
    flags = "--from", secure, "--data", data, "--user", "admin"
    assert "not trusted" in mantou("migrate", *flags, code=3).stderr
    flags += "--ca-file", certificate

    refusal = mantou("migrate", *flags, env={"MANTOU_PASSWORD": "guess"}, code=1).stderr
    assert "ActiveMQ refused" in refusal
    assert "--user" in refusal
    assert "guess" not in refusal
    password = {"MANTOU_PASSWORD": "s3cret"}
    refusal = mantou("migrate", *flags, "--user", "clerk", env=password, code=1).stderr
    assert "clerk is not authorized" in refusal
    rehearsal = mantou("migrate", *flags, "--dry-run", env=password).stdout
    assert "1  queue://held" in rehearsal
    assert "?  subscription 'last' of client 'crm' on topic://news" in rehearsal
    assert not data.exists()

    report = mantou("migrate", *flags, env=password, code=1).stdout
    assert "Moved 900 messages" in report
    assert "advisories turned off" in report
    assert "queue://held: ActiveMQ does not deliver its messages" in report
    tenant.leave()
    report = mantou("migrate", *flags, env=password).stdout
    assert f"{ALL_MOVED} That goes only for what it lists" in report

    new = serve(data=data)
    got = tenant.receive_all(new.url, "orders", 500)
    assert got == orders
    assert not any(message.redelivered for message in got)
    assert tenant.receive_all(new.url, "held", 1) == held[1:]
    assert tenant.receive(new.url, "topic://news", 400, **subscriber) == news[500:]


@pytest.fixture
def on_jdbc(old):
    """An ActiveMQ that reads its tables in small pages, and the URL of its database."""
    jars = [DEBIAN_JARS / f"{name}.jar" for name in ("postgresql", "commons-dbcp2")]
    require(
        all(jar.exists() for jar in jars),
        "the JDBC driver and pool: apt-get install libpostgresql-jdbc-java libcommons-dbcp2-java",
    )
    database = shared("postgresql").create_database()
    source = old(
        broker=SMALL_PAGES,
        store='<jdbcPersistenceAdapter dataSource="#database"/>',
        beans=DATA_SOURCE.format(url=urlsplit(database)),
        jars=jars,
    )
    return source, database


def test_jdbc_store_is_searched_past_what_a_selector_rejects_and_mantou_moves_in_beside_it(
    on_jdbc, tenant, data, serve
):
    source, database = on_jdbc
    plain = {"durable": ("crm", "plain"), "selector": "n < 3 OR n >= 795"}
    wildcard = {"durable": ("crm", "wildcard"), "selector": "n = 799"}
    tenant.receive(source.url, "topic://news.eu", 0, **plain)
    tenant.receive(source.url, "topic://news.>", 0, **wildcard)
    news = tenant.send(source.url, "topic://news.eu", 800)
    source.restart()
    # The last message is also retained, so ActiveMQ offers a copy without reading the table.
    client = Client(source.stomp_port).connect()
    client.send("/topic/news.eu", "rejected", PERSISTENT | {"ActiveMQ.Retain": "true"})
    client.disconnect()

    shared("postgresql").sql("ANALYZE", database)  # or each page is slow to read
    flags = "--data", data, "--store", database
    report = mantou("migrate", "--from", source.url, *flags).stdout
    assert "Moved 9 messages of 0 queues and 2 durable" in report
    assert ALL_MOVED in report
    subscribers = shared("postgresql").sql("SELECT DISTINCT client_id FROM activemq_acks", database)
    assert subscribers == ["crm"]
    new = serve(*flags)
    assert tenant.receive(new.url, "topic://news.eu", 8, **plain) == news[:3] + news[795:]
    assert tenant.receive(new.url, "topic://news.>", 1, **wildcard) == news[799:]


def test_a_subscription_that_activemq_does_not_read_to_its_end_is_named_with_a_way_on(
    on_jdbc, tenant, data, serve
):
    source, database = on_jdbc
    # ActiveMQ means to do this itself, and on PostgreSQL gets the key's name wrong.
    shared("postgresql").sql(
        "ALTER TABLE activemq_acks DROP CONSTRAINT pk_activemq_acks,"
        " ADD PRIMARY KEY (container, client_id, sub_name, priority)",
        database,
    )
    picky = {"durable": ("crm", "picky"), "selector": "n >= 190"}
    tenant.receive(source.url, "topic://ranked", 0, **picky)
    ranked = tenant.send(source.url, "topic://ranked", 200)
    # As a killed run leaves it.
    tenant.receive(source.url, "topic://ranked", 0, durable=(PROBE_CLIENT, "probe"))
    source.restart()

    flags = "--from", source.url, "--data", data
    report = mantou("migrate", *flags, code=1).stdout
    assert "'picky' of client 'crm' on topic://ranked: ActiveMQ does not read on" in report
    assert "maxRows at 200 or more" in report
    assert ALL_MOVED not in report

    file = source.folder / "activemq.xml"
    file.write_text(file.read_text().replace('maxPageSize="2"', 'maxPageSize="200"'))
    source.restart()
    assert "and 1 durable subscription" in mantou("migrate", *flags).stdout
    got = tenant.receive(serve(data=data).url, "topic://ranked", 10, **picky)
    assert {message.id for message in got} == {message.id for message in ranked[190:]}


@pytest.mark.parametrize("version", ["5.15.16", "6.1.7"])
def test_older_and_newer_activemq_are_emptied(version, tenant, data, serve, tmp_path):
    jars = maven_jars(
        f"org.apache.activemq:activemq-broker:{version}",
        f"org.apache.activemq:activemq-kahadb-store:{version}",
        "org.slf4j:slf4j-nop:2.0.17",
    )
    url = f"tcp://127.0.0.1:{free_port()}"
    program = compile_java(HERE / "java" / "PlainBroker.java", jars=jars)
    subscriber = {"durable": ("crm", "sync"), "selector": "even", "no_local": True}
    with program.start("PlainBroker", tmp_path / "activemq", url) as source:
        source.expect("started")
        tenant.receive(url, "topic://users", 0, **subscriber)
        users = tenant.send(url, "topic://users", 20)
        orders = tenant.send(url, "orders", 20)
        tenant.send(url, "later", 1, "delay=86400000")
        for cron in ("0/15 0 1 1 *", "*/15 0 1 1 *", "0 0 30 2 *"):
            tenant.send(url, "yearly", 2, f"cron={cron}")
        report = mantou("migrate", "--from", url, "--data", data, code=1).stdout
    assert "Moved 30 messages" in report
    assert "1 scheduled message for queue://later" in report
    assert report.count("has other times in ActiveMQ") == report.count("'0/15 0 1 1 *'") == 1
    assert "refuse a scheduled message: AMQ_SCHEDULED_CRON is '0 0 30 2 *'" in report

    new = serve(data=data)
    assert tenant.receive_all(new.url, "orders", 20) == orders
    assert tenant.receive_all(new.url, "topic://users", 10, **subscriber) == evens(users)


def test_unreachable_source_leaves_no_store_that_would_be_served(data):
    url = f"tcp://127.0.0.1:{free_port()}"
    assert "Cannot connect" in mantou("migrate", "--from", url, "--data", data, code=3).stderr
    assert not data.exists()


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (["--from", "old:61616"], "Write tcp://HOST:PORT"),
        (["--from", "failover:(tcp://127.0.0.1:1,tcp://127.0.0.1:2)"], "the one broker"),
        (["--from", "tcp://127.0.0.1:1", "--ca-file", __file__], "ssl://"),
        (["--from", "ssl://127.0.0.1:1", "--ca-file", __file__], "not usable PEM"),
    ],
)
def test_bad_flags_say_what_to_write(flags, advice, data):
    assert advice in mantou("migrate", *flags, "--data", data, code=2).stderr


def test_a_queue_is_kept_as_one_unless_it_would_hide_a_shared_subscription(old, data, serve):
    broker = serve()
    with connect(broker.url) as connection:
        connection.queue("Mantou.Shared.taken.t").subscribe()
    broker.stop()
    source = old()
    client = Client(source.stomp_port).connect()
    for name in "taken", "free":
        client.send(f"/queue/Mantou.Shared.{name}.t", name, PERSISTENT)
    client.disconnect()

    report = mantou("migrate", "--from", source.url, "--data", data, code=1).stdout

    assert "1  queue://Mantou.Shared.free.t" in report
    assert "join the shared subscription 'taken' by such a name" in " ".join(report.split())


def test_mqtt_clients_resume_their_sessions_with_what_each_run_has_moved(old, data, serve):
    source = old()
    with connect(source.url, client_id="meter") as meter:  # as ActiveMQ's MQTT connector would
        for name, topic in {
            "AT_LEAST_ONCE:plant/+/temp": "plant.*.temp",
            "EXACTLY_ONCE:alarms": "alarms",
            "AT_LEAST_ONCE:a,b": "a,b",
        }.items():
            meter.topic(topic).subscribe(durable=name).close()
        meter.topic("plant.1.temp").send(b"20")
        meter.queue("Consumer.lamp:AT_LEAST_ONCE.VirtualTopic.lights").send(b"on")
    flags = "--from", source.url, "--data", data

    mantou("migrate", *flags)
    with connect(source.url) as sensor:
        sensor.topic("plant.2.temp").send(b"21")
        sensor.topic("alarms").send(b"fire")
    report = mantou("migrate", *flags).stdout

    assert "1 MQTT client will find a session" in report
    assert "'AT_LEAST_ONCE:a,b' of client 'meter' on topic://a,b is named as MQTT's" in report
    assert "ActiveMQ keeps MQTT backlogs in 1 queue" in report
    assert ALL_MOVED in report
    with Mqtt(serve(data=data, mqtt=True), "meter", version=4) as meter:
        assert meter.connack.is_present
        meter.publish("plant/3/temp", "22")
        assert [(e.topic, e.payload, e.qos) for e in (meter.receive() for _ in range(4))] == [
            ("plant/1/temp", b"20", 1),
            ("plant/2/temp", b"21", 1),
            ("alarms", b"fire", 2),
            ("plant/3/temp", b"22", 1),
        ]
