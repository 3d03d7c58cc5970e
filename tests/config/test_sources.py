"""Flags, variables, the file, and what the file draws on."""

import os
from dataclasses import fields
from pathlib import Path

import pytest

from mantou.config import options
from mantou.config.errors import ConfigError
from mantou.config.load import load_settings
from mantou.config.settings import Settings
from mantou.core.model.settings import MB, Limits
from tests.config.files import bean, connectors, policies, refusal, usable, usage, write

CONFIGURER = "org.springframework.beans.factory.config.PropertyPlaceholderConfigurer"
SITE = bean(CONFIGURER, locations="file:${activemq.conf}/site.properties")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ports(loaded):
    return [(each.protocol, each.port) for each in loaded.settings.listeners]


def test_with_nothing_given_the_defaults_apply_in_silence():
    loaded = load_settings(environment={})

    assert (loaded.settings, loaded.notices, loaded.warnings) == (Settings(), [], [])


def test_the_usual_file_is_picked_up_unless_another_is_named(tmp_path):
    write(tmp_path, attributes='brokerName="usual"')
    for name in ("variable", "flag"):
        Path(name).write_text(f'<broker brokerName="{name}"/>')
    named = {"MANTOU_CONFIG": "variable"}

    assert usable(None).settings.broker.name == "usual"
    assert usable(None, named).settings.broker.name == "variable"
    assert usable(Path("flag"), named).settings.broker.name == "flag"


def test_flags_beat_variables_which_beat_the_file(tmp_path):
    file = write(tmp_path, connectors("tcp://127.0.0.1:1"), 'dataDirectory="file"')
    variables = {"MANTOU_OPENWIRE_PORT": "2", "MANTOU_DATA": "variable"}

    outcomes = [
        usable(file),
        usable(file, variables),
        usable(file, variables, openwire_port=3, data="flag"),
    ]

    assert [(each.settings.listeners[0].port, str(each.settings.data)) for each in outcomes] == [
        (1, "file"),
        (2, "variable"),
        (3, "flag"),
    ]


def test_a_variable_beats_the_limits_that_activemqs_elements_set(tmp_path):
    inside = usage(storeUsage="1 gb") + connectors("tcp://127.0.0.1:1?maximumConnections=5")
    variables = {"MANTOU_MAX_STORE_BYTES": "2 mb", "MANTOU_MAX_CONNECTIONS": "7"}

    settings = usable(write(tmp_path, inside), variables).settings

    assert settings.broker.limits.max_store_bytes == 2 * MB
    assert settings.broker.limits.max_connections == 7
    assert settings.listeners[0].max_connections is None


@pytest.mark.parametrize("name", [field.name for field in fields(Limits)])
def test_every_limit_is_a_setting_in_the_file_and_in_the_environment(tmp_path, name):
    file = write(tmp_path, f'<?mantou {name}="77"?>')

    assert getattr(usable(file).settings.broker.limits, name) == 77
    assert (
        getattr(usable(file, {f"MANTOU_{name.upper()}": "78"}).settings.broker.limits, name) == 78
    )


def test_a_destination_setting_for_the_broker_is_what_each_entry_starts_from(tmp_path):
    entries = policies(
        '<policyEntry topic="a"/>',
        '<policyEntry topic="b"><?mantou retention="off"?></policyEntry>',
    )
    broker = usable(write(tmp_path, entries), {"MANTOU_RETENTION": "2 hours"}).settings.broker

    assert broker.default_policy.retention_ms == 7_200_000
    assert [policy.retention_ms for _, policy in broker.policies] == [7_200_000, None]


def test_a_port_can_be_turned_off_or_added(tmp_path):
    assert ports(usable(None, stomp_port="off")) == [("openwire", 61616)]

    file = write(tmp_path, connectors("tcp://127.0.0.1:1"))
    assert ports(usable(file, stomp_port=2)) == [("openwire", 1), ("stomp", 2)]
    assert usable(None, http_port="off").settings.http is None


