"""Keep a fault in one message or one background step from going any further."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from mantou.core.model.errors import StoreDamaged, StoreError

logger = logging.getLogger("mantou")


class Faults:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self.damage: StoreDamaged | None = None  # which ends the group commit

    @property
    def count(self) -> int:
        return self._counts.total()

    def report(self, step: str, error: BaseException) -> None:
        """Count it, and log each step's ever more rarely. `step` is one of a few fixed texts."""
        if isinstance(error, StoreDamaged):
            self.damage = self.damage or error
            return
        if isinstance(error, StoreError):  # which is no fault of ours
            logger.warning("%s failed, and will be tried again: %s", step, error)
            return
        self._counts[step] += 1
        if (count := self._counts[step]).bit_count() == 1:
            logger.error("%s failed (%d so far). The broker goes on.", step, count, exc_info=error)

    @contextmanager
    def contained(self, step: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.report(step, error)
