import java.util.Map;
import javax.jms.JMSConsumer;
import javax.jms.JMSContext;
import javax.jms.JMSProducer;

/** The simplified API of JMS 2, which the 5.17 client lacks. */
public class ContextCases extends Fixture {
    public void contextSendsAndReceivesBodies() throws Exception {
        try (JMSContext context = context(AUTO)) {
            JMSProducer producer = context.createProducer().setProperty("n", 7).setJMSType("bun");
            producer.send(queue(), "text");
            producer.send(queue(), new byte[] {0, 1, -1});
            producer.send(queue(), Map.<String, Object>of("filling", "none"));
            JMSConsumer consumer = context.createConsumer(queue(), "n = 7 AND JMSType = 'bun'");
            same("text", "text", consumer.receive(WAIT_MS).getBody(String.class));
            same("bytes", new byte[] {0, 1, -1}, consumer.receive(WAIT_MS).getBody(byte[].class));
            same("map", Map.of("filling", "none"), consumer.receive(WAIT_MS).getBody(Map.class));
        }
    }

    public void contextResumesADurableSubscription() throws Exception {
        try (JMSContext context = context(AUTO)) {
            context.setClientID(id);
            context.createDurableConsumer(topic(), "sub");
        }
        send(session(AUTO), topic(), "while away");
        try (JMSContext context = context(AUTO)) {
            context.setClientID(id);
            JMSConsumer consumer = context.createDurableConsumer(topic(), "sub");
            same("backlog", "while away", text(consumer.receive(WAIT_MS)));
        }
    }

    public void contextCommitsAndRollsBack() throws Exception {
        try (JMSContext context = context(TX)) {
            context.createProducer().send(queue(), "undone");
            context.rollback();
            context.createProducer().send(queue(), "committed");
            context.commit();
        }
        expectOnly(session(AUTO).createConsumer(queue()), "committed");
    }

    private JMSContext context(int mode) {
        return provider().factory(url).createContext(mode);
    }
}
