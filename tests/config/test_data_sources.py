"""Nothing in a data source that guards its connection, or chooses its tables, is passed over."""

import pytest

from mantou.store.database.url import parse_url
from tests.config.files import bean, refusal, usable, with_script, write

DBCP = "org.apache.commons.dbcp2.BasicDataSource"
HIKARI = "com.zaxxer.hikari.HikariDataSource"
C3P0 = "com.mchange.v2.c3p0.ComboPooledDataSource"
TOMCAT = "org.apache.tomcat.jdbc.pool.DataSource"
DRUID = "com.alibaba.druid.pool.DruidDataSource"
SPRING = "org.springframework.jdbc.datasource.DriverManagerDataSource"
PG_BEAN = "org.postgresql.ds.PGSimpleDataSource"
PG, MYSQL, MARIADB = (f"jdbc:{name}://db/shop" for name in ("postgresql", "mysql", "mariadb"))
JDBC = '<persistenceAdapter><jdbcPersistenceAdapter dataSource="#it"/></persistenceAdapter>'
PROPS = '<props><prop key="sslmode">${mode}</prop></props>'


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def holding(source, name, inside):
    return source.removesuffix("</bean>") + f'<property name="{name}">{inside}</property></bean>'


def made_from(java_class, inside):
    return f'<bean id="it" class="{java_class}"><constructor-arg>{inside}</constructor-arg></bean>'


def store(folder, source):
    loaded = usable(write(folder, JDBC, beans=source), {"mode": "verify-full"})
    assert loaded.warnings == []
    return parse_url(loaded.settings.store)


@pytest.mark.parametrize(
    "source",
    [
        bean(DBCP, url=f"{PG}?ssl"),
        bean(DBCP, url=f"{PG}?ssl="),
        bean(DBCP, url=PG, connectionProperties="tcpKeepAlive=true; ssl"),
        bean(DBCP, url=f"{PG}?sslmode=verify-full", connectionProperties="sslmode=disable"),
        bean(DBCP, url=f"{MYSQL}?sslMode=DISABLED", connectionProperties="sslMode=VERIFY_IDENTITY"),
        bean(DBCP, url=f"{MARIADB}?useSsl=true"),
        bean(DBCP, url=f"{MYSQL}?useSSL=true", driverClassName="org.mariadb.jdbc.Driver"),
        bean(PG_BEAN, url=f"{PG}?sslmode=disable", sslMode="verify-full"),
        bean(PG_BEAN, databaseName="shop", ssl="true"),
        bean(HIKARI, jdbcUrl=PG, **{"dataSourceProperties[sslmode]": "verify-full"}),
        holding(bean(HIKARI, jdbcUrl=PG), "dataSourceProperties", PROPS),
        holding(bean(C3P0, jdbcUrl=PG), "properties", PROPS),
        holding(bean(TOMCAT, url=PG), "dbProperties", PROPS),
        holding(bean(SPRING, url=PG), "connectionProperties", PROPS),
        holding(bean(SPRING, url=PG), "connectionProperties", "<value>user=a\nssl=true</value>"),
        holding(
            bean(DRUID, url=PG), "connectProperties", '<map><entry key="ssl" value="true"/></map>'
        ),
        holding(bean(HIKARI, jdbcUrl=PG), "dataSourceProperties", '<ref bean="bag"/>')
        + '<properties id="bag"><prop key="ssl">true</prop></properties>',
        holding(
            bean(HIKARI, dataSourceClassName=PG_BEAN),
            "dataSourceProperties",
            '<props><prop key="databaseName">shop</prop><prop key="ssl">true</prop></props>',
        ),
        holding(bean(TOMCAT), "poolProperties", bean("PoolProperties", "in", url=f"{PG}?ssl")),
        made_from(
            HIKARI,
            holding(bean("HikariConfig", "in", jdbcUrl=PG), "dataSourceProperties", PROPS),
        ),
        made_from(
            HIKARI,
            f'<props><prop key="jdbcUrl">{PG}</prop><prop key="dataSource.ssl">true</prop></props>',
        ),
        holding(
            bean("LazyConnectionDataSourceProxy"),
            "targetDataSource",
            holding(bean(HIKARI, "pool"), "dataSource", bean(PG_BEAN, "in", url=f"{PG}?ssl")),
        ),
    ],
)
def test_a_demand_for_tls_is_kept_wherever_it_is_written(tmp_path, source):
    url = store(tmp_path, source)
    assert (url.database, url.options["sslmode"]) == ("shop", "verify-full")


