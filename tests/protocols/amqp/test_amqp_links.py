import pytest

from mantou.core.model.address import queue, topic
from mantou.core.model.settings import KB, Limits, Policy
from tests.core.harness import numbered
from tests.protocols.amqp.client import JMS, connect
from tests.protocols.amqp.frames import NO_LOCAL, framed, make, message, selector

ORDERS = queue("orders")
DLQ = queue("ActiveMQ.DLQ")


async def filled(core, count, **details):
    session = await connect(core, **details)
    await (await session.sender("orders")).send(*numbered(count))
    return session


async def test_a_durable_message_is_accepted_only_after_its_commit(core):
    sender = await (await connect(core)).sender("queue://orders")
    core.store.stall()
    delivery_id = sender.post(message("bun"))
    await core.settle()
    assert sender.outcome(delivery_id) is None
    core.store.resume()
    await core.settle()
    assert sender.outcome(delivery_id).kind == "accepted"
    await core.restart(crash=True)
    assert await core.texts(ORDERS) == ["bun"]


async def test_a_failed_write_is_a_rejection_and_the_link_goes_on(core):
    sender = await (await connect(core)).sender("orders")
    core.store.fill_disk()
    outcome = await sender.transfer(message("lost"))
    assert outcome.error.condition == "amqp:resource-limit-exceeded"
    core.store.mend()
    await core.advance(10_000)
    await sender.send("kept")
    assert await core.texts(ORDERS) == ["kept"]


@pytest.mark.parametrize(
    ("address", "capabilities", "meant"),
    [
        ("a.b", None, queue("a.b")),
        ("a.b", ["topic"], topic("a.b")),
        ("queue://a.b", ["topic"], queue("a.b")),
        (" topic://a.b?consumer.retroactive=true ", None, topic("a.b")),
    ],
)
async def test_addresses_are_read_as_in_activemq(core, address, capabilities, meant):
    receiver = await core.connect().subscribe(meant)
    await (await (await connect(core)).sender(address, capabilities=capabilities)).send("bun")
    assert receiver.texts() == ["bun"]


async def test_the_anonymous_relay_routes_each_message_and_rejects_one_with_no_address(core):
    listener = await core.connect().subscribe(topic("news"))
    relay = await (await connect(core)).sender()
    assert "`to`" in (await relay.transfer(message("nowhere"))).error.description
    await relay.send("order", to="orders")
    await relay.send("flash", to="news", annotations={"x-opt-jms-dest": 1})
    assert (await core.texts(ORDERS), listener.texts()) == (["order"], ["flash"])


async def test_a_sender_gets_its_credit_back_as_its_messages_are_answered(start):
    core = await start(default_policy=Policy(max_bytes=1, full_timeout_ms=None))
    session = await connect(core, options={"amqp_producer_credit": 4})
    sender, other = await session.sender("orders"), await session.sender("other")
    for text in numbered(4):
        sender.post(message(text))
    await other.send("passes")
    assert [flow.link_credit for flow in sender.flows] == [4]
    receiver = await core.connect().subscribe(ORDERS)
    for _ in range(4):
        await receiver.drain()
        await core.advance(200)
    assert [sender.outcome(number).kind for number in range(4)] == ["accepted"] * 4
    assert sender.flows[-1].delivery_count + sender.flows[-1].link_credit > 4


async def test_a_transfer_beyond_the_credit_ends_its_link_alone(core):
    session = await connect(core, options={"amqp_producer_credit": 2})
    greedy, other = await session.sender("orders"), await session.sender("orders")
    for text in numbered(3):
        greedy.post(message(text))
    assert greedy.error.condition == "amqp:link:transfer-limit-exceeded"
    await other.send("last")
    assert await core.texts(ORDERS) == ["m0", "m1", "last"]


async def test_a_refused_message_that_was_sent_settled_ends_its_link_with_the_reason(core):
    relay = await (await connect(core)).sender()
    await relay.transfer(message("late", to="temp-queue://ID:gone:1"), settled=True)
    assert relay.error is None
    await relay.transfer(message("bad", to="queue://a.*"), settled=True)
    assert relay.error.condition == "amqp:not-found"


