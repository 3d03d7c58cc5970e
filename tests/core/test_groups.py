from mantou.core.address import queue

WORK = queue("work")


async def send(core, group, *texts, sequence=0):
    await core.connect().send(WORK, *texts, group_id=group, group_sequence=sequence)


async def workers(core, count, **options):
    return [await core.connect().subscribe(WORK, **options) for _ in range(count)]


async def test_a_new_group_goes_to_the_consumer_with_the_fewest(core):
    [veteran] = await workers(core, 1)
    for group in "ab":
        await send(core, group, group)
    [newcomer] = await workers(core, 1)
    for group in "cde":
        await send(core, group, group)

    assert (veteran.texts(), newcomer.texts()) == (["a", "b", "e"], ["c", "d"])


async def test_a_closed_group_no_longer_counts_against_its_owner(core):
    first, second = await workers(core, 2)
    await send(core, "a", "a")
    await send(core, "b", "b", sequence=-1)
    await send(core, "c", "c")

    assert (first.texts(), second.texts()) == (["a"], ["b", "c"])


async def test_sequence_1_moves_a_group_only_once_its_owner_holds_none_of_it(core):
    [owner] = await workers(core, 1)
    await send(core, "other", "other")
    await send(core, "g", "first", sequence=1)
    [newcomer] = await workers(core, 1)

    await send(core, "g", "while held", sequence=1)
    assert [each.text for each in await owner.drain()] == ["other", "first", "while held"]
    await send(core, "g", "afresh", sequence=1)
    [delivery] = newcomer.take()
    assert (delivery.text, delivery.content.first_in_group) == ("afresh", True)


async def test_a_purge_reaches_what_waits_for_a_busy_owner(core):
    owner, _ = await workers(core, 2, prefetch=1)
    await send(core, "g", "a", "b", "c")
    core.broker.destinations.get(WORK).purge()
    await send(core, "g", "d")

    assert [delivery.text for delivery in await owner.drain()] == ["a", "d"]


async def test_a_pause_reaches_what_waits_for_a_busy_owner_who_then_keeps_it(core):
    owner, other = await workers(core, 2, prefetch=1)
    await send(core, "g", "a", "b")
    await send(core, "g", "last", sequence=-1)
    work = core.broker.destinations.get(WORK)

    work.set_paused(True)
    work.set_paused(False)
    assert other.take() == []
    work.set_paused(True)
    assert [delivery.text for delivery in await owner.drain()] == ["a"]
    work.set_paused(False)
    assert owner.texts() + other.texts() == ["b"]
