"""Cut a selector into tokens."""

import re
from typing import NamedTuple

from mantou.core.model.content import Long, Value
from mantou.core.model.errors import InvalidSelector
from mantou.core.selector.values import to_single

_KEYWORDS = frozenset(
    {"NOT", "AND", "OR", "BETWEEN", "LIKE", "ESCAPE", "IN", "IS", "NULL", "XPATH", "XQUERY"}
)

_PATTERN = r"""
      (?P<space>    \s+ | /\*.*?\*/ )
    | (?P<hex>      0[xX][0-9a-fA-F]+[lL]? )
    | (?P<decimal>  (?: [0-9]++\.[0-9]*+ | \.[0-9]++ ) (?:[eE][+-]?[0-9]+)? (?:[fFdD]\b)?
                  | [0-9]++ (?: [eE][+-]?[0-9]+ (?:[fFdD]\b)? | [fFdD]\b ) )
    | (?P<integer>  [0-9]+ (?:[lL]\b)? )
    | (?P<string>   ' (?: [^']++ | '' )*+ ' )
    | (?P<quoted>   " (?: [^"]++ | "" )++ " )
    | (?P<word>     (?: [^\W\d] | \$ ) [\w$]* )
    | (?P<symbol>   <> | <= | >= | /(?!\*) | [-=<>+*%(),] )
    """
# `--` begins a comment only if a line end follows. To look for one in vain would read all the rest.
_TOKEN = re.compile(r"(?P<comment> --[^\r\n]*+[\r\n] ) |" + _PATTERN, re.VERBOSE | re.DOTALL)
_TOKEN_IN_LAST_LINE = re.compile(_PATTERN, re.VERBOSE | re.DOTALL)

_HINTS = {
    "'": "this string has no closing quote",
    '"': "this quoted name is empty or has no closing quote",
    "/": "this comment is never closed",
    "!": "'!' is not an operator; write <> or NOT",
    "&": "'&' is not an operator; write AND",
    "|": "'|' is not an operator; write OR",
    ".": "unexpected '.'; put a name that has dots in double quotes, as in \"a.b\"",
}


class Token(NamedTuple):
    kind: str  # "literal", "name", "end", or the keyword or symbol itself
    value: Value
    start: int
    text: str


def error_at(text: str, index: int, problem: str) -> InvalidSelector:
    """The error for a problem at `index`. Positions count characters from 1."""
    start, end = max(0, index - 30), index + 30
    excerpt = ("..." if start else "") + text[start:end] + ("..." if end < len(text) else "")
    return InvalidSelector(f"Invalid selector at position {index + 1} of {excerpt!r}: {problem}.")


def tokenize(text: str) -> list[Token]:
    """Return the tokens, the last of them of kind "end"."""
    tokens = []
    index, last_line_end = 0, max(text.rfind("\n"), text.rfind("\r"))
    while index < len(text):
        match = (_TOKEN if index < last_line_end else _TOKEN_IN_LAST_LINE).match(text, index)
        if match is None:
            raise error_at(text, index, _HINTS.get(text[index], f"unexpected {text[index]!r}"))
        if match.lastgroup not in ("space", "comment"):
            try:
                tokens.append(Token(*_read(match.lastgroup, match[0]), index, match[0]))
            except ValueError as error:
                raise error_at(text, index, str(error)) from None
        index = match.end()
    tokens.append(Token("end", None, index, ""))
    return tokens


def _read(group: str | None, text: str) -> tuple[str, Value]:
    match group:
        case "string":
            return "literal", text[1:-1].replace("''", "'")
        case "quoted":
            return "name", text[1:-1].replace('""', '"')
        case "decimal":
            number = float(text.rstrip("fFdD"))
            return "literal", to_single(number) if text[-1] in "fF" else number
        case "hex" | "integer":
            return "literal", _integer(text)
        case "word":
            word = text.upper() if text.isascii() else text
            if word in ("TRUE", "FALSE"):
                return "literal", word == "TRUE"
            return (word, None) if word in _KEYWORDS else ("name", text)
    return text, None


def _integer(text: str) -> int:
    digits = text.rstrip("lL")
    base = 16 if digits[:2] in ("0x", "0X") else 8 if digits[0] == "0" else 10
    if base == 8 and ("8" in digits or "9" in digits):
        raise ValueError("a number that starts with 0 is octal; drop the leading zeros")
    # 2**63 itself is let through, for the sake of -9223372036854775808.
    if len(digits) > 64 or (number := int(digits, base)) > 2**63:
        raise ValueError("this number does not fit in 64 bits; write it with a decimal point")
    return number if digits == text else Long(number)
