"""The ways to show a message's body: as JSON, as text, as a map, and in hex."""

import json

from mantou.admin.views import Message

MAX_TEXT = 256 * 1024
MAX_HEX = 8 * 1024


def renderings(message: Message, raw: bytes) -> dict[str, str]:
    """Text for each view that suits the body, by its label. The best comes first."""
    views: dict[str, str] = {}
    if message.body_kind in ("map", "stream"):
        label = message.body_kind.capitalize()
        return {label: _cut(json.dumps(message.body, indent=2, ensure_ascii=False))}
    text = message.body if message.body_kind == "text" else _as_text(raw)
    if text:
        if pretty := _pretty_json(text):
            views["JSON"] = _cut(pretty)
        views["Text"] = _cut(text)
    if raw:
        views["Hex"] = _hex_dump(raw)
    return views


def _as_text(raw: bytes) -> str | None:
    try:
        return None if b"\0" in raw else raw.decode()
    except UnicodeDecodeError:
        return None


def _pretty_json(text: str) -> str | None:
    if len(text) > MAX_TEXT or not text.lstrip().startswith(("{", "[")):
        return None
    try:
        return json.dumps(json.loads(text), indent=2, ensure_ascii=False)
    except (ValueError, RecursionError):
        return None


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
