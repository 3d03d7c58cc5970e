"""PostgreSQL's ways of leading elsewhere: schemas, lists of hosts, and PgBouncer."""

import asyncio
import socket

import asyncpg
import pytest

from mantou.core.model.errors import StoreError
from mantou.store.database.url import parse_url
from mantou.store.drivers import driver_for
from mantou.store.postgres import driver as postgres
from mantou.store.sql.queries import Query
from tests.store.rows import log, put, read, row
from tests.support.databases import USER, PostgreSQL, shared
from tests.support.pgbouncer import pgbouncer


@pytest.fixture
def server():
    return shared("postgresql")


@pytest.fixture
def database(server):
    url = server.create_database()
    server.sql(
        f'CREATE SCHEMA second AUTHORIZATION {USER}; CREATE SCHEMA "Odd, one" AUTHORIZATION {USER}',
        url,
    )
    return url


def schemas(server, url):
    return server.sql("SELECT DISTINCT schemaname FROM pg_tables WHERE tablename ~ '^mantou_'", url)


@pytest.mark.parametrize(
    ("option", "schema"),
    [
        ("", "public"),
        ("currentSchema=SECOND,public", "second"),
        ("currentSchema=$user, second", "second"),
        ("currentSchema=%22Odd,%20one%22", "Odd, one"),
        ("options=-c%20search_path=second", "second"),
        ("options=-c+jit=off+--search-path=%22Odd,%5C%20one%22", "Odd, one"),
        ("options=-csearch_path=public&currentSchema=second", "second"),
        ("initSql=SET SCHEMA 'second'", "second"),
    ],
)
async def test_the_tables_go_to_the_schema_that_the_url_chooses(
    stores, server, database, option, schema
):
    await stores(f"{database}?{option}")
    assert schemas(server, database) == [schema]


@pytest.mark.parametrize(
    ("path", "refusal"),
    [
        ("second,public", "begins with the schema 'second'.*tables in 'public'"),
        ("absent,public", "schema 'absent'.*does not exist"),
        ("absent", "schema 'absent'.*does not exist"),
    ],
)
async def test_another_brokers_tables_further_along_the_path_are_not_served(
    stores, server, database, path, refusal
):
    await (await stores(database)).release()
    with pytest.raises(StoreError, match=refusal):
        await stores(f"{database}?currentSchema={path}")
    server.sql(f"ALTER DATABASE {parse_url(database).database} SET search_path = {path}")
    with pytest.raises(StoreError, match=refusal):
        await stores(database)
    assert schemas(server, database) == ["public"]


async def test_a_broker_with_tables_of_its_own_keeps_them_whatever_follows(stores, database):
    second = await stores(f"{database}?currentSchema=second,public")
    await second.commit(put(log(), messages=[row(1)]))
    await second.release()
    assert await read(await stores(database)) == []
    assert await read(await stores(f"{database}?currentSchema=second,public")) == [row(1)]


async def test_a_role_that_the_url_takes_on_owns_the_tables_and_can_take_over(
    stores, sessions, server, database
):
    role = f"owner_of_{parse_url(database).database}"
    server.sql(f"CREATE ROLE {role} ROLE {USER}; GRANT ALL ON SCHEMA public TO {role}", database)
    url = f"{database}?options=-c role={role}"
    await (await stores(url)).release()
    await (await sessions(url)).become_writer()
    await (await stores(url)).commit(put(log()))
    owners = "SELECT DISTINCT tableowner FROM pg_tables WHERE tablename ~ '^mantou_'"
    assert server.sql(owners, database) == [role]


@pytest.fixture
def silent():
    """An address that takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"127.0.0.1:{listener.getsockname()[1]}"


async def test_the_primary_is_found_behind_silent_hosts_and_a_standby(
    stores, database, silent, monkeypatch
):
    monkeypatch.setattr(postgres, "CONNECT_TIMEOUT_S", 1)
    with PostgreSQL() as standby:
        standby.sql(f"CREATE DATABASE {parse_url(database).database}")
        standby.stop()
        (standby.folder / "data/standby.signal").touch()
        standby.start()
        others = f"{silent},127.0.0.1:{standby.port}"
        store = await stores(database.replace("@", f"@{others},"))
        await store.commit(put(log(), messages=[row(1)]))
        assert await read(store) == [row(1)]

        url = parse_url(database)
        with pytest.raises(StoreError, match=f"at {silent}, it did not answer.*it is a standby"):
            await stores(database.replace(f"127.0.0.1:{url.hosts[0][1]}", others))


async def test_a_caller_that_gives_up_on_a_silent_host_does_not_meet_it_again(database, silent):
    driver = driver_for(parse_url(database.replace("@", f"@{silent},")))
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(driver.connect(), 0.1)
    for _ in range(2):
        session = await asyncio.wait_for(driver.connect(), postgres.CONNECT_TIMEOUT_S - 1)
        assert await session.rows(Query("SELECT 1")) == [(1,)]
        session.close()


async def test_brokers_serve_and_take_over_through_pgbouncer_in_session_mode(
    stores, server, database
):
    # With this setting, a schema that came with the login would be dropped.
    with pgbouncer(server, pool_mode="session", ignore_startup_parameters="search_path") as port:
        url = database.replace(f":{server.port}/", f":{port}/") + "?currentSchema=second"
        first, second = await stores(url), await stores(url, acquire=False)
        standing_by = asyncio.Event()
        takeover = asyncio.create_task(second.acquire(on_standby=standing_by.set))
        await standing_by.wait()
        await first.commit(put(log(), messages=[row(1)]))
        await first.release()
        await takeover
        await second.commit(put(messages=[row(2)]))
        assert await read(second) == [row(1), row(2)]
        await second.release()
    assert schemas(server, database) == ["second"]


@pytest.mark.parametrize("mode", ["transaction", "statement"])
@pytest.mark.parametrize(("servers", "round_robin"), [(1, 0), (2, 1), (3, 1)])
async def test_pgbouncer_in_another_mode_is_refused_by_name_and_left_clean(
    stores, server, database, mode, servers, round_robin
):
    with pgbouncer(server, pool_mode=mode, server_round_robin=round_robin) as port:
        url = database.replace(f":{server.port}/", f":{port}/")
        others = [await asyncpg.connect(url) for _ in range(servers)]
        await asyncio.gather(*(other.execute("SELECT pg_sleep(0.2)") for other in others))
        with pytest.raises(StoreError, match=r"PgBouncer.*pool_mode = session"):
            await stores(f"{url}?currentSchema=second")
        left = (
            "SELECT FROM pg_settings WHERE name IN ('search_path', 'enable_seqscan')"
            " AND source = 'session' UNION ALL SELECT FROM pg_prepared_statements"
        )
        for other in others:
            assert await other.execute(left) == "SELECT 0"
            await other.close()
    assert schemas(server, database) == []
