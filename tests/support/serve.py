"""`mantou serve` as an operator runs it: a process that can be signalled, killed and restarted."""

import re
import signal
import sys
import tempfile
from pathlib import Path

from tests.support.process import PATIENCE_S, Process, clean_environment, free_port

MANTOU = (Path(sys.executable).with_name("mantou"),)
ANNOUNCEMENTS = {"ready": r"^Mantou is ready\.", "standby": r"^Mantou is standing by\."}


class MantouProcess:
    """A broker on ports of its own, which it keeps across restarts.

    `flags` come last, so they beat the ones given here. `command` replaces the `mantou`
    executable: with another installation's, or with a wrapper such as strace around it.
    `mqtt` opens the ports for MQTT and WebSocket too, and `amqp` those for AMQP and WebSocket.
    """

    def __init__(
        self,
        data,
        *flags,
        env=None,
        cwd=None,
        command=MANTOU,
        mqtt=False,
        amqp=False,
        **popen_options,
    ):
        self.data = Path(data)
        self.flags = list(flags)
        self.openwire_port = free_port()
        self.stomp_port = free_port()
        self.http_port = free_port()
        self.mqtt_port = free_port() if mqtt else None
        self.amqp_port = free_port() if amqp else None
        self.ws_port = free_port() if mqtt or amqp else None
        self._has_mqtt, self._has_amqp = mqtt, amqp
        self.process = None
        self._earlier_logs = []
        self.command = command
        self.env = clean_environment(**(env or {}))
        # Away from the checkout, where a developer's conf/activemq.xml would be picked up.
        self._options = {
            "env": self.env,
            "cwd": cwd or tempfile.gettempdir(),
            **popen_options,
        }

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.close()

    @property
    def url(self):
        return f"tcp://127.0.0.1:{self.openwire_port}"

    @property
    def http_url(self):
        return f"http://127.0.0.1:{self.http_port}"

    @property
    def amqp_url(self):
        return f"amqp://127.0.0.1:{self.amqp_port}"

    @property
    def ws_url(self):
        return f"ws://127.0.0.1:{self.ws_port}"

    @property
    def pid(self):
        return self.process.pid

    @property
    def log(self):
        """Everything printed so far, by earlier runs too."""
        return "\n".join([*self._earlier_logs, self.process.log if self.process else ""])

    def start(self, wait="ready"):
        """Start, and wait until it is "ready" or on "standby"; or, with None, do not wait."""
        if self.process:
            assert not self.process.running, "The broker is already running."
            self._earlier_logs.append(self.process.log)
        self.process = Process(
            [
                *self.command,
                "serve",
                *("--data", self.data),
                *("--openwire-port", self.openwire_port),
                *("--stomp-port", self.stomp_port),
                *("--http-port", self.http_port),
                *(("--mqtt-port", self.mqtt_port) * self._has_mqtt),
                *(("--amqp-port", self.amqp_port) * self._has_amqp),
                *(("--ws-port", self.ws_port) * (self._has_mqtt or self._has_amqp)),
                *self.flags,
            ],
            **self._options,
        )
        if wait:
            try:
                self.wait_for(wait)
            except BaseException:
                self.close()
                raise
        return self

    def wait_for(self, role, timeout=PATIENCE_S):
        """Wait for the next announcement of this role, "ready" or "standby"."""
        self.process.expect(ANNOUNCEMENTS[role], timeout)
        for line in self.process.stdout:
            if match := re.match(r"\w+ +(tcp|stomp|mqtt|amqp|ws|http)://\S+:(\d+)", line):
                protocol = match[1].replace("tcp", "openwire")
                setattr(self, f"{protocol}_port", int(match[2]))

    def stop(self):
        """SIGTERM; returns the exit code."""
        return self.process.stop()

    def kill(self):
        self.process.kill()

    def freeze(self):
        self.process.signal(signal.SIGSTOP)

    def thaw(self):
        self.process.signal(signal.SIGCONT)

    def restart(self):
        code = self.stop()
        assert code == 0, f"SIGTERM ended the broker with {code}:\n{self.log}"
        return self.start()

    def crash_and_restart(self):
        self.kill()
        return self.start()

    def close(self):
        if self.process:
            self.kill()
