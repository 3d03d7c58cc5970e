"""A child process whose output is kept, and can be waited for."""

import contextlib
import fcntl
import os
import random
import re
import signal
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path

# Only a failing test waits this long, so it is generous to a busy machine.
PATIENCE_S = 60

_handed_out = set()
# One byte for each port, locked until the process ends: tests run in several processes at once.
_claims = os.open(
    Path(tempfile.gettempdir(), f"mantou-test-ports-{os.getuid()}"), os.O_CREAT | os.O_RDWR, 0o600
)


def free_port():
    """A port below the range that the kernel hands out, so it stays free across a restart."""
    while True:
        port = random.SystemRandom().randrange(16_000, 32_000)
        if port in _handed_out:
            continue
        with socket.socket() as probe, contextlib.suppress(OSError):
            fcntl.lockf(_claims, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
            probe.bind(("127.0.0.1", port))
            _handed_out.add(port)
            return port


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_until(condition, what, timeout=PATIENCE_S):
    """Poll for something that sends no event, and return the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Waited {timeout} s in vain for {what}."
        time.sleep(0.01)
    return value


class Process:
    """Starts at once. `stdout` and `stderr` are lists of lines that grow as it runs."""

    def __init__(self, command, *, env=None, cwd=None, **popen_options):
        self.command = [str(part) for part in command]
        self.stdout = []
        self.stderr = []
        self._unread = 0
        self._changed = threading.Condition()
        self._popen = subprocess.Popen(
            self.command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            env=env,
            cwd=cwd,
            **popen_options,
        )
        self.pid = self._popen.pid
        self._open_streams = 2
        for stream, lines in (self._popen.stdout, self.stdout), (self._popen.stderr, self.stderr):
            threading.Thread(target=self._collect, args=(stream, lines), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()

    @property
    def running(self):
        return self._popen.poll() is None

    @property
    def log(self):
        return "\n".join([*self.stdout, *self.stderr])

    def tell(self, line):
        self._popen.stdin.write(line + "\n")
        self._popen.stdin.flush()

    def expect(self, pattern, timeout=PATIENCE_S):
        """Wait for a line of stdout, later than the last one expected, and return its match."""

        def search():
            while self._unread < len(self.stdout):
                self._unread += 1
                if match := re.search(pattern, self.stdout[self._unread - 1]):
                    return match
            return None

        return self._await(search, pattern, timeout)

    def expect_log(self, pattern, timeout=PATIENCE_S):
        """Wait for a line anywhere in stderr, and return its match."""

        def search():
            return next(filter(None, (re.search(pattern, line) for line in self.stderr)), None)

        return self._await(search, pattern, timeout)

    def signal(self, number):
        self._popen.send_signal(number)

    def wait(self, timeout=PATIENCE_S):
        """Return the exit code, once all of the output has been collected."""
        try:
            code = self._popen.wait(timeout)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"Still running after {timeout} s:\n{self._tail()}") from None
        with self._changed:
            self._changed.wait_for(lambda: not self._open_streams, timeout)
        with contextlib.suppress(OSError):
            self._popen.stdin.close()
        return code

    def succeed(self, timeout=PATIENCE_S):
        """Wait for exit code 0, and return the lines of stdout."""
        code = self.wait(timeout)
        assert code == 0, f"Exit code {code}:\n{self._tail()}"
        return self.stdout

    def stop(self):
        self.signal(signal.SIGTERM)
        return self.wait()

    def kill(self):
        self.signal(signal.SIGKILL)
        return self.wait()

    def _collect(self, stream, lines):
        with stream:
            for line in stream:
                with self._changed:
                    lines.append(line.rstrip("\n"))
                    self._changed.notify_all()
        with self._changed:
            self._open_streams -= 1
            self._changed.notify_all()

    def _await(self, search, pattern, timeout):
        deadline = time.monotonic() + timeout
        with self._changed:
            while not (match := search()):
                left = deadline - time.monotonic()
                assert self._open_streams, f"Ended without printing {pattern!r}:\n{self._tail()}"
                assert left > 0, f"No {pattern!r} within {timeout} s:\n{self._tail()}"
                self._changed.wait(left)
        return match

    def _tail(self):
        return "\n".join([*self.stdout[-40:], *self.stderr[-80:]])


def clean_environment(**variables):
    """This process's environment, without the developer's own MANTOU_* settings."""
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("MANTOU_")}
    # Many container images set this, which has every start compile every module again.
    inherited.pop("PYTHONDONTWRITEBYTECODE", None)
    # A checkout's broker would compile itself after each commit.
    return inherited | {"MANTOU_COMPILE": "0"} | variables
