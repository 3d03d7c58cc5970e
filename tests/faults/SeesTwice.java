import javax.jms.*;
import org.apache.activemq.ActiveMQConnectionFactory;

/** Sees a message and leaves it. When told to go on, receives it again on the same connection. */
public class SeesTwice {
    public static void main(String[] arguments) throws Exception {
        Connection connection = new ActiveMQConnectionFactory(arguments[0]).createConnection();
        connection.start();
        // Only a transacted session rejects a message for its count.
        Session session = connection.createSession(true, Session.SESSION_TRANSACTED);
        Queue queue = session.createQueue(arguments[1]);
        Session first = connection.createSession(false, Session.CLIENT_ACKNOWLEDGE);
        show(first.createConsumer(queue).receive());
        first.close();
        session.createConsumer(session.createQueue(arguments[1] + ".go")).receive();
        show(session.createConsumer(queue).receive());
        session.commit();
        connection.close();
    }

    static void show(Message message) throws JMSException {
        int count = message.getIntProperty("JMSXDeliveryCount");
        System.out.println(message.getJMSMessageID() + " " + count);
    }
}
