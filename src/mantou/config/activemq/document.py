"""Parse XML into nodes that know their line. Entities are refused, and nothing is fetched."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from xml.parsers import expat

from mantou.config.errors import ConfigError
from mantou.config.report import Place, suggest
from mantou.config.textfiles import marked_encoding, read_bytes

_MAX_DEPTH = 100
_DECLARED = re.compile(rb"""\s*<\?xml[^>]*encoding\s*=\s*["']([\w.:-]+)["']""")
_UNMARKED = {b"<\0": "utf-16-le", b"\0<": "utf-16-be"}
# Names that Python lacks, or gives to a smaller set than Windows writes under them.
_ALIASES = {"windows-31j": "cp932", "shift_jis": "cp932", "gb2312": "gbk", "x-sjis": "cp932"}
_SETTING = re.compile(r"""\s*([\w.-]+)\s*=\s*(?:"([^"]*)"|'([^']*)')""")


@dataclass(slots=True, eq=False)
class Node:
    """An element. Names have no namespace prefix."""

    tag: str
    place: Place
    attributes: dict[str, str]
    source_lines: list[str] = field(repr=False)
    children: list["Node"] = field(default_factory=list)
    text: str = ""
    # From the <?mantou name="value"?> instructions directly inside it.
    settings: list[tuple[str, str, Place]] = field(default_factory=list)

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def place_of(self, attribute: str) -> Place:
        """Expat gives only the line on which a start tag begins."""
        first = self.place.line or 1
        written = re.compile(rf"(?<![\w.-]){re.escape(attribute)}\s*=")
        for number, line in enumerate(self.source_lines[first - 1 : first + 100], first):
            if written.search(line):
                return Place(self.place.file, number)
        return self.place


def parse_file(path: Path, *, allow_doctype: bool = False) -> Node:
    return _Builder(path, _decode(path), allow_doctype).build()


def _decode(path: Path) -> str:
    data = read_bytes(path)
    encoding = marked_encoding(data) or _UNMARKED.get(data[:2])
    if encoding is None:
        declared = _DECLARED.match(data)
        encoding = declared[1].decode() if declared else "utf-8"
    try:
        codec = codecs.lookup(_ALIASES.get(encoding.lower(), encoding)).name
        # A declaration that could be read as ASCII was not saved as UTF-16, whatever it says.
        return data.decode("utf-8" if codec == "utf-16" and data.startswith(b"<?") else codec)
    except LookupError:
        raise ConfigError(
            f"{path}:1: The encoding {encoding} is not known. Save the file as UTF-8."
        ) from None
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise ConfigError(
            f"{path}:{line}: This line is not valid {encoding}. Save the file as UTF-8, or name "
            'its encoding on the first line: <?xml version="1.0" encoding="windows-1252"?>'
        ) from None


class _Builder:
    def __init__(self, path: Path, text: str, allow_doctype: bool) -> None:
        self._path = path
        self._lines = re.split(r"\r\n|\r|\n", text)
        # A declaration must come first, but editors leave blank lines above it.
        self._text = re.sub(r"\A(\s+)(<\?xml\s[^>]*>)", r"\2\1", text)
        self._open = [Node("", Place(path), {}, self._lines)]
        self._parser = parser = expat.ParserCreate()
        parser.StartElementHandler = self._start
        parser.EndElementHandler = lambda _name: self._open.pop()
        parser.CharacterDataHandler = self._characters
        parser.ProcessingInstructionHandler = self._instruction
        parser.EntityDeclHandler = self._refuse_entities
        if not allow_doctype:
            parser.StartDoctypeDeclHandler = self._refuse_entities

    def build(self) -> Node:
        try:
            self._parser.Parse(self._text, True)
        except expat.ExpatError as error:
            raise ConfigError(self._explain(error)) from None
        (document,) = self._open
        root = document.children[0]
        root.settings[:0] = document.settings
        return root

    def _explain(self, error: expat.ExpatError) -> str:
        cause, innermost = expat.ErrorString(error.code), self._open[-1]
        if cause in (expat.errors.XML_ERROR_TAG_MISMATCH, expat.errors.XML_ERROR_NO_ELEMENTS):
            fix = f"Close <{innermost.tag}>, which opens on line {innermost.place.line}."
            fix = fix if innermost.tag else "mantou config init writes a file to start from."
        else:
            fix = "Check the quotes, and write & as &amp; and < as &lt; in a value."
        return (
            f"{self._path}:{error.lineno}: This is not well-formed XML "
            f"({cause}, column {error.offset + 1}). {fix}"
        )

    @property
    def _here(self) -> Place:
        return Place(self._path, self._parser.CurrentLineNumber)

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        if len(self._open) > _MAX_DEPTH:
            raise ConfigError(f"{self._here}: Elements are nested over {_MAX_DEPTH} deep.")
        kept = {
            key.rpartition(":")[2]: value
            for key, value in attributes.items()
            if not key.startswith(("xmlns", "xml:")) and not key.endswith("chemaLocation")
        }
        node = Node(name.rpartition(":")[2], self._here, kept, self._lines)
        self._open[-1].children.append(node)
        self._open.append(node)

    def _characters(self, text: str) -> None:
        self._open[-1].text += text

    def _instruction(self, target: str, data: str) -> None:
        if target.lower() != "mantou":
            if hint := suggest(target, ["mantou"], ""):
                raise ConfigError(f"{self._here}: <?{target} is not known. {hint}")
            return
        position = 0
        while setting := _SETTING.match(data, position):
            line = self._parser.CurrentLineNumber + data.count("\n", 0, setting.start(1))
            if data and not self._begins_on_its_line():
                line += 1
            value = setting[2] if setting[2] is not None else setting[3]
            self._open[-1].settings.append((setting[1], value, Place(self._path, line)))
            position = setting.end()
        if data[position:].strip():
            raise ConfigError(f'{self._here}: Write each setting as <?mantou name="value"?>.')

    def _begins_on_its_line(self) -> bool:
        """Expat drops the white space, line break included, that follows `<?mantou`."""
        line = self._lines[self._parser.CurrentLineNumber - 1]
        return not line.rstrip().lower().endswith("<?mantou")

    def _refuse_entities(self, *_details: object) -> None:
        raise ConfigError(
            f"{self._here}: A DOCTYPE is refused, because its entities could read other files. "
            "Remove it, and use <import> or ${...} placeholders."
        )
