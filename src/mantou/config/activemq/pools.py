"""The properties of a data-source bean, and of the pools around it, as one flat list.

DBCP, HikariCP, c3p0, Tomcat's pool, Druid, Spring's and the drivers' own data sources are known.
What is not listed here goes on as an option of the driver's, and is judged as one.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import javaproperties

from mantou.config.activemq.beans import Bean
from mantou.config.report import Verdict

# They hold the data source that a pool wraps, or a bean with its settings.
_INNER = """
    constructor-arg targetDataSource dataSource poolProperties connectionPoolDataSource
    nestedDataSource xaDataSourceInstance
"""
# They hold options for the driver.
_BAGS = """
    connectionProperties dataSourceProperties properties dbProperties connectProperties
    driverProperties
"""
# They size the pool, test and time its connections, or tune statements that only ActiveMQ sends.
_TUNING = """
    abandonedUsageTracking abandonWhenPercentageFull accessToUnderlyingConnectionAllowed
    acquireIncrement acquireRetryAttempts acquireRetryDelay allowPoolSuspension asyncInit
    alternateUsernameAllowed autoCommit autoCommitOnClose autoCommitOnReturn automaticTestTable
    breakAfterAcquireFailure cacheState checkoutTimeout clearStatementPoolOnReturn commitOnReturn
    connectionErrorRetryAttempts connectionTestQuery connectionTimeout dataSourceName dbType
    debugUnreturnedConnectionStackTraces defaultAutoCommit defaultQueryTimeout description
    defaultTransactionIsolation defaultTransactionIsolationName disconnectionSqlCodes fairQueue
    enableAutoCommitOnReturn evictionPolicyClassName exceptionSorter failFast fastFailValidation
    filters forceIgnoreUnresolvedTransactions healthCheckProperties healthCheckRegistry
    idleConnectionTestPeriod idleTimeout initialConnections initializationFailFast initialPoolSize
    initializationFailTimeout initialSize isolateInternalQueries jdbcInterceptors jmxEnabled jmxName
    keepAlive keepAliveBetweenTimeMillis keepaliveTime leakDetectionThreshold lifo logAbandoned
    logExpiredConnections logValidationErrors maxActive maxAdministrativeTaskTime maxAge
    maxConnectionAge maxConnections maxConnLifetimeMillis maxEvictableIdleTimeMillis maxIdle
    maxIdleTime maxIdleTimeExcessConnections maximumPoolSize maxLifetime maxOpenPreparedStatements
    maxPoolPreparedStatementPerConnectionSize maxPoolSize maxStatements maxStatementsPerConnection
    maxTotal maxWait maxWaitMillis metricRegistry metricsTrackerFactory minEvictableIdleTimeMillis
    minIdle minimumIdle minPoolSize name numHelperThreads numTestsPerEvictionRun phyTimeoutMillis
    poolName poolPreparedStatements preferredTestQuery propertyCycle proxyFilters
    registerConnectionMBean registerMbeans removeAbandoned removeAbandonedOnBorrow
    removeAbandonedOnMaintenance removeAbandonedTimeout removeAbandonedTimeoutMillis
    rollbackOnReturn scheduledExecutor softMinEvictableIdleTimeMillis suppressClose suspectTimeout
    statementCacheNumDeferredCloseThreads testConnectionOnCheckin testConnectionOnCheckout
    testOnBorrow testOnConnect testOnCreate testOnReturn testWhileIdle threadFactory
    timeBetweenEvictionRunsMillis transactionIsolation unreturnedConnectionTimeout
    useGlobalDataSourceStat useUnfairLock validationInterval validationQuery
    validationQueryTimeout validationTimeout validConnectionCheckerClassName
