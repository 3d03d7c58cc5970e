"""The names that shared subscriptions had while they were unshared.

Held messages and dead letters carry such a name, and programs that have yet to be redeployed
subscribe by it. So each is kept, in a note, and is free again only when its subscription ends.
"""

import json
from typing import Final

from mantou.core.model.subscription_key import SubscriptionKey, shared
from mantou.core.persistence.storage import Batch, NoteRecord
from mantou.core.persistence.store_loop import StoreLoop

NOTE_PREFIX: Final = "converted:"


class Conversion:
    def __init__(
        self, note_id: int, former: SubscriptionKey, first_id: int, key: SubscriptionKey
    ) -> None:
        self.id = note_id
        self.former = former
        self.first_id = first_id  # What is older than this was for an earlier namesake.
        self.key = key
        self.is_ended = False

    def save(self, batch: Batch) -> None:
        value = json.dumps([self.former.client_id, self.former.name, self.first_id, self.key.name])
        note = NoteRecord(self.id, f"{NOTE_PREFIX}{self.id}", value.encode())
        batch.records[NoteRecord, self.id] = None if self.is_ended else note

    def saved(self, committed: bool) -> None:
        pass


def read(note: NoteRecord) -> Conversion:
    """Raises ValueError if it is malformed."""
    match json.loads(note.value):
        case [str(client_id), str(name), int(first_id), str(new_name)]:
            return Conversion(note.id, SubscriptionKey(client_id, name), first_id, shared(new_name))
    raise ValueError


class Conversions:
    def __init__(self, commits: StoreLoop) -> None:
        self._commits = commits
        self._by_key: dict[SubscriptionKey, Conversion] = {}
        self._by_former: dict[SubscriptionKey, Conversion] = {}

    def to(self, key: SubscriptionKey) -> Conversion | None:
        return self._by_key.get(key)

    def successor_of(
        self, former: SubscriptionKey, seq: int | None = None
    ) -> SubscriptionKey | None:
        """What has become of the subscription that had this name, at that sequence or last."""
        found = self._by_former.get(former)
        return found.key if found is not None and (seq is None or found.first_id <= seq) else None

    def add(self, former: SubscriptionKey, first_id: int, key: SubscriptionKey) -> None:
        conversion = Conversion(self._commits.next_id(), former, first_id, key)
        self._file(conversion)
        self._commits.save_next(conversion)

    def restore(self, note: NoteRecord) -> Conversion:
        return self._file(read(note))

    def end(self, key: SubscriptionKey) -> None:
        if (conversion := self._by_key.pop(key, None)) is not None:
            self._by_former.pop(conversion.former, None)
            conversion.is_ended = True
            self._commits.save_next(conversion)

    def _file(self, conversion: Conversion) -> Conversion:
        self._by_key[conversion.key] = conversion
        self._by_former[conversion.former] = conversion
        return conversion
