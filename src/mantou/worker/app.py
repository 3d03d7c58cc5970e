"""`mantou.Worker`: the object on which a program declares its handlers."""

import dataclasses
import logging
import os
from collections.abc import Callable
from typing import Any, TypeVar, Unpack

from mantou.client.addresses import to_address
from mantou.client.errors import IllegalState
from mantou.client.url import DEFAULT_URL, parse
from mantou.core.model.address import Kind
from mantou.worker.handlers import Handler, HandlerOptions, check_lifespan, declare
from mantou.worker.running import Running, run_until_signalled
from mantou.worker.service import Service
from mantou.worker.settings import Settings, WorkerOptions

logger = logging.getLogger("mantou.worker")

F = TypeVar("F", bound=Callable[..., object])


class Worker:
    """Declare handlers with `queue` and `topic`, and run them with `mantou worker MODULE:NAME`.

    A handler is a plain or an async function of `(message)` or `(message, connection)`. Returning
    acknowledges the message, and raising has it tried again. The decorators return the function
    as it is.
    """

    def __init__(self, url: str = DEFAULT_URL, **options: Unpack[WorkerOptions]) -> None:
        self.settings = _changed(Settings(), url, options)
        self._handlers: list[Handler] = []
        self._lifespans: list[Callable[[], Any]] = []

    def queue(
        self, name: str, *, exclusive: bool = False, **options: Unpack[HandlerOptions]
    ) -> Callable[[F], F]:
        """Handle a queue's messages. Workers that handle the same queue share them."""
        return self._decorator(name, Kind.QUEUE, options, exclusive=exclusive)

    def topic(
        self,
        name: str,
        *,
        durable: str | None = None,
        shared: bool | str = False,
        exclusive: bool = False,
        no_local: bool = False,
        replace: bool = False,
        **options: Unpack[HandlerOptions],
    ) -> Callable[[F], F]:
        """Handle a topic's messages. A `durable` name needs the worker to have a client ID.

        With `shared=True` it needs none, and all workers that give that name share its messages.
        `shared="NAME"` alone is such a subscription that ends with its last member.

        A subscription that the broker has with another topic, selector or `no_local` is an error.
        With `replace` it is deleted instead, with its backlog. A shared one is deleted only if it
        has no backlog and no members.
        """
        return self._decorator(
            name,
            Kind.TOPIC,
            options,
            durable=durable,
            shared=shared,
            exclusive=exclusive,
            no_local=no_local,
            replace=replace,
        )

    def lifespan(self, function: F) -> F:
        """Run a generator up to its `yield` before any handler, and the rest after the last."""
        check_lifespan(function)
        self._lifespans.append(function)
        return function

    def run(self, url: str | None = None, **options: Unpack[WorkerOptions]) -> None:
        """Work until SIGTERM or SIGINT, and then stop cleanly. Raises whatever else ends it."""
        run_until_signalled(self._service(url, options, os.environ.get("NOTIFY_SOCKET")))

    def running(self, url: str | None = None, **options: Unpack[WorkerOptions]) -> Running:
        """Work in the background of a `with` or `async with` block, as in a test."""
        return Running(self._service(url, options, None))

    def _decorator(
        self, name: str, kind: Kind, options: HandlerOptions, **own: object
    ) -> Callable[[F], F]:
        if callable(name):
            raise TypeError(f'Name the {kind.scheme}, as in @worker.{kind.scheme}("orders").')
        address = to_address(name, kind)

        def decorate(function: F) -> F:
            handler = declare(function, address, options, **own)
            for other in self._handlers:
                handler.check_beside(other)
            self._handlers.append(handler)
            return function

        return decorate

    def _service(self, url: str | None, options: WorkerOptions, notify: str | None) -> Service:
        settings = _changed(self.settings, url, options)
        if not self._handlers:
            raise IllegalState(
                "The worker has no handlers. Declare one with @worker.queue(NAME) or "
                "@worker.topic(NAME), in a module that has been imported."
            )
        if any(handler.subscription for handler in self._handlers):
            self._check_client_id(settings.client_id or parse(settings.url).client_id)
        return Service(tuple(self._handlers), tuple(self._lifespans), settings, notify)

    def _check_client_id(self, client_id: str | None) -> None:
        needing = next((each for each in self._handlers if each.needs_client_id), None)
        if needing and not client_id:
            raise IllegalState(
                f"{needing.name} has a durable subscription, which belongs to a client ID. Give "
                "the worker one: Worker(client_id=…), or --client-id. Or give the handler "
                "shared=True."
            )
        if client_id and not needing:
            logger.warning(
                "One instance at a time can have the client ID %r, and shared subscriptions need "
                "none. Leave it out to run instances side by side.",
                client_id,
            )


def _changed(settings: Settings, url: str | None, options: WorkerOptions) -> Settings:
    if unknown := options.keys() - WorkerOptions.__optional_keys__:
        known = ", ".join(sorted({"url", *WorkerOptions.__optional_keys__}))
        raise TypeError(f"A worker has no option {min(unknown)!r}. It has {known}.")
    return dataclasses.replace(settings, url=settings.url if url is None else url, **options)
