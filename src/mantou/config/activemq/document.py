"""Parse XML into nodes that know their line. Entities are refused, and nothing is fetched."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from bs4.dammit import EncodingDetector
from lxml import etree

from mantou.config.errors import ConfigError
from mantou.config.report import Location, suggest
from mantou.config.textfiles import decode, read_bytes

_SETTING = re.compile(r"""\s*([\w.-]+)\s*=\s*(?:"([^"]*)"|'([^']*)')""")
_LATE_DECLARATION = re.compile(rb"\A(\s+)(<\?xml\s[^>]*>)")
_FOREIGN_ATTRIBUTE = re.compile(r"\{http://www\.w3\.org/XML/.*|.*chemaLocation")
# What files that declare these really hold: Windows writes supersets, and UTF-16 is not ASCII.
_CODECS = {
    **dict.fromkeys(("shift_jis", "x-sjis", "windows-31j"), "cp932"),
    "gb2312": "gbk",
    "utf-16": "utf-8",
}
_SAVE = (
    "Save the file as UTF-8, or name its encoding on the first line: "
    '<?xml version="1.0" encoding="windows-1252"?>'
)
_CLOSE = "Close each element that you open."
_FIXES = {
    "ERR_DOCUMENT_EMPTY": "mantou config init writes a file to start from.",
    "ERR_INVALID_ENCODING": _SAVE,
    "ERR_UNSUPPORTED_ENCODING": _SAVE,
    "ERR_TAG_NAME_MISMATCH": _CLOSE,
    "ERR_TAG_NOT_FINISHED": _CLOSE,
    "ERR_RESERVED_XML_NAME": "Move <?xml ...?> to the very start of the file.",
    "ERR_RESOURCE_LIMIT": "Make it smaller.",
    "NS_ERR_UNDEFINED_NAMESPACE": "Declare the prefix with xmlns: on the root element.",
}


@dataclass(slots=True, eq=False)
class Node:
    """An element. Names have no namespace prefix."""

    tag: str
    place: Location
    attributes: dict[str, str]
    source_lines: list[str] = field(repr=False)
    children: list["Node"] = field(default_factory=list)
    text: str = ""
    # From the <?mantou name="value"?> instructions directly inside it.
    settings: list[tuple[str, str, Location]] = field(default_factory=list)

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def place_of(self, attribute: str) -> Location:
        """The parser gives lines only for elements."""
        first = self.place.line or 1
        written = re.compile(rf"(?<![\w.-]){re.escape(attribute)}\s*=")
        for number, line in enumerate(self.source_lines[first - 1 : first + 100], first):
            if written.search(line):
                return Location(self.place.file, number)
        return self.place


def parse_file(path: Path, *, allow_doctype: bool = False) -> Node:
    data, encoding = _transcoded(read_bytes(path), path)
    parser = etree.XMLParser(
        encoding=encoding, resolve_entities=False, no_network=True, remove_comments=True
    )
    try:
        # A declaration must come first, but editors leave blank lines above it.
        root = etree.fromstring(_LATE_DECLARATION.sub(rb"\2\1", data), parser)
    except etree.XMLSyntaxError:
        first = parser.error_log.filter_from_errors()[0]
        fix = _FIXES.get(first.type_name, "Check the quotes, and write & as &amp; and < as &lt;.")
        # What follows a bare & may be the rest of a password.
        cause = re.sub("^Entity '.*'", "Entity", first.message.strip())
        raise ConfigError(
            f"{path}:{first.line}: This is not well-formed XML "
            f"({cause}, column {first.column}). {fix}"
        ) from None
    doctype = root.getroottree().docinfo.internalDTD
    if doctype is not None and (doctype.entities() or not allow_doctype):
        raise ConfigError(
            f"{path}: A DOCTYPE is refused, because its entities could read other files. "
            "Remove it, and use <import> or ${...} placeholders."
        )
    node = _node(root, path, decode(data).split("\n"))
    outside = (*reversed(list(root.itersiblings(preceding=True))), *root.itersiblings())
    node.settings[:0] = [setting for each in outside for setting in _settings(each, path)]
    return node


def _transcoded(data: bytes, path: Path) -> tuple[bytes, str | None]:
    """lxml lacks Java's names for encodings, and takes a Shift_JIS backslash for a yen sign."""
    declaration = b"".join(data[: data.find(b">") + 1].split())
    if (declared := EncodingDetector.find_declared_encoding(declaration)) is None:
        return data, None
    try:
        return data.decode(_CODECS.get(declared, declared)).encode(), "utf-8"
    except (LookupError, ValueError) as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise ConfigError(f"{path}:{line}: This cannot be read as {declared}. {_SAVE}") from None


def _node(element: etree._Element, path: Path, lines: list[str]) -> Node:
    tag = etree.QName(element).localname
    attributes = {
        etree.QName(key).localname: value
        for key, value in element.items()
        if not _FOREIGN_ATTRIBUTE.fullmatch(key)
    }
    # The parser gives the line on which a start tag ends.
    last, opening = element.sourceline or 1, f"<{element.prefix}:" if element.prefix else "<"
    above = range(min(last, len(lines)), max(last - 100, 0), -1)
    line = next((number for number in above if opening + tag in lines[number - 1]), last)
    node = Node(tag, Location(path, line), attributes, lines, text=element.text or "")
    for child in element:
        node.text += child.tail or ""
        node.settings += _settings(child, path)
        if isinstance(child.tag, str):
            node.children.append(_node(child, path, lines))
    return node


def _settings(instruction: etree._Element, path: Path) -> Iterator[tuple[str, str, Location]]:
    if not isinstance(instruction, etree._ProcessingInstruction):
        return
    text, last_line, position = instruction.text or "", instruction.sourceline or 1, 0
    here = Location(path, last_line - text.count("\n"))
    if instruction.target.lower() != "mantou":
        if hint := suggest(instruction.target, ["mantou"], ""):
            raise ConfigError(f"{here}: <?{instruction.target} is not known. {hint}")
        return
    while setting := _SETTING.match(text, position):
        place = Location(path, last_line - text.count("\n", setting.start(1)))
        yield setting[1], setting[2] if setting[2] is not None else setting[3], place
        position = setting.end()
    if text[position:].strip():
        raise ConfigError(f'{here}: Write each setting as <?mantou name="value"?>.')
