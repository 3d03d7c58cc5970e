"""Logins, rights and TLS. `build` turns the settings into the checks that the broker calls."""

from dataclasses import dataclass

from mantou.core.model.access import Access, Authenticator, OpenAccess, User
from mantou.security.authentication import NoLogin, NoRole, PasswordLogin
from mantou.security.authorization import CONSOLE_ADMIN, CONSOLE_USER, GroupAccess
from mantou.security.settings import ConsoleLogin, SecuritySettings
from mantou.security.throttle import Throttle


@dataclass(frozen=True, slots=True)
class Guard:
    authenticator: Authenticator
    access: Access
    # For the web. The users that it returns are judged by `access`, like any other.
    console: Authenticator


def build(settings: SecuritySettings, throttle: Throttle | None = None) -> Guard:
    if settings.accounts is None and settings.console is None and settings.rights is None:
        return Guard(NoLogin(), OpenAccess(), NoLogin())
    # One for all protocols, so that changing ports buys no further guesses.
    throttle = throttle or Throttle()
    broker: Authenticator = NoLogin()
    console: Authenticator = NoLogin()
    if settings.accounts is not None:
        broker = PasswordLogin(settings.accounts, throttle, anonymous=settings.anonymous)
        console = PasswordLogin(settings.accounts, throttle)
    if settings.console is not None:
        console = _RoleLogin(settings.console, throttle)
    return Guard(broker, GroupAccess(settings.rights, settings.administrators), console)


class _RoleLogin:
    """Jetty's own users, who also need one of the roles that it admits."""

    required = True

    def __init__(self, login: ConsoleLogin, throttle: Throttle) -> None:
        self._login = login
        self._passwords = PasswordLogin(login.accounts, throttle)

    def certified(self, subject: str) -> User | None:
        return None

    async def authenticate(self, name: str | None, password: str | None, peer: str) -> User | None:
        user, login = await self._passwords.authenticate(name, password, peer), self._login
        assert user is not None
        for roles, mark in (login.admin_roles, CONSOLE_ADMIN), (login.user_roles, CONSOLE_USER):
            if roles & (user.groups | {"*"}):
                return User(user.name, user.groups | {mark})
        admitted = " or ".join(sorted(login.admin_roles | login.user_roles)) or "that is admitted"
        raise NoRole(
            f"By Jetty's constraints, the user {user.name!r} needs a role {admitted}. "
            "Give this user such a role."
        )
