"""What activemq.xml says is what a client of the running broker then meets."""

import json
import socket
import subprocess
import sys
import time
import urllib.request

import pytest

from mantou.wire.openwire.codec import decode, encode
from mantou.wire.openwire.negotiation import offer
from tests.config.files import bean, connectors, plugins, policies, routes, usage, write
from tests.protocols.stomp.wire import INDIVIDUAL, PERSISTENT, Stomp
from tests.support import databases
from tests.support.process import Process, clean_environment, free_port, wait_until
from tests.support.serve import MANTOU, MantouProcess

KILOBYTE = "x" * 1_000


def entry(attributes, holder=None, held=""):
    inside = f"<{holder}>{held}</{holder}>" if holder else held
    return f"<policyEntry {attributes}>{inside}</policyEntry>"


IN_MEMORY = ("pendingQueuePolicy", "<vmQueueCursor/>")
POLICIES = policies(
    entry('queue="urgent.>" prioritizedMessages="true"'),
    entry('queue="urgent.plain"'),
    entry('queue="prefetch" queuePrefetch="2"'),
    entry('topic="prefetch" topicPrefetch="3" durableTopicPrefetch="4"'),
    entry('queue="exclusive" allConsumersExclusiveByDefault="true"'),
    entry('queue="equal" useConsumerPriority="false"'),
    entry('queue="spills" memoryLimit="4kb"'),
    entry('queue="waits" memoryLimit="4kb"', *IN_MEMORY),
    entry('queue="fails" memoryLimit="4kb" sendFailIfNoSpace="true"', *IN_MEMORY),
    entry('queue="gives-up" memoryLimit="4kb" sendFailIfNoSpaceAfterTimeout="300"', *IN_MEMORY),
    entry('queue="flows" memoryLimit="4kb" producerFlowControl="false"', *IN_MEMORY),
    entry('queue="idle.>" gcInactiveDestinations="true" inactiveTimeoutBeforeGC="100"'),
    entry('topic="kept" alwaysRetroactive="true"', held='<?mantou retention="1h"?>'),
    entry(
        'topic="ticks"',
        "pendingMessageLimitStrategy",
        '<constantPendingMessageLimitStrategy limit="2"/>',
    ),
    entry(
        'queue="own"',
        "deadLetterStrategy",
        '<individualDeadLetterStrategy queuePrefix="dead." processNonPersistent="true"/>',
    ),
    entry(
        'queue="shared"',
        "deadLetterStrategy",
        '<sharedDeadLetterStrategy deadLetterQueue="lost" processExpired="false" '
        'expiration="3600000"/>',
    ),
    entry('queue="discarded"', "deadLetterStrategy", "<discarding/>"),
)
ROUTES = routes(
    '<virtualTopic name="sales.>" prefix="Shop.*." selectorAware="true"/>',
    """<compositeQueue name="intake" forwardOnly="false"><forwardTo>
        <topic physicalName="audit"/><filteredDestination selector="size = 'large'" queue="large"/>
    </forwardTo></compositeQueue>""",
    '<compositeTopic name="alias"><forwardTo><queue physicalName="real"/></forwardTo>'
    "</compositeTopic>",
)
REDELIVERY = """<redeliveryPlugin><redeliveryPolicyMap><redeliveryPolicyMap>
    <redeliveryPolicyEntries><redeliveryPolicy queue="retried" maximumRedeliveries="2"
        initialRedeliveryDelay="20" useExponentialBackOff="true" backOffMultiplier="3"/>
    </redeliveryPolicyEntries></redeliveryPolicyMap></redeliveryPolicyMap></redeliveryPlugin>"""


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    folder = tmp_path_factory.mktemp("configured")
    ports = {name: free_port() for name in ("plain", "few", "tuned", "stealing")}
    uris = (
        "tcp://127.0.0.1:1",
        "stomp://127.0.0.1:2",
        f"stomp://127.0.0.1:{ports['few']}?maximumConnections=1",
        f"auto+nio://127.0.0.1:{ports['tuned']}?wireFormat.maxFrameSize=4096"
        "&wireFormat.maxInactivityDuration=7000&transport.defaultHeartBeat=50000,60000",
        f"stomp+nio://127.0.0.1:{ports['stealing']}?allowLinkStealing=true",
    )
    at_start = '<destinations><queue physicalName="注文"/><topic physicalName="a"/></destinations>'
    file = write(
        folder,
        POLICIES + ROUTES + plugins(REDELIVERY) + at_start + connectors(*uris),
        'brokerName="bakery" schedulePeriodForDestinationPurge="1" advisorySupport="false" '
        'offlineDurableSubscriberTimeout="100"',
    )
    flags = ("--config", file, "--stomp-port", ports["plain"])
    with MantouProcess(folder / "data", *flags) as running:
        running.ports = ports
        yield running


