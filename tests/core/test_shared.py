"""A shared subscription hands each message of a topic to one of its members."""

import pytest

from mantou.core.model.access import OpenAccess, Right, User
from mantou.core.model.address import QUARANTINE, queue, topic
from mantou.core.model.errors import AccessDenied, IllegalState, InvalidDestination, Unsupported
from mantou.core.model.settings import DeadLetterPolicy, Policy
from mantou.core.model.sizes import Sizes
from mantou.core.model.subscription_key import Namespace, SubscriptionKey, shared
from mantou.core.operations import seeking
from mantou.core.sessions.xa import Xid
from tests.core.harness import apply_to_all, numbered, turns
from tests.support.rot import SOUND, rot

ORDERS = topic("orders.eu")
BILLING = queue("Mantou.Shared.billing.orders.>")
DLQ = queue("ActiveMQ.DLQ")
KEY = shared("billing")
LIVE = {"name": "live", "namespace": Namespace.SHARED_NON_DURABLE}
RETAINING = Policy(retention_ms=3_600_000)


async def members(core, count, address=BILLING, **options):
    return [await core.connect().subscribe(address, **options) for _ in range(count)]


async def create(core, address=BILLING, **options):
    [member] = await members(core, 1, address, **options)
    await member.close()


def pending(core, key=KEY):
    return core.broker.subscriptions.get(key).pending()[0]


async def test_members_take_turns_and_every_group_gets_everything(core):
    first, second = await members(core, 2)
    [other] = await members(core, 1, queue("Mantou.Shared.audit.orders.eu"))
    await core.connect().send(ORDERS, *numbered(4))

    assert (first.texts(), second.texts()) == (["m0", "m2"], ["m1", "m3"])
    assert [each.content.destination for each in other.take()] == [ORDERS] * 4
    assert core.store.stored_rows() == 4
    assert core.broker.destinations.covered_by(queue(">")) == []


@pytest.mark.parametrize("crash", [False, True])
async def test_what_is_unacknowledged_survives_a_restart_and_nothing_else(core, crash):
    first, second = await members(core, 2)
    await core.connect().send(ORDERS, *numbered(6))
    await second.ack(*second.take()[1:])
    await first.ack(first.take()[1])
    await core.advance(100)
    await core.restart(crash=crash)
    await core.connect().send(ORDERS, "later")

    assert await core.texts(BILLING) == ["m0", "m1", "m4", "later"]


async def test_a_dead_members_messages_go_to_the_others_as_redelivered(core):
    dying = core.connect()
    await dying.subscribe(BILLING)
    [survivor] = await members(core, 1)
    await core.connect().send(ORDERS, *numbered(4))
    await dying.die()

    assert survivor.counts() == {"m1": 0, "m3": 0, "m0": 1, "m2": 1}


async def test_a_newcomer_shares_what_is_not_dispatched_and_takes_nothing_back(core):
    await create(core)
    await core.connect().send(ORDERS, *numbered(6))
    first, second = await members(core, 2, prefetch=2)

    assert (first.texts(), second.texts()) == (["m0", "m1"], ["m2", "m3"])


async def test_an_exclusive_member_gets_everything_until_it_leaves(core):
    [plain] = await members(core, 1)
    [exclusive] = await members(core, 1, exclusive=True)
    await core.connect().send(ORDERS, "a", "b")
    assert (plain.texts(), exclusive.texts()) == ([], ["a", "b"])

    await exclusive.close()
    assert plain.texts() == ["a", "b"]


async def stall_a_group(core, **headers):
    """The first member has a1, and a2 waits for it. The second has b1."""
    first, second = await members(core, 2, prefetch=1)
    producer = core.connect()
    await producer.send(ORDERS, "a1", group_id="a", persistent=headers.get("persistent", True))
    await producer.send(ORDERS, "a2", group_id="a", **headers)
    await producer.send(ORDERS, "b1", group_id="b", persistent=headers.get("persistent", True))
    assert second.deliveries[0].text == "b1"
    return first, second


async def test_a_message_group_stays_with_one_member_and_moves_in_order(core):
    first, second = await stall_a_group(core)
    assert [each.text for each in await second.drain()] == ["b1"]

    await first.close()
    moved = await second.drain()
    assert [(each.text, each.content.first_in_group) for each in moved] == [
        ("a1", True),
        ("a2", False),
    ]


