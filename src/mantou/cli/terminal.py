"""Show other people's text on a terminal, where a control character would be a command."""

import json
import re
from typing import Any

# C0, DEL and C1; the line and paragraph separators; the controls that reorder a line, though not
# the marks that ordinary right-to-left text needs; and the halves of surrogate pairs.
_UNSAFE = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_NAMED = {"\n": r"\n", "\r": r"\r", "\t": r"\t"}


def escape(text: str, *, keep: str = "") -> str:
    r"""Spell out control characters, as `\n` or `\x1b`. Those in `keep` stay as they are."""

    def spell(match: re.Match[str]) -> str:
        character = match[0]
        if character in keep:
            return character
        code = ord(character)
        return _NAMED.get(character) or (f"\\x{code:02x}" if code < 0x100 else f"\\u{code:04x}")

    return _UNSAFE.sub(spell, text)


def to_json(value: Any, *, indent: int | None = None) -> str:
    """JSON that is safe on a terminal, and leaves other scripts readable."""
    text = json.dumps(value, ensure_ascii=False, indent=indent)
    # Inside strings `dumps` has escaped C0 already, so a line break here is the indentation's.
    return _UNSAFE.sub(lambda match: "\n" if match[0] == "\n" else f"\\u{ord(match[0]):04x}", text)
