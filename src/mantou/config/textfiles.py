"""Read the small text files of a configuration, however an editor saved them."""

import codecs
import os
import re
from pathlib import Path

from mantou.config.errors import ConfigError
from mantou.config.report import Location

MAX_FILE_BYTES = 16 * 1024 * 1024
# What an editor or PowerShell saves for no text at all. UnicodeDammit takes it for damage.
_EMPTY = (
    b"",
    codecs.BOM_UTF8,
    codecs.BOM_UTF16_LE,
    codecs.BOM_UTF16_BE,
    codecs.BOM_UTF32_LE,
    codecs.BOM_UTF32_BE,
)
_NOT_TEXT = re.compile(r"[\x00\ud800-\udfff]")


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise ConfigError(f"{path} is over 16 MB, so it is not a configuration file.")
    return data


def is_within(path: Path, folder: Path) -> bool:
    # Unlike Path.resolve, realpath does not raise for a circle of links.
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))


def decode(data: bytes) -> str:
    """For text that cannot declare its encoding: its mark's, else UTF-8, else Java's Latin-1."""
    from bs4.dammit import UnicodeDammit

    if data in _EMPTY:
        return ""
    return UnicodeDammit(data, user_encodings=["utf-8", "latin-1"]).unicode_markup or ""


def read_text(path: Path, encoding: str | None = None) -> str:
    data = read_bytes(path)
    try:
        text = data.decode(encoding) if encoding else decode(data)
    except (LookupError, UnicodeError):
        raise ConfigError(f"{path} cannot be read as {encoding}. Name its encoding.") from None
    if "\0" in text:
        raise ConfigError(f"{path} is not text in a known encoding. Save it as UTF-8.")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_properties(path: Path, encoding: str | None = None) -> dict[str, str]:
    return parse_properties(read_text(path, encoding), Location(path))


def parse_properties(text: str, place: Location) -> dict[str, str]:
    import javaproperties

    try:
        properties: dict[str, str] = javaproperties.loads(text)
    except ValueError:
        raise ConfigError(
            f"{place} has a \\u that four hex digits do not follow. Write a backslash as \\\\."
        ) from None
    if any(_NOT_TEXT.search(name + value) for name, value in properties.items()):
        raise ConfigError(f"{place} has a \\u that stands for no character. Correct or remove it.")
    return properties
