"""Meeting a database as operators have it: its URL, its settings, and what is in it already."""

import asyncio
import random
import sys

import pytest

from mantou.core.model.address import Kind
from mantou.core.model.errors import StoreError
from mantou.core.persistence.storage import (
    Batch,
    CounterRecord,
    DestinationRecord,
    NoteRecord,
    PositionRecord,
)
from mantou.store import open_store
from mantou.store.database.url import parse_url
from mantou.store.drivers import driver_for
from mantou.store.sql import queries
from mantou.store.sql.queries import Query
from tests.store.brokers import mantou
from tests.store.rows import log, put, read, restart, row, tidy, until, with_lease
from tests.support.databases import PASSWORD, USER, shared
from tests.support.process import free_port


@pytest.mark.parametrize(
    ("text", "shown", "password"),
    [
        ("postgresql://ann:p%2F%40@db/mq", "postgresql://ann@db:5432/mq", "p/@"),
        ("postgres://ann:p@ss@db:1/mq", "postgresql://ann@db:1/mq", "p@ss"),
        ("jdbc:postgresql://a,b:2/q?user=u&password=p", "postgresql://u@a:5432,b:2/q", "p"),
        ("jdbc:mariadb://[::1]/mq", "mysql://[::1]:3306/mq", None),
        (" MySQL://ann@db/m%20q\n", "mysql://ann@db:3306/m q", None),
    ],
)
def test_a_url_is_read_in_the_usual_forms_and_shown_without_its_password(text, shown, password):
    url = parse_url(text)
    assert (str(url), url.password) == (shown, password)


@pytest.mark.parametrize(
    ("url", "refusal"),
    [
        ("jdbc:oracle:thin:ann/secret@db", "no store for 'oracle'"),
        ("sqlserver://ann:secret@db/mq", "no store for 'sqlserver'"),
        ("postgresql://ann:secret@db", "must have the form"),
        ("postgresql://ann:secret/2@db/mq", "write / as %2F"),
        ("postgresql://ann:secret@db:99999/mq", "must have the form"),
        ("postgresql://ann:secret@db/mq?lease_ms=5s", "from 500 to"),
        ("postgresql://ann:secret@db/mq?sslfactory=x", "'sslfactory'"),
        ("postgresql://ann:secret@db/mq?gssEncMode=require", "'gssEncMode'"),
        ("postgresql://ann:secret@db/mq?channel_binding=require", "'channel_binding'"),
        ("postgresql://ann:secret@db/mq?ssl=require", "Give true or false"),
        ("postgresql://ann:secret@db/mq?sslkey=client.pk8", "as PEM"),
        ("postgresql://ann:secret@db/mq?service=other", "'service'"),
        ("postgresql://ann:secret@db/mq?schema=other", "as currentSchema"),
        ("postgresql://ann:secret@db/mq?options=-e", "-c name=value"),
        ("postgresql://ann:secret@db/mq?targetServerType=secondary", "has to write"),
        ("mysql://ann:secret@db/mq?currentSchema=other", "'currentSchema'"),
        ("mysql://ann:secret@db/mq?socksProxyHost=gate", "'socksProxyHost'"),
        ("mysql://ann:secret@db/mq?password2=secret", "'password2'"),
        ("mysql://ann:secret@db/mq?tlsVersions=TLSv1.1", "neither TLSv1.2 nor"),
        ("mariadb://ann:secret@db/mq?credentialType=AWS-IAM", "'credentialType'"),
        ("mariadb://ann:secret@db/mq?enabledSslCipherSuites=x", "'enabledSslCipherSuites'"),
        ("mariadb://ann:secret@db/mq?serverRsaPublicKeyFile=x", "'serverRsaPublicKeyFile'"),
        ("mysql://ann:secret@db/mq?sslmode=strict", "Use disable, prefer"),
        ("mysql://ann:secret@a,b/mq", "takes one host"),
    ],
)
def test_a_url_that_cannot_be_used_is_refused_without_its_password(url, refusal, tmp_path):
    with pytest.raises(StoreError, match=refusal) as error:
        open_store(url, tmp_path)
    assert "secret" not in str(error.value)


