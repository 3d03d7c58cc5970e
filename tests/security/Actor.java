import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.concurrent.CompletableFuture;
import javax.jms.Connection;
import javax.jms.Destination;
import javax.jms.JMSException;
import javax.jms.Session;
import javax.jms.TextMessage;
import javax.jms.Topic;
import org.apache.activemq.ActiveMQSslConnectionFactory;
import org.apache.activemq.command.ActiveMQDestination;

/**
 * Does what each line of its input says, on a connection of its own, and answers in one line.
 * The fields, between tabs: URL, key store, user, password, action, destination and a word.
 */
public class Actor {
    public static void main(String[] arguments) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = input.readLine()) != null; ) {
            try {
                System.out.println("done " + act(arguments[0], arguments[1], line.split("\t", -1)));
            } catch (JMSException error) {
                System.out.println("refused " + error.toString().replace('\n', ' '));
            }
        }
    }

    static String act(String trustStore, String storePassword, String[] fields) throws Exception {
        var factory = new ActiveMQSslConnectionFactory(fields[0]);
        factory.setTrustStore(trustStore);
        factory.setTrustStorePassword(storePassword);
        if (!fields[1].isEmpty()) {
            factory.setKeyStore(fields[1]);
            factory.setKeyStorePassword(storePassword);
        }
        Connection connection = factory.createConnection(fields[2], fields[3]);
        if (fields[4].equals("listen")) return whatTheListenerHears(connection);
        try {
            return act(connection, fields[4], fields[5], fields[6]);
        } finally {
            connection.close();
        }
    }

    static String whatTheListenerHears(Connection connection) throws Exception {
        var heard = new CompletableFuture<JMSException>();
        connection.setExceptionListener(heard::complete);
        try {
            connection.start();
            return "logged in";
        } catch (JMSException refused) {
            Throwable cause = heard.get();
            while (cause.getCause() != null && !(cause instanceof SecurityException))
                cause = cause.getCause();
            return cause.getClass().getSimpleName();
        }
    }

    static String act(Connection connection, String action, String name, String word)
            throws JMSException {
        if (action.endsWith("subscribe")) connection.setClientID(word);
        connection.start();
        Session session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
        Destination destination =
                ActiveMQDestination.createDestination(name, ActiveMQDestination.QUEUE_TYPE);
        switch (action) {
            case "send" -> session.createProducer(null)
                    .send(destination, session.createTextMessage(word));
            case "consume" -> session.createConsumer(destination);
            case "subscribe" -> session.createDurableSubscriber((Topic) destination, "sub");
            case "unsubscribe" -> session.unsubscribe("sub");
            case "receive" -> {
                return ((TextMessage) session.createConsumer(destination).receive()).getText();
            }
            default -> throw new IllegalArgumentException(action);
        }
        return "";
    }
}
