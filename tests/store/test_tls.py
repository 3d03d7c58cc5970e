"""What a URL demands of TLS, on real servers and beside the Java driver that it is for."""

import os
import re
from pathlib import Path
from urllib.parse import quote

import pytest

from mantou.core.model.errors import StoreError
from mantou.store.database.session import SessionError
from mantou.store.database.url import parse_url
from mantou.store.drivers import driver_for
from mantou.store.sql.queries import Query
from tests.config.files import bean, usable, write
from tests.security.certificates import make_certificates
from tests.store.rows import log, put, read, row
from tests.support.databases import PASSWORD, SERVERS, USER, shared
from tests.support.java import compile_java, maven_jars

JDBC = '<persistenceAdapter><jdbcPersistenceAdapter dataSource="#it"/></persistenceAdapter>'
DRIVERS = (
    "org.postgresql:postgresql:42.7.7",
    "org.mariadb.jdbc:mariadb-java-client:3.3.4",
    "com.mysql:mysql-connector-j:8.0.33",
)
# A server without TLS, one whose certificate is for another name, and one with the right name.
PLAIN, MISNAMED, NAMED = "plain", "misnamed", "named"
ANY, ENCRYPTED, VERIFIED, NONE = {PLAIN, MISNAMED, NAMED}, {MISNAMED, NAMED}, {NAMED}, set()
NOT_VALIDATING = "sslfactory=org.postgresql.ssl.NonValidatingFactory"


@pytest.fixture(scope="module")
def secure():
    """Each kind of server with TLS, started on first use. Its keys are in its folder."""
    servers = {}

    def server_of(scheme):
        if scheme not in servers:
            server = SERVERS[scheme]()
            keys = make_certificates(server.folder)
            os.chown(keys / "broker.key", keys.stat().st_uid, -1)
            (keys / "broker.key").chmod(0o600)
            files = {
                "postgresql": "--ssl=on --ssl-cert-file={0}/broker.crt"
                " --ssl-key-file={0}/broker.key --ssl-ca-file={0}/ca.crt",
                "mysql": "--ssl-cert={0}/broker.crt --ssl-key={0}/broker.key --ssl-ca={0}/ca.crt",
            }
            server.options += files[scheme].format(keys).split()
            servers[scheme] = server.__enter__()
        return servers[scheme]

    yield server_of
    for server in servers.values():
        server.close()


@pytest.fixture(scope="module")
def java_connects():
    program = compile_java(Path(__file__).with_name("Connects.java"), jars=maven_jars(*DRIVERS))
    with program.start("Connects") as process:

        def connects(url):
            process.tell(url)
            return process.expect(r"^verdict (\w+)")[1] == "connected"

        yield connects


async def connects(url):
    try:
        (await driver_for(parse_url(url)).connect()).close()
    except SessionError:
        return False
    return True


CASES = {
    "postgresql": [
        ("ssl=false", ANY),
        ("ssl", NONE),
        ("ssl=&sslrootcert={keys}/ca.crt", VERIFIED),
        ("ssl=true&sslrootcert={keys}/stranger.crt", NONE),
        ("ssl=true&sslmode=require", ENCRYPTED),
        ("ssl=true&sslMode=require&sslrootcert={keys}/ca.crt", VERIFIED),
        ("sslmode=VERIFY-CA&sslrootcert={keys}/ca.crt", ENCRYPTED),
        (f"sslmode=require&{NOT_VALIDATING}", ENCRYPTED),
        ("sslmode=require&sslfactory=org.postgresql.ssl.DefaultJavaSSLFactory", NONE),
    ],
    "mariadb": [
        ("useSsl", NONE),
        ("useSSL=true&verifyServerCertificate=false", NONE),
        ("useSsl=true&serverSslCert={keys}/ca.crt", VERIFIED),
        ("useSsl=true&serverSslCert={keys}/stranger.crt", NONE),
        ("useSsl=true&sslMode=trust&serverSslCert={keys}/ca.crt", VERIFIED),
        ("useSsl=1&disableSslHostnameVerification=true&serverSslCert={keys}/ca.crt", ENCRYPTED),
        ("useSsl=true&trustServerCertificate=true", ENCRYPTED),
        ("sslMode=true&serverSslCert={keys}/broker.crt", VERIFIED),
        ("sslMode=trust", ENCRYPTED),
    ],
    "mysql": [
        ("useSSL=false", ANY),
        ("useSSL=true&requireSSL=true", ENCRYPTED),
        ("useSSL=yes&verifyServerCertificate=yes", NONE),
        ("sslMode=REQUIRED&useSSL=false", ENCRYPTED),
        ("sslMode=VERIFY_IDENTITY", NONE),
    ],
}


