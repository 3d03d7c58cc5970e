"""Read <persistenceAdapter>: which store Mantou uses, and where ActiveMQ kept its own."""

from dataclasses import dataclass, field
from pathlib import Path

from mantou.config.activemq.beans import Bean
from mantou.config.activemq.datasource import database_url, derby_name
from mantou.config.options import Options
from mantou.config.textfiles import is_within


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
    factory = broker.one("persistenceFactory", "journalPersistenceAdapterFactory", "journaledJDBC")
    if factory:
        adapter = adapter or factory
        factory.disregard()
    if not broker.flag("persistent", True) or (adapter and adapter.kind == kinds[3]):
        if adapter:
            adapter.disregard()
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
        return _jdbc(adapter, stated, data, is_replaced="store" in chosen)
    if adapter.kind == "mKahaDB":
        adapter.disregard().report.notice("All destinations share one store.", adapter.place)
        unstated.append(usual / "mKahaDB")
    kahadb = _folder(adapter, "directory")
    if kahadb is None:
        return Persistence(data, old_stores=unstated)
    if stated is None:
        data = kahadb.parent
    elif not is_within(kahadb, data) and not chosen.keys() & {"data", "store"}:
        adapter.report.warn(
            f"Mantou's store is in {data}, not beside {kahadb}. To choose the disk, give --data. "
            "Brokers that stand by for each other on several machines must share a database.",
            adapter.place,
        )
    return Persistence(data, old_stores=[kahadb])


def _jdbc(adapter: Bean, stated: Path | None, data: Path, *, is_replaced: bool) -> Persistence:
    own = _folder(adapter, "dataDirectory", "dataDirectoryFile")
    data = stated or own or data
    sources = [source.disregard() for source in adapter.members("dataSource")]
    derby = derby_name(sources[0]) if sources else "derbydb"
    if derby is None:
        return Persistence(data, None if is_replaced else database_url(sources[0]))
    if not is_replaced:
        adapter.report.notice(
            "Derby needs Java, so Mantou's embedded store takes its place.", adapter.place
        )
    return Persistence(data, old_stores=[(own or data) / derby, data / derby, Path(derby)])


def _folder(bean: Bean, *names: str) -> Path | None:
    given = [text for name in names if (text := bean.word(name, None))]
    return Path(given[0].removeprefix("file:")) if given else None
