"""Sort the options of a database's URL, which may have been written for a Java driver.

An option is honoured, or is known to change nothing here, or is refused, or else is skipped with a
warning. One that guards the connection, or chooses where the data goes, is never skipped.
"""

import re
from typing import NamedTuple

from mantou.core.model.errors import StoreError
from mantou.store.database.tls import mysql_tls, postgresql_tls
from mantou.store.database.unread_options import UnreadOptions


class SortedOptions(NamedTuple):
    honoured: dict[str, str]  # under one lower-case name for each meaning
    settings: dict[str, str]  # PostgreSQL's, for each session
    tuning: tuple[str, ...]
    skipped: tuple[str, ...]


# They tune a Java driver's buffers, caches, timeouts, logs and conversions of types.
_TUNING = """
    adaptiveFetch adaptiveFetchMaximum adaptiveFetchMinimum allowEncodingChanges autosave
    assumeMinServerVersion binaryTransfer binaryTransferDisable binaryTransferEnable
    cancelSignalTimeout cleanupSavepoints connectTimeout databaseMetadataCacheFields
    databaseMetadataCacheFieldsMiB defaultRowFetchSize disableColumnSanitiser escapeSyntaxCallMode
    gssResponseTimeout hostRecheckSeconds loadBalanceHosts loggerFile loggerLevel loginTimeout
    logLevel logServerErrorDetail logUnclosedConnections maxResultBuffer maxSendBufferSize
    preferQueryMode preparedStatementCacheQueries preparedStatementCacheSizeMiB prepareThreshold
    protocolVersion queryTimeout quoteReturningIdentifiers readOnlyMode receiveBufferSize
    reWriteBatchedInserts sendBufferSize socketTimeout sslResponseTimeout stringtype tcpKeepAlive
    tcpNoDelay unknownLength charSet

    allowLoadLocalInfile allowLocalInfile allowUrlInLocalInfile allowMultiQueries autocommit
    alwaysSendSetIsolation autoDeserialize autoReconnect autoReconnectForPools cacheCallableStmts
    cachePrepStmts cacheResultSetMetadata cacheServerConfiguration callableStmtCacheSize
    characterEncoding characterSetResults connectionAttributes connectionCollation
    connectionTimeZone databaseTerm defaultFetchSize dumpQueriesOnException elideSetAutoCommits
    enableQueryTimeouts failOverReadOnly forceConnectionTimeZoneToSession initialTimeout
    jdbcCompliantTruncation logger logSlowQueries maintainTimeStats maxAllowedPacket maxIdleTime
    maxPoolSize maxQuerySizeToLog maxReconnects minPoolSize netTimeoutForStreamingResults
    noAccessToProcedureBodies nullCatalogMeansCurrent nullDatabaseMeansCurrent paranoid
    permitMysqlScheme permitRedirect pinGlobalTxToPhysicalConnection pool poolName
    poolValidMinDelay prepStmtCacheSize prepStmtCacheSqlLimit profileSQL readOnlyPropagatesToServer
    registerJmxPool relaxAutoCommit retriesAllDown rewriteBatchedStatements serverTimezone
    slowQueryThresholdMillis tcpAbortiveClose tcpKeepCount tcpKeepIdle tcpKeepInterval tcpRcvBuf
    tcpSndBuf timezone tinyInt1isBit transactionIsolation useAffectedRows useBulkStmts
    useCatalogTerm useCompression useCursorFetch useHostsInPrivileges useInformationSchema
    useJDBCCompliantTimezoneShift useLegacyDatetimeCode useLocalSessionState useMysqlMetadata
    useLocalTransactionState useOldAliasMetadataBehavior usePipelineAuth useReadAheadInput
    useResetConnection useServerPrepStmts useTimezone useUnbufferedInput useUnicode
    yearIsDateType zeroDateTimeBehavior
"""
_TUNING_NAMES = frozenset(_TUNING.lower().split())
# With these values an option asks for nothing, or for what Mantou does anyway.
_IDLE_VALUES = {
    "channelbinding": "disable prefer",
    "channel_binding": "disable prefer",
    "gssencmode": "disable allow prefer",
    "sslnegotiation": "postgres",
    "targetservertype": "any primary master preferprimary",
    "target_session_attrs": "any primary read-write",
    "readonly": "false",
    "dnssrv": "false",
    "fallbacktosystemkeystore": "true false",
    "fallbacktosystemtruststore": "true",
    # MySQL's, which people leave in a URL for PostgreSQL.
    **dict.fromkeys(("usessl", "requiressl", "verifyservercertificate"), "false"),
}
# The first pattern that is found in an option's name gives the advice.
_REFUSED = {
    "readonly|read_only|targetserver|target_session|^replication$": "A broker has to write.",
    "binding|gss|auth|credential|password|passwd|rsa|requirepeer|token|ociconfig|^config[.]": (
        "Log in with a password or a client certificate, and guard that with sslmode=verify-full."
    ),
    "ssl|tls|trust|cert|keystore|keymanager|cipher|crypt|fips|secur": (
        "For TLS, use sslmode, sslrootcert, sslcert and sslkey, with PEM files."
    ),
    "factory|interceptors|transform$|plugin|callback|customizer": (
        "It names Java code, which may guard or redirect the connection."
    ),
    "^(current_?)?schema$|search_?path|^options$|catalog$|^role$|^sessionvariables$": (
        "Name the database in the URL's path, and a PostgreSQL schema as currentSchema."
    ),
    "^(pg)?(host|hostaddr|port|dbname)$|^(database|databasename|address|path|protocol|service)$"
    "|socks|proxy|socket$|socketaddress|^pipe$|namedpipe|sharedmemory|dnssrv|jndi": (
        "Write the server and the database before the ?, as //HOST:PORT/DATABASE."
    ),
}
_WORD = re.compile(r"(?:\\.|[^\s\\])+", re.S)
_SETTING = re.compile(r"(?:-c|--)([\w.-]+)=(.*)", re.S)
_ASSIGNMENT = re.compile(r"""(?:'[^']*'|"[^"]*"|[^;'"])+""")