@pytest.fixture
def stomp_on():
    opened = []

    def on(port):
        opened.append(Stomp(port))
        return opened[-1]

    yield on
    for connections in opened:
        connections.close()


@pytest.fixture
def stomp(broker, stomp_on):
    return stomp_on(broker.ports["plain"])


def get(broker, path):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"{broker.http_url}/api/v1/{path}", timeout=60) as response:
        return json.load(response)


def names(broker, kind):
    return {item["name"] for item in get(broker, f"{kind}?limit=200")["items"]}


def test_the_name_and_the_start_up_destinations(broker):
    assert get(broker, "status")["name"] == "bakery"
    assert "注文" in names(broker, "queues") and "a" in names(broker, "topics")


@pytest.mark.parametrize(
    ("queue", "order"), [("urgent.orders", ["high", "low"]), ("urgent.plain", ["low", "high"])]
)
def test_priorities_count_where_the_closest_entry_says_so(stomp, queue, order):
    producer = stomp.connect()
    producer.send(f"/queue/{queue}", "low", PERSISTENT | {"priority": 1})
    producer.send(f"/queue/{queue}", "high", PERSISTENT | {"priority": 9})

    stomp.consumer(f"/queue/{queue}").expect(*order)


def test_each_kind_of_consumer_gets_its_prefetch(broker, stomp):
    stomp.consumer("/queue/prefetch", ack=INDIVIDUAL)
    stomp.consumer("/topic/prefetch", ack=INDIVIDUAL)
    stomp.durable("/topic/prefetch", ack=INDIVIDUAL)
    stomp.connect().send_all("/queue/prefetch,/topic/prefetch", "abcdefgh", PERSISTENT)

    def in_flight():
        found = get(broker, "consumers")["items"]
        return sorted(c["in_flight"] for c in found if c["destination"].endswith("//prefetch"))

    wait_until(lambda: sum(in_flight()) >= 9, "the deliveries")
    assert in_flight() == [2, 3, 4]


def test_consumers_are_exclusive_or_equal_as_the_entry_says(stomp):
    first, _ = (stomp.consumer("/queue/exclusive") for _ in range(2))
    high, low = (stomp.consumer("/queue/equal", {"activemq.priority": n}) for n in (9, 0))

    stomp.connect().send_all("/queue/exclusive,/queue/equal", "ab")

    first.expect("a", "b")
    assert {high.message().text, low.message().text} == {"a", "b"}


@pytest.mark.parametrize("queue", ["/queue/spills", "/queue/flows"])
def test_a_backlog_outgrows_the_memory_limit_and_stays_whole(stomp, queue):
    bodies = [f"{number}{KILOBYTE}" for number in range(20)]
    stomp.connect().send_all(queue, bodies)

    stomp.consumer(queue).expect(*bodies)


def test_flow_control_holds_a_producer_until_a_consumer_makes_room(broker, stomp):
    producer = stomp.connect()
    producer.send_all("/queue/waits", [KILOBYTE] * 3)
    producer.post("SEND", {"destination": "/queue/waits", "receipt": "held"}, KILOBYTE)
    broker.process.expect_log("are waiting.*queue://waits")
    assert get(broker, "queues/waits")["pending"] == 3

    stomp.consumer("/queue/waits").expect(*[KILOBYTE] * 4)

    assert producer.reply("RECEIPT").get("receipt-id") == "held"


@pytest.mark.parametrize(("queue", "least_s"), [("/queue/fails", 0), ("/queue/gives-up", 0.29)])
def test_a_full_queue_refuses_at_once_or_after_its_timeout(stomp, queue, least_s):
    producer = stomp.connect()
    producer.send_all(queue, [KILOBYTE] * 3)
    started = time.monotonic()

    assert "its limit is 4,096" in producer.refused("SEND", {"destination": queue}, KILOBYTE)
    assert time.monotonic() - started >= least_s


def test_a_slow_subscriber_keeps_only_the_newest_messages(stomp):
    slow = stomp.consumer("/topic/ticks", {"activemq.prefetchSize": 1}, INDIVIDUAL)
    stomp.connect().send_all("/topic/ticks", "abcdef")

    for text in "aef":
        slow.ack(*slow.expect(text))


def test_retention_lets_a_new_subscriber_begin_in_the_past(stomp):
    stomp.connect().send("/topic/kept", "earlier", PERSISTENT)

    stomp.durable("/topic/kept").expect("earlier")
    stomp.consumer("/topic/kept").expect("earlier")


