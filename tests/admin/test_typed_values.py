"""What people type into the console and the commands, and times in the API."""

from html import unescape
from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mantou.admin import names
from mantou.core.model.address import Address, Kind, queue, topic
from tests.admin.test_commands import mantou
from tests.admin.web import segment

SPELLINGS = ["users", "/topic/users", "topic://users", " TOPIC:// users\xa0", "\ufeffusers\u200b\r"]


@pytest.fixture
def run(web):
    return lambda *arguments, **options: mantou(web.url, *arguments, **options)


@pytest.mark.parametrize("time", ["1h30m", "90 minutes", "5400000", 5_400_000])
def test_the_api_and_the_console_take_a_time_with_its_unit(web, connect, time):
    web.send("/queues/q", "api", time_to_live_ms=time)
    assert web.submit("sendMessage", JMSDestination="q", JMSTimeToLive=time).status == 303
    lives = [message.expires - message.timestamp for message in connect().queue("q").browse()]
    assert [life.total_seconds() for life in lives] == [5_400, 5_400]

    web.send("/queues/q", "api", delay_ms=time, period_ms=time)
    web.submit(
        "sendMessage", JMSDestination="q", AMQ_SCHEDULED_DELAY=time, AMQ_SCHEDULED_PERIOD=time
    )
    selector = "AMQ_SCHEDULED_DELAY = 5400000 AND AMQ_SCHEDULED_PERIOD = 5400000"
    assert len(web.api("GET", f"/scheduled?selector={segment(selector)}")["items"]) == 2


def test_an_ambiguous_time_gets_the_same_reason_everywhere(web, run):
    run("subscriptions", "create", "crm", "sync", "users")
    answers = [
        web.refusal("POST", "/queues/q/messages", delay_ms="1M")[1],
        web.submit("sendMessage", JMSDestination="q", JMSTimeToLive="1M").text,
        web.submit("rewindSubscriber", clientId="crm", subscriberName="sync", time="1M").text,
        run("subscriptions", "seek", "crm", "sync", "1M", code=1),
        run("send", "queue://q", "x", "--ttl", "1M", code=2),
        run("config", "check", code=1, MANTOU_RETENTION="1M"),
    ]
    for answer in answers:
        assert "minutes or months" in answer
    assert (
        "a whole number or a string" in web.refusal("POST", "/queues/q/messages", delay_ms=1.5)[1]
    )


@pytest.mark.parametrize("position", ["2025-03-01 09:00:00 UTC", "2 hours", "1 h 5 min ago"])
def test_seek_takes_times_as_the_console_shows_them(web, run, position):
    run("subscriptions", "create", "crm", "sync", "kept.users")
    web.send("/topics/kept.users", "a")
    run("subscriptions", "seek", "crm", "sync", "end", "--yes")
    assert "1 pending message" in run("subscriptions", "seek", "crm", "sync", position)


@pytest.mark.parametrize("typed", SPELLINGS)
def test_every_spelling_of_a_topic_is_the_same_topic(web, run, typed):
    run("topics", "create", typed)
    web.submit("createDestination", JMSDestination=typed, JMSDestinationType="topic")
    run("subscriptions", "create", " crm", "command ", typed)
    web.submit("createSubscriber", clientId="crm ", subscriberName=" form", JMSDestination=typed)
    web.submit("sendMessage", JMSDestination=typed, JMSDestinationType="topic", JMSPersistent="on")
    assert web.names("/topics") == ["users"]
    assert [web.pending(f"/subscriptions/crm/{name}") for name in ("command", "form")] == [1, 1]
    assert "command" in run("subscriptions", "--topic", typed)
    assert "users" in run("topics", "--search", typed)
    assert "JMSDestination=users" in web.get(f"/admin/topics.jsp?search={segment(typed)}").text
    for name in ("command", "form"):
        run("subscriptions", "delete", "crm ", name, "--yes")
    run("topics", "delete", typed, "--yes")
    assert web.names("/topics") == []


def test_a_prefix_decides_where_the_console_sends_and_moves(web):
    web.submit("sendMessage", JMSDestination="/queue/a ", JMSReplyTo="/topic/answers ")
    web.submit("moveMessage", JMSDestination="a", destination=" /queue/b")
    assert web.names("/queues") == ["a", "b"]
    assert [message["reply_to"] for message in web.messages("/queues/b")] == ["topic://answers"]


def test_a_prefix_of_the_wrong_kind_creates_nothing(web, run):
    subscriber = {"clientId": "crm", "subscriberName": "sync"}
    for answer in (
        run("topics", "create", "/queue/x", code=2),
        run("subscriptions", "create", "crm", "sync", "/topic/x,/queue/x", code=2),
        web.submit("createDestination", JMSDestination="/queue/x", JMSDestinationType="topic").text,
        web.submit("createSubscriber", JMSDestination="queue://x", **subscriber).text,
    ):
        assert "names a queue, and this takes a topic" in answer
    assert "names a topic" in run("purge", "/topic/x", code=2)
    assert web.names("/queues") == web.names("/topics") == web.names("/subscriptions") == []


