"""Keep a forked child off its parent's sockets and message IDs."""

import os
import threading
from contextlib import AbstractContextManager, ExitStack
from typing import Protocol
from weakref import WeakKeyDictionary


class Heir(Protocol):
    def forked(self) -> None:
        """Called in the child, which has none of the parent's other threads."""


_heirs: WeakKeyDictionary[Heir, AbstractContextManager[object]] = WeakKeyDictionary()
_registry = threading.RLock()
_held = ExitStack()


def watch(heir: Heir, lock: AbstractContextManager[object]) -> None:
    """A fork waits for `lock`, so that the child finds no change half made."""
    with _registry:
        _heirs[heir] = lock


def _before() -> None:
    _registry.acquire()
    for lock in list(_heirs.values()):
        _held.enter_context(lock)


def _after() -> None:
    _held.close()
    _registry.release()


def _after_in_child() -> None:
    try:
        for heir in list(_heirs):
            heir.forked()
    finally:
        _after()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_after, after_in_child=_after_in_child)
