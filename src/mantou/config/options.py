"""Mantou's own settings, which have one name in `<?mantou ...?>` and, upper-cased, in MANTOU_*.

Every field of `Limits` and every plain field of `Policy` is a setting by its own name. A time may
drop its `_ms`, and then needs a unit.
"""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, TypeVar, get_args

from mantou.config import units
from mantou.config.report import Report, nearest
from mantou.core.model.settings import Limits, Policy

Options = dict[str, Any]
"""Parsed values by name. A name that is absent was not set; None is a value, meaning off."""

Parser = Callable[[str], Any]
_Record = TypeVar("_Record", Limits, Policy)
_ORIGIN = re.compile(r"\*|null|[a-z][a-z0-9+.-]*://(?:[a-z0-9._-]+|\[[0-9a-f:]+\])(?::[0-9]+)?")
_USUAL_PORTS = {"http": ":80", "https": ":443"}
_NONE = ("none", "off", "never", "unlimited")


def _or_none(parse: Parser) -> Parser:
    def parse_or_none(text: str) -> Any:
        try:
            return None if text.strip().lower() in _NONE else parse(text)
        except ValueError as error:
            raise ValueError(f"{error}, or off") from None

    return parse_or_none


def _above_zero(parse: Parser) -> Parser:
    def parse_above_zero(text: str) -> Any:
        if not (value := parse(text)):
            raise ValueError("above zero")
        return value

    return parse_above_zero


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text.strip()))  # noqa: PTH111 (Path's raises for an unknown user)


def _parsers(record: type[Limits] | type[Policy]) -> dict[str, Parser]:
    parsers: dict[str, Parser] = {}
    for field in fields(record):
        types = get_args(field.type) or (field.type,)
        spellings: dict[str, Parser]
        if bool in types:
            spellings = {field.name: units.flag}
        elif int not in types:
            continue
        elif field.name.endswith("_ms"):
            spellings = {field.name: units.milliseconds, field.name[:-3]: units.duration_ms}
        else:
            spellings = {field.name: units.size if "_bytes" in field.name else units.count}
        for name, parse in spellings.items():
            # Elsewhere a limit of 0 often means none at all; here it would refuse everything.
            if record is Limits and not field.name.startswith("max_schedule"):
                parse = _above_zero(parse)
            parsers[name] = _or_none(parse) if type(None) in types else parse
    return parsers


def _store(text: str) -> str | None:
    return None if text.strip().lower() == "embedded" else text.strip()


def _origins(text: str) -> tuple[str, ...]:
    origins = [name.lower().removesuffix("/") for name in units.names(text)]
    if not all(map(_ORIGIN.fullmatch, origins)):
        raise ValueError("origins such as https://app.example.com or http://localhost:8000, or *")
    return tuple(each.removesuffix(_USUAL_PORTS.get(each.split(":")[0], "")) for each in origins)


POLICY = _parsers(Policy)
BROKER: dict[str, Parser] = {
    "name": str.strip,
    "data": _path,
    "store": _store,
    "wait_for_store": units.flag,
    "start_empty": units.flag,
    "accept_partial_migration": units.flag,
    "host": str.strip,
    "openwire_port": _or_none(units.port),
    "stomp_port": _or_none(units.port),
    "mqtt_port": _or_none(units.port),
    "amqp_port": _or_none(units.port),
    "ws_port": _or_none(units.port),
    "ws_allowed_origins": _origins,
    "expose_all_connectors": units.flag,
    "http_host": str.strip,
    "http_port": _or_none(units.port),
    "http_tls": units.flag,
    "http_client_certificates": units.flag,
    "http_allowed_hosts": units.names,
    "tls_certificate": _path,
    "tls_key": _path,
    "tls_password": str,
    "tls_client_ca": _path,
    "users_file": _path,
    "groups_file": _path,
    "administrators": units.names,
    "offline_subscriber_timeout": _or_none(_above_zero(units.duration_ms)),
    **_parsers(Limits),
    **POLICY,
}


def parse(name: str, text: str, parsers: Mapping[str, Parser] = BROKER) -> Options:
    """Raises ValueError with the form that the value must have."""
    return {f"{name}_ms" if f"{name}_ms" in parsers else name: parsers[name](text)}


def from_environment(environment: Mapping[str, str], report: Report) -> Options:
    options: Options = {}
    for variable, text in environment.items():
        name = variable.removeprefix("MANTOU_").lower()
        # Kubernetes sets variables such as MANTOU_HTTP_PORT=tcp://... for services of that name.
        if not variable.startswith("MANTOU_") or not text.strip() or text.startswith("tcp://"):
            continue
        if name in BROKER:
            try:
                options |= parse(name, text)
            except ValueError as error:
                report.refuse(f"{variable} is {text!r}, but must be {error}.")
        elif match := nearest(name, BROKER, cutoff=0.88):  # others belong to the client commands
            report.warn(f"{variable} is not a setting. Did you mean MANTOU_{match.upper()}?")
    return options


def applied(record: _Record, options: Options) -> _Record:
    given = {field.name: options[field.name] for field in fields(record) if field.name in options}
    return replace(record, **given)