async def test_a_message_that_waits_for_its_groups_owner_expires_on_time(core):
    first, _ = await stall_a_group(core, ttl_ms=5_000)
    await core.advance(7_000)

    assert await core.texts(DLQ) == ["a2"]
    assert [each.text for each in await first.drain()] == ["a1"]
    assert pending(core) == 1


async def test_deleting_a_topic_takes_what_waited_for_a_groups_owner(core):
    first, _ = await stall_a_group(core)
    core.broker.destinations.delete(core.broker.destinations.get(ORDERS))
    await core.connect().send(topic("orders.us"), "a3", group_id="a")

    assert [each.text for each in await first.drain()] == ["a1", "a3"]


@pytest.mark.parametrize("persistent", [True, False])
async def test_a_rewind_replays_to_the_members_and_old_acks_finish_nothing(core, persistent):
    await core.restart(default_policy=RETAINING)
    first, second = await stall_a_group(core, persistent=persistent)
    await seeking.seek(core.broker.subscriptions.get(KEY), core.broker.branches, to_ms=0)
    await core.settle()

    seen = [[each.text for each in await member.drain()] for member in (first, second)]
    assert seen == [["a1", "a1", "a2"], ["b1", "b1"]]
    assert pending(core) == 0


async def test_a_rewind_replays_a_grouped_message_that_was_skipped_in_flight(core):
    await core.restart(default_policy=RETAINING)
    [member] = await members(core, 1)
    await core.connect().send(ORDERS, "a1", group_id="a")
    through_seq = core.broker.commits.sequence
    await core.connect().send(ORDERS, "a2", group_id="a")
    subscription = core.broker.subscriptions.get(KEY)
    await seeking.seek(subscription, core.broker.branches, to_ms=None, through_seq=through_seq)
    await seeking.seek(subscription, core.broker.branches, to_ms=0)
    await core.settle()

    assert [each.text for each in await member.drain()] == ["a1", "a2", "a1", "a2"]
    assert pending(core) == 0


@pytest.mark.parametrize("address", [BILLING, queue("work")], ids=["shared", "queue"])
async def test_nobody_waits_behind_a_large_message_of_a_busy_group_once_it_expires(start, address):
    core = await start(sizes=Sizes(reserved_bytes=0, large_bytes=1_000, max_outgoing_bytes=1))
    _, second = await members(core, 2, address, prefetch=1)
    producer, target = core.connect(), ORDERS if address == BILLING else address
    await producer.send(target, "a1", "a2", group_id="a")
    await producer.send(target, "large" * 1_000, group_id="a", ttl_ms=5_000)
    await producer.send(target, "b1", group_id="b")
    await producer.send(queue("other"), "large" * 1_000)
    assert len(await core.drain(queue("other"))) == 1  # which has the window give up its own
    assert second.texts() == []

    await core.advance(7_000)
    assert second.texts() == ["b1"]


async def test_a_damaged_message_that_waited_for_its_groups_owner_is_quarantined(core):
    first, _ = await members(core, 2, prefetch=1)
    await core.connect().send(ORDERS, "a1", SOUND.decode(), "a3", group_id="a")
    await rot(core.store)
    await members(core, 1, browser=True)  # which finds the damage

    assert [each.text for each in await first.drain()] == ["a1", "a3"]
    assert (core.broker.destinations.get(QUARANTINE).count, pending(core)) == (1, 0)
    assert core.broker.memory.reserved_bytes == 0


async def test_a_held_message_rejoins_its_group_at_its_owner_whatever_the_selector(core):
    first, second = await members(core, 2, prefetch=1, selector="redeliveryDelay IS NULL")
    await core.connect().send(ORDERS, "a1", "a2", "a3", group_id="a")
    first.consumer.client.hold(first.consumer, first.take()[0].tag, 100, 1)
    await core.advance(200)

    assert second.texts() == []
    assert [each.text for each in await first.drain()] == ["a2", "a1", "a3"]
    assert (pending(core), core.broker.memory.reserved_bytes) == (0, 0)


