"""A placeholder gets the value that the real Spring and jasypt give it."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.config.files import bean, plugins, refusal, usable, users, with_script, write
from tests.support.java import compile_java, maven_jars

CLASSIC = "org.springframework.beans.factory.config.PropertyPlaceholderConfigurer"
SOURCES = "org.springframework.context.support.PropertySourcesPlaceholderConfigurer"
JARS = (
    "org.springframework:spring-context:5.3.39",
    "org.jasypt:jasypt-spring4:1.9.3",
    "org.bouncycastle:bcprov-jdk18on:1.78.1",
)
ROOT = """<beans xmlns="http://www.springframework.org/schema/beans"
    xmlns:context="http://www.springframework.org/schema/context"
    xmlns:util="http://www.springframework.org/schema/util"
    xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:schemaLocation="{}">{{}}</beans>
""".format(
    " ".join(
        f"http://www.springframework.org/schema/{name}{file}"
        for name in ("beans", "context", "util")
        for file in ("", f"/spring-{name}.xsd")
    )
)
VARIABLES = {"USER": "shell", "DB_HOST": "variable", "both": "variable"}
OPTIONS = ["-Doption=java", "-Dspring.profiles.active=live"]
FILES = {
    "site.properties": "pw=site\nboth=file\noption=file\nindirect=${pw}!\npadded=x \n",
    "other.properties": "pw=other\nextra=more\nlater=${indirect}\n",
    "a/b/deep.properties": "pw=deep\n",
    "site.xml": '<?xml version="1.0"?><!DOCTYPE properties SYSTEM '
    '"http://java.sun.com/dtd/properties.dtd"><properties><entry key="pw">xml</entry></properties>',
}


def configurer(files="site.properties", inline="", java_class=CLASSIC, **properties):
    each = {"ignoreUnresolvablePlaceholders": "true", **properties}
    locations = "".join(f"<value>file:${{activemq.conf}}/{name}</value>" for name in files.split())
    inside = f'<property name="locations"><list>{locations}</list></property>'
    inside += f'<property name="properties">{inline}</property>' if inline else ""
    return bean(java_class, **each).replace(' id="it"', "").replace("</bean>", inside + "</bean>")


def named(beans):
    return beans.replace("<bean ", '<bean id="properties" ', 1)


SITE, OTHER = configurer(), configurer("other.properties")
INLINE = '<props><prop key="pw">inline</prop></props>'
TAG = '<context:property-placeholder location="file:${{activemq.conf}}/site.properties" {}/>'
CASES = [
    (SITE + OTHER, "${pw}", "site"),
    (SITE + OTHER, "${extra}", "more"),
    (SITE + OTHER, "${extra:spare}", "spare"),
    (OTHER + SITE, "${later}", "site!"),
    (SITE + configurer("other.properties", order="1"), "${pw}", "other"),
    ('<import resource="imported.xml"/>' + SITE, "${pw}", "other"),
    (SITE + '<import resource="imported.xml"/>', "${pw}", "site"),
    (
        f'<beans profile="test">{SITE}</beans><beans profile="a,live">{OTHER}</beans>',
        "${pw}",
        "other",
    ),
    (f'<beans profile="!live">{SITE}</beans><beans>{OTHER}</beans>', "${pw}", "other"),
    (configurer("site.properties other.properties"), "${pw}", "other"),
    (configurer("oth*.properties"), "${pw}", "other"),
    (configurer("**/deep.properties"), "${pw:spare}", "deep"),
    (named(SITE) + f"<beans>{configurer('site.xml')}{named(OTHER)}</beans>", "${pw}", "other"),
    (configurer("site.xml"), "${pw}", "xml"),
    (configurer(inline=INLINE), "${pw}", "site"),
    (configurer(inline=INLINE, localOverride="true"), "${pw}", "inline"),
    (configurer("", "<value>pw=text</value>"), "${pw}", "text"),
    (
        configurer("", '<util:properties location="file:${activemq.conf}/other.properties"/>'),
        "${pw}",
        "other",
    ),
    (configurer(placeholderPrefix="$[", placeholderSuffix="]"), "$[pw]${pw}", "site${pw}"),
    (configurer(placeholderPrefix="$db{") + OTHER, "$db{pw}-${pw}", "site-other"),
    (configurer(valueSeparator="?"), "${absent?a:b}", "a:b"),
    (configurer(trimValues="true"), "${padded}", "x"),
    (SITE, "${absent:{a}b}", "{a}b"),
    (SITE, "${${absent:pw}}", "site"),
    (SITE, "${user:svc}", "svc"),
    (SITE, "${db.host:spare}", "spare"),
    (SITE, "${both}-${option}-${USER}", "file-file-shell"),
    (configurer(systemPropertiesMode="2"), "${both}-${option}", "variable-java"),
    (configurer(systemPropertiesModeName="SYSTEM_PROPERTIES_MODE_NEVER"), "${USER:no}", "no"),
    (configurer(searchSystemEnvironment="false"), "${USER:no}", "no"),
    (configurer(java_class=SOURCES), "${both}-${db.host:no}-${user:no}", "variable-variable-shell"),
    (configurer(java_class=SOURCES, localOverride="true"), "${both}", "file"),
    (TAG.format(""), "${both}-${pw}", "variable-site"),
    (TAG.format('system-properties-mode="FALLBACK"'), "${both}", "file"),
    (SITE, "#{24*60*60*1000}", "86400000"),
    (SITE, "#{50L * 1024 * 1024 * 1024}", "53687091200"),
    (SITE, "#{(1 - 8) / 2}/#{-7 % 2}/#{3 / 2.0}", "-3/-1/1.5"),
    (SITE, "#{${absent:61616} + 1}", "61617"),
    (SITE, "#{systemProperties['option'] + '-' + 1}", "java-1"),
    (SITE, "#{systemEnvironment['ABSENT'] ?: '5L'}", "5L"),
    (SITE, r"#{'it''s C:\new'}", r"it's C:\new"),
]
ENCRYPTIONS = [
    "PBEWithMD5AndDES",
    "PBEWithMD5AndDES iv hex 77",
    "PBEWithMD5AndTripleDES",
    "PBEWithSHA1AndDESede",
    "PBEWithSHA1AndRC2_40",
    "PBEWithSHA1AndRC2_128",
    "PBEWithSHA1AndRC4_128",
    "PBEWITHHMACSHA1ANDAES_128 iv",
    "PBEWITHHMACSHA256ANDAES_256 iv 77",
    "PBEWITHHMACSHA512ANDAES_256 iv",
    "PBEWITHSHA256AND128BITAES-CBC-BC",
    "PBEWITHSHA256AND256BITAES-CBC-BC iv",
    "PBEWITHSHAAND192BITAES-CBC-BC",
]


def build():
    return compile_java(Path(__file__).with_name("Spring.java"), jars=maven_jars(*JARS))


@pytest.fixture(scope="module")
def spring():
    program = build()

    def run(*arguments, options=()):
        command = program.command("Spring", *map(str, arguments))
        command[1:1] = options
        environment = os.environ | VARIABLES
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    return run


def with_files(folder):
    conf = folder / "conf"
    (conf / "a/b").mkdir(parents=True, exist_ok=True)
    for name, text in {**FILES, "imported.xml": ROOT.format(OTHER)}.items():
        (conf / name).write_text(text)
    return conf


def as_password(folder, beans, written, **beside):
    with_files(folder)
    file = write(folder, plugins(users(ann=(written, "a"))), beans=beans, **beside)
    file.write_text(ROOT.format(file.read_text().partition(">")[2].rpartition("</beans>")[0]))
    return file


def password(file, **variables):
    environment = {**VARIABLES, "ACTIVEMQ_OPTS": " ".join(OPTIONS), **variables}
    return usable(file, environment).settings.security.accounts[0].password


@pytest.mark.parametrize(("beans", "written", "filled"), CASES, ids=map(str, range(len(CASES))))
def test_a_placeholder_is_filled_by_springs_rules(tmp_path, beans, written, filled):
    assert password(as_password(tmp_path, beans, written)) == filled


def test_those_are_the_real_springs_rules(tmp_path, spring):
    conf = with_files(tmp_path)
    files = [conf / f"case-{number}.xml" for number in range(len(CASES))]
    for file, (beans, written, _) in zip(files, CASES, strict=True):
        argument = f'<constructor-arg type="java.lang.String" value="{written}"/>'
        file.write_text(
            ROOT.format(f'<bean id="value" class="java.lang.String">{argument}</bean>{beans}')
        )

    filled = spring(*files, options=[*OPTIONS, f"-Dactivemq.conf={conf}"])

    assert filled == [filled for _, _, filled in CASES]


def test_a_variable_that_activemq_would_pass_over_fills_only_what_has_no_default(tmp_path):
    assert password(as_password(tmp_path, SITE, "${db.host}")) == "variable"
    assert "${user} has no value" in refusal(as_password(tmp_path, SITE, "${user}"), VARIABLES)

    (warning,) = usable(as_password(tmp_path, SITE, "${db.host:spare}"), VARIABLES).warnings
    assert "although DB_HOST is set" in warning


def test_a_missing_file_never_lets_a_default_take_the_place_of_its_value(tmp_path):
    file = as_password(tmp_path, configurer("absent.properties"), "${pw:changeme}")
    assert "absent.properties is missing" in refusal(file)

    file = as_password(tmp_path, configurer("absent/*.properties"), "${pw:changeme}")
    assert "absent/*.properties is missing" in refusal(file)

    optional = configurer("absent.properties", ignoreResourceNotFound="true")
    assert password(as_password(tmp_path, optional, "${pw:changeme}")) == "changeme"


def test_a_location_that_java_would_fetch_is_never_passed_over(tmp_path):
    optional = configurer(ignoreResourceNotFound="true")
    remote = optional.replace("file:${activemq.conf}", "https://ann:rye@example.invalid")

    error = refusal(as_password(tmp_path, remote, "${pw:changeme}"))

    assert "https: is not supported" in error
    assert "rye" not in error


@pytest.mark.parametrize(
    ("beans", "written", "setting"),
    [
        (SITE, "${option.a:changeme}", "-Doption.a"),
        (configurer(systemPropertiesMode="2"), "${pw}", "-Dpw"),
        (SITE, "#{systemProperties['pw'] ?: 'changeme'}", "-Dpw"),
        (SITE, "${THE_KEY:changeme}", "THE_KEY"),
        (configurer(java_class=SOURCES), "${the.key:changeme}", "THE_KEY"),
        (f'<beans profile="live">{SITE}</beans>', "x", "-Dspring.profiles.active"),
    ],
    ids=range(6),
)
def test_what_only_the_start_script_sets_gives_way_to_no_other_value(
    tmp_path, beans, written, setting
):
    options = "-Doption.a=rye -Dpw=rye -Dspring.profiles.active=live"
    with_script(tmp_path, f'OPTS="{options}"; export THE_KEY=rye\n')
    file = as_password(tmp_path, beans, written)

    assert f"bin/env:1 sets {setting}, and Mantou does not run" in refusal(file)
    assert password(file, ACTIVEMQ_OPTS=options, THE_KEY="rye") == (
        "x" if written == "x" else "rye"
    )


def test_the_start_script_stops_nothing_where_it_decides_nothing(tmp_path):
    with_script(tmp_path, 'OPTS="-Dpw=rye" # -Dabsent=1\n\0 as in the program /bin/env')

    assert password(as_password(tmp_path, SITE, "${pw}-${absent:spare}")) == "site-spare"


def test_the_stock_accounts_never_stand_in_for_those_that_the_start_script_names(tmp_path):
    file = write(tmp_path, plugins("<jaasAuthenticationPlugin/>"), users_properties="ann=rye")
    option = "-Djava.security.auth.login.config"
    with_script(tmp_path, f'OPTS="{option}=$ACTIVEMQ_CONF/login.config"')
    assert password(file) == "rye"

    (tmp_path / "bin/setenv").write_text(f'OPTS="{option}=/etc/ldap/login.config"')
    assert f"setenv:1 sets {option}" in refusal(file)


def test_a_file_is_read_in_the_encoding_that_its_configurer_names(tmp_path):
    file = as_password(tmp_path, configurer("gbk.properties", fileEncoding="GBK"), "${pw}")
    (file.parent / "gbk.properties").write_bytes("pw=馒头".encode("gbk"))

    assert password(file) == "馒头"


def encrypted_with(folder, encryption, value):
    algorithm, *flags = encryption.split()
    settings = {"algorithm": algorithm, "passwordEnvName": "KEY"}
    settings |= {"ivGeneratorClassName": "org.jasypt.iv.RandomIvGenerator"} if "iv" in flags else {}
    settings |= {"stringOutputType": "hexadecimal"} if "hex" in flags else {}
    settings |= {"keyObtentionIterations": "77"} if "77" in flags else {}
    config = bean("org.jasypt.encryption.pbe.config.EnvironmentStringPBEConfig", **settings)
    beans = f"""
        <bean class="org.jasypt.spring4.properties.EncryptablePropertyPlaceholderConfigurer">
        <constructor-arg ref="encryptor"/><property name="location" value="secret.properties"/>
        </bean>
        <bean id="encryptor" class="org.jasypt.encryption.pbe.StandardPBEStringEncryptor">
        <property name="config" ref="it"/></bean>{config}"""
    return as_password(folder, beans, "${pw}", secret_properties=f"pw=ENC({value})")


def test_what_the_real_jasypt_encrypted_is_decrypted(tmp_path, spring):
    for encryption, value in zip(ENCRYPTIONS, spring(*ENCRYPTIONS), strict=True):
        file = encrypted_with(tmp_path, encryption, value)

        assert password(file, KEY="yeast") == "rye bread and caraway", encryption
        assert "the key is wrong" in refusal(file, {"KEY": "salt"}), encryption


def test_a_key_from_the_environment_is_taken_as_it_is(tmp_path):
    error = refusal(encrypted_with(tmp_path, "PBEWithMD5AndDES", "AAAA"), {"KEY": "a${yeast}"})

    assert "the key is wrong, or the algorithm. Check KEY." in error


def test_an_unknown_algorithm_is_refused_by_name(tmp_path):
    file = encrypted_with(tmp_path, "PBEWITHSHAANDTWOFISH-CBC", "AAAA")

    assert "PBEWITHSHAANDTWOFISH-CBC is not supported" in refusal(file, {"KEY": "yeast"})
