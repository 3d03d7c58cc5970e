"""What ActiveMQ understands and Mantou does not act on, sorted by what its absence does.

What is honoured is not listed: the readers ask for it by name. Anything in neither place is a typo.
"""

from mantou.config.report import Verdict

_AUDIT = "enableAudit maxAuditDepth maxProducersToAudit"
_USAGE = "name parent percentUsageMinDelta pollingTime usagePortion executor limiter store total"
_LOCKING = "locker useLock lockKeepAlivePeriod stopOnError brokerName brokerService usageManager"

# Properties that tune the JVM, JMX, or machinery that Mantou has no counterpart of.
HARMLESS: dict[str, str] = {
    "broker": """
        useJmx managementContext shutdownHooks useShutdownHook start startAsync brokerId
        brokerObjectName brokerContext adminView enableStatistics dedicatedTaskRunner
        virtualThreadTaskRunner taskRunnerFactory taskRunnerPriority persistenceTaskRunnerFactory
        persistenceThreadPriority ioExceptionHandler restartAllowed systemExitOnShutdown
        systemExitOnShutdownExitCode useLoggingForShutdownErrors mbeanInvocationTimeout
        populateUserNameInMBeans monitorConnectionSplits tmpDataDirectory tempDataStore
        schedulerDirectory schedulerDirectoryFile jobSchedulerStore keepDurableSubsActive
        maxPurgedDestinationsPerSweep adjustUsageLimits
        schedulePeriodForDiskUsageCheck diskUsageCheckRegrowThreshold storeOpenWireVersion
        splitSystemUsageForProducersConsumers producerSystemUsagePortion consumerSystemUsagePortion
        producerSystemUsage consumerSystemUsage cacheTempDestinations vmConnectorURI
        timeBeforePurgeTempDestinations networkConnectorStartAsync useLocalHostBrokerName
        useAuthenticatedPrincipalForJMSXUserID rollbackOnlyOnAsyncException useVirtualDestSubs
        useVirtualDestSubsOnCreation passiveSlave waitForSlave waitForSlaveTimeout
        shutdownOnMasterFailure shutdownOnSlaveFailure enableMessageExpirationOnActiveDurableSubs
    """,
    "policyEntry": f"""
        {_AUDIT} maxQueueAuditDepth cursorMemoryHighWaterMark maxPageSize maxBrowsePageSize
        maxExpirePageSize useCache optimizedDispatch lazyDispatch usePrefetchExtension
        persistJMSRedelivered expireMessagesPeriod blockedProducerWarningInterval minimumMessageSize
        reduceMemoryFootprint doOptimzeMessageStorage optimizeMessageStoreInFlightLimit
        gcWithNetworkConsumers networkBridgeFilterFactory messageGroupMapFactory
        messageGroupMapFactoryType pendingSubscriberPolicy
        sendDuplicateFromStoreToDLQ includeBodyForAdvisory
        useTopicSubscriptionInflightStats advancedMessageStatisticsEnabled
        advancedNetworkStatisticsEnabled
    """,
    "transportConnector": """
        auditNetworkProducers disableAsyncDispatch displayStackTrace enableStatusMonitor
        publishedAddressPolicy taskRunnerFactory warnOnRemoteClose updateClusterClients
        updateClusterClientsOnRemove updateClusterFilter rebalanceClusterClients
    """,
    "kahaDB": f"""
        {_LOCKING} archiveCorruptedIndex checkForCorruptJournalFiles checkpointInterval
        checksumJournalFiles cleanupInterval cleanupOnStop compactAcksAfterNoGC directoryArchive
        compactAcksIgnoresStoreGrowth concurrentStoreAndDispatchQueues databaseLockedWaitDelay
        concurrentStoreAndDispatchTopics enableAckCompaction enableIndexDiskSyncs
        enableIndexPageCaching enableIndexRecoveryFile enableIndexWriteAsync enableJournalDiskSyncs
        enableSubscriptionStatistics failoverProducersAuditDepth forceRecoverIndex indexCacheSize
        ignoreMissingJournalfiles indexDirectory indexLFUEvictionFactor indexWriteBatchSize
        journalDiskSyncInterval journalDiskSyncStrategy journalMaxFileLength maxAsyncJobs
        journalMaxWriteBatchSize maxFailoverProducersToTrack preallocationScope
        preallocationStrategy purgeRecoveredXATransactionStrategy useIndexLFRUEviction
    """,
    "jdbcPersistenceAdapter": f"""
        {_LOCKING} {_AUDIT} adapter auditRecoveryDepth changeAutoCommitAllowed cleanupPeriod
        createTablesOnStartup databaseLocker directory lockAcquireSleepInterval lockDataSource
        maxRows networkTimeout queryTimeout transactionIsolation useDatabaseLock wireFormat
    """,
    "systemUsage": "name parent executor checkLimitsLogLevel jobSchedulerUsage",
    "memoryUsage": f"{_USAGE} percentOfJvmHeap",
    "storeUsage": _USAGE,
    "tempUsage": _USAGE,
    "sharedDeadLetterStrategy": _AUDIT,
    "individualDeadLetterStrategy": _AUDIT,
    "discarding": f"{_AUDIT} deadLetterQueue",
    "virtualTopic": """
        local concurrentSend transactedSend dropOnResourceLimit setOriginalDestination
    """,
    "compositeQueue": "concurrentSend copyMessage",
    "compositeTopic": "concurrentSend copyMessage",
    "redeliveryPolicy": "preDispatchCheck",
    "jaasAuthenticationPlugin": "discoverLoginConfig",
    "authorizationMap": "groupClass",
    "authorizationEntry": "groupClass",
    "tempDestinationAuthorizationEntry": "groupClass",
    "sslContext": """
        keyStoreType trustStoreType keyStoreAlgorithm trustStoreAlgorithm secureRandomAlgorithm
        provider
    """,
}

