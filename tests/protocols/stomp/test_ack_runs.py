"""ACKs that come together are taken as one, with just the outcome of taking each alone."""

import pytest

from mantou.core.model.address import queue
from tests.core.harness import Harness
from tests.protocols.stomp.test_receipts import Peer
from tests.protocols.stomp.wire import encode


async def outcome(mode, numbers, cut):
    """The ERRORs for ACKs of these of five messages, and what is left in the queue."""
    core = await Harness().start()
    try:
        await core.connect().send(queue("q"), *"01234")
        peer = Peer(core)
        peer.post("CONNECT", {"accept-version": "1.2"})
        await peer.frames()
        peer.post("SUBSCRIBE", {"destination": "/queue/q", "id": "s", "ack": mode})
        ids = [frame.get("ack") for frame in await peer.frames()] + ["1-999", "2-1"]
        peer.post("BEGIN", {"transaction": "t"})
        peer.post("NACK", {"id": ids[4], "transaction": "t"})
        stream = b"".join(encode("ACK", {"id": ids[number]}) for number in numbers)
        for start in range(0, len(stream), cut):
            peer.link.feed(stream[start : start + cut])
        errors = len(await peer.frames())
        peer.post("DISCONNECT")
        await peer.frames()
        return errors, "".join(await core.texts(queue("q")))
    finally:
        await core.stop()


@pytest.mark.parametrize("cut", [1, 20, 1_000])
@pytest.mark.parametrize(
    ("mode", "numbers", "errors", "left"),
    [
        ("client-individual", [3, 0, 2], 0, "14"),
        ("client-individual", [0, 1, 0, 2], 1, "34"),
        ("client-individual", [0, 5, 1], 1, "234"),
        ("client-individual", [0, 1, 6, 2], 1, "34"),
        ("client-individual", [3, 4], 1, "0124"),
        ("client", [1, 0, 2], 1, "34"),
    ],
    ids=["any order", "twice", "unknown", "no such subscription", "being rejected", "cumulative"],
)
async def test_each_ack_of_a_run_takes_effect_or_is_refused(mode, numbers, errors, left, cut):
    assert await outcome(mode, numbers, cut) == (errors, left)
