"""Large messages that wait for sockets: in memory once for all of them, and otherwise on disk.

A client that is slow to read must not keep the memory that other consumers wait for. So while any
do, what has waited longest moves to a file with no name, and its clients are served from there.
Only if the disk has no room for it are they disconnected.
"""

import asyncio
import codecs
import errno
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Final, Protocol

from mantou.core.broker import Broker
from mantou.core.model.errors import BrokerError, LimitExceeded
from mantou.core.model.settings import KB, MB
from mantou.core.persistence.large_bodies import SharedBody
from mantou.protocols.deflated import inflate
from mantou.store.system.folder import free_bytes

# A transport keeps what the socket does not take, and TLS keeps two more.
_PIECE_BYTES: Final = 64 * KB
_CHECK_MS: Final = 50
# In this time a client that keeps up has read its message.
_GRACE_MS: Final = 250
_GRACE_WITHOUT_DISK_MS: Final = 30_000
_RETRY_MS: Final = 1_000
_LEFT_FOR_THE_STORE_BYTES: Final = 64 * MB


class Recipient(Protocol):
    def __hash__(self) -> int: ...

    def expel(self, error: BrokerError) -> None:
        """Disconnect at once, and `release` everything."""


class Parcel:
    """One body, and who waits for it."""

    def __init__(self, body: SharedBody, since_ms: int) -> None:
        self.place: SharedBody | IO[bytes] = body
        self.size = len(body.data)
        self.since_ms = since_ms
        self.recipients: dict[Recipient, None] = {}
        self._is_text: dict[int | None, bool] = {}

    def pieces(self, start: int | None) -> Iterator[bytes]:
        """From `start` on, or for None all of it, inflated. Raises OSError.

        They are copies, since a view would keep the whole in memory.
        """
        pieces = map(self.piece, range(start or 0, self.size, _PIECE_BYTES))
        return inflate(pieces) if start is None else pieces

    def frames(self, head: bytes, starts: range) -> Iterator[bytes]:
        """For each start, `head` and one step of the body. Raises OSError."""
        step = starts.step
        size = max(_PIECE_BYTES // step, 1) * step
        for start in range(starts.start, starts.stop, size):
            piece = self.piece(start, min(size, starts.stop - start))
            yield b"".join(head + piece[at : at + step] for at in range(0, len(piece), step))

    def is_text(self, start: int | None) -> bool:
        """Whether those pieces are UTF-8, which is worked out once for all recipients."""
        if start not in self._is_text:
            self._is_text[start] = is_utf8(self.pieces(start))
        return self._is_text[start]

    def piece(self, at: int, size: int = _PIECE_BYTES) -> bytes:
        place = self.place
        if isinstance(place, SharedBody):
            return place.data[at : at + size]
        place.seek(at)
        return place.read(size)


class Unsent:
    def __init__(self, broker: Broker, folder: Path | None) -> None:
        """Files are made in `folder`, or failing that in the temporary folder."""
        self._broker = broker
        self._bodies = broker.pages.large
        self._memory = broker.memory
        self._clock = broker.clock
        self._spawn = broker.runtime.spawn
        self._folder = folder
        self._in_memory: dict[SharedBody, Parcel] = {}  # the oldest first
        self._is_watching = False

    def hold(self, recipient: Recipient, seq: int, data: bytes) -> Parcel:
        body = self._bodies.hold(seq, data)
        if (parcel := self._in_memory.get(body)) is None:
            parcel = self._in_memory[body] = Parcel(body, self._clock.monotonic_ms())
        else:
            self._bodies.release(body)
        parcel.recipients[recipient] = None
        if not self._is_watching:
            self._is_watching = True
            self._clock.call_later(_CHECK_MS, self._check)
        return parcel

    def release(self, recipient: Recipient, parcel: Parcel) -> None:
        del parcel.recipients[recipient]
        if not parcel.recipients:
            self._vacate(parcel)

    def _vacate(self, parcel: Parcel) -> None:
        if isinstance(parcel.place, SharedBody):
            del self._in_memory[parcel.place]
            self._bodies.release(parcel.place)
        else:
            parcel.place.close()
            self._memory.unsent_file_bytes -= parcel.size

    def _check(self) -> None:
        if not self._in_memory:
            self._is_watching = False
        elif self._in_the_way() is None:
            self._clock.call_later(_CHECK_MS, self._check)
        else:
            self._spawn(self._make_room())

    def _in_the_way(self) -> SharedBody | None:
        for body, parcel in self._in_memory.items():
            # Non-durable subscribers wait in no line, so their output alone can exceed the limit.
            is_excess = len(self._in_memory) > 1 and self._memory.sends_too_much
            is_late = self._clock.monotonic_ms() - parcel.since_ms >= _GRACE_MS
            return body if is_excess or (is_late and self._bodies.is_wanted) else None
        return None

    def _check_room(self, size: int) -> None:
        if self._broker.spill_bytes + size > self._broker.limits.max_spill_bytes:
            raise OSError(errno.ENOSPC, "that would exceed max_spill_bytes")

    async def _make_room(self) -> None:
        rest_ms = _CHECK_MS
        while (body := self._in_the_way()) is not None:
            parcel = self._in_memory[body]
            try:
                self._check_room(parcel.size)
                file = await asyncio.to_thread(_write_file, self._folder, body.data)
            except OSError as error:
                if self._clock.monotonic_ms() - parcel.since_ms < _GRACE_WITHOUT_DISK_MS:
                    rest_ms = _RETRY_MS
                    break
                for recipient in list(parcel.recipients):
                    recipient.expel(_too_slow(parcel.size, error))
            else:
                if parcel.recipients:
                    self._vacate(parcel)
                    parcel.place = file
                    self._memory.unsent_file_bytes += parcel.size
                else:
                    file.close()
        self._clock.call_later(rest_ms, self._check)


class Writer(Recipient, Protocol):
    def write_frames(self, parcel: Parcel, head: bytes, starts: range) -> None: ...


class KeptParcel:
    """One that a protocol may yet have to write, or to write again."""

    def __init__(self, unsent: Unsent, writer: Writer, seq: int, data: bytes) -> None:
        self._unsent = unsent
        self._writer = writer
        self._parcel = unsent.hold(self, seq, data)

    def read(self, start: int, stop: int) -> bytes:
        try:
            return self._parcel.piece(start, stop - start)
        except OSError as error:
            raise BrokerError(f"A message that waited on disk cannot be read: {error}") from None

    def write_frames(self, head: bytes, starts: range) -> None:
        self._writer.write_frames(self._parcel, head, starts)

    def release(self) -> None:
        self._unsent.release(self, self._parcel)

    def expel(self, error: BrokerError) -> None:
        self._writer.expel(error)


def is_utf8(pieces: Iterable[bytes]) -> bool:
    try:
        for _ in codecs.iterdecode(pieces, "utf-8"):
            pass
    except UnicodeDecodeError:
        return False
    return True


def _write_file(folder: Path | None, data: bytes) -> IO[bytes]:
    with ExitStack() as on_failure:
        try:
            if folder is not None:
                folder.mkdir(parents=True, exist_ok=True)
            file = on_failure.enter_context(tempfile.TemporaryFile(dir=folder))
        except OSError:
            folder, file = None, on_failure.enter_context(tempfile.TemporaryFile())
        room = free_bytes(folder or Path(tempfile.gettempdir())) - _LEFT_FOR_THE_STORE_BYTES
        if room < len(data):
            raise OSError(errno.ENOSPC, "the disk is nearly full")
        file.write(data)
        file.flush()
        on_failure.pop_all()
    return file


def _too_slow(size: int, error: OSError) -> LimitExceeded:
    return LimitExceeded(
        f"The client has not read a message of {size:,} bytes in {_GRACE_WITHOUT_DISK_MS:,} ms. "
        f"Others need its memory, and it cannot wait on disk ({error.strerror}). Free some space, "
        "or raise max_memory_bytes."
    )
