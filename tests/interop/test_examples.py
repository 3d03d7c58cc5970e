"""The programs in examples/ do what their README says, on an installed Mantou too."""

import json
import os
import shutil
import sys
import urllib.request

import pytest

from tests.support.cache import ROOT
from tests.support.java import compile_java
from tests.support.process import Process
from tests.support.requirements import require

pytestmark = pytest.mark.usefixtures("mantou_only")


def java_example(client):
    return compile_java(ROOT / "examples/java", client=client).command("UserSync")


def python_example(python):
    return [python, ROOT / "examples/python/user_sync.py"]


def run(*command, **options):
    with Process(command, **options) as process:
        return process.succeed(timeout=150)


def play_the_story(broker, subscriber, publisher):
    assert run(*subscriber, "subscribe", broker.url) == []
    run(*publisher, "publish", broker.url)
    broker.crash_and_restart()
    updates = run(*subscriber, "subscribe", broker.url)
    assert [json.loads(line) for line in updates] == [{"id": n} for n in range(1, 101)]


def test_python_subscriber_gets_what_java_published_before_a_crash(serve):
    broker = serve()
    play_the_story(broker, python_example(sys.executable), java_example("6.x"))
    assert run(*java_example("6.x"), "subscribe", broker.url) == []


def wheel(folder):
    run("uv", "build", "--wheel", "--out-dir", folder, ROOT, cwd=folder)
    (file,) = folder.glob("*.whl")
    return file


def git_url(folder):
    """What is committed, so this also shows a file that was never added."""
    require(shutil.which("git") and (ROOT / ".git").exists(), "git, and a clone of the project")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_installation_in_a_clean_environment_serves_the_examples(
    serve, tmp_path, monkeypatch, source
):
    require(shutil.which("uv"), "uv: pip install uv")
    monkeypatch.setenv("CC", "no-compiler-here")  # .ci/run tests the compiled installation.
    environment = tmp_path / "environment"
    run("uv", "venv", "--python", sys.executable, environment, cwd=tmp_path)
    python = environment / "bin/python"
    run("uv", "pip", "install", "--python", python, source(tmp_path), cwd=tmp_path)
    (installed,) = run(python, "-c", "import mantou; print(mantou.__file__)", cwd=tmp_path)
    assert installed.startswith(os.fspath(environment))

    broker = serve(command=[environment / "bin/mantou"], cwd=tmp_path)

    play_the_story(broker, java_example("5.17"), python_example(python))
    with urllib.request.urlopen(f"{broker.http_url}/admin/subscribers.jsp") as page:
        assert "userSyncTopic" in page.read().decode()
