"""A SEND that is filled into a template is stored just as if it had been read."""

from hypothesis import given, settings
from hypothesis import strategies as st

from mantou.core.model.address import Address
from mantou.core.model.errors import MalformedMessage
from mantou.core.model.settings import Limits
from mantou.wire.stomp.codec import Frame
from mantou.wire.stomp.destinations import Destinations
from mantou.wire.stomp.mapping import to_content
from mantou.wire.stomp.sends import SendReader
from tests.wire.stomp.test_message import FORMAT, bodies, headers, more_headers

PRODUCER = "ID:c:-1:1"
MAP = b'{"map": {"entry": [{"string": "size", "int": 5}]}}'


def destinations():
    return Destinations(lambda kind: Address(kind, "ID:c:1"))


def read_alone(frame, sequence, now_ms):
    content = to_content(frame, destinations(), Limits(), now_ms)
    content.producer_id, content.producer_sequence = PRODUCER, sequence
    return FORMAT.build(content)


def outcome(read, *arguments):
    try:
        message = read(*arguments)
    except MalformedMessage as error:
        return str(error)
    return (
        (message.payload, message.encoding, message.flags, message.due_ms, message.address),
        (message.priority, message.producer_id, message.producer_sequence, message.property_count),
    )


changes = st.sampled_from(
    [dict] * 4
    + [lambda given: dict(reversed(given.items()))]
    + [
        lambda given, change=change: given | change
        for change in ({"receipt": "2"}, {"priority": "7"}, {"priority": "x"}, {"JMSType": "t"})
    ]
)


@settings(max_examples=500)
@given(headers, more_headers, st.lists(st.tuples(changes, bodies | st.just(MAP)), min_size=3))
def test_each_send_of_a_run_is_stored_as_it_would_be_alone(given, more, sends):
    reader, given = SendReader(FORMAT, destinations(), PRODUCER), given | dict(more)
    for sequence, (change, body) in enumerate(sends, 1):
        frame, now_ms = Frame("SEND", given := change(given), body), 37**sequence % 10**9
        found = outcome(reader.read, frame, Limits(), now_ms)
        assert found == outcome(read_alone, frame, sequence, now_ms)


def test_headers_are_not_read_again_for_another_receipt_or_length():
    reader, were_read = SendReader(FORMAT, destinations(), PRODUCER), []
    for size, region in enumerate(["eu", "eu", "eu", "us", "us"]):
        given = {"destination": "q", "region": region}
        given |= {"receipt": str(size), "content-length": str(size)}
        message = reader.read(Frame("SEND", given, b"x" * size), Limits(), 1)
        were_read.append(message.decoded is not None)
    assert were_read == [True, False, False, True, False]
