"""What `mantou migrate`, `export` and `import` share: options, a progress bar and refusals."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from mantou.cli.failures import Failure, Unreachable
from mantou.cli.terminal import escape
from mantou.core.model.errors import BrokerError
from mantou.transfer.errors import SourceUnreachable, TransferError
from mantou.transfer.inventory import Totals
from mantou.transfer.words import counted


class Bar:
    """One line of progress on standard error, if that is a terminal."""

    def __init__(self) -> None:
        console = Console(stderr=True)
        self._progress = Progress(
            BarColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            console=console,
            transient=True,
            redirect_stdout=False,
            disable=not console.is_terminal,
        )
        self._task = self._progress.add_task("", total=None)

    def __enter__(self) -> "Bar":
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._progress.disable:
            self._progress.stop()

    def show(self, text: str, done: int, total: int | None) -> None:
        self._progress.update(self._task, description=escape(text), completed=done, total=total)


@contextmanager
def refusals() -> Iterator[None]:
    """Turn what stops a transfer into a message and an exit code."""
    # The store's own warnings, such as a database that does not sync. The core speaks to those
    # who serve, and what it would say here comes again as the refusal.
    handler = logging.StreamHandler()
    handler.addFilter(
        lambda record: record.name == "mantou.store" and record.levelno < logging.ERROR
    )
    logging.basicConfig(format="%(message)s", handlers=[handler])
    try:
        yield
    except (TransferError, BrokerError) as error:
        kind = Unreachable if isinstance(error, SourceUnreachable) else Failure
        raise kind(str(error)) from None


def describe(totals: Totals) -> str:
    return (
        f"{counted(totals.messages, 'message')}, {counted(totals.queues, 'queue')}, "
        f"{counted(totals.topics, 'topic')}, {counted(totals.retained, 'retained message')}, "
        f"{counted(totals.subscriptions, 'durable subscription')}, "
        f"{counted(totals.scheduled, 'scheduled message')} and "
        f"{counted(totals.prepared, 'prepared transaction')}"
    )
