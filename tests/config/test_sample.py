"""One whole installation's files, as they are and as editors save them."""

import codecs
import re
import shutil
from dataclasses import replace

import pytest

from mantou.config.report import Verdict
from mantou.config.settings import HttpSettings, Listener
from mantou.core.model.address import queue, topic
from mantou.core.model.settings import (
    GB,
    MB,
    BrokerSettings,
    CompositeDestination,
    DeadLetterPolicy,
    Forward,
    Limits,
    Policy,
    RedeliveryPolicy,
    VirtualTopic,
)
from mantou.security.settings import Account, ConsoleLogin, Grant, Rights, SecuritySettings
from mantou.security.web_rules import WebRules
from tests.config.files import SAMPLE, plugins, usable, users, write


@pytest.fixture
def conf(tmp_path):
    return shutil.copytree(SAMPLE, tmp_path / "conf")


def test_the_core_gets_the_policies_routes_and_limits_of_the_file(conf):
    waits = Policy(full_timeout_ms=3_000)
    ovens = replace(
        waits,
        prioritized=True,
        queue_prefetch=1,
        memory_bytes=64 * MB,
        inactive_timeout_ms=30_000,
        dead_letters=DeadLetterPolicy(
            individual=True, queue_prefix="burnt.", process_expired=False
        ),
    )
    events = replace(waits, pending_limit=250, retention_ms=7 * 86_400_000)
    redelivery = RedeliveryPolicy(max_redeliveries=3, backoff_multiplier=2, max_delay_ms=60_000)
    forwards = (Forward(topic("audit")), Forward(queue("heavy"), "weight > 10"))

    assert usable(conf / "activemq.xml").settings.broker == BrokerSettings(
        name="boulangerie-é",
        populate_user_id=True,
        offline_subscriber_timeout_ms=86_400_000,
        limits=Limits(
            login_timeout_ms=5_000,
            max_subscriptions=5_000,
            max_memory_bytes=512 * MB,
            max_store_bytes=20 * GB,
            max_spill_bytes=5 * GB,
        ),
        default_policy=waits,
        policies=((queue("ovens.>"), ovens), (topic("events.>"), events)),
        redelivery_policies=((queue("ovens.>"), redelivery),),
        startup_destinations=(queue("注文"), topic("events.opened")),
        virtual_topics=(VirtualTopic(name="orders.>", prefix="Shop.*.", selector_aware=True),),
        composites=(
            CompositeDestination(address=queue("intake"), forward_to=forwards, forward_only=False),
        ),
    )


def test_the_server_gets_the_folder_ports_and_accounts_of_the_files(conf):
    settings = usable(conf / "activemq.xml").settings

    assert settings.data == conf.parent / "data"
    assert replace(settings.http, rules=WebRules()) == HttpSettings(port=7161)
    assert settings.listeners == (
        Listener(
            protocol="openwire",
            port=7616,
            max_connections=200,
            max_frame_bytes=MB,
            allow_link_stealing=True,
        ),
        Listener(protocol="stomp", port=7613, default_heart_beat=(5_000, 0)),
    )
    grant = Grant(read={"bakers"}, write={"bakers", "clerks"}, admin={"bakers"})
    assert settings.security == SecuritySettings(
        accounts=(
            Account("ann", "crème-brûlée", {"bakers", "clerks"}),
            Account("bob", "rye bread", {"clerks"}),
        ),
        rights=Rights(entries=((queue("ovens.>"), grant),)),
        console=ConsoleLogin(
            accounts=(
                Account("olga", "sourdough", {"owner"}),
                Account("vic", "pretzel", {"visitor"}),
                Account("nora", "bagel", {"neighbour"}),
            ),
            user_roles={"owner", "visitor"},
            admin_roles={"owner"},
        ),
    )


def test_what_is_harmless_is_listed_once_and_what_is_skipped_is_warned_of(conf):
    loaded = usable(conf / "activemq.xml")

    (harmless,) = (line for line in loaded.notices if "useJmx" in line)
    assert "managementContext" in harmless and "journalMaxFileLength" in harmless
    assert "policyEntry.queuePrefetch" in loaded.report.names(Verdict.HONOURED)
    (warning,) = loaded.warnings
    assert re.search(r"activemq\.xml:102: UDP is not supported.*:7883 is skipped", warning)


def declared(encoding, codec=None):
    return lambda text: text.replace("UTF-8", encoding).encode(
        codec or encoding, "xmlcharrefreplace"
    )


def with_prefix(text):
    start, end = text.index("<broker"), text.index("</broker>") + len("</broker>")
    broker = re.sub(r"<(/?)(?=[a-z])", r"<\1amq:", text[start:end])
    return (text[:start] + broker.replace("xmlns=", "xmlns:amq=") + text[end:]).encode()


ANY_FILE = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "Notepad's UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "big-endian UTF-16": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "blank lines first": lambda text: f"\n\n{text}".encode(),
    "no last line end": lambda text: text.rstrip().encode(),
}
XML_ONLY = {
    "UTF-16 without a mark": declared("UTF-16", "utf-16-le"),
    "UTF-16 in name only": declared("UTF-16", "utf-8"),
    "Shift_JIS": declared("Shift_JIS"),
    "Windows-31J": declared("Windows-31J", "cp932"),
    "EUC-JP": declared("EUC-JP"),
    "GBK": declared("GBK"),
    "Latin-1": declared("ISO-8859-1"),
    "namespace prefix": with_prefix,
    "single quotes": lambda text: text.replace('"', "'").encode(),
    "64mb": lambda text: text.replace("64 mb", "64mb").encode(),
    "64 MB": lambda text: text.replace("64 mb", "64 MB").encode(),
    "bytes": lambda text: text.replace("64 mb", "67108864").encode(),
    "TRUE": lambda text: text.replace('"true"', '" TRUE "').encode(),
}
JAVA_ONLY = {
    "Latin-1": lambda text: text.encode("latin-1"),
    "escapes": lambda text: re.sub("[^\0-\x7f]", lambda m: f"\\u{ord(m[0]):04x}", text).encode(),
}
SAVINGS = [
    pytest.param(pattern, save, id=f"{pattern} {name}")
    for pattern, ways in (("*", ANY_FILE), ("activemq.xml", XML_ONLY), ("*.properties", JAVA_ONLY))
    for name, save in ways.items()
]


@pytest.mark.parametrize(("pattern", "save"), SAVINGS)
def test_files_give_the_same_settings_however_they_were_saved(conf, pattern, save):
    original = usable(conf / "activemq.xml").settings
    before = {file: file.read_bytes() for file in conf.glob(pattern)}
    for file, data in before.items():
        file.write_bytes(save(data.decode()))

    assert any(file.read_bytes() != data for file, data in before.items())
    assert usable(conf / "activemq.xml").settings == original


@pytest.mark.parametrize(
    ("encoding", "codec", "password"),
    [
        ("Shift_JIS", "cp932", "a\\~注文①"),
        ("MS932", "cp932", "a\\~注文①"),
        ("MS949", "cp949", "a\\한"),
        ("GB2312", "gbk", "鎔"),
        ("ISO8859_1", "latin-1", "é"),
        ("windows-1258", "cp1258", "a\u0301"),
    ],
)
def test_a_password_is_read_as_windows_and_java_wrote_it(tmp_path, encoding, codec, password):
    file = write(tmp_path, plugins(users(ann=(password, "a"))))
    text = f"<?xml version = '1.0' encoding = '{encoding}'?>{file.read_text()}"
    file.write_bytes(text.encode(codec))

    assert usable(file).settings.security.accounts[0].password == password
