"""Indent JSON, and change nothing else: no number, escape or repeated key."""

import json
import re

_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[{\[]\s*+[}\]]|[^\s{}\[\],:"]++|\S', re.ASCII)


def is_json(text: str) -> bool:
    """Whether it is an object or an array."""
    try:
        return isinstance(json.loads(text, parse_int=len, parse_float=len), dict | list)
    except (ValueError, RecursionError):
        return False


def indented(text: str, max_length: int) -> str | None:
    """None if it would be longer than that, as deep nesting can make a short text."""
    parts, length, depth = [], 0, 0
    for match in _TOKEN.finditer(text):
        part = token = match[0]
        if token in ("{", "[", ","):
            depth += token != ","
            part = f"{token}\n{'  ' * depth}"
        elif token in ("}", "]"):
            depth -= 1
            part = f"\n{'  ' * depth}{token}"
        elif token == ":":
            part = ": "
        elif token[0] in "{[":
            part = token[0] + token[-1]
        parts.append(part)
        if (length := length + len(part)) > max_length:
            return None
    return "".join(parts)
