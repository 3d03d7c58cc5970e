"""Why a dead letter died, in a line, and which letters died alike."""

import hashlib
import re

from mantou.admin.formats import moment
from mantou.core import letters
from mantou.core.content import Content

_MAX_LENGTH = 300
_EXPIRED = re.compile(r"Message Expired\. Expiration:([0-9]{1,19})")
# Java's client describes its whole policy before it comes to the exception, if there was one.
_OVER_THE_LIMIT = re.compile(r"redelivery policy limit:.*?(?:, cause:(.*)|$)", re.DOTALL)
# An order's number or an ID differs from one letter to the next.
_WORD = re.compile(r"\w+(?:[-.:]\w+)*")


def summary(content: Content) -> str | None:
    """None if it is no dead letter."""
    if letters.CAUSE not in content.properties:
        return None
    text = _text(content)
    if expired := _EXPIRED.fullmatch(text):
        return f"Expired at {moment(int(expired[1]))}"
    if over := _OVER_THE_LIMIT.search(text):
        text = "Redelivered too often" if over[1] in (None, "null") else over[1]
    return (text.strip().splitlines() or ["No cause was given"])[0][:_MAX_LENGTH]


def pattern(content: Content) -> str | None:
    """The summary, less what varies."""
    if (text := summary(content)) is None:
        return None
    if _EXPIRED.fullmatch(_text(content)):
        return "Expired"
    return _WORD.sub(lambda word: "…" if _varies(word[0]) else word[0], text)


def subscriber(content: Content) -> tuple[str, str] | None:
    properties = content.properties
    if letters.SUBSCRIBER_NAME not in properties:
        return None
    return str(properties.get(letters.SUBSCRIBER_CLIENT_ID)), str(
        properties[letters.SUBSCRIBER_NAME]
    )


def group(content: Content) -> str:
    """The same for all letters of one pattern, origin and subscriber."""
    key = pattern(content), str(content.original_destination), subscriber(content)
    return hashlib.sha256(ascii(key).encode()).hexdigest()[:16]


def _text(content: Content) -> str:
    return str(content.properties[letters.CAUSE] or "").removeprefix("java.lang.Throwable: ")


def _varies(word: str) -> bool:
    return any(map(str.isdigit, word)) and not word.endswith(("Exception", "Error"))
