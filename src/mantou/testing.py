"""A real broker for your tests, on free ports and a temporary store.

    with mantou.testing.Broker() as broker:
        connection = mantou.connect(broker.url)

Under pytest, the fixture `mantou_broker` is one that has been started.
"""

import asyncio
import re
import shutil
import tempfile
from concurrent.futures import Future
from dataclasses import replace
from os import PathLike
from pathlib import Path
from threading import Thread
from typing import Self

from mantou.config.load import load_settings
from mantou.config.settings import HttpSettings, Listener, Settings
from mantou.server.clock import new_event_loop
from mantou.server.node import Server

__all__ = ["Broker"]

# Text has been decoded already, so an encoding that it declares no longer applies.
_DECLARATION = re.compile(r"<\?xml\s[^>]*>")


class Broker:
    """It runs on a thread of its own, and keeps its ports and its messages across a restart.

    `data` is a folder for the store, which is then left in place. `config` is an activemq.xml,
    as a path or as text, whose addresses and store are replaced. MANTOU_* variables have no effect.
    """

    def __init__(
        self,
        *,
        data: str | PathLike[str] | None = None,
        config: str | PathLike[str] | None = None,
    ) -> None:
        self._data = None if data is None else Path(data)
        self._is_temporary = data is None
        self._config = config
        self._ports: dict[str, int] = {}
        self._running: tuple[Server, asyncio.AbstractEventLoop, Thread] | None = None
        self._failure: BaseException | None = None

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def url(self) -> str:
        """For `mantou.connect` and for JMS programs."""
        return f"tcp://127.0.0.1:{self.openwire_port}"

    @property
    def openwire_port(self) -> int:
        return self._port("openwire")

    @property
    def stomp_port(self) -> int:
        return self._port("stomp")

    @property
    def mqtt_port(self) -> int:
        return self._port("mqtt")

    @property
    def amqp_port(self) -> int:
        return self._port("amqp")

    @property
    def amqp_url(self) -> str:
        return f"amqp://127.0.0.1:{self.amqp_port}"

    @property
    def ws_port(self) -> int:
        return self._port("ws")

    @property
    def ws_url(self) -> str:
        """For STOMP, MQTT and AMQP over WebSocket."""
        return f"ws://127.0.0.1:{self.ws_port}"

    @property
    def http_url(self) -> str:
        """The root of the console and the API, which start when this is first read."""
        if "http" not in self._ports:
            self._open_console()
        return f"http://127.0.0.1:{self._port('http')}"

    def start(self) -> Self:
        """Return once the broker takes connections."""
        if self._running is not None:
            raise RuntimeError("The broker is already running.")
        self._data = self._data or Path(tempfile.mkdtemp(prefix="mantou-"))
        started: Future[tuple[Server, asyncio.AbstractEventLoop]] = Future()
        thread = Thread(target=self._run, args=(started,), name="mantou-broker", daemon=True)
        thread.start()
        server, loop = started.result()
        self._running = server, loop, thread
        self._ports.update(server.ports)
        if "http" in self._ports:
            self._open_console()
        return self

    def stop(self) -> None:
        """Stop cleanly, and keep the store for `start`."""
        if self._running is not None:
            (server, loop, thread), self._running = self._running, None
            if not loop.is_closed():
                loop.call_soon_threadsafe(server.stop)
            thread.join()
        if self._failure is not None:
            failure, self._failure = self._failure, None
            raise failure

    def restart(self) -> None:
        """Drop every connection and non-persistent message, and come back on the same ports."""
        self.stop()
        self.start()

    def close(self) -> None:
        """Stop, and delete the store if it is a temporary one."""
        try:
            self.stop()
        finally:
            if self._is_temporary and self._data is not None:
                shutil.rmtree(self._data)
                self._data = None

    def _port(self, name: str) -> int:
        if name not in self._ports:
            raise RuntimeError("The broker has no ports before it is started. Use it in `with`.")
        return self._ports[name]

    def _open_console(self) -> None:
        if self._running is not None:
            server, loop, _ = self._running
            asyncio.run_coroutine_threadsafe(server.open_console(), loop).result()
            self._ports.update(server.ports)

    def _run(self, started: "Future[tuple[Server, asyncio.AbstractEventLoop]]") -> None:
        async def serve() -> None:
            server = Server(self._settings())

            def announce(role: str) -> None:
                if not started.done():
                    started.set_result((server, asyncio.get_running_loop()))

            await server.run(announce, console=False)

        try:
            with asyncio.Runner(loop_factory=new_event_loop) as runner:
                runner.run(serve())
        except BaseException as error:
            if started.done():
                self._failure = error
            else:
                started.set_exception(error)

    def _settings(self) -> Settings:
        assert self._data is not None
        settings = Settings() if self._config is None else _read(self._config)
        return replace(
            settings,
            data=self._data,
            store=None,
            wait_for_store=False,
            listeners=(
                Listener(protocol="openwire", port=self._ports.get("openwire", 0)),
                Listener(protocol="stomp", port=self._ports.get("stomp", 0)),
                Listener(protocol="mqtt", port=self._ports.get("mqtt", 0)),
                Listener(protocol="amqp", port=self._ports.get("amqp", 0)),
                Listener(protocol="ws", port=self._ports.get("ws", 0)),
            ),
            http=HttpSettings(
                port=self._ports.get("http", 0), rules=(settings.http or HttpSettings()).rules
            ),
        )


def _read(config: str | PathLike[str]) -> Settings:
    if not (isinstance(config, str) and "<" in config):
        return load_settings(config=Path(config), start_empty=True, environment={}).settings
    with tempfile.TemporaryDirectory(prefix="mantou-") as folder:
        file = Path(folder, "activemq.xml")
        file.write_text(_DECLARATION.sub("", config, count=1), encoding="utf-8")
        return _read(file)