# Options of a connector's URI, without their `transport.` or `wireFormat.` prefix.
HARMLESS_URI_OPTIONS = """
    closeAsync daemon trace socketBufferSize ioBufferSize soTimeout soWriteTimeout soLinger
    keepAlive tcpNoDelay useQueueForAccept threadName minmumWireFormatVersion logWriterName
    dynamicManagement startLogging jmxPort connectionTimeout connectAttemptTimeout diffServ
    typeOfService useLocalHost useKeepAlive keepAliveResponseRequired readCheckTime reuseAddress
    initialDelayTime maxConnectionThreadPoolSize protocolDetectionTimeOut stackSize version
    tightEncodingEnabled cacheEnabled cacheSize tcpNoDelayEnabled stackTraceEnabled host
    sizePrefixDisabled maxInactivityDurationInitalDelay maxFrameSizeEnabled transformer
    includePlatformDetails writeCheckTime connectionAttemptTimeout
"""

_WARN, _STOP = Verdict.WARNING, Verdict.ERROR
_STRANDED = "Messages meant for the other side would stay here. Remove it"
_NO_ADVISORY = (_WARN, "That advisory is not sent. The metrics have the counts.")
_FEDERATION = (_STOP, f"{_STRANDED}, and connect those clients to this broker.")
_JAVA_CODE = (_STOP, "It runs Java code, which may route or guard messages. Remove it to go on.")
_AT_ONCE = (_WARN, "Delivery begins with the first consumer.")
_AS_USERS = (_STOP, "Write each account as an <authenticationUser> in <users>.")
_NO_MIRRORS = (_STOP, 'No copies would be made. Use <compositeQueue forwardOnly="false">.')

