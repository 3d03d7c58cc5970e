import java.util.ArrayList;
import java.util.Enumeration;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import java.util.stream.IntStream;
import javax.jms.BytesMessage;
import javax.jms.Connection;
import javax.jms.DeliveryMode;
import javax.jms.Destination;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.MessageListener;
import javax.jms.MessageProducer;
import javax.jms.Queue;
import javax.jms.QueueBrowser;
import javax.jms.Session;
import javax.jms.TextMessage;
import org.apache.activemq.ActiveMQConnection;

/** Sending, receiving and checking: the vocabulary of the cases. */
abstract class Messaging {
    /** How long to wait for something that must come. */
    static final long WAIT_MS = 20_000;

    /** How long to watch for something that must not. */
    static final long QUIET_MS = 200;

    interface Action {
        void run() throws Exception;
    }

    /** JMS has no such call, but each client has. */
    static Connection connectionOf(Session session) {
        try {
            return (Connection) session.getClass().getMethod("getConnection").invoke(session);
        } catch (ReflectiveOperationException failure) {
            throw new AssertionError(failure);
        }
    }

    static ActiveMQConnection openWireOf(Session session) {
        return (ActiveMQConnection) connectionOf(session);
    }

    static void disconnect(Session session) throws JMSException {
        connectionOf(session).close();
    }

    /** After this, whatever the connection sent before has reached the broker. */
    static void roundTrip(Session session) throws JMSException {
        session.createTemporaryTopic().delete();
    }

    /** Qpid JMS returns a consumer before the broker has its credit. */
    static MessageConsumer ready(Session session, Destination destination) throws JMSException {
        MessageConsumer consumer = session.createConsumer(destination);
        roundTrip(session);
        return consumer;
    }

    static String[] series(int from, int to) {
        return IntStream.range(from, to).mapToObj(n -> "m" + n).toArray(String[]::new);
    }

    static void send(Session session, Destination destination, String... texts)
            throws JMSException {
        MessageProducer producer = session.createProducer(destination);
        for (String text : texts) producer.send(session.createTextMessage(text));
        producer.close();
    }

    /** Sends one message. The properties alternate between names and values. */
    static void sendWith(
            Session session, Destination destination, String text, Object... properties)
            throws JMSException {
        Message message = session.createTextMessage(text);
        for (int i = 0; i < properties.length; i += 2)
            message.setObjectProperty((String) properties[i], properties[i + 1]);
        MessageProducer producer = session.createProducer(destination);
        producer.send(message);
        producer.close();
    }

    /** Sends m0, m1 and so on, one for each priority. */
    static void sendAtPriorities(Session session, Destination destination, int... priorities)
            throws JMSException {
        MessageProducer producer = session.createProducer(destination);
        for (int n = 0; n < priorities.length; n++)
            producer.send(
                    session.createTextMessage("m" + n), DeliveryMode.PERSISTENT, priorities[n], 0);
    }

    static Message bytesMessage(Session session, byte[] body) throws JMSException {
        BytesMessage message = session.createBytesMessage();
        message.writeBytes(body);
        return message;
    }

    static byte[] bytesOf(Message message) throws JMSException {
        BytesMessage bytes = (BytesMessage) message;
        byte[] body = new byte[(int) bytes.getBodyLength()];
        bytes.readBytes(body);
        return body;
    }

    static String text(Message message) throws JMSException {
        return message instanceof TextMessage text ? text.getText() : String.valueOf(message);
    }

    static MessageListener collect(List<String> texts) {
        return message -> {
            try {
                texts.add(text(message));
            } catch (JMSException failure) {
                texts.add(failure.toString());
            }
        };
    }

    static List<String> browse(Session session, Queue queue, String selector) throws JMSException {
        QueueBrowser browser = session.createBrowser(queue, selector);
        List<String> texts = new ArrayList<>();
        Enumeration<?> messages = browser.getEnumeration();
        while (messages.hasMoreElements()) texts.add(text((Message) messages.nextElement()));
        browser.close();
        return texts;
    }

    static Message next(MessageConsumer consumer) throws JMSException {
        Message message = consumer.receive(WAIT_MS);
        check(message != null, "no message came");
        return message;
    }

    /** Receives exactly these texts in this order, and returns the last message. */
    static Message expect(MessageConsumer consumer, String... texts) throws JMSException {
        Message message = null;
        for (String text : texts) {
            message = consumer.receive(WAIT_MS);
            check(message != null, "message " + brief(text) + " never came");
            same("message", text, text(message));
        }
        return message;
    }

    static Message expectDelivery(MessageConsumer consumer, String text, int count)
            throws JMSException {
        Message message = expect(consumer, text);
        same("JMSXDeliveryCount of " + text, count, message.getIntProperty("JMSXDeliveryCount"));
        same("JMSRedelivered of " + text, count > 1, message.getJMSRedelivered());
        return message;
    }

    static void expectNothing(MessageConsumer... consumers) throws JMSException {
        long wait = QUIET_MS;
        for (MessageConsumer consumer : consumers) {
            Message message = consumer.receive(wait);
            check(message == null, "unexpected message " + brief(text(message)));
            wait = 10; // The others have been waiting meanwhile.
        }
    }

    static void expectOnly(MessageConsumer consumer, String... texts) throws JMSException {
        expect(consumer, texts);
        expectNothing(consumer);
    }

    static <E extends Exception> E refused(Class<E> type, String what, Action action) {
        try {
            action.run();
        } catch (Exception failure) {
            check(
                    type.isInstance(failure),
                    what + ": expected " + type.getName() + ", got " + failure);
            return type.cast(failure);
        }
        throw new AssertionError(what + ": expected " + type.getName() + ", but it succeeded");
    }

    static void eventually(String what, Callable<Boolean> condition) throws Exception {
        long deadline = System.nanoTime() + WAIT_MS * 1_000_000;
        while (!condition.call()) {
            check(System.nanoTime() < deadline, "never happened: " + what);
            Thread.sleep(10);
        }
    }

    static Future<?> inBackground(Action action) {
        FutureTask<Void> task =
                new FutureTask<>(
                        () -> {
                            action.run();
                            return null;
                        });
        new Thread(task).start();
        return task;
    }

    static void same(String what, Object expected, Object actual) {
        if (!Objects.deepEquals(expected, actual)) {
            throw new AssertionError(
                    what + ": expected " + brief(expected) + ", got " + brief(actual));
        }
    }

    static void check(boolean condition, String why) {
        if (!condition) throw new AssertionError(why);
    }

    private static String brief(Object value) {
        String text = String.valueOf(value);
        return text.length() > 400 ? text.substring(0, 400) + "..." : text;
    }
}
