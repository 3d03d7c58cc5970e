"""`mantou config` and `mantou passwd`."""

import json
import os
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from mantou.cli import main
from mantou.config.textfiles import read_properties
from mantou.security.passwords import hash_password, verify
from tests.config.files import SAMPLE, plugins, usable, users, write
from tests.config.jetty import address_filter, with_jetty


@pytest.fixture
def mantou(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    unset = {name: None for name in os.environ if name.startswith("MANTOU_")}

    def run(*words, code=0, input=None, **variables):
        result = CliRunner().invoke(main, list(map(str, words)), input, unset | variables, False)
        assert result.exit_code == code, result.output
        return result.output

    return run


def test_check_prints_the_report_and_the_settings_and_makes_nothing(mantou, tmp_path):
    output = mantou("config", "check", SAMPLE / "activemq.xml", MANTOU_DATA="store")

    for part in ("Honoured", "Harmless", "UDP is not supported", "memory_bytes: 64 mb"):
        assert part in output
    assert output.endswith("has no errors. The store and the ports were not tried.\n")
    assert "data: store" in output and "max_headers" not in output
    assert not list(tmp_path.iterdir())


def test_check_shows_an_entry_that_holds_nothing(mantou, tmp_path):
    assert "- (empty)" in mantou("config", "check", with_jetty(tmp_path, address_filter()))


def test_check_shows_the_untouched_limits_on_request(mantou):
    assert "max_headers: 1000" in mantou("config", "check", "--all")


@pytest.mark.parametrize("form", [[], ["--all"], ["--json"]])
@pytest.mark.parametrize(
    "store",
    ["postgresql://ann:hush@h@db/shop", "jdbc:mysql://db/shop?user=ann&password=hush"],
)
def test_check_shows_no_secret(mantou, tmp_path, form, store):
    hashed = hash_password("rye")
    write(tmp_path, plugins(users(ann=("hush", "a"), bob=(hashed, "b"))))

    output = mantou("config", "check", *form, MANTOU_STORE=store, MANTOU_TLS_PASSWORD="hush")

    assert "db/shop" in output and "bob" in output
    assert "hush" not in output and hashed[-10:] not in output


def test_check_fails_on_an_error_and_gives_its_place_as_data(mantou, tmp_path):
    write(tmp_path, "<plugin/>")

    assert "cannot be used as it is" in mantou("config", "check", code=1)
    report = json.loads(mantou("config", "check", "--json", code=1))
    assert (report["ok"], report["settings"]) == (False, None)
    assert report["findings"][0] == {
        "verdict": "error",
        "text": "<broker> has no plugin. Did you mean plugins?",
        "file": "conf/activemq.xml",
        "line": 3,
    }


def test_init_writes_a_file_that_is_usable_and_overwrites_none(mantou):
    mantou("config", "init")

    assert usable(None).warnings == []
    assert "exists already" in mantou("config", "init", code=1)


def test_the_examples_in_the_comments_of_a_new_file_work(mantou):
    text = re.sub(r"<!--[^<>]*:\n(.*?)-->", r"\1", mantou("config", "init", "-"), flags=re.DOTALL)
    Path("a.xml").write_text(text)

    settings = usable(Path("a.xml"), {"ADMIN_PASSWORD": "rye"}).settings

    assert settings.broker.policies[0][1].retention_ms == 7 * 86_400_000
    assert settings.security.accounts[0].password == "rye"


def test_passwd_writes_a_salted_line_for_a_users_file(mantou):
    Path("users").write_text(mantou("passwd", "zoë b", input="crème brûlée\r\n"))
    stored = read_properties(Path("users"))["zoë b"]

    assert verify(stored, "crème brûlée") and not verify(stored, "crème")
    assert mantou("passwd", input="crème brûlée\n").strip() != stored


def test_passwd_refuses_an_empty_password(mantou):
    assert "empty" in mantou("passwd", input="\n", code=1)