async def test_a_poison_message_is_isolated_while_the_other_members_go_on(core):
    await create(core)
    await core.connect().send(ORDERS, "poison", "innocent")
    for _ in range(2):
        victim = core.connect()
        assert len((await victim.subscribe(BILLING)).take()) == 2
        await victim.die()
    victim = core.connect()
    alone = await victim.subscribe(BILLING)
    [other] = await members(core, 1)
    await core.connect().send(ORDERS, "later")
    assert alone.counts() == {"poison": 1}
    assert [each.text for each in await other.drain()] == ["innocent", "later"]

    await victim.die()
    assert other.counts() == {"poison": 2}


async def test_a_rollback_and_a_close_hand_the_message_to_another_member(core):
    connection = core.connect()
    first = await connection.subscribe(BILLING)
    [second] = await members(core, 1)
    await core.connect().send(ORDERS, "a")
    await first.ack(*first.take(), transaction=connection.client.begin("t"))
    await first.close()
    assert second.texts() == []

    connection.client.rollback("t")
    await core.settle()
    assert second.counts() == {"a": 1}


async def test_a_prepared_ack_hides_its_message_from_every_member_across_a_crash(core):
    connection, xid = core.connect(), Xid(1, b"g", b"q")
    member = await connection.subscribe(BILLING)
    await core.connect().send(ORDERS, "a", "b")
    core.broker.branches.begin(connection.client, xid)
    await member.ack(member.take()[0], transaction=core.broker.branches.get(xid))
    await core.ask(lambda done: core.broker.branches.prepare(connection.client, xid, done))
    await core.restart(crash=True)
    assert await core.texts(BILLING) == ["b"]

    await core.ask(lambda done: core.broker.branches.rollback(core.connect().client, xid, done))
    assert await core.texts(BILLING) == ["a"]


async def test_a_dead_letter_is_retried_for_its_own_subscription_alone(core):
    policy = Policy(dead_letters=DeadLetterPolicy(individual=True, per_subscriber=True))
    await core.restart(default_policy=policy)
    [member] = await members(core, 1)
    namesake = await core.connect("billing").subscribe(ORDERS, name="billing")
    await core.connect().send(ORDERS, "a")
    await namesake.drain()
    await member.reject(*member.take())

    letters = core.broker.destinations.get(
        queue("ActiveMQ.DLQ.Topic.orders.eu.Mantou.Shared.billing")
    )
    assert await apply_to_all(core.broker, letters, core.broker.actions.retry()) == (1, 0)
    await core.settle()
    assert (member.texts(), namesake.texts()) == (["a"], [])


async def test_the_selector_is_the_subscriptions_however_a_member_spells_it(core):
    [first] = await members(core, 1, selector="total > 10")
    [second] = await members(core, 1, selector="convert_string_expressions:total>10")
    producer = core.connect()
    for text, total in ("a", 11), ("text", "11"), ("small", 1), ("b", 12):
        await producer.send(ORDERS, text, properties={"total": total})

    assert (first.texts(), second.texts()) == (["a", "b"], ["text"])


@pytest.mark.parametrize(
    "typo",
    [{"address": queue("Mantou.Shared.billing.ordres.>")}, {"selector": "total > 1"}],
    ids=["topic", "selector"],
)
async def test_another_definition_is_refused_while_anything_is_at_stake(core, typo):
    [member] = await members(core, 1)
    with pytest.raises(IllegalState, match=r"orders\.>' with no selector, and has 1 member"):
        await members(core, 1, **typo)
    await core.connect().send(ORDERS, "a")
    await member.close()
    with pytest.raises(IllegalState, match="a backlog of 1"):
        await members(core, 1, **typo)

    [member] = await members(core, 1)
    member.consumer.client.hold(member.consumer, member.take()[0].tag, 5_000, 1)
    await member.close()
    with pytest.raises(IllegalState, match="wait for a retry"):
        await members(core, 1, **typo)

    await core.advance(5_000)
    assert await core.texts(BILLING) == ["a"]
    await create(core, **typo)
    await core.connect().send(ORDERS, "not for it")
    await core.advance(2_000)
    assert pending(core) == 0


async def test_a_held_message_outlasts_a_restart_and_a_typo(core):
    [member] = await members(core, 1)
    await core.connect().send(ORDERS, "a")
    member.consumer.client.hold(member.consumer, member.take()[0].tag, 5_000, 1)
    await core.settle()
    await core.restart()
    with pytest.raises(IllegalState, match="wait for a retry"):
        await create(core, queue("Mantou.Shared.billing.ordres.>"))
    await core.advance(5_000)

    assert await core.texts(BILLING) == ["a"]


