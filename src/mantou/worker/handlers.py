"""What the decorators declare. A mistake raises where it is written, not at the first message."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from mantou.client.listener import check_concurrency
from mantou.client.runtime import Duration
from mantou.client.subscribing import SubscribeOptions, subscription_key
from mantou.core.model.address import Address
from mantou.core.model.subscription_key import SubscriptionKey
from mantou.worker.settings import stuck_seconds


class HandlerOptions(SubscribeOptions, total=False):
    """The keyword arguments of both decorators."""

    concurrency: int
    stuck_after: Duration | None


@dataclass(frozen=True, slots=True)
class Handler:
    function: Callable[..., Any]
    address: Address
    subscription: SubscriptionKey | None
    options: Mapping[str, Any]  # of `subscribe`
    concurrency: int
    stuck_after_s: float | None  # None: the worker's
    is_async: bool
    takes_connection: bool

    @property
    def name(self) -> str:
        return name_of(self.function)

    @property
    def needs_client_id(self) -> bool:
        return self.subscription is not None and not self.subscription.is_shared

    def check_beside(self, other: "Handler") -> None:
        """Two may be members of one shared subscription, as they may handle one queue."""
        if (key := self.subscription) is None or key != other.subscription:
            return
        if not key.is_shared or {*self.address.parts()} != {*other.address.parts()}:
            raise ValueError(
                f"{other.name} has the {'shared' if key.is_shared else 'durable'} name "
                f"{key.name!r} already. Give each subscription its own."
            )


def declare(
    function: Callable[..., Any], address: Address, options: HandlerOptions, **own: object
) -> Handler:
    """`own` holds the options that only a queue, or only a topic, has."""
    name = name_of(function)
    if unknown := options.keys() - HandlerOptions.__optional_keys__:
        known = ", ".join(sorted({*HandlerOptions.__optional_keys__, *own}))
        raise TypeError(f"A {address.kind.scheme} has no option {min(unknown)!r}. It has {known}.")
    subscribing: dict[str, Any] = {**options, **own}
    concurrency = subscribing.pop("concurrency", 1)
    check_concurrency(concurrency)
    limit_s = stuck_seconds(subscribing.pop("stuck_after")) if "stuck_after" in options else None
    if _is(function, inspect.isgeneratorfunction) or _is(function, inspect.isasyncgenfunction):
        raise TypeError(f"{name} yields, so a call would not run it. A handler must return.")
    signature = inspect.signature(function, follow_wrapped=False)
    takes_connection = "connection" in inspect.signature(function).parameters
    try:
        signature.bind(None, **({"connection": None} if takes_connection else {}))
    except TypeError:
        raise TypeError(
            f"A handler takes (message) or (message, connection), and {name} takes {signature}."
        ) from None
    is_async = _is(function, inspect.iscoroutinefunction)
    key = subscription_key(subscribing.get("durable"), subscribing.get("shared", False))
    return Handler(
        function, address, key, subscribing, concurrency, limit_s, is_async, takes_connection
    )


def check_lifespan(function: Callable[[], Any]) -> None:
    if not (
        _is(function, inspect.isgeneratorfunction) or _is(function, inspect.isasyncgenfunction)
    ):
        raise TypeError(f"{name_of(function)} must yield once, between start-up and shut-down.")


def name_of(function: object) -> str:
    function = getattr(function, "func", function)  # of a partial
    return getattr(function, "__name__", type(function).__name__)


def _is(function: Callable[..., Any], test: Callable[[Any], bool]) -> bool:
    """Also behind other decorators, and for an object that can be called."""
    return any(map(test, (function, inspect.unwrap(function), type(function).__call__)))
