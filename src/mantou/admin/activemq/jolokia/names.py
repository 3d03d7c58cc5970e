"""JMX object names: `domain:key=value,…`, with keys in any order, and `*` and `?` as patterns."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from mantou.admin.errors import InvalidRequest

DOMAIN = "org.apache.activemq"

Keys = dict[str, str]

# ActiveMQ's way to fit any name into a value. It cannot be undone.
_ESCAPES = str.maketrans({**dict.fromkeys(":,'\"", "_"), "?": "&qe;", "=": "&amp;", "*": "&ast;"})


def escape(value: str) -> str:
    return value.translate(_ESCAPES)


def canonical(keys: Keys) -> str:
    return f"{DOMAIN}:{key_list(keys)}"


def key_list(keys: Keys) -> str:
    return ",".join(f"{key}={keys[key]}" for key in sorted(keys))


@dataclass(frozen=True, slots=True)
class ObjectName:
    text: str
    domain: str
    keys: Keys
    allows_more_keys: bool

    @classmethod
    def parse(cls, text: str) -> "ObjectName":
        domain, colon, rest = text.partition(":")
        parts = rest.split(",")
        pairs = [part.partition("=") for part in parts if part != "*"]
        if not colon or not all(key and equals for key, equals, _ in pairs):
            raise InvalidRequest(f"Invalid object name {text!r}. Write domain:key=value,key=value.")
        return cls(text, domain, {key: value for key, _, value in pairs}, "*" in parts)

    @property
    def is_pattern(self) -> bool:
        return "*" in self.text or "?" in self.text

    def matches(self, keys: Keys) -> bool:
        if not self.allows_more_keys and len(keys) != len(self.keys):
            return False
        return self.keys.keys() <= keys.keys() and self.admits(keys)

    def admits(self, keys: Keys) -> bool:
        """Whether a name that has these keys, and perhaps others, could match."""
        return _fits(DOMAIN, self.domain) and all(
            _fits(value, self.keys[key]) if key in self.keys else self.allows_more_keys
            for key, value in keys.items()
        )


def _fits(value: str, pattern: str) -> bool:
    if "*" not in pattern and "?" not in pattern:
        return value == pattern
    return pattern == "*" or fnmatchcase(value, pattern.replace("[", "[[]"))
