import pytest

from mantou.store import open_store
from mantou.store.database.url import parse_url
from mantou.store.drivers import driver_for
from tests.support.databases import shared


@pytest.fixture(params=["embedded", "postgresql", "mysql"])
def url(request):
    """Each kind of store, new and empty."""
    return None if request.param == "embedded" else shared(request.param).create_database()


@pytest.fixture(params=["postgresql", "mysql"])
def server(request):
    return shared(request.param)


@pytest.fixture
async def stores(tmp_path):
    """Open stores, which are released after the test."""
    opened = []

    async def open_one(url=None, *, data=tmp_path / "data", acquire=True, **options):
        opened.append(open_store(url, data, **options))
        if acquire:
            await opened[-1].acquire(on_standby=None)
        return opened[-1]

    yield open_one
    for store in opened:
        await store.release()


@pytest.fixture
async def store(stores, url):
    return await stores(url)


@pytest.fixture
def database(server):
    """The URL of a new database, on each kind of server."""
    return server.create_database()


@pytest.fixture
def proxy(server, proxy_to):
    return proxy_to(server.port)


@pytest.fixture
def proxied(server, database, proxy):
    """The same database, reached through `proxy`."""
    return database.replace(f":{server.port}/", f":{proxy.port}/")


@pytest.fixture
async def sessions():
    """Open connections such as a broker has, to play one that is stuck."""
    opened = []

    async def open_one(url):
        opened.append(await driver_for(parse_url(url)).connect())
        return opened[-1]

    yield open_one
    for session in opened:
        session.close()
