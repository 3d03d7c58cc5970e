"""Values and messages of every AMQP type, drawn from a seed, with the edges of each."""

from uuid import UUID

from mantou.core.model.content import Byte, Char, Float, Long, Short
from mantou.wire.amqp.types import (
    DecimalBits,
    Described,
    Map,
    Symbol,
    Timestamp,
    UByte,
    UInt,
    ULong,
    UShort,
)
from mantou.wire.amqp.writer import composite, described

NAMES = (
    *("a", "b", "", "a#1", "JMSXGroupID", "JMSXUserID", "JMSXDeliveryCount", "content-type"),
    *("JMS_AMQP_MA_a", "JMS_AMQP_FT_a", "JMS_AMQP_ContentType", "x-opt-a", "x-opt-jms-msg-type"),
    *("x-opt-jms-reply-to", "x-opt-jms-dest", "dlqDeliveryFailureCause", "a:\n\0é😀"),
)
TEXTS = (
    *NAMES,
    *("ID:x", "ID:AMQP_UUID:x", "ID:AMQP_ULONG:7", "queue://q", "topic://t,queue://q", "x" * 255),
    *("é" * 128, "text/plain", "application/x-java-serialized-object", "temp-queue://ID:a:1"),
)
_SIGNED = {Byte: 8, Short: 16, int: 32, Long: 64, Timestamp: 64}
_UNSIGNED = {UByte: 8, UShort: 16, UInt: 32, ULong: 64}


def scalar(chance):
    kind, bits = chance.choice([*_SIGNED.items(), *_UNSIGNED.items()])
    lowest = -(2 ** (bits - 1)) if kind in _SIGNED else 0
    number = kind(chance.choice([0, 1, 3, lowest, lowest + 2**bits - 1]))
    real = chance.choice([0.5, -0.0, float("nan"), float("inf")])
    return chance.choice(
        [
            *(None, True, False, number, number, number, real, Float(real)),
            *(chance.choice(TEXTS), chance.choice(TEXTS), Symbol(chance.choice(NAMES[:-1]))),
            Char(chance.choice("x\0\ud800😀")),
            chance.randbytes(chance.choice([0, 3, 255, 256])),
            DecimalBits(chance.randbytes(chance.choice([4, 8, 16]))),
            UUID(int=chance.getrandbits(128)),
        ]
    )


def value(chance, depth=3):
    luck, count = chance.random(), chance.randrange(4)
    if not depth or luck < 0.6:
        return scalar(chance)
    if luck < 0.75:
        return [value(chance, depth - 1) for _ in range(count)]
    if luck < 0.9:
        return Map([(value(chance, depth - 1), value(chance, depth - 1)) for _ in range(count)])
    return Described(scalar(chance), value(chance, depth - 1))


def message(chance):
    """Each section may be missing, and any field may be of a type that it should not have."""

    def pairs(kind):
        keys = [*map(kind, NAMES[:-1]), NAMES[-1], value(chance, 1)]
        return Map([(chance.choice(keys), value(chance, 2)) for _ in range(chance.randrange(5))])

    fields = [chance.choice([None, chance.choice(TEXTS), value(chance, 0)]) for _ in range(13)]
    header = chance.random() < 0.5, UByte(chance.choice([0, 4, 200])), UInt(chance.choice([0, 9]))
    data = chance.choice([b"", b"text", b"\xff"])
    bodies = (
        described(0x75, data) * chance.randint(1, 2),
        described(0x76, [value(chance)]) * chance.randint(1, 2),
        described(0x77, value(chance)),
    )
    sections = [
        composite(0x70, *header, None, UInt(chance.choice([0, 1, 2**32 - 1]))),
        described(0x71, pairs(Symbol)),
        described(0x72, pairs(Symbol)),
        composite(0x73, *fields),
        described(0x74, pairs(str)),
        chance.choice(bodies),
        described(0x78, pairs(Symbol)),
    ]
    return b"".join(each for each in sections if chance.random() < 0.75)
