import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import javax.jms.CompletionListener;
import javax.jms.JMSConsumer;
import javax.jms.JMSContext;
import javax.jms.JMSException;
import javax.jms.JMSProducer;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.MessageFormatRuntimeException;
import javax.jms.MessageProducer;
import javax.jms.Session;

/** The other calls of JMS 2 that ActiveMQ's own client refuses, or that only AMQP carries. */
public class Jms2Cases extends Fixture {
    private static final long DAY_MS = 86_400_000;

    public void delayedMessageWaitsForItsDeliveryTime() throws Exception {
        Session session = session(AUTO);
        MessageConsumer consumer = session.createConsumer(queue());
        Message tomorrow = sendDelayed(session, "tomorrow", DAY_MS);
        Message soon = sendDelayed(session, "soon", 400);
        Message received = expect(consumer, "soon");
        checkIsDue(soon);
        same("JMSDeliveryTime", soon.getJMSDeliveryTime(), received.getJMSDeliveryTime());
        same("JMSMessageID", soon.getJMSMessageID(), received.getJMSMessageID());
        same("delay", DAY_MS, tomorrow.getJMSDeliveryTime() - tomorrow.getJMSTimestamp());
        expectNothing(consumer);
    }

    public void delayHoldsInATransactionAndAcrossACrash() throws Exception {
        Session session = session(TX);
        sendDelayed(session, "undone", 1);
        session.rollback();
        sendDelayed(session, "tomorrow", DAY_MS);
        Message soon = sendDelayed(session, "soon", 1000);
        session.commit();
        crashBroker();
        MessageConsumer consumer = session(AUTO).createConsumer(queue());
        expect(consumer, "soon");
        checkIsDue(soon);
        expectNothing(consumer);
    }

    public void asynchronousSendsCompleteInOrderAndAreThenSafe() throws Exception {
        List<String> completed = new CopyOnWriteArrayList<>();
        CompletionListener listener =
                new CompletionListener() {
                    public void onCompletion(Message message) {
                        collect(completed).onMessage(message);
                    }

                    public void onException(Message message, Exception failure) {
                        completed.add(failure.toString());
                    }
                };
        Session session = session(AUTO);
        MessageProducer producer = session.createProducer(queue());
        // More than the credit that a producer starts with.
        String[] texts = series(0, 1500);
        for (String text : texts) producer.send(session.createTextMessage(text), listener);
        eventually("every completion", () -> completed.size() == texts.length);
        crashBroker();
        same("completions", List.of(texts), completed);
        expectOnly(session(AUTO).createConsumer(queue()), texts);
    }

    public void receiveBodyGivesEachTypeAndKeepsWhatDoesNotFit() throws Exception {
        try (JMSContext context = provider().factory(url).createContext()) {
            ArrayList<String> list = new ArrayList<>(List.of("a", "b"));
            JMSProducer producer = context.createProducer();
            producer.send(queue(), "text").send(queue(), new byte[] {0, -1}).send(queue(), list);
            producer.send(queue(), Map.<String, Object>of("n", 1));
            JMSConsumer consumer = context.createConsumer(queue());
            refused(
                    MessageFormatRuntimeException.class,
                    "text as a map",
                    () -> consumer.receiveBody(Map.class, WAIT_MS));
            same("text", "text", consumer.receiveBody(String.class, WAIT_MS));
            same("bytes", new byte[] {0, -1}, consumer.receiveBody(byte[].class, WAIT_MS));
            same("object", list, consumer.receiveBody(ArrayList.class, WAIT_MS));
            same("map", Map.of("n", 1), consumer.receiveBody(Map.class, WAIT_MS));
            same("after the last", null, consumer.receiveBodyNoWait(String.class));
        }
    }

    public void oneProducerSendsToQueuesAndTopicsOfTheSameName() throws Exception {
        Session session = session(AUTO);
        MessageConsumer subscriber = session.createConsumer(topic());
        MessageProducer anonymous = session.createProducer(null);
        anonymous.send(queue(), session.createTextMessage("queued"));
        anonymous.send(topic(), session.createTextMessage("published"));
        MessageConsumer consumer = session.createConsumer(queue());
        expect(consumer, "queued");
        expect(subscriber, "published");
        expectNothing(consumer, subscriber);
    }

    public void brokerRefusesASelectorThatDoesNotParseAndTheSessionGoesOn() throws Exception {
        Session session = session(AUTO, "jms.validateSelector=false");
        refused(
                JMSException.class,
                "bad selector",
                () -> session.createConsumer(queue(), "colour = = 'red'"));
        send(session, queue(), "usable");
        expect(session.createConsumer(queue()), "usable");
    }

    private static void checkIsDue(Message message) throws JMSException {
        long earlyMs = message.getJMSDeliveryTime() - System.currentTimeMillis();
        check(earlyMs < 50, "it came " + earlyMs + " ms early"); // Timers round.
    }

    private Message sendDelayed(Session session, String text, long delayMs) throws Exception {
        MessageProducer producer = session.createProducer(queue());
        producer.setDeliveryDelay(delayMs);
        Message message = session.createTextMessage(text);
        producer.send(message);
        return message;
    }
}
