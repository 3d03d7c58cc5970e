"""STOMP programs join a shared subscription by a queue's name, with no client ID."""

import pytest


@pytest.fixture
def group(stomp):
    return f"/queue/Mantou.Shared.{stomp.name().partition('.')[0]}.{stomp.name('>')}"


def test_members_take_turns_and_one_that_leaves_gives_its_messages_back(stomp, group):
    first = stomp.consumer(group, ack="client-individual")
    second = stomp.consumer(group, ack="client-individual", accept="1.1")
    stomp.connect().send_all(stomp.topic(), ["a", "b", "c"], {"persistent": "true"})
    a, _ = first.expect("a", "c")
    assert a.headers["destination"] == stomp.topic()
    first.ack(a)
    first.close()

    _, c = second.expect("b", "c")
    assert c.headers["redelivered"] == "true"


def test_version_1_0_leaves_by_the_name_that_it_joined_by(stomp, group):
    member = stomp.connect(accept=None)
    member.request("SUBSCRIBE", {"destination": group})
    member.request("UNSUBSCRIBE", {"destination": group})
    member.send(stomp.topic(), "kept")

    stomp.consumer(group).expect("kept")


def test_a_browser_is_told_the_end_under_the_name_that_it_gave(stomp, group):
    stomp.consumer(group).disconnect()
    stomp.connect().send(stomp.topic(), "a")
    message, end = stomp.consumer(group, {"browser": "true"}).messages(2)

    assert (message.text, end.headers["browser"], end.headers["destination"]) == ("a", "end", group)
    stomp.consumer(group).expect("a")


def test_a_send_to_that_name_is_refused(stomp, group):
    name = group.removesuffix(">") + "t"
    assert "Send to the subscription's topic" in stomp.connect().refused(
        "SEND", {"destination": name}
    )
