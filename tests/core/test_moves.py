"""Moving and copying a backlog: each message is in exactly one place, whatever happens."""

import asyncio
import random
from functools import partial

import pytest

from mantou.core.model.address import Address, Kind, queue, topic
from mantou.core.model.content import Body, BodyKind, Content
from mantou.core.model.errors import IllegalState, StoreError
from mantou.core.model.settings import DeadLetterPolicy, Policy
from mantou.core.model.sizes import Sizes
from mantou.core.model.subscription_key import SubscriptionKey
from mantou.core.operations import seeking
from mantou.core.operations.bulk import Bulk
from tests.core.harness import apply_to_all, numbered, turns

ORDERS, NEWS, TARGET = queue("orders"), topic("news"), queue("target")


@pytest.fixture
def start(start):
    return partial(start, sizes=Sizes(page_rows=4))


def is_odd(message):
    return int(message.content.body.read()[1:]) % 2 == 1


def holder_of(core, kind):
    if kind == "queue":
        return core.broker.destinations.get(ORDERS)
    return core.broker.subscriptions.get(SubscriptionKey("crm", "s"))


def consume(connection, kind, **options):
    if kind == "queue":
        return connection.subscribe(ORDERS, **options)
    return connection.subscribe(NEWS, name="s", **options)


async def rest_of(core, kind):
    return await (core.texts(ORDERS) if kind == "queue" else core.texts(NEWS, "crm", name="s"))


