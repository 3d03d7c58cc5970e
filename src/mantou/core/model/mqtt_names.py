"""MQTT's topic names and filters as the core's names, and back.

As in ActiveMQ, `/` and `.`, `+` and `*`, and `#` and `>` change places. A comma would make a list,
so it is written `%2C`, and a `%` that could be taken for that is written `%25`. Every MQTT name
thus comes back as it was. A name of the core's that MQTT forbids is escaped in one direction only.
"""

import re
from typing import Final

from mantou.core.model.address import Address, Kind

# What a responder publishes to, when a JMS or STOMP requester waits at a queue.
REPLY_PREFIX: Final = "$reply-to/"

_SWAP: Final = str.maketrans("/.+*#>", "./*+>#")
_ESCAPED: Final = re.compile("%(?=(?:25)*2C)|,")
_ESCAPES: Final = re.compile("%25(?=(?:25)*2C)|%2C")
# Control characters and non-characters, at which MQTT lets a client hang up. Some do.
_UNSAFE: Final = "\0-\x1f\x7f-\x9f\ud800-\udfff\ufdd0-\ufdef" + "".join(
    f"{chr(plane << 16 | 0xFFFE)}{chr(plane << 16 | 0xFFFF)}" for plane in range(17)
)
UNSAFE_CHARACTER: Final = re.compile(f"[{_UNSAFE}]")
_FORBIDDEN: Final = re.compile(f"[+#{_UNSAFE}]")
_REPLY: Final = re.compile(r"\$reply-to/(queue|temp-queue|temp-topic)/(.+)")


def core_name(text: str) -> str:
    name = text.translate(_SWAP)
    if "," in name or "%" in name:
        return _ESCAPED.sub(lambda found: "%2C" if found[0] == "," else "%25", name)
    return name


def unescaped(name: str) -> str:
    if "%" in name:
        return _ESCAPES.sub(lambda found: "," if found[0] == "%2C" else "%", name)
    return name


def filter_of(address: Address) -> str:
    return unescaped(address.name).translate(_SWAP)


def address_of(topic_name: str) -> Address:
    """Where a message that is published under this name goes."""
    if topic_name.startswith(REPLY_PREFIX) and (found := _REPLY.fullmatch(topic_name)):
        return Address.parse(f"{found[1]}://{core_name(found[2])}")
    return Address(Kind.TOPIC, core_name(topic_name))


def topic_name_of(address: Address) -> str:
    name = _FORBIDDEN.sub(lambda found: f"%{ord(found[0]):02X}", filter_of(address))
    return name if address.kind == Kind.TOPIC else f"{REPLY_PREFIX}{address.kind.scheme}/{name}"
