"""Read <plugins>: logins, rights and redelivery."""

from dataclasses import replace

from mantou.config import accounts
from mantou.config.activemq import jaas, policies
from mantou.config.activemq.beans import Bean
from mantou.config.report import Verdict
from mantou.core.model.access import Right, User
from mantou.core.model.address import Address, queue, topic
from mantou.core.model.mqtt_names import core_name
from mantou.core.model.settings import CompositeDestination, RedeliveryPolicy
from mantou.security.authorization import GroupAccess
from mantou.security.settings import Account, Grant, Rights, SecuritySettings

_SIMPLE, _JAAS = "simpleAuthenticationPlugin", "jaasAuthenticationPlugin"


def read_plugins(
    broker: Bean,
) -> tuple[SecuritySettings, tuple[tuple[Address, RedeliveryPolicy], ...]]:
    security = SecuritySettings()
    redelivery: tuple[tuple[Address, RedeliveryPolicy], ...] = ()
    seen = set()
    errors = broker.report.findings(Verdict.ERROR)
    honoured = broker.each("plugins", _SIMPLE, _JAAS, "authorizationPlugin", "redeliveryPlugin")
    if broker.report.findings(Verdict.ERROR) != errors:
        security = replace(security, accounts=())  # The refused one may be what logs users in.
    for plugin in honoured:
        job = "authentication plugin" if plugin.kind in (_SIMPLE, _JAAS) else str(plugin)
        if job in seen:
            broker.report.refuse(f"This is a second {job}. Merge the two.", plugin.place)
        seen.add(job)
        if plugin.kind == "redeliveryPlugin":
            redelivery = policies.read_redelivery(plugin)
        elif plugin.kind == "authorizationPlugin":
            security = replace(security, rights=_rights(plugin))
        else:
            logins = _simple_logins(plugin) if plugin.kind == _SIMPLE else _jaas_logins(plugin)
            security = replace(security, accounts=logins.accounts, anonymous=logins.anonymous)
    return security, redelivery


def check_forwards(
    security: SecuritySettings, composites: tuple[CompositeDestination, ...], broker: Bean
) -> None:
    """ActiveMQ asks for no right on a forward's target, so its files may not grant one."""
    access = GroupAccess(security.rights, security.administrators)
    users = [User(account.name, account.groups) for account in security.accounts or ()]
    for composite in composites:
        senders = [user for user in users if access.allows(user, Right.WRITE, composite.address)]
        for target in (forward.address for forward in composite.forward_to):
            if lacking := [
                each for each in senders if not access.allows(each, Right.WRITE, target)
            ]:
                broker.report.warn(
                    f"{lacking[0].name!r} may write to {composite.address} but not to {target}, "
                    "which it forwards to, so those sends are refused. Grant write on both.",
                    broker.place_of("destinationInterceptors"),
                )


def _jaas_logins(plugin: Bean) -> jaas.Logins:
    return jaas.read_logins(plugin.word("configuration", None), plugin.place, plugin.context)


def _simple_logins(plugin: Bean) -> jaas.Logins:
    found: dict[str, Account] = {}
    for user in plugin.each("users", "authenticationUser"):
        name, password = user.word("username", ""), user.text("password")
        account = Account(name, password or "", user.groups("groups"))
        if not name or name in found:
            plugin.report.refuse("Each user needs a username of their own.", user.place)
        if password is None and user.has("password"):
            continue  # its placeholder has been reported
        found |= {each.name: each for each in accounts.vetted([account], user.place, plugin.report)}
    group = plugin.groups("anonymousGroup") or frozenset({"anonymous"})
    anonymous = User(plugin.word("anonymousUser", "anonymous"), group)
    is_allowed = plugin.flag("anonymousAccessAllowed", False)
    return jaas.Logins(tuple(found.values()), anonymous if is_allowed else None)


def _rights(plugin: Bean) -> Rights:
    rights_map = plugin.one("map", "authorizationMap")
    if rights_map is None:
        plugin.report.refuse(f"{plugin} needs <map> with an <authorizationMap>.", plugin.place)
        return Rights()
    entries = []
    for entry in rights_map.each("authorizationEntries", "authorizationEntry"):
        grant = _grant(entry)
        named = policies.required_destinations(entry)
        entries += [(address, grant) for address in named if not address.is_temporary]
        if any(address.is_temporary for address in named):
            plugin.report.warn(
                "This entry does nothing for temporary destinations, in ActiveMQ too. "
                "Write <tempDestinationAuthorizationEntry>.",
                entry.place,
            )
        for address in named:
            if not {"+", "#"}.isdisjoint(address.name.split("/")):
                plugin.report.warn(
                    f"{address.name!r} is in MQTT's spelling, which has no wildcards here. "
                    f"Write {core_name(address.name)!r}.",
                    entry.place,
                )
    if default := rights_map.one("defaultEntry", "authorizationEntry"):
        policies.named_destinations(default)
        entries += [(queue(">"), _grant(default)), (topic(">"), _grant(default))]
    name = "tempDestinationAuthorizationEntry"
    if temporary := rights_map.one(name, name):
        policies.named_destinations(temporary)
    return Rights(entries=tuple(entries), temporary=_grant(temporary) if temporary else None)


def _grant(entry: Bean) -> Grant:
    return Grant(
        read=entry.groups("read"), write=entry.groups("write"), admin=entry.groups("admin")
    )
