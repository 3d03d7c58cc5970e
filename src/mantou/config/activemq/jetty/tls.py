"""Make the console's TLS context from an SslContextFactory, with all that it demands."""

import re
import ssl
from collections.abc import Sequence
from dataclasses import replace

from mantou.config import accounts
from mantou.config.activemq.jetty.components import Component
from mantou.config.options import Options
from mantou.security.ciphers import TLS13_SUITES, tls12_suites
from mantou.security.tls import Keys, TlsError, server_context

_PROTOCOLS = ("TLSv1.2", "TLSv1.3")


def read_context(
    factory: Component, broker_keys: Keys | None, chosen: Options
) -> ssl.SSLContext | None:
    """Mantou's own settings may name another certificate, but lift none of the demands."""
    keys = _keys(factory)
    needs, wants = factory.flag("needClientAuth"), factory.flag("wantClientAuth")
    protocols = _selected(factory, "Protocols", _PROTOCOLS)
    # By default Jetty rules out those with SHA-1, and those without forward secrecy.
    older = (name for name in tls12_suites() if "ECDHE" in name and not name.endswith("_SHA"))
    cipher_suites = _selected(factory, "CipherSuites", [*TLS13_SUITES, *older])
    if factory.text("certAlias"):
        factory.context.report.warn(
            "certAlias is skipped, so the key store's first key is used. Keep one key in it.",
            factory.place,
        )
    if not chosen.get("http_tls", True):
        if needs:
            factory.refuse(
                "needClientAuth admits only clients with a certificate, but http_tls is off. "
                "Remove one of the two."
            )
        return None
    asks = chosen.get("http_client_certificates", False)
    if broker_keys and (asks or "tls_certificate" in chosen):
        trust = keys if (needs or wants) and "tls_client_ca" not in chosen else broker_keys
        keys = replace(broker_keys, trusted=trust.trusted, trusted_password=trust.trusted_password)
    clients = ssl.CERT_REQUIRED if needs or asks else ssl.CERT_OPTIONAL if wants else ssl.CERT_NONE
    try:
        return server_context(
            keys,
            clients=clients,
            protocols=protocols,
            cipher_suites=cipher_suites,
            warn=factory.context.report.warn,
        )
    except TlsError as error:
        factory.refuse(str(error))
        return None


def _keys(factory: Component) -> Keys:
    resource = factory.context.placeholders.resource

    def password(*names: str) -> str | None:
        return accounts.reveal(factory.text(*names), factory.place) or None

    store = resource(factory.text("keyStorePath", "keyStore", "keystore", "keyStoreResource"))
    store_password = password("keyStorePassword", "password")
    trusted = factory.text("trustStorePath", "trustStore", "truststore", "trustStoreResource")
    trusted_password = password("trustStorePassword", "trustPassword")
    # With no trust store, Jetty trusts what is in the key store.
    return Keys(
        certificate=store,
        password=store_password,
        key_password=password("keyManagerPassword", "keyPassword"),
        trusted=resource(trusted) if trusted else store,
        trusted_password=trusted_password if trusted else store_password,
    )


def _selected(factory: Component, what: str, offered: Sequence[str]) -> list[str]:
    """Each entry of an include or exclude list is a regular expression."""
    included = factory.names(f"include{what}")
    excluded = factory.names(f"exclude{what}", f"addExclude{what}")

    def is_among(name: str, patterns: list[str]) -> bool:
        return any(re.fullmatch(pattern, name) for pattern in patterns)

    try:
        left = [n for n in offered if is_among(n, included or [".*"]) and not is_among(n, excluded)]
    except re.error as error:
        factory.refuse(f"{error.pattern!r} is no regular expression: {error.msg}. Correct it.")
        return list(offered)
    if not left:
        factory.refuse(
            f"include{what} and exclude{what} leave none of {', '.join(offered)}. Allow one."
        )
    return left or list(offered)
