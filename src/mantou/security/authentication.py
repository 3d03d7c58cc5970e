"""Check a name and a password. The client is never told which of them was wrong."""

import asyncio
import hmac
import logging
import os
from collections.abc import Iterable

from mantou.core.model.access import User
from mantou.core.model.errors import AccessDenied
from mantou.security import passwords
from mantou.security.settings import Account
from mantou.security.throttle import KeyedLock, Throttle

log = logging.getLogger(__name__)


class NoRole(AccessDenied):
    """The password is right, so asking for it again would not help."""


class NoLogin:
    required = False

    async def authenticate(self, name: str | None, password: str | None, peer: str) -> User | None:
        return None

    def certified(self, subject: str) -> User | None:
        return None


class PasswordLogin:
    required = True

    def __init__(
        self, accounts: Iterable[Account], throttle: Throttle, *, anonymous: User | None = None
    ) -> None:
        self._accounts = {account.name: account for account in accounts}
        self._throttle = throttle
        self._anonymous = anonymous
        # An unknown name is checked against this, so that it costs as much as a known one.
        stored = (account.password for account in self._accounts.values())
        self._decoy = next(filter(passwords.is_slow, stored), "")
        # HTTP sends the password with every request, so each account's is hashed only once.
        self._proof_key = os.urandom(32)
        self._proofs: dict[str, bytes] = {}
        # Hosts take turns at one hash at a time, which leaves the other cores to the broker.
        self._hosts = KeyedLock()
        self._hashing = asyncio.Lock()

    async def authenticate(self, name: str | None, password: str | None, peer: str) -> User | None:
        if not name and not password:
            if self._anonymous is None:
                raise AccessDenied("This broker needs a login. Give a user name and a password.")
            return self._anonymous
        account = self._accounts.get(name or "")
        user = await self._throttle.attempt(
            peer, name or "", lambda: self._judge(account, password or "", peer)
        )
        if user is None:
            raise AccessDenied("The user name or password is wrong.")
        return user

    def certified(self, subject: str) -> User | None:
        account = self._accounts.get(subject) if subject else None
        return None if account is None else User(account.name, account.groups)

    async def _judge(self, account: Account | None, password: str, peer: str) -> User | None:
        if account is None:
            await self._verify(self._decoy, password, peer)
            # Not the name: it may be a password that was typed into the wrong field.
            log.warning("Refused a login from %s: no such user.", peer)
            return None
        proof = hmac.digest(self._proof_key, passwords.encode(password), "sha256")
        proven = hmac.compare_digest(self._proofs.get(account.name, b""), proof)
        if not proven and not await self._verify(account.password, password, peer):
            log.warning("Refused a login from %s: wrong password for %r.", peer, account.name)
            return None
        self._proofs[account.name] = proof
        return User(account.name, account.groups)

    async def _verify(self, stored: str, password: str, peer: str) -> bool:
        if not passwords.is_slow(stored):
            return passwords.verify(stored, password)
        # Shielded, or a client could start hash after hash by hanging up.
        async with self._hosts.take(peer), self._hashing:
            hashing = asyncio.ensure_future(asyncio.to_thread(passwords.verify, stored, password))
            try:
                return await asyncio.shield(hashing)
            except asyncio.CancelledError:
                await hashing
                raise
