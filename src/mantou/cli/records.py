"""A message as one line of JSON: what `receive --json` writes and `send --json` reads."""

import json
import math
import time
from base64 import b64decode, b64encode
from datetime import datetime
from typing import Any

import mantou
from mantou.client.drafts import SendOptions
from mantou.config import units

# What a sender may set, with the type of each. It may be null, or missing.
_HEADERS: dict[str, type] = {
    "properties": dict,
    "persistent": bool,
    "priority": int,
    "correlation_id": str,
    "reply_to": str,
    "type": str,
    "group": str,
}
# What the broker sets afresh.
_FACTS = ("id", "destination", "original_destination", "timestamp", "redeliveries", "user")
_SHORTEST_TTL_S = 0.001


def to_record(message: "mantou.Message") -> dict[str, Any]:
    """Raises InvalidMessage if the body cannot be decoded."""
    names = ("id", "destination", "kind", "body", *_HEADERS, "expires", *_FACTS)
    return {name: to_plain(getattr(message, name)) for name in names}


def to_plain(value: Any) -> Any:
    """Spell out what JSON lacks."""
    if isinstance(value, bytes):
        return {"$base64": b64encode(value).decode()}
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if isinstance(value, mantou.Float):
        return value.as_written()
    if isinstance(value, datetime):
        return value.isoformat(timespec="milliseconds")
    if isinstance(value, dict):
        return {name: to_plain(item) for name, item in value.items()}
    if isinstance(value, list):
        return [to_plain(item) for item in value]
    return value


def from_record(line: str) -> "mantou.Draft":
    """Raises ValueError."""
    try:
        record = json.loads(line, object_hook=_from_plain)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"it is not one whole JSON value ({error.msg} at character {error.pos + 1}). "
            "Write one record a line, as `jq -c` does"
        ) from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(record, dict) or "body" not in record:
        raise ValueError(
            'it is not a record such as {"body": "text"}. To send JSON as the body, drop --json'
        )
    if unknown := record.keys() - {"body", "kind", "expires", *_HEADERS, *_FACTS}:
        raise ValueError(f"{min(unknown)!r} is not a field. Your own belong under 'properties'")
    if isinstance(record["body"], int | float):
        raise ValueError(f"'body' cannot be {json.dumps(record['body'])}. Put it in quotes")
    if record.get("kind") in ("object", "blob"):
        raise ValueError(f"a message of the kind {record['kind']!r} can be sent only from Java")
    options: Any = {name: record[name] for name in _HEADERS if record.get(name) is not None}
    for name, value in options.items():
        if type(value) is not _HEADERS[name]:
            raise ValueError(f"{name!r} cannot be {json.dumps(to_plain(value))}")
    if not 0 <= options.get("priority", 0) <= 9:
        raise ValueError("'priority' must be from 0 to 9")
    return mantou.Draft(record["body"], **options | _lifetime(record.get("expires")))


def _from_plain(value: dict[str, Any]) -> Any:
    if value.keys() == {"$base64"}:
        return b64decode(str(value["$base64"]), validate=True)
    if value.keys() == {"$float"}:
        return float(str(value["$float"]))
    return value


def _lifetime(expires: object) -> SendOptions:
    if expires is None:
        return {}
    try:
        left_s = units.moment_ms(str(expires)) / 1000 - time.time()
    except ValueError as wanted:
        raise ValueError(f"'expires' must be {wanted}") from None
    return {"ttl": max(left_s, _SHORTEST_TTL_S)}