async def test_a_receiver_gets_only_what_it_has_credit_for(core):
    receiver = await (await filled(core, 5)).receiver("orders", credit=2)
    taken = receiver.take()
    await receiver.answer("accepted", *taken)
    assert ([each.body for each in taken], receiver.take()) == (["m0", "m1"], [])
    await receiver.flow(1)
    assert receiver.bodies() == ["m2"]


async def test_credit_counts_what_is_under_way_and_can_be_taken_back(core):
    session = await filled(core, 5)
    receiver = await session.receiver("orders", credit=2)
    receiver.credit += 1
    await session.send("flow", handle=receiver.handle, delivery_count=0, link_credit=3)
    assert receiver.bodies() == ["m0", "m1", "m2"]
    idle = await session.receiver("idle")
    await idle.flow(0, echo=True)
    await core.connect().send(queue("idle"), "waits")
    assert (idle.flows[-1].link_credit, idle.take()) == (0, [])


@pytest.mark.parametrize("credit", [0, 2, 3, 10])
async def test_a_drain_gives_what_there_is_and_uses_up_the_credit(core, credit):
    await filled(core, 3)
    await core.restart()
    receiver = await (await connect(core)).receiver("orders", credit=0)
    await receiver.flow(credit, drain=True)
    await core.advance(10)
    await core.connect().send(ORDERS, "later")
    assert receiver.bodies() == numbered(min(credit, 3))
    [flow] = receiver.flows
    assert (flow.delivery_count, flow.link_credit, flow.drain) == (credit, 0, True)


async def test_a_browser_takes_nothing_and_is_drained_at_its_end(core):
    session = await filled(core, 3)
    browser = await session.receiver("orders", credit=2, distribution_mode="copy")
    await browser.answer("accepted", *browser.take())
    for expected in (["m2"], []):
        await browser.flow(5, drain=True)
        assert (browser.bodies(), browser.credit) == (expected, 0)
    assert await core.texts(ORDERS) == numbered(3)


async def test_each_outcome_does_what_it_says(core):
    receiver = await (await filled(core, 6)).receiver("orders", credit=6)
    accepted, rejected, released, failed, modified, silent = receiver.take()
    await receiver.answer("accepted", accepted)
    await receiver.answer("rejected", rejected, error=make("error", condition="app:bad"))
    await receiver.answer("released", released)
    await receiver.answer("modified", failed, delivery_failed=True)
    await receiver.answer("modified", modified)
    await receiver.answer("received", silent, settled=False, section_number=0, section_offset=0)
    await receiver.answer(None, silent)
    await receiver.flow(10)
    assert receiver.counts() == [("m2", 0), ("m3", 1), ("m4", 0), ("m5", 1)]
    [letter] = await core.drain(DLQ)
    assert letter.text == "m1"
    assert "app:bad" in letter.content.properties["dlqDeliveryFailureCause"]


async def test_one_disposition_settles_a_range_across_links(core):
    session = await filled(core, 4)
    await session.receiver("orders", credit=2)
    await session.receiver("orders", credit=2)
    range_ = {"first": 2**32 - 5, "last": 2, "settled": True, "state": make("accepted")}
    await session.send("disposition", role=True, **range_)
    await session.client.close()
    assert await core.texts(ORDERS) == ["m3"]


async def test_a_receiver_that_settles_second_is_answered_once_its_outcome_is_stored(core):
    session = await filled(core, 1)
    receiver = await session.receiver("orders", link={"rcv_settle_mode": 1})
    core.store.stall()
    await receiver.answer("accepted", *receiver.take(), settled=False)
    assert not session.settled
    core.store.resume()
    await receiver.flow(1)
    assert session.settled[0].settled
    await core.restart(crash=True)
    assert await core.texts(ORDERS) == []


async def test_a_sender_that_settles_first_is_told_the_outcome_unsettled(core):
    session = await connect(core)
    await (await session.sender("orders", link={"rcv_settle_mode": 1})).send("bun")
    assert not session.outcomes[0].settled


async def test_what_is_sent_settled_is_finished_once_it_is_written(core):
    session = await filled(core, 3)
    receiver = await session.receiver("orders", credit=2, link={"snd_settle_mode": 1})
    assert [each.is_settled for each in receiver.take()] == [True, True]
    await session.client.die()
    assert await core.texts(ORDERS) == ["m2"]


