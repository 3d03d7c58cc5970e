"""Who may log in, and what each group may do."""

from dataclasses import dataclass, field

from mantou.core.model.access import Right, User
from mantou.core.model.address import Address


@dataclass(frozen=True, slots=True)
class Account:
    name: str
    # As it was written: plain text, or a hash that `passwords` knows.
    password: str = field(repr=False)
    groups: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True, kw_only=True)
class Grant:
    """The groups that hold each right. The group `*` is everyone who has logged in."""

    read: frozenset[str] = frozenset()
    write: frozenset[str] = frozenset()
    admin: frozenset[str] = frozenset()

    def holders(self, right: Right) -> frozenset[str]:
        groups: frozenset[str] = getattr(self, right.value)
        return groups


@dataclass(frozen=True, slots=True, kw_only=True)
class Rights:
    # Every entry that covers a destination adds to the rights on it.
    entries: tuple[tuple[Address, Grant], ...] = ()
    # None leaves temporary destinations open to all.
    temporary: Grant | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class ConsoleLogin:
    """Accounts for the console and the HTTP API alone."""

    accounts: tuple[Account, ...]
    # An account needs one of either kind to log in. `*` is any.
    user_roles: frozenset[str] = frozenset({"user", "users"})
    admin_roles: frozenset[str] = frozenset({"admin", "admins"})


@dataclass(frozen=True, slots=True, kw_only=True)
class SecuritySettings:
    # None: no login is asked for.
    accounts: tuple[Account, ...] | None = None
    # Who a client is when it gives no name and no password. None refuses it.
    anonymous: User | None = None
    # None: whoever has logged in may use every destination.
    rights: Rights | None = None
    # Groups whose members may take over or delete other users' subscriptions.
    administrators: frozenset[str] = frozenset({"admin", "admins"})
    # None: the console takes the broker's accounts.
    console: ConsoleLogin | None = None

    @property
    def needs_login(self) -> bool:
        return self.accounts is not None and self.anonymous is None
