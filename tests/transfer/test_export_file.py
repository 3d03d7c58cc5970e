"""The export file is read whole and right, or refused with its fault."""

import gzip
import io
import re
import zlib
from base64 import b64decode, b64encode
from pathlib import Path

import pytest

from mantou.core.model.settings import MB, Limits
from mantou.core.persistence.storage import Record
from mantou.transfer.entries import LAYOUTS, StoredMessage, to_object
from mantou.transfer.errors import TransferError
from mantou.transfer.exportfile import ExportReader
from tests.transfer.sample import SAMPLE, sample_lines, sealed, upgraded

WHOLE = SAMPLE.read_bytes()
BAD_FILTER = b64encode(b'[1,"a/#/b",1,false,false,0,true]').decode()


def read(data):
    return list(ExportReader(io.BufferedReader(io.BytesIO(data)), "The file", Limits()))


def test_sample_has_every_kind_of_line_and_is_written_back_alike():
    entries = read(WHOLE)
    assert {type(entry) for entry in entries} == {*Record.__args__, StoredMessage}
    assert list(map(to_object, entries)) == upgraded(sample_lines())[1:]
    assert read(sealed(upgraded(sample_lines()))) == entries


def test_fields_are_those_of_the_store_and_are_documented():
    manual = (Path(__file__).parents[2] / "docs" / "migrating.md").read_text()
    for name, (cls, forms) in LAYOUTS.items():
        assert " ".join(forms).replace("no_local namespace", "flags").split() == list(cls._fields)
        [row] = re.findall(rf"^\| `{name}` \|.*", manual, re.MULTILINE)
        assert [field for field in forms if f"`{field}`" not in row] == []


@pytest.mark.parametrize(
    "saved",
    [
        gzip.compress(WHOLE),
        WHOLE.replace(b"\n", b"\r\n"),
        WHOLE.replace(b"\n", b" \n\n"),
        WHOLE.rstrip(),
        WHOLE.decode().encode("utf-8-sig"),
        WHOLE.decode().encode("utf-16"),
    ],
    ids=["gzip", "crlf", "blank lines", "no last newline", "bom", "utf-16"],
)
def test_file_as_other_systems_save_it_reads_the_same(saved):
    assert read(saved) == read(WHOLE)


@pytest.mark.parametrize("whole", [WHOLE.rstrip(), gzip.compress(WHOLE)], ids=["plain", "gzip"])
def test_file_cut_anywhere_is_refused(whole):
    for length in [*range(0, len(whole), 13), *range(len(whole) - 100, len(whole))]:
        with pytest.raises(TransferError, match=r"is cut short|is not an export"):
            read(whole[:length])


def test_one_changed_bit_is_refused():
    for at, byte in list(enumerate(WHOLE))[::5]:
        with pytest.raises(TransferError):
            read(WHOLE[:at] + bytes([byte ^ 2]) + WHOLE[at + 1 :])


def test_missing_or_repeated_line_is_refused():
    lines = WHOLE.splitlines(keepends=True)
    for at in range(len(lines)):
        for changed in lines[:at] + lines[at + 1 :], lines[: at + 1] + lines[at:]:
            with pytest.raises(TransferError):
                read(b"".join(changed))


def test_message_that_was_damaged_in_its_store_does_not_hold_up_the_others():
    lines = sample_lines()
    last = lines[-1]
    payload = b64decode(last["payload"])
    assert last["flags"] >> 16 == zlib.crc32(payload)
    last["payload"] = b64encode(bytes(len(payload))).decode()
    assert read(sealed(lines))[-1].payload == bytes(len(payload))


def test_newer_version_is_refused_by_number():
    with pytest.raises(TransferError, match=r"version 5, .* up to 4\. Upgrade"):
        read(b'{"format":"mantou-export","version":5}\nanything at all')


@pytest.mark.parametrize("data", [b"", b"SQLite format 3\0", b"[" * 100_000, b'{"id":7}\n'])
def test_other_file_is_called_no_export(data):
    with pytest.raises(TransferError, match="is not an export"):
        read(data)