# By element and property. A switch that is off, or an empty list, is harmless.
UNSUPPORTED: dict[str, dict[str, tuple[Verdict, str]]] = {
    "broker": {
        "networkConnectors": _FEDERATION,
        "networkConnectorURIs": _FEDERATION,
        "proxyConnectors": _FEDERATION,
        "jmsBridgeConnectors": (_STOP, f"{_STRANDED}, and run the bridge as a client."),
        "messageAuthorizationPolicy": _JAVA_CODE,
        "destinationFactory": _JAVA_CODE,
        "regionBroker": _JAVA_CODE,
        "services": _JAVA_CODE,
        "useMirroredQueues": _NO_MIRRORS,
        "useTempMirroredQueues": _NO_MIRRORS,
        "rejectDurableConsumers": (_STOP, "Anyone could subscribe durably. Remove it to go on."),
        "deleteAllMessagesOnStartup": (_WARN, 'Messages are kept; persistent="false" keeps none.'),
        "allowTempAutoCreationOnSend": (_WARN, "A deleted temporary destination refuses sends."),
        "anonymousProducerAdvisorySupport": _NO_ADVISORY,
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
        "strictOrderDispatch": (_WARN, "Consumers take turns. An exclusive one gets everything."),
        "slowConsumerStrategy": (_WARN, "Slow consumers stay connected. See pending_limit."),
        "maxDestinations": (_WARN, "The setting max_destinations limits the whole broker."),
        "storeUsageHighWaterMark": (_WARN, "The setting max_bytes limits one destination."),
        "allowTempDestinationStealing": (_WARN, "A temporary destination stays its maker's."),
        "messageInterceptorStrategy": (_STOP, "It changes messages. Remove it to go on."),
    },
    "transportConnector": {
        "discoveryUri": (_WARN, "Give clients this broker's address, in a failover: URL."),
        "discoveryAgent": (_WARN, "Give clients this broker's address, in a failover: URL."),
        "messageAuthorizationPolicy": _JAVA_CODE,
    },
    "kahaDB": {"archiveDataLogs": (_WARN, "The setting retention keeps a topic's history.")},
    "jdbcPersistenceAdapter": {
        "statements": (_WARN, "Mantou has tables of its own, and looks only for ACTIVEMQ_MSGS."),
        "useExternalMessageReferences": (_WARN, "Bodies are kept in the database."),
    },
    "storeUsage": {"percentLimit": (_WARN, "Give limit as a size.")},
    "tempUsage": {"percentLimit": (_WARN, "Give limit as a size.")},
    "queue": {"DLQ": (_WARN, "Only <deadLetterStrategy> makes a dead-letter queue.")},
    "simpleAuthenticationPlugin": {"userPasswords": _AS_USERS, "userGroups": _AS_USERS},
    "sslContext": {
        "crlPath": (_STOP, "Revoked certificates would be let in. Trust only the valid ones.")
    },
}

_FINE = (Verdict.HARMLESS, "")
_NOT_TRACED = (_WARN, "Nothing is traced. The console and the metrics show the traffic.")
_MISROUTES = (_STOP, "Messages would reach other consumers than they do now. Remove it to go on.")
_EVICTS = (_STOP, "The oldest message would be dropped instead. Remove it to go on.")
_NO_REPLAY = (_STOP, "Late subscribers would miss messages. Use timedSubscriptionRecoveryPolicy.")
_PASSWORDS_ONLY = (_STOP, "Use passwords; a connector's needClientAuth asks for certificates too.")

# By the property that holds it, each kind of element that is not honoured.
KINDS: dict[str, dict[str, tuple[Verdict, str]]] = {
    "plugins": {
        "destinationsPlugin": _FINE,
        "loggingBrokerPlugin": _NOT_TRACED,
        "traceBrokerPathPlugin": _NOT_TRACED,
        "udpTraceBrokerPlugin": _NOT_TRACED,
        "multicastTraceBrokerPlugin": _NOT_TRACED,
        "connectionDotFilePlugin": _NOT_TRACED,
        "destinationDotFilePlugin": _NOT_TRACED,
        "statisticsBrokerPlugin": (_WARN, "The HTTP API and the metrics have the figures."),
        "runtimeConfigurationPlugin": (_WARN, "Restart the broker after changing this file."),
        "discardingDLQBrokerPlugin": (_WARN, "Dead letters are kept; <discarding/> drops them."),
        "timeStampingBrokerPlugin": (
            _STOP,
            "Messages would expire by their sender's clock. Set the clocks right, and remove it.",
        ),
        "forcePersistencyModeBrokerPlugin": (
            _STOP,
            "Messages keep their sender's delivery mode. Set it there, and remove this.",
        ),
        "virtualSelectorCacheBrokerPlugin": (
            _STOP,
            "Absent consumers would miss messages. Remove it, and turn selectorAware off.",
        ),
        "destinationPathSeparatorPlugin": (_STOP, "Wildcards need dots. Rename, and remove it."),
        "partitionBrokerPlugin": _FEDERATION,
        "jaasCertificateAuthenticationPlugin": _PASSWORDS_ONLY,
        "jaasDualAuthenticationPlugin": _PASSWORDS_ONLY,
    },
    "destinationInterceptors": {"mirroredQueue": _NO_MIRRORS},
    "map": {"cachedLDAPAuthorizationMap": (_STOP, "Write the rights in <authorizationMap>.")},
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
        "levelDB": (_STOP, "Write <kahaDB/> for the embedded store, and use mantou migrate."),
        "replicatedLevelDB": (_STOP, "For failover, share a PostgreSQL or MySQL database."),
    },
}
