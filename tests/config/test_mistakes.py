"""A file that cannot be used is refused with its line and what to do."""

import re
import shutil

import pytest

from mantou.config.errors import ConfigError
from mantou.config.load import examine, load_settings
from mantou.config.settings import Listener
from mantou.config.textfiles import read_text
from tests.config.files import (
    SAMPLE,
    bean,
    connectors,
    plugins,
    policies,
    refusal,
    rights,
    routes,
    usable,
    usage,
    users,
    write,
)


def store(kind, inside="", attributes=""):
    return f"<persistenceAdapter><{kind} {attributes}>{inside}</{kind}></persistenceAdapter>"


TYPOS = {
    "<destinationPolcy/>": "Did you mean destinationPolicy?",
    policies('<policyEntry queue=">" memoryLimt="1mb"/>'): "Did you mean memoryLimit?",
    policies('<policyEntri queue=">"/>'): "Did you mean policyEntry?",
    policies('<policyEntry queue=">" usecache="true"/>'): "Did you mean useCache?",
    plugins("<simpleAuthentificationPlugin/>"): "Did you mean simpleAuthenticationPlugin?",
    connectors("stmop://localhost:1"): "Did you mean stomp?",
    connectors("tcp://localhost:1?maximumConection=1"): "Did you mean maximumConnections?",
    '<?mantou max_conections="1"?>': "Did you mean max_connections?",
    '<?mantuo max_connections="1"?>': "Did you mean mantou?",
}
BAD_VALUES = {
    usage(storeUsage="lots"): "limit is 'lots', but must be a size, such as",
    usage(storeUsage="1,5 gb"): "must be a size",
    usage(storeUsage="1.024 gb"): "must be a size",
    policies('<policyEntry queue=">" queuePrefetch="-1"/>'): "not negative",
    policies('<policyEntry queue=">" prioritizedMessages="si"/>'): "must be true or false",
    policies('<policyEntry memoryLimit="1mb"/>'): 'needs queue="NAME" or topic="NAME"',
    connectors("tcp://localhost"): "Write tcp://HOST:PORT",
    connectors("tcp://localhost:70000"): "Write tcp://HOST:PORT",
    connectors("ssl://localhost:1"): "needs a certificate",
    connectors("tcp://localhost:1?needClientAuth=true"): "needClientAuth needs TLS",
    routes('<compositeQueue name="a"/>'): "a destination in <forwardTo>",
    '<?mantou retention="7"?>': "a time with its unit",
    '<?mantou max_connections="0"?>': "above zero",
    "<?mantou retention=7d?>": 'name="value"',
    policies('<policyEntry topic=">"><?mantou data="x"?></policyEntry>'): "move it into <broker>",
    '<destinations><?mantou retention="1d"?></destinations>': "out of place",
    connectors("tcp://localhost:${prot}"): "${prot} has no value",
    connectors("tcp://localhost:#{T(Math).abs(1)}"): "needs Java",
    connectors("tcp://localhost:#{1 / 0}"): "divides by zero",
    usage(storeUsage="#{50 * 1024 * 1024 * 1024}"): "overflows Java's 32 bits",
    connectors("tcp://localhost:1?backlog=1&transport.backlog=2"): "disagree",
    '<sslContext><sslContext protocol="DTLS"/></sslContext>': "must be TLS, TLSv1.2",
    '<persistenceAdapter><jdbcPersistenceAdapter dataSource="#db"/></persistenceAdapter>': (
        "No bean has the id 'db'"
    ),
}
UNSAFE_TO_IGNORE = {
    policies(
        '<policyEntry topic="a"><subscriptionRecoveryPolicy>'
        "<retainedMessageSubscriptionRecoveryPolicy><wrapped><lastImageSubscriptionRecoveryPolicy/>"
        "</wrapped></retainedMessageSubscriptionRecoveryPolicy>"
        "</subscriptionRecoveryPolicy></policyEntry>"
    ): "Write the inner policy alone",
    '<networkConnectors><networkConnector uri="static:(tcp://b:1)"/></networkConnectors>': (
        "would stay here"
    ),
    plugins('<bean class="com.example.Audit"/>'): "com.example.Audit is not known in <plugins>",
    plugins("<jaasCertificateAuthenticationPlugin/>"): "Use passwords",
    plugins("<forcePersistencyModeBrokerPlugin/>"): "delivery mode",
    "<destinationInterceptors><mirroredQueue/></destinationInterceptors>": "No copies",
    '<sslContext><sslContext crlPath="revoked.crl"/></sslContext>': "Revoked certificates",
    "<persistenceAdapter><replicatedLevelDB/></persistenceAdapter>": "PostgreSQL or MySQL",
    '<sslContext><sslContext provider="BCFIPS"/></sslContext>': "provider is not supported",
    '<shutdownHooks><bean class="com.example.Hook"/></shutdownHooks>': "not known in <shutdownH",
    plugins(
        users(ann=("rye", "a")), rights('queue=">" read="a" groupClass="a.Role"')
    ): "groupClass",
    store("kahaDB", "<locker><lease-database-locker/></locker>"): "could all serve at once",
}


