"""The ways to show a message's body: as JSON, as text, as a map, and in hex."""

import json

from mantou.admin.console import json_text
from mantou.admin.service.snapshots import as_text
from mantou.admin.views import Message

MAX_TEXT = 256 * 1024
MAX_HEX = 8 * 1024


def renderings(message: Message, raw: bytes) -> dict[str, str]:
    """Text for each view that suits the body, by its label. The best comes first."""
    views: dict[str, str] = {}
    if message.body_kind in ("map", "stream"):
        label = message.body_kind.capitalize()
        return {label: _cut(json.dumps(message.body, indent=2, ensure_ascii=False))}
    text = message.body if message.body_kind == "text" else as_text(raw)
    if text:
        is_json = len(text) <= MAX_TEXT and json_text.is_json(text)
        if is_json and (pretty := json_text.indented(text, 8 * MAX_TEXT)):
            views["JSON"] = pretty
        views["Text"] = _cut(text)
    if raw:
        views["Hex"] = _hex_dump(raw)
    return views


def extension(body_kind: str, raw: bytes) -> str:
    """For a download. None that a browser would run."""
    if body_kind == "object":
        return "ser"
    if (text := as_text(raw)) is None:
        return "bin"
    is_json = json_text.is_json(text) if len(text) <= MAX_TEXT else text.lstrip()[:1] in "{["
    return "json" if is_json else "txt"


def _hex_dump(raw: bytes) -> str:
    lines = []
    for offset in range(0, min(len(raw), MAX_HEX), 16):
        row = raw[offset : offset + 16]
        letters = "".join(chr(byte) if 32 <= byte < 127 else "." for byte in row)
        lines.append(f"{offset:08x}  {row[:8].hex(' '):23}  {row[8:].hex(' '):23}  {letters}")
    if len(raw) > MAX_HEX:
        lines.append(f"… {len(raw) - MAX_HEX:,} more bytes. Download the body to see them.")
    return "\n".join(lines)


def _cut(text: str) -> str:
    if len(text) <= MAX_TEXT:
        return text
    more = len(text) - MAX_TEXT
    return f"{text[:MAX_TEXT]}\n… {more:,} more characters. Download the body to see them."