@pytest.mark.parametrize(("scheme", "driver"), [("postgresql", "asyncpg"), ("mysql", "asyncmy")])
def test_a_missing_driver_gets_the_command_that_installs_it(scheme, driver, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, driver, None)
    with pytest.raises(StoreError, match=f"pip install {driver}"):
        open_store(f"{scheme}://db/mq", tmp_path)


@pytest.mark.parametrize("mistake", ["password", "port", "database", "tls"])
async def test_a_mistake_in_the_url_stops_the_start(stores, server, database, mistake):
    url = {
        "password": database.replace(PASSWORD, f"{PASSWORD}!"),
        "port": database.replace(str(server.port), str(free_port())),
        "database": f"{database}_absent",
        "tls": f"{database}?sslmode=verify-full",
    }[mistake]
    store = await stores(url, acquire=False)
    with pytest.raises(StoreError, match="Cannot use the database") as error:
        await store.acquire(on_standby=lambda: pytest.fail("It stood by."))
    assert PASSWORD not in str(error.value)


async def test_jdbc_tuning_options_are_named_in_a_warning(stores, database, caplog):
    assert (await stores(f"jdbc:{database}?relaxAutoCommit=true")).healthy
    assert "relaxAutoCommit" in caplog.text


async def test_mariadb_runs_a_urls_own_sql_and_still_commits(stores, sessions):
    server = shared("mysql")
    named, used = server.create_database(), server.create_database()
    url = (
        f"{named}?sessionVariables=autocommit=0,@a='x;y';@b=2"
        f"&initSql=USE {parse_url(used).database}"
    )
    store = await stores(url)
    await store.commit(put(log(), messages=[row(1)]))
    assert server.sql("SELECT seq FROM mantou_messages", used) == ["1"]
    assert server.sql("SELECT epoch FROM mantou_lease", used) == ["1"]
    assert server.sql("SHOW TABLES", named) == []
    assert await (await sessions(url)).rows(Query("SELECT @a, @b")) == [("x;y", 2)]


async def test_names_stay_apart_in_a_database_that_folds_case_and_lacks_unicode(stores, server):
    create = {
        "postgresql": f"CREATE DATABASE narrow OWNER {USER} ENCODING LATIN1 TEMPLATE template0",
        "mysql": "CREATE DATABASE narrow CHARACTER SET latin1 COLLATE latin1_swedish_ci;"
        f"GRANT ALL ON narrow.* TO {USER}",
    }
    server.sql(create[server.scheme])
    store = await stores(server.url("narrow"))
    names = ["bun", "Bun", "bun ", "bún", "bun\0", "饅頭", "🥟", "🥠", "b" * 70_000]
    records = [DestinationRecord(n, Kind.QUEUE, name, 0) for n, name in enumerate(names)]
    await store.commit(put(*records))
    assert await restart(store) == records


@pytest.mark.parametrize(
    ("table", "what"),
    [("ACTIVEMQ_MSGS", "waiting messages"), ("OLD_ACTIVEMQ_ACKS", "durable subscriptions")],
)
async def test_a_new_store_is_refused_beside_activemqs_data_until_that_is_meant(
    stores, sessions, server, database, table, what
):
    activemq = await sessions(database)
    await activemq.script([f"CREATE TABLE {table} (ID BIGINT)", f"INSERT INTO {table} VALUES (7)"])
    with pytest.raises(StoreError, match=f"holds {what}.*mantou migrate.*--start-empty"):
        await stores(database)
    with pytest.raises(RuntimeError, match="mantou_lease"):
        server.sql("SELECT * FROM mantou_lease", database)

    # As a migration leaves it that is killed before its first commit.
    await (await stores(database, start_empty=True)).release()
    with pytest.raises(StoreError, match=f"holds {what}"):
        await stores(database)

    store = await stores(database, start_empty=True)
    await store.commit(put(log()))
    await store.release()
    assert (await stores(database)).healthy
    assert server.sql(f"SELECT ID FROM {table}", database) == ["7"]