@pytest.mark.parametrize(
    ("ending", "properties", "count"),
    [
        ("detach", None, 0),
        ("end", None, 1),
        ("close", None, 1),
        ("close", JMS, 0),
        ("die", JMS, 1),
    ],
)
async def test_what_is_unsettled_comes_back_and_is_marked_if_in_doubt(
    core, ending, properties, count
):
    session = await filled(core, 2, properties=properties)
    receiver = await session.receiver("orders")
    await {
        "detach": receiver.detach,
        "end": lambda: session.send("end"),
        "close": session.client.close,
        "die": session.client.die,
    }[ending]()
    assert (await (await connect(core)).receiver("orders")).counts() == [
        ("m0", count),
        ("m1", count),
    ]


async def test_a_message_at_which_a_program_closes_each_time_gains_a_count_and_the_next_does_not(
    core,
):
    await filled(core, 2)
    for count in range(4):
        session = await connect(core)
        assert (await session.receiver("orders")).counts() == [("m0", count), ("m1", min(count, 1))]
        await session.client.close()


async def test_a_non_durable_subscriber_gets_again_what_it_gives_back_and_in_order(core):
    session = await connect(core)
    receiver = await session.receiver("topic://news", credit=3)
    await core.connect().send(topic("news"), *numbered(4))
    first, second, third = receiver.take()
    await receiver.answer("released", third)
    await receiver.answer("accepted", second)
    await receiver.answer("modified", first, delivery_failed=True)
    await receiver.flow(10)
    assert receiver.counts() == [("m0", 1), ("m2", 0), ("m3", 0)]
    assert core.broker.memory.reserved_bytes > 0
    await session.client.die()
    assert core.broker.memory.reserved_bytes == 0


async def test_a_non_durable_subscriber_that_settles_nothing_holds_a_bounded_amount(start):
    core = await start(limits=Limits(max_memory_bytes=400_000))
    receiver = await (await connect(core)).receiver("topic://news")
    await core.connect().send(topic("news"), *["x" * 30_000] * 6)
    held = receiver.take()
    await receiver.answer("accepted", *held)
    assert (len(held), len(receiver.take())) == (4, 2)


async def test_a_link_has_a_bounded_number_of_unsettled_deliveries(start):
    core = await start(limits=Limits(max_transaction_messages=3))
    receiver = await (await filled(core, 5)).receiver("orders")
    taken = receiver.take()
    await receiver.answer("accepted", taken[0])
    assert (len(taken), receiver.bodies()) == (3, ["m3"])


async def test_selectors_and_no_local_filter_and_are_given_back(core):
    session = await connect(core)
    filters = selector("size > 1 AND JMSType = 'bun'") | NO_LOCAL
    receiver = await session.receiver("topic://news", filter=filters)
    assert set(receiver.attached.source.filter) == set(filters)
    own, other = await session.sender("topic://news"), await (await connect(core)).sender()
    wanted = {"application": {"size": 2}, "subject": "bun", "message_id": "ID:a:1:1:1"}
    await own.send("own", **wanted)
    await own.send("own, later", annotations={"x-opt-delivery-delay": 10}, **wanted)
    await other.send("small", to="topic://news", application={"size": 1}, subject="bun")
    await other.send("wanted", to="topic://news", **wanted)
    await core.advance(1_000)
    assert receiver.bodies() == ["wanted"]


@pytest.mark.parametrize(
    ("source", "condition", "advice"),
    [
        ({"address": "a", "filter": selector("size >")}, "amqp:invalid-field", "selector"),
        ({"address": "a", "filter": {"offset": "first"}}, "amqp:not-implemented", "'offset'"),
        ({"address": "a?consumer.colour=red"}, "amqp:invalid-field", "consumer.colour"),
        ({"durable": 0}, "amqp:invalid-field", "no address"),
        ({"address": "temp-queue://gone"}, "amqp:not-found", "does not exist"),
    ],
)
async def test_a_refused_link_says_why_and_leaves_the_session_working(
    core, source, condition, advice
):
    session = await filled(core, 1)
    refused = await session.receiver(**source)
    assert (refused.attached.source, refused.error.condition) == (None, condition)
    assert advice in refused.error.description
    await refused.flow(5)
    await refused.detach(closed=True)
    assert (await session.receiver("orders")).bodies() == ["m0"]


