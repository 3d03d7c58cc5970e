"""Map bodies as JSON or XML, in the shapes that ActiveMQ's `transformation` header gives them.

Both shapes tag each value with its Java type, and a map is a run of entries:

    <map><entry><string>size</string><int>5</int></entry></map>
    {"map": {"entry": {"string": "size", "int": 5}}}

In JSON, a tag that repeats holds an array.
"""

import base64
import json
import math
from typing import Any
from xml.parsers import expat

from mantou.core.model.content import Byte, Char, Float, Long, Short, Value
from mantou.core.model.errors import MalformedMessage
from mantou.core.selector.values import to_single

# Parsed, a body takes many times its size, so the number of values has a bound of its own.
MAX_VALUES = 1_000_000

_INTEGERS: dict[str, tuple[type[int], int]] = {
    "byte": (Byte, 8),
    "short": (Short, 16),
    "int": (int, 32),
    "long": (Long, 64),
}
_TAGS: dict[type, str] = {
    **{cls: tag for tag, (cls, _) in _INTEGERS.items()},
    bool: "boolean",
    Float: "float",
    float: "double",
    Char: "char",
    bytes: "byte-array",
    dict: "map",
    list: "list",
    type(None): "null",
}


def as_text(value: Value) -> str:
    """A value as Java prints it, near enough for Java to parse it back. Bytes become Base64."""
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, Float) and math.isfinite(value):
        return str(value.as_written())
    return json.dumps(value, default=as_text, ensure_ascii=False, separators=(",", ":"))


def _tag(value: Value) -> str:
    if type(value) is int and not -(2**31) <= value < 2**31:
        return "long"
    return _TAGS.get(type(value), "string")


def to_json(value: Value) -> str:
    return json.dumps(_tagged(value), ensure_ascii=False, separators=(",", ":"))


def _tagged(value: Value) -> dict[str, Any]:
    return {_tag(value): _json_payload(value)}


def _json_payload(value: Value) -> Any:
    if isinstance(value, dict):
        entries = [
            {"string": [key, item]} if _tag(item) == "string" else {"string": key, **_tagged(item)}
            for key, item in value.items()
        ]
        return {"entry": entries if len(entries) > 1 else entries[0]} if entries else ""
    if isinstance(value, list):
        return [_tagged(item) for item in value]
    if isinstance(value, float) and math.isfinite(value):
        return float(as_text(value))
    if isinstance(value, int):
        return value
    return "" if value is None else as_text(value)


