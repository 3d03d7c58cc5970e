"""Keep a forked child off its parent's sockets and message IDs."""

import os
import threading
from contextlib import ExitStack
from typing import Protocol
from weakref import WeakSet

from mantou.client.runtime import Runtime


class ForkAware(Protocol):
    runtime: Runtime

    def forked(self) -> None:
        """Called in the child, which has none of the parent's other threads."""


_watched: WeakSet[ForkAware] = WeakSet()
_registry = threading.RLock()
_held = ExitStack()


def watch(owner: ForkAware) -> None:
    """A fork waits for its runtime's lock, so that the child finds no change half made."""
    with _registry:
        _watched.add(owner)


def _before() -> None:
    _registry.acquire()
    for each in list(_watched):
        _held.enter_context(each.runtime.lock)


def _after() -> None:
    _held.close()
    _registry.release()


def _after_in_child() -> None:
    try:
        for each in list(_watched):
            each.forked()
            each.runtime.forked()
    finally:
        _after()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_after, after_in_child=_after_in_child)
