import json
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mantou.core.model import events
from mantou.core.model.address import Address, queue, topic
from mantou.core.model.content import Body, BodyKind, Byte, Char, Content, Long, Short
from mantou.core.model.errors import MalformedMessage, Unsupported
from mantou.core.model.settings import Limits
from mantou.core.selector.values import to_single
from mantou.wire.stomp import maps
from mantou.wire.stomp.codec import Decoder, Frame
from mantou.wire.stomp.destinations import Destinations
from mantou.wire.stomp.mapping import render, to_content


def sent(headers=None, body=b""):
    frame = Frame("SEND", {"destination": "/queue/q", **(headers or {})}, body)
    return to_content(frame, Destinations(lambda kind: Address(kind, "ID:1")), Limits(), 1_000)


def shown(as_xml=False, **fields):
    decoder = Decoder(Limits())
    decoder.version = "1.2"
    content = Content(destination=queue("q"), **fields)
    decoder.feed(b"MESSAGE\n" + render(content, "1.2", as_xml=as_xml, own_names={})[0])
    return decoder.next_frame()


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        (" /topic/a ", [topic("a")]),
        ("bare", [queue("bare")]),
        ("topic://a", [topic("a")]),
        ("/topic/a, /queue/b,/topic/c,", [topic("a"), queue("b"), topic("c")]),
    ],
)
def test_a_destination_is_read_as_activemq_reads_it(text, parts):
    assert sent({"destination": text}).destination.parts() == parts


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("destination", "/queue/"),
        ("destination", ","),
        ("reply-to", "/topic/"),
        ("priority", "high"),
        ("expires", "1.5"),
        ("expires", "9" * 19),
        ("timestamp", "1_000"),
        ("persistent", "yes"),
        ("JMSDeliveryMode", "3"),
        ("JMSXGroupSeq", str(2**31)),
        ("AMQ_SCHEDULED_DELAY", "-1"),
        ("amq-msg-type", "map"),
        ("transformation", "jms-yaml"),
    ],
)
def test_a_bad_value_is_refused_with_its_headers_name(name, value):
    with pytest.raises(MalformedMessage, match=f"header {name} must be"):
        sent({name: value})


def test_java_objects_are_never_built():
    with pytest.raises(Unsupported, match="jms-object-json"):
        sent({"transformation": "jms-object-json"}, b"{}")


def test_a_sender_cannot_forge_what_only_the_broker_may_say():
    content = sent({"JMSXUserID": "root", "message-id": "ID:x", "redelivered": "true", "k": "v"})
    assert (content.user_id, content.shown_id, content.properties) == (None, None, {"k": "v"})


@pytest.mark.parametrize(
    ("headers", "body", "value"),
    [
        ({}, "😀".encode(), "😀"),
        ({}, b"\xff", b"\xff"),
        ({"content-length": "1"}, b"a", b"a"),
        ({"content-length": "2", "amq-msg-type": "text"}, b"a\0", "a\0"),
        ({"amq-msg-type": "bytes"}, b"a", b"a"),
    ],
)
def test_a_body_is_text_or_bytes_and_loses_nothing(headers, body, value):
    assert sent(headers, body).body.read() == value


def test_text_with_a_nul_gets_a_length_and_says_that_it_is_text():
    frame = shown(body=Body(BodyKind.TEXT, "a\0😀"))
    assert (frame.body, frame.headers["amq-msg-type"]) == ("a\0😀".encode(), "text")


def test_properties_are_shown_as_java_prints_them_and_cannot_misdescribe_the_frame():
    typed = {"b": True, "f": to_single(0.1), "l": Long(7), "n": None, "raw": b"\0\1"}
    forged = {"content-length": 99, "destination": "/queue/other", "ack": "1"}
    headers = shown(properties=typed | forged).headers
    assert [headers[name] for name in typed] == ["true", "0.1", "7", "null", "AAE="]
    assert [headers.get(name) for name in forged] == [None, "/queue/q", None]


def test_an_object_is_shown_as_its_bytes():
    frame = shown(body=Body(BodyKind.OBJECT, b"\xac\xed\0"))
    assert frame.body == b"\xac\xed\0"
    assert frame.headers["content-type"] == "application/x-java-serialized-object"


