"""Settings in the making: what a file, or the defaults, say before flags and variables apply."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from mantou.config.options import Options
from mantou.config.settings import Settings
from mantou.security.tls import Keys


@dataclass(slots=True)
class PartialSettings:
    settings: Settings
    # Mantou's own settings, from all sources.
    options: Options
    keys: Keys | None = None
    # False while the listeners are the default ones.
    has_connectors: bool = False
    # Where ActiveMQ keeps its messages under this configuration.
    old_stores: list[Path] = field(default_factory=list)


def chosen_keys(options: Options, from_file: Keys | None = None) -> Keys | None:
    """The `tls_*` settings, laid over the keys that the file names."""
    keys = from_file
    if "tls_certificate" in options:
        keys = replace(
            keys or Keys(certificate=Path()),
            certificate=options["tls_certificate"],
            key=options.get("tls_key"),
            password=None,
            key_password=None,
        )
    if keys and "tls_password" in options:
        keys = replace(keys, password=options["tls_password"])
    if keys and "tls_client_ca" in options:
        keys = replace(keys, trusted=options["tls_client_ca"], trusted_password=keys.password)
    return keys
