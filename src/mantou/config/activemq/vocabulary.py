"""What ActiveMQ understands and Mantou does not act on, sorted by what its absence does.

What is honoured is not listed: the readers ask for it by name. Anything in neither place is a typo.
"""

import re
from typing import NamedTuple

from mantou.config.report import Verdict


class Gap(NamedTuple):
    verdict: Verdict
    advice: str
    # The values, in lower case, at which it does nothing in ActiveMQ either.
    idle_at: tuple[str, ...] = ("", "false", "0", "-1")


_AUDIT = "enableAudit maxAuditDepth maxProducersToAudit"
_USAGE = "name parent percentUsageMinDelta pollingTime usagePortion executor limiter store total"
_LOCKING = """
    lockKeepAlivePeriod stopOnError scheduledThreadPoolExecutor
    brokerName brokerService usageManager
"""
_JOURNAL = f"""
    # A journal in front of the database, to which we write directly
    {_LOCKING} journal useJournal useQuickJournal journalLogFiles journalLogFileSize
    journalThreadPriority checkpointInterval taskRunnerFactory useDedicatedTaskRunner
    createTablesOnStartup
"""

# What changes nothing here, under the reason why.
_HARMLESS: dict[str, str] = {
    "broker": """
        # The JVM, its threads, and its life cycle
        useShutdownHook start startAsync brokerContext dedicatedTaskRunner virtualThreadTaskRunner
        taskRunnerFactory taskRunnerPriority persistenceTaskRunnerFactory persistenceThreadPriority
        ioExceptionHandler restartAllowed systemExitOnShutdown systemExitOnShutdownExitCode
        useLoggingForShutdownErrors destroyApplicationContextOnStop
        destroyApplicationContextOnShutdown vmConnectorURI
        # JMX and its statistics
        useJmx brokerObjectName adminView enableStatistics mbeanInvocationTimeout
        populateUserNameInMBeans
        # Where and how ActiveMQ keeps its own files
        tmpDataDirectory tempDataStore schedulerDirectory schedulerDirectoryFile jobSchedulerStore
        storeOpenWireVersion adjustUsageLimits schedulePeriodForDiskUsageCheck
        diskUsageCheckRegrowThreshold
        # How it shares out its heap, and paces its clean-up
        splitSystemUsageForProducersConsumers producerSystemUsagePortion consumerSystemUsagePortion
        maxPurgedDestinationsPerSweep timeBeforePurgeTempDestinations
        # JMSXUserID is always the name that was authenticated
        useAuthenticatedPrincipalForJMSXUserID
        # Only for networks of brokers, which stop the start
        brokerId monitorConnectionSplits networkConnectorStartAsync useVirtualDestSubs
        useVirtualDestSubsOnCreation
        # Left over from a replication that ActiveMQ has removed
        passiveSlave waitForSlave waitForSlaveTimeout shutdownOnSlaveFailure shutdownOnMasterFailure
    """,
    "policyEntry": f"""
        # Its cursors, which page messages in and catch their own duplicates
        {_AUDIT} maxQueueAuditDepth sendDuplicateFromStoreToDLQ cursorMemoryHighWaterMark useCache
        maxPageSize maxBrowsePageSize maxExpirePageSize pendingSubscriberPolicy minimumMessageSize
        reduceMemoryFootprint doOptimzeMessageStorage optimizeMessageStoreInFlightLimit
        # Which thread delivers, and how often it logs or sweeps
        optimizedDispatch lazyDispatch blockedProducerWarningInterval expireMessagesPeriod
        # A redelivery is always marked, also across a restart
        persistJMSRedelivered
        # Statistics in JMX, and networks of brokers
        useTopicSubscriptionInflightStats advancedMessageStatisticsEnabled
        advancedNetworkStatisticsEnabled gcWithNetworkConsumers networkBridgeFilterFactory
    """,
    "transportConnector": """
        # Threads and logs. No stack trace is ever sent.
        disableAsyncDispatch enableStatusMonitor taskRunnerFactory warnOnRemoteClose
        displayStackTrace
        # They tell clients of the other brokers in a network
        auditNetworkProducers publishedAddressPolicy updateClusterClients updateClusterFilter
        updateClusterClientsOnRemove rebalanceClusterClients
    """,
    "kahaDB": f"""
        # Our store is always locked, checksummed and synced, and stores a repeated send once
        {_LOCKING} databaseLockedWaitDelay checksumJournalFiles enableJournalDiskSyncs
        journalDiskSyncInterval journalDiskSyncStrategy enableIndexDiskSyncs
        failoverProducersAuditDepth maxFailoverProducersToTrack
        # KahaDB's own journal and index
        archiveCorruptedIndex checkForCorruptJournalFiles checkpointInterval cleanupInterval
        cleanupOnStop compactAcksAfterNoGC directoryArchive compactAcksIgnoresStoreGrowth
        concurrentStoreAndDispatchQueues concurrentStoreAndDispatchTopics enableAckCompaction
        enableIndexPageCaching enableIndexRecoveryFile enableIndexWriteAsync indexCacheSize
        enableSubscriptionStatistics forceRecoverIndex ignoreMissingJournalfiles indexDirectory
        indexLFUEvictionFactor indexWriteBatchSize journalMaxFileLength maxAsyncJobs
        journalMaxWriteBatchSize preallocationScope preallocationStrategy useIndexLFRUEviction
    """,
    "mKahaDB": f"""
        # Its journal of transactions across stores. Ours is one store.
        {_LOCKING} transactionStore journalMaxFileLength journalWriteBatchSize
        journalCleanupInterval checkForCorruption
    """,
    "filteredKahaDB": "queue topic tempQueue tempTopic destination perDestination",
    "journaledJDBC": _JOURNAL,
    "journalPersistenceAdapterFactory": _JOURNAL,
    "jdbcPersistenceAdapter": f"""
        # Whoever uses our tables holds the lease that lies in them
        {_LOCKING} lockAcquireSleepInterval
        # ActiveMQ's own tables and statements
        {_AUDIT} auditRecoveryDepth changeAutoCommitAllowed cleanupPeriod directory
        createTablesOnStartup maxRows networkTimeout queryTimeout transactionIsolation wireFormat
    """,
    "systemUsage": "name parent executor checkLimitsLogLevel",
    "memoryUsage": f"{_USAGE} percentOfJvmHeap",
    "storeUsage": _USAGE,
    "tempUsage": _USAGE,
    "sharedDeadLetterStrategy": _AUDIT,
    "individualDeadLetterStrategy": _AUDIT,
    "discarding": f"{_AUDIT} deadLetterQueue",
    "virtualTopic": """
        # Copies are always stored in one write. `local` is for networks of brokers.
        concurrentSend transactedSend local
    """,
    # ActiveMQ never reads copyMessage.
    "compositeQueue": "concurrentSend copyMessage",
    "compositeTopic": "concurrentSend copyMessage",
    "redeliveryPolicy": "preDispatchCheck",  # read by clients only
    "jaasAuthenticationPlugin": "discoverLoginConfig",
    "sslContext": """
        # A store's first bytes tell its type. The algorithms name classes of Java's.
        keyStoreType trustStoreType keyStoreAlgorithm trustStoreAlgorithm secureRandomAlgorithm
    """,
}