@pytest.mark.parametrize("odd", ["/queue/orders", "/topic/orders", "orders "])
def test_a_look_alike_that_a_program_made_stays_reachable_and_apart(web, run, broker, connect, odd):
    path = f"/queues/{segment(odd)}"
    connect().queue("orders").send("real")
    connect().queue(odd).send("program")
    web.submit("sendMessage", JMSDestination=odd, JMSText="form", JMSPersistent="on")
    run(
        "send",
        names.in_full(queue(odd)),
        "command",
        "--url",
        broker.url,
    )
    assert web.bodies(path) == ["program", "form", "command"]
    assert run("purge", odd, "--yes") == "Deleted 3 messages.\n"
    run("queues", "delete", odd)
    assert (web.names("/queues"), web.bodies("/queues/orders")) == (["orders"], ["real"])


def test_deleting_a_look_alike_subscription_spares_the_other(web, run):
    for name in ("sync", "sync "):
        web.api("PUT", f"/subscriptions/crm/{segment(name)}", topic="users")
    run("subscriptions", "delete", "crm", "sync ")
    assert web.names("/subscriptions") == ["sync"]


def test_creating_takes_the_odd_names_that_exist_and_lists_tell_them_apart(web, run):
    web.api("PUT", "/subscriptions/crm%20/sync", topic="users ")
    web.api("PUT", "/queues/orders%20")
    run("queues", "create", "orders ")
    web.submit("createDestination", JMSDestination="/queue/orders ")
    run("subscriptions", "create", "crm ", " sync", "/topic/users ")
    web.submit("createSubscriber", clientId="crm ", subscriberName="sync", JMSDestination="users ")
    lists = [web.names(f"/{each}") for each in ("queues", "topics", "subscriptions")]
    assert lists == [["orders "], ["users "], ["sync"]]

    for command, page, shown in (
        ("queues", "queues", '"orders "'),
        ("topics", "topics", '"users "'),
        ("subscriptions", "subscribers", '"users "'),
        ("subscriptions", "subscribers", '"crm "'),
    ):
        assert shown in run(command)
        assert f">{shown}<" in unescape(web.get(f"/admin/{page}.jsp").text)
    assert run("subscriptions", "delete", '"crm "', "sync") == 'Deleted "crm " / sync.\n'
    assert run("queues", "delete", '"orders "') == 'Deleted queue://"orders ".\n'


@pytest.mark.parametrize("typed", ["topic:/users", "topic:users", "Topic//users"])
def test_a_mistyped_prefix_makes_no_look_alike(web, run, typed):
    form = {"JMSDestination": typed, "JMSDestinationType": "topic"}
    for answer in (
        run("topics", "create", typed, code=2),
        run("subscriptions", "create", "crm", "sync", typed, code=2),
        web.submit("createDestination", **form).text,
        web.submit("sendMessage", **form).text,
    ):
        assert f"Write topic://users, or topic://{typed} if" in answer
    assert web.names("/topics") == []
    run("topics", "create", f"topic://{typed}")
    assert run("topics", "delete", typed) == f"Deleted topic://{typed}.\n"


def test_each_member_of_a_list_is_read_as_a_name():
    assert names.destination("/topic/a , b,/queue/c ").parts() == [
        topic("a"),
        topic("b"),
        queue("c"),
    ]


@given(
    st.lists(
        st.sampled_from(['"', " ", "\u200b", "a", "/topic/", "queue://", "topic:"]), min_size=1
    ),
    st.sampled_from([Kind.QUEUE, Kind.TOPIC]),
)
def test_every_name_can_be_typed(pieces, kind):
    address = Address(kind, "".join(pieces))
    assert names.destination(names.spelled(address), kind, only=True) == address
    assert names.unambiguous(names.in_full(address), durable=True) == address


@pytest.mark.parametrize(("cron", "differs"), [("0/15 * * * *", True), ("*/15 * * * *", False)])
def test_a_sender_is_warned_of_a_cron_that_differs_from_activemqs(web, run, broker, cron, differs):
    form = web.submit("sendMessage", JMSDestination="q", AMQ_SCHEDULED_CRON=cron)
    flags = ("-p", f"AMQ_SCHEDULED_CRON={cron}", "--url", broker.url)
    for answer in (
        web.api("POST", "/queues/q/messages", cron=cron)["warning"] or "",
        unquote(form.headers["Set-Cookie"]),
        run("send", "queue://q", "a", "b", *flags),
    ):
        assert answer.count("List the values that you mean.") == differs
    assert len(web.api("GET", "/scheduled")["items"]) == 4