def reject_one(stomp, queue, headers=PERSISTENT):
    consumer = stomp.consumer(queue, ack=INDIVIDUAL)
    consumer.send(queue, "burnt", headers | {"tag": stomp.name()})
    consumer.nack(consumer.message())
    return consumer


def test_an_individual_strategy_has_its_own_queue_and_may_take_the_non_persistent(stomp):
    reject_one(stomp, "/queue/own", {})

    stomp.consumer("/queue/dead.own").expect("burnt")


def test_a_shared_strategy_has_its_queue_and_expiry_and_may_pass_over_the_expired(broker, stomp):
    stomp.connect().send("/queue/shared", "stale", PERSISTENT | {"expires": 1})
    wait_until(lambda: get(broker, "queues/shared")["expired"], "the expiry")
    reject_one(stomp, "/queue/shared")

    (letter,) = stomp.consumer("/queue/lost").expect("burnt")
    assert int(letter.get("expires")) / 1000 == pytest.approx(time.time() + 3_600, abs=120)


def test_the_discarding_strategy_makes_no_dead_letter(stomp):
    reject_one(stomp, "/queue/discarded")

    stomp.dead_letters().expect_no_more("/queue/ActiveMQ.DLQ", PERSISTENT | {"tag": stomp.name()})


def test_the_redelivery_plugin_tries_again_with_back_off_and_then_gives_up(stomp):
    consumer, delays = reject_one(stomp, "/queue/retried"), []
    for _ in range(2):
        delays.append((again := consumer.message()).get("redeliveryDelay"))
        consumer.nack(again)

    assert delays == ["20", "60"]
    stomp.dead_letters().expect("burnt")


def test_idle_queues_and_absent_subscribers_are_cleared_away(broker, stomp):
    stomp.connect().send("/queue/idle.full", "bun")
    leaving = stomp.consumer("/queue/idle.empty"), stomp.durable("/topic/away")
    assert "idle.empty" in names(broker, "queues")
    assert get(broker, "subscriptions?topic=away")["items"]
    for client in leaving:
        client.disconnect()

    wait_until(lambda: "idle.empty" not in names(broker, "queues"), "the queue to go")
    wait_until(lambda: not get(broker, "subscriptions?topic=away")["items"], "the subscription")
    assert "idle.full" in names(broker, "queues")


def test_a_virtual_topic_has_its_own_names_and_heeds_selectors(broker, stomp):
    shop = stomp.consumer("/queue/Shop.north.sales.buns", {"selector": "size = 'large'"})
    producer = stomp.connect()
    for size in ("small", "large"):
        producer.send("/topic/sales.buns", size, {"size": size})

    shop.expect("large")
    assert get(broker, "queues/Shop.north.sales.buns")["enqueued"] == 1


def test_composite_destinations_forward_filter_and_keep_a_copy_only_if_told(broker, stomp):
    audit, producer = stomp.consumer("/topic/audit"), stomp.connect()
    for size in ("small", "large"):
        producer.send("/queue/intake", size, {"size": size})
    producer.send("/topic/alias", "forwarded")

    audit.expect("small", "large")
    stomp.consumer("/queue/intake").expect("small", "large")
    stomp.consumer("/queue/large").expect("large")
    stomp.consumer("/queue/real").expect("forwarded")
    assert "alias" not in names(broker, "topics")


def test_advisories_can_be_turned_off(stomp):
    watcher = stomp.consumer("/topic/ActiveMQ.Advisory.Connection,/topic/marks")
    stomp.connect()

    watcher.expect_no_more("/topic/marks")


def test_a_connector_has_its_own_limit_on_connections(broker, stomp, stomp_on):
    few = stomp_on(broker.ports["few"])
    few.connect()

    assert "maximumConnections" in few.open().reply("ERROR").get("message")
    assert stomp.connect().connected


def test_a_connector_has_its_own_frame_size_and_heartbeats_for_both_protocols(broker, stomp_on):
    tuned = stomp_on(broker.ports["tuned"])
    client = tuned.connect()
    client.post("SEND", {"destination": "/queue/big"}, KILOBYTE * 5)

    assert client.connected.get("heart-beat") == "60000,50000"
    assert "4,096" in client.reply("ERROR").get("message")
    with socket.create_connection(("127.0.0.1", broker.ports["tuned"]), 60) as openwire:
        openwire.sendall(encode(offer(max_frame_bytes=10**9), 12))
        with openwire.makefile("rb") as stream:
            terms = decode(stream.read(int.from_bytes(stream.read(4))), 12).properties
    assert (terms["MaxFrameSize"], terms["MaxInactivityDuration"]) == (4_096, 7_000)


