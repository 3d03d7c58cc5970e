import java.util.List;
import javax.jms.Connection;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.MessageProducer;
import javax.jms.Session;
import javax.jms.TextMessage;
import javax.jms.Topic;
import org.apache.activemq.ActiveMQConnectionFactory;

/**
 * Keeps a copy of the user directory in step, even while it is not running.
 *
 * <p>An ordinary JMS program on ActiveMQ's own client: nothing here is specific to Mantou.
 */
public class UserSync {
    public static void main(String[] args) throws JMSException {
        if (args.length == 0 || !List.of("subscribe", "publish").contains(args[0])) {
            System.err.println("Usage: UserSync subscribe|publish [URL]");
            System.exit(2);
        }
        String url = args.length > 1 ? args[1] : "tcp://localhost:61616";
        Connection connection = new ActiveMQConnectionFactory(url).createConnection();
        try {
            if (args[0].equals("subscribe")) subscribe(connection);
            else publish(connection);
        } finally {
            connection.close();
        }
    }

    /** Prints what is waiting, and leaves after two quiet seconds. The subscription stays. */
    static void subscribe(Connection connection) throws JMSException {
        connection.setClientID("bbb");
        connection.start();
        Session session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
        Topic topic = session.createTopic("userSyncTopic");
        MessageConsumer consumer = session.createDurableSubscriber(topic, "bbb");
        Message message;
        while ((message = consumer.receive(2000)) != null) {
            System.out.println(((TextMessage) message).getText());
        }
    }

    static void publish(Connection connection) throws JMSException {
        Session session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
        MessageProducer producer = session.createProducer(session.createTopic("userSyncTopic"));
        for (int id = 1; id <= 100; id++) {
            // Returns once the broker has the message on disk.
            producer.send(session.createTextMessage("{\"id\": " + id + "}"));
        }
    }
}
