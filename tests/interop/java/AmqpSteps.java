import static java.nio.charset.StandardCharsets.UTF_8;

import java.net.URLEncoder;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Enumeration;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import javax.jms.BytesMessage;
import javax.jms.JMSException;
import javax.jms.MapMessage;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.MessageEOFException;
import javax.jms.MessageProducer;
import javax.jms.ObjectMessage;
import javax.jms.Session;
import javax.jms.StreamMessage;
import javax.jms.TemporaryQueue;
import javax.jms.TextMessage;

/** The JMS halves of the tests in amqp/. Each runs over OpenWire as over AMQP. */
public class AmqpSteps extends Fixture {
    private static final String TEXT = "\u9992\u5934 \uD83E\uDD5F";
    private static final byte[] BYTES = {0, -1};
    private static final Map<String, Object> PROPERTIES =
            Map.of(
                    "boolean", true,
                    "byte", (byte) -7,
                    "short", (short) -300,
                    "int", 70_000,
                    "long", Long.MAX_VALUE,
                    "float", 1.25f,
                    "double", -2.5,
                    "string", "\u9992\u5934");

    /** Publishes each body with every type of property, and tells its kind and its ID. */
    public void publishEveryBody() throws Exception {
        Session session = session(AUTO);
        MapMessage map = session.createMapMessage();
        map.setInt("size", 5);
        StreamMessage stream = session.createStreamMessage();
        for (Object value : List.of(-1L, TEXT, '\u00e9', BYTES)) stream.writeObject(value);
        Map<String, Message> messages =
                Map.of(
                        "text", session.createTextMessage(TEXT),
                        "bytes", bytesMessage(session, BYTES),
                        "map", map,
                        "stream", stream,
                        "object", session.createObjectMessage("bun"),
                        "none", session.createMessage());
        MessageProducer producer = session.createProducer(topic());
        for (var entry : new TreeMap<>(messages).entrySet()) {
            Message message = entry.getValue();
            for (var property : PROPERTIES.entrySet())
                message.setObjectProperty(property.getKey(), property.getValue());
            message.setJMSCorrelationID("order-17");
            producer.send(message);
            ask("sent", entry.getKey(), message.getJMSMessageID());
        }
    }

    /** Takes messages from a durable subscription, and tells their IDs, bodies and properties. */
    public void takeFromSubscription() throws Exception {
        Session session = on(connect(url, ask("client_id")), CLIENT);
        MessageConsumer consumer = session.createDurableSubscriber(topic(), "sub");
        for (int left = Integer.parseInt(ask("count")); left > 0; left--) {
            Message message = next(consumer);
            List<String> words = new ArrayList<>(List.of("got"));
            words.add("" + message.getJMSMessageID());
            words.add("" + message.getJMSCorrelationID());
            words.add(describeBody(message));
            for (Object name : Collections.list((Enumeration<?>) message.getPropertyNames()))
                words.add(name + "=" + describe(message.getObjectProperty((String) name)));
            ask(words.stream().map(word -> URLEncoder.encode(word, UTF_8)).toArray(String[]::new));
            message.acknowledge();
        }
    }

    public void askAtATemporaryQueue() throws Exception {
        Session session = session(AUTO);
        TemporaryQueue replies = session.createTemporaryQueue();
        Message request = session.createTextMessage("ping");
        request.setJMSReplyTo(replies);
        session.createProducer(queue()).send(request);
        ask("answer");
        Message reply = expect(session.createConsumer(replies), "pong");
        same("JMSCorrelationID", request.getJMSMessageID(), reply.getJMSCorrelationID());
    }

    public void answerAtATemporaryQueue() throws Exception {
        // ActiveMQ's client refuses a temporary queue until an advisory has told it of it.
        Session session = session(AUTO, "jms.watchTopicAdvisories=false");
        Message request = expect(session.createConsumer(queue()), "ping");
        Message reply = session.createTextMessage("pong");
        reply.setJMSCorrelationID(request.getJMSMessageID());
        session.createProducer(request.getJMSReplyTo()).send(reply);
    }

    private static String describeBody(Message message) throws JMSException {
        if (message instanceof TextMessage text) return "text " + text.getText();
        if (message instanceof BytesMessage) return "bytes " + describe(bytesOf(message));
        if (message instanceof ObjectMessage object)
            return "object " + describe(object.getObject());
        if (message instanceof MapMessage map) {
            Map<Object, String> entries = new TreeMap<>();
            for (Object name : Collections.list((Enumeration<?>) map.getMapNames()))
                entries.put(name, describe(map.getObject((String) name)));
            return "map " + entries;
        }
        if (message instanceof StreamMessage stream) {
            List<String> values = new ArrayList<>();
            try {
                while (true) values.add(describe(stream.readObject()));
            } catch (MessageEOFException end) {
                return "stream " + values;
            }
        }
        return "none";
    }

    private static String describe(Object value) {
        if (value instanceof byte[] bytes) return HexFormat.of().formatHex(bytes);
        return value == null ? "null" : value.getClass().getSimpleName() + ":" + value;
    }
}
