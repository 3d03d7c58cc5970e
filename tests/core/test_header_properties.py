import pytest

from mantou.core.model.address import queue, topic
from mantou.core.model.content import Long
from mantou.core.model.errors import MalformedMessage
from mantou.core.model.header_properties import split


@pytest.mark.parametrize(
    ("name", "values", "field", "header"),
    [
        ("JMSXGroupID", ["7", 7, Long(7)], "group_id", "7"),
        ("JMSXGroupSeq", [-1, " -1"], "group_sequence", -1),
        ("JMSCorrelationID", ["c"], "correlation_id", "c"),
        ("JMSType", ["t"], "type", "t"),
        ("JMSReplyTo", ["r", "queue://r", "/queue/r"], "reply_to", queue("r")),
        ("JMSReplyTo", ["topic://r", "/topic/r"], "reply_to", topic("r")),
        ("JMSPriority", [0, "0"], "priority", 0),
        ("JMSDeliveryMode", ["NON_PERSISTENT", 1, "1", False], "persistent", False),
        ("JMSDeliveryMode", ["persistent", 2, True], "persistent", True),
        ("JMSExpiration", [Long(2**41), str(2**41)], "expiration_ms", 2**41),
        ("JMSTimestamp", [5], "timestamp_ms", 5),
    ],
)
def test_a_property_with_a_headers_name_becomes_that_header(name, values, field, header):
    for value in values:
        for given in (None, header):
            assert split({name: value, "a": 1}, **{field: given}) == ({"a": 1}, {field: header})
        with pytest.raises(MalformedMessage, match=f"{name} is .* Give one of them"):
            split({name: value}, **{field: "another"})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("JMSPriority", 10), ("JMSPriority", "high"), ("JMSPriority", True)],
        *[("JMSXGroupID", b"g"), ("JMSXGroupSeq", 2**31), ("JMSDeliveryMode", 3)],
        *[("JMSReplyTo", "queue://"), ("JMSExpiration", 1.5)],
        *[("JMSXDeliveryCount", 2), ("JMSRedelivered", True)],
    ],
)
def test_a_value_that_cannot_take_effect_is_refused_by_name(name, value):
    with pytest.raises(MalformedMessage, match=f"^{name} (must|cannot) be"):
        split({name: value})


def test_an_empty_one_sets_nothing():
    assert split({"JMSXGroupID": "", "JMSType": None}, type="t") == ({}, {"type": "t"})


def test_the_brokers_notes_on_another_message_are_left_out():
    notes = {"redeliveryDelay": 5, "mantouPluginRetries": 1, "mantouSubscriptionName": "s"}
    kept = {"dlqDeliveryFailureCause": "It broke.", "colour": "red"}
    assert split(notes | kept) == (kept, {})
