"""What people type into the console and the commands, and times in the API."""

import pytest

from tests.admin.test_commands import mantou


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
    assert len(web.messages("/scheduled", selector=selector)) == 2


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
    assert "a whole number or a string" in web.refusal("POST", "/queues/q/messages", delay_ms=1.5)[1]


@pytest.mark.parametrize("position", ["2025-03-01 09:00:00 UTC", "2 hours", "1 h 5 min ago"])
def test_seek_takes_times_as_the_console_shows_them(web, run, position):
    run("subscriptions", "create", "crm", "sync", "kept.users")
    web.send("/topics/kept.users", "a")
    run("subscriptions", "seek", "crm", "sync", "end", "--yes")
    assert "1 pending message" in run("subscriptions", "seek", "crm", "sync", position)
