"""The effective settings as plain data, with every secret left out."""

import re
import ssl
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

from mantou.config.settings import Settings
from mantou.core.model.address import Address
from mantou.security import passwords
from mantou.security.settings import Account

_CLIENT_CERTIFICATES = {ssl.CERT_NONE: "no", ssl.CERT_OPTIONAL: "optional"}


def describe(settings: Settings) -> dict[str, Any]:
    described: dict[str, Any] = _plain(settings)
    described["store"] = _without_password(settings.store) if settings.store else "embedded"
    return described


def _plain(value: object) -> Any:
    if isinstance(value, Account):
        kept = "hashed" if passwords.is_slow(value.password) else "hidden"
        return {"name": value.name, "password": f"({kept})", "groups": sorted(value.groups)}
    if isinstance(value, ssl.SSLContext):
        return {"client_certificates": _CLIENT_CERTIFICATES.get(value.verify_mode, "required")}
    if isinstance(value, Address | Path):
        return str(value)
    if isinstance(value, frozenset):
        return sorted(value)
    if isinstance(value, tuple):
        if value and type(value[0]) is tuple:  # entries by destination
            return [{"destination": str(address), **_plain(entry)} for address, entry in value]
        return [_plain(member) for member in value]
    if is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in fields(value)}
    return value


def _without_password(url: str) -> str:
    url = re.sub(r"(?i)(password=).*", r"\1***", url, flags=re.DOTALL)
    # Up to the last @, since a password may hold one that was not escaped.
    return re.sub(r"(://[^:/@]*:).*@", r"\1***@", url, flags=re.DOTALL)
