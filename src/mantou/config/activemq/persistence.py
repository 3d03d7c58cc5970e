"""Read <persistenceAdapter>: which store Mantou uses, and where ActiveMQ kept its own."""

from dataclasses import dataclass, field
from pathlib import Path

from mantou.config.activemq.beans import Bean
from mantou.config.activemq.datasource import database_url, derby_name
from mantou.config.activemq.locks import check_locks
from mantou.config.options import Options
from mantou.config.report import Verdict
from mantou.config.textfiles import is_within

_FACTORIES = ("journalPersistenceAdapterFactory", "journaledJDBC")
_TABLE_NAMES = {
    "tablePrefix": "",
    "messageTableName": "ACTIVEMQ_MSGS",
    "durableSubAcksTableName": "ACTIVEMQ_ACKS",
}


@dataclass(slots=True)
class Persistence:
    data: Path
    store: str | None = None
    old_stores: list[Path] = field(default_factory=list)


def read_persistence(broker: Bean, name: str, chosen: Options) -> Persistence:
    stated = _folder(broker, "dataDirectory", "dataDirectoryFile")
    data = stated or Path(broker.context.placeholders.system["activemq.data"])
    kinds = ("kahaDB", "mKahaDB", "jdbcPersistenceAdapter", "memoryPersistenceAdapter")
    adapter = broker.one("persistenceAdapter", *kinds)
    # The oldest files put a journal in front of the database.
    if factory := broker.one("persistenceFactory", *_FACTORIES):
        if adapter:
            factory.disregard()  # as ActiveMQ does
        adapter = adapter or factory
    if not broker.flag("persistent", True) or (adapter and adapter.kind == kinds[3]):
        if adapter:
            adapter.disregard()  # ActiveMQ too then opens no store, and takes no lock
        if "store" not in chosen:
            broker.report.warn(
                "Persistence is off, so messages and subscriptions are gone when the broker stops.",
                broker.place_of("persistent"),
            )
        return Persistence(data, "memory:")
    # Where ActiveMQ puts its store when it is not told.
    usual = stated or Path("activemq-data")
    unstated = [data / "kahadb", usual / "kahadb", usual / name / "KahaDB"]
    if adapter is None:
        return Persistence(data, old_stores=unstated)
    if adapter.kind == "jdbcPersistenceAdapter" or adapter is factory:
        return _jdbc(adapter, stated, data, chosen)
    parts = []
    if adapter.kind == "mKahaDB":
        adapter.report.notice("All destinations share one store.", adapter.place)
        unstated.append(usual / "mKahaDB")
        for filtered in adapter.each("filteredPersistenceAdapters", "filteredKahaDB"):
            parts += filtered.each("persistenceAdapter", "kahaDB")
    for each in adapter, *parts:
        check_locks(each, has_lease=_names_database(chosen))
    elsewhere = [folder for part in parts if (folder := _folder(part, "directory"))]
    kahadb = _folder(adapter, "directory")
    if kahadb is None:
        return Persistence(data, old_stores=unstated + elsewhere)
    if stated is None:
        data = kahadb.parent
    elif not is_within(kahadb, data) and not chosen.keys() & {"data", "store"}:
        adapter.report.warn(
            f"Mantou's store is in {data}, not beside {kahadb}. To choose the disk, give --data. "
            "Brokers that stand by for each other on several machines must share a database.",
            adapter.place,
        )
    return Persistence(data, old_stores=[kahadb, *elsewhere])


def _jdbc(adapter: Bean, stated: Path | None, data: Path, chosen: Options) -> Persistence:
    is_replaced = "store" in chosen
    own = _folder(adapter, "dataDirectory", "dataDirectoryFile")
    data = stated or own or data
    sources = [source.disregard() for source in adapter.members("dataSource")]
    derby = derby_name(sources[0]) if sources else "derbydb"
    inner = []
    if adapter.kind in _FACTORIES:
        # The factory gives this one its own data source.
        inner = [each.disregard() for each in adapter.members("jdbcAdapter")]
    for each in adapter, *inner:
        check_locks(each, has_lease=derby is None or _names_database(chosen))
        _check_tables(each, is_embedded=derby is not None, is_replaced=is_replaced)
    if derby is None:
        return Persistence(data, None if is_replaced else database_url(sources[0]))
    if not is_replaced:
        adapter.report.notice(
            "Derby needs Java, so Mantou's embedded store takes its place.", adapter.place
        )
    return Persistence(data, old_stores=[(own or data) / derby, data / derby, Path(derby)])


def _check_tables(adapter: Bean, *, is_embedded: bool, is_replaced: bool) -> None:
    """By their names, brokers keep apart in one database. Mantou's always have the same."""
    report = adapter.report
    # ActiveMQ replaces the statements of a dialect with those of the adapter.
    for dialect in adapter.members("adapter"):
        java_class = dialect.disregard().java_class
        if java_class and not java_class.startswith("org.apache.activemq.") and not is_replaced:
            report.refuse(
                f"{java_class} is Java code, which may encrypt or redirect what is stored. "
                "Remove it if you can do without it.",
                dialect.place,
            )
    for statements in adapter.members("statements"):
        report.add(Verdict.HARMLESS, "the SQL for ActiveMQ's tables", statements.disregard().place)
        for name, usual in _TABLE_NAMES.items():
            if not is_embedded and statements.word(name, usual).upper() != usual:
                report.add(
                    Verdict.WARNING if is_replaced else Verdict.ERROR,
                    f"{name} is not supported: Mantou's tables have fixed names, so brokers in one "
                    "schema serve the same messages. Give each a database or a currentSchema of "
                    f"its own, migrate what ActiveMQ holds, and remove {name}.",
                    statements.place_of(name),
                )


def _names_database(chosen: Options) -> bool:
    return chosen.get("store") not in (None, "memory:")


def _folder(bean: Bean, *names: str) -> Path | None:
    given = [text for name in names if (text := bean.word(name, None))]
    return Path(given[0].removeprefix("file:")) if given else None
