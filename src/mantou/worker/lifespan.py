"""Run a function up to its `yield` when the worker starts, and the rest when it has stopped."""

import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing, contextmanager
from functools import partial
from typing import Any

from mantou.worker.handlers import name_of
from mantou.worker.health import Health
from mantou.worker.threads import Pool


@asynccontextmanager
async def lifespan(function: Callable[[], Any], health: Health) -> AsyncIterator[None]:
    """As with a pytest fixture, the rest runs however the worker has ended."""
    name, made = name_of(function), function()
    manager = made  # if the function has been given @contextmanager already
    if inspect.isasyncgen(made):
        manager = asynccontextmanager(lambda: made)()
    elif inspect.isgenerator(made):
        manager = contextmanager(lambda: made)()
    with closing(Pool(f"mantou-{name}")) as pool:
        if isinstance(manager, AbstractAsyncContextManager):
            enter, leave = manager.__aenter__, partial(manager.__aexit__, None, None, None)
        else:
            enter = partial(pool.call, manager.__enter__)
            leave = partial(pool.call, partial(manager.__exit__, None, None, None))
        with health.watching(name):
            await enter()
        try:
            yield
        finally:
            with health.watching(name):
                await leave()
