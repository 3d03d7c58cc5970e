"""Decide from a user's groups what they may do. What no entry grants is refused."""

from functools import lru_cache

from mantou.core.model.access import Right, User
from mantou.core.model.address import Address, topic
from mantou.security.settings import Rights

# The groups that mark the console's own accounts. No file can name them: commas separate groups.
CONSOLE_ADMIN = "console,admin"
CONSOLE_USER = "console,user"

# The Java client subscribes to these as it connects, and cannot work if that is refused.
_WATCHED_BY_EVERY_CLIENT = frozenset(
    {topic("ActiveMQ.Advisory.TempQueue"), topic("ActiveMQ.Advisory.TempTopic")}
)


class GroupAccess:
    def __init__(self, rights: Rights | None, administrators: frozenset[str]) -> None:
        self._rights = rights
        self._administrators = administrators | {CONSOLE_ADMIN}
        self._holders = lru_cache(maxsize=4_096)(self._find_holders)

    def allows(self, user: User | None, right: Right, address: Address) -> bool:
        if user is None:
            return self._rights is None
        if CONSOLE_ADMIN in user.groups:
            return True
        if CONSOLE_USER in user.groups and right is Right.ADMIN:
            return False
        holders = self._holders(right, address)
        return "*" in holders or not holders.isdisjoint(user.groups)

    def allows_some(self, user: User | None, right: Right, pattern: Address) -> bool:
        entries = [entry for entry, _ in self._rights.entries] if self._rights else []
        names = (entry for entry in [pattern, *entries] if entry.overlaps(pattern))
        return any(self.allows(user, right, name) for name in names if not name.is_advisory)

    def is_administrator(self, user: User | None) -> bool:
        if user is None:
            return self._rights is None
        return CONSOLE_USER not in user.groups and not self._administrators.isdisjoint(user.groups)

    def _find_holders(self, right: Right, address: Address) -> frozenset[str]:
        rights, everyone = self._rights, frozenset("*")
        if rights is None or (right is Right.READ and address in _WATCHED_BY_EVERY_CLIENT):
            return everyone
        if address.is_temporary:
            return rights.temporary.holders(right) if rights.temporary else everyone
        grants = (grant for entry, grant in rights.entries if covers(entry, address))
        return frozenset().union(*(grant.holders(right) for grant in grants))


def covers(entry: Address, wanted: Address) -> bool:
    """Whether `entry` matches every name that `wanted` matches. Either may be a pattern."""
    if entry.kind != wanted.kind:
        return False
    granted, asked = entry.name.split("."), wanted.name.split(".")
    if asked[0] == ">":
        asked = ["*", ">"]  # the same names, since none is empty
    for index, segment in enumerate(granted):
        if segment == ">":
            return True
        if index == len(asked) or asked[index] == ">" or segment not in ("*", asked[index]):
            return False
    return len(granted) == len(asked)
