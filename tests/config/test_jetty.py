"""What restricts access in Jetty's files is honoured, or stops the start by name."""

import json

import pytest

from mantou.config.describe import describe
from tests.config.files import bean, refusal, usable, with_script, write
from tests.config.jetty import (
    JETTY,
    PAGES,
    REALM,
    address_filter,
    application,
    call,
    constraint,
    holding,
    put,
    with_configure,
    with_descriptor,
    with_jetty,
)

SERVER, SECURITY = JETTY + "server.Server", JETTY + "security.ConstraintSecurityHandler"
PROXY = bean(JETTY + "server.ForwardedRequestCustomizer")


@pytest.mark.parametrize(
    ("beans", "named"),
    [
        (holding(SERVER, handler=bean("com.example.Gate")), "com.example.Gate"),
        (bean(JETTY + "server.handler.ShutdownHandler"), "ShutdownHandler"),
        (bean(SERVER, "server") + call("server", "addEventListener"), "addEventListener"),
        (bean(JETTY + "server.ProxyConnectionFactory"), "ProxyConnectionFactory"),
        (REALM + constraint("/", "admin", data=2), "dataConstraint demands TLS"),
        (bean(JETTY + "server.handler.SecuredRedirectHandler"), "demands TLS"),
        (constraint("/", "admin"), "no loginService"),
        (REALM + constraint("^/api/.*$", "admin"), "'^/api/.*$'"),
        (bean(SECURITY, denyUncoveredHttpMethods="true"), "denyUncoveredHttpMethods"),
        (bean(SECURITY, authMethod="CLIENT-CERT"), "CLIENT-CERT"),
        (
            holding(SECURITY, authenticator=bean(JETTY + "security.DigestAuthenticator")),
            "DigestAuthenticator",
        ),
        (holding(SECURITY, loginService=bean(JETTY + "security.JDBCLoginService")), "JDBCLogin"),
        (address_filter(include="ops.example.org"), "'ops.example.org'"),
        (address_filter(include="10.*.0.1"), "'10.*.0.1'"),
        (address_filter(includeConnector="inside"), "includeConnector"),
        (bean(JETTY + "webapp.WebAppContext", virtualHosts="@inside"), "virtualHosts"),
        (bean(JETTY + "server.SecureRequestCustomizer", sniRequired="true"), "sniRequired"),
        (bean(JETTY + "rewrite.handler.ResponsePatternRule", code="403"), "ResponsePatternRule"),
        (bean(JETTY + "rewrite.handler.RedirectPatternRule", pattern="/api/*"), "'/api/*'"),
        (REALM + constraint("/mq/*", "admin") + application("admin", "/mq"), "back to /admin"),
    ],
)
def test_a_restriction_that_cannot_be_honoured_stops_the_start(tmp_path, beans, named):
    file = with_jetty(tmp_path, beans)

    assert named in refusal(file)
    assert usable(file, http_port="off").settings.http is None


@pytest.mark.parametrize(
    ("steps", "named"),
    [
        ('<Call name="insertHandler"><Arg><New class="a.Gate"/></Arg></Call>', "a.Gate"),
        ('<Get name="handler"><Call name="stop"/></Get>', "Server.handler"),
        (f'<New class="{JETTY}server.handler.SecuredRedirectHandler"/>', "demands TLS"),
    ],
)
def test_so_does_one_in_the_files_of_the_newest_releases(tmp_path, steps, named):
    assert named in refusal(with_configure(tmp_path, put("/*", "admin"), steps))


@pytest.mark.parametrize(
    ("inside", "named"),
    [
        ("<security-constraint/>", "<security-constraint>"),
        ("<filter><filter-class>com.example.Gate</filter-class></filter>", "com.example.Gate"),
        ("<init-param><param-name>restrictorClass</param-name></init-param>", "restrictorClass"),
        (
            "<init-param><param-name>policyLocation</param-name>"
            "<param-value>file:${prop:activemq.conf}/gone.xml</param-value></init-param>",
            "gone.xml cannot be read",
        ),
    ],
)
def test_so_does_one_in_a_web_applications_descriptor(tmp_path, inside, named):
    assert named in refusal(with_descriptor(tmp_path, inside))


@pytest.mark.parametrize(
    ("policy", "named"),
    [
        ("<comands/>", "Did you mean commands?"),
        ("<commands><command>raed</command></commands>", "Did you mean read?"),
        ("<http><method>put</method></http>", "'put'"),
        ("<remote><host>ops.example.org</host></remote>", "'ops.example.org'"),
        ("<deny><mbean><operation>purge</operation></mbean></deny>", "one <name>"),
        ("<deny><mbean><name>no colon</name></mbean></deny>", "'no colon'"),
        ("<deny><mbean><name>a:*</name><operation>(*</operation></mbean></deny>", "'(*'"),
    ],
)
def test_a_jolokia_policy_that_is_not_understood_stops_the_start(tmp_path, policy, named):
    error = refusal(write(tmp_path, jolokia_access_xml=f"<restrict>\n{policy}</restrict>"))

    assert "jolokia-access.xml:2" in error and named in error


def test_a_jolokia_policy_is_found_where_older_releases_keep_it_or_a_variable_names_it(tmp_path):
    file, classes = write(tmp_path), tmp_path / "webapps/api/WEB-INF/classes"
    classes.mkdir(parents=True)
    policy = "<restrict><commands><command>{}</command></commands></restrict>"
    (classes / "jolokia-access.xml").write_text(policy.format("read"))
    (tmp_path / "other.xml").write_text(policy.format("list"))

    assert usable(file).settings.http.rules.jolokia.commands == {"read"}
    named = usable(file, {"JOLOKIA_CONF": f"file:{tmp_path}/other.xml"})
    assert named.settings.http.rules.jolokia.commands == {"list"}


