import java.util.Map;
import javax.jms.Connection;
import javax.jms.ConnectionFactory;
import javax.jms.JMSException;
import javax.jms.Queue;
import javax.jms.Session;
import javax.jms.Topic;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.apache.qpid.jms.JmsQueue;
import org.apache.qpid.jms.JmsTopic;
import org.apache.qpid.jms.policy.JmsDefaultRedeliveryPolicy;

/** Qpid JMS, which speaks AMQP 1.0. */
public class QpidProvider implements Provider {
    private static final int INDIVIDUAL_ACKNOWLEDGE = 101;
    private static final int ACTIVEMQ_MAX_REDELIVERIES = 6;
    private static final Map<String, String> OPTIONS =
            Map.ofEntries(
                    Map.entry("jms.useAsyncSend", "jms.forceAsyncSend"),
                    Map.entry("jms.consumerExpiryCheckEnabled", "jms.localMessageExpiry"),
                    Map.entry("Policy.maximumRedeliveries", "Policy.maxRedeliveries"),
                    Map.entry("?maxReconnectDelay", "?failover.maxReconnectDelay"),
                    Map.entry(Fixture.QUICK_HEARTBEAT, "amqp.idleTimeout=4000"),
                    // Qpid JMS has no need of these.
                    Map.entry("?jms.watchTopicAdvisories=false", ""),
                    Map.entry("&jms.producerWindowSize=4096", ""),
                    Map.entry("?wireFormat.version=9", ""));

    public ConnectionFactory factory(String url) {
        for (var option : OPTIONS.entrySet()) url = url.replace(option.getKey(), option.getValue());
        JmsConnectionFactory factory = new JmsConnectionFactory(url);
        factory.setValidatePropertyNames(false); // for ActiveMQ.Retain
        var redelivery = (JmsDefaultRedeliveryPolicy) factory.getRedeliveryPolicy();
        if (redelivery.getMaxRedeliveries() < 0)
            redelivery.setMaxRedeliveries(ACTIVEMQ_MAX_REDELIVERIES);
        return factory;
    }

    public Queue queue(String name) {
        return new JmsQueue(name);
    }

    public Topic topic(String name) {
        return new JmsTopic(name);
    }

    public Session session(Connection connection, int mode) throws JMSException {
        return connection.createSession(mode == Fixture.INDIVIDUAL ? INDIVIDUAL_ACKNOWLEDGE : mode);
    }
}
