"""Metrics, probes, and what the overview watches over time."""

import asyncio
from types import SimpleNamespace

import pytest

from mantou.admin.errors import NotActive
from mantou.admin.service import Management, SubscriptionKey
from mantou.admin.service.drafts import NewMessage
from mantou.admin.service.monitor import Monitor
from mantou.config.settings import Settings
from mantou.core.broker import Broker
from mantou.core.model.address import queue, topic
from mantou.core.model.settings import BrokerSettings
from mantou.wire.encodings import Encodings
from tests.admin.web import HOSTILE, Web, segment
from tests.core.harness import FakeClock, MoodyStore


def test_metrics_give_each_subscription_its_backlog_and_age(web, monkeypatch):
    monkeypatch.setattr("mantou.admin.metrics.AGES_MS", 60_000)
    name = HOSTILE + '\\"\n'
    web.api("PUT", f"/subscriptions/{segment(name)}/sync", topic="users")
    web.send("/topics/users", "a", "b")
    web.send("/queues/q", "c")
    stored_ms = web.api("GET", "/subscriptions")["items"][0]["oldest_ms"]
    before_ms = web.api("GET", "/status")["now_ms"]
    metrics = web.metrics()
    after_ms = web.api("GET", "/status")["now_ms"]
    assert metrics["mantou_subscription_pending_messages", name, "sync", "users"] == 2
    age_s = metrics["mantou_subscription_oldest_age_seconds", name, "sync", "users"]
    assert before_ms - stored_ms <= round(age_s * 1000) <= after_ms - stored_ms
    assert metrics["mantou_queue_pending_messages", "q"] == 1
    assert metrics[("mantou_backlog_messages",)] == 3
    commits = metrics[("mantou_commit_duration_seconds_count",)]
    assert metrics["mantou_commit_duration_seconds_bucket", "+Inf"] == commits >= 4


def test_scrape_that_is_out_of_time_leaves_out_only_the_ages_that_it_would_have_to_read(
    web, monkeypatch
):
    monkeypatch.setattr("mantou.admin.metrics.AGES_MS", 0)
    web.send("/queues/known", "a")
    web.send("/queues/unknown", "b")
    web.api("GET", "/queues/known")
    metrics = web.metrics()
    assert ("mantou_queue_oldest_age_seconds", "known") in metrics
    assert ("mantou_queue_oldest_age_seconds", "unknown") not in metrics
    assert metrics["mantou_queue_pending_messages", "unknown"] == 1


def test_standby_shows_its_role_everywhere_and_then_takes_over(serve):
    waiting = {"MANTOU_WAIT_FOR_STORE": "true"}
    active, standby = serve(), serve(env=waiting, wait="standby")
    web = Web(standby.http_url)
    ready = web.get("/readyz")
    assert (ready.status, ready.json["role"], web.get("/healthz").status) == (503, "standby", 200)
    assert web.metrics()["mantou_role", "standby"] == 1
    assert "standing by" in web.get("/admin/index.jsp").text
    assert web.refusal("GET", "/queues")[0] == web.get("/admin/xml/queues.jsp").status == 503
    mbean = "org.apache.activemq:type=Broker,brokerName=localhost"
    assert web.jolokia({"type": "read", "mbean": mbean})["value"]["Slave"] is True
    active.kill()
    standby.wait_for("ready")
    ready = web.get("/readyz")
    assert (ready.status, ready.json["role"]) == (200, "active")
    assert web.metrics()["mantou_role", "active"] == 1


@pytest.fixture
async def rig():
    """The service on a real core, whose clock and disk the test controls."""
    settings, clock, store = BrokerSettings(), FakeClock(), MoodyStore()
    await store.acquire(on_standby=None)
    broker = Broker(settings, store, clock, Encodings(settings.limits))
    await broker.start()
    node = SimpleNamespace(
        broker=broker, role="active", damage=None, store=store, settings=Settings(), ports={}
    )
    node.access = broker.access
    monitor = Monitor(node)
    admin = Management(node, monitor, None, "test")

    async def wait(seconds):
        clock.elapsed_ms += seconds * 1000
        await monitor.sample()
        return {concern.kind: concern.text for concern in (await admin.status()).attention}

    await monitor.sample()
    yield SimpleNamespace(admin=admin, monitor=monitor, node=node, store=store, wait=wait)
    store.resume()
    await broker.stop(flush=False)
    await store.release()


async def test_history_has_rates_and_forgets_what_is_older_than_an_hour(rig):
    await rig.admin.messages.send_all(queue("q"), [NewMessage()] * 50)
    await rig.wait(10)
    latest = rig.admin.history()[-1]
    assert (latest.enqueued_per_second, latest.backlog) == (5, 50)
    await rig.wait(3_595)
    assert rig.admin.history()[0] is latest


async def test_many_destinations_have_their_backlog_counted_less_often(rig, monkeypatch):
    await rig.admin.messages.send(queue("q"), NewMessage())
    few = len(rig.node.broker.destinations)
    monkeypatch.setattr("mantou.admin.service.monitor.DESTINATIONS_A_SAMPLE", few)
    for _ in range(4):
        await rig.wait(5)
        await rig.admin.messages.send(queue("q"), NewMessage())
    samples = rig.admin.history()[-4:]
    assert [each.backlog for each in samples] == [1, 1, 3, 3]
    assert [each.enqueued_per_second for each in samples] == [0.2] * 4


async def test_backlog_needs_attention_after_growing_for_three_minutes_on_end(rig):
    seen = []
    for sent in (1, 1, 0, 1, 1, 1):
        await rig.admin.messages.send_all(queue("q"), [NewMessage()] * sent)
        seen.append((await rig.wait(60)).get("growing"))
    assert seen == [None] * 5 + ["q gained 3 messages in 3 minutes."]


async def test_subscriber_needs_attention_after_an_hour_away_with_a_backlog(rig):
    await rig.admin.subscriptions.create(SubscriptionKey("crm", "sync"), "users", None)
    await rig.admin.subscriptions.create(SubscriptionKey("idle", "sync"), "quiet", None)
    await rig.admin.messages.send(topic("users"), NewMessage())
    await rig.admin.messages.send(queue("ActiveMQ.DLQ"), NewMessage())
    assert (await rig.wait(3_599)).keys() == {"dead_letters"}
    assert (await rig.wait(1))["away"].startswith("crm / sync has not connected in its first 1 h")


async def test_counts_are_shown_while_the_store_cannot_be_read(rig):
    await rig.admin.messages.send(queue("q"), NewMessage())
    rig.store.reads_fail = True
    view = await rig.admin.destinations.queue("q")
    assert (view.pending, view.oldest_ms) == (1, None)
    assert not rig.admin.ready and "store" in await rig.wait(0)


async def test_send_is_not_confirmed_before_its_commit_and_ends_with_the_broker(rig):
    async def request():
        async with rig.monitor.while_broker_lasts():
            await rig.admin.messages.send(queue("q"), NewMessage())

    rig.store.stall()
    sending = asyncio.create_task(request())
    while not rig.store.is_stalled:
        await asyncio.sleep(0)
    assert not sending.done()
    rig.node.broker = None
    await rig.monitor.sample()
    with pytest.raises(NotActive, match="stopped serving"):
        await sending
