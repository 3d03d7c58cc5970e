"""STOMP bytes give the same frames however they are cut, and no SEND can break a MESSAGE's frame.

Input is a byte that picks the version and the size of the cuts, then the stream.
"""

from mantou.core.model.address import Address
from mantou.core.model.errors import BrokerError, ProtocolError
from mantou.core.model.settings import Limits
from mantou.wire.encodings import Encodings
from mantou.wire.stomp import mapping
from mantou.wire.stomp.codec import VERSIONS, Decoder
from mantou.wire.stomp.destinations import Destinations

TOKENS = [
    word.encode()
    for word in (
        *("SEND\n", "\r\n", "\n\n", "\0", "\\c", "\\n", "\\r", "\\\\", "content-length:", "😀"),
        *("reply-to:", "/temp-queue/", "/topic/", "topic://", "expires:", "priority:", "type:"),
        *("JMSXGroupSeq:", "JMSXGroupID:", "amq-msg-type:text", "AMQ_SCHEDULED_DELAY:", "1e999"),
        *('"entry":', '"list":', '"char":', '"byte-array":', "\\ud800", "<float>", "<null/>"),
    )
]

_LIMITS = Limits(max_frame_bytes=4_000, max_headers=30, max_header_bytes=200, max_property_depth=6)
_FORMAT = Encodings(_LIMITS)


def seeds():
    start = b"SEND\ndestination:/queue/a,/topic/b\n"
    frames = [
        start + b"persistent:true\npriority:9\nexpires:5\nreply-to:/temp-queue/r\n\ntext\0\n",
        start + b"content-length:3\nna\\cme:li\\nne\r\ncorrelation-id:c\n\na\0b\0",
        start + b'transformation:jms-map-json\n\n{"map":{"entry":[{"string":"a","int":1},'
        b'{"string":["b","c"]},{"string":"d","list":{"float":[1.5],"char":"x"}}]}}\0',
        start + b"transformation:jms-map-xml\n\n<map><entry><string>a</string><byte-array>AA=="
        b"</byte-array></entry><entry><string>b</string><double>1e3</double></entry></map>\0",
        b"CONNECT\nlogin:a\\cb\n\n\0\n\nSUBSCRIBE\nid:1\n\n\0",
    ]
    return [bytes([mode]) + frame for mode, frame in enumerate(frames * 3)]


def _decode(stream, version, cut, limits=_LIMITS):
    """The frames, and whether the stream was refused after them."""
    decoder, frames = Decoder(limits), []
    decoder.version, decoder.logged_in = version, True
    try:
        for start in range(0, len(stream), cut):
            decoder.feed(stream[start : start + cut])
            frames += iter(decoder.next_frame, None)
    except ProtocolError:
        return frames, True
    return frames, False


def check(data):
    if not data:
        return
    version, stream = VERSIONS[data[0] % 3], data[1:]
    frames, _ = whole = _decode(stream, version, len(data))
    assert _decode(stream, version, 1 + data[0] // 3) == whole
    for frame in frames:
        if frame.fault is None:
            _check_send(frame)


def _check_send(frame):
    destinations = Destinations(lambda kind: Address(kind, "temporary"))
    try:
        content = mapping.to_content(frame, destinations, _LIMITS, 1)
        content.producer_id = "ID:fuzz:1:1"
        sent = _FORMAT.build(content)
    except BrokerError:
        return
    stored = _FORMAT.load(sent.encoding, sent.payload).content
    assert stored.properties == content.properties
    check_rendering(stored)


def check_rendering(content):
    roomy = Limits(max_headers=10**6, max_header_bytes=10**8)
    for version in VERSIONS:
        rest, _ = mapping.render(content, version, as_xml=version == "1.1", own_names={})
        (frame,), refused = _decode(b"MESSAGE\n" + rest, version, len(rest) + 8, roomy)
        assert not refused and frame.fault is None
        assert rest.endswith(b"\n\n" + frame.body + b"\0\n")
