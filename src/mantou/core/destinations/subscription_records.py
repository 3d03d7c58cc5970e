"""Tell whether a subscription's record and notes can be read, for all that open a store."""

from mantou.core.destinations import conversions
from mantou.core.destinations.subscription import HELD_PREFIX
from mantou.core.model.subscription_key import Namespace
from mantou.core.persistence.storage import NoteRecord, Record, SubscriptionRecord


def flaw(record: Record) -> str | None:
    """What is wrong with it, if anything. Any other kind of record passes."""
    if isinstance(record, SubscriptionRecord) and record.flags >> 1 not in list(Namespace):
        return f"subscription {record.name!r} has the unknown namespace {record.flags >> 1}"
    if isinstance(record, NoteRecord):
        try:
            if record.name.startswith(conversions.NOTE_PREFIX):
                conversions.read(record)
            elif record.name.startswith(HELD_PREFIX):
                int(record.value)
        except (ValueError, RecursionError):
            return f"the note {record.name[:40]!r} of a shared subscription cannot be read"
    return None
