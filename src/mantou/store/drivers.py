"""Choose a database's driver. Each needs an optional package, so it is imported only when used."""

from importlib import import_module

from mantou.core.model.errors import StoreError
from mantou.store.database.session import Driver
from mantou.store.database.url import DatabaseUrl

_PACKAGES = {"postgresql": "asyncpg", "mysql": "asyncmy"}


def driver_for(url: DatabaseUrl) -> Driver:
    package = _PACKAGES[url.kind]
    try:
        import_module(package)
    except ImportError as error:
        raise StoreError(
            f"A {url.kind} store needs the {package} driver. Install Mantou with its "
            f'"{url.kind}" extra, or run: pip install {package}'
        ) from error
    if url.kind == "postgresql":
        from mantou.store.postgres.driver import PostgresDriver

        return PostgresDriver(url)
    from mantou.store.mysql.driver import MysqlDriver

    return MysqlDriver(url)