def test_two_listeners_on_one_port_are_refused():
    assert "Two listeners are set to 127.0.0.1:8161" in refusal(None, stomp_port=8161)


def test_a_bad_flag_or_variable_is_named():
    with pytest.raises(ConfigError, match="--stomp-port is 70000, but must be a port"):
        load_settings(stomp_port=70_000, environment={})
    assert "MANTOU_MAX_HEADERS is 'many'" in refusal(None, {"MANTOU_MAX_HEADERS": "many"})


def test_a_mistyped_variable_is_warned_of_and_those_of_others_are_not():
    others = {"MANTOU_URL": "x", "MANTOU_PASSWORD": "x", "MANTOU_HTTP_PORT": "tcp://10.0.0.1:80"}

    assert usable(None, others | {"MANTOU_RETENSION": "1d"}).warnings == [
        "MANTOU_RETENSION is not a setting. Did you mean MANTOU_RETENTION?"
    ]


@pytest.mark.parametrize(
    ("written", "filled"),
    [
        ("${shop}", "north"),
        ("${SHIFT}", "night"),
        ("${env.SHIFT}", "night"),
        ("${title}", "north-night"),
        ("${absent:spare}", "spare"),
        ("${absent:${shop}}", "north"),
        ("${oven.size}", "large"),
        ("${from.java}", "option"),
        ("#{systemEnvironment['SHIFT']}", "night"),
    ],
)
def test_placeholders_are_filled_from_files_and_the_environment(tmp_path, written, filled):
    site = "shop = north\ntitle: ${shop}-${SHIFT}\n"
    file = write(tmp_path, "", f'brokerName="{written}"', SITE, site_properties=site)
    variables = {
        "SHIFT": "night",
        "OVEN_SIZE": "large",
        "ACTIVEMQ_OPTS": "-Xmx1g -Dfrom.java=option",
    }

    assert usable(file, variables).settings.broker.name == filled


@pytest.mark.parametrize(
    ("site", "advice"),
    [("a=${b}\nb=${a}", "refers to itself"), ("a=${b}${b}${b}\nb=" + "x" * 50_000, "grows past")],
    ids=["circle", "growth"],
)
def test_a_placeholder_that_never_ends_is_refused(tmp_path, site, advice):
    assert advice in refusal(write(tmp_path, "", 'brokerName="${a}"', SITE, site_properties=site))


def test_activemqs_folders_follow_from_the_place_of_the_file(tmp_path):
    names = os.pathsep.join(f"${{activemq.{name}}}" for name in ("home", "base", "conf", "data"))
    file = write(tmp_path, attributes=f'brokerName="{names}"')

    found = usable(file).settings.broker.name.split(os.pathsep)

    assert list(map(Path, found)) == [tmp_path, tmp_path, tmp_path / "conf", tmp_path / "data"]
    assert usable(file, {"ACTIVEMQ_DATA": "elsewhere"}).settings.data == Path("elsewhere")


def test_imports_may_hold_the_broker_and_may_import_each_other(tmp_path):
    write(tmp_path, attributes='brokerName="inner"', beans='<import resource="outer.xml"/>')
    outer = tmp_path / "conf/outer.xml"
    outer.write_text('<beans><import resource="activemq.xml"/></beans>')

    assert usable(outer).settings.broker.name == "inner"


def test_the_manual_names_every_setting_and_the_default_of_every_limit():
    manual = (Path(__file__).parents[2] / "docs/configuration.md").read_text(encoding="utf-8")
    rows = [[cell.strip(" `") for cell in line.split("|")[1:]] for line in manual.splitlines()]
    second_cells = {row[0]: row[1] for row in rows if len(row) > 1}

    assert {name.removesuffix("_ms") for name in options.BROKER} <= second_cells.keys()
    for field in fields(Limits):
        name = field.name.removesuffix("_ms")
        assert options.parse(name, second_cells[name]) == {field.name: field.default}
