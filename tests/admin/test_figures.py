"""Backlogs, who holds the disk, and what needs attention are what they say."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

import mantou
from mantou.admin.service.backlogs import backlogs
from mantou.admin.service.listing import slices, topic_count
from mantou.core.model.address import topic
from tests.admin.web import Web, eventually
from tests.core.harness import Harness

SIZES = ("held_bytes", "freed_bytes")
NEWS = topic("news")
SELECTORS = {
    None: lambda n: True,
    "n < 3": lambda n: n < 3,
    "n > 1 AND n < 6": lambda n: 1 < n < 6,
    "n = 9": lambda n: n == 9,
}
SMALL_TOPIC = """<beans><broker xmlns="http://activemq.apache.org/schema/core"><destinationPolicy>
<policyMap><policyEntries><policyEntry topic="small"><?mantou max_bytes="10kb"?></policyEntry>
</policyEntries></policyMap></destinationPolicy></broker></beans>"""


@pytest.fixture
async def harness():
    harness = Harness()
    await harness.start()
    yield harness
    await harness.stop()


@pytest.mark.parametrize("seed", range(25))
async def test_a_topics_backlog_is_the_messages_that_somebody_has_yet_to_acknowledge(harness, seed):
    draw, producer = random.Random(seed), harness.connect()
    selectors = [draw.choice(list(SELECTORS)) for _ in range(draw.randint(1, 4))]
    owed = [set() for _ in selectors]

    async def visit(index):
        connection = harness.connect(f"client{index}")
        options = {"name": "s", "selector": selectors[index], "prefetch": draw.choice([3, 50])}
        receiver = await connection.subscribe(NEWS, **options)
        for _ in range(draw.randint(0, 4)):
            done = [each for each in receiver.take() if draw.random() < 0.9]
            owed[index] -= {each.text for each in done}
            await receiver.ack(*done)
        return connection

    async def check():
        await harness.advance(5_000)
        found = await backlogs(harness.broker)
        assert (found.counts.get(NEWS, 0), found.upper_bounds) == (len(set().union(*owed)), set())

    for index in range(len(selectors)):
        await (await visit(index)).close()
    for turn in range(8):
        for number in range(draw.randint(0, 40)):
            text, n, ttl_ms = f"{turn}.{number}", draw.randrange(10), 1_000 * (draw.random() < 0.1)
            await producer.send(NEWS, text, properties={"n": n}, ttl_ms=ttl_ms)
            for selector, texts in zip(selectors, owed, strict=True):
                if SELECTORS[selector](n) and not ttl_ms:
                    texts.add(text)
        await check()
        connection = await visit(draw.randrange(len(selectors)))
        await check()
        await connection.close()
        await check()
        if draw.random() < 0.15:
            await harness.restart()
            producer = harness.connect()


async def test_with_too_many_selectors_the_backlog_says_that_it_is_a_bound(harness):
    for name, selector in ("a", "n = 1"), ("b", "n < 3"):
        connection = harness.connect(name)
        await connection.subscribe(NEWS, name="s", selector=selector)
        await connection.close()
    crowd = harness.connect("crowd")
    for number in range(256):
        await (await crowd.subscribe(NEWS, name=str(number), selector="n = 0")).close()
    for n in 1, 2, 9, 9, 9:
        await crowd.send(NEWS, "x", properties={"n": n})
    await harness.advance(5_000)
    found = await backlogs(harness.broker)
    assert (found.counts, found.upper_bounds) == ({NEWS: 3}, {NEWS})


async def test_traffic_gets_a_turn_between_subscribers_of_many_topics(harness):
    connection = harness.connect("me")
    for name in "abc":
        await (await connection.subscribe(topic("t.>"), name=name)).close()
    await connection.send(topic(",".join(f"t.{n}" for n in range(80))), "x")
    parts = slices(harness.broker.subscriptions, topic_count)
    assert [[each.name for each in part] async for part in parts] == [["a", "b"], ["c"]]


def holders(web):
    rows = web.api("GET", "/holders")
    return [
        (row["kind"], row["client_id"] or row["destination"], *(round(row[f] / 1e5) for f in SIZES))
        for row in rows
    ]


def test_holders_are_ranked_by_all_that_they_keep_on_disk(web, connect):
    connection, body = connect(), "x" * 100_000
    for client_id, name in ("wild", "all.>"), ("one", "all.0"), ("big", "big"), ("fleeting", "ram"):
        web.api("PUT", f"/subscriptions/{client_id}/s", topic=name)
    for number in range(7):
        connection.topic(f"all.{number}").send(body)
    connection.topic("big").send_many([body] * 3)
    connection.topic("ram").send_many([body] * 9, persistent=False)
    connection.topic("kept.a").send_many([body] * 3)
    web.api("PUT", "/subscriptions/late/s", topic="kept.a")
    connection.topic("kept.a").send_many([body] * 2)
    connection.queue("jobs").send_many([body] * 4)
    connection.queue("later").send_many([body] * 6, delay=3_600)
    assert holders(web) == [
        ("subscription", "wild", 7, 6),
        ("scheduled", None, 6, 6),
        ("retention", "topic://kept.a", 5, 3),
        ("queue", "queue://jobs", 4, 4),
        ("subscription", "big", 3, 3),
        ("subscription", "late", 2, 0),
        ("subscription", "one", 1, 0),
    ]
    assert "Its retention" in web.get("/admin/index.jsp").text


@pytest.mark.mantou_config(SMALL_TOPIC)
def test_a_producer_that_waits_for_room_needs_attention(mantou_broker):
    web = Web(mantou_broker.http_url)
    web.api("PUT", "/subscriptions/away/s", topic="small")

    def attention():
        return [(each["kind"], each["text"]) for each in web.api("GET", "/status")["attention"]]

    with ThreadPoolExecutor() as pool, mantou.connect(mantou_broker.url) as connection:
        connection.topic("small").send("x" * 5_000)
        assert attention() == []
        sending = pool.submit(connection.topic("small").send, "x" * 6_000)
        text = (
            "Sends to small find no room, so they wait or are refused. It holds 5 KB of its 10 KB."
        )
        eventually(
            lambda: [(kind, words[:50]) for kind, words in attention()], [("full", text[:50])]
        )
        assert "All is well" not in web.get("/admin/index.jsp").text
        web.api("DELETE", "/subscriptions/away/s")
        sending.result(60)
    eventually(attention, [])


def test_a_subscriber_that_never_connected_was_never_seen(broker, web, connect):
    path, page = "/subscriptions/crm/sync", "/admin/subscribers.jsp"
    web.api("PUT", path, topic="users")
    broker.restart()
    assert web.api("GET", path)["last_seen_ms"] is None
    assert "never connected" in web.get(page).text
    connect(client_id="crm").topic("users").subscribe(durable="sync").close()
    broker.restart()
    assert web.api("GET", path)["last_seen_ms"] > 0
    assert "never connected" not in web.get(page).text
