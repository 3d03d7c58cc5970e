"""Read typed values out of a frame's headers. A refusal names the header."""

import re

from mantou.core.model.errors import MalformedMessage
from mantou.wire.stomp.codec import VERSIONS, Frame

_WHOLE_NUMBER = re.compile(r"\s*[+-]?[0-9]{1,19}\s*", re.ASCII)


def bad_value(name: str, value: str, expected: str) -> MalformedMessage:
    return MalformedMessage(f"The header {name} must be {expected}, not {value[:60]!r}.")


def required(frame: Frame, name: str) -> str:
    value = frame.headers.get(name)
    if value is None:
        raise MalformedMessage(f"{frame.command} needs the header {name}.")
    return value


def integer(name: str, value: str, *, low: int | None = None, bits: int = 64) -> int:
    high = 2 ** (bits - 1) - 1
    low = -high - 1 if low is None else low
    if not _WHOLE_NUMBER.fullmatch(value):
        raise bad_value(name, value, "a whole number")
    if not low <= int(value) <= high:
        raise bad_value(name, value, f"from {low} to {high}")
    return int(value)


def boolean(name: str, value: str) -> bool:
    word = value.strip().lower()
    if word not in ("true", "false"):
        raise bad_value(name, value, "true or false")
    return word == "true"


def best_version(frame: Frame) -> str:
    offer = frame.headers.get("accept-version", "1.0")
    shared = {version.strip() for version in offer.split(",")}.intersection(VERSIONS)
    if not shared:
        raise bad_value("accept-version", offer, "a list that includes 1.0, 1.1 or 1.2")
    return max(shared)


def heart_beat(value: str) -> tuple[int, int]:
    """How often the client will send, and how often it wants to hear, in milliseconds."""
    if value.count(",") != 1:
        raise bad_value("heart-beat", value, "two numbers of milliseconds, such as 5000,5000")
    sends, wants = (integer("heart-beat", part, low=0, bits=32) for part in value.split(","))
    return sends, wants
