"""The exchange in which a client says who it is, before its connection opens."""

from collections.abc import Callable
from typing import Final

from mantou.core.model.access import User
from mantou.core.model.errors import AccessDenied
from mantou.protocols.link import Context, Link
from mantou.wire.amqp import types
from mantou.wire.amqp.conditions import undecodable
from mantou.wire.amqp.frames import SASL_FRAME, frame
from mantou.wire.amqp.reader import Reader
from mantou.wire.amqp.types import UByte
from mantou.wire.amqp.writer import composite, symbols

_OK: Final = UByte(0)
_REFUSED: Final = UByte(1)
_TRY_LATER: Final = UByte(4)


class Sasl:
    def __init__(
        self, link: Link, context: Context, check: Callable[[str | None, str | None], None]
    ) -> None:
        """`check` is given a name and a password, and leads to `admit` or `refuse`."""
        self.user: User | None = None
        self.name: str | None = None
        self._link = link
        self._check = check
        self._mechanism: str | None = None
        self._offered = ["PLAIN", "ANONYMOUS"]
        self._certified: User | None = None
        # Clients prefer EXTERNAL to their password, so it is offered only where it will do.
        if (subject := link.certificate_subject()) is not None:
            self._certified = context.authenticator.certified(subject)
            if self._certified is not None or not context.authenticator.required:
                self._offered.insert(0, "EXTERNAL")
        self._write(composite(types.SASL_MECHANISMS, symbols(self._offered)))

    def handle(self, fields: Reader) -> bool:
        """Return True if the client is in, with no `check`. Raises BrokerError."""
        if fields.code != (types.SASL_INIT if self._mechanism is None else types.SASL_RESPONSE):
            raise undecodable("A SASL frame came out of its turn.")
        is_first = self._mechanism is None
        if is_first:
            self._mechanism = fields.text() or ""
        response = fields.binary()
        if self._mechanism not in self._offered:
            raise AccessDenied(
                f"The SASL mechanism {str(self._mechanism)[:40]!r} is not offered. "
                f"Use one of {', '.join(self._offered)}."
            )
        if self._mechanism == "EXTERNAL":
            self.admit(self._certified)
            return True
        if self._mechanism == "ANONYMOUS":
            self._check(None, None)
        elif response or not is_first:
            self.name, password = _credentials(response or b"")
            self._check(self.name, password)
        else:
            self._write(composite(types.SASL_CHALLENGE, b""))
        return False

    def admit(self, user: User | None) -> None:
        self.user = user
        self._write(composite(types.SASL_OUTCOME, _OK))

    def refuse(self, error: Exception) -> None:
        is_final = isinstance(error, AccessDenied)
        self._write(composite(types.SASL_OUTCOME, _REFUSED if is_final else _TRY_LATER))

    def _write(self, body: bytes) -> None:
        self._link.reply(frame(0, body, SASL_FRAME))


def _credentials(response: bytes) -> tuple[str | None, str | None]:
    match response.decode(errors="replace").split("\0"):
        case [acts_for, name, password] if acts_for in ("", name):
            return name or None, password or None
    raise AccessDenied(
        "A response of SASL PLAIN must hold a name and a password, and no other user to act for."
    )
