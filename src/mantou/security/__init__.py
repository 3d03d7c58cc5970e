"""Logins, rights and TLS. `build` turns the settings into the checks that the broker calls."""

from dataclasses import dataclass, replace

from mantou.core.access import Access, Authenticator, OpenAccess
from mantou.security.authentication import NoLogin, PasswordLogin
from mantou.security.authorization import CONSOLE_ADMIN, CONSOLE_USER, GroupAccess
from mantou.security.settings import Account, ConsoleLogin, SecuritySettings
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
        console = PasswordLogin(_console_accounts(settings.console), throttle)
    return Guard(broker, GroupAccess(settings.rights, settings.administrators), console)


def _console_accounts(login: ConsoleLogin) -> list[Account]:
    admitted = []
    for account in login.accounts:
        roles = account.groups | {"*"}
        if roles & login.admin_roles:
            admitted.append(replace(account, groups=account.groups | {CONSOLE_ADMIN}))
        elif roles & login.user_roles:
            admitted.append(replace(account, groups=account.groups | {CONSOLE_USER}))
    return admitted
