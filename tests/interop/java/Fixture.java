import java.io.IOException;
import java.util.Arrays;
import java.util.Deque;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedDeque;
import javax.jms.Connection;
import javax.jms.Destination;
import javax.jms.JMSException;
import javax.jms.MessageConsumer;
import javax.jms.Queue;
import javax.jms.Session;
import javax.jms.Topic;
import javax.jms.XAConnection;
import javax.jms.XASession;
import javax.transaction.xa.XAException;
import javax.transaction.xa.XAResource;
import javax.transaction.xa.Xid;
import org.apache.activemq.ActiveMQSession;
import org.apache.activemq.ActiveMQXAConnectionFactory;

/**
 * One case's names and connections. Every public method of a subclass is a case.
 *
 * <p>A case also fails if a connection cannot be closed or reports an error, unless it was expected
 * to break.
 */
abstract class Fixture extends Messaging {
    static final int AUTO = Session.AUTO_ACKNOWLEDGE;
    static final int CLIENT = Session.CLIENT_ACKNOWLEDGE;
    static final int DUPS_OK = Session.DUPS_OK_ACKNOWLEDGE;
    static final int INDIVIDUAL = ActiveMQSession.INDIVIDUAL_ACKNOWLEDGE;
    static final int TX = Session.SESSION_TRANSACTED;
    static final String QUICK_HEARTBEAT =
            "wireFormat.maxInactivityDuration=1500&wireFormat.maxInactivityDurationInitalDelay=1500";
    // Java's modified UTF-8 differs from the standard in NUL and in characters beyond U+FFFF.
    static final String AWKWARD_TEXT = "bun \uD83E\uDD5F nul \0 caf\u00e9 \u9992\u5934";
    static final String AWKWARD_HEADER = "\uD83E\uDD5F a:b\\c\nd";

    /** Unique to this run of this case, so that the broker need not be empty. */
    String id;

    String url;

    private final Deque<Connection> connections = new ConcurrentLinkedDeque<>();
    private final Map<Connection, String> urls = new ConcurrentHashMap<>();
    private final Set<Connection> doomed = ConcurrentHashMap.newKeySet();
    private final Map<Connection, JMSException> errors = new ConcurrentHashMap<>();

    private record Branch(int getFormatId, byte[] getGlobalTransactionId, byte[] getBranchQualifier)
            implements Xid {}

    Provider provider() {
        return Provider.of(url);
    }

    Queue queue() {
        return queue("");
    }

    Queue queue(String suffix) {
        return provider().queue(id + suffix);
    }

    Topic topic() {
        return topic("");
    }

    Topic topic(String suffix) {
        return provider().topic(id + suffix);
    }

    String urlWith(String options) {
        return options.isEmpty() ? url : url + (url.contains("?") ? "&" : "?") + options;
    }

    static String failover(String url) {
        return "failover:(" + url + ")?maxReconnectDelay=100";
    }

    /** A session on a connection of its own. */
    Session session(int mode) throws JMSException {
        return session(mode, "");
    }

    Session session(int mode, String options) throws JMSException {
        return on(connect(urlWith(options), null), mode);
    }

    /** A session on a connection that has this case's client ID. */
    Session named(int mode) throws JMSException {
        return on(connect(url, id), mode);
    }

    Session on(Connection connection, int mode) throws JMSException {
        return Provider.of(urls.get(connection)).session(connection, mode);
    }

    Connection connect(String brokerUrl, String clientId) throws JMSException {
        Connection connection = unstarted(brokerUrl);
        if (clientId != null) connection.setClientID(clientId);
        connection.start();
        return connection;
    }

    Connection unstarted(String brokerUrl) throws JMSException {
        return track(Provider.of(brokerUrl).factory(brokerUrl).createConnection(), brokerUrl);
    }

    /** A consumer of the dead letters whose property "run" is this case's ID. */
    MessageConsumer deadLetters() throws JMSException {
        return session(AUTO).createConsumer(provider().queue("ActiveMQ.DLQ"), "run = '" + id + "'");
    }

    /** Qpid JMS gives up on a message only when its program asks for the next. */
    void receiveNothingUntilADeadLetter(MessageConsumer consumer) throws Exception {
        Session session = session(AUTO);
        Queue letters = provider().queue("ActiveMQ.DLQ");
        eventually(
                "a dead letter",
                () -> {
                    same("one delivery too many", null, consumer.receiveNoWait());
                    return !browse(session, letters, "run = '" + id + "'").isEmpty();
                });
    }

    void sendInOneCommit(Destination destination, String... texts) throws JMSException {
        Session session = session(TX);
        send(session, destination, texts);
        session.commit();
    }

    XASession xaSession() throws JMSException {
        XAConnection connection =
                track(new ActiveMQXAConnectionFactory(url).createXAConnection(), url);
        connection.start();
        return connection.createXASession();
    }

    static Xid branch(XASession session, String name, Action work) throws Exception {
        Xid xid = new Branch(77, name.getBytes(), new byte[] {1});
        session.getXAResource().start(xid, XAResource.TMNOFLAGS);
        work.run();
        session.getXAResource().end(xid, XAResource.TMSUCCESS);
        return xid;
    }

    static boolean isInDoubt(XAResource resource, Xid xid) throws XAException {
        return Arrays.stream(resource.recover(XAResource.TMSTARTRSCAN))
                .map(Xid::getGlobalTransactionId)
                .anyMatch(found -> Arrays.equals(found, xid.getGlobalTransactionId()));
    }

    /** Has the Python side do something: see Surroundings in jms.py. */
    static String ask(String... request) throws IOException {
        return Runner.ask(request);
    }

    /** Returns once the broker has been killed with SIGKILL and is serving again. */
    void crashBroker() throws IOException {
        for (Connection connection : connections) {
            if (!urls.get(connection).startsWith("failover:")) expectToBreak(connection);
        }
        ask("crash_and_restart");
    }

    void expectToBreak(Session session) {
        expectToBreak(connectionOf(session));
    }

    void expectToBreak(Connection connection) {
        doomed.add(connection);
    }

    static void closeQuietly(Connection connection) {
        try {
            connection.close();
        } catch (JMSException broken) {
            // A connection whose socket is gone cannot say goodbye.
        }
    }

    void closeConnections() throws JMSException {
        for (Connection connection : connections) {
            if (doomed.contains(connection)) closeQuietly(connection);
            else connection.close();
        }
        errors.keySet().removeAll(doomed);
        check(errors.isEmpty(), "an ExceptionListener was called: " + errors.values());
    }

    private <C extends Connection> C track(C connection, String brokerUrl) throws JMSException {
        urls.put(connection, brokerUrl);
        connections.push(connection);
        connection.setExceptionListener(error -> errors.put(connection, error));
        return connection;
    }
}
