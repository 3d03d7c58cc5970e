"""A client's frames and messages, with the specification's names for their fields."""

from dataclasses import dataclass

from mantou.wire.amqp.frames import frame
from mantou.wire.amqp.reader import Reader
from mantou.wire.amqp.types import Described, Map, Symbol, Timestamp, UByte, UInt, ULong, UShort
from mantou.wire.amqp.writer import by_symbol, composite, described, symbols

_TYPES = {"b": UByte, "s": UShort, "i": UInt, "l": ULong, "y": Symbol, "t": Timestamp}
_TYPES |= {"Y": symbols, "M": by_symbol}
_TERMINUS = "address durable:i expiry_policy:y timeout:i dynamic node_properties:M"
_LISTS = {
    "open": (
        0x10,
        "container_id hostname max_frame_size:i channel_max:s idle_time_out:i outgoing_locales "
        "incoming_locales offered:Y desired:Y properties:M",
    ),
    "begin": (0x11, "remote_channel:s next_outgoing_id:i incoming_window:i outgoing_window:i"),
    "attach": (
        0x12,
        "name handle:i role snd_settle_mode:b rcv_settle_mode:b source target unsettled incomplete "
        "initial_delivery_count:i max_message_size:l offered:Y desired:Y",
    ),
    "flow": (
        0x13,
        "next_incoming_id:i incoming_window:i next_outgoing_id:i outgoing_window:i handle:i "
        "delivery_count:i link_credit:i available:i drain echo properties:M",
    ),
    "transfer": (
        0x14,
        "handle:i delivery_id:i delivery_tag message_format:i settled more rcv_settle_mode:b "
        "state resume aborted",
    ),
    "disposition": (0x15, "role first:i last:i settled state"),
    "detach": (0x16, "handle:i closed error"),
    "end": (0x17, "error"),
    "close": (0x18, "error"),
    "error": (0x1D, "condition:y description info:M"),
    "received": (0x23, "section_number:i section_offset:l"),
    "accepted": (0x24, ""),
    "rejected": (0x25, "error"),
    "released": (0x26, ""),
    "modified": (0x27, "delivery_failed undeliverable_here"),
    "source": (
        0x28,
        f"{_TERMINUS} distribution_mode:y filter:M default_outcome outcomes:Y capabilities:Y",
    ),
    "target": (0x29, f"{_TERMINUS} capabilities:Y"),
    "coordinator": (0x30, "capabilities:Y"),
    "declare": (0x31, "global_id"),
    "discharge": (0x32, "txn_id fail"),
    "declared": (0x33, "txn_id"),
    "transactional": (0x34, "txn_id outcome"),
    "sasl_mechanisms": (0x40, "mechanisms:Y"),
    "sasl_init": (0x41, "mechanism:y response"),
    "sasl_challenge": (0x42, "challenge"),
    "sasl_response": (0x43, "response"),
    "sasl_outcome": (0x44, "code:b"),
    "header": (0x70, "durable priority:b ttl:i first_acquirer delivery_count:i"),
    "properties": (
        0x73,
        "message_id user_id to subject reply_to correlation_id content_type:y content_encoding:y "
        "absolute_expiry_time:t creation_time:t group_id group_sequence:i reply_to_group_id",
    ),
}
_FIELDS = {
    kind: dict(field.partition(":")[::2] for field in fields.split())
    for kind, (_, fields) in _LISTS.items()
}
_KINDS = {code: kind for kind, (code, _) in _LISTS.items()}
NO_BODY = object()


def make(kind, **values):
    assert set(values) <= set(_FIELDS[kind]), values
    typed = (
        value if (value := values.get(name)) is None or not letter else _TYPES[letter](value)
        for name, letter in _FIELDS[kind].items()
    )
    return composite(_LISTS[kind][0], *typed)


def framed(kind, *, channel=0, payload=b"", **values):
    return frame(channel, make(kind, **values) + payload, int(kind.startswith("sasl")))


def selector(text):
    return {"jms-selector": Described(ULong(0x468C_0000_0004), text)}


NO_LOCAL = {"no-local": Described(Symbol("apache.org:no-local-filter:list"), [])}


def message(value=NO_BODY, *, data=None, application=None, annotations=None, footer=None, **fields):
    """It is durable unless that is denied."""
    header = {name: fields.pop(name) for name in _FIELDS["header"] if name in fields}
    sections = [
        make("header", **{"durable": True, **header}),
        annotations and described(0x72, by_symbol(annotations)),
        fields and make("properties", **fields),
        application and described(0x74, application),
        data is not None and described(0x75, data),
        value is not NO_BODY and described(0x77, value),
        footer and described(0x78, by_symbol(footer)),
    ]
    return b"".join(filter(None, sections))


class Composite:
    def __init__(self, kind, values):
        self.kind = kind
        self.__dict__.update(dict.fromkeys(_FIELDS[kind]))
        self.__dict__.update(zip(_FIELDS[kind], map(_named, values), strict=False))

    def __repr__(self):
        return str({name: value for name, value in vars(self).items() if value is not None})


def _named(value):
    if isinstance(value, Described) and value.descriptor in _KINDS:
        return Composite(_KINDS[value.descriptor], value.value)
    if isinstance(value, Map):
        return {key: _named(each) for key, each in value.pairs}
    return value


def parse(data):
    """Return the protocol headers and frames that are whole, and the rest."""
    found, at = [], 0
    while len(data) - at >= 8:
        if data.startswith(b"AMQP", at):
            found.append(data[at : at + 8])
            at += 8
            continue
        end = at + int.from_bytes(data[at : at + 4])
        if end > len(data):
            break
        if end > at + 8:
            reader = Reader(data, at + 8, end)
            found.append(body := _named(reader.value()))
            body.channel, body.size = int.from_bytes(data[at + 6 : at + 8]), end - at
            body.payload = data[reader.at : end]
        at = end
    return found, data[at:]


@dataclass
class Received:
    """A whole delivery."""

    id: int
    is_settled: bool
    encoded: bytes

    def __post_init__(self):
        reader, self.sections, self.bare = Reader(self.encoded, 0, len(self.encoded)), {}, b""
        while (start := reader.at) < reader.end:
            code = reader.descriptor()
            self.sections[code] = reader.value()
            if 0x73 <= code <= 0x77:
                self.bare += self.encoded[start : reader.at]
        self.header = Composite("header", self.sections.get(0x70, []))
        self.properties = Composite("properties", self.sections.get(0x73, []))
        self.annotations, self.application, self.footer = (
            _named(self.sections.get(code, {})) for code in (0x72, 0x74, 0x78)
        )
        self.body = self.sections.get(0x75, self.sections.get(0x77))
        self.count = self.header.delivery_count or 0


def bare_of(encoded):
    return Received(0, False, encoded).bare
