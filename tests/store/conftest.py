import pytest

from mantou.store import open_store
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
