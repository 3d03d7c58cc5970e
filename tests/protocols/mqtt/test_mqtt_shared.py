"""The sessions that have a filter `$share/NAME/...` take its messages in turn."""

from mantou.core.model.address import topic
from tests.core.harness import numbered
from tests.protocols.mqtt.device import away, connect, listen

JOBS = "$share/workers/jobs/#"


async def test_each_message_goes_to_one_member_of_each_group(core):
    members = [
        await listen(core, JOBS, version=version, client_id=str(version)) for version in (4, 5)
    ]
    other = await listen(core, "$share/v1.audit/jobs/#")
    await (await connect(core)).publish("jobs/a", *numbered(10))

    shares = [await member.drained_texts() for member in members]

    assert sorted(shares[0] + shares[1]) == other.texts() == numbered(10)
    assert len(shares[0]) == 5


async def test_what_a_member_leaves_unanswered_goes_to_another(core):
    first = await listen(core, JOBS)
    await (await connect(core)).publish("jobs/a", "x")
    second = await listen(core, JOBS)
    await first.die()

    assert second.texts() == ["x"]


async def test_a_member_with_no_room_is_passed_over(core):
    slow, quick = await listen(core, JOBS, receive_maximum=1), await listen(core, JOBS)
    await (await connect(core)).publish("jobs/a", *numbered(10))

    assert (len(slow.take()), len(quick.take())) == (1, 9)


async def test_its_backlog_lasts_for_as_long_as_a_session_has_it(core):
    await away(core, "worker", JOBS)
    await listen(core, "$share/passing/jobs/#")
    await (await connect(core)).publish("jobs/a", "x")
    await core.restart(crash=True)

    assert [each.key.name for each in core.broker.subscriptions] == ["mqtt", "workers/jobs/#"]
    device = await connect(core, "worker", stays=True)
    assert await device.drained_texts() == ["x"]
    await device.unsubscribe(JOBS)
    assert [each.key.name for each in core.broker.subscriptions] == ["mqtt"]


async def test_it_grants_qos_1_at_most_and_no_retained_messages(core):
    sender = await connect(core)
    await sender.publish("jobs/a", "old", retain=True)
    device = await connect(core)
    assert await device.subscribe(JOBS, 2, identifier=7) == 1
    await device.subscribe("jobs/b", 1)
    await sender.publish("jobs/b", "new", qos=2)

    got = device.take()

    assert sorted(
        (each.payload, each.qos, each.properties.get("identifier", [])) for each in got
    ) == [
        (b"new", 1, []),
        (b"new", 1, [7]),
    ]
    assert got[0].id != got[1].id


async def test_a_message_group_stays_with_one_member(core):
    members = [await listen(core, JOBS) for _ in range(2)]
    await (await connect(core)).publish("jobs/a", *numbered(6), user=[("JMSXGroupID", "g")])

    assert sorted([await member.drained_texts() for member in members]) == [[], numbered(6)]


async def test_one_that_has_ended_does_not_come_back_beside_its_namesake(core):
    text = "$share/g/a"
    device = await listen(core, text, client_id="d", stays=True)
    await (await connect(core)).publish("a", "bad")
    [bad], writer = device.take(), device.writer
    refusal = writer.ack("PUBACK", bad.id, 0x80)
    await device.send(refusal, writer.unsubscribe(2, text), writer.subscribe(3, {text: 1}))
    await core.restart(crash=True)
    assert len(core.broker.destinations.get(topic("a")).subscriptions) == 1
