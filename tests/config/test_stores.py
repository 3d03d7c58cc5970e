"""Which store a file chooses, and what becomes of ActiveMQ's own."""

import pytest

from mantou.config.errors import ConfigError
from mantou.config.load import load_settings
from mantou.store.database.url import parse_url
from mantou.store.embedded.snapshots import FILE_NAME
from tests.config.files import bean, refusal, usable, write

POOL = "org.apache.commons.dbcp2.BasicDataSource"
JDBC = '<persistenceAdapter><jdbcPersistenceAdapter dataSource="#it"/></persistenceAdapter>'
KAHADB = '<persistenceAdapter><kahaDB directory="${activemq.data}/kahadb"/></persistenceAdapter>'
AWKWARD = "p@ss/w?rd:% é"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("source", "address", "options"),
    [
        (
            bean(POOL, url="jdbc:postgresql://db/shop", username="ann", password=AWKWARD),
            "postgresql://ann@db:5432/shop",
            {},
        ),
        (
            bean(
                POOL,
                url="jdbc:mysql://db:3307/shop?relaxAutoCommit=true&useSSL=true",
                username="ann",
                password=AWKWARD,
                maxTotal="200",
            ),
            "mysql://ann@db:3307/shop",
            {"sslmode": "require"},
        ),
        (
            bean(
                "com.zaxxer.hikari.HikariDataSource",
                jdbcUrl="jdbc:mariadb://db/shop?user=ann&sslMode=VERIFY_IDENTITY",
                password=AWKWARD,
            ),
            "mysql://ann@db:3306/shop",
            {"sslmode": "verify-full"},
        ),
        (
            bean(
                "org.postgresql.ds.PGPoolingDataSource",
                serverName="db",
                portNumber="0",
                databaseName="shop",
                user="ann",
                password=AWKWARD,
                initialConnections="1",
            ),
            "postgresql://ann@db:5432/shop",
            {},
        ),
        (
            bean(
                "com.mchange.v2.c3p0.ComboPooledDataSource",
                jdbcUrl="jdbc:postgresql://a:1,[::1]:2/shop?ssl=true",
                user="ann",
                password=AWKWARD,
            ),
            "postgresql://ann@a:1,[::1]:2/shop",
            {"sslmode": "verify-full"},
        ),
    ],
    ids=["dbcp-postgresql", "dbcp-mysql", "hikari-mariadb", "by-properties", "two-hosts"],
)
def test_a_data_source_bean_becomes_the_store(tmp_path, source, address, options):
    loaded = usable(write(tmp_path, JDBC, beans=source))
    url = parse_url(loaded.settings.store)

    assert (str(url), url.password, url.options) == (address, AWKWARD, options)
    assert loaded.warnings == []


@pytest.mark.parametrize(
    ("source", "name"),
    [
        (bean(POOL, url="jdbc:oracle:thin:ann/hush@db:1521:shop"), "oracle"),
        (bean(POOL, url="jdbc:sqlserver://db;password=hush"), "sqlserver"),
        (bean("com.ibm.db2.jcc.DB2SimpleDataSource", password="hush"), "db2"),
    ],
)
def test_another_database_is_refused_by_name_unless_a_flag_replaces_it(tmp_path, source, name):
    file = write(tmp_path, JDBC, beans=source)

    assert f"The database {name} is not supported" in refusal(file)
    assert "hush" not in refusal(file)
    assert usable(file, store="mysql://db/shop").settings.store == "mysql://db/shop"


def test_a_store_url_is_checked_without_being_repeated():
    error = refusal(None, {"MANTOU_STORE": "mongodb://ann:hush@db/shop"})

    assert "no store for 'mongodb'" in error and "hush" not in error


@pytest.mark.parametrize(
    ("inside", "beans"),
    [
        (JDBC, bean("org.apache.derby.jdbc.EmbeddedDataSource", databaseName="derbydb")),
        (JDBC, bean(POOL, url="jdbc:derby:derbydb;create=true")),
        ("<persistenceAdapter><jdbcPersistenceAdapter/></persistenceAdapter>", ""),
        ("<persistenceFactory><journaledJDBC journalLogFiles='4'/></persistenceFactory>", ""),
    ],
)
def test_embedded_derby_becomes_the_embedded_store_with_a_notice(tmp_path, inside, beans):
    loaded = usable(write(tmp_path, inside, beans=beans))

    assert loaded.settings.store is None
    assert any("embedded store takes its place" in line for line in loaded.notices)


def test_a_broker_without_persistence_is_warned_of(tmp_path):
    loaded = usable(write(tmp_path, attributes='persistent="false"'))

    assert loaded.settings.store == "memory:"
    assert "Persistence is off" in loaded.warnings[0]


def test_only_a_configured_broker_or_one_on_a_database_stands_by(tmp_path):
    assert not usable(None).settings.wait_for_store
    assert usable(None, store="postgresql://db/shop").settings.wait_for_store
    assert usable(write(tmp_path)).settings.wait_for_store


@pytest.fixture
def kahadb(tmp_path):
    folder = tmp_path / "data/kahadb"
    folder.mkdir(parents=True)
    (folder / "db-1.log").write_bytes(b"messages")
    return folder


@pytest.mark.parametrize("inside", [None, "", KAHADB], ids=["no file", "no adapter", "kahaDB"])
def test_a_new_store_beside_activemqs_data_is_refused_with_both_ways_on(tmp_path, kahadb, inside):
    file = None if inside is None else write(tmp_path, inside)

    with pytest.raises(ConfigError, match=r"kahadb holds ActiveMQ's.*mantou migrate.*-start-empty"):
        load_settings(config=file, environment={})
    assert load_settings(config=file, start_empty=True, environment={}).settings.start_empty


def test_activemqs_data_stops_nothing_once_there_is_a_store(tmp_path, kahadb):
    (tmp_path / "data" / FILE_NAME).write_bytes(b"ours")

    assert load_settings(config=write(tmp_path, KAHADB), environment={}).errors == []


def test_a_kahadb_folder_without_a_journal_stops_nothing(tmp_path, kahadb):
    (kahadb / "db-1.log").rename(kahadb / "lock")

    assert load_settings(config=write(tmp_path, KAHADB), environment={}).settings.old_store is None


def test_the_store_is_never_put_into_the_kahadb_folder(tmp_path, kahadb):
    assert "is never changed" in refusal(write(tmp_path, KAHADB), data=kahadb)
