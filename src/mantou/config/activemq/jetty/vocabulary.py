"""Jetty's classes, with those of their properties that admit and exclude nobody."""

PACKAGES = ("org.eclipse.jetty.", "org.apache.activemq.", "org.apache.tomcat.")

TLS_CONNECTORS = ("SslSelectChannelConnector", "SslSocketConnector")
CONNECTORS = ("ServerConnector", "SelectChannelConnector", "SocketConnector", *TLS_CONNECTORS)
TLS_FACTORIES = ("SslContextFactory", "SslContextFactory$Server")
SECURITY_HANDLERS = ("ConstraintSecurityHandler", "SecurityHandler$PathMapped")

_CONNECTOR = """constructor-arg server factories connectionFactories addConnectionFactory
    addIfAbsentConnectionFactory name acceptors selectors idleTimeout maxIdleTime acceptQueueSize
    acceptorPriorityDelta reuseAddress reusePort acceptedTcpNoDelay acceptedReceiveBufferSize
    acceptedSendBufferSize soLingerTime statsOn lowResourcesConnections lowResourcesMaxIdleTime
    confidentialPort requestHeaderSize responseHeaderSize headerBufferSize requestBufferSize
    responseBufferSize """
_TLS = """keyStoreType keystoreType trustStoreType truststoreType provider keyStoreProvider
    trustStoreProvider protocol useCipherSuitesOrder sslSessionCacheSize sslSessionTimeout
    sessionCachingEnabled renegotiationAllowed allowRenegotiate renegotiationLimit
    secureRandomAlgorithm keyManagerFactoryAlgorithm trustManagerFactoryAlgorithm """
_HANDLERS = "constructor-arg handler handlers addHandler insertHandler "

# A property that is neither listed here nor read stops the start, unless it is turned off.
HARMLESS = {
    "WebConsolePort": "",
    "JettyServerBean": "",
    "Server": _HANDLERS
    + """connectors addConnector addBean start join threadPool defaultHandler errorHandler
    requestLog stopAtShutdown stopTimeout gracefulShutdown dumpAfterStart dumpBeforeStop
    tempDirectory sendServerVersion sendDateHeader""",
    **dict.fromkeys(CONNECTORS, _CONNECTOR),
    **dict.fromkeys(TLS_CONNECTORS, _CONNECTOR + _TLS),
    **dict.fromkeys(TLS_FACTORIES, _TLS),
    "HttpConnectionFactory": "constructor-arg config",
    "SslConnectionFactory": "constructor-arg next nextProtocol sslContextFactory factory",
    "HttpConfiguration": """constructor-arg customizers addCustomizer secureScheme securePort
    sendServerVersion sendXPoweredBy sendDateHeader inputBufferSize outputBufferSize
    outputAggregationSize persistentConnectionsEnabled requestHeaderSize responseHeaderSize
    maxResponseHeaderSize headerCacheSize maxErrorDispatches relativeRedirectAllowed idleTimeout
    generateRedirectBody useInputDirectByteBuffers useOutputDirectByteBuffers minInputBufferSpace
    delayDispatchUntilContent httpCompliance uriCompliance redirectUriCompliance
    requestCookieCompliance responseCookieCompliance multiPartCompliance""",
    # Mantou checks every request's Host in its own way.
    "SecureRequestCustomizer": "sniHostCheck",
    "ForwardedRequestCustomizer": "forwardedOnly proxyAsAuthority sslIsSecure",
    "SecuredRedirectHandler": _HANDLERS,
    "HandlerCollection": _HANDLERS,
    "HandlerList": _HANDLERS,
    "Handler$Sequence": _HANDLERS,
    "ContextHandlerCollection": _HANDLERS + "dynamic",
    "WebAppContext": """logUrlOnStart parentLoaderPriority tempDirectory persistTempDirectory
    extractWAR copyWebDir attribute displayName errorHandler throwUnavailableOnStartupException
    maxFormContentSize maxFormKeys""",
    "RewriteHandler": _HANDLERS
    + "rules addRule rewriteRequestURI rewritePathInfo originalPathAttribute",
    "HeaderPatternRule": "add",
    "RedirectRegexRule": "replacement location statusCode",
    "RedirectPatternRule": "location statusCode",
    "InetAccessHandler": _HANDLERS,
    "IPAccessHandler": _HANDLERS,
    **dict.fromkeys(SECURITY_HANDLERS, _HANDLERS + "identityService realmName strict"),
    "ConstraintMapping": "",
    "Constraint": "name",
    "BasicAuthenticator": "charset",
    "HashLoginService": "name refreshInterval hotReload identityService",
    "JAASLoginService": "name identityService",
}

# Nothing that can be set on these decides who gets in. What they wrap is judged by itself.
INERT = frozenset(
    """QueuedThreadPool ScheduledExecutorScheduler ArrayByteBufferPool DefaultHandler ErrorHandler
    ErrorPageErrorHandler ResourceHandler GzipHandler StatisticsHandler RequestLogHandler
    NCSARequestLog AsyncNCSARequestLog Slf4jRequestLog CustomRequestLog RequestLogWriter
    AsyncRequestLogWriter Slf4jRequestLogWriter MBeanContainer DefaultIdentityService
    SimpleInstanceManager JspConfigurer HttpCompliance UriCompliance CookieCompliance
    MultiPartCompliance HTTP2ServerConnectionFactory HTTP2CServerConnectionFactory
    ALPNServerConnectionFactory DoSHandler$LeakingBucketTrackerFactory""".split()  # noqa: SIM905
)

# These ration the server among all who are admitted.
LOAD_LIMITS = frozenset(
    """ConnectionLimit NetworkConnectionLimit AcceptRateLimit LowResourceMonitor DoSHandler
    QoSHandler ThreadLimitHandler SizeLimitHandler MinimumDataRateHandler""".split()  # noqa: SIM905
)
