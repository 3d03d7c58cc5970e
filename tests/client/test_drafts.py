"""Schedules, and properties that are really headers, on both brokers."""

from datetime import timedelta

import pytest

from mantou.client.drafts import compose
from mantou.core.model.address import queue as queue_named
from mantou.core.model.settings import Limits
from mantou.wire.openwire.ids import MessageId
from mantou.wire.openwire.mapping import read_properties
from tests.support.process import PATIENCE_S


def composed(**options):
    return compose(queue_named("q"), MessageId(), "m", options)


def properties_of(**options):
    return read_properties(composed(**options).marshalled_properties, Limits())


def take(subscription):
    message = subscription.receive(timeout=PATIENCE_S)
    message.ack()
    return message


def test_a_message_repeats_and_a_copy_of_it_does_not(queue):
    subscription = queue.subscribe()
    queue.send("tick", repeat=2, period=timedelta(milliseconds=50), properties={"a": 1})
    ticks = [take(subscription) for _ in range(3)]
    assert [tick.body for tick in ticks] == ["tick"] * 3
    queue.send("copy", properties=ticks[0].properties)
    queue.send("delayed copy", properties=ticks[0].properties, delay=0.2)
    queue.send("end", delay=0.9)
    assert [take(subscription).body for _ in range(3)] == ["copy", "delayed copy", "end"]


def test_a_cron_message_waits_for_its_time(queue):
    queue.send("on a leap day", cron="0 3 29 2 *")
    queue.send("now")
    assert take(queue.subscribe()).body == "now"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"repeat": 2, "period": 5}, {"PERIOD": 5_000, "REPEAT": 2}),
        ({"repeat": 2, "period": 5, "delay": 0}, {"PERIOD": 5_000, "REPEAT": 2, "DELAY": 1}),
        ({"cron": " 0  3 * * *\n", "delay": 1}, {"CRON": "0 3 * * *", "DELAY": 1_000}),
        ({"delay": 1, "properties": {"AMQ_SCHEDULED_REPEAT": 1}}, {"DELAY": 1_000, "REPEAT": 1}),
        (
            {"delay": 1, "properties": {"AMQ_SCHEDULED_REPEAT": 1, "scheduledJobId": "j"}},
            {"DELAY": 1_000},
        ),
        ({"repeat": 0, "delay": 0, "period": None, "cron": None}, {}),
    ],
)
def test_a_schedule_is_sent_as_activemqs_properties(options, expected):
    assert properties_of(**options) == {f"AMQ_SCHEDULED_{k}": v for k, v in expected.items()}


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"repeat": 2}, "repeat needs a period"),
        ({"repeat": 2, "period": 0}, "repeat needs a period"),
        ({"period": 2}, "period needs repeat"),
        ({"repeat": -1, "period": 2}, "use cron"),
        ({"repeat": 1, "period": -2}, "period must be"),
        ({"cron": ""}, "^cron is .* five fields"),
        ({"cron": "61 * * * *"}, "^cron is .* no schedule"),
        ({"cron": "0 0 31 2 *"}, "^cron is .* no schedule"),
        ({"delay": 1, "properties": {"AMQ_SCHEDULED_DELAY": 5}}, "option delay says otherwise"),
        ({"group": "a", "properties": {"JMSXGroupID": "b"}}, "Give one of them"),
        ({"persistent": True, "properties": {"JMSDeliveryMode": 1}}, "Give one of them"),
        ({"ttl": 5, "properties": {"JMSExpiration": 1}}, "Give one of them"),
        ({"properties": {"JMSXDeliveryCount": 2}}, "Leave it out"),
    ],
)
def test_what_cannot_be_meant_is_refused_before_it_is_sent(options, complaint):
    with pytest.raises(ValueError, match=complaint):
        composed(**options)


def test_properties_with_the_names_of_headers_take_effect(queue):
    properties = {
        "JMSXGroupID": "g",
        "JMSXGroupSeq": "2",
        "JMSCorrelationID": "c",
        "JMSType": "t",
        "JMSReplyTo": "topic://answers",
        "JMSPriority": 7,
        "JMSDeliveryMode": "NON_PERSISTENT",
        "JMSExpiration": 4_000_000_000_000,
        "redeliveryDelay": 1_000,
        "colour": "red",
    }
    queue.send("m", properties=properties)
    got = take(queue.subscribe(selector="JMSXGroupSeq = 2"))
    assert (got.group, got.correlation_id, got.type) == ("g", "c", "t")
    assert (got.reply_to, got.priority, got.persistent) == ("topic://answers", 7, False)
    assert (got.expires.timestamp(), got.properties) == (4_000_000_000, {"colour": "red"})
