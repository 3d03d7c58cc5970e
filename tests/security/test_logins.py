"""Passwords, and what a wrong one costs."""

import asyncio
import hashlib
import threading

import pytest

from mantou.core.model.access import User
from mantou.core.model.errors import AccessDenied
from mantou.security import build, passwords, throttle
from mantou.security.settings import Account, SecuritySettings

HASHED = passwords.hash_password("rye")


class Time:
    """A wait moves the time to its end at once."""

    def __init__(self):
        self.now = 0.0

    async def sleep(self, seconds):
        end = self.now + seconds
        await asyncio.sleep(0)
        self.now = max(self.now, end)


@pytest.fixture
def time():
    return Time()


@pytest.fixture
def slowed(time):
    return throttle.Throttle(lambda: time.now, time.sleep)


@pytest.fixture
def door(slowed):
    def open_door(stored="rye", **settings):
        accounts = (Account("ann", stored, frozenset({"bakers"})), Account("bob", "bun"))
        return build(SecuritySettings(accounts=accounts, **settings), slowed)

    return open_door


@pytest.fixture
def hashings(monkeypatch):
    """The thread of each slow comparison."""
    threads, verify = [], passwords.verify

    def watched(stored, given):
        threads.extend([threading.current_thread()] * passwords.is_slow(stored))
        return verify(stored, given)

    monkeypatch.setattr(passwords, "verify", watched)
    return threads


async def refused(login, name="ann", password="wrong", peer="here"):
    with pytest.raises(AccessDenied) as raised:
        await login.authenticate(name, password, peer)
    return str(raised.value)


@pytest.mark.parametrize(
    "stored",
    ["rye", HASHED, f"MD5:{hashlib.md5(b'rye').hexdigest()}"],
    ids=["text", "argon2", "md5"],
)
async def test_only_the_right_password_logs_in(door, stored):
    login = door(stored).authenticator

    assert await login.authenticate("ann", "rye", "here") == User("ann", {"bakers"})
    for wrong in {"", None, "Rye", "rye ", "bun", "\ud800", stored} - {"rye"}:
        await refused(login, "ann", wrong)


async def test_the_refusal_does_not_say_whether_the_user_exists(door, hashings):
    login = door(HASHED).authenticator

    assert await refused(login, "ann") == await refused(login, "nobody", "rye")
    assert len(hashings) == 2


async def test_a_guest_is_whoever_gives_no_login_and_never_gets_the_console(door):
    guest = User("anonymous")
    guard = door(anonymous=guest)

    assert await guard.authenticator.authenticate(None, None, "here") == guest
    await refused(guard.authenticator, "ann", "wrong")
    await refused(guard.console, "", "")
    assert "needs a login" in await refused(door().authenticator, None, None)


async def test_a_crowd_with_one_password_costs_one_hash_away_from_the_loop(door, hashings):
    login = door(HASHED).authenticator

    users = await asyncio.gather(*(login.authenticate("ann", "rye", "here") for _ in range(200)))

    assert {user.name for user in users} == {"ann"}
    assert len(hashings) == 1 and hashings[0] is not threading.current_thread()


async def test_each_failure_doubles_the_wait_up_to_three_seconds(door, time):
    login, waits = door().authenticator, []
    for _ in range(7):
        before = time.now
        await refused(login)
        waits.append(time.now - before)

    assert waits == pytest.approx([0.1, 0.2, 0.4, 0.8, 1.6, 3, 3])


async def test_guessing_in_parallel_and_on_two_ports_is_no_faster(door, time):
    guard = door()

    await asyncio.gather(*(refused(login) for login in (guard.authenticator, guard.console) * 2))

    assert time.now == pytest.approx(0.1 + 0.2 + 0.4 + 0.8)


async def test_hanging_up_does_not_skip_the_wait_and_others_do_not_share_it(door, time):
    login = door().authenticator
    guess = asyncio.create_task(login.authenticate("ann", "wrong", "here"))
    await asyncio.sleep(0)
    guess.cancel()

    assert await login.authenticate("ann", "rye", "elsewhere")
    assert await login.authenticate("bob", "bun", "here")
    assert time.now == 0
    assert await login.authenticate("ann", "rye", "here")
    assert time.now == pytest.approx(0.1)


async def test_a_success_or_a_long_pause_forgets_the_failures(door, time):
    login = door().authenticator
    await refused(login)
    await login.authenticate("ann", "rye", "here")
    await refused(login)
    assert time.now == pytest.approx(0.2)

    time.now = later = time.now + throttle.FORGET_AFTER_S + 1
    await refused(login)
    assert time.now - later == pytest.approx(0.1)


async def test_waiting_guesses_and_remembered_failures_are_bounded(door, slowed, monkeypatch):
    monkeypatch.setattr(throttle, "MAX_REMEMBERED", 5)
    login = door().authenticator

    answers = await asyncio.gather(*(refused(login) for _ in range(50)))
    for number in range(20):
        await refused(login, f"user{number}")

    assert sum("is wrong" in answer for answer in answers) <= throttle.MAX_WAITING_AFTER_FAILURE + 1
    assert slowed.remembered == 5


async def test_a_failure_is_logged_without_anything_that_may_be_a_password(door, caplog):
    login = door().authenticator

    await refused(login, "ann", "hush")
    await refused(login, "hush", "ann")

    assert caplog.messages == [
        "Refused a login from here: wrong password for 'ann'.",
        "Refused a login from here: no such user.",
    ]
