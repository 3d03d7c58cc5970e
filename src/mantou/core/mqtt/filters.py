"""One of a session's subscriptions, and what all those that match a topic come to."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Final

from mantou.core.model.address import Address, topic
from mantou.core.model.errors import InvalidDestination
from mantou.core.model.mqtt_names import UNSAFE_CHARACTER, core_name
from mantou.core.model.subscription_key import SubscriptionKey, mqtt_shared

SHARE_PREFIX: Final = "$share/"


class RetainHandling(IntEnum):
    ALWAYS = 0
    IF_NEW = 1
    NEVER = 2


@dataclass(slots=True)
class Filter:
    text: str  # as the client wrote it
    qos: int
    no_local: bool = False
    retain_as_published: bool = False
    identifier: int = 0
    is_durable: bool = False  # Its session's subscription has it, and so a backlog.
    note_id: int = field(default=0, compare=False)

    @property
    def group(self) -> SubscriptionKey | None:
        """The shared subscription that it joins."""
        if not self.text.startswith(SHARE_PREFIX):
            return None
        return mqtt_shared(self.text.removeprefix(SHARE_PREFIX))

    @property
    def name(self) -> Address:
        return topic(core_name(self._pattern()))

    @property
    def is_system(self) -> bool:
        return self.text.partition("/")[0] == "$SYS"

    def check(self) -> None:
        levels = self._pattern().split("/")
        group = self.text.split("/", 2)[1] if self.text.startswith(SHARE_PREFIX) else "none"
        if not group or "+" in group or "#" in group or levels == [""]:
            advice = "Write topics/like/this, or $share/NAME/topics with no + or # in NAME."
        elif any(len(level) > 1 and ("+" in level or "#" in level) for level in levels):
            advice = "A + or a # has to be a whole level."
        elif "#" in levels[:-1]:
            advice = "A # has to come last."
        elif UNSAFE_CHARACTER.search(self.text):
            advice = "Leave out its control character."
        else:
            return
        raise InvalidDestination(f"{self.text[:200]!r} is no topic filter. {advice}")

    def _pattern(self) -> str:
        if self.text.startswith(SHARE_PREFIX):
            return self.text.removeprefix(SHARE_PREFIX).partition("/")[2]
        return self.text


class Grant:
    """How a message goes out, once, for all of these filters."""

    __slots__ = (
        "for_own",
        "identifiers",
        "is_asked_for",
        "is_durable",
        "no_local",
        "qos",
        "retain_as_published",
    )

    def __init__(self, filters: list[Filter]) -> None:
        self.qos: int = max([each.qos for each in filters], default=1)
        self.is_asked_for: bool = len(filters) > 0
        self.retain_as_published: bool = any(each.retain_as_published for each in filters)
        self.identifiers: list[int] = [each.identifier for each in filters if each.identifier]
        self.is_durable: bool = any(each.is_durable for each in filters)
        others = [each for each in filters if not each.no_local]
        self.no_local: bool = len(others) < len(filters)
        # With `no_local`, what is left of it for the client's own messages.
        self.for_own: Grant | None = Grant(others) if self.no_local and others else None
