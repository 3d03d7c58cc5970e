import java.util.ArrayList;
import java.util.Collections;
import java.util.Enumeration;
import java.util.List;
import java.util.Random;
import javax.jms.DeliveryMode;
import javax.jms.InvalidDestinationException;
import javax.jms.JMSException;
import javax.jms.MapMessage;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.MessageProducer;
import javax.jms.ObjectMessage;
import javax.jms.Session;
import javax.jms.StreamMessage;
import javax.jms.TextMessage;

/** What a message keeps on its way, under each of the client's wire options. */
public class WireCases extends Fixture {
    public void propertiesKeepTheirTypes() throws Exception {
        Object[] properties = {
            "bool",
            true,
            "byte",
            (byte) -7,
            "short",
            (short) -300,
            "int",
            Integer.MIN_VALUE,
            "long",
            Long.MAX_VALUE,
            "float",
            1.25f,
            "double",
            -2.5e300,
            "string",
            "caf\u00e9 \u9992\u5934",
            "empty",
            ""
        };
        sendWith(session(AUTO), queue(), "x", properties);
        Message message = expect(session(AUTO).createConsumer(queue()), "x");
        for (int i = 0; i < properties.length; i += 2)
            same(
                    "property " + properties[i],
                    properties[i + 1],
                    message.getObjectProperty((String) properties[i]));
        List<?> names = Collections.list((Enumeration<?>) message.getPropertyNames());
        // The 6.x client lists this one by itself.
        names.remove("JMSXDeliveryCount");
        same("number of properties in " + names, properties.length / 2, names.size());
    }

    public void headersArriveUnchanged() throws Exception {
        Session sender = session(AUTO);
        Message out = sender.createTextMessage("x");
        out.setJMSCorrelationID("order-17");
        out.setJMSType("invoice");
        out.setJMSReplyTo(topic(".reply"));
        sender.createProducer(queue()).send(out, DeliveryMode.PERSISTENT, 7, 600_000);
        Message message = expectDelivery(session(AUTO).createConsumer(queue()), "x", 1);
        same("JMSMessageID", out.getJMSMessageID(), message.getJMSMessageID());
        same("JMSCorrelationID", "order-17", message.getJMSCorrelationID());
        same("JMSType", "invoice", message.getJMSType());
        same("JMSReplyTo", topic(".reply"), message.getJMSReplyTo());
        same("JMSDestination", queue(), message.getJMSDestination());
        same("JMSPriority", 7, message.getJMSPriority());
        same("JMSDeliveryMode", DeliveryMode.PERSISTENT, message.getJMSDeliveryMode());
        same("JMSTimestamp", out.getJMSTimestamp(), message.getJMSTimestamp());
        same("JMSExpiration", out.getJMSExpiration(), message.getJMSExpiration());
    }

    public void closeCoversAsynchronousSends() throws Exception {
        Session sender = session(AUTO, "jms.useAsyncSend=true");
        send(sender, queue(), series(0, 1200));
        disconnect(sender);
        expectOnly(session(AUTO).createConsumer(queue()), series(0, 1200));
    }

    public void idleConnectionIsKeptAlive() throws Exception {
        Session session = session(AUTO, QUICK_HEARTBEAT);
        MessageConsumer consumer = session.createConsumer(queue());
        // A silent broker is given up on by now.
        Thread.sleep(4600);
        send(session, queue(), "awake");
        expect(consumer, "awake");
    }

    public void producerWindowIsRefilled() throws Exception {
        // Stalls unless the broker returns the credit.
        MessageConsumer topic = session(AUTO).createConsumer(topic());
        Session sender = session(AUTO, "jms.useAsyncSend=true&jms.producerWindowSize=4096");
        send(sender, queue(), series(0, 100));
        send(sender, topic(), series(0, 100));
        expect(session(AUTO).createConsumer(queue()), series(0, 100));
        expect(topic, series(0, 100));
    }

    public void everyBodyTypeArrives() throws Exception {
        exchangeEveryBody("", "");
    }

    public void compressedBodiesArrive() throws Exception {
        exchangeEveryBody("jms.useCompression=true", "");
    }