async def test_a_held_message_does_not_reach_a_namesake_of_a_deleted_one(core):
    [member] = await members(core, 1)
    await core.connect().send(ORDERS, "a")
    member.consumer.client.hold(member.consumer, member.take()[0].tag, 5_000, 1)
    await member.close()
    core.connect().client.delete_destination(BILLING)
    [stranger] = await members(core, 1, queue("Mantou.Shared.billing.other"))
    await core.advance(6_000)

    assert stranger.texts() == []


async def test_a_typo_does_not_lose_a_held_message_that_is_due_and_has_yet_to_return(core):
    [member] = await members(core, 1)
    await core.connect().send(ORDERS, "a")
    member.consumer.client.hold(member.consumer, member.take()[0].tag, 5_000, 1)
    await core.settle()
    await core.restart(down_ms=6_000)
    [typo] = await members(core, 1, queue("Mantou.Shared.billing.ordres.>"))
    await core.advance(1_000)

    assert typo.texts() == ["a"]


async def test_a_non_durable_one_ends_with_its_last_member(core):
    options = {"name": "billing", "namespace": Namespace.SHARED_NON_DURABLE}
    await create(core)
    first, second = await members(core, 2, ORDERS, **options)
    await core.connect().send(ORDERS, "a", "b")
    await first.close()
    assert second.texts() == ["b", "a"]

    await second.close()
    await core.connect().send(ORDERS, "c")
    assert await core.texts(ORDERS, **options) == []
    assert [each.key for each in core.broker.subscriptions] == [KEY]
    assert pending(core) == 3


async def test_a_non_durable_one_leaves_nothing_after_a_crash(core):
    await members(core, 1, ORDERS, **LIVE)
    await core.connect().send(ORDERS, "a")
    await core.restart(crash=True)
    await core.advance(3_000)

    assert (list(core.broker.subscriptions), core.store.stored_rows()) == ([], 0)


@pytest.mark.parametrize("commits", [True, False])
async def test_a_transaction_outlasts_a_non_durable_one_and_leaves_its_namesake_alone(
    core, commits
):
    connection = core.connect()
    member = await connection.subscribe(ORDERS, **LIVE)
    await connection.send(ORDERS, "a")
    transaction = connection.client.begin("t")
    await member.ack(*member.take(), transaction=transaction)
    await connection.send(queue("out"), "done", transaction=transaction)
    await member.close()
    [namesake] = await members(core, 1, ORDERS, **LIVE)
    await connection.commit("t") if commits else connection.client.rollback("t")

    assert await core.texts(queue("out")) == ["done"] * commits
    assert namesake.texts() == []


@pytest.mark.parametrize("was_held", [False, True])
async def test_a_rejection_by_the_last_member_of_a_non_durable_one_is_dead_lettered(core, was_held):
    [member] = await members(core, 1, ORDERS, **LIVE)
    await core.connect().send(ORDERS, "poison", "unread")
    delivery = member.take()[0]
    if was_held:
        member.consumer.client.hold(member.consumer, delivery.tag, 0, 1)
        await core.advance(10)
        [delivery] = member.take()
    core.store.break_down()
    member.consumer.reject([delivery.tag], "It went wrong.")
    await member.close()
    await core.advance(300)
    core.store.mend()
    [namesake] = await members(core, 1, ORDERS, **LIVE)
    await core.advance(10_000)

    assert (await core.texts(DLQ), namesake.texts()) == (["poison"], [])
    await core.advance(3_000)
    assert core.store.stored_rows() == 0


async def test_a_crash_leaves_nothing_of_a_non_durable_one_that_had_yet_to_go(core):
    [member] = await members(core, 1, ORDERS, **LIVE)
    await core.connect().send(ORDERS, "poison")
    core.store.refuses = lambda batch: bool(batch.messages)
    await member.reject(*member.take())
    await member.close()
    await members(core, 1, ORDERS, **LIVE)
    await core.restart(crash=True)
    await core.advance(3_000)

    assert (core.broker.destinations.get(ORDERS).subscriptions, core.store.stored_rows()) == ({}, 0)