def harmless(kind: str) -> list[str]:
    return re.sub("#.*", "", _HARMLESS.get(kind, "")).split()


_WARN, _STOP = Verdict.WARNING, Verdict.ERROR
_STRANDED = "Messages meant for the other side would stay here. Remove it"
_NO_ADVISORY = Gap(_WARN, "That advisory is not sent. The metrics have the counts.")
_FEDERATION = Gap(_STOP, f"{_STRANDED}, and connect those clients to this broker.")
_JAVA_CODE = Gap(_STOP, "It runs Java code, which may route or guard messages. Remove it to go on.")
_AT_ONCE = Gap(_WARN, "Delivery begins with the first consumer.")
_AS_USERS = Gap(_STOP, "Write each account as an <authenticationUser> in <users>.")
_NO_MIRRORS = Gap(_STOP, 'No copies would be made. Use <compositeQueue forwardOnly="false">.')
_ON = ("", "true")
_ONE_USAGE = Gap(_WARN, "The limits of <systemUsage> apply to all.")
_GROUP_CLASS = Gap(
    _STOP,
    "It decides which users the groups match. Remove it, if they are those of groups.properties.",
    ("", "org.apache.activemq.jaas.groupprincipal"),
)
_GROUPS = Gap(_WARN, "A queue remembers the consumers of max_message_groups groups.", ("cached",))
_WRAPPED = Gap(_STOP, "Write the inner policy alone. ActiveMQ.Retain works beside any.")
_NO_ARCHIVE = Gap(_WARN, "The setting retention keeps a topic's history.")
_FAILS_IF_LOCKED = {
    "failIfLocked": Gap(_WARN, 'A second broker stands by, unless wait_for_store="false".'),
}

