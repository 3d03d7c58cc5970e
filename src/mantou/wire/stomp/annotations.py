"""What the broker's copy of a STOMP message may say, and a frame cannot: one more stored line.

A dead letter keeps its first ID, a retry has a count and a lineage, and the broker's own properties
are typed. The line holds, with spaces between: the redeliveries, whether the message is the first
of its group, its lineage, a letter for each property's type, and the ID to show after a colon.
"""

from typing import Final

from mantou.core.model.content import Content, Lineage, Long, Value
from mantou.wire.stomp.codec import escape, unescape

_LETTERS: Final[dict[type, str]] = {str: "s", int: "i", Long: "l", bool: "b"}


def write(content: Content) -> str | None:
    """None: a property has a type that the broker never adds."""
    letters = [_LETTERS.get(type(value), "") for value in content.properties.values()]
    if "" in letters:
        return None
    lineage = ",".join(map(str, content.lineage or ()))
    shown = "" if content.shown_id is None else f":{escape(content.shown_id)}"
    first = int(content.first_in_group)
    return f"{content.redeliveries} {first} {lineage} {''.join(letters)} {shown}\n"


def apply(line: str, content: Content) -> None:
    """Add it to a content whose properties are all text. Raises ValueError if it is damaged."""
    redeliveries, first, lineage, letters, shown = line.split(" ", 4)
    content.redeliveries = int(redeliveries)
    content.first_in_group = first == "1"
    if lineage:
        first_seq, job = lineage.split(",")
        content.lineage = Lineage(int(first_seq), int(job))
    if shown:
        content.shown_id = unescape(shown[1:])
    pairs = zip(content.properties.items(), letters, strict=True)
    content.properties = {name: _typed(str(text), letter) for (name, text), letter in pairs}


def _typed(text: str, letter: str) -> Value:
    if letter == "b":
        return text == "True"
    if letter == "l":
        return Long(text)
    return int(text) if letter == "i" else text
