"""Make one `Settings`. Flags beat MANTOU_* variables, which beat the file."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from mantou.config import accounts, endpoints, options, predecessor
from mantou.config.errors import ConfigError
from mantou.config.options import Options
from mantou.config.partial_settings import PartialSettings, chosen_keys
from mantou.config.report import Location, Report, Verdict
from mantou.config.settings import Settings
from mantou.config.textfiles import is_within
from mantou.core.model.errors import StoreError
from mantou.core.model.settings import BrokerSettings, Policy
from mantou.security.settings import SecuritySettings

DEFAULT_FILE = Path("conf/activemq.xml")
_CONNECTOR_LIMITS = {
    "max_frame_bytes",
    "max_connections",
    "max_consumers_per_connection",
    "max_producers_per_connection",
}
_PROTOCOL_LIMITS = ("max_stomp_frame_bytes", "max_mqtt_frame_bytes", "max_amqp_message_bytes")


@dataclass(frozen=True, slots=True)
class Loaded:
    settings: Settings
    report: Report
    file: Path | None

    @property
    def notices(self) -> list[str]:
        lines = [f"Read {self.file}."] if self.file else []
        lines += map(str, self.report.findings(Verdict.NOTICE))
        if harmless := self.report.names(Verdict.HARMLESS):
            lines.append(f"Not needed here, and ignored: {', '.join(harmless)}.")
        return lines

    @property
    def warnings(self) -> list[str]:
        return [str(finding) for finding in self.report.findings(Verdict.WARNING)]

    @property
    def errors(self) -> list[str]:
        return [str(finding) for finding in self.report.findings(Verdict.ERROR)]


def load_settings(
    *,
    config: Path | None = None,
    data: Path | None = None,
    host: str | None = None,
    openwire_port: int | str | None = None,
    stomp_port: int | str | None = None,
    mqtt_port: int | str | None = None,
    amqp_port: int | str | None = None,
    ws_port: int | str | None = None,
    http_port: int | str | None = None,
    store: str | None = None,
    start_empty: bool = False,
    accept_partial_migration: bool = False,
    environment: Mapping[str, str] = os.environ,
) -> Loaded:
    """Return the settings to start with, or raise ConfigError with every reason not to.

    A flag that was not given is None. A port may be "off".
    """
    flags = {
        "data": data,
        "host": host,
        "openwire_port": openwire_port,
        "stomp_port": stomp_port,
        "mqtt_port": mqtt_port,
        "amqp_port": amqp_port,
        "ws_port": ws_port,
        "http_port": http_port,
        "store": store,
        "start_empty": start_empty or None,
        "accept_partial_migration": accept_partial_migration or None,
    }
    loaded = examine(config, flags, environment)
    if loaded.errors:
        raise ConfigError("\n".join(loaded.errors))
    if refusal := left_behind(loaded.settings):
        raise refusal
    return loaded


def left_behind(settings: Settings) -> ConfigError | None:
    """The refusal to begin an embedded store beside ActiveMQ's data, if it is due."""
    if settings.old_store is None or settings.start_empty or settings.store is not None:
        return None
    from mantou.store.embedded.snapshots import FILE_NAME

    if os.path.lexists(settings.data / FILE_NAME):
        return None
    return predecessor.refusal(settings.old_store)


def examine(
    config: Path | None, flags: Mapping[str, object], environment: Mapping[str, str]
) -> Loaded:
    """Read everything, and put what is wrong into the report. It never raises ConfigError."""
    report = Report()
    given = options.from_environment(environment, report)
    for name, value in flags.items():
        try:
            given |= {} if value is None else options.parse(name, str(value))
        except ValueError as error:
            report.refuse(f"--{name.replace('_', '-')} is {value!r}, but must be {error}.")
    file = config or _default_file(environment)
    settings = Settings()
    try:
        settings = _finish(_draft(file, given, environment, report), given, report)
    except ConfigError as error:
        report.refuse(str(error))
    except OSError as error:  # from looking for a file
        report.refuse(f"{error.filename} cannot be reached: {error.strerror}.")
    return Loaded(settings, report, file)


def _default_file(environment: Mapping[str, str]) -> Path | None:
    if named := environment.get("MANTOU_CONFIG"):
        return Path(named)
    return DEFAULT_FILE if DEFAULT_FILE.exists() else None


def _draft(
    file: Path | None, given: Options, environment: Mapping[str, str], report: Report
) -> PartialSettings:
    if file is not None:
        from mantou.config.activemq.broker import read_file

        return read_file(file, given, environment, report)
    broker = BrokerSettings(default_policy=options.applied(Policy(), given))
    data = given.get("data", Settings().data)
    return PartialSettings(
        Settings(broker=broker), given, chosen_keys(given), old_stores=[data / "kahadb"]
    )


def _finish(partial: PartialSettings, given: Options, report: Report) -> Settings:
    chosen, base = partial.options, partial.settings
    if partial.keys is None and chosen.keys() & {"tls_key", "tls_client_ca"}:
        report.refuse("tls_key and tls_client_ca need a certificate. Set tls_certificate.")
    security = _security(base.security, chosen, report)
    http = endpoints.choose_http(partial, report)
    listeners = endpoints.choose_listeners(partial, security, http, report)
    # A variable beats a connector's own limit, so the broker's applies.
    unset: Options = dict.fromkeys(given.keys() & _CONNECTOR_LIMITS)
    if "max_frame_bytes" in unset:
        unset |= dict.fromkeys(_PROTOCOL_LIMITS)
    listeners = tuple(replace(listener, **unset) for listener in listeners)
    store = chosen.get("store", base.store)
    is_shared = base.wait_for_store
    if store not in (None, "memory:"):
        _check_database(store, report)
        is_shared = True
    settings = replace(
        base,
        broker=replace(
            base.broker,
            name=chosen.get("name", base.broker.name),
            limits=options.applied(base.broker.limits, chosen),
            offline_subscriber_timeout_ms=chosen.get(
                "offline_subscriber_timeout", base.broker.offline_subscriber_timeout_ms
            ),
        ),
        data=chosen.get("data", base.data),
        store=store,
        wait_for_store=chosen.get("wait_for_store", is_shared),
        start_empty=chosen.get("start_empty", False),
        accept_partial_migration=chosen.get("accept_partial_migration", False),
        old_store=None if store == "memory:" else predecessor.find_old_store(partial.old_stores),
        listeners=listeners,
        ws_allowed_origins=chosen.get("ws_allowed_origins", ()),
        http=http,
        security=security,
    )
    for folder in partial.old_stores:
        if store is None and is_within(settings.data, folder):
            report.refuse(f"{folder} is ActiveMQ's, and is never changed. Give --data another.")
    endpoints.check_exposure(settings, report)
    return settings


def _check_database(url: str, report: Report) -> None:
    from mantou.store.database.url import parse_url

    try:
        parse_url(url)
    except StoreError as error:
        report.refuse(str(error))


def _security(security: SecuritySettings, chosen: Options, report: Report) -> SecuritySettings:
    if users := chosen.get("users_file"):
        found = accounts.read_users(users, chosen.get("groups_file"), report)
        security = replace(security, accounts=accounts.vetted(found, Location(users), report))
    elif "groups_file" in chosen:
        report.refuse("groups_file is set, but users_file is not. Set both.")
    if "administrators" in chosen:
        security = replace(security, administrators=frozenset(chosen["administrators"]))
    if security.rights is not None and security.accounts is None:
        report.refuse(
            "<authorizationPlugin> gives rights to groups, but nobody logs in. "
            "Add <simpleAuthenticationPlugin> or <jaasAuthenticationPlugin>."
        )
    return security
