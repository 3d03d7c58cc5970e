"""Read the small text files of a configuration, however an editor saved them."""

import codecs
import os
import re
from pathlib import Path

from mantou.config.errors import ConfigError

MAX_FILE_BYTES = 16 * 1024 * 1024
_NOT_TEXT = re.compile(r"[\x00\ud800-\udfff]")

# UTF-32 comes first, because its little-endian mark begins with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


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


def marked_encoding(data: bytes) -> str | None:
    return next((name for mark, name in _MARKS.items() if data.startswith(mark)), None)


def read_text(path: Path) -> str:
    """Read a file that cannot declare its encoding: UTF-8 if it is that, else Java's Latin-1."""
    data = read_bytes(path)
    try:
        text = data.decode(marked_encoding(data) or "utf-8")
    except UnicodeDecodeError:
        text = data.decode("latin-1")
    if "\0" in text:
        raise ConfigError(f"{path} is not text in a known encoding. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_properties(path: Path) -> dict[str, str]:
    import javaproperties

    try:
        properties: dict[str, str] = javaproperties.loads(read_text(path))
    except ValueError:
        raise ConfigError(
            f"{path} has a \\u that four hex digits do not follow. Write a backslash as \\\\."
        ) from None
    if any(_NOT_TEXT.search(name + value) for name, value in properties.items()):
        raise ConfigError(f"{path} has a \\u that stands for no character. Correct or remove it.")
    return properties
