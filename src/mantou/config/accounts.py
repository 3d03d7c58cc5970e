"""Read account files: `users.properties` with `groups.properties`, and Jetty's realm."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from mantou.config import units
from mantou.config.errors import ConfigError
from mantou.config.report import Location, Report
from mantou.config.textfiles import read_properties
from mantou.security import passwords
from mantou.security.settings import Account

# What ActiveMQ ships with, and so what everyone tries first.
_WELL_KNOWN = {("admin", "admin"), ("user", "user"), ("system", "manager"), ("guest", "password")}


def read_users(users: Path, groups: Path | None, report: Report) -> list[Account]:
    passwords_by_name = read_properties(users)
    if not passwords_by_name:
        report.warn(
            "There is no account, so nobody can log in. Add USER=PASSWORD.", Location(users)
        )
    memberships: defaultdict[str, set[str]] = defaultdict(set)
    for group, members in read_properties(groups).items() if groups else ():
        if "," in group:
            raise ConfigError(f"{groups}: {group!r} is not one group. Write GROUP=USER,USER.")
        for member in units.names(members):
            memberships[member].add(group)
            if member not in passwords_by_name:
                report.warn(
                    f"{groups}: {member!r}, of the group {group!r}, is not in {users.name}. "
                    "Names compare exactly."
                )
    return [
        Account(name, password, frozenset(memberships[name]))
        for name, password in passwords_by_name.items()
    ]


def read_realm(path: Path) -> list[Account]:
    """Read lines of `user: password, role, role`."""
    accounts = []
    for name, value in read_properties(path).items():
        hashed = passwords.ARGON2.match(value)  # it has commas of its own
        password = hashed[0] if hashed else value.partition(",")[0]
        if passwords.is_damaged(password.strip()):
            raise ConfigError(
                f"{path}: the password hash of {name!r} is damaged. "
                "Make another with mantou passwd."
            )
        roles = frozenset(units.names(value[len(password) :]))
        accounts.append(Account(name, reveal(password.strip(), Location(path)), roles))
    return accounts


def reveal(password: str, place: Location) -> str:
    """Undo Jetty's `OBF:` disguise, in which four base-36 digits stand for each byte."""
    if not password.startswith("OBF:"):
        return password
    rest, plain = password[4:], bytearray()
    try:
        while rest:
            if rest[0] == "U":
                plain.append(int(rest[1:5], 36) >> 8 & 0xFF)
                rest = rest[5:]
            else:
                plain.append((sum(divmod(int(rest[:4], 36), 256)) - 254) // 2)
                rest = rest[4:]
        if 0 in plain:
            raise ValueError
        return plain.decode()
    except ValueError:
        raise ConfigError(f"{place}: an OBF: password is damaged. Write it again.") from None


def vetted(accounts: Iterable[Account], place: Location, report: Report) -> tuple[Account, ...]:
    """Leave out the accounts that nobody should get into, and warn of the weak ones."""
    kept = []
    for account in accounts:
        name, password = account.name, account.password
        if not password:
            # The name is not shown: on a line with a mistyped separator, it holds the password.
            report.warn("An account has no password, so it is left out. Give it one.", place)
            continue
        if password.startswith("ENC("):
            report.refuse(
                f"The password of {name!r} is encrypted, and nothing decrypts it. "
                "Replace it with a hash from mantou passwd.",
                place,
            )
        elif passwords.is_slow(password) and not passwords.ARGON2.fullmatch(password.strip()):
            report.refuse(
                f"The password hash of {name!r} is damaged. Make another with mantou passwd.", place
            )
        elif passwords.is_slow(password):
            account = Account(name, password.strip(), account.groups)
        elif (name, password) in _WELL_KNOWN:
            report.warn(
                f"The account {name!r} has the password that ActiveMQ ships with. "
                "Change it; mantou passwd makes a hash.",
                place,
            )
        elif password != password.strip() or password.startswith('"'):
            report.warn(
                f"The password of {name!r} has white space or quotes around it, which count as "
                "part of it. Remove them if that is not meant.",
                place,
            )
        kept.append(account)
    return tuple(kept)
