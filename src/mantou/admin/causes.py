"""Why a dead letter died, in a line, and which letters died alike."""

import hashlib
import re
from collections import defaultdict
from http import HTTPStatus

from mantou.admin.formats import moment
from mantou.admin.views import Cause, namespace_of
from mantou.core.destinations import dead_letter_headers
from mantou.core.model.content import Content

_MAX_LENGTH = 300
_EXPIRED = re.compile(r"Message Expired\. Expiration:([0-9]{1,19})")
# Java's client describes its whole policy before it comes to the exception, if there was one.
_OVER_THE_LIMIT = re.compile(r"redelivery policy limit:.*?(?:, cause:(.*)|$)", re.DOTALL)
_LAST_DELIVERY = re.compile(r"Delivery [0-9]+ failed, and was the last\.\s*")  # Python's client
_STATUSES = "|".join(f"{each.value} {each.phrase}" for each in HTTPStatus if each >= 400)
# An error's code tells causes apart. An order's number or an ID differs with each letter.
_CODE_OR_WORD = re.compile(
    rf"""(?P<code>
        (?: \b(?i: http (?:/[0-9.]+)? | (?:sql|error|status|reason|exit|response) [ _]? code
                 | sql[ _]?state | status | errno | error (?=[ ][0-9]) )
          | (?<![A-Za-z][ ]) \b(?i:code) | 错误码 | 状态码 )
        [ :=\[('"\uff1a-]{{0,4}} (?=[A-Z]*[0-9]) [0-9A-Z]{{1,6}}
      | \b(?:ORA|TNS|PLS|SQL|AMQ|JMS[A-Z]*|HY|ERR) [-_]? [0-9]{{3,6}} [A-Z]?
      | \b(?: {_STATUSES.replace(" ", "[ ]")} | [45][0-9][0-9][ ](?:Client|Server)[ ]Error )
    ) (?![-.]?\w)
    | \w+ (?:[-.:]\w+)*""",
    re.VERBOSE | re.ASCII,  # Chinese has no spaces, so a whole sentence would be one word.
)
# A few texts that keep coming differ by a code, though of no form that is known here.
_MAX_VARIANTS = 5


def summary(content: Content) -> str | None:
    """None if it is no dead letter."""
    if dead_letter_headers.CAUSE not in content.properties:
        return None
    text = _text(content)
    if expired := _EXPIRED.fullmatch(text):
        return f"Expired at {moment(int(expired[1]))}"
    if over := _OVER_THE_LIMIT.search(text):
        text = "Redelivered too often" if over[1] in (None, "null") else over[1]
    elif last := _LAST_DELIVERY.match(text):
        text = text[last.end() :] or "Redelivered too often"
    return (text.strip().splitlines() or ["No cause was given"])[0][:_MAX_LENGTH]


def pattern(content: Content) -> str | None:
    """The summary, less what varies."""
    if (text := summary(content)) is None:
        return None
    if _EXPIRED.fullmatch(_text(content)):
        return "Expired"
    return _CODE_OR_WORD.sub(lambda it: it[0] if it["code"] or not _varies(it[0]) else "…", text)


def is_in(group: str, content: Content) -> bool:
    return group in (_key(content, exact=False), _key(content, exact=True))


class Grouping:
    """Letters of one pattern, origin and subscriber are a group, or one for each of a few texts."""

    def __init__(self) -> None:
        self._groups: dict[str, Cause] = {}
        self._variants: defaultdict[str, dict[str, Cause]] = defaultdict(dict)

    def add(self, content: Content) -> None:
        if (text := summary(content)) is None:
            return
        key = _key(content, exact=False)
        if key not in self._groups:
            self._groups[key] = _group(key, pattern(content) or text, content)
        self._groups[key].messages += 1
        variants = self._variants[key]
        if len(variants) <= _MAX_VARIANTS and not _EXPIRED.fullmatch(_text(content)):
            if text not in variants:
                variants[text] = _group(_key(content, exact=True), text, content)
            variants[text].messages += 1

    def ranked(self) -> list[Cause]:
        """The largest first."""
        found: list[Cause] = []
        for key, group in self._groups.items():
            variants = self._variants[key]
            recur = 0 < len(variants) <= min(_MAX_VARIANTS, max(1, group.messages // 2))
            found += variants.values() if recur else [group]
        return sorted(found, key=lambda group: -group.messages)


def _group(key: str, cause: str, letter: Content) -> Cause:
    origin = letter.original_destination
    subscriber = dead_letter_headers.subscriber(letter)
    return Cause(
        group=key,
        cause=cause,
        origin=str(origin) if origin else None,
        client_id=subscriber.client_id if subscriber else None,
        subscription=subscriber.name if subscriber else None,
        namespace=namespace_of(subscriber) if subscriber else None,
        messages=0,
    )


def _key(content: Content, *, exact: bool) -> str:
    text = summary(content) if exact else pattern(content)
    key = exact, text, str(content.original_destination), dead_letter_headers.subscriber(content)
    return hashlib.sha256(ascii(key).encode()).hexdigest()[:16]


def _text(content: Content) -> str:
    return str(content.properties[dead_letter_headers.CAUSE] or "").removeprefix(
        "java.lang.Throwable: "
    )


def _varies(word: str) -> bool:
    return any(map(str.isdigit, word)) and not word.endswith(("Exception", "Error"))
