"""Every release opens the stores of all earlier ones, whole."""

import gzip
import json

import pytest

from mantou.core.address import queue, topic
from mantou.protocols.openwire import commands, ids
from mantou.store.schema import current_version
from tests.faults.connections import OpenWire, xid
from tests.faults.formats import generate
from tests.faults.gauges import fetch, metrics
from tests.support.process import Process, clean_environment
from tests.support.serve import MANTOU


def contents(connection, address, **options):
    """Everything that is waiting, which is whatever comes before a marker."""
    consumer = connection.subscribe(address, **options)
    target = topic("news.food") if options else address
    connection.send(target, marker := b"marker %d" % consumer.value, {"number": 9})
    found = []
    while (delivery := connection.receive()).body != marker:
        found += [] if delivery.body.startswith(b"marker") else [delivery]
    connection.stop(consumer)
    return found


def bodies(connection, address, **options):
    return [delivery.body for delivery in contents(connection, address, **options)]


def check_queues(broker, client):
    orders = contents(client, queue("orders"))
    assert [(order.body, order.redelivered) for order in orders] == [
        (b"order 1", True),
        (b"order 3", False),
        (b"order 4", False),
    ]
    (letter,) = contents(client, queue("ActiveMQ.DLQ"))
    assert (letter.body, letter.raw.message.original_destination) == (b"order 2", queue("orders"))
    rich, large, from_stomp = contents(client, queue("kinds"))
    fields = {name: getattr(rich.raw.message, name, None) for name in generate.RICH}
    assert fields | {"cls": type(rich.raw.message)} == generate.RICH
    assert large.body == generate.LARGE
    assert (from_stomp.body, from_stomp.headers["colour"]) == (b"from STOMP", "red")
    figures = metrics(broker)
    assert figures['queue_pending_messages{queue="empty"}'] == 0
    assert figures['queue_pending_messages{queue="paused"}'] == 1
    assert figures['queue_paused{queue="paused"}'] == 1
    (job,) = json.loads(fetch(broker, "/api/v1/scheduled"))["items"]
    assert fetch(broker, f"/api/v1/scheduled/{job['seq']}/body") == "scheduled"


def check_topics(client):
    news = [b"news %d" % number for number in range(4)]
    assert bodies(client, topic("news.food"), name="gaps") == [news[2], news[0], news[3]]
    assert bodies(client, topic("news.food"), name="picky", selector="number > 1") == news[2:]
    assert bodies(client, topic("news.>"), name="wildcard") == [*news, b"retained"]
    late = commands.ConsumerInfo(
        consumer_id=ids.ConsumerId(client.id.value, 2, 1),
        destination=topic("news.tea"),
        prefetch_size=1,
        retroactive=True,
    )
    client.request(late)
    assert client.receive().body == b"retained"


def check_promises(broker, client):
    assert bodies(client, queue("inbox")) == bodies(client, queue("outbox")) == []
    assert client.recover() == [xid("prepared")]
    assert metrics(broker)['queue_pending_messages{queue="inbox"}'] == 2  # with our marker
    client.commit_prepared(xid("prepared"))
    assert metrics(broker)['queue_pending_messages{queue="inbox"}'] == 1
    assert bodies(client, queue("outbox")) == [b"held back"]
    with generate.failover_client(broker, again=True) as producer:
        producer.send(queue("once"), b"sent twice")
    assert bodies(client, queue("once")) == [b"sent twice"]


@pytest.mark.parametrize("version", [*range(1, current_version() + 1), "made just now"])
def test_a_store_of_any_format_gives_back_all_that_it_holds(serve, connect, tmp_path, version):
    packed = generate.FOLDER / f"{version}.db.gz"
    if version == "made just now":  # so that the generator still works when it is next needed
        generate.generate(packed := tmp_path / "fresh.db.gz")
    (data := tmp_path / "data").mkdir()
    (data / "mantou.db").write_bytes(gzip.decompress(packed.read_bytes()))

    broker = serve(data=data)

    client = connect(OpenWire, broker, "客户")
    check_queues(broker, client)
    check_topics(client)
    check_promises(broker, client)
    Process([*MANTOU, "store", "check", "--data", data], env=clean_environment()).succeed()