async def fill(core, kind, count):
    """A `private` backlog begins as a migrated one does, and goes on in the topic."""
    await core.drain(NEWS, "other", name="s")
    await core.drain(NEWS, "crm", name="s")
    texts, publisher = numbered(count), core.broker.publisher
    if kind == "private":
        contents = [
            Content(
                destination=NEWS,
                body=Body(BodyKind.TEXT, text),
                producer_id="ID:a:1:1",
                producer_sequence=number,
            )
            for number, text in enumerate(texts[: count // 2], 1)
        ]
        await publisher.commit([publisher.place_in(holder_of(core, kind), c) for c in contents])
    await core.connect().send(
        ORDERS if kind == "queue" else NEWS, *texts[count // 2 * (kind == "private") :]
    )
    return texts


async def move(core, kind, accepts=None, *, remove=True):
    action = core.broker.actions.send_to(TARGET)
    run = Bulk(core.broker.publisher, holder_of(core, kind), action, remove=remove, in_order=True)
    await run.run(accepts)
    return run


every_kind = pytest.mark.parametrize("kind", ["queue", "subscription", "private"])


@every_kind
@pytest.mark.parametrize("remove", [True, False])
@pytest.mark.parametrize("accepts", [None, is_odd])
async def test_what_matches_arrives_in_order_and_the_rest_stays_in_order(
    core, kind, remove, accepts
):
    texts = await fill(core, kind, 21)
    wanted = texts[1::2] if accepts else texts
    staying = [text for text in texts if not remove or text not in wanted]

    run = await move(core, kind, accepts, remove=remove)

    assert (run.done, run.left) == (len(wanted), 0)
    await core.advance(5_000)
    holder = holder_of(core, kind)
    assert (holder.count if kind == "queue" else holder.pending()[0]) == len(staying)
    assert holder.dequeued == len(texts) - len(staying)
    await core.restart(crash=True)
    assert (await core.texts(TARGET), await rest_of(core, kind)) == (wanted, staying)
    others = {"queue": [], "subscription": texts, "private": texts[10:]}[kind]
    assert await core.texts(NEWS, "other", name="s") == others
    await core.advance(5_000)
    assert core.store.stored_rows() == 0


@every_kind
@pytest.mark.parametrize("seed", range(8))
async def test_crashes_failed_writes_and_consumers_lose_and_double_nothing(core, kind, seed):
    dice = random.Random(seed)
    texts = await fill(core, kind, 60)
    consumed = []
    for _ in range(5):
        core.store.slowness = dice.randrange(3)
        runs = [asyncio.ensure_future(move(core, kind, is_odd)) for _ in range(dice.randint(1, 2))]
        await turns(dice.randrange(120))
        event = dice.choice(["crash", "refusal", "consumer"])
        if event == "crash":
            for run in runs:
                run.cancel()
            await core.restart(crash=True)
        elif event == "refusal":
            core.store.refuse_next(1)
        else:
            connection = core.connect("crm")
            receiver = await consume(connection, kind, prefetch=5)
            taken = dice.sample(got := receiver.take(), min(2, len(got)))
            await receiver.ack(*taken)
            await connection.close()
            consumed += [delivery.text for delivery in taken]
        for outcome in await asyncio.gather(*runs, return_exceptions=True):
            assert isinstance(outcome, Bulk | StoreError | IllegalState | asyncio.CancelledError)
        core.store.mend()
        await core.advance(1_000)
    await move(core, kind, is_odd)
    await core.restart(crash=True)

    assert sorted(await core.texts(TARGET)) == sorted(set(texts[1::2]) - set(consumed))
    assert await rest_of(core, kind) == [text for text in texts[::2] if text not in consumed]
    await core.drain(NEWS, "other", name="s")
    await core.advance(5_000)
    assert core.store.stored_rows() == 0


async def test_persistent_and_other_messages_keep_their_order(core):
    connection = core.connect()
    for number, text in enumerate(numbered(9)):
        await connection.send(ORDERS, text, persistent=number % 3 != 0)
    await move(core, "queue")
    assert await core.texts(TARGET) == numbered(9)


@pytest.mark.parametrize("kind", ["queue", "subscription"])
async def test_nothing_overtakes_a_message_for_which_there_is_no_room(start, kind):
    core = await start(policies=((TARGET, Policy(max_bytes=1_000)),))
    await fill(core, kind, 1)
    await core.connect().send(ORDERS if kind == "queue" else NEWS, "x" * 1_000, "small")

    run = await move(core, kind)

    assert (run.done, run.left, "has no room" in run.reason) == (1, 2, True)
    assert await rest_of(core, kind) == ["x" * 1_000, "small"]


async def test_a_connected_subscription_is_copied_but_not_moved(core):
    texts = await fill(core, "subscription", 6)
    receiver = await consume(core.connect("crm"), "subscription", prefetch=2)
    with pytest.raises(IllegalState, match="has a consumer"):
        await move(core, "subscription")
    await move(core, "subscription", remove=False)
    assert await core.texts(TARGET) == [each.text for each in await receiver.drain()] == texts


async def test_a_rewind_stops_a_move_and_is_not_undone_by_it(core):
    texts = await fill(core, "subscription", 40)
    run = asyncio.ensure_future(move(core, "subscription"))
    while not holder_of(core, "subscription").dequeued:
        await turns(1)
    await seeking.seek(holder_of(core, "subscription"), core.broker.branches, to_ms=0)
    assert "rewound" in (await run).reason
    assert await rest_of(core, "subscription") == texts


async def test_a_message_that_stays_keeps_its_count_and_one_that_expired_is_not_moved(core):
    await fill(core, "subscription", 1)
    connection = core.connect("crm")
    receiver = await consume(connection, "subscription")
    await receiver.close(receiver.take()[0].tag)
    await connection.send(NEWS, "m1", ttl_ms=100)
    await connection.send(NEWS, "m3")
    await connection.close()
    core.clock.elapsed_ms += 200

    await move(core, "subscription", is_odd)

    await core.advance(60_000)
    assert await core.texts(TARGET) == ["m3"]
    assert await core.texts(queue("ActiveMQ.DLQ")) == ["m1"]
    [stayed] = await core.drain(NEWS, "crm", name="s")
    assert (stayed.text, stayed.redeliveries) == ("m0", 1)


async def test_a_skip_up_to_an_earlier_count_takes_what_a_move_has_passed_over(core):
    await fill(core, "subscription", 4)
    counted_seq = await core.broker.commits.last_shown_seq()
    await core.connect().send(NEWS, "m4", "m5")
    await move(core, "subscription", is_odd)

    await seeking.seek(
        holder_of(core, "subscription"), core.broker.branches, to_ms=None, through_seq=counted_seq
    )

    assert await rest_of(core, "subscription") == ["m4"]


@pytest.mark.parametrize(
    ("queue_name", "named", "receivers"),
    [
        ("ActiveMQ.DLQ", None, []),
        ("ActiveMQ.DLQ", "other", ["other"]),
        ("ActiveMQ.DLQ.Topic.news.crm:s", None, ["crm"]),
        ("ActiveMQ.DLQ.Topic.news.crm:s", "other", ["crm"]),
    ],
)
async def test_a_letter_that_activemq_made_never_goes_to_every_subscriber(
    start, queue_name, named, receivers
):
    letters = DeadLetterPolicy(individual=True, per_subscriber=True)
    core = await start(default_policy=Policy(dead_letters=letters))
    await fill(core, "subscription", 0)
    cause = {"dlqDeliveryFailureCause": "java.lang.Throwable: Delivery[7] exceeds the limit"}
    await core.connect().send(queue(queue_name), "m", original_destination=NEWS, properties=cause)

    retry = core.broker.actions.retry(
        named and core.broker.subscriptions.get(SubscriptionKey(named, "s"))
    )
    result = await apply_to_all(core.broker, core.broker.destinations.get(queue(queue_name)), retry)

    assert result == (len(receivers), 1 - len(receivers))
    assert [
        each for each in ("crm", "other") if await core.texts(NEWS, each, name="s")
    ] == receivers


@pytest.mark.parametrize(
    ("subscriber", "persistent", "is_copy", "done", "words"),
    [
        ({"name": "s", "selector": "n = 0"}, True, False, 1, "with a selector that takes"),
        ({"name": "s", "selector": "n = 0"}, False, False, 1, "with a selector that takes"),
        ({"selector": "n = 0"}, False, False, 1, "with a selector that takes"),
        ({}, True, False, 0, "would not store it"),
        ({}, True, True, 2, None),
        ({}, False, False, 2, None),
        ({"name": "s"}, True, False, 2, None),
    ],
)
async def test_a_message_leaves_only_for_somebody_who_keeps_it_as_well(
    core, subscriber, persistent, is_copy, done, words
):
    connection = core.connect("crm")
    receiver = await connection.subscribe(NEWS, **subscriber)
    for number, text in enumerate(numbered(2)):
        await connection.send(ORDERS, text, persistent=persistent, properties={"n": number})

    action = core.broker.actions.send_to(NEWS, is_copy=is_copy)
    run = Bulk(
        core.broker.publisher, holder_of(core, "queue"), action, remove=not is_copy, in_order=True
    )
    await run.run(None)

    await core.settle()
    assert words in run.reason if words else run.reason is None
    assert receiver.texts() == numbered(done)
    assert await core.texts(ORDERS) == numbered(2)[0 if is_copy else done :]


async def test_neither_a_move_nor_a_retry_puts_a_persistent_message_in_a_temporary_queue(core):
    connection = core.connect()
    temporary = Address(Kind.TEMP_QUEUE, f"{connection.client.id_prefix}1")
    connection.client.create_destination(temporary)
    cause = {"dlqDeliveryFailureCause": "It went wrong."}
    await connection.send(ORDERS, "m", original_destination=temporary, properties=cause)

    for action in core.broker.actions.send_to(temporary), core.broker.actions.retry():
        assert await apply_to_all(core.broker, holder_of(core, "queue"), action) == (0, 1)
    assert await core.texts(ORDERS) == ["m"]