async def test_an_address_can_ask_for_an_exclusive_consumer(core):
    session = await connect(core)
    await session.receiver("orders")
    exclusive = await session.receiver("orders?consumer.exclusive=true")
    await core.connect().send(ORDERS, *numbered(3))
    assert exclusive.bodies() == numbered(3)


async def test_a_dynamic_node_is_a_temporary_queue_that_ends_with_its_link(core):
    replies = await (await connect(core)).receiver(dynamic=True)
    address = replies.attached.source.address
    responder = await connect(core)
    await (await responder.sender(address)).send("pong")
    assert replies.bodies() == ["pong"]
    await replies.detach(closed=True)
    assert (await responder.sender(address)).error.condition == "amqp:not-found"


async def test_a_closed_window_holds_transfers_back_and_leaves_the_rest_to_others(core):
    session = await filled(core, 5, window=2)
    slow = await session.receiver("orders")
    await slow.flow(10, drain=True)
    assert (slow.bodies(), slow.flows) == (["m0", "m1"], [])
    assert await core.texts(ORDERS) == ["m2", "m3", "m4"]
    await session.widen(5)
    await core.advance(10)
    assert (slow.bodies(), slow.credit, core.broker.memory.reserved_bytes) == ([], 0, 0)


@pytest.mark.parametrize("size", [400, 479, 5_000, 300_000])
async def test_a_message_goes_over_many_frames_through_a_narrow_window(core, size):
    body = bytes(number % 251 for number in range(size))
    session = await connect(core, max_frame_size=512, window=3)
    receivers = [await session.receiver("topic://files") for _ in range(2)]
    sender, encoded = await session.sender("topic://files"), message(data=body, ttl=60_000)
    delivery_id = sender.post(encoded[:100], more=True)
    for at in range(100, len(encoded), 50_000):
        await session.send(
            "transfer", handle=sender.handle, more=True, payload=encoded[at:][:50_000]
        )
    await session.send("transfer", handle=sender.handle)
    assert sender.outcome(delivery_id).kind == "accepted"
    for _ in range(size // 20_000 + 2):
        await session.widen(97)
    assert [receiver.bodies() for receiver in receivers] == [[body]] * 2


async def test_an_aborted_transfer_leaves_nothing(core):
    session = await connect(core, options={"amqp_producer_credit": 1})
    sender = await session.sender("orders")
    sender.post(message("half")[:9], more=True)
    assert session.client.link.session.partial_bytes == 9
    await session.send("transfer", handle=sender.handle, aborted=True, more=True)
    await sender.send("whole")
    assert (await core.texts(ORDERS), session.client.link.session.partial_bytes) == (["whole"], 0)


async def test_a_message_beyond_either_side_s_limit_ends_the_link_and_is_not_lost(core):
    session = await connect(core, options={"max_frame_bytes": 1_000})
    sender = await session.sender("orders")
    assert sender.attached.max_message_size == 1_000
    await sender.send("x" * 500)
    await sender.transfer(message("x" * 1_000))
    receiver = await session.receiver("orders", link={"max_message_size": 100})
    assert {sender.error.condition, receiver.error.condition} == {"amqp:link:message-size-exceeded"}
    assert await core.texts(ORDERS) == ["x" * 500]


async def test_a_link_that_takes_back_its_credit_is_sent_no_more(core):
    await core.connect().send(ORDERS, "m0")
    session = await connect(core, window=0)
    receiver = await session.receiver("orders", credit=1)
    await receiver.flow(0)
    await session.widen(10)
    assert receiver.bodies() == []


async def test_a_queue_s_message_that_is_released_returns_to_it_though_a_topic_is_listed_too(core):
    await core.connect().send(ORDERS, "m0")
    receiver = await (await connect(core)).receiver("queue://orders,topic://news", credit=1)
    await receiver.answer("released", *receiver.take())
    assert await core.texts(ORDERS) == ["m0"]


async def test_a_settled_send_that_is_lost_is_reported_to_a_client_that_closes_at_once(start):
    core = await start(default_policy=Policy(max_bytes=1 * KB, full_timeout_ms=500))
    await core.connect().send(ORDERS, "x" * 2 * KB)
    session = await connect(core)
    sender = await session.sender("orders")
    sender.post(message("lost"), settled=True)
    await session.client.send(framed("close"))
    await core.advance(2_000)
    [answer] = session.client.take("close")
    assert answer.error.condition == "amqp:resource-limit-exceeded"