@pytest.mark.parametrize(
    "line",
    ["JOLOKIA_CONF=file:{}", "export JOLOKIA_CONF=file:{}", 'OPTS="-Djolokia.conf=file:{}"'],
)
def test_a_jolokia_policy_that_only_the_start_script_names_is_not_missed(tmp_path, line):
    file, policy = write(tmp_path), tmp_path / "policy.xml"
    policy.write_text("<restrict><commands/></restrict>")
    with_script(tmp_path, line.format(policy))

    assert "bin/env:1 sets" in refusal(file)
    assert usable(file, {"JOLOKIA_CONF": str(policy)}).settings.http.rules.jolokia.commands == set()


def test_an_address_that_only_the_start_script_gives_is_not_missed(tmp_path):
    file = with_jetty(tmp_path, REALM + bean("org.apache.activemq.web.WebConsolePort"))
    with_script(tmp_path, 'OPTS="-Djetty.host=127.0.0.2"')

    assert "bin/env:1 sets -Djetty.host" in refusal(file)
    assert usable(file, {"ACTIVEMQ_OPTS": "-Djetty.host=::1"}).settings.http.host == "::1"
    assert usable(file, http_host="::1").settings.http.host == "::1"


@pytest.mark.parametrize(("tag", "setting"), [("SystemProperty", "-DROLE"), ("Env", "ROLE")])
def test_nor_does_a_default_in_jettys_own_files_stand_in_for_it(tmp_path, tag, setting):
    file = with_configure(tmp_path, put("/*", f'<{tag} name="ROLE" default="user"/>'))
    with_script(tmp_path, 'OPTS="-DROLE=admin"; export ROLE=admin')

    assert f"bin/env:1 sets {setting}," in refusal(file)
    given = usable(file, {"ACTIVEMQ_OPTS": "-DROLE=admin", "ROLE": "admin"})
    assert given.settings.security.console.admin_roles == {"admin"}


def test_a_property_of_jettys_comes_from_its_file_and_not_from_the_jvm(tmp_path):
    file = with_configure(tmp_path, put("/*", '<Property name="role" default="admin"/>'))

    given = usable(file, {"ACTIVEMQ_OPTS": "-Drole=user"})

    assert given.settings.security.console.admin_roles == {"admin"}


def test_a_proxys_word_for_the_client_stops_the_start_only_where_addresses_decide(tmp_path):
    assert usable(with_jetty(tmp_path, PROXY))

    policy = "<restrict><remote><host>127.0.0.1</host></remote></restrict>"
    assert "Forwarded" in refusal(with_jetty(tmp_path, PROXY, jolokia_access_xml=policy))


@pytest.mark.parametrize(
    ("pattern", "inside", "outside"),
    [
        ("10.0.0.5", "10.0.0.5", "10.0.0.50"),
        ("10.0.0.0/8", "::ffff:10.255.0.1", "11.0.0.0"),
        ("10.0.0.3-10.0.1.9", "10.0.1.9", "10.0.1.10"),
        ("10.0.0.3-9", "10.0.0.3", "10.0.0.2"),
        ("10.1.", "10.1.255.255", "10.2.0.0"),
        ("10.1.*.*", "10.1.0.0", "10.0.255.255"),
        ("[fd00::]/8", "fd12::1", "10.0.0.1"),
        ("localhost", "::1", "10.0.0.1"),
    ],
)
def test_an_address_filter_covers_just_the_addresses_that_it_names(
    tmp_path, pattern, inside, outside
):
    for method, admitted in (("include", [True, False]), ("exclude", [False, True])):
        file = with_jetty(tmp_path, address_filter(**{method: pattern}))
        (only,) = usable(file).settings.http.rules.address_filters

        assert [only.admits(peer, "/admin/") for peer in (inside, outside)] == admitted


def test_another_web_application_is_skipped_with_a_warning(tmp_path):
    (warning,) = usable(with_jetty(tmp_path, application("admin") + application("shop"))).warnings

    assert "web application at /shop" in warning


def test_the_role_of_a_monitor_is_not_taken_for_that_of_an_administrator(tmp_path):
    beans = REALM + constraint("/", "user,admin") + constraint("/api/jolokia/*", "monitor")

    assert usable(with_jetty(tmp_path, beans)).settings.security.console.admin_roles == {
        "user",
        "admin",
    }


def test_the_newest_releases_listen_on_loopback_if_they_admit_nobody_else(tmp_path):
    steps = f"""<New class="{JETTY}server.handler.InetAccessHandler"><Call name="include">
        <Arg><Array><Item>127.0.0.1</Item><Item>::1</Item></Array></Arg></Call></New>"""
    file = with_configure(tmp_path, put("/admin/*", "admin"), steps, "jetty.http.port=7")

    settings = usable(file).settings

    assert (settings.http.host, settings.http.port) == ("127.0.0.1", 7)
    assert settings.security.console.admin_roles == {"admin"}


def test_the_newest_releases_have_no_console_if_neither_scheme_is_enabled(tmp_path):
    assert usable(with_configure(tmp_path, properties="httpEnabled=false")).settings.http is None


def test_the_rules_are_shown_with_the_other_settings(tmp_path):
    settings = usable(with_jetty(tmp_path, REALM + PAGES + address_filter(include="::1"))).settings

    shown = json.loads(json.dumps(describe(settings)))["http"]["rules"]

    assert shown["address_filters"][0]["included"] == [{"network": "::1/128", "path": "/"}]
