"""The Python side of java/Tenant.java, and the `mantou` command."""

import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.java import compile_java
from tests.support.process import clean_environment
from tests.support.serve import MANTOU


@dataclass
class Seen:
    """Equal if a program could not tell them apart, but by `redelivered`."""

    id: str
    redelivered: bool = field(compare=False)
    rest: list[str]


class Tenant:
    def __init__(self):
        self.process = compile_java(Path(__file__).with_name("java") / "Tenant.java").start(
            "Tenant"
        )

    def send(self, url, destination, count, manner=""):
        return self._ask("send", url, destination, count, manner)

    def receive(self, url, destination, count, *, durable=("", ""), selector="", **options):
        no_local, ending = options.pop("no_local", False), options.pop("ending", "acknowledge")
        assert not options
        return self._ask("receive", url, destination, count, *durable, selector, no_local, ending)

    def receive_all(self, url, destination, expected_count, **options):
        """Receive that many, and prove with a later message that there are no more."""
        [later] = self.send(url, destination, 1)
        *received, last = self.receive(url, destination, expected_count + 1, **options)
        assert last.id == later.id
        return received

    def prepare(self, url, taken_from, sent_to):
        return self._ask("prepare", url, taken_from, sent_to)

    def commit_prepared(self, url):
        self._ask("commit", url)

    def leave(self):
        self._ask("leave", "")

    def _ask(self, *words):
        lines = self.process.stdout
        start = len(lines)
        self.process.tell("\t".join(map(str, words)))
        outcome = self.process.expect(r"^done.*", timeout=120)[0]
        assert outcome == "done", outcome
        rows = (line.split("\t") for line in lines[start:-1])
        return [Seen(id, redelivered == "true", rest) for id, redelivered, *rest in rows]


def mantou(*arguments, code=0, input=None, env=None):
    """Run the command to its end. Its `stdout` and `stderr` are text."""
    result = subprocess.run(
        [*MANTOU, *map(str, arguments)],
        input=input or b"",
        capture_output=True,
        env=clean_environment(**(env or {})),
        cwd=tempfile.gettempdir(),
        timeout=150,
    )
    result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
    assert code in (None, result.returncode), result.stdout + result.stderr
    assert "Traceback" not in result.stderr
    return result
