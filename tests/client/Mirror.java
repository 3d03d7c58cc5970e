import java.util.*;
import javax.jms.*;
import org.apache.activemq.ActiveMQConnectionFactory;

/** Prints the Java types in each request, and answers with a message built from Java values. */
public class Mirror {
    static final String TEXT = "馒头 🥟 \0";

    public static void main(String[] arguments) throws Exception {
        ActiveMQConnectionFactory factory = new ActiveMQConnectionFactory(arguments[0]);
        factory.setUseCompression(true);
        Connection connection = factory.createConnection();
        connection.start();
        Session session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
        MessageConsumer requests = session.createConsumer(session.createQueue(arguments[1]));
        MessageProducer replies = session.createProducer(null);
        for (int left = Integer.parseInt(arguments[2]); left > 0; left--) {
            Message request = requests.receive();
            Message reply = answer(request, session);
            TreeMap<String, String> properties = new TreeMap<>();
            for (Object name : Collections.list((Enumeration<?>) request.getPropertyNames())) {
                properties.put((String) name, show(request.getObjectProperty((String) name)));
            }
            System.out.println("properties " + properties);
            for (Map.Entry<String, Object> entry : values().entrySet()) {
                reply.setObjectProperty(entry.getKey(), entry.getValue());
            }
            reply.setJMSCorrelationID(request.getJMSMessageID());
            replies.send(request.getJMSReplyTo(), reply);
        }
        connection.close();
    }

    static Map<String, Object> values() {
        return Map.of(
            "boolean", true, "byte", (byte) -1, "short", (short) 2, "int", 3, "long", 4L,
            "huge", 1L << 40, "float", 0.5f, "double", 0.1, "string", TEXT);
    }

    static Message answer(Message request, Session session) throws JMSException {
        if (request instanceof TextMessage text) {
            System.out.println("text " + show(text.getText()));
            return session.createTextMessage(TEXT);
        }
        if (request instanceof BytesMessage bytes) {
            byte[] data = new byte[(int) bytes.getBodyLength()];
            bytes.readBytes(data);
            System.out.println("bytes " + show(data));
            BytesMessage reply = session.createBytesMessage();
            reply.writeBytes(new byte[] {0, -1});
            return reply;
        }
        if (request instanceof MapMessage map) {
            TreeMap<String, String> entries = new TreeMap<>();
            for (Object name : Collections.list((Enumeration<?>) map.getMapNames())) {
                entries.put((String) name, show(map.getObject((String) name)));
            }
            System.out.println("map " + entries);
            MapMessage reply = session.createMapMessage();
            for (Map.Entry<String, Object> entry : values().entrySet()) {
                reply.setObject(entry.getKey(), entry.getValue());
            }
            reply.setChar("char", 'x');
            reply.setBytes("bytes", new byte[] {0, -1});
            return reply;
        }
        StreamMessage stream = (StreamMessage) request;
        System.out.println("stream " + show(stream.readObject()) + " " + show(stream.readObject()));
        StreamMessage reply = session.createStreamMessage();
        reply.writeLong(4);
        reply.writeString(TEXT);
        return reply;
    }

    static String show(Object value) {
        if (value instanceof byte[] data) {
            return Arrays.toString(data);
        }
        return value.getClass().getSimpleName() + ":" + (TEXT.equals(value) ? "intact" : value);
    }
}