def test_a_body_that_cannot_be_read_still_makes_a_frame_that_says_why():
    class Broken(Body):
        def read(self):
            raise MalformedMessage("It is cut short.")

    frame = shown(body=Broken(BodyKind.MAP))
    assert (frame.body, frame.headers["transformation-error"]) == (b"", "It is cut short.")


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ({}, '{"map":""}'),
        ({"a": "b"}, '{"map":{"entry":{"string":["a","b"]}}}'),
        ({"a": "b", "n": 5}, '{"map":{"entry":[{"string":["a","b"]},{"string":"n","int":5}]}}'),
    ],
)
def test_a_map_has_activemqs_json_shape_both_ways(value, text):
    frame = shown(body=Body(BodyKind.MAP, value))
    assert (frame.body.decode(), frame.headers["transformation"]) == (text, "jms-map-json")
    assert sent({"transformation": "jms-map-json"}, text.encode()).body.read() == value


def test_the_wrapped_shape_is_a_map_too():
    text = b'{"map": [{"entry": [{"int": "5", "string": "n"}]}]}'
    assert sent({"transformation": "jms-map-json"}, text).body.read() == {"n": 5}


@pytest.mark.parametrize("text", ['{"n": 1.50}', '{"map": {"a": "b"}}', '{"n":' + "9" * 30 + "}"])
def test_a_plain_json_object_travels_as_the_text_that_it_is(text):
    content = sent({"transformation": "jms-map-json"}, text.encode())
    assert (content.body.kind, content.body.read()) == (BodyKind.TEXT, text)
    assert content.properties == {"transformation": "jms-map-json"}


WORDS = st.text('a <&\r\n"馒😀', max_size=4)
VALUES = st.recursive(
    st.sampled_from(
        [None, True, 1, Byte(-1), Short(2), Long(3), 0.1, to_single(0.1), float("inf"), Char("c")]
    )
    | WORDS
    | st.binary(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=6,
)


def with_types(value):
    if isinstance(value, dict):
        return {key: with_types(item) for key, item in value.items()}
    return [*map(with_types, value)] if isinstance(value, list) else (type(value), value)


@given(st.dictionaries(WORDS, VALUES, max_size=3))
def test_a_map_keeps_its_values_and_their_types_through_json_and_xml(value):
    for write, read in [(maps.to_json, maps.from_json), (maps.to_xml, maps.from_xml)]:
        assert with_types(read(write(value).encode(), 32)) == with_types(value)


@pytest.mark.parametrize(
    ("notation", "text", "words"),
    [
        ("json", "[1]", "not a JSON object"),
        ("json", '{"map":{"entry":{"string":"n","byte":300}}}', "does not fit"),
        (
            "json",
            "{" + '"map":{"entry":{"string":"a",' * 33 + '"int":1' + "}}" * 33 + "}",
            "max_property_depth",
        ),
        ("json", "[" * 100_000, "recursion"),
        ("xml", "<map><int>1</int></map>", "entries"),
        ("xml", "<list>" * 1_000, "max_property_depth"),
        ("xml", '<!DOCTYPE map [<!ENTITY a "b">]><map/>', "DOCTYPE"),
    ],
    ids=lambda value: value[:20],
)
def test_a_body_that_is_no_map_travels_as_it_came_with_the_reason(notation, text, words):
    content = sent({"transformation": f"jms-map-{notation}"}, text.encode())
    assert content.body.read() == text
    assert words in content.properties["transformation-error"]


def test_an_advisory_is_json_unless_xml_is_asked_for():
    event = events.DestinationEvent(created=False, destination=topic("a<b"))
    assert json.loads(shown(attachment=event).body) == {
        "DestinationInfo": {
            "destination": {"@class": "ActiveMQTopic", "string": "a<b"},
            "operationType": 1,
        }
    }
    document = ElementTree.fromstring(shown(attachment=event, as_xml=True).body)
    assert document.findtext("destination[@class='ActiveMQTopic']/string") == "a<b"
