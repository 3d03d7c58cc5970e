"""Users, groups and the console's settings, from each kind of file that holds them."""

import pytest

from mantou.config.settings import HttpSettings
from mantou.core.model.access import User
from mantou.security.passwords import hash_password, verify
from mantou.security.settings import Account
from tests.config.files import bean, plugins, refusal, rights, usable, users, write

JAAS = plugins("<jaasAuthenticationPlugin/>")
MODULE = "org.apache.activemq.jaas."
IMPORT = '<import resource="jetty.xml"/>'
REALM = bean("org.eclipse.jetty.security.HashLoginService", config="jetty-realm.properties")


def with_login_config(tmp_path, modules, users_properties="ann=rye", **beside):
    entry = f"activemq {{\n{modules}\n}};"
    return write(tmp_path, JAAS, login_config=entry, users_properties=users_properties, **beside)


def with_realm(tmp_path, realm, jetty=""):
    jetty = f"<beans>{REALM}{jetty}</beans>"
    return write(tmp_path, beans=IMPORT, jetty_xml=jetty, jetty_realm_properties=realm)


def test_simple_users_may_have_hashes_and_an_anonymous_guest(tmp_path):
    hashed = hash_password("rye")
    plugin = users('anonymousAccessAllowed="true" anonymousGroup="guests"', ann=(hashed, "a, b"))

    security = usable(write(tmp_path, plugins(plugin))).settings.security

    assert security.accounts == (Account("ann", hashed, {"a", "b"}),)
    assert security.anonymous == User("anonymous", {"guests"})


def test_users_can_be_given_without_any_xml(tmp_path):
    write(tmp_path, users_properties="ann=rye", groups_properties="bakers=ann")
    variables = {
        "MANTOU_USERS_FILE": f"{tmp_path}/conf/users.properties",
        "MANTOU_GROUPS_FILE": f"{tmp_path}/conf/groups.properties",
    }

    assert usable(None, variables).settings.security.accounts == (
        Account("ann", "rye", {"bakers"}),
    )


def test_a_path_in_a_setting_starts_at_the_file_that_holds_it(tmp_path):
    file = write(tmp_path, '<?mantou users_file="users.properties"?>', users_properties="ann=rye")

    assert usable(file).settings.security.accounts == (Account("ann", "rye"),)


@pytest.mark.parametrize(
    ("flag", "guest"), [("sufficient", User("guest", {"guests"})), ("required", None)]
)
def test_the_guest_module_admits_guests_only_where_jaas_would(tmp_path, flag, guest):
    modules = f"{MODULE}PropertiesLoginModule {flag};\n{MODULE}GuestLoginModule sufficient;"

    assert usable(with_login_config(tmp_path, modules)).settings.security.anonymous == guest


def test_a_login_module_that_is_not_supported_stops_the_start(tmp_path):
    error = refusal(with_login_config(tmp_path, f"{MODULE}LDAPLoginModule required;"))

    assert "login.config:2: org.apache.activemq.jaas.LDAPLoginModule is not supported" in error


def test_a_missing_users_file_stops_the_start(tmp_path):
    assert "users.properties cannot be read" in refusal(write(tmp_path, JAAS))


@pytest.mark.parametrize(
    ("accounts", "groups", "warning"),
    [
        ("admin=admin", "", "'admin' has the password that ActiveMQ ships with"),
        ("ann=hush ", "", "white space or quotes"),
        ('ann="hush"', "", "white space or quotes"),
        ("ann＝hush", "", "no password, so it is left out"),
        ("ann=hush", "bakers=Ann", "'Ann', of the group 'bakers', is not in users.properties"),
        ("", "", "nobody can log in"),
    ],
)
def test_a_doubtful_account_is_warned_of_without_its_password(tmp_path, accounts, groups, warning):
    file = write(tmp_path, JAAS, users_properties=accounts, groups_properties=groups)

    (only,) = usable(file).warnings

    assert warning in only and "hush" not in only


