"""What each line of an export says, and how it maps to the store's records and rows.

The names here are a public format (docs/migrating.md). They are spelled out, not taken from the
store's classes, so that a change there cannot change the format unnoticed.
"""

from base64 import b64decode, b64encode
from collections.abc import Callable
from struct import Struct
from typing import Any, NamedTuple, TypeAlias

from mantou.core.model.address import Kind
from mantou.core.model.subscription_key import NAMESPACES_BY_LABEL, Namespace
from mantou.core.persistence import storage


class StoredMessage(NamedTuple):
    """A `MessageRow` with names."""

    seq: int
    log_id: int
    ordinal: int
    volume: int
    stored_ms: int
    due_ms: int
    flags: int
    encoding: int
    payload: bytes


Entry: TypeAlias = storage.Record | StoredMessage


class _Form(NamedTuple):
    """One kind of value. `read` raises ValueError for anything but what is `expected`."""

    expected: str
    write: Callable[[Any], Any]
    read: Callable[[Any], Any]


def _exactly(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise ValueError
    return value


def _read_number(value: Any) -> int:
    if type(value) is not int or not -(2**63) <= value < 2**63:
        raise ValueError
    return value


def _read_kind(value: Any) -> int:
    if value not in ("queue", "topic"):
        raise ValueError
    return int(Kind[value.upper()])


def _read_namespace(value: Any) -> Namespace:
    if _exactly(str, value) not in NAMESPACES_BY_LABEL:
        raise ValueError
    return NAMESPACES_BY_LABEL[value]


def _packed_objects(*names: str) -> _Form:
    layout = Struct(f"<{len(names)}q")

    def read_one(value: Any) -> bytes:
        if _exactly(dict, value).keys() != set(names):
            raise ValueError
        return layout.pack(*(_read_number(value[name]) for name in names))

    return _Form(
        f"a list of objects with the whole numbers {', '.join(names)}",
        lambda data: [dict(zip(names, row, strict=True)) for row in layout.iter_unpack(data)],
        lambda value: b"".join(map(read_one, _exactly(list, value))),
    )


_INT64 = Struct("<q")
_NUMBER = _Form("a whole number that fits in 64 bits", int, _read_number)
_TEXT = _Form("text", str, lambda value: _exactly(str, value))
_FLAG = _Form("true or false", bool, lambda value: int(_exactly(bool, value)))
_KIND = _Form('"queue" or "topic"', lambda kind: Kind(kind).scheme, _read_kind)
_NAMESPACE = _Form(
    '"unshared", "shared", "shared-non-durable", "mqtt-session" or "mqtt-shared"',
    lambda each: each.label,
    _read_namespace,
)
_BYTES = _Form(
    "Base64 text",
    lambda data: b64encode(data).decode(),
    lambda value: b64decode(_exactly(str, value), validate=True),
)
_NUMBERS = _Form(
    "a list of whole numbers",
    lambda data: [number for (number,) in _INT64.iter_unpack(data)],
    lambda value: b"".join(_INT64.pack(_read_number(each)) for each in _exactly(list, value)),
)


def _numbers(names: str) -> dict[str, _Form]:
    return dict.fromkeys(names.split(), _NUMBER)


LAYOUTS: dict[str, tuple[type[Entry], dict[str, _Form]]] = {
    "counter": (storage.CounterRecord, _numbers("id value")),
    "destination": (
        storage.DestinationRecord,
        {"id": _NUMBER, "kind": _KIND, "name": _TEXT, "paused": _FLAG},
    ),
    "subscription": (
        storage.SubscriptionRecord,
        {
            "id": _NUMBER,
            **dict.fromkeys(("client_id", "name", "topic", "selector"), _TEXT),
            "no_local": _FLAG,
            "namespace": _NAMESPACE,
            "owner": _TEXT,
            **_numbers("last_seen_ms replay_id replay_through_seq"),
        },
    ),
    "log": (
        storage.LogRecord,
        _numbers(
            "id owner_id priority last_seq last_ordinal last_volume floor_seq removed_count "
            "removed_volume next_due_ms"
        ),
    ),
    "position": (
        storage.PositionRecord,
        {
            **_numbers("id owner_id log_id seq ordinal volume dispatch_mark"),
            "unfinished": _packed_objects("seq", "ordinal", "volume", "size", "deliveries"),
        },
    ),
    "producer": (
        storage.ProducerRecord,
        {"id": _NUMBER, "name": _TEXT, "last_sequence": _NUMBER, "refused": _NUMBERS},
    ),
    "branch": (
        storage.BranchRecord,
        {
            **_numbers("id format_id"),
            "global_id": _BYTES,
            "qualifier": _BYTES,
            "owner": _TEXT,
            "acknowledged": _packed_objects(
                "owner_id", "log_id", "seq", "ordinal", "volume", "size"
            ),
        },
    ),
    "branch_message": (
        storage.BranchMessageRecord,
        {**_numbers("id branch_id encoding"), "payload": _BYTES},
    ),
    "note": (storage.NoteRecord, {"id": _NUMBER, "name": _TEXT, "value": _BYTES}),
    "message": (
        StoredMessage,
        {
            **_numbers("seq log_id ordinal volume stored_ms due_ms flags encoding"),
            "payload": _BYTES,
        },
    ),
}
TYPE_NAMES = {cls: name for name, (cls, _) in LAYOUTS.items()}
# Where a subscription's line has `no_local` and `namespace`, its record has one field for both.
_FLAGS_AT = storage.SubscriptionRecord._fields.index("flags")


def to_object(entry: Entry) -> dict[str, Any]:
    name = TYPE_NAMES[type(entry)]
    forms = LAYOUTS[name][1].items()
    values: list[object] = list(entry)
    if isinstance(entry, storage.SubscriptionRecord):
        values[_FLAGS_AT : _FLAGS_AT + 1] = entry.no_local, entry.key.namespace
    return {"type": name} | {
        field: form.write(value) for (field, form), value in zip(forms, values, strict=True)
    }


def from_object(line: dict[str, Any], version: int) -> Entry:
    """Raises ValueError, with what is wrong."""
    name = line.get("type")
    if not isinstance(name, str) or name not in LAYOUTS:
        raise ValueError(f"the type {str(name)[:40]!r} is unknown")
    cls, forms = LAYOUTS[name]
    is_subscription = cls is storage.SubscriptionRecord
    if is_subscription and version == 1:
        line = {"namespace": Namespace.UNSHARED.label} | line
    values = []
    for field, form in forms.items():
        try:
            values.append(form.read(line.get(field)))
        except ValueError:
            raise ValueError(f"the {name}'s {field} must be {form.expected}") from None
    if len(line) > len(forms) + 1:
        extra = min(line.keys() - forms.keys() - {"type"})
        raise ValueError(f"a {name} has no field {extra[:40]!r}")
    if is_subscription:
        namespace = values.pop(_FLAGS_AT + 1)
        values[_FLAGS_AT] = storage.subscription_flags(namespace, bool(values[_FLAGS_AT]))
    return cls._make(values)
