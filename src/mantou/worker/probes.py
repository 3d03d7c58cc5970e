"""Tell a supervisor how a worker is: over HTTP, to systemd, and in the log.

They have threads of their own, so that they can report an event loop that is blocked.
"""

import logging
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from mantou.worker.health import BEAT_S, Health, State

logger = logging.getLogger("mantou.worker")

# One that waits its turn is ready, or a rolling deployment would never stop the one before it.
_READY = (State.WORKING, State.STANDBY)


class CannotListen(OSError):
    """The health port cannot be opened."""


class _Server(ThreadingTCPServer):
    allow_reuse_address = os.name == "posix"
    daemon_threads = True

    def __init__(self, health: Health, host: str, port: int) -> None:
        self.health = health
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Probe)

    def handle_error(self, request: object, client_address: object) -> None:
        logger.debug("A probe from %s failed.", client_address, exc_info=True)


class _Probe(BaseHTTPRequestHandler):
    server: _Server
    timeout = 5

    def do_GET(self) -> None:
        health, path = self.server.health, self.path.partition("?")[0]
        state, is_stuck = health.state, health.fault() is not None
        text = "stuck" if is_stuck else state.value
        if path not in ("/healthz", "/readyz"):
            status, text = HTTPStatus.NOT_FOUND, "Ask for /healthz or /readyz."
        elif is_stuck or (path == "/readyz" and state not in _READY):
            status = HTTPStatus.SERVICE_UNAVAILABLE
        else:
            status = HTTPStatus.OK
        self.send_response(status)
        self.send_header("Content-Type", "text/plain")
        self.send_header("Content-Length", str(len(text) + 1))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(f"{text}\n".encode())

    do_HEAD = do_GET

    def log_message(self, format: str, *args: object) -> None:
        """A probe every few seconds is no news."""


@contextmanager
def serving(health: Health, host: str, port: int) -> Iterator[None]:
    try:
        server = _Server(health, host.strip().strip("[]"), port)
    except (OSError, TypeError) as error:  # TypeError is for a name that IDNA cannot encode
        raise CannotListen(
            f"Cannot answer health probes on port {port} of {host!r}: "
            f"{getattr(error, 'strerror', None) or error}. Choose another port or host."
        ) from None
    with server:
        threading.Thread(
            target=server.serve_forever, args=(0.1,), name="mantou-probes", daemon=True
        ).start()
        try:
            logger.info("Health probes are answered on port %d.", server.server_address[1])
            yield
        finally:
            server.shutdown()


@contextmanager
def monitoring(health: Health, notify_socket: str | None) -> Iterator[None]:
    """Log when the worker gets stuck, and feed systemd's watchdog only while it is not."""
    ended = threading.Event()

    def monitor() -> None:
        logged = None
        while not ended.wait(BEAT_S):
            state, fault = health.state, health.fault()
            if fault and fault != logged:
                logger.error(
                    "The worker is stuck: %s. If that is normal, raise stuck_after.", fault
                )
            elif logged and not fault:
                logger.info("The worker is no longer stuck.")
            logged = fault
            if notify_socket:
                _notify(notify_socket, state, is_stuck=fault is not None)

    threading.Thread(target=monitor, name="mantou-monitor", daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def _notify(address: str, state: State, *, is_stuck: bool) -> None:
    """As sd_notify(3). Each datagram says everything, so one that is dropped does not matter."""
    lines = ["STATUS=stuck"] if is_stuck else [f"STATUS={state.value}", "WATCHDOG=1"]
    if state is not State.STARTING:
        lines.append("STOPPING=1" if state is State.STOPPING else "READY=1")
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        channel.setblocking(False)
        channel.sendto(
            "\n".join(lines).encode(), f"\0{address[1:]}" if address[0] == "@" else address
        )
