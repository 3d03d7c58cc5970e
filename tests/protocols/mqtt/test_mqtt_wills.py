"""A will is sent once if, and only if, its client ends without a word."""

import pytest

from mantou.core.model.settings import Policy
from tests.protocols.mqtt.device import Device, away, connect, listen

WILL = {"topic": "state/meter", "payload": "gone", "qos": 1}


async def heard(core):
    device = await connect(core, "monitor", stays=True)
    texts = await device.drained_texts()
    await device.disconnect()
    return texts


@pytest.fixture
async def core(core):
    await away(core, "monitor", "state/+")
    return core


@pytest.mark.parametrize(
    ("end", "expected"),
    [
        (lambda core, device: device.die(), ["gone"]),
        (lambda core, device: device.disconnect(), []),
        (lambda core, device: device.disconnect(0x04), ["gone"]),
        (lambda core, device: device.send(b"\0\0"), ["gone"]),
        (lambda core, device: connect(core, "meter"), ["gone"]),
        (lambda core, device: core.restart(), ["gone"]),
        (lambda core, device: core.restart(crash=True), ["gone"]),
    ],
    ids=["dies", "leaves", "asks for it", "errs", "is taken over", "stop", "crash"],
)
async def test_it_follows_any_end_but_a_goodbye_and_only_once(core, end, expected):
    await end(core, await connect(core, "meter", will=WILL))
    await core.restart(crash=True)

    assert await heard(core) == expected


async def test_it_has_its_properties_and_is_retained_if_it_asks(core):
    extra = {"retain": True, "expiry": 30, "correlation": b"\xff", "user": [("a", "1"), ("a", "2")]}
    await connect(core, "meter", will=WILL | extra)
    await core.restart(crash=True, down_ms=60_000)

    [got] = (await listen(core)).take()

    assert (got.payload, got.qos, got.retain) == (b"gone", 1, True)
    assert {"retain": True, **got.properties} == extra


@pytest.mark.parametrize(("expiry_s", "after_ms"), [(60, 10_000), (4, 4_000)])
async def test_it_waits_for_its_delay_or_the_end_of_its_session(core, expiry_s, after_ms):
    will = WILL | {"delay": 10}
    await (await connect(core, "meter", will=will, session_expiry=expiry_s)).die()
    await core.advance(after_ms - 1)
    assert await heard(core) == []

    await core.advance(1)

    assert await heard(core) == ["gone"]


@pytest.mark.parametrize(("stays", "expected"), [(True, []), (False, ["gone"])])
@pytest.mark.parametrize("crash", [False, True])
async def test_a_client_that_resumes_in_time_spares_it(core, stays, expected, crash):
    device = await connect(core, "meter", will=WILL | {"delay": 10}, stays=True)
    await (core.restart(crash=True) if crash else device.die())
    await connect(core, "meter", stays=stays)
    await core.advance(11_000)

    assert await heard(core) == expected


async def test_one_that_finds_no_room_waits_for_it(core):
    device = await connect(core, "meter", will=WILL)
    core.store.fill_disk()
    await device.die()
    await core.advance(6_000)
    core.store.mend()
    await core.advance(6_000)

    assert await heard(core) == ["gone"]


@pytest.mark.parametrize("timeout_ms", [0, None])
async def test_one_that_found_no_room_never_follows_its_clients_return(core, timeout_ms):
    await core.restart(default_policy=Policy(max_bytes=10, full_timeout_ms=timeout_ms))
    device = await connect(core, "meter", will=WILL)
    await device.publish("state/meter", "here")
    await device.die()
    await connect(core, "meter")
    assert await heard(core) == ["here"]

    await core.advance(20_000)
    await core.restart(crash=True)

    assert await heard(core) == []


@pytest.mark.parametrize(("name", "reason"), [("a/#", 0x90), ("$SYS/x", 0x87), ("x" * 2_000, 0x97)])
async def test_one_that_could_not_be_sent_is_refused_at_once(core, name, reason):
    device = await connect(core, "meter", will=WILL | {"topic": name})
    assert (device.connack.codes, device.link.is_closed) == ([reason], True)


async def test_one_with_as_many_properties_as_a_packet_may_have_is_sent(core):
    will = {**WILL, "user": [(f"k{n}", "v") for n in range(1_000)]}
    await (await connect(core, will=will)).die()
    assert await heard(core) == ["gone"]


async def test_a_disconnect_right_behind_the_connect_counts_though_the_client_hangs_up(core):
    device = Device(core)
    writer = device.writer
    last = writer.publish("state/meter", "21", 1, 1)
    core.store.stall()
    await device.send(writer.connect("meter", will=WILL), last, writer.disconnect())
    device.link.close()
    core.store.resume()
    assert await heard(core) == ["21"]
