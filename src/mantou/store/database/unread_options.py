"""The options of a database's URL. Each is taken out as it is understood, so none is overlooked."""

from collections.abc import Iterable

from mantou.core.model.errors import StoreError

# An option with no value, as in ?ssl, is on.
_FLAGS = dict.fromkeys(("", "true", "yes", "on", "1"), True)
_FLAGS |= dict.fromkeys(("false", "no", "off", "0"), False)


class UnreadOptions:
    """Names are asked for in lower case. Of an option that is repeated, the last counts."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        self._options: dict[str, tuple[str, str]] = {}
        for name, value in {name.strip(): value for name, value in pairs}.items():
            other, its_value = self._options.setdefault(name.lower(), (name, value))
            if its_value != value:  # a Java driver may heed just one of the spellings
                raise StoreError(
                    f"The database options {other!r} and {name!r} differ. Remove one of them."
                )

    def spelling(self, name: str) -> str | None:
        return self._options[name][0] if name in self._options else None

    def pop(self, name: str) -> str | None:
        return self._options.pop(name)[1] if name in self._options else None

    def take(self, *names: str) -> dict[str, str]:
        """Those of these options that have a value."""
        return {name: value for name in names if (value := self.pop(name))}

    def flag(self, name: str) -> bool | None:
        spelling, value = self.spelling(name), self.pop(name)
        if value is None:
            return None
        if value.strip().lower() not in _FLAGS:
            raise StoreError(f"The database option {spelling!r} is {value!r}. Give true or false.")
        return _FLAGS[value.strip().lower()]

    def rest(self) -> list[tuple[str, str]]:
        return sorted(self._options.values())
