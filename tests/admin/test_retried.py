"""A counted message stays the counted message, however often it is held and comes back."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from mantou.admin.service import finding
from tests.admin.test_actions import CRM, form_of, hold_one, notice, scheduled
from tests.admin.web import eventually

Q = "/queues/q"


def go_round(subscription):
    """Have its next message held for a moment, and return it as it comes back."""
    subscription.receive(30).nack(delay=0.001)
    return subscription.receive(30)


def put_in(state, web, subscription, path):
    """The subscription's only message goes round once, and is then left in this state."""
    again = go_round(subscription)
    if state == "held":
        again.nack(delay=3600)
        eventually(lambda: web.api("GET", f"{path}/count")["held"], 1)
    elif state == "waiting":
        subscription.close()
        eventually(lambda: web.api("GET", path)["in_flight"], 0)
    return again


@pytest.mark.parametrize("state", ["held", "waiting"])
@pytest.mark.parametrize(
    ("change", "body"),
    [("purge", {}), ("purge", {"selector": "n = 1"}), ("move", {"to": "other"})],
)
def test_a_change_takes_it_and_leaves_a_newcomer(web, connect, state, change, body):
    web.send(Q, "poison", properties={"n": 1})
    through = web.api("GET", f"{Q}/count")["through"]
    put_in(state, web, connect().queue("q").subscribe(prefetch=0), Q)
    web.send(Q, "late", properties={"n": 1})
    assert web.api("POST", f"{Q}/{change}", through=through, **body)["messages"] == 1
    assert (web.bodies(Q), web.pending(Q), scheduled(web)) == (["late"], 1, [])
    if change == "move":
        assert web.bodies("/queues/other") == ["poison"]


@pytest.mark.parametrize("state", ["held", "waiting"])
def test_a_newcomer_that_is_retried_stays_a_newcomer(web, connect, state):
    web.api("PUT", Q)
    through = web.api("GET", f"{Q}/count")["through"]
    web.send(Q, "late")
    with connect().queue("q").subscribe(prefetch=0) as subscription:
        put_in(state, web, subscription, Q)
    assert web.api("POST", f"{Q}/purge", through=through)["messages"] == 0
    assert web.refusal("DELETE", f"{Q}?through={through}")[0] == 409
    assert web.bodies(Q) + scheduled(web) == ["late"]


@pytest.mark.parametrize("state", ["held", "waiting"])
@pytest.mark.parametrize("path", [Q, CRM])
def test_it_does_not_stop_a_deletion(web, connect, state, path):
    connection = connect(client_id="crm")
    source = connection.queue("q") if path == Q else connection.topic("t")
    with source.subscribe(prefetch=0, **({} if path == Q else {"durable": "sync"})) as subscription:
        source.send("poison")
        through = web.api("GET", f"{path}/count")["through"]
        put_in(state, web, subscription, path)
    web.api("DELETE", f"{path}?through={through}")
    assert (web.refusal("GET", path)[0], scheduled(web)) == (404, [])


@pytest.mark.parametrize("state", ["held", "waiting", "in flight"])
@pytest.mark.parametrize("selector", [None, "n = 1"])
def test_a_skip_takes_it(web, connect, state, selector):
    topic = connect(client_id="crm").topic("t")
    subscription = topic.subscribe(durable="sync", prefetch=0, selector=selector)
    topic.send("poison", properties={"n": 1})
    path = "/admin/skipSubscriber.action?clientId=crm&subscriberName=sync"
    form = form_of(web, path)
    again = put_in(state, web, subscription, CRM)
    topic.send("late", properties={"n": 1})
    said = notice(web.post_form(path, form))
    assert said.startswith("Skipped 0 messages plus 1 held" if state == "held" else "Skipped 1 m")
    if state == "in flight":
        again.nack(delay=3600)
    subscription.close()
    assert (web.bodies(CRM), scheduled(web)) == (["late"], [])


@pytest.mark.parametrize("state", ["held", "waiting"])
@pytest.mark.parametrize("row", ["first", "returned", "scheduled"])
def test_a_row_leads_to_its_message_wherever_that_is_now(web, connect, state, row):
    web.send(Q, "poison")
    subscription = connect().queue("q").subscribe(prefetch=0, max_redeliveries=None)
    paths = {"first": f"{Q}/messages/{web.messages(Q)[0]['seq']}"}
    message = go_round(subscription)
    paths["returned"] = f"{Q}/messages/{web.messages(Q)[0]['seq']}"
    message.nack(delay=0.2)
    while not (jobs := web.api("GET", "/scheduled/due")["items"]):
        if message := subscription.receive(0.01):  # It came back before the list was read.
            message.nack(delay=0.2)
    paths["scheduled"] = f"/scheduled/{jobs[0]['seq']}"
    put_in(state, web, subscription, Q)
    web.send(Q, "late")
    assert web.api("GET", paths[row])["body"] == "poison"
    web.api("DELETE", paths[row])
    assert (web.bodies(Q), scheduled(web)) == (["late"], [])
    assert web.refusal("DELETE", paths[row])[0] == 404


def test_subscribers_that_hold_the_same_message_have_a_row_each(web, connect):
    subscribers = [connect(client_id=each).topic("t").subscribe(durable="sync") for each in "ab"]
    web.send("/topics/t", "event")
    for each in subscribers:
        hold_one(web, each)
    first, second = web.api("GET", "/scheduled/due")["items"]
    web.api("DELETE", f"/scheduled/{second['seq']}")
    assert web.api("GET", "/scheduled/due")["items"] == [first]


@pytest.mark.parametrize("change", ["purge", "move", "row"])
def test_one_that_is_in_flight_at_the_confirmation_is_taken_once_it_is_held(
    web, connect, monkeypatch, change
):
    web.send(Q, "poison", properties={"n": 1})
    seq, through = web.messages(Q)[0]["seq"], web.api("GET", f"{Q}/count")["through"]
    again = go_round(connect().queue("q").subscribe(prefetch=0))
    is_waiting = threading.Event()

    async def sleep(seconds):
        is_waiting.set()
        await asyncio.sleep(seconds)

    monkeypatch.setattr(finding, "asyncio", SimpleNamespace(sleep=sleep))
    monkeypatch.setattr(finding, "_POLLS", 1_000)
    with ThreadPoolExecutor() as pool:
        if change == "row":
            result = pool.submit(web.api, "DELETE", f"{Q}/messages/{seq}")
        else:
            body = {"to": "other"} if change == "move" else {"selector": "n = 1"}
            result = pool.submit(web.api, "POST", f"{Q}/{change}", through=through, **body)
        assert is_waiting.wait(30)
        again.nack(delay=0.001)
    if (affected := result.result()) is not None:
        assert (affected["messages"], affected["skipped"]) == (1, 0)
    assert (web.pending(Q), scheduled(web)) == (0, [])


def test_messages_that_keep_changing_sides_are_each_counted_once(web, connect):
    work = connect().queue("q")
    work.send_many(["poison"] * 20)
    with work.subscribe(max_redeliveries=None, overtake=True) as subscription:
        subscription.listen(lambda message: message.nack(delay=0.001))
        counts = [web.api("GET", f"{Q}/count") for _ in range(20)]
    assert {count["messages"] + count["held"] for count in counts} == {20}
