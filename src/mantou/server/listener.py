"""Open the client ports, and keep count of who is connected through them."""

import asyncio
import errno
import os
import socket
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from mantou.config.settings import PROTOCOL_NAMES, Listener
from mantou.core.broker import Broker
from mantou.core.model.access import Authenticator
from mantou.core.model.errors import LimitExceeded
from mantou.protocols.amqp.connection import AmqpConnection
from mantou.protocols.inflow import Inflow
from mantou.protocols.link import Context, ProtocolSession, SessionFactory
from mantou.protocols.mqtt.session import MqttSession
from mantou.protocols.openwire.session import OpenWireSession
from mantou.protocols.stomp.session import StompSession
from mantou.server.connection import Connection
from mantou.server.detect import DetectingSession
from mantou.server.origins import OriginRule
from mantou.server.outbox import Outbox
from mantou.server.unsent import Unsent
from mantou.server.unused import UnusedConnections
from mantou.wire.amqp.frames import MIN_FRAME_BYTES

_SESSIONS: dict[str, SessionFactory] = {
    "openwire": OpenWireSession,
    "stomp": StompSession,
    "mqtt": MqttSession,
    "amqp": AmqpConnection,
}
# Kept free for the store, the console, and connections that are being refused.
_SPARE_DESCRIPTORS = 64
_LINGERING_REFUSALS = 16
# The kernel notices a dead peer in two minutes, even one that asked for no heartbeat.
_TCP_KEEP_ALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 4}
_CLOSE_S = 1.0


class ListenError(Exception):
    """A port cannot be opened."""

    def __init__(self, what: str, host: str, port: int, flag: str, error: OSError) -> None:
        if error.errno == errno.EADDRINUSE:
            advice = f"The port is in use. Stop the program that has it, or pass {flag}."
        else:
            known = error.errno is not None and error.errno > 0
            reason = os.strerror(error.errno or 0) if known else error.strerror or str(error)
            advice = f"{reason}. Check --host and {flag}."
        super().__init__(f"Cannot listen for {what} on {host}:{port}. {advice}")


class Ports:
    """All the client ports of one broker."""

    def __init__(
        self, broker: Broker, authenticator: Authenticator, origins: OriginRule, folder: Path | None
    ) -> None:
        self.broker = broker
        self.origins = origins
        self.authenticator = authenticator
        self.outbox = Outbox(broker.store.is_held)
        self.inflow = Inflow(broker)
        self.unsent = Unsent(broker, folder)
        self.connections: set[Connection] = set()
        self.unused: UnusedConnections[Connection] = UnusedConnections()
        self.descriptor_room = _descriptor_limit() - _SPARE_DESCRIPTORS
        self.is_open = True
        self._servers: list[asyncio.Server] = []
        self._emptied = asyncio.Event()

    async def open(self, listener: Listener) -> int:
        """Return the port, which matters if 0 was asked for."""
        acceptor = Acceptor(self, listener)
        handshake_s = self.broker.limits.login_timeout_ms / 1000 or None
        try:
            server = await asyncio.get_running_loop().create_server(
                lambda: Connection(acceptor),
                listener.host,
                listener.port,
                backlog=listener.backlog,
                ssl=listener.tls,
                ssl_handshake_timeout=handshake_s if listener.tls else None,
            )
        except OSError as error:
            protocol = listener.protocols[0]
            what, flag = PROTOCOL_NAMES[protocol], f"--{protocol}-port"
            raise ListenError(what, listener.host, listener.port, flag, error) from None
        self._servers.append(server)
        for listening in server.sockets:  # Accepted sockets inherit these.
            listening.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for name, value in _TCP_KEEP_ALIVE.items():
                if hasattr(socket, name):
                    listening.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        port: int = server.sockets[0].getsockname()[1]
        return port

    def stop_reading(self) -> None:
        """Take no more connections and no more frames. Answers can still leave."""
        self.is_open = False
        for server in self._servers:
            server.close()
        for connection in list(self.connections):
            connection.hold(True)
            if self.broker.store.is_held():
                connection.flush()

    async def close(self) -> None:
        for connection in list(self.connections):
            connection.hang_up()
        if self.connections:
            emptied = asyncio.ensure_future(self._emptied.wait())
            await asyncio.wait([emptied], timeout=_CLOSE_S)
            emptied.cancel()
        self.abort()

    def abort(self) -> None:
        for connection in list(self.connections):
            connection.abort()

    def forget(self, connection: Connection) -> None:
        self.connections.discard(connection)
        if not (self.is_open or self.connections):
            self._emptied.set()


