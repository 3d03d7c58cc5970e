"""`mantou worker`: import a `mantou.Worker`, and run it until it is signalled."""

import logging
import os
import signal
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

import mantou
from mantou.admin import names
from mantou.cli import messaging
from mantou.cli.failures import Failure, naming
from mantou.cli.log_options import log_options
from mantou.cli.messaging import Login, Seconds
from mantou.cli.terminal import escape
from mantou.server import logs
from mantou.worker.app import Worker
from mantou.worker.probes import CannotListen

logger = logging.getLogger("mantou.worker")

_TARGET = "MODULE:NAME"
# For the program's own threads and exit handlers, once the worker has stopped.
_EXIT_PATIENCE_S = 3


@click.command("worker", epilog="Exit codes: 0 stopped, 1 refused or failed, 2 usage, 3 gave up.")
@click.argument("target", metavar=_TARGET)
@click.option("--stop-timeout", type=Seconds(), help="For running handlers.  [default: 20s]")
@click.option("--stuck-after", type=Seconds(), help="A longer call is a fault.  [default: 5m]")
@click.option(
    "--health-port",
    type=click.IntRange(0, 65_535),
    metavar="N",
    help="Answer /healthz and /readyz here.",
)
@click.option("--health-host", metavar="ADDRESS", help="Where to listen.  [default: 127.0.0.1]")
@click.option("--timeout", type=Seconds(), help="How long a handler's call waits for the broker.")
@log_options()
@messaging.with_login
def command(
    login: Login, target: str, log_format: str | None, log_level: str | None, **flags: Any
) -> None:
    """Run the handlers of a mantou.Worker, which MODULE has under NAME.

    MODULE is looked for in the current folder first. Flags beat MANTOU_* variables, which beat the
    code. SIGTERM or Ctrl-C lets running handlers finish, and a second one does not wait for them.

    \b
    Examples:
      mantou worker shop.tasks:worker
      mantou worker shop.tasks:worker --url tcp://broker:61616 --health-port 8080
    """
    for number in signal.SIGTERM, signal.SIGINT:  # until the worker takes them over
        signal.signal(number, lambda *_: sys.exit(0))
    worker = _load(target)
    options = {name: value for name, value in flags.items() if value is not None}
    _configure_logging(log_format, log_level)
    try:
        options |= _login_options(login, worker)
    except mantou.InvalidUrl as error:
        raise click.BadParameter(escape(str(error)), param_hint="--url") from None
    code = 1
    try:
        code = _run(worker, options)
    finally:
        _limit_exit(code)
    sys.exit(code)


def _load(target: str) -> Worker:
    module_name, _, name = (part.strip() for part in target.rpartition(":"))
    if not (module_name and name):
        raise _wrong("Name a module and its mantou.Worker, as in shop.tasks:worker.")
    if module_name.endswith(".py") or module_name[0] == "." or {"/", "\\"} & set(module_name):
        raise _wrong(
            f"{module_name!r} is a path. Name the module as in an import: for shop/tasks.py, "
            f"write shop.tasks:{name}."
        )
    sys.path.insert(0, str(Path.cwd()))
    try:
        module = import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise  # It is the module's own import, whose traceback says where.
        raise _wrong(
            f"There is no module {error.name!r} in {Path.cwd()} or among the installed ones. "
            "Start in the folder that holds it."
        ) from None
    found = getattr(module, name, None)
    if isinstance(found, Worker):
        return found
    others = [key for key, value in vars(module).items() if isinstance(value, Worker)]
    problem = "does not exist" if found is None else f"is a {type(found).__name__}, not a Worker"
    fix = f"Write {module_name}:{others[0]}." if others else f"Add {name} = mantou.Worker() to it."
    raise _wrong(f"{name!r} in {getattr(module, '__file__', None) or module_name} {problem}. {fix}")


def _wrong(text: str) -> click.BadParameter:
    return click.BadParameter(escape(text), param_hint=_TARGET)


def _login_options(login: Login, worker: Worker) -> dict[str, Any]:
    written = worker.settings
    if click.get_current_context().get_parameter_source("url") is ParameterSource.DEFAULT:
        login = replace(login, url=written.url)
    options: dict[str, Any] = {"url": login.url}
    with naming("--client-id"):
        if client_id := names.unambiguous_name(login.client_id or ""):
            options["client_id"] = client_id
    if context := login.ssl_context():
        options["ssl_context"] = context
    if login.user is not None and (login.user != written.user or written.password is None):
        options |= {"user": login.user, "password": login.password()}
    elif written.user is not None and "MANTOU_PASSWORD" in os.environ:
        options["password"] = os.environ["MANTOU_PASSWORD"]
    return options


def _configure_logging(log_format: str | None, level: str | None) -> None:
    """A module that has set up logging keeps that, unless a format is asked for."""
    if log_format or not logging.root.handlers:
        logs.configure(log_format or "text", level or "info")
        logging.root.setLevel((level or "info").upper())
    elif level:
        logging.getLogger("mantou").setLevel(level.upper())


def _run(worker: Worker, options: dict[str, Any]) -> int:
    """Return the exit code. A failure goes to the log, where whoever runs a service looks."""
    try:
        worker.run(**options)
    except mantou.MantouError as error:
        logger.error("%s", error)
        if isinstance(error, mantou.InvalidUrl):
            return click.UsageError.exit_code
        return messaging.failure(error).exit_code
    except SystemExit as error:
        if error.code is None or isinstance(error.code, int):
            return error.code or 0
        logger.error("%s", error.code)
        return Failure.exit_code
    except Exception as error:
        logger.error("The worker failed: %s", error, exc_info=not isinstance(error, CannotListen))
        return Failure.exit_code
    logger.info("Stopped.")
    return 0


def _limit_exit(code: int) -> None:
    """Python waits at its exit for threads, which a stuck handler may have left."""
    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, signal.SIG_IGN)  # or a late one would replace the exit code
    timer = threading.Timer(_EXIT_PATIENCE_S, os._exit, [code])
    timer.daemon = True
    timer.start()
    logs.flush()
    with suppress(OSError, ValueError, AttributeError):  # it is closed
        sys.stdout.flush()
