"""The one check behind every protocol."""

import itertools

import pytest

from mantou.core.model.access import Right, User
from mantou.core.model.address import Address, Kind, queue, topic
from mantou.core.model.errors import AccessDenied
from mantou.security import build
from mantou.security.authorization import covers
from mantou.security.settings import Account, ConsoleLogin, SecuritySettings
from tests.config.files import plugins, rights, routes, usable, users, write

BAKER, CLERK = User("ann", frozenset({"bakers"})), User("bob", frozenset({"clerks"}))
TEMPORARY = Address(Kind.TEMP_QUEUE, "ID:1")


@pytest.fixture
def access_by(tmp_path):
    def read(*entries, rest=""):
        inside = plugins(users(ann=("rye", "bakers")), rights(*entries, rest=rest))
        return build(usable(write(tmp_path, inside)).settings.security).access

    return read


def held(access, user, address):
    return {right.value for right in Right if access.allows(user, right, address)}


def test_entries_add_up_and_what_none_grants_is_refused(access_by):
    access = access_by(
        'queue="shop.>" read="bakers"',
        'queue="*.orders" write="bakers,clerks" admin="bakers"',
        'topic="news" read="*"',
    )

    assert held(access, BAKER, queue("shop.orders")) == {"read", "write", "admin"}
    assert held(access, CLERK, queue("shop.orders")) == {"write"}
    assert held(access, BAKER, queue("shop.till")) == {"read"}
    assert held(access, CLERK, topic("news")) == {"read"}
    assert held(access, BAKER, topic("shop.orders")) == set()
    assert held(access, None, topic("news")) == set()


def names(segments, longest):
    lengths = range(1, longest + 1)
    return [queue(".".join(p)) for n in lengths for p in itertools.product(segments, repeat=n)]


def test_a_wildcard_is_allowed_exactly_when_all_that_it_can_match_is():
    concrete = names("abc", 4)
    patterns = [each for each in names("ab*>", 3) if ">" not in each.segments()]
    matched = {each: set(filter(each.matches, concrete)) for each in patterns}

    for entry, wanted in itertools.product(matched, repeat=2):
        assert covers(entry, wanted) == (matched[wanted] <= matched[entry]), (entry, wanted)


def test_temporary_destinations_are_open_unless_they_have_an_entry(access_by):
    name = "tempDestinationAuthorizationEntry"
    guarded = access_by(rest=f'<{name}><{name} read="bakers" write="*" admin="bakers"/></{name}>')

    assert held(access_by(), CLERK, TEMPORARY) == {"read", "write", "admin"}
    assert held(guarded, CLERK, TEMPORARY) == {"write"}


def test_only_the_advisories_that_java_cannot_connect_without_are_open(access_by):
    assert held(access_by(), CLERK, topic("ActiveMQ.Advisory.TempQueue")) == {"read"}
    assert held(access_by(), CLERK, topic("ActiveMQ.Advisory.Connection")) == set()


def test_a_forward_that_its_senders_have_no_right_to_is_warned_of_at_the_start(tmp_path):
    targets = '<forwardTo><queue physicalName="shop.b"/><queue physicalName="safe"/></forwardTo>'
    inside = routes(f'<compositeQueue name="shop.a">{targets}</compositeQueue>')
    inside += plugins(users(ann=("rye", "bakers")), rights('queue="shop.*" write="bakers"'))

    (warning,) = usable(write(tmp_path, inside)).warnings

    assert "'ann' may write to queue://shop.a but not to queue://safe" in warning


def test_administrators_are_the_members_of_the_named_groups(tmp_path):
    file = write(tmp_path, '<?mantou administrators="bakers"?>' + plugins(users(ann=("rye", ""))))
    access = build(usable(file).settings.security).access

    assert access.is_administrator(BAKER)
    assert not access.is_administrator(User("eve", frozenset({"admins"})))


async def test_the_consoles_roles_decide_who_gets_in_and_who_may_change_things():
    accounts = tuple(Account(role, "rye", frozenset({role})) for role in ("admin", "user", "other"))
    guard = build(SecuritySettings(console=ConsoleLogin(accounts=accounts)))

    admin, user = [await guard.console.authenticate(n, "rye", "here") for n in ("admin", "user")]

    assert held(guard.access, admin, queue("a")) == {"read", "write", "admin"}
    assert held(guard.access, user, queue("a")) == {"read", "write"}
    assert guard.access.is_administrator(admin) and not guard.access.is_administrator(user)
    assert not guard.authenticator.required
    with pytest.raises(AccessDenied):
        await guard.console.authenticate("other", "rye", "here")
