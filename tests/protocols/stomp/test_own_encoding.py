"""From a STOMP sender to a STOMP subscriber, no code of OpenWire's runs, whatever lies between."""

import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from mantou.core.model.address import queue
from mantou.core.model.settings import RedeliveryPolicy
from mantou.wire import openwire
from tests.core.harness import Harness
from tests.protocols.stomp.test_receipts import Peer
from tests.protocols.stomp.wire import PERSISTENT

HEADERS = {"correlation-id": "a:b", "reply-to": "/topic/r", "JMSXGroupID": "g", "size": "11"}
DURABLE = {"activemq.subscriptionName": "d"}


@contextmanager
def calls_into_openwire():
    """Its codec, mapping and bodies are never compiled, so this holds in either build."""
    folder, calls = str(Path(openwire.__file__).parent), []

    def note(frame, event, argument):
        code = frame.f_code
        # Each start makes the encoding, which then lies unused.
        if code.co_filename.startswith(folder) and code.co_qualname != "OpenWireEncoding.__init__":
            calls.append(code.co_qualname)

    sys.setprofile(note)
    try:
        yield calls
    finally:
        sys.setprofile(None)


async def connect(core):
    peer = Peer(core)
    peer.post("CONNECT", {"accept-version": "1.2", "client-id": "c"})
    await peer.frames()
    return peer


def send(peer, destination, headers=None):
    peer.post("SEND", {"destination": destination} | PERSISTENT | HEADERS | (headers or {}), "bun")


def subscribe(peer, destination, headers=None):
    fixed = {"destination": destination, "id": destination, "ack": "client-individual"}
    peer.post("SUBSCRIBE", fixed | (headers or {}))


async def restart(core, peer):
    peer.post("DISCONNECT")
    await peer.frames()
    await core.restart()
    return await connect(core)


async def live(core, peer):
    subscribe(peer, "/topic/t")
    send(peer, "/topic/t", {"persistent": "false"})
    return peer


async def selected_after_a_restart(core, peer):
    send(peer, "/queue/q")
    subscribe(peer := await restart(core, peer), "/queue/q", {"selector": "size > 10"})
    return peer


async def durable(core, peer):
    subscribe(peer, "/topic/t", DURABLE)
    await peer.frames()
    peer.post("UNSUBSCRIBE", {"id": "/topic/t"})
    send(peer, "/topic/t")
    subscribe(peer := await restart(core, peer), "/topic/t", DURABLE)
    return peer


async def in_a_transaction(core, peer):
    subscribe(peer, "/queue/q")
    peer.post("BEGIN", {"transaction": "t"})
    send(peer, "/queue/q", {"transaction": "t"})
    peer.post("COMMIT", {"transaction": "t"})
    return peer


async def by_a_virtual_topic(core, peer):
    subscribe(peer, "/queue/Consumer.A.VirtualTopic.t")
    send(peer, "/topic/VirtualTopic.t")
    return peer


async def retained(core, peer):
    send(peer, "/topic/t", {"ActiveMQ.Retain": "true"})
    subscribe(peer := await restart(core, peer), "/topic/t", {"activemq.retroactive": "true"})
    return peer


async def scheduled(core, peer):
    send(peer, "/queue/q", {"AMQ_SCHEDULED_DELAY": "1000"})
    subscribe(peer := await restart(core, peer), "/queue/q")
    await core.advance(2_000)
    return peer


async def rejected(core, peer, name="/queue/q"):
    send(peer, name)
    subscribe(peer, name)
    [frame] = await peer.frames()
    peer.post("NACK", {"id": frame.get("ack")})
    subscribe(peer := await restart(core, peer), "/queue/ActiveMQ.DLQ")
    return peer


async def first_of_its_group(core, peer):
    subscribe(peer, "/queue/q")
    send(peer, "/queue/q")
    return peer


async def retried(core, peer):
    subscribe(peer := await rejected(core, peer, "/queue/retried"), "/queue/retried")
    await core.advance(2_000)
    return peer


async def expired(core, peer):
    send(peer, "/queue/q", {"expires": str(core.clock.now_ms() + 1_000)})
    subscribe(peer, "/queue/ActiveMQ.DLQ")
    await core.advance(60_000)
    return peer


@pytest.fixture
async def core():
    core = await Harness(redelivery_policies=((queue("retried"), RedeliveryPolicy()),)).start()
    yield core
    await core.stop()


@pytest.mark.parametrize(
    "way",
    [
        *(live, selected_after_a_restart, durable, in_a_transaction, by_a_virtual_topic),
        *(retained, scheduled, first_of_its_group, rejected, retried, expired),
    ],
)
async def test_stomp_to_stomp_never_passes_through_openwire(core, way):
    with calls_into_openwire() as calls:
        peer = await way(core, await connect(core))
        [frame] = await peer.frames()
    assert frame.body == b"bun" and {name: frame.get(name) for name in HEADERS} == HEADERS
    assert calls == []


async def test_a_message_of_another_protocol_does_pass_through_it(core):
    subscribe(peer := await connect(core), "/queue/q")
    with calls_into_openwire() as calls:
        await core.connect().send(queue("q"), "bun")
        [frame] = await peer.frames()
    assert frame.body == b"bun" and calls
