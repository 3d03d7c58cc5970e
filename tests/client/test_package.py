"""What the package and its documents promise of the client."""

import os
import re
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

import mantou
from mantou.cli import main
from tests.client.steps import drain, take
from tests.support.process import Process, clean_environment

ROOT = Path(__file__).parents[2]
DEFAULT_URL = "tcp://localhost:61616"
FIRST_SCREEN_LINES = 50


def loaded_by(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_importing_the_package_loads_nothing_else():
    assert {name for name in loaded_by("import mantou") if "mantou" in name} == {"mantou"}


def test_the_clients_load_nothing_of_the_server():
    loaded = loaded_by("import mantou.aio\nfrom mantou import *")
    unwanted = (
        r"mantou\.(server|store|admin|config|security|cli|core\.broker)|sqlite3|aiohttp|click"
    )
    assert "mantou.client.blocking" in loaded
    assert [name for name in loaded if re.match(rf"({unwanted})\b", name)] == []


def test_the_reference_has_every_public_name_and_the_true_exception_tree():
    text = "".join((ROOT / f"docs/{page}.md").read_text() for page in ("python-client", "workers"))
    assert [name for name in mantou.__all__ if not re.search(rf"\b{name}\b", text)] == []
    ancestors, drawn = [Exception], set()
    for indent, name in re.findall(
        r"^( *)(\w+)", re.search(r"(?s)\nMantouError.*?```", text)[0], re.M
    ):
        depth = len(indent) // 2
        ancestors[depth + 1 :] = [getattr(mantou, name)]
        assert ancestors[-1].__bases__[0] is ancestors[depth]
        drawn.add(name)
    public = {name: getattr(mantou, name) for name in mantou.__all__}
    assert drawn == {
        n for n, v in public.items() if isinstance(v, type) and issubclass(v, Exception)
    }


def test_the_command_reference_has_every_command():
    text = (ROOT / "docs/cli.md").read_text()
    assert [name for name in main.list_commands(None) if f"`mantou {name}" not in text] == []


@pytest.mark.parametrize("name", ["send", "receive", "browse", "unsubscribe"])
def test_the_command_reference_has_every_option_of_the_clients_commands(name):
    text = (ROOT / "docs/cli.md").read_text()
    options = [flag for each in main.get_command(None, name).params for flag in each.opts]
    assert [flag for flag in options if flag[0] == "-" and f"`{flag}" not in text] == []


def test_the_readmes_first_snippet_is_a_durable_subscriber(broker, connect, tmp_path):
    readme = (ROOT / "README.md").read_text()
    block = re.search(r"(?s)```python\n(.*?)```", readme)
    assert len(block[1].splitlines()) <= 12
    assert readme[: block.end()].count("\n") <= FIRST_SCREEN_LINES
    assert DEFAULT_URL in block[1]
    script = tmp_path / "subscriber.py"
    script.write_text(block[1].replace(DEFAULT_URL, broker.url))
    name = re.search(r'topic\("(.*?)"', block[1])[1]
    command = [sys.executable, "-u", script]
    topic = connect().topic(name)
    comings_and_goings = connect().topic(f"ActiveMQ.Advisory.Consumer.Topic.{name}").subscribe()

    with Process(command, env=clean_environment()) as subscriber:
        take(comings_and_goings)
        topic.send(json={"id": 1})
        subscriber.expect("'id': 1")
    take(comings_and_goings)
    topic.send(json={"id": 2})
    with Process(command, env=clean_environment()) as subscriber:
        assert subscriber.expect("'id': 2")


def examples(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / "docs" / page).read_text())


def test_the_references_examples_run(mantou_broker, capsys, request):
    request.addfinalizer(partial(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM)))
    with mantou.connect(mantou_broker.url) as connection:
        for example in examples("python-client.md", "python"):
            scope = {
                "mantou": mantou,
                "connection": connection,
                "orders": connection.queue("orders"),
            }
            exec(example.replace(DEFAULT_URL, mantou_broker.url), scope)
        assert drain(connection.queue("invoices")) == ["For three buns"]
    assert {"{'id': 7}", "two buns", "{'id': 8}"} <= set(capsys.readouterr().out.splitlines())


def test_the_command_references_examples_run(mantou_broker):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    script = "".join(examples("cli.md", "sh")).replace("> orders.jsonl", "")
    done = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", script],
        env=clean_environment(
            MANTOU_URL=mantou_broker.url, MANTOU_API_URL=mantou_broker.http_url, PATH=path
        ),
        cwd=ROOT,
        capture_output=True,
    )
    assert (done.returncode, done.stderr) == (0, b"")
    with mantou.connect(mantou_broker.url) as connection:
        assert drain(connection.queue("orders.copy"))[-1] == "two buns"