def xml_text(text: str) -> str:
    for plain, escaped in (("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("\r", "&#xd;")):
        text = text.replace(plain, escaped)
    return text


def to_xml(value: Value, indent: str = "") -> str:
    tag, inner = _tag(value), indent + "  "
    if isinstance(value, dict):
        lines = [
            f"{inner}<entry>\n{to_xml(key, inner + '  ')}\n{to_xml(item, inner + '  ')}\n"
            f"{inner}</entry>"
            for key, item in value.items()
        ]
    elif isinstance(value, list):
        lines = [to_xml(item, inner) for item in value]
    elif value is None:
        lines = []
    else:
        return f"{indent}<{tag}>{xml_text(as_text(value))}</{tag}>"
    if not lines:
        return f"{indent}<{tag}/>"
    return "\n".join([f"{indent}<{tag}>", *lines, f"{indent}</{tag}>"])


def from_json(data: bytes, max_depth: int) -> dict[str, Value] | None:
    """Read ActiveMQ's shape. None for any other JSON object, which is to travel as it is."""
    _check_count(sum(map(data.count, b",[{")))
    try:
        document = json.loads(data, parse_int=str)
        if not isinstance(document, dict):
            raise ValueError("it is not a JSON object")
        if list(document) == ["map"] and _holds_entries(document["map"]):
            return _json_map(document["map"], max_depth)
    except (ValueError, RecursionError) as error:
        raise _not_a_map(error) from None
    return None


def _several(payload: Any) -> list[Any]:
    return payload if isinstance(payload, list) else [payload]


def _holds_entries(payload: Any) -> bool:
    return all(
        part == "" or (isinstance(part, dict) and list(part) == ["entry"])
        for part in _several(payload)
    )


def _json_map(payload: Any, depth: int) -> dict[str, Value]:
    if not _holds_entries(payload):
        raise ValueError("a map must hold only entries")
    entries = (entry for part in _several(payload) if part for entry in _several(part["entry"]))
    return dict(_entry(_json_children(entry, depth)) for entry in entries)


def _json_children(element: Any, depth: int) -> list[Value]:
    _check_depth(depth)
    if not isinstance(element, dict):
        raise ValueError("a value must be tagged with its type")
    children: list[Value] = []
    # An entry's key is its string, wherever the sender's JSON library put that.
    for tag, payload in sorted(element.items(), key=lambda item: item[0] != "string"):
        if tag == "map":
            children.append(_json_map(payload, depth - 1))
        elif tag == "list":
            parts = filter(None, _several(payload))
            children.append([item for part in parts for item in _json_children(part, depth - 1)])
        else:
            children.extend(_scalar(tag, as_text(each)) for each in _several(payload))
    return children


def from_xml(data: bytes, max_depth: int) -> dict[str, Value]:
    _check_count(data.count(b"<") // 2)
    # The elements that are open: the text of each, and the values of its children.
    stack: list[tuple[list[str], list[Any]]] = [([], [])]

    def start(tag: str, attributes: object) -> None:
        _check_depth(2 * max_depth + 2 - len(stack))  # Each map has two levels of elements.
        stack.append(([], []))

    def end(tag: str) -> None:
        text, children = stack.pop()
        if any(isinstance(child, tuple) != (tag == "map") for child in children):
            raise ValueError("a map, and only a map, must hold entries")
        siblings = stack[-1][1]
        if tag == "entry":
            siblings.append(_entry(children))
        elif tag in ("map", "list"):
            siblings.append(dict(children) if tag == "map" else children)
        else:
            siblings.append(_scalar(tag, "".join(text)))

    def refuse_doctype(*declaration: object) -> None:
        raise ValueError("a DOCTYPE is not allowed")

    parser = expat.ParserCreate("utf-8")
    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler = lambda text: stack[-1][0].append(text)
    parser.StartDoctypeDeclHandler = refuse_doctype
    try:
        parser.Parse(data, True)
        [document] = stack[0][1]
        if not isinstance(document, dict):
            raise ValueError("its root is not <map>")
        _check_nesting(document, max_depth)
    except (ValueError, expat.ExpatError) as error:
        raise _not_a_map(error) from None
    return document


def _entry(children: list[Value]) -> tuple[str, Value]:
    if len(children) != 2 or not isinstance(children[0], str):
        raise ValueError("an entry must hold a string and one value")
    return str(children[0]), children[1]


def _integer(tag: str, text: str) -> int:
    cls, bits = _INTEGERS[tag]
    if len(text) > 40 or not -(2 ** (bits - 1)) <= int(text) < 2 ** (bits - 1):
        raise ValueError(f"{text[:40]!r} does not fit the type {tag}")
    return cls(text)


def _scalar(tag: str, text: str) -> Value:
    match tag:
        case "string":
            return text
        case "null":
            return None
        case "boolean" if text in ("true", "false"):
            return text == "true"
        case "char" if len(text) == 1 and text <= "\uffff":
            return Char(text)
        case "double":
            return float(text)
        case "float":
            return to_single(float(text))
        case "byte-array":
            return base64.b64decode("".join(text.split()), validate=True)
        case _ if tag in _INTEGERS:
            return _integer(tag, text)
    raise ValueError(f"{text[:40]!r} cannot be read as the type {tag[:40]!r}")


def _check_nesting(value: Value, depth: int) -> None:
    if isinstance(value, dict | list):
        _check_depth(depth)
        for item in value.values() if isinstance(value, dict) else value:
            _check_nesting(item, depth - 1)


def _check_depth(depth_left: int) -> None:
    if depth_left <= 0:
        raise ValueError("it is nested deeper than max_property_depth")


def _check_count(count: int) -> None:
    if count > MAX_VALUES:
        raise _not_a_map(f"it may hold more than {MAX_VALUES:,} values")


def _not_a_map(cause: object) -> MalformedMessage:
    return MalformedMessage(f"The body is not a map: {str(cause)[:200]}.")
