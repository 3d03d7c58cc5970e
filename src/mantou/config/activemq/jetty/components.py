"""One view of Jetty's objects, whether Spring's beans or Jetty's own XML set them up.

A reader asks a Component for what it honours. `settle` then stops the start for each class and
property that nobody asked for and that is not known to be harmless, since it may restrict access.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from mantou.config import units
from mantou.config.activemq.beans import Context
from mantou.config.activemq.jetty import vocabulary
from mantou.config.report import Location, Verdict

T = TypeVar("T")

# The name under which a constructor's unnamed arguments are kept.
ARGUMENTS = "constructor-arg"
_OFF = ("", "false", "-1")
_ADVICE = "It may restrict access to the console, so remove it only if you can do without it."


@dataclass(slots=True)
class Setting:
    """A property, a constructor's argument, or the arguments of a call."""

    name: str
    place: Location
    values: list["str | Component"]
    has_placeholders: bool = False


@dataclass(slots=True, eq=False)
class Component:
    java_class: str
    place: Location
    context: Context
    settings: list[Setting] = field(default_factory=list)
    _asked: set[str] = field(default_factory=set)

    def __str__(self) -> str:
        return self.java_class.rpartition(".")[2]

    @property
    def kind(self) -> str:
        """Jetty's classes have moved between packages, so its own go by their simple names."""
        return str(self) if self.java_class.startswith(vocabulary.PACKAGES) else self.java_class

    def add(
        self,
        name: str,
        place: Location,
        values: list["str | Component"],
        *,
        is_spring: bool = False,
    ) -> None:
        if name.startswith("set") and name[3:4].isupper():
            name = name[3:]
        if not name.isupper():  # as a constant is
            name = name[:1].lower() + name[1:]
        self.settings.append(Setting(name, place, values, is_spring))

    def ask(self, *names: str) -> list[Setting]:
        self._asked.update(names)
        return [setting for setting in self.settings if setting.name in names]

    def texts_of(self, setting: Setting) -> list[str]:
        texts = []
        for value in setting.values:
            if isinstance(value, Component):
                self.refuse(f"{self}.{setting.name} cannot be a {value}. Write its value.")
            elif not setting.has_placeholders:
                texts.append(value)
            elif (filled := self.context.fill(value, setting.place)) is not None:
                texts.append(filled)
        return texts

    def texts(self, *names: str) -> list[str]:
        return [text for setting in self.ask(*names) for text in self.texts_of(setting)]

    def text(self, *names: str) -> str:
        """The last value exactly as it is, so also the way to read a password."""
        return ["", *self.texts(*names)][-1]

    def names(self, *names: str) -> list[str]:
        return [name for text in self.texts(*names) for name in units.names(text)]

    def get(self, name: str, parse: Callable[[str], T], default: T) -> T:
        if not (text := self.text(name).strip()):
            return default
        try:
            return parse(text)
        except ValueError as error:
            self.refuse(f"{name} is {text!r}, but must be {error}.", name)
            return default

    def flag(self, name: str) -> bool:
        return self.get(name, units.flag, False)

    def members(self, *names: str) -> list["Component"]:
        values = (value for setting in self.ask(*names) for value in setting.values)
        return [value for value in values if isinstance(value, Component)]

    def skip(self) -> None:
        """For one that is not used, so that its settings restrict nothing."""
        self._asked.update(setting.name for setting in self.settings)

    def refuse(self, text: str, name: str = "") -> None:
        places = [self.place, *(each.place for each in self.settings if each.name == name)]
        self.context.report.refuse(text, places[-1])

    def settle(self) -> None:
        report = self.context.report
        if self.kind in vocabulary.LOAD_LIMITS:
            report.notice(f"Mantou's own limits on HTTP take the place of {self}.", self.place)
        elif self.kind in vocabulary.HARMLESS:
            harmless = vocabulary.HARMLESS[self.kind].split()
            for setting in self.settings:
                if not (setting.name in (*self._asked, *harmless) or self._is_off(setting)):
                    text = f"{self}.{setting.name} is not supported. {_ADVICE}"
                    report.refuse(text, setting.place)
        elif self.kind in vocabulary.INERT:
            report.add(Verdict.HARMLESS, "Jetty's threads, logs and static pages", self.place)
        else:
            report.refuse(f"{self.java_class} is not supported. {_ADVICE}", self.place)

    def _is_off(self, setting: Setting) -> bool:
        if any(isinstance(value, Component) for value in setting.values):
            return False
        if not setting.values or setting.name == "available":  # a call, or a switch that closes
            return False
        return all(text.strip().lower() in _OFF for text in self.texts_of(setting))


def reachable(starts: list[Component], *, stop_at: str = "") -> Iterator[Component]:
    """Each once, with all that it holds or refers to, in the order of the file."""
    waiting, seen = starts[::-1], set()
    while waiting:
        if (component := waiting.pop()) not in seen and component.kind != stop_at:
            seen.add(component)
            yield component
            values = [value for setting in component.settings for value in setting.values]
            waiting += [value for value in reversed(values) if isinstance(value, Component)]


def of_kind(components: list[Component], *kinds: str) -> list[Component]:
    return [component for component in components if component.kind in kinds]
