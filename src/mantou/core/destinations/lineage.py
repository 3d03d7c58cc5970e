"""Know a message again after a hold, a retry or a move past it, which give it a new sequence.

It carries its first numbers along. They count only with the flag `RETRIED`, which no client can
set, so a copy that is sent on is a new message.
"""

from collections import OrderedDict
from typing import TypeVar

from mantou.core.model.content import Lineage
from mantou.core.model.message import RETRIED
from mantou.core.persistence.log import Message, MessageRef

T = TypeVar("T")
_REMEMBERED = 20_000


def of(message: Message) -> Lineage:
    carried = message.content.lineage if message.flags & RETRIED else None
    return carried or Lineage(message.seq, 0)


def first_seq(message: Message) -> int:
    return of(message).first_seq if message.flags & RETRIED else message.seq


class Returns:
    """Where the latest messages to come back from the scheduler went, for an operator's row."""

    def __init__(self) -> None:
        self._refs: OrderedDict[int, MessageRef] = OrderedDict()
        self._first_seqs: OrderedDict[int, int] = OrderedDict()

    def note(self, message: Message) -> None:
        first, job = of(message)
        _remember(self._refs, job, message.ref)
        if not message.log.is_private:  # A topic's subscribers share the first sequence.
            _remember(self._refs, first, message.ref)
            _remember(self._first_seqs, message.seq, first)

    def ref(self, number: int) -> MessageRef | None:
        """By the number of its job, or by its first sequence in a queue."""
        return self._refs.get(number)

    def first_seq(self, seq: int) -> int:
        return self._first_seqs.get(seq, seq)


def _remember(book: OrderedDict[int, T], key: int, value: T) -> None:
    book[key] = value
    book.move_to_end(key)
    if len(book) > _REMEMBERED:
        book.popitem(last=False)