@pytest.mark.parametrize(("inside", "advice"), (TYPOS | BAD_VALUES | UNSAFE_TO_IGNORE).items())
def test_a_mistake_stops_the_start_with_its_file_line_and_fix(tmp_path, inside, advice):
    file = write(tmp_path, f"\n\n{inside}")

    with pytest.raises(ConfigError) as raised:
        load_settings(config=file, environment={})

    assert str(raised.value).startswith(f"{file}:5: ")
    assert advice in str(raised.value)


def test_an_attribute_is_found_on_its_own_line_of_a_long_tag(tmp_path):
    file = write(tmp_path, attributes='useJmx="true"\n\n  brokerNmae="a"')

    assert refusal(file) == f"{file}:4: <broker> has no brokerNmae. Did you mean brokerName?"


def test_all_mistakes_are_reported_at_once_in_reading_order(tmp_path):
    file = write(tmp_path, f"{usage(storeUsage='x')}\n<plugin/>\n{connectors('tpc://a:1')}")

    assert [error.split(":")[1] for error in examine(file, {}, {}).errors] == ["3", "4", "5"]


def test_an_element_that_is_left_open_is_named_with_the_line_where_it_opens(tmp_path):
    error = refusal(write(tmp_path, "<plugins>\n"))

    assert ":5: This is not well-formed XML" in error
    assert "plugins line 3" in error


