"""Exports to read. `SAMPLE` is what version 1 looks like, and has to stay readable for good."""

import hashlib
import json
from base64 import b64encode
from pathlib import Path

from mantou.core.model.address import queue
from mantou.core.model.content import Body, BodyKind, Content
from mantou.core.model.settings import Limits
from mantou.wire.encodings import Encodings

SAMPLE = Path(__file__).with_name("version-1.jsonl")


def sample_lines():
    """Without the end line."""
    return [json.loads(line) for line in SAMPLE.read_text().splitlines()[:-1]]


def upgraded(lines):
    """As today's version has them."""
    added = {"subscription": {"namespace": "unshared"}, None: {"version": 4}}
    return [line | added.get(line.get("type"), {}) for line in lines]


def sealed(lines):
    """A file with the right checksum, made as the documentation says."""
    body = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines).encode()
    return body + b'{"type":"end","sha256":"%s"}\n' % hashlib.sha256(body).hexdigest().encode()


def large_export(count, body_bytes):
    content = Content(destination=queue("q"), body=Body(BodyKind.BYTES, bytes(body_bytes)))
    payload = Encodings(Limits()).build(content).payload
    size = len(payload)
    log = {"type": "log", "id": 2, "owner_id": 1, "priority": 4}
    log |= {"last_seq": 10 + count, "last_ordinal": count, "last_volume": count * size}
    log |= dict.fromkeys(["floor_seq", "removed_count", "removed_volume", "next_due_ms"], 0)
    rest = {"stored_ms": 1, "due_ms": 0, "flags": 1, "encoding": 12}
    rest["payload"] = b64encode(payload).decode()
    return sealed(
        [
            {"format": "mantou-export", "version": 1},
            {"type": "counter", "id": 1, "value": 2**32},
            {"type": "destination", "id": 1, "kind": "queue", "name": "q", "paused": False},
            log,
            *(
                {"type": "message", "seq": 10 + n, "log_id": 2, "ordinal": n, "volume": n * size}
                | rest
                for n in range(1, count + 1)
            ),
        ]
    )