# By element and property. An empty list is harmless.
UNSUPPORTED: dict[str, dict[str, Gap]] = {
    "broker": {
        "networkConnectors": _FEDERATION,
        "networkConnectorURIs": _FEDERATION,
        "proxyConnectors": _FEDERATION,
        "jmsBridgeConnectors": Gap(_STOP, f"{_STRANDED}, and run the bridge as a client."),
        "messageAuthorizationPolicy": _JAVA_CODE,
        "destinationFactory": _JAVA_CODE,
        "regionBroker": _JAVA_CODE,
        "services": _JAVA_CODE,
        "useMirroredQueues": _NO_MIRRORS,
        "useTempMirroredQueues": _NO_MIRRORS,
        "rejectDurableConsumers": Gap(_STOP, "Anyone could subscribe durably. Remove it to go on."),
        "deleteAllMessagesOnStartup": Gap(
            _WARN, 'Messages are kept; persistent="false" keeps none.'
        ),
        "allowTempAutoCreationOnSend": Gap(_WARN, "A deleted temporary destination refuses sends."),
        "anonymousProducerAdvisorySupport": _NO_ADVISORY,
        "keepDurableSubsActive": Gap(
            _WARN, "Non-persistent messages too are kept for offline durable subscribers.", _ON
        ),
        "rollbackOnlyOnAsyncException": Gap(
            _WARN, "A transaction with a refused send is always rolled back whole.", _ON
        ),
        "cacheTempDestinations": Gap(_WARN, "A temporary destination ends with its connection."),
        "producerSystemUsage": _ONE_USAGE,
        "consumerSystemUsage": _ONE_USAGE,
    },
    "policyEntry": {
        "advisoryForConsumed": _NO_ADVISORY,
        "advisoryForDelivery": _NO_ADVISORY,
        "advisoryForDispatched": _NO_ADVISORY,
        "advisoryForDiscardingMessages": _NO_ADVISORY,
        "advisoryForFastProducers": _NO_ADVISORY,
        "advisoryForSlowConsumers": _NO_ADVISORY,
        "advisoryWhenFull": _NO_ADVISORY,
        "sendAdvisoryIfNoConsumers": _NO_ADVISORY,
        "consumersBeforeDispatchStarts": _AT_ONCE,
        "timeBeforeDispatchStarts": _AT_ONCE,
        "strictOrderDispatch": Gap(
            _WARN, "Consumers take turns. An exclusive one gets everything."
        ),
        "slowConsumerStrategy": Gap(_WARN, "Slow consumers stay connected. See pending_limit."),
        "maxDestinations": Gap(_WARN, "The setting max_destinations limits the whole broker."),
        "storeUsageHighWaterMark": Gap(_WARN, "The setting max_bytes limits one destination."),
        "allowTempDestinationStealing": Gap(_WARN, "A temporary destination stays its maker's."),
        "messageGroupMapFactoryType": _GROUPS,
        "messageInterceptorStrategy": Gap(_STOP, "It changes messages. Remove it to go on."),
    },
    "cachedMessageGroupMapFactory": {"cacheSize": _GROUPS},
    "transportConnector": {
        "discoveryUri": Gap(_WARN, "Give clients this broker's address, in a failover: URL."),
        "discoveryAgent": Gap(_WARN, "Give clients this broker's address, in a failover: URL."),
        "messageAuthorizationPolicy": _JAVA_CODE,
    },
    "managementContext": {
        "createConnector": Gap(_WARN, "Jolokia and the metrics have the figures of remote JMX."),
    },
    "kahaDB": {
        "archiveDataLogs": _NO_ARCHIVE,
        "purgeRecoveredXATransactionStrategy": Gap(
            _WARN, "A prepared branch waits for its transaction manager.", ("", "never")
        ),
    },
    "journaledJDBC": {"journalArchiveDirectory": _NO_ARCHIVE},
    "journalPersistenceAdapterFactory": {"journalArchiveDirectory": _NO_ARCHIVE},
    "filteredKahaDB": {"usage": Gap(_WARN, "The setting max_bytes limits one destination.")},
    "shared-file-locker": _FAILS_IF_LOCKED,
    "database-locker": _FAILS_IF_LOCKED,
    "lease-database-locker": _FAILS_IF_LOCKED,
    "transact-database-locker": _FAILS_IF_LOCKED,
    "jdbcPersistenceAdapter": {
        "useExternalMessageReferences": Gap(_WARN, "Bodies are kept in the database."),
    },
    "systemUsage": {
        "jobSchedulerUsage": Gap(_WARN, "storeUsage and max_scheduled_messages bound schedules."),
    },
    "storeUsage": {"percentLimit": Gap(_WARN, "Give limit as a size.")},
    "tempUsage": {"percentLimit": Gap(_WARN, "Give limit as a size.")},
    "retainedMessageSubscriptionRecoveryPolicy": {"wrapped": _WRAPPED, "constructor-arg": _WRAPPED},
    "queue": {"DLQ": Gap(_WARN, "Only <deadLetterStrategy> makes a dead-letter queue.")},
    "simpleAuthenticationPlugin": {"userPasswords": _AS_USERS, "userGroups": _AS_USERS},
    "authorizationMap": {"groupClass": _GROUP_CLASS},
    "authorizationEntry": {"groupClass": _GROUP_CLASS},
    "tempDestinationAuthorizationEntry": {"groupClass": _GROUP_CLASS},
    "sslContext": {
        "crlPath": Gap(_STOP, "Revoked certificates would be let in. Trust only the valid ones."),
        "provider": Gap(
            _STOP,
            "It may demand more of TLS than OpenSSL does. Remove it to go on.",
            ("", "sunjsse"),
        ),
    },
}