@pytest.mark.parametrize(
    ("data", "advice"),
    [
        (b"", "mantou config init"),
        (b"<beans/>", "has no <broker>"),
        (b"<configuration><core/></configuration>", "not a file of ActiveMQ Classic's"),
        (b"<beans><broker/><broker/></beans>", "second <broker>"),
        (b'<broker brokerName="caf\xe9"/>', "Save the file as UTF-8"),
        (b'<?xml version="1.0" encoding="klingon"?><broker/>', "cannot be read as klingon"),
        (b'<?xml version="1.0" encoding="hex"?><broker/>', "cannot be read as hex"),
        (b"<a>" * 5_000, "Excessive depth"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_configuration_is_refused_by_cause(tmp_path, data, advice):
    (tmp_path / "a.xml").write_bytes(data)

    assert advice in refusal(tmp_path / "a.xml")


@pytest.mark.parametrize("path", ["file:a%00b", "~nobody-at-all/a", "a" * 300, "circle"])
@pytest.mark.parametrize(
    ("inside", "beans"),
    [
        ('<?mantou users_file="{}"?>', ""),
        ('<sslContext><sslContext keyStore="{}"/></sslContext>', ""),
        ("", '<import resource="{}"/>'),
    ],
)
def test_a_path_that_the_system_rejects_is_an_error_like_any_other(tmp_path, inside, beans, path):
    file = write(tmp_path, inside.format(path), beans=beans.format(path))
    (file.parent / "circle").symlink_to("circle")

    assert path.removeprefix("file:") in examine(file, {}, {}).errors[0]


@pytest.mark.parametrize("escape", ["\\u0000", "\\ud800", "\\users"])
def test_an_escape_that_is_no_character_is_refused(tmp_path, escape):
    file = write(tmp_path, '<?mantou users_file="u.properties"?>', u_properties=f"ann={escape}")

    assert "u.properties has a \\u that" in refusal(file)


def test_a_missing_file_is_named(tmp_path):
    assert refusal(tmp_path / "a.xml").startswith(f"{tmp_path}/a.xml cannot be read")


@pytest.mark.parametrize("entity", ['SYSTEM "{}"', '"ha ha ha"'])
def test_entities_are_refused_and_never_read(tmp_path, entity):
    private = tmp_path / "private.txt"
    private.write_text("the recipe")
    declaration = f"<!DOCTYPE broker [<!ENTITY e {entity.format(private.as_uri())}>]>"
    (tmp_path / "a.xml").write_text(f"{declaration}<broker><brokerName>&e;</brokerName></broker>")

    error = refusal(tmp_path / "a.xml")

    assert ": A DOCTYPE is refused" in error and "recipe" not in error


@pytest.mark.parametrize(
    ("beans", "advice"),
    [
        ('<camelContext id="routes"/>', "would stay where they are"),
        ('<bean class="com.example.Job" init-method="start"/>', "starts Java code"),
        (bean("org.springframework.beans.factory.config.PropertyOverrideConfigurer"), "Java code"),
        (bean("org.springframework.beans.factory.config.MethodInvokingFactoryBean"), "Java code"),
        (bean("com.example.VaultPlaceholderConfigurer"), "Java code"),
        ('<beans><camelContext id="routes"/></beans>', "would stay where they are"),
        ('<import resource="routes.xml"/>', "routes.xml is missing"),
    ],
)
def test_beans_that_would_have_done_something_stop_the_start(tmp_path, beans, advice):
    assert advice in refusal(write(tmp_path, beans=beans))


def test_a_placeholder_with_no_value_is_blamed_for_nothing_else(tmp_path):
    file = shutil.copytree(SAMPLE, tmp_path / "conf") / "activemq.xml"
    text = file.read_text()
    values = re.finditer(r'\s(?!xmlns|xsi|id=|class=|version|encoding)[\w:]+="([^"]*)"', text)
    spans = [value.span(1) for value in values if not text.endswith("<property", 0, value.start())]
    assert len(spans) > 20

    for start, end in spans:
        file.write_text(text[:start] + "${absent}" + text[end:])

        errors = examine(file, {}, {}).errors

        assert [error for error in errors if "${absent} has no value" not in error] == []


def test_a_placeholder_with_no_value_hides_no_other_one_and_no_typo(tmp_path):
    store = '<persistenceAdapter><jdbcPersistenceAdapter dataSource="#it"/></persistenceAdapter>'
    source = bean("org.apache.commons.dbcp2.BasicDataSource", url="${url}", username="ann")
    file = write(tmp_path, connectors("${uri}") + store, 'brokerNmae="a"', source)

    loaded = examine(file, {}, {})

    typo, uri, url = loaded.errors
    assert "has no brokerNmae" in typo
    assert "${uri} has no value" in uri
    assert "${url} has no value" in url
    assert not loaded.warnings


def test_a_refused_way_to_log_in_is_not_taken_for_having_none(tmp_path):
    inside = plugins("<jaasDualAuthenticationPlugin/>", rights('queue=">" read="a"'))
    file = write(tmp_path, inside + connectors("tcp://0.0.0.0:1"))

    assert "Use passwords" in refusal(file)
    assert not examine(file, {}, {}).warnings


def test_a_bare_ampersand_does_not_show_the_rest_of_a_password(tmp_path):
    error = refusal(write(tmp_path, plugins(users(ann=("rye&caraway;", "a")))))

    assert "write & as &amp;" in error
    assert "caraway" not in error


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_a_file_with_no_text_is_empty_however_it_was_saved(tmp_path, caplog, mark, encoding):
    (file := tmp_path / "users.properties").write_bytes(mark.encode(encoding))

    assert read_text(file) == ""
    assert not caplog.records


def test_rights_without_logins_stop_the_start(tmp_path):
    assert "nobody logs in" in refusal(write(tmp_path, plugins(rights('queue=">" read="a"'))))


@pytest.mark.parametrize(
    ("inside", "beans", "warning"),
    [
        (plugins("<statisticsBrokerPlugin/>"), "", "statisticsBrokerPlugin> is not supported"),
        (policies('<policyEntry queue="a" advisoryWhenFull="true"/>'), "", "is not sent"),
        (policies('<policyEntry queue="orders*"/>'), "", "write orders.*"),
        (policies(*['<policyEntry queue="a"/>'] * 2), "", "has two entries"),
        (policies('<policyEntry queue="a" gcInactiveDestinations="true"/>'), "", "does nothing"),
        (store("kahaDB", "", 'purgeRecoveredXATransactionStrategy="commit"'), "", "branch waits"),
        ("<keepDurableSubsActive>false</keepDurableSubsActive>", "", "too are kept"),
        (connectors("tcp://localhost:1?transport.soWriteTimeout=5"), "", "stops reading"),
        (connectors("amqp://localhost:1?transport.transformer=raw"), "", "by the JMS mapping"),
        (
            connectors("auto://localhost:1?wireFormat.amqp.transformer=Native"),
            "",
            "transformer=native",
        ),
        (connectors("amqp://localhost:1?wireFormat.connectAttemptTimeout=9"), "", "login_timeout"),
        (
            connectors("ws://localhost:1?websocket.maxIdleTime=9"),
            "",
            "maxIdleTime is not supported",
        ),
        (connectors("mqtt://localhost:1?transport.publishDollarTopics=false"), "", "may publish"),
        (
            connectors("mqtt://localhost:1?subscriptionStrategy=mqtt-virtual-topic-subscriptions"),
            "",
            "in no queue",
        ),
        ("", '<beans profile="live"><bean class="a.B"/></beans>', "SPRING_PROFILES_ACTIVE"),
        ("", bean("com.example.Helper"), "com.example.Helper is not used"),
    ],
)
def test_what_loses_nothing_is_warned_of_and_starts(tmp_path, inside, beans, warning):
    (only,) = usable(write(tmp_path, inside, beans=beans)).warnings

    assert warning in only


def test_an_unsupported_feature_that_is_switched_off_is_harmless(tmp_path):
    file = write(tmp_path, "<networkConnectors/>", 'useMirroredQueues="false"')

    assert usable(file).warnings == []


@pytest.mark.parametrize(
    "option",
    [
        "wireformat.maxFrameSize=1",
        "jms.prefetchPolicy.all=1",
        "updateClusterClients=true",
        "wireFormat.maxInactivityDurationInitialDelay=1",
        "wireFormat.maxFrameSize=1&wireFormat.maxFrameSizeEnabled=false",
    ],
)
def test_a_connectors_option_that_does_nothing_in_activemq_does_nothing(tmp_path, option):
    loaded = usable(write(tmp_path, connectors(f"tcp://127.0.0.1:1?{option}")))

    assert (loaded.settings.listeners, loaded.warnings) == (
        (Listener(protocol="openwire", port=1),),
        [],
    )


def test_springs_own_furniture_is_passed_over_in_silence(tmp_path):
    inner = '<beans><beans><annotation-config/><?mantou name="nested"?></beans></beans>'
    loaded = usable(write(tmp_path, "", 'destroyApplicationContextOnStop="true"', inner))

    assert (loaded.settings.broker.name, loaded.warnings) == ("nested", [])


def test_text_from_the_file_cannot_steer_a_terminal_or_forge_a_log_line(tmp_path):
    error = refusal(write(tmp_path, beans='<import resource="a&#10;b&#155;2J.xml"/>'))

    assert error.isprintable() and "a\\nb" in error