@pytest.mark.parametrize(
    ("kind", "change", "fault"),
    [
        ("counter", {"value": 3}, "beyond the counter"),
        ("counter", {"type": "queue"}, "the type 'queue' is unknown"),
        ("destination", {"kind": "temp-queue"}, 'kind must be "queue" or "topic"'),
        ("destination", {"colour": "red"}, "has no field 'colour'"),
        ("destination", {"id": 0}, "needs an ID of its own"),
        ("subscription", {"topic": "queue://a,b"}, "is not on a topic"),
        ("subscription", {"no_local": 1}, "no_local must be true or false"),
        ("subscription", {"namespace": "mqtt"}, 'namespace must be "unshared", "shared", '),
        ("subscription", {"namespace": "mqtt-session"}, 'must have the name "mqtt"'),
        ("note", {"name": "mqtt:filter", "value": "WzFd"}, "of an MQTT client cannot be read"),
        ("note", {"name": "mqtt:filter", "value": BAD_FILTER}, "'a/#/b' is no topic filter"),
        ("subscription", {"namespace": None}, "namespace must be"),
        ("subscription", {"namespace": "shared"}, "can have neither a client_id nor no_local"),
        ("note", {"name": "converted:1", "value": "WzFd"}, "'converted:1' .* cannot be read"),
        ("note", {"name": "held:1", "value": ""}, "'held:1' .* cannot be read"),
        ("log", {"owner_id": 999_999}, "belongs to nothing"),
        ("log", {"last_ordinal": 99}, "should hold"),
        ("position", {"unfinished": [{"seq": 1}]}, "unfinished must be a list of objects"),
        ("branch_message", {"branch_id": 999_999}, "belongs to no branch"),
        ("message", {"seq": 2**63}, "fits in 64 bits"),
        ("message", {"log_id": 999_999}, "belongs to no log"),
        ("message", {"payload": "no base64"}, "payload must be Base64"),
        ("message", {"payload": "AAAA", "flags": 1}, "payload is no message"),
        ("message", {"encoding": 99}, "encoding 99"),
        ("message", {"encoding": 99, "payload": "AAAA"}, "encoding 99"),
    ],
)
def test_wrong_content_under_a_right_checksum_is_refused_by_line(kind, change, fault):
    lines = upgraded(sample_lines())
    next(line for line in lines if line.get("type") == kind).update(change)
    with pytest.raises(TransferError, match=rf"damaged at line \d+: .*{fault}"):
        read(sealed(lines))


def test_each_namespace_has_names_of_its_own_and_is_written_back():
    lines = upgraded(sample_lines())
    first = next(line for line in lines if line.get("type") == "subscription")
    first["no_local"] = True
    shared = first | {"client_id": "", "no_local": False, "namespace": "shared"}
    lines += [shared | {"id": 901}, shared | {"id": 902, "namespace": "shared-non-durable"}]
    assert list(map(to_object, read(sealed(lines)))) == lines[1:]
    with pytest.raises(TransferError, match=r"shared subscription .* is there twice"):
        read(sealed([*lines, shared | {"id": 903}]))


class EndlessLine(io.RawIOBase):
    def __init__(self, start):
        self._start = WHOLE.partition(b"\n")[0] + b"\n" + start
        self.given_bytes = 0

    def readable(self):
        return True

    def readinto(self, buffer):
        buffer[:] = self._start[self.given_bytes :].ljust(len(buffer), b"A")
        self.given_bytes += len(buffer)
        return len(buffer)


@pytest.mark.parametrize(
    ("start", "read_bytes"), [(b'{"type":"log","id":"', MB), (b'{"payload":"', 66 * MB)]
)
def test_oversized_line_is_refused_by_name_as_soon_as_that_is_known(start, read_bytes):
    file = EndlessLine(start)
    with pytest.raises(TransferError, match=r"[Ll]ine 2\b.*max_frame_bytes"):
        list(ExportReader(io.BufferedReader(file), "The file", Limits(max_frame_bytes=MB)))
    assert read_bytes <= file.given_bytes < read_bytes + MB


def test_long_line_is_read_whole():
    lines = sample_lines()
    value = bytes(range(256)) * 10_000
    next(line for line in lines if line.get("type") == "note")["value"] = b64encode(value).decode()
    assert value in [entry[-1] for entry in read(sealed(lines))]