@pytest.mark.parametrize(
    ("properties", "mode"),
    [
        ({"url": f"{PG}?ssl=false"}, None),  # which its driver reads as prefer
        ({"url": f"{PG}?ssl=true&sslfactory=org.postgresql.ssl.NonValidatingFactory"}, "require"),
        ({"url": f"{MYSQL}?useSSL=TRUE", "driverClassName": "com.mysql.jdbc.Driver"}, "verify-ca"),
        ({"url": f"{MYSQL}?useSSL=true", "driverClassName": "com.mysql.cj.jdbc.Driver"}, "require"),
    ],
)
def test_an_option_means_what_it_means_to_the_driver_that_is_named(tmp_path, properties, mode):
    assert store(tmp_path, bean(DBCP, **properties)).options.get("sslmode") == mode


def test_a_trust_store_of_the_jvms_is_not_replaced_by_the_machines(tmp_path):
    java = {"ACTIVEMQ_OPTS": "-Djavax.net.ssl.trustStore=few.jks"}

    def file(url):
        return write(tmp_path, JDBC, beans=bean(DBCP, url=url))

    for url in (
        f"{MARIADB}?useSsl=true",
        f"{PG}?sslfactory=org.postgresql.ssl.DefaultJavaSSLFactory",
    ):
        assert "javax.net.ssl.trustStore" in refusal(file(url), java)
        assert usable(file(f"{url}&sslrootcert=db.pem"), java)

    with_script(tmp_path, f'ACTIVEMQ_SSL_OPTS="{java["ACTIVEMQ_OPTS"]}"')
    assert "name it as sslrootcert" in refusal(file(f"{MARIADB}?useSsl=true"))


def test_a_certificate_on_the_class_path_is_found_in_conf(tmp_path):
    url = store(tmp_path, bean(DBCP, url=f"{MARIADB}?useSsl&serverSslCert=classpath:db.pem"))
    assert url.options["sslrootcert"] == str(tmp_path / "conf/db.pem")


@pytest.mark.parametrize(
    ("source", "database", "path", "sql"),
    [
        (bean(DBCP, url=f"{PG}?options=-c+search_path%3Dmq"), "shop", "mq", None),
        (bean(DBCP, url=f"{PG}?currentSchema=a", defaultSchema="Mq"), "shop", '"Mq"', None),
        (bean(DBCP, url=PG, defaultCatalog="other"), "shop", None, None),
        (bean(PG_BEAN, databaseName="shop", currentSchema="mq"), "shop", "mq", None),
        (
            holding(bean(HIKARI, schema="mq"), "dataSource", bean(PG_BEAN, "in", url=PG)),
            "shop",
            '"mq"',
            None,
        ),
        (bean(HIKARI, jdbcUrl=MYSQL, catalog="mq", schema="other"), "mq", None, None),
        (bean(HIKARI, jdbcUrl=f"{MYSQL}?databaseTerm=SCHEMA", schema="mq"), "mq", None, None),
        (bean(HIKARI, jdbcUrl=PG, connectionInitSql="SET ROLE mq"), "shop", None, "SET ROLE mq"),
        (bean(TOMCAT, url=MYSQL, initSQL="USE mq"), "shop", None, "USE mq"),
        (
            holding(
                bean(DBCP, url=PG),
                "connectionInitSqls",
                "<list><value>SELECT 1</value><value>SET search_path = mq</value></list>",
            ),
            "shop",
            None,
            "SELECT 1;SET search_path = mq",
        ),
    ],
)
def test_a_choice_of_tables_is_kept_wherever_it_is_written(tmp_path, source, database, path, sql):
    url = store(tmp_path, source)
    found = url.database, url.settings.get("search_path"), url.options.get("initsql")
    assert found == (database, path, sql)