"""
# Settings that come from a place which is not read here.
_ELSEWHERE = "parent factory-bean factory-method configName userOverridesAsString"
_KEYED = re.compile(r"(\w+)\[['\"]?(.*?)['\"]?\]")


@dataclass(slots=True)
class Properties:
    """An outer bean's value replaces an inner one's."""

    classes: list[str] = field(default_factory=list)  # the innermost first
    own: dict[str, str] = field(default_factory=dict)
    for_driver: dict[str, str] = field(default_factory=dict)


def layers(source: Bean) -> list[Bean]:
    """The bean and those that it wraps, the innermost first."""
    found = [source.disregard()]
    for bean in found:
        for name in _INNER.split():
            if not _has_text(bean, name):
                found += (inner.disregard() for inner in bean.members(name) if inner not in found)
    return found[::-1]


def read_properties(source: Bean) -> Properties:
    found = Properties()
    for bean in layers(source):
        if bean.node.tag != "bean":
            # HikariConfig is made from properties, which name the driver's as dataSource.NAME.
            for name, value in _entries(bean, "constructor-arg"):
                bag = found.for_driver if name.startswith("dataSource.") else found.own
                bag[name.removeprefix("dataSource.")] = value
            continue
        found.classes.append(bean.java_class)
        for name in _names(bean):
            _read(bean, name, found)
    for name in found.own.keys() & _TUNING.split():
        del found.own[name]
    return found


def _read(bean: Bean, name: str, found: Properties) -> None:
    keyed = _KEYED.fullmatch(name)
    if name in _TUNING.split():
        bean.report.add(Verdict.HARMLESS, "the pool's tuning", bean.place)
    elif name in _ELSEWHERE.split() or (name in _INNER.split() and _has_text(bean, name)):
        _refuse_unread(bean, name)
    elif name in _BAGS.split():
        found.for_driver.update(_bag(bean, name))
    elif keyed and keyed[1] in _BAGS.split():
        found.for_driver[keyed[2]] = bean.text(name) or ""
    elif name in _INNER.split():
        pass
    elif _has_text(bean, name):
        separator = ";" if "initsql" in name.lower() else ","
        found.own[name] = separator.join(bean.values(name))
    elif members := [member.disregard() for member in bean.members(name)]:
        if name == "driver":
            found.own[name] = members[0].java_class
        else:
            _refuse_unread(bean, name)


def _names(bean: Bean) -> list[str]:
    node = bean.node
    names = [name.removesuffix("-ref") for name in node.attributes]
    names += (
        child.attributes.get("name", "") if child.tag == "property" else child.tag
        for child in node.children
    )
    return list(dict.fromkeys(filter(bean.has, names)))


def _has_text(bean: Bean, name: str) -> bool:
    """Whether a property holds text, as opposed to an object or a reference to one."""
    for child in bean.node.children:
        if name == (child.attributes.get("name") if child.tag == "property" else child.tag):
            inside = [each for each in child.children if each.tag != "description"]
            if inside and inside[0].tag in ("list", "set", "array"):
                inside = inside[0].children
            if "value" in child.attributes or any(each.tag == "value" for each in inside):
                return True
    return name in bean.node.attributes


def _bag(bean: Bean, name: str) -> Iterator[tuple[str, str]]:
    if not _has_text(bean, name):
        for member in bean.members(name):
            yield from _entries(member.disregard(), name)
        return
    for text in bean.values(name):
        if name == "connectionProperties" and "springframework" not in bean.java_class:
            pairs = (pair.partition("=") for pair in re.split("[;\n]", text) if pair.strip())
            yield from ((key.strip(), value.strip()) for key, _, value in pairs)
        else:
            yield from javaproperties.loads(text).items()


def _entries(bag: Bean, name: str) -> Iterator[tuple[str, str]]:
    """Those of <props>, <map> or <util:properties>."""
    node = bag.node
    if node.tag not in ("props", "map", "properties") or "location" in node.attributes:
        _refuse_unread(bag, name)
        return
    for entry in node.children:
        texts = [child.text for child in entry.children if child.tag == "value"]
        text = entry.text if entry.tag == "prop" else entry.attributes.get("value", *texts[:1])
        if text is None or "key" not in entry.attributes:
            _refuse_unread(bag, name)
        else:
            key = bag.context.fill(entry.attributes["key"], entry.place) or ""
            yield key, bag.context.fill(text.strip(), entry.place) or ""


def _refuse_unread(bean: Bean, name: str) -> None:
    bean.report.refuse(
        f"The data source's {name} is not supported as it is written, and may guard the connection "
        "or choose the database. Write each setting as a <property> or a <prop> with a value.",
        bean.place_of(name),
    )