def sort_options(given: UnreadOptions, scheme: str) -> SortedOptions:
    """`scheme` is the URL's, in lower case and with its jdbc: if it has one."""
    settings = {}
    if "postgres" in scheme:
        honoured = postgresql_tls(given) | given.take("host", "passfile", "initsql")
        settings = _server_options(given.pop("options") or "")
        for path in given.take("search_path", "currentschema").values():
            settings["search_path"] = path
        for name in given.take("application_name", "applicationname").values():
            honoured["applicationname"] = name
    else:
        honoured = mysql_tls(given, scheme)
        for socket in given.take("localsocket", "unix_socket").values():
            honoured["unix_socket"] = socket
        if given.flag("allowpublickeyretrieval"):
            honoured["allowpublickeyretrieval"] = "true"
        variables = _ASSIGNMENT.findall(given.pop("sessionvariables") or "")
        statements = [f"SET {each}" for each in variables if each.strip()]
        if statements := [*statements, *given.take("initsql").values()]:
            honoured["initsql"] = ";".join(statements)
    tuning, skipped = [], []
    for name, value in given.rest():
        idle_values = _IDLE_VALUES.get(name.lower(), "").split()
        if name.lower() in _TUNING_NAMES or value.strip().lower() in idle_values:
            tuning.append(name)
        else:
            _refuse_if_weighty(name)
            skipped.append(name)
    return SortedOptions(honoured, settings, tuple(tuning), tuple(skipped))


def _refuse_if_weighty(name: str) -> None:
    for pattern, advice in _REFUSED.items():
        if re.search(pattern, name.lower()):
            raise StoreError(
                f"The database option {name!r} is not supported, and is not safe to pass over. "
                f"{advice} Remove it if you can do without it."
            )


def _server_options(text: str) -> dict[str, str]:
    """Read `-c name=value` and `--name=value` as the server does: a backslash keeps a space."""
    settings = {}
    words = (re.sub(r"\\(.)", r"\1", word) for word in _WORD.findall(text))
    for word in words:
        setting = _SETTING.fullmatch(word + next(words, "") if word == "-c" else word)
        if setting is None:
            raise StoreError(
                "The database option 'options' may hold only settings, each as -c name=value."
            )
        settings[setting[1].replace("-", "_").lower()] = setting[2]
    return settings
