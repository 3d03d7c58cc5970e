import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.TreeMap;
import javax.jms.BytesMessage;
import javax.jms.Connection;
import javax.jms.DeliveryMode;
import javax.jms.Destination;
import javax.jms.MapMessage;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.MessageProducer;
import javax.jms.Session;
import javax.jms.StreamMessage;
import javax.jms.TextMessage;
import javax.jms.Topic;
import javax.jms.XAConnection;
import javax.jms.XASession;
import javax.transaction.xa.XAResource;
import javax.transaction.xa.Xid;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.ActiveMQXAConnectionFactory;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.XATransactionId;

/**
 * A JMS program whose messages are moved. It reads one command a line, with tabs between the words,
 * prints each message that it sends or receives with all that a program can see of it, and then
 * prints "done".
 */
public class Tenant {
    private static final int PATIENCE_MS = 30_000;
    private final List<Connection> kept = new ArrayList<>();

    public static void main(String[] arguments) throws Exception {
        Tenant tenant = new Tenant();
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = input.readLine()) != null; ) {
            try {
                tenant.obey(line.split("\t", -1));
                System.out.println("done");
            } catch (Exception error) {
                System.out.println("done, but " + error);
            }
        }
    }

    private void obey(String[] words) throws Exception {
        String url = words[1];
        switch (words[0]) {
            case "send" -> send(url, destination(words[2]), Integer.parseInt(words[3]), words[4]);
            case "receive" -> receive(url, Arrays.copyOfRange(words, 2, words.length));
            case "prepare" -> prepare(url, destination(words[2]), destination(words[3]));
            case "commit" -> commit(url);
            case "leave" -> {
                for (Connection connection : kept) connection.close();
                kept.clear();
            }
            default -> throw new IllegalArgumentException(words[0]);
        }
    }

    private void send(String url, Destination to, int count, String manner) throws Exception {
        var factory = new ActiveMQConnectionFactory(url);
        factory.setUseCompression(manner.equals("compressed"));
        Connection connection = factory.createConnection();
        Session session = connection.createSession(true, Session.SESSION_TRANSACTED);
        MessageProducer producer = session.createProducer(to);
        int mode = manner.equals("transient") ? DeliveryMode.NON_PERSISTENT : DeliveryMode.PERSISTENT;
        for (int n = 0; n < count; n++) {
            Message message = message(session, n);
            if (manner.startsWith("delay=")) {
                message.setLongProperty("AMQ_SCHEDULED_DELAY", Long.parseLong(manner.substring(6)));
            }
            if (manner.startsWith("cron=")) {
                message.setStringProperty("AMQ_SCHEDULED_CRON", manner.substring(5));
            }
            producer.send(message, mode, n % 10, n % 3 == 0 ? 86_400_000 : 0);
            print(message, n);
        }
        session.commit();
        connection.close();
    }

    private static Message message(Session session, int n) throws Exception {
        Message message;
        switch (n % 4) {
            case 0 -> message = session.createTextMessage("\u9992\u5934 \uD83E\uDD5F " + n);
            case 1 -> {
                BytesMessage bytes = session.createBytesMessage();
                bytes.writeInt(-n);
                message = bytes;
            }
            case 2 -> {
                MapMessage map = session.createMapMessage();
                map.setShort("n", (short) n);
                message = map;
            }
            default -> {
                StreamMessage stream = session.createStreamMessage();
                stream.writeLong(n);
                message = stream;
            }
        }
        message.setIntProperty("n", n);
        message.setByteProperty("byte", (byte) n);
        message.setFloatProperty("float", n / 3f);
        message.setLongProperty("long", n);
        message.setBooleanProperty("even", n % 2 == 0);
        message.setJMSCorrelationID("order-" + n);
        message.setJMSType("invoice");
        message.setJMSReplyTo(session.createQueue("replies"));
        if (n % 5 == 0) message.setStringProperty("JMSXGroupID", "group-" + n % 2);
        return message;
    }

    /** Words: destination, count, client ID, subscription, selector, noLocal, and how to end. */
    private void receive(String url, String[] words) throws Exception {
        Connection connection = new ActiveMQConnectionFactory(url).createConnection();
        if (!words[2].isEmpty()) connection.setClientID(words[2]);
        connection.start();
        Session session = connection.createSession(false, Session.CLIENT_ACKNOWLEDGE);
        Destination from = destination(words[0]);
        MessageConsumer consumer =
                words[3].isEmpty()
                        ? session.createConsumer(from)
                        : session.createDurableSubscriber(
                                (Topic) from, words[3], words[4], Boolean.parseBoolean(words[5]));
        Message last = null;
        for (int n = Integer.parseInt(words[1]); n > 0; n--) {
            Message message = consumer.receive(PATIENCE_MS);
            if (message == null) break;
            print(last = message, null);
        }
        String ending = words[6];
        if (last != null && !ending.equals("abandon")) last.acknowledge();
        if (ending.equals("stay")) kept.add(connection);
        else connection.close();
    }

    /** Move one message from a queue to another, in a branch that stays prepared. */
    private void prepare(String url, Destination from, Destination to) throws Exception {
        XAConnection connection = new ActiveMQXAConnectionFactory(url).createXAConnection();
        connection.start();
        XASession session = connection.createXASession();
        XATransactionId xid = new XATransactionId();
        xid.setFormatId(7);
        xid.setGlobalTransactionId(new byte[] {1, 2});
        xid.setBranchQualifier(new byte[] {3});
        session.getXAResource().start(xid, XAResource.TMNOFLAGS);
        session.createConsumer(from).receive(PATIENCE_MS).getJMSMessageID();
        Message message = message(session, 0);
        session.createProducer(to).send(message);
        print(message, 0);
        session.getXAResource().end(xid, XAResource.TMSUCCESS);
        session.getXAResource().prepare(xid);
        connection.close();
    }

    private void commit(String url) throws Exception {
        XAConnection connection = new ActiveMQXAConnectionFactory(url).createXAConnection();
        XAResource resource = connection.createXASession().getXAResource();
        for (Xid xid : resource.recover(XAResource.TMSTARTRSCAN)) resource.commit(xid, false);
        connection.close();
    }

    private static Destination destination(String name) {
        return ActiveMQDestination.createDestination(name, ActiveMQDestination.QUEUE_TYPE);
    }

    /** A message that was sent is write-only, so its body is told from its number. */
    private static void print(Message message, Integer sent) throws Exception {
        Object body;
        if (message instanceof TextMessage text) body = text.getText();
        else if (message instanceof BytesMessage bytes) body = sent != null ? -sent : bytes.readInt();
        else if (message instanceof MapMessage map) body = sent != null ? sent : map.getShort("n");
        else body = sent != null ? sent : ((StreamMessage) message).readLong();
        var properties = new TreeMap<String, String>();
        for (Object name : Collections.list((java.util.Enumeration<?>) message.getPropertyNames())) {
            Object value = message.getObjectProperty((String) name);
            properties.put((String) name, value.getClass().getSimpleName() + " " + value);
        }
        properties.remove("JMSXDeliveryCount"); // the client adds it to a redelivery
        System.out.println(
                String.join(
                        "\t",
                        message.getJMSMessageID(),
                        "" + message.getJMSRedelivered(),
                        message.getClass().getSimpleName() + " " + body,
                        "" + message.getJMSDestination(),
                        "" + message.getJMSTimestamp(),
                        "" + message.getJMSExpiration(),
                        "" + message.getJMSPriority(),
                        "" + message.getJMSDeliveryMode(),
                        message.getJMSCorrelationID(),
                        message.getJMSType(),
                        "" + message.getJMSReplyTo(),
                        "" + message.getStringProperty("JMSXGroupID"),
                        "" + properties));
    }
}