async def test_empty_tables_of_activemq_are_no_obstacle(stores, sessions, database):
    await (await sessions(database)).execute("CREATE TABLE ACTIVEMQ_MSGS (ID BIGINT)")
    assert (await stores(database)).healthy


async def test_postgresql_set_not_to_sync_is_warned_of_and_overruled_where_possible(
    stores, sessions, caplog
):
    server = shared("postgresql")  # runs with fsync off
    url = server.create_database()
    server.sql(f"ALTER DATABASE {parse_url(url).database} SET synchronous_commit = off")
    await stores(url)
    assert "fsync = off" in caplog.text
    assert "synchronous_commit = off" in caplog.text
    session = await sessions(url)
    assert await session.execute("SELECT WHERE current_setting('synchronous_commit') = 'on'") == 1


@pytest.fixture
def mariadb():
    """The shared server, whose global settings are put back afterwards."""
    server = shared("mysql")
    yield server
    server.sql("SET GLOBAL innodb_flush_log_at_trx_commit = DEFAULT, max_allowed_packet = DEFAULT")


async def test_mariadb_is_warned_of_only_when_it_is_set_not_to_sync(stores, mariadb, caplog):
    await stores(mariadb.create_database())
    assert caplog.text == ""
    mariadb.sql("SET GLOBAL innodb_flush_log_at_trx_commit = 2")
    await stores(mariadb.create_database())
    assert "innodb_flush_log_at_trx_commit = 2" in caplog.text


async def test_a_small_max_allowed_packet_limits_neither_messages_nor_batches(stores, mariadb):
    mariadb.sql("SET GLOBAL max_allowed_packet = 65536")
    url = mariadb.create_database()
    store = await stores(with_lease(url))
    noise = random.Random(1).randbytes
    sizes = [4_095, 4_096, 4_097, 65_536, 1_000_000, *[100] * 12_000]
    rows = [row(seq, payload=noise(size)) for seq, size in enumerate(sizes, 1)]
    await store.commit(put(log(), NoteRecord(1, "n" * 99_999, noise(99_999)), messages=rows))
    shorter = NoteRecord(1, "n", noise(5_000))
    await store.commit(put(shorter))
    assert (await restart(store))[-1] == shorter
    assert await read(store) == rows

    await store.commit(Batch(deleted=[each[0] for each in rows], records={(NoteRecord, 1): None}))
    await tidy(store)
    assert mariadb.sql("SELECT count(*) FROM mantou_parts", url) == ["0"]


async def test_a_batch_for_many_messages_and_subscribers_is_one_round_trip(
    stores, server, database, proxy, proxied
):
    def batch(first):
        positions = [PositionRecord(n, n, 1, first, 0, 0, 0, b"") for n in range(500)]
        batch = put(log(), *positions, messages=map(row, range(first, first + 1_000)))
        batch.deleted += range(first - 1_000, first)
        return batch

    store = await stores(with_lease(proxied))
    await store.commit(batch(1))
    # It gets no answer, so it can only have been stored if none was needed along the way.
    proxy.swallow_responses()
    commit = asyncio.create_task(store.commit(batch(1_001)))
    oldest = "SELECT min(seq) FROM mantou_messages"
    await until(lambda: server.sql(oldest, database) == ["1001"], "the batch")
    proxy.cut()
    await commit


async def test_an_export_leaves_an_older_format_as_it_is(stores, database, sessions):
    store = await stores(database)
    await store.commit(put(CounterRecord(1, 9)))
    await store.release()
    session = await sessions(database)
    await session.execute("DELETE FROM mantou_format WHERE version > 1")
    exported = await asyncio.to_thread(mantou, "export", "-", "--store", database)
    assert exported.returncode == 0, exported.stderr
    assert await session.run(queries.version(driver_for(parse_url(database)).dialect)) == 1
