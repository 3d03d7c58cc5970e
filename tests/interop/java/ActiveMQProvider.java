import java.util.List;
import javax.jms.Connection;
import javax.jms.ConnectionFactory;
import javax.jms.JMSException;
import javax.jms.Queue;
import javax.jms.Session;
import javax.jms.Topic;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;

/** ActiveMQ's own client, which speaks OpenWire. */
class ActiveMQProvider implements Provider {
    public ConnectionFactory factory(String url) {
        ActiveMQConnectionFactory factory = new ActiveMQConnectionFactory(url);
        factory.setTrustedPackages(List.of("java.lang", "java.util"));
        factory.getRedeliveryPolicy().setInitialRedeliveryDelay(0);
        factory.getRedeliveryPolicy().setRedeliveryDelay(0);
        return factory;
    }

    public Queue queue(String name) {
        return new ActiveMQQueue(name);
    }

    public Topic topic(String name) {
        return new ActiveMQTopic(name);
    }

    public Session session(Connection connection, int mode) throws JMSException {
        return connection.createSession(mode == Fixture.TX, mode);
    }
}
