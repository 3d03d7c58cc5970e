import java.io.IOException;
import java.util.Arrays;
import java.util.Deque;
import java.util.List;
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
import org.apache.activemq.ActiveMQConnection;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.ActiveMQSession;
import org.apache.activemq.ActiveMQXAConnectionFactory;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;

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

    private final Deque<ActiveMQConnection> connections = new ConcurrentLinkedDeque<>();
    private final Set<Connection> doomed = ConcurrentHashMap.newKeySet();
    private final Map<Connection, JMSException> errors = new ConcurrentHashMap<>();

    private record Branch(int getFormatId, byte[] getGlobalTransactionId, byte[] getBranchQualifier)
            implements Xid {}

    Queue queue() {
        return queue("");
    }

    Queue queue(String suffix) {
        return new ActiveMQQueue(id + suffix);
    }

    Topic topic() {
        return topic("");
    }

    Topic topic(String suffix) {
        return new ActiveMQTopic(id + suffix);
    }

    String urlWith(String options) {
        return options.isEmpty() ? url : url + "?" + options;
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

    static Session on(Connection connection, int mode) throws JMSException {
        return connection.createSession(mode == TX, mode);
    }

    Connection connect(String brokerUrl, String clientId) throws JMSException {
        Connection connection = unstarted(brokerUrl);
        if (clientId != null) connection.setClientID(clientId);
        connection.start();
        return connection;
    }

    Connection unstarted(String brokerUrl) throws JMSException {
        ActiveMQConnectionFactory factory = new ActiveMQConnectionFactory(brokerUrl);
        factory.setTrustedPackages(List.of("java.lang", "java.util"));
        factory.getRedeliveryPolicy().setInitialRedeliveryDelay(0);
        factory.getRedeliveryPolicy().setRedeliveryDelay(0);
        return track(factory.createConnection());
    }

    /** A consumer of the dead letters whose property "run" is this case's ID. */
    MessageConsumer deadLetters() throws JMSException {
        return session(AUTO)
                .createConsumer(new ActiveMQQueue("ActiveMQ.DLQ"), "run = '" + id + "'");
    }

    void sendInOneCommit(Destination destination, String... texts) throws JMSException {
        Session session = session(TX);
        send(session, destination, texts);
        session.commit();
    }

    XASession xaSession() throws JMSException {
        XAConnection connection = track(new ActiveMQXAConnectionFactory(url).createXAConnection());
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
        for (ActiveMQConnection connection : connections) {
            if (!connection.getTransport().isFaultTolerant()) expectToBreak(connection);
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

    private <C extends Connection> C track(C connection) throws JMSException {
        connections.push((ActiveMQConnection) connection);
        connection.setExceptionListener(error -> errors.put(connection, error));
        return connection;
    }
}