def test_a_client_id_is_stolen_only_through_a_connector_that_allows_it(broker, stomp, stomp_on):
    same = {"client-id": stomp.name()}
    first, second = stomp.connect(same), stomp.open()

    second.post("CONNECT", same)
    assert "already connected" in second.reply("ERROR").get("message")
    stomp_on(broker.ports["stealing"]).connect(same)
    assert "took over" in first.reply("ERROR").get("message")


def test_system_usage_bounds_the_store_the_spill_file_and_memory(serve, stomp_on, tmp_path):
    limits = usage(
        'sendFailIfNoSpace="true"', storeUsage="1 mb", tempUsage="1 mb", memoryUsage="1 mb"
    )
    broker = serve("--config", write(tmp_path, limits), "--http-port", "off")

    for setting, headers in (
        ("max_spill_bytes", {}),
        ("max_store_bytes", PERSISTENT),
        ("max_memory_bytes", {"transaction": "t"}),
    ):
        client = stomp_on(broker.stomp_port).connect()
        client.request("BEGIN", {"transaction": "t"})
        headers = headers | {"destination": f"/queue/{setting}", "receipt": "r"}
        for _ in range(100):
            client.post("SEND", headers, KILOBYTE * 100)
            if (answer := client.read()).command == "ERROR":
                break
        assert setting in answer.headers.get("message", "no refusal")


@pytest.mark.parametrize(("scheme", "driver"), [("postgresql", "postgresql"), ("mysql", "mariadb")])
def test_messages_go_to_the_database_of_the_data_source_bean(
    serve, stomp_on, tmp_path, scheme, driver
):
    url = databases.shared(scheme).create_database()
    source = bean(
        "org.apache.commons.dbcp2.BasicDataSource",
        url=f"jdbc:{driver}://{url.partition('@')[2]}?tcpKeepAlive=true",
        username=databases.USER,
        password="${DATABASE_PASSWORD}",
    )
    adapter = '<persistenceAdapter><jdbcPersistenceAdapter dataSource="#it"/></persistenceAdapter>'
    flags = ("--config", write(tmp_path, adapter, beans=source), "--http-port", "off")
    broker = serve(*flags, "--log-level", "debug", env={"DATABASE_PASSWORD": databases.PASSWORD})
    stomp_on(broker.stomp_port).connect().send("/queue/orders", "bun", PERSISTENT)
    assert broker.stop() == 0 and databases.PASSWORD not in broker.log

    another = serve("--store", url, "--http-port", "off", data=tmp_path / "elsewhere")

    stomp_on(another.stomp_port).consumer("/queue/orders").expect("bun")


def test_an_installation_starts_from_its_folder_once_its_old_messages_are_given_up(tmp_path):
    ports = [free_port(), free_port()]
    jetty = bean("org.apache.activemq.web.WebConsolePort", host="127.0.0.1", port=str(ports[1]))
    write(
        tmp_path,
        connectors(f"tcp://127.0.0.1:{ports[0]}", "amqp://0.0.0.0:0"),
        'dataDirectory="${activemq.base}/var"',
        '<import resource="jetty.xml"/>',
        jetty_xml=f"<beans>{jetty}</beans>",
    )
    journal = tmp_path / "var/kahadb/db-1.log"
    journal.parent.mkdir(parents=True)
    journal.write_bytes(b"messages")
    where = {"cwd": tmp_path, "env": clean_environment()}

    with Process([*MANTOU, "serve"], **where) as refused:
        assert refused.wait() == 1 and "mantou migrate" in refused.log
    for flags in (["--start-empty"], []):
        with Process([*MANTOU, "serve", *flags], **where) as broker:
            for line in (
                ports[0],
                "AMQP +amqp://127.0.0.1:",
                ports[1],
                f"Data .*{tmp_path}/var",
                "Mantou is ready",
            ):
                broker.expect(str(line))
            broker.expect_log("WARNING.*AMQP listens on 127.0.0.1")
            assert broker.stop() == 0

    assert [(f.name, f.read_bytes()) for f in journal.parent.iterdir()] == [
        ("db-1.log", b"messages")
    ]


def test_with_no_file_nothing_that_reads_files_or_keys_is_imported(tmp_path):
    program = """if True:
        import sys, mantou.cli.serve, mantou.config.load, mantou.server.process
        mantou.security.build(mantou.config.load.load_settings(environment={}).settings.security)
        print(*sys.modules)"""

    modules = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)

    heavy = {"mantou.config.activemq", "javaproperties", "cryptography", "argon2", "aiohttp"}
    assert not heavy & set(modules.split())
