"""The order of RECEIPTs and ERRORs, on a real core whose store stalls on request."""

import pytest

from fuzz.bench import FakeLink
from mantou.core.model.address import queue
from mantou.core.model.settings import MB, Policy
from mantou.protocols.link import Context
from mantou.protocols.stomp.session import StompSession
from mantou.security import build
from mantou.security.settings import SecuritySettings
from tests.core.harness import Harness
from tests.protocols.stomp.wire import PERSISTENT, encode, take_frame


class Link(FakeLink):
    def drop(self, error):
        """As the server's: the session closes the link, when it has said what it owes."""
        self.session.farewell(error)
        self._closed()


class Peer:
    def __init__(self, core):
        authenticator = build(SecuritySettings()).authenticator
        context = Context(broker=core.broker, authenticator=authenticator, max_frame_bytes=MB)
        self.core = core
        self.link = Link(StompSession, context)

    def post(self, command, headers=None, body=b""):
        self.link.feed(encode(command, headers, body))

    def send(self, name, receipt, body="m"):
        self.post("SEND", {"destination": f"/queue/{name}", "receipt": receipt} | PERSISTENT, body)

    async def frames(self):
        await self.core.settle()
        return list(iter(lambda: take_frame(self.link.written, "1.2"), None))

    async def answers(self):
        frames = await self.frames()
        return [(f.command, f.get("receipt-id")) for f in frames if f.command != "MESSAGE"]


@pytest.fixture
async def core():
    policies = (
        (queue("small"), Policy(max_bytes=600, full_timeout_ms=None)),
        (queue("pulled"), Policy(queue_prefetch=0)),
    )
    core = await Harness(policies=policies).start()
    yield core
    core.store.resume()
    await core.stop()


@pytest.fixture
async def peer(core):
    peer = Peer(core)
    peer.post("CONNECT", {"accept-version": "1.2"})
    assert await peer.answers() == [("CONNECTED", None)]
    return peer


async def test_an_error_follows_earlier_receipts_and_precedes_later_ones(core, peer):
    core.store.stall()
    peer.send("orders", "first")
    peer.post("SEND")
    peer.post("SEND", {"receipt": "refused"})
    peer.post("BEGIN", {"transaction": "t", "receipt": "last"})
    assert await peer.answers() == []

    core.store.resume()
    assert await peer.answers() == [
        ("RECEIPT", "first"),
        ("ERROR", None),
        ("ERROR", "refused"),
        ("RECEIPT", "last"),
    ]


@pytest.mark.parametrize("fatal", [b"FLY\nreceipt:r\n\n\0", b"SEND\nno colon\n\n\0"])
async def test_so_does_the_error_that_closes_the_connection(core, peer, fatal):
    core.store.stall()
    peer.send("orders", "first")
    peer.link.feed(fatal)
    assert await peer.answers() == []
    assert not peer.link.is_closed

    core.store.resume()
    assert await peer.answers() == [("RECEIPT", "first"), ("ERROR", None)]
    assert peer.link.is_closed


async def test_a_send_that_waits_for_room_does_not_put_off_the_closing_error(peer):
    peer.send("small", "fits", "x" * 400)
    peer.send("small", "waits", "x" * 400)
    peer.post("FLY")
    assert await peer.answers() == [("RECEIPT", "fits"), ("ERROR", "waits"), ("ERROR", None)]
    assert peer.link.is_closed


async def test_a_worker_gets_its_receipts_while_an_error_waits_behind_a_waiting_send(core, peer):
    peer.post("SUBSCRIBE", {"destination": "/queue/small", "id": "s", "ack": "client"})
    peer.send("small", "fits", "x" * 400)
    [message] = [frame for frame in await peer.frames() if frame.command == "MESSAGE"]
    peer.send("small", "waits", "x" * 400)
    peer.post("SEND", {"receipt": "refused"})
    peer.post("BEGIN", {"transaction": "t", "receipt": "begun"})
    assert await peer.answers() == [("RECEIPT", "begun")]

    peer.post("ACK", {"id": message.get("ack"), "receipt": "ack"})
    await core.advance(1_000)
    answers = await peer.answers()
    answers.remove(("RECEIPT", "ack"))
    assert answers == [("RECEIPT", "waits"), ("ERROR", "refused")]


def flood_with_refused_frames(peer):
    peer.link.feed(b"".join(encode("SEND", {"receipt": f"{n}" + "r" * 50_000}) for n in range(30)))


async def test_frames_wait_once_too_many_errors_wait_for_the_store(core, peer):
    core.store.stall()
    peer.send("orders", "first")
    flood_with_refused_frames(peer)
    peer.post("SUBSCRIBE", {"destination": "/queue/later", "id": "s"})
    assert await peer.answers() == []
    assert core.broker.destinations.get(queue("later")) is None

    core.store.resume()
    assert [command for command, _ in await peer.answers()] == ["RECEIPT"] + 30 * ["ERROR"]
    assert core.broker.destinations.get(queue("later")) is not None


async def test_too_many_errors_behind_a_waiting_send_close_the_connection(peer):
    peer.send("small", "fits", "x" * 400)
    peer.send("small", "waits", "x" * 400)
    await peer.frames()
    flood_with_refused_frames(peer)
    assert "Wait for that receipt" in (await peer.frames())[-1].get("message")
    assert peer.link.is_closed


async def test_a_policys_prefetch_of_0_gives_one_message_at_a_time(core, peer):
    await core.connect().send(queue("pulled"), "a", "b")
    peer.post("SUBSCRIBE", {"destination": "/queue/pulled", "id": "s", "ack": "client"})
    [first] = await peer.frames()
    peer.post("ACK", {"id": first.get("ack")})
    [second] = await peer.frames()
    assert (first.text, second.text) == ("a", "b")
