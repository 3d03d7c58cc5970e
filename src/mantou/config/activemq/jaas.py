"""Read the accounts of one entry in `login.config`."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from mantou.config import accounts
from mantou.config.activemq import jasypt
from mantou.config.activemq.beans import Context
from mantou.config.report import Location, suggest
from mantou.config.textfiles import read_text
from mantou.core.model.access import User
from mantou.security.settings import Account

_QUOTED = r'"[^"\n]*"'
_COMMENT = re.compile(rf"({_QUOTED})|/\*.*?\*/|//[^\n]*", re.DOTALL)
_ENTRY = re.compile(rf'"?([\w.-]+)"?\s*\{{((?:{_QUOTED}|[^}}"])*)\}}')
_MODULE = re.compile(rf'([\w.$]+)\s+(\w+)((?:{_QUOTED}|[^;"])*);')
_OPTION = re.compile(r'([\w.]+)\s*=\s*(?:"([^"]*)"|(\S+))')
_PACKAGE = "org.apache.activemq.jaas."


@dataclass(frozen=True, slots=True)
class Logins:
    accounts: tuple[Account, ...] = ()
    anonymous: User | None = None


def read_logins(entry: str | None, place: Location, context: Context) -> Logins:
    """`entry` is None where the file leaves the choice to ActiveMQ's default."""
    placeholders, report = context.placeholders, context.report
    named = placeholders.option("java.security.auth.login.config") or "login.config"
    path = placeholders.resource(named)
    if not path.exists():
        report.notice(f"{path} is missing, so users.properties beside it is read.", place)
        return Logins(_properties_accounts({}, path, context))
    text = _COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), read_text(path))
    entries = {found[1]: found for found in _ENTRY.finditer(text)}
    entry = entry or ("activemq-domain" if "activemq-domain" in entries else "activemq")
    if entry not in entries:
        report.refuse(f"{path} has no entry {entry!r}. {suggest(entry, entries, 'Add it.')}", place)
        return Logins()
    logins = Logins()
    modules = list(_MODULE.finditer(text, *entries[entry].span(2)))
    if not modules:
        report.refuse(f"The entry {entry!r} has no login module that ends in ';'.", Location(path))
    for module in modules:
        where = Location(path, text.count("\n", 0, module.start()) + 1)
        options = {
            name.removeprefix(_PACKAGE): context.fill(quoted or bare, where) or ""
            for name, quoted, bare in _OPTION.findall(module[3])
        }
        if module[1] == _PACKAGE + "PropertiesLoginModule":
            if logins.accounts:
                report.refuse("Only one users file is supported. Merge the two.", where)
            logins = replace(logins, accounts=_properties_accounts(options, path, context))
        elif module[1] == _PACKAGE + "GuestLoginModule" and _admits_guests(modules, module):
            guest = options.get("guest.user", "guest")
            group = options.get("guest.group", "guests")
            logins = replace(logins, anonymous=User(guest, frozenset({group})))
            report.notice("Only a client with no name and no password becomes the guest.", where)
        elif module[1] not in (_PACKAGE + "GuestLoginModule", _PACKAGE + "AuditLoginModule"):
            report.refuse(
                f"{module[1]} is not supported. Put the accounts into users.properties, and use "
                f"{_PACKAGE}PropertiesLoginModule.",
                where,
            )
    return logins


def _admits_guests(modules: list[re.Match[str]], guest: re.Match[str]) -> bool:
    """A module that must succeed keeps guests out, unless the guest module ends the login first."""
    others = [module for module in modules if module is not guest]
    if guest[2].lower() == "sufficient":
        others = modules[: modules.index(guest)]
    return not any(module[2].lower() in ("required", "requisite") for module in others)


def _properties_accounts(
    options: dict[str, str], login_config: Path, context: Context
) -> tuple[Account, ...]:
    folder = Path(options.get("baseDir") or login_config.parent)
    users = folder / options.get("properties.user", "users.properties")
    groups = folder / options.get("properties.group", "groups.properties")
    has_groups = "properties.group" in options or groups.exists()
    if options.get("reload", "").lower() == "true":
        context.report.warn(
            "reload is not supported. Restart the broker after changing accounts.",
            Location(login_config),
        )
    found = []
    for account in accounts.read_users(users, groups if has_groups else None, context.report):
        password = account.password
        if options.get("decrypt", "").lower() == "true" and jasypt.is_encrypted(password):
            key = context.placeholders.environment.get(jasypt.KEY_VARIABLE, "")
            try:
                algorithm = options.get("algorithm", jasypt.DEFAULT_ALGORITHM)
                password = jasypt.Encryption(key=key, algorithm=algorithm).decrypt(password)
            except ValueError as error:
                context.report.refuse(f"A password cannot be decrypted: {error}.", Location(users))
                continue
        found.append(Account(account.name, password, account.groups))
    return accounts.vetted(found, Location(users), context.report)
