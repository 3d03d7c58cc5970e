import pytest
from hypothesis import given
from hypothesis import strategies as st

from mantou.core.model.errors import ProtocolError
from mantou.core.model.settings import Limits
from mantou.wire.stomp.codec import VERSIONS, Decoder, Frame, encode

WHOLE, BYTEWISE = 10**9, 1


def decode(data, version="1.2", step=WHOLE, logged_in=True, **limits):
    decoder = Decoder(Limits(**limits))
    decoder.version, decoder.logged_in = version, logged_in
    frames = []
    for start in range(0, len(data), step):
        decoder.feed(data[start : start + step])
        frames.extend(iter(decoder.next_frame, None))
    return frames


TEXT = st.text("a:\\\n\r cn馒😀")


@given(
    st.lists(st.tuples(st.dictionaries(TEXT.filter(bool), TEXT), st.binary()), max_size=3),
    st.integers(1, 40),
    st.sampled_from(["1.1", "1.2"]),
)
def test_frames_survive_wherever_the_stream_is_cut(parts, step, version):
    frames = [Frame("SEND", h | {"content-length": str(len(b))}, b) for h, b in parts]
    data = b"".join(encode(f.command, f.headers, version, f.body) for f in frames)
    assert decode(data, version, step) == frames


@given(st.text("a:\\\n\r\0\ud800", min_size=1), st.text("a:\\\n\r\0\ud800"))
def test_no_header_can_break_the_framing_in_any_version(name, value):
    for version in VERSIONS:
        data = encode("MESSAGE", {name: value, "last": "1"}, version, b"body")
        assert (data.count(b"\0"), data.count(b"\n")) == (1, 5)
        [frame] = decode(data, version)
        assert (len(frame.headers), frame.body, frame.fault) == (2, b"body", None)


@pytest.mark.parametrize("step", [WHOLE, BYTEWISE])
def test_heart_beats_and_crlf_are_understood_and_the_first_of_a_repeated_header_wins(step):
    data = b"\r\n\nSEND\r\nk:1\r\nk:2\r\n\r\na\r\n\r\nb\0\n\nDISCONNECT\n\n\0"
    assert decode(data, step=step) == [
        Frame("SEND", {"k": "1"}, b"a\r\n\r\nb"),
        Frame("DISCONNECT", {}),
    ]


@pytest.mark.parametrize(
    ("version", "value"), [("1.0", r"a\cb\r\t"), ("1.1", " a:b\\r\\t "), ("1.2", " a:b\r\\t ")]
)
def test_each_version_has_its_own_escapes(version, value):
    assert decode(b"SEND\nk: a\\cb\\r\\t \n\n\0", version)[0].headers == {"k": value}


@given(
    st.lists(
        st.sampled_from(
            [b"SEND\n", b"ACK\n", b"\n", b"\n", b"\0", b"\r", b"k:v\n", b"content-length:1\n", b"x"]
            + [b"SEND\n\nbun\0", b"ACK\nid:1\n\n\0\n", b"SEND\ncontent-length:2\n\n\0\0\0"] * 3
        ),
        max_size=12,
    ).map(b"".join),
    st.integers(2, 200),
)
def test_whole_frames_read_as_they_do_a_byte_at_a_time(data, step):
    def outcome(step):
        try:
            return decode(data, step=step)
        except ProtocolError as error:
            return str(error)

    assert outcome(step) == outcome(BYTEWISE)


def test_a_login_may_be_escaped():
    assert decode(b"STOMP\npasscode:a\\cb\n\n\0", "1.0")[0].headers == {"passcode": "a:b"}


def test_a_header_that_is_not_utf_8_spoils_only_its_own_frame():
    bad, good = decode(b"SEND\nk:\xff\nreceipt:1\n\n\0SEND\n\n\0")
    assert "'k' is not UTF-8" in bad.fault
    assert (bad.headers["receipt"], good.fault) == ("1", None)


@pytest.mark.parametrize("length", [b"-1", b"x", b"", b"9" * 5_000, "²".encode(), b"1"])
def test_a_wrong_content_length_is_named(length):
    with pytest.raises(ProtocolError, match="content-length"):
        decode(b"SEND\ncontent-length:" + length + b"\n\nab\0")


@pytest.mark.parametrize("step", [WHOLE, BYTEWISE])
@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
@pytest.mark.parametrize("name", ["max_headers", "max_header_bytes", "max_frame_bytes"])
def test_each_limit_is_exact(name, newline, step):
    data = newline.join([b"SEND", b"a:1", b"b:2345678", b"c:3", b"", b"body\0"])
    fits = {"max_headers": 3, "max_header_bytes": 9, "max_frame_bytes": len(data) - 1}[name]
    assert len(decode(data * 2, step=step, **{name: fits})) == 2
    with pytest.raises(ProtocolError, match=name):
        decode(data, step=step, **{name: fits - 1})


@pytest.mark.parametrize(
    ("start", "words"),
    [
        (b"SEND\ncontent-length:999999999999\n\n", "max_frame_bytes"),
        (b"SEND\n" + b"a:b\n" * 1_002, "max_headers"),
        (b"SEND\nbig:" + b"x" * 70_000, "'big'.*max_header_bytes"),
        (b"\x16\x03\x01" * 30, "not a STOMP command"),
    ],
    ids=["frame", "count", "line", "command"],
)
def test_a_frame_over_a_limit_is_refused_before_it_is_complete(start, words):
    with pytest.raises(ProtocolError, match=words):
        decode(start, step=1_000)


def test_frames_are_small_until_the_login():
    data = b"SEND\n\n" + b"x" * 70_000 + b"\0"
    assert len(decode(data)) == 1
    with pytest.raises(ProtocolError, match="max_login_frame_bytes"):
        decode(data, logged_in=False)