@pytest.mark.parametrize(
    ("source", "login"),
    [
        (bean(DBCP, url=f"{PG}?user=ann&password=a+b%26", username="bob"), ("ann", "a b&")),
        (bean(DBCP, url=f"{MARIADB}?user=ann&password=a+b%26"), ("ann", "a+b%26")),
        (bean(DBCP, url=f"{MYSQL}?user=ann", username="bob", password=" b "), ("bob", " b ")),
        (bean(C3P0, jdbcUrl=PG, overrideDefaultUser="ann", user="bob"), ("ann", None)),
    ],
)
def test_the_login_is_the_one_that_the_driver_would_use(tmp_path, source, login):
    url = store(tmp_path, source)
    assert (url.user, url.password) == login


def test_a_drivers_bean_may_list_several_servers(tmp_path):
    source = bean(PG_BEAN, databaseName="shop", portNumbers="1, 2")
    source = holding(source, "serverNames", "<array><value>a</value><value>b</value></array>")
    assert store(tmp_path, source).hosts == (("a", 1), ("b", 2))


@pytest.mark.parametrize(
    ("source", "name"),
    [
        (bean(DBCP, url=f"{PG}?password=hush&gssEncMode=require"), "gssEncMode"),
        (bean(DBCP, url=PG, connectionProperties="channelBinding=require"), "channelBinding"),
        (bean(DBCP, url=f"{PG}?sslMode=disable", connectionProperties="sslmode=require"), "differ"),
        (bean(DBCP, url=f"{PG}?useSSL=true"), "useSSL"),
        (bean(DBCP, url=f"{PG}?sslfactory=com.example.Pinned"), "sslfactory"),
        (bean(DBCP, url=f"{PG}?socketFactory=com.example.Tunnel"), "socketFactory"),
        (bean(DBCP, url=f"{MYSQL}?trustCertificateKeyStoreUrl=file:t"), "KeyStoreUrl"),
        (bean(DBCP, url=PG, defaultReadOnly="true"), "readOnly"),
        (bean(DBCP, url=PG, driverClassName="com.example.Driver"), "com.example.Driver"),
        (bean(DBCP, url=PG, connectionFactoryClassName="x"), "connectionFactoryClassName"),
        (bean(DBCP, url=PG, defaultSchema="a", connectionInitSqls="SET SCHEMA 'b'"), "initial SQL"),
        (bean(PG_BEAN, databaseName="shop", sslHostnameVerifier="x"), "sslHostnameVerifier"),
        (bean(PG_BEAN, url=PG, databaseName="other"), "databaseName"),
        (bean(C3P0, jdbcUrl=PG, connectionCustomizerClassName="x"), "connectionCustomizer"),
        (bean(DRUID, url=PG, connectionProperties="config.decrypt=true"), "config.decrypt"),
        (holding(bean(DRUID, url=PG), "passwordCallback", bean("Vault", "in")), "passwordCallback"),
        (
            holding(bean(C3P0, jdbcUrl=PG), "properties", '<properties location="db.properties"/>'),
            "properties is not supported",
        ),
        (
            made_from(SPRING, f"<value>{PG}?password=hush</value>").replace(
                "</bean>", f'<property name="url" value="{PG}"/></bean>'
            ),
            "constructor-arg",
        ),
    ],
)
def test_what_cannot_be_honoured_and_may_guard_or_redirect_is_refused_by_name(
    tmp_path, source, name
):
    error = refusal(write(tmp_path, JDBC, beans=source))
    assert name in error
    assert "hush" not in error


def test_tuning_is_harmless_and_anything_else_is_warned_of(tmp_path):
    source = bean(
        DBCP,
        url=f"{PG}?prepareThreshold=0&gssEncMode=disable&useSSL=false&targetServerType=primary&colour=red",
        maxTotal="9",
        defaultReadOnly="false",
    )
    loaded = usable(write(tmp_path, JDBC, beans=source))

    (warning,) = loaded.warnings
    assert "colour" in warning
    assert loaded.settings.store == PG
