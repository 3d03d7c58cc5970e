"""Keep a forked child off its parent's sockets and message IDs."""

import os
import threading
from contextlib import ExitStack
from typing import Protocol
from weakref import WeakSet

from mantou.client.runtime import Runtime


class Heir(Protocol):
    runtime: Runtime

    def forked(self) -> None:
        """Called in the child, which has none of the parent's other threads."""


_heirs: WeakSet[Heir] = WeakSet()
_registry = threading.RLock()
_held = ExitStack()


def watch(heir: Heir) -> None:
    """A fork waits for its runtime's lock, so that the child finds no change half made."""
    with _registry:
        _heirs.add(heir)


def _before() -> None:
    _registry.acquire()
    for heir in list(_heirs):
        _held.enter_context(heir.runtime.lock)


def _after() -> None:
    _held.close()
    _registry.release()


def _after_in_child() -> None:
    try:
        for heir in list(_heirs):
            heir.forked()
            heir.runtime.forked()
    finally:
        _after()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_after, after_in_child=_after_in_child)
