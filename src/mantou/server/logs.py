"""The broker's log, on standard error: lines for people, or one JSON object for each event.

A thread writes it, and the announcements on standard output, so that a hung disk or a full pipe
holds up nobody. What cannot be written waits, up to a limit, and is then dropped and counted.
"""

import json
import linecache
import logging
import os
import re
import select
import sys
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from itertools import groupby
from traceback import TracebackException
from types import TracebackType
from typing import NamedTuple, TextIO

from mantou.config.report import printable

MAX_WAITING_BYTES = 4 * 1024 * 1024
_EVENT_BYTES = 200
_TRACEBACK_BYTES = 8 * 1024
# An exit waits for the log until this much time has passed in which nothing could be written.
_EXIT_PATIENCE_S = 4.0
# Even a slow reader takes this much in that time.
_WRITE_BYTES = 64 * 1024
# An exception's text may quote a message, whose lines must not pass for the log's own.
_INNER_LINE = re.compile(r"(?!\A)\n(?=\S)")


class _Event(NamedTuple):
    time: float
    level: str
    logger: str
    message: str
    error: TracebackException | None = None

    def traceback(self) -> str:
        """This reads source files."""
        parts = self.error.format() if self.error else ()
        text = "".join(_INNER_LINE.sub("\n  ", part) for part in parts).rstrip("\n")
        linecache.clearcache()  # or the next exception would have the loop check them for changes
        return text


def _as_text(event: _Event) -> str:
    # Mantou reads a time without a zone as UTC, so any other names its own.
    moment = time.strftime("%Y-%m-%d %H:%M:%S%z", time.localtime(event.time)).removesuffix("+0000")
    line = f"{moment} {event.level:<7} {printable(event.message)}"
    return (
        "\n".join([line, *map(printable, event.traceback().split("\n"))]) if event.error else line
    )


def _as_json(event: _Event) -> str:
    fields = {
        "time": datetime.fromtimestamp(event.time, UTC).isoformat(timespec="milliseconds"),
        "level": event.level.lower(),
        "logger": event.logger,
        "message": event.message,
    }
    if event.error:
        fields["exception"] = event.traceback()
    return json.dumps(fields)


class _Writer(logging.Handler):
    """Takes events, and announcements as plain text, and writes them in order."""

    def __init__(self, render: Callable[[_Event], str]) -> None:
        super().__init__()
        self._render = render
        self._changed = threading.Condition()
        self._waiting: list[_Event | str] = []
        self._waiting_bytes = 0  # with those that are being written
        self._overflowed = 0  # these came after all that wait
        self._unwritten = 0
        self._written_bytes = 0
        self._given_up_at = -1
        threading.Thread(target=self._serve, name="mantou-log", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            message = record.getMessage()
        except Exception:
            message = f"{record.msg} (its values could not be shown)"
        size, error = len(message), None
        if record.exc_info and (cause := record.exc_info[1]) is not None:
            error = TracebackException.from_exception(cause, lookup_lines=False)
            size += len(str(error)) + _TRACEBACK_BYTES
        self.put(_Event(record.created, record.levelname, record.name, message, error), size)

    def put(self, item: _Event | str, size: int) -> None:
        with self._changed:
            if self._overflowed or self._waiting_bytes > MAX_WAITING_BYTES:
                self._overflowed += 1
            else:
                self._waiting.append(item)
                self._waiting_bytes += size + _EVENT_BYTES
            self._changed.notify_all()

    def flush(self) -> None:
        with self._changed:
            while self._written_bytes != self._given_up_at:
                before = self._written_bytes
                if self._changed.wait_for(self._is_drained, _EXIT_PATIENCE_S):
                    return
                self._given_up_at = before

    def _is_drained(self) -> bool:
        return not (self._waiting_bytes or self._overflowed)

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._overflowed)
                items, self._waiting = self._waiting, []
                if self._overflowed:
                    items.append(_gap(self._overflowed, "the log was not taken quickly enough"))
                    self._waiting_bytes += _EVENT_BYTES
                    self._overflowed = 0
                size = self._waiting_bytes
            for is_announcement, run in groupby(items, lambda item: isinstance(item, str)):
                lines = [item if isinstance(item, str) else self._render(item) for item in run]
                if is_announcement:
                    self._write(sys.stdout, lines)
                else:
                    self._log(lines)
            with self._changed:
                self._waiting_bytes -= size
                self._changed.notify_all()

    def _log(self, lines: list[str]) -> None:
        if self._unwritten:
            gap = self._render(_gap(self._unwritten, "the log could not be written"))
            # The last line may have been cut off.
            if not self._write(sys.stderr, ["", gap]):
                self._unwritten = 0
        self._unwritten += self._write(sys.stderr, lines)

    def _write(self, stream: TextIO | None, lines: list[str]) -> int:
        """Return how many lines were lost. Holding the stream's own lock would hang the exit."""
        if stream is None:
            return len(lines)
        data = "".join(f"{line}\n" for line in lines).encode(stream.encoding, "backslashreplace")
        position = 0
        while position < len(data):
            limit = position + _WRITE_BYTES
            end = data.rfind(b"\n", position, limit) + 1 or limit
            try:
                written = os.write(stream.fileno(), data[position:end])
            except BlockingIOError:
                select.select([], [stream], [])
            except (OSError, ValueError):
                return data.count(b"\n", position)
            else:
                position += written
                self._written_bytes += written
        return 0


def _gap(count: int, cause: str) -> _Event:
    return _Event(time.time(), "WARNING", "mantou", f"{count:,} lines are missing here: {cause}.")


def configure(log_format: str, level: str) -> None:
    writer = _Writer(_as_json if log_format == "json" else _as_text)
    logging.basicConfig(level=logging.WARNING, handlers=[writer], force=True)
    logging.captureWarnings(True)
    logging.getLogger("mantou").setLevel(level.upper())
    sys.excepthook = _report_fatal


def _report_fatal(
    kind: type[BaseException], error: BaseException, trace: TracebackType | None
) -> None:
    """After the log, whose thread would otherwise write into the middle of the traceback."""
    flush()
    sys.__excepthook__(kind, error, trace)


def announce(text: str) -> None:
    """Write to standard output, after all that has been logged."""
    for handler in logging.root.handlers:
        if isinstance(handler, _Writer):
            handler.put(text, len(text))


def flush() -> None:
    for handler in logging.root.handlers:
        handler.flush()