class Acceptor:
    """What the connections of one port share."""

    def __init__(self, ports: Ports, listener: Listener) -> None:
        self._ports = ports
        self._listener = listener
        self._count = 0
        self._unused: UnusedConnections[Connection] = UnusedConnections()
        self.outbox = ports.outbox
        self.inflow = ports.inflow
        self.unsent = ports.unsent
        frame_bytes = listener.max_frame_bytes or ports.broker.limits.max_frame_bytes
        self.context = Context(
            broker=ports.broker,
            authenticator=ports.authenticator,
            max_frame_bytes=frame_bytes,
            max_stomp_frame_bytes=listener.max_stomp_frame_bytes,
            max_mqtt_frame_bytes=listener.max_mqtt_frame_bytes,
            max_amqp_message_bytes=listener.max_amqp_message_bytes,
            max_consumers=listener.max_consumers_per_connection,
            max_producers=listener.max_producers_per_connection,
            allow_link_stealing=listener.allow_link_stealing,
            max_inactivity_ms=listener.max_inactivity_ms,
            default_heart_beat=listener.default_heart_beat,
            heart_beat_grace=listener.heart_beat_grace,
            mqtt_default_keep_alive_ms=listener.mqtt_default_keep_alive_ms,
            mqtt_prefetch=listener.mqtt_prefetch,
            amqp_frame_bytes=listener.amqp_frame_bytes or _amqp_frame_for(frame_bytes),
            amqp_idle_timeout_ms=listener.amqp_idle_timeout_ms,
            amqp_producer_credit=listener.amqp_producer_credit,
            amqp_allows_non_sasl=listener.amqp_allows_non_sasl,
        )
        self._new_session = _first_session(listener, ports.origins)

    def new_session(self, connection: Connection) -> ProtocolSession:
        return self._new_session(connection, self.context)

    def admit(self, connection: Connection) -> None:
        ports = self._ports
        ports.connections.add(connection)
        self._count += 1
        total, own_limit = len(ports.connections), self._listener.max_connections
        count, limit, remedy = (
            (total, ports.broker.limits.max_connections, "max_connections")
            if own_limit is None
            else (self._count, own_limit, "this connector's maximumConnections")
        )
        unused = ports.unused if own_limit is None else self._unused
        if total - ports.descriptor_room > count - limit:
            count, limit, remedy = total, ports.descriptor_room, "the limit on open files"
            unused = ports.unused
        if not ports.is_open:
            connection.abort()
        elif count > limit:
            text = f"The broker has its limit of {limit:,} connections."
            if (displaced := unused.first_to_go()) is not None:
                displaced.drop(
                    LimitExceeded(f"{text} This one had not logged in, and made way for another.")
                )
                displaced.abort()
                return
            connection.drop(LimitExceeded(f"{text} Close some, or raise {remedy}."))
            if count > limit + _LINGERING_REFUSALS:
                connection.abort()

    def set_unused(self, connection: Connection, is_unused: bool) -> None:
        for unused in (self._unused, self._ports.unused):
            (unused.add if is_unused else unused.discard)(connection.host, connection)

    def forget(self, connection: Connection) -> None:
        self._count -= 1
        self._ports.forget(connection)


def _amqp_frame_for(message_bytes: int) -> int:
    """Some clients read the size into a signed integer."""
    return min(max(message_bytes, MIN_FRAME_BYTES), 2**31 - 1)


def _first_session(
    listener: Listener, origins: OriginRule
) -> Callable[[Connection, Context], ProtocolSession]:
    if listener.protocol == "auto":
        return partial(DetectingSession, sessions=_SESSIONS, listener=listener)
    if listener.protocol == "ws":
        from mantou.server.websocket import UpgradingSession  # It adds a tenth to a start.

        return partial(UpgradingSession, sessions=_SESSIONS, origins=origins)
    return _SESSIONS[listener.protocol]


def raise_descriptor_limit() -> None:
    """Take all the open files that the system allows; the usual soft limit is only 1,024."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 10_240 if hard == resource.RLIM_INFINITY else hard
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _descriptor_limit() -> int:
    limit = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else -1
    return limit if limit > 0 else sys.maxsize