# Properties that no reader asks for, and whose members KINDS sorts.
HOLDERS = {
    "broker": ("managementContext", "shutdownHooks"),
    "policyEntry": ("messageGroupMapFactory",),
}

_FINE = Gap(Verdict.HARMLESS, "")
_NOT_TRACED = Gap(_WARN, "Nothing is traced. The console and the metrics show the traffic.")
_MISROUTES = Gap(
    _STOP, "Messages would reach other consumers than they do now. Remove it to go on."
)
_EVICTS = Gap(_STOP, "The oldest message would be dropped instead. Remove it to go on.")
_NO_REPLAY = Gap(
    _STOP, "Late subscribers would miss messages. Use timedSubscriptionRecoveryPolicy."
)
LOCKED_ELSEWHERE = Gap(
    _STOP,
    "Brokers that take turns by this lock could all serve at once. For failover, keep the "
    "messages in that database, with <jdbcPersistenceAdapter>.",
)
_PASSWORDS_ONLY = Gap(
    _STOP, "Use passwords; a connector's needClientAuth asks for certificates too."
)

# By the property that holds it, each kind of element that is not honoured.
KINDS: dict[str, dict[str, Gap]] = {
    "plugins": {
        "destinationsPlugin": _FINE,
        "loggingBrokerPlugin": _NOT_TRACED,
        "traceBrokerPathPlugin": _NOT_TRACED,
        "udpTraceBrokerPlugin": _NOT_TRACED,
        "multicastTraceBrokerPlugin": _NOT_TRACED,
        "connectionDotFilePlugin": _NOT_TRACED,
        "destinationDotFilePlugin": _NOT_TRACED,
        "statisticsBrokerPlugin": Gap(_WARN, "The HTTP API and the metrics have the figures."),
        "runtimeConfigurationPlugin": Gap(_WARN, "Restart the broker after changing this file."),
        "discardingDLQBrokerPlugin": Gap(_WARN, "Dead letters are kept; <discarding/> drops them."),
        "timeStampingBrokerPlugin": Gap(
            _STOP,
            "Messages would expire by their sender's clock. Set the clocks right, and remove it.",
        ),
        "forcePersistencyModeBrokerPlugin": Gap(
            _STOP,
            "Messages keep their sender's delivery mode. Set it there, and remove this.",
        ),
        "virtualSelectorCacheBrokerPlugin": Gap(
            _STOP,
            "Absent consumers would miss messages. Remove it, and turn selectorAware off.",
        ),
        "destinationPathSeparatorPlugin": Gap(_STOP, "Wildcards need dots. Rename, and remove it."),
        "partitionBrokerPlugin": _FEDERATION,
        "jaasCertificateAuthenticationPlugin": _PASSWORDS_ONLY,
        "jaasDualAuthenticationPlugin": _PASSWORDS_ONLY,
    },
    "managementContext": {"managementContext": _FINE},
    "shutdownHooks": {"springContextHook": _FINE},
    "messageGroupMapFactory": {
        "cachedMessageGroupMapFactory": _FINE,
        "simpleMessageGroupMapFactory": _GROUPS,
        "messageGroupHashBucketFactory": _GROUPS,
    },
    "locker": {
        "shared-file-locker": _FINE,
        "database-locker": LOCKED_ELSEWHERE,
        "lease-database-locker": LOCKED_ELSEWHERE,
        "transact-database-locker": LOCKED_ELSEWHERE,
    },
    "destinationInterceptors": {"mirroredQueue": _NO_MIRRORS},
    "map": {"cachedLDAPAuthorizationMap": Gap(_STOP, "Write the rights in <authorizationMap>.")},
    "dispatchPolicy": {
        "roundRobinDispatchPolicy": _FINE,
        "simpleDispatchPolicy": _FINE,
        "strictOrderDispatchPolicy": _FINE,
        "priorityNetworkDispatchPolicy": _FINE,
        "priorityDispatchPolicy": _MISROUTES,
        "clientIdFilterDispatchPolicy": _MISROUTES,
    },
    "messageEvictionStrategy": {
        "oldestMessageEvictionStrategy": _FINE,
        "oldestMessageWithLowestPriorityEvictionStrategy": _EVICTS,
        "uniquePropertyMessageEvictionStrategy": _EVICTS,
    },
    "subscriptionRecoveryPolicy": {
        "noSubscriptionRecoveryPolicy": _FINE,
        "lastImageSubscriptionRecoveryPolicy": _NO_REPLAY,
        "fixedCountSubscriptionRecoveryPolicy": _NO_REPLAY,
        "queryBasedSubscriptionRecoveryPolicy": _NO_REPLAY,
        "retainedMessageSubscriptionRecoveryPolicy": _FINE,
    },
    "persistenceAdapter": {
        "levelDB": Gap(_STOP, "Write <kahaDB/> for the embedded store, and use mantou migrate."),
        "replicatedLevelDB": Gap(_STOP, "For failover, share a PostgreSQL or MySQL database."),
    },
}
