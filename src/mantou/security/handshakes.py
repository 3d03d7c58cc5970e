"""Log why a TLS handshake failed, which neither asyncio nor uvloop tells a server."""

import logging
import ssl
from time import monotonic

log = logging.getLogger(__name__)

_QUIET_S = 60
# It waits for more, or the peer has left, as a load balancer's probe does.
_NO_FAILURE = (ssl.SSLWantReadError, ssl.SSLWantWriteError, ssl.SSLEOFError, ssl.SSLSyscallError)


def log_failures(context: ssl.SSLContext) -> None:
    # The causes are OpenSSL's own words, so a peer can neither add to them nor write the log.
    quiet_until: dict[str, float] = {}

    class Logged(ssl.SSLObject):
        def do_handshake(self) -> None:
            try:
                super().do_handshake()
            except _NO_FAILURE:
                raise
            except ssl.SSLError as error:
                cause, now = _cause(error), monotonic()
                if now >= quiet_until.get(cause, now):
                    quiet_until[cause] = now + _QUIET_S
                    log.warning("A TLS handshake failed: %s. Repeats go unlogged for 1m.", cause)
                raise

    context.sslobject_class = Logged


def _cause(error: ssl.SSLError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"the client's certificate was refused ({error.verify_message})"
    return (getattr(error, "reason", None) or "no known cause").lower().replace("_", " ")