@pytest.mark.parametrize("options", [LIVE, {"name": "unshared"}], ids=["non-durable", "replaced"])
async def test_a_hold_on_its_way_to_the_store_never_reaches_a_namesake(core, options):
    connection = core.connect("me")
    first = await connection.subscribe(ORDERS, **options)
    await connection.send(ORDERS, "a")
    connection.client.hold(first.consumer, first.take()[0].tag, 100, 1)
    core.store.slowness = 5
    core.store.fill_disk()
    while not any(log.staged for log in core.broker.scheduler.queue.logs.values()):
        connection.post(queue("other"), "For this, the hold is tried and numbered again.")
        await turns(1)
    first.consumer.close()
    namesake = await connection.subscribe(topic("other"), **options)
    await core.advance(1_000)

    assert (namesake.texts(), core.broker.scheduler.queue.count) == ([], 0)


@pytest.mark.parametrize(
    ("name", "says"),
    [
        ("Mantou.Shared.billing", "and no topic"),
        ("Mantou.Shared.billing.", "and no topic"),
        ("Mantou.Shared.billing. ", "and no topic"),
        ("Mantou.Shared..orders", "cannot name a shared subscription"),
        ("Mantou.Shared.billing.orders,invoices", "beside something else"),
        ("Mantou.Shared.a.orders,Mantou.Shared.b.orders", "beside something else"),
        ("Mantou.Shared.billing.orders.>.eu", "> is not last"),
    ],
)
async def test_a_name_that_says_too_little_or_too_much_is_refused(core, name, says):
    with pytest.raises(InvalidDestination, match=says):
        await create(core, queue(name))
    assert (len(core.broker.subscriptions), len(core.broker.destinations)) == (0, 0)


async def test_no_local_is_refused(core):
    with pytest.raises(Unsupported, match="noLocal"):
        await create(core, no_local=True)


async def test_a_list_names_several_topics(core):
    [member] = await members(
        core, 1, queue("Mantou.Shared.billing.a, Mantou.Shared.billing.topic://b")
    )
    await core.connect().send(topic("b"), "1")
    await core.connect().send(topic("a"), "2")

    assert member.texts() == ["1", "2"]


async def test_a_send_to_such_a_queue_is_refused_unless_it_was_stored(core):
    stored = queue("Mantou.Shared.old.orders")
    with pytest.raises(InvalidDestination, match="Send to the subscription's topic"):
        await core.connect().send(stored, "a")
    core.broker.destinations.open(stored)
    await core.restart()
    await core.connect().send(stored, "a", "b", "c")

    for name in stored.name, "Mantou.Shared.old.>", "Mantou.Shared.>":
        [browser] = await members(core, 1, queue(name), browser=True)
        assert browser.texts() == ["a", "b", "c"]
    assert await core.texts(stored) == ["a", "b", "c"]
    assert len(core.broker.subscriptions) == 0


async def test_a_startup_destination_collects_before_any_member_has_run(core):
    await core.restart(startup_destinations=(BILLING,))
    await core.connect().send(ORDERS, "a")
    await core.restart()

    assert await core.texts(BILLING) == ["a"]


async def test_a_browser_sees_the_backlog_and_creates_nothing(core):
    with pytest.raises(InvalidDestination, match="There is no shared subscription"):
        await members(core, 1, browser=True)
    [member] = await members(core, 1, selector="n > 0", prefetch=2)
    for number in range(4):
        await core.connect().send(ORDERS, f"m{number}", properties={"n": number})
    await member.ack(member.take()[1])

    for name in BILLING, KEY.queue:
        [browser] = await members(core, 1, name, browser=True)
        assert (browser.texts(), browser.ends) == (["m1", "m3"], 1)
    assert pending(core) == 2


async def test_deleting_its_queue_unsubscribes_once_the_members_have_left(core):
    [member] = await members(core, 1)
    client = core.connect().client
    with pytest.raises(IllegalState, match="has 1 member"):
        client.delete_destination(BILLING)
    await member.close()
    client.delete_destination(queue("Mantou.Shared.billing.ordres.>"))
    assert core.broker.subscriptions.get(KEY)

    client.delete_destination(BILLING)
    assert not core.broker.subscriptions.get(KEY)


class Granted(OpenAccess):
    """A user's groups are what it may do, as in "read queue://a"."""

    def allows(self, user, right, address):
        return user is None or f"{right.value} {address}" in user.groups

    def is_administrator(self, user):
        return False


def holding(core, *grants, client_id=None):
    groups = frozenset(f"{right.value} {address}" for right, address in grants)
    return core.connect(client_id, user=User(str(sorted(groups)), groups))


