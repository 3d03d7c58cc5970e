"""A broker as a process of its own: its signals, its limits, and what it says when it is ready."""

import asyncio
import logging
import signal
from contextlib import suppress
from functools import partial

from mantou.config.settings import Settings
from mantou.core.broker import Broker
from mantou.server import logs
from mantou.server.clock import new_event_loop
from mantou.server.collector import Collector
from mantou.server.listener import raise_descriptor_limit
from mantou.server.node import Server
from mantou.server.trimmer import trimming

logger = logging.getLogger("mantou")

# Label, scheme, and scheme with TLS.
_LISTENERS = {
    "openwire": ("OpenWire", "tcp", "ssl"),
    "stomp": ("STOMP", "stomp", "stomp+ssl"),
    "mqtt": ("MQTT", "mqtt", "mqtt+ssl"),
    "amqp": ("AMQP", "amqp", "amqp+ssl"),
    "ws": ("WebSocket", "ws", "wss"),
    "auto": ("Auto", "auto", "auto+ssl"),
}
_COLLECT_EVERY_S = 0.25


def run(settings: Settings, build: str) -> None:
    """Serve until signalled. Raises ListenError, ConfigError or StoreError."""
    raise_descriptor_limit()
    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        runner.run(_serve(settings, build))


async def _serve(settings: Settings, build: str) -> None:
    server = Server(settings)
    for number in (signal.SIGINT, signal.SIGTERM):
        with suppress(NotImplementedError):  # On Windows, Ctrl-C cancels the task instead.
            asyncio.get_running_loop().add_signal_handler(number, server.stop)
    _collect(server, Collector())
    with trimming(lambda: broker.memory.used_bytes if (broker := server.broker) else 0):
        await server.run(partial(_announce, server, build))
    logger.info("Mantou has stopped.")


def _collect(server: Server, collector: Collector) -> None:
    asyncio.get_running_loop().call_later(_COLLECT_EVERY_S, _collect, server, collector)
    collector.collect(_entities(server.broker) if server.broker else 0)


def _entities(broker: Broker) -> int:
    connections_and_consumers = sum(1 + len(client.consumers) for client in broker.clients)
    return len(broker.destinations) + len(broker.subscriptions) + connections_and_consumers


def _announce(server: Server, build: str, role: str) -> None:
    if role == "damaged":  # The log has said it.
        return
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
    rows += [("Data", server.store.description), ("Build", build)]
    lines = [f"{label:<10}{value}" for label, value in rows]
    lines.append("Mantou is ready." if role == "active" else "Mantou is standing by.")
    logs.announce("\n".join(lines))


def _url(scheme: str, host: str, port: int) -> str:
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"
