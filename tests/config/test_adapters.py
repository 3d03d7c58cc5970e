"""What lies under <persistenceAdapter>: locks, table names, and the parts of mKahaDB."""

import pytest

from tests.config.files import bean, refusal, usable, write

PG = "jdbc:postgresql://db/shop"
SOURCES = bean("org.apache.commons.dbcp2.BasicDataSource", "pg", url=PG) + bean(
    "org.apache.derby.jdbc.EmbeddedDataSource", "derby", databaseName="derbydb"
)
LEASE = '<locker><lease-database-locker dataSource="#pg"/></locker>'
OWN_LOCKER = f"<locker>{bean('com.example.Zoo', 'zoo')}</locker>"
PREFIX = '<statements><statements tablePrefix="B1_"/></statements>'


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def holding(adapter):
        holder = "persistenceFactory" if adapter.startswith("<journal") else "persistenceAdapter"
        return write(tmp_path, f"<{holder}>{adapter}</{holder}>", beans=SOURCES)

    return holding


def jdbc(inside="", source="pg", attributes="", tag="jdbcPersistenceAdapter"):
    return f'<{tag} dataSource="#{source}" {attributes}>{inside}</{tag}>'


def mkahadb(inside="", part="<kahaDB/>", beside_part=""):
    return (
        '<mKahaDB journalMaxFileLength="1mb"><filteredPersistenceAdapters>'
        f'<filteredKahaDB queue=">" perDestination="true">{beside_part}'
        f"<persistenceAdapter>{part}</persistenceAdapter></filteredKahaDB>"
        f"</filteredPersistenceAdapters>{inside}</mKahaDB>"
    )


@pytest.mark.parametrize(
    ("adapter", "name"),
    [
        (f"<kahaDB>{LEASE}</kahaDB>", "lease-database-locker"),
        (mkahadb(LEASE), "lease-database-locker"),
        (mkahadb(part=f"<kahaDB>{LEASE}</kahaDB>"), "lease-database-locker"),
        (mkahadb(OWN_LOCKER), "com.example.Zoo"),
        (jdbc(OWN_LOCKER, "derby"), "com.example.Zoo"),
        (jdbc("", "derby", 'lockDataSource="#pg"'), "lockDataSource"),
    ],
)
def test_a_lock_that_lies_elsewhere_stops_the_start_unless_a_database_is_the_store(
    file, adapter, name
):
    assert name in refusal(file(adapter))
    assert usable(file(adapter), store=PG).warnings == []


@pytest.mark.parametrize(
    "adapter",
    [
        mkahadb("<locker><shared-file-locker/></locker>"),
        f'<kahaDB useLock="false">{LEASE}</kahaDB>',
        jdbc(LEASE, attributes='lockDataSource="#pg" lockKeepAlivePeriod="5000"'),
        jdbc(LEASE, "derby"),
        jdbc(PREFIX, "derby"),
        jdbc('<statements><statements lockTableName="L" longDataType="INT8"/></statements>'),
        jdbc(f"<adapter><postgresql-jdbc-adapter>{PREFIX}</postgresql-jdbc-adapter></adapter>"),
        jdbc(attributes='journalLogFiles="4" useDatabaseLock="false"', tag="journaledJDBC"),
    ],
)
def test_what_changes_nothing_starts_without_a_word(file, adapter):
    assert usable(file(adapter)).warnings == []


@pytest.mark.parametrize(
    "adapter",
    [
        jdbc(PREFIX),
        jdbc(PREFIX, tag="journaledJDBC"),
        jdbc(f"<jdbcAdapter>{jdbc(PREFIX)}</jdbcAdapter>", tag="journalPersistenceAdapterFactory"),
    ],
)
def test_brokers_that_a_table_prefix_keeps_apart_are_not_given_the_same_tables(file, adapter):
    assert "tablePrefix is not supported" in refusal(file(adapter))
    (warning,) = usable(file(adapter), store=f"{PG}_b1").warnings
    assert "tablePrefix" in warning


@pytest.mark.parametrize(
    ("adapter", "name"),
    [
        (jdbc(f"<adapter>{bean('com.example.Encrypting', 'a')}</adapter>"), "Encrypting"),
        (mkahadb(part="<levelDB/>"), "levelDB"),
        (mkahadb(part='<kahaDB direktory="x"/>'), "Did you mean directory?"),
        (jdbc(attributes='journalLogFile="4"', tag="journaledJDBC"), "journalLogFile"),
    ],
)
def test_what_is_not_known_is_refused_by_name(file, adapter, name):
    assert name in refusal(file(adapter))


@pytest.mark.parametrize(
    ("adapter", "name"),
    [
        (jdbc('<locker><database-locker failIfLocked="true"/></locker>'), "failIfLocked"),
        (mkahadb(beside_part='<usage><storeUsage limit="1gb"/></usage>'), "max_bytes"),
    ],
)
def test_what_is_skipped_is_warned_of(file, adapter, name):
    (warning,) = usable(file(adapter)).warnings
    assert name in warning


def test_data_in_a_folder_of_one_of_mkahadbs_parts_is_noticed(file, tmp_path):
    (tmp_path / "fast/orders").mkdir(parents=True)
    (tmp_path / "fast/orders/db-1.log").write_bytes(b"messages")
    adapter = mkahadb(part=f'<kahaDB directory="{tmp_path}/fast"/>')

    assert usable(file(adapter), start_empty=True).settings.old_store == tmp_path / "fast"
