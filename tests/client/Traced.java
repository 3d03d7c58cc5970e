import javax.jms.*;
import org.apache.activemq.ActiveMQConnectionFactory;

/** Knows nothing of tracing: it sends a request, and waits for the reply. */
public class Traced {
    public static void main(String[] arguments) throws Exception {
        Connection connection = new ActiveMQConnectionFactory(arguments[0]).createConnection();
        Session session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
        Queue replies = session.createQueue(arguments[1] + ".replies");
        Message request = session.createTextMessage("from Java");
        request.setJMSReplyTo(replies);
        session.createProducer(session.createQueue(arguments[1])).send(request);
        System.out.println(request.getStringProperty("traceparent"));
        connection.start();
        System.out.println(session.createConsumer(replies).receive().getStringProperty("traceparent"));
        connection.close();
    }
}
