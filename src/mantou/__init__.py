"""Mantou: a message broker that stands in for ActiveMQ Classic, and its Python client.

These names are the blocking client; `mantou.aio` is its asyncio twin. They are imported on first
use, so that the broker and the command line do not pay for them.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mantou.client.blocking import (
        Connection,
        Destination,
        Message,
        Queue,
        Subscription,
        Topic,
        connect,
    )
    from mantou.client.drafts import Draft
    from mantou.client.errors import (
        AccessDenied,
        BrokerUnreachable,
        ClientIdInUse,
        Closed,
        ConnectionFailed,
        ConnectionLost,
        IllegalState,
        InvalidDestination,
        InvalidMessage,
        InvalidSelector,
        InvalidUrl,
        LimitExceeded,
        MantouError,
        Refused,
        Timeout,
        TransactionFailed,
        TransactionInDoubt,
        TransactionRolledBack,
    )
    from mantou.core.model.content import Byte, Char, Float, Long, Short
    from mantou.worker.app import Worker

__all__ = [
    "AccessDenied",
    "BrokerUnreachable",
    "Byte",
    "Char",
    "ClientIdInUse",
    "Closed",
    "Connection",
    "ConnectionFailed",
    "ConnectionLost",
    "Destination",
    "Draft",
    "Float",
    "IllegalState",
    "InvalidDestination",
    "InvalidMessage",
    "InvalidSelector",
    "InvalidUrl",
    "LimitExceeded",
    "Long",
    "MantouError",
    "Message",
    "Queue",
    "Refused",
    "Short",
    "Subscription",
    "Timeout",
    "Topic",
    "TransactionFailed",
    "TransactionInDoubt",
    "TransactionRolledBack",
    "Worker",
    "connect",
]

_HOMES = ("core.model.content", "client.errors", "client.drafts", "client.blocking", "worker.app")

if not TYPE_CHECKING:  # or a type checker would accept any misspelt name

    def __getattr__(name):
        if name == "aio":
            return import_module("mantou.aio")
        if name in __all__:
            for home in _HOMES:
                if value := getattr(import_module(f"mantou.{home}"), name, None):
                    globals()[name] = value
                    return value
        raise AttributeError(f"module 'mantou' has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})
