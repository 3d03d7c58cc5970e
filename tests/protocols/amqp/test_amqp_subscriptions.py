import pytest

from mantou.core.model.address import queue, topic
from tests.core.harness import numbered
from tests.protocols.amqp.client import connect
from tests.protocols.amqp.frames import NO_LOCAL, make, selector

NEWS = topic("news")
DURABLE = {"address": "topic://news", "durable": 2, "expiry_policy": "never"}
GLOBAL = ["shared", "global"]


def names(core):
    return sorted(each.name for each in core.broker.subscriptions)


async def test_a_durable_subscription_gets_what_came_while_it_was_away_over_any_protocol(core):
    session = await connect(core, "reader")
    await (await session.receiver(name="all", **DURABLE)).detach()
    await core.connect().send(NEWS, *numbered(3))
    await core.restart(crash=True)
    session = await connect(core, "reader")
    receiver = await session.receiver(name="all", credit=1, **DURABLE)
    await receiver.answer("accepted", *receiver.take())
    await session.client.close()
    assert await core.texts(NEWS, "reader", name="all") == ["m1", "m2"]


async def test_an_attach_is_answered_only_once_its_subscription_is_stored(core):
    session = await connect(core, "reader")
    core.store.stall()
    receiver = await session.receiver(name="all", **DURABLE)
    assert receiver.attached is None
    core.store.resume()
    await core.connect().send(NEWS, "bun")
    assert receiver.bodies() == ["bun"]


async def test_a_link_with_no_source_resumes_a_subscription_and_to_close_it_unsubscribes(core):
    session = await connect(core, "reader")
    filters = selector("size > 1") | NO_LOCAL
    await (await session.receiver(name="big", filter=filters, **DURABLE)).detach()
    await core.connect().send(NEWS, "bun", properties={"size": 2})
    await (await session.sender("topic://news")).send("own", application={"size": 2})
    found = await session.receiver(name="big")
    source = found.attached.source
    assert (source.address, source.filter["jms-selector"].value) == ("topic://news", "size > 1")
    assert found.bodies() == ["bun"]
    assert await found.detach(closed=True) is None
    await core.restart(crash=True)
    missing = await (await connect(core, "reader")).receiver(name="big")
    assert missing.error.condition == "amqp:not-found"


async def test_a_link_that_closes_for_a_fault_keeps_its_subscription(core):
    receiver = await (await connect(core, "reader")).receiver(name="all", **DURABLE)
    await receiver.detach(closed=True, error=make("error", condition="amqp:decode-error"))
    assert names(core) == ["all"]


async def test_a_subscription_in_use_refuses_a_second_link_which_cannot_delete_it(core):
    session = await connect(core, "reader")
    await session.receiver(name="all", **DURABLE)
    second = await session.receiver(name="all", **DURABLE)
    assert second.error.condition == "amqp:resource-locked"
    await second.detach(closed=True)
    assert names(core) == ["all"]


@pytest.mark.parametrize("durable", [0, 2])
async def test_a_global_shared_subscription_has_members_of_any_container_and_protocol(
    core, durable
):
    source = {"address": "topic://news", "durable": durable, "capabilities": GLOBAL, "credit": 1}
    sessions = [await connect(core), await connect(core)]
    members = [await each.receiver(name="com.acme.Work|global2", **source) for each in sessions]
    await core.connect().send(NEWS, *numbered(3))
    assert [member.bodies() for member in members] == [["m0"], ["m1"]]
    for session in sessions:
        await session.client.close()
    joined = await core.texts(queue("Mantou.Shared.com%2Eacme%2EWork.news"))
    assert joined == (numbered(3) if durable else [])


async def test_a_shared_subscription_that_is_not_global_is_its_container_s_own(core):
    first, second = await connect(core, "a"), await connect(core, "b")
    shared = {"capabilities": ["shared"], **DURABLE}
    members = [await first.receiver(name=name, **shared) for name in ("work", "work|2")]
    members.append(await second.receiver(name="work", **shared))
    await core.connect().send(NEWS, *numbered(2))
    assert [member.bodies() for member in members] == [["m0"], ["m1"], ["m0", "m1"]]
    assert (await first.receiver(name="work", **DURABLE)).error.condition == "amqp:resource-locked"


async def test_a_shared_subscription_is_deleted_only_once_it_has_no_other_member(core):
    shared = {"name": "work|global", "capabilities": GLOBAL, **DURABLE}
    member = await (await connect(core)).receiver(**shared)
    session = await connect(core)
    assert await (await session.receiver(**shared)).detach(closed=True) is None
    lookup = {"name": "work|global", "credit": 0, "link": {"desired": GLOBAL}}
    error = await (await session.receiver(**lookup)).detach(closed=True)
    assert (error.condition, names(core)) == ("amqp:resource-locked", ["work"])
    await member.detach()
    assert await (await session.receiver(**lookup)).detach(closed=True) is None
    assert names(core) == []


async def test_names_that_differ_are_different_shared_subscriptions(core):
    session = await connect(core)
    given = ["a.b", "a%2Eb", "a%252Eb", " a", "%20a", "a*", "a>", "a,b", "50%"]
    for name in given:
        assert (await session.receiver(name=name, capabilities=GLOBAL, **DURABLE)).error is None
    assert len(names(core)) == len(given)
    assert "50%" in names(core)
