import javax.jms.Connection;
import javax.jms.ConnectionFactory;
import javax.jms.JMSException;
import javax.jms.Queue;
import javax.jms.Session;
import javax.jms.Topic;

/** What the cases need of a JMS client beyond the standard. URLs carry ActiveMQ's options. */
interface Provider {
    ConnectionFactory factory(String url);

    Queue queue(String name);

    Topic topic(String name);

    Session session(Connection connection, int mode) throws JMSException;

    static Provider of(String url) {
        if (!url.matches("(failover:\\()?amqp.*")) return new ActiveMQProvider();
        try {
            // By name, since most runs have no Qpid JMS to compile against.
            return (Provider) Class.forName("QpidProvider").getConstructor().newInstance();
        } catch (ReflectiveOperationException missing) {
            throw new AssertionError(url + " needs the client \"qpid\".", missing);
        }
    }
}