async def test_a_member_reads_the_topic_and_the_name_and_only_an_admin_deletes(core):
    core.access = Granted()
    await core.restart()
    on_topic, on_name = (Right.READ, topic("orders.>")), (Right.READ, KEY.queue)
    for grants in [on_topic], [on_name], [(Right.READ, BILLING)]:
        with pytest.raises(AccessDenied):
            await holding(core, *grants).subscribe(BILLING)
    await (await holding(core, on_topic, on_name).subscribe(BILLING)).close()

    for grants in [on_topic], [on_name]:
        with pytest.raises(AccessDenied):
            await holding(core, *grants).subscribe(KEY.queue, browser=True)
    outsider = holding(core, on_name, (Right.READ, topic("other.>")))
    with pytest.raises(AccessDenied, match="a topic that you may not read"):
        await outsider.subscribe(queue("Mantou.Shared.billing.other.>"))
    with pytest.raises(AccessDenied, match=r"a topic that you may not read\.$"):
        await outsider.subscribe(KEY.queue, browser=True)
    with pytest.raises(AccessDenied):
        holding(core, on_topic, on_name).client.delete_destination(KEY.queue)
    holding(core, (Right.ADMIN, KEY.queue)).client.delete_destination(KEY.queue)
    assert len(core.broker.subscriptions) == 0


async def convert(core):
    subscriptions = core.broker.subscriptions
    subscriptions.share(subscriptions.get(SubscriptionKey("crm", "sync")), "billing")
    await core.broker.commits.commit()


async def test_a_converted_one_keeps_its_backlog_its_retries_and_its_dead_letters(core):
    crm = core.connect("crm")
    old = await crm.subscribe(topic("orders.>"), name="sync")
    await core.connect().send(ORDERS, "held", "dead", "done", "waiting")
    held, dead, done, _ = old.take()
    old.consumer.client.hold(old.consumer, held.tag, 5_000, 1)
    await old.reject(dead)
    await old.ack(done)
    with pytest.raises(IllegalState, match="in use"):
        await convert(core)
    await crm.close()
    await convert(core)
    await core.restart(crash=True)

    broker = core.broker
    assert [each.key for each in broker.subscriptions] == [KEY]
    assert (await broker.jobs.count(broker.subscriptions.get(KEY))).held == 1
    await apply_to_all(broker, broker.destinations.get(DLQ), broker.actions.retry())
    await core.advance(5_000)
    assert sorted(await core.texts(BILLING)) == ["dead", "held", "waiting"]


async def test_a_typo_is_refused_for_what_was_held_before_a_restart_and_a_conversion(core):
    old = await core.connect("crm").subscribe(topic("orders.>"), name="sync")
    await core.connect().send(ORDERS, "held")
    old.consumer.client.hold(old.consumer, old.take()[0].tag, 5_000, 1)
    await core.settle()
    await core.restart()
    await convert(core)

    with pytest.raises(IllegalState, match="wait for a retry"):
        await create(core, queue("Mantou.Shared.billing.ordres.>"))


async def test_a_program_that_still_uses_the_old_name_joins_as_a_member(core):
    await core.drain(topic("orders.>"), "crm", name="sync")
    await convert(core)
    crm = core.connect("crm")
    old = await crm.subscribe(topic("orders.>"), name="sync")
    [new] = await members(core, 1)
    await core.connect().send(ORDERS, "a", "b")
    assert (old.texts(), new.texts()) == (["a"], ["b"])

    await old.close()
    with pytest.raises(InvalidDestination):
        await crm.unsubscribe("sync")
    with pytest.raises(IllegalState, match="has become the shared subscription 'billing'"):
        await crm.subscribe(topic("other"), name="sync")
    with pytest.raises(IllegalState, match="has become"):
        core.broker.subscriptions.open(SubscriptionKey("crm", "sync"), topic("orders.>"), None)
    assert (len(core.broker.subscriptions), pending(core)) == (1, 2)

    await new.close()
    crm.client.delete_destination(BILLING)
    await crm.subscribe(topic("other"), name="sync")


async def test_a_conversion_replaces_nothing(core):
    await core.drain(ORDERS, "crm", name="sync")
    await create(core)
    with pytest.raises(IllegalState, match="already"):
        await convert(core)
    assert len(core.broker.subscriptions) == 2