    public void clientsMayWishForDifferentEncodings() throws Exception {
        List<String> wishes = new ArrayList<>();
        for (boolean tight : List.of(true, false)) {
            for (boolean cache : List.of(true, false)) {
                wishes.add(
                        "wireFormat.tightEncodingEnabled="
                                + tight
                                + "&wireFormat.cacheEnabled="
                                + cache);
            }
        }
        for (int i = 0; i < 4; i++) exchangeEveryBody(wishes.get(i), wishes.get((i + 1) % 4));
    }

    public void messagesCrossBetweenWireVersions9To12() throws Exception {
        for (int from = 9; from <= 12; from++) {
            Session session = session(AUTO, "wireFormat.version=" + from);
            same("agreed version", from, openWireOf(session).getProtocolVersion());
            for (int to = 9; to <= 12; to++) {
                exchangeEveryBody("wireFormat.version=" + from, "wireFormat.version=" + to);
            }
        }
    }

    public void everyWireVersionSubscribesAndCommits() throws Exception {
        for (int version = 9; version <= 12; version++) {
            Session session = on(connect(urlWith("wireFormat.version=" + version), id), TX);
            MessageConsumer consumer = session.createDurableSubscriber(topic(), "sub");
            send(session, topic(), "v" + version);
            session.commit();
            expectDelivery(consumer, "v" + version, 1);
            session.rollback();
            expectDelivery(consumer, "v" + version, 2);
            session.commit();
            refused(
                    InvalidDestinationException.class,
                    "unknown name",
                    () -> session.unsubscribe("nobody"));
            disconnect(session);
        }
    }

    public void namesAndTextMayHoldAnyCharacter() throws Exception {
        String name = "\u9992\u5934\uD83E\uDD5F";
        Session session = on(connect(url, id + name), AUTO);
        session.createDurableSubscriber(topic(name), name).close();
        send(session, topic(name), AWKWARD_TEXT);
        Message message = expect(session.createDurableSubscriber(topic(name), name), AWKWARD_TEXT);
        same("JMSDestination", topic(name), message.getJMSDestination());
    }

    public void bodyOfSeveralMegabytesArrives() throws Exception {
        byte[] body = randomBytes(5_000_000);
        Session session = session(AUTO);
        session.createProducer(queue()).send(bytesMessage(session, body));
        same("body", body, bytesOf(next(session.createConsumer(queue()))));
    }

    private void exchangeEveryBody(String producerOptions, String consumerOptions)
            throws JMSException {
        Session sender = session(AUTO, producerOptions);
        Session receiver = session(AUTO, consumerOptions);
        String text = "steamed \u9992\u5934 ".repeat(200);
        byte[] bytes = randomBytes(3000);
        ArrayList<Object> object = new ArrayList<>(List.of("x", 2L));
        MapMessage map = sender.createMapMessage();
        map.setChar("char", '\u00e9');
        map.setBytes("bytes", bytes);
        StreamMessage stream = sender.createStreamMessage();
        stream.writeLong(-1);
        stream.writeString(text);
        Message first = sender.createTextMessage(text);
        first.setIntProperty("number", 7);
        MessageProducer producer = sender.createProducer(queue());
        producer.send(first);
        producer.send(bytesMessage(sender, bytes));
        producer.send(map);
        producer.send(stream);
        producer.send(sender.createObjectMessage(object));
        producer.send(sender.createTextMessage());
        producer.send(sender.createMessage());

        MessageConsumer consumer = receiver.createConsumer(queue());
        Message received = expect(consumer, text);
        same("JMSMessageID", first.getJMSMessageID(), received.getJMSMessageID());
        same("property", 7, received.getObjectProperty("number"));
        same("bytes body", bytes, bytesOf(next(consumer)));
        map = (MapMessage) next(consumer);
        same("map char", '\u00e9', map.getObject("char"));
        same("map bytes", bytes, map.getBytes("bytes"));
        stream = (StreamMessage) next(consumer);
        same("stream long", -1L, stream.readObject());
        same("stream string", text, stream.readString());
        same("object body", object, ((ObjectMessage) next(consumer)).getObject());
        same("null text", null, ((TextMessage) next(consumer)).getText());
        same(
                "message without a body",
                sender.createMessage().getClass(),
                next(consumer).getClass());
        disconnect(receiver);
    }

    private static byte[] randomBytes(int count) {
        byte[] bytes = new byte[count];
        new Random(1).nextBytes(bytes);
        return bytes;
    }
}