@pytest.mark.parametrize(
    ("password", "advice"),
    [
        ("$argon2id$v=19$m=1", "is damaged"),
        ("ENC(AAAA)", "nothing decrypts it"),
        ("${UNSET}", "has no value"),
    ],
)
def test_a_password_that_could_never_match_stops_the_start(tmp_path, password, advice):
    assert advice in refusal(write(tmp_path, plugins(users(ann=(password, "a")))))


def test_a_password_from_activemq_encrypt_is_decrypted_with_the_key_in_the_environment(tmp_path):
    modules = f"{MODULE}PropertiesLoginModule required decrypt=true;"
    file = with_login_config(tmp_path, modules, "ann=ENC(gN5k1XbtZ93TaJUE8yua5wo5i3oHfZeX)")

    found = usable(file, {"ACTIVEMQ_ENCRYPTION_PASSWORD": "yeast"}).settings.security.accounts

    assert found == (Account("ann", "rye bread"),)
    assert "the key is wrong" in refusal(file, {"ACTIVEMQ_ENCRYPTION_PASSWORD": "salt"})
    assert "there is no key" in refusal(file)


def test_the_consoles_realm_takes_hashes_and_warns_of_the_stock_account(tmp_path):
    hashed = hash_password("rye")
    loaded = usable(with_realm(tmp_path, f"ann: {hashed}, admin, user\nadmin: admin, admin"))

    assert loaded.settings.security.console.accounts[0] == Account("ann", hashed, {"admin", "user"})
    assert loaded.settings.security.accounts is None
    assert ["'admin' has the password that" in line for line in loaded.warnings] == [True]


def test_a_password_in_jettys_disguise_is_read(tmp_path):
    loaded = usable(with_realm(tmp_path, "ann: OBF:1v2j1uum1xtv1zej1zer1xtn1uvk1v1v, admin"))

    assert loaded.settings.security.console.accounts[0].password == "password"


def test_a_crypt_hash_of_jettys_admits_its_password_and_no_other(tmp_path):
    loaded = usable(with_realm(tmp_path, "ann: CRYPT:ansvmdO65r7po, admin"))
    (account,) = loaded.settings.security.console.accounts

    attempts = ["crème", "creme", "", account.password]
    assert [verify(account.password, each) for each in attempts] == [True, False, False, False]


@pytest.mark.parametrize("password", ["CRYPT:short", "MD5:abc"])
def test_a_damaged_hash_of_jettys_never_serves_as_a_password(tmp_path, password):
    assert "is damaged" in refusal(with_realm(tmp_path, f"ann: {password}, admin"))


def test_a_missing_jetty_file_leaves_the_default_console_with_a_warning(tmp_path):
    loaded = usable(write(tmp_path, beans=IMPORT))

    assert loaded.settings.http == HttpSettings()
    assert "jetty.xml is missing" in loaded.warnings[0]


GUESTS = users('anonymousAccessAllowed="true"', ann=("rye", "a"))


@pytest.mark.parametrize(
    ("host", "inside", "warns"),
    [
        ("0.0.0.0", "", True),
        ("::", "", True),
        ("0.0.0.0", plugins(GUESTS), True),
        ("0.0.0.0", plugins(GUESTS, rights('queue=">" read="a"')), False),
        ("0.0.0.0", plugins(users(ann=("rye", "a"))), False),
        ("localhost", "", False),
        ("::1", "", False),
    ],
)
def test_listening_beyond_loopback_with_the_door_open_is_warned_of(tmp_path, host, inside, warns):
    warnings = usable(write(tmp_path, inside), host=host).warnings

    assert ["without authentication" in line for line in warnings] == [True] * warns


def test_a_right_in_mqtts_spelling_is_warned_of(tmp_path):
    entry = rights('topic="fw/v1.2/#" read="a"')
    (only,) = usable(write(tmp_path, plugins(users(ann=("rye", "a")), entry))).warnings
    assert "Write 'fw.v1/2.>'" in only
