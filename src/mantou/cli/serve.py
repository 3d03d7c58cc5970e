"""`mantou serve`: run the broker until it is signalled."""

import gc
import logging
import signal
from pathlib import Path
from typing import Any

import click

# Nothing here may import a hot module, which would then come as source.
from mantou.cli.log_options import log_options
from mantou.compiled import loader
from mantou.server import logs

logger = logging.getLogger("mantou")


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
@click.option("--mqtt-port", metavar="N", help="For MQTT devices, usually 1883.  [default: off]")
@click.option("--amqp-port", metavar="N", help="For AMQP 1.0, usually 5672.  [default: off]")
@click.option(
    "--ws-port",
    metavar="N",
    help="For STOMP, MQTT and AMQP over WebSocket, usually 61614.  [default: off]",
)
@click.option("--http-port", metavar="N", help="For the console and API.  [default: 8161]")
@click.option("--start-empty", is_flag=True, help="Start although ActiveMQ's data is left behind.")
@click.option(
    "--accept-partial-migration",
    is_flag=True,
    help="Serve what an interrupted mantou migrate has brought.",
)
@click.option(
    "--compile/--no-compile",
    "compiles",
    default=None,
    envvar="MANTOU_COMPILE",
    help="In a checkout, insist on the compiled broker, or run pure Python.",
)
@log_options("text", "info")
def command(compiles: bool | None, log_format: str, log_level: str, **flags: Any) -> None:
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
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # until the event loop takes it over
    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, _on_hang_up)
    try:
        _serve(_choose_build(compiles), flags)
    except KeyboardInterrupt:
        pass  # It came while there was nothing to store.
    except Exception as error:
        if log_format != "json":
            raise
        logs.flush()  # so that there is room for the last line
        is_expected = isinstance(error, click.ClickException)
        logger.error("%s", error, exc_info=not is_expected)
        raise SystemExit(1) from None
    finally:
        logs.flush()


def _on_hang_up(number: int, frame: object) -> None:
    logger.warning(
        "SIGHUP reloads nothing, and the broker goes on. To apply a changed configuration, "
        "restart it. SIGTERM stops it."
    )


def _choose_build(compiles: bool | None) -> str:
    if compiles is False and not loader.is_installed_compiled():
        return "pure Python, as asked"
    try:
        loader.use_compiled(insist=bool(compiles))
    except loader.NotCompiled as reason:
        if compiles:
            raise click.ClickException(f"Cannot run the compiled broker: {reason}.") from None
        return f"pure Python, which is slower, since {reason}."
    return "compiled"


def _serve(build: str, flags: dict[str, Any]) -> None:
    gc.disable()  # Imports make no garbage, and looking for some would add a tenth to them.
    from mantou.config.errors import ConfigError
    from mantou.config.load import load_settings
    from mantou.core.model.errors import StoreError
    from mantou.server import process
    from mantou.server.listener import ListenError

    gc.enable()
    try:
        loaded = load_settings(**flags)
        for notice in loaded.notices:
            logger.info("%s", notice)
        for warning in loaded.warnings:
            logger.warning("%s", warning)
        process.run(loaded.settings, build)
    except (ConfigError, ListenError, StoreError) as error:
        raise click.ClickException(str(error)) from None
