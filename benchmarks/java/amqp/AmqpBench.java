import java.util.LinkedHashMap;
import java.util.Map;
import java.util.UUID;
import javax.jms.Connection;
import javax.jms.JMSException;
import javax.jms.Session;
import org.apache.qpid.jms.JmsConnectionFactory;

/**
 * JmsBench's workloads through Qpid JMS, default settings, against any AMQP 1.0 broker.
 *
 * <p>Usage: AmqpBench PORT BROKER_PID [amqp-WORKLOAD...].
 */
public class AmqpBench {
    public static void main(String[] args) {
        JmsBench.factories = port -> new JmsConnectionFactory("amqp://127.0.0.1:" + port);
        Map<String, JmsBench.Workload> all = new LinkedHashMap<>();
        JmsBench.workloads(AmqpBench::sharing).forEach((name, run) -> all.put("amqp-" + name, run));
        JmsBench.runChosen(all, args);
    }

    /** Shared durable subscriptions, or a virtual topic if the broker says that it has none. */
    static JmsBench.Sharing sharing(Connection connection) throws JMSException {
        try (Session session = connection.createSession()) {
            session.createSharedConsumer(session.createTopic("bench.probe"), "probe").close();
        } catch (JMSException refusal) {
            if (!refusal.getMessage().contains("does not support shared")) throw refusal;
            return new JmsBench.VirtualTopics();
        }
        String run = UUID.randomUUID().toString();
        return (session, group, topic) ->
                session.createSharedDurableConsumer(session.createTopic(topic), group + run);
    }
}