@pytest.mark.parametrize("product", CASES)
async def test_a_jdbc_url_reaches_the_servers_that_its_own_driver_reaches(
    secure, java_connects, tmp_path, product
):
    scheme = "postgresql" if product == "postgresql" else "mysql"
    plain, server = (parse_url(each.create_database()) for each in (shared(scheme), secure(scheme)))
    places = {
        PLAIN: f"127.0.0.1:{plain.hosts[0][1]}/{plain.database}",
        MISNAMED: f"127.1:{server.hosts[0][1]}/{server.database}",  # 127.0.0.1, otherwise spelt
        NAMED: f"localhost:{server.hosts[0][1]}/{server.database}",
    }
    for options, reached in CASES[product]:
        for kind, place in places.items():
            url = f"jdbc:{product}://{place}?user={USER}&password={PASSWORD}&{options}"
            url = url.format(keys=secure(scheme).folder)
            source = bean("org.apache.commons.dbcp2.BasicDataSource", url=url)
            from_file = usable(write(tmp_path, JDBC, beans=source)).settings.store
            verdicts = java_connects(url), await connects(url), await connects(from_file)
            assert verdicts == (kind in reached,) * 3, (options, kind)


@pytest.mark.parametrize(
    "option", ["useSsl=true", "useSSL=true", "ssl=true", "useSSL=false&sslrootcert=system"]
)
async def test_a_url_that_names_no_java_driver_gets_the_stricter_meaning(stores, secure, option):
    with pytest.raises(StoreError, match="certificate verify failed"):
        await stores(f"{secure('mysql').create_database()}?{option}")


@pytest.mark.parametrize("scheme", SERVERS)
async def test_a_server_is_reached_over_tls_only_if_its_certificate_is_trusted(
    stores, secure, scheme, monkeypatch
):
    server = secure(scheme)
    url = f"{server.create_database()}?sslmode=verify-full&sslrootcert="
    for root in f"{server.folder}/stranger.crt", "system":
        with pytest.raises(StoreError, match="certificate verify failed"):
            await stores(url + root)
    store = await stores(f"{url}{server.folder}/ca.crt")
    await store.commit(put(log(), messages=[row(1)]))
    await store.release()
    monkeypatch.setenv("SSL_CERT_FILE", f"{server.folder}/ca.crt")
    assert await read(await stores(f"{url}system")) == [row(1)]


@pytest.mark.parametrize("scheme", SERVERS)
async def test_a_failure_of_tls_names_its_fix(stores, secure, scheme):
    keys, url = secure(scheme).folder, secure(scheme).create_database()
    misnamed = re.sub("@[^:]+:", "@127.1:", url)
    for attempt, fix in (
        (f"{url}?ssl", "Add the option sslrootcert=FILE"),
        (f"{url}?ssl&sslrootcert={keys}/stranger.crt", "Add the option sslrootcert=FILE"),
        (f"{url}?ssl&sslrootcert=nope.crt", "option sslrootcert: /.*nope.crt cannot be read"),
        (f"{url}?sslmode=require&sslcert=nope.crt", "option sslcert: /.*nope.crt cannot be read"),
        (f"{url}?ssl&sslrootcert={keys}/broker.key", "take PEM files"),
        (f"{misnamed}?ssl&sslrootcert={keys}/ca.crt", "as its certificate names it"),
        (f"{shared(scheme).create_database()}?sslmode=require", "Turn it on there"),
    ):
        with pytest.raises(StoreError, match=fix):
            await stores(attempt)


async def test_mariadb_takes_a_certificate_in_the_url_and_a_choice_of_versions(sessions, secure):
    server = secure("mysql")
    root = quote((server.folder / "ca.crt").read_text(), safe="")
    url = f"{server.create_database()}?useSsl=true&serverSslCert={root}&enabledSslProtocolSuites="
    for version in "TLSv1.2", "TLSv1.3":
        session = await sessions(f"{url}TLSv1.1,{version}")
        assert await session.rows(Query("SHOW STATUS LIKE 'Ssl_version'")) == [
            ("Ssl_version", version)
        ]
