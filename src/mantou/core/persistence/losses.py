"""The losses that no operator has dismissed yet.

Those of one place and cause are one loss, which takes a new number whenever it grows. So a
dismissal up to the highest number that was shown takes nothing that was found later.
"""

import logging
from collections.abc import Iterator
from typing import Final

from mantou.core.persistence.group_commit import Change, GroupCommit, until_done
from mantou.core.persistence.log import Log
from mantou.core.persistence.loss import NOTE_PREFIX, Loss
from mantou.core.persistence.storage import RETAINED_ID, SCHEDULER_ID, Batch, NoteRecord

logger = logging.getLogger("mantou.store")

MAX_PLACES: Final = 100  # Further losses name none.
_ADVICE: Final = "See the console or mantou losses, where it can be dismissed."


class Losses:
    def __init__(self, commits: GroupCommit) -> None:
        self._commits = commits
        self._by_id: dict[int, Loss] = {}
        self._unsaved: dict[int, Loss | None] = {}
        self._saving: dict[int, Loss | None] = {}

    def __iter__(self) -> Iterator[tuple[int, Loss]]:
        """Each with its number, the newest last."""
        return iter(self._by_id.items())

    def restore(self, note: NoteRecord) -> None:
        if note.name.startswith(NOTE_PREFIX):
            loss = self._by_id[note.id] = Loss.of(note)
            logger.error("An earlier loss is not dismissed: %s %s", _describe(loss), _ADVICE)

    def add(self, where: str, messages: int, cause: str) -> None:
        """It shows at once, and is stored with the next batch, which needs no room for that."""
        loss = Loss(self._commits.clock.now_ms(), where, messages, cause)
        logger.error("%s %s", _describe(loss), _ADVICE)
        if len(self._by_id) >= MAX_PLACES and self._like(loss) is None:
            loss = loss._replace(where="")
        if (old_id := self._like(loss)) is not None:
            earlier = self._by_id.pop(old_id).messages
            self._unsaved[old_id] = None
            loss = loss._replace(messages=None if earlier is None else earlier + messages)
        loss_id = self._commits.next_id()
        self._by_id[loss_id] = self._unsaved[loss_id] = loss
        self._commits.save_now(self)

    async def dismiss(self, through: int) -> list[Loss]:
        """Delete the losses up to this number, and return them."""
        chosen = {loss_id: loss for loss_id, loss in self if loss_id <= through}

        def erase(batch: Batch) -> None:
            batch.records.update({(NoteRecord, loss_id): None for loss_id in chosen})

        await self._commits.commit()  # or a pending save would bring one back
        await until_done(lambda done: self._commits.submit(Change(done, writes=[erase])))
        return [loss for loss_id, loss in chosen.items() if self._by_id.pop(loss_id, None)]

    def save(self, batch: Batch) -> None:
        self._saving, self._unsaved = self._unsaved, {}
        for loss_id, loss in self._saving.items():
            batch.records[NoteRecord, loss_id] = None if loss is None else loss.note(loss_id)

    def saved(self, committed: bool) -> None:
        if not committed:
            self._unsaved = self._saving | self._unsaved
        self._saving = {}

    def _like(self, loss: Loss) -> int | None:
        alike = (i for i, each in self if (each.where, each.cause) == (loss.where, loss.cause))
        return next(alike, None)


def place_of(log: Log) -> str:
    """Where a log's messages lie, for people."""
    owner = log.owner
    if owner.id == SCHEDULER_ID:
        return "the schedule"
    if owner.id == RETAINED_ID:
        return "the retained messages"
    return str(owner if log.is_private else owner.address)


def _describe(loss: Loss) -> str:
    if loss.messages == 0:  # as of a prepared transaction that only acknowledged
        return f"{loss.where!r}: {loss.cause}" if loss.where else loss.cause
    count = "An unknown number of" if loss.messages is None else f"{loss.messages:,}"
    where = f" of {loss.where!r}" if loss.where else ""
    return f"{count} message(s){where} will not be delivered. {loss.cause}"
