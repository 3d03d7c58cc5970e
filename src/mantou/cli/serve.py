"""`mantou serve`: run the broker until it is signalled."""

import asyncio
import gc
import logging
import signal
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import click

from mantou.config.errors import ConfigError
from mantou.config.load import load_settings
from mantou.config.settings import Settings
from mantou.core.errors import StoreError
from mantou.server import logs
from mantou.server.clock import new_event_loop
from mantou.server.listener import ListenError, raise_descriptor_limit
from mantou.server.node import Server

logger = logging.getLogger("mantou")

# Label, scheme, and scheme with TLS.
_LISTENERS = {
    "openwire": ("OpenWire", "tcp", "ssl"),
    "stomp": ("STOMP", "stomp", "stomp+ssl"),
    "auto": ("Both", "auto", "auto+ssl"),
}
# Messages come and go by the thousand and form no cycles, so frequent collections find nothing.
_GC_THRESHOLDS = (50_000, 10, 20)


@click.command("serve")
@click.option(
    "--config",
    type=click.Path(dir_okay=False, path_type=Path),
    help="An activemq.xml.  [default: conf/activemq.xml, if it exists]",
)
@click.option(
    "--data",
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="The folder of the embedded store.  [default: ./data]",
)
@click.option("--store", metavar="URL", help="Keep messages in postgresql://… or mysql://….")
@click.option("--host", metavar="ADDRESS", help="Where to listen.  [default: 127.0.0.1]")
@click.option("--openwire-port", metavar="N", help="For JMS programs.  [default: 61616]")
@click.option("--stomp-port", metavar="N", help="For STOMP programs.  [default: 61613]")
@click.option("--http-port", metavar="N", help="For the console and API.  [default: 8161]")
@click.option("--start-empty", is_flag=True, help="Start although ActiveMQ's data is left behind.")
@click.option(
    "--log-format",
    type=click.Choice(["text", "json"]),
    default="text",
    envvar="MANTOU_LOG_FORMAT",
    help="json writes one object for each event.",
)
@click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"]),
    default="info",
    envvar="MANTOU_LOG_LEVEL",
    help="The least that is logged.  [default: info]",
)
def command(log_format: str, log_level: str, **flags: Any) -> None:
    """Run the broker. Ctrl-C or SIGTERM stops it cleanly.

    A port can be 0, which picks a free one, or "off". Flags beat MANTOU_* variables, which beat
    the file.

    \b
    Examples:
      mantou serve
      mantou serve --config /etc/activemq/activemq.xml
      mantou serve --store postgresql://mantou@db/messages
    """
    logs.configure(log_format, log_level)
    try:
        loaded = load_settings(**flags)
        for notice in loaded.notices:
            logger.info("%s", notice)
        for warning in loaded.warnings:
            logger.warning("%s", warning)
        raise_descriptor_limit()
        gc.set_threshold(*_GC_THRESHOLDS)
        with asyncio.Runner(loop_factory=new_event_loop) as runner:
            runner.run(_serve(loaded.settings))
    except (ConfigError, ListenError, StoreError) as error:
        if log_format == "json":
            logger.error("%s", error)
            raise SystemExit(1) from None
        raise click.ClickException(str(error)) from None
    except KeyboardInterrupt:
        pass  # It came before there was anything to store.


async def _serve(settings: Settings) -> None:
    server = Server(settings)
    for number in (signal.SIGINT, signal.SIGTERM):
        with suppress(NotImplementedError):  # On Windows, Ctrl-C cancels the task instead.
            asyncio.get_running_loop().add_signal_handler(number, server.stop)
    await server.run(partial(_announce, server))
    logger.info("Mantou has stopped.")


def _announce(server: Server, role: str) -> None:
    rows = []
    if role == "active":
        for listener in server.listeners:
            label, plain, secure = _LISTENERS[listener.protocol]
            rows.append(
                (label, _url(secure if listener.tls else plain, listener.host, listener.port))
            )
    if http := server.settings.http:
        root = _url("https" if http.tls else "http", http.host, server.ports["http"])
        rows.append(("Console", root + "/admin/"))
    rows.append(("Data", server.store.description))
    lines = [f"{label:<10}{value}" for label, value in rows]
    lines.append("Mantou is ready." if role == "active" else "Mantou is standing by.")
    with suppress(OSError):  # Nobody reading our output is no reason to stop serving.
        click.echo("\n".join(lines))


def _url(scheme: str, host: str, port: int) -> str:
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"
