"""A case is an activemq.xml and a script of steps. As text, a person can read and change it."""

import shlex
from dataclasses import dataclass, field

from tests.differential.configuration import Configuration


@dataclass(frozen=True)
class Step:
    """`who` names a connection, a session or a consumer. docs/compatibility.md lists the verbs."""

    verb: str
    who: str = ""
    options: dict = field(default_factory=dict)

    def __contains__(self, option):
        return option in self.options

    def __getitem__(self, option):
        return self.options[option]

    def __str__(self):
        options = (k if v is True else f"{k}={_quoted(str(v))}" for k, v in self.options.items())
        return " ".join(filter(None, [self.verb, self.who, *options]))

    def get(self, option, default=None):
        return self.options.get(option, default)

    def but(self, **changes):
        """A copy with these options, and without those that are None."""
        options = {k: v for k, v in (self.options | changes).items() if v is not None}
        return Step(self.verb, self.who, options)

    @classmethod
    def parse(cls, line):
        verb, *words = shlex.split(line)
        options = {}
        for word in words[1:]:
            key, has_value, value = word.partition("=")
            options[key] = (
                int(value) if value.lstrip("-").isdigit() else value if has_value else True
            )
        return cls(verb, words[0] if words else "", options)


@dataclass(frozen=True)
class Case:
    configuration: Configuration
    steps: tuple

    def __str__(self):
        return "\n".join([str(self.configuration), "", *map(str, self.steps)])

    @classmethod
    def parse(cls, text):
        xml, end, script = text.rpartition("</beans>")
        lines = (line.strip() for line in script.splitlines())
        steps = (Step.parse(line) for line in lines if line and not line.startswith("#"))
        return cls(Configuration.parse(xml + end), tuple(steps))


def _quoted(text):
    return f'"{text}"' if " " in text else text
