"""What only ActiveMQ's launchers set is never dropped, whichever of their files holds it."""

import pytest

from mantou.config.activemq import launchers
from tests.config.files import plugins, refusal, usable, write
from tests.config.jetty import application

LOGINS = "-Djava.security.auth.login.config"
JAAS = plugins("<jaasAuthenticationPlugin/>")
SHELL, BATCH = 'ACTIVEMQ_OPTS="-Xmx1G {}"', "set ACTIVEMQ_OPTS=-Xmx1G {}\r"
WRAPPER = "wrapper.java.additional.20={}"


@pytest.fixture
def save(tmp_path, monkeypatch):
    monkeypatch.setattr(launchers, "DEFAULTS", tmp_path / "default")

    def save(name, *lines):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("\n".join(lines))

    return save


@pytest.mark.parametrize(
    ("name", "line", "comment"),
    [
        ("bin/activemq", SHELL, "#"),
        ("bin/activemq.bat", BATCH, "REM "),
        ("bin/linux-x86-64/wrapper.conf", WRAPPER, "#"),
        ("bin/win64/wrapper.conf", WRAPPER, "# "),
        ("default/activemq", SHELL, "#"),
        ("default/activemq-instance-east", SHELL, "#"),
        ("home/.activemqrc", SHELL, "#"),
        ("home/.activemqrc-instance-east", SHELL, "#"),
        ("home/activemqrc_pre.bat", BATCH, ":: "),
    ],
)
def test_an_option_in_any_launchers_file_stops_the_start(tmp_path, save, name, line, comment):
    file = write(tmp_path, JAAS, users_properties="ann=rye")
    home, option = {"HOME": str(tmp_path / "home")}, f"{LOGINS}=/srv/other/conf/login.config"

    save(name, comment + line.format(option))
    usable(file, home)
    save(name, "", line.format(option))
    assert f"{name}:2 sets {LOGINS}," in refusal(file, home)
    usable(file, home | {"ACTIVEMQ_OPTS": f"{LOGINS}=login.config"})


def test_the_options_of_a_debian_instance_count(tmp_path, save):
    instance = "activemq/instances-enabled/main"
    save(f"{instance}/options", SHELL.format(f"{LOGINS}=/srv/ldap.config"))
    save(f"{instance}/activemq.xml", write(tmp_path, JAAS).read_text())

    assert f"main/options:1 sets {LOGINS}," in refusal(tmp_path / instance / "activemq.xml")


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("bin/macosx/wrapper.conf", "#include ../../conf/site.conf"),
        ("bin/env", '[ -r x ] && . "${ACTIVEMQ_CONF}/site.conf"'),
        ("bin/activemq.bat", r'call "%ACTIVEMQ_HOME%\conf\site.conf"'),
    ],
)
def test_a_file_that_a_launcher_includes_counts(tmp_path, save, name, line):
    save(name, line)
    file = write(tmp_path, JAAS, site_conf=f". site.conf\n{LOGINS}=ldap.config")

    assert f"site.conf:2 sets {LOGINS}," in refusal(file)


@pytest.mark.parametrize(
    ("name", "line"),
    [("bin/win64/wrapper.conf", "set.default.{}"), ("bin/activemq.bat", 'SET "{}"')],
)
def test_a_variable_of_the_wrapper_or_a_batch_file_counts(tmp_path, save, name, line):
    save(name, line.format("SITE=east"))
    file = write(tmp_path, attributes="""brokerName="#{systemEnvironment['SITE'] ?: 'west'}" """)

    assert f"{name}:1 sets SITE," in refusal(file)


def test_what_the_launchers_set_as_they_are_shipped_stops_nothing(tmp_path, save):
    save(
        "bin/activemq",
        rf'OPTS="{LOGINS}=\"$ACTIVEMQ_CONF\"/login.config -Djolokia.conf=\"${{JOLOKIA_CONF}}\""',
        "JOLOKIA_CONF=file:$ACTIVEMQ_CONF/jolokia-access.xml",
        'JOLOKIA_CONF="`cygpath --windows "$JOLOKIA_CONF"`"',
    )
    save("bin/activemq.bat", r"set JOLOKIA_CONF=%JOLOKIA_CONF:\=\\%")
    save("bin/setenv", f"OPTS={LOGINS}={tmp_path}/conf/login.config")
    wrapper = "bin/win64/wrapper.conf"
    save(wrapper, r"set.default.JOLOKIA_CONF=file:..\\..\\conf\\jolokia-access.xml")
    file = write(tmp_path, JAAS, beans=application("api"), users_properties="ann=rye")
    usable(file)

    save(wrapper, r"set.default.JOLOKIA_CONF=file:C:\\site\\conf\\jolokia-access.xml")
    assert "wrapper.conf:1 sets JOLOKIA_CONF," in refusal(file)
