"""Who has signed in to the console. It is kept in memory, so a restart signs everyone out."""

import hashlib
import secrets
from collections.abc import Callable
from time import monotonic

from mantou.core.model.access import User

LIFETIME_S = 12 * 3_600
_MAX_FOR_A_USER = 100


class LoginSessions:
    def __init__(self, clock: Callable[[], float] = monotonic) -> None:
        self._clock = clock
        # By digest, so that the time of a look-up tells nothing of a token. The oldest come first.
        self._open: dict[bytes, tuple[User, float]] = {}

    def begin(self, user: User) -> str:
        """Return its token."""
        now = self._clock()
        self._open = {key: entry for key, entry in self._open.items() if entry[1] > now}
        own = [key for key, (other, _) in self._open.items() if other.name == user.name]
        if len(own) >= _MAX_FOR_A_USER:
            del self._open[own[0]]
        token = secrets.token_urlsafe(32)
        self._open[_digest(token)] = user, now + LIFETIME_S
        return token

    def user_of(self, token: str) -> User | None:
        user, ends = self._open.get(_digest(token), (None, 0.0))
        return user if ends > self._clock() else None

    def end(self, token: str) -> None:
        self._open.pop(_digest(token), None)


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()
