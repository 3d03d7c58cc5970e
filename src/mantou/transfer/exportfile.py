"""The export file: JSON Lines between a header with its version and an end with its checksum."""

import gzip
import hashlib
import io
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

from mantou.core.model.errors import BrokerError, ProtocolError
from mantou.core.model.settings import KB, MB, Limits
from mantou.core.persistence.checksums import FLAGS, is_payload_sound
from mantou.core.persistence.storage import BranchMessageRecord
from mantou.transfer.entries import Entry, StoredMessage, from_object, to_object
from mantou.transfer.errors import TransferError
from mantou.transfer.inventory import Inventory
from mantou.wire.encodings import Encodings

FORMAT = "mantou-export"
# In version 1 every payload is OpenWire's, and no subscription is shared. Before version 3 nothing
# is MQTT's, and a retained message is a note. Before version 4 no payload is AMQP's.
VERSION = 4
_MAX_HEADER_LENGTH = 4 * KB
_PIECE_LENGTH = 1 * MB
# A line is longer than a piece only by one of these fields, which then begins in the first.
_LONG_FIELD = re.compile(r'"(?:payload|value|unfinished|acknowledged|refused|selector)"')
_GZIP_FIRST_BYTE = b"\x1f"
_encode = json.JSONEncoder(separators=(",", ":")).encode


class ExportWriter:
    def __init__(self, file: BinaryIO | gzip.GzipFile) -> None:
        self._file = file
        self._digest = hashlib.sha256()

    def begin(self, created_ms: int) -> None:
        self._write([{"format": FORMAT, "version": VERSION, "created_ms": created_ms}])

    def add(self, entries: Iterable[Entry]) -> None:
        self._write(map(to_object, entries))

    def end(self) -> None:
        self._write([{"type": "end", "sha256": self._digest.hexdigest()}])

    def _write(self, objects: Iterable[dict[str, Any]]) -> None:
        for each in objects:
            line = f"{_encode(each)}\n".encode()
            self._digest.update(line)
            self._file.write(line)


class ExportReader:
    """Yields a file's entries, and raises TransferError at the first fault.

    Only a file that was read to its end is known to be whole. `totals` is complete by then.
    """

    def __init__(self, file: io.BufferedReader, name: str, limits: Limits) -> None:
        self._file = file
        self._name = name
        self._format = Encodings(limits)
        # Base64 adds a third, and a record can list a whole transaction's acknowledgements.
        self._max_line_length = 2 * limits.max_frame_bytes + 64 * MB
        self._digest = hashlib.sha256()
        self._line_number = 0
        self._inventory = Inventory()
        self.totals = self._inventory.totals

    def __iter__(self) -> Iterator[Entry]:
        text = None
        try:
            text = _as_text(self._file)
            yield from self._read_entries(text, self._read_header(text))
        except EOFError:
            raise TransferError(
                f"{self._name} is cut short: it stops at line {self._line_number:,}, before its "
                "end line. Copy it again, or export again."
            ) from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise self._damaged(f"its compression is broken ({error})") from None
        except OSError as error:
            raise TransferError(f"Cannot read {self._name}: {error.strerror or error}.") from None
        except ValueError as error:
            raise self._damaged(str(error)) from None
        finally:
            if text is not None and not text.closed:
                text.detach()  # or it would close the caller's file

    def _read_header(self, text: io.TextIOWrapper) -> int:
        """Return the version."""
        try:
            line = self._next_piece(text, _MAX_HEADER_LENGTH)
            header = _parse(line)
        except ValueError:
            header = {}
        version = header.get("version")
        if header.get("format") != FORMAT or type(version) is not int or version < 1:
            raise TransferError(
                f"{self._name} is not an export of Mantou's: it does not begin with the line "
                f'{{"format":"{FORMAT}","version":...}}. Give a file that mantou export wrote.'
            )
        if version > VERSION:
            raise TransferError(
                f"{self._name} is an export of version {version}, and this Mantou reads versions "
                f"up to {VERSION}. Upgrade Mantou to import it."
            )
        self._count(line)
        return version

    def _read_entries(self, text: io.TextIOWrapper, version: int) -> Iterator[Entry]:
        while True:
            line = self._next_line(text)
            if not line:
                raise EOFError
            try:
                fields = _parse(line)
            except ValueError:
                if not line.endswith("\n"):
                    raise EOFError from None
                raise
            if fields.get("type") == "end":
                break
            self._count(line)
            entry = from_object(fields, version)
            self._inventory.add(entry)
            if isinstance(entry, StoredMessage | BranchMessageRecord):
                self._check_payload(entry)
            yield entry
        if fields.get("sha256") != self._digest.hexdigest():
            raise ValueError("the checksum there shows that an earlier line was changed")
        self._inventory.finish()
        if self._next_piece(text, _PIECE_LENGTH):
            raise ValueError("there is more after the end line")

    def _next_line(self, text: io.TextIOWrapper) -> str:
        """Return the next line that is not blank, or "" at the end of the file."""
        pieces = [self._next_piece(text, _PIECE_LENGTH)]
        while len(pieces[-1]) == _PIECE_LENGTH and not pieces[-1].endswith("\n"):
            if len(pieces) == 1 and not _LONG_FIELD.search(pieces[0]):
                raise ValueError(
                    f"it has over {_PIECE_LENGTH:,} characters, and holds no message. Only a "
                    "message may be as large as max_frame_bytes allows"
                )
            if len(pieces) * _PIECE_LENGTH >= self._max_line_length:
                raise TransferError(
                    f"Line {self._line_number:,} of {self._name} has over "
                    f"{self._max_line_length:,} characters, which is more than max_frame_bytes "
                    "allows. If a message is really so large, raise that setting."
                )
            pieces.append(text.readline(_PIECE_LENGTH))
        return "".join(pieces)

    def _next_piece(self, text: io.TextIOWrapper, max_length: int) -> str:
        """The same, but no more of the line than this."""
        while piece := text.readline(max_length):
            self._line_number += 1
            if len(piece) == max_length or not piece.isspace():
                break
        return piece

    def _count(self, line: str) -> None:
        # What an editor or a transfer between systems does to the ends of lines is no damage.
        self._digest.update(f"{line.strip()}\n".encode())

    def _check_payload(self, entry: StoredMessage | BranchMessageRecord) -> None:
        is_row = isinstance(entry, StoredMessage)
        sealed = entry.flags if isinstance(entry, StoredMessage) else entry.encoding
        encoding = entry.encoding if is_row else entry.encoding & FLAGS
        if encoding in self._format.encodings and not is_payload_sound(sealed, entry.payload):
            return  # It was damaged in its store, and travels as it is: a broker sets it aside.
        try:
            self._format.load(encoding, entry.payload)
        except (BrokerError, ProtocolError) as error:
            raise ValueError(f"the payload is no message ({str(error).rstrip('.')})") from None

    def _damaged(self, cause: str) -> TransferError:
        return TransferError(
            f"{self._name} is damaged at line {max(self._line_number, 1):,}: {cause}. "
            "Copy it again, or export again."
        )


def _as_text(file: io.BufferedReader) -> io.TextIOWrapper:
    binary = gzip.GzipFile(fileobj=file) if file.peek(1)[:1] == _GZIP_FIRST_BYTE else file
    # A byte that cannot be decoded then fails the checksum, or the line that it is in.
    return io.TextIOWrapper(binary, json.detect_encoding(binary.peek(4)[:4]), errors="replace")


def _parse(line: str) -> dict[str, Any]:
    try:
        fields = json.loads(line)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise ValueError("it is not a JSON object")
    return fields
