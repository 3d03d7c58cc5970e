"""Whatever bytes come, a WebSocket's codec gives data or a refusal, wherever they are cut."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mantou.core.model.errors import ProtocolError
from mantou.wire.websocket import Framing, Handshake, PlainRequest
from tests.server.websockets import BINARY, CLOSE, CONTINUATION, HANDSHAKE, PING, TEXT, frame

FRAMES = st.builds(
    frame,
    st.sampled_from([TEXT, BINARY, BINARY, CONTINUATION, PING, CLOSE]),
    st.binary(max_size=130),
    is_last=st.booleans(),
)


def test_a_handshake_may_come_a_byte_at_a_time():
    request = HANDSHAKE[:-2] + b"Sec-WebSocket-Protocol: mqttv3.1, mqtt\r\n\r\n"
    handshake = Handshake(len(request))

    *early, upgrade = (handshake.feed(bytes([byte])) for byte in request)

    assert not any(early) and upgrade.protocol == "mqtt"
    assert b"Sec-WebSocket-Protocol: mqtt\r\n" in upgrade.acceptance
    with pytest.raises(ProtocolError, match="handshake is over"):
        Handshake(len(request) - 1).feed(request)


@given(st.integers(0, len(HANDSHAKE)), st.integers(0, 9), st.binary(max_size=9))
def test_a_damaged_handshake_is_refused_or_granted(start, length, damage):
    with suppress(ProtocolError, PlainRequest):
        upgrade = Handshake(1_000).feed(HANDSHAKE[:start] + damage + HANDSHAKE[start + length :])
        assert upgrade is None or upgrade.acceptance.startswith(b"HTTP/1.1 101 ")


@given(st.lists(FRAMES | st.binary(max_size=9), max_size=6).map(b"".join), st.integers(1, 20))
def test_frames_come_to_the_same_wherever_they_are_cut(stream, step):
    def outcome(pieces):
        framing, data, pongs = Framing(has_text=True), b"", []
        for received in map(framing.feed, pieces):
            data, pongs = data + b"".join(received.data), pongs + received.pongs
            if received.fault:
                return "fault", pongs
        return data, pongs, framing.peer_has_closed

    pieces = [stream[start : start + step] for start in range(0, len(stream), step)]
    assert outcome(pieces) == outcome([stream])


@pytest.mark.parametrize("size", [0, 125, 126, 2**16 - 1, 2**16])
@pytest.mark.parametrize("is_text", [False, True])
def test_a_message_in_pieces_is_framed_like_a_whole_one(size, is_text):
    framing, data = Framing(has_text=is_text), b"x" * size

    assert framing.large_head(size, is_text=is_text) + data == framing.message([data])


def test_mqtt_and_amqp_take_no_text():
    framing = Framing(has_text=False)

    received = framing.feed(frame(BINARY, b"first") + frame(TEXT, b"second"))

    assert received.data == [b"first"] and "need binary frames" in str(received.fault)
    assert int.from_bytes(framing.close(goes_away=False)[2:4]) == 1003
